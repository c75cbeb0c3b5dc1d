"""Loading a lock or a directory of locks, and selecting the one to install."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelpick import guards
from accelpick.errors import InputError
from accelpick.lockfile import store
from accelpick.lockfile.compatibility import LockCompatibilityResult, is_only_gpu_lock, select_lock
from accelpick.lockfile.model import Lock
from accelpick.lockfile.update_command import format_update_command
from accelpick.machine.model import Machine
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.wheel_index.model import WheelIndex


@dataclass(frozen=True, eq=False)
class SelectedLock:
    """The lock of a `LockSet` that suits a machine best."""

    name: str  # Its path.
    lock: Lock
    compatibility: LockCompatibilityResult
    lock_set: LockSet

    def require_gpu_builds_preserved(
        self,
        replaced_builds: Iterable[guards.ReplacedGpuBuild],
        machine: Machine,
        forced_backends: Sequence[str],
    ) -> None:
        """Apply the login-node guard, unless the user selected this lock by naming its file."""
        if self.lock_set.is_directory:
            selector = BackendSelector(machine, forced_backends, wheel_index=self.lock.wheel_index)
            guards.require_gpu_builds_preserved(
                replaced_builds,
                has_visible_gpu=bool(machine.gpus),
                serves_gpu_nodes=is_only_gpu_lock(self.lock, self.lock_set.locks),
                is_family_forced=selector.is_forced,
            )


@dataclass(frozen=True, eq=False)
class LockSet:
    """One or more locks of the same requirements, by path."""

    locks: Mapping[str, Lock]
    is_directory: bool

    def select_lock(
        self, machine: Machine, forced_backends: Sequence[str], python: str | None = None
    ) -> SelectedLock:
        """Return the best lock for `machine`. If some locks are for `python`, only they compete."""
        preferred_locks = {
            name: lock
            for name, lock in self.locks.items()
            if lock.machine_requirements.python == python
        }
        name, compatibility = select_lock(preferred_locks or self.locks, machine, forced_backends)
        return SelectedLock(name, self.locks[name], compatibility, self)


def load_lock_set(path: Path, *, wheel_index: WheelIndex) -> LockSet:
    """Read and validate the lock at `path`, or the locks in that directory."""
    locks = store.read_locks(path, wheel_index=wheel_index)
    if not locks:
        raise InputError(f"there is no lock in {path}", "`accelpick lock -o DIR` writes them")
    _require_same_requirements(locks)
    path_by_machine: dict[tuple[str, Machine], Path] = {}
    for lock_path, lock in locks.items():
        _require_unedited(lock, lock_path)
        for machine in lock.machines:
            other_path = path_by_machine.setdefault((machine.name, machine), lock_path)
            if locks[other_path].versions != lock.versions:
                message = f"{other_path} and {lock_path} are for the same machine, and differ"
                raise InputError(message, "name one of them, or move the other away")
    return LockSet({str(lock_path): lock for lock_path, lock in locks.items()}, path.is_dir())


def _require_same_requirements(locks: Mapping[Path, Lock]) -> None:
    first_path, first_lock = next(iter(locks.items()))
    for path, lock in locks.items():
        if not lock.request.has_same_requirements(first_lock.request):
            message = f"{first_path} and {path} lock different requirements"
            raise InputError(message, "name one of them")


def _require_unedited(lock: Lock, path: Path) -> None:
    """Reject a lock that lacks a hash, or whose pins were changed by hand.

    The requirements of a build are recorded for one version, and say nothing about another.
    """
    pins = set({entry.name: entry.version for entry in lock.entries}.items())
    pins |= {(record.name, record.version) for record in lock.conda_records}
    problems = [
        f"what it needs was recorded for {name} {version}, which it no longer pins"
        for group in lock.machine_requirements.build_groups
        for name, version in group.packages.items()
        if (name, version) not in pins
    ]
    problems += [
        f"{entry.name} has no hash"
        for entry in lock.entries
        if not (entry.hashes or entry.is_source_tree)
    ]
    problems += [f"{record.name} has no hash" for record in lock.conda_records if not record.digest]
    if problems:
        raise InputError(f"{path} was edited: {problems[0]}", format_update_command(lock, path))
