"""Writing and reading the files of an installed package's loader hook.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from accelpick.installation import loader_hook, loader_libraries
from accelpick.installation.recorded_files import (
    add_recorded_files,
    get_outermost_module,
    has_recorded_files,
    read_recorded_paths,
)

_MODULE_PREFIX = "_accelpick_loader_for_"
_CALL_PREFIX = ".register_libraries(sitedir, "
# All hooks share this module. Its number changes with the signature of `register_libraries`.
_SHARED_MODULE_NAME = "_accelpick_loader_1"
# The source is inline, because importing a module whose bytecode cannot be cached takes 4 ms.
# For a .start file, Python 3.15 would also import pkgutil and re.
_PTH_TEMPLATE = (
    "import sys; {shared!a} in sys.modules or "
    "exec({source!a}, vars(sys.modules.setdefault({shared!a}, type(sys)({shared!a})))); "
    "sys.modules[{shared!a}]{call}\n"
)


@dataclass(frozen=True)
class LoaderHook:
    """The shared libraries, by file name, that the distribution `name` has to find."""

    name: str
    libraries: Sequence[str]
    modules: Sequence[str] = ()  # Those that load the libraries, in addition to its own.

    def to_data(self) -> dict[str, Any]:
        return {"name": self.name, "libraries": list(self.libraries), "modules": list(self.modules)}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> LoaderHook:
        return cls(data["name"], data["libraries"], data["modules"])


def has_loader_hooks(
    hooks: Sequence[LoaderHook],
    site_directories: Iterable[str | Path],
    inherited_directories: Iterable[str | Path] = (),
) -> bool:
    """Return True if `install_loader_hooks` would change nothing."""
    return not any(_iter_outdated_files(hooks, site_directories, inherited_directories))


def install_loader_hooks(
    hooks: Sequence[LoaderHook],
    site_directories: Iterable[str | Path],
    inherited_directories: Iterable[str | Path] = (),
    *,
    before_write: Callable[[list[Path]], None] | None = None,
) -> None:
    """Write each of `hooks` for the libraries that a wheel in `site_directories` contains.

    Libraries are also found in `inherited_directories`, to which nothing is written.
    `before_write` receives the paths that are about to be replaced.
    """
    for dist_info, files in _iter_outdated_files(hooks, site_directories, inherited_directories):
        if before_write:
            before_write([dist_info / "RECORD", *(dist_info.parent / name for name in files)])
        add_recorded_files(dist_info, files)


def list_hooked_libraries(site_directory: Path, name: str) -> list[Path]:
    """Return the existing libraries that the hook of the distribution `name` provides."""
    try:
        text = (site_directory / f"{_get_module_name(name)}.pth").read_text(encoding="ascii")
        *_, paths = ast.literal_eval("(" + text.rpartition(_CALL_PREFIX)[2])
        return list(map(Path, loader_libraries.locate_libraries(str(site_directory), paths)))
    except (OSError, SyntaxError, TypeError, ValueError):
        return []


def _get_module_name(name: str) -> str:
    return _MODULE_PREFIX + re.sub(r"[\W_]+", "_", name).lower()


def _iter_outdated_files(
    hooks: Sequence[LoaderHook],
    site_directories: Iterable[str | Path],
    inherited_directories: Iterable[str | Path],
) -> Iterator[tuple[Path, dict[str, bytes]]]:
    """Yield each dist-info directory that lacks the files of its hook, and those files."""
    if not hooks:
        return
    directories = dict.fromkeys(Path(directory).resolve() for directory in site_directories)
    library_names = [name for hook in hooks for name in hook.libraries]
    library_paths: dict[str, str] = {}
    search_directories = [*directories, *(Path(d).resolve() for d in inherited_directories)]
    for directory in filter(Path.is_dir, reversed(search_directories)):
        library_paths.update(loader_libraries.find_library_paths(str(directory), library_names))
    hooks_by_module = {_get_module_name(hook.name): hook for hook in hooks}
    for dist_info in _iter_wheel_dist_infos(directories):
        hook = hooks_by_module.get(_get_module_name(dist_info.stem.rpartition("-")[0]))
        if not hook:
            continue
        names = [name.lower() for name in hook.libraries]
        if paths := sorted({library_paths[name] for name in names if name in library_paths}):
            files = _render_files(hook, dist_info, paths)
            if not has_recorded_files(dist_info, files):
                yield dist_info, files


def _iter_wheel_dist_infos(site_directories: Iterable[Path]) -> Iterator[Path]:
    """Yield the dist-info directories that have a RECORD, except conda's, which ignores it."""
    for directory in site_directories:
        for record in directory.glob("[!~]*.dist-info/RECORD"):
            installer = record.with_name("INSTALLER")
            if not (installer.is_file() and installer.read_bytes().strip() == b"conda"):
                yield record.parent


def _render_files(hook: LoaderHook, dist_info: Path, paths: Sequence[str]) -> dict[str, bytes]:
    """Return the module and the .pth file of `hook`, in the order in which to write them."""
    module_name = _get_module_name(hook.name)
    modules = sorted({*hook.modules, *_iter_top_level_modules(dist_info)})
    if not modules:  # An editable installation records none.
        modules = [hook.name.replace("-", "_")]
    relative_paths = [Path(os.path.relpath(path, dist_info.parent)).as_posix() for path in paths]
    line = _PTH_TEMPLATE.format(
        shared=_SHARED_MODULE_NAME,
        source=_read_source(loader_hook),
        call=f"{_CALL_PREFIX}{module_name!a}, {modules!a}, {relative_paths!a})",
    )
    return {
        f"{module_name}.py": _read_source(loader_libraries).encode(),
        f"{module_name}.pth": line.encode(),
    }


def _read_source(module: ModuleType) -> str:
    return Path(str(module.__file__)).read_text(encoding="ascii")


def _iter_top_level_modules(dist_info: Path) -> Iterator[str]:
    """Yield the outermost packages and modules of a distribution, below any namespace package."""
    paths = list(map(PurePosixPath, read_recorded_paths(dist_info)))
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    for path in paths:
        module = get_outermost_module(path, packages)
        if module and not module.startswith(("_accelpick_", "__editable__")):
            yield module
