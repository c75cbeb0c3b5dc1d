"""Checks of the CUDA libraries that a package loads once it uses the GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import MISSING_LIBRARY_CAUSE
from accelpick.doctor.model import Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.doctor.scanned_packages import ScannedPackage
from accelpick.installation.loader_files import list_hooked_libraries
from accelpick.models.build import Build
from accelpick.models.release import strip_local_version
from accelpick.planning.shared_libraries import filter_hooked_libraries
from accelpick.wheel_index.cuda_libraries import get_library_project, identify_cuda_library
from accelpick.wheel_index.model import WheelIndex
from accelpick.wording import format_truncated_list

CUDA_MAJOR_CAUSE = "cuda-major-mismatch"


def check_cuda_libraries(
    context: DiagnosticContext, loaded_paths: dict[str, str]
) -> Iterator[Finding]:
    """Yield a finding for each package whose CUDA libraries are absent, or cannot be found.

    The paths of the libraries that are located are added to `loaded_paths`.
    """
    if not context.backend_selector.uses_cuda:
        return
    for package in context.frameworks:
        yield from _check_framework(context, package, loaded_paths)
    for scanned in context.scanned_packages.values():
        if scanned.uses_gpu:
            yield from _check_scanned_package(context, scanned, loaded_paths)


def select_missing_library_cause(
    context: DiagnosticContext, package: DiagnosedPackage, filenames: Sequence[str]
) -> str:
    """Return the cause for `package`, which lacks the libraries `filenames`."""
    assert context.package_loader
    wheel_index = context.wheel_index
    for filename in filenames:
        library = identify_cuda_library(wheel_index, filename)
        if not library or context.package_loader.list_providers(filename):
            continue
        if package.is_framework and re.match(wheel_index.signatures["vital"], filename):
            return CUDA_MAJOR_CAUSE
        for other_filename in context.package_loader.library_filenames:
            other = identify_cuda_library(wheel_index, other_filename)
            if other and other.library == library.library:
                if other.cuda_majors.isdisjoint(library.cuda_majors):
                    return CUDA_MAJOR_CAUSE
    return MISSING_LIBRARY_CAUSE


def _check_framework(
    context: DiagnosticContext, package: DiagnosedPackage, loaded_paths: dict[str, str]
) -> Iterator[Finding]:
    assert context.package_loader
    list_providers = context.package_loader.list_providers
    essential_names = _list_essential_libraries(context, package)
    missing_names = []
    for name in _filter_unlocated_libraries(context, package, essential_names, loaded_paths):
        if providers := list_providers(name):
            loaded_paths.setdefault(name, str(providers[0][1]))
        else:
            missing_names.append(name)
    if missing_names:
        yield Finding(
            CUDA_MAJOR_CAUSE,
            f"{package} needs libraries of CUDA {package.cuda_major} that are nowhere to be found",
            [_format_search_evidence(missing_names)],
            [package.name],
            libraries=missing_names,
        )
    if package.build and not package.is_conda_package:
        shared_libraries = package.build.shared_libraries
        names = filter_hooked_libraries(package.name, shared_libraries, context.wheel_index)
        names = _filter_unlocated_libraries(context, package, names, {})
        # A program can load them first, as by importing torch.
        if names := list(filter(list_providers, names)):
            yield _create_hook_finding(context, package, names, is_certain=False)


def _check_scanned_package(
    context: DiagnosticContext, scanned: ScannedPackage, loaded_paths: dict[str, str]
) -> Iterator[Finding]:
    """Check the libraries that `scanned` loads by name. The simulation has those that it links."""
    assert context.package_loader
    package = scanned.package
    load = context.package_loader.load_package(package)
    names = filter_hooked_libraries(
        package.name, scanned.build.shared_libraries, context.wheel_index
    )
    names = [name for name in names if name not in load.needed_names]
    names = _filter_unlocated_libraries(context, package, names, loaded_paths)
    if not names:
        return
    # Without rules for the project, a library in a string may be for an optional feature.
    project = package.project
    is_needed = bool(project and project.gpu_requirement in (None, "required"))
    providers = {
        name: [provider.name for provider, _ in context.package_loader.list_providers(name)]
        for name in names
    }
    if missing_names := [name for name in names if not providers[name]]:
        yield Finding(
            select_missing_library_cause(context, package, missing_names),
            f"{package} needs {format_truncated_list(missing_names)} to use the GPU",
            [_format_search_evidence(missing_names)],
            [package.name],
            sure=is_needed,
            libraries=missing_names,
        )
    related_names = _list_related_packages(context, package)
    if names := [
        name for name in names if providers[name] and related_names.isdisjoint(providers[name])
    ]:
        has_other_user = any(
            set(providers[name]) & context.get_transitive_dependencies(framework.name)
            for name in names
            for framework in context.frameworks
        )
        yield _create_hook_finding(
            context, package, names, is_certain=is_needed and not has_other_user
        )


def _list_related_packages(context: DiagnosticContext, package: DiagnosedPackage) -> set[str]:
    """Return `package` and the packages whose libraries it is taken to load by their paths."""
    assert package.distribution
    optional_names = map(parse_requirement_name, package.distribution.metadata.requires)
    dependencies = context.get_transitive_dependencies(package.name)
    return {package.name, *map(canonicalize_name, optional_names), *dependencies}


def _filter_unlocated_libraries(
    context: DiagnosticContext,
    package: DiagnosedPackage,
    filenames: Sequence[str],
    loaded_paths: dict[str, str],
) -> list[str]:
    """Return the `filenames` that `package` cannot dlopen, and add the rest to `loaded_paths`."""
    assert context.package_loader
    if not filenames:
        return []
    load = context.package_loader.load_package(package)
    hooked_paths = {}
    if package.distribution:
        paths = list_hooked_libraries(package.distribution.metadata_path.parent, package.name)
        hooked_paths = {path.name: str(path) for path in paths}
    unlocated_names = []
    for filename in filenames:
        library = load.process.find_dlopened_library(filename)
        if path := library.path if library else hooked_paths.get(filename):
            loaded_paths.setdefault(filename, path)
        else:
            unlocated_names.append(filename)
    return unlocated_names


def _create_hook_finding(
    context: DiagnosticContext, package: DiagnosedPackage, names: Sequence[str], *, is_certain: bool
) -> Finding:
    assert context.package_loader
    _, path = context.package_loader.list_providers(names[0])[0]
    return Finding(
        MISSING_LIBRARY_CAUSE,
        f"{package} has no loader hook for {format_truncated_list(names)}",
        [f"{path} is not on the library path"],
        [package.name],
        sure=is_certain,
        libraries=names,
    )


def _format_search_evidence(filenames: Sequence[str]) -> str:
    return f"there is no {', '.join(filenames)} in a wheel, on LD_LIBRARY_PATH or in ld.so.cache"


def _list_essential_libraries(context: DiagnosticContext, package: DiagnosedPackage) -> list[str]:
    """Return the external CUDA libraries without which `package` cannot use the GPU."""
    build = package.build
    if not (build and package.version and build.backend == "cuda"):
        return []
    if not (build.cuda_library_requirements or build.toolkit):
        return []
    binary_infos = context.wheel_index.get_release_records(package.name).get_binary_infos(
        strip_local_version(package.version), context.machine.platform
    )
    names = [name for info in binary_infos for name in info.libraries.split()]
    assert context.package_loader
    linked_names = context.package_loader.load_package(package).needed_names
    wheel_index = context.wheel_index
    return sorted(
        {name for name in names if re.match(wheel_index.signatures["vital"], name)}
        | {name for name in linked_names if _is_required_by_rules(name, build, wheel_index)}
    )


def _is_required_by_rules(filename: str, build: Build, wheel_index: WheelIndex) -> bool:
    """Return True if the rules of `build` add the wheel that has the library `filename`."""
    library = identify_cuda_library(wheel_index, filename)
    if not (library and build.cuda_major):
        return False
    project = get_library_project(library.library, build.cuda_major, wheel_index)
    return any(parse_requirement_name(line) == project for line in build.cuda_library_requirements)
