"""Selecting the machines to lock for, when a lock may exist already."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from accelpick.errors import Refusal
from accelpick.lockfile.model import Lock
from accelpick.machine.arguments import (
    MachineArgument,
    has_explicit_hardware,
    normalize_machine_argument,
)
from accelpick.machine.describe import Description
from accelpick.value_classes import value_class


@value_class
class MachineSelection:
    """The machines to lock for, and where they come from."""

    machines: MachineArgument
    # The lock records this, to follow later changes of the settings.
    is_from_settings: bool = False
    is_from_lock: bool = False


def select_lock_machines(
    requested: MachineArgument,
    configured: MachineArgument,
    previous_locks: Mapping[Path, Lock],
    *,
    retarget: bool,
) -> MachineSelection:
    """Choose between the `requested` machines, the `configured` ones and those of `previous_locks`.

    A lock may be updated on a laptop or a CI runner, so this host is the last resort.
    """
    if has_explicit_hardware(requested):
        return MachineSelection(requested)
    first_lock = next(iter(previous_locks.values()), None)
    follows_settings = bool(first_lock and first_lock.request.has_machines_from_settings)
    if has_explicit_hardware(configured) and (follows_settings or not first_lock):
        return MachineSelection(configured, is_from_settings=True)
    if not first_lock:
        return MachineSelection(configured or requested)
    if retarget:
        return MachineSelection(requested)
    expected_count = first_lock.request.directory_lock_count
    if expected_count > len(previous_locks):
        message = f"{len(previous_locks)} of the directory's {expected_count} locks are left"
        raise Refusal(message, "restore the others, or name the machines again", "stale-lock")
    overrides = normalize_machine_argument(requested)[0]
    assert isinstance(overrides, Description)
    descriptions = [
        replace(overrides, values=machine.to_json(), name=machine.name)
        for lock in previous_locks.values()
        for machine in lock.machines
    ]
    return MachineSelection(descriptions, is_from_settings=follows_settings, is_from_lock=True)
