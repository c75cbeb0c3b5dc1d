"""The cause, message and hint for each kind of incompatibility."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from accelpick.accelerators.incompatibility import DRIVER_VERSION_KINDS
from accelpick.accelerators.registry import get_accelerator
from accelpick.compatibility.check import CompatibilityResult, Incompatibility, IncompatibilityKind
from accelpick.machine.model import ROSETTA_NOTE, Gpu, Machine
from accelpick.models.binary_info import parse_compute_capability

JETPACK_WHEEL_HINT = (
    "install a wheel that was built for this JetPack, by its URL or with --index-url"
)
_CAUSE_BY_KIND = {
    IncompatibilityKind.GPU_BUILD: "cpu-build-on-gpu",
    IncompatibilityKind.ANY_GPU: "no-gpu",
    IncompatibilityKind.VENDOR: "wrong-vendor-build",
    IncompatibilityKind.WORKING_DRIVER: "driver-broken",
    IncompatibilityKind.OTHER_JETPACK: "driver-too-old",
    IncompatibilityKind.OPT_IN: "index-not-allowed",
    IncompatibilityKind.CPU: "cpu-isa",
    IncompatibilityKind.PLATFORM: "unsupported-platform",
    IncompatibilityKind.NEWER_GPU: "gpu-too-old",
    IncompatibilityKind.OLDER_GPU: "gpu-too-new",
    IncompatibilityKind.GFX: "amd-gfx-unsupported",
    IncompatibilityKind.WSL: "amd-gfx-unsupported",
    IncompatibilityKind.GLIBC: "old-glibc",
    IncompatibilityKind.LIBSTDCXX: "old-libstdcxx",
    IncompatibilityKind.MACOS: "old-macos",
    IncompatibilityKind.DRIVER: "driver-too-old",
    IncompatibilityKind.PTX_DRIVER: "driver-too-old",
    IncompatibilityKind.JIT_DRIVER: "driver-too-old",
    IncompatibilityKind.COMPILER: "gpu-too-new",
    IncompatibilityKind.TOOLKIT: "ptxas-missing-or-old",
    IncompatibilityKind.NVCC: "nvcc-torch-mismatch",
    IncompatibilityKind.ROCM: "rocm-missing-or-old",
    IncompatibilityKind.FRAMEWORK: "torch-extension-mismatch",
    IncompatibilityKind.BINARY_INFO: "no-record",
    IncompatibilityKind.PYTHON: "python-version",
    IncompatibilityKind.UNKNOWN_TARGETS: "no-record",
    IncompatibilityKind.UNKNOWN_BUILD: "no-record",
}


def get_incompatibility_cause(incompatibility: Incompatibility) -> str:
    """Return the documented cause name for `incompatibility`, such as "driver-too-old"."""
    if incompatibility.kind is IncompatibilityKind.JETPACK:
        # Without a required value, no JetPack for the GPU runs the build.
        return "driver-too-old" if incompatibility.required_value else "gpu-too-old"
    if incompatibility.is_cpu_mismatch:
        return "cpu-isa"
    return _CAUSE_BY_KIND.get(incompatibility.kind, "unavailable")


def format_incompatibility(incompatibility: Incompatibility, machine: Machine) -> str:
    """Return the predicate of a sentence whose subject is the build."""
    machine = incompatibility.member or machine
    clause = (
        _format_gpu_clause(incompatibility, machine)
        or _format_runtime_clause(incompatibility, machine)
        or _format_host_clause(incompatibility, machine)
        or _format_availability_clause(incompatibility, machine)
    )
    assert clause, f"{incompatibility.kind} has no message"
    if incompatibility.project:
        return f"needs {incompatibility.project}, which {clause}"
    return clause


def _get_machine_name(incompatibility: Incompatibility) -> str:
    """Return the name by which a message refers to the machine."""
    if incompatibility.member and incompatibility.member.name:
        return incompatibility.member.name
    return "this machine"


def _format_actual_value(
    incompatibility: Incompatibility, machine: Machine, field_name: str, value: object
) -> str:
    """Return a clause that says that `machine` has `value`, or that `field_name` is assumed."""
    if field_name in machine.assumed:
        return f"{value} is assumed"
    return f"{_get_machine_name(incompatibility)} has {value}"


def _format_gpu_clause(incompatibility: Incompatibility, machine: Machine) -> str | None:
    """Return the clause for a GPU that is absent, unusable or unsupported, or else None."""
    required = incompatibility.required_value
    gpu = incompatibility.gpu
    machine_name = _get_machine_name(incompatibility)
    match incompatibility.kind:
        case IncompatibilityKind.GPU_BUILD if gpu:
            return f"runs only on the CPU, and {machine_name} has {gpu}"
        case IncompatibilityKind.GPU_BUILD:
            return f"runs only on the CPU, and the {required or 'GPU'} backend was asked for"
        case IncompatibilityKind.ANY_GPU:
            device = get_accelerator(required).device_description
            return f"needs {device}, and {machine_name} shows no GPU"
        case IncompatibilityKind.VENDOR:
            device = get_accelerator(required).device_description
            return f"needs {device}; {machine_name} has {machine.gpus[0]}"
        case IncompatibilityKind.WORKING_DRIVER if gpu:
            return f"cannot use the {gpu}: {gpu.error}"
        case IncompatibilityKind.WORKING_DRIVER:
            return f"needs a working NVIDIA driver, but {machine.driver_error}"
        case IncompatibilityKind.NEWER_GPU | IncompatibilityKind.OLDER_GPU:
            return _format_capability_mismatch(incompatibility)
        case IncompatibilityKind.GFX:
            return f"has no code for {gpu}"
        case IncompatibilityKind.WSL:
            return f"uses a ROCm runtime that cannot reach {gpu} under WSL"
        case IncompatibilityKind.COMPILER:
            return f"brings a ptxas that does not know {gpu}, which needs CUDA {required}"
        case IncompatibilityKind.UNKNOWN_TARGETS:
            return f"may or may not have code for {gpu}: accelpick has no record of its targets"
    return None


def _format_runtime_clause(incompatibility: Incompatibility, machine: Machine) -> str | None:
    """Return the clause for a driver, JetPack or toolkit of the wrong version, or else None."""
    required = incompatibility.required_value
    gpu = incompatibility.gpu
    driver = machine.nvidia_driver or f"one for CUDA {machine.cuda_driver}"
    toolkit = machine.cuda_toolkit or "none"
    format_actual = partial(_format_actual_value, incompatibility, machine)
    match incompatibility.kind:
        case IncompatibilityKind.JETPACK if required:
            actual = format_actual("jetpack", machine.jetpack or "an earlier one")
            return f"is for Arm servers, and on {gpu} needs JetPack {required}; {actual}"
        case IncompatibilityKind.JETPACK:
            return f"is for Arm servers, and no JetPack for {gpu} runs those"
        case IncompatibilityKind.OTHER_JETPACK:
            actual = format_actual("jetpack", machine.jetpack or "another")
            return f"is for JetPack {required} or a later minor; {actual}"
        case IncompatibilityKind.DRIVER:
            actual = format_actual("nvidia_driver", driver)
            return f"needs driver {required} or later; {actual}"
        case IncompatibilityKind.PTX_DRIVER:
            actual = format_actual("nvidia_driver", driver)
            return f"has only PTX for {gpu}, for driver {required}; {actual}"
        case IncompatibilityKind.JIT_DRIVER:
            actual = format_actual("nvidia_driver", driver)
            return (
                f"compiles kernels at run time with {incompatibility.compiler}, "
                f"whose PTX needs driver {required} or later; {actual}"
            )
        case IncompatibilityKind.TOOLKIT:
            actual = format_actual("cuda_toolkit", toolkit)
            return f"needs a system CUDA toolkit of {required} or a later minor; {actual}"
        case IncompatibilityKind.NVCC:
            actual = format_actual("cuda_toolkit", toolkit)
            return f"has to be compiled, by the nvcc of CUDA {required} or a later minor; {actual}"
        case IncompatibilityKind.ROCM:
            actual = format_actual("rocm", machine.rocm or "none")
            return f"needs a system ROCm of {required} or a later minor; {actual}"
    return None


def _format_host_clause(incompatibility: Incompatibility, machine: Machine) -> str | None:
    """Return the clause for an unsuitable CPU, OS or Python, or else None."""
    required = incompatibility.required_value
    format_actual = partial(_format_actual_value, incompatibility, machine)
    match incompatibility.kind:
        case IncompatibilityKind.CPU:
            return f"needs a CPU with {required}; {format_actual('cpu', machine.cpu)}"
        case IncompatibilityKind.PLATFORM if required:
            return f"has no wheel for {machine.os} {machine.arch}; it has wheels for {required}"
        case IncompatibilityKind.PLATFORM:
            return f"has no wheel for {machine.os} {machine.arch}"
        case IncompatibilityKind.GLIBC:
            return f"needs glibc {required}; {format_actual('libc', machine.libc)}"
        case IncompatibilityKind.LIBSTDCXX:
            actual = format_actual("libstdcxx", f"GLIBCXX_{machine.libstdcxx}")
            return f"needs a libstdc++ with GLIBCXX_{required}; {actual}"
        case IncompatibilityKind.MACOS:
            return f"needs macOS {required}; {format_actual('os_version', machine.os_version)}"
        case IncompatibilityKind.PYTHON if required:
            actual = format_actual("python", machine.python_full or machine.python)
            return f"needs Python {required}; {actual}"
        case IncompatibilityKind.PYTHON:
            return f"has no wheel for Python {machine.python}"
    return None


def _format_availability_clause(incompatibility: Incompatibility, machine: Machine) -> str | None:
    """Return the clause for a build that cannot be obtained, or else None."""
    required = incompatibility.required_value
    match incompatibility.kind:
        case IncompatibilityKind.BINARY_INFO:
            return required or "is newer than the wheel index, and its wheel has not been read"
        case IncompatibilityKind.FRAMEWORK:
            return f"requires {required}, but no available build satisfies it"
        case IncompatibilityKind.WHEEL:
            return required or "has no file that may be used"
        case IncompatibilityKind.UPLOAD_DATE:
            return f"has no file known to be from before {required}Z (--exclude-newer)"
        case IncompatibilityKind.DEPENDENCY:
            return f"needs {required}, which is not published"
        case IncompatibilityKind.INDEX_LISTING:
            return f"is not listed at {required}"
        case IncompatibilityKind.CONFIRMATION:
            return "may not exist: only its index can tell, and `install` asks it"
        case IncompatibilityKind.VENDOR_INDEX:
            return "comes from a vendor index, which is disabled"
        case IncompatibilityKind.OPT_IN:
            return f"comes from a third party's index, which needs --allow-index {required}"
        case IncompatibilityKind.UNKNOWN_BUILD:
            return f"has no {required} build in the wheel index for {machine.os} {machine.arch}"
    return None


def _format_capability(capability: int) -> str:
    return f"{capability // 10}.{capability % 10}"


def _format_capability_mismatch(incompatibility: Incompatibility) -> str:
    """Return the clause that compares the targets of a CUDA build with the GPU's capability."""
    gpu = incompatibility.gpu
    assert gpu
    actual = _format_capability(gpu.capability)
    targets = sorted(set(map(parse_compute_capability, incompatibility.required_value.split())))
    if not targets:
        return f"is for a CUDA that has dropped compute capability {actual}"
    if len(targets) == 1:
        bound = "from" if incompatibility.kind is IncompatibilityKind.NEWER_GPU else "up to"
        supported = f"{bound} {_format_capability(targets[0])}"
    elif targets[0] < gpu.capability < targets[-1]:  # A range would appear to include the GPU.
        supported = ", ".join(map(_format_capability, targets))
    else:
        supported = f"{_format_capability(targets[0])} to {_format_capability(targets[-1])}"
    return f"has code for compute capability {supported}; the {gpu.name} is {actual}"


