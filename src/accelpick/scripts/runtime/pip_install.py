"""Installing the pip packages of a lock.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from accelpick.environment.conda_prefix import delete_prefix_files
from accelpick.errors import InstallerError, Refusal
from accelpick.prefixes import find_site_directories
from accelpick.scripts.runtime.installed_packages import (
    can_load_cuda_libraries,
    filter_by_patterns,
    find_dist_info_directories,
    is_for_other_python,
    read_installed_versions,
)
from accelpick.scripts.runtime.model import ScriptLock
from accelpick.scripts.runtime.target_pip import query_environment, run_pip
from accelpick.transactions.packages import (
    PackageRecord,
    get_pip_key,
    list_pip_records,
    normalize_name,
)
from accelpick.transactions.rollback_point import RollbackPoint
from accelpick.transactions.transaction import Transaction

# This file in the environment contains the digest of the installed lock. It is empty before that.
STAMP_FILENAME = "accelpick-bootstrap.txt"


@dataclass(frozen=True)
class PipPlan:
    """What has to be done to install the pip packages of a lock."""

    conflicting_names: Sequence[str]  # These are removed.
    ambiguous_names: Sequence[str]  # These may be other builds, and are installed again.
    damaged_records: Sequence[PackageRecord]  # pip cannot uninstall these.
    versions: dict[str, str | None]  # As in a `Change`.


def require_lock_not_shadowed(lock: ScriptLock, prefix: Path) -> None:
    """Raise Refusal if Python would import another build of a locked package from PYTHONPATH."""
    own_directories = {path.resolve() for path in find_site_directories(prefix)}
    directories = []
    for directory in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        if Path(directory).resolve() in own_directories:
            break
        directories.append(directory)
    copies: dict[str, metadata.Distribution] = {}
    for distribution in metadata.distributions(path=directories):
        with suppress(OSError, KeyError, TypeError, ValueError):  # Its metadata is missing.
            copies.setdefault(normalize_name(distribution.metadata["Name"]), distribution)
    for name, version in lock.versions.items():
        copy = copies.get(name)
        if not copy:
            continue
        if is_for_other_python(copy.read_text("WHEEL") or "", lock.python):
            reason = "is built for another version of Python"
        elif copy.version != version:
            reason = f"has the version {copy.version}"
        elif name in lock.ambiguous_build_names:
            reason = "may be another build"
        else:
            continue
        message = (
            f"Python would import the {name} in {copy.locate_file('')} instead of {name} {version}"
        )
        raise Refusal(f"{message}\nIt {reason}.", "remove that directory from PYTHONPATH")


def plan_pip_changes(lock: ScriptLock, prefix: Path) -> PipPlan | None:
    """Return the plan for installing `lock` into `prefix`, or None if it is installed."""
    if not lock.uses_pip:
        return None
    stamp_path = prefix / STAMP_FILENAME
    is_same_lock = stamp_path.exists() and stamp_path.read_text() == lock.digest
    installed_versions = read_installed_versions(prefix)
    conflicting_names = list_conflicting_names(lock, prefix)
    damaged_records = _list_damaged_records(lock, prefix)
    damaged_names = {record.name for record in damaged_records}
    ambiguous_names = []
    if not is_same_lock:
        intact_names = installed_versions.keys() - damaged_names
        ambiguous_names = filter_by_patterns(intact_names, lock.ambiguous_build_names)
    versions: dict[str, str | None] = dict.fromkeys(map(get_pip_key, conflicting_names))
    for name, version in lock.versions.items():
        is_reinstalled = conflicting_names or name in ambiguous_names or name in damaged_names
        if is_reinstalled or installed_versions.get(name) != version:
            versions[get_pip_key(name)] = version
    if is_same_lock and not versions and not lock.has_local_directories:
        return None
    damaged_records += _list_external_records(versions, prefix)
    return PipPlan(conflicting_names, ambiguous_names, damaged_records, versions)


def _list_damaged_records(lock: ScriptLock, prefix: Path) -> list[PackageRecord]:
    """Return the records of each locked package that lacks a file, or is installed twice."""
    records = list_pip_records(find_site_directories(prefix))
    records = [record for record in records if record.name in lock.pip_package_names]
    names = [record.name for record in records]
    return [r for r in records if names.count(r.name) > 1 or not r.is_intact()]


def _list_external_records(keys: Collection[str], prefix: Path) -> list[PackageRecord]:
    """Return the records of `keys` that a symbolic link puts outside `prefix`.

    pip would install over them, because it uninstalls only inside the environment.
    """
    directories = find_site_directories(prefix)
    external = [path for path in directories if prefix.resolve() not in path.resolve().parents]
    return [record for record in list_pip_records(external) if record.key in keys]


def _remove_damaged_package(record: PackageRecord, rollback_point: RollbackPoint) -> None:
    """Delete the files of `record`, since pip cannot uninstall a package that it did not finish."""
    rollback_point.save_directories([record.path.parent], is_exclusive=True)
    rollback_point.save_files(record.files)
    delete_prefix_files(rollback_point.root, map(Path, record.files))
    if rollback_point.root not in record.path.parents:
        delete_prefix_files(record.path.parents[1], map(Path, record.files))
    shutil.rmtree(record.path.parent, ignore_errors=True)


def install_pip_packages(
    lock: ScriptLock,
    plan: PipPlan,
    transaction: Transaction,
    script_directory: Path,
    temporary_directory: Path,
) -> None:
    """Carry out `plan`. The paths in `lock` start at `script_directory`."""
    rollback_point = transaction.rollback_point
    prefix = rollback_point.root
    for record in plan.damaged_records:
        _remove_damaged_package(record, rollback_point)
    if names_to_remove := [*plan.conflicting_names, *plan.ambiguous_names]:
        run_pip(transaction, ["uninstall", "--yes", *names_to_remove], "uninstalling")
    # Conflicting packages share files with those that stay, and uninstalling them deletes those.
    flags = ["--force-reinstall"] if plan.conflicting_names else []
    _run_pip_install(lock, transaction, script_directory, temporary_directory, flags)
    missing_names = _list_missing_names(lock, prefix)
    if missing_names and not flags:
        # pip accepts an inherited package by its version, even another build or another Python's.
        # With --force-reinstall, it would uninstall that package unless `prefix` is a venv.
        flags = ["--ignore-installed"]
        _run_pip_install(lock, transaction, script_directory, temporary_directory, flags)
        missing_names = _list_missing_names(lock, prefix)
    if missing_names:
        hint = "check pip's settings for a target, a prefix or a root"
        raise InstallerError(f"pip did not put {missing_names[0]} into {prefix}", hint)
    rollback_point.save_files([prefix / STAMP_FILENAME], copy=True)
    (prefix / STAMP_FILENAME).write_text(lock.digest)


def _list_missing_names(lock: ScriptLock, prefix: Path) -> list[str]:
    """Return the packages of `lock` that `prefix` neither has nor inherits in the locked build."""
    names = sorted(lock.versions.keys() - read_installed_versions(prefix).keys())
    if not names:
        return []
    inherited_versions = query_environment(prefix, "print_usable_versions", lock.python)
    return [
        name
        for name in names
        if inherited_versions.get(name) != lock.versions[name] or name in lock.ambiguous_build_names
    ]


def list_conflicting_names(lock: ScriptLock, prefix: Path) -> list[str]:
    """Return the packages in `prefix` to uninstall before `lock` is installed.

    A library whose files collide with none stays if a package outside `lock` may load it.
    """
    directories = find_dist_info_directories(prefix)
    unlocked_names = directories.keys() - lock.pip_package_names
    names = filter_by_patterns(unlocked_names, lock.conflict_patterns)
    libraries = filter_by_patterns(names, lock.side_by_side_library_patterns)
    libraries = filter_by_patterns(libraries, lock.side_by_side_major_patterns)
    remaining_directories = (directories[name] for name in unlocked_names - set(names))
    if libraries and any(map(can_load_cuda_libraries, remaining_directories)):
        return [name for name in names if name not in libraries]
    return names


def _run_pip_install(
    lock: ScriptLock,
    transaction: Transaction,
    script_directory: Path,
    temporary_directory: Path,
    install_flags: Sequence[str],
) -> None:
    requirements_path = temporary_directory / "requirements.txt"
    constraints_path = temporary_directory / "build-pins.txt"
    downloads_directory = temporary_directory / "build-files"
    for step in lock.pip_steps:
        requirements_path.write_text(step.requirements)
        constraints_path.write_text("\n".join(step.list_constraints(downloads_directory.as_uri())))
        env = {**os.environ, **step.get_variables(constraints_path.as_uri())}
        arguments = [*step.list_arguments(str(downloads_directory)), "-r", str(requirements_path)]
        if step.command == "install":
            arguments += install_flags
        run_pip(transaction, arguments, "installing", cwd=script_directory, env=env)
