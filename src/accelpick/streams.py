"""Standard streams whose state cannot change what a command does, or its exit status.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import codecs
import errno
import io
import os
import sys
from typing import Any, TextIO

_ERROR_HANDLER = "accelpick.escape"
# Windows reports a pipe without a reader as an invalid argument.
_BROKEN_PIPE_ERRORS = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


class _OutputFile(io.FileIO):
    """A file that discards its data after a broken pipe, and for stderr after any error."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno in _BROKEN_PIPE_ERRORS or self.fileno() == 2:
                return len(data)
            raise


def _escape_unencodable(error: Any) -> tuple[str | bytes, int]:
    """Write a path's undecodable bytes unchanged, and any other character as an escape."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


def _open_output(descriptor: int, original: TextIO | None) -> TextIO:
    """Return the stream that replaces `original`, which is None if `descriptor` was closed."""
    if isinstance(original, io.TextIOWrapper) and original.isatty():
        original.reconfigure(errors=_ERROR_HANDLER)
        return original
    buffer = io.BufferedWriter(_OutputFile(descriptor, "w", closefd=False))
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(buffer, encoding, _ERROR_HANDLER, line_buffering=descriptor == 2)


def configure_standard_streams() -> None:
    """Make the standard streams safe to use when closed or broken. Call this first in a process."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            # Otherwise the next file that is opened gets this descriptor, and a child's output.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    codecs.register_error(_ERROR_HANDLER, _escape_unencodable)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
    sys.stdout = _open_output(1, sys.stdout)
    sys.stderr = _open_output(2, sys.stderr)
