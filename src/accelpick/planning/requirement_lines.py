"""The requirements that make pip or uv install the same builds as a resolution."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from accelpick.accelerators.rocm_devices import list_device_requirements, list_vendor_dependencies
from accelpick.machine.model import Machine
from accelpick.machine.tags import format_platform_marker
from accelpick.models.build import Build, VendorIndex
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.release import DistributionFile, parse_requirement, strip_local_version
from accelpick.planning.extensions import get_source_extensions
from accelpick.planning.inheritance import list_inherited_names
from accelpick.planning.plan import RequirementLine, RequirementLineIndex
from accelpick.planning.upper_bounds import UpperBound
from accelpick.redaction import redact_for_command, redact_setting
from accelpick.resolution.jetpack_libraries import uses_jetpack_dependencies
from accelpick.resolution.model import (
    Candidate,
    ProjectRequirement,
    RequirementOrigin,
    is_virtual_key,
)
from accelpick.resolution.result import ResolutionResult
from accelpick.urls import add_hash_fragment, get_local_path
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.index.client import DirectReference


def build_requirement_lines(
    result: ResolutionResult, upper_bounds: Mapping[str, UpperBound], *, pin_all: bool
) -> list[RequirementLine]:
    """Return the pins, then the undeclared libraries, then the constraints."""
    pinned = _list_pinned_candidates(result, pin_all=pin_all)
    lines = [_create_line(result, candidate) for candidate in pinned]
    lines += _iter_unresolved_sdk_lines(result)
    if pin_all:
        return lines
    pinned_names = {candidate.name for candidate in pinned}
    for library in _list_undeclared_libraries(result, pinned_names):
        lines.append(RequirementLine(str(library), str(library), library.name))
    constraints = [
        *_iter_wheel_index_bounds(result, pinned_names),
        *(upper_bound.requirement for upper_bound in upper_bounds.values()),
        *list_downgrade_pins(result, {*upper_bounds, *pinned_names}),
    ]
    texts = {line.text for line in lines}
    return lines + [
        RequirementLine(text, text) for text in dict.fromkeys(constraints) if text not in texts
    ]


def needs_complete_pins(result: ResolutionResult) -> bool:
    """Return True if an installer that resolves dependencies would depart from the solution.

    It would install a project that a substitute replaces or that a JetPack provides, and uv sees no
    inherited package.
    """
    if list_jetpack_libraries(result):
        return True
    has_substitutes = result.is_complete and result.dependency_substitutes
    return bool(has_substitutes or list_inherited_names(result))


def get_overwritten_substitutes(result: ResolutionResult) -> dict[str, str]:
    """Return the substitutes that a dependency overwrites, by the name of that dependency.

    The lines of an incomplete `result` leave dependencies to the installer, and so cannot omit one.
    """
    if result.is_complete:
        return {}
    return {
        name: substitute
        for name, substitute in result.dependency_substitutes.items()
        if any(parent for _, parent in result.solution.list_requirements(name))
    }


def list_jetpack_libraries(result: ResolutionResult) -> list[str]:
    """Return the packages in `result` whose dependencies the machine's JetPack provides."""
    return [
        name
        for name in sorted(result.solution.candidates)
        if uses_jetpack_dependencies(name, result.served_machine, result.wheel_index)
    ]


def _list_pinned_candidates(result: ResolutionResult, *, pin_all: bool) -> list[Candidate]:
    """Return the candidates whose selection cannot be left to the installer."""
    candidates = result.solution.candidates.values()
    pinned = list(result.primary_candidates)
    pinned += [item for item in candidates if item.index or _has_explicit_source(result, item)]
    # An installer would compile a newer release of these.
    pinned += [item for item in candidates if item.name in result.prebuilt_names]
    pinned += [result.solution.candidates[name] for name in get_source_extensions(result)]
    if pin_all:
        # The lines are installed without resolving, so they must be the whole environment.
        pinned += candidates
    elif any(candidate.name in result.environment.packages for candidate in candidates):
        # pip and uv ignore the requirements of other installed packages, so pin every change.
        pinned += [candidate for candidate in candidates if not candidate.installed]
    return [
        candidate
        for candidate in dict.fromkeys(pinned)
        if not (candidate.installed and candidate.installed.is_inherited)
    ]


