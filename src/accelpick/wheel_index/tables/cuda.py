"""The type of cuda.toml. Keys that are versions or compute capabilities are strings."""

from typing import NotRequired, TypedDict

from accelpick.wheel_index.tables.formats import DottedVersion, Regex


class LibraryProvider(TypedDict):
    """The files of one CUDA library. `versions` has the number in their names by CUDA major."""

    library: str
    files: Regex
    versions: dict[str, str]
    dlopen: bool


class CudaLibraries(TypedDict):
    """The GPU vendors' shared libraries, and the wheels that provide them by CUDA major."""

    patterns: list[str]
    names_major: Regex
    own_major: dict[str, Regex]
    wheels: dict[str, dict[str, str]]
    loaders: dict[str, str]
    providers: list[LibraryProvider]


class TegraRules(TypedDict):
    """The Jetson GPUs, and the versions from which they run code for Arm servers."""

    capabilities: list[int]
    runs_server_code: dict[str, DottedVersion]
    server_jetpack: dict[str, DottedVersion]
    server_cuda: DottedVersion
    missing_libraries: dict[str, str]


class AnyMajorRules(TypedDict):
    """The projects whose name does not determine their CUDA major, despite its suffix."""

    projects: list[str]


class SideBySideRules(TypedDict):
    """The libraries of which two CUDA majors can be installed together."""

    first_major: int
    projects: list[str]


class CudaTable(TypedDict):
    """The contents of cuda.toml."""

    baseline: DottedVersion
    baseline_by_platform: NotRequired[dict[str, DottedVersion]]
    in_label: Regex
    native: dict[str, list[DottedVersion]]
    floor: dict[str, list[DottedVersion]]
    first_toolkit: dict[str, DottedVersion]
    last_toolkit: dict[str, DottedVersion]
    ptx_isa: dict[str, DottedVersion]
    libraries: CudaLibraries
    tegra: TegraRules
    major_by_name: dict[str, list[str]]
    any_major: AnyMajorRules
    side_by_side: SideBySideRules
