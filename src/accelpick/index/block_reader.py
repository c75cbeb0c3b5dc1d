"""Reading the blocks of a stored page, with read-ahead once a search descends its releases."""

from __future__ import annotations

from collections.abc import Callable

# Most pages are read fewer times than this, and keep no buffer.
READS_BEFORE_READ_AHEAD = 8
READ_AHEAD_SIZE = 64 * 1024


class BlockReader:
    """Buffers `read_range(offset_from_end, size)`. Any thread may call it.

    Each system call hands the interpreter's lock to a worker, which costs more than the read.
    """

    def __init__(self, read_range: Callable[[int, int], bytes]) -> None:
        self._read_range = read_range
        self._read_count = 0
        self._buffer = (0, b"")  # The offset of its start from the end, and its content.

    def read_block(self, offset_from_end: int, size: int) -> bytes:
        """Return up to `size` bytes, which the caller must verify."""
        buffer_offset, content = self._buffer
        start = buffer_offset - offset_from_end
        if 0 <= start <= len(content) - size:
            return content[start : start + size]
        self._read_count += 1
        if self._read_count <= READS_BEFORE_READ_AHEAD:
            return self._read_range(offset_from_end, size)
        content = self._read_range(offset_from_end, max(size, READ_AHEAD_SIZE))
        self._buffer = (offset_from_end, content)
        return content[:size]
