"""One command's connection to the package indexes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

from accelpick.config.options import Options
from accelpick.environment.target import Interpreter
from accelpick.index.client import DynamicRequirements, MetadataRequest, Repository
from accelpick.installation.wheel_builder import WheelBuilder
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionMetadata
from accelpick.planning.plan import Package, Plan
from accelpick.threads import map_parallel
from accelpick.wheel_index.model import WheelIndex
from accelpick.workers import MAX_WORKERS
lazy from accelpick.installation.locked_builds import LockedBuilds
lazy from accelpick.installation.source_metadata import SourceMetadataReader
lazy from accelpick.lockfile.model import Lock
lazy from accelpick.lockfile.url_sanitizer import sanitize_url


class Session:
    """A `repository` that is closed on exit, and the `wheel_builder` for its source trees."""

    def __init__(
        self,
        options: Options,
        interpreter: Interpreter,
        machine: Machine | None = None,
        *,
        lock: Lock | None = None,
        target_site_directories: Sequence[str] = (),
        wheel_index: WheelIndex,
    ) -> None:
        """Pass `machine` only when installing, and the `lock` that is being installed, if any."""
        self.wheel_index = wheel_index
        self._is_trial = options.sources.trial_deadline is not None
        locked_builds = LockedBuilds(lock) if lock else None
        self.repository = Repository(
            options,
            self._build_metadata,
            installing=machine is not None,
            wheel_index=wheel_index,
            requirements_hook=self._read_dynamic_requirements,
            source_hashes=locked_builds.list_allowed_hashes() if locked_builds else None,
        )
        if lock and lock.build_files:
            self.repository.pin_git_commits(lambda url: lock.commits.get(sanitize_url(url)))
        self.wheel_builder = WheelBuilder(
            self.repository,
            options,
            interpreter,
            machine,
            locked_builds=locked_builds,
            target_site_directories=target_site_directories,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.repository.close()

    @cached_property
    def _metadata_reader(self) -> SourceMetadataReader:
        return SourceMetadataReader(self.wheel_builder, self.wheel_index, is_trial=self._is_trial)

    def _build_metadata(self, request: MetadataRequest) -> DistributionMetadata:
        return self._metadata_reader.read_metadata(request)

    def _read_dynamic_requirements(
        self, request: MetadataRequest, pins: Mapping[str, str], platform: str, editable: bool
    ) -> DynamicRequirements | None:
        return self._metadata_reader.read_dynamic_requirements(request, pins, platform, editable)

    def add_download_sizes(self, plan: Plan) -> Plan:
        """Return `plan` with the file sizes that its indexes did not list."""
        if self._is_trial:
            return plan  # Nothing shows its sizes, and a file may be on an excluded index.

        def add_size(package: Package) -> Package:
            assert package.file
            size = self.repository.downloader.get_file_size(package.file)
            return replace(package, file=package.file._replace(size=size))

        unsized = [package for package in plan.changes if package.file and package.size is None]
        sized = map_parallel(add_size, unsized, MAX_WORKERS) if unsized else []
        sized_by_name = {package.name: package for package in sized}
        packages = [sized_by_name.get(package.name, package) for package in plan.packages or ()]
        return replace(plan, packages=packages)
