"""A simulation of glibc's dynamic loader, which reads the headers of libraries and loads none."""

from __future__ import annotations

import os
import platform
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

from accelpick.binaries.dynamic import ElfLibrary, read_elf_library
from accelpick.environment.library_search import (
    LibrarySearch,
    list_library_path_directories,
    list_preloaded_libraries,
)

_PATH_TOKEN = re.compile(r"\$(ORIGIN|PLATFORM|LIB)\b|\$\{(ORIGIN|PLATFORM|LIB)\}")


@dataclass(frozen=True)
class LoadFailure:
    """`requester` needs the library `name`, which is absent or lacks symbol `versions`."""

    requester: ElfLibrary
    name: str
    versions: tuple[str, ...] = ()
    # The library that lacks `versions`. Without those, a copy that the loader does not find.
    provider: ElfLibrary | None = None


@dataclass(eq=False)
class LoadedLibrary:
    """A `library` in a process, with the `dependencies` that the loader has bound it to."""

    library: ElfLibrary
    # The RPATH of the library, and those of the libraries that caused it to be loaded.
    rpath: tuple[str, ...]
    dependencies: dict[str, LoadedLibrary] = field(default_factory=dict)
    failures: list[LoadFailure] = field(default_factory=list)

    def list_closure(self) -> list[LoadedLibrary]:
        """Return this library, and those that it needs directly or indirectly."""
        closure = [self]
        visited = {self}
        for loaded in closure:
            for dependency in loaded.dependencies.values():
                if dependency not in visited:
                    visited.add(dependency)
                    closure.append(dependency)
        return closure


class LoaderSimulation:
    """The loader of the Python of `search`. It reads each file once, for all its processes."""

    def __init__(self, search: LibrarySearch) -> None:
        self._search = search
        self._library_path = tuple(map(str, list_library_path_directories()))
        self._resolve_directory = cache(os.path.realpath)
        self._read_library = cache(read_elf_library)
        self.find_library = cache(self._find_library)
        self.expand_search_path = cache(self._expand_search_path)

    @cached_property
    def executable(self) -> ElfLibrary:
        """This is the interpreter. Its $ORIGIN follows symbolic links, unlike a library's."""
        return self._read_library(os.path.realpath(self._search.executable))

    def read_library(self, path: str) -> ElfLibrary | None:
        """Return the library at `path`, or None if there is no such file."""
        if not os.path.isfile(path):
            return None
        directory, filename = os.path.split(path)
        return self._read_library(os.path.join(self._resolve_directory(directory), filename))

    def is_loadable(self, library: ElfLibrary) -> bool:
        """Return False if `library` is for another ELF class or machine than the interpreter."""
        target = self.executable.target
        return not (target and library.target) or library.target == target

    def create_process(self) -> SimulatedProcess:
        """Return a process in which the interpreter has started, with LD_PRELOAD applied."""
        process = SimulatedProcess(self)
        for name in list_preloaded_libraries():
            if library := self.find_library(name, self.executable_rpath, ()):
                process.load_library(library)
        process.load_library(self.executable)
        return process.create_child()

    def has_hidden_replacement(self, failure: LoadFailure) -> bool:
        """Return True if the copy after LD_LIBRARY_PATH has the versions of `failure`."""
        requester = failure.requester
        runpath = self.expand_search_path(requester.path, tuple(requester.runpath or ()))
        library = self.find_first_loadable(self._iter_paths(failure.name, runpath))
        return bool(library and library.defined_versions.issuperset(failure.versions))

    @cached_property
    def executable_rpath(self) -> tuple[str, ...]:
        """This applies to every library that has no RUNPATH. A conda Python has its prefix here."""
        return self.expand_search_path(self.executable.path, tuple(self.executable.rpath))

    def _find_library(
        self, name: str, rpath: tuple[str, ...], runpath: tuple[str, ...]
    ) -> ElfLibrary | None:
        """Return the library `name` that a requester with `rpath` and `runpath` would get."""
        directories = (*rpath, *self._library_path, *runpath)
        return self.find_first_loadable(self._iter_paths(name, directories))

    def find_first_loadable(self, paths: Iterable[str]) -> ElfLibrary | None:
        """Return the first library among `paths` that exists, and that the loader does not skip."""
        return next(filter(self.is_loadable, filter(None, map(self.read_library, paths))), None)

    def _iter_paths(self, name: str, directories: Iterable[str]) -> Iterator[str]:
        if "/" in name:
            yield name
            return
        for directory in directories:
            yield f"{directory}/{name}"
        yield from map(str, self._search.iter_system_paths(name))

    def _expand_search_path(self, library_path: str, entries: tuple[str, ...]) -> tuple[str, ...]:
        """Return the existing directories that `entries` of the file `library_path` denote."""
        directories = (
            directory for entry in entries for directory in _expand_tokens(entry, library_path)
        )
        return tuple(map(self._resolve_directory, filter(os.path.isdir, directories)))


