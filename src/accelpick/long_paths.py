"""Paths that may be longer than the 260 characters to which Windows limits them by default."""

from __future__ import annotations

import ntpath
import os
from pathlib import Path

_EXTENDED_PREFIX = "\\\\?\\"


def to_long_path(path: Path) -> Path:
    """Return `path` in a form under which paths of any length can be opened."""
    return Path(add_extended_prefix(os.path.abspath(path))) if os.name == "nt" else path


def add_extended_prefix(windows_path: str) -> str:
    """Return the absolute, normalized `windows_path` as an extended-length path."""
    if windows_path.startswith(_EXTENDED_PREFIX):
        return windows_path
    if windows_path.startswith(2 * ntpath.sep):
        return f"{_EXTENDED_PREFIX}UNC{windows_path[1:]}"
    return _EXTENDED_PREFIX + windows_path


def join_member_path(directory: Path | str, name: str) -> str:
    """Return the path of the archive member `name`. In an extended path, "/" is no separator."""
    return f"{directory}{os.sep}{name.replace('/', os.sep)}"
