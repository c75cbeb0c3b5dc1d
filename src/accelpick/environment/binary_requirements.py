"""What the binaries of the installed packages require of the other packages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.environment.installed_requirements import InstalledRequirements
from accelpick.machine.model import BACKEND_BY_VENDOR, Machine
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.models.wheel_scan import NUMPY_1_REQUIREMENT, WheelScan
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.environment.installed_scans import get_installed_scan, scan_installed_files
lazy from accelpick.wheel_index.exports import has_recorded_exports
lazy from accelpick.wheel_index.scanned_builds import create_scanned_build

type _Scanner = Callable[[InstalledDistribution, str, WheelIndex], WheelScan | None]


class BinaryRequirements:
    """Scans each of the installed `packages` at most once, when it is first asked about."""

    def __init__(
        self,
        packages: Mapping[str, InstalledDistribution],
        machine: Machine,
        requirements: InstalledRequirements,
        wheel_index: WheelIndex,
    ) -> None:
        self._packages = packages
        self._machine = machine
        self._requirements = requirements
        self._wheel_index = wheel_index
        self._scans: dict[str, WheelScan | None] = {}
        self._has_scanned_numpy_dependants = False

    def get_scan(self, name: str) -> WheelScan | None:
        """Return the scan of the package `name`, or None if it needs none."""
        if name not in self._scans:
            package = self._packages[name]
            if package.is_conda_managed:
                return None
            self._scans[name] = self._scan_once(package, get_installed_scan)
        return self._scans[name]

    def _scan_once(self, package: InstalledDistribution, scanner: _Scanner) -> WheelScan | None:
        """Return the result of `scanner` for `package`, reusing that of an earlier resolution."""
        key = (scanner, self._machine.platform, self._wheel_index)
        if key not in package.scan_cache:
            package.scan_cache[key] = scanner(package, self._machine.platform, self._wheel_index)
        return package.scan_cache[key]

    def scan_numpy_dependants(self) -> list[str]:
        """Scan the ordinary packages that require NumPy. Return those that were not scanned."""
        if self._has_scanned_numpy_dependants:
            return []
        self._has_scanned_numpy_dependants = True
        names = [
            name
            for name, package in self._packages.items()
            if self._wheel_index.is_scanned_project(name)
            and not package.is_conda_managed
            and self._requires_numpy(name)
            and not self.get_scan(name)
        ]
        for name in names:
            scan = self._scan_once(self._packages[name], scan_installed_files)
            self._scans[name] = scan if scan and scan.requires_numpy_1 else None
        return [name for name in names if self._scans[name]]

    def list_requirements(self, name: str) -> list[Requirement]:
        """Return the requirements of `name` that its scan and its rules add to its metadata."""
        build = self._create_build(name)
        if not build:
            return []
        lines = [*build.requires, *build.cuda_library_requirements]
        scan = self.get_scan(name)
        if scan and scan.requires_numpy_1 and self._requires_numpy(name):
            lines.append(NUMPY_1_REQUIREMENT)
        return list(map(parse_requirement, lines))

    def list_satisfied_libraries(self, name: str) -> list[Requirement]:
        """Return the installed libraries that `name` loads, on the CPU or on a GPU."""
        build = self._create_build(name)
        requirements = map(parse_requirement, build.cuda_library_requirements if build else ())
        return list(filter(self._requirements.is_satisfied, requirements))

    def loads_with_release(self, scan: WheelScan, framework: str, version: Version) -> bool:
        """Return True if `version` of `framework` is known to export what `scan` imports."""
        platform = self._machine.platform
        release = strip_local_version(version)
        return has_recorded_exports(self._wheel_index, framework, platform, release, scan)

    @cached_property
    def library_users(self) -> Mapping[str, set[str]]:
        """The scanned packages that load each installed library, directly or through another."""
        users: dict[str, set[str]] = {}
        for name in self._packages:
            pending = self.list_satisfied_libraries(name)
            while pending:
                library = canonicalize_name(pending.pop().name)
                if library in self._packages and name not in users.setdefault(library, set()):
                    users[library].add(name)
                    pending += self._requirements.get_requirements(self._packages[library])
        return users

    def _requires_numpy(self, name: str) -> bool:
        requirements = self._requirements.get_requirements(self._packages[name])
        return any(canonicalize_name(item.name) == "numpy" for item in requirements)

    def _create_build(self, name: str) -> Build | None:
        package = self._packages[name]
        if package.is_conda_managed or not self._wheel_index.is_scanned_project(name):
            return None
        # A login node shares its environment with nodes that have GPUs.
        return create_scanned_build(
            name,
            strip_local_version(package.version),
            self._machine.platform,
            self.get_scan(name),
            BACKEND_BY_VENDOR.values(),
            wheel_index=self._wheel_index,
        )
