"""What a uv project needs in order to resolve to the builds of one result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelpick.config.project_inputs import is_vendor_index
from accelpick.index.indexes import DEFAULT_INDEX_URL
from accelpick.planning.extensions import get_source_extensions
from accelpick.planning.plan import RequirementLine, RequirementLineIndex
from accelpick.planning.requirement_lines import build_requirement_lines, list_downgrade_pins
from accelpick.planning.upper_bounds import get_library_upper_bounds
from accelpick.redaction import redact_for_command
from accelpick.resolution.model import RequirementOrigin
from accelpick.resolution.result import ResolutionResult


class EntryKind(StrEnum):
    """Where in a pyproject.toml an entry belongs."""

    CONSTRAINT = "constraint"
    DEPENDENCY = "dependency"
    # A dependency only for those lists that need it, and in which nothing declares it.
    UNDECLARED = "undeclared"
    SOURCE = "source"
    # A generic project that a substitute replaces on this machine, or that is never installed.
    OVERRIDE = "override"
    EXCLUSION = "exclusion"


@dataclass(frozen=True)
class Entry:
    """One entry for the project `name`, without a marker."""

    kind: EntryKind
    name: str
    # A requirement, or the URL of a source's index. It is empty for the default index.
    text: str = ""
    index: RequirementLineIndex | None = field(default=None, compare=False)


def list_entries(result: ResolutionResult) -> list[Entry]:
    """Return the entries for the packages of `result` that the hardware has selected."""
    entries = []
    for line in build_requirement_lines(result, get_library_upper_bounds(result), pin_all=False):
        if line.is_constraint:
            entries.append(_create_constraint(line.text))
        elif _is_selected_by_hardware(result, line):
            entries += _iter_line_entries(result, line)
    constrained_names = {entry.name for entry in entries if entry.kind is EntryKind.CONSTRAINT}
    entries += map(_create_constraint, list_downgrade_pins(result, constrained_names))
    for extension in get_source_extensions(result).values():
        for tool in extension.build_tools:
            entries.append(Entry(EntryKind.DEPENDENCY, _get_name(tool), tool))
    entries += _iter_substitution_entries(result)
    return list(dict.fromkeys(entries))


def _get_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _create_constraint(text: str) -> Entry:
    requirement = Requirement(text)
    name = canonicalize_name(requirement.name)
    return Entry(EntryKind.CONSTRAINT, name, f"{name}{requirement.specifier}")


def _is_selected_by_hardware(result: ResolutionResult, line: RequirementLine) -> bool:
    """Return False if uv can be left to select the package of `line`."""
    name = line.name
    candidate = result.solution.candidates.get(name)
    if not candidate:
        return True
    if candidate.direct:
        return False
    if candidate.index or candidate.build.backend or result.is_hardware_dependent(name):
        return True
    if result.wheel_index.get_project_role(name) not in (None, "scanned", "tracked"):
        return True
    is_built = name in result.prebuilt_names or name in get_source_extensions(result)
    return is_built or not _is_declared(result, name)


def _is_substitute(result: ResolutionResult, name: str) -> bool:
    return name in {
        *result.substitutions.replacements.values(),
        *result.substitutions.narrowed_choices.values(),
        *result.solution.substitutes.values(),
    }


def _list_origins(result: ResolutionResult, name: str) -> set[RequirementOrigin]:
    return {requirement.origin for requirement, _ in result.solution.list_requirements(name)}


def _is_declared(result: ResolutionResult, name: str) -> bool:
    """Return True if uv installs `name` without a further dependency, given every request."""
    origins = {RequirementOrigin.REQUEST, RequirementOrigin.METADATA}
    return not (_is_substitute(result, name) or origins.isdisjoint(_list_origins(result, name)))


def _is_undeclared_anywhere(result: ResolutionResult, name: str) -> bool:
    """Return True if some package or request needs `name` without declaring it."""
    return _is_substitute(result, name) or RequirementOrigin.LIBRARY in _list_origins(result, name)


def is_declared_framework(result: ResolutionResult, name: str) -> bool:
    return result.wheel_index.get_project_role(name) == "framework" and _is_declared(result, name)


def _is_direct_dependency(result: ResolutionResult, requirement: Requirement) -> bool:
    name = canonicalize_name(requirement.name)
    requests = [request for request in result.requests if request.name == name]
    extras = {extra for request in requests for extra in request.extras}
    return bool(requests) and extras >= set(map(canonicalize_name, requirement.extras))


def _get_shadowed_index(result: ResolutionResult, name: str) -> RequirementLineIndex | None:
    """Return the default index, if `name` is from there and uv would search a vendor's first."""
    candidate = result.solution.candidates.get(name)
    wheel_index, options = result.wheel_index, result.inputs.options
    if not candidate or candidate.version.local or not wheel_index.has_local_version_builds(name):
        return None
    is_vendor = partial(is_vendor_index, options=options, wheel_index=wheel_index)
    default_url = options.sources.index_url or DEFAULT_INDEX_URL
    if not any(map(is_vendor, (default_url, *options.sources.extra_index_urls))):
        return None
    url = DEFAULT_INDEX_URL if is_vendor(default_url) else redact_for_command(default_url)
    return RequirementLineIndex(url, "default", is_flat=False, dependency_names=())


