"""Scans of the wheels that the wheel index does not record. Each is made once, and is cached."""

from __future__ import annotations

import functools
import json
import math
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelpick.index.any_platform_wheels import filter_platform_members, is_any_platform_tag
from accelpick.index.binary_info_cache import BinaryInfoCache
from accelpick.index.cache import Cache, hash_text
from accelpick.index.downloads import ProgressCallback
from accelpick.models.release import DistributionFile
from accelpick.models.wheel_scan import WheelScan
from accelpick.progress import report_activity, set_activity_detail
from accelpick.redaction import strip_credentials
from accelpick.urls import get_local_path, get_url_origin
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.binaries.wheel_contents import ArchivedWheel, WheelContents, open_wheel
lazy from accelpick.binaries.wheel_scanner import scan_framework_exports, scan_package
lazy from accelpick.models.symbols import SymbolSet, decode_symbols, encode_symbols

WHEEL_SCANNER_VERSION = 1  # Increment this when a scan of the same wheel would give another result.


def compute_scanner_fingerprint(name: str, wheel_index: WheelIndex) -> str:
    """Return a digest that changes whenever a scan of a wheel of `name` could change."""
    project = wheel_index.projects.get(name)
    inputs = [WHEEL_SCANNER_VERSION, project and project.scan_rule, wheel_index.symbol_patterns]
    return hash_text(json.dumps(inputs, sort_keys=True))[:8]


