"""This module reduces a conflict to the requirements that cause it, and formats them."""

from __future__ import annotations

from bisect import bisect_left

from accelpick.models.release import strip_local_version
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import (
    Candidate,
    Dependency,
    ExplicitRequirement,
    ProjectRequirement,
    RequirementOrigin,
    RequirementsWithParents,
    get_base_candidate,
    list_project_requirements,
)


def minimize_conflict(
    finder: CandidateFinder, conflict: RequirementsWithParents
) -> RequirementsWithParents:
    """Return `conflict` without the requirements that do not contribute to it."""

    def is_satisfiable(pairs: RequirementsWithParents) -> bool:
        requirements = list_project_requirements(pairs)
        return not requirements or finder.can_satisfy(requirements)

    if is_satisfiable(conflict):
        return conflict
    essential: RequirementsWithParents = []
    remaining = conflict
    while is_satisfiable(essential) and remaining:
        # The shortest unsatisfiable suffix starts with an essential requirement.
        position = bisect_left(
            range(1, len(remaining)),
            True,
            key=lambda start: is_satisfiable(essential + remaining[start:]),
        )
        essential.append(remaining[position])
        remaining = remaining[position + 1 :]
    return essential


def format_conflict_lines(conflict: RequirementsWithParents) -> list[str]:
    """Return a line for each requirement. A project's releases that share one are merged."""
    parents_by_requirement: dict[tuple[str, str], list[Candidate]] = {}
    for requirement, parent in conflict:
        if _is_informative(requirement):
            base = get_base_candidate(parent)
            key = base.name if base else "", str(requirement)
            parents = parents_by_requirement.setdefault(key, [])
            if base:
                parents.append(base)
    return [_format_line(text, parents) for (_, text), parents in parents_by_requirement.items()]


def _is_informative(requirement: Dependency) -> bool:
    """Return False for a bare name, and for a requirement that the resolver itself added."""
    if isinstance(requirement, ProjectRequirement):
        is_internal = requirement.origin is RequirementOrigin.UNREQUESTED_INSTALLED
        return not is_internal and str(requirement) != requirement.name
    return not isinstance(requirement, ExplicitRequirement)


def _format_line(requirement: str, parents: list[Candidate]) -> str:
    if not parents:
        return f"the request needs {requirement}"
    versions = sorted({strip_local_version(parent.version) for parent in parents})
    if len(versions) > 1:
        return f"{parents[0].name} {versions[0]} to {versions[-1]} need {requirement}"
    prefix = "the installed " if parents[0].installed else ""
    return f"{prefix}{parents[0]} needs {requirement}"
