"""Scanning the wheels of a wheelhouse as `sync` will, before they are carried to its machine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from accelpick.index.client import Repository
from accelpick.installation.lock_scans import LockScanChecker
from accelpick.lockfile.cpu_overrides import apply_cpu_overrides
from accelpick.lockfile.model import Lock
from accelpick.machine.model import Machine
from accelpick.planning.plan import Package, Plan


def scan_locked_packages(
    packages: Sequence[Package],
    lock: Lock,
    lock_path: Path,
    machine: Machine,
    backends: Sequence[str],
    repository: Repository,
) -> Sequence[str]:
    """Return the notes that `sync` would have on `packages` for `machine`, or raise its refusal.

    The scans are cached, so locking again takes them into account.
    """
    lock = apply_cpu_overrides(lock, backends, machine)
    plan = Plan(
        machine=machine,
        picks=(),
        lines=(),
        find_links=(),
        env={},
        build_env={},
        rebuilt={},
        rejected=(),
        notes=(),
        no_deps=True,
        packages=list(packages),
        remove=(),
        lock=str(lock_path),
    )
    plan = LockScanChecker(plan, lock, backends, {}, repository).apply_known_scans()
    scanned_plan = LockScanChecker(plan, lock, backends, {}, repository).scan_downloaded_wheels()
    return (scanned_plan or plan).notes
