"""Installing an explicit list of packages into a prefix, through a conda program.

Given an explicit file, mamba links a new release over the old one and leaves both in conda-meta,
and conda skips a build that conda-meta lists, even if it is damaged. Removing the old packages
first does not work: mamba needs the environment's Python, and may be installed in the environment.
So the program installs, and this module then deletes the stale files and entries.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from accelpick.conda.package_cache import fetch_packages, list_package_files
from accelpick.conda.programs import parse_dist_name, parse_package_name
from accelpick.environment.conda_prefix import CondaMetaEntry, delete_prefix_files, read_conda_meta
from accelpick.errors import InputError
from accelpick.prefixes import find_site_directories, is_conda_prefix, is_missing_or_empty
from accelpick.transactions.packages import get_conda_key, list_pip_records, normalize_name
from accelpick.transactions.restoration import remove_temporary_files
from accelpick.transactions.rollback_point import RollbackPoint

# In a new environment, a post-link script may leave files here that no package lists.
_STANDARD_DIRECTORIES = (
    *("conda-meta", "bin", "etc", "include", "lib", "libexec", "man", "sbin", "share", "ssl"),
    *("DLLs", "Lib", "Library", "Scripts"),
)


def _parse_project_name(metadata_directory_name: str) -> str:
    return normalize_name(metadata_directory_name.partition("-")[0])


def _read_pip_owned_files(root: Path, entries: Iterable[CondaMetaEntry]) -> dict[str, set[Path]]:
    """Return, by project, the files of each distribution that is not among conda's `entries`."""
    conda_directories = {name for entry in entries for name in entry.metadata_directory_names}
    return {
        record.name: set(map(Path, record.files))
        for record in list_pip_records(find_site_directories(root))
        if record.files and record.path.parent.name not in conda_directories
    }


def _collect_entry_files(root: Path, entries: Iterable[CondaMetaEntry]) -> set[Path]:
    return {root / file for entry in entries for file in entry.files}


def _get_entry_path(root: Path, entry: CondaMetaEntry) -> Path:
    return root / "conda-meta" / f"{entry.dist_name}.json"


def _remove_conda_packages(
    root: Path, old_entries: Sequence[CondaMetaEntry], new_dist_names: Collection[str] = ()
) -> None:
    """Delete `old_entries` and their files, except what belongs to another installed package.

    An entry among `new_dist_names` was reinstalled, and loses only the files that it dropped.
    """
    stale_entries = [entry for entry in old_entries if entry.dist_name not in new_dist_names]
    stale_names = {entry.dist_name for entry in stale_entries}
    remaining_entries = [e for e in read_conda_meta(root) if e.dist_name not in stale_names]
    remaining_files = _collect_entry_files(root, remaining_entries)
    delete_prefix_files(root, _collect_entry_files(root, old_entries) - remaining_files)
    for entry in stale_entries:
        _get_entry_path(root, entry).unlink(missing_ok=True)


def _remove_colliding_files(
    root: Path, old_entries: Sequence[CondaMetaEntry], new_files: Iterable[Path]
) -> list[CondaMetaEntry]:
    """Delete the old files where a path becomes a directory, or stops being one.

    They would obstruct mamba, or lead through a symbolic link to one of `new_files` afterwards.
    Return `old_entries` without them.
    """
    if not old_entries:
        return []
    new_paths = {file.relative_to(root).as_posix() for file in new_files}
    old_paths = {file for entry in old_entries for file in entry.files}
    new_directories = _collect_parents(new_paths)
    former_directories = tuple(f"{path}/" for path in _collect_parents(old_paths) & new_paths)
    colliding_paths = {
        path
        for path in old_paths - new_paths
        if path in new_directories or path.startswith(former_directories)
    }
    delete_prefix_files(root, (root / path for path in colliding_paths))
    return [
        replace(entry, files=[file for file in entry.files if file not in colliding_paths])
        for entry in old_entries
    ]


def _collect_parents(paths: Iterable[str]) -> set[str]:
    """Return every directory that contains one of the relative POSIX `paths`."""
    parents = set()
    for path in paths:
        parent = path.rpartition("/")[0]
        while parent and parent not in parents:
            parents.add(parent)
            parent = parent.rpartition("/")[0]
    return parents


def _remove_replaced_pip_files(
    rollback_point: RollbackPoint,
    pip_files: Mapping[str, set[Path]],
    new_dist_names: Collection[str],
    conflicting_pip_names: Iterable[str],
) -> None:
    """Delete what remains of the pip packages that conda's `new_dist_names` have replaced."""
    root = rollback_point.root
    entries = read_conda_meta(root)
    replaced_names = set(conflicting_pip_names)
    for entry in entries:
        if entry.dist_name in new_dist_names:
            replaced_names.update(map(_parse_project_name, entry.metadata_directory_names))
    stale_files: set[Path] = set()
    remaining_files = _collect_entry_files(root, entries)
    for name, files in pip_files.items():
        if name in replaced_names:
            stale_files |= files
        else:
            remaining_files |= files
    rollback_point.save_files(stale_files - remaining_files)
    delete_prefix_files(root, stale_files - remaining_files)


