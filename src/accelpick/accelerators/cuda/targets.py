"""Which GPUs run the code that was compiled for a CUDA target, such as "86", "90a" or "100f"."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.machine.model import Gpu
from accelpick.models.binary_info import parse_compute_capability, sort_cuda_targets
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex


def _is_same_major(capability: int, other_capability: int) -> bool:
    return capability // 10 == other_capability // 10


def is_sass_compatible(
    target: str,
    gpu: Gpu,
    cuda_version: str,
    *,
    wheel_index: WheelIndex,
) -> bool:
    """Return True if `gpu` runs the machine code that `cuda_version` compiled for `target`."""
    target_capability = parse_compute_capability(target)
    gpu_capability = gpu.capability
    if target_capability == gpu_capability:
        return True
    tegra = wheel_index.cuda["tegra"]
    # Architecture-specific code and Jetson code run only on exactly their capability.
    if target.endswith("a") or target_capability in tegra["capabilities"]:
        return False
    if gpu_capability in tegra["capabilities"]:
        first_version = tegra["runs_server_code"].get(str(gpu_capability))
        if first_version is None:
            return False
        if parse_version_tuple(cuda_version) < parse_version_tuple(first_version):
            return False
    return _is_same_major(target_capability, gpu_capability) and target_capability < gpu_capability


def is_ptx_compatible(target: str, gpu: Gpu) -> bool:
    """Return True if PTX for `target` can be compiled for `gpu`."""
    target_capability = parse_compute_capability(target)
    if target.endswith("a"):  # It is specific to one architecture.
        return target_capability == gpu.capability
    if target.endswith("f") and not _is_same_major(target_capability, gpu.capability):
        return False  # It is specific to one family.
    return target_capability <= gpu.capability


def select_source_targets(
    build: Build, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
) -> list[str]:
    """Return the targets for which to compile `build`, so that it runs on `gpus`.

    If its build script supports only the targets in `build.sass`, these are the ones that a GPU
    runs. If no GPU runs any, all are returned, and the compatibility check reports the mismatch.
    """
    supported_targets = build.sass.split()
    if not supported_targets:
        return sort_cuda_targets({str(gpu.capability) for gpu in gpus})
    usable_targets = [
        target
        for target in supported_targets
        if any(
            is_sass_compatible(target, gpu, build.cuda or "0", wheel_index=wheel_index)
            for gpu in gpus
        )
    ]
    return usable_targets or supported_targets
