"""Saving the files that an installer may touch when it removes packages and installs wheels."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.wheel_contents import open_wheel
from accelpick.environment.conda_prefix import delete_prefix_files
from accelpick.environment.distributions import EggInfoDistribution, InstalledDistribution
from accelpick.installation.entry_points import iter_script_entries
from accelpick.installation.schemes import (
    DATA_MEMBER_PATTERN,
    get_scheme_directories,
    list_pip_script_names,
)
from accelpick.machine.probe_runner import InterpreterFacts
from accelpick.transactions.packages import join_paths
from accelpick.transactions.restoration import remove_temporary_files
from accelpick.transactions.rollback_point import RollbackPoint

# The installer may run from `pip`, and the bytecode belongs to several packages.
_UNMOVED_DIRECTORY_NAMES = {"pip", "__pycache__"}
_SCRIPT_SUFFIXES = ("", ".exe", "-script.py", "-script.pyw") if os.name == "nt" else ("",)


@dataclass
class _AffectedPaths:
    files: list[str] = field(default_factory=list)
    exclusive_directories: list[Path] = field(default_factory=list)  # Such as a dist-info.
    other_directories: list[Path] = field(default_factory=list)
    edited_files: list[Path] = field(default_factory=list)  # These are not unlinked first.


def save_affected_files(
    rollback_point: RollbackPoint,
    removed: Iterable[InstalledDistribution],
    wheels: Sequence[Path],
    python_info: InterpreterFacts,
) -> Callable[[], None]:
    """Save what uninstalling `removed` and installing `wheels` may change.

    Return a function that deletes the remains of those packages after an installer has failed.
    """
    old_paths = _AffectedPaths()
    for distribution in removed:
        if isinstance(distribution, EggInfoDistribution):
            _add_egg_paths(old_paths, distribution, python_info)
        else:
            _add_dist_info_paths(old_paths, distribution, python_info)
    new_paths = _AffectedPaths()
    for wheel in wheels:
        # The installer reports an invalid wheel.
        with suppress(InvalidBinaryError):
            _add_wheel_paths(new_paths, wheel, python_info)
    if python_info["is_venv"]:
        new_paths.edited_files.append(Path(python_info["prefix"], ".lock"))  # uv creates it.
    # If accelpick runs from this environment, it still imports from the directories.
    if not os.path.samefile(python_info["prefix"], sys.prefix):
        site_directories = python_info["site_packages"]
        old_paths.files = _move_removed_directories(
            rollback_point, old_paths.files, site_directories
        )
    for paths in (old_paths, new_paths):
        rollback_point.save_files(paths.edited_files, copy=True)
        rollback_point.save_directories(paths.exclusive_directories, is_exclusive=True)
        rollback_point.save_directories(paths.other_directories, is_exclusive=False)
    rollback_point.save_files(old_paths.files)
    # When uv copies a file, it writes into one that is in the way and that it has not uninstalled.
    rollback_point.save_files(new_paths.files, copy=True)

    def delete_remains() -> None:
        remove_temporary_files(rollback_point.root)
        old_files = [Path(os.path.normpath(file)) for file in old_paths.files]
        caches = {file.with_name("__pycache__") for file in old_files if file.suffix == ".py"}
        metadata_directories = [*old_paths.exclusive_directories, *new_paths.exclusive_directories]
        for directory in (*caches, *metadata_directories):
            shutil.rmtree(directory, ignore_errors=True)
        for site_directory in python_info["site_packages"]:
            delete_prefix_files(Path(site_directory), old_files)
        for file in old_files:  # Those outside site-packages.
            with suppress(OSError):
                file.unlink()

    return delete_remains


def _move_removed_directories(
    rollback_point: RollbackPoint, files: Sequence[str], site_directories: Iterable[str]
) -> list[str]:
    """Move away each directory that has only `files`, and return the other files.

    That is faster than linking each file. Installers skip a recorded file that is missing.
    """
    removed_files = set(files)
    moved_prefixes = []
    for prefix in {os.path.join(directory, "") for directory in site_directories}:
        names = {file[len(prefix) :].partition("/")[0] for file in files if file.startswith(prefix)}
        for name in filter(str.isidentifier, names - _UNMOVED_DIRECTORY_NAMES):
            directory = prefix + name
            if os.path.isdir(directory) and not os.path.islink(directory):
                for removed_directory in _list_removed_directories(directory, removed_files):
                    if rollback_point.try_moving_directory(removed_directory):
                        moved_prefixes.append(f"{removed_directory}/")
    prefixes = tuple(moved_prefixes)
    return [file for file in files if not file.startswith(prefixes)]


def _list_removed_directories(directory: str, removed_files: Collection[str]) -> list[str]:
    """Return the outermost directories from `directory` down that have only `removed_files`."""
    removed_directories = []
    has_other_files = False
    with os.scandir(directory) as entries:
        for entry in entries:
            path = f"{directory}/{entry.name}"  # As in RECORD.
            if not entry.is_dir(follow_symlinks=False):
                has_other_files |= path not in removed_files
            elif entry.name != "__pycache__":
                subdirectories = _list_removed_directories(path, removed_files)
                removed_directories += subdirectories
                has_other_files |= subdirectories != [path]
    return removed_directories if has_other_files else [directory]


def _iter_script_paths(entry_points: str, python_info: InterpreterFacts) -> Iterator[str]:
    """Yield the scripts that an installer generates for the file content `entry_points`."""
    names = [entry.name for entry in iter_script_entries(entry_points)]
    if "pip" in names:
        names += list_pip_script_names(python_info)
    for name in names:
        for suffix in _SCRIPT_SUFFIXES:
            yield os.path.join(python_info["scripts"], name + suffix)


def _add_dist_info_paths(
    paths: _AffectedPaths, distribution: InstalledDistribution, python_info: InterpreterFacts
) -> None:
    dist_info = distribution.metadata_path
    paths.exclusive_directories.append(dist_info)
    recorded_paths = [row[0] for row in distribution.iter_record_rows() if row]
    paths.files += join_paths(dist_info.parent, recorded_paths)
    # Installers remove a recorded directory with everything in it.
    paths.other_directories += [dist_info.parent / p for p in recorded_paths if p.endswith("/")]
    entry_points = distribution.read_metadata_file("entry_points.txt")
    paths.files += _iter_script_paths(entry_points.decode(errors="replace"), python_info)


def _add_egg_paths(
    paths: _AffectedPaths, egg: EggInfoDistribution, python_info: InterpreterFacts
) -> None:
    assert egg.distribution
    entry, site_directory = egg.metadata_path, egg.metadata_path.parent
    paths.edited_files.append(site_directory / "easy-install.pth")
    paths.files += _iter_script_paths(
        egg.distribution.read_text("entry_points.txt") or "", python_info
    )
    if not entry.is_dir():
        paths.files.append(str(entry))
        return
    paths.exclusive_directories.append(entry)
    if entry.suffix == ".egg-info":
        installed_files = egg.distribution.read_text("installed-files.txt") or ""
        paths.files += join_paths(entry, installed_files.splitlines())
        for name in (egg.distribution.read_text("top_level.txt") or "").split():
            paths.other_directories.append(site_directory / name)
            paths.files += join_paths(site_directory, [f"{name}.py", f"{name}.pyc"])


def _add_wheel_paths(paths: _AffectedPaths, wheel: Path, python_info: InterpreterFacts) -> None:
    schemes = get_scheme_directories(wheel.name.partition("-")[0], python_info)
    site_directories = dict.fromkeys(python_info["site_packages"])
    with open_wheel(wheel) as contents:
        members = contents.list_names()
        for member in members:
            if match := DATA_MEMBER_PATTERN.fullmatch(member):
                for directory in schemes.get(match[1], ()):
                    paths.files += join_paths(directory, [match[2]])
            elif member.endswith(".dist-info/entry_points.txt") and member.count("/") == 1:
                entry_points = contents.read_file(member).decode(errors="replace")
                paths.files += _iter_script_paths(entry_points, python_info)
        for name in {member.partition("/")[0] for member in members}:
            if name.endswith((".dist-info", ".data")):  # uv unpacks .data there at first.
                paths.exclusive_directories += [Path(site, name) for site in site_directories]
    for directory in site_directories:
        paths.files += join_paths(directory, members)
