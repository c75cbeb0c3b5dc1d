"""This module judges the CPU builds of conda packages that have no rules, such as xgboost.

conda-forge writes "cpu" into a build string to distinguish that build from a CUDA build.
"""

from __future__ import annotations

from packaging.utils import canonicalize_name

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.models.conda_record import CondaRecord
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.wheel_index.conda_rules import get_conda_family_lead, get_solver_rule
from accelpick.wheel_index.model import WheelIndex


def get_variant_project(conda_name: str, wheel_index: WheelIndex) -> str:
    """Return the project of `conda_name`, such as xgboost for py-xgboost and for libxgboost."""
    name = canonicalize_name(wheel_index.conda["holds"].get(conda_name, conda_name))
    return name.removeprefix("lib") if name.removeprefix("lib") in wheel_index.projects else name


def is_gpu_variant_expected(project_name: str, wheel_index: WheelIndex) -> bool:
    """Return True if `project_name` is a supported project whose GPU code is not optional."""
    project = wheel_index.projects.get(project_name)
    return project is not None and project.gpu_requirement not in ("auxiliary", "optional")


def check_cpu_variant(record: CondaRecord, selector: BackendSelector) -> Incompatibility | None:
    """Return an incompatibility if `record` is a CPU build, and `selector` has it use CUDA."""
    wheel_index = selector.wheel_index
    if not record.is_cpu_variant or get_solver_rule(record.name, wheel_index=wheel_index):
        return None
    # An extension follows its framework to the CPU.
    leads = (get_conda_family_lead(n, wheel_index=wheel_index) for n in record.dependency_names)
    names = [get_variant_project(record.name, wheel_index), *filter(None, leads)]
    if not selector.uses_cuda or any(map(selector.is_forced_to_cpu, names)):
        return None
    gpu = next(iter(selector.machine.get_backend_gpus("cuda")), None)
    return Incompatibility(IncompatibilityKind.GPU_BUILD, "cuda", gpu)
