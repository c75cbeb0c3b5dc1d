"""The lock that keeps `cache prune` from deleting a download that another process is using."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

CACHE_LOCK_FILENAME = ".accelpick-cache.lock"


def _open_lock_file(cache_directory: Path) -> BinaryIO | None:
    """Return the lock file, or None if it cannot be opened. NFS locks need both access modes."""
    for mode in ("a+b", "rb"):  # Another user may own it.
        with suppress(OSError):
            return (cache_directory / CACHE_LOCK_FILENAME).open(mode)
    return None


def acquire_shared_lock(cache_directory: Path) -> BinaryIO | None:
    """Wait for any `cache prune` to end, and return a file that holds the lock until it is closed.

    An unwritable `cache_directory` gives None.
    """
    with suppress(OSError):
        cache_directory.mkdir(parents=True, exist_ok=True)
    file = _open_lock_file(cache_directory)
    if file and sys.platform != "win32":
        with suppress(OSError):  # The file system has no locks.
            fcntl.flock(file, fcntl.LOCK_SH)
    return file


def _is_open_elsewhere(path: Path) -> bool:
    """Return True if a process on Windows has `path` open, which prevents its deletion."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        return True
    return False


@contextmanager
def try_exclusive_lock(cache_directory: Path) -> Iterator[bool]:
    """Yield True if no other process is using `cache_directory`, and keep others from starting.

    The result is False on a file system without locks, since nothing shows that it is unused.
    """
    if sys.platform == "win32":
        yield not _is_open_elsewhere(cache_directory / CACHE_LOCK_FILENAME)
        return
    file = _open_lock_file(cache_directory)
    if not file:
        yield False
        return
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            is_locked = False
        else:
            is_locked = True
        yield is_locked
