"""Where an error in a log was raised, according to its message and its traceback."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

TRACEBACK_HEADER = "Traceback (most recent call last)"
# An editable or `setup.py install` package has an egg directory before its module.
_PACKAGE_PATH_PATTERN = re.compile(r"(?:site|dist)-packages/+(?:[^/\s]+\.egg/+)?(\w+)")
_BINARY_PATH_PATTERN = re.compile(r"""(?<![^\s'"(])[^\s'"(]+\.(?:so(?:\.\d+)*|pyd|dll|dylib)\b""")
# A frame as Python, IPython, rich or pytest prints it, and the line after it.
_FRAME_PATTERN = re.compile(
    r'(?:File "(?P<quoted>[^"<\n]+|<stdin>)", line \d|(?P<cell>Cell In ?\[|<ipython-input)'
    r"|(?<!\S)(?P<bare>[^\s:]+\.py):\d+[,:]? in )(?=.*\n?(?P<source>.*))"
)
# A warning, and the source line that Python prints after it.
_WARNING_RECORD_PATTERN = re.compile(r"(?m)^.*:\d+: \w*Warning: .*\n +\S.*")
_EXCEPTION_LINE_PATTERN = re.compile(r"(?m)^[\w.]+(?:Error|Exception): ")
_STANDARD_LIBRARY_PATTERN = re.compile(r"/lib(?:64)?/python[\d.t]+/|/[Ll]ib/(?:\w+/)?\w+\.py$")
_PROVIDER_PATH_PATTERN = re.compile(r"Expected in: (?:<[\w-]*> )?(/\S+)")
EXCEPTION_PATTERN = re.compile(r"\b(\w+(?:Error|Exception)):(?!:)")


@dataclass(frozen=True)
class ErrorLocation:
    """The files that an error's message and traceback name."""

    # The top-level modules of installed packages. The innermost is first.
    modules: Sequence[str] = ()
    binary_path: str | None = None  # The library or extension that the message is about.
    # The top-level module of the innermost frame, or "" if it belongs to no installed package.
    frame_module: str | None = None
    provider_path: str | None = None  # The library in which macOS expected a symbol.
    exception_class: str | None = None
    # Like `frame_module`, for the innermost frame that does not forward `**kwargs`.
    caller_module: str | None = None

    @property
    def binary_module(self) -> str | None:
        """This is the top-level module that contains `binary_path`, if a package installed it."""
        modules = _PACKAGE_PATH_PATTERN.findall(self.binary_path or "")
        return modules[-1] if modules else None


def parse_error_location(
    preceding_text: str, line: str, message_offset: int, following_text: str
) -> ErrorLocation:
    """Return the location of the message at `message_offset` in `line`.

    `preceding_text` and `following_text` are the parts of the log before and after `line`.
    """
    traceback = _select_traceback(preceding_text, line).replace("\\", "/")
    line = line.replace("\\", "/")
    frames = list(_FRAME_PATTERN.finditer(traceback))
    provider_match = _PROVIDER_PATH_PATTERN.search(f"{line} {following_text}")
    exception_match = EXCEPTION_PATTERN.search(line)
    return ErrorLocation(
        list(dict.fromkeys(reversed(_PACKAGE_PATH_PATTERN.findall(f"{traceback}\n{line}")))),
        _find_binary_path(line, message_offset),
        _find_innermost_module(frames),
        provider_path=provider_match[1] if provider_match else None,
        exception_class=exception_match[1] if exception_match else None,
        caller_module=_find_innermost_module(
            [frame for frame in frames if "**" not in frame["source"]]
        ),
    )


def _select_traceback(preceding_text: str, line: str) -> str:
    """Return the part of `preceding_text` whose paths are related to the error in `line`."""
    traceback = preceding_text.rpartition(TRACEBACK_HEADER)[2]
    if _EXCEPTION_LINE_PATTERN.match(line):
        # An earlier exception ended its traceback, unless it is on the line before and wraps this.
        *finished_parts, remainder = _EXCEPTION_LINE_PATTERN.split(traceback)
        if finished_parts and "\n" in remainder.strip():
            traceback = remainder
    return _WARNING_RECORD_PATTERN.sub("", traceback)


def _find_binary_path(line: str, message_offset: int) -> str | None:
    """Return the last binary in `line` that starts before the message, or else the first one."""
    matches = list(_BINARY_PATH_PATTERN.finditer(line))
    preceding_matches = [match for match in matches if match.start() < message_offset]
    candidates = preceding_matches[-1:] or matches
    return candidates[0][0] if candidates else None


def _find_innermost_module(frames: Sequence[re.Match[str]]) -> str | None:
    """Return `ErrorLocation.frame_module` for the last frame outside the standard library."""
    for frame in reversed(frames):
        path = frame["quoted"] or frame["cell"] or frame["bare"]
        if modules := _PACKAGE_PATH_PATTERN.findall(path):
            return str(modules[-1])
        if not _STANDARD_LIBRARY_PATTERN.search(path):
            return ""
    return None
