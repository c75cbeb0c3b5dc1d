"""Which driver a file is checked for, where the description of a machine states none.

The oldest likely driver makes a pick safe, but it is no evidence against a file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from accelpick.accelerators.incompatibility import DRIVER_VERSION_KINDS, Incompatibility
from accelpick.checking.report import UncheckedPackage
from accelpick.machine.model import Machine
from accelpick.strings import parse_version_tuple

# A build has one minimum for its machine code, one for its PTX, and one for its compiler.
_MAX_STEP_COUNT = 4


def find_required_driver[Subject](
    machine: Machine, list_faults: Callable[[Machine], Iterable[tuple[Incompatibility, Subject]]]
) -> tuple[str, Subject] | None:
    """Return the oldest driver without a fault of its version, and the subject that requires it.

    `list_faults` returns the incompatibilities on a machine, each with its subject. The result is
    None if the driver of `machine` is new enough.
    """
    limit = None
    for _ in range(_MAX_STEP_COUNT):
        limits = [
            (incompatibility.required_value, subject)
            for incompatibility, subject in list_faults(machine)
            if incompatibility.kind in DRIVER_VERSION_KINDS
        ]
        if not limits:
            break
        limit = max(limits, key=lambda item: parse_version_tuple(item[0]))
        machine = replace(machine, nvidia_driver=limit[0], cuda_driver=None)
    return limit


def apply_required_driver(
    machine: Machine,
    list_faults: Callable[[Machine], Iterable[tuple[Incompatibility, tuple[str, str | None]]]],
) -> tuple[Machine, list[UncheckedPackage]]:
    """Return `machine` with the driver that a file needs, if its own is only assumed.

    The subjects of `list_faults` are a name and a version. The one that needs it is unchecked.
    """
    if "nvidia_driver" not in machine.assumed:
        return machine, []
    limit = find_required_driver(machine, list_faults)
    if not limit:
        return machine, []
    driver, (name, version) = limit
    reason = f"it needs driver {driver} or later, which is assumed; --driver states the real one"
    return replace(machine, nvidia_driver=driver), [UncheckedPackage(name, version, reason)]
