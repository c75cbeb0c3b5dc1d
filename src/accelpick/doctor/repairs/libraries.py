"""Repairs for a GPU vendor's shared library that the loader does not find."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from packaging.utils import canonicalize_name

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding, Repair
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.doctor.repairs.attempts import (
    RepairAttempt,
    format_pin,
    get_request_name,
    has_changed_files,
    has_different_build,
    is_managed_by_conda,
    list_build_pins,
    list_related_packages,
)
from accelpick.doctor.repairs.effects import Effect, RepairedPackage, RepairEffects
from accelpick.models.release import parse_requirement
from accelpick.planning.shared_libraries import filter_hooked_libraries
from accelpick.strings import matches_glob, parse_version_tuple
from accelpick.wheel_index.cuda_libraries import get_library_requirement, identify_cuda_library


@dataclass(frozen=True)
class _MissingLibrary:
    """The library `filename`, and the requirements that provide it. The most suitable is first."""

    filename: str
    requirements: Sequence[str]

    def find_provider(self, effects: RepairEffects) -> RepairedPackage | None:
        """Return the package of `effects` that has the library."""
        for requirement in map(parse_requirement, self.requirements):
            package = effects.packages.get(requirement.name)
            if package and requirement.specifier.contains(package.version, prereleases=True):
                return package
        return None


def list_vendor_libraries(context: DiagnosticContext, finding: Finding) -> list[str]:
    """Return the libraries of `finding` that wheels provide, and not the operating system."""
    name = finding.packages[0] if finding.packages else ""
    hooked_libraries = filter_hooked_libraries(name, finding.libraries, context.wheel_index)
    return [
        filename
        for filename in finding.libraries
        if filename in hooked_libraries or _list_provider_requirements(context, finding, filename)
    ]


def describe_provider(context: DiagnosticContext, finding: Finding, filename: str) -> str:
    """Return where the vendor's library `filename` is, for a finding that no request repairs."""
    names = list(
        map(parse_requirement_name, _list_provider_requirements(context, finding, filename))
    )
    if not names:
        return f"{filename} is in no wheel that accelpick knows, so it needs the vendor's toolkit"
    name = next((name for name in names if name in context.packages), names[0])
    return f"a release of {name} has {filename}, whose directory must be on the library path"


def iter_library_attempts(context: DiagnosticContext, finding: Finding) -> Iterator[RepairAttempt]:
    """Yield the requests that provide the libraries of `finding`, or that avoid the need."""
    libraries = [
        _MissingLibrary(filename, _list_provider_requirements(context, finding, filename))
        for filename in list_vendor_libraries(context, finding)
    ]
    if finding.damaged:
        pins = [format_pin(context, name) for name in finding.damaged]
        removes_cause = partial(has_changed_files, context, names=finding.damaged)
        yield RepairAttempt(Repair(pins, finding.damaged), removes_cause)
    yield from _iter_dependency_attempts(context, finding)
    if not libraries:
        return
    providers = list(dict.fromkeys(item.requirements[0] for item in libraries if item.requirements))
    has_all_providers = all(library.requirements for library in libraries)
    if finding.packages:
        yield from _iter_package_attempts(context, finding, libraries, providers)
    if has_all_providers:
        variable = "PATH" if context.machine.os == "windows" else "LD_LIBRARY_PATH"
        advice = f"then add the library's directory in site-packages to {variable}"
        # The pins exclude a library that conflicts with one which a partial list omits.
        repair = Repair([*providers, *_list_cuda_build_pins(context)])
        yield RepairAttempt(repair, partial(_is_provider_addition, libraries), advice)


def _iter_dependency_attempts(
    context: DiagnosticContext, finding: Finding
) -> Iterator[RepairAttempt]:
    """Yield the request that adds an absent dependency, if a library of `finding` has its name."""
    if not context.interpreter:
        return
    stems = {canonicalize_name(filename.partition(".")[0]) for filename in finding.libraries}
    for package in context.get_packages(finding.packages[:1]):
        absent_names = context.get_direct_dependencies(package) - context.packages.keys()
        if names := [name for name in absent_names if stems & {name, f"lib{name}"}]:
            uses_conda = is_managed_by_conda(context, [package.name])
            repair = Repair([format_pin(context, package.name)], conda=uses_conda)
            yield RepairAttempt(repair, partial(has_changed_files, context, names=names))


def _iter_package_attempts(
    context: DiagnosticContext,
    finding: Finding,
    libraries: Sequence[_MissingLibrary],
    providers: Sequence[str],
) -> Iterator[RepairAttempt]:
    """Yield the requests for the package that needs `libraries`, so that it gets its hook."""
    name = finding.packages[0]
    pins = list(dict.fromkeys(format_pin(context, item) for item in finding.packages))
    uses_conda = is_managed_by_conda(context, finding.packages)
    removes_cause = partial(_provides_libraries, context, name, libraries)

    def is_effective_addition(effects: RepairEffects) -> bool:
        return not effects.has_replacement and removes_cause(effects)

    if providers and not uses_conda:
        yield RepairAttempt(Repair([*pins, *providers]), is_effective_addition)
    if not uses_conda and (build_pins := _list_cuda_build_pins(context, excluded_name=name)):
        # `install` prefers one CUDA major, and would otherwise change the frameworks to get it.
        yield RepairAttempt(Repair([*pins, *build_pins]), is_effective_addition)
    yield RepairAttempt(Repair(pins, conda=uses_conda), removes_cause)
    if not uses_conda and (damaged_names := _list_damaged_providers(context, libraries)):
        yield RepairAttempt(Repair(pins, damaged_names), removes_cause)
    if not uses_conda:
        yield from _iter_extension_attempts(context, finding, libraries, providers)
    if finding.is_inferred_from_log and context.interpreter:
        return  # No check found that the installed release needs them.
    requirements = [get_request_name(context, name), *pins[1:]]
    yield RepairAttempt(Repair(requirements, upgrade=True, conda=uses_conda), removes_cause)


