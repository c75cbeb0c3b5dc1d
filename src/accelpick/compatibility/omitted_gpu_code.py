"""Detecting a file that an old glibc gets in place of its release's wheel with CUDA code.

For example, xgboost's manylinux2014 wheels from 2.1, and its sdists, are for the CPU only.
"""

from __future__ import annotations

from packaging.version import Version

from accelpick.accelerators.incompatibility import Incompatibility, IncompatibilityKind
from accelpick.compatibility.files import get_file_incompatibilities
from accelpick.machine.model import Machine
from accelpick.models.wheel_scan import WheelScan
from accelpick.wheel_index.model import WheelIndex


def check_omitted_gpu_code(
    name: str, version: Version, scan: WheelScan | None, machine: Machine, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Return why the wheel with `scan`, or else the sdist, does not use the GPU of `machine`.

    A release that the wheel index lacks is judged by the one before it.
    """
    project = wheel_index.projects.get(name)
    gpus = machine.get_backend_gpus("cuda")
    if not (project and gpus) or project.gpu_requirement in ("auxiliary", "optional"):
        return None
    if scan and scan.gpu_code:
        return None
    records = wheel_index.get_release_records(name)
    version = max((other for other in records if other <= version), default=version)
    for file in records.get(version, ()):
        other_scan = records.get_wheel_scan(version, file.tag) if file.tag else None
        if other_scan and any(code.sass or code.ptx for code in other_scan.gpu_code):
            incompatibilities = get_file_incompatibilities([file], machine)
            if [item.kind for item in incompatibilities] == [IncompatibilityKind.GLIBC]:
                cpu_build_error = Incompatibility(IncompatibilityKind.GPU_BUILD, "cuda", gpus[0])
                return cpu_build_error if scan else incompatibilities[0]
    return None