def _has_explicit_source(result: ResolutionResult, candidate: Candidate) -> bool:
    """Return True if a constraint gives the URL or the index of `candidate`."""
    constraints = result.list_constraints(candidate.name)
    is_bound = result.is_bound_to_index(candidate.name)
    return is_bound or any(constraint.direct for constraint in constraints)


def iter_portable_requirements(result: ResolutionResult) -> Iterator[str]:
    """Yield the user's requirements in a form that is valid on any platform."""
    for request in result.requests:
        name = request.name or ""
        if request.is_editable:
            yield replace(request, url=None).to_string()
        elif result.get_resolved_name(name) != name:
            # A substitute replaces it on this platform, so it applies only on the others.
            if result.wheel_index.is_placeholder_project(name) or request.marker:
                continue
            if name not in result.dependency_substitutes:
                yield f"{request.to_string()} ; {_format_other_platforms_marker(result.machine)}"
        elif not any(
            requirement.selects_build and not requirement.direct
            for requirement in result.list_user_requirements(name)
        ):
            yield request.to_string(redact_for_command)


def _format_other_platforms_marker(machine: Machine) -> str:
    return format_platform_marker(machine).replace("==", "!=").replace(" and ", " or ")


def _create_line(result: ResolutionResult, candidate: Candidate) -> RequirementLine:
    line = _create_pin_line(result, candidate)
    if not candidate.from_source:
        return line
    requests = [r for r in result.requests if r.name == candidate.name and r.config_settings]
    if not requests:
        return line
    extras = ",".join(sorted(result.get_extras(candidate)))
    return replace(
        line,
        config_settings=[f"{k}={redact_setting(v)}" for k, v in requests[0].config_settings],
        installed_pin=f"{candidate.name}{f'[{extras}]' if extras else ''}=={candidate.version}",
    )


def _create_pin_line(result: ResolutionResult, candidate: Candidate) -> RequirementLine:
    name = candidate.name
    file = candidate.file
    extras = sorted(result.get_extras(candidate))
    extras_suffix = f"[{','.join(extras)}]" if extras else ""
    name_with_extras = name + extras_suffix
    if candidate.direct:
        return _create_direct_line(name, extras_suffix, candidate.direct)
    if file and result.is_bound_to_index(name):
        # Given only its name, the installer would look for it on the public index.
        text = _format_url_requirement(name_with_extras, file)
    elif not (result.is_complete or _has_rules(result, candidate)):
        # The release records of an ordinary package may be stale, so it is not pinned.
        specifiers = [str(item.specifier) for item in result.list_user_requirements(name)]
        if vendor_pin := find_vendor_pin(result, candidate):
            name_with_extras = vendor_pin.name + extras_suffix
        text = name_with_extras + ",".join(specifiers)
    else:
        operator = "===" if _is_shadowed_by_local_version(result, candidate) else "=="
        version_pin = f"{name_with_extras}{operator}{candidate.version}"
        if candidate.index and file and not file.url and _needs_project_page(candidate):
            return _create_vendor_line(result, candidate, candidate.index, version_pin, version_pin)
        if not (candidate.index and file and file.url):
            return RequirementLine(version_pin, version_pin, name)
        text = _format_url_requirement(name_with_extras, file)
        if _needs_project_page(candidate):
            return _create_vendor_line(result, candidate, candidate.index, text, version_pin)
    return RequirementLine(text, text, name)


def _needs_project_page(candidate: Candidate) -> bool:
    """Return True if the installer is given the page of `candidate` on its vendor's index.

    The page on a platform index can also list PyPI's wheels of that version, which would win.
    """
    if isinstance(candidate.index, PlatformIndex):
        return bool(candidate.file and not candidate.file.url)
    return bool(candidate.index and candidate.index.has_project_pages)


class VendorPin(NamedTuple):
    """The unread wheel `parent` pins the project `name` on its vendor's index."""

    parent: Candidate
    name: str


