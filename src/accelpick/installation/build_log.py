"""The output of a failed build: its cause, its informative lines, and a file that has all of it."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from accelpick.wheel_index.tables.build_failures import BuildFailure

_MAX_EXCERPT_LINE_COUNT = 8
# A longer last line only repeats the command that has failed.
_MAX_CONCLUSION_LENGTH = 160
_KEPT_END_LENGTH = 200  # So much of each end of a long line is kept.
# The cause is near the end, and a compiler can print a million lines of warnings before it.
_MAX_SEARCHED_LINE_COUNT = 20_000
_ESCAPE_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TRACEBACK_HEADING_PATTERN = re.compile(
    r"\s*(Traceback \(most recent call last\):|During handling of the above|The above exception)"
)
_FRAME_PATTERN = re.compile(r'(\s+)File ".*", line \d+')


class FailureMatch(NamedTuple):
    """The `line` of a log that shows `failure`. `name` is what it lacks, if the line says so."""

    failure: BuildFailure
    line: str
    name: str


def _iter_lines_without_frames(output: str) -> Iterator[str]:
    frame_indent = None
    for line in _ESCAPE_SEQUENCE_PATTERN.sub("", output).splitlines():
        if frame := _FRAME_PATTERN.match(line):
            frame_indent = f"{frame[1]} "
        elif not (frame_indent and line.startswith(frame_indent)):
            frame_indent = None
            if line.strip() and not _TRACEBACK_HEADING_PATTERN.match(line):
                yield line.rstrip()


def _truncate_line(line: str) -> str:
    if len(line) <= 2 * _KEPT_END_LENGTH:
        return line
    return f"{line[:_KEPT_END_LENGTH]} ... {line[-_KEPT_END_LENGTH:]}"


def list_informative_lines(output: str) -> list[str]:
    """Return the last lines of `output`, without blank lines and the frames of tracebacks."""
    lines = list(_iter_lines_without_frames(output))[-_MAX_SEARCHED_LINE_COUNT:]
    return list(map(_truncate_line, lines))


def _match_line(line: str, failures: Sequence[BuildFailure]) -> FailureMatch | None:
    for failure in failures:
        for pattern in failure["patterns"]:
            if match := re.search(pattern, line):
                return FailureMatch(failure, line.strip(), match.groupdict().get("name") or "")
    return None


def _iter_matches_backwards(
    lines: Sequence[str], failures: Sequence[BuildFailure]
) -> Iterator[FailureMatch]:
    return filter(None, (_match_line(line, failures) for line in reversed(lines)))


def find_failure(lines: Sequence[str], failures: Sequence[BuildFailure]) -> FailureMatch | None:
    """Return a decisive failure in `lines`, or else the last one.

    An earlier message often comes from a test for an optional feature, after which a build goes on.
    """
    decisive_failures = [failure for failure in failures if failure.get("decisive")]
    if match := next(_iter_matches_backwards(lines, decisive_failures), None):
        return match
    generic_match = None
    for match in _iter_matches_backwards(lines, failures):
        if match.failure.get("generic"):
            generic_match = match  # A compiler's first error causes many of the others.
        elif generic_match and match.failure.get("explains") != generic_match.failure["id"]:
            break
        else:
            return match
    return generic_match


def select_excerpt(lines: Sequence[str], match: FailureMatch | None) -> list[str]:
    """Return the line of `match` and the last of `lines`, or more of them without a match."""
    if not match:
        return list(lines[-_MAX_EXCERPT_LINE_COUNT:])
    last_line = lines[-1].strip()
    if last_line == match.line or len(last_line) > _MAX_CONCLUSION_LENGTH:
        return [match.line]
    return [match.line, last_line]


def write_build_log(output: str, name: str, directory: Path) -> Path | None:
    """Write `output` to `name`.log in `directory`, or else to a temporary file. Return the path.

    Only the user can read it, because a build can print its environment variables.
    """
    stem = re.sub(r"[^A-Za-z0-9.+_-]", "_", name)[:80].lstrip(".") or "build"
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        path = _write_private_file(output, stem, directory)
        with suppress(OSError):  # Another user of the cache may own that name.
            return path.replace(directory / f"{stem}.log")
        return path
    with suppress(OSError):
        return _write_private_file(output, f"accelpick-{stem}", None)
    return None


def _write_private_file(text: str, stem: str, directory: Path | None) -> Path:
    descriptor, path = tempfile.mkstemp(".log", f"{stem}-", directory)
    with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
        file.write(f"{text}\n")
    return Path(path)
