"""Printing for the commands. Results go to stdout, and progress, notes and errors to stderr."""

from __future__ import annotations

import json
import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, override

from accelpick.cli.status_line import hide_status_line
from accelpick.cli.style import Block, Line, Span, Style, format_command, format_labeled
from accelpick.cli.terminal import write_blocks
from accelpick.errors import AccelpickError
lazy from accelpick import Check

logger = logging.getLogger("accelpick")


class _LogHandler(logging.Handler):
    """Prints the library's log to stderr. A warning is a note."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            print_to_stderr([format_note(message)])
        elif record.levelno >= logging.INFO:
            print_to_stderr([message])
        else:
            print_to_stderr([Span(message, Style.VERBATIM)])


def configure_logging(*, verbose: bool, quiet: bool) -> None:
    """Send the library's log to stderr, at the level that -v or -q selects."""
    logger.handlers = [_LogHandler()]
    if verbose:
        logger.setLevel(logging.DEBUG)
    elif quiet:
        logger.setLevel(logging.ERROR)
    else:
        logger.setLevel(logging.INFO)


def print_lines(lines: Iterable[Block]) -> None:
    """Print `lines` to stdout. A terminal gets them wrapped and in colour."""
    with hide_status_line():
        write_blocks(lines, sys.stdout)


def print_to_stderr(lines: Iterable[Block]) -> None:
    """Print `lines` to stderr, even under -q."""
    with hide_status_line(), suppress(OSError):
        write_blocks(lines, sys.stderr)


def print_commands(commands: Iterable[str], *, indent: int = 0) -> None:
    """Print `commands` to stdout, one to a line. A program that reads them gets them unchanged."""
    if sys.stdout.isatty():
        print_lines(format_command(command, indent=indent) for command in commands)
    else:
        margin = "".ljust(indent)
        sys.stdout.writelines(f"{margin}{command}\n" for command in commands)


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=2))


def log_lines(lines: Iterable[Block]) -> None:
    """Print `lines` to stderr, except under -q."""
    if logger.isEnabledFor(logging.INFO):
        print_to_stderr(lines)


def format_note(note: str) -> Line:
    return format_labeled("note", Style.WARNING, note)


def log_notes(notes: Iterable[str]) -> None:
    log_lines(map(format_note, notes))


def format_notes(notes: Sequence[str]) -> list[Block]:
    """Return a line for each of `notes`, after a blank line if there are any."""
    if not notes:
        return []
    return ["", *map(format_note, notes)]


def serialize_checks(checks: Sequence[Check]) -> dict[str, Any]:
    """Return the JSON keys for `checks`. If one failed, `error` describes it as any other error."""
    document: dict[str, Any] = {"checks": [check.to_json() for check in checks]}
    if failed := next((check for check in checks if check.status == "failed"), None):
        document["error"] = {"cause": failed.cause, "message": str(failed), "hint": None}
    return document


def format_hints(hint: str | None, *, indent: int = 2) -> list[Line]:
    """Return a labeled line for each line of `hint`."""
    lines = (hint or "").splitlines()
    return [format_labeled("hint", Style.HINT, line, indent=indent) for line in lines]


def _format_error(error: AccelpickError) -> list[Line]:
    outcome, *details = error.message.splitlines() or [""]
    return [
        format_labeled("error", Style.ERROR, outcome),
        *(Line(detail, indent=2) for detail in details),
        *format_hints(error.hint),
    ]


def print_error(error: AccelpickError, *, as_json: bool) -> None:
    """Print `error` as JSON to stdout, or else as text to stderr."""
    with suppress(OSError):  # The error may be that stdout cannot be written.
        if as_json:
            details: dict[str, Any] = {
                "cause": error.cause,
                "message": error.message,
                "hint": error.hint,
            }
            if error.remedies:
                details["remedies"] = [remedy.to_json() for remedy in error.remedies]
            print_json({"schema": 1, "error": details})
        sys.stdout.flush()
        if as_json:
            return
    print_to_stderr(_format_error(error))
