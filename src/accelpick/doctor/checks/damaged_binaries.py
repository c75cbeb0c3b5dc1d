"""A check for extension modules and libraries that were deleted or truncated, in any package.

A library that was deleted matters only if another file links it, which the simulation shows.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelpick.doctor.checks.extension_loading import LoadSuspicion
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import FILES_MISSING_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.wording import format_truncated_list

_TAGGED_MODULE_FILENAME = re.compile(r"\w+\.(?:cpython-|abi3)[\w-]*\.so")
# A container image is often made smaller by deleting these.
_TEST_DIRECTORY_NAMES = {"test", "tests"}


def check_damaged_binaries(context: DiagnosticContext) -> Iterator[LoadSuspicion]:
    """Yield a suspicion for each package that has a truncated binary, or has lost a module."""
    if not context.package_loader:
        return
    for package in context.packages.values():
        # The RECORD of a conda package is that of the wheel from which it was made.
        if package.is_conda_package:
            continue
        if paths := [
            path for path in package.shared_libraries if _is_truncated(context, package, path)
        ]:
            yield _create_suspicion(package, paths, "has a truncated", is_certain=True)
        modules = _list_extension_modules(package)
        if paths := [path for path in modules if not _is_present(path)]:
            is_certain = len(paths) == len(modules)
            yield _create_suspicion(package, paths, "has lost", is_certain=is_certain)


def _is_truncated(context: DiagnosticContext, package: DiagnosedPackage, path: Path) -> bool:
    """Return True if `path` is no valid ELF file, and is smaller than the RECORD of it says."""
    assert context.package_loader
    assert package.distribution
    library = context.package_loader.simulation.read_library(str(path))
    if not library or library.target:
        return False
    site_directory = package.distribution.metadata_path.parent
    return any(
        site_directory / row[0] == path and path.stat().st_size < int(row[2])
        for row in package.distribution.iter_record_rows()
        if len(row) == 3 and re.fullmatch(r"[0-9]{1,18}", row[2])
    )


def _list_extension_modules(package: DiagnosedPackage) -> list[Path]:
    if not package.distribution:
        return []
    depth = len(package.distribution.metadata_path.parent.parts)
    return [
        path
        for path in package.shared_libraries
        if _TAGGED_MODULE_FILENAME.fullmatch(path.name)
        and _TEST_DIRECTORY_NAMES.isdisjoint(path.parts[depth:])
    ]


def _is_present(path: Path) -> bool:
    """Return True if the module `path` exists. A Linux distribution may change its suffix."""
    return path.exists() or any(path.parent.glob(f"{_get_module_name(path)}.*so"))


def _get_module_name(path: Path) -> str:
    return path.name.partition(".")[0]


def _create_suspicion(
    package: DiagnosedPackage, paths: Sequence[Path], predicate: str, *, is_certain: bool
) -> LoadSuspicion:
    finding = Finding(
        FILES_MISSING_CAUSE,
        f"{package} {predicate} {format_truncated_list([path.name for path in paths])}",
        [f"its RECORD lists {paths[0]}"],
        [package.name],
        sure=is_certain,
        damaged=[package.name],
    )
    return LoadSuspicion(
        package, finding, list(map(_get_module_name, paths)), (), is_expected=False
    )
