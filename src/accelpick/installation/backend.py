"""The interface between the commands and a package manager."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from accelpick.environment.target import Interpreter
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.lockfile.job import LockJob
lazy from accelpick.lockfile.lock_set import LockSet

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.lockfile.model import Lock

# Receives the number of bytes that have been downloaded since the last call.
type DownloadCallback = Callable[[int], None]


@value_class(eq=False, kw_only=True)
class BackendPlan:
    """A `plan`, with what `execute_plan` needs to report and verify it.

    Each backend has a subclass that adds what it needs to apply the plan.
    """

    plan: Plan
    python_executable: str  # Of the target environment, which may not exist yet.
    is_dry_run: bool
    lock: Lock | None = None  # Set if the plan comes from a lock.
    forced_backends: Sequence[str]  # The values of --backend.
    project_names: Collection[str]  # The PyPI names of the packages that are subject to checks.
    cpu_projects: Sequence[str] = ()  # Those for which the resolver selected a CPU build.
    has_python: bool = True  # A conda environment need not have one.


class Backend[P: BackendPlan](Protocol):
    """A package manager, bound to the machine, the options and the target of one command.

    It is unrelated to the accelerator backends, such as "cuda", that --backend names.

    `resolve` and `plan_from_lock` return context managers, because the files of a plan may be in
    temporary directories. `execute_plan` calls the methods from `run_guards` on, in this order.
    """

    @property
    def wheel_index(self) -> WheelIndex: ...

    def pick(self, requirements: Sequence[str]) -> Plan:
        """Return the builds that satisfy `requirements`, and the commands that install them."""

    def create_lock_job(self, requirements: Sequence[str]) -> LockJob:
        """Return the job that resolves `requirements` into locks."""

    def resolve(self, requirements: Sequence[str], *, dry_run: bool) -> AbstractContextManager[P]:
        """Plan the changes that make the target satisfy `requirements`."""

    def plan_from_lock(
        self, lock_set: LockSet, *, exact: bool, dry_run: bool
    ) -> AbstractContextManager[P]:
        """Plan the changes that bring the target to the best lock of `lock_set`.

        With `exact`, the plan also removes the packages that are not in that lock.
        """

    def run_guards(self, backend_plan: P) -> None:
        """Raise an error if `backend_plan` must not or cannot be applied."""

    def download(self, backend_plan: P, on_download: DownloadCallback | None) -> Sequence[Path]:
        """Return the files that `apply` installs, without changing the target."""

    def refresh_plan(self, backend_plan: P) -> P | None:
        """Return a new plan if `download` has revealed more requirements, and otherwise None."""

    def apply(self, backend_plan: P, files: Sequence[Path]) -> Interpreter:
        """Change the target, and return its interpreter."""