def _require_removable_first(program: str, root: Path, entries: Iterable[CondaMetaEntry]) -> None:
    """Raise InputError if `program` might not run once `entries` are removed from `root`."""
    if root in Path(program).resolve().parents or any(entry.name == "python" for entry in entries):
        message = f"on Windows, {Path(program).stem} cannot replace these packages in {root}"
        raise InputError(message, "use a new environment, or name conda in CONDA_EXE")


def _save_metadata(
    rollback_point: RollbackPoint,
    old_entries: Sequence[CondaMetaEntry],
    new_dist_names: Iterable[str],
) -> None:
    """Save the files in conda-meta that the change writes."""
    root = rollback_point.root
    rollback_point.save_files([root / "conda-meta" / "history"], copy=True)
    rollback_point.save_files([root / "conda-meta" / "conda-meta.lock"])  # mamba creates it.
    dist_names = {*new_dist_names, *(entry.dist_name for entry in old_entries)}
    # An entry that is installed again may be written in place.
    rollback_point.save_files((root / "conda-meta" / f"{n}.json" for n in dist_names), copy=True)


def _create_empty_environment(rollback_point: RollbackPoint) -> None:
    """Make the root of `rollback_point` a conda environment, as `conda create` would.

    That command itself refuses or deletes a directory that has the lock and the rollback point.
    """
    root = rollback_point.root
    if not is_missing_or_empty(root):
        raise InputError(f"{root} exists, and is not a conda environment", "name another prefix")
    directories = (root / name for name in _STANDARD_DIRECTORIES)
    rollback_point.save_directories(directories, is_exclusive=True)
    (root / "conda-meta").mkdir()
    (root / "conda-meta" / "history").touch()


def describe_conda_change(
    lines: Iterable[str], names_to_remove: Iterable[str] = ()
) -> dict[str, str | None]:
    """Return the `versions` of the `Change` that `apply_conda_transaction` makes."""
    versions: dict[str, str | None] = dict.fromkeys(map(get_conda_key, names_to_remove))
    for line in lines:
        name, version, build = parse_dist_name(line).rsplit("-", 2)
        versions[get_conda_key(name)] = f"{version}-{build}"
    return versions


def apply_conda_transaction(
    program: str,
    rollback_point: RollbackPoint,
    lines: Sequence[str],
    run_command: Callable[[list[str], str], None],
    names_to_remove: Sequence[str] = (),
    conflicting_pip_names: Collection[str] = (),
    *,
    env: Mapping[str, str],
) -> None:
    """Install the `lines` of an explicit file into the root of `rollback_point`.

    The environment is created if necessary. The conda packages `names_to_remove` and the pip
    packages `conflicting_pip_names` are removed. `run_command` takes a command and a description
    of it, and runs it with the variables `env`. Each file is saved before it changes.
    """
    root = rollback_point.root
    if not is_conda_prefix(root):
        _create_empty_environment(rollback_point)
    new_names = set(map(parse_package_name, lines))
    new_dist_names = set(map(parse_dist_name, lines))
    entries = read_conda_meta(root)
    old_entries = [entry for entry in entries if entry.name in new_names]
    removed_entries = [entry for entry in entries if entry.name in names_to_remove]
    pip_files = _read_pip_owned_files(root, entries)
    _save_metadata(rollback_point, [*old_entries, *removed_entries], new_dist_names)

    def run_program(subcommand: str, description: str, *arguments: str) -> None:
        run_command([program, subcommand, "--yes", "--prefix", str(root), *arguments], description)

    with tempfile.TemporaryDirectory(prefix="accelpick-") as temporary_directory:
        explicit_file = Path(temporary_directory, "explicit.txt")
        explicit_file.write_text("\n".join(["@EXPLICIT", *lines, ""]))
        packages = []
        if lines:
            packages = fetch_packages(program, root, explicit_file, new_dist_names, env)
        new_files = list_package_files(packages, root)
        rollback_point.save_files(new_files.entry_points, copy=True)
        rollback_point.save_files(new_files.linked)
        rollback_point.save_files(_collect_entry_files(root, [*old_entries, *removed_entries]))
        for name in conflicting_pip_names:
            rollback_point.save_files(pip_files.get(name, ()))
        old_entries = _remove_colliding_files(root, old_entries, new_files.linked)
        is_windows_mamba = os.name == "nt" and "mamba" in Path(program).name
        if is_windows_mamba and (old_entries or conflicting_pip_names):
            # On Windows, mamba does not overwrite files.
            _require_removable_first(program, root, old_entries)
            _remove_conda_packages(root, old_entries)
            _remove_replaced_pip_files(rollback_point, pip_files, (), conflicting_pip_names)
            old_entries = []
        for entry in old_entries:
            if entry.dist_name in new_dist_names:
                _get_entry_path(root, entry).unlink()
        if lines:
            run_program("install", "installing", "--file", str(explicit_file))
    # conda renames a file that it fails to delete. On Windows that file is still in use.
    with suppress(PermissionError):
        remove_temporary_files(root)
    _remove_conda_packages(root, old_entries, new_dist_names)
    if names_to_remove:
        run_program("remove", "removing", "--force", *names_to_remove)
        # micromamba 2.9 reports success, yet leaves a package whose INSTALLER names pip or uv.
        _remove_conda_packages(root, removed_entries)
    if pip_files:
        _remove_replaced_pip_files(rollback_point, pip_files, new_dist_names, conflicting_pip_names)
