"""The check of whether a build runs on a machine. No other module decides that.

The result types are defined in `accelerators`, which creates them too, and exported from here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from accelpick.accelerators.incompatibility import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
)
from accelpick.accelerators.registry import find_accelerator, get_accelerator
from accelpick.machine.model import Machine
from accelpick.machine.names import has_cpu_feature, supports_cpu_level
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex

__all__ = [
    "CompatibilityResult",
    "Incompatibility",
    "IncompatibilityKind",
    "check_backend_compatibility",
    "check_compatibility",
    "check_gpu_presence",
]


def check_compatibility(
    build: Build,
    machine: Machine,
    usage: Usage = Usage.GPU_REQUIRED,
    *,
    wheel_index: WheelIndex,
) -> CompatibilityResult:
    """Check whether `build` runs on `machine` in the way that `usage` requires.

    The CPU and OS requirements are always checked. The GPU requirements are checked for
    GPU_REQUIRED, and for GPU_OPTIONAL if `machine` has a usable GPU of the build's backend.
    """
    if machine.members:
        return _check_member_machines(build, machine, usage, wheel_index)
    host_incompatibilities = tuple(_iter_host_incompatibilities(build, machine, wheel_index))
    if not _uses_gpu(build, machine, usage):
        return CompatibilityResult(host_incompatibilities)
    gpu_result = _check_gpu_requirements(build, machine, wheel_index)
    return _prepend_incompatibilities(gpu_result, host_incompatibilities)


def check_backend_compatibility(
    backend: str,
    build: Build,
    machine: Machine,
    *,
    wheel_index: WheelIndex,
) -> CompatibilityResult:
    """Check a build that must use a GPU of `backend`, so that a CPU build is incompatible."""
    result = check_compatibility(build, machine, wheel_index=wheel_index)
    if build.backend != "cpu":
        return result
    unused_gpu = next(iter(machine.get_backend_gpus(backend)), None)
    cpu_build_error = Incompatibility(IncompatibilityKind.GPU_BUILD, backend, unused_gpu)
    return _prepend_incompatibilities(result, (cpu_build_error,))


def check_gpu_presence(backend: str, machine: Machine) -> Incompatibility | None:
    """Return an incompatibility if `machine` has no GPU of `backend`."""
    if machine.get_backend_gpus(backend):
        return None
    kind = IncompatibilityKind.VENDOR if machine.gpus else IncompatibilityKind.ANY_GPU
    return Incompatibility(kind, backend)


def _prepend_incompatibilities(
    result: CompatibilityResult, incompatibilities: tuple[Incompatibility, ...]
) -> CompatibilityResult:
    if not incompatibilities:
        return result
    return replace(result, incompatibilities=incompatibilities + result.incompatibilities)


def _uses_gpu(build: Build, machine: Machine, usage: Usage) -> bool:
    """Return True if the GPU requirements of `build` apply on `machine`."""
    if usage == Usage.CPU_ONLY or build.backend in (None, "cpu"):
        return False
    if usage == Usage.GPU_OPTIONAL:
        accelerator = find_accelerator(build.backend)
        return accelerator is not None and accelerator.is_usable(machine)
    return True


def _check_member_machines(
    build: Build, machine: Machine, usage: Usage, wheel_index: WheelIndex
) -> CompatibilityResult:
    """Check `build` on each of the machines that share one environment.

    If any member has a GPU for the build, a member without GPUs runs it on the CPU. A member with
    another vendor's GPU does not, unless the build is a library, which is then merely unused.
    """
    backend = build.backend or ""
    is_library = not build.variant
    any_member_has_gpu = bool(machine.get_backend_gpus(backend))
    incompatibilities: dict[IncompatibilityKind, Incompatibility] = {}
    env: dict[str, str] = {}
    is_native = True
    for member in machine.members:
        gpus = member.get_backend_gpus(backend) if is_library else member.gpus
        member_usage = Usage.CPU_ONLY if any_member_has_gpu and not gpus else usage
        result = check_compatibility(build, member, member_usage, wheel_index=wheel_index)
        for incompatibility in result.incompatibilities:
            if incompatibility.kind not in incompatibilities:
                incompatibilities[incompatibility.kind] = replace(incompatibility, member=member)
        is_native = is_native and result.is_native
        env.update(result.env)
    return CompatibilityResult(tuple(incompatibilities.values()), is_native, env)


def _iter_host_incompatibilities(
    build: Build, machine: Machine, wheel_index: WheelIndex
) -> Iterator[Incompatibility]:
    """Yield the CPU and OS requirements of `build` that `machine` does not satisfy."""
    cpu = machine.cpu
    feature = build.cpu_feature
    if feature and cpu and not has_cpu_feature(cpu, feature, wheel_index=wheel_index):
        yield Incompatibility(IncompatibilityKind.CPU, feature.upper())
    if build.cpu and not (cpu and supports_cpu_level(cpu, build.cpu, wheel_index=wheel_index)):
        yield Incompatibility(IncompatibilityKind.CPU, f"{build.cpu.upper()} instructions")
    if build.glibc and (machine.glibc or ()) < parse_version_tuple(build.glibc):
        yield Incompatibility(IncompatibilityKind.GLIBC, build.glibc)
    if build.libstdcxx and machine.libstdcxx:
        if parse_version_tuple(machine.libstdcxx) < parse_version_tuple(build.libstdcxx):
            yield Incompatibility(IncompatibilityKind.LIBSTDCXX, build.libstdcxx)
    if build.macos:
        # The padding makes macOS "14" satisfy "14.0".
        os_version = (*parse_version_tuple(machine.os_version or "0"), 0)
        if os_version < parse_version_tuple(build.macos):
            yield Incompatibility(IncompatibilityKind.MACOS, build.macos)


def _check_gpu_requirements(
    build: Build, machine: Machine, wheel_index: WheelIndex
) -> CompatibilityResult:
    """Check what is common to all vendors, and delegate the rest to the accelerator."""
    backend = build.backend or ""
    gpus = machine.get_backend_gpus(backend)
    if not gpus:
        return CompatibilityResult.from_incompatibility(check_gpu_presence(backend, machine))
    for gpu in gpus:
        if gpu.error:
            driver_error = Incompatibility(IncompatibilityKind.WORKING_DRIVER, gpu=gpu)
            return CompatibilityResult((driver_error,))
    if build.has_unknown_targets:
        unknown_targets = Incompatibility(IncompatibilityKind.UNKNOWN_TARGETS, gpu=gpus[0])
        return CompatibilityResult((unknown_targets,))
    return get_accelerator(backend).check_build(build, machine, gpus, wheel_index=wheel_index)
