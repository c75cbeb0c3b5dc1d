"""This module creates the candidates that come from a platform index, such as IBM's for POWER.

The listing of such an index is read only if its wheels can run on the machine, and if the user has
allowed it. Otherwise the releases that the wheel index records are used.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind, check_compatibility
from accelpick.compatibility.files import get_tag_incompatibilities, select_best_file
from accelpick.errors import NetworkError
from accelpick.machine.tags import get_tag_platform
from accelpick.models.build import Build
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.models.usage import Usage
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.index_access import (
    find_dependency_index,
    is_index_allowed,
    needs_opt_in,
)
from accelpick.resolution.jetpack_libraries import list_missing_library_requirements
from accelpick.resolution.model import GENERIC_BUILD, Candidate
from accelpick.resolution.release_info import ReleaseInfoProvider
lazy from accelpick.environment.platform_origin import needs_index_cpu

log = logging.getLogger(__name__)

# The wheels of one project on a platform index, by their full version.
type WheelsByVersion = dict[Version, list[DistributionFile]]


class PlatformWheelProvider:
    """This class owns the listings of platform indexes that have been read."""

    def __init__(self, context: ResolutionContext) -> None:
        self._context = context
        self._machine = context.machine
        self._options = context.options
        self._repository = context.repository
        self._wheel_index = context.wheel_index
        self._release_info = ReleaseInfoProvider(context)
        self._file_selector = FileSelector(context)
        self._indexes = context.wheel_index.list_platform_indexes(context.machine.platform)
        self._dependency_index = find_dependency_index(
            context.machine, context.options, context.wheel_index
        )
        self._listed_wheels: dict[tuple[str, str], WheelsByVersion] = {}
        self._has_user_wheel_by_name: dict[str, bool] = {}
        # The dependencies that have a wheel on a platform index, and so are not worth compiling.
        self.prebuilt_names: set[str] = set()

    def list_recorded_releases(self, name: str) -> list[Version]:
        """Return the releases of `name` that the machine's platform indexes are known to have."""
        return [Version(text) for index in self._indexes for text in index.releases.get(name, ())]

    def iter_build_candidates(self, base: Candidate, index: PlatformIndex) -> Iterator[Candidate]:
        """Yield `base`, an evaluated build on `index`, with each of its wheels, newest first."""
        if index.dependencies and self._has_user_wheel(base.name):
            return
        base = replace(base, index=index, build=self._add_missing_libraries(base.build))
        is_usable = base.compatibility.is_compatible and (
            base.backend == "cpu" or base.usage is not Usage.CPU_ONLY
        )
        if not is_index_allowed(index, self._options):
            base = base.with_incompatibilities(Incompatibility(IncompatibilityKind.VENDOR_INDEX))
        elif needs_opt_in(index, self._options) and not self._is_assumed(index):
            reason = Incompatibility(IncompatibilityKind.OPT_IN, index.name)
            base = base.with_incompatibilities(reason)
        label = (base.build.local_version or "") if base.build.has_local_version else ""
        is_live = is_usable and base.compatibility.is_compatible and self._can_query(index)
        if is_live:
            wheels = self._get_listed_wheels(index, base.name, required=True)
        else:
            wheels = self._get_recorded_wheels(index, base.name, label)
        candidates = self._list_candidates(base, index, wheels, label, is_live=is_live)
        if candidates:
            yield from candidates
        elif base.compatibility.is_compatible:
            reason = self._explain_missing_release(base, index, is_live)
            # A release that may exist would have the platform tag of the recorded ones.
            tag_reasons = get_tag_incompatibilities([f"py3-none-{index.tag}"], self._machine)
            if reason.kind is not IncompatibilityKind.CONFIRMATION or not tag_reasons:
                yield base.with_incompatibilities(reason)

    def list_dependency_candidates(self, listed: Sequence[Candidate]) -> list[Candidate]:
        """Return a platform index's wheels of the ordinary release that has the `listed` ones.

        There are none if the user's indexes have a usable wheel of that release.
        """
        index, name, release = self._dependency_index, listed[0].name, listed[0].version
        if not (index and name in index.dependencies and self._is_public_release(name, release)):
            return []
        if any(
            item.file and item.file.tag and item.compatibility.is_compatible for item in listed
        ) or any(item.is_yanked for item in listed):
            return []
        is_live = self._can_query(index)
        if is_live:
            wheels = self._get_dependency_wheels(index, name)
        else:
            wheels = self._get_recorded_wheels(index, name, "")
        if any(select_best_file(files, self._machine) for files in wheels.values()):
            self.prebuilt_names.add(name)
        base = Candidate(name, release, index=index)
        return self._list_candidates(base, index, wheels, "", is_live=is_live)

    def apply_origin_requirements(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the CPU that it needs, if a platform index has built it.

        This also applies to such a wheel on the user's indexes, at a URL, or installed.
        """
        index = next((item for item in self._indexes if self._is_from(candidate, item)), None)
        if not (index and index.cpu) or candidate.build.cpu:
            return candidate
        result = check_compatibility(
            Build(cpu=index.cpu), self._machine, Usage.CPU_ONLY, wheel_index=self._wheel_index
        )
        if candidate.build is GENERIC_BUILD and self._wheel_index.get_project(candidate.name):
            candidate = replace(candidate, build=Build(backend="cpu"), backend="cpu")
        build = replace(candidate.build, cpu=index.cpu, allows_sdist=True)
        return replace(candidate, build=build).with_incompatibilities(*result.incompatibilities)

    def _add_missing_libraries(self, build: Build) -> Build:
        """Return `build` with requirements on the libraries that its JetPack lacks."""
        requirements = list_missing_library_requirements(build.shared_libraries, self._wheel_index)
        if not (build.jetpack and requirements):
            return build
        if self._repository:
            return replace(build, requires=[*build.requires, *requirements])
        # An offline plan's command resolves dependencies, and so would add those of the libraries.
        note = f"also needs {', '.join(requirements)}, which must be installed with --no-deps"
        return replace(build, note=note)

    def _is_from(self, candidate: Candidate, index: PlatformIndex) -> bool:
        if candidate.index is index or index.is_rebuild(candidate.version):
            return True
        root_urls = (index.root_url, self._options.apply_mirrors(index.root_url))
        if installed := candidate.installed:
            if str(installed.direct_url.get("url")).startswith(root_urls):
                return True
            return needs_index_cpu(
                installed,
                index,
                lambda: self._release_info.get_listing(candidate.name).get(installed.version, ()),
            )
        file = candidate.file
        return bool(file and file.url.startswith(root_urls) and index.is_own_wheel(file))

    def _is_assumed(self, index: PlatformIndex) -> bool:
        return index.name in self._options.assumed_indexes

    def _can_query(self, index: PlatformIndex) -> bool:
        if self._options.assumes_vendor_indexes:
            return False
        return bool(self._repository) and not needs_opt_in(index, self._options)

    def _has_user_wheel(self, name: str) -> bool:
        """Return True if the user's indexes have a wheel of `name` for the machine's platform."""
        if name not in self._has_user_wheel_by_name:
            self._has_user_wheel_by_name[name] = any(
                file.tag and get_tag_platform(file.tag) == self._machine.platform
                for files in self._release_info.get_listing(name).values()
                for file in files
            )
        return self._has_user_wheel_by_name[name]

    def _is_public_release(self, name: str, release: Version) -> bool:
        """Return True if the options let a wheel from elsewhere replace the files of `release`."""
        allows_wheels, _ = self._options.sources.get_allowed_formats(name)
        if not allows_wheels or name in self._context.request.project_indexes or release.local:
            return False
        files: Sequence[DistributionFile] = self._release_info.get_listing(name).get(release, ())
        if self._repository:
            _, main_files = self._repository.indexes.get_main_index_files(name, release)
            if set(files) - set(main_files):
                return False
        # A platform index has no upload times, so the release is dated by those files.
        cutoff = self._options.get_cutoff(name)
        if cutoff:
            return any(file.uploaded and file.uploaded <= cutoff for file in files)
        return bool(files)

    def _get_dependency_wheels(self, index: PlatformIndex, name: str) -> WheelsByVersion:
        """Return the wheels of `name`, or none if `index` is unreachable: it can be compiled.

        The error is raised if a lock pins a wheel of `name`: an outage must not change a lock.
        """
        assert self._repository
        unreachable_urls = self._repository.indexes.unreachable_vendor_urls
        pin = self._context.preferences.pins.get(name)
        is_pinned = bool(pin and not pin.from_source)
        if index.url in unreachable_urls and not is_pinned:
            return {}
        try:
            return self._get_listed_wheels(index, name, required=False)
        except NetworkError as error:
            if is_pinned:
                raise
            unreachable_urls.add(index.url)
            log.warning("%s; packages without a wheel are compiled instead", error.message)
            return {}

    def _get_listed_wheels(
        self, index: PlatformIndex, name: str, *, required: bool
    ) -> WheelsByVersion:
        assert self._repository
        key = index.name, name
        if key not in self._listed_wheels:
            listing = self._repository.indexes.get_vendor_listing(index, name, required=required)
            self._listed_wheels[key] = {
                version: wheels
                for version, files in listing.items()
                if (wheels := list(filter(index.is_own_wheel, files)))
            }
        return self._listed_wheels[key]

    def _get_recorded_wheels(self, index: PlatformIndex, name: str, label: str) -> WheelsByVersion:
        """Return the wheels that the wheel index records. Their URL is empty if it is unknown."""
        wheels: WheelsByVersion = {}
        for release, python_versions in index.releases.get(name, {}).items():
            version = Version(f"{release}+{label}" if label else release)
            path = index.paths.get(f"{name} {release}")
            for python_version in python_versions.split():
                python_tag = f"cp{python_version.replace('.', '')}"
                tag = f"{python_tag}-{python_tag}-{index.tag}"
                filename = f"{name.replace('-', '_')}-{version}-{tag}.whl"
                url = f"{index.root_url}{path}/{filename}" if path else ""
                file = DistributionFile(filename, tag, url and self._options.apply_mirrors(url))
                wheels.setdefault(version, []).append(file)
        return wheels

    def _list_candidates(
        self,
        base: Candidate,
        index: PlatformIndex,
        wheels: WheelsByVersion,
        label: str,
        *,
        is_live: bool,
    ) -> list[Candidate]:
        """Return a candidate for each version of the release of `base`, the last rebuild first.

        A version that a lock has pinned precedes the others.
        """
        rebuild_numbers = {
            version: number
            for version in wheels
            if strip_local_version(version) == base.version
            and (number := index.get_rebuild_number(version, label)) is not None
        }
        versions = sorted(rebuild_numbers, key=rebuild_numbers.__getitem__, reverse=True)
        if pin := self._context.preferences.pins.get(base.name):
            versions.sort(key=lambda version: version != pin.version)
        return [
            self._file_selector.with_best_file(
                replace(base, version=version, is_unconfirmed=not is_live),
                wheels[version],
                check_upload_date=False,
            )
            for version in versions
        ]

    def _explain_missing_release(
        self, base: Candidate, index: PlatformIndex, is_live: bool
    ) -> Incompatibility:
        recorded_releases = map(Version, index.releases.get(base.name, ()))
        if not is_live and all(release < base.version for release in recorded_releases):
            return Incompatibility(IncompatibilityKind.CONFIRMATION)
        return Incompatibility(IncompatibilityKind.INDEX_LISTING, index.get_project_url(base.name))
