"""Read what the dynamic loader uses from an ELF file on disk.

An environment has thousands of libraries, for each of which pyelftools would take milliseconds.
"""

from __future__ import annotations

import mmap
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.linking import (
    ELF_MAGIC,
    MAX_EMPTY_SECTION_SIZE,
    BinaryFile,
    translate_parser_errors,
)
from accelpick.binaries.load_info import (
    CONSTANT_DATA_SECTIONS,
    has_numpy_1_strings,
    parse_x86_level,
)
from accelpick.binaries.symbols import SymbolTable, read_elf_symbols

_ELF_CLASS_64 = 2
_BIG_ENDIAN = 2
_SHT_DYNAMIC = 6
_SHT_GNU_VERDEF = 0x6FFFFFFD
_SHT_GNU_VERNEED = 0x6FFFFFFE
_DT_NULL = 0
_DT_NEEDED = 1
_DT_SONAME = 14
_DT_RPATH = 15
_DT_RUNPATH = 29
_VER_FLG_WEAK = 2
_GPU_CODE_SECTIONS = (".nv_fatbin", ".hip_fatbin")
_READ_ERRORS = (OSError, ValueError, OverflowError, IndexError, struct.error)


class ElfTarget(NamedTuple):
    """The header fields in which a library must agree with the process that loads it."""

    elf_class: int
    byte_order: int
    machine: int


class _Section(NamedTuple):
    name_offset: int
    kind: int
    offset: int
    size: int
    link: int
    entry_count: int


@dataclass(frozen=True, eq=False)
class ElfLibrary:
    """The ELF file at `path`. A file without a dynamic section needs and defines nothing."""

    path: str
    target: ElfTarget | None = None  # None if the file is unreadable.
    soname: str | None = None
    needed_libraries: Sequence[str] = ()
    rpath: Sequence[str] = ()  # Empty if the library has a RUNPATH, which disables its RPATH.
    runpath: Sequence[str] | None = None
    # The symbol versions that it needs, by the name of the library that must define them.
    required_versions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    defined_versions: frozenset[str] = frozenset()
    x86_level: int = 0
    has_gpu_code: bool = False
    size: int = 0
    # The start and end offsets of its constant data, and of the names of its dynamic symbols.
    constant_ranges: Sequence[tuple[int, int]] = ()
    string_table_range: tuple[int, int] = (0, 0)

    @cached_property
    def requires_numpy_1(self) -> bool:
        """This is True if the library uses the C API of NumPy 1, and knows no later one."""
        return has_numpy_1_strings(lambda text: self._contains(text, self.constant_ranges))

    def has_symbol(self, name: str) -> bool:
        """Return True if the library defines or imports the dynamic symbol `name`."""
        return self._contains(f"{name}\0".encode(errors="replace"), [self.string_table_range])

    def read_symbols(self, name_pattern: str) -> SymbolTable:
        """Return the dynamic symbols that match `name_pattern`, or none if they are unreadable."""
        try:
            with open(self.path, "rb") as file, translate_parser_errors():
                return read_elf_symbols(BinaryFile(file), name_pattern.encode())
        except OSError, InvalidBinaryError:
            return SymbolTable()

    def _contains(self, text: bytes, ranges: Sequence[tuple[int, int]]) -> bool:
        try:
            with _map_file(self.path) as content:
                return any(content.find(text, start, end) >= 0 for start, end in ranges)
        except _READ_ERRORS:
            return False


def read_elf_library(path: str) -> ElfLibrary:
    """Return the library at `path`, which has no `target` if it is unreadable or not ELF."""
    try:
        with _map_file(path) as content:
            if sys.platform == "linux":
                # Readahead would fetch megabytes of code around each header.
                content.madvise(mmap.MADV_RANDOM)
            if content[:4] == ELF_MAGIC:
                return _ElfParser(content).parse_library(path)
    except _READ_ERRORS:
        pass
    return ElfLibrary(path)


@contextmanager
def _map_file(path: str) -> Iterator[mmap.mmap]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


