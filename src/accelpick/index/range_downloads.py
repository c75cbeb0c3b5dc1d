"""Reading a large remote file in order, while several connections fetch the ranges ahead."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

from accelpick import limits
from accelpick.models.hashes import HashVerifier, list_hashes
from accelpick.models.release import DistributionFile
from accelpick.network.response import IncompleteResponseError, Response
from accelpick.network.session import HttpSession
from accelpick.threads import PriorityExecutor

RANGE_SIZE = 2 * limits.MB
# The ranges in memory, for all streams together. A stream that has none may exceed it by one.
MAX_BUFFERED_RANGES = 30
# More streams would each have too few ranges for the largest file to finish in time.
_MIN_STREAMS, _MAX_STREAMS = 3, 4
_CHUNK_SIZE = 512 << 10
_ARRIVAL_SECONDS = 0.05


class RangeMismatchError(Exception):
    """A file cannot be read in ranges, or its ranges are not those of the expected file."""


class BufferPool:
    """Bounds the number of streams, and shares reusable buffers equally among them."""

    def __init__(self) -> None:
        cpu_count = os.process_cpu_count() or 1
        self._stream_limit = min(max(cpu_count + 1, _MIN_STREAMS), _MAX_STREAMS)
        self._lock = threading.Condition()
        self._waiting_sizes: list[int] = []
        self._free_buffers: list[bytearray] = []
        self._stream_count = 0
        self._used_count = 0

    @contextmanager
    def register_stream(self, file_size: int) -> Iterator[None]:
        """Wait until another stream is allowed, and no larger file is waiting."""

        def can_start() -> bool:
            return self._stream_count < self._stream_limit and file_size == max(self._waiting_sizes)

        with self._lock:
            self._waiting_sizes.append(file_size)
            try:
                # The threads of one batch of downloads arrive in any order.
                self._lock.wait_for(lambda: False, _ARRIVAL_SECONDS)
                self._lock.wait_for(can_start)
            finally:
                self._waiting_sizes.remove(file_size)
                self._lock.notify_all()
            self._stream_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._stream_count -= 1
                if not self._stream_count:
                    self._free_buffers.clear()
                self._lock.notify_all()

    def has_capacity(self, held_count: int) -> bool:
        """Return True if a stream that holds `held_count` buffers may read further ahead."""
        with self._lock:
            share = MAX_BUFFERED_RANGES // self._stream_count
            return held_count < share and self._used_count < MAX_BUFFERED_RANGES

    def acquire_buffer(self) -> bytearray:
        with self._lock:
            self._used_count += 1
            return self._free_buffers.pop() if self._free_buffers else bytearray(RANGE_SIZE)

    def release_buffer(self, buffer: bytearray, *, is_reusable: bool) -> None:
        with self._lock:
            self._used_count -= 1
            if is_reusable:
                self._free_buffers.append(buffer)


@dataclass
class _Range:
    start: int
    size: int
    buffer: bytearray
    finished: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None

    def wait_for_content(self) -> memoryview:
        self.finished.wait()
        if self.error:
            raise self.error
        return memoryview(self.buffer)[: self.size]


class RangeStream(io.RawIOBase):
    """The content of `file`, whose size is known. Each range is fetched once, and hashed.

    Any position can be read until `start_sequential_reads`, and then only later ones. The bytes are
    unverified until `verify_hashes` returns. Errors are RangeMismatchError and NetworkError.
    """

    def __init__(
        self,
        file: DistributionFile,
        session: HttpSession,
        executor: PriorityExecutor,
        pool: BufferPool,
        on_progress: Callable[[int], None],
    ) -> None:
        assert file.size
        self._file = file
        self._size = file.size
        self._session = session
        self._executor = executor
        self._pool = pool
        self._on_progress = on_progress
        self._progress_lock = threading.Lock()
        self._verifier = HashVerifier(list_hashes(file))
        self._entity_tag: str | None = None
        self._ranges: dict[int, _Range] = {}  # By start. A range is removed once it is hashed.
        self._hashed_size = 0
        self._next_start = 0  # No range before it remains to be requested.
        self._position = 0
        self._current_range = (-1, memoryview(b""))  # The start and content of the last one read.
        self._is_sequential = False
        self.received_size = 0

    def probe_server(self) -> None:
        """Request one byte. As that request is alone, a caching proxy fetches the file once."""

        def read_entity_tag(response: Response) -> None:
            self._require_range(response, 0, 0)
            # Only a hash or a strong ETag shows that two ranges belong to the same file.
            if not self._file.sha256:
                self._entity_tag = response.headers.get("ETag")
                if not self._entity_tag or self._entity_tag.startswith("W/"):
                    raise RangeMismatchError

        headers = {"Range": "bytes=0-0"}
        task = partial(self._session.send_request, self._file.url, read_entity_tag, headers)
        self._executor.run_tasks([task], self._size)

    def start_sequential_reads(self) -> None:
        self._is_sequential = True
        self._read_ahead()

    def verify_hashes(self) -> str:
        """Read the rest of the file, and return its sha256."""
        self._hash_ranges_before(self._size)
        if self._verifier.find_mismatch():
            raise RangeMismatchError
        return self._verifier.sha256

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < end:
            offset = self._position % RANGE_SIZE
            content = self._get_range_content(self._position - offset)
            parts.append(bytes(content[offset : offset + end - self._position]))
            self._position += len(parts[-1])
        return b"".join(parts)

    def close(self) -> None:
        """Stop the requests that are in progress, and release the buffers."""
        with self._progress_lock:
            super().close()
        while self._ranges:
            _, byte_range = self._ranges.popitem()
            self._pool.release_buffer(byte_range.buffer, is_reusable=byte_range.finished.is_set())

    def _get_range_content(self, start: int) -> memoryview:
        if start < self._hashed_size:
            raise RangeMismatchError
        if self._current_range[0] != start:
            if self._is_sequential:
                self._hash_ranges_before(start)
            self._request_range(start)
            self._current_range = (start, self._ranges[start].wait_for_content())
        return self._current_range[1]

    def _hash_ranges_before(self, position: int) -> None:
        self._read_ahead()
        while self._hashed_size < position:
            self._request_range(self._hashed_size)
            byte_range = self._ranges[self._hashed_size]
            self._verifier.add_bytes(byte_range.wait_for_content())
            self._hashed_size += byte_range.size
            del self._ranges[byte_range.start]
            self._pool.release_buffer(byte_range.buffer, is_reusable=True)
            self._read_ahead()

    def _read_ahead(self) -> None:
        self._next_start = max(self._next_start, self._hashed_size)
        while self._next_start < self._size and self._pool.has_capacity(len(self._ranges)):
            self._request_range(self._next_start)
            self._next_start += RANGE_SIZE

    def _request_range(self, start: int) -> None:
        if start not in self._ranges:
            size = min(RANGE_SIZE, self._size - start)
            byte_range = self._ranges[start] = _Range(start, size, self._pool.acquire_buffer())
            self._executor.submit_tasks([partial(self._fetch_range, byte_range)], self._size)

    def _require_range(self, response: Response, first: int, last: int) -> None:
        response.require_success()
        is_expected_range = (
            response.status == HTTPStatus.PARTIAL_CONTENT
            and response.headers.get("Content-Range") == f"bytes {first}-{last}/{self._size}"
        )
        if not is_expected_range or self._entity_tag not in (None, response.headers.get("ETag")):
            raise RangeMismatchError

    def _report_progress(self, byte_count: int) -> None:
        with self._progress_lock:
            if self.closed:
                raise RangeMismatchError  # It only ends the request, which nothing waits for.
            self.received_size += byte_count
            self._on_progress(byte_count)

    def _fetch_range(self, byte_range: _Range) -> None:
        last = byte_range.start + byte_range.size - 1
        headers = {"Range": f"bytes={byte_range.start}-{last}"}  # A retry sends the current value.
        offset = 0

        def read_response(response: Response) -> None:
            nonlocal offset
            self._require_range(response, byte_range.start + offset, last)
            for chunk in response.iter_chunks(byte_range.size - offset, _CHUNK_SIZE):
                if offset + len(chunk) > byte_range.size:
                    raise RangeMismatchError
                memoryview(byte_range.buffer)[offset : offset + len(chunk)] = chunk
                offset += len(chunk)
                self._report_progress(len(chunk))
                if offset == byte_range.size:
                    return
                headers["Range"] = f"bytes={byte_range.start + offset}-{last}"
            raise IncompleteResponseError

        try:
            if not self.closed:
                self._session.send_request(self._file.url, read_response, headers)
        except BaseException as error:
            byte_range.error = error
        byte_range.finished.set()
