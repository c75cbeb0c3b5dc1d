"""The division of a log of any size into chunks, and the search for keywords in them."""

from __future__ import annotations

import codecs
import json
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, filterfalse
from typing import IO

from accelpick.errors import InputError
from accelpick.machine.parsers.scanner import ANSI_ESCAPE_PATTERN, normalize_tool_output

CHUNK_SIZE = 4 << 20
# These limit the text around a keyword that can belong to its message.
CONTEXT_BYTES_BEFORE = 600
CONTEXT_BYTES_AFTER = 1200
TRACEBACK_BYTES = 4000
MAX_CACHED_LINES = 50_000
_LOWERCASE_TABLE = bytes.maketrans(
    string.ascii_uppercase.encode() + b"\r", string.ascii_lowercase.encode() + b"\n"
)
_HEX_DIGITS = string.hexdigits.encode()
# "SomeError:" or "SomeException:" after normalization. A program may handle an exception several
# times before it fails with it, so the last occurrence of such a line is searched too.
_EXCEPTION_LINE_PATTERN = re.compile(rb"[\w.]*(?:rror|xption):")
_COMPRESSION_MAGIC_BYTES = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


@dataclass(frozen=True)
class LineWindow:
    """A line, which is `text[line_start:line_end]`, between the line before it and later text."""

    text: str
    line_start: int
    line_end: int

    @property
    def line(self) -> str:
        return self.text[self.line_start : self.line_end]

    def search_wrapped(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Return a match of `pattern` that overlaps the line, which may be part of a message."""
        match = pattern.search(self.text, self.line_start)
        if match and match.start() <= self.line_end:
            return match
        earlier_matches = pattern.finditer(self.text, 0, self.line_end)
        return next((match for match in earlier_matches if match.end() > self.line_start), None)

    def get_message_start(self, match: re.Match[str]) -> int:
        """Return the start of the line in which `match` starts."""
        return 0 if match.start() < self.line_start else self.line_start

    def get_message_lines(self, match: re.Match[str]) -> str:
        """Return the line, and the one before it if `match` starts there."""
        return self.text[self.get_message_start(match) : self.line_end]


@dataclass(frozen=True)
class LogChunk:
    """A part of a log, in UTF-8. A normalized line is in lower case, without hexadecimal digits."""

    data: bytes
    own_offsets: range  # The lines that start elsewhere are context, and belong to other chunks.
    first_line_number: int
    new_normalized_lines: bytes  # The normalized lines that no earlier chunk has.
    _spans_by_keyword: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    _windows_by_start: dict[int, LineWindow] = field(default_factory=dict)

    def find_lines(self, keyword: str) -> list[tuple[int, int]]:
        """Return the spans of the lines with `keyword`, without most repetitions of a line."""
        if keyword not in self._spans_by_keyword:
            self._spans_by_keyword[keyword] = self._search_lines(keyword.encode())
        return self._spans_by_keyword[keyword]

    def get_line_number(self, offset: int) -> int:
        """Return the number, in the whole log, of the line at `offset`."""
        return self.first_line_number + self.data.count(b"\n", 0, offset)

    def get_preceding_text(self, offset: int) -> str:
        """Return the text before `offset` that can be the traceback of an error there."""
        return self.get_text(max(0, offset - TRACEBACK_BYTES), offset)

    def get_next_line(self, offset: int) -> str:
        """Return the first line after `offset` that is not empty."""
        return self.get_text(offset, offset + CONTEXT_BYTES_AFTER).lstrip().partition("\n")[0]

    def get_text(self, start: int, end: int) -> str:
        """Return the text from `start` to `end` with its prefixes and indentation, and no color."""
        text = self.data[start:end].decode(errors="replace")
        return ANSI_ESCAPE_PATTERN.sub("", re.sub(r"\r\n?", "\n", text))

    def _search_lines(self, keyword: bytes) -> list[tuple[int, int]]:
        spans: dict[bytes, tuple[int, int]] = {}
        last_spans: dict[bytes, tuple[int, int]] = {}
        if not self._may_have_new_line(keyword):
            return []
        offset = self.lowercase_data.find(keyword, self.own_offsets.start)
        while offset >= 0:
            start, end = self._get_line_span(offset)
            if start >= self.own_offsets.stop:
                break
            normalized_line = self.lowercase_data[start:end].translate(None, _HEX_DIGITS)
            if normalized_line not in spans:
                spans[normalized_line] = (start, end)
            elif _EXCEPTION_LINE_PATTERN.match(normalized_line):
                last_spans[normalized_line] = (start, end)
            offset = self.lowercase_data.find(keyword, end)
        return [*spans.values(), *last_spans.values()]

    def _may_have_new_line(self, keyword: bytes) -> bool:
        """Return False only if no new line contains `keyword`."""
        if re.search(rb"\d", keyword):  # Normalization would make it equal to other numbers.
            return True
        normalized_keyword = keyword.translate(None, _HEX_DIGITS)
        # A long word is the least likely to occur, and is the fastest to search for.
        if max(normalized_keyword.split(), key=len, default=b"") not in self._unique_words:
            return False
        return normalized_keyword in self.new_normalized_lines

    def _get_line_span(self, offset: int) -> tuple[int, int]:
        """Return the start and the end of the line at `offset`, truncated if it is long."""
        minimum_start = max(0, offset - CONTEXT_BYTES_BEFORE)
        maximum_end = offset + CONTEXT_BYTES_BEFORE
        start = max(self.lowercase_data.rfind(b"\n", minimum_start, offset) + 1, minimum_start)
        end = self.lowercase_data.find(b"\n", offset, maximum_end)
        return start, end if end > offset else maximum_end

    def get_line_window(self, start: int, end: int) -> LineWindow:
        """Return the line from `start` to `end` with its context, all as one line."""
        if start not in self._windows_by_start:
            self._windows_by_start[start] = self._decode_line_window(start, end)
        return self._windows_by_start[start]

    def _decode_line_window(self, start: int, end: int) -> LineWindow:
        preceding_data = self.data[max(0, start - CONTEXT_BYTES_BEFORE) : start].rstrip()
        previous_line = _decode_log_text(preceding_data.rpartition(b"\n")[2])
        line = _decode_log_text(self.data[start:end])
        following_text = _decode_log_text(self.data[end : end + CONTEXT_BYTES_AFTER])
        line_start = len(previous_line) + 1
        text = f"{previous_line} {line} {following_text}"
        return LineWindow(text, line_start, line_start + len(line))

    @cached_property
    def _unique_words(self) -> bytes:
        return b" ".join(set(self.new_normalized_lines.split()))

    @cached_property
    def lowercase_data(self) -> bytes:
        return self.data.translate(_LOWERCASE_TABLE)

    @cached_property
    def text(self) -> str:
        """This is `data` with one character for each byte, so that offsets are equal."""
        return self.data.translate(bytes.maketrans(b'`"', b"''")).decode("latin-1")


def _iter_utf8_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the contents of `stream` in blocks, converted to UTF-8."""
    block = stream.read(CHUNK_SIZE)
    if block.startswith(_COMPRESSION_MAGIC_BYTES):
        raise InputError("the log is compressed", "unpack it, or pipe it through zcat or the like")
    encoding = json.detect_encoding(block)
    decoder = None
    if not encoding.startswith("utf-8"):
        decoder = codecs.getincrementaldecoder(encoding)("replace")
    while block:
        yield decoder.decode(block).encode(errors="replace") if decoder else block
        block = stream.read(CHUNK_SIZE)


def iter_chunks(stream: IO[bytes]) -> Iterator[LogChunk]:
    """Yield the chunks of `stream`. They overlap, so that each line has its context in one."""
    seen_lines: set[bytes] = set()
    line_number = 1
    data = b""
    start = 0
    for block in chain(_iter_utf8_blocks(stream), [None]):
        data = (data + (block or b"")).replace("\N{NO-BREAK SPACE}".encode(), b" ")
        end = len(data) if block is None else _find_chunk_end(data, start)
        if end == start:
            continue
        own_data = data[start:end]
        if not own_data.endswith(b"\n"):
            own_data += data[end : end + CONTEXT_BYTES_BEFORE].partition(b"\n")[0]
        new_lines = set(own_data.translate(_LOWERCASE_TABLE, _HEX_DIGITS).split(b"\n")) - seen_lines
        if len(seen_lines) + len(new_lines) < MAX_CACHED_LINES:
            seen_lines.update(filterfalse(_EXCEPTION_LINE_PATTERN.match, new_lines))
        yield LogChunk(data, range(start, end), line_number, b"\n".join(new_lines))
        dropped_size = max(0, end - TRACEBACK_BYTES)
        line_number += data.count(b"\n", 0, dropped_size)
        data = data[dropped_size:]
        start = end - dropped_size


def _find_chunk_end(data: bytes, start: int) -> int:
    """Return the offset after the last line from `start` on whose context is all in `data`."""
    limit = len(data) - CONTEXT_BYTES_AFTER - 2 * CONTEXT_BYTES_BEFORE
    if limit <= start:
        return start
    line_end = data.rfind(b"\n", max(start, limit - CONTEXT_BYTES_BEFORE), limit)
    return line_end + 1 if line_end >= 0 else limit


def _decode_log_text(data: bytes) -> str:
    """Return `data` as one line, with single spaces and single quotation marks."""
    text = data.decode(errors="replace")
    # In a Windows path, an escaped newline is the start of a name such as numpy.
    if not re.search(r"\b[A-Za-z]:\\\w", text):
        text = text.replace("\\n", " ")
    return " ".join(normalize_tool_output(text).split()).replace("`", "'").replace('"', "'")
