"""This module starts scans before the search has shown that its solution needs them."""

from __future__ import annotations

import threading
from functools import partial

from accelpick import limits
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import Candidate
from accelpick.resolution.scan_scheduler import needs_scan

# The total size of the wheels that are scanned before they are known to be in the solution.
MAX_PREFETCHED_SCAN_SIZE = 128 * limits.MB
# A larger wheel is not scanned until it is pinned.
MAX_UNPINNED_WHEEL_SIZE = 32 * limits.MB


class ScanPrefetcher:
    """This class changes no state of `finder`, so any thread may call it.

    It does nothing in an install, which scans the whole download: too much to start on a guess.
    """

    def __init__(self, finder: CandidateFinder) -> None:
        self._finder = finder
        self._lock = threading.Lock()
        # By project, and by whether the wheel was pinned.
        self._started_keys: set[tuple[str, bool]] = set()
        self._sizes_by_url: dict[str, int] = {}

    def prefetch_scan(self, candidate: Candidate, *, is_pinned: bool = False) -> None:
        """Start the scan that `candidate` would need, for a project's first guess and first pin."""
        finder, file = self._finder, candidate.file
        repository = finder.context.repository
        if not (repository and file and file.size) or repository.is_installing:
            return
        key = candidate.name, is_pinned
        if not repository.prefetch_executor.is_started or key in self._started_keys:
            return
        if file.size > limits.MAX_SCANNED_WHEEL_SIZE:
            return
        if not is_pinned and file.size > MAX_UNPINNED_WHEEL_SIZE:
            return
        # An unpinned candidate has not been evaluated, so it lacks even a scan that exists.
        if not needs_scan(finder, candidate) or finder.factory.scan_evaluator.has_scan(candidate):
            return
        if self._reserve_size(file.url, file.size):
            self._started_keys.add(key)
            platform = finder.context.machine.platform
            task = partial(
                repository.wheel_scan_cache.prefetch_scan, candidate.name, file, platform
            )
            repository.prefetch_executor.submit_task(task)

    def _reserve_size(self, url: str, size: int) -> bool:
        """Count the wheel at `url`. Return False if it was counted before, or exceeds the limit."""
        with self._lock:
            total_size = size + sum(self._sizes_by_url.values())
            if url in self._sizes_by_url or total_size > MAX_PREFETCHED_SCAN_SIZE:
                return False
            self._sizes_by_url[url] = size
            return True
