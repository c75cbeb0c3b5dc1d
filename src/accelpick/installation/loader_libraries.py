"""The part of a loader hook that runs when a package is imported, and provides its libraries.

accelpick copies this file into site-packages, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from typing import Any


class _LibraryLoader:
    """A proxy for `loader`, so that `importlib.util.find_spec` alone loads no library."""

    def __init__(self, loader: Any, paths_by_site: dict[str, list[str]], library_path: str) -> None:
        self._loader = loader
        self._paths_by_site = paths_by_site
        self._library_path = library_path

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def create_module(self, spec: ModuleSpec) -> Any:
        if isinstance(spec.loader, _LibraryLoader):
            spec.loader = self._loader
        provide_libraries(self._paths_by_site, self._library_path)
        return self._loader.create_module(spec)


def find_spec_with_libraries(
    arguments: tuple[Any, ...], paths_by_site: dict[str, list[str]], library_path: str
) -> ModuleSpec | None:
    """Call `find_spec` with `arguments` on each finder, and attach the libraries to the result."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    spec = next(filter(None, (finder.find_spec(*arguments) for finder in finders)), None)
    if spec and hasattr(spec.loader, "create_module"):
        loader: Any = _LibraryLoader(spec.loader, paths_by_site, library_path)
        spec.loader = loader
    elif spec:  # A namespace package has no loader.
        provide_libraries(paths_by_site, library_path)
    return spec


def find_library_paths(site_directory: str, names: list[str]) -> dict[str, str]:
    """Return the absolute path of each of the files `names` that a RECORD lists, by lowercase name.

    Of several copies, that of the shortest RECORD wins: a library's wheel, not a framework's.
    """
    records = []
    for entry in os.listdir(site_directory):
        record_path = os.path.join(site_directory, entry, "RECORD")
        if entry.endswith(".dist-info") and os.path.isfile(record_path):
            with open(record_path, encoding="utf-8", errors="replace") as file:
                records.append(file.read())
    lowercase_names = {name.lower() for name in names}
    paths: dict[str, str] = {}
    for record in sorted(records, key=lambda text: (len(text), text)):
        for row in record.splitlines():
            relative_path = row.partition(",")[0]
            name = relative_path.rpartition("/")[2].lower()
            if name in lowercase_names:
                path = os.path.normpath(os.path.join(site_directory, relative_path))
                if os.path.isfile(path):
                    paths.setdefault(name, path)
    return paths


def locate_libraries(site_directory: str, relative_paths: list[str]) -> list[str]:
    """Return the absolute paths of the libraries that exist, even if an upgrade has moved them."""
    paths = [os.path.normpath(os.path.join(site_directory, path)) for path in relative_paths]
    existing_paths = [path for path in paths if os.path.isfile(path)]
    moved_names = [os.path.basename(path) for path in paths if path not in existing_paths]
    if moved_names:
        existing_paths += find_library_paths(site_directory, moved_names).values()
    return existing_paths


def provide_libraries(paths_by_site: dict[str, list[str]], library_path: str) -> None:
    """Make the libraries loadable by name, once. A failure is left for the package to report.

    `library_path` is the value that LD_LIBRARY_PATH had when the process started.
    """
    while paths_by_site:
        try:
            paths = locate_libraries(*paths_by_site.popitem())
            if sys.platform == "win32":
                _add_dll_directories(paths)
            else:
                _preload_libraries(paths, library_path)
        except Exception as error:
            if sys.flags.verbose:
                print(f"accelpick loader hook: {error}", file=sys.stderr)


def _add_dll_directories(paths: list[str]) -> None:
    """Add the directories of `paths` to both DLL search orders: Python's, and LoadLibrary's.

    No DLL is loaded, because torch fails at import after another copy of one that it bundles.
    """
    for directory in dict.fromkeys(map(os.path.dirname, paths)):
        os.add_dll_directory(directory)  # type: ignore[attr-defined]
        search_path = os.environ.get("PATH", "")
        if directory not in search_path.split(os.pathsep):
            os.environ["PATH"] = directory + os.pathsep + search_path


def _preload_libraries(paths: list[str], library_path: str) -> None:
    """Load `paths` and their components. The dynamic loader then finds each by its SONAME."""
    import ctypes  # Some builds of Python lack it, and the installer uses this module too.

    pending_paths = []
    for path in paths:
        if not _has_other_copy(path, library_path):
            pending_paths += [*_list_components(path), path]
    # A library that lacks a RUNPATH loads only after those that it links.
    while pending_paths:
        errors = {}
        for path in pending_paths:
            try:
                if not _has_other_copy(path, library_path):
                    ctypes.CDLL(path, os.RTLD_LOCAL)
            except OSError as error:
                errors[path] = error
        if len(errors) == len(pending_paths):
            raise OSError("; ".join(map(str, errors.values())))
        pending_paths = list(errors)


def _list_components(path: str) -> list[str]:
    """Return the libraries beside `path` that extend its name, and that it may load by name.

    Examples are libcudnn_ops.so.9, libnvrtc-builtins.so.12.9 and libcublasLt.so.12.
    """
    directory, name = os.path.split(path)
    stem = name.partition(".")[0]
    components = []
    for entry in sorted(os.listdir(directory)):
        entry_stem, _, extension = entry.partition(".")
        if entry_stem.startswith(stem) and extension.startswith("so."):
            separator = entry_stem[len(stem) :][:1]
            if separator in ("_", "-") or separator.isupper():
                components.append(os.path.join(directory, entry))
    return components


def _has_other_copy(path: str, library_path: str) -> bool:
    """Return True if another file with the name of `path` is loaded, or on `library_path`."""
    name = os.path.basename(path)
    if _is_loaded(name):
        return not _is_loaded(path)
    for directory in filter(None, library_path.replace(";", ":").split(":")):
        other_path = os.path.join(directory, name)
        if os.path.isfile(other_path):
            return not os.path.samefile(other_path, path)
    return False


def _is_loaded(name_or_path: str) -> bool:
    import ctypes

    try:
        ctypes.CDLL(name_or_path, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