def _iter_extension_attempts(
    context: DiagnosticContext,
    finding: Finding,
    libraries: Sequence[_MissingLibrary],
    providers: Sequence[str],
) -> Iterator[RepairAttempt]:
    """Yield the requests for an extension that links another CUDA major than its framework."""
    name = finding.packages[0]
    project = context.wheel_index.projects.get(name)
    framework = context.packages.get(project.extended_framework or "") if project else None
    if not (framework and framework.cuda_major):
        return
    filenames = [library.filename for library in libraries]
    cuda_libraries = [identify_cuda_library(context.wheel_index, item) for item in filenames]
    if not all(item and framework.cuda_major not in item.cuda_majors for item in cuda_libraries):
        return

    def matches_framework(effects: RepairEffects) -> bool:
        return any(
            package.is_changed
            and package.cuda_major == framework.cuda_major
            and set(package.shared_libraries).isdisjoint(filenames)
            for package in list_related_packages(context, effects, [name])
        )

    pin = format_pin(context, name)
    repair = Repair([pin, *list_build_pins(context, [framework.name])], [name])
    yield RepairAttempt(repair, matches_framework)
    # The framework's build for the CUDA major of the extension has the libraries.
    repair = Repair([pin, format_pin(context, framework.name), *providers])
    yield RepairAttempt(repair, partial(_provides_libraries, context, name, libraries))


def _list_cuda_build_pins(context: DiagnosticContext, excluded_name: str = "") -> list[str]:
    """Return the requirements that keep the CUDA builds of the family leads."""
    names = [
        package.name
        for package in context.frameworks
        if package.cuda_major and package.name == package.family_lead
    ]
    return list_build_pins(context, [name for name in names if name != excluded_name])


def _list_provider_requirements(
    context: DiagnosticContext, finding: Finding, filename: str
) -> list[str]:
    """Return a requirement for each CUDA major that has `filename`. That of `finding` is first."""
    wheel_index = context.wheel_index
    requirements_by_major: dict[int, str | None] = {}
    if library := identify_cuda_library(wheel_index, filename):
        for major in library.cuda_majors:
            requirements_by_major[major] = get_library_requirement(library, major, wheel_index)
    for entry in wheel_index.libraries["wheel"]:
        if any(matches_glob(filename, pattern) for pattern in entry["files"]):
            requirements_by_major |= {int(key): text for key, text in entry["requirements"].items()}
    packages = [*context.get_packages(finding.packages), *context.frameworks]
    used_majors = [package.cuda_major for package in packages if package.cuda_major]
    driver_major = parse_version_tuple(context.machine.cuda_driver or "0")[0]
    other_majors = sorted(requirements_by_major, key=lambda major: (major > driver_major, -major))
    majors = [*used_majors, *other_majors]
    return list(dict.fromkeys(filter(None, map(requirements_by_major.get, majors))))


def _list_damaged_providers(
    context: DiagnosticContext, libraries: Sequence[_MissingLibrary]
) -> list[str]:
    """Return the installed providers that lack their library, or the listed ones, which may."""
    names = []
    for library in libraries:
        for package in context.get_packages(map(parse_requirement_name, library.requirements)):
            paths = [path for path in package.shared_libraries if path.name == library.filename]
            if not package.distribution or (paths and not any(path.exists() for path in paths)):
                names.append(package.name)
    return list(dict.fromkeys(names))


def _provides_libraries(
    context: DiagnosticContext,
    name: str,
    libraries: Sequence[_MissingLibrary],
    effects: RepairEffects,
) -> bool:
    """Return True if, after `effects`, the package `name` finds `libraries` or needs none."""
    users = list_related_packages(context, effects, [name])
    # A traceback may end in a wrapper, such as faster-whisper, of the package with the binaries.
    loaders = [item for item in effects.packages.values() if effects.is_dependency(item.name, name)]
    for library in libraries:
        provider = library.find_provider(effects)
        if provider and _is_newly_loadable(library.filename, provider, [*users, *loaders], effects):
            continue
        is_needed = any(library.filename in user.shared_libraries for user in users)
        is_checked = any(user.scan or user.variant for user in users)
        if is_needed or not (is_checked and has_different_build(context, effects, [name])):
            return False
    return True


def _is_newly_loadable(
    filename: str,
    provider: RepairedPackage,
    users: Sequence[RepairedPackage],
    effects: RepairEffects,
) -> bool:
    """Return True if `effects` make one of `users` find `filename`, which `provider` has."""
    if any(filename in user.newly_hooked_libraries for user in users):
        return True
    is_loadable = any(
        filename in user.hooked_libraries or effects.is_dependency(provider.name, user.name)
        for user in users
    )
    # The failure shows that a provider which a partial list omits is really absent.
    return is_loadable and provider.effect is not Effect.KEPT


def _is_provider_addition(libraries: Sequence[_MissingLibrary], effects: RepairEffects) -> bool:
    if effects.has_replacement:
        return False
    providers = [library.find_provider(effects) for library in libraries]
    return all(provider and provider.effect is Effect.ADDED for provider in providers)
