"""Downloads of whole files into the cache, verified against their hashes."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from accelpick import limits
from accelpick.errors import InputError, NetworkError
from accelpick.index.cache import Cache, get_temporary_path, hash_text
from accelpick.index.filenames import split_filename
from accelpick.index.wheelhouse import Wheelhouse
from accelpick.models.hashes import HashVerifier, list_hashes
from accelpick.models.release import DistributionFile
from accelpick.redaction import describe_url, strip_credentials
from accelpick.threads import PriorityExecutor
from accelpick.urls import get_local_path, get_url_origin
from accelpick.workers import SingleFlightCache
lazy from accelpick.config.hash_options import is_file_allowed
lazy from accelpick.index.range_downloads import BufferPool, RangeMismatchError, RangeStream
lazy from accelpick.network.response import IncompleteResponseError, Response
lazy from accelpick.network.session import HttpSession

STALE_DOWNLOAD_SECONDS = 900  # A partial file with no write for this long is abandoned.
MAX_CONNECTIONS = 32  # For all downloads together.
MIN_RANGE_DOWNLOAD_SIZE = 16 * limits.MB
_COPY_SIZE = limits.MB

# Receives the number of new bytes, which is negative when a download restarts.
type ProgressCallback = Callable[[int], None]


class FetchedFile(NamedTuple):
    """A verified file on disk."""

    path: Path
    sha256: str


class CancelledError(Exception):
    """The command has ended while a thread was still fetching a file for it."""


class Downloader:
    """Fetches each file once, and reuses an intact copy in the cache."""

    def __init__(
        self,
        cache: Cache,
        get_http_session: Callable[[], HttpSession],
        create_temporary_directory: Callable[[], Path],
        wheelhouse: Wheelhouse,
    ) -> None:
        self.wheelhouse = wheelhouse
        self._local_copies: SingleFlightCache[FetchedFile | None] = SingleFlightCache()
        self._cache = cache
        self._get_http_session = get_http_session
        self._create_temporary_directory = create_temporary_directory
        self._fetched_files: SingleFlightCache[FetchedFile] = SingleFlightCache()
        self._executor = PriorityExecutor(MAX_CONNECTIONS)
        self._buffer_pools: SingleFlightCache[BufferPool] = SingleFlightCache()
        self._streamed_urls: set[str] = set()  # A file is tried in ranges only once.
        # The origins that have failed under parallel requests for one file.
        self._overloaded_origins: set[str] = set()
        self._partial_paths: set[Path] = set()
        self._is_closed = False

    def close(self) -> None:
        """Stop the work in progress, and remove its partial files."""
        self._is_closed = True
        # The process may exit before the threads reach their own cleanup.
        for path in list(self._partial_paths):
            _remove_path(path)

    def check_cancellation(self) -> None:
        """Raise CancelledError if `close` has been called."""
        if self._is_closed:
            raise CancelledError

    @contextmanager
    def reserve_partial_path(self, path: Path) -> Iterator[Path]:
        """Yield an unused path beside `path`, which is removed after the block or by `close`."""
        partial_path = get_temporary_path(path)
        self._partial_paths.add(partial_path)
        try:
            self.check_cancellation()
            _remove_path(partial_path)  # A killed process may have had the same PID.
            yield partial_path
        finally:
            _remove_path(partial_path)
            self._partial_paths.discard(partial_path)

    def fetch_file(
        self,
        file: DistributionFile,
        hashes: Collection[str] = (),
        on_progress: ProgressCallback | None = None,
    ) -> FetchedFile:
        """Return `file` on disk. It must match its own hashes, and one of any sha256 `hashes`."""
        fetched = self._fetched_files.get_or_compute(
            (file.url, list_hashes(file)), lambda: self._fetch_and_verify(file, on_progress)
        )
        require_allowed_hash(file, fetched, hashes)
        return fetched

    def find_fetched_file(self, file: DistributionFile) -> FetchedFile | None:
        """Return `file` if it is local, in the wheelhouse or in the cache. Nothing is requested."""
        local_path = get_local_path(file.url)
        if not (local_path and local_path.exists()) and (copy := self.find_local_copy(file)):
            return copy
        if local_path:
            return _verify_local_file(file, local_path)
        if not split_filename(file.filename):
            raise InputError(f"{file.filename!r} is not the name of a wheel or a source archive")
        path = self._get_cached_path(file)
        # Without a hash, nothing shows that a cached copy is still the file at that URL.
        if file.sha256 and os.access(path, os.R_OK) and self._is_intact(path, file):
            return FetchedFile(path, file.sha256.lower())
        return self._fetched_files.find_result((file.url, list_hashes(file)))

    def download_file(
        self, file: DistributionFile, path: Path, on_progress: ProgressCallback | None
    ) -> FetchedFile:
        """Write the remote `file` to `path` and verify it. After an error, `path` is undefined."""
        session = self._get_http_session()
        report_progress = partial(self._report_progress, on_progress)
        with path.open("w+b") as output:
            if sha256 := self.stream_file(file, partial(_copy_stream, output), on_progress):
                return FetchedFile(path, sha256)
            # A hash shows whether the bytes so far belong to the file that the server now sends.
            if not (file.sha256 and get_url_origin(file.url) in self._overloaded_origins):
                output.truncate(0)
            report_progress(output.seek(0, os.SEEK_END))
            output.seek(0)
            download = _ResumableDownload(file, output, report_progress)
            task = partial(
                session.send_request, file.url, download.write_response, download.request_headers
            )
            self._executor.run_tasks([task], priority=file.size or 0)
        _require_matching_hashes(file, download.verifier)
        return FetchedFile(path, download.verifier.sha256)

    def stream_file(
        self,
        file: DistributionFile,
        read_stream: Callable[[RangeStream], object],
        on_progress: ProgressCallback | None,
    ) -> str | None:
        """Pass the large `file` to `read_stream` as its ranges arrive, and return its sha256.

        Return None if it has to be downloaded in one response, which also reports any error.
        The caller must then discard the result of `read_stream`.
        """
        if (file.size or 0) < MIN_RANGE_DOWNLOAD_SIZE or file.url in self._streamed_urls:
            return None
        self._streamed_urls.add(file.url)
        session = self._get_http_session()
        pool = self._buffer_pools.get_or_compute(None, BufferPool)
        report_progress = partial(self._report_progress, on_progress)
        with pool.register_stream(file.size or 0):
            self.check_cancellation()
            if get_url_origin(file.url) in self._overloaded_origins:
                return None
            with RangeStream(file, session, self._executor, pool, report_progress) as stream:
                try:
                    stream.probe_server()
                    read_stream(stream)
                    return stream.verify_hashes()
                except RangeMismatchError:
                    pass
                except NetworkError:
                    self._overloaded_origins.add(get_url_origin(file.url))
        report_progress(-stream.received_size)
        return None

    def find_local_copy(self, file: DistributionFile) -> FetchedFile | None:
        """Return the copy of `file` in the wheelhouse that matches its hashes, if there is one."""

        def verify_copies() -> FetchedFile | None:
            paths = self.wheelhouse.list_copies(file)
            for path in paths:
                try:
                    return _verify_local_file(file._replace(url=path.as_uri()), path)
                except NetworkError, InputError:
                    if self.wheelhouse.is_required and path == paths[-1]:
                        raise
            return None

        return self._local_copies.get_or_compute((file.filename, list_hashes(file)), verify_copies)

    def get_file_size(self, file: DistributionFile) -> int | None:
        """Return the size of `file` by a HEAD request, for an index that does not list sizes."""
        if path := get_local_path(file.url):
            return path.stat().st_size if path.is_file() else None
        if copies := self.wheelhouse.list_copies(file):
            return copies[0].stat().st_size
        size: int | None = self._cache.read_entry("sizes", file.sha256) if file.sha256 else None
        if size is None:
            with suppress(NetworkError):
                size = self._get_http_session().send_request(
                    file.url, _get_content_length, method="HEAD"
                )
            if file.sha256 and size is not None:
                self._cache.write_entry("sizes", file.sha256, size)
        return size

    def _report_progress(self, on_progress: ProgressCallback | None, byte_count: int) -> None:
        self.check_cancellation()
        if on_progress:
            on_progress(byte_count)

    def _fetch_and_verify(
        self, file: DistributionFile, on_progress: ProgressCallback | None
    ) -> FetchedFile:
        path = self._get_cached_path(file)
        try:
            if fetched := self.find_fetched_file(file):
                return fetched
            if not try_creating_writable_directory(path.parent):
                path = self._create_temporary_directory() / file.filename
            _remove_stale_downloads(path.parent)
            return self._download_to_cache(file, path, on_progress)
        except OSError as error:
            raise create_cache_write_error(path, error) from None

    def _get_cached_path(self, file: DistributionFile) -> Path:
        directory_name = hash_text(file.sha256 or strip_credentials(file.url))[:40]
        return self._cache.get_directory("files") / directory_name / file.filename

    def _is_intact(self, path: Path, file: DistributionFile) -> bool:
        """Return True if `path` matches the hashes of `file`.

        Hashing can take seconds, so it is repeated only if the file's size, times or inode change.
        """
        state = _get_file_state(path, file)
        if self._cache.read_entry("hashed", str(path)) != state:
            if _hash_file(file, path).find_mismatch():
                return False
            self._cache.write_entry("hashed", str(path), state)
        return True

    def _download_to_cache(
        self, file: DistributionFile, path: Path, on_progress: ProgressCallback | None
    ) -> FetchedFile:
        with self.reserve_partial_path(path) as partial_path:
            sha256 = self.download_file(file, partial_path, on_progress).sha256
            partial_path.replace(path)
        self._cache.write_entry("hashed", str(path), _get_file_state(path, file))
        return FetchedFile(path, sha256)


class _ResumableDownload:
    """The state of one download across the attempts of its request. It appends to `output`."""

    def __init__(
        self, file: DistributionFile, output: BinaryIO, on_progress: ProgressCallback
    ) -> None:
        self._file = file
        self._output = output
        self._on_progress = on_progress
        self.verifier = HashVerifier(list_hashes(file))
        self.request_headers: dict[str, str] = {}  # The next attempt sends these.
        while chunk := output.read(limits.MB):
            self.verifier.add_bytes(chunk)
            self.request_headers["Range"] = f"bytes={output.tell()}-"

    def write_response(self, response: Response) -> None:
        """Append the body of `response` if it continues the output, or else start again."""
        response.require_success()
        content_range = response.headers.get("Content-Range", "")
        if not content_range.startswith(f"bytes {self._output.tell()}-"):
            self._discard_output()
        listed_size = self._file.size or 0
        size_limit = 2 * listed_size + limits.MB if listed_size else None
        for chunk in response.iter_chunks(size_limit):
            self._output.write(chunk)
            self.verifier.add_bytes(chunk)
            if self._file.sha256:  # Only a hash shows that two parts belong to the same file.
                self.request_headers["Range"] = f"bytes={self._output.tell()}-"
            self._on_progress(len(chunk))
        if response.content_length is None and self._output.tell() < listed_size:
            raise IncompleteResponseError

    def _discard_output(self) -> None:
        self._on_progress(-self._output.tell())
        self.verifier = HashVerifier(list_hashes(self._file))
        self.request_headers.clear()
        self._output.seek(0)
        self._output.truncate()


def require_allowed_hash(
    file: DistributionFile, fetched: FetchedFile, hashes: Collection[str]
) -> None:
    """Raise NetworkError if there are `hashes` from --hash, and `fetched` has none of them."""
    if hashes and not is_file_allowed(fetched.path, fetched.sha256, hashes):
        raise _create_hash_mismatch_error(file, "sha256", fetched.sha256, "the requirements file")


def try_creating_writable_directory(directory: Path) -> bool:
    """Create `directory` if it is absent. Return False if files cannot be written in it."""
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory.is_dir() and os.access(directory, os.W_OK)


def create_cache_write_error(path: Path, error: OSError) -> InputError:
    hint = "free some space, or choose another directory with --cache-dir"
    return InputError(f"cannot write {path}: {error.strerror}", hint)


def _copy_stream(output: BinaryIO, stream: RangeStream) -> None:
    stream.start_sequential_reads()
    while chunk := stream.read(_COPY_SIZE):
        output.write(chunk)


def _verify_local_file(file: DistributionFile, path: Path) -> FetchedFile:
    try:
        verifier = _hash_file(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    _require_matching_hashes(file, verifier)
    return FetchedFile(path, verifier.sha256)


def _hash_file(file: DistributionFile, path: Path) -> HashVerifier:
    """Return a verifier for the hashes of `file` that has read the content of `path`."""
    verifier = HashVerifier(list_hashes(file))
    verifier.add_file(path)
    return verifier


def _get_file_state(path: Path, file: DistributionFile) -> list[object]:
    """Return the values that must be unchanged for a verification of `path` to stay valid."""
    stat = path.stat()
    hashes = ["=".join(pair) for pair in list_hashes(file)]
    return [*hashes, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]


def _require_matching_hashes(file: DistributionFile, verifier: HashVerifier) -> None:
    if mismatch := verifier.find_mismatch():
        raise _create_hash_mismatch_error(file, *mismatch, "its listing, URL or lock")


def _remove_path(path: Path) -> None:
    """Remove the file or directory `path`, if that is possible."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _remove_stale_downloads(directory: Path) -> None:
    """Remove the partial files of killed processes from `directory`. They can take gigabytes."""
    for partial_path in directory.glob(".*.part"):
        with suppress(OSError):
            if time.time() - partial_path.stat().st_mtime > STALE_DOWNLOAD_SECONDS:
                partial_path.unlink()


def _get_content_length(response: Response) -> int | None:
    """Return the length of a successful `response`, unless it is HTML, such as a login page."""
    response.require_success()
    if "html" in response.headers.get("Content-Type", ""):
        return None
    return response.content_length


def _create_hash_mismatch_error(
    file: DistributionFile, algorithm: str, digest: str, hash_source: str
) -> NetworkError:
    return NetworkError(
        f"{file.filename} has the wrong hash\n"
        f"{describe_url(file.url)} has {algorithm} {digest}, "
        f"which is not what {hash_source} gives.",
        "the file is damaged or was replaced; nothing was installed",
    )
