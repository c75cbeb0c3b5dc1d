"""This module describes an installed environment as a solution, without searching for one."""

from __future__ import annotations

from dataclasses import replace

from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider, InvalidCandidateError
from accelpick.resolution.model import (
    Candidate,
    ExtrasCandidate,
    ProjectRequirement,
    RequirementsWithParents,
    Solution,
)
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.resolution.substitutions import Substitutions


def describe_installed_packages(resolver_input: ResolverInput) -> ResolutionResult:
    """Return a result whose solution is `resolver_input.installed`, even if that is inconsistent.

    `resolver_input` has no requirements. Its repository is used only by later queries.
    """
    finder = resolve_input(replace(resolver_input, repository=None)).finder
    substitutions = Substitutions(replacements=_get_replacements(finder.context.environment))
    solution = _build_solution(finder, DependencyProvider(finder, substitutions))
    return replace(resolve_input(resolver_input), solution=solution, substitutions=substitutions)


def _get_replacements(environment: InstalledEnvironment) -> dict[str, str]:
    """Return the installed substitute of each generic name that is not installed itself."""
    return {
        generic_name: name
        for name in environment.packages
        if (generic_name := environment.wheel_index.get_substitute_group(name))
        and generic_name not in environment.packages
    }


def _build_solution(finder: CandidateFinder, provider: DependencyProvider) -> Solution:
    environment = finder.context.environment
    candidates = {
        name: finder.factory.get_installed_candidate(name)
        or Candidate(name, package.version, installed=package)
        for name, package in sorted(environment.packages.items())
    }
    pending = [(name, "") for name in candidates]
    pending += [
        (name, extra)
        for name, candidate in candidates.items()
        if not candidate.extra
        for extra in environment.infer_cuda_extras(name)
    ]
    visited = set(pending)
    requirements: dict[str, RequirementsWithParents] = {}
    while pending:
        name, extra = pending.pop(0)
        candidate = candidates[name]
        try:
            dependencies = provider.get_dependencies(candidate, extra)
        except InvalidCandidateError:
            continue
        parent = ExtrasCandidate(candidate, extra) if extra else candidate
        for dependency in dependencies:
            if not (isinstance(dependency, ProjectRequirement) and dependency.name in candidates):
                continue
            requirements.setdefault(dependency.key, []).append((dependency, parent))
            if (dependency.name, dependency.declared_extra) not in visited:
                visited.add((dependency.name, dependency.declared_extra))
                pending.append((dependency.name, dependency.declared_extra))
    return Solution(candidates, requirements, conflicts={}, substitutes={})
