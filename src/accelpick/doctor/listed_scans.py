"""Scans of the releases in a package list for which the wheel index has none.

Only the user's own indexes are asked, and only about the names that the list pins to a release of
an index. No file is installed or built.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NoReturn

from packaging.version import Version

from accelpick.config.options import Options
from accelpick.doctor.package_list_parser import PackageListEntry, parse_requirement_name
from accelpick.doctor.scanned_packages import (
    find_listed_scan,
    get_index_release,
    select_listed_wheel,
)
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import AccelpickError, NetworkError
from accelpick.installation.context import apply_installer_configuration
from accelpick.machine.model import Machine
from accelpick.machine.tags import is_scannable_tag
from accelpick.models.release import DistributionFile
from accelpick.models.wheel_scan import WheelScan
from accelpick.resolution.scan_budget import BudgetedScanner, get_wheel_size, may_have_gpu_code
from accelpick.resolution.scan_evaluation import may_predate_numpy_2, supports_numpy_1
from accelpick.threads import map_parallel
from accelpick.wheel_index.model import WheelIndex
from accelpick.wording import format_truncated_list
from accelpick.workers import MAX_WORKERS
lazy from accelpick.index.client import Repository


@dataclass(frozen=True)
class ListedScans:
    """The `scans` by package name, and `notes` on the packages that were not scanned."""

    scans: Mapping[str, WheelScan] = field(default_factory=dict)
    notes: Sequence[str] = ()


def _list_unscanned_releases(
    entries: Mapping[str, PackageListEntry], machine: Machine, wheel_index: WheelIndex
) -> dict[str, Version]:
    """Return the releases in `entries` that have no bundled scan, and whose scan may matter."""
    if machine.os == "macos":  # The scanner does not read Mach-O files.
        return {}
    may_need_numpy_1 = has_numpy_2(entries) and supports_numpy_1(machine, wheel_index)
    releases = {}
    for name, entry in entries.items():
        version = get_index_release(entry)
        if not version or name == "numpy" or not wheel_index.is_scanned_project(name):
            continue
        if wheel_index.is_ordinary_project(name) and not may_need_numpy_1:
            continue
        if name in wheel_index.projects:
            files = wheel_index.get_release_records(name).get(version, ())
            if files and not _is_compiled_wheel(select_listed_wheel(files, machine)):
                continue
        if not find_listed_scan(name, version, machine, wheel_index):
            releases[name] = version
    return releases


def scan_listed_releases(
    entries: Mapping[str, PackageListEntry],
    machine: Machine,
    options: Options,
    environment: TargetEnvironment,
    wheel_index: WheelIndex,
) -> ListedScans:
    """Scan the wheels of `entries` that have no bundled scan, from the configured indexes.

    Those are in `options`, or in the settings of pip and uv for `environment`.
    """
    releases = _list_unscanned_releases(entries, machine, wheel_index)
    if not releases:
        return ListedScans()
    try:
        options = (
            options if options.is_offline else apply_installer_configuration(options, environment)
        )
    except AccelpickError as error:
        return ListedScans(notes=[_format_note(list(releases), error.message)])
    if options.is_offline:
        return ListedScans(notes=[_format_note(list(releases), "the network is not used")])
    with closing(Repository(options, _refuse_build, wheel_index=wheel_index)) as repository:
        scanner = ListScanner(repository, machine, has_numpy_2=has_numpy_2(entries))
        return scanner.scan_releases(releases)


def has_numpy_2(entries: Mapping[str, PackageListEntry]) -> bool:
    numpy = entries.get("numpy")
    return bool(numpy and numpy.version and numpy.version.major >= 2)


def _is_compiled_wheel(file: DistributionFile | None) -> bool:
    return bool(file and is_scannable_tag(file.tag))


def _refuse_build(_: object) -> NoReturn:
    raise AssertionError("only the metadata of wheels is read")


def _format_note(names: Sequence[str], reason: str) -> str:
    return f"any binaries of {format_truncated_list(names)} were not checked: {reason}"


class ListScanner:
    """This class selects the wheels for `machine` in `repository`, and scans them.

    `locked_files` has the files of those releases that need not be looked up.
    """

    def __init__(
        self,
        repository: Repository,
        machine: Machine,
        locked_files: Mapping[str, Sequence[DistributionFile]] | None = None,
        *,
        has_numpy_2: bool,
    ) -> None:
        self._locked_files = locked_files or {}
        self._repository = repository
        self._machine = machine
        self._has_numpy_2 = has_numpy_2
        self.failures: dict[str, str] = {}  # Why a package was not scanned, by its name.
        self._network_failure: str | None = None

    def scan_releases(self, releases: Mapping[str, Version]) -> ListedScans:
        """Return the scans of those `releases` that may have GPU code, or need other packages."""
        files = map_parallel(self._try_select_wheel, list(releases.items()), MAX_WORKERS)
        wheels = {name: file for name, file in zip(releases, files, strict=True) if file}
        cache = self._repository.wheel_scan_cache
        platform = self._machine.platform
        pending = [item for item in wheels.items() if not cache.find_scan(*item, platform)]
        # The budget then covers the most packages.
        pending.sort(key=lambda item: item[1].size or 0)
        BudgetedScanner(self._repository, platform, is_offline=False).scan_wheels(pending)
        scans = {}
        for name, file in wheels.items():
            if scan := cache.find_scan(name, file, platform):
                scans[name] = scan
            else:
                self.failures[name] = cache.failures[file.url]
        return ListedScans(scans, list(self._iter_notes()))

    def _iter_notes(self) -> Iterator[str]:
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in sorted(self.failures.items()):
            names_by_reason.setdefault(reason, []).append(name)
        for reason, names in names_by_reason.items():
            yield _format_note(names, reason)

    def _try_select_wheel(self, release: tuple[str, Version]) -> DistributionFile | None:
        """Return the wheel of `release` to scan. After a network failure, nothing is requested."""
        name, version = release
        try:
            if not self._network_failure:
                return self._select_wheel(name, version)
        except NetworkError as error:
            self._network_failure = self._network_failure or error.message.partition("\n")[0]
        except AccelpickError as error:
            self.failures[name] = error.message.partition("\n")[0]
            return None
        self.failures[name] = self._network_failure
        return None

    def _select_wheel(self, name: str, version: Version) -> DistributionFile | None:
        files = self._locked_files.get(name) or self._repository.get_listing(name).get(version, ())
        file = select_listed_wheel(files, self._machine)
        if not file:
            self.failures[name] = (
                f"the index has no wheel of that release for {self._machine.platform}"
            )
            return None
        if not (_is_compiled_wheel(file) and self._may_have_requirements(name, file, files)):
            return None
        return file._replace(size=get_wheel_size(file, self._repository))

    def _may_have_requirements(
        self, name: str, file: DistributionFile, release_files: Sequence[DistributionFile]
    ) -> bool:
        """Return False if the listing and the metadata of `file` suggest no risk."""
        repository = self._repository
        wheel_index = repository.wheel_index
        if self._has_numpy_2 and may_predate_numpy_2(
            file, lambda: release_files, self._machine, wheel_index
        ):
            requirements = repository.get_wheel_metadata(file).requires
            if any(parse_requirement_name(line).lower() == "numpy" for line in requirements):
                return True
        if wheel_index.is_ordinary_project(name):
            return False
        return name in wheel_index.projects or may_have_gpu_code(
            file, repository.get_wheel_metadata(file), repository
        )
