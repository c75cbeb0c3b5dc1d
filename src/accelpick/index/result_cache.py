"""The cache of results that depend only on a frozen input and on what a repository has read."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial

from accelpick.errors import AccelpickError
from accelpick.index.cache import Cache, hash_text
from accelpick.index.page_cache import PageCache
from accelpick.index.pages import Page
from accelpick.index.read_log import PageRequest
from accelpick.progress import report_activity
from accelpick.redaction import has_secret, has_secret_variable_value
from accelpick.workers import PrefetchExecutor


def _compute_page_digest(page: Page | None) -> str:
    return hash_text(json.dumps(page.header.to_json()))[:32] if page else ""


class ResultCache:
    """Stores one text for each `key`, which is valid only for the same `input_digest`."""

    def __init__(self, cache: Cache, page_cache: PageCache, executor: PrefetchExecutor) -> None:
        self._cache = cache
        self._page_cache = page_cache
        self._executor = executor

    @property
    def can_store(self) -> bool:
        """False if the repository has accessed something that `find_result` cannot validate."""
        return self._cache.read_log.is_complete

    def store_result(self, key: str, input_digest: str, text: str) -> None:
        """Store `text` with the reads so far, unless it or the URL of a page has a secret."""
        read_log = self._cache.read_log
        pages = read_log.pages.copy()  # Prefetch workers may still run.
        checksums = read_log.entry_checksums.copy()
        if not self.can_store or has_secret("\n".join([text, *(page.url for page in pages)])):
            return
        digests = [[*request, _compute_page_digest(page)] for request, page in pages.items()]
        entry = {"input": input_digest, "pages": digests, "entries": checksums, "text": text}
        self._cache.write_entry("results", key, entry)

    def find_result(self, key: str, input_digest: str) -> str | None:
        """Return the stored text, if each page and entry that was read for it is unchanged.

        Expired pages are revalidated, as they would be for computing the result.
        """
        entry = self._cache.read_entry("results", key)
        # The entry is malformed, or a page has an error that computing the result reports again.
        with suppress(LookupError, TypeError, ValueError, AttributeError, AccelpickError):
            if not entry or entry["input"] != input_digest:
                return None
            text: str = entry["text"]
            # A variable that is set only now would be redacted from a new result.
            if has_secret_variable_value(text):
                return None
            if not all(self._cache.has_checksum(*item) for item in entry["entries"].items()):
                return None
            digests = {PageRequest(*request): digest for *request, digest in entry["pages"]}
            if self._are_pages_unchanged(digests):
                return text
        return None

    @report_activity("Checking the cached solution")
    def _are_pages_unchanged(self, digests: dict[PageRequest, str]) -> bool:
        load_page = self._page_cache.get_unlogged_page
        for request in digests:
            self._executor.submit_task(partial(load_page, request))
        return all(
            _compute_page_digest(load_page(request)) == digest
            for request, digest in digests.items()
        )
