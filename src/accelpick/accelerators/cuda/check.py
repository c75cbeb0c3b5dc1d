"""Checking a CUDA build against the GPUs, the driver and the toolkit of a machine."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.accelerators.base import is_toolkit_compatible
from accelpick.accelerators.cuda.targets import is_ptx_compatible, is_sass_compatible
from accelpick.accelerators.cuda.versions import (
    can_run_compiled_kernels,
    get_minimum_driver_version,
)
from accelpick.accelerators.incompatibility import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
)
from accelpick.machine.drivers import (
    get_first_toolkit_version,
    get_last_toolkit_version,
    get_native_cuda_version,
)
from accelpick.machine.gpu_models import is_jetson
from accelpick.machine.model import Gpu, Machine
from accelpick.models.binary_info import parse_compute_capability
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex


def check_cuda_build(
    build: Build, machine: Machine, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
) -> CompatibilityResult:
    """Check `build` against `gpus`, and report at most one incompatibility of each kind."""
    if machine.driver_error:
        return CompatibilityResult((Incompatibility(IncompatibilityKind.WORKING_DRIVER),))
    if not build.cuda:
        return CompatibilityResult.from_incompatibility(
            _check_unversioned_build(build, gpus, wheel_index)
            or _check_driver_jit(build, machine, wheel_index)
        )
    if jetpack_error := _check_jetpack(build, machine, gpus, wheel_index):
        return CompatibilityResult((jetpack_error,))

    incompatibilities: dict[IncompatibilityKind, Incompatibility] = {}
    is_native = True
    for gpu in gpus:
        if range_error := _check_capability_range(build, gpu, len(gpus), wheel_index):
            incompatibilities.setdefault(range_error.kind, range_error)
        elif _is_missing_machine_code(build, gpu, wheel_index):
            is_native = False
            if ptx_error := _check_ptx_fallback(build, machine, gpu, wheel_index):
                incompatibilities.setdefault(ptx_error.kind, ptx_error)
        elif build.ptx_only_capability and gpu.capability >= build.ptx_only_capability:
            if ptx_error := _check_ptx_driver(build, machine, gpu, wheel_index):
                incompatibilities.setdefault(ptx_error.kind, ptx_error)
        if compiler_error := _check_runtime_compiler(build, gpu, wheel_index):
            # OLDER_GPU has the same cause, so only the first of the two is reported.
            incompatibilities.setdefault(IncompatibilityKind.OLDER_GPU, compiler_error)
        elif toolkit_error := _check_system_toolkit(build, machine, gpu, wheel_index):
            incompatibilities.setdefault(toolkit_error.kind, toolkit_error)

    if jit_error := _check_driver_jit(build, machine, wheel_index):
        incompatibilities[jit_error.kind] = jit_error
    if driver_error := _check_driver(build, machine, wheel_index):
        incompatibilities.pop(IncompatibilityKind.PTX_DRIVER, None)
        incompatibilities[driver_error.kind] = driver_error
    return CompatibilityResult(tuple(incompatibilities.values()), is_native)


def _check_driver(
    build: Build, machine: Machine, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that the driver of `machine` runs the machine code of `build`."""
    assert build.cuda
    if build.requires_native_driver:
        native_version = get_native_cuda_version(machine, wheel_index=wheel_index)
        if native_version >= parse_version_tuple(build.cuda):
            return None
    elif can_run_compiled_kernels(machine, build.cuda, wheel_index=wheel_index):
        return None
    driver_version = get_minimum_driver_version(
        machine, build.cuda, native=build.requires_native_driver, wheel_index=wheel_index
    )
    return Incompatibility(IncompatibilityKind.DRIVER, driver_version)


def _check_unversioned_build(
    build: Build, gpus: Sequence[Gpu], wheel_index: WheelIndex
) -> Incompatibility | None:
    """Return the first incompatibility of a build whose CUDA version is unknown."""
    for gpu in gpus:
        if range_error := _check_capability_range(build, gpu, len(gpus), wheel_index):
            return range_error
        if compiler_error := _check_compiler_version(build.ptxas, gpu, wheel_index):
            return compiler_error
    return None


