"""The chains of requirements that lead to a package of a solution."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.machine.markers import MarkerEvaluator
from accelpick.redaction import redact_secrets
from accelpick.resolution.model import (
    Candidate,
    ExtrasCandidate,
    ProjectRequirement,
    RequirementOrigin,
    SubstituteCandidate,
    get_base_candidate,
)
from accelpick.resolution.result import ResolutionResult


@dataclass(frozen=True)
class DependencyEdge:
    """A `requirement` that the package `name` satisfies. `dependant` is None for the user's."""

    dependant: str | None
    dependant_version: str | None
    # The extra of `dependant` that has the requirement.
    dependant_extra: str | None
    requirement: str
    name: str
    extras: tuple[str, ...]
    origin: RequirementOrigin

    def to_json(self) -> dict[str, Any]:
        return {
            "dependant": self.dependant,
            "dependant_version": self.dependant_version,
            "dependant_extra": self.dependant_extra,
            "requirement": self.requirement,
            "name": self.name,
            "origin": str(self.origin),
        }


type DependencyPath = tuple[DependencyEdge, ...]


class _Declaration(NamedTuple):
    """The `extra` of `parent` in which the project `name` is required."""

    parent: Candidate | None
    extra: str
    name: str
    origin: RequirementOrigin


class DependencyGraph:
    """The requirements between the packages of `result`, as their sources spell them."""

    def __init__(self, result: ResolutionResult) -> None:
        self._result = result
        self._markers = MarkerEvaluator(result.machine)
        self._edges_by_name: dict[str, list[DependencyEdge]] = {}
        for edge in dict.fromkeys(self._iter_edges()):
            self._edges_by_name.setdefault(edge.name, []).append(edge)

    def _iter_edges(self) -> Iterator[DependencyEdge]:
        solution = self._result.solution
        # The resolver has an edge for each line of metadata, and for each extra in that line.
        groups: dict[_Declaration, list[ProjectRequirement]] = {}
        for pairs in solution.requirements.values():
            for requirement, parent in pairs:
                base = get_base_candidate(parent)
                is_current = not base or solution.candidates.get(base.name) is base
                if not (isinstance(requirement, ProjectRequirement) and is_current):
                    continue
                if not isinstance(parent, SubstituteCandidate):
                    extra = parent.extra if isinstance(parent, ExtrasCandidate) else ""
                    extra, name = self._find_declaration(base, extra, requirement)
                    declaration = _Declaration(base, extra, name, requirement.origin)
                    groups.setdefault(declaration, []).append(requirement)
        for declaration, requirements in groups.items():
            yield self._create_edge(declaration, requirements)

    def _create_edge(
        self, declaration: _Declaration, requirements: Sequence[ProjectRequirement]
    ) -> DependencyEdge:
        parent, name = declaration.parent, requirements[0].name
        if requirements[0].allows_substitutes:
            name = self._result.solution.substitutes.get(name, name)
        extras = {
            extra for item in requirements for extra in (item.declared_extra, *item.build_extras)
        }
        sorted_extras = tuple(sorted(extras - {""}))
        return DependencyEdge(
            dependant=parent.name if parent else None,
            dependant_version=str(parent.version) if parent else None,
            dependant_extra=declaration.extra or None,
            requirement=_format_requirement(declaration.name, sorted_extras, requirements),
            name=name,
            extras=sorted_extras,
            origin=declaration.origin,
        )

    def _find_declaration(
        self, parent: Candidate | None, extra: str, requirement: ProjectRequirement
    ) -> tuple[str, str]:
        """Return the extra and the name under which `parent`, or the user, has `requirement`.

        The resolver adds the extra that selects a build, and replaces a name by its substitute.
        """
        generic_name = self._result.wheel_index.get_substitute_group(requirement.name)
        if not parent:
            is_requested = any(item.name == requirement.name for item in self._result.requests)
            return "", requirement.name if is_requested else generic_name or requirement.name
        if requirement.origin is not RequirementOrigin.METADATA:
            return extra, requirement.name
        for declared_extra in [extra] if extra else ["", parent.extra]:
            for declared in self._list_declared_requirements(parent, declared_extra):
                name = canonicalize_name(declared.name)
                is_same_project = name in (requirement.name, generic_name)
                if is_same_project and declared.specifier == requirement.specifier:
                    return declared_extra, name
        return extra, requirement.name

    def _list_declared_requirements(self, candidate: Candidate, extra: str) -> list[Requirement]:
        with suppress(InvalidRequirement):
            lines = self._result.get_metadata(candidate).requires
            return self._markers.get_applicable_requirements(lines, extra)
        return []

    def list_optional_dependants(self, name: str) -> list[str]:
        """Return each `package[extra]` that requires `name`, whether or not that extra is used."""
        return [
            f"{candidate.name}[{extra}]"
            for candidate in self._result.solution.candidates.values()
            for extra in self._result.get_metadata(candidate).extras
            if candidate.name != name
            and any(
                canonicalize_name(requirement.name) == name
                for requirement in self._list_declared_requirements(candidate, extra)
            )
        ]

    def list_paths(self, name: str) -> list[DependencyPath]:
        """Return the shortest path through each requirement on `name`, and from each root.

        Every path would be too many, since their number can be exponential.
        """
        paths: dict[DependencyPath, None] = {}
        paths_by_root: dict[object, DependencyPath] = {}
        for edge in self._edges_by_name.get(name, ()):
            if edge.dependant == name:
                continue
            edge_paths = self._extend_to_roots(edge)
            paths[min(edge_paths.values(), key=len, default=(edge,))] = None
            for root, path in edge_paths.items():
                if root not in paths_by_root or len(path) < len(paths_by_root[root]):
                    paths_by_root[root] = path
        paths |= dict.fromkeys(paths_by_root.values())
        return sorted(paths, key=_get_sort_key)

    def _extend_to_roots(self, last_edge: DependencyEdge) -> Mapping[object, DependencyPath]:
        """Return the shortest path that ends with `last_edge`, for each root that has one.

        A root is a requirement of the user, or an installed package that nothing requires.
        """
        paths: dict[object, DependencyPath] = {}
        pending: deque[DependencyPath] = deque([(last_edge,)])
        visited = {last_edge}
        while pending:
            path = pending.popleft()
            first = path[0]
            incoming_edges = self._list_preceding_edges(first)
            if not incoming_edges:
                paths.setdefault(first.dependant or first, path)
            for edge in incoming_edges:
                if edge not in visited and edge.dependant != last_edge.name:
                    visited.add(edge)
                    pending.append((edge, *path))
        return paths

    def _list_preceding_edges(self, edge: DependencyEdge) -> list[DependencyEdge]:
        """Return the requirements on the dependant of `edge`, preferring those for its extra."""
        edges = self._edges_by_name.get(edge.dependant or "", [])
        if extra_edges := [other for other in edges if edge.dependant_extra in other.extras]:
            return extra_edges
        return [other for other in edges if other.dependant != edge.dependant]


def _get_sort_key(path: DependencyPath) -> list[tuple[str, ...]]:
    return [(edge.dependant or "", edge.requirement, edge.origin) for edge in path]


def _format_requirement(
    name: str, extras: Sequence[str], requirements: Sequence[ProjectRequirement]
) -> str:
    """Return `requirements` as one, with only the highest of their lower bounds."""
    if extras:
        name += f"[{','.join(extras)}]"
    if direct := next((item.direct for item in requirements if item.direct), None):
        return f"{name} @ {redact_secrets(direct.url)}"
    clauses = {clause for item in requirements for clause in item.specifier}
    lower_bounds = [clause for clause in clauses if clause.operator == ">="]
    lower_bounds.sort(key=lambda clause: Version(clause.version))
    other_clauses = sorted(map(str, clauses.difference(lower_bounds)))
    return name + ",".join([*map(str, lower_bounds[-1:]), *other_clauses])
