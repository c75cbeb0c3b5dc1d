"""The `accelpick` process, which is short-lived and keeps most of its objects until it exits."""

import atexit
import gc
import os
import sys
from contextlib import ExitStack
from importlib import import_module

from accelpick.interruptions import run_interruptibly
lazy from accelpick.cli.main import main
lazy from accelpick.library_imports import defer_library_imports
lazy from accelpick.streams import configure_standard_streams
lazy from accelpick.threads import IS_COMMAND_PROCESS, limit_thread_memory

GC_ALLOCATION_THRESHOLD = 1_000_000
# These import modules that a command seldom uses, such as tokenize, traceback and ipaddress.
_MODULES_WITH_UNUSED_IMPORTS = ("inspect", "logging", "urllib.parse")


def _import_standard_modules() -> None:
    """Import each of `_MODULES_WITH_UNUSED_IMPORTS`, and make its own imports lazy."""
    mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    try:
        for name in _MODULES_WITH_UNUSED_IMPORTS:
            import_module(name)
    finally:
        sys.set_lazy_imports(mode)


def _exit_without_finalization(status: int) -> None:
    """Exit with `status`, before the interpreter frees every object or flushes stdout again.

    `main` has flushed stdout and reported any failure. A second one would change the status to 120.
    """
    sys.stderr.flush()
    os._exit(status)


def _run_command() -> int:
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    configure_standard_streams()
    IS_COMMAND_PROCESS.set(True)
    limit_thread_memory()
    _import_standard_modules()
    defer_library_imports()
    return main(sys.argv[1:])


def run() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # Exit handlers run in reverse order, so this one follows all that the command registers.
    last_exit_handler = ExitStack()
    atexit.register(last_exit_handler.close)
    status = run_interruptibly(_run_command)
    last_exit_handler.callback(_exit_without_finalization, status)
    sys.exit(status)


if __name__ == "__main__":
    run()
