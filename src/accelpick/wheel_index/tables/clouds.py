"""The type of clouds.toml."""

from typing import TypedDict

from accelpick.wheel_index.tables.formats import Regex


class InstanceTypeRow(TypedDict, total=False):
    """Instance types with GPUs (`name`, `gpu` and `sizes`), or without (`pattern`)."""

    name: str
    gpu: str
    sizes: dict[str, str]
    pattern: Regex
    arch: str


type CloudsTable = dict[str, list[InstanceTypeRow]]
