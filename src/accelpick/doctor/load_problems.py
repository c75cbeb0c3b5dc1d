"""The reasons for which an entry point of an installed package would fail to load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property

from accelpick.binaries.dynamic import ElfLibrary
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_loads import EntryPoint, PackageLoad
from accelpick.environment.loader_simulation import LoadFailure
from accelpick.resolution.scan_evaluation import supports_numpy_1
lazy from accelpick.wheel_index.tables.family import SymbolPatterns

MISSING_LIBRARY_CAUSE = "missing-library"
NUMPY_ABI_CAUSE = "numpy-abi"
OLD_GLIBC_CAUSE = "old-glibc"
OLD_LIBSTDCXX_CAUSE = "old-libstdcxx"
_CPYTHON_ABI_TAG = re.compile(r"-cp\d+t?-")
_NUMPY_1_WARNING = "compiled using NumPy 1"
_CAUSE_BY_VERSION_PREFIX = {
    "GLIBC": OLD_GLIBC_CAUSE,
    "GLIBCXX": OLD_LIBSTDCXX_CAUSE,
    "CXXABI": OLD_LIBSTDCXX_CAUSE,
    "GCC": OLD_LIBSTDCXX_CAUSE,
}


@dataclass(frozen=True)
class LoadProblem:
    """One reason for a failure to load. The error of a failed import would contain `subject`."""

    cause: str
    subject: str  # A library, a symbol version, a symbol or NumPy's warning.
    evidence: str
    failure: LoadFailure | None = None
    framework: DiagnosedPackage | None = None  # The package that the entry point does not suit.

    @property
    def is_avoidable(self) -> bool:
        """This is True if a package has the library, so that Python code can load it first."""
        return bool(self.failure and self.failure.provider and not self.failure.versions)


class _Framework:
    """The installed `package`, from whose `libraries` extensions import symbols."""

    def __init__(
        self, package: DiagnosedPackage, patterns: SymbolPatterns, load: PackageLoad
    ) -> None:
        self.package = package
        self._patterns = patterns
        self._read_symbols = cache(lambda library: library.read_symbols(patterns["names"]))
        self.libraries = [
            loaded.library
            for loaded in load.process.new_libraries
            if self.is_own_library(os.path.basename(loaded.library.path))
        ]

    def is_own_library(self, filename: str) -> bool:
        """Return True if `filename` is that of a library of some build of the framework."""
        return bool(re.fullmatch(self._patterns["libraries"], filename))

    def is_linked_by(self, library: ElfLibrary) -> bool:
        """Return True if `library` is not one of the framework's, and needs one of those."""
        needs_framework = any(map(self.is_own_library, library.needed_libraries))
        return needs_framework and library not in self.libraries

    @cached_property
    def _exports(self) -> set[bytes]:
        return {name for item in self.libraries for name in self._read_symbols(item).exports}

    def find_undefined_symbol(
        self, library: ElfLibrary, other_libraries: Sequence[ElfLibrary]
    ) -> str | None:
        """Return an import of `library` that neither the framework nor `other_libraries` define."""
        names = set(self._read_symbols(library).imports) - self._exports
        for other_library in other_libraries:
            if names and other_library not in self.libraries:
                names.difference_update(self._read_symbols(other_library).exports)
        return min(names).decode("latin-1") if names else None


