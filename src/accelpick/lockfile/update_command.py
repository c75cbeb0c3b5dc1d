"""The command that makes an existing lock again, for hints."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from accelpick.errors import LockMismatchError
from accelpick.lockfile.model import Lock
from accelpick.output.shell import format_command_line


def format_update_command(lock: Lock, path: str | Path, *flags: str) -> str:
    """Return the command for `lock`, which is at `path`, or for its directory of locks."""
    output = Path(path).parent if lock.request.directory_lock_count else path
    arguments = ["accelpick", "lock", "-o", str(output), *flags]
    return format_command_line(arguments, {}, windows=os.name == "nt")


def create_mismatch_error(
    message: str, cause: str, lock: Lock, path: str, other_hints: Sequence[str | None]
) -> LockMismatchError:
    """Return the refusal of `lock`, whose last hint is the command that retargets it."""
    command = format_update_command(lock, path, "--retarget")
    subject = "every lock there" if lock.request.directory_lock_count else "it"
    hints = [*other_hints, f"to replace {subject} with a lock for this machine: {command}"]
    return LockMismatchError(message, "\n".join(filter(None, hints)), cause, command)
