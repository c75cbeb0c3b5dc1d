"""Finding the Python installations of this machine."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from findpython.providers import ALL_PROVIDERS


def _can_have_version(executable: Path, minor_version: str) -> bool:
    """Return False if the file name shows that `executable` is not that version of CPython."""
    if os.name == "nt":  # Its executables do not have the version in their names.
        return re.fullmatch(r"python[\d.t]*\.exe", executable.name.lower()) is not None
    return f"python{minor_version}" in (executable.name, executable.resolve().name)


def iter_python_executables(minor_version: str) -> Iterator[Path]:
    """Yield the executables that may be CPython `minor_version`, such as "3.14" or "3.14t".

    Those on PATH come first, then those of asdf, pyenv, Rye and uv, and those that Windows or macOS
    has registered. None of them is run.
    """
    seen: set[Path] = set()
    for provider_class in ALL_PROVIDERS.values():
        executables = []
        with suppress(OSError):
            if provider := provider_class.create():
                executables = [python.executable for python in provider.find_pythons()]
        for executable in executables:
            if _can_have_version(executable, minor_version) and executable.resolve() not in seen:
                seen.add(executable.resolve())
                yield executable
