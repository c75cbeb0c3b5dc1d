"""The type of libraries.toml."""

from typing import NotRequired, TypedDict

from accelpick.wheel_index.tables.formats import BackendName, CondaName


class PackageManager(TypedDict):
    """The install command of an OS package manager, and the distributions that have it."""

    command: str
    systems: list[str]
    os: NotRequired[str]
    libc: NotRequired[str]
    capability: NotRequired[str]
    search: NotRequired[str]
    archs: NotRequired[dict[str, str]]


class SystemLibrary(TypedDict):
    """Shared libraries that the operating system provides, and how to install them."""

    files: list[str]
    packages: NotRequired[dict[str, str]]
    packages_by_file: NotRequired[dict[str, dict[str, str]]]
    advice: NotRequired[str]
    conda: NotRequired[list[CondaName]]
    wheels: NotRequired[list[str]]
    driver: NotRequired[BackendName]
    preinstalled: NotRequired[bool]
    dependants: NotRequired[list[str]]
    outdated: NotRequired[str]


class WheelLibrary(TypedDict):
    """Shared libraries, and the requirement that provides them for each CUDA major."""

    files: list[str]
    requirements: dict[str, str]


class LibrariesTable(TypedDict):
    """The contents of libraries.toml."""

    conda_channel: str
    managers: dict[str, PackageManager]
    library: list[SystemLibrary]
    wheel: list[WheelLibrary]
