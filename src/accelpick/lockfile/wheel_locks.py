"""Resolving requirements into locks of wheels."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.config.inputs import Inputs
from accelpick.errors import InputError
from accelpick.index.client import Repository
from accelpick.lockfile.builder import build_locks
from accelpick.lockfile.job import LockSolution, SolvedLock
from accelpick.lockfile.preferences import LockPreferences
from accelpick.lockfile.source_builds import BuildDependencyResolver
from accelpick.machine.model import Machine
from accelpick.planning.plan_builder import build_plan
from accelpick.resolution.multi_machine import find_version_differences, resolve_for_machines


def solve_wheel_locks(
    inputs: Inputs,
    machines: Sequence[Machine],
    repository: Repository,
    preferences: LockPreferences,
) -> LockSolution:
    """Return a lock for each distinct resolution of `inputs` on `machines`."""
    inputs = preferences.apply_to_inputs(inputs, repository)
    groups = resolve_for_machines(inputs, machines, repository, preferences.get_pins)
    build_resolver = BuildDependencyResolver(repository, preferences.build_pins)
    locks = build_locks(groups, repository, build_resolver)
    notes = []
    for name, differing_groups in find_version_differences(groups).items():
        versions = sorted({group.candidates[name].version for group in differing_groups})
        notes.append(f"{name} differs between the locks: {', '.join(map(str, versions))}")
    locked_names: set[str | None] = set()
    for lock, result in locks:
        locked_names.update(entry.name for entry in lock.entries)
        locked_names.update(*lock.build_requires.values(), result.solution.substitutes)
    for upgrade in preferences.upgrades:
        if upgrade.name not in locked_names:
            raise InputError(f"there is no {upgrade.name} in the lock to upgrade")
    return LockSolution([SolvedLock(lock, build_plan(result)) for lock, result in locks], notes)
