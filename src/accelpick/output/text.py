"""Machines as human-readable text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from accelpick.machine.model import Gpu, Machine
from accelpick.machine.shared import format_machine_names


def format_columns(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yield `rows` with their columns aligned. A column that is empty in every row is omitted."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width]
        yield "   ".join(cells).rstrip()


def format_size(byte_count: int | None) -> str:
    """Return `byte_count` in decimal units, or an empty string if it is None."""
    if byte_count is None:
        return ""
    if byte_count >= 1e9:
        return f"{byte_count / 1e9:.1f} GB"
    if byte_count >= 1e6:
        return f"{byte_count / 1e6:.1f} MB"
    return f"{byte_count / 1e3:.1f} kB"


def format_machine_fields(machine: Machine) -> list[tuple[str, str, str]]:
    """Return a row for each field of `machine`, with its value and origin."""
    rows = []
    for key, value in machine.to_json().items():
        origin = machine.origins.get(key, "")
        if key == "gpus":
            descriptions = [_describe_gpu(gpu) for gpu in machine.gpus] or ["none"]
            rows += [("gpu", description, origin) for description in descriptions]
        elif key not in ("schema", "origins", "notes"):
            rows.append((key, "yes" if value is True else value, origin))
    return rows


def _describe_gpu(gpu: Gpu) -> str:
    description = str(gpu)
    if gpu.integrated:
        description += ", integrated"
    if gpu.error:
        description += f": {gpu.error}"
    return description


def format_machine_rows(machines: Iterable[Machine]) -> list[tuple[str, str]]:
    """Return the names and the description of each group of `machines` that are alike."""
    groups: dict[str, list[Machine]] = {}
    for machine in machines:
        groups.setdefault(str(machine), []).append(machine)
    return [
        (format_machine_names(group) if group[0].name else "", description)
        for description, group in groups.items()
    ]


def format_machines(machines: Iterable[Machine]) -> Iterator[str]:
    """Yield the aligned rows of `format_machine_rows`."""
    return format_columns(format_machine_rows(machines))
