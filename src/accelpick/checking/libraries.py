"""Whether a selection has the NVIDIA libraries and the run-time compilers that it loads.

`accelpick install` adds and caps them, and other tools install only what metadata declares.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelpick.accelerators.base import is_toolkit_compatible
from accelpick.compatibility.check import IncompatibilityKind, check_compatibility
from accelpick.doctor.checks.hardware import create_incompatibility_finding
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.machine.markers import MarkerEvaluator
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement
from accelpick.resolution.cpu_fallback import is_cpu_fallback_allowed
from accelpick.wheel_index.conda_rules import find_toolkit_package
from accelpick.wheel_index.cuda_libraries import get_library_project, identify_cuda_library
from accelpick.wording import format_truncated_list

_TOOLKIT_KINDS = (IncompatibilityKind.TOOLKIT, IncompatibilityKind.ROCM)
_COMPILER_KINDS = (IncompatibilityKind.COMPILER, IncompatibilityKind.JIT_DRIVER)


def _iter_cuda_builds(context: DiagnosticContext) -> Iterator[tuple[DiagnosedPackage, Build, bool]]:
    """Yield each wheel with a CUDA build, that build, and whether it is to use the GPU."""
    uses_cuda = context.backend_selector.uses_cuda
    for package in context.frameworks:
        if package.build and package.backend == "cuda" and not package.is_conda_package:
            is_expected = context.get_expected_backend(package) == "cuda"
            yield package, package.build, uses_cuda and is_expected
    for scanned in context.scanned_packages.values():
        if scanned.build.backend == "cuda" and not scanned.package.is_conda_package:
            yield scanned.package, scanned.build, scanned.uses_gpu


def is_gpu_expected(context: DiagnosticContext, package: DiagnosedPackage) -> bool:
    """Return True if it is a fault that the GPU code of `package` does not run.

    A project in the wheel index may select the GPU also as a dependency, as ctranslate2 does.
    """
    if package.is_framework:
        return True
    is_known = bool(package.project and not package.project.gpu_requirement)
    is_requested = is_known or not context.is_dependency(package.name)
    return not is_cpu_fallback_allowed(package.name, context.wheel_index, is_requested=is_requested)


def list_used_libraries(context: DiagnosticContext) -> set[str]:
    """Return the libraries that a package without build rules needs in order to use the GPU."""
    names: set[str] = set()
    for package, build, uses_gpu in _iter_cuda_builds(context):
        if uses_gpu and not package.is_framework and is_gpu_expected(context, package):
            names.update(parse_requirement(text).name for text in build.cuda_library_requirements)
    return names


def _iter_declared_libraries(
    context: DiagnosticContext, package: DiagnosedPackage, extra: str
) -> Iterator[Requirement]:
    """Yield the libraries that `extra` of `package` requires, also through its plugins."""
    lines = context.get_declared_requirements(package)
    for requirement in MarkerEvaluator(context.machine).get_applicable_requirements(lines, extra):
        name = canonicalize_name(requirement.name)
        role = context.wheel_index.get_project_role(name)
        if role == "runtime":
            yield Requirement(name)  # `doctor` checks the version.
        dependency = context.packages.get(name)
        if dependency and dependency is not package and role in ("runtime", "part"):
            for nested_extra in requirement.extras:
                yield from _iter_declared_libraries(context, dependency, nested_extra)


def _list_needed_libraries(
    context: DiagnosticContext, package: DiagnosedPackage, build: Build, *, uses_gpu: bool
) -> list[Requirement]:
    requirements = list(map(parse_requirement, build.cuda_library_requirements))
    if not package.is_framework:
        return requirements
    declared = list(_iter_declared_libraries(context, package, ""))
    if not uses_gpu:
        return declared
    # Of the builds that extras select, the first that has its libraries as wheels counts.
    for other in context.list_possible_builds(package):
        if other.extras and other.backend == "cuda":
            if libraries := list(_iter_declared_libraries(context, package, other.extras[0])):
                return [*requirements, *declared, *libraries]
    return [*requirements, *declared]


def _is_provided(context: DiagnosticContext, requirement: Requirement) -> bool:
    package = context.packages.get(canonicalize_name(requirement.name))
    if not package:
        return False
    return not package.version or requirement.specifier.contains(package.version, prereleases=True)


def _get_external_toolkit(context: DiagnosticContext) -> str | None:
    """Return the version of the CUDA toolkit that conda or the system provides, if any."""
    name = find_toolkit_package(context.packages, wheel_index=context.wheel_index)
    return str(context.packages[name].version) if name else context.machine.cuda_toolkit


def is_system_toolkit_missing(context: DiagnosticContext, finding: Finding) -> bool:
    """Return True if `finding` is of a system CUDA or ROCm that no package stands in for."""
    if not finding.incompatibility or finding.incompatibility.kind not in _TOOLKIT_KINDS:
        return False
    package = context.packages[finding.packages[0]]
    if package.is_build_unconfirmed or package.is_conda_package:
        return False
    if finding.incompatibility.kind is IncompatibilityKind.ROCM:
        return not any(map(context.wheel_index.is_sdk_project, context.packages))
    runtime = get_library_project("cuda-runtime", package.cuda_major or 0, context.wheel_index)
    has_conda_toolkit = find_toolkit_package(context.packages, wheel_index=context.wheel_index)
    return not (runtime in context.packages or has_conda_toolkit)


def _iter_missing_libraries(
    context: DiagnosticContext,
) -> Iterator[tuple[DiagnosedPackage, Build, bool, list[Requirement]]]:
    """Yield each item of `_iter_cuda_builds` that lacks libraries, and their requirements."""
    if context.machine.jetpack:  # JetPack has its own libraries.
        return
    for package, build, uses_gpu in _iter_cuda_builds(context):
        needed = _list_needed_libraries(context, package, build, uses_gpu=uses_gpu)
        if missing := [item for item in needed if not _is_provided(context, item)]:
            yield package, build, uses_gpu, missing


def _has_external_toolkit(context: DiagnosticContext, build: Build) -> bool:
    toolkit = _get_external_toolkit(context)
    return bool(toolkit) and is_toolkit_compatible(toolkit, f"{build.cuda_major}.0")


def explain_system_libraries(context: DiagnosticContext) -> dict[str, str]:
    """Return a reason for each package that relies on a library which is not part of a toolkit."""
    wheel_index, reasons = context.wheel_index, {}
    for package, build, uses_gpu, missing in _iter_missing_libraries(context):
        if not (uses_gpu and _has_external_toolkit(context, build)):
            continue
        missing_names = {requirement.name for requirement in missing}
        for library in wheel_index.cuda["libraries"]["own_major"]:
            name = get_library_project(library, build.cuda_major or 0, wheel_index)
            if name in missing_names and not any(library in item for item in context.packages):
                reasons[package.name] = (
                    f"it needs {name}, which is neither in the file nor part of a CUDA toolkit"
                )
    return reasons


def check_libraries(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each package that loads a library which no package provides."""
    for package, build, uses_gpu, missing in _iter_missing_libraries(context):
        names = format_truncated_list(list(dict.fromkeys(map(str, missing))))
        if _has_external_toolkit(context, build):
            toolkit = _get_external_toolkit(context)
            message = f"{package} has to find the libraries of {names} beside CUDA {toolkit}"
            is_certain = False
        else:
            message = (
                f"{package} loads the libraries of {names}, which are neither in the file "
                f"nor in a system CUDA {build.cuda_major} toolkit"
            )
            is_needed = (uses_gpu or package.is_framework) and is_gpu_expected(context, package)
            is_certain = is_needed or _links_cuda(context, package)
        related_names = [requirement.name for requirement in missing]
        yield Finding(
            "missing-library", message, packages=[package.name, *related_names], sure=is_certain
        )


