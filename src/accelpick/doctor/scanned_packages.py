"""The builds of the packages that have no build rules, from the scans that the resolver uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from accelpick import limits
from accelpick.compatibility.check import CompatibilityResult, check_compatibility
from accelpick.compatibility.files import select_best_file
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import PackageListEntry
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.models.usage import Usage
from accelpick.models.wheel_scan import WheelScan
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.scanned_builds import create_scanned_build
lazy from accelpick.doctor.package_loads import PackageLoader
lazy from accelpick.environment.installed_scans import (
    find_recorded_scan,
    get_installed_scan,
    scan_installed_files,
)
lazy from accelpick.index.binary_info_cache import select_representative_wheel


@dataclass(frozen=True, eq=False)
class ScannedPackage:
    """The `build` of `package` that `scan` and its project's rules describe."""

    package: DiagnosedPackage
    scan: WheelScan | None  # None if only the rules are known.
    build: Build
    usage: Usage
    compatibility: CompatibilityResult

    @property
    def uses_gpu(self) -> bool:
        """This is True if it has GPU code that is expected to run, and that can."""
        return self.usage is Usage.GPU_REQUIRED and not self.compatibility.has_gpu_incompatibility


def select_listed_wheel(
    files: Sequence[DistributionFile], machine: Machine
) -> DistributionFile | None:
    """Return the wheel among `files` that `machine` has most probably installed."""
    wheels = [file for file in files if file.tag]
    return select_best_file(wheels, machine) or select_representative_wheel(
        wheels, machine.platform
    )


def get_index_release(entry: PackageListEntry) -> Version | None:
    """Return the version of `entry`, unless its wheel may differ from that of an index."""
    if entry.is_third_party_build or entry.is_direct_reference:
        return None
    return entry.version if entry.version and not entry.version.local else None


def find_listed_scan(
    name: str, version: Version, machine: Machine, wheel_index: WheelIndex
) -> WheelScan | None:
    """Return the bundled scan of the wheel of `name` and `version` for `machine`, if any."""
    if name not in wheel_index.projects:
        return None
    records = wheel_index.get_release_records(name)
    wheel = select_listed_wheel(records.get(version, ()), machine)
    return records.get_wheel_scan(version, wheel.tag) if wheel else None


class PackageScanner:
    """This class finds or makes the scan of a package, and checks it against the machine.

    `listed_scans` has the scans that were fetched for a package list. With a `package_loader`, it
    reads only GPU code, because the simulation of the loader covers the rest of a scan.
    """

    def __init__(
        self,
        backend_selector: BackendSelector,
        listed_scans: Mapping[str, WheelScan],
        package_loader: PackageLoader | None,
    ) -> None:
        self._selector = backend_selector
        self._machine = backend_selector.machine
        self._wheel_index = backend_selector.wheel_index
        self._listed_scans = listed_scans
        self._package_loader = package_loader
        self._remaining_size = limits.MAX_DIAGNOSED_GPU_CODE_SIZE
        # The packages whose GPU code was not read, because it exceeds the limit.
        self.skipped_names: list[str] = []

    def scan_package(
        self, package: DiagnosedPackage, entry: PackageListEntry
    ) -> ScannedPackage | None:
        """Return the build of `package`, or None if neither a scan nor a rule describes it."""
        wheel_index = self._wheel_index
        if not (package.version and wheel_index.is_scanned_project(package.name)):
            return None
        scan = None if package.is_conda_package else self._find_scan(package, entry)
        distribution = package.distribution
        is_rebuilt = entry.is_third_party_build or (distribution and distribution.is_locally_built)
        backends = self._selector.list_usable_backends(package.name)
        if scan and scan.framework and self._selector.is_forced_to_cpu(scan.framework):
            backends = []
        build = create_scanned_build(
            package.name,
            strip_local_version(package.version),
            self._machine.platform,
            scan,
            backends,
            with_rules=not (is_rebuilt or package.is_conda_package),
            wheel_index=wheel_index,
        )
        if not build:
            return None
        if not self._machine.cpu:
            build = replace(build, cpu=None)
        if self._package_loader or not self._machine.glibc:
            build = replace(build, glibc=None, libstdcxx=None)
        usage = Usage.GPU_REQUIRED if build.backend in backends else Usage.CPU_ONLY
        compatibility = check_compatibility(build, self._machine, usage, wheel_index=wheel_index)
        return ScannedPackage(package, scan, build, usage, compatibility)

    def _find_scan(self, package: DiagnosedPackage, entry: PackageListEntry) -> WheelScan | None:
        distribution = package.distribution
        if not distribution:
            version = get_index_release(entry)
            if package.name in self._listed_scans or not version:
                return self._listed_scans.get(package.name)
            return find_listed_scan(package.name, version, self._machine, self._wheel_index)
        if not self._package_loader:
            return get_installed_scan(distribution, self._machine.platform, self._wheel_index)
        return find_recorded_scan(distribution, self._wheel_index) or self._scan_gpu_code(package)

    def _scan_gpu_code(self, package: DiagnosedPackage) -> WheelScan | None:
        """Return the scan of those files of `package` whose headers show GPU code."""
        assert self._package_loader
        assert package.distribution
        if not self._selector.list_usable_backends(package.name):
            return None
        libraries = self._package_loader.load_package(package).libraries
        gpu_libraries = {path: item for path, item in libraries.items() if item.has_gpu_code}
        if not gpu_libraries:
            return None
        size = sum(library.size for library in gpu_libraries.values())
        if size > self._remaining_size:
            self.skipped_names.append(package.name)
            return None
        self._remaining_size -= size
        return scan_installed_files(
            package.distribution, self._machine.platform, self._wheel_index, gpu_libraries
        )
