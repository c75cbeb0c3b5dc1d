"""Whether the packages that a plan leaves installed provide what a wheel's binaries load."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.environment.distributions import InstalledDistribution
from accelpick.index.client import Repository
from accelpick.lockfile.model import Lock
from accelpick.machine.gpu_models import is_jetson
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.models.wheel_scan import NUMPY_1_REQUIREMENT, WheelScan
from accelpick.planning.plan import Package, Plan
from accelpick.wheel_index.records import is_recorded_hash
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.environment.installed_scans import read_installed_exports
lazy from accelpick.index.build_systems import get_requirement_name
lazy from accelpick.index.metadata import read_local_wheel_metadata
lazy from accelpick.models.symbols import SymbolSet, decode_symbols
lazy from accelpick.wheel_index.exports import get_recorded_exports, has_recorded_exports


class LoadFailure(NamedTuple):
    """Why a package cannot load, and the `requirements` that would remove the cause."""

    reason: str  # The predicate of a sentence about the package.
    requirements: Sequence[str] = ()


@dataclass(frozen=True)
class PlanProviders:
    """The packages of `plan`, which may be from `lock`, and the `installed` ones that it keeps."""

    plan: Plan
    lock: Lock | None
    installed: Mapping[str, InstalledDistribution]
    repository: Repository
    built_wheels: Mapping[str, Path] = field(default_factory=dict)  # By the package's name.

    @property
    def _has_conda_packages(self) -> bool:
        return bool(self.lock and self.lock.conda_records)

    @cached_property
    def versions(self) -> dict[str, Version]:
        versions = {
            name: distribution.version
            for name, distribution in self.installed.items()
            if name not in self.plan.remove
        }
        return versions | {item.name: Version(item.version) for item in self.plan.packages or ()}

    def list_missing_libraries(self, build: Build) -> list[str]:
        """Return the requirements of `build` on NVIDIA's libraries that nothing provides."""
        machine = self.plan.machine
        toolkit_major = (machine.cuda_toolkit or "").partition(".")[0]
        if self._has_conda_packages or toolkit_major == str(build.cuda_major):
            return []
        if any(is_jetson(gpu, wheel_index=self.repository.wheel_index) for gpu in machine.gpus):
            return []
        return [line for line in build.cuda_library_requirements if not self._is_satisfied(line)]

    def find_load_failure(
        self, package: Package, scan: WheelScan, cpu_build: Build, *, is_downloaded: bool
    ) -> LoadFailure | None:
        """Return why `package` cannot load, or None if it can."""
        absence = f"which the {'lock' if self.lock else 'plan'} lacks"
        if libraries := self.list_missing_libraries(cpu_build):
            return LoadFailure(f"links libraries from {', '.join(libraries)}, {absence}", libraries)
        if scan.requires_numpy_1 and "numpy" in self.versions:
            if not self._is_satisfied(NUMPY_1_REQUIREMENT) and self._has_requirement(
                package, "numpy"
            ):
                reason = f"has the ABI of NumPy 1, and not that of numpy {self.versions['numpy']}"
                return LoadFailure(reason, [NUMPY_1_REQUIREMENT])
        framework = scan.framework
        if not framework:
            return None
        if framework not in self.versions:
            if self._has_conda_packages or self._has_requirement(package, framework):
                return None  # conda provides it, or only an unused extra requires it.
            if self.lock and package.name in self.lock.extended_frameworks:
                return None  # The resolver has scanned it, and left the framework out.
            return LoadFailure(f"links {framework}, {absence}", [framework])
        # The resolver may have scanned the extension, but not the exports of its framework.
        if self._has_missing_symbols(package, scan, framework, is_downloaded=is_downloaded):
            release = f"{framework} {self.versions[framework]}"
            return LoadFailure(f"imports symbols that {release} does not export")
        return None

    def _is_satisfied(self, line: str) -> bool:
        requirement = parse_requirement(line)
        version = self.versions.get(canonicalize_name(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)

    def _has_requirement(self, package: Package, name: str) -> bool:
        """Return True if the metadata of `package` requires `name`, under any marker."""
        if path := self.built_wheels.get(package.name):
            metadata = read_local_wheel_metadata(path)
        else:
            assert package.file
            metadata = self.repository.get_wheel_metadata(package.file)
        return any(get_requirement_name(line) == name for line in metadata.requires)

    def _has_missing_symbols(
        self, package: Package, scan: WheelScan, framework: str, *, is_downloaded: bool
    ) -> bool:
        """Return True if `framework` is known not to export what `scan` imports."""
        wheel_index, platform = self.repository.wheel_index, self.plan.machine.platform
        version = self.versions[framework]
        release = strip_local_version(version)
        file = next((item.file for item in self.plan.changes if item.name == framework), None)
        hashes = get_recorded_exports(wheel_index, framework, platform).releases.get(release)
        if package.name in self.built_wheels:
            # It can import what only this build exports, so the records of PyPI's do not apply.
            # conda's build has some of its libraries outside of its RECORD.
            if not file and framework in self.installed:
                if self.installed[framework].has_non_index_origin:
                    return False
        elif (
            file and hashes is not None and (version.local or is_recorded_hash(file.sha256, hashes))
        ):
            return not has_recorded_exports(wheel_index, framework, platform, release, scan)
        imports = [list(map(decode_symbols, item)) for item in scan.framework_symbols]
        exports = imports and self._read_exports(framework, is_downloaded=is_downloaded)
        if not exports:
            return False
        return not all(any(item <= exports for item in alternatives) for alternatives in imports)

    def _read_exports(self, framework: str, *, is_downloaded: bool) -> SymbolSet | None:
        """Return the exports of `framework`, if they can be read without a request."""
        package = next((item for item in self.plan.changes if item.name == framework), None)
        if not package:
            return read_installed_exports(self.installed[framework], self.repository.wheel_index)
        if not (package.file and package.file.tag):
            return None
        scan_cache = self.repository.wheel_scan_cache
        if not is_downloaded:
            return scan_cache.find_exports(framework, package.file)
        try:
            return scan_cache.scan_exports(framework, package.file, download=True)
        except InvalidBinaryError:
            return None
