"""Scanning a wheel that was built from source, and so may link the libraries of this host."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from accelpick.binaries.dynamic import read_elf_library
from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.members import Member, open_member
from accelpick.binaries.scanner import LIBRARY_FILENAME
from accelpick.binaries.wheel_contents import open_wheel
from accelpick.binaries.wheel_scanner import scan_package
from accelpick.environment.library_search import LibrarySearch
from accelpick.index.any_platform_wheels import filter_platform_members
from accelpick.index.client import Repository
from accelpick.models.build import Build
from accelpick.models.wheel_scan import WheelScan
from accelpick.planning.plan import Package
from accelpick.progress import report_activity
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.scanned_builds import create_scanned_build

_LIBSTDCXX = "libstdc++.so.6"


class BuiltWheelScan(NamedTuple):
    """The `scan` of `package`, and those of its libraries that the loader finds on this host."""

    package: Package
    scan: WheelScan
    host_libraries: frozenset[str]

    def create_build(
        self, platform: str, backends: Sequence[str], wheel_index: WheelIndex
    ) -> Build:
        """Return the build for the GPUs of `backends`, with only the libraries that are lacking."""

        def convert_scan(scan: WheelScan) -> Build:
            name, version = self.package.name, Version(self.package.version)
            build = create_scanned_build(
                name, version, platform, scan, backends, with_rules=False, wheel_index=wheel_index
            )
            assert build
            return build

        def drop_host_libraries(filenames: Iterable[str]) -> tuple[str, ...]:
            return tuple(name for name in filenames if name not in self.host_libraries)

        remainder = convert_scan(
            replace(
                self.scan,
                linked_libraries=drop_host_libraries(self.scan.linked_libraries),
                dlopened_libraries=drop_host_libraries(self.scan.dlopened_libraries),
            )
        )
        return replace(
            convert_scan(self.scan),  # Any library can show the CUDA major.
            shared_libraries=remainder.shared_libraries,
            cuda_library_requirements=remainder.cuda_library_requirements,
            supports_jetson=True,  # On a Jetson, it is compiled with the JetPack's toolkit.
        )


@dataclass(frozen=True)
class BuiltWheelScanner:
    """Scans wheels for `python_executable`, whose environment will have `package_names`."""

    repository: Repository
    platform: str
    python_executable: str
    package_names: Collection[str]

    def scan_wheel(self, package: Package, path: Path) -> BuiltWheelScan | None:
        """Return the scan of the wheel at `path`, unless it is unreadable or requires nothing."""
        name, wheel_index = package.name, self.repository.wheel_index
        # The sdist of a vendor's library only fetches its wheel, which is judged by its name.
        if not wheel_index.is_scanned_project(name):
            if wheel_index.get_project_role(name) != "framework":
                return None
        try:
            with (
                open_wheel(path) as contents,
                report_activity(f"Scanning {name}"),
            ):
                # Whatever its tag, it can have the sdist's prebuilt libraries for other platforms.
                members = filter_platform_members(contents.list_members(), self.platform)
                scan = scan_package(members, name, wheel_index)
                if scan == WheelScan():
                    return None
                directories = set(self._iter_rpath_directories(members))
        except InvalidBinaryError:
            return None
        return self._apply_host_libraries(package, scan, directories)

    def _iter_rpath_directories(self, members: Iterable[Member]) -> Iterator[Path]:
        """Yield the directories in each RPATH and RUNPATH that outlast the build."""
        copy_path = self.repository.create_temporary_directory() / "library"
        for member in members:
            if not LIBRARY_FILENAME.search(member.name):
                continue
            with open_member(member) as source, copy_path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            library = read_elf_library(str(copy_path))
            for directory in map(Path, (*library.rpath, *(library.runpath or ()))):
                if directory.is_absolute() and not self.repository.is_temporary(directory):
                    yield directory

    def _apply_host_libraries(
        self, package: Package, scan: WheelScan, rpath: Collection[Path]
    ) -> BuiltWheelScan:
        def is_on_rpath(filename: str) -> bool:
            return any(os.path.isfile(directory / filename) for directory in rpath)

        search = LibrarySearch(self.python_executable)
        host_libraries = frozenset(
            filename
            for filename in (*scan.linked_libraries, *scan.dlopened_libraries)
            if is_on_rpath(filename) or search.find_library(filename)
        )
        if is_on_rpath(_LIBSTDCXX):  # It loads that of its compiler, and not the machine's.
            scan = replace(scan, libstdcxx=None)
        if scan.framework and scan.framework not in self.package_names:
            pattern = self.repository.wheel_index.symbol_patterns[scan.framework]["libraries"]
            if any(re.fullmatch(pattern, filename) for filename in host_libraries):
                scan = replace(scan, framework=None)
        return BuiltWheelScan(package, scan, host_libraries)
