"""The directory layout of an environment, and checks on where one can be created.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
from pathlib import Path

from accelpick.errors import InputError

# These are in the root of an environment while it is changed.
LOCK_FILE = ".accelpick-lock"
LOCK_OWNER_FILE = ".accelpick-lock-owner"
ROLLBACK_DIRECTORY = ".accelpick-rollback"
PENDING_CHANGE_FILE = f"{ROLLBACK_DIRECTORY}/change.json"


def is_conda_prefix(prefix: Path) -> bool:
    """Return True if `prefix` is a conda environment."""
    return (prefix / "conda-meta").is_dir()


def find_conda_prefix(python: str) -> Path | None:
    """Return the conda environment that has the executable `python` in its root or in bin."""
    return next(filter(is_conda_prefix, list(Path(python).absolute().parents)[:2]), None)


def get_python_path(prefix: Path) -> Path:
    """Return the path of the interpreter in the environment at `prefix`."""
    if os.name != "nt":
        return prefix / "bin" / "python"
    return prefix / ("python.exe" if is_conda_prefix(prefix) else "Scripts/python.exe")


def find_site_directories(prefix: Path) -> list[Path]:
    """Return the site-packages directories of the environment at `prefix`."""
    layouts = ("lib/*/site-packages", "Lib/site-packages")
    return [directory for layout in layouts for directory in prefix.glob(layout)]


def find_in_site_packages(prefix: Path, pattern: str) -> list[Path]:
    """Return the paths in site-packages of `prefix` that match the glob `pattern`."""
    return [path for directory in find_site_directories(prefix) for path in directory.glob(pattern)]


def is_missing_or_empty(directory: Path) -> bool:
    """Return True if `directory` does not exist, or has only the files of a transaction."""
    if not directory.is_dir():
        return not directory.exists()
    return set(os.listdir(directory)) <= {LOCK_FILE, LOCK_OWNER_FILE, ROLLBACK_DIRECTORY}


def get_venv_command(python: str, python_version: str, directory: Path) -> list[str]:
    """Return the command with which `python` creates a venv without pip in `directory`."""
    if directory.is_symlink():  # venv refuses one, even if it leads to an empty directory.
        directory = directory.resolve()
    command = [python, "-I", "-m", "venv", "--without-pip", str(directory)]
    minor_version = int(python_version.split(".")[1].rstrip("t"))
    # From Python 3.13, venv overwrites an existing .gitignore.
    if minor_version >= 13 and os.path.lexists(directory / ".gitignore"):
        command.append("--without-scm-ignore-files")
    return command


def find_existing_ancestor(directory: Path) -> Path:
    return next(path for path in (directory, *directory.parents) if path.exists())


def is_writable(directory: Path) -> bool:
    """Return True if `directory` is writable, or can be created."""
    ancestor = find_existing_ancestor(directory)
    return ancestor.is_dir() and os.access(ancestor, os.W_OK)


def require_writable(directory: Path, hint: str) -> None:
    """Raise InputError with `hint` unless `directory` is writable or can be created."""
    if not is_writable(directory):
        raise InputError(f"{find_existing_ancestor(directory)} is not a writable directory", hint)


def has_transaction_files(root: Path) -> bool:
    """Return True if a process is changing the environment at `root`, or was killed doing so."""
    return (root / ROLLBACK_DIRECTORY).exists() or (root / LOCK_FILE).exists()
