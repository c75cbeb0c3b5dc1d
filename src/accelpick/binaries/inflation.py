"""Reading and inflating the members of a ZIP archive, with ISA-L where it is installed."""

from __future__ import annotations

import zipfile
from collections.abc import Generator, Iterator
from functools import partial
from typing import IO
lazy import lzma
lazy from compression import zstd

from accelpick.binaries.errors import CORRUPT_ARCHIVE_ERRORS, InvalidBinaryError
from accelpick.zlib_backend import HAS_ISAL, DecompressionError, zlib

if HAS_ISAL:
    from isal import igzip_lib

_INPUT_CHUNK_SIZE = 512 << 10
_OUTPUT_CHUNK_SIZE = 1 << 20
# zipfile raises RuntimeError for an encrypted member.
_MEMBER_ERRORS = (*CORRUPT_ARCHIVE_ERRORS, DecompressionError, RuntimeError)
_MISMATCH_REASON = "wrong size or CRC-32"


def iter_member_chunks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield the content of `entry`, and then raise InvalidBinaryError if it is damaged."""
    try:
        yield from iter_verified_chunks(archive, entry)
    except _MEMBER_ERRORS as error:
        raise _create_damage_error(entry.filename, error) from None


def iter_verified_chunks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Generator[bytes]:
    """Like `iter_member_chunks`, but raise the errors of zipfile and of `zlib`."""
    size = checksum = 0
    for chunk in _iter_unverified_chunks(archive, entry):
        size += len(chunk)
        if size > entry.file_size:
            break
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
    if (size, checksum) != (entry.file_size, entry.CRC):
        raise zipfile.BadZipFile(_MISMATCH_REASON)


def read_deflated_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Return the content of `entry` as a raw DEFLATE stream, which `inflate_member` verifies."""
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        content = b"".join(iter_member_chunks(archive, entry))
        return zlib.compress(content, zlib.Z_BEST_SPEED, -zlib.MAX_WBITS)
    try:
        with _open_compressed_bytes(archive, entry) as source:
            return source.read()
    except _MEMBER_ERRORS as error:
        raise _create_damage_error(entry.filename, error) from None


def inflate_member(name: str, data: bytes, size: int, checksum: int) -> bytes:
    """Return the inflated `data`. Raise InvalidBinaryError unless it has `size` and `checksum`."""
    try:
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1)
    except _MEMBER_ERRORS as error:
        raise _create_damage_error(name, error) from None
    if (len(content), zlib.crc32(content)) != (size, checksum):
        raise _create_damage_error(name, _MISMATCH_REASON)
    return content


def _iter_unverified_chunks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        with archive.open(entry) as source:
            try:
                yield from iter(partial(source.read, _OUTPUT_CHUNK_SIZE), b"")
            except _get_decompressor_error(entry.compress_type) as error:
                raise zipfile.BadZipFile(error) from None
        return
    with _open_compressed_bytes(archive, entry) as source:
        if HAS_ISAL:
            yield from _inflate_with_isal(source)
        else:
            yield from _inflate_with_zlib(source)


def _get_decompressor_error(compress_type: int) -> type[Exception]:
    """Return the error for damaged data of `compress_type`. A Python may lack the other modules."""
    match compress_type:
        case zipfile.ZIP_BZIP2:
            return OSError
        case zipfile.ZIP_LZMA:
            return lzma.LZMAError
        case zipfile.ZIP_ZSTANDARD:
            return zstd.ZstdError
    return zipfile.BadZipFile


def _inflate_with_isal(source: IO[bytes]) -> Iterator[bytes]:
    # This class allocates its output once, while `decompressobj` copies it as it grows.
    decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    while not decompressor.eof:
        needs_input = decompressor.needs_input
        data = source.read(_INPUT_CHUNK_SIZE) if needs_input else b""
        chunk = decompressor.decompress(data, _OUTPUT_CHUNK_SIZE)
        if needs_input and not (data or chunk):
            return
        yield chunk


def _inflate_with_zlib(source: IO[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    while not decompressor.eof:
        data = decompressor.unconsumed_tail or source.read(_INPUT_CHUNK_SIZE)
        if not data:
            yield decompressor.flush()
            return
        yield decompressor.decompress(data, _OUTPUT_CHUNK_SIZE)


def _open_compressed_bytes(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Open `entry` as if it were a stored member, because zipfile would inflate it with zlib."""
    # A copy of `entry` would take as long as reading a small member. One thread uses each entry.
    original_values = (entry.compress_type, entry.file_size, entry.CRC)
    entry.compress_type = zipfile.ZIP_STORED
    entry.file_size = entry.compress_size
    del entry.CRC
    try:
        return archive.open(entry)
    finally:
        entry.compress_type, entry.file_size, entry.CRC = original_values


def _create_damage_error(name: str, reason: object) -> InvalidBinaryError:
    # zipfile raises an EOFError without a message if the archive ends inside the member.
    return InvalidBinaryError(f"its member {name} is damaged ({str(reason) or 'it is truncated'})")
