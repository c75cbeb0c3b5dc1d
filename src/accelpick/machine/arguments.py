"""The `machine` argument of the library's functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelpick.errors import InputError
from accelpick.machine.describe import Description, format_selector_hint
from accelpick.machine.model import Machine

type MachineArgument = Machine | Description | Sequence[Machine | Description] | None


def normalize_machine_argument(argument: MachineArgument) -> list[Machine | Description]:
    """Return `argument` as a list that is not empty. An empty `Description` is this host."""
    if argument is None or isinstance(argument, (Machine, Description)):
        return [argument or Description()]
    return list(argument) or [Description()]


def is_default_machine(argument: MachineArgument) -> bool:
    """Return True if `argument` is this host, without any override."""
    return normalize_machine_argument(argument) == [Description()]


def has_explicit_hardware(argument: MachineArgument) -> bool:
    """Return True if `argument` describes hardware, as opposed to a detail of this host."""
    return any(
        isinstance(item, Machine)
        or item.file
        or item.values
        or item.gpus
        or item.platform
        or item.jetpack
        for item in normalize_machine_argument(argument)
    )


def select_single_machine(machines: Sequence[Machine], source: str | None) -> Machine:
    """Return the only one of `machines`, or the only one with a GPU. They are listed in `source`.

    Raise InputError if there is no such machine.
    """
    if len(machines) == 1:
        return machines[0]
    gpu_machines = [machine for machine in machines if machine.gpus]
    if len(gpu_machines) == 1:
        (selected,) = gpu_machines
        other_names = ", ".join(machine.name for machine in machines if machine is not selected)
        note = f"this is {selected.name}; the nodes without a GPU ({other_names}) are left out"
        lines = [*selected.notes.get("gpus", "").splitlines(), note]
        return replace(selected, notes={**selected.notes, "gpus": "\n".join(lines)})
    lines = [f"the listing has {len(machines)} kinds of node, but this command takes one machine"]
    lines += [f"{machine.name}: {machine}" for machine in machines]
    example = (gpu_machines or machines)[0]
    raise InputError("\n".join(lines), format_selector_hint(source, example.name))


def assign_unique_names(machines: Iterable[Machine]) -> list[Machine]:
    """Return `machines` without duplicates, sorted by name, and numbered where names repeat."""
    # Machines that differ only in their names are equal, so the name is part of the key.
    distinct = dict.fromkeys((machine.name, machine) for machine in machines)
    name_counts: Counter[str] = Counter()
    renamed = []
    for name, machine in sorted(distinct, key=lambda key: (key[0], repr(key[1]))):
        name_counts[name] += 1
        if name and name_counts[name] == 1:
            renamed.append(machine)
        else:
            renamed.append(replace(machine, name=f"{name or 'machine'}-{name_counts[name]}"))
    return renamed
