"""Resolving a changed request within a budget, without any output."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from accelpick.planning.plan import Plan
from accelpick.remedies.request import CommandRequest, TrialFunction
from accelpick.resolution.round_budget import RoundBudget, use_round_budget

# These are for all the trials of one call together. A proposal that needs more is not shown.
MAX_TRIAL_ROUNDS = 10_000
TRIAL_NETWORK_SECONDS = 20


@contextmanager
def _suppress_logging() -> Iterator[None]:
    logger = logging.getLogger("accelpick")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class TrialRunner:
    """Runs `resolve` for changed requests. Its network deadline starts when it is created."""

    def __init__(self, resolve: TrialFunction) -> None:
        self._resolve = resolve
        self._deadline = time.monotonic() + TRIAL_NETWORK_SECONDS
        self._budget = RoundBudget(MAX_TRIAL_ROUNDS)

    @property
    def is_exhausted(self) -> bool:
        """True if no further trial is to be started."""
        return self._budget.remaining_rounds <= 0

    def run_trial(self, request: CommandRequest) -> Sequence[Plan]:
        """Return the plans of `request`. The pages that the refused request cached are reused."""
        sources = replace(request.options.sources, trial_deadline=self._deadline)
        options = replace(request.options, sources=sources, refresh=False)
        with _suppress_logging(), use_round_budget(self._budget):
            return self._resolve(replace(request, options=options))
