"""Look up cloud instance types, such as aws:g5.xlarge, in `wheel_index/clouds.toml`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
lazy from difflib import get_close_matches

from accelpick.errors import InputError
from accelpick.wheel_index.model import WheelIndex

_DEFAULT_ARCH = "x86_64"

# The rows of one cloud in clouds.toml, each of which describes a series of instance types.
type _SeriesRows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class _GpuInstanceType:
    """The hardware of an instance type that has GPUs."""

    arch: str
    gpu_name: str
    gpu_count: int


def resolve_instance_type(qualified_name: str, *, wheel_index: WheelIndex) -> dict[str, Any]:
    """Return the "arch" and "gpus" of a machine file for `qualified_name`, which is CLOUD:TYPE."""
    cloud, _, name = qualified_name.partition(":")
    cloud = cloud.lower()
    if cloud not in wheel_index.clouds:
        hint = f"the clouds are {', '.join(wheel_index.clouds)}"
        raise InputError(f"{qualified_name} is neither a file nor an instance type", hint)
    series_rows = wheel_index.clouds[cloud]
    if fields := _find_instance_fields(name, series_rows):
        return fields

    suggestions = get_close_matches(name.lower(), _index_gpu_instance_types(series_rows), 1)
    hints = [f"did you mean {cloud}:{suggestion}?" for suggestion in suggestions]
    hints.append("--gpu and --platform describe any machine")
    message = f"{name!r} is not an instance type of {cloud} that accelpick knows"
    raise InputError(message, "\n".join(hints))


def find_qualified_instance_type(name: str, wheel_index: WheelIndex) -> str | None:
    """Return CLOUD:`name` for the first cloud that has an instance type `name`, or None."""
    for cloud, series_rows in wheel_index.clouds.items():
        if _find_instance_fields(name, series_rows):
            return f"{cloud}:{name}"
    return None


def _find_instance_fields(name: str, series_rows: _SeriesRows) -> dict[str, Any] | None:
    """Return the machine-file fields of the instance type `name`, or None if it is unknown."""
    gpu_instance_types = _index_gpu_instance_types(series_rows)
    name = name.strip().lower()
    for spelling in (name, f"standard_{name}"):  # Azure's "Standard_" prefix is optional.
        if instance_type := gpu_instance_types.get(spelling):
            gpus = [{"name": instance_type.gpu_name}] * instance_type.gpu_count
            return {"arch": instance_type.arch, "gpus": gpus}
        for row in series_rows:
            if "pattern" in row and re.fullmatch(row["pattern"], spelling):  # It has no GPU.
                return {"arch": row.get("arch", _DEFAULT_ARCH)}
    return None


def _index_gpu_instance_types(series_rows: _SeriesRows) -> dict[str, _GpuInstanceType]:
    """Return the instance types that have GPUs, by lower-case name."""
    instance_types = {}
    for row in series_rows:
        arch = row.get("arch", _DEFAULT_ARCH)
        for gpu_count, sizes in row.get("sizes", {}).items():
            instance_type = _GpuInstanceType(arch, row["gpu"], int(gpu_count))
            for size in sizes.split():
                instance_types[row["name"].format(size).lower()] = instance_type
    return instance_types
