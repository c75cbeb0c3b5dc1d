"""Checks of the driver, and of each build's compatibility with the machine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from accelpick.compatibility import messages
from accelpick.compatibility.check import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
    check_backend_compatibility,
    check_compatibility,
)
from accelpick.compatibility.files import get_tag_incompatibilities
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import PTXAS_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.output.shell import format_set_variable
from accelpick.resolution.backend_selection import determine_usage, iter_gpu_subsets
from accelpick.wheel_index import rules

# Wheels or conda packages may provide these, which `check_compatibility` does not consider.
_SYSTEM_DEPENDENCY_KINDS = (
    IncompatibilityKind.TOOLKIT,
    IncompatibilityKind.NVCC,
    IncompatibilityKind.ROCM,
)
_INCONCLUSIVE_KINDS = (IncompatibilityKind.UNKNOWN_TARGETS, IncompatibilityKind.WORKING_DRIVER)
_CAUSE_OVERRIDES = {
    IncompatibilityKind.TOOLKIT: "cuda-major-mismatch",
    IncompatibilityKind.COMPILER: PTXAS_CAUSE,
}
_EVIDENCE_DESCRIPTIONS = {"binary": "read from its binaries", "source": "from its build scripts"}


def check_driver(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for a broken NVIDIA driver, and for each GPU that has an error."""
    machine = context.machine
    uses_gpu = context.backend_selector.global_forced_backend != "cpu"
    if machine.driver_error:
        # A machine file stores only the text of the error.
        is_wsl_error = machine.wsl and "WSL" in machine.driver_error
        cause = "wsl-driver-libs" if is_wsl_error else "driver-broken"
        message = f"the NVIDIA driver does not work: {machine.driver_error}"
        yield Finding(cause, message, sure=uses_gpu)
    for gpu in dict.fromkeys(context.effective_machine.gpus):
        if gpu.error:
            yield Finding("driver-broken", f"the {gpu} cannot be used: {gpu.error}", sure=uses_gpu)


