"""Completing or reverting a transaction whose process was killed.

The environment may have been used since. So a change that is found complete stays, and reverting
keeps the packages that other tools have installed, with those that they require.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from accelpick.prefixes import PENDING_CHANGE_FILE, find_site_directories
from accelpick.transactions.packages import (
    PackageRecord,
    index_by_real_path,
    is_package_record,
    list_conda_records,
    list_pip_records,
    read_package_record,
)
from accelpick.transactions.restoration import remove_temporary_files, restore_paths
from accelpick.transactions.rollback_point import RollbackPoint

log = logging.getLogger("accelpick")


@dataclass(frozen=True)
class Change:
    """The result that a transaction is to have."""

    # The version of each package that it installs, by key. None means that it is removed.
    versions: Mapping[str, str | None] = field(default_factory=dict)
    site_directories: Sequence[str] = ()  # Those that `find_site_directories` would not find.


def write_change(change: Change, root: Path) -> None:
    """Store `change`. While that file exists, the transaction in `root` is pending."""
    directories = [os.path.relpath(os.path.realpath(d), root) for d in change.site_directories]
    document = asdict(Change(dict(change.versions), directories))
    (root / PENDING_CHANGE_FILE).write_text(json.dumps(document), encoding="ascii")


def recover_transaction(rollback_point: RollbackPoint) -> None:
    """Leave the pending change of `rollback_point` if it is complete, and otherwise revert it."""
    root = rollback_point.root
    change_path = root / PENDING_CHANGE_FILE
    try:
        change = Change(**json.loads(change_path.read_bytes()))
    except (ValueError, TypeError):  # Nothing was changed, because writing it never finished.
        restore_paths(root)
        return
    start_time = change_path.stat().st_mtime_ns
    site_directories = [*find_site_directories(root), *(root / d for d in change.site_directories)]
    records = [*list_pip_records(site_directories), *list_conda_records(root)]
    new_records = [record for record in records if _is_written_since(record.path, start_time)]
    saved_records = _read_saved_records(rollback_point, site_directories)
    has_stale_files = _has_stale_files(saved_records, records, new_records)
    if _is_change_complete(change, records, new_records) and not has_stale_files:
        log.info("An interrupted install into %s turned out to be complete", root)
        remove_temporary_files(root)
        return
    log.info("Reverting an interrupted install into %s", root)
    foreign_records = [r for r in new_records if not rollback_point.is_recorded(r.path)]
    kept_records = [r for r in _add_required_records(foreign_records, records) if r in new_records]
    kept_paths: set[str] = set()
    if kept_records and rollback_point.is_new_directory(root / "conda-meta"):
        # The new environment is in use, so only the packages that are half installed are removed.
        remove_temporary_files(root)
        kept_records = [record for record in records if record.is_intact()]
        kept_paths = _list_unrecorded_files(rollback_point)
    if any(record.path.suffix == ".json" for record in kept_records):
        kept_paths.update(str(root / "conda-meta" / name) for name in ("history", "state"))
    if kept_names := sorted({record.name for record in kept_records}):
        log.info("Keeping what another tool has installed or relies on: %s", ", ".join(kept_names))
    restore_paths(root, kept_paths | _list_kept_paths(kept_records, saved_records, rollback_point))


def _list_unrecorded_files(rollback_point: RollbackPoint) -> set[str]:
    """Return what no package has installed. An installer's additions to a dist-info are omitted."""
    paths = (
        Path(directory, name)
        for directory, subdirectories, file_names in os.walk(rollback_point.root)
        if not directory.endswith(".dist-info")
        for name in (*subdirectories, *file_names)  # A subdirectory may be a symbolic link.
    )
    return {str(path) for path in paths if not rollback_point.is_recorded(path)}


def _is_written_since(path: Path, start_time: int) -> bool:
    try:
        return path.stat().st_mtime_ns > start_time
    except OSError:
        return False


def _read_saved_records(
    rollback_point: RollbackPoint, site_directories: Iterable[Path]
) -> list[PackageRecord]:
    """Return the records that the packages had before the change."""
    linked_directories = index_by_real_path(site_directories)
    records = []
    for real_path, backup_path in rollback_point.iter_backups():
        if real_path.endswith(("RECORD", ".json")) and is_package_record(path := Path(real_path)):
            # The paths in RECORD start at the site directory as the environment names it.
            directory = linked_directories.get(path.parents[1], path.parents[1])
            path = directory / path.parent.name / path.name
            records.append(read_package_record(path, Path(backup_path)))
    return records


def _has_stale_files(
    saved_records: Sequence[PackageRecord],
    records: Sequence[PackageRecord],
    new_records: Sequence[PackageRecord],
) -> bool:
    """Return True if a file remains that only a package in `saved_records` had."""
    saved_paths = {record.path for record in saved_records}
    stale_files = {file for record in saved_records for file in record.files}
    for record in records:
        if record.path not in saved_paths or record in new_records:
            stale_files.difference_update(record.files)
    return any(os.path.lexists(file) for file in stale_files if not file.endswith(".pyc"))


def _is_change_complete(
    change: Change, records: Sequence[PackageRecord], new_records: Sequence[PackageRecord]
) -> bool:
    for key, version in change.versions.items():
        matches = [record for record in records if record.key == key]
        if version is None:
            if matches:
                return False
        elif not (len(matches) == 1 and _is_new_installation(matches[0], version, new_records)):
            return False
    return bool(change.versions)


def _is_new_installation(
    record: PackageRecord, version: str, new_records: Sequence[PackageRecord]
) -> bool:
    # A wheel may have a local version in its file name only.
    is_same_version = record.version in (version, version.partition("+")[0])
    return is_same_version and record in new_records and record.is_intact()


def _add_required_records(
    roots: Iterable[PackageRecord], records: Sequence[PackageRecord]
) -> list[PackageRecord]:
    """Return those of `roots` that are intact, and the intact `records` that they require."""
    # A distribution that conda has installed is kept as a whole conda package.
    owners = {
        file: record
        for record in records
        if record.path.suffix == ".json"
        for file in record.files
        if file.endswith("RECORD")
    }
    result: dict[Path, PackageRecord] = {}
    pending = list(roots)
    visited_keys: set[str] = set()
    while pending:
        record = pending.pop()
        record = owners.get(str(record.path), record)
        if record.path in result or not record.is_intact():
            continue
        result[record.path] = record
        new_keys = set(record.required_keys) - visited_keys
        visited_keys |= new_keys
        pending += [other for other in records if other.key in new_keys]
    return list(result.values())


def _list_kept_paths(
    kept_records: Sequence[PackageRecord],
    saved_records: Sequence[PackageRecord],
    rollback_point: RollbackPoint,
) -> set[str]:
    """Return the files of `kept_records`, and of the releases that those have replaced."""
    kept_keys = {record.key for record in kept_records}
    records = [*kept_records, *(record for record in saved_records if record.key in kept_keys)]
    paths = {file for record in records for file in record.files}
    # A record may omit bytecode and some of the metadata.
    directories = {os.path.join(os.path.dirname(path), "__pycache__") for path in paths}
    directories.update(str(r.path.parent) for r in records if r.path.name == "RECORD")
    for path, _ in rollback_point.iter_backups():
        if os.path.dirname(path) in directories:
            paths.add(path)
    return paths | directories
