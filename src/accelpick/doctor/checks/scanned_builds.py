"""Checks of the packages without build rules, by their scans and their projects' amendments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.compatibility.check import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
    check_compatibility,
)
from accelpick.doctor.checks.cuda_libraries import CUDA_MAJOR_CAUSE
from accelpick.doctor.checks.hardware import (
    create_incompatibility_finding,
    is_conclusive,
    runs_on_some_gpus,
)
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import NUMPY_ABI_CAUSE
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.scanned_packages import ScannedPackage
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.models.usage import Usage
from accelpick.models.wheel_scan import WheelScan
from accelpick.planning.shared_libraries import filter_hooked_libraries
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.cuda_libraries import (
    CudaLibrary,
    get_library_project,
    identify_cuda_library,
)
from accelpick.wheel_index.exports import get_recorded_exports, has_recorded_exports
from accelpick.wheel_index.scanned_builds import get_linked_variants
from accelpick.wording import format_truncated_list
lazy from accelpick.binaries.alternatives import CPU_SPECIFIC_FILENAME
lazy from accelpick.binaries.linking import build_link_info
lazy from accelpick.binaries.summary import format_version_tuple
lazy from accelpick.doctor.package_loads import EntryPoint


def check_scanned_hardware(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each requirement of a scanned build that the machine does not meet."""
    for scanned in context.scanned_packages.values():
        for incompatibility in sorted(
            filter(is_conclusive, scanned.compatibility.incompatibilities),
            key=lambda item: item.sort_key,
        ):
            if not _has_cpu_fallback(context, scanned, incompatibility):
                is_certain = _is_certain_failure(context, scanned, incompatibility)
                yield create_incompatibility_finding(
                    context, scanned.package, scanned.build, incompatibility, is_certain=is_certain
                )


