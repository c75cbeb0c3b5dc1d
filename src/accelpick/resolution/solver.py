"""This module searches for a consistent set of candidates, restarting in a better order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from resolvelib import ResolutionImpossible, ResolutionTooDeep
from resolvelib.structs import State

from accelpick import limits
from accelpick.errors import AccelpickError, Refusal
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider
from accelpick.resolution.incompatibilities import IncompatibilityCache
from accelpick.resolution.model import (
    Candidate,
    DeclaredDependency,
    Dependency,
    Node,
    ProjectRequirement,
    RequirementsWithParents,
    Solution,
    SubstituteCandidate,
    VirtualPackage,
)
from accelpick.resolution.prefetch import Prefetcher
from accelpick.resolution.priority import PriorityChangedError, ResolutionOrder
from accelpick.resolution.provider import NoCompatibleBuildError, Provider
from accelpick.resolution.reporter import ConflictReporter, to_requirement_pairs
from accelpick.resolution.resolvelib_adapter import IncrementalResolution
from accelpick.resolution.round_budget import charge_round
lazy from accelpick.resolution.errors import SearchLimitError
lazy from accelpick.resolution.explain import (
    create_conflict_error,
    create_no_compatible_build_error,
)

# A search restarts after each change of the order, and each invalidation of its cache.
MAX_SEARCH_RESTARTS = 10_000
# How often a search may meet a framework that cannot run, before it stops trying older dependants.
MAX_BLOCKED_DEPENDENCIES = 64


def solve_dependencies(
    roots: Sequence[DeclaredDependency],
    finder: CandidateFinder,
    dependency_provider: DependencyProvider,
    prefetcher: Prefetcher,
) -> Solution:
    """Return a solution for `roots`, or raise an error that explains why there is none."""
    prefetcher.prefetch_roots(roots)
    try:
        return _Solver(roots, finder, dependency_provider, prefetcher).solve_roots(roots)
    except ResolutionTooDeep as error:
        raise SearchLimitError(f"no solution was found in {error.round_count:,} rounds") from None
    except Refusal as refusal:
        if restrictions := finder.context.options.sources.restrictions:
            hint = f"the candidates are limited by {', '.join(restrictions)}"
            refusal.hint = "\n".join(filter(None, (refusal.hint, hint)))
        raise


class _Solver:
    """This class holds what the searches for `roots`, and for subsets of them, share."""

    def __init__(
        self,
        roots: Sequence[DeclaredDependency],
        finder: CandidateFinder,
        dependency_provider: DependencyProvider,
        prefetcher: Prefetcher,
    ) -> None:
        self._roots = roots
        self._finder = finder
        self._dependency_provider = dependency_provider
        self._prefetcher = prefetcher
        self._cache = IncompatibilityCache(roots, finder, dependency_provider, prefetcher)
        self._tested_subsets = {
            frozenset(root.name for root in roots if isinstance(root, ProjectRequirement))
        }
        self._round_count = 0
        self._blocked_count = 0

    def solve_roots(self, roots: Sequence[DeclaredDependency]) -> Solution:
        """Return a solution for `roots`, after at most `MAX_SEARCH_RESTARTS` restarts."""
        order = ResolutionOrder(roots, self._finder.context.wheel_index)
        for _ in range(MAX_SEARCH_RESTARTS + 1):
            if solution := self._run_search(roots, order):
                return solution
        message = f"no solution was found in {MAX_SEARCH_RESTARTS:,} restarts of the search"
        raise SearchLimitError(message)

    def _run_search(
        self, roots: Sequence[DeclaredDependency], order: ResolutionOrder
    ) -> Solution | None:
        """Return the solution of one search, or None if it must restart."""
        finder, cache = self._finder, self._cache
        reporter = ConflictReporter(
            finder, order, cache, self._prefetcher, self._count_round, self._solve_subset
        )
        blocked_errors: list[NoCompatibleBuildError] = []
        provider = Provider(
            finder,
            self._dependency_provider,
            order,
            cache,
            self._prefetcher,
            reporter,
            partial(self._record_blocked_dependency, blocked_errors),
        )
        invalidation_count = cache.invalidation_count
        try:
            resolution = IncrementalResolution(provider, reporter)
            state = resolution.resolve(roots, limits.MAX_RESOLUTION_ROUNDS)
        except PriorityChangedError:
            return None
        except NoCompatibleBuildError as error:
            raise self._explain_missing_build(error, order) from None
        except ResolutionImpossible as error:
            if cache.invalidation_count != invalidation_count:
                return None
            if blocked_errors:
                raise self._explain_missing_build(blocked_errors[0], order) from None
            causes = reporter.causes or cache.find_root_cause(to_requirement_pairs(error.causes))
            history = [*cache.list_causes(), *reporter.conflict_history]
            raise create_conflict_error(
                finder, causes, history, order.get_dependency_path
            ) from None
        if cache.invalidation_count != invalidation_count:
            return None
        return _create_solution(state, {**cache.conflicts, **reporter.conflicts})

    def _record_blocked_dependency(
        self, errors: list[NoCompatibleBuildError], error: NoCompatibleBuildError
    ) -> None:
        """Append `error` to `errors`, and raise the first one if there have been too many."""
        errors.append(error)
        self._blocked_count += 1
        if self._blocked_count > MAX_BLOCKED_DEPENDENCIES:
            raise errors[0]

    def _explain_missing_build(
        self, error: NoCompatibleBuildError, order: ResolutionOrder
    ) -> AccelpickError:
        dependants = order.get_dependency_path(error.name)[:-1]
        return create_no_compatible_build_error(
            self._finder, error.name, error.requirements, dependants
        )

    def _count_round(self) -> None:
        """Enforce the limit on the rounds of all searches together."""
        charge_round()
        self._round_count += 1
        if self._round_count > limits.MAX_RESOLUTION_ROUNDS:
            raise ResolutionTooDeep(limits.MAX_RESOLUTION_ROUNDS)

    def _solve_subset(self, names: set[str]) -> None:
        """Raise an error if the requests for `names` have no solution by themselves.

        That is quick to prove, whereas the whole search would first try every release of the other
        packages. Each subset is tested once.
        """
        if names and frozenset(names) not in self._tested_subsets:
            self._tested_subsets.add(frozenset(names))
            self.solve_roots(
                [r for r in self._roots if isinstance(r, VirtualPackage) or r.name in names]
            )


def _create_solution(
    state: State[Dependency, Node, str], conflicts: Mapping[Candidate, RequirementsWithParents]
) -> Solution:
    requirements = {
        key: to_requirement_pairs(criterion.information)
        for key, criterion in state.criteria.items()
    }
    reachable_keys = _find_reachable_keys(requirements, state.mapping)
    nodes = [node for key, node in state.mapping.items() if key in reachable_keys]
    return Solution(
        candidates={node.name: node for node in nodes if isinstance(node, Candidate)},
        requirements=requirements,
        conflicts=conflicts,
        substitutes={
            node.generic_name: node.base.name
            for node in nodes
            if isinstance(node, SubstituteCandidate)
        },
    )


def _find_reachable_keys(
    requirements: Mapping[str, RequirementsWithParents], pins: Mapping[str, Node]
) -> set[str]:
    """Return the keys that the request reaches through `pins`.

    A substitute whose pin was replaced leaves the dependencies of the old pin in the state.
    """
    children: dict[str | None, list[str]] = {}
    for key, pairs in requirements.items():
        for _, parent in pairs:
            if parent is None:
                children.setdefault(None, []).append(key)
            elif pins.get(parent.key) == parent:
                children.setdefault(parent.key, []).append(key)
    pending = children.pop(None, [])
    reachable_keys = set()
    while pending:
        key = pending.pop()
        reachable_keys.add(key)
        pending += children.pop(key, ())
    return reachable_keys
