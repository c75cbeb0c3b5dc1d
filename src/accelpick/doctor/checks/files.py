"""Checks for duplicate installations and missing files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import FILES_MISSING_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.path_variables import format_path_removal_commands
from accelpick.output.shell import format_command_line

_TOP_LEVEL_MODULE_PATTERN = re.compile(r"(\w+)(?:/__init__)?\.py$|(\w+)/.*\.py$")
_ESSENTIAL_FILE_PATTERN = re.compile(r"__init__\.py$|\.(so[.\d]*|pyd|dll|dylib)$|/ptxas")


def check_import_shadowing(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each package whose module Python imports from another directory."""
    assert context.interpreter
    packages_by_module = {
        module: package
        for package in _list_family_packages(context)
        if (module := _get_top_level_module(package))
    }
    if not packages_by_module:
        return
    import_paths = context.interpreter.probe_import_paths(*packages_by_module)
    for module, origin in import_paths.module_origins.items():
        package = packages_by_module[module]
        if finding := _check_module_origin(package, module, origin, context.interpreter.executable):
            yield finding


def check_overlapping_releases(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each package that has several .dist-info directories."""
    for package in _list_family_packages(context):
        if not (package.distribution and package.distribution.metadata_path.is_dir()):
            continue
        metadata_path = package.distribution.metadata_path
        escaped_name = metadata_path.name.partition("-")[0]
        records = metadata_path.parent.glob(f"{escaped_name}-*.dist-info/RECORD")
        directories = sorted(record.parent for record in records)
        if len(directories) > 1:
            yield Finding(
                "duplicate-packages",
                f"several releases of {package.name} are installed over one another",
                [f"there is {directory.name}" for directory in directories],
                [package.name],
                damaged=[package.name],
            )


def check_missing_files(context: DiagnosticContext) -> Iterator[Finding]:
    """Yield a finding for each package that lacks essential files.

    Uninstalling one of two substitutes deletes the files that they have in common.
    """
    for package in context.packages.values():
        if not package.project or package.role == "tracked" or package.is_conda_package:
            continue
        if missing_paths := _list_missing_files(package):
            count = f"{len(missing_paths)} of its files" if len(missing_paths) > 1 else "a file"
            yield Finding(
                FILES_MISSING_CAUSE,
                f"{package} has lost {count}",
                [f"there is no {path}" for path in missing_paths[:3]],
                [package.name],
                damaged=[package.name],
            )


def _list_family_packages(context: DiagnosticContext) -> list[DiagnosedPackage]:
    return [
        package
        for package in context.packages.values()
        if package.family_lead and not context.wheel_index.is_variant_dependency(package.name)
    ]


def _get_top_level_module(package: DiagnosedPackage) -> str | None:
    """Return the module that is named after `package`, or else the one with the most files."""
    matches = map(_TOP_LEVEL_MODULE_PATTERN.match, package.record_paths)
    file_counts = Counter(match[1] or match[2] for match in matches if match)
    default_module = package.name.replace("-", "_")
    if default_module in file_counts:
        return default_module
    return next((module for module, _ in file_counts.most_common(1)), None)


def _check_module_origin(
    package: DiagnosedPackage, module: str, origin: str, python: str
) -> Finding | None:
    """Return a finding if `origin`, the file that `python` imports, is not part of `package`."""
    assert package.distribution
    site_directory = package.distribution.metadata_path.parent
    path = Path(origin)
    directory = path.parent.parent if path.name == "__init__.py" else path.parent
    is_from_local_directory = package.distribution.direct_url.get("dir_info")
    if is_from_local_directory or directory.resolve() == site_directory.resolve():
        return None
    dist_info = next(directory.glob(f"{module}-*.dist-info"), None)
    other_copy = (
        f"{module} {dist_info.stem.rpartition('-')[2]}" if dist_info else f"another {module}"
    )
    is_windows = os.name == "nt"
    commands = format_path_removal_commands("PYTHONPATH", [directory], windows=is_windows)
    if not commands and dist_info and _is_user_site_directory(directory):
        arguments = [python, "-m", "pip", "uninstall", module]
        commands = [format_command_line(arguments, {}, windows=is_windows)]
    return Finding(
        "duplicate-packages",
        f"Python imports {other_copy} from {directory}, and not the environment's {package}",
        [f"{module} is found at {origin}", f"{package} is in {site_directory}"],
        [package.name],
        commands,
        "remove that copy, or whatever puts its directory on sys.path",
    )


def _is_user_site_directory(directory: Path) -> bool:
    return directory.name == "site-packages" and Path.home() in directory.parents


def _list_missing_files(package: DiagnosedPackage) -> list[str]:
    if not package.distribution:
        return []
    site_directory = package.distribution.metadata_path.parent
    shared_paths = package.wheel_index.signatures["shared_files"]
    return [
        path
        for path in package.record_paths
        if _ESSENTIAL_FILE_PATTERN.search(path)
        and path not in shared_paths
        and not os.path.lexists(site_directory / path)
        and (package.is_framework or not path.endswith(".py"))
    ]
