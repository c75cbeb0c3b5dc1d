"""This module finds the machines that prevent one environment from serving several."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

from accelpick.errors import Refusal
from accelpick.machine.model import Machine
from accelpick.machine.shared import add_machine_to_refusal, format_machine_names, merge_machines
from accelpick.remedy import Change, ChangeKind
from accelpick.resolution.errors import (
    IncompatibleBuildError,
    ResolutionError,
    get_reported_constraints,
)
from accelpick.wheel_index.model import WheelIndex


def narrow_refusal_to_machines(
    members: Sequence[Machine],
    resolve: Callable[[Machine], object],
    refusal: Refusal,
    wheel_index: WheelIndex,
) -> Refusal:
    """Return the refusal for a minimal subset of `members`, which together get `refusal`.

    `resolve` is called once for each subset that a binary search tries.
    """
    refusals: dict[frozenset[Machine], Refusal | None] = {frozenset(members): refusal}

    def find_refusal(machines: Sequence[Machine]) -> Refusal | None:
        if (key := frozenset(machines)) not in refusals:
            try:
                resolve(merge_machines(machines, wheel_index=wheel_index))
                refusals[key] = None
            except Refusal as error:
                refusals[key] = error
        return refusals[key]

    conflicting: list[Machine] = []
    remaining = list(dict.fromkeys(members))
    while remaining and not (conflicting and find_refusal(conflicting)):
        # The shortest prefix that is refused ends with a machine of the conflict.
        position = bisect_left(
            range(len(remaining) - 1),
            True,
            key=lambda last: bool(find_refusal([*conflicting, *remaining[: last + 1]])),
        )
        conflicting.insert(0, remaining[position])
        remaining = remaining[:position]
    return _describe_machine_conflict(conflicting, find_refusal(conflicting) or refusal)


def _describe_machine_conflict(machines: Sequence[Machine], refusal: Refusal) -> Refusal:
    """Return a refusal that names `machines`, which together get `refusal`."""
    if len(machines) == 1:
        return add_machine_to_refusal(machines[0], refusal)
    reason = refusal.message
    if isinstance(refusal, IncompatibleBuildError):
        reason = refusal.format_message("them")
    lines = [f"no one environment runs on {format_machine_names(machines)} together", reason]
    lines += [
        f"{format_machine_names([machine])}: {machine}" for machine in machines if machine.name
    ]
    constraints = get_reported_constraints(refusal)
    error = ResolutionError("\n".join(lines), None, refusal.cause, constraints)
    return error.with_proposals([(Change(ChangeKind.SEPARATE_LOCKS),), *refusal.proposals])
