"""Merge several machines that share one environment into one `Machine`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelpick.errors import Refusal
from accelpick.machine.drivers import get_native_cuda_version
from accelpick.machine.model import ASSUMED_ORIGIN, Gpu, Machine
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.remedy import Change, ChangeKind

MAX_DISPLAYED_NAMES = 4


def format_machine_names(machines: Iterable[Machine]) -> str:
    """Return the names of `machines` as "a, b and c". A long list ends in a count."""
    names = [" ".join(machine.name.split()) or str(machine) for machine in machines]
    if len(names) > MAX_DISPLAYED_NAMES + 1:
        names[MAX_DISPLAYED_NAMES:] = [f"{len(names) - MAX_DISPLAYED_NAMES} more"]
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def add_machine_to_refusal(machine: Machine, refusal: Refusal) -> Refusal:
    """Return a copy of `refusal` whose message starts with the name of `machine`."""
    message = f"for {format_machine_names([machine])}, {refusal.message}"
    return refusal.with_message(message, refusal.hint)


def merge_machines(machines: Sequence[Machine], *, wheel_index: WheelIndex) -> Machine:
    """Return a machine with the oldest software of `machines`, and the union of their GPUs.

    The merged fields select the files to install. `check_compatibility` checks each of the
    `members` separately. Raise Refusal if `machines` differ in Python version or platform.
    """
    if len(machines) == 1:
        return machines[0]
    _require_same_python_and_platform(machines)
    gpu_counts: Counter[Gpu] = Counter()
    for machine in machines:
        gpu_counts |= Counter(machine.gpus)  # Keeps the larger count of each GPU.
    python_versions = [machine.python_full for machine in machines]
    merged = replace(
        _find_weakest_driver_machine(machines, wheel_index),
        libc=_find_oldest_version(machine.libc for machine in machines),
        libstdcxx=_find_oldest_version(machine.libstdcxx for machine in machines),
        os_version=_find_oldest_version(machine.os_version for machine in machines),
        python_full=_find_oldest_version(python_versions) if all(python_versions) else None,
        cpu=_get_common_value(machine.cpu for machine in machines),
        kernel=_get_common_value(machine.kernel for machine in machines),
        cuda_toolkit=_get_common_value(machine.cuda_toolkit for machine in machines),
        gpus=tuple(gpu_counts.elements()),
        notes={},
        name="",
        members=tuple(machines),
    )
    assumed_keys = [key for machine in machines for key in machine.assumed if getattr(merged, key)]
    return replace(merged, origins=dict.fromkeys(assumed_keys, ASSUMED_ORIGIN))


def _require_same_python_and_platform(machines: Sequence[Machine]) -> None:
    groups: dict[str, list[Machine]] = {}
    for machine in machines:
        label = f"Python {machine.python} on {machine.platform}"
        if machine.libc_family == "musl":
            label += " (musl)"
        groups.setdefault(label, []).append(machine)
    if len(groups) > 1:
        lines = [f"{format_machine_names(group)}: {label}" for label, group in groups.items()]
        refusal = Refusal("\n".join(["one environment cannot serve these machines", *lines]))
        raise refusal.with_proposals([(Change(ChangeKind.SEPARATE_LOCKS),)])


def _find_weakest_driver_machine(machines: Sequence[Machine], wheel_index: WheelIndex) -> Machine:
    """Return the machine with a broken NVIDIA driver, or else with the oldest one.

    A machine without an NVIDIA GPU is considered only if none of `machines` has one.
    """
    nvidia_machines = [machine for machine in machines if machine.get_backend_gpus("cuda")]
    return min(
        nvidia_machines or machines,
        key=lambda machine: (
            not machine.driver_error,
            get_native_cuda_version(machine, wheel_index=wheel_index),
        ),
    )


def _find_oldest_version(versions: Iterable[str | None]) -> str | None:
    """Return the oldest of `versions`, each of which may have a prefix, as in "glibc 2.28"."""
    return min(
        filter(None, versions),
        key=lambda version: parse_version_tuple(version.split()[-1]),
        default=None,
    )


def _get_common_value(values: Iterable[str | None]) -> str | None:
    """Return the value that all `values` are equal to, or None if they differ."""
    distinct_values = set(values)
    return distinct_values.pop() if len(distinct_values) == 1 else None
