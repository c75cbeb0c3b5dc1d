"""The cache of unpacked wheels, from which environments are linked. It keeps no archives."""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import IO, cast
lazy import zipfile

from accelpick.errors import InstallerError
from accelpick.file_writing import Writeback
from accelpick.index.cache import Cache, hash_text
from accelpick.index.downloads import (
    STALE_DOWNLOAD_SECONDS,
    Downloader,
    FetchedFile,
    ProgressCallback,
    create_cache_write_error,
    require_allowed_hash,
    try_creating_writable_directory,
)
from accelpick.long_paths import to_long_path
from accelpick.models.hashes import list_hashes
from accelpick.models.release import DistributionFile
from accelpick.prefixes import find_existing_ancestor
from accelpick.threads import PriorityExecutor
from accelpick.urls import get_local_path
from accelpick.workers import SingleFlightCache
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.binaries.extraction import unpack_wheel
lazy from accelpick.binaries.members import open_local_archive
lazy from accelpick.binaries.wheel_contents import MANIFEST_FILENAME, UnpackedWheel
lazy from accelpick.config.hash_options import (
    format_allowed_hash,
    iter_other_digests,
    list_hash_algorithms,
)
lazy from accelpick.index.range_downloads import RangeMismatchError, RangeStream

logger = logging.getLogger("accelpick")
# More threads than this wait for the interpreter's lock or for the disk.
_MAX_EXTRACTION_THREADS = 8


