"""The files of a wheel, which is either an archive or unpacked.

An unpacked wheel is a directory with the wheel's file name. Its manifest is beside it, and so is
a pack file, which has the small members that environments do not share.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple, Protocol
lazy import tempfile

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.inflation import inflate_member, iter_member_chunks
from accelpick.binaries.members import (
    Member,
    list_archive_members,
    open_binary_file,
    open_local_archive,
)
from accelpick.long_paths import join_member_path

MANIFEST_FILENAME = "manifest.json"
PACK_FILENAME = "pack"
# An edit through a link would change other environments, and people edit source files, settings
# and CA bundles in place. So only compiled code, headers and large files are shared.
MIN_SHARED_SIZE = 512 << 10
_SHARED_NAME_PATTERN = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd|a|lib|h|hpp|cuh)$")
_CHUNK_SIZE = 1 << 20


class WheelContents(Protocol):
    """Read access to the files of a wheel."""

    def list_names(self) -> list[str]: ...

    def read_file(self, name: str) -> bytes: ...

    def list_members(self) -> list[Member]: ...

    def get_directory_digest(self) -> str:
        """Return a digest of the names and checksums in the archive's central directory."""


class ArchivedWheel:
    """The `WheelContents` of an open `archive`."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def list_names(self) -> list[str]:
        return self._archive.namelist()

    def read_file(self, name: str) -> bytes:
        return b"".join(iter_member_chunks(self._archive, self._archive.getinfo(name)))

    def list_members(self) -> list[Member]:
        return list_archive_members(self._archive)

    def get_directory_digest(self) -> str:
        text = repr([(entry.filename, entry.CRC) for entry in self._archive.infolist()])
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


class FileState(NamedTuple):
    """A file of an unpacked wheel, as it was written."""

    size: int
    compressed_size: int
    checksum: int
    mtime_ns: int


class PackedMember(NamedTuple):
    """A member whose DEFLATE stream is at `offset` in the pack file."""

    size: int
    compressed_size: int
    checksum: int
    offset: int


def is_shared_member(name: str, size: int) -> bool:
    """Return True if environments may share the member `name` of `size` bytes by hard links."""
    if size >= MIN_SHARED_SIZE:
        return not name.endswith(".py")
    return bool(_SHARED_NAME_PATTERN.search(name))


class UnpackedWheel:
    """The `WheelContents` of the directory `path`. Raise InvalidBinaryError without a manifest."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pack_path = path.with_name(PACK_FILENAME)
        try:
            manifest = json.loads(path.with_name(MANIFEST_FILENAME).read_bytes())
            self._directory_digest: str = manifest["directory"]
            self._files: dict[str, list[int]] = dict(manifest["files"])  # Each is a `FileState`.
            self._pack_state: list[int] = manifest["pack"]
            self._packed: dict[str, list[int]] = dict(manifest["packed"])  # Of `PackedMember`.
            self._executable_names = set(manifest["executable"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InvalidBinaryError(f"its manifest is unreadable ({error})") from None

    def list_names(self) -> list[str]:
        return [*self._files, *self._packed]

    def read_file(self, name: str) -> bytes:
        if name in self._files:
            return (self.path / name).read_bytes()
        with self.open_pack() as pack:
            return self.read_packed_member(name, pack)

    def is_packed(self, name: str) -> bool:
        return name in self._packed

    def is_executable(self, name: str) -> bool:
        """Return the mode in the archive. That of a file can be changed through a hard link."""
        return name in self._executable_names

    def open_pack(self) -> BinaryIO:
        return self._pack_path.open("rb")

    def read_packed_member(self, name: str, pack: BinaryIO) -> bytes:
        size, compressed_size, checksum, offset = self._packed[name]
        pack.seek(offset)
        try:
            return inflate_member(name, pack.read(compressed_size), size, checksum)
        except InvalidBinaryError:
            if compute_file_checksum(self._pack_path) == FileState(*self._pack_state).checksum:
                raise
        with suppress(OSError):  # With another time, `is_intact` compares the checksum.
            os.utime(self._pack_path, (0, 0))
        raise InvalidBinaryError(f"its cached copy of {name} is damaged; run the command again")

    def get_file_path(self, name: str) -> str:
        """Return the path of the member `name`, which must not be packed."""
        return join_member_path(self.path, name)

    def list_members(self) -> list[Member]:
        return [
            Member(name, size, partial(self.open_member, name), compressed_size)
            for name, (size, compressed_size, *_) in (self._files | self._packed).items()
        ]

    def get_directory_digest(self) -> str:
        return self._directory_digest

    def is_intact(self) -> bool:
        """Return False if a file was deleted, or edited here or through a hard link."""
        try:
            return _has_state(self._pack_path, self._pack_state) and all(
                _has_state(self.get_file_path(name), state) for name, state in self._files.items()
            )
        except OSError, ValueError, TypeError:
            return False

    def open_member(self, name: str) -> IO[bytes]:
        if name in self._files:
            return open_binary_file(self.get_file_path(name))
        content = self.read_file(name)
        file = tempfile.TemporaryFile()  # noqa: SIM115 - A scan maps it into memory, and closes it.
        file.write(content)
        file.seek(0)
        return file


def _has_state(path: str | Path, state: list[int]) -> bool:
    size, _, checksum, mtime_ns = state
    status = os.stat(path)
    if status.st_size != size:
        return False
    return status.st_mtime_ns == mtime_ns or compute_file_checksum(path) == checksum


def compute_file_checksum(path: str | Path) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_SIZE):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


@contextmanager
def open_wheel(path: Path) -> Iterator[WheelContents]:
    """Yield the files of the archive or unpacked wheel at `path`, or raise InvalidBinaryError."""
    if path.is_dir():
        yield UnpackedWheel(path)
    else:
        with open_local_archive(path) as archive:
            yield ArchivedWheel(archive)
