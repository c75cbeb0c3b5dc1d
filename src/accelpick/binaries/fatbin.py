"""Find the containers of GPU code in a file: NVIDIA's fatbins, and clang's bundles for AMD.

A container can be in any section of any file format, so it is found by its magic number.
"""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from compression import zstd
from contextlib import suppress
from dataclasses import field
from typing import IO

from accelpick.value_classes import value_class
lazy from accelpick.binaries.errors import InvalidBinaryError

CHUNK_SIZE = 1 << 18

# The magic number, version and header size. The size of the entries follows, in 8 bytes.
FATBIN_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_FATBIN_HEADER_SIZE = 16
# The kind, header size, payload size, minor and major version, architecture and flags of an entry.
_ENTRY_HEADER = struct.Struct("<H2xIQ8xHHI8xQ")
_MAX_ENTRY_HEADER_SIZE = 1 << 16
_PTX_KIND = 1
_SASS_KIND = 2
_ARCH_SPECIFIC_FLAG = 1 << 20
_FAMILY_SPECIFIC_FLAG = 1 << 21

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_BUNDLE_MAGIC = b"CCOB"
# The offset, size and name length of a bundle's entry. The name follows.
_BUNDLE_ENTRY_HEADER = struct.Struct("<QQQ")
_MAX_BUNDLE_ENTRIES = 4096
_MAX_BUNDLE_INDEX_SIZE = 1 << 14
_COMPRESSED_HEADER_SIZE_BY_VERSION = {1: 20, 2: 24, 3: 32}
_ZLIB_METHOD = 0
_ZSTD_METHOD = 1
_GFX_TARGET = re.compile(rb"-gfx(\d[0-9a-f]{2,3}\b|\d\d?(-\d)?-generic)")


@value_class
class Container:
    """The targets of one compiled source file, such as "90a" for sm_90a or "942" for gfx942.

    `cubin_offset` and `cubin_size` locate one of its SASS entries, and do not affect equality.
    """

    sass: frozenset[str] = frozenset()
    ptx: frozenset[str] = frozenset()
    gfx: frozenset[str] = frozenset()
    ptx_isa: tuple[int, ...] = ()
    cubin_offset: int = field(default=0, compare=False)
    cubin_size: int = field(default=0, compare=False)

    @property
    def target_count(self) -> int:
        return len(self.sass) + len(self.ptx) + len(self.gfx)


@value_class
class _ParsedContainer:
    """A container, and the offset at which the search for the next one resumes."""

    container: Container
    end_offset: int


def merge_containers(containers: Iterable[Container]) -> Container:
    """Return a container with every target of `containers`, and their newest PTX version."""
    containers = list(containers)
    return Container(
        sass=frozenset(target for container in containers for target in container.sass),
        ptx=frozenset(target for container in containers for target in container.ptx),
        gfx=frozenset(target for container in containers for target in container.gfx),
        ptx_isa=max((container.ptx_isa for container in containers), default=()),
    )


def iter_containers(file: IO[bytes], file_size: int) -> Iterator[Container]:
    """Yield the containers of `file` that have targets, in order, reading only as far as needed.

    Raise InvalidBinaryError for a container that is corrupt or truncated.
    """
    # Each parser returns None if the magic number occurs there by chance.
    parser_by_magic = {
        FATBIN_MAGIC: _parse_fatbin,
        BUNDLE_MAGIC: _parse_bundle,
        COMPRESSED_BUNDLE_MAGIC: _parse_compressed_bundle,
    }
    chunk_offset = 0
    while chunk_offset < file_size:
        # Chunks overlap by the longest magic number, so that none is split between two.
        chunk = _read_range(file, chunk_offset, CHUNK_SIZE + len(BUNDLE_MAGIC))
        matches = sorted(
            (chunk_offset + index, magic)
            for magic in parser_by_magic
            for index in _iter_magic_indices(chunk, magic)
        )
        resume_offset = chunk_offset
        for offset, magic in matches:
            if offset < resume_offset:  # The match is in the payload of the previous container.
                continue
            if parsed := parser_by_magic[magic](file, offset, file_size):
                resume_offset = parsed.end_offset
                if parsed.container.target_count:
                    yield parsed.container
        chunk_offset = max(chunk_offset + CHUNK_SIZE, resume_offset)


def detect_toolkit_version(file: IO[bytes], container: Container) -> str | None:
    """Return the CUDA version that compiled the SASS of `container`, if its cubin records it."""
    cubin = _read_range(file, container.cubin_offset, min(container.cubin_size, 4 * CHUNK_SIZE))
    with suppress(zstd.ZstdError):  # The cubin is not compressed with zstd.
        cubin = zstd.ZstdDecompressor().decompress(cubin, 16 * CHUNK_SIZE)
    if match := re.search(rb"Cuda compilation tools, release (\d\d\.\d\d?),", cubin):
        return match[1].decode()
    if cubin.startswith(b"\x7fELF"):
        # Before CUDA 13, e_version in the ELF header is the toolkit's version: 124 for 12.4.
        version = int.from_bytes(cubin[20:24], "little")
        if 90 <= version < 130:
            return f"{version // 10}.{version % 10}"
    return None