def find_vendor_pin(result: ResolutionResult, candidate: Candidate) -> VendorPin | None:
    """Return the pin on a vendor's own build of the project of `candidate`, or of a substitute.

    `candidate` then only stands in for that build, whose version is unknown.
    """
    if candidate.index or candidate.direct or candidate.name in result.prebuilt_names:
        return None
    for parent in result.unconfirmed_candidates:
        for name in _get_vendor_dependency_names(parent):
            if candidate.name in (name, result.wheel_index.get_substitute_group(name)):
                return VendorPin(parent, name)
    return None


def _has_rules(result: ResolutionResult, candidate: Candidate) -> bool:
    """Return True if the wheel index has decided which release of `candidate` is selected."""
    if candidate.name in result.prebuilt_names:
        return True
    if find_vendor_pin(result, candidate):
        return False
    if result.wheel_index.get_project_role(candidate.name) or result.is_hardware_dependent(
        candidate.name
    ):
        return True
    # The fallback of a dependency has to be of the same release.
    return not result.wheel_index.is_ordinary_project(candidate.name) or any(
        parent is candidate
        for name, dependency in result.solution.candidates.items()
        if dependency.build.cpu_fallback_requirement in dependency.build.requires
        for _, parent in result.solution.list_requirements(name)
    )


def _create_direct_line(name: str, extras_suffix: str, direct: DirectReference) -> RequirementLine:
    if direct.editable:
        directory = str(get_local_path(direct.url.partition("#")[0]))
        text = f"-e {direct.url}{extras_suffix}"
        return RequirementLine(text, directory + extras_suffix, name, editable_directory=directory)
    text = f"{name}{extras_suffix} @ {redact_for_command(direct.url)}"
    return RequirementLine(text, text, name, is_direct_url=True)


def _create_vendor_line(
    result: ResolutionResult,
    candidate: Candidate,
    index: VendorIndex,
    url_requirement: str,
    version_pin: str,
) -> RequirementLine:
    """Return the line for a wheel that the vendor's `index` lists."""
    index_url = result.inputs.options.apply_mirrors(index.url)
    line_index = RequirementLineIndex(
        url=redact_for_command(index_url),
        variant=candidate.build.variant or "",
        is_flat=index.is_flat,
        dependency_names=_get_vendor_dependency_names(candidate),
    )
    # Without a local version, only the URL distinguishes the vendor's file from PyPI's. The page
    # of a mirror may link to the vendor's own host, so that case requires the URL too.
    is_version_sufficient = candidate.version.local and index_url == index.url
    pin = version_pin if is_version_sufficient and not index.requires_url_pin else url_requirement
    return RequirementLine(
        url_requirement, pin, candidate.name, version_pin=version_pin, index=line_index
    )


def _format_url_requirement(name_with_extras: str, file: DistributionFile) -> str:
    return f"{name_with_extras} @ {add_hash_fragment(redact_for_command(file.url), file.sha256)}"


def _is_shadowed_by_local_version(result: ResolutionResult, candidate: Candidate) -> bool:
    """Return True if `==` would also match another build, as ==2.6.0 matches 2.6.0+cpu."""
    if candidate.version.local:
        return False
    name = candidate.name
    versions = set(result.extra_visible_versions.get(name, ()))
    if package := result.environment.packages.get(name):
        versions.add(package.version)
    if result.wheel_index.get_project_role(name) and not candidate.installed:
        versions.update(result.get_listing(name))
    return any(
        version.local and strip_local_version(version) == candidate.version for version in versions
    )


def _get_vendor_dependency_names(candidate: Candidate) -> Sequence[str]:
    """Return the dependencies on the vendor index that the solution does not pin itself."""
    return list_vendor_dependencies(candidate.build) if candidate.is_unconfirmed else ()


def _iter_unresolved_sdk_builds(result: ResolutionResult) -> Iterator[tuple[Build, VendorIndex]]:
    """Yield the builds on PyPI whose SDK packages are not in the solution, as it is offline."""
    if result.is_complete:
        return
    for candidate in result.solution.candidates.values():
        build = candidate.build
        if build.uses_sdk_wheels and build.index and not candidate.index:
            yield build, build.index


