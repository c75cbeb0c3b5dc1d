"""Storing the members of a wheel in the cache, in order or on several threads.

A member that environments share through hard links becomes a file. The others stay compressed in
one pack file, so that each is created only once, in the environment.
"""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.inflation import iter_member_chunks, read_deflated_member
from accelpick.binaries.members import require_plausible_size
from accelpick.binaries.wheel_contents import (
    MANIFEST_FILENAME,
    MIN_SHARED_SIZE,
    PACK_FILENAME,
    ArchivedWheel,
    FileState,
    PackedMember,
    compute_file_checksum,
    is_shared_member,
)
from accelpick.file_writing import create_file
from accelpick.long_paths import join_member_path
from accelpick.threads import PriorityExecutor

# Members are extracted in batches of about this size, in which a file counts for at least 8 kB.
_BATCH_SIZE = 8 << 20
_MIN_FILE_COST = 8 << 10
_PACK_BUFFER_SIZE = 256 << 10
_EXECUTABLE_BITS = 0o111 << 16


def unpack_wheel(
    archive: zipfile.ZipFile,
    path: Path,
    executor: PriorityExecutor | None,
    on_file_written: Callable[[str, int], None],
    check_cancellation: Callable[[], None],
) -> None:
    """Store `archive` as the `UnpackedWheel` at `path`, which must not exist.

    Without an `executor`, this thread reads the members in the order of their offsets.
    `on_file_written` receives the path and the size of each file.
    Raise InvalidBinaryError if a member is damaged, or would be outside `path`.
    """
    require_plausible_size(archive)
    path.mkdir(parents=True)
    extractor = _Extractor(archive, path, on_file_written, check_cancellation)
    extractor.create_directories()
    pack_path = path.with_name(PACK_FILENAME)
    with pack_path.open("wb", _PACK_BUFFER_SIZE) as pack:
        if executor:
            extractor.store_in_parallel(pack, executor)
        else:
            extractor.store_in_order(pack)
    status = pack_path.stat()
    checksum = compute_file_checksum(pack_path)
    manifest = {
        "directory": ArchivedWheel(archive).get_directory_digest(),
        "files": dict(sorted(extractor.file_states.items())),
        "pack": FileState(status.st_size, status.st_size, checksum, status.st_mtime_ns),
        "packed": extractor.packed_members,
        "executable": extractor.list_executable_names(),
    }
    path.with_name(MANIFEST_FILENAME).write_text(json.dumps(manifest, separators=(",", ":")))


class _Extractor:
    def __init__(
        self,
        archive: zipfile.ZipFile,
        directory: Path,
        on_file_written: Callable[[str, int], None],
        check_cancellation: Callable[[], None],
    ) -> None:
        self._archive = archive
        self._directory = str(directory)
        self._check_cancellation = check_cancellation
        # As with pip, the last of several members of one name is used.
        self._entries = {
            _normalize_member_name(entry.filename): entry
            for entry in archive.infolist()
            if not entry.is_dir()
        }
        self._file_sizes = {
            name: entry.file_size
            for name, entry in self._entries.items()
            if not _should_pack(name, entry)
        }
        self._on_file_written = on_file_written
        self._pack_size = 0
        self.file_states: dict[str, FileState] = {}
        self.packed_members: dict[str, PackedMember] = {}

    def list_executable_names(self) -> list[str]:
        return [name for name, entry in self._entries.items() if _is_executable(entry)]

    def create_directories(self) -> None:
        parents = set(self._entries)
        while parents := {name.rpartition("/")[0] for name in parents if "/" in name}:
            if names := self._entries.keys() & parents:
                raise InvalidBinaryError(f"it has both a file and a directory named {min(names)}")
        for parent in {name.rpartition("/")[0] for name in self._file_sizes}:
            os.makedirs(join_member_path(self._directory, parent), exist_ok=True)

    def store_in_order(self, pack: BinaryIO) -> None:
        for name in sorted(self._entries, key=lambda name: self._entries[name].header_offset):
            if name in self._file_sizes:
                self._extract_members([name])
            else:
                self._pack_members([name], pack)

    def store_in_parallel(self, pack: BinaryIO, executor: PriorityExecutor) -> None:
        tasks = [partial(self._extract_members, names) for names in _iter_batches(self._file_sizes)]
        packed_names = [name for name in self._entries if name not in self._file_sizes]
        tasks.append(partial(self._pack_members, packed_names, pack))
        executor.run_tasks(tasks, priority=max(self._file_sizes.values(), default=0))

    def _extract_members(self, names: Sequence[str]) -> None:
        for name in names:
            entry = self._entries[name]
            path = join_member_path(self._directory, name)
            create_file(path, self._iter_chunks(entry), is_executable=_is_executable(entry))
            self._on_file_written(path, entry.file_size)
            mtime_ns = os.stat(path).st_mtime_ns
            state = FileState(entry.file_size, entry.compress_size, entry.CRC, mtime_ns)
            self.file_states[name] = state

    def _iter_chunks(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        for chunk in iter_member_chunks(self._archive, entry):
            self._check_cancellation()
            yield chunk

    def _pack_members(self, names: Sequence[str], pack: BinaryIO) -> None:
        for name in names:
            self._check_cancellation()
            entry = self._entries[name]
            data = read_deflated_member(self._archive, entry)
            self.packed_members[name] = PackedMember(
                entry.file_size, len(data), entry.CRC, self._pack_size
            )
            self._pack_size += pack.write(data)


def _should_pack(name: str, entry: zipfile.ZipInfo) -> bool:
    # A packed member is held in memory, and METADATA is also read without the manifest.
    is_small = max(entry.file_size, entry.compress_size) < MIN_SHARED_SIZE
    if not is_small or name.endswith(".dist-info/METADATA"):
        return False
    return not is_shared_member(name, entry.file_size)


def _is_executable(entry: zipfile.ZipInfo) -> bool:
    return bool(entry.external_attr & _EXECUTABLE_BITS)


def _normalize_member_name(name: str) -> str:
    """Return `name` without redundant parts, if it is a relative path that does not ascend."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    # zipfile has replaced the backslashes on Windows, where a colon names a drive or a stream.
    is_reserved = os.name == "nt" and (":" in name or PureWindowsPath(name).anchor)
    if not parts or ".." in parts or name.startswith("/") or is_reserved:
        raise InvalidBinaryError(f"its member {name!r} would be outside the environment")
    return "/".join(parts)


def _iter_batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    """Yield the names in `sizes`, largest first, because one member cannot use two threads."""
    batch: list[str] = []
    batch_cost = 0
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        batch.append(name)
        batch_cost += max(sizes[name], _MIN_FILE_COST)
        if batch_cost >= _BATCH_SIZE:
            yield batch
            batch, batch_cost = [], 0
    if batch:
        yield batch