def _check_jetpack(
    build: Build, machine: Machine, gpus: Sequence[Gpu], wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that the JetPack of each Jetson in `gpus` runs `build`.

    Unless its rules say otherwise, a prebuilt wheel is for Arm servers, whatever its targets are.
    """
    if not (build.sass or build.ptx) or build.requires_nvcc:
        return None
    native_version = get_native_cuda_version(machine, wheel_index=wheel_index)
    if build.jetpack:
        return _check_linked_jetpack(build, machine, gpus[0], native_version)
    if build.supports_jetson and native_version[:1] == (build.cuda_major,):
        return None
    tegra = wheel_index.cuda["tegra"]
    for gpu in gpus:
        if not is_jetson(gpu, wheel_index=wheel_index):
            continue
        first_jetpack = tegra["server_jetpack"].get(str(gpu.capability), "")
        is_old_cuda = native_version < parse_version_tuple(tegra["server_cuda"])
        if is_old_cuda or _is_jetpack_older(machine, first_jetpack):
            return Incompatibility(IncompatibilityKind.JETPACK, first_jetpack, gpu)
    return None


def _check_linked_jetpack(
    build: Build, machine: Machine, gpu: Gpu, native_version: tuple[int, ...]
) -> Incompatibility | None:
    """Check that `machine` has the libraries of `build.jetpack`. Its driver implies them too."""
    assert build.jetpack
    actual, required = native_version, parse_version_tuple(build.cuda or "0")
    if machine.jetpack:
        actual = (*parse_version_tuple(machine.jetpack), 0)
        required = parse_version_tuple(build.jetpack)
    if actual[:1] == required[:1] and actual >= required:
        return None
    return Incompatibility(IncompatibilityKind.OTHER_JETPACK, build.jetpack, gpu)


def _is_jetpack_older(machine: Machine, version: str) -> bool:
    """Return True if the JetPack of `machine` is known to be older than `version`."""
    if not (version and machine.jetpack):
        return False
    return (*parse_version_tuple(machine.jetpack), 0) < parse_version_tuple(version)


def _check_capability_range(
    build: Build, gpu: Gpu, gpu_count: int, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check the limits that apply regardless of targets, which are not recorded for libraries."""
    last_toolkit = get_last_toolkit_version(gpu, wheel_index=wheel_index)
    if last_toolkit and (build.requires_nvcc or not build.sass):
        if parse_version_tuple(last_toolkit)[0] < (build.cuda_major or 0):
            return Incompatibility(IncompatibilityKind.NEWER_GPU, gpu=gpu)
    if build.multi_gpu_only and gpu_count < 2:  # The library is used only between GPUs.
        return None
    if build.min_capability and gpu.capability < build.min_capability:
        return Incompatibility(IncompatibilityKind.NEWER_GPU, str(build.min_capability), gpu)
    if build.max_capability and gpu.capability > build.max_capability:
        return Incompatibility(IncompatibilityKind.OLDER_GPU, str(build.max_capability), gpu)
    return None


def _is_missing_machine_code(build: Build, gpu: Gpu, wheel_index: WheelIndex) -> bool:
    """Return True if the targets of `build` are known, and none is machine code for `gpu`."""
    assert build.cuda
    if not (build.sass or build.ptx):
        return False
    return not any(
        is_sass_compatible(target, gpu, build.cuda, wheel_index=wheel_index)
        for target in build.sass.split()
    )


def _check_ptx_fallback(
    build: Build, machine: Machine, gpu: Gpu, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that `build` has PTX for `gpu`, and that the driver can compile it."""
    assert build.cuda
    if not any(is_ptx_compatible(target, gpu) for target in build.ptx.split()):
        targets = build.sass or build.ptx
        if gpu.capability < min(map(parse_compute_capability, targets.split())):
            return Incompatibility(IncompatibilityKind.NEWER_GPU, targets, gpu)
        return Incompatibility(IncompatibilityKind.OLDER_GPU, targets, gpu)
    return _check_ptx_driver(build, machine, gpu, wheel_index)


def _check_ptx_driver(
    build: Build, machine: Machine, gpu: Gpu, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that the driver can compile the PTX of `build`."""
    assert build.cuda
    if get_native_cuda_version(machine, wheel_index=wheel_index) < parse_version_tuple(build.cuda):
        driver_version = get_minimum_driver_version(
            machine, build.cuda, native=True, wheel_index=wheel_index
        )
        return Incompatibility(IncompatibilityKind.PTX_DRIVER, driver_version, gpu)
    return None


def _check_driver_jit(
    build: Build, machine: Machine, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that the driver accepts the PTX that the pinned run-time compiler of `build` emits."""
    if not (build.requires_driver_jit and build.ptxas):
        return None
    native_version = get_native_cuda_version(machine, wheel_index=wheel_index)
    if parse_version_tuple(build.ptxas)[:2] <= native_version:
        return None
    driver_version = get_minimum_driver_version(
        machine, build.ptxas, native=True, wheel_index=wheel_index
    )
    compiler = f"{build.compiler or 'CUDA'} {build.ptxas}"
    return Incompatibility(IncompatibilityKind.JIT_DRIVER, driver_version, compiler=compiler)


def _check_runtime_compiler(
    build: Build, gpu: Gpu, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that a compiler that `build` may use, bundled or from the system, supports `gpu`."""
    if not (build.compiler or build.toolkit):
        return None
    # Until a lock fixes its version, the compiler may be any of the build's CUDA major.
    return _check_compiler_version(build.ptxas or f"{build.cuda_major}.99", gpu, wheel_index)


def _check_compiler_version(
    compiler_version: str | None, gpu: Gpu, wheel_index: WheelIndex
) -> Incompatibility | None:
    first_version = get_first_toolkit_version(gpu, wheel_index=wheel_index)
    if not (compiler_version and first_version):
        return None
    if parse_version_tuple(compiler_version) < parse_version_tuple(first_version):
        return Incompatibility(IncompatibilityKind.COMPILER, first_version, gpu)
    return None


def _check_system_toolkit(
    build: Build, machine: Machine, gpu: Gpu, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Check that the toolkit of `machine`, if `build` requires one, supports it and `gpu`."""
    if not build.toolkit:
        return None
    first_version = get_first_toolkit_version(gpu, wheel_index=wheel_index) or "0"
    required_version = max(build.toolkit, first_version, key=parse_version_tuple)
    if is_toolkit_compatible(machine.cuda_toolkit, required_version):
        return None
    if (
        build.requires_nvcc and build.compatible_variants
    ):  # An extension that is compiled against a framework.
        return Incompatibility(IncompatibilityKind.NVCC, required_version)
    return Incompatibility(IncompatibilityKind.TOOLKIT, required_version)
