"""Upper bounds that keep pip and uv from installing GPU libraries that are too new to run."""

from __future__ import annotations

from itertools import takewhile

from packaging.version import Version

from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class


@value_class
class UpperBound:
    """A requirement such as "nvidia-cudnn-cu12<9.11", and the reason for it."""

    requirement: str
    reason: str


def get_library_upper_bounds(result: ResolutionResult) -> dict[str, UpperBound]:
    """Return the upper bound of each selected library that has incompatible newer releases."""
    candidates = result.solution.candidates
    return {
        name: upper_bound
        for name in sorted(candidates)
        if result.wheel_index.get_project_role(name) == "runtime"
        and (upper_bound := _compute_upper_bound(result, candidates[name]))
    }


def _compute_upper_bound(result: ResolutionResult, selected: Candidate) -> UpperBound | None:
    requirements = [item for item, _ in result.solution.list_requirements(selected.name)]
    if selected.installed or any(requirement.is_pin for requirement in requirements):
        return None
    allowed = result.iter_allowed_candidates(selected.name, requirements)
    newer = list(takewhile(lambda candidate: candidate.version > selected.version, allowed))
    incompatible = [item for item in newer if item.compatibility.has_gpu_incompatibility]
    if not incompatible:
        return None
    oldest_incompatible = incompatible[-1]
    last_compatible_version = max(
        candidate.version
        for candidate in (selected, *newer)
        if candidate.version < oldest_incompatible.version
    )
    bound = _select_bound(last_compatible_version, oldest_incompatible.version)
    reason = f"{bound} and later {_describe_incompatibility(oldest_incompatible)}"
    return UpperBound(f"{selected.name}<{bound}", reason)


def _select_bound(last_compatible: Version, first_incompatible: Version) -> Version:
    """Return a version just above `last_compatible`, as another index may list more releases."""
    if last_compatible.major == first_incompatible.major:
        next_version = Version(f"{last_compatible.major}.{last_compatible.minor + 1}")
    else:
        next_version = Version(str(first_incompatible.major))
    return min(first_incompatible, next_version)


def _describe_incompatibility(candidate: Candidate) -> str:
    for incompatibility in candidate.compatibility.incompatibilities:
        if incompatibility.gpu:
            return f"dropped {incompatibility.gpu.arch}"
    return "need a newer driver"
