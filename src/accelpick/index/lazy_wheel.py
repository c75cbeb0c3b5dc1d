"""A remote wheel as a ZipFile, which transfers only the byte ranges that are read."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

lazy import remotezip

from accelpick import limits
from accelpick.binaries.errors import CORRUPT_ARCHIVE_ERRORS, InvalidBinaryError
from accelpick.errors import NetworkError
from accelpick.models.release import DistributionFile
from accelpick.redaction import describe_url
lazy from accelpick.network.response import IncompleteResponseError, Response
lazy from accelpick.network.session import HttpSession

# This holds the central directory and METADATA of most wheels, so that one request is enough.
INITIAL_BUFFER_SIZE = 96 * 1024
INITIAL_CHUNK_SIZE = 256 * 1024
MAX_CHUNK_SIZE = 4 * 1024 * 1024
MAX_SKIPPED_SIZE = 64 * 1024  # A read that starts further from the last one is not consecutive.
_MAX_FILE_SIZE = 1 << 48  # The bound on offsets in a file of unknown size.
_RANGE_REJECTED_STATUSES = (400, 405, 416, 501)


class RangeRequestUnsupportedError(Exception):
    """The server sends only whole files."""

    def __init__(self, file_size: int | None) -> None:
        self.file_size = file_size


class _ChunkedRangeReader(io.RawIOBase):
    """A byte range that is requested in growing chunks, as the caller may read only its start."""

    def __init__(
        self, fetch_range: Callable[[int, int], bytes], first_offset: int, last_offset: int
    ) -> None:
        self._fetch_range = fetch_range
        self._next_offset = first_offset
        self._last_offset = last_offset
        self._chunk_size = INITIAL_CHUNK_SIZE
        self._buffer = io.BytesIO()
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        data = self._buffer.read(size)
        while len(data) < size and self._next_offset <= self._last_offset:
            chunk_end = min(self._next_offset + self._chunk_size - 1, self._last_offset)
            chunk = self._fetch_range(self._next_offset, chunk_end)
            if not chunk:
                break
            self._next_offset += len(chunk)
            self._chunk_size = min(2 * self._chunk_size, MAX_CHUNK_SIZE)
            self._buffer = io.BytesIO(chunk)
            data += self._buffer.read(size - len(data))
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


class _RangeFetcher:
    """A fetcher for remotezip, which requests ranges of `file` through `session`."""

    def __init__(self, file: DistributionFile, session: HttpSession) -> None:
        self._file = file
        self._session = session
        # The last chunk that was fetched for a member, which may extend into the next members.
        self._chunk = b""
        self._chunk_offset = 0

    def fetch(self, byte_range: tuple[int, int | None], stream: bool = False) -> Any:
        """Return a PartialBuffer for the inclusive `byte_range`, where (-N, None) is the last N."""
        first, last = byte_range
        if last is None:
            return self._fetch_suffix(-first)
        if not stream:
            return self._fetch_range(first, last)
        if not 0 <= first <= last < (self._file.size or _MAX_FILE_SIZE):
            raise zipfile.BadZipFile("a member lies outside it")
        reader = _ChunkedRangeReader(self._read_range, first, last)
        return remotezip.PartialBuffer(reader, first, last - first + 1, stream=True)

    def _read_range(self, first: int, last: int) -> bytes:
        """Return the bytes from `first`, up to at most `last`.

        While the reads are nearly consecutive, each request is twice as large as the previous one.
        A wheel with hundreds of small libraries then needs few requests.
        """
        position = first - self._chunk_offset
        if not 0 <= position < len(self._chunk):
            request_last = last
            is_consecutive = 0 <= position - len(self._chunk) <= MAX_SKIPPED_SIZE
            if is_consecutive and self._file.size:
                chunk_size = min(2 * len(self._chunk), MAX_CHUNK_SIZE)
                request_last = max(last, min(first + chunk_size, self._file.size) - 1)
            self._chunk = self._fetch_range(first, request_last).read()
            self._chunk_offset = first
        return self._chunk[first - self._chunk_offset : last + 1 - self._chunk_offset]

    def _fetch_suffix(self, length: int) -> Any:
        # Some servers reject a suffix range, so one is used only if the size is unknown.
        if size := self._file.size:
            return self._fetch_range(max(0, size - length), size - 1)
        return self._request_range(f"bytes=-{length}")

    def _fetch_range(self, first: int, last: int) -> Any:
        return self._request_range(f"bytes={first}-{last}")

    def _request_range(self, header_value: str) -> Any:
        try:
            return self._session.send_request(
                self._file.url, self._read_response, {"Range": header_value}
            )
        except OSError as error:  # zipfile would report this as a corrupt archive.
            raise remotezip.RemoteIOError(str(error)) from None

    def _read_response(self, response: Response) -> Any:
        if response.status == 200:
            raise RangeRequestUnsupportedError(response.content_length or self._file.size)
        if response.status in _RANGE_REJECTED_STATUSES:
            raise RangeRequestUnsupportedError(self._file.size)
        response.require_success()
        content_range = response.headers.get("Content-Range", "")
        match = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", content_range)
        if not match:
            raise RangeRequestUnsupportedError(self._file.size)
        first = int(match[1])
        size = int(match[2]) - first + 1
        if size <= 0:
            raise remotezip.RemoteZipError(f"invalid Content-Range: {content_range}")
        data = b"".join(response.iter_chunks(min(size, limits.MAX_PAGE_SIZE)))
        if len(data) < size:
            raise IncompleteResponseError
        return remotezip.PartialBuffer(io.BytesIO(data), first, size, stream=False)


@contextmanager
def open_remote_archive(file: DistributionFile, session: HttpSession) -> Iterator[zipfile.ZipFile]:
    """Yield the remote wheel `file` as a ZipFile.

    Raise RangeRequestUnsupportedError if its server sends only whole files, and InvalidBinaryError
    if it is corrupt.
    """
    try:
        with remotezip.RemoteZip(
            file.url,
            initial_buffer_size=INITIAL_BUFFER_SIZE,
            fetcher=lambda *args, **kwargs: _RangeFetcher(file, session),
        ) as archive:
            yield archive
    except (*CORRUPT_ARCHIVE_ERRORS, remotezip.OutOfBound) as error:
        raise InvalidBinaryError(f"it is truncated, or is not a wheel ({error})") from None
    except remotezip.RemoteZipError as error:
        raise NetworkError(describe_url(f"cannot read the wheel {file.url}: {error}")) from None
