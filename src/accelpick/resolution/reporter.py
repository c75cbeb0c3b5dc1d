"""This module observes a search: it records conflicts, and reorders packages because of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import override

from resolvelib import BaseReporter
from resolvelib.resolvers import Criterion
from resolvelib.structs import RequirementInformation

from accelpick.progress import set_activity_detail
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.incompatibilities import IncompatibilityCache
from accelpick.resolution.model import (
    Candidate,
    Dependency,
    ExplicitRequirement,
    Node,
    ProjectRequirement,
    RequirementsWithParents,
    get_base_candidate,
    list_project_requirements,
    split_key,
)
from accelpick.resolution.prefetch import Prefetcher
from accelpick.resolution.priority import PriorityChangedError, ResolutionOrder

# Once an earlier pin has rejected this many releases of a package, that package is pinned first.
# uv does the same.
CONFLICT_PRIORITY_THRESHOLD = 5
# Once a dependency has run out of candidates this often, it is pinned before the requested
# packages, whose combinations of releases would otherwise all be tried.
BACKJUMP_PRIORITY_THRESHOLD = 50


def to_requirement_pairs(
    information: Iterable[RequirementInformation[Dependency, Node]],
) -> RequirementsWithParents:
    return [(row.requirement, row.parent) for row in information]


class ConflictReporter(BaseReporter[Dependency, Node, str]):
    """This reporter serves one search. Its hooks raise `PriorityChangedError` to restart it.

    `on_round` is called before each round. `on_conflict` is called before each backjump, with the
    names of the requested packages that the conflict involves.
    """

    def __init__(
        self,
        finder: CandidateFinder,
        order: ResolutionOrder,
        incompatibility_cache: IncompatibilityCache,
        prefetcher: Prefetcher,
        on_round: Callable[[], None],
        on_conflict: Callable[[set[str]], None],
    ) -> None:
        self._finder = finder
        self._order = order
        self._incompatibility_cache = incompatibility_cache
        self._prefetcher = prefetcher
        self._on_round = on_round
        self._on_conflict = on_conflict
        # By the rejected package and the package whose pin rejected it.
        self._rejection_counts: Counter[tuple[str, str]] = Counter()
        # By the package that had no candidate left.
        self._backjump_counts: Counter[str] = Counter()
        # The first conflict of the round that failed last.
        self._backjump_conflict: RequirementsWithParents = []
        self._round_start_index = 0
        self._parent_keys: dict[str, set[str]] = {}
        self._conflict_keys: set[str] = set()
        # The requirements that were in conflict in the round that failed last.
        self.causes: RequirementsWithParents = []
        self.conflicts: dict[Candidate, RequirementsWithParents] = {}
        self.conflict_history: list[RequirementsWithParents] = []

    @override
    def starting_round(self, index: int) -> None:
        self._on_round()
        self._prefetcher.process_worker_queue()
        self._round_start_index = len(self.conflict_history)

    @override
    def pinning(self, candidate: Node) -> None:
        # Any conflict of this candidate was in a branch that has been abandoned.
        if base := get_base_candidate(candidate):
            self.conflicts.pop(base, None)
            set_activity_detail(base.name)
            self._prefetcher.prefetch_scan(base)

    @override
    def rejecting_candidate(self, criterion: Criterion[Dependency, Node], candidate: Node) -> None:
        base = get_base_candidate(candidate)
        conflict = to_requirement_pairs(criterion.information)
        dependency, _ = conflict[-1]
        if not base or isinstance(dependency, ExplicitRequirement):
            return  # An extra is only being matched with the release that is pinned.
        self._prefetcher.prefetch_older_releases(base)
        if dependency.key in self._finder.blocked_candidates:
            self._finder.blocked_dependants.setdefault(base.name, base)
        cached_cause = None
        # A dependency of an extra does not exclude the candidate itself.
        if candidate is base:
            cached_cause = self._incompatibility_cache.record_conflict(base, dependency)
        self.conflicts[base] = cached_cause or self._incompatibility_cache.find_root_cause(conflict)
        self.conflict_history.append(self.conflicts[base])
        if not cached_cause and (blocking_name := self._find_blocking_package(conflict)):
            self._rejection_counts[base.name, blocking_name] += 1
            if self._rejection_counts[base.name, blocking_name] >= CONFLICT_PRIORITY_THRESHOLD:
                if self._order.swap_priority(base.name, blocking_name):
                    raise PriorityChangedError

    @override
    def resolving_conflicts(
        self, causes: Collection[RequirementInformation[Dependency, Node]]
    ) -> None:
        conflict = to_requirement_pairs(causes)
        round_conflicts = self.conflict_history[self._round_start_index :]
        self._backjump_conflict = round_conflicts[0] if round_conflicts else conflict
        self.causes = [*conflict, *(pair for pairs in round_conflicts for pair in pairs)]
        self._adjust_priorities(conflict)
        self._count_backjump()

    def record_dependency(self, key: str, parent_key: str) -> None:
        """Record that a candidate of `parent_key` depends on `key`."""
        self._parent_keys.setdefault(key, set()).add(parent_key)

    def record_backtracked_nodes(self, nodes: Iterable[Node]) -> None:
        """Record the conflict of the last backjump for those of `nodes` that have none."""
        for node in nodes:
            if candidate := get_base_candidate(node):
                self.conflicts.setdefault(candidate, self._backjump_conflict)

    def collect_conflict_keys(
        self,
        criterion: Criterion[Dependency, Node],
        failed_criteria: Sequence[Criterion[Dependency, Node]],
    ) -> set[str]:
        """Return every key whose pin may matter to a conflict, so that no backjump passes it.

        No candidate of `criterion` could be pinned, and each violated one of `failed_criteria`.
        resolvelib considers only those. But a package also runs out of candidates through earlier
        conflicts, and through the requirements of its dependants.
        """
        pending = list(self._conflict_keys)
        for failed in failed_criteria:
            *_, last_row = failed.information
            # No pin can make a cached failure succeed, but other requirements on its package
            # might have allowed another release.
            is_cached = last_row.parent in self._incompatibility_cache.conflicts
            for row in criterion.information if is_cached else failed.information:
                pending.append(row.requirement.key)
                if row.parent:
                    pending.append(row.parent.key)
        self._conflict_keys = set()
        while pending:
            if (key := pending.pop()) not in self._conflict_keys:
                self._conflict_keys.add(key)
                name, _ = split_key(key)
                pending += [name, *self._parent_keys.get(key, ())]
        return self._conflict_keys

    def _find_blocking_package(self, conflict: RequirementsWithParents) -> str | None:
        """Return the package of `conflict` if it would have a match without its current pin."""
        requirements = list_project_requirements(conflict)
        if requirements and any(isinstance(item, ExplicitRequirement) for item, _ in conflict):
            if self._finder.find_best_match(requirements[0].name, requirements):
                return requirements[0].name
        return None

    def _count_backjump(self) -> None:
        """Restart the search if the package that failed last has caused too many backjumps."""
        _, parent = self._backjump_conflict[-1]
        if base := get_base_candidate(parent):
            self._backjump_counts[base.name] += 1
            if self._backjump_counts[base.name] >= BACKJUMP_PRIORITY_THRESHOLD:
                if self._order.prioritize_dependency(base.name):
                    raise PriorityChangedError

    def _adjust_priorities(self, conflict: RequirementsWithParents) -> None:
        """Restart the search if `conflict` suggests a better order."""
        keys = {requirement.key for requirement, _ in conflict}
        parent_names = {base.name for _, parent in conflict if (base := get_base_candidate(parent))}
        for (later, earlier), _ in self._rejection_counts.most_common():
            if later in parent_names and earlier in keys:
                if self._order.swap_priority(later, earlier):
                    raise PriorityChangedError
        paths = [self._order.get_dependency_path(name) for name in parent_names]
        requested_names = {
            requirement.name
            for requirement, parent in conflict
            if parent is None and isinstance(requirement, ProjectRequirement)
        }
        self._on_conflict(requested_names | {path[0] for path in paths})
        if self._order.add_conflicting_names(name for path in paths for name in path[1:]):
            raise PriorityChangedError