def _iter_magic_indices(chunk: bytes, magic: bytes) -> Iterator[int]:
    """Yield each index below CHUNK_SIZE at which `magic` occurs in `chunk`."""
    index = chunk.find(magic)
    while 0 <= index < CHUNK_SIZE:
        yield index
        index = chunk.find(magic, index + 1)


def _read_range(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _make_truncation_error(offset: int) -> InvalidBinaryError:
    return InvalidBinaryError(f"is truncated inside the GPU code at byte {offset}")


def _parse_fatbin(file: IO[bytes], start_offset: int, file_size: int) -> _ParsedContainer | None:
    first_entry_offset = start_offset + _FATBIN_HEADER_SIZE
    entries_size = int.from_bytes(_read_range(file, start_offset + len(FATBIN_MAGIC), 8), "little")
    end_offset = first_entry_offset + entries_size
    sass_targets = set()
    ptx_targets = set()
    ptx_isa: tuple[int, ...] = ()
    cubin_offset = cubin_size = 0

    offset = first_entry_offset
    while offset < end_offset:
        header = _read_range(file, offset, _ENTRY_HEADER.size).ljust(_ENTRY_HEADER.size, b"\0")
        kind, header_size, payload_size, minor, major, arch, flags = _ENTRY_HEADER.unpack(header)
        is_valid_entry = (
            kind != 0
            and _ENTRY_HEADER.size <= header_size <= _MAX_ENTRY_HEADER_SIZE
            and 10 <= arch < 1000
        )
        if not is_valid_entry and offset == first_entry_offset:
            return None
        if end_offset > file_size:
            raise _make_truncation_error(start_offset)
        payload_offset = offset + header_size
        offset = payload_offset + payload_size
        if not is_valid_entry or offset > end_offset:
            raise InvalidBinaryError(f"has damaged GPU code at byte {start_offset}")
        if kind == _PTX_KIND:
            ptx_targets.add(_format_cuda_target(arch, flags))
            ptx_isa = max(ptx_isa, (major, minor))
        elif kind == _SASS_KIND:
            sass_targets.add(_format_cuda_target(arch, flags))
            cubin_offset = payload_offset
            cubin_size = payload_size

    container = Container(
        sass=frozenset(sass_targets),
        ptx=frozenset(ptx_targets),
        ptx_isa=ptx_isa,
        cubin_offset=cubin_offset,
        cubin_size=cubin_size,
    )
    return _ParsedContainer(container, end_offset)


def _format_cuda_target(arch: int, flags: int) -> str:
    if flags & _ARCH_SPECIFIC_FLAG:
        return f"{arch}a"
    if flags & _FAMILY_SPECIFIC_FLAG:
        return f"{arch}f"
    return str(arch)


def _parse_bundle(file: IO[bytes], start_offset: int, file_size: int) -> _ParsedContainer | None:
    parsed = _parse_bundle_index(_read_range(file, start_offset, _MAX_BUNDLE_INDEX_SIZE))
    if parsed is None:
        return None
    end_offset = start_offset + parsed.end_offset
    if end_offset > file_size:
        raise _make_truncation_error(start_offset)
    return _ParsedContainer(parsed.container, end_offset)


def _parse_compressed_bundle(
    file: IO[bytes], start_offset: int, file_size: int
) -> _ParsedContainer | None:
    """Parse only the index of a compressed bundle. The search resumes after its header."""
    header = _read_range(file, start_offset + len(COMPRESSED_BUNDLE_MAGIC), 4)
    version, method = struct.unpack("<HH", header.ljust(4, b"\xff"))
    header_size = _COMPRESSED_HEADER_SIZE_BY_VERSION.get(version)
    if header_size is None or method not in (_ZLIB_METHOD, _ZSTD_METHOD):
        return None
    payload_offset = start_offset + header_size
    # The index is in the first block, and a zstd block is at most 128 KiB.
    payload = _read_range(file, payload_offset, 160 << 10)
    decompressor = zstd.ZstdDecompressor() if method == _ZSTD_METHOD else zlib.decompressobj()
    try:
        parsed = _parse_bundle_index(decompressor.decompress(payload, _MAX_BUNDLE_INDEX_SIZE))
    except zlib.error, zstd.ZstdError:
        return None
    return _ParsedContainer(parsed.container, payload_offset) if parsed else None


def _parse_bundle_index(bundle: bytes) -> _ParsedContainer | None:
    """Parse the index at the start of `bundle`. The end offset is relative to that start."""
    offset = len(BUNDLE_MAGIC) + 8
    entry_count = int.from_bytes(bundle[len(BUNDLE_MAGIC) : offset], "little")
    if not bundle.startswith(BUNDLE_MAGIC) or not 0 < entry_count <= _MAX_BUNDLE_ENTRIES:
        return None
    targets = set()
    end_offset = 0
    for _ in range(entry_count):
        name_offset = offset + _BUNDLE_ENTRY_HEADER.size
        if name_offset > len(bundle):
            return None
        code_offset, code_size, name_size = _BUNDLE_ENTRY_HEADER.unpack_from(bundle, offset)
        offset = name_offset + name_size
        if match := _GFX_TARGET.search(bundle[name_offset:offset]):
            targets.add(match[1].decode())
        end_offset = max(end_offset, offset, code_offset + code_size)
    return _ParsedContainer(Container(gfx=frozenset(targets)), end_offset)
