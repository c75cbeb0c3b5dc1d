"""Checks of the packages' compatibility with each other."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import combinations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.accelerators.registry import find_accelerator
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.model import WheelIndex


def check_substitute_conflicts(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each group of substitutes of which several are installed."""
    groups: dict[str, list[DiagnosedPackage]] = {}
    for package in context.packages.values():
        if generic_name := _get_generic_name(package.name, context.wheel_index):
            groups.setdefault(generic_name, []).append(package)
    for packages in groups.values():
        # One conda package may be listed under two names.
        if len(packages) < 2 or all(package.is_conda_package for package in packages):
            continue
        description = " and ".join(map(str, packages))
        message = f"{description} install the same files, and overwrote each other"
        # The GPU package is first, so that the repair preserves its release.
        packages.sort(key=lambda package: not package.cuda_major)
        yield Finding(
            "duplicate-packages", message, packages=[package.name for package in packages]
        )


def _get_generic_name(name: str, wheel_index: WheelIndex) -> str | None:
    """Return the project for which `name` is a substitute, including a retired or nightly one."""
    if generic_name := wheel_index.get_substitute_group(name):
        return generic_name
    for generic_name, patterns in wheel_index.signatures["flavours"].items():
        if matches_any_glob(patterns, name):
            return generic_name
    return None


