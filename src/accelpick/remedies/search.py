"""Searching for the proposals, and their combinations, that avoid a refusal."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.errors import AccelpickError, NetworkError
from accelpick.planning.plan import Plan
from accelpick.redaction import redact_secrets
from accelpick.remedies.binding import ProposalBinder
from accelpick.remedies.changes import apply_changes
from accelpick.remedies.descriptions import describe_remedy
from accelpick.remedies.request import CommandRequest, TrialFunction
from accelpick.remedies.trials import TrialRunner
from accelpick.remedy import TARGET_KINDS, Change, ChangeKind, Proposal, Remedy
from accelpick.wheel_index.model import WheelIndex

MAX_TRIAL_COUNT = 10
# If a changed request is refused too, these kinds of its proposals are added to any change.
_FOLLOW_UP_KINDS = frozenset(
    [
        ChangeKind.PYTHON,
        ChangeKind.ALLOW_INDEX,
        ChangeKind.VENDOR_INDEXES,
        ChangeKind.PYPI_ONLY,
        ChangeKind.ONLINE,
        *TARGET_KINDS,
    ]
)
# A change of these kinds may turn out to need another value.
_REPEATABLE_KINDS = frozenset([ChangeKind.DRIVER, ChangeKind.SEPARATE_LOCKS])
_PIN_KINDS = frozenset([ChangeKind.REQUIREMENT, ChangeKind.UNPIN])
# These need no other machine, Python or index.
_REQUEST_ONLY_KINDS = frozenset([*_PIN_KINDS, ChangeKind.BACKEND, ChangeKind.PRERELEASES])
_OPPOSITE_KINDS = frozenset([ChangeKind.VENDOR_INDEXES, ChangeKind.PYPI_ONLY])


def find_remedies(
    error: AccelpickError, request: CommandRequest, resolve: TrialFunction, wheel_index: WheelIndex
) -> list[Remedy]:
    """Return the remedies for `error`, which `request` raised, in the order of its proposals.

    The search is breadth-first, so each proposal is resolved before any combination is.
    """
    if isinstance(error, NetworkError) and request.options.offline:
        return []  # Only the network shows whether the request has a solution.
    binder = ProposalBinder(request, wheel_index)
    runner = TrialRunner(resolve)
    queue = deque(enumerate(binder.list_proposals(error)))
    tried: set[frozenset[Change]] = set()
    verified: list[tuple[int, Remedy]] = []
    while queue and len(tried) < MAX_TRIAL_COUNT and not runner.is_exhausted:
        position, changes = queue.popleft()
        if frozenset(changes) in tried or any(_is_superseded(changes, r) for _, r in verified):
            continue
        tried.add(frozenset(changes))
        changed_request = apply_changes(request, changes)
        try:
            plans = runner.run_trial(changed_request)
        except AccelpickError as trial_error:
            proposals = ProposalBinder(changed_request, wheel_index).list_proposals(trial_error)
            queue.extend((position, item) for item in _iter_combinations(changes, proposals))
            continue
        if _needs_network(changed_request, plans):
            changes = _add_change(changes, Change(ChangeKind.ONLINE))
        description = redact_secrets(describe_remedy(changes, changed_request, plans))
        verified.append((position, Remedy(changes, description, binder.get_prerequisite(changes))))
    return [remedy for _, remedy in sorted(verified, key=lambda pair: pair[0])]


def _needs_network(request: CommandRequest, plans: Sequence[Plan]) -> bool:
    """Return True if --offline would prevent reading an index that `request` only assumes."""
    if not (request.options.offline and request.assumes_indexes):
        return False
    return request.command != "pick" or any(plan.as_of is None for plan in plans)


def _is_superseded(changes: Sequence[Change], remedy: Remedy) -> bool:
    """Return True if `changes` are not worth a resolution once `remedy` is verified."""
    if _is_superset(changes, remedy.changes):
        return True
    # The CPU is proposed only if no change to the request alone keeps the GPU.
    return all(map(_selects_cpu, changes)) and all(
        change.kind in _REQUEST_ONLY_KINDS and not _selects_cpu(change) for change in remedy.changes
    )


def _selects_cpu(change: Change) -> bool:
    return change.kind is ChangeKind.BACKEND and change.value.rpartition("=")[2] == "cpu"


def _is_superset(changes: Sequence[Change], others: Sequence[Change]) -> bool:
    """Return True if `changes` have all of `others`, so that they would add nothing to those."""

    def get_key(change: Change) -> object:
        # One other Python is as much of a change as another.
        return change.kind if change.kind in {ChangeKind.PYTHON, *TARGET_KINDS} else change

    return set(map(get_key, others)) <= set(map(get_key, changes))


def _iter_combinations(changes: Proposal, proposals: Sequence[Proposal]) -> Iterator[Proposal]:
    """Yield `changes` with each of `proposals` that continues them, and does not replace them."""
    kinds = {change.kind for change in changes}
    allowed_kinds = set(_FOLLOW_UP_KINDS) | (kinds & _REPEATABLE_KINDS)
    if kinds & _PIN_KINDS:
        allowed_kinds |= _PIN_KINDS
    if kinds & _OPPOSITE_KINDS:
        allowed_kinds -= _OPPOSITE_KINDS
    for proposal in proposals:
        # The last change is the main one, and any others are its consequences.
        if proposal[-1].kind in allowed_kinds or _is_for_another_family(proposal[-1], changes):
            combination = changes
            for change in proposal:
                combination = _add_change(combination, change)
            yield combination


def _is_for_another_family(change: Change, changes: Proposal) -> bool:
    """Return True if `change` sets the backend of a package, and `changes` those of others."""
    names = [
        item.value.rpartition("=")[0]
        for item in (*changes, change)
        if item.kind is ChangeKind.BACKEND
    ]
    is_backend = change.kind is ChangeKind.BACKEND
    return is_backend and len(names) > 1 and all(names) and names[-1] not in names[:-1]


def _add_change(changes: Proposal, new: Change) -> Proposal:
    """Return `changes` with `new`, which replaces an earlier change of the same argument."""
    for position, old in enumerate(changes):
        if new.kind is not old.kind:
            continue
        if new.kind is ChangeKind.REQUIREMENT:
            is_same_argument = new.replaces == old.value
        else:
            is_list = new.kind in (ChangeKind.UNPIN, ChangeKind.BACKEND)
            is_same_argument = not is_list or new.value == old.value
        if is_same_argument:
            return (*changes[:position], replace(old, value=new.value), *changes[position + 1 :])
    return (*changes, new)