class WheelScanCache:
    """Scans wheels, and stores the results in memory and on disk. Any thread may call it.

    The methods that scan raise InvalidBinaryError, NetworkError or RangeRequestUnsupportedError.
    `platform` is the OS-ARCH whose libraries count in a wheel that is tagged for any platform.
    """

    def __init__(
        self,
        cache: Cache,
        binary_info_cache: BinaryInfoCache,
        fetch_wheel: Callable[[DistributionFile, Collection[str], ProgressCallback | None], Path],
        wheel_index: WheelIndex,
        *,
        refresh: bool = False,
    ) -> None:
        self._refresh = refresh
        self._cache = cache
        self._binary_info_cache = binary_info_cache
        self._fetch_wheel = fetch_wheel
        self._wheel_index = wheel_index
        self._get_fingerprint = functools.cache(
            lambda name: compute_scanner_fingerprint(name, wheel_index)
        )
        # By kind and URL. None stands for an entry that is not on disk.
        self._entries: dict[tuple[str, str], Any] = {}
        # The entries that this run has written, including those that were only prefetched.
        self._new_entries: dict[tuple[str, str], Any] = {}
        # By URL. A second thread waits for the scan that is in progress.
        self._scan_locks: dict[str, threading.Lock] = {}
        # By URL, why a resolution could not scan a wheel.
        self.failures: dict[str, str] = {}
        # By project, the size of each wheel that a resolution has scanned in this run.
        self.scanned_sizes: dict[str, list[int]] = {}

    def find_scan(self, name: str, file: DistributionFile, platform: str) -> WheelScan | None:
        """Return the scan of `file`, a wheel of `name`, if it has been made. Nothing is fetched."""
        entry = self._read_entry(_get_scan_kind(file, platform), name, file)
        return None if entry is None else WheelScan.from_json(entry["value"])

    def find_exports(self, name: str, file: DistributionFile) -> SymbolSet | None:
        """Return the exports of `file`, a wheel of the framework `name`, if they have been read."""
        entry = self._read_entry("exports", name, file)
        return None if entry is None else decode_symbols(entry["value"])

    def scan_wheel(
        self,
        name: str,
        file: DistributionFile,
        platform: str,
        *,
        download: bool = False,
        max_download_size: float = math.inf,
    ) -> WheelScan:
        """Return the scan of `file`, a wheel of `name`.

        With `download`, the whole wheel is fetched, so that installing it transfers nothing more.
        Otherwise that happens only if its server does not support Range.
        """
        entry = self._get_or_create_scan_entry(name, file, platform, download, max_download_size)
        self._entries[_get_scan_kind(file, platform), file.url] = entry
        return WheelScan.from_json(entry["value"])

    def prefetch_scan(self, name: str, file: DistributionFile, platform: str) -> None:
        """Scan `file` by Range requests, so that a later `scan_wheel` returns at once.

        `find_scan` omits the result until then. Otherwise, the timing of a thread would decide
        which candidates have a scan, and which scans count against the limits.
        """
        self._get_or_create_scan_entry(name, file, platform, download=False, max_download_size=0)

    def _get_or_create_scan_entry(
        self,
        name: str,
        file: DistributionFile,
        platform: str,
        download: bool,
        max_download_size: float,
    ) -> Any:
        kind = _get_scan_kind(file, platform)
        with self._scan_locks.setdefault(file.url, threading.Lock()):
            entry = self._read_entry(kind, name, file) or self._new_entries.get((kind, file.url))
            if entry:
                return entry
            with self._open_wheel(file, download, max_download_size) as contents:
                members = contents.list_members()
                if is_any_platform_tag(file.tag):
                    members = filter_platform_members(members, platform)
                scan = scan_package(members, name, self._wheel_index, _report_scanned_fraction)
                return self._write_entry(kind, name, file, contents, scan.to_json())

    def scan_exports(
        self,
        name: str,
        file: DistributionFile,
        *,
        download: bool = False,
        max_download_size: float = math.inf,
    ) -> SymbolSet:
        """Return the exports of `file`, a wheel of the framework `name`."""
        if (symbols := self.find_exports(name, file)) is not None:
            return symbols
        with self._open_wheel(file, download, max_download_size) as contents:
            members = contents.list_members()
            symbols = scan_framework_exports(members, self._wheel_index.symbol_patterns[name])
            entry = self._write_entry("exports", name, file, contents, encode_symbols(symbols))
        self._entries["exports", file.url] = entry
        return symbols

    def discard_stale_entries(self, name: str, file: DistributionFile, platform: str) -> bool:
        """Delete the scans of other content than the downloaded `file`. Return True if any existed.

        A Range request cannot verify a hash, and a file without one can be replaced.
        """
        has_stale_entry = False
        for kind in (_get_scan_kind(file, platform), "exports"):
            if entry := self._read_entry(kind, name, file):
                with open_wheel(self._fetch_wheel(file, (), None)) as contents:
                    if entry["directory"] == contents.get_directory_digest():
                        continue
                has_stale_entry = True
                self._entries[kind, file.url] = None
                self._new_entries.pop((kind, file.url), None)
                if key := self._get_disk_key(kind, name, file):
                    self._cache.delete_entry("scans", key)
        return has_stale_entry

    @contextmanager
    def _open_wheel(
        self, file: DistributionFile, download: bool, max_download_size: float
    ) -> Iterator[WheelContents]:
        if download:
            with report_activity(f"Downloading {file.filename}") as activity:
                activity.add_total_bytes(file.size or 0)
                path = self._fetch_wheel(file, (), activity.add_completed_bytes)
        size = f" ({file.size / 1e6:.0f} MB)" if file.size and file.size >= 1e6 else ""
        release = " ".join(file.filename.split("-")[:2])
        with report_activity(f"Scanning {release}{size}"):
            if download:
                with open_wheel(path) as contents:
                    yield contents
            else:
                with self._binary_info_cache.open_archive(file, max_download_size) as archive:
                    yield ArchivedWheel(archive)

    def _get_disk_key(self, kind: str, name: str, file: DistributionFile) -> str | None:
        """Return the key of the entry for `file`, or None if it cannot be identified."""
        if file.sha256:
            # The hash is only the server's claim, so one origin's scan must not serve another.
            identity = f"{get_url_origin(file.url)} {file.sha256}"
        elif path := get_local_path(file.url):
            try:
                status = path.stat()
            except OSError:
                return None
            identity = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        else:
            identity = strip_credentials(file.url)
        return f"{kind} {identity} {self._get_fingerprint(name)}"

    def _read_entry(self, kind: str, name: str, file: DistributionFile) -> Any:
        if (kind, file.url) not in self._entries:
            key = self._get_disk_key(kind, name, file)
            entry = self._cache.read_entry("scans", key) if key else None
            if entry and self._is_possibly_replaced(file, entry["size"]):
                entry = None
            self._entries.setdefault((kind, file.url), entry)  # Another thread may have scanned it.
        return self._entries[kind, file.url]

    def _is_possibly_replaced(self, file: DistributionFile, scanned_size: int | None) -> bool:
        """Return True if only its URL identifies `file`, and its scan should not be trusted."""
        if file.sha256 or get_local_path(file.url):
            return False
        return self._refresh or bool(file.size and scanned_size and file.size != scanned_size)

    def _write_entry(
        self, kind: str, name: str, file: DistributionFile, contents: WheelContents, value: object
    ) -> dict[str, Any]:
        entry = {"size": file.size, "directory": contents.get_directory_digest(), "value": value}
        self._new_entries[kind, file.url] = entry
        if key := self._get_disk_key(kind, name, file):
            self._cache.write_entry("scans", key, entry)
        return entry


def _get_scan_kind(file: DistributionFile, platform: str) -> str:
    return f"wheel {platform}" if is_any_platform_tag(file.tag) else "wheel"


def _report_scanned_fraction(fraction: float) -> None:
    set_activity_detail(f"{fraction:.0%}")
