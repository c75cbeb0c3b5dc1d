"""The record of what a repository has read, from which a stored result can be validated."""

from __future__ import annotations

from typing import NamedTuple

lazy from accelpick.index.pages import Page


class PageRequest(NamedTuple):
    """The arguments of `PageCache.get_page`."""

    url: str
    flat: bool
    vendor: bool


class ReadLog:
    """The remote pages and the cache entries that have been read. Any thread may update it.

    `is_complete` is False once anything else has been accessed: a local file, a source tree, or a
    server for something other than a page. A failed request for a page also clears it.
    """

    def __init__(self) -> None:
        self.is_complete = True
        self.pages: dict[PageRequest, Page | None] = {}
        # By path relative to the cache's root. The checksum of a missing entry is empty.
        self.entry_checksums: dict[str, str] = {}

    def mark_incomplete(self) -> None:
        self.is_complete = False

    def record_entry(self, relative_path: str, checksum: str) -> None:
        if self.entry_checksums.setdefault(relative_path, checksum) != checksum:
            self.mark_incomplete()  # Another process has replaced the entry.
