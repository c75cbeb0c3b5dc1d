"""This module detects a release that was selected only because it lacks a GPU dependency."""

from __future__ import annotations

from collections.abc import Iterator

from accelpick.models.usage import Usage
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider, InvalidCandidateError
from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    Candidate,
    ProjectRequirement,
    Solution,
    list_project_requirements,
    split_key,
)


def iter_regressed_candidates(
    solution: Solution, finder: CandidateFinder, dependency_provider: DependencyProvider
) -> Iterator[Candidate]:
    """Yield the candidates of `solution` that lack a dependency for which a successor failed."""
    blocked_names = finder.blocked_candidates
    failed_candidates = [
        candidate
        for candidate, conflict in solution.conflicts.items()
        if any(item.name in blocked_names for item in list_project_requirements(conflict))
    ]
    failed_names = {*blocked_names, *(candidate.name for candidate in failed_candidates)}
    for selected in solution.candidates.values():
        successors = [
            candidate
            for candidate in failed_candidates
            if candidate.name == selected.name and candidate.version > selected.version
        ]
        if not successors:
            continue
        newest = max(successors, key=lambda candidate: candidate.version)
        old_names = _get_dependency_names(selected, solution, dependency_provider)
        new_names = _get_dependency_names(newest, solution, dependency_provider)
        if failed_names.isdisjoint(new_names - old_names):
            continue
        # The newer release is better with such a dependency on the CPU than the older without it.
        causes = list_project_requirements(solution.conflicts[newest])
        if any(finder.can_run_on_cpu_only(requirement.name) for requirement in causes):
            yield selected
            continue
        # The older release may have the same GPU code under another name, or in another release.
        replacements = (
            solution.candidates.get(solution.substitutes.get(name, name))
            for name in (old_names - new_names) | (old_names & failed_names)
        )
        if not any(map(_has_gpu_code, filter(None, [selected, *replacements]))):
            yield selected


def _has_gpu_code(candidate: Candidate) -> bool:
    """Return True if `candidate` has kernels of its own, which it runs on the GPU."""
    if candidate.usage is not Usage.GPU_REQUIRED or candidate.backend in (None, "cpu"):
        return False
    return bool(candidate.build.variant or (candidate.scan and candidate.scan.gpu_code))


def _get_dependency_names(
    candidate: Candidate, solution: Solution, dependency_provider: DependencyProvider
) -> set[str]:
    """Return the projects that `candidate` requires with the extras that `solution` uses."""
    extras = {""}
    for name, extra in map(split_key, solution.requirements):
        if name == candidate.name and extra != ANY_SUBSTITUTE:
            extras.add(extra)
    try:
        return {
            dependency.name
            for extra in extras
            for dependency in dependency_provider.get_dependencies(candidate, extra)
            if isinstance(dependency, ProjectRequirement)
        }
    except InvalidCandidateError:
        return set()