class LoadProblemFinder:
    """This class finds the problems of entry points in the environment of `context`."""

    def __init__(self, context: DiagnosticContext) -> None:
        assert context.package_loader
        self._context = context
        frameworks = (
            _Framework(package, patterns, context.package_loader.load_package(package))
            for name, patterns in context.wheel_index.symbol_patterns.items()
            if (package := context.packages.get(name))
        )
        self._frameworks = [framework for framework in frameworks if framework.libraries]
        # A package that links these loads only on a machine with that GPU, as it is meant to.
        self._absent_driver_globs = [
            glob
            for library in context.wheel_index.libraries["library"]
            if "driver" in library and not context.machine.has_detected_gpu(library["driver"])
            for glob in library["files"]
        ]

    def list_problems(self, load: PackageLoad, entry_point: EntryPoint) -> list[LoadProblem]:
        """Return why `entry_point` of `load` would not load."""
        failures = load.list_failures(entry_point)
        return [
            *self._iter_symbol_problems(load, entry_point),
            *filter(None, map(self._convert_failure, failures)),
            *self._iter_numpy_problems(load, entry_point),
        ]

    def links_framework(self, entry_point: EntryPoint) -> bool:
        """Return True if `entry_point` needs a library of an installed framework."""
        return any(
            framework.is_linked_by(loaded.library)
            for framework in self._frameworks
            for loaded in entry_point.closure
        )

    def _convert_failure(self, failure: LoadFailure) -> LoadProblem | None:
        requester = os.path.basename(failure.requester.path)
        name, provider = failure.name, failure.provider
        if provider and failure.versions:
            version = max(failure.versions, key=_get_version_key)
            cause = _CAUSE_BY_VERSION_PREFIX.get(version.partition("_")[0], MISSING_LIBRARY_CAUSE)
            evidence = f"{requester} needs {version}, which {provider.path} lacks"
            return LoadProblem(cause, version, evidence, failure)
        if provider:
            evidence = f"{requester} needs {name}, and the loader does not look in {provider.path}"
            return LoadProblem(MISSING_LIBRARY_CAUSE, name, evidence, failure)
        if any(fnmatchcase(name, glob) for glob in self._absent_driver_globs):
            return None
        for framework in self._frameworks:
            if framework.is_own_library(name) and framework.is_linked_by(failure.requester):
                return _create_framework_problem(failure.requester, name, framework.package)
        return LoadProblem(MISSING_LIBRARY_CAUSE, name, f"{requester} needs {name}", failure)

    def _iter_symbol_problems(
        self, load: PackageLoad, entry_point: EntryPoint
    ) -> Iterator[LoadProblem]:
        for framework in self._frameworks:
            if load.package is framework.package:
                continue
            if not any(map(framework.is_own_library, load.needed_names)):
                continue
            closure = [loaded.library for loaded in entry_point.closure]
            other_libraries = [*load.libraries.values(), *closure]
            for library in filter(framework.is_linked_by, closure):
                if symbol := framework.find_undefined_symbol(library, other_libraries):
                    yield _create_framework_problem(library, symbol, framework.package)

    def _can_use_numpy_1(self, package: DiagnosedPackage) -> bool:
        """Return False if `package` was published for a Python that NumPy 1 does not support."""
        if supports_numpy_1(self._context.machine, self._context.wheel_index):
            return True
        assert package.distribution
        return package.distribution.is_locally_built or not any(
            _CPYTHON_ABI_TAG.search(tag) for tag in package.distribution.tags
        )

    def _iter_numpy_problems(
        self, load: PackageLoad, entry_point: EntryPoint
    ) -> Iterator[LoadProblem]:
        numpy = self._context.numpy_2
        if not numpy or load.package is numpy:
            return
        if not (entry_point.is_extension_module and self._can_use_numpy_1(load.package)):
            return
        if entry_point.loaded.library.requires_numpy_1:
            evidence = f"{entry_point.filename} uses the C API of NumPy 1"
            yield LoadProblem(NUMPY_ABI_CAUSE, _NUMPY_1_WARNING, evidence, framework=numpy)


def _create_framework_problem(
    library: ElfLibrary, subject: str, framework: DiagnosedPackage
) -> LoadProblem:
    filename = os.path.basename(library.path)
    evidence = f"{filename} needs {subject}, which this {framework.name} lacks"
    return LoadProblem(EXTENSION_MISMATCH_CAUSE, subject, evidence, framework=framework)


def _get_version_key(symbol_version: str) -> tuple[str, tuple[int, ...]]:
    """Return a sort key by which GLIBCXX_3.4.30 is after GLIBCXX_3.4.9 and CXXABI_1.3.13."""
    prefix, _, number = symbol_version.partition("_")
    return prefix, tuple(map(int, re.findall(r"\d{1,9}", number)))
