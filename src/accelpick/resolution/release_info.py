"""This module reads listings, metadata and binaries, from the wheel index or the repository."""

from __future__ import annotations

from packaging.version import Version

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.compatibility.files import select_best_file
from accelpick.errors import NetworkError
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.release import (
    DistributionFile,
    DistributionMetadata,
    ReleaseListing,
    strip_local_version,
)
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.jetpack_libraries import uses_jetpack_dependencies
from accelpick.resolution.model import Candidate
from accelpick.wheel_index.model import Project
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.index.build_systems import get_requirement_name


class ReleaseInfoProvider:
    """This class has no state of its own, so worker threads may use it."""

    def __init__(self, context: ResolutionContext) -> None:
        self._repository = context.repository
        self._machine = context.machine
        self._wheel_index = context.wheel_index
        self._is_offline = context.options.is_offline
        self._modifiers = context.options.sources.modifiers
        self._project_indexes = context.request.project_indexes
        self._required_hashes = context.request.required_hashes

    def get_listing(self, name: str) -> ReleaseListing:
        """Return the releases of `name`. A project bound to an index comes only from there."""
        if not self._repository:
            return self._wheel_index.get_release_records(name)
        return self._repository.get_listing(name, self._project_indexes.get(name))

    def get_listing_date(self, name: str) -> str | None:
        """Return the date of the recorded listing of `name`, or None if the listing is live."""
        return None if self._repository else self._wheel_index.get_release_records(name).date

    def get_release_metadata(self, name: str, release: Version) -> DistributionMetadata | None:
        """Return the recorded metadata of `release`, or else that of its best wheel, if any."""
        records = self._wheel_index.get_release_records(name)
        if release in records:
            metadata = records.get_metadata(release, self._machine.platform)
            return self._modifiers.modify_metadata(metadata, name, str(release))
        files = self.get_listing(name).get(release, ())
        wheel = select_best_file([file for file in files if file.tag], self._machine)
        if not (self._repository and wheel):
            return None
        metadata = self._repository.get_wheel_metadata(wheel)
        return self._modifiers.modify_metadata(metadata, name, str(release))

    def get_candidate_metadata(self, candidate: Candidate) -> DistributionMetadata:
        """Return the metadata of `candidate`. For an sdist, this may run its build backend."""
        name, version = candidate.name, str(candidate.version)
        metadata = self._modifiers.find_declared_metadata(name, version)
        metadata = metadata or self._read_candidate_metadata(candidate)
        if uses_jetpack_dependencies(name, self._machine, self._wheel_index):
            metadata = metadata._replace(requires=[])
        return self._modifiers.modify_metadata(metadata, name, version)

    def _read_candidate_metadata(self, candidate: Candidate) -> DistributionMetadata:
        repository, file = self._repository, candidate.file
        if direct := candidate.direct:
            return (repository and repository.get_built_metadata(direct.url)) or direct.metadata
        if candidate.installed:
            return candidate.installed.metadata
        if not repository or candidate.is_unconfirmed:
            return self._wheel_index.get_release_records(candidate.name).get_metadata(
                strip_local_version(candidate.version), self._machine.platform
            )
        assert file
        if built_metadata := repository.get_built_metadata(file.url):
            return built_metadata
        if wheel := self.find_metadata_wheel(candidate):
            return repository.get_wheel_metadata(wheel)
        if hashes := self._required_hashes.get(candidate.name):
            repository.downloader.fetch_file(file, hashes)  # Its code must not run unverified.
        if project := self._wheel_index.get_project(candidate.name):
            # Its build backend may import a framework or download a GPU runtime.
            declared = repository.get_declared_metadata(file)
            if declared.name or project.extended_framework:
                return self._remove_other_cuda_majors(declared, candidate.build.cuda_major)
        if self._wheel_index.is_sdk_project(candidate.name):
            # Its build backend would query this host's GPU, which need not be the machine's.
            declared = repository.get_declared_metadata(file)
            if declared.requires:
                return declared
        return repository.get_sdist_metadata(file, candidate.build.env, self._machine.python)

    def _remove_other_cuda_majors(
        self, metadata: DistributionMetadata, cuda_major: int | None
    ) -> DistributionMetadata:
        """Return the declared `metadata` without what only its publisher's CUDA major requires."""
        if not cuda_major:
            return metadata
        requires = [
            line
            for line in metadata.requires
            if self._wheel_index.infer_cuda_major(get_requirement_name(line)) in (None, cuda_major)
        ]
        return metadata._replace(requires=requires)

    def find_metadata_wheel(self, candidate: Candidate) -> DistributionFile | None:
        """Return the file of `candidate` if it is a wheel.

        No other wheel describes an sdist, whose build may give it other dependencies.
        """
        return candidate.file if candidate.file and candidate.file.tag else None

    def has_static_metadata(self, candidate: Candidate) -> bool:
        """Return True if reading the metadata of `candidate` runs no build backend."""
        return bool(candidate.installed or candidate.direct or self.find_metadata_wheel(candidate))

    def list_sdist_files(
        self, project: Project, release: Version, sdist: DistributionFile
    ) -> list[str]:
        """Return the names of the files in `sdist` that match `project.sdist_files`."""
        records = project.release_records
        if release in records or not (self._repository and project.sdist_file_pattern):
            return list(records.get_sdist_files(release))
        return self._repository.list_sdist_files(sdist, project.sdist_file_pattern)

    def read_binary_info(
        self, project: Project, wheel: DistributionFile
    ) -> tuple[BinaryInfo, ...] | Incompatibility:
        """Return the result of scanning `wheel`, or the reason why it cannot be scanned."""
        if not self._repository:
            return Incompatibility(IncompatibilityKind.BINARY_INFO)
        cache = self._repository.binary_info_cache
        try:
            return cache.get_binary_info(
                cache.find_wheel_sources(project, wheel, self._machine.platform)
            )
        except InvalidBinaryError as error:
            return Incompatibility(IncompatibilityKind.BINARY_INFO, f"cannot be read: {error}")
        except NetworkError:
            if self._is_offline:
                return Incompatibility(IncompatibilityKind.BINARY_INFO)
            raise