def _iter_unresolved_sdk_lines(result: ResolutionResult) -> Iterator[RequirementLine]:
    """Yield the requirements on device wheels that the installer has to resolve."""
    for build, index in _iter_unresolved_sdk_builds(result):
        line_index = RequirementLineIndex(
            url=redact_for_command(result.inputs.options.apply_mirrors(index.url)),
            variant=build.variant or "",
            is_flat=index.is_flat,
            dependency_names=list_vendor_dependencies(build),
        )
        for text in list_device_requirements(build):
            yield RequirementLine(text, text, parse_requirement(text).name, index=line_index)


def list_prebuilt_dependencies(result: ResolutionResult) -> list[str]:
    """Return the unpinned dependencies that the installer is to find on a platform index."""
    return sorted(
        {
            name
            for candidate in result.solution.candidates.values()
            if isinstance(candidate.index, PlatformIndex)
            for name in _get_vendor_dependency_names(candidate)
        }
    )


def iter_find_links(result: ResolutionResult) -> Iterator[str]:
    """Yield the project pages of vendor indexes that the installer must search."""
    for build, index in _iter_unresolved_sdk_builds(result):
        for name in list_vendor_dependencies(build):
            url = result.inputs.options.apply_mirrors(index.get_project_url(name))
            yield redact_for_command(url)
    for candidate in result.solution.candidates.values():
        if not (candidate.index and _needs_project_page(candidate)):
            continue
        for name in (candidate.name, *_get_vendor_dependency_names(candidate)):
            url = result.inputs.options.apply_mirrors(candidate.index.get_project_url(name))
            yield redact_for_command(url)


def _list_undeclared_libraries(
    result: ResolutionResult, pinned_names: set[str]
) -> list[ProjectRequirement]:
    """Return the requirements that a build has and its metadata does not declare."""
    requirements = {}
    for name in sorted(result.solution.candidates.keys() - pinned_names):
        for requirement, _ in result.solution.list_requirements(name):
            if _is_undeclared_dependency(requirement, result.wheel_index):
                requirements[str(requirement)] = requirement
    return list(requirements.values())


def _is_undeclared_dependency(requirement: ProjectRequirement, wheel_index: WheelIndex) -> bool:
    if requirement.origin is RequirementOrigin.BUILD_RULE:
        # A range of versions is a constraint. Any other rule adds the package.
        return (not requirement.specifier or requirement.is_pin) and wheel_index.get_project_role(
            requirement.name
        ) != "framework"
    return requirement.origin is RequirementOrigin.LIBRARY


def _iter_wheel_index_bounds(result: ResolutionResult, pinned_names: set[str]) -> Iterator[str]:
    """Yield the version bounds that the wheel index adds, except those on frameworks."""
    for name in sorted(result.solution.candidates):
        if result.wheel_index.get_project_role(name) == "framework":
            continue
        if name in pinned_names and result.is_hardware_dependent(name):
            continue
        for requirement, _ in result.solution.list_requirements(name):
            is_added = requirement.origin in (
                RequirementOrigin.BUILD_RULE,
                RequirementOrigin.BINARY,
            )
            if is_added and requirement.specifier:
                substitute = result.dependency_substitutes.get(name)
                yield str(replace(requirement, name=substitute or requirement.name))


def list_downgrade_pins(result: ResolutionResult, excluded_names: Collection[str]) -> list[str]:
    """Return pins for the dependencies that were downgraded for the machine or the CUDA major.

    pip and uv know of neither, and would install their newer releases.
    """
    candidates = result.solution.candidates
    downgraded_names = {
        candidate.name
        for candidate, conflict in result.solution.conflicts.items()
        if any(
            is_virtual_key(item.key)
            or result.wheel_index.get_project_role(item.key)
            or result.is_blocked_by_gpu(item.key)
            for item, _ in conflict
        )
    }
    return [
        f"{name}=={candidates[name].version}"
        for name in sorted(downgraded_names)
        if name in candidates and name not in excluded_names
        # The pins of the frameworks determine the versions of their parts and tools.
        if result.wheel_index.get_project_role(name) in (None, "runtime")
    ]
