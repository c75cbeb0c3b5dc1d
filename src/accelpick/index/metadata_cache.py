"""The cache of distribution metadata, which has one disk entry for each origin and project."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from accelpick.index.cache import Cache
from accelpick.models.release import DistributionFile, DistributionMetadata
from accelpick.urls import get_url_origin
from accelpick.workers import SingleFlightCache

# Maps a file's sha256, followed by any variant, to its serialized metadata.
type _ProjectEntry = dict[str, list[Any]]


class MetadataCache:
    """Reads the metadata of each file once. `save_entries` writes the new results to disk."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._metadata: SingleFlightCache[DistributionMetadata] = SingleFlightCache()
        self._project_entries: SingleFlightCache[_ProjectEntry] = SingleFlightCache()
        self._unsaved_entries: dict[str, _ProjectEntry] = {}

    def get_metadata(
        self,
        file: DistributionFile,
        read_metadata: Callable[[], DistributionMetadata],
        variant: str = "",
    ) -> DistributionMetadata:
        """Return the metadata of `file`, and call `read_metadata` only on a cache miss.

        `variant` distinguishes the results for one sdist, which depend on how it is read.
        """
        return self._metadata.get_or_compute(
            (file.url, variant), lambda: self._load_metadata(file, read_metadata, variant)
        )

    def save_entries(self) -> None:
        """Write the changed entries. They are copied first, as prefetch workers may still run."""
        for key, entry in self._unsaved_entries.copy().items():
            self._cache.write_entry("metadata", key, entry.copy())

    def _load_metadata(
        self,
        file: DistributionFile,
        read_metadata: Callable[[], DistributionMetadata],
        variant: str,
    ) -> DistributionMetadata:
        if not file.sha256:
            return read_metadata()
        # The hash is only the server's claim, so one origin's metadata must not serve another.
        entry_key = f"{get_url_origin(file.url)} {file.filename.partition('-')[0]}"
        entry = self._project_entries.get_or_compute(
            entry_key, lambda: self._cache.read_entry("metadata", entry_key) or {}
        )
        file_key = file.sha256 + variant
        if file_key not in entry:
            entry[file_key] = _serialize_metadata(read_metadata())
            self._unsaved_entries[entry_key] = entry
        return DistributionMetadata(*entry[file_key])


def _serialize_metadata(metadata: DistributionMetadata) -> list[Any]:
    """Return the arguments that construct `metadata` again."""
    return [
        metadata.name,
        metadata.version,
        metadata.requires,
        metadata.extras,
        metadata.requires_python,
        metadata.mentions_gpu,
        metadata.extension_build_requires,
    ]