class _ElfParser:
    """This class reads the sections of the ELF file `content`."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content = content
        self._is_64_bit = content[4] == _ELF_CLASS_64
        self._byte_order = ">" if content[5] == _BIG_ENDIAN else "<"
        header_format = "18xH20xQ10xHHH" if self._is_64_bit else "18xH12xI10xHHH"
        machine, table_offset, entry_size, count, self._names_index = self._unpack(header_format, 0)
        self._target = ElfTarget(content[4], content[5], machine)
        section_format = "II16xQQII" if self._is_64_bit else "II8xIIII"
        self._sections = [
            _Section(*self._unpack(section_format, table_offset + index * entry_size))
            for index in range(count)
        ]

    def parse_library(self, path: str) -> ElfLibrary:
        """Return the description of the file, whose path is `path`."""
        by_kind = {section.kind: section for section in self._sections}
        dynamic_section = by_kind.get(_SHT_DYNAMIC)
        if not dynamic_section:
            return ElfLibrary(path, self._target)
        by_name = {
            self._read_string(self._names_index, section.name_offset): section
            for section in self._sections
        }
        strings = self._read_dynamic_strings(dynamic_section)
        runpath = ":".join(strings[_DT_RUNPATH]).split(":") if strings[_DT_RUNPATH] else None
        return ElfLibrary(
            path,
            self._target,
            soname=next(iter(strings[_DT_SONAME]), None),
            needed_libraries=strings[_DT_NEEDED],
            rpath=() if runpath else ":".join(strings[_DT_RPATH]).split(":"),
            runpath=runpath,
            required_versions=dict(self._iter_required_versions(by_kind.get(_SHT_GNU_VERNEED))),
            defined_versions=frozenset(self._iter_defined_versions(by_kind.get(_SHT_GNU_VERDEF))),
            x86_level=self._read_x86_level(by_name.get(".note.gnu.property")),
            has_gpu_code=any(
                by_name[name].size > MAX_EMPTY_SECTION_SIZE
                for name in by_name.keys() & _GPU_CODE_SECTIONS
            ),
            size=len(self._content),
            constant_ranges=[
                _get_range(by_name[name]) for name in by_name.keys() & CONSTANT_DATA_SECTIONS
            ],
            string_table_range=_get_range(self._sections[dynamic_section.link]),
        )

    def _unpack(self, field_format: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(self._byte_order + field_format, self._content, offset)

    def _read_string(self, table_index: int, offset: int) -> str:
        table_start, table_end = _get_range(self._sections[table_index])
        start = table_start + offset
        end = self._content.find(b"\0", start, table_end)
        if end < 0:
            raise ValueError(f"the string at offset {offset} is outside its table")
        return self._content[start:end].decode(errors="surrogateescape")

    def _read_dynamic_strings(self, section: _Section) -> dict[int, list[str]]:
        """Return the values of the tags in `section` that name libraries or directories."""
        strings: dict[int, list[str]] = {
            tag: [] for tag in (_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH)
        }
        entry_format = "qQ" if self._is_64_bit else "iI"
        for offset in range(*_get_range(section), struct.calcsize(entry_format)):
            tag, value = self._unpack(entry_format, offset)
            if tag == _DT_NULL:
                break
            if tag in strings:
                strings[tag].append(self._read_string(section.link, value))
        return strings

    def _iter_linked_entries(
        self, entry_format: str, offset: int, count: int
    ) -> Iterator[tuple[int, Sequence[int]]]:
        """Yield the offset and fields of each entry, whose last field is the offset to the next."""
        for _ in range(count):
            *fields, next_offset = self._unpack(entry_format, offset)
            yield offset, fields
            if not next_offset:
                return
            offset += next_offset

    def _iter_required_versions(self, section: _Section | None) -> Iterator[tuple[str, list[str]]]:
        if not section:
            return
        entries = self._iter_linked_entries("2xHIII", section.offset, section.entry_count)
        for offset, (version_count, library_name, versions_offset) in entries:
            versions = self._iter_linked_entries("4xH2xII", offset + versions_offset, version_count)
            names = [
                self._read_string(section.link, name)
                for _, (flags, name) in versions
                if not flags & _VER_FLG_WEAK
            ]
            yield self._read_string(section.link, library_name), names

    def _iter_defined_versions(self, section: _Section | None) -> Iterator[str]:
        if not section:
            return
        entries = self._iter_linked_entries("12xII", section.offset, section.entry_count)
        for offset, (names_offset,) in entries:
            (name,) = self._unpack("I", offset + names_offset)
            yield self._read_string(section.link, name)

    def _read_x86_level(self, section: _Section | None) -> int:
        return parse_x86_level(self._content[slice(*_get_range(section))]) if section else 0


def _get_range(section: _Section) -> tuple[int, int]:
    return section.offset, section.offset + section.size
