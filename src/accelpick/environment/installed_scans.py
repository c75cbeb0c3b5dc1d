"""Scans of installed packages."""

from __future__ import annotations

from collections.abc import Iterable

from accelpick import limits
from accelpick.index.any_platform_wheels import (
    filter_platform_members,
    has_library_filename,
    is_any_platform_tag,
)
from accelpick.machine.tags import is_scannable_tag
from accelpick.models.wheel_scan import WheelScan
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.binaries.members import list_directory_members
lazy from accelpick.binaries.wheel_scanner import scan_framework_exports, scan_package
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.models.symbols import SymbolSet


def get_installed_scan(
    distribution: InstalledDistribution, platform: str, wheel_index: WheelIndex
) -> WheelScan | None:
    """Return what the binaries of `distribution` require on `platform`, an OS-ARCH.

    The result is None if it is pure, ordinary or unreadable, or if build rules describe it.
    """
    name = distribution.name
    if not wheel_index.is_scanned_project(name) or wheel_index.is_ordinary_project(name):
        return None
    if not (any(map(is_scannable_tag, distribution.tags)) or _has_untagged_library(distribution)):
        return None
    if scan := find_recorded_scan(distribution, wheel_index):
        return scan
    if distribution.metadata.mentions_gpu is False and not _has_large_file(distribution):
        return None
    return scan_installed_files(distribution, platform, wheel_index)


def find_recorded_scan(
    distribution: InstalledDistribution, wheel_index: WheelIndex
) -> WheelScan | None:
    """Return the scan that `wheel_index` has for the wheel of `distribution`, if any."""
    if distribution.name not in wheel_index.projects or distribution.direct_url:
        return None
    tags = filter(is_scannable_tag, distribution.tags)
    platform_tag = ".".join(dict.fromkeys(tag.rpartition("-")[2] for tag in tags))
    records = wheel_index.get_release_records(distribution.name)
    return records.get_wheel_scan(distribution.version, platform_tag)


def _has_untagged_library(distribution: InstalledDistribution) -> bool:
    """Return True if `distribution` has a library, although it is tagged for any platform."""
    paths = (row[0] for row in distribution.iter_record_rows() if row)
    return any(map(is_any_platform_tag, distribution.tags)) and has_library_filename(paths)


def _has_large_file(distribution: InstalledDistribution) -> bool:
    sizes = (row[2] for row in distribution.iter_record_rows() if len(row) == 3)
    return any(size.isdigit() and int(size) > limits.MAX_ORDINARY_WHEEL_SIZE for size in sizes)


def scan_installed_files(
    distribution: InstalledDistribution,
    platform: str,
    wheel_index: WheelIndex,
    paths: Iterable[str] | None = None,
) -> WheelScan | None:
    """Return the scan of `distribution`, or of only its `paths`, or None if it is unreadable."""
    try:
        if paths is None:
            members = distribution.list_members()
        else:
            members = list_directory_members(distribution.metadata_path.parent, paths)
        if any(map(is_any_platform_tag, distribution.tags)):
            members = filter_platform_members(members, platform)
        return scan_package(members, distribution.name, wheel_index)
    except InvalidBinaryError, OSError:
        return None


def read_installed_exports(
    distribution: InstalledDistribution, wheel_index: WheelIndex
) -> SymbolSet:
    """Return the symbols that the installed framework exports, or none if they are unreadable."""
    patterns = wheel_index.symbol_patterns[distribution.name]
    try:
        return scan_framework_exports(distribution.list_members(), patterns)
    except InvalidBinaryError, OSError:
        return frozenset()
