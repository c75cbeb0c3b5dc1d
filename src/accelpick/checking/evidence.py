"""What the wheel index and the binaries show about the packages of a selection."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.version import Version

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.checking.package_files import PackageLocator, get_error_summary, select_wheel
from accelpick.checking.selection import LockedPackage, Selection
from accelpick.compatibility import messages
from accelpick.compatibility.files import get_file_incompatibilities, select_best_file
from accelpick.doctor.listed_scans import ListScanner, has_numpy_2
from accelpick.doctor.package_list_parser import PackageListEntry, iter_conda_entries
from accelpick.errors import AccelpickError
from accelpick.index.client import Repository
from accelpick.machine.model import Machine
from accelpick.machine.tags import is_scannable_tag
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.models.wheel_scan import WheelScan
from accelpick.resolution.scan_evaluation import may_predate_numpy_2
from accelpick.threads import map_parallel
from accelpick.wheel_index import rules
from accelpick.wheel_index.conda_rules import get_conda_role
from accelpick.wheel_index.exports import get_recorded_exports
from accelpick.wheel_index.model import Project
from accelpick.wheel_index.nightly_builds import needs_target_scan, to_unscanned_build
from accelpick.wheel_index.records import is_recorded_hash
from accelpick.workers import MAX_WORKERS

_SOURCE_REASON = "it is built from source"


@dataclass(frozen=True, eq=False)
class Evidence:
    """The facts about `selection`, by package. They hold for any GPU and driver."""

    selection: Selection
    entries: Mapping[str, PackageListEntry]
    scans: Mapping[str, WheelScan]
    builds: Mapping[str, Sequence[Build]]  # Those that the wheel index does not record.
    unchecked_reasons: Mapping[str, str]

    def filter_entries(self, names: Collection[str]) -> Evidence:
        """Return this evidence with only the entries `names`."""
        return replace(self, entries={k: v for k, v in self.entries.items() if k in names})


class EvidenceCollector:
    """Reads what the wheel index lacks about the packages of `selection`, without building any."""

    def __init__(
        self,
        selection: Selection,
        machine: Machine,
        locator: PackageLocator,
        repository: Repository,
    ) -> None:
        self._selection = selection
        self._machine = machine
        self._locator = locator
        self._repository = repository
        self._wheel_index = repository.wheel_index
        self._entries: dict[str, PackageListEntry] = {}
        self._scans: dict[str, WheelScan] = {}
        self._builds: dict[str, Sequence[Build]] = {}
        self._reasons: dict[str, str] = {}

    def collect_evidence(self) -> Evidence:
        """Return the evidence. A failure to read a file is a reason in it, and no error."""
        for record in self._selection.conda_records:
            for name, entry in iter_conda_entries(record, self._wheel_index):
                # A framework's entry is not replaced by that of a package with its files.
                role = get_conda_role(record.name, wheel_index=self._wheel_index)
                if name not in self._entries or role == "framework":
                    self._entries[name] = entry
        packages = map_parallel(
            self._add_missing_files, list(self._selection.packages.values()), MAX_WORKERS
        )
        selection = replace(self._selection, packages={item.name: item for item in packages})
        packages = list(map(self._with_wheel_version, packages))
        for package in packages:
            self._entries[package.name] = PackageListEntry(package.version)
        unscanned = list(filter(self._inspect_package, packages))
        located = map_parallel(self._locator.add_file_urls, unscanned, MAX_WORKERS)
        self._scan_wheels(located)
        # A family's lead is reported before the packages that follow it.
        leads = {project.family_lead for project in self._wheel_index.projects.values()}
        entries = dict(
            sorted(self._entries.items(), key=lambda item: (item[0] not in leads, item[0]))
        )
        return Evidence(selection, entries, self._scans, self._builds, self._reasons)

    def _add_missing_files(self, package: LockedPackage) -> LockedPackage:
        return package if package.files else self._locator.add_file_urls(package)

    def _with_wheel_version(self, package: LockedPackage) -> LockedPackage:
        """Return `package` with the local version that only the name of its wheel may have."""
        wheel = select_wheel(package, self._machine)
        if wheel and "+" in (version := wheel.filename.split("-")[1]):
            return replace(package, version=Version(version))
        return package

    def _inspect_package(self, package: LockedPackage) -> bool:
        """Record what is known of `package`. Return True if its wheel may need a scan."""
        name = package.name
        wheel = select_wheel(package, self._machine)
        project = self._wheel_index.get_project(name)
        if package.url and not wheel:
            self._mark_third_party(package, _SOURCE_REASON)
        elif not package.files:
            self._reasons[name] = package.unchecked_reason or "its index has no such release"
            if project:
                self._read_builds(project, package, None)
        elif not wheel:
            if select_best_file(package.files, self._machine):
                self._reasons[name] = self._explain_source_build(package)
                if not project:
                    self._mark_third_party(package, self._reasons[name])
        elif project:
            self._read_builds(project, package, wheel)
        elif self._wheel_index.is_scanned_project(name):
            return self._needs_scan(package, wheel)
        return False

    def _mark_third_party(self, package: LockedPackage, reason: str | None = None) -> None:
        """Record that nothing about the published wheels of `package` applies to its file."""
        self._entries[package.name] = PackageListEntry(package.version, is_third_party_build=True)
        if reason:
            self._reasons[package.name] = reason

    def _explain_source_build(self, package: LockedPackage) -> str:
        wheels = [file for file in package.files if file.tag]
        if not wheels:
            return _SOURCE_REASON
        incompatibility = get_file_incompatibilities(wheels, self._machine)[0]
        clause = messages.format_incompatibility(incompatibility, self._machine)
        return f"{_SOURCE_REASON}, as its release {clause}"

    def _is_other_file(self, package: LockedPackage, wheel: DistributionFile) -> bool:
        """Return True if the wheel index records another file under the name of `wheel`."""
        if not (package.version and wheel.sha256):
            return False
        exports = get_recorded_exports(self._wheel_index, package.name, self._machine.platform)
        return not is_recorded_hash(wheel.sha256, exports.releases.get(package.version, ""))

    def _needs_scan(self, package: LockedPackage, wheel: DistributionFile) -> bool:
        name, wheel_index = package.name, self._wheel_index
        assert package.version
        if name in wheel_index.projects:
            records = wheel_index.get_release_records(name)
            if scan := records.get_wheel_scan(package.version, wheel.tag, wheel.sha256):
                self._scans[name] = scan
                return False
            if records.get_wheel_scan(package.version, wheel.tag):
                self._mark_third_party(package)
        if not is_scannable_tag(wheel.tag) or name == "numpy":
            return False
        if not wheel_index.is_ordinary_project(name):
            return True
        if not has_numpy_2(self._entries) or "numpy" not in (package.dependencies or ["numpy"]):
            return False
        return may_predate_numpy_2(wheel, lambda: package.files, self._machine, wheel_index)

    def _scan_wheels(self, packages: Sequence[LockedPackage]) -> None:
        self._reasons |= {p.name: p.unchecked_reason for p in packages if p.unchecked_reason}
        readable = [package for package in packages if not package.unchecked_reason]
        scanner = ListScanner(
            self._repository,
            self._machine,
            {package.name: package.files for package in readable},
            has_numpy_2=has_numpy_2(self._entries),
        )
        self._scans |= scanner.scan_releases(
            {p.name: p.version for p in readable if p.version}
        ).scans
        self._reasons |= scanner.failures

    def _read_builds(
        self, project: Project, package: LockedPackage, wheel: DistributionFile | None
    ) -> None:
        """Record the builds that `wheel` of `package` can be, unless the rules already tell."""
        version, platform = package.version, self._machine.platform
        if not version:
            return
        release = strip_local_version(version)
        release_builds = rules.get_release_builds(project, release, platform)
        builds = rules.filter_builds_by_local_version(release_builds, version)
        builds = builds or rules.infer_builds_from_local_version(project, version, platform)
        if not version.local and (
            vendor_builds := _filter_by_source(release_builds, package, wheel)
        ):
            self._builds[project.name] = builds = [replace(b, index=None) for b in vendor_builds]
        elif wheel and project.role == "framework" and self._is_other_file(package, wheel):
            self._mark_third_party(package, "its wheel is not the one that its project published")
            return
        builds = [
            to_unscanned_build(build) if needs_target_scan(project, version, build) else build
            for build in builds
        ]
        if wheel and any(self._is_unread_build(project, build) for build in builds):
            self._scan_builds(project, package, builds)

    def _is_unread_build(self, project: Project, build: Build) -> bool:
        """Return True if only a scan can show the GPU code of `build`, and it may be installed."""
        if not build.is_unscanned or build.backend == "cpu" or self._machine.os == "macos":
            return False
        if not project.binary_parts:
            return True
        plugin_label = (build.variant or "").partition("-")[0]
        return any(plugin_label in name for name in self._entries if name.startswith(project.name))

    def _scan_builds(self, project: Project, package: LockedPackage, builds: list[Build]) -> None:
        """Record `builds`, completed from the binaries of `package`."""
        package = self._locator.add_file_urls(package)
        wheel, platform = select_wheel(package, self._machine), self._machine.platform
        if package.unchecked_reason or not (wheel and package.version):
            self._reasons[project.name] = package.unchecked_reason or "it has no wheel to read"
            return
        cache = self._repository.binary_info_cache
        try:
            infos = cache.get_binary_info(cache.find_wheel_sources(project, wheel, platform))
        except InvalidBinaryError as error:
            self._reasons[project.name] = f"it cannot be read: {error}"
        except AccelpickError as error:
            self._reasons[project.name] = get_error_summary(error)
        else:
            if package.version.local or project.name in self._builds:
                apply = partial(rules.apply_binary_info, wheel_index=self._wheel_index)
                self._builds[project.name] = [apply(build, infos) for build in builds]
            else:
                release_builds = rules.get_release_builds(project, package.version, platform, infos)
                self._builds[project.name] = release_builds


def _filter_by_source(
    builds: Sequence[Build], package: LockedPackage, wheel: DistributionFile | None
) -> list[Build]:
    """Return those `builds` whose vendor's index is the source of `package`."""
    urls = [f"{package.index_url}/" if package.index_url else "", wheel.url if wheel else ""]
    return [b for b in builds if b.index and any(url.startswith(b.index.url) for url in urls)]
