"""Deleting the entries of the cache that are old, or that no run can use."""

from __future__ import annotations

import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from accelpick.binaries.wheel_contents import MANIFEST_FILENAME
from accelpick.errors import InputError
from accelpick.index.cache_cleanup import CacheDirectory, iter_cache_directories
from accelpick.index.cache_lock import try_exclusive_lock
from accelpick.index.downloads import STALE_DOWNLOAD_SECONDS
from accelpick.index.filenames import split_filename
from accelpick.index.unpacked_wheels import is_abandoned

_PARTIAL_FILENAME_PATTERN = re.compile(r"\.\d+-\d+\.part")
# A run opens these files again by path, so they must stay until it ends. Any other entry is read
# in one step, and is a cache miss once it is deleted.
_REOPENED_KINDS = ("files", "unpacked", "conda")


@dataclass(frozen=True)
class PruneResult:
    """What `prune_cache` has removed, or would remove in a dry run."""

    file_count: int
    freed_bytes: int
    # The files that were kept only because another process may be using them.
    in_use_count: int


def prune_cache_entries(cache_directory: Path, max_age: timedelta, *, dry_run: bool) -> PruneResult:
    """Delete what was last used before `max_age`, obsolete formats and abandoned partial files."""
    directories = list(iter_cache_directories(cache_directory))
    file_count = freed_bytes = in_use_count = 0
    if not directories:
        return PruneResult(0, 0, 0)
    with try_exclusive_lock(cache_directory) as is_exclusive:
        for directory in directories:
            is_unpacked = directory.kind == "unpacked"
            iter_prunable = _iter_prunable_wheels if is_unpacked else _iter_prunable_files
            for path, size in iter_prunable(directory, max_age):
                if directory.kind in _REOPENED_KINDS and not is_exclusive:
                    in_use_count += 1
                elif dry_run or _remove_file(path, directory):
                    file_count += 1
                    freed_bytes += size
            if directory.is_obsolete and not dry_run:
                with suppress(OSError):
                    directory.path.rmdir()
    return PruneResult(file_count, freed_bytes, in_use_count)


def _iter_files(directory: CacheDirectory) -> Iterator[Path]:
    """Yield the paths that accelpick may have written in `directory`. No link is followed."""
    for entry in directory.list_entries():
        if entry.is_symlink() or not entry.is_dir():
            yield entry
        elif directory.kind == "files":
            for path in entry.glob("*"):
                if split_filename(path.name) or _PARTIAL_FILENAME_PATTERN.fullmatch(path.name):
                    yield path
        elif directory.kind == "conda":
            yield from entry.rglob("*")


def _get_unshared_size(status: os.stat_result) -> int:
    """Return the size of a file, or 0 if an environment or a wheelhouse has a link to it."""
    return status.st_size if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 else 0


def _iter_prunable_wheels(
    directory: CacheDirectory, max_age: timedelta
) -> Iterator[tuple[Path, int]]:
    """Yield each unpacked wheel to remove, which counts as one file, and the bytes freed."""
    for entry in directory.list_entries():
        if entry.is_symlink() or not entry.is_dir():
            continue
        if _PARTIAL_FILENAME_PATTERN.fullmatch(entry.name):
            is_prunable = is_abandoned(entry)
        elif directory.is_obsolete or not (entry / MANIFEST_FILENAME).exists():
            is_prunable = True
        else:
            unused_seconds = time.time() - (entry / MANIFEST_FILENAME).stat().st_mtime
            is_prunable = unused_seconds >= max_age.total_seconds()
        if is_prunable:
            yield entry, sum(_get_unshared_size(path.lstat()) for path in entry.rglob("*"))


def _iter_prunable_files(
    directory: CacheDirectory, max_age: timedelta
) -> Iterator[tuple[Path, int]]:
    """Yield each file to remove, and the bytes that it frees."""
    now = time.time()
    for path in list(_iter_files(directory)):
        try:
            status = path.lstat()
        except FileNotFoundError:
            continue
        if _PARTIAL_FILENAME_PATTERN.fullmatch(path.name):
            is_prunable = now - status.st_mtime > STALE_DOWNLOAD_SECONDS
        else:
            unused_seconds = now - max(status.st_atime, status.st_mtime)
            is_prunable = directory.is_obsolete or unused_seconds >= max_age.total_seconds()
        if is_prunable and stat.S_ISREG(status.st_mode):
            yield path, _get_unshared_size(status)


def _remove_file(path: Path, directory: CacheDirectory) -> bool:
    """Delete `path`, and its parent if that is an empty entry. Return False if it had gone."""
    try:
        if directory.kind == "unpacked":
            shutil.rmtree(path)
        else:
            path.unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(f"cannot remove {path}: {error.strerror}") from None
    if path.parent != directory.path:
        with suppress(OSError):
            path.parent.rmdir()
    return True