def check_library_conflicts(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for NVIDIA wheels of several CUDA majors that have the same filenames."""
    for names in context.wheel_index.signatures["overwriting"].values():
        wheels = [
            package for package in context.get_packages(names) if not package.is_conda_package
        ]
        if len(wheels) > 1:
            message = f"{' and '.join(map(str, wheels))} have the same files, so only one is whole"
            yield Finding("nvidia-libs-conflict", message, packages=context.cuda_framework_names)


def check_requirements(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each relevant requirement of an accelerator package that is violated."""
    for package in context.packages.values():
        if not (package.is_framework or package.family_lead):
            continue
        for requirement in context.get_requirements(package):
            if finding := _check_requirement(context, package, requirement):
                yield finding


def _check_requirement(
    context: DiagnosticContext, package: DiagnosedPackage, requirement: Requirement
) -> Finding | None:
    name = canonicalize_name(requirement.name)
    dependency = context.packages.get(name)
    role = context.wheel_index.get_project_role(name)
    is_build_rule = _is_build_rule(package, requirement)
    description = f"{package} needs {name}{requirement.specifier}"
    cause = "nvidia-libs-conflict" if role == "runtime" else "conflict"
    if not dependency:
        if is_build_rule or not context.interpreter or role not in ("runtime", "part"):
            return None
        # The system may provide the library.
        return Finding(
            cause, f"{description}, which is missing", packages=[package.name], sure=False
        )
    version = dependency.version
    if not (version and (role or is_build_rule)):
        return None
    if requirement.specifier.contains(version, prereleases=True):
        return None
    message = f"{description}, and {version} is installed"
    if role == "runtime":
        is_certain = is_build_rule or is_incompatible_library_version(requirement, version)
        return Finding(cause, message, packages=[package.name], sure=is_certain)
    if _is_built_against(package, dependency):
        # A prerelease or a patch release of the framework may have the same ABI.
        is_certain = not _is_pinned_to_same_minor(requirement, version)
        return Finding(
            EXTENSION_MISMATCH_CAUSE, message, packages=[package.name, name], sure=is_certain
        )
    return Finding(cause, message, packages=[package.name], sure=role != "tool")


def _is_build_rule(package: DiagnosedPackage, requirement: Requirement) -> bool:
    """Return True if the wheel index restricts the project of `requirement` for this build."""
    if not package.build:
        return False
    return any(line.startswith(requirement.name) for line in package.build.requires)


def is_incompatible_library_version(requirement: Requirement, version: Version) -> bool:
    """Return True if `version` is older than `requirement` allows, or has a later major.

    A later release with the same major is usually compatible.
    """
    lower_bounds = (
        Version(specifier.version.rstrip(".*"))
        for specifier in requirement.specifier
        if specifier.operator in ("==", ">=", "~=")
    )
    return any(version < bound or version.major > bound.major for bound in lower_bounds)


def _is_pinned_to_same_minor(requirement: Requirement, version: Version) -> bool:
    prefix = f"{version.major}.{version.minor}."
    return any(
        specifier.operator == "==" and f"{specifier.version}.".startswith(prefix)
        for specifier in requirement.specifier
    )


def _is_built_against(package: DiagnosedPackage, dependency: DiagnosedPackage) -> bool:
    return (
        package.role == "framework"
        and package is not dependency
        and package.wheel_index.has_extensions(dependency.name)
    )


def check_extension_builds(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each extension whose build does not match that of its framework."""
    for extension in context.frameworks:
        project = extension.project
        assert project
        framework_name = project.family_lead if project.follows_lead else project.extended_framework
        framework = context.packages.get(framework_name or "")
        if framework and (reason := _describe_extension_mismatch(extension, framework)):
            yield Finding(
                EXTENSION_MISMATCH_CAUSE,
                f"{extension} {reason}, and {framework} is installed",
                packages=[extension.name, framework.name],
                damaged=[extension.name],
            )


def check_shared_wheels(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each wheel with a library for several CUDA builds, but not torch's."""
    for extension in context.frameworks:
        assert extension.project
        framework = context.packages.get(extension.project.extended_framework or "")
        cuda = framework.build.cuda if framework and framework.build else None
        if not (framework and cuda) or context.get_expected_backend(extension) != "cuda":
            continue
        cuda_versions = _list_shared_cuda_versions(context, extension)
        if cuda_versions and not _has_library_for_cuda(extension, cuda_versions, cuda):
            yield Finding(
                EXTENSION_MISMATCH_CAUSE,
                f"{extension.name} {extension.version} has no library for CUDA {cuda}, "
                f"which {framework} uses",
                [f"it has libraries for CUDA {', '.join(cuda_versions)}"],
                [extension.name, framework.name],
                sure=not framework.is_build_unconfirmed,
            )


def _list_shared_cuda_versions(context: DiagnosticContext, package: DiagnosedPackage) -> list[str]:
    """Return the CUDA versions for each of which the one wheel of `package` has a library."""
    if not (package.build and package.build.is_shared_wheel):
        return []
    builds = context.list_possible_builds(package)
    versions = {build.cuda for build in builds if build.cuda and build.compatible_variants}
    return sorted(versions, key=parse_version_tuple)


def _has_library_for_cuda(package: DiagnosedPackage, cuda_versions: list[str], cuda: str) -> bool:
    """Return True if `package`, with libraries for `cuda_versions`, loads one for `cuda`."""
    assert package.project
    first_release = package.project.family.get("nearest_variant_since")
    takes_nearest = first_release and package.version and package.version >= Version(first_release)
    part_count = 1 if takes_nearest else 2
    versions = {parse_version_tuple(version)[:part_count] for version in cuda_versions}
    return parse_version_tuple(cuda)[:part_count] in versions


def _describe_extension_mismatch(
    extension: DiagnosedPackage, framework: DiagnosedPackage
) -> str | None:
    """Return a predicate that says how `extension` is incompatible with `framework`, or None."""
    distribution = extension.distribution
    if distribution and framework.version:
        if distribution.has_framework_abi_mismatch(framework.version):
            return f"was compiled against {framework.name} {distribution.build_record['against']}"
    build = extension.build
    framework_build = framework.build
    if not (build and build.backend and framework_build and framework_build.backend):
        return None
    if build.is_shared_wheel or extension.is_build_unconfirmed:
        return None
    if not _is_equivalent_backend(build.backend, framework_build.backend):
        if build.backend != "cpu":
            return f"is built for {build.backend}"
        if extension.project and extension.project.follows_lead:
            return "has only CPU kernels"
    return _describe_variant_mismatch(build, framework_build, extension.wheel_index)


def _is_equivalent_backend(first_backend: str, second_backend: str) -> bool:
    """Return True if the backends are equal, or if one is "cpu" and its package has the other."""
    if first_backend == second_backend:
        return True
    if "cpu" not in (first_backend, second_backend):
        return False
    accelerator = find_accelerator(second_backend if first_backend == "cpu" else first_backend)
    return accelerator is not None and accelerator.is_in_cpu_package


def _describe_variant_mismatch(
    build: Build, framework_build: Build, wheel_index: WheelIndex
) -> str | None:
    """Return a predicate that says how the CUDA version or the ABI of `build` differs, or None."""
    if build.cuda_major and framework_build.cuda_major:
        if build.cuda_major != framework_build.cuda_major:
            return f"is for CUDA {build.cuda_major}"
    if build.backend == "cuda" and build.compatible_variants and framework_build.index:
        # For an extension that names one CUDA version, only the major has to match.
        is_exempt = fnmatchcase(
            build.compatible_variants, wheel_index.signatures["variants"]["single_cuda"]
        )
        if not (
            is_exempt or matches_any_glob(build.compatible_variants, framework_build.variant or "")
        ):
            return f"is for the {build.compatible_variants} builds"
    if build.abi not in (None, "*") and framework_build.abi not in (None, build.abi):
        return f"needs the {build.abi} C++ ABI"
    return None


def check_cuda_majors(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each pair of independent frameworks with different CUDA majors."""
    if not context.backend_selector.uses_cuda:
        return
    frameworks = [package for package in context.frameworks if package.cuda_major]
    for first, second in combinations(frameworks, 2):
        if first.cuda_major == second.cuda_major or first.family_lead == second.family_lead:
            continue
        if second.project and (second.project.follows_lead or second.project.extended_framework):
            continue
        first_requires_second = second.name in context.get_direct_dependencies(first)
        second_requires_first = first.name in context.get_direct_dependencies(second)
        # A dependant is named before its dependency.
        subject, other = first, second
        if second_requires_first and not first_requires_second:
            subject, other = second, first
        yield Finding(
            "cuda-major-mismatch",
            f"{subject} is for CUDA {subject.cuda_major}, and {other} for CUDA {other.cuda_major}",
            packages=[subject.name, other.name],
            sure=first_requires_second or second_requires_first,
        )


def check_nvcc_version(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding if nvcc has another CUDA major, which affects only source builds."""
    toolkit = context.machine.cuda_toolkit
    if not toolkit:
        return
    for package in context.frameworks:
        build = package.build
        if not (build and build.cuda and context.wheel_index.has_extensions(package.name)):
            continue
        if parse_version_tuple(toolkit)[0] != package.cuda_major:
            yield Finding(
                "nvcc-torch-mismatch",
                f"nvcc {toolkit} can compile no extension for {package}",
                packages=[package.name],
                advice=f"install CUDA toolkit {build.cuda}, and point CUDA_HOME at it",
                sure=False,
            )
