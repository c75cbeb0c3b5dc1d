"""The record of the entries that `pick --write` has added to a project's file.

An entry is identified by a digest of its key and its value. So the record survives a formatter,
and an entry that the user edits becomes the user's own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, MutableMapping
from pathlib import Path
from typing import Any
lazy import hashlib
lazy import json

from accelpick.errors import InputError

# In [tool.accelpick]: the digests of the added entries, and by the digest of each of the user's
# sources whose marker was narrowed, its original marker.
WRITTEN_KEY = "written"
ORIGINAL_MARKERS_KEY = "original-markers"

type KeyPath = tuple[str, ...]

# An empty list at these keys has a meaning, or may be referred to.
_DEPENDENCY_KEYS = frozenset({"dependencies", "optional-dependencies", "dependency-groups"})


def get_entry_digest(keys: KeyPath, value: Any) -> str:
    """Return the identifier of `value`, which is at `keys` or in the list at `keys`."""
    text = json.dumps([keys, value], sort_keys=True, default=str)
    # Formatters change the spaces and the quotes in a requirement.
    normalized_text = text.replace(" ", "").replace('\\"', "'")
    return hashlib.sha256(normalized_text.encode()).hexdigest()[:8]


def remove_written_entries(document: MutableMapping[str, Any], path: Path) -> list[Any]:
    """Undo the last `pick --write` in `document`, which is from `path`, except for its record.

    Return the entries that were removed.
    """
    match document:
        case {"tool": {"accelpick": {**settings}}}:
            digests = settings.get(WRITTEN_KEY, [])
            original_markers = settings.get(ORIGINAL_MARKERS_KEY, {})
        case _:
            return []
    if not (isinstance(digests, list) and isinstance(original_markers, dict)):
        message = f"in {path}, the record of `pick --write` in tool.accelpick is damaged"
        raise InputError(message, "restore it from version control")
    _restore_markers(document, original_markers)
    return _remove_entries(document, (), digests)


def list_sources(value: Any) -> list[Any]:
    """Return the tables in `value`, which is an entry of [tool.uv.sources]."""
    sources = value if isinstance(value, list) else [value]
    return [source for source in sources if isinstance(source, dict)]


def _restore_markers(document: Mapping[str, Any], original_markers: Mapping[str, str]) -> None:
    match document:
        case {"tool": {"uv": {"sources": {**sources_by_name}}}}:
            for name, value in sources_by_name.items():
                for source in list_sources(value):
                    marker = original_markers.get(get_entry_digest((str(name),), source))
                    if marker:
                        source["marker"] = str(marker)
                    elif marker is not None:
                        del source["marker"]


def _remove_entries(
    table: MutableMapping[str, Any], keys: KeyPath, digests: Collection[str]
) -> list[Any]:
    """Remove the entries of `table` that have `digests`, and the containers that become empty."""
    removed_entries = []
    for key in list(table):
        value, value_keys = table[key], (*keys, key)
        if isinstance(value, dict):
            entries = _remove_entries(value, value_keys, digests)
        elif isinstance(value, list):
            entries = _remove_items(value, value_keys, digests)
        else:
            continue
        removed_entries += entries
        if entries and not value and _DEPENDENCY_KEYS.isdisjoint(value_keys):
            del table[key]
    for key in list(table):
        if isinstance(table[key], str) and get_entry_digest((*keys, key), table[key]) in digests:
            removed_entries.append(table.pop(key))
    return removed_entries


def _remove_items(items: list[Any], keys: KeyPath, digests: Collection[str]) -> list[Any]:
    positions = [n for n, item in enumerate(items) if get_entry_digest(keys, item) in digests]
    removed_items = [items[position] for position in positions]
    for position in reversed(positions):
        del items[position]
    return removed_items
