"""The result of loading the libraries of each installed package in a simulated process."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path

from accelpick.binaries.alternatives import get_alternatives_key
from accelpick.binaries.dynamic import ElfLibrary
from accelpick.doctor.package import DiagnosedPackage
from accelpick.environment.library_search import LibrarySearch
from accelpick.environment.loader_simulation import (
    LoadedLibrary,
    LoaderSimulation,
    LoadFailure,
    SimulatedProcess,
)
from accelpick.installation.loader_files import list_hooked_libraries

# A package with its own finder may add a word for each alternative, as in MPI.mpich.abi3.so.
_EXTENSION_FILENAME = re.compile(r"(\w+)(?:\.[a-z]+)?(?:\.cpython-(\d+)[\w-]*|\.abi3[\w-]*)?\.so")


@dataclass(frozen=True, eq=False)
class EntryPoint:
    """A file that Python loads: an extension module, or a library that no other file links."""

    relative_path: str
    loaded: LoadedLibrary
    is_extension_module: bool

    @property
    def filename(self) -> str:
        return os.path.basename(self.relative_path)

    @property
    def module_path(self) -> str | None:
        """This is the relative path of an extension module, without its suffixes."""
        if not self.is_extension_module:
            return None
        return os.path.join(os.path.dirname(self.relative_path), self.filename.partition(".")[0])

    @cached_property
    def closure(self) -> list[LoadedLibrary]:
        return self.loaded.list_closure()


@dataclass(frozen=True, eq=False)
class PackageLoad:
    """A `process` that has loaded every entry point of `package`."""

    package: DiagnosedPackage
    process: SimulatedProcess
    # Its own files by their paths in site-packages, without the plug-ins that its rules name.
    libraries: Mapping[str, ElfLibrary]
    # The package loads only one entry point of each group, such as that for the installed FFmpeg.
    entry_groups: Sequence[Sequence[EntryPoint]]
    # The extension modules that are for another ELF class or machine.
    foreign_modules: Sequence[ElfLibrary]
    needed_names: set[str]  # The libraries that its own files link.
    framework_name: str | None  # The package that the process has imported first.

    @cached_property
    def main_groups(self) -> Sequence[Sequence[EntryPoint]]:
        """These are the extension modules if there are any. Other files may be plug-ins."""
        groups = [group for group in self.entry_groups if group[0].is_extension_module]
        return groups or self.entry_groups

    @cached_property
    def _failing_libraries(self) -> set[LoadedLibrary]:
        return {loaded for loaded in self.process.new_libraries if loaded.failures}

    def list_failures(self, entry_point: EntryPoint) -> list[LoadFailure]:
        """Return the failures of `entry_point`, without those of the framework that it uses."""
        if not self._failing_libraries:
            return []
        return [
            failure
            for loaded in entry_point.closure
            if loaded in self._failing_libraries
            for failure in loaded.failures
        ]


class PackageLoader:
    """This class simulates the import of each of `packages`, with the Python of `search`.

    `get_dependencies` returns the names of the packages that a package requires directly.
    """

    def __init__(
        self,
        packages: Mapping[str, DiagnosedPackage],
        search: LibrarySearch,
        python_version: str,
        get_dependencies: Callable[[DiagnosedPackage], set[str]],
    ) -> None:
        self._packages = packages
        self._python_tag = python_version.replace(".", "").rstrip("t")
        self._get_dependencies = get_dependencies
        self.simulation = LoaderSimulation(search)
        self._initial_process = self.simulation.create_process()
        self._loads: dict[str, PackageLoad] = {}

    def load_package(self, package: DiagnosedPackage) -> PackageLoad:
        """Return the result of importing `package` into a new process."""
        if package.name not in self._loads:
            self._loads[package.name] = self._simulate_import(package)
        return self._loads[package.name]

    def list_providers(self, filename: str) -> list[tuple[DiagnosedPackage, Path]]:
        """Return each package that has a library with `filename`, and the path of that."""
        return self._providers_by_filename.get(filename, [])

    @property
    def library_filenames(self) -> Iterable[str]:
        """These are the file names of the libraries of all packages."""
        return self._providers_by_filename.keys()

    @cached_property
    def _providers_by_filename(self) -> dict[str, list[tuple[DiagnosedPackage, Path]]]:
        providers: dict[str, list[tuple[DiagnosedPackage, Path]]] = {}
        for package in self._packages.values():
            for path in package.shared_libraries:
                providers.setdefault(path.name, []).append((package, path))
        return providers

    def _simulate_import(self, package: DiagnosedPackage) -> PackageLoad:
        files = self._read_package_files(package)
        libraries = {
            path: item for path, item in files.items() if self.simulation.is_loadable(item)
        }
        linked_names = {name for item in libraries.values() for name in item.needed_libraries}
        framework = self._find_framework(package, linked_names) if libraries else None
        process = self.load_package(framework).process if framework else self._initial_process
        process = process.create_child()
        find_fallback = partial(self._find_preloadable_library, package)
        for library in self._list_hooked_libraries(package):
            process.load_library(library, find_fallback)
        modules = {path for path, item in libraries.items() if _is_extension_module(item)}
        groups: dict[str, list[EntryPoint]] = {}
        for path in sorted(libraries, key=lambda path: (path not in modules, path)):
            library = libraries[path]
            is_linked = not linked_names.isdisjoint([library.soname, os.path.basename(path)])
            if path in modules or not is_linked:
                loaded = process.load_library(library, find_fallback)
                entry_point = EntryPoint(path, loaded, path in modules)
                key = get_alternatives_key(entry_point.module_path or path)
                groups.setdefault(key, []).append(entry_point)
        foreign_modules = [
            item for path, item in files.items() if path not in libraries and ".cpython-" in path
        ]
        return PackageLoad(
            package,
            process,
            libraries,
            list(groups.values()),
            foreign_modules,
            linked_names,
            framework.name if framework else None,
        )

    def _read_package_files(self, package: DiagnosedPackage) -> dict[str, ElfLibrary]:
        """Return the ELF files that `package` can load, by their paths in site-packages."""
        if not package.distribution:
            return {}
        site_prefix = f"{package.distribution.metadata_path.parent}{os.sep}"
        scan_rule = package.project.scan_rule if package.project else None
        ignored_globs = scan_rule.get("ignore", ()) if scan_rule else ()
        files = {}
        for path in package.shared_libraries:
            relative_path = str(path).removeprefix(site_prefix)
            match = _EXTENSION_FILENAME.fullmatch(path.name)
            if match and match[2] not in (None, self._python_tag):
                continue
            if any(fnmatchcase(relative_path, glob) for glob in ignored_globs):
                continue
            library = self.simulation.read_library(str(path))
            if library and library.target:
                files[relative_path] = library
        return files

    def _find_framework(
        self, package: DiagnosedPackage, needed_names: set[str]
    ) -> DiagnosedPackage | None:
        """Return the framework, such as torch, that `package` requires or has `needed_names` of."""
        for name, patterns in package.wheel_index.symbol_patterns.items():
            framework = self._packages.get(name)
            if not framework or package.name in package.wheel_index.symbol_patterns:
                continue
            is_linked = any(re.fullmatch(patterns["libraries"], item) for item in needed_names)
            if is_linked or name in self._get_dependencies(package):
                return framework
        return None

    def _list_hooked_libraries(self, package: DiagnosedPackage) -> list[ElfLibrary]:
        """Return the libraries that the loader hook of `package` loads before its modules."""
        if not package.distribution:
            return []
        paths = list_hooked_libraries(package.distribution.metadata_path.parent, package.name)
        # A hook leaves a library to the loader if LD_LIBRARY_PATH has another copy.
        libraries = (
            self.simulation.find_library(path.name, (), (str(path.parent),)) for path in paths
        )
        return list(filter(None, libraries))

    def _find_preloadable_library(
        self, package: DiagnosedPackage, filename: str
    ) -> ElfLibrary | None:
        """Return a library with `filename` in any package, which Python code may load first."""
        providers = sorted(self.list_providers(filename), key=lambda item: item[0] is not package)
        return self.simulation.find_first_loadable(str(path) for _, path in providers)


def _is_extension_module(library: ElfLibrary) -> bool:
    """Return True if `library` has the initialization function for its file name."""
    match = _EXTENSION_FILENAME.fullmatch(os.path.basename(library.path))
    if not match:
        return False
    return any(library.has_symbol(f"{prefix}_{match[1]}") for prefix in ("PyInit", "PyModExport"))