def _expand_tokens(entry: str, library_path: str) -> list[str]:
    """Return `entry` with its tokens replaced, once for each value that $LIB can have."""
    values = {"ORIGIN": os.path.dirname(library_path), "PLATFORM": platform.machine()}
    expansions = []
    for lib_directory in ("lib64", f"lib/{platform.machine()}-linux-gnu", "lib"):
        values["LIB"] = lib_directory
        expansions.append(_PATH_TOKEN.sub(lambda match: values[match[1] or match[2]], entry))
    return list(dict.fromkeys(expansions))


class SimulatedProcess:
    """The libraries of one process, in which a name that is already loaded is not searched."""

    def __init__(self, simulation: LoaderSimulation) -> None:
        self._simulation = simulation
        self._by_name: dict[str, LoadedLibrary] = {}
        self._by_path: dict[str, LoadedLibrary] = {}
        # The libraries that were loaded since it was created.
        self.new_libraries: list[LoadedLibrary] = []

    def create_child(self) -> SimulatedProcess:
        """Return a process that starts with the libraries of this one."""
        process = SimulatedProcess(self._simulation)
        process._by_name = dict(self._by_name)
        process._by_path = dict(self._by_path)
        return process

    def load_library(
        self,
        library: ElfLibrary,
        find_fallback: Callable[[str], ElfLibrary | None] = lambda name: None,
    ) -> LoadedLibrary:
        """Load `library` as dlopen does, but record each failure and continue.

        If a dependency is not found, `find_fallback` may return a copy to continue with.
        """
        pending: deque[LoadedLibrary] = deque()
        root = self._add_library(library, self._simulation.executable_rpath, pending)
        while pending:
            requester = pending.popleft()
            for name in requester.library.needed_libraries:
                if name not in self._by_name:
                    dependency = self._search_dependency(name, requester)
                    if not dependency:
                        dependency = find_fallback(name)
                        requester.failures.append(
                            LoadFailure(requester.library, name, provider=dependency)
                        )
                    if not dependency:
                        continue
                    self._by_name[name] = self._add_library(dependency, requester.rpath, pending)
                requester.dependencies[name] = self._by_name[name]
            requester.failures += _iter_version_failures(requester)
        return root

    def find_dlopened_library(self, name: str) -> ElfLibrary | None:
        """Return what dlopen finds for `name`, called from a new library or from Python code."""
        if name in self._by_name:
            return self._by_name[name].library
        for caller in self.new_libraries:
            if library := self._search_dependency(name, caller):
                return library
        return self._simulation.find_library(name, self._simulation.executable_rpath, ())

    def _add_library(
        self, library: ElfLibrary, inherited_rpath: tuple[str, ...], pending: deque[LoadedLibrary]
    ) -> LoadedLibrary:
        """Return `library` as it is loaded, and append it to `pending` if it is new."""
        if library.path not in self._by_path:
            rpath = self._simulation.expand_search_path(library.path, tuple(library.rpath))
            loaded = LoadedLibrary(library, tuple(dict.fromkeys(rpath + inherited_rpath)))
            self._by_path[library.path] = loaded
            if library.soname:
                self._by_name.setdefault(library.soname, loaded)
            self.new_libraries.append(loaded)
            pending.append(loaded)
        return self._by_path[library.path]

    def _search_dependency(self, name: str, requester: LoadedLibrary) -> ElfLibrary | None:
        library = requester.library
        if "$" in name:
            name = _expand_tokens(name, library.path)[0]
        if library.runpath is None:
            return self._simulation.find_library(name, requester.rpath, ())
        runpath = self._simulation.expand_search_path(library.path, tuple(library.runpath))
        return self._simulation.find_library(name, (), runpath)


def _iter_version_failures(requester: LoadedLibrary) -> Iterator[LoadFailure]:
    for name, versions in requester.library.required_versions.items():
        dependency = requester.dependencies.get(name)
        # The loader only warns about a library that defines no versions.
        if dependency and (defined_versions := dependency.library.defined_versions):
            if missing_versions := tuple(item for item in versions if item not in defined_versions):
                yield LoadFailure(requester.library, name, missing_versions, dependency.library)