def _iter_line_entries(result: ResolutionResult, line: RequirementLine) -> Iterator[Entry]:
    name = line.name
    requirement = Requirement(line.version_pin or line.pin)
    if result.is_bound_to_index(name):  # The user's own source stays in force.
        if candidate := result.solution.candidates.get(name):
            yield _create_constraint(f"{name}=={candidate.version}")
        requirement.url = None
    elif requirement.url:  # Only the URL tells this vendor's wheel from PyPI's.
        yield Entry(EntryKind.DEPENDENCY, name, line.pin)
        return
    else:
        index = line.index or _get_shadowed_index(result, name)
        yield Entry(EntryKind.SOURCE, name, index.url if index else "", index)
    if requirement.specifier:
        yield _create_constraint(str(requirement))
    # uv documents sources only for direct dependencies, and a constraint cannot add an extra.
    needs_dependency = line.index or requirement.extras or not _is_declared(result, name)
    if needs_dependency and not _is_direct_dependency(result, requirement):
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        yield Entry(EntryKind.DEPENDENCY, name, name + extras)
    elif _is_undeclared_anywhere(result, name):
        yield Entry(EntryKind.UNDECLARED, name, name)
    if line.index:
        for dependency in line.index.dependency_names:
            yield Entry(EntryKind.SOURCE, dependency, line.index.url, line.index)
            if not _is_direct_dependency(result, Requirement(dependency)):
                yield Entry(EntryKind.DEPENDENCY, dependency, dependency)


def _iter_substitution_entries(result: ResolutionResult) -> Iterator[Entry]:
    """Yield an entry for each generic project, whose files would overwrite its substitute's."""
    texts = {name: name for name in result.dependency_substitutes}
    for request in result.requests:
        if request.name and result.get_resolved_name(request.name) != request.name:
            texts[request.name] = f"{request.name}{request.specifier}"
    for name, text in texts.items():
        if result.wheel_index.is_placeholder_project(name):
            yield Entry(EntryKind.EXCLUSION, name, name)
        else:
            yield Entry(EntryKind.OVERRIDE, name, text)


def _list_requests_for(result: ResolutionResult, names: set[str]) -> set[str]:
    """Return the requested projects that are among `names`, or depend on one of them."""
    ancestors, pending = set(names), list(names)
    while pending:
        pairs = result.solution.list_requirements(pending.pop())
        parents = {parent.name for _, parent in pairs if parent} - ancestors
        ancestors |= parents
        pending += parents
    requested_names = {request.name for request in result.requests if request.name}
    return {item for item in requested_names if result.get_resolved_name(item) in ancestors}


def list_requesting_names(result: ResolutionResult, name: str) -> set[str]:
    """Return the requested projects that lead to `name`, or all if the solution lacks it."""
    if name not in result.solution.candidates:
        return {request.name for request in result.requests if request.name}
    return _list_requests_for(result, {name})


def list_declaring_names(result: ResolutionResult, name: str) -> set[str]:
    """Return the projects whose request is enough for uv to install `name`."""
    if _is_substitute(result, name):
        return {name}
    parents = {
        parent.name
        for requirement, parent in result.solution.list_requirements(name)
        if parent and requirement.origin is RequirementOrigin.METADATA
    }
    return {name, *_list_requests_for(result, parents)}
