"""Restoring the paths that a rollback point has recorded.

It touches only those paths and installers' temporary files, and can be repeated if interrupted.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from accelpick.prefixes import ROLLBACK_DIRECTORY
from accelpick.transactions.rollback_log import (
    LOG_FILE,
    MOVED_DIRECTORY,
    RESTORING_LOG_FILE,
    DirectoryRecord,
    is_temporary_entry,
    list_entries,
    read_records,
)


def restore_paths(root: Path, kept_paths: Collection[str] = frozenset()) -> None:
    """Restore every path that is recorded in `root`, except for `kept_paths`."""
    records = read_records(root)
    directories = sorted(records, key=len)
    # The new files go first, because the disk may be full.
    if (root / LOG_FILE).exists():
        for directory in reversed(directories):
            _remove_new_entries(directory, records, kept_paths)
        (root / LOG_FILE).rename(root / RESTORING_LOG_FILE)
    kept_directories = {str(parent) for path in kept_paths for parent in Path(path).parents}
    backup_directory = str(root / ROLLBACK_DIRECTORY)
    for directory in directories:
        record = records[directory]
        backups = {
            os.path.join(directory, name): backup
            for name, backup in record.backups.items()
            if backup and os.path.join(directory, name) not in kept_paths
        }
        if record.mode is not None and (backups or directory not in kept_directories):
            _restore_directory(directory, record.mode)
        for path, backup in backups.items():
            _move_backup(os.path.join(backup_directory, backup), path)
    _merge_directory(str(root / MOVED_DIRECTORY), str(root), kept_paths, kept_directories)


def remove_temporary_files(root: Path) -> None:
    """Remove what a killed installer has left in the directories that are recorded in `root`."""
    for directory, record in read_records(root).items():
        for entry in list_entries(directory):
            if is_temporary_entry(entry) and entry.name not in record.temporary_names:
                _remove_entry(entry, ())


def _remove_if_empty(directory: str) -> None:
    with suppress(OSError):
        os.rmdir(directory)


def _remove_entry(entry: os.DirEntry[str], kept_paths: Collection[str]) -> None:
    """Remove the file or directory `entry`, except for `kept_paths`."""
    if entry.is_dir(follow_symlinks=False):
        for child in list_entries(entry.path):
            _remove_entry(child, kept_paths)
        _remove_if_empty(entry.path)
    elif entry.path not in kept_paths:
        os.unlink(entry.path)


def _move_backup(backup_path: str, path: str) -> None:
    """Put the file `backup_path` at `path`, unless that was done already or is unnecessary."""
    try:
        backup_status = os.lstat(backup_path)
    except FileNotFoundError:
        return
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        if os.path.samestat(backup_status, status):
            return
        if stat.S_ISDIR(status.st_mode):
            shutil.rmtree(path)
    try:
        os.replace(backup_path, path)
    except OSError:
        # `path` may be on another file system, or in a directory that was never writable.
        if not (os.path.isfile(path) and filecmp.cmp(backup_path, path, shallow=False)):
            with suppress(FileNotFoundError):
                os.unlink(path)
            shutil.move(backup_path, path)


def _restore_directory(directory: str, mode: int) -> None:
    if os.path.isdir(directory) and not os.path.islink(directory):
        return
    if os.path.lexists(directory):
        os.unlink(directory)
    os.makedirs(directory)
    os.chmod(directory, mode)


def _remove_new_entries(
    directory: str, records: Mapping[str, DirectoryRecord], kept_paths: Collection[str]
) -> None:
    record = records[directory]
    if os.path.islink(directory):  # The change has put it there, and it may lead anywhere.
        return
    for entry in list_entries(directory):
        if record.backups.get(entry.name) or entry.name in record.temporary_names:
            continue
        is_directory = entry.is_dir(follow_symlinks=False)
        child = records.get(entry.path)
        if is_directory and child and child.mode is not None:
            continue
        if record.is_exclusive or is_temporary_entry(entry):
            _remove_entry(entry, kept_paths)
        elif entry.name in record.backups and is_directory:
            _remove_if_empty(entry.path)
        elif entry.name in record.backups:
            _remove_entry(entry, kept_paths)
    if record.mode is None:
        _remove_if_empty(directory)


def _merge_directory(
    source: str, destination: str, kept_paths: Collection[str], kept_directories: Collection[str]
) -> None:
    """Move the content of `source` into `destination`, whose other files stay."""
    for entry in list_entries(source):
        path = os.path.join(destination, entry.name)
        if path in kept_paths:
            continue
        is_directory = entry.is_dir(follow_symlinks=False)
        if is_directory and (os.path.isdir(path) or path in kept_directories):
            _merge_directory(entry.path, path, kept_paths, kept_directories)
            continue
        os.makedirs(destination, exist_ok=True)
        if is_directory and os.path.lexists(path):
            os.unlink(path)
        _move_backup(entry.path, path)
