"""Creating the many files of a wheel with few system calls."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from accelpick.threads import PriorityExecutor

WRITEBACK_SIZE = 16 << 20
_MAX_QUEUED_FILES = 32
_CREATE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def create_file(path: str, chunks: Iterable[bytes], *, is_executable: bool) -> None:
    """Write `chunks` as the file `path`, which replaces any existing one and not its hard links."""
    mode = 0o777 if is_executable else 0o666
    try:
        descriptor = os.open(path, _CREATE_FLAGS, mode)
    except FileExistsError:
        os.unlink(path)
        descriptor = os.open(path, _CREATE_FLAGS, mode)
    try:
        for chunk in chunks:
            written_size = os.write(descriptor, chunk)
            while written_size < len(chunk):
                written_size += os.write(descriptor, chunk[written_size:])
    finally:
        os.close(descriptor)


class Writeback:
    """Passes finished large files to the disk, on a thread that nothing waits for.

    Linux would otherwise flush gigabytes at once, and every read of that disk would wait for them.
    """

    def __init__(self) -> None:
        self._executor = PriorityExecutor(1)
        self._slots = threading.Semaphore(_MAX_QUEUED_FILES)

    def submit_file(self, path: str, size: int, *, evict: bool) -> None:
        """Start writing `path` to the disk, unless its `size` is small or the disk is behind.

        With `evict`, the written pages leave the page cache. Reusing them for the next file saves
        a third of the system time in a virtual machine, and displaces no other data.
        """
        if size < WRITEBACK_SIZE or not hasattr(os, "posix_fadvise"):
            return
        if self._slots.acquire(blocking=False):
            task = partial(self._flush_file, os.open(path, os.O_RDONLY), size, evict)
            self._executor.submit_tasks([task], priority=0)

    def _flush_file(self, descriptor: int, size: int, evict: bool) -> None:
        with suppress(OSError):
            # The process cannot exit during a call, so each writes only one part.
            for offset in range(0, size, WRITEBACK_SIZE):
                # Linux starts to write the dirty pages of the range, and evicts the clean ones.
                start = 0 if evict else offset
                length = offset + WRITEBACK_SIZE - start
                os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)
        self._slots.release()
