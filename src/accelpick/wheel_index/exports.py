"""The symbols that each recorded release of a framework exports to its extensions."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property

from packaging.version import Version

from accelpick.models.symbols import SymbolSet, decode_checksums, decode_symbols, encode_symbols
from accelpick.models.wheel_scan import WheelScan
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.records import REFERENCE_PLATFORM
lazy from accelpick.wheel_index.tables.generated import ExportsDocument, PlatformExportsRecord


class RecordedExports:
    """The exports of a framework's releases on one platform."""

    def __init__(self, record: PlatformExportsRecord) -> None:
        self._record = record
        # The recorded hashes of each release, in the order of the bits in a mask.
        self.releases = {Version(text): hashes for text, hashes in record["releases"].items()}
        # Only the symbols that have been looked up. A table of all would take 0.1 s to build.
        self._mask_by_symbol: dict[int, int] = {}

    @cached_property
    def _symbols_by_mask(self) -> dict[int, Sequence[int]]:
        groups = self._record["symbols"].items()
        return {int(mask, 16): decode_checksums(text) for mask, text in groups}

    def find_exporting_releases(self, symbols: SymbolSet) -> set[Version]:
        """Return the releases that export all of `symbols`."""
        if new_symbols := symbols - self._mask_by_symbol.keys():
            masks = dict.fromkeys(new_symbols, 0)
            for mask, group in self._symbols_by_mask.items():
                masks |= dict.fromkeys(new_symbols.intersection(group), mask)
            self._mask_by_symbol |= masks
        mask = -1
        for symbol in symbols:
            mask &= self._mask_by_symbol[symbol]
        return {release for bit, release in enumerate(self.releases) if mask >> bit & 1}

    def get_symbols(self, release: Version) -> SymbolSet:
        """Return what the recorded `release` exports."""
        bit = list(self.releases).index(release)
        groups = (group for mask, group in self._symbols_by_mask.items() if mask >> bit & 1)
        return frozenset().union(*groups)


@cache_per_instance
def get_recorded_exports(wheel_index: WheelIndex, name: str, platform: str) -> RecordedExports:
    """Return the exports of the framework `name`. An overlay's file replaces the bundled one."""
    for path in reversed(wheel_index.find_files(f"exports/{name}.json")):
        document: ExportsDocument = json.loads(path.read_bytes())
        if platform in document["platforms"]:
            return RecordedExports(document["platforms"][platform])
    return RecordedExports({"releases": {}, "symbols": {}})


def create_exports_record(
    hashes: Mapping[Version, str], exports: Mapping[Version, SymbolSet]
) -> PlatformExportsRecord:
    """Return the record of `exports`, which stores each symbol once."""
    mask_by_symbol: dict[int, int] = {}
    for bit, release in enumerate(hashes):
        for symbol in exports[release]:
            mask_by_symbol[symbol] = mask_by_symbol.get(symbol, 0) | 1 << bit
    symbols_by_mask: dict[int, list[int]] = {}
    for symbol, mask in mask_by_symbol.items():
        symbols_by_mask.setdefault(mask, []).append(symbol)
    return {
        "releases": {str(release): text for release, text in hashes.items()},
        "symbols": {
            f"{mask:x}": encode_symbols(symbols_by_mask[mask]) for mask in sorted(symbols_by_mask)
        },
    }


def find_exporting_releases(
    wheel_index: WheelIndex, name: str, platform: str, symbols: SymbolSet
) -> set[Version]:
    """Return the recorded releases of the framework `name` that export `symbols` on `platform`."""
    releases = get_recorded_exports(wheel_index, name, platform).find_exporting_releases(symbols)
    if platform.startswith("linux") and platform != REFERENCE_PLATFORM:
        # PyPI's wheel may lack the GPU libraries here. The vendor's have the same names.
        reference = get_recorded_exports(wheel_index, name, REFERENCE_PLATFORM)
        releases |= reference.find_exporting_releases(symbols)
    return releases


def has_recorded_exports(
    wheel_index: WheelIndex, name: str, platform: str, release: Version, scan: WheelScan
) -> bool:
    """Return True if `release` of `name` is recorded to export the symbols that `scan` imports."""
    return all(
        any(
            release in find_exporting_releases(wheel_index, name, platform, symbols)
            for symbols in map(decode_symbols, alternatives)
        )
        for alternatives in scan.framework_symbols
    )
