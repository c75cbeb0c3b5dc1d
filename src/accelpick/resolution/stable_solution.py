"""This module repeats the search until the solution needs no change.

The substitutes, the installed packages, the vendor indexes and the scans must all agree with it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from accelpick.config.requirements import InputRequirement
from accelpick.models.platform_index import PlatformIndex
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.dependencies import CudaMixing, DependencyProvider
from accelpick.resolution.model import (
    DeclaredDependency,
    ProjectRequirement,
    RequirementOrigin,
    Solution,
)
from accelpick.resolution.prefetch import Prefetcher
from accelpick.resolution.request import create_project_requirement
from accelpick.resolution.scan_scheduler import scan_solution
from accelpick.resolution.solver import solve_dependencies
from accelpick.resolution.substitutions import SubstitutionPolicy, Substitutions
from accelpick.resolution.vendor_files import select_next_unconfirmed
lazy from accelpick.resolution.dropped_dependencies import iter_regressed_candidates
lazy from accelpick.resolution.environment_upgrade import UpgradeRoots
lazy from accelpick.resolution.errors import SearchLimitError

# Each further search follows a new substitute, an affected package, a query of a vendor index, a
# scan, or the exclusion of a release that lacks a GPU dependency.
MAX_SEARCH_COUNT = 1_000


def find_stable_solution(
    finder: CandidateFinder,
    policy: SubstitutionPolicy,
    substitutions: Substitutions,
    cuda_mixing: CudaMixing,
) -> tuple[Solution, Substitutions]:
    """Search until a solution needs no change, at most `MAX_SEARCH_COUNT` times."""
    context = finder.context
    prefetcher = Prefetcher(finder)
    finder.regressed_versions.clear()
    substitutions = policy.add_replacements(substitutions, context.request.requirements)
    # The installed packages that are added to the roots, because a solution would break them.
    affected_names: list[str] = []
    # The installed packages that the request does not reach. They are set with `affected_names`.
    unrequested_names: Collection[str] = ()
    upgrade = UpgradeRoots(finder) if context.options.sources.install.upgrade_installed else None
    if upgrade:
        affected_names = upgrade.list_initial_names()
        unrequested_names = upgrade.list_unrequested_names()
    for _ in range(MAX_SEARCH_COUNT):
        provider = DependencyProvider(finder, substitutions, unrequested_names, cuda_mixing)
        roots = _list_roots(context, provider, affected_names, unrequested_names)
        solution = solve_dependencies(roots, finder, provider, prefetcher)
        candidates = solution.candidates
        if refined_substitutions := policy.refine_substitutions(substitutions, solution):
            substitutions = refined_substitutions
            continue
        if scan_solution(finder, solution) or _exclude_regressions(finder, solution, provider):
            continue
        if newly_affected_names := _list_new_roots(context, solution, affected_names, upgrade):
            if not (affected_names or upgrade):
                unrequested_names = context.environment.packages.keys() - candidates.keys()
            affected_names += newly_affected_names
            continue
        # A vendor index is queried only when one of its candidates is in the solution.
        # A platform index has been queried already, unless that is not allowed.
        unconfirmed = [
            candidate
            for candidate in candidates.values()
            if candidate.is_unconfirmed and not isinstance(candidate.index, PlatformIndex)
        ]
        if not (unconfirmed and context.repository) or context.options.assumes_vendor_indexes:
            return solution, substitutions
        finder.confirm_candidate(select_next_unconfirmed(unconfirmed, context.wheel_index))
    raise SearchLimitError(f"no stable solution was found in {MAX_SEARCH_COUNT:,} searches")


def _list_new_roots(
    context: ResolutionContext,
    solution: Solution,
    affected_names: Collection[str],
    upgrade: UpgradeRoots | None,
) -> list[str]:
    """Return the installed packages that `solution` would break, or that `upgrade` still lacks."""
    names = list(context.environment.iter_affected_packages(solution.candidates))
    if upgrade:
        names += upgrade.list_remaining_names(solution.candidates)
    return [name for name in dict.fromkeys(names) if name not in affected_names]


def _exclude_regressions(
    finder: CandidateFinder, solution: Solution, dependency_provider: DependencyProvider
) -> bool:
    """Exclude the releases that run only by lacking a GPU dependency. Return True if any does."""
    if not finder.blocked_candidates:
        return False
    regressed = iter_regressed_candidates(solution, finder, dependency_provider)
    versions = {candidate.name: candidate.version for candidate in regressed}
    finder.regressed_versions.update(versions)
    return bool(versions)


def _list_roots(
    context: ResolutionContext,
    dependency_provider: DependencyProvider,
    affected_names: Sequence[str],
    unrequested_names: Collection[str],
) -> list[DeclaredDependency]:
    """Return the roots of a search. Installed packages are first, so that they change least."""
    environment = context.environment
    roots: list[DeclaredDependency] = []
    for name in affected_names:
        package = environment.packages[name]
        project = context.wheel_index.get_project(name)
        requirement = ProjectRequirement(name, origin=RequirementOrigin.UNREQUESTED_INSTALLED)
        if not project and name in unrequested_names:
            requirement = replace(
                requirement,
                specifier=SpecifierSet(f">={package.version.public}"),
                # A package on an index that has the name of one from a URL may be unrelated.
                installed_only=bool(package.direct_url),
            )
        has_recorded_build = project and environment.get_installed_build(name)
        extras = () if has_recorded_build else environment.infer_cuda_extras(name)
        roots += dependency_provider.expand_requirement(requirement, extras)
    for request in context.request.input_requirements:
        roots += expand_request(request, context, dependency_provider)
    return roots


def expand_request(
    request: InputRequirement, context: ResolutionContext, dependency_provider: DependencyProvider
) -> Iterator[DeclaredDependency]:
    """Yield the edges of the user's `request`."""
    requirement = create_project_requirement(request, RequirementOrigin.REQUEST, context.repository)
    return dependency_provider.expand_requirement(requirement, request.extras)
