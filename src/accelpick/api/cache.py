"""The `cache` command: locating, pruning and emptying the cache."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path

from accelpick.errors import InputError
from accelpick.index.cache import Cache
from accelpick.index.cache_cleanup import remove_cache_entries
lazy from accelpick.index.cache_pruning import PruneResult, prune_cache_entries

DEFAULT_MAX_AGE = timedelta(days=30)


def cache_dir(folder: str | None = None) -> Path:
    """Return the cache directory. `folder` has the meaning of `Options.cache_dir`."""
    return Cache(folder).root


def clean_cache(folder: str | None = None) -> int:
    """Delete the entries in `cache_dir(folder)`, but no other files. Return the bytes freed."""
    return remove_cache_entries(cache_dir(folder))


def prune_cache(
    folder: str | None = None, *, older_than: timedelta = DEFAULT_MAX_AGE, dry_run: bool = False
) -> PruneResult:
    """Delete the entries that have been unused for `older_than`, and those that are unusable.

    Downloads are kept while another process is using the cache.
    """
    if older_than < timedelta(0):
        raise InputError("older_than must not be negative")
    return prune_cache_entries(cache_dir(folder), older_than, dry_run=dry_run)
