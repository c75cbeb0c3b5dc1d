"""This module holds every use of resolvelib's private methods.

The provider and the reporter use only public hooks, and also work with the stock `Resolution`.
`IncrementalResolution` differs from it in four ways, for which there is no hook. Each has a test
in tests/unit/resolution/test_resolvelib_adapter.py.

1. The stock `resolve` checks every requirement in every round, which is quadratic in the number of
   packages. Here a round checks only the keys that it changes.
2. The stock `_add_to_criteria` finds the matches of all requirements on a package each time that
   one is added, which is quadratic in its dependants. Here one known match suffices.
3. The stock backjump considers only the last conflict, and can pass a pin that caused it. Here it
   is given the keys from `ConflictReporter.collect_conflict_keys`.
4. The stock search copies its state for each round and each candidate, which is quadratic in the
   number of packages. Here a `StateHistory` records only the changes.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import cast, override

from resolvelib import ResolutionImpossible, ResolutionTooDeep
from resolvelib.resolvers import Criterion, RequirementsConflicted, Resolution
from resolvelib.structs import IteratorMapping, RequirementInformation, State, build_iter_view

from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    Candidate,
    Dependency,
    ExplicitRequirement,
    Node,
    ProjectRequirement,
    VirtualPackage,
    is_virtual_key,
    split_key,
)
from accelpick.resolution.priority import allows_one_release
from accelpick.resolution.provider import Provider
from accelpick.resolution.reporter import ConflictReporter
from accelpick.resolution.state_history import StateHistory

type _Criterion = Criterion[Dependency, Node]
type _Information = RequirementInformation[Dependency, Node]
type _Preference = tuple[int, int, bool]
type _QueueEntry = tuple[_Preference, int, str]  # The number is its order of insertion.


class _LazyCriterion(Criterion[Dependency, Node]):
    """This criterion extends `previous`. It has one `known_match`, and computes the rest lazily."""

    def __init__(
        self,
        provider: Provider,
        previous: _Criterion,
        added_information: _Information,
        known_match: Node,
    ) -> None:
        self._provider = provider
        self._previous = previous
        self._added_information = added_information
        self.incompatibilities = previous.incompatibilities
        self.known_match = known_match

    @cached_property
    def information(self) -> list[_Information]:  # type: ignore[override]
        rows = []
        criterion: _Criterion = self
        while isinstance(criterion, _LazyCriterion):
            rows.append(criterion._added_information)
            criterion = criterion._previous
        return [*criterion.information, *reversed(rows)]

    @cached_property
    def candidates(self) -> Iterable[Node]:  # type: ignore[override]
        return build_iter_view(self._iter_matches)

    def _iter_matches(self) -> Iterator[Node]:
        key = self._added_information.requirement.key
        incompatibilities = {key: iter(self.incompatibilities)}
        matches = self._provider.find_matches(
            key, {key: self.iter_requirement()}, incompatibilities
        )
        return iter(build_iter_view(matches))


class _KeyQueue:
    """This priority queue has the keys that need a pin. Of equals, the earliest added is first."""

    def __init__(self) -> None:
        # An entry of the heap is obsolete unless it is also in `_entries`.
        self._heap: list[_QueueEntry] = []
        self._entries: dict[str, _QueueEntry] = {}
        self._sequence_numbers = count()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def set_preference(self, key: str, preference: _Preference) -> None:
        previous = self._entries.get(key)
        entry = preference, previous[1] if previous else next(self._sequence_numbers), key
        if entry != previous:
            self._entries[key] = entry
            heappush(self._heap, entry)

    def pop_key(self) -> str:
        """Remove and return the key with the lowest preference."""
        while True:
            *_, key = entry = heappop(self._heap)
            if self._entries.get(key) is entry:
                del self._entries[key]
                return key


class IncrementalResolution(Resolution[Dependency, Node, str]):
    """This is resolvelib's search, with rounds whose cost depends only on what they change."""

    def __init__(self, provider: Provider, reporter: ConflictReporter) -> None:
        super().__init__(provider, reporter)
        self._provider = provider
        self._wheel_index = provider.wheel_index
        self._reporter = reporter
        self._history = StateHistory()
        self._states = cast("list[State[Dependency, Node, str]]", self._history)
        self._pending_keys = _KeyQueue()
        # The keys whose pin or preference the current round may have invalidated.
        self._changed_keys: list[str] = []

    @override
    def resolve(
        self, requirements: Iterable[Dependency], max_rounds: int
    ) -> State[Dependency, Node, str]:
        try:
            for requirement in requirements:
                self._add_to_criteria(self.state.criteria, requirement, None)
        except RequirementsConflicted as conflict:
            raise ResolutionImpossible(conflict.criterion.information) from None
        self._push_new_state()
        self._rebuild_preferences()
        for round_index in range(max_rounds):
            if not self._pending_keys:
                break
            self._reporter.starting_round(round_index)
            self._pin_or_backjump(self._pending_keys.pop_key())
        if self._pending_keys:
            raise ResolutionTooDeep(max_rounds)
        return self.state

    @override
    def _push_new_state(self) -> None:
        self._history.push_state()

    @override
    def _save_state(self) -> None:
        """Do nothing, because only the stock `resolve` restores the saved states."""

    @override
    def _get_updated_criteria(self, candidate: Node) -> dict[str, _Criterion]:
        """Return only the criteria that `candidate` changes."""
        changes: dict[str, _Criterion] = {}
        criteria = cast("dict[str, _Criterion]", ChainMap(changes, self.state.criteria))
        for requirement in self._provider.get_dependencies(candidate):
            self._add_to_criteria(criteria, requirement, candidate)
        return changes

    @override
    def _add_to_criteria(
        self, criteria: dict[str, _Criterion], requirement: Dependency, parent: Node | None
    ) -> None:
        key = requirement.key
        criterion = criteria.get(key)
        if criterion and (known_match := self._find_known_match(criterion, requirement, parent)):
            information = RequirementInformation(requirement, parent)
            criteria[key] = _LazyCriterion(self._provider, criterion, information, known_match)
            if allows_one_release(requirement):
                self._changed_keys.append(key)
        else:
            self._changed_keys.append(key)
            super()._add_to_criteria(criteria, requirement, parent)

    def _find_known_match(
        self, criterion: _Criterion, requirement: Dependency, parent: Node | None
    ) -> Node | None:
        """Return the pin or first match of `criterion`, if it also satisfies `requirement`."""
        key = requirement.key
        # With rules or extras, an additional requirement can change which candidates exist.
        if self._wheel_index.get_project(key):
            return None
        if isinstance(requirement, ExplicitRequirement) and requirement.candidate is parent:
            # A candidate requires itself, and it came from the matches of `criterion`.
            if isinstance(parent, Candidate) and not criterion.incompatibilities:
                return parent
        if not isinstance(requirement, ProjectRequirement) or requirement.extra:
            return None
        node = self.state.mapping.get(key)
        if not node and isinstance(criterion, _LazyCriterion):
            node = criterion.known_match
        if not node:
            node = next(iter(criterion.candidates), None)
        return node if node and self._provider.is_satisfied_by(requirement, node) else None

    def _pin_or_backjump(self, key: str) -> None:
        self._changed_keys = [key]
        criterion = self.state.criteria[key]
        # The incompatibility cache may have excluded every candidate of a lazy criterion.
        failed_criteria = [criterion]
        if criterion.candidates:
            failed_criteria = self._attempt_to_pin_criterion(key)
        if not failed_criteria:
            self._finish_pin(key)
            return
        rows = {id(row): row for failed in failed_criteria for row in failed.information}
        self._reporter.resolving_conflicts(list(rows.values()))
        causes = self._list_backjump_causes(criterion, failed_criteria)
        if not self._backjump(causes):
            raise ResolutionImpossible(causes)
        self._rebuild_preferences()

    def _list_backjump_causes(
        self, criterion: _Criterion, failed_criteria: Sequence[_Criterion]
    ) -> list[_Information]:
        """Return a cause for each key of the conflict. A backjump reads only its identifier."""
        keys = self._reporter.collect_conflict_keys(criterion, failed_criteria)
        return [RequirementInformation(VirtualPackage(key, ""), None) for key in keys]

    def _finish_pin(self, pinned_key: str) -> None:
        """Start the next state, and update the preferences that the pin may have changed."""
        state = self.state
        unpinned_keys = list(filter(self._needs_pin, dict.fromkeys(self._changed_keys)))
        self._remove_information_from_criteria(state.criteria, state.mapping.keys() & unpinned_keys)
        self._push_new_state()
        if self._wheel_index.get_project_role(pinned_key) == "framework":
            # Its parts have become fixed.
            unpinned_keys = [*self._pending_keys, *unpinned_keys]
        self._update_preferences(unpinned_keys)

    def _needs_pin(self, key: str) -> bool:
        """Return True if `key` has no pin, or one that violates a requirement.

        A candidate requires itself, so only virtual packages and substitutes can lose their pins.
        """
        state = self.state
        if key not in state.mapping:
            return key in state.criteria
        if not (is_virtual_key(key) or split_key(key)[1] == ANY_SUBSTITUTE):
            return False
        return not all(
            self._provider.is_satisfied_by(requirement, state.mapping[key])
            for requirement in state.criteria[key].iter_requirement()
        )

    def _rebuild_preferences(self) -> None:
        self._pending_keys = _KeyQueue()
        self._update_preferences(filter(self._needs_pin, self.state.criteria))

    def _update_preferences(self, keys: Iterable[str]) -> None:
        state = self.state
        candidates = IteratorMapping(state.criteria, attrgetter("candidates"))
        information = IteratorMapping(state.criteria, attrgetter("information"))
        for key in keys:
            preference = self._provider.get_preference(
                key, state.mapping, candidates, information, state.backtrack_causes
            )
            self._pending_keys.set_preference(key, preference)
