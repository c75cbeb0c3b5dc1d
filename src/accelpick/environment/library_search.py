"""Locating a shared library as the dynamic loader of a Python would, without loading it."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from accelpick.machine.probe import capture_command_output
from accelpick.prefixes import find_conda_prefix

_DEFAULT_DIRECTORIES = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


def list_library_path_directories() -> list[Path]:
    """Return the directories in LD_LIBRARY_PATH."""
    entries = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
    return [Path(entry) for entry in entries if entry]


def list_preloaded_libraries() -> list[str]:
    """Return the paths and file names in LD_PRELOAD."""
    return list(filter(None, re.split("[: ]", os.environ.get("LD_PRELOAD", ""))))


class LibrarySearch:
    """The directories and the cache that the loader searches for the Python at `executable`."""

    def __init__(self, executable: str) -> None:
        self.executable = executable

    def find_library(self, name: str) -> str | None:
        """Return the path of the library with the file name `name`, or None if there is none."""
        return next(filter(os.path.isfile, map(str, self._iter_candidate_paths(name))), None)

    def _iter_candidate_paths(self, name: str) -> Iterator[Path]:
        if os.name == "nt":
            yield from (directory / name for directory in self._list_windows_directories())
            return
        yield from (directory / name for directory in list_library_path_directories())
        # A conda Python has its prefix in its RPATH, which also applies in a venv made from it.
        if prefix := find_conda_prefix(os.path.realpath(self.executable)):
            yield prefix / "lib" / name
        yield from self.iter_system_paths(name)

    def iter_system_paths(self, name: str) -> Iterator[Path]:
        """Yield the paths that the Linux loader tries last for the library `name`."""
        if name in self._loader_cache:
            yield Path(self._loader_cache[name])
        for directory in _DEFAULT_DIRECTORIES:
            yield Path(directory, f"{platform.machine()}-linux-gnu", name)
            # Where 64-bit libraries have their own directory, /usr/lib has 32-bit ones.
            if directory.endswith("64") or not os.path.isfile("/usr/lib64/libc.so.6"):
                yield Path(directory, name)

    def _list_windows_directories(self) -> list[Path]:
        python_directory = Path(self.executable).parent
        return [
            python_directory,
            python_directory / "Library" / "bin",
            Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32"),
            *map(Path, os.get_exec_path()),
        ]

    @cached_property
    def _loader_cache(self) -> dict[str, str]:
        """The first path that ld.so.cache lists for each library name."""
        output = capture_command_output("/sbin/ldconfig", "-p")
        entries = re.findall(r"(\S+) \((.*)\) => (\S+)", output)
        # A 64-bit host also lists 32-bit libraries, without "64" in their flags.
        native_entries = [entry for entry in entries if "64" in entry[1]] or entries
        return {name: path for name, _, path in reversed(native_entries)}
