"""The files in a rollback directory, and the log that describes them.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from accelpick.prefixes import ROLLBACK_DIRECTORY

# Each line is a JSON array that adds to the record of one directory.
LOG_FILE = f"{ROLLBACK_DIRECTORY}/log"
# The log gets this name once the new files are removed, and old ones may be back at their paths.
RESTORING_LOG_FILE = f"{ROLLBACK_DIRECTORY}/restoring-log"
# Directories that were moved away are here, under their paths relative to the root.
MOVED_DIRECTORY = f"{ROLLBACK_DIRECTORY}/moved"
# The temporary files of uv, conda, mamba and accelpick.
_TEMPORARY_NAME_PATTERN = re.compile(
    r"\.tmp\w{6}|.+\.(c~|condatmp|conda_trash|mamba_trash)(_?\d+)?|\.\d+-\d+\.part"
)


@dataclass
class DirectoryRecord:
    """The state of one directory before the change."""

    mode: int | None  # None if it did not exist.
    temporary_names: list[str] = field(default_factory=list)  # Those that existed already.
    # Only an installer writes to an exclusive directory, so an unrecorded entry in it is new.
    is_exclusive: bool = False
    # The name of each file's backup, or None if the file did not exist.
    backups: dict[str, str | None] = field(default_factory=dict)

    @property
    def is_fully_recorded(self) -> bool:
        return self.mode is None or self.is_exclusive


def list_entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_temporary_entry(entry: os.DirEntry[str]) -> bool:
    # pip renames a directory to start with "~" while it replaces it.
    if entry.name.startswith("~"):
        return entry.is_dir(follow_symlinks=False)
    return bool(_TEMPORARY_NAME_PATTERN.fullmatch(entry.name))


def merge_record(
    records: dict[str, DirectoryRecord], directory: str, addition: DirectoryRecord
) -> DirectoryRecord:
    """Add `addition` to the record of `directory`. The first record of a file is kept."""
    if directory not in records:
        records[directory] = DirectoryRecord(addition.mode, addition.temporary_names)
    record = records[directory]
    record.is_exclusive |= addition.is_exclusive
    for name, backup in addition.backups.items():
        record.backups.setdefault(name, backup)
    return record


def read_records(root: Path) -> dict[str, DirectoryRecord]:
    """Return the records in the log of `root`, by absolute path."""
    lines = []
    for name in (LOG_FILE, RESTORING_LOG_FILE):
        with suppress(FileNotFoundError):
            lines += (root / name).read_bytes().splitlines()
    records: dict[str, DirectoryRecord] = {}
    for line in lines:
        try:
            relative_path, *fields = json.loads(line)
        except ValueError:  # Its paths are unchanged, because writing it never finished.
            continue
        directory = os.path.normpath(os.path.join(root, relative_path))
        merge_record(records, directory, DirectoryRecord(*fields))
    return records


def append_records(root: Path, additions: Iterable[tuple[str, DirectoryRecord]]) -> None:
    """Log `additions` with relative paths, so that a copy of `root` never refers to it."""
    root_prefix = os.path.join(root, "")
    lines = []
    for directory, record in additions:
        if directory.startswith(root_prefix):
            relative_path = directory[len(root_prefix) :]
        else:
            relative_path = os.path.relpath(directory, root)
        fields = [record.mode, record.temporary_names, record.is_exclusive, record.backups]
        # The newline comes first, so that it ends a line that another process left unfinished.
        lines.append("\n" + json.dumps([relative_path, *fields]))
    if lines:
        with (root / LOG_FILE).open("ab") as log_file:
            log_file.write("".join(lines).encode())
