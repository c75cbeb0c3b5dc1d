"""Running pip so that each path is saved in a rollback point just before pip changes it.

A script lets pip download and build, so it cannot list the affected files in advance. Python's
audit events name them. This file runs in the target's interpreter, with the arguments ROOT, the
path of a wheel of pip or an empty string, and then those of pip.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path
from typing import Any

from accelpick.prefixes import find_site_directories, get_python_path
from accelpick.scripts.runtime.build_index import run_pip_main
from accelpick.transactions.rollback_point import RollbackPoint

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# For each event, the number of leading arguments that are paths. The last one is a dir_fd.
_PATH_COUNT_BY_EVENT = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2}


class _AuditHook:
    def __init__(self, rollback_point: RollbackPoint) -> None:
        self._rollback_point = rollback_point
        root = rollback_point.root
        # A subdirectory may be a symbolic link that leads out of the root.
        directories = [root, get_python_path(root).parent, *find_site_directories(root)]
        self._saved_prefixes = tuple(os.path.join(path.resolve(), "") for path in directories)
        self._lock = threading.RLock()
        self._is_saving = False

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and arguments[2] & _WRITE_FLAGS:
            self._save_path(arguments[0], copy=True)
        # pip passes a dir_fd only to delete its own temporary directories.
        elif event in _PATH_COUNT_BY_EVENT and arguments[-1] in (None, -1):
            for path in arguments[: _PATH_COUNT_BY_EVENT[event]]:
                self._save_path(path, is_renamed=event == "os.rename")

    def _save_path(
        self, path: str | bytes, *, copy: bool = False, is_renamed: bool = False
    ) -> None:
        with self._lock:
            if self._is_saving:  # Saving raises audit events too.
                return
            self._is_saving = True
            try:
                directory, name = os.path.split(os.path.abspath(os.fsdecode(path)))
                real_path = os.path.join(self._rollback_point.get_real_directory(directory), name)
                if not real_path.startswith(self._saved_prefixes):
                    return
                if is_renamed and os.path.isdir(real_path) and not os.path.islink(real_path):
                    self._rollback_point.save_directories([real_path], is_exclusive=False)
                else:
                    self._rollback_point.save_files([real_path], copy=copy)
            finally:
                self._is_saving = False


def run_pip() -> None:
    root, pip_wheel, *arguments = sys.argv[1:]
    sys.addaudithook(_AuditHook(RollbackPoint(Path(root))).handle_event)
    if pip_wheel:
        sys.path.insert(0, pip_wheel)
    sys.argv[1:] = arguments
    run_pip_main()
