"""accelpick's own locks, which are judged as `sync` judges them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from packaging.version import Version

from accelpick.checking.report import CheckFinding, UncheckedPackage
from accelpick.checking.selection import LockedPackage, Selection
from accelpick.checking.unknown_driver import apply_required_driver
from accelpick.compatibility import messages
from accelpick.config.options import Sources
from accelpick.lockfile.compatibility import (
    LockCompatibilityResult,
    check_lock_compatibility,
    get_distance_key,
    sort_lock_names,
)
from accelpick.lockfile.lock_set import LockSet
from accelpick.lockfile.model import Lock
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_minimum_system_version


def select_own_lock(
    lock_set: LockSet, machine: Machine, backends: Sequence[str], *, is_python_fixed: bool
) -> tuple[str, Machine, LockCompatibilityResult]:
    """Return the best or else the closest lock, `machine` with its Python, and their result."""
    ranked = []
    for name in sort_lock_names(lock_set.locks):
        lock = lock_set.locks[name]
        python = lock.machine_requirements.python
        variant = machine
        if machine.python != python and not is_python_fixed:
            variant = machine.with_python(python, None, name)
        ranked.append((name, variant, check_lock_compatibility(lock, variant, backends)))
    return min(ranked, key=lambda item: (get_distance_key(item[2]), item[2].rank))


def with_lock_driver(
    machine: Machine, select_lock: Callable[[Machine], tuple[str, Machine, LockCompatibilityResult]]
) -> tuple[Machine, list[UncheckedPackage]]:
    """Return `machine` with the driver that its closest lock needs, unless one is stated."""
    return apply_required_driver(
        machine,
        lambda other: [
            (item.incompatibility, next(iter(item.packages.items()), ("the lock", None)))
            for item in select_lock(other)[2].incompatibilities
        ],
    )


def list_lock_findings(result: LockCompatibilityResult) -> list[CheckFinding]:
    """Return a finding for each incompatibility in `result`."""
    findings = []
    for item in result.incompatibilities:
        name, version = next(iter(item.packages.items()), (None, None))
        cause = messages.get_incompatibility_cause(item.incompatibility)
        findings.append(CheckFinding(name, version, cause, f"the lock {item.message}"))
    return findings


def convert_own_lock(lock: Lock) -> Selection:
    """Return the packages of `lock` as a selection."""
    packages = {
        entry.name: LockedPackage(
            entry.name,
            Version(entry.version) if entry.version else None,
            entry.files,
            entry.index_url,
            entry.url,
            dependencies=[
                other.name or "" for other in lock.entries if entry.name in other.required_by
            ],
        )
        for entry in lock.entries
        if entry.name
    }
    requirements = lock.machine_requirements
    versions = {
        str(group): group.build.glibc or group.build.macos for group in requirements.build_groups
    }
    versions["the lock"] = get_minimum_system_version(requirements.oldest_platform)
    return Selection(
        packages,
        sources=Sources(index_url=lock.index_url),
        conda_records=lock.conda_records,
        system_versions={name: version for name, version in versions.items() if version},
    )
