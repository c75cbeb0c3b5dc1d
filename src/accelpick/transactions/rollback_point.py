"""Recording the paths that a change may touch, so that their state can be restored.

An existing file is saved as a hard link, which is enough because installers unlink a file before
they write its replacement. A path that does not exist is recorded as absent.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from accelpick.prefixes import ROLLBACK_DIRECTORY
from accelpick.transactions.rollback_log import (
    MOVED_DIRECTORY,
    DirectoryRecord,
    append_records,
    is_temporary_entry,
    list_entries,
    merge_record,
    read_records,
)


class RollbackPoint:
    """The rollback point in the directory `root`. The caller must hold the environment's lock."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.directory = self.root / ROLLBACK_DIRECTORY
        self._top_directories = {str(path) for path in (self.root, *self.root.parents)}
        self._real_paths: dict[str, str] = {}
        self._records: dict[str, DirectoryRecord] = {}
        self._unwritten_records: list[tuple[str, DirectoryRecord]] = []
        self._backup_prefix = os.urandom(4).hex()
        self._backup_directory = os.path.join(self.directory, "")
        self._backup_count = 0
        self.read_log()

    def read_log(self) -> None:
        """Read the log, to which a child process may have added."""
        self._records = read_records(self.root)

    def save_files(self, paths: Iterable[str | Path], *, copy: bool = False) -> None:
        """Record the absolute `paths`, and the bytecode beside them.

        Pass `copy` if they may be edited in place.
        """
        names_by_directory: dict[str, list[str]] = {}
        for path in map(str, paths):
            # This is much faster than `os.path.split`, and there may be 100,000 paths.
            directory, _, name = path.replace("/", os.sep).rpartition(os.sep)
            names_by_directory.setdefault(directory, []).append(name)
        for directory, names in names_by_directory.items():
            real_directory = self.get_real_directory(directory or os.sep)
            if any(name.endswith(".py") for name in names):
                self._record_tree(os.path.join(real_directory, "__pycache__"), is_exclusive=True)
            self._record_files(real_directory, names, copy=copy)
        self._write_records()

    def save_directories(self, paths: Iterable[str | Path], *, is_exclusive: bool) -> None:
        """Record the directories `paths`, and everything in them.

        With `is_exclusive`, `restore_paths` also removes whatever else they then contain.
        """
        for path in paths:
            self._record_tree(self.get_real_directory(os.fspath(path)), is_exclusive=is_exclusive)
        self._write_records()

    def try_moving_directory(self, path: str) -> bool:
        """Remove the directory `path` and save it, in one step. Return False if that fails."""
        path = self.get_real_directory(path)
        if path in self._records or self.root not in Path(path).parents:
            return False
        if self._record_directory(os.path.dirname(path)).is_fully_recorded:
            return False
        self._write_records()
        destination = self.root / MOVED_DIRECTORY / os.path.relpath(path, self.root)
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.rename(path, destination)
        except OSError:  # It is in a lower layer of an image, or Windows has a file of it open.
            return False
        return True

    def get_real_directory(self, directory: str) -> str:
        """Return `directory` without symbolic links, as the records name it."""
        if directory not in self._real_paths:
            parent, name = os.path.split(directory)
            if name in ("", ".", "..") or not parent or os.path.islink(directory):
                real_path = os.path.realpath(directory)
            else:
                real_path = os.path.join(self.get_real_directory(parent), name)
            self._real_paths[directory] = real_path
        return self._real_paths[directory]

    def is_recorded(self, path: Path) -> bool:
        """Return True if the file `path` was saved, or recorded as absent."""
        record = self._records.get(self.get_real_directory(str(path.parent)))
        return record is not None and path.name in record.backups

    def is_new_directory(self, directory: Path) -> bool:
        """Return True if `directory` was recorded as absent."""
        record = self._records.get(self.get_real_directory(str(directory)))
        return record is not None and record.mode is None

    def iter_backups(self) -> Iterator[tuple[str, str]]:
        """Yield the original path and the backup of each saved file."""
        for directory, record in self._records.items():
            for name, backup in record.backups.items():
                if backup:
                    yield os.path.join(directory, name), os.path.join(self.directory, backup)

    def _add_record(self, directory: str, addition: DirectoryRecord) -> DirectoryRecord:
        self._unwritten_records.append((directory, addition))
        return merge_record(self._records, directory, addition)

    def _record_directory(self, directory: str) -> DirectoryRecord:
        """Return the record of `directory`, after adding it and its parents if necessary."""
        if directory in self._records:
            return self._records[directory]
        parent, name = os.path.split(directory)
        may_have_existed = True
        if name and directory not in self._top_directories:
            parent_record = self._record_directory(parent)
            may_have_existed = not (
                parent_record.is_fully_recorded or name in parent_record.backups
            )
        if not (may_have_existed and os.path.isdir(directory)):
            return self._add_record(directory, DirectoryRecord(None))
        names = [entry.name for entry in list_entries(directory) if is_temporary_entry(entry)]
        mode = stat.S_IMODE(os.stat(directory).st_mode)
        return self._add_record(directory, DirectoryRecord(mode, names))

    def _record_tree(self, directory: str, *, is_exclusive: bool) -> None:
        record = self._record_directory(directory)
        if not record.is_fully_recorded:
            file_names = []
            for entry in list_entries(directory):
                if entry.is_dir(follow_symlinks=False):
                    self._record_tree(entry.path, is_exclusive=is_exclusive)
                else:
                    file_names.append(entry.name)
            self._record_files(directory, file_names, copy=False)
        if is_exclusive and not record.is_exclusive:
            self._add_record(directory, DirectoryRecord(record.mode, is_exclusive=True))

    def _record_files(self, directory: str, names: Iterable[str], *, copy: bool) -> None:
        record = self._record_directory(directory)
        backups: dict[str, str | None] = {}
        for name in names:
            if name in record.backups or name in backups:
                continue
            if record.is_fully_recorded:
                backups[name] = None
            else:
                backups[name] = self._create_backup(directory + os.sep + name, copy=copy)
        if backups:
            self._add_record(directory, DirectoryRecord(record.mode, backups=backups))

    def _create_backup(self, path: str, *, copy: bool) -> str | None:
        """Save the file `path`, and return the name of its backup, or None if there is no file."""
        self._backup_count += 1
        name = f"{self._backup_prefix}-{self._backup_count}"
        backup_path = self._backup_directory + name
        if not copy:
            # The file system may lack hard links, or forbid one to another user's file.
            with suppress(OSError, NotImplementedError):
                os.link(path, backup_path, follow_symlinks=False)
                return name
        if not (os.path.isfile(path) or os.path.islink(path)):
            if os.path.isdir(path):
                self._record_directory(path)
            return None
        shutil.copy2(path, backup_path, follow_symlinks=False)
        return name

    def _write_records(self) -> None:
        # They stay unwritten after an error, because pip may catch it and change the paths anyway.
        append_records(self.root, self._unwritten_records)
        self._unwritten_records = []
