"""A request that a backend resolves into locks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from accelpick.config.inputs import Inputs
from accelpick.environment.target import Interpreter
from accelpick.index.client import Repository
from accelpick.lockfile.model import Lock
from accelpick.lockfile.preferences import LockPreferences
from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.machine.model import Machine
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class


@value_class(eq=False)
class SolvedLock:
    """A new lock, and the plan of the resolution that it records."""

    lock: Lock
    plan: Plan


@value_class(eq=False)
class LockSolution:
    """A lock for each distinct resolution, and notes on their differences."""

    locks: Sequence[SolvedLock]
    notes: Sequence[str] = ()


type LockSolver = Callable[[Sequence[Machine], Repository, LockPreferences], LockSolution]


@value_class(eq=False)
class LockJob:
    """The parsed request of `lock` or `bootstrap`, and the backend's functions for it."""

    machines: Sequence[Machine]
    interpreter: Interpreter  # Runs the build backends of source distributions.
    inputs: Inputs  # With conda, those of the pip section.
    installer_name: str
    solve_locks: LockSolver
    # Returns the record of the request, with paths relative to the directory of the lock.
    record_request: Callable[[Path], RecordedRequest]
    # Like `solve_locks`, but it may return a stored solution, without loading its listings.
    reuse_or_solve_locks: LockSolver | None = None
