"""This module enumerates the candidates that requirements allow, compatible or not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, filterfalse

from packaging.version import Version

from accelpick.accelerators.base import is_toolkit_compatible
from accelpick.config.options import PrereleaseMode
from accelpick.models.build import VendorIndex
from accelpick.models.release import parse_specifier, strip_local_version
from accelpick.models.versions import compute_version_bounds, iter_versions_within_bounds
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.factory import CandidateFactory
from accelpick.resolution.model import (
    GENERIC_BUILD,
    Candidate,
    ProjectRequirement,
    allows_any_substitute,
)
from accelpick.resolution.nightly import NightlyCandidateProvider, find_nightly_project
from accelpick.resolution.prereleases import allows_prereleases, get_prerelease_mode
from accelpick.resolution.ranking import CandidateRanker
from accelpick.resolution.release_order import order_releases
from accelpick.resolution.vendor_dependencies import list_project_indexes
from accelpick.wheel_index import rules
lazy from accelpick.index.client import DirectReference


class CandidateEnumerator:
    """This class yields the installed candidate, pinned releases, the newest, then nightlies."""

    def __init__(
        self,
        context: ResolutionContext,
        backend_selector: BackendSelector,
        factory: CandidateFactory,
        ranker: CandidateRanker,
    ) -> None:
        self._context = context
        self._wheel_index = context.wheel_index
        self._pins = context.preferences.pins
        self._backend_selector = backend_selector
        self._factory = factory
        self._ranker = ranker
        self._nightlies = NightlyCandidateProvider(context, backend_selector, ranker.get_sort_key)

    def list_project_names(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Sequence[str]:
        """Return the projects that can satisfy `requirements`: `name`, or its substitutes."""
        if allows_any_substitute(requirements):
            return self._backend_selector.list_substitutes(name)
        return [name]

    def iter_candidates(
        self,
        name: str,
        requirements: Sequence[ProjectRequirement],
        excluded_releases: Collection[Version] = (),
    ) -> Iterator[Candidate]:
        """Yield the candidates that satisfy `requirements` and are for the selected backend.

        No index is read until the caller advances past the installed candidate.
        """
        if direct := next((item.direct for item in requirements if item.direct), None):
            yield from self._iter_direct_candidates(direct, requirements)
            return
        selects_build = any(requirement.selects_build for requirement in requirements)
        names = self.list_project_names(name, requirements)
        requirements_by_name = self._add_substitute_constraints(name, names, requirements)

        def is_eligible(candidate: Candidate) -> bool:
            project_requirements = requirements_by_name[candidate.name]
            return self._is_eligible(candidate, project_requirements, selects_build=selects_build)

        installed = next(filter(None, map(self._factory.get_installed_candidate, names)), None)
        preferred = None
        if installed and installed.name not in self._context.request.upgrade_names:
            preferred = installed
            if is_eligible(installed):
                yield installed
        if any(requirement.installed_only for requirement in requirements):
            return
        listed = self._iter_listed_candidates(
            name, names, requirements, installed, excluded_releases
        )
        if project := find_nightly_project(self._context, name):
            listed = self._nightlies.add_candidates(
                listed, project, is_eligible, installed, any_backend=selects_build
            )
        for candidate in listed:
            if (
                candidate is not preferred
                and is_eligible(candidate)
                and self._is_allowed(candidate)
            ):
                yield candidate

    def _add_substitute_constraints(
        self, name: str, names: Sequence[str], requirements: Sequence[ProjectRequirement]
    ) -> dict[str, Sequence[ProjectRequirement]]:
        """Return `requirements` for each of `names`, with the constraints on a substitute."""
        requirements_by_name = dict.fromkeys(names, requirements)
        for substitute in names:
            if substitute != name:
                constraints = self._context.request.constraints.get(substitute, ())
                requirements_by_name[substitute] = [*requirements, *constraints]
        return requirements_by_name

    def _is_allowed(self, candidate: Candidate) -> bool:
        """Return False if the installer's settings exclude the listed `candidate` altogether."""
        if candidate.name in self._context.options.sources.modifiers.excluded_names:
            return False
        if candidate.installed or not candidate.version.is_prerelease:
            return True
        return get_prerelease_mode(self._context, candidate.name) is not PrereleaseMode.DISALLOW

    def _iter_direct_candidates(
        self, direct: DirectReference, requirements: Sequence[ProjectRequirement]
    ) -> Iterator[Candidate]:
        candidates = self._factory.get_direct_candidates(direct)
        # A URL selects a build only if its wheel has just one.
        selects_build = len(candidates) == 1 or any(item.build_extras for item in requirements)
        for candidate in sorted(candidates, key=self._ranker.get_sort_key):
            if self._is_eligible(candidate, requirements, selects_build=selects_build):
                yield candidate

    def _iter_listed_candidates(
        self,
        requested_name: str,
        names: Sequence[str],
        requirements: Sequence[ProjectRequirement],
        installed: Candidate | None,
        excluded_releases: Collection[Version],
    ) -> Iterator[Candidate]:
        """Yield every candidate of each release of the projects `names` that is allowed."""
        for index in list_project_indexes(self._context, requested_name, requirements):
            yield from self._iter_index_candidates(
                index, requested_name, names, requirements, installed, excluded_releases
            )

    def _iter_index_candidates(
        self,
        index: VendorIndex | None,
        requested_name: str,
        names: Sequence[str],
        requirements: Sequence[ProjectRequirement],
        installed: Candidate | None,
        excluded_releases: Collection[Version],
    ) -> Iterator[Candidate]:
        """Yield those candidates that are on `index`, or on the user's indexes if it is None."""
        releases_by_name = {name: self._list_releases(name, requirements, index) for name in names}
        # A local version selects a build, so it is matched against candidates and not releases.
        on_releases = [r for r in requirements if r.specifier and not r.has_local_version]
        for release in self._order_releases(
            requested_name, releases_by_name, on_releases, installed, index
        ):
            if release in excluded_releases or not _allows_release(on_releases, release):
                continue
            candidates = [
                candidate
                for name in names
                if len(names) == 1 or release in releases_by_name[name]
                for candidate in self._factory.get_candidates(name, release, index)
            ]
            if len(candidates) > 1:
                candidates.sort(key=self._ranker.get_sort_key)
            yield from candidates

    def _order_releases(
        self,
        requested_name: str,
        releases_by_name: Mapping[str, Sequence[Version]],
        requirements: Sequence[ProjectRequirement],
        installed: Candidate | None,
        index: VendorIndex | None,
    ) -> Iterable[Version]:
        """Return the releases within the bounds of `requirements`, in the order to try them."""
        if len(releases_by_name) == 1:
            # A listing parses its versions on demand, so it is not copied.
            (releases,) = releases_by_name.values()
        else:
            releases = sorted({*chain(*releases_by_name.values())}, reverse=True)
        ordered: Iterable[Version] = iter_versions_within_bounds(
            releases, [requirement.version_range for requirement in requirements]
        )
        preferred_release = None
        if installed:
            installed_release = strip_local_version(installed.version)
            is_upgraded = installed.name in self._context.request.upgrade_names
            if not is_upgraded and self._wheel_index.get_project(installed.name):
                preferred_release = installed_release
            elif installed.version not in releases:
                ordered = sorted({*ordered, installed_release}, reverse=True)
        ordered = order_releases(self._context, requested_name, ordered)
        if preferred_release:
            # A wrong build is replaced by another build of the same release, if possible.
            ordered = sorted(ordered, key=lambda release: release != preferred_release)
        for name in releases_by_name:
            if pinned_releases := self._list_pinned_releases(name, releases, index):
                ordered = chain(pinned_releases, filterfalse(pinned_releases.__contains__, ordered))
        return ordered

    def _list_releases(
        self, name: str, requirements: Sequence[ProjectRequirement], index: VendorIndex | None
    ) -> Sequence[Version]:
        """Return the releases of `name` to consider, newest first.

        Pre-releases and releases older than the rules are included only if `requirements` allow
        no other, or if one of them is pinned.
        """
        releases = self._factory.list_releases(name, index)
        project = self._wheel_index.get_project(name)
        if not project or not (project.family_lead or project.has_scanned_capability):
            return releases
        covered_releases = [r for r in releases if not rules.is_older_than_rules(project, r)]
        preferred_releases = covered_releases
        if not allows_prereleases(self._context, name, requirements):
            preferred_releases = [r for r in covered_releases if not r.is_prerelease]
        on_releases = [item for item in requirements if not item.has_local_version]
        pin = self._pins.get(name)
        if any(_allows_release(on_releases, release) for release in preferred_releases):
            if not pin or strip_local_version(pin.version) in preferred_releases:
                return preferred_releases
        # A substitute is selected by its GPU code, which only the rules describe.
        return covered_releases if allows_any_substitute(requirements) else releases

    def _list_pinned_releases(
        self, name: str, releases: Sequence[Version], index: VendorIndex | None
    ) -> list[Version]:
        """Return those of `releases` that `name` is pinned to, if they still have a usable file."""
        if not (pin := self._pins.get(name)):
            return []
        bounds = compute_version_bounds(parse_specifier(f"=={pin.version.public}"))
        pinned_releases = [
            release
            for release in iter_versions_within_bounds(releases, [bounds])
            if release in (pin.version, strip_local_version(pin.version))
        ]
        is_available = any(
            candidate.file and pin.allows_format(candidate)
            for release in pinned_releases
            for candidate in self._factory.get_candidates(name, release, index)
        )
        return pinned_releases if is_available else []

    def _is_eligible(
        self,
        candidate: Candidate,
        requirements: Sequence[ProjectRequirement],
        *,
        selects_build: bool,
    ) -> bool:
        """Return True if `candidate` satisfies `requirements`, and is for the selected backend.

        With `selects_build`, the requirements decide the backend.
        """
        if not all(requirement.is_satisfied_by(candidate) for requirement in requirements):
            return False
        project = self._wheel_index.get_project(candidate.name)
        if not project or not project.family_lead or candidate.build is GENERIC_BUILD:
            return True
        if selects_build:
            return not candidate.is_cpu_fallback
        if project.role == "part":
            return self._is_eligible_part(candidate)
        if candidate.build.is_opt_in:
            if candidate is not self._factory.get_installed_candidate(candidate.name):
                return False
        is_cpu_project = rules.get_supported_backends(project) == {"cpu"}
        if is_cpu_project and not allows_any_substitute(requirements):
            return True  # A CPU-only project is required by its own name.
        return candidate.backend == self._backend_selector.get_backend(project.family_lead)

    def _is_eligible_part(self, candidate: Candidate) -> bool:
        """Return True if a requirement that names no local version can take `candidate`."""
        build = candidate.build
        if build.uses_sdk_wheels and build.rocm:
            # A system ROCm of the same major is used with PyPI's part.
            major = build.rocm.partition(".")[0]
            return not is_toolkit_compatible(self._context.machine.rocm, major)
        return not candidate.version.local


def _allows_release(requirements: Iterable[ProjectRequirement], release: Version) -> bool:
    return all(item.specifier.contains(release, prereleases=True) for item in requirements)
