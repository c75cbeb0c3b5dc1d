"""Scans of the binaries in wheels, for `index build` and for releases outside the wheel index."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
lazy from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelpick.index.cache import Cache, hash_text
from accelpick.index.downloads import Downloader
from accelpick.index.indexes import Indexes
from accelpick.machine.tags import get_tag_platform
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.release import DistributionFile, DistributionMetadata, parse_requirement
from accelpick.progress import report_activity
from accelpick.redaction import strip_credentials
from accelpick.urls import get_local_path, get_url_origin
from accelpick.wheel_index.model import Project
from accelpick.workers import SingleFlightCache
lazy from accelpick.binaries.members import Member, list_archive_members, open_local_archive
lazy from accelpick.binaries.scanner import scan_binaries
lazy from accelpick.index.lazy_wheel import RangeRequestUnsupportedError, open_remote_archive
lazy from accelpick.network.session import HttpSession

SCANNER_VERSION = 2  # Increment this when a scan of the same wheel would give another result.


class WheelSource(NamedTuple):
    """A wheel to scan with the rules of `project`. A `label` replaces that of each result."""

    file: DistributionFile
    project: Project
    label: str = ""


def select_representative_wheel(
    files: Sequence[DistributionFile], platform: str
) -> DistributionFile | None:
    """Return one wheel of a release for `platform`, which has the form OS-ARCH.

    The wheels for different versions of Python have the same GPU code.
    """
    wheels = [file for file in files if file.tag and get_tag_platform(file.tag) in (platform, "*")]
    return min(
        wheels, key=lambda wheel: (wheel.yanked, "musl" in wheel.tag, wheel.filename), default=None
    )


def compute_sources_fingerprint(sources: Sequence[WheelSource]) -> str:
    """Return a digest that changes whenever a scan of `sources` could give another result."""
    inputs = [
        (source.file.filename, source.file.sha256, source.project.scan_rule) for source in sources
    ]
    return hash_text(json.dumps([SCANNER_VERSION, inputs], sort_keys=True))[:12]


class BinaryInfoCache:
    """Scans each wheel once, by Range requests if it is remote, and stores the result on disk."""

    def __init__(
        self,
        cache: Cache,
        indexes: Indexes,
        downloader: Downloader,
        get_http_session: Callable[[], HttpSession],
        get_wheel_metadata: Callable[[DistributionFile], DistributionMetadata],
    ) -> None:
        self._cache = cache
        self._indexes = indexes
        self._downloader = downloader
        self._get_http_session = get_http_session
        self._get_wheel_metadata = get_wheel_metadata
        self._binary_info_by_url: SingleFlightCache[tuple[BinaryInfo, ...]] = SingleFlightCache()

    def find_wheel_sources(
        self, project: Project, file: DistributionFile, platform: str
    ) -> list[WheelSource]:
        """Return the wheels with the GPU code of `file`: itself, or those of its dependencies."""
        if not project.binary_parts:
            return [WheelSource(file, project)]
        sources = {}
        for requirement in map(parse_requirement, self._get_wheel_metadata(file).requires):
            name = canonicalize_name(requirement.name)
            if name in project.binary_parts and name not in sources:
                if wheel := self._find_newest_wheel(requirement, platform):
                    sources[name] = WheelSource(
                        wheel, project.wheel_index.projects[name], str(name)
                    )
        return [sources[name] for name in sorted(sources)]

    def get_binary_info(self, sources: Sequence[WheelSource]) -> tuple[BinaryInfo, ...]:
        """Return the scan results of `sources`. Raise InvalidBinaryError for a corrupt wheel."""
        return tuple(
            replace(binary_info, label=source.label or binary_info.label)
            for source in sources
            for binary_info in self._get_wheel_binary_info(source)
        )

    @contextmanager
    def open_members(
        self, file: DistributionFile, max_download_size: float = math.inf
    ) -> Iterator[list[Member]]:
        """Yield the members of the archive that `open_archive` opens."""
        with self.open_archive(file, max_download_size) as archive:
            yield list_archive_members(archive)

    @contextmanager
    def open_archive(self, file: DistributionFile, max_download_size: float) -> Iterator[ZipFile]:
        """Yield the wheel `file`, which is downloaded if Range is unsupported.

        Raise RangeRequestUnsupportedError if that would exceed `max_download_size` bytes.
        """
        with ExitStack() as stack:
            if path := get_local_path(file.url):
                archive = stack.enter_context(open_local_archive(path))
            else:
                try:
                    archive = stack.enter_context(
                        open_remote_archive(file, self._get_http_session())
                    )
                except RangeRequestUnsupportedError as error:
                    if (error.file_size or 0) > max_download_size:
                        raise
                    path = self._downloader.fetch_file(file).path
                    archive = stack.enter_context(open_local_archive(path))
            yield archive

    def _find_newest_wheel(
        self, requirement: Requirement, platform: str
    ) -> DistributionFile | None:
        listing = self._indexes.get_listing(canonicalize_name(requirement.name))
        for version in sorted(requirement.specifier.filter(listing), reverse=True):
            if wheel := select_representative_wheel(listing[version], platform):
                return wheel
        return None

    def _get_wheel_binary_info(self, source: WheelSource) -> tuple[BinaryInfo, ...]:
        return self._binary_info_by_url.get_or_compute(
            source.file.url,
            lambda: tuple(map(BinaryInfo.from_json, self._load_scan_records(source))),
        )

    def _load_scan_records(self, source: WheelSource) -> list[dict[str, Any]]:
        """Return the scan of `source` as JSON, from the disk cache if possible."""
        file = source.file
        if file.sha256:
            identity = f"{get_url_origin(file.url)} {file.sha256}"
        elif get_local_path(file.url):
            # A local file can change under the same name, unlike a published one.
            return self._scan_wheel(source)
        else:
            identity = strip_credentials(file.url)
        key = f"{identity} {compute_sources_fingerprint([source])}"
        records: list[dict[str, Any]] | None = self._cache.read_entry("code", key)
        if records is None:
            records = self._scan_wheel(source)
            self._cache.write_entry("code", key, records)
        return records

    def _scan_wheel(self, source: WheelSource) -> list[dict[str, Any]]:
        project = source.project
        description = f"Reading the GPU code in {source.file.filename}"
        with report_activity(description), self.open_members(source.file) as members:
            scan = scan_binaries(
                members, project.name, project.scan_rule or {}, wheel_index=project.wheel_index
            )
            return [binary_info.to_json() for binary_info in scan.binary_infos]
