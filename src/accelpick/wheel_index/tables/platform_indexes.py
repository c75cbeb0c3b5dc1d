"""The type of `platform_indexes.toml`."""

from typing import Required, TypedDict

from accelpick.wheel_index.tables.formats import Regex


class PlatformIndexTable(TypedDict, total=False):
    """The keys from which a `PlatformIndex` is created."""

    url: Required[str]
    root: Required[str]
    on: Required[str]
    tag: Required[str]
    projects: Required[list[str]]
    dependencies: list[str]
    third_party: str
    cpu: str
    cpu_advice: dict[str, str]
    rebuild_suffix: Regex
    upstream_path: str
    releases: dict[str, dict[str, str]]
    paths: dict[str, str]


class PlatformIndexesTable(TypedDict, total=False):
    """The indexes that serve several families on one platform."""

    indexes: dict[str, PlatformIndexTable]
