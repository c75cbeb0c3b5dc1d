"""The `compatibility` of conda's packages in a plan: "gpu", "cpu", "unchecked" or None."""

from __future__ import annotations

from accelpick.compatibility.conda_builds import has_cuda_code, is_cuda_variant
from accelpick.lockfile.model import Lock
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.conda_record import CondaRecord
from accelpick.strings import matches_glob
from accelpick.wheel_index.conda_rules import get_conda_role, get_conda_rule
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.conda.result import CondaResolutionResult


def classify_record(
    record: CondaRecord, build: Build, *, uses_gpu: bool, wheel_index: WheelIndex
) -> str | None:
    """Return where `record` runs. `uses_gpu` says whether its GPU code would be used."""
    name = record.name
    role = get_conda_role(name, wheel_index=wheel_index)
    if role == "name" or get_conda_rule(name, wheel_index=wheel_index).get("compiles"):
        return None
    if role in ("framework", "part"):
        is_checked = build.backend != "cuda" or bool(build.sass or build.ptx)
        uses_gpu = uses_gpu and build.backend != "cpu"
    elif role or any(matches_glob(name, part) for part in wheel_index.conda["toolkit_parts"]):
        is_checked = True
    elif has_cuda_code(record, wheel_index=wheel_index):
        is_checked = False
    else:
        return None
    if not uses_gpu:
        return "cpu"
    return "gpu" if is_checked else "unchecked"


def get_resolved_compatibility(result: CondaResolutionResult, name: str) -> str | None:
    """Return the compatibility of the package `name` of `result`."""
    selected, finder = result.selected_candidates[name], result.finder
    if backend := result.get_backend(name):
        uses_gpu = bool(finder.machine.get_backend_gpus(backend))
    else:
        uses_gpu = finder.backends.should_use_cuda(name)
    compatibility = classify_record(
        selected.record, selected.build, uses_gpu=uses_gpu, wheel_index=result.wheel_index
    )
    if compatibility is None and selected.record.is_cpu_variant:
        if any(is_cuda_variant(str(other.build)) for other in finder.repodata.get_records(name)):
            return "cpu"
    return compatibility


def get_locked_compatibility(lock: Lock, machine: Machine, record: CondaRecord) -> str | None:
    """Return the compatibility of `record` with `machine`, which runs `lock`."""
    requirements = lock.machine_requirements
    group = requirements.find_build_group(record.name)
    if group and group.build.backend:
        build = group.build
        uses_gpu = group.get_backend_for(machine) != "cpu"
    else:
        build = Build()
        uses_gpu = "cuda" in requirements.gpu_backends and bool(machine.get_backend_gpus("cuda"))
    return classify_record(record, build, uses_gpu=uses_gpu, wheel_index=lock.wheel_index)
