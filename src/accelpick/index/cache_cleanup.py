"""Deleting the entries of the cache, which may share its directory with other files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from accelpick.errors import InputError
from accelpick.index.cache import CACHE_DIRECTORY_NAMES
from accelpick.index.cache_lock import CACHE_LOCK_FILENAME
from accelpick.long_paths import to_long_path

# The names of the directories and their entries, in any version of the cache format.
_DIRECTORY_NAME_PATTERN = re.compile(rf"({'|'.join(CACHE_DIRECTORY_NAMES)})-v(\d+)")
_ENTRY_NAME_PATTERN = re.compile(r"[0-9a-f]{40}(\.json)?|\.\d+-\d+\.part")
_ENTRY_NAME_PATTERNS_BY_KIND = {
    "conda": re.compile(r"[0-9a-f]{8}\..*|shards-v\d+|\.tmp\w+"),
    "build-logs": re.compile(r"[\w.+-]+\.log"),
}


class CacheDirectory(NamedTuple):
    """A directory of entries. `kind` is a key of CACHE_DIRECTORY_NAMES."""

    path: Path
    kind: str
    format_version: int

    @property
    def is_obsolete(self) -> bool:
        """True if only an older release of accelpick reads this format."""
        return self.format_version < int(CACHE_DIRECTORY_NAMES[self.kind].rpartition("-v")[2])

    def list_entries(self) -> list[Path]:
        """Return the paths in this directory that have the name of an entry."""
        pattern = _ENTRY_NAME_PATTERNS_BY_KIND.get(self.kind, _ENTRY_NAME_PATTERN)
        return [path for path in self.path.glob("*") if pattern.fullmatch(path.name)]


def iter_cache_directories(cache_directory: Path) -> Iterator[CacheDirectory]:
    """Yield the directories that any release of accelpick has created in `cache_directory`."""
    for path in cache_directory.glob("*"):
        match = _DIRECTORY_NAME_PATTERN.fullmatch(path.name)
        if match and path.is_dir():
            yield CacheDirectory(to_long_path(path), match[1], int(match[2]))


def remove_cache_entries(cache_directory: Path) -> int:
    """Delete what accelpick has stored in `cache_directory`, and return its size in bytes."""
    freed_bytes = 0
    for directory in iter_cache_directories(cache_directory):
        freed_bytes += sum(map(_remove_path, directory.list_entries()))
        with suppress(OSError):
            directory.path.rmdir()
    with suppress(OSError):
        (cache_directory / CACHE_LOCK_FILENAME).unlink()
    return freed_bytes


def _remove_path(path: Path) -> int:
    """Delete `path` recursively, and return its size. Another process may be changing it."""
    try:
        if path.is_dir() and not path.is_symlink():
            size = sum(map(_remove_path, path.iterdir()))
            with suppress(OSError):
                path.rmdir()
            return size
        size = path.lstat().st_size
        path.unlink()
    except FileNotFoundError:
        return 0
    except OSError as error:
        raise InputError(f"cannot remove {path}: {error.strerror}") from None
    return size
