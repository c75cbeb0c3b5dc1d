"""Creating a venv, and removing only the files that were created if that fails."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from accelpick.prefixes import LOCK_FILE, LOCK_OWNER_FILE, get_python_path

# A new venv has it until its first install is done, so that a later run can finish creating it.
INCOMPLETE_MARKER = ".accelpick-unmade"
_VENV_ENTRIES = {"bin", "scripts", "include", "lib", "lib64", "pyvenv.cfg", ".gitignore"}


def can_create_venv(directory: Path) -> bool:
    """Return True if `directory` is absent, empty, or a venv that accelpick did not finish."""
    if not directory.is_dir():
        return not os.path.lexists(directory)
    names = {path.name.lower() for path in directory.iterdir()} - {LOCK_FILE, LOCK_OWNER_FILE}
    if INCOMPLETE_MARKER in names:
        return names <= {INCOMPLETE_MARKER, *_VENV_ENTRIES}
    return not names


def _list_paths(directory: Path) -> set[Path]:
    return {
        parent / name
        for parent, directory_names, file_names in directory.walk()
        for name in (*directory_names, *file_names)
    }


def _list_venv_paths(directory: Path) -> set[Path]:
    names = (INCOMPLETE_MARKER, *_VENV_ENTRIES)
    paths = _list_paths(directory)
    return {path for path in paths if path.relative_to(directory).parts[0].lower() in names}


def _remove_venv_paths(directory: Path, paths: set[Path]) -> None:
    # Remove the interpreter first, because without pyvenv.cfg it acts as the system Python.
    python = get_python_path(directory)
    for path in sorted(paths, key=lambda path: (path != python, -len(path.parts))):
        with suppress(OSError):
            if path.is_dir(follow_symlinks=False):
                path.rmdir()
            else:
                path.unlink()


@contextmanager
def create_venv_or_remove(directory: Path, run_venv: Callable[[], None]) -> Iterator[None]:
    """Call `run_venv`. If it or the block fails, remove the files that `run_venv` created.

    The caller must hold the environment's lock, and the block must revert its own changes.
    """
    directory = directory.resolve()
    existing_paths = _list_paths(directory)
    venv_paths: set[Path] | None = None
    try:
        (directory / INCOMPLETE_MARKER).touch()
        run_venv()
        venv_paths = _list_venv_paths(directory)
        yield
    except BaseException:
        venv_paths = venv_paths or _list_venv_paths(directory)
        _remove_venv_paths(directory, venv_paths - existing_paths)
        raise