def _links_cuda(context: DiagnosticContext, package: DiagnosedPackage) -> bool:
    """Return True if the scanned `package` cannot be imported without a library of NVIDIA's."""
    scan = context.scanned_packages[package.name].scan
    if not scan or (package.project and package.project.gpu_requirement == "optional"):
        return False
    return any(identify_cuda_library(context.wheel_index, name) for name in scan.linked_libraries)


def check_compilers(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each pinned run-time compiler that the GPU or its driver excludes."""
    ptxas_users = context.wheel_index.signatures["ptxas"]["users"]  # `doctor` checks these.
    for package, build, uses_gpu in _iter_cuda_builds(context):
        compiler = context.packages.get(build.compiler or "")
        if not (uses_gpu and compiler and compiler.version) or package.name in ptxas_users:
            continue
        pinned = replace(build, ptxas=f"{compiler.version.major}.{compiler.version.minor}")
        machine = context.effective_machine
        result = check_compatibility(pinned, machine, wheel_index=context.wheel_index)
        for incompatibility in result.incompatibilities:
            if incompatibility.kind in _COMPILER_KINDS:
                is_certain = is_gpu_expected(context, package)
                finding = create_incompatibility_finding(
                    context, package, pinned, incompatibility, is_certain=is_certain
                )
                yield replace(finding, packages=[package.name, compiler.name])
