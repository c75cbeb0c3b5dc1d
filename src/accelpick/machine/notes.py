"""Notes for the user about a machine: what was hidden from detection, and what was assumed."""

from __future__ import annotations

from collections.abc import Iterator

from accelpick.machine.model import Machine

# The command-line flag that sets each field.
FLAG_BY_FIELD = {
    "os": "--platform",
    "arch": "--platform",
    "nvidia_driver": "--driver",
    "jetpack": "--jetpack",
    "cpu": "--cpu",
    "python": "--python-version",
}


def iter_machine_notes(machine: Machine) -> Iterator[str]:
    """Yield the notes of `machine`, and then one that lists its assumed values, if it has any."""
    yield from machine.remarks
    assumed_keys = [key for key in machine.assumed if key != "gpus"]
    if not assumed_keys:
        return
    note = "assumed " + ", ".join(f"{key} {getattr(machine, key)}" for key in assumed_keys)
    if flags := dict.fromkeys(FLAG_BY_FIELD[key] for key in assumed_keys if key in FLAG_BY_FIELD):
        note += f"; see {', '.join(flags)}"
    yield note
