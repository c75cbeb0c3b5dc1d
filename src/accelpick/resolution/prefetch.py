"""This module tells the worker threads what the search is likely to need next.

It runs on the main thread, and makes the predictions that need a finder. The workers run only
`speculative_fetch` and `scan_prefetch`.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from itertools import islice

from packaging.version import Version

from accelpick.errors import AccelpickError
from accelpick.models.release import parse_specifier, strip_local_version
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider, InvalidCandidateError
from accelpick.resolution.model import Candidate, DeclaredDependency, ProjectRequirement
from accelpick.resolution.scan_prefetch import ScanPrefetcher
from accelpick.resolution.substitutions import Substitutions
from accelpick.value_classes import value_class
from accelpick.workers import MAX_WORKERS
lazy from accelpick.resolution.speculative_fetch import SpeculativeFetcher

# After this many of a project's releases are rejected, its older releases are prefetched.
REJECTIONS_BEFORE_PREFETCH = 2
PREFETCHED_RELEASES_PER_REJECTION = 4
# More would only wait in the queue, and be wasted once a release is accepted.
MAX_PREFETCHED_RELEASES = MAX_WORKERS


@value_class
class _ReleaseWindow:
    """This value tracks the prefetched releases of a project that the search is descending."""

    remaining: Iterator[Candidate]
    # The releases that are scheduled, and that the search has not reached, newest first.
    scheduled: deque[Version] = field(default_factory=deque)


class Prefetcher:
    """This class does nothing if the context of `finder` has no repository.

    It changes no state of `finder` or its backend selector, since both affect the result.
    """

    def __init__(self, finder: CandidateFinder) -> None:
        context = finder.context
        self._repository = context.repository
        self._scan_prefetcher = ScanPrefetcher(finder)
        self._fetcher = None
        if self._repository:
            self._fetcher = SpeculativeFetcher(
                context, self._repository, self._scan_prefetcher.prefetch_scan
            )
        # These read only the wheel index, so a prediction never waits for a response.
        self._record_finder = CandidateFinder(
            replace(context, repository=None), finder.backend_selector.create_copy()
        )
        self._record_dependencies = DependencyProvider(self._record_finder, Substitutions())
        self._seen_dependencies: set[tuple[DeclaredDependency, ...]] = set()
        self._rejection_counts: Counter[str] = Counter()
        self._windows: dict[str, _ReleaseWindow] = {}

    @property
    def _is_network_in_use(self) -> bool:
        """The workers start with the first request, which a run with a full cache never makes."""
        return bool(self._repository and self._repository.prefetch_executor.is_started)

    def prefetch_roots(self, roots: Sequence[DeclaredDependency]) -> None:
        """Schedule what `roots` lead to, so that it is fetched along with the first page."""
        if self._fetcher:
            self._fetcher.schedule_requirements(roots)
            self._drain_queue(self._fetcher)

    def prefetch_dependencies(self, dependencies: Sequence[DeclaredDependency]) -> None:
        """Schedule the likely candidates of `dependencies`, transitively."""
        key = tuple(dependencies)
        if not (self._fetcher and self._repository) or key in self._seen_dependencies:
            return
        self._seen_dependencies.add(key)
        if self._is_network_in_use:
            self.prefetch_roots(key)
        else:
            task = partial(self._fetcher.schedule_requirements, key)
            self._repository.prefetch_executor.submit_task(task)

    def process_worker_queue(self) -> None:
        """Predict candidates for the requirements that the workers have found and queued."""
        if self._fetcher and self._is_network_in_use:
            self._drain_queue(self._fetcher)

    def prefetch_older_releases(self, rejected: Candidate) -> None:
        """Fetch the metadata of the releases before `rejected`: more after each rejection."""
        name = rejected.name
        # The user's indexes are not asked for a vendor's own dependency.
        if not self._fetcher or rejected.index or rejected.direct or rejected.installed:
            return
        self._rejection_counts[name] += 1
        rejection_count = self._rejection_counts[name]
        if rejection_count < REJECTIONS_BEFORE_PREFETCH or not self._is_network_in_use:
            return
        window = self._advance_window(self._fetcher, rejected)
        size = min(PREFETCHED_RELEASES_PER_REJECTION * rejection_count, MAX_PREFETCHED_RELEASES)
        with suppress(AccelpickError):  # The search reports it if it reaches that release.
            for candidate in islice(window.remaining, max(0, size - len(window.scheduled))):
                window.scheduled.append(candidate.version)
                self._fetcher.schedule_metadata(candidate)

    def prefetch_scan(self, pinned: Candidate) -> None:
        """Start the scan that `pinned` needs if it stays in the solution."""
        self._scan_prefetcher.prefetch_scan(pinned, is_pinned=True)

    def _advance_window(self, fetcher: SpeculativeFetcher, rejected: Candidate) -> _ReleaseWindow:
        """Return the window of the project of `rejected`, with only older, requested releases."""
        name = rejected.name
        window = self._windows.get(name)
        while window and window.scheduled and window.scheduled[0] >= rejected.version:
            window.scheduled.popleft()
        if not (window and window.scheduled):
            older = ProjectRequirement(name, parse_specifier(f"<{rejected.version.public}"))
            window = self._windows[name] = _ReleaseWindow(fetcher.iter_likely_candidates(older))
        return window

    def _drain_queue(self, fetcher: SpeculativeFetcher) -> None:
        for requirement, extras in fetcher.iter_unpredicted_requirements():
            # The search reports any such error if it reaches this requirement.
            with suppress(InvalidCandidateError, AccelpickError):
                self._schedule_best_candidate(fetcher, requirement, extras)

    def _schedule_best_candidate(
        self, fetcher: SpeculativeFetcher, requirement: ProjectRequirement, extras: Collection[str]
    ) -> None:
        """Schedule the best recorded candidate for `requirement`, and its dependencies."""
        expanded = next(self._record_dependencies.expand_requirement(requirement, extras))
        assert isinstance(expanded, ProjectRequirement)
        candidate = self._record_finder.find_best_match(expanded.name, [expanded])
        if not candidate:
            fetcher.schedule_project(expanded.name)
            return
        if candidate.installed or candidate.direct:
            return
        fetcher.schedule_project(candidate.name)
        if not candidate.index:
            fetcher.schedule_release(
                candidate.name,
                strip_local_version(candidate.version),
                [candidate.extra, expanded.declared_extra, *extras],
            )
        fetcher.schedule_requirements(
            self._record_dependencies.get_dependencies(candidate, expanded.declared_extra)
        )
