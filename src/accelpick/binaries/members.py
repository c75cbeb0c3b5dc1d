"""Access the files of a wheel or of an installed package through one interface."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
lazy import tempfile
lazy import zipfile

from accelpick.value_classes import value_class
lazy from accelpick.binaries.errors import CORRUPT_ARCHIVE_ERRORS, InvalidBinaryError
lazy from accelpick.binaries.inflation import iter_verified_chunks
lazy from accelpick.zlib_backend import DecompressionError

# Limits against decompression bombs. The largest real wheels unpack to under 10 GB, and no real
# binary has a compression ratio of 30.
MAX_MEMBER_SIZE = 8 << 30
MAX_ARCHIVE_SIZE = 32 << 30
MAX_COMPRESSION_RATIO = 100
RATIO_CHECK_THRESHOLD = (1 << 30) - 1
_MAX_HEADER_OFFSET = 1 << 48
_ENCRYPTED_FLAG = 1


@value_class
class Member:
    """One file of a package. `open` returns a context manager for a seekable binary stream."""

    name: str
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    compressed_size: int = 0  # 0 for a file that is not in an archive.


class _SpooledReader(io.RawIOBase):
    """Makes `chunks` of `size` bytes seekable, by copying them on demand to `temporary_file`."""

    def __init__(
        self, chunks: Iterator[bytes], temporary_file: io.BufferedIOBase, size: int
    ) -> None:
        self._chunks = chunks
        self._temporary_file = temporary_file
        self._size = size
        self._buffered_size = 0
        self._position = 0

    def _fill_buffer(self, end_offset: int) -> None:
        """Copy the chunks to the temporary file at least as far as `end_offset`."""
        # Once all bytes are copied, the iterator is exhausted, so that it verifies its checksum.
        while self._buffered_size < end_offset or self._buffered_size == self._size:
            chunk = next(self._chunks, None)
            if chunk is None:
                return
            self._temporary_file.seek(self._buffered_size)
            self._buffered_size += self._temporary_file.write(chunk)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._fill_buffer(self._position + len(buffer))
        self._temporary_file.seek(min(self._position, self._size))
        size = self._temporary_file.readinto(buffer)
        self._position += size
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._size
        self._position = offset
        return offset

    def fileno(self) -> int:
        """Copy all chunks, and return the temporary file's descriptor, for `mmap`."""
        self._fill_buffer(self._size)
        self._temporary_file.flush()
        return self._temporary_file.fileno()


@contextmanager
def open_member(member: Member) -> Iterator[IO[bytes]]:
    """Open `member`, and prefix its name to any InvalidBinaryError that reading it raises."""
    try:
        with member.open() as file:
            yield file
    except InvalidBinaryError as error:
        raise InvalidBinaryError(f"{member.name} {error}") from None


def open_local_archive(path: Path | IO[bytes]) -> zipfile.ZipFile:
    """Open the wheel at `path`. Raise InvalidBinaryError if it is not a valid ZIP archive."""
    try:
        return zipfile.ZipFile(path)
    except CORRUPT_ARCHIVE_ERRORS as error:
        raise InvalidBinaryError(f"it is truncated, or is not a wheel ({error})") from None


def require_plausible_size(archive: zipfile.ZipFile) -> None:
    """Raise InvalidBinaryError if the files of `archive` exceed MAX_ARCHIVE_SIZE."""
    total_size = sum(entry.file_size for entry in archive.infolist())
    if total_size > MAX_ARCHIVE_SIZE:
        raise InvalidBinaryError(f"it would unpack to {total_size} bytes: too large to read")


def list_archive_members(archive: zipfile.ZipFile) -> list[Member]:
    """Return the files of `archive`. Raise InvalidBinaryError if their total size is too large."""
    require_plausible_size(archive)
    entries = [
        entry for entry in archive.infolist() if entry.filename and not entry.filename.endswith("/")
    ]
    return [
        Member(
            entry.filename,
            entry.file_size,
            partial(_open_archive_member, archive, entry),
            entry.compress_size,
        )
        for entry in entries
    ]


@contextmanager
def _open_archive_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[Any]:
    _validate_archive_entry(entry)
    try:
        with (
            closing(iter_verified_chunks(archive, entry)) as chunks,
            tempfile.TemporaryFile() as temporary_file,
        ):
            # pyelftools reads a few bytes at a time.
            yield io.BufferedReader(_SpooledReader(chunks, temporary_file, entry.file_size), 4096)
    except (*CORRUPT_ARCHIVE_ERRORS, DecompressionError) as error:
        # zipfile raises an EOFError without a message if the archive ends inside the entry.
        reason = str(error) or "it is truncated"
        raise InvalidBinaryError(f"is damaged ({reason})") from None


def _validate_archive_entry(entry: zipfile.ZipInfo) -> None:
    """Raise InvalidBinaryError unless `entry` can be decompressed safely."""
    max_plausible_size = max(RATIO_CHECK_THRESHOLD, MAX_COMPRESSION_RATIO * entry.compress_size)
    if entry.file_size > min(MAX_MEMBER_SIZE, max_plausible_size):
        raise InvalidBinaryError(
            f"would unpack from {entry.compress_size} to {entry.file_size} bytes: too large to read"
        )
    # zipfile decompresses the other methods without a memory limit, and no wheel builder uses them.
    is_supported_method = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if entry.flag_bits & _ENCRYPTED_FLAG or not is_supported_method:
        raise InvalidBinaryError("is encrypted, or packed in a way that wheels are not")
    if not 0 <= entry.header_offset < _MAX_HEADER_OFFSET:
        raise InvalidBinaryError("is damaged (its offset in the archive is invalid)")


def list_directory_members(directory: Path, names: Iterable[str]) -> list[Member]:
    """Return a member for each of `names` that is an existing file, relative to `directory`."""
    paths = {name: directory / name for name in names}
    return [
        Member(name, path.stat().st_size, partial(open_binary_file, path))
        for name, path in paths.items()
        if path.is_file()
    ]


def open_binary_file(path: str | Path) -> IO[bytes]:
    return open(path, "rb")
