"""A check for CUDA libraries that the loader's variables put before those of the wheels."""

from __future__ import annotations

import filecmp
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.path_variables import format_path_removal_commands
from accelpick.environment.library_search import (
    list_library_path_directories,
    list_preloaded_libraries,
)
from accelpick.wording import format_truncated_list

_MAX_LISTED_LIBRARIES = 3


@dataclass(frozen=True)
class _BundledLibrary:
    """The shared library at `path`, which `package` installs."""

    path: Path
    package: DiagnosedPackage


@dataclass(frozen=True)
class _LibraryOverride:
    """The library at `path`, which the environment `variable` puts before any RUNPATH."""

    path: Path
    variable: str

    @property
    def variable_entry(self) -> Path:
        """This is the file or directory that `variable` lists."""
        return self.path if self.variable == "LD_PRELOAD" else self.path.parent


def check_library_shadowing(
    context: DiagnosticContext, loaded_paths: dict[str, str]
) -> Iterator[Finding]:
    """Yield a finding for each entry of a loader variable that shadows the wheels' libraries.

    The path of each vendor library that would be loaded is stored in `loaded_paths`.
    """
    libraries = _list_bundled_libraries(context)
    # The shadowed libraries and their overrides, by variable and by its entry.
    groups: dict[tuple[str, Path], list[tuple[_BundledLibrary, _LibraryOverride]]] = {}
    for library in libraries:
        if not _is_versioned_vendor_library(context, library.path):
            continue
        override = _find_effective_override(context, library.path)
        loaded_paths[library.path.name] = str(override.path if override else library.path)
        if override:
            key = (override.variable, override.variable_entry)
            groups.setdefault(key, []).append((library, override))
    frameworks = [package.name for package in context.frameworks if package.backend != "cpu"]
    for (variable, entry), pairs in groups.items():
        all_entries = [path for name, path in groups if name == variable]
        names = format_truncated_list([library.path.name for library, _ in pairs])
        yield Finding(
            "library-shadowing",
            f"{variable} makes the loader take {names} from {entry}, and not from the wheels",
            [
                f"{override.path.resolve()} hides the copy of {library.package}"
                for library, override in pairs[:_MAX_LISTED_LIBRARIES]
            ],
            frameworks,
            format_path_removal_commands(variable, all_entries, windows=False),
            f"then take it out of whatever sets {variable}: a shell profile, a module or an image",
        )


def _list_bundled_libraries(context: DiagnosticContext) -> list[_BundledLibrary]:
    """Return the shared libraries of the accelerator packages."""
    return [
        _BundledLibrary(path, package)
        for package in context.packages.values()
        if package.project or context.wheel_index.is_variant_dependency(package.name)
        for path in package.shared_libraries
    ]


def _is_versioned_vendor_library(context: DiagnosticContext, path: Path) -> bool:
    patterns = context.wheel_index.cuda["libraries"]["patterns"]
    if not any(fnmatchcase(path.name, pattern) for pattern in patterns):
        return False
    return bool(re.search(r"\.so\.\d", path.name)) and path.is_file()


def _find_library_override(name: str) -> _LibraryOverride | None:
    """Return the copy of the library `name` that LD_PRELOAD or LD_LIBRARY_PATH selects."""
    for path in map(Path, list_preloaded_libraries()):
        if f"{path.name}.".startswith(f"{name}.") and path.is_file():
            return _LibraryOverride(path, "LD_PRELOAD")
    for directory in list_library_path_directories():
        if (path := directory / name).is_file():
            return _LibraryOverride(path, "LD_LIBRARY_PATH")
    return None


def _find_effective_override(context: DiagnosticContext, path: Path) -> _LibraryOverride | None:
    """Return the override of `path`, if its contents differ and the loader would select it."""
    override = _find_library_override(path.name)
    if not override:
        return None
    if override.path.samefile(path) or filecmp.cmp(override.path, path, shallow=False):
        return None
    if override.variable != "LD_PRELOAD" and _is_bypassed(context, override):
        return None
    return override


def _is_bypassed(context: DiagnosticContext, override: _LibraryOverride) -> bool:
    """Return True if libraries link the name of `override`, and each finds another copy first."""
    assert context.package_loader
    loads = map(context.package_loader.load_package, context.packages.values())
    bound_paths = {
        dependency.library.path
        for load in loads
        for loaded in load.process.new_libraries
        if (dependency := loaded.dependencies.get(override.path.name))
    }
    return bool(bound_paths) and not any(map(override.path.samefile, bound_paths))
