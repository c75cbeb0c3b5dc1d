"""The directory of a wheelhouse in which `download` locks its request."""

from __future__ import annotations

from pathlib import Path

from accelpick.errors import InputError
from accelpick.lockfile.default_output import DIRECTORY_NAME, has_own_locks
from accelpick.output_files import write_files_atomically

# `lock` writes a project's locks to a directory of the same name, which lacks this file.
_MARKER_FILENAME = ".accelpick-download"


def require_replaceable_locks(wheelhouse: Path) -> None:
    """Raise InputError if `wheelhouse` has locks that `download` did not write."""
    directory = wheelhouse / DIRECTORY_NAME
    if not (directory / _MARKER_FILENAME).exists() and has_own_locks(directory):
        raise InputError(
            f"download would replace the locks in {directory}, which it did not write",
            f"name another directory with -d, or download those locks with --lock {directory}",
        )


def mark_locks_replaceable(wheelhouse: Path) -> None:
    text = "`accelpick download` replaces the locks in this directory.\n"
    write_files_atomically({wheelhouse / DIRECTORY_NAME / _MARKER_FILENAME: text})
