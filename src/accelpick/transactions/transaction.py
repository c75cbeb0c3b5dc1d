"""Holding an environment's lock, and restoring the environment if a change fails.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import logging
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from accelpick.environment.environment_lock import lock_environment
from accelpick.errors import InstallerError
from accelpick.prefixes import (
    PENDING_CHANGE_FILE,
    ROLLBACK_DIRECTORY,
    has_transaction_files,
    is_writable,
)
from accelpick.transactions.recovery import Change, recover_transaction, write_change
from accelpick.transactions.restoration import restore_paths
from accelpick.transactions.rollback_point import RollbackPoint

log = logging.getLogger("accelpick")
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


@dataclass(frozen=True)
class Transaction:
    """A change in progress. Each path must be saved in `rollback_point` before it is changed."""

    rollback_point: RollbackPoint
    lock_descriptor: int  # For installers to inherit.


class _SignalHandler:
    """Turns the first signal into KeyboardInterrupt, and keeps later ones from stopping cleanup."""

    def __init__(self) -> None:
        self.is_deferring = False
        self._deferred_signal: int | None = None

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        if self.is_deferring or signal_number != signal.SIGINT:
            self._deferred_signal = signal_number
        if not self.is_deferring:
            self.is_deferring = True
            raise KeyboardInterrupt

    @contextmanager
    def replace_default_handlers(self) -> Iterator[None]:
        """Handle the signals that would end the process, and deliver a deferred one afterwards."""
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, n) for n in _SIGNAL_NAMES if hasattr(signal, n)):
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    previous_handlers[number] = signal.signal(number, self._handle_signal)
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
            if self._deferred_signal:
                signal.raise_signal(self._deferred_signal)


def has_pending_change(root: Path) -> bool:
    """Return True if a transaction in `root` is running, or was killed."""
    return (root / PENDING_CHANGE_FILE).exists()


def _discard_rollback_point(root: Path) -> None:
    if has_pending_change(root):  # Removing this one file ends the transaction.
        (root / PENDING_CHANGE_FILE).unlink()
    shutil.rmtree(root / ROLLBACK_DIRECTORY, ignore_errors=True)


@contextmanager
def _report_restore_failure(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = f"fix that and run the command again; {ROLLBACK_DIRECTORY} has the old files"
        raise InstallerError(f"{root} could not be restored: {error}", hint) from None


class LockedEnvironment:
    """The environment at `root`, while this process holds its lock."""

    def __init__(self, root: Path, lock_descriptor: int, signal_handler: _SignalHandler) -> None:
        self.root = root
        self.lock_descriptor = lock_descriptor
        self._signal_handler = signal_handler

    @contextmanager
    def open_transaction(self, change: Change) -> Iterator[Transaction]:
        """Yield a transaction, and revert it if the block fails."""
        rollback_point = RollbackPoint(self.root)
        try:
            rollback_point.directory.mkdir(exist_ok=True)
            write_change(change, rollback_point.root)
            yield Transaction(rollback_point, self.lock_descriptor)
            self._signal_handler.is_deferring = True
            (self.root / PENDING_CHANGE_FILE).unlink()
        except BaseException:
            self._signal_handler.is_deferring = True
            with _report_restore_failure(self.root):
                restore_paths(rollback_point.root)
            _discard_rollback_point(self.root)
            log.info("Nothing was changed in %s", self.root)
            raise
        _discard_rollback_point(self.root)


@contextmanager
def _remove_if_created(directory: Path) -> Iterator[None]:
    """Remove `directory` and its parents if the block creates them and leaves them empty."""
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        yield
    finally:
        with suppress(OSError):
            for path in missing_directories:
                path.rmdir()


@contextmanager
def lock_and_recover(root: Path) -> Iterator[LockedEnvironment]:
    """Lock the environment at `root`, which may not exist yet, and end any killed transaction."""
    signal_handler = _SignalHandler()
    with ExitStack() as stack:
        stack.enter_context(signal_handler.replace_default_handlers())
        stack.enter_context(_remove_if_created(root))
        lock_descriptor = stack.enter_context(lock_environment(root))
        if has_pending_change(root):
            with _report_restore_failure(root):
                recover_transaction(RollbackPoint(root))
        _discard_rollback_point(root)
        yield LockedEnvironment(root, lock_descriptor, signal_handler)


def recover_environment(root: Path) -> None:
    """Wait for a running transaction in `root`, or end one that was killed."""
    if has_pending_change(root) or (has_transaction_files(root) and is_writable(root)):
        with lock_and_recover(root):
            pass
