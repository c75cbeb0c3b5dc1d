"""Ctrl-C, which Python can raise as KeyboardInterrupt in any function, including a finalizer.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from types import FrameType

INTERRUPTED_EXIT_STATUS = 130


def report_interruption() -> int:
    """Print that the command was interrupted, and return its exit status."""
    print("interrupted", file=sys.stderr, flush=True)
    return INTERRUPTED_EXIT_STATUS


def _is_caused_by_interruption(error: BaseException) -> bool:
    """Return True if `error` is a KeyboardInterrupt, or was raised while one was handled.

    Cleanup code can fail on the state that an interrupted function left, such as a released lock.
    """
    current: BaseException | None = error
    while current is not None:
        if isinstance(current, KeyboardInterrupt):
            return True
        current = current.__context__
    return False


def _interrupt_next_call(frame: FrameType, event: str, argument: object) -> None:
    """Raise KeyboardInterrupt in the next function. Python then removes this profile function."""
    if event == "call":
        raise KeyboardInterrupt


def _handle_unraisable_exception(unraisable: sys.UnraisableHookArgs) -> None:
    """Raise again a KeyboardInterrupt that Python discarded in a finalizer.

    Other errors are ignored, because a finalizer fails if Ctrl-C interrupted the constructor.
    """
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        sys.setprofile(_interrupt_next_call)


def run_interruptibly(run_command: Callable[[], int]) -> int:
    """Return the exit status of `run_command`, which Ctrl-C stops without a traceback.

    This changes the whole process. Afterwards, Ctrl-C terminates it at once.
    """
    sys.unraisablehook = _handle_unraisable_exception
    try:
        try:
            return run_command()
        finally:
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
    except BaseException as error:
        if not _is_caused_by_interruption(error):
            raise
        return report_interruption()