def check_host_requirements(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each installed package whose ELF headers require a newer CPU or glibc."""
    if not (context.package_loader and context.interpreter):
        return
    machine = context.machine
    # The simulation of the loader has checked the glibc of this host.
    has_other_glibc = machine.glibc not in (None, context.interpreter.machine.glibc)
    for package in context.packages.values():
        groups = context.package_loader.load_package(package).main_groups
        x86_level = _find_required_value(groups, _get_x86_level) if machine.cpu else ()
        glibc = _find_required_value(groups, _get_glibc_version) if has_other_glibc else ()
        build = Build(
            cpu=f"x86_64_v{x86_level[0]}" if x86_level > (1,) else None,
            glibc=format_version_tuple(glibc),
        )
        result = check_compatibility(
            build, machine, Usage.CPU_ONLY, wheel_index=context.wheel_index
        )
        for incompatibility in result.incompatibilities:
            yield create_incompatibility_finding(
                context, package, build, incompatibility, is_certain=True
            )


def _find_required_value(
    groups: Sequence[Sequence[EntryPoint]], get_value: Callable[[EntryPoint], tuple[int, ...]]
) -> tuple[int, ...]:
    """Return the lowest value with which one entry point of each of `groups` loads."""
    return max((min(map(get_value, group)) for group in groups), default=())


def _get_x86_level(entry_point: EntryPoint) -> tuple[int, ...]:
    if CPU_SPECIFIC_FILENAME.search(entry_point.relative_path):
        return ()
    return (entry_point.loaded.library.x86_level,)


def _get_glibc_version(entry_point: EntryPoint) -> tuple[int, ...]:
    versions = entry_point.loaded.library.required_versions.values()
    return build_link_info((), chain.from_iterable(versions)).glibc


def _has_cpu_fallback(
    context: DiagnosticContext, scanned: ScannedPackage, incompatibility: Incompatibility
) -> bool:
    """Return True if the package that replaces the code of `scanned` on this CPU is installed."""
    fallback = scanned.build.cpu_fallback_requirement
    if not fallback or incompatibility.kind is not IncompatibilityKind.CPU:
        return False
    return canonicalize_name(parse_requirement(fallback).name) in context.packages


def _is_certain_failure(
    context: DiagnosticContext, scanned: ScannedPackage, incompatibility: Incompatibility
) -> bool:
    """Return False if `install` would accept `incompatibility`, or the wheel is in doubt."""
    package = scanned.package
    if incompatibility.kind is IncompatibilityKind.GLIBC:
        # No installer takes that wheel here, so the package may have been compiled from source.
        return False
    if not CompatibilityResult((incompatibility,)).has_gpu_incompatibility:
        return True
    if runs_on_some_gpus(context, scanned.build, incompatibility):
        return False
    gpu_requirement = package.project.gpu_requirement if package.project else None
    if gpu_requirement:
        return gpu_requirement == "required"
    return not context.is_dependency(package.name)


def check_scanned_requirements(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each package that its scan or its rules pair with another release."""
    for scanned in context.scanned_packages.values():
        # The simulation of the loader reads the same facts from the installed files.
        if scanned.scan and not context.package_loader:
            yield from _check_framework(context, scanned, scanned.scan)
            yield from _check_numpy_abi(context, scanned.package, scanned.scan)
            yield from _check_listed_libraries(context, scanned)
        for requirement in map(parse_requirement, scanned.build.requires):
            yield from _check_rule(context, scanned.package, requirement)


def _check_rule(
    context: DiagnosticContext, package: DiagnosedPackage, requirement: Requirement
) -> Iterator[Finding]:
    dependency = context.packages.get(canonicalize_name(requirement.name))
    if not (dependency and dependency.version):
        return
    if requirement.specifier.contains(Version(dependency.version.base_version)):
        return
    cause = "conflict"
    if context.wheel_index.has_extensions(dependency.name):
        cause = EXTENSION_MISMATCH_CAUSE
    elif dependency.name == "numpy":
        cause = NUMPY_ABI_CAUSE
    yield Finding(
        cause,
        f"{package} needs {requirement}, and {dependency.version} is installed",
        packages=[package.name, dependency.name],
        # A prerelease may still have the interfaces of the previous release.
        sure=not dependency.version.is_prerelease,
    )


def has_known_exports(context: DiagnosticContext, framework: DiagnosedPackage) -> bool:
    """Return True if the wheel index has the symbols that the release of `framework` exports."""
    if not framework.version or framework.is_conda_package:
        return False
    exports = get_recorded_exports(context.wheel_index, framework.name, context.machine.platform)
    return strip_local_version(framework.version) in exports.releases


def _check_framework(
    context: DiagnosticContext, scanned: ScannedPackage, scan: WheelScan
) -> Iterator[Finding]:
    """Yield a finding if the framework lacks a symbol or a library that `scan` links."""
    package = scanned.package
    framework = context.packages.get(scan.framework or "")
    if not (framework and framework.version and framework.project):
        return
    names = [package.name, framework.name]
    is_optional = bool(package.project and package.project.gpu_requirement == "optional")
    release = strip_local_version(framework.version)
    if has_known_exports(context, framework) and not has_recorded_exports(
        context.wheel_index, framework.name, context.machine.platform, release, scan
    ):
        yield Finding(
            EXTENSION_MISMATCH_CAUSE,
            f"{package} was compiled against another {framework.name} than {framework}",
            [f"its wheel imports symbols that {framework.name} {release} does not export"],
            names,
            sure=not is_optional and _has_recorded_abi(framework, context.machine.platform),
        )
    variants = get_linked_variants(scan, scanned.build, framework.project)
    build = framework.build
    if variants and build and build.variant and not matches_any_glob(variants, build.variant):
        yield Finding(
            EXTENSION_MISMATCH_CAUSE,
            f"{package} is for the {variants} builds, and {framework} is installed",
            packages=names,
            # A wheel for another CUDA major loads if the system has that major's libraries.
            sure=build.backend != scanned.build.backend
            and not (is_optional or framework.is_build_unconfirmed),
        )


def _has_recorded_abi(framework: DiagnosedPackage, platform: str) -> bool:
    """Return False if `framework` may have another C++ ABI than the recorded exports."""
    project, build = framework.project, framework.build
    if not (project and build and framework.version) or framework.is_build_unconfirmed:
        return False
    release = strip_local_version(framework.version)
    builds = rules.get_release_builds(project, release, platform)
    return any(other.abi == build.abi for other in builds if not other.index)


def _check_numpy_abi(
    context: DiagnosticContext, package: DiagnosedPackage, scan: WheelScan
) -> Iterator[Finding]:
    if scan.requires_numpy_1 and (numpy := context.numpy_2):
        yield Finding(
            NUMPY_ABI_CAUSE,
            f"{package} was compiled against NumPy 1, and not {numpy}",
            ["its wheel uses the C API of NumPy 1"],
            [package.name, numpy.name],
        )


def _check_listed_libraries(
    context: DiagnosticContext, scanned: ScannedPackage
) -> Iterator[Finding]:
    """Yield a suspected finding if a library that `scanned` needs is there only in another major.

    The system may have the right one, and a list does not show that.
    """
    package, wheel_index = scanned.package, context.wheel_index
    filenames, others = [], []
    for filename in filter_hooked_libraries(
        package.name, scanned.build.shared_libraries, wheel_index
    ):
        if library := identify_cuda_library(wheel_index, filename):
            providers = {
                provider.name: _provides_library(provider, library, int(major))
                for major in wheel_index.cuda["libraries"]["wheels"]
                if (name := get_library_project(library.library, int(major), wheel_index))
                for provider in context.get_packages([name])
            }
            if providers and not any(providers.values()):
                filenames.append(filename)
                others += context.get_packages(providers)
    if filenames:
        description = format_truncated_list(list(dict.fromkeys(map(str, others))))
        yield Finding(
            CUDA_MAJOR_CAUSE,
            f"{package} needs {format_truncated_list(filenames)}, which is not in {description}",
            packages=[package.name],
            sure=False,
            libraries=filenames,
        )


def _provides_library(provider: DiagnosedPackage, library: CudaLibrary, cuda_major: int) -> bool:
    """Return True if `provider`, the wheel of `library` for `cuda_major`, has its file."""
    if library.library in provider.wheel_index.cuda["libraries"]["own_major"]:
        return not provider.version or str(provider.version.major) == library.version
    return cuda_major in library.cuda_majors
