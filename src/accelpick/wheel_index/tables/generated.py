"""The type of a file in `generated/`."""

from typing import NotRequired, TypedDict

from accelpick.wheel_index.tables.formats import (
    CudaTargets,
    DottedVersion,
    EncodedSymbols,
    GfxTargets,
    IsoDate,
    PythonTags,
)


class BinaryInfoRecord(TypedDict, total=False):
    """A serialized `BinaryInfo`."""

    label: str
    sass: CudaTargets
    ptx: CudaTargets
    gfx: GfxTargets
    ptx_isa: DottedVersion
    cuda: DottedVersion
    rocm: DottedVersion
    glibc: DottedVersion
    libraries: str


class ScanRecord(TypedDict, total=False):
    """The scan of a release for one platform. `of` is the fingerprint of the scanned wheels."""

    of: str
    found: list[BinaryInfoRecord]


class WheelScanRecord(TypedDict, total=False):
    """A serialized `WheelScan`. `sha256` has the first digits of each hash that it stands for."""

    of: str
    sha256: str
    code: list[BinaryInfoRecord]
    links: str
    dlopens: str
    framework: str
    glibc: DottedVersion
    libstdcxx: DottedVersion
    cpu: str
    numpy_1: bool
    emits_ptx: bool
    symbols: list[list[EncodedSymbols]]


class ReleaseRecord(TypedDict, total=False):
    """One release. `of` is the fingerprint of the inputs of every key but the scans."""

    of: str
    uploaded: str
    python: str
    yanked: bool
    wheels: dict[str, PythonTags]
    late: dict[str, str]
    sdist: list[str]
    requires: dict[str, list[str]]
    extras: list[str]
    code: dict[str, ScanRecord]
    scans: dict[str, WheelScanRecord]


class PlatformExportsRecord(TypedDict):
    """The symbols of a framework on one platform.

    `releases` has the first digits of the hashes of each release's wheels. A key of `symbols` is a
    hexadecimal mask, in which bit N is set if release N exports the symbols.
    """

    releases: dict[str, str]
    symbols: dict[str, EncodedSymbols]


class ExportsDocument(TypedDict):
    """One file in `exports/`."""

    platforms: dict[str, PlatformExportsRecord]


class RecordsDocument(TypedDict):
    """One file in `generated/`. An overlay removes a release by setting it to null."""

    date: NotRequired[IsoDate]
    releases: dict[str, ReleaseRecord | None]