class UnpackedWheelCache:
    """Downloads, verifies and unpacks each wheel once. Any thread may call it.

    An entry is named after the archive's sha256, and is complete before it gets that name.
    """

    def __init__(
        self,
        cache: Cache,
        downloader: Downloader,
        create_temporary_directory: Callable[[], Path],
    ) -> None:
        self._cache = cache
        self._downloader = downloader
        self._directory = to_long_path(cache.get_directory("unpacked"))
        self._create_temporary_directory = create_temporary_directory
        thread_count = min(os.process_cpu_count() or 1, _MAX_EXTRACTION_THREADS)
        self._executor = PriorityExecutor(thread_count)
        self._writeback = Writeback()
        self._fetched_wheels: SingleFlightCache[FetchedFile] = SingleFlightCache()
        self._link_only_filenames: set[str] = set()
        self._intact_wheels: set[Path] = set()

    def mark_link_only(self, filenames: Iterable[str], environment_directory: Path) -> None:
        """Declare that these wheels will be installed in that directory without a scan.

        If they can be linked there, their large files need not stay in the page cache.
        """
        with suppress(OSError):
            cache_device = find_existing_ancestor(self._directory).stat().st_dev
            if cache_device == find_existing_ancestor(environment_directory).stat().st_dev:
                self._link_only_filenames.update(filenames)

    def fetch_wheel(
        self,
        file: DistributionFile,
        hashes: Collection[str] = (),
        on_progress: ProgressCallback | None = None,
    ) -> Path:
        """Return the directory of the wheel `file`, with the checks of `Downloader.fetch_file`."""
        fetched = self._fetched_wheels.get_or_compute(
            (file.url, list_hashes(file)), lambda: self._fetch_wheel(file, hashes, on_progress)
        )
        if not self._has_allowed_hash(fetched.sha256, hashes):
            # Only the archive can show a digest of another algorithm.
            fetched = self._fetch_wheel(file, hashes, on_progress)
        return fetched.path

    def unpack_local_wheel(self, path: Path) -> Path:
        """Return the directory of the wheel at `path`, which may be unpacked already."""
        if path.is_dir():
            return path
        file = DistributionFile(path.name, tag="", url=path.absolute().as_uri())
        return self.fetch_wheel(file)

    def _fetch_wheel(
        self, file: DistributionFile, hashes: Collection[str], on_progress: ProgressCallback | None
    ) -> FetchedFile:
        local_path = get_local_path(file.url)
        if file.sha256 and not (local_path and local_path.exists()):
            sha256 = file.sha256.lower()
            listed_hashes = {format_allowed_hash(*pair) for pair in list_hashes(file)}
            is_verified = listed_hashes <= self._read_verified_hashes(sha256)
            if is_verified and self._has_allowed_hash(sha256, hashes):
                if path := self._find_intact_wheel(sha256, file.filename):
                    return FetchedFile(path, sha256)
        destination = self._writable_directory / file.filename
        try:
            with self._downloader.reserve_partial_path(destination) as staging_directory:
                return self._fetch_and_unpack(file, hashes, on_progress, staging_directory)
        except OSError as error:
            raise create_cache_write_error(destination, error) from None

    def _fetch_and_unpack(
        self,
        file: DistributionFile,
        hashes: Collection[str],
        on_progress: ProgressCallback | None,
        staging_directory: Path,
    ) -> FetchedFile:
        new_path = staging_directory / "new" / file.filename
        archive_path = staging_directory / "archive"
        archive = self._downloader.find_fetched_file(file)
        # A digest of another algorithm is computed from an archive on disk.
        if not archive and set(list_hash_algorithms(hashes)) <= {"sha256"}:
            unpack_stream = partial(self._unpack_stream, new_path)
            if sha256 := self._downloader.stream_file(file, unpack_stream, on_progress):
                archive = FetchedFile(archive_path, sha256)
            else:
                shutil.rmtree(new_path.parent, ignore_errors=True)
        if not archive:
            # During the wait for a stream, an empty directory could be removed as abandoned.
            staging_directory.mkdir(parents=True, exist_ok=True)
            archive = self._downloader.download_file(file, archive_path, on_progress)
        require_allowed_hash(file, archive, hashes)
        self._record_verified_hashes(file, archive, hashes)
        if path := self._find_intact_wheel(archive.sha256, file.filename):
            return FetchedFile(path, archive.sha256)
        if not new_path.exists():
            try:
                with open_local_archive(archive.path) as zip_file:
                    self._unpack_archive(zip_file, new_path, self._executor)
            except InvalidBinaryError as error:
                raise InstallerError(f"cannot unpack {file.filename}: {error}") from None
        path = self._publish_entry(new_path.parent, archive.sha256, file.filename)
        self._intact_wheels.add(path)
        return FetchedFile(path, archive.sha256)

    def _unpack_stream(self, path: Path, stream: RangeStream) -> None:
        """Unpack a wheel as the directory `path` while it arrives, without storing the archive."""
        try:
            with open_local_archive(cast("IO[bytes]", stream)) as archive:
                stream.start_sequential_reads()
                self._unpack_archive(archive, path, None)
        except InvalidBinaryError:  # Only the hash shows whether the wheel or the transfer is bad.
            raise RangeMismatchError from None

    def _unpack_archive(
        self, archive: zipfile.ZipFile, path: Path, executor: PriorityExecutor | None
    ) -> None:
        evict = path.name in self._link_only_filenames
        on_file_written = partial(self._writeback.submit_file, evict=evict)
        unpack_wheel(archive, path, executor, on_file_written, self._downloader.check_cancellation)

    def _publish_entry(self, new_entry: Path, sha256: str, filename: str) -> Path:
        """Move `new_entry` to its name, and return the wheel's directory."""
        entry = self._writable_directory / _get_entry_name(sha256, filename)
        try:
            if entry.exists() and not _is_intact(entry / filename):
                logger.info("The cached files of %s have changed; replacing them", filename)
                entry.rename(new_entry.with_name("old"))
            new_entry.rename(entry)
        except OSError:
            # Another process has published it first, or another user owns the damaged entry.
            if not _is_intact(entry / filename):
                entry = Path(
                    shutil.move(new_entry, to_long_path(self._create_temporary_directory()))
                )
        return entry / filename

    @cached_property
    def _writable_directory(self) -> Path:
        """The directory for new entries, which is temporary if the cache is read-only."""
        directory = self._directory
        if not try_creating_writable_directory(directory):
            return to_long_path(self._create_temporary_directory())
        for staging_directory in directory.glob(".*.part"):
            if is_abandoned(staging_directory):
                shutil.rmtree(staging_directory, ignore_errors=True)
        return directory

    def _find_intact_wheel(self, sha256: str, filename: str) -> Path | None:
        path = self._directory / _get_entry_name(sha256, filename) / filename
        if path not in self._intact_wheels:
            if not _is_intact(path):
                return None
            self._intact_wheels.add(path)
            with suppress(OSError):  # `cache prune` reads this as the time of the last use.
                os.utime(path.with_name(MANIFEST_FILENAME))
        return path

    def _read_verified_hashes(self, sha256: str) -> set[str]:
        """Return the known digests of the archive with `sha256`, in the format of --hash."""
        return {sha256, *(self._cache.read_entry("hashed", sha256) or ())}

    def _has_allowed_hash(self, sha256: str, hashes: Collection[str]) -> bool:
        return not hashes or not self._read_verified_hashes(sha256).isdisjoint(hashes)

    def _record_verified_hashes(
        self, file: DistributionFile, archive: FetchedFile, hashes: Collection[str]
    ) -> None:
        """Store the digests of `archive` besides sha256, which its unpacked files cannot show."""
        digests = {format_allowed_hash(*pair) for pair in list_hashes(file)}
        if archive.sha256 not in hashes:
            digests.update(iter_other_digests(archive.path, hashes))
        known_hashes = self._read_verified_hashes(archive.sha256)
        new_hashes = digests - known_hashes
        if new_hashes:
            self._cache.write_entry("hashed", archive.sha256, sorted(known_hashes | new_hashes))


def _get_entry_name(sha256: str, filename: str) -> str:
    return hash_text(f"{sha256} {filename}")[:40]


def _is_intact(path: Path) -> bool:
    try:
        return UnpackedWheel(path).is_intact()
    except InvalidBinaryError:
        return False


def is_abandoned(staging_directory: Path) -> bool:
    """Return True if nothing in `staging_directory` has been written for a long time."""
    threshold = time.time() - STALE_DOWNLOAD_SECONDS
    try:
        paths = chain([staging_directory], staging_directory.rglob("*"))
        return all(path.lstat().st_mtime < threshold for path in paths)
    except OSError:  # Its process is removing it.
        return False