def format_gpu_targets(gpus: Iterable[Gpu]) -> str:
    """Return the distinct architectures of `gpus`, or their names where they have none."""
    return ", ".join(dict.fromkeys(gpu.arch or gpu.name for gpu in gpus))


def format_gpu_support(gpus: Iterable[Gpu], result: CompatibilityResult) -> str:
    """Return the predicate of a sentence about a build that is compatible with `gpus`."""
    code = "code" if result.is_native else "compatible code"
    return f"has {code} for {format_gpu_targets(gpus)}"


def summarize_incompatibility(
    incompatibility: Incompatibility, subject: str, machine: Machine
) -> str:
    """Return a sentence about the build `subject` that is short enough for a row of a plan."""
    if incompatibility.kind in (IncompatibilityKind.NEWER_GPU, IncompatibilityKind.OLDER_GPU):
        if incompatibility.gpu and not incompatibility.project:
            return f"{subject} has no code for {incompatibility.gpu.arch}"
    return f"{subject} {format_incompatibility(incompatibility, machine)}"


def get_incompatibility_hint(incompatibility: Incompatibility, machine: Machine) -> str | None:
    """Return how the user can resolve `incompatibility`, or None if there is no way."""
    required = incompatibility.required_value
    match incompatibility.kind:
        case IncompatibilityKind.GPU_BUILD:
            return "--backend cpu accepts that"
        case IncompatibilityKind.ANY_GPU:
            return "to install for a GPU that is not visible here, name it with --gpu and --driver"
        case IncompatibilityKind.WORKING_DRIVER if incompatibility.gpu:
            return "repair that, or name the GPU with --gpu to install for it anyway"
        case IncompatibilityKind.WORKING_DRIVER:
            return (
                "repair the driver (nvidia-smi must work), or name the GPU with --gpu and --driver"
            )
        case IncompatibilityKind.JETPACK:
            return _get_jetpack_hint(required, machine)
        case IncompatibilityKind.OTHER_JETPACK if "jetpack" in machine.assumed:
            return "name the real JetPack with --jetpack"
        case IncompatibilityKind.CPU | IncompatibilityKind.PLATFORM if machine.under_rosetta:
            return ROSETTA_NOTE
        case kind if kind in DRIVER_VERSION_KINDS:
            if "nvidia_driver" in machine.assumed:
                return "name the real driver with --driver"
            return f"upgrade the NVIDIA driver to {required} or later"
        case IncompatibilityKind.PYTHON:
            return "use another Python, with --python or --python-version"
        case IncompatibilityKind.GLIBC:
            return _get_glibc_hint(required, machine)
        case IncompatibilityKind.LIBSTDCXX:
            return (
                f"use a system or a container whose libstdc++ has GLIBCXX_{required}; "
                "for a conda Python, run `conda install -c conda-forge libstdcxx-ng`"
            )
        case IncompatibilityKind.TOOLKIT | IncompatibilityKind.NVCC:
            hint = f"install CUDA toolkit {required}, and point CUDA_HOME at it"
            return hint + _format_toolkit_flag_hint("--cuda-toolkit", machine)
        case IncompatibilityKind.ROCM:
            hint = f"install ROCm {required} on the system"
            return hint + _format_toolkit_flag_hint("--rocm", machine)
        case IncompatibilityKind.BINARY_INFO if not required:
            return "run it without --offline"
        case IncompatibilityKind.UNKNOWN_TARGETS:
            return "where that build is an extra, naming it installs it unchecked"
        case IncompatibilityKind.UNKNOWN_BUILD:
            return "a newer accelpick may know it"
    return None


def _format_toolkit_flag_hint(flag: str, machine: Machine) -> str:
    """Return a clause that names `flag` if `machine` is described rather than probed."""
    if machine.is_host and not machine.origins.get("gpus", "").startswith("--"):
        return ""
    return f"; if that machine has it, name its version with {flag}"


def _get_glibc_hint(required: str | None, machine: Machine) -> str:
    hint = f"use a system or a container with glibc {required} or later"
    if "libc" not in machine.assumed:
        return hint
    description = f'{{"os": "linux", "arch": "{machine.arch}", "libc": "glibc {required}"}}'
    return f"{hint}; if it has that, add --machine FILE, where FILE has {description}"


def _get_jetpack_hint(required_jetpack: str, machine: Machine) -> str:
    if not required_jetpack:
        return JETPACK_WHEEL_HINT
    if "jetpack" in machine.assumed:
        return f"name the real JetPack with --jetpack, or {JETPACK_WHEEL_HINT}"
    return f"upgrade to JetPack {required_jetpack}, or {JETPACK_WHEEL_HINT}"
