"""A limit on the rounds of several resolutions together, which no timing can affect."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from accelpick.resolution.errors import SearchLimitError


@dataclass
class RoundBudget:
    """The number of rounds that the resolutions inside `use_round_budget` may still take."""

    remaining_rounds: int


_BUDGET: ContextVar[RoundBudget | None] = ContextVar("round_budget", default=None)


@contextmanager
def use_round_budget(budget: RoundBudget) -> Iterator[None]:
    """Charge the rounds of the block to `budget`."""
    with _BUDGET.set(budget):
        yield


def charge_round() -> None:
    """Charge one round to the current budget, and raise `SearchLimitError` if it has none left."""
    if budget := _BUDGET.get():
        budget.remaining_rounds -= 1
        if budget.remaining_rounds < 0:
            raise SearchLimitError("the budget of rounds is exhausted")
