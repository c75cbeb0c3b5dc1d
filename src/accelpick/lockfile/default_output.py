"""The path to which `lock` writes if none is given."""

from __future__ import annotations

import os
from pathlib import Path

from accelpick.config.requirements_file import read_text
from accelpick.errors import InputError
from accelpick.lockfile.formats import registry
from accelpick.lockfile.store import is_accelpick_lock

DIRECTORY_NAME = "locks"
DEFAULT_FILENAME = "pylock.toml"


def _get_default_filename(format_name: str) -> str:
    """Return a name such as requirements-lock.txt, which cannot be that of the project's input."""
    filename = registry.get_format(format_name).filename_template.format("lock")
    return DEFAULT_FILENAME if filename.endswith(".toml") else filename


def _is_own_lock(path: Path) -> bool:
    return path.is_file() and is_accelpick_lock(read_text(path))


def has_own_locks(path: Path) -> bool:
    """Return True if `path` is one of accelpick's locks, or a directory with one."""
    return _is_own_lock(path) or any(map(_is_own_lock, path.glob("*.*")))


def find_existing_output(directory: Path, format_name: str | None) -> str | None:
    """Return the default output in `directory` that has accelpick's locks already, if any."""
    locks_directory = directory / DIRECTORY_NAME
    if has_own_locks(locks_directory):
        return os.path.relpath(locks_directory)
    format_names = [format_name] if format_name else registry.LOCK_FORMAT_NAMES
    paths = [directory / _get_default_filename(name) for name in format_names]
    paths.sort(key=lambda path: path.name != DEFAULT_FILENAME)
    return next((os.path.relpath(path) for path in paths if _is_own_lock(path)), None)


def select_new_output(
    directory: Path, format_name: str | None, *, is_conda: bool, is_fleet: bool
) -> str:
    """Return the path of the first lock in `directory`, or of the first locks of a fleet."""
    if is_fleet:
        return os.path.relpath(directory / DIRECTORY_NAME) + os.sep
    if is_conda and not format_name:
        format_name = registry.get_default_format(is_conda=True).name
    filename = _get_default_filename(format_name) if format_name else DEFAULT_FILENAME
    path = os.path.relpath(directory / filename)
    if os.path.exists(path):
        hint = f"name another file with -o, or overwrite it with -o {path}"
        raise InputError(f"{path} exists, and is not one of accelpick's locks", hint)
    return path