def check_builds(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield the findings for each package's build, with those of frameworks first.

    The libraries of one CUDA major fail as their framework does, so they get no finding then.
    """
    framework_faults = set()
    for package in sorted(context.packages.values(), key=lambda package: not package.is_framework):
        if package.build and not _is_covered_by_family_lead(context, package):
            for finding in _check_package_build(context, package, package.build):
                fault = (finding.cause, package.cuda_major)
                if package.is_framework and package.cuda_major and finding.sure:
                    framework_faults.add(fault)
                if package.role != "runtime" or fault not in framework_faults:
                    yield finding
        yield from _check_wheel_tags(context, package)


def _is_covered_by_family_lead(context: DiagnosticContext, package: DiagnosedPackage) -> bool:
    """Return True if the check of the family lead includes `package`, as for jax's plugins."""
    if package.role != "part" or package.is_conda_package or not package.cuda_major:
        return False
    lead = context.packages.get(package.family_lead or "")
    return bool(lead and lead.build and lead.build.cuda)


def _is_library(package: DiagnosedPackage) -> bool:
    """Return True if `package` has no backend of its own, and only others load its GPU code."""
    if package.role == "part":
        return package.backend == "cpu" and not package.is_conda_package
    return package.role in (None, "runtime", "tool")


def _get_compatibility_result(
    context: DiagnosticContext, package: DiagnosedPackage, build: Build
) -> CompatibilityResult:
    machine = context.effective_machine
    wheel_index = context.wheel_index
    if _is_library(package):
        usage = determine_usage(context.backend_selector, None, build.backend)
        return check_compatibility(build, machine, usage, wheel_index=wheel_index)
    backend = context.get_expected_backend(package)
    if not (build.backend and machine.get_backend_gpus(backend)):
        backend = "cpu"
    usage = determine_usage(context.backend_selector, package.family_lead or package.name, backend)
    if usage is Usage.CPU_ONLY or build.is_shared_wheel or _has_optional_gpu_substitute(package):
        return check_compatibility(build, machine, usage, wheel_index=wheel_index)
    return check_backend_compatibility(backend, build, machine, wheel_index=wheel_index)


def _has_optional_gpu_substitute(package: DiagnosedPackage) -> bool:
    """Return True if the name of `package` selects its backend, so that a CPU build is valid."""
    project = package.project
    if not project or project.is_gpu_only:
        return False
    return bool(package.wheel_index.get_substitutes(project.family_lead or ""))


def _check_package_build(
    context: DiagnosticContext, package: DiagnosedPackage, build: Build
) -> Iterator[Finding]:
    result = _get_compatibility_result(context, package, build)
    for incompatibility in sorted(result.incompatibilities, key=lambda item: item.sort_key):
        if is_conclusive(incompatibility):
            is_certain = _is_certain_failure(context, package, build, incompatibility)
            yield create_incompatibility_finding(
                context, package, build, incompatibility, is_certain=is_certain
            )
    if not (result.is_compatible and package.is_framework):
        return
    if result.env:
        yield from _check_gfx_override(context, package, result.env)
    elif not result.is_native:
        message = f"{package} has only PTX for this GPU, so its first kernels compile slowly"
        yield Finding("gpu-too-new", message, packages=[package.name], sure=False)
    else:
        yield from _check_gpu_usage(context, package, build)


def is_conclusive(incompatibility: Incompatibility) -> bool:
    """Return False if `incompatibility` only says that the build could not be checked."""
    return incompatibility.kind not in _INCONCLUSIVE_KINDS


def create_incompatibility_finding(
    context: DiagnosticContext,
    package: DiagnosedPackage,
    build: Build,
    incompatibility: Incompatibility,
    *,
    is_certain: bool,
) -> Finding:
    """Return the finding for the `incompatibility` of `build`, which is that of `package`."""
    return Finding(
        _CAUSE_OVERRIDES.get(incompatibility.kind)
        or messages.get_incompatibility_cause(incompatibility),
        _format_incompatibility(context, package, incompatibility),
        _format_target_evidence(build),
        [package.name],
        sure=is_certain,
        incompatibility=incompatibility,
    )


def runs_on_some_gpus(
    context: DiagnosticContext, build: Build, incompatibility: Incompatibility
) -> bool:
    """Return True if `install` would exclude a less capable GPU instead of refusing `build`."""
    return bool(incompatibility.gpu) and any(
        check_compatibility(build, subset, wheel_index=context.wheel_index).is_compatible
        for subset in list(iter_gpu_subsets(context.machine))[1:]
    )


def _format_incompatibility(
    context: DiagnosticContext, package: DiagnosedPackage, incompatibility: Incompatibility
) -> str:
    return (
        f"{package} {messages.format_incompatibility(incompatibility, context.effective_machine)}"
    )


def _is_certain_failure(
    context: DiagnosticContext,
    package: DiagnosedPackage,
    build: Build,
    incompatibility: Incompatibility,
) -> bool:
    """Return True if `incompatibility` is certain to make `package` fail."""
    if package.is_build_unconfirmed or incompatibility.kind in _SYSTEM_DEPENDENCY_KINDS:
        return False
    # conda's toolkit has a compiler only if a package requires it.
    if incompatibility.kind is IncompatibilityKind.COMPILER and package.is_conda_package:
        return False
    if runs_on_some_gpus(context, build, incompatibility):
        return False
    return (
        package.is_framework or package.role == "part" or _is_loaded_by_framework(context, package)
    )


def _format_target_evidence(build: Build) -> list[str]:
    if not (build.sass or build.gfx):
        return []
    return [f"its targets are {_EVIDENCE_DESCRIPTIONS.get(build.evidence, 'inferred')}"]


def _is_loaded_by_framework(context: DiagnosticContext, library: DiagnosedPackage) -> bool:
    """Return True if a framework can load the CUDA `library`.

    A tool may never be used, and a library that remains from a removed framework is harmless.
    """
    if library.role == "tool":
        return False
    return any(
        not library.cuda_major or framework.cuda_major in (library.cuda_major, None)
        for framework in context.frameworks
        if framework.may_use_cuda
    )


def _check_gfx_override(
    context: DiagnosticContext, package: DiagnosedPackage, required_env: Mapping[str, str]
) -> Iterator[Finding]:
    """Yield a finding if `package` runs only with `required_env`, and that may not be set."""
    is_local = bool(context.interpreter)
    missing_env = {
        name: value
        for name, value in required_env.items()
        if not is_local or os.environ.get(name) != value
    }
    if not missing_env:
        return
    gpu = context.effective_machine.get_backend_gpus("rocm")[0]
    assignments = " ".join(f"{name}={value}" for name, value in missing_env.items())
    evidence = []
    if is_local:
        evidence = [f"{name} is {os.environ.get(name) or 'not set'} here" for name in missing_env]
    is_windows = context.machine.os == "windows"
    yield Finding(
        "amd-gfx-unsupported",
        f"{package} has no code for {gpu}, and runs a sibling's only if {assignments} is exported",
        evidence,
        [package.name],
        [
            format_set_variable(name, value, windows=is_windows)
            for name, value in missing_env.items()
        ],
        sure=is_local,
    )


def _check_gpu_usage(
    context: DiagnosticContext, package: DiagnosedPackage, build: Build
) -> Iterator[Finding]:
    """Yield a finding if the compatible `build` does not use a GPU, although it is expected to."""
    project = package.project
    assert project
    machine = context.effective_machine
    if build.backend == "cpu":
        if context.get_expected_backend(package) != "cpu" and not build.is_shared_wheel:
            command = f"accelpick pick {package.family_lead}"
            message = f"{package} runs only on the CPU; `{command}` shows the GPU's flavour"
            yield Finding("cpu-build-on-gpu", message, packages=[package.name], sure=False)
        return
    needs_gpu = project.is_gpu_only and rules.get_supported_backends(project) != {"cpu"}
    if needs_gpu and build.backend and not machine.get_backend_gpus(build.backend):
        result = check_compatibility(build, machine, wheel_index=context.wheel_index)
        missing_gpu = result.incompatibilities[-1]
        cause = messages.get_incompatibility_cause(missing_gpu)
        message = _format_incompatibility(context, package, missing_gpu)
        yield Finding(cause, message, packages=[package.name], sure=False)


def _check_wheel_tags(context: DiagnosticContext, package: DiagnosedPackage) -> Iterator[Finding]:
    """Yield a finding if the wheel is for a newer OS, as in a copied or shared environment."""
    if not (package.distribution and package.is_framework) or package.is_conda_package:
        return
    tags = package.distribution.tags
    for incompatibility in get_tag_incompatibilities(tags, context.machine)[:1]:
        if incompatibility.kind in (IncompatibilityKind.GLIBC, IncompatibilityKind.MACOS):
            yield Finding(
                messages.get_incompatibility_cause(incompatibility),
                f"{package} {messages.format_incompatibility(incompatibility, context.machine)}",
                [f"its wheel is tagged {tags[0]}"],
                [package.name],
            )
