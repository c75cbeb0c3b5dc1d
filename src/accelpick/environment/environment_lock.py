"""The file lock that lets only one process at a time change an environment.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import logging
import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from accelpick.prefixes import LOCK_FILE, LOCK_OWNER_FILE

log = logging.getLogger("accelpick")
_POLL_INTERVAL_SECONDS = 0.05
HEARTBEAT_INTERVAL_SECONDS = 5.0
# It exceeds the 60 seconds for which NFS may cache a modification time.
OWNER_TIMEOUT_SECONDS = 75.0


def _acquire_file_lock(descriptor: int) -> None:
    """Raise BlockingIOError or PermissionError if another process holds the lock."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_same_file(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _hold_file_lock(path: Path, wait: Callable[[], None]) -> Iterator[tuple[int, bool]]:
    """Yield a descriptor of `path`, and whether its file system could lock it."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("ab")
        except FileNotFoundError:  # The previous holder has just removed the empty directory.
            continue
        with file:
            is_locked = True
            try:
                _acquire_file_lock(file.fileno())
            except (BlockingIOError, PermissionError):
                wait()
                continue
            except OSError as error:  # Lustre and NFS can be mounted without locks.
                log.debug("cannot lock %s: %s", path, error)
                is_locked = False
            # The previous holder may have deleted the file that was opened.
            if not _is_same_file(file.fileno(), path):
                continue
            try:
                yield file.fileno(), is_locked
            finally:
                with suppress(OSError):
                    if _is_same_file(file.fileno(), path):
                        path.unlink()
            return


def _try_creating_owner_link(path: Path, wait: Callable[[], None], *, is_locked: bool) -> bool:
    """Make `path` a link to this host's name, once its previous owner has gone.

    Return False if the file system has no symbolic links.
    """
    host_name = platform.node() or "localhost"
    last_heartbeat, deadline = None, 0.0
    while True:
        try:
            os.symlink(host_name, path)
            return True
        except FileExistsError:
            pass
        except OSError:
            return False
        with suppress(FileNotFoundError):
            heartbeat = path.lstat().st_mtime_ns
            if heartbeat != last_heartbeat:
                last_heartbeat, deadline = heartbeat, time.monotonic() + OWNER_TIMEOUT_SECONDS
            # A live owner on this host would hold the file lock.
            if (is_locked and os.readlink(path) == host_name) or time.monotonic() > deadline:
                path.unlink()
            else:
                wait()


@contextmanager
def _hold_ownership(path: Path, wait: Callable[[], None], *, is_locked: bool) -> Iterator[None]:
    """Exclude the processes that a file lock misses, as on Lustre, where it may be per host."""
    if sys.platform == "win32" or not _try_creating_owner_link(path, wait, is_locked=is_locked):
        yield
        return
    is_released = threading.Event()

    def send_heartbeats() -> None:
        while not is_released.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError):
                os.utime(path, follow_symlinks=False)

    try:
        with suppress(RuntimeError):  # The limit on threads or address space has been reached.
            threading.Thread(target=send_heartbeats, daemon=True).start()
        yield
    finally:
        is_released.set()
        with suppress(OSError):
            path.unlink()


@contextmanager
def lock_environment(directory: Path) -> Iterator[int]:
    """Wait for the lock on `directory`, and yield its file descriptor.

    A child process that inherits the descriptor holds the lock until it exits.
    """
    has_logged_wait = False

    def wait_for_holder() -> None:
        nonlocal has_logged_wait
        if not has_logged_wait:
            log.info("Waiting for another install into %s", directory)
        has_logged_wait = True
        time.sleep(_POLL_INTERVAL_SECONDS)

    with _hold_file_lock(directory / LOCK_FILE, wait_for_holder) as (descriptor, is_locked):
        owner_path = directory / LOCK_OWNER_FILE
        with _hold_ownership(owner_path, wait_for_holder, is_locked=is_locked):
            yield descriptor
