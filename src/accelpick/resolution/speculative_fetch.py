"""This module holds the code that worker threads run: it fetches likely pages and metadata.

It uses only immutable values and thread-safe calls of the repository. It never runs a build
backend, clones a repository or contacts a vendor index. No solution depends on its guesses: a
fetch that fails is an error only if the search repeats it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from itertools import chain

from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.machine.markers import MarkerEvaluator
from accelpick.models.release import ReleaseListing, strip_local_version
from accelpick.models.versions import iter_versions_within_bounds
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.model import Candidate, ProjectRequirement
from accelpick.resolution.prereleases import allows_prereleases
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.release_order import order_releases
lazy from accelpick.index.client import Repository


class SpeculativeFetcher:
    """This class follows the newest matching wheels transitively. Any thread may call it.

    Only the finder can tell which release of a framework suits the machine. Such requirements
    wait in a queue, until the main thread takes them with `iter_unpredicted_requirements`.
    A worker calls `on_metadata` with each likely candidate, once it has the metadata.
    """

    def __init__(
        self,
        context: ResolutionContext,
        repository: Repository,
        on_metadata: Callable[[Candidate], None],
    ) -> None:
        self._on_metadata = on_metadata
        self._context = context
        self._wheel_index = context.wheel_index
        self._repository = repository
        self._release_info = ReleaseInfoProvider(context)
        self._file_selector = FileSelector(context)
        self._markers = MarkerEvaluator(context.machine)
        request = context.request
        self._direct_names = frozenset(
            requirement.name
            for requirement in chain(request.input_requirements, request.input_constraints)
            if requirement.url
        )
        self._lock = threading.Lock()
        self._scheduled_keys: set[Hashable] = set()
        self._unpredicted: deque[tuple[ProjectRequirement, Collection[str]]] = deque()

    def schedule_requirements(self, dependencies: Iterable[object]) -> None:
        """Fetch the likely candidate of each project in `dependencies`, and its dependencies."""
        for dependency in dependencies:
            if isinstance(dependency, ProjectRequirement):
                self._schedule_requirement(dependency)

    def schedule_release(self, name: str, release: Version, extras: Collection[str]) -> None:
        """Fetch the metadata of `release`, and its dependencies with `extras`."""
        if name in self._direct_names:
            return
        if self._mark_scheduled((name, release, frozenset(extras))):
            self._submit_task(partial(self._fetch_release, name, [release], extras))

    def schedule_project(self, name: str) -> None:
        """Fetch the page of `name`, and the projects that it usually depends on."""
        if name in self._direct_names or not self._mark_scheduled(name):
            return
        if not self._wheel_index.is_placeholder_project(name):
            self._submit_task(partial(self._release_info.get_listing, name))
        self._schedule_usual_dependencies(name)

    def schedule_metadata(self, candidate: Candidate) -> None:
        """Fetch the metadata of `candidate` if it is a wheel, but not its dependencies."""
        wheel = self._release_info.find_metadata_wheel(candidate)
        if wheel and self._mark_scheduled(("metadata", wheel.url)):
            self._submit_task(partial(self._repository.get_wheel_metadata, wheel, speculative=True))

    def iter_likely_candidates(self, requirement: ProjectRequirement) -> Iterator[Candidate]:
        """Yield the releases on the user's indexes that have a usable file, whatever its code."""
        listing = self._release_info.get_listing(requirement.name)
        releases = self._iter_allowed_releases(requirement, listing)
        yield from self._iter_usable_candidates(requirement.name, releases)

    def iter_unpredicted_requirements(self) -> Iterator[tuple[ProjectRequirement, Collection[str]]]:
        """Remove and yield each queued requirement with its extras. Only one thread may do so."""
        while self._unpredicted:
            yield self._unpredicted.popleft()

    def _submit_task(self, task: Callable[[], object]) -> None:
        self._repository.prefetch_executor.submit_task(task)

    def _mark_scheduled(self, key: Hashable) -> bool:
        """Return True the first time that it is called with `key`."""
        with self._lock:
            is_new = key not in self._scheduled_keys
            self._scheduled_keys.add(key)
        return is_new

    def _schedule_requirement(
        self, requirement: ProjectRequirement, extras: Collection[str] = ()
    ) -> None:
        name = requirement.name
        if not self._needs_index(requirement):
            return
        if not self._mark_scheduled((requirement.key, requirement.match_key, frozenset(extras))):
            return
        project = self._wheel_index.projects.get(name)
        if project and project.role not in ("runtime", "tracked"):
            self._unpredicted.append((requirement, extras))
            if not requirement.allows_substitutes:
                self.schedule_project(name)
            return
        # One task fetches both the page and the metadata, so no second worker waits for the page.
        self._submit_task(partial(self._fetch_best_release, requirement, extras))
        if self._mark_scheduled(name):
            self._schedule_usual_dependencies(name)

    def _schedule_usual_dependencies(self, name: str) -> None:
        """Schedule what the wheel index lists for `name`, without waiting for its metadata."""
        for dependency in self._wheel_index.stacks["needs"].get(name, "").split():
            self._schedule_requirement(ProjectRequirement(dependency))

    def _needs_index(self, requirement: ProjectRequirement) -> bool:
        """Return True if the search is likely to read the user's indexes for `requirement`."""
        name = requirement.name
        if requirement.index or requirement.direct or name in self._direct_names:
            return False
        package = self._context.environment.packages.get(name)
        if not package or name in self._context.request.upgrade_names:
            return True
        return not requirement.specifier.contains(package.version, prereleases=True)

    def _fetch_best_release(self, requirement: ProjectRequirement, extras: Collection[str]) -> None:
        listing = self._release_info.get_listing(requirement.name)
        releases = self._iter_allowed_releases(requirement, listing)
        self._fetch_release(requirement.name, releases, [requirement.declared_extra, *extras])

    def _iter_allowed_releases(
        self, requirement: ProjectRequirement, listing: ReleaseListing
    ) -> Iterator[Version]:
        """Yield the releases that `requirement` and the user allow: the pinned, then the newest."""
        name, request = requirement.name, self._context.request
        requirements = [
            requirement,
            *request.requirements.get(name, ()),
            *request.constraints.get(name, ()),
        ]
        allow_prereleases = allows_prereleases(self._context, name, requirements)
        releases: Iterable[Version] = iter_versions_within_bounds(
            listing.versions_descending, [item.version_range for item in requirements]
        )
        releases = order_releases(self._context, name, releases)
        if pin := self._context.preferences.pins.get(name):
            releases = chain([strip_local_version(pin.version)], releases)
        for release in releases:
            if allow_prereleases or not release.is_prerelease:
                if all(item.specifier.contains(release, prereleases=True) for item in requirements):
                    yield release

    def _fetch_release(
        self, name: str, releases: Iterable[Version], extras: Collection[str]
    ) -> None:
        """Fetch the metadata of the first usable one of `releases`, and schedule what it names."""
        candidate = next(self._iter_usable_candidates(name, releases), None)
        if not (candidate and (wheel := self._release_info.find_metadata_wheel(candidate))):
            return
        new_extras = [
            extra
            for extra in dict.fromkeys(["", *map(canonicalize_name, extras)])
            if self._mark_scheduled(("dependencies", wheel.url, extra))
        ]
        if not new_extras:
            return
        metadata = self._repository.get_wheel_metadata(wheel, speculative=True)
        self._on_metadata(candidate)
        metadata = self._context.options.sources.modifiers.modify_metadata(
            metadata, name, metadata.version
        )
        # A name that is required from a URL must not be looked up on an index.
        if any("@" in line for line in metadata.requires):
            return
        for extra in new_extras:
            for dependency in self._markers.get_applicable_requirements(metadata.requires, extra):
                self._schedule_requirement(
                    ProjectRequirement(canonicalize_name(dependency.name), dependency.specifier),
                    dependency.extras,
                )

    def _iter_usable_candidates(
        self, name: str, releases: Iterable[Version]
    ) -> Iterator[Candidate]:
        """Yield each of `releases` that has a usable file, with that file."""
        listing = self._release_info.get_listing(name)
        for release in releases:
            files = listing.get(release, ())
            candidate = self._file_selector.with_best_file(Candidate(name, release), files)
            if candidate.file and not candidate.is_yanked:
                yield candidate
