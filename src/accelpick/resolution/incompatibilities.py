"""This module caches the releases that the request excludes, whatever else is selected.

resolvelib discards why a candidate failed once it has backtracked past it. With this cache,
descending the two thousand releases of one package takes one step for each.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from itertools import tee

from packaging.version import Version

from accelpick.models.versions import iter_versions_within_bounds
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider, InvalidCandidateError
from accelpick.resolution.model import (
    Candidate,
    Dependency,
    ProjectRequirement,
    RequirementsWithParents,
    get_match_keys,
    list_project_requirements,
)
from accelpick.resolution.prefetch import Prefetcher

# Once this many releases of a project have failed, the next ones are checked before being yielded.
EARLY_CHECK_THRESHOLD = 3


def _has_no_index_rules(name: str, finder: CandidateFinder) -> bool:
    """Return True if `name` has no wheel-index rules, so that its failures can be cached.

    With rules or GPU code, an additional requirement can also allow additional candidates.
    """
    wheel_index = finder.context.wheel_index
    if name in finder.factory.scan_evaluator.accelerator_projects:
        return False
    return not (wheel_index.get_project(name) or wheel_index.get_substitutes(name))


class IncompatibilityCache:
    """This class filters the finder's matches. All searches for `roots` share one instance."""

    def __init__(
        self,
        roots: Iterable[Dependency],
        finder: CandidateFinder,
        dependency_provider: DependencyProvider,
        prefetcher: Prefetcher,
    ) -> None:
        self._finder = finder
        self._dependency_provider = dependency_provider
        self._prefetcher = prefetcher
        self._root_requirements: defaultdict[str, list[ProjectRequirement]] = defaultdict(list)
        for root in roots:
            if isinstance(root, ProjectRequirement) and not root.extra:
                self._root_requirements[root.name].append(root)
        # By project and match key, the requirements that may allow additional candidates.
        self._widening_requirements: dict[str, dict[object, ProjectRequirement]] = {}
        self._allows_more_candidates_cached = cache(self._allows_more_candidates)
        # A search during which this changes may have omitted candidates, and must restart.
        self.invalidation_count = 0
        self._clear_entries()

    @property
    def conflicts(self) -> Mapping[Candidate, RequirementsWithParents]:
        """This maps each excluded candidate to the root cause of its failure."""
        return self._conflicts

    def register_requirement(self, requirement: ProjectRequirement) -> None:
        """Clear the cache if `requirement` allows candidates that an entry did not consider.

        A URL, a pre-release specifier and a pin on a yanked release can do so.
        """
        if not (requirement.direct or requirement.allows_prereleases or requirement.is_pin):
            return
        by_match_key = self._widening_requirements.setdefault(requirement.name, {})
        requirement = by_match_key.setdefault(requirement.match_key, requirement)
        if requirement.name in self._exhausted_projects:
            if self._allows_more_candidates_cached(requirement):
                self.invalidation_count += 1
                self._clear_entries()

    def iter_matches(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Iterator[Candidate]:
        """Yield the finder's matches, except those that are known to fail."""
        failed_releases = self._failed_releases.setdefault(name, {})
        # A search that backtracks or restarts repeats the same queries.
        key = name, get_match_keys(requirements), len(self._finder.invalid_candidates)
        if key not in self._match_iterators:
            has_own_source = any(item.direct or item.index for item in requirements)
            matches = self._finder.iter_matches(
                name,
                requirements,
                failed_releases=() if has_own_source else failed_releases,
                record_skipped=True,
            )
            (self._match_iterators[key],) = tee(matches, 1)
        for candidate in copy(self._match_iterators[key]):
            if len(failed_releases) >= EARLY_CHECK_THRESHOLD:
                self._check_candidate(candidate)
            if candidate not in self._conflicts:
                yield candidate

    def record_conflict(
        self, candidate: Candidate, dependency: Dependency
    ) -> RequirementsWithParents | None:
        """Exclude `candidate` if nothing that the request allows satisfies its `dependency`.

        Return the root cause if it is excluded, and else None.
        """
        if not isinstance(dependency, ProjectRequirement) or dependency.extra:
            return None
        if candidate.direct or candidate.installed or candidate.index:
            return None
        name = dependency.name
        if not (
            _has_no_index_rules(candidate.name, self._finder)
            and _has_no_index_rules(name, self._finder)
        ):
            return None
        # This also adds `name` to the projects that `_check_candidate` looks at.
        root_requirements = self._root_requirements.setdefault(name, [])
        if next(self.iter_matches(name, [*root_requirements, dependency]), None):
            return None
        widening_requirements = self._widening_requirements.get(name, {}).values()
        if any(map(self._allows_more_candidates_cached, widening_requirements)):
            return None
        conflict: RequirementsWithParents = [(root, None) for root in root_requirements]
        conflict.append((dependency, candidate))
        self._exhausted_projects.add(name)
        cause = self.find_root_cause(conflict)
        self._conflicts[candidate] = cause
        self._failed_releases.setdefault(candidate.name, {})[candidate.version] = cause
        return cause

    def list_causes(self) -> list[RequirementsWithParents]:
        """Return the root cause of each failed release."""
        return [cause for releases in self._failed_releases.values() for cause in releases.values()]

    def find_root_cause(self, conflict: RequirementsWithParents) -> RequirementsWithParents:
        """Return why the newest match of `conflict` failed, or `conflict` if none did."""
        requirements = list_project_requirements(conflict)
        if len(requirements) != len(conflict):
            return conflict
        name = requirements[0].name
        if failed_releases := self._failed_releases.get(name):
            if newest := self._finder.find_best_match(name, requirements):
                return failed_releases.get(newest.version, conflict)
        return conflict

    def _clear_entries(self) -> None:
        # By project and release, the root cause of the failure.
        self._failed_releases: dict[str, dict[Version, RequirementsWithParents]] = {}
        self._conflicts: dict[Candidate, RequirementsWithParents] = {}
        # Each is a `tee` iterator that is never advanced, so a copy starts at the first match.
        self._match_iterators: dict[object, Iterator[Candidate]] = {}
        self._checked_candidates: set[Candidate] = set()
        # The projects that had no match for some candidate's dependency.
        self._exhausted_projects: set[str] = set()

    def _allows_more_candidates(self, requirement: ProjectRequirement) -> bool:
        if requirement.direct:
            return True
        if requirement.is_pin:
            allowed = self._finder.iter_allowed_candidates(requirement.name, [requirement])
            pinned = next(allowed, None)
            return pinned is not None and (pinned.version.is_prerelease or pinned.is_yanked)
        releases = iter_versions_within_bounds(
            self._finder.factory.list_releases(requirement.name), [requirement.version_range]
        )
        return any(r.is_prerelease and requirement.specifier.contains(r) for r in releases)

    def _check_candidate(self, candidate: Candidate) -> None:
        """Record a conflict of `candidate` before resolvelib tries it, if it has one."""
        if candidate in self._checked_candidates:
            return
        self._checked_candidates.add(candidate)
        if not self._finder.release_info.has_static_metadata(candidate):
            return
        self._prefetcher.prefetch_older_releases(candidate)
        try:
            dependencies = self._dependency_provider.get_dependencies(candidate)
        except InvalidCandidateError:
            return
        for dependency in dependencies:
            # Only projects that were in a conflict or the request are checked: no page is fetched.
            key = dependency.key
            if key in self._root_requirements or self._failed_releases.get(key):
                if self.record_conflict(candidate, dependency):
                    return
