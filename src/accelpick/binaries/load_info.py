"""Read what a library needs in order to load and run, apart from the libraries that it links."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from accelpick.binaries.fatbin import CHUNK_SIZE
from accelpick.binaries.linking import (
    ELF_MAGIC,
    PE_MAGIC,
    BinaryFile,
    open_pe_image,
    translate_parser_errors,
)
from accelpick.binaries.symbols import (
    SymbolTable,
    iter_pe_imports,
    list_pe_exports,
    read_elf_symbols,
)
lazy from accelpick.wheel_index.tables.family import SymbolPatterns

_MAX_STRING_LENGTH = 64
# Each starts with a literal, which makes the search fast.
_ELF_LIBRARY_NAME = re.compile(rb"lib[A-Za-z][\w+-]{1,40}\.so(?:\.\d+)+(?=\0)")
_PE_LIBRARY_NAME = re.compile(rb"64_\d+(?:_\d)?\.dll(?=\0)")
_PE_LIBRARY_PREFIX = re.compile(rb"[A-Za-z_]+$")
# An extension obtains NumPy's C API from this attribute of a module, which NumPy 2 has renamed.
_NUMPY_API_ATTRIBUTE = b"_ARRAY_API\0"
_NUMPY_1_PACKAGE = b"numpy.core"
_NUMPY_2_PACKAGE = b"numpy._core"
_PTX_FUNCTION = b"nvrtcGetPTX"
_CUBIN_FUNCTION = b"nvrtcGetCUBIN"
# The type and size of GNU_PROPERTY_X86_ISA_1_NEEDED, and the byte of its value with the levels.
_X86_LEVEL_PROPERTY = re.compile(rb"\x02\x80\x00\xc0\x04\0\0\0(.)", re.DOTALL)
CONSTANT_DATA_SECTIONS = (".rodata", ".lrodata")


@dataclass(frozen=True)
class LoadInfo:
    """What the symbols, the strings and the notes of one library show."""

    # Only the symbols that a framework may define.
    symbols: SymbolTable
    # The versioned file names of libraries in its constant data, which it may load at run time.
    library_names: frozenset[str]
    requires_numpy_1: bool
    emits_ptx: bool
    x86_level: int = 0


def read_load_info(binary: BinaryFile, frameworks: Sequence[SymbolPatterns]) -> LoadInfo | None:
    """Return what the library `binary` needs, or None if it is neither an ELF nor a PE file.

    Raise InvalidBinaryError if it is corrupt.
    """
    magic = binary.magic
    with translate_parser_errors():
        if magic == ELF_MAGIC:
            return _read_elf_load_info(binary, frameworks)
        if magic.startswith(PE_MAGIC):
            return _read_pe_load_info(binary.file, frameworks)
    return None


def list_exported_symbols(file: IO[bytes], framework: SymbolPatterns) -> Sequence[bytes]:
    """Return the names that `file`, which is a library of `framework`, exports to extensions."""
    with translate_parser_errors():
        if file.read(4) == ELF_MAGIC:
            return read_elf_symbols(BinaryFile(file), framework["names"].encode()).exports
        with open_pe_image(file) as image:
            return list_pe_exports(image)


def _read_elf_load_info(binary: BinaryFile, frameworks: Sequence[SymbolPatterns]) -> LoadInfo:
    name_patterns = [_PTX_FUNCTION, _CUBIN_FUNCTION]
    name_patterns += [framework["names"].encode() for framework in frameworks]
    symbols = read_elf_symbols(binary, b"|".join(name_patterns))
    ranges = []
    x86_level = 0
    for section in binary.elf_sections:
        if section.name in CONSTANT_DATA_SECTIONS:
            ranges.append((section["sh_offset"], section["sh_size"]))
        elif section.name == ".note.gnu.property" and binary.elf["e_machine"] == "EM_X86_64":
            x86_level = parse_x86_level(section.data())
    strings = _search_strings(_iter_chunks(binary.file, ranges), is_pe=False)
    return _create_load_info(symbols, symbols.imports, strings, x86_level)


def parse_x86_level(notes: bytes) -> int:
    """Return the x86-64 level, from 1 to 4, that the property `notes` require, or else 0."""
    match = _X86_LEVEL_PROPERTY.search(notes)
    return (ord(match[1]) & 0b1111).bit_length() if match else 0


def has_numpy_1_strings(has_string: Callable[[bytes], bool]) -> bool:
    """Return True if the strings for which `has_string` is true are those of NumPy 1's C API."""
    return (
        has_string(_NUMPY_API_ATTRIBUTE)
        and has_string(_NUMPY_1_PACKAGE)
        and not has_string(_NUMPY_2_PACKAGE)
    )


def _read_pe_load_info(file: IO[bytes], frameworks: Sequence[SymbolPatterns]) -> LoadInfo:
    with open_pe_image(file) as image:
        imports = list(iter_pe_imports(image))
        ranges = [
            (section.PointerToRawData, section.SizeOfRawData)
            for section in image.sections
            if section.Name.rstrip(b"\0") == b".rdata"
        ]
    library_patterns = [framework["dlls"] for framework in frameworks if "dlls" in framework]
    framework_imports = [
        name
        for library, name in imports
        if any(re.fullmatch(pattern, library) for pattern in library_patterns)
    ]
    strings = _search_strings(_iter_chunks(file, ranges), is_pe=True)
    return _create_load_info(SymbolTable(framework_imports), [name for _, name in imports], strings)


def _create_load_info(
    symbols: SymbolTable, imports: Sequence[bytes], strings: set[bytes], x86_level: int = 0
) -> LoadInfo:
    markers = {_NUMPY_API_ATTRIBUTE, _NUMPY_1_PACKAGE, _NUMPY_2_PACKAGE}
    return LoadInfo(
        symbols=symbols,
        library_names=frozenset(name.decode() for name in strings - markers),
        requires_numpy_1=has_numpy_1_strings(strings.__contains__),
        emits_ptx=_PTX_FUNCTION in imports and _CUBIN_FUNCTION not in imports,
        x86_level=x86_level,
    )


def _iter_chunks(file: IO[bytes], ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """Yield the bytes of each offset and size in `ranges`, in chunks that overlap by a string."""
    for start_offset, size in ranges:
        end_offset = start_offset + size
        for offset in range(start_offset, end_offset, CHUNK_SIZE):
            file.seek(offset)
            chunk = file.read(min(CHUNK_SIZE + _MAX_STRING_LENGTH, end_offset - offset))
            if not chunk:
                break
            yield chunk


def _search_strings(chunks: Iterable[bytes], *, is_pe: bool) -> set[bytes]:
    """Return the file names of libraries, and the strings of NumPy's API, that `chunks` have."""
    strings: set[bytes] = set()
    for chunk in chunks:
        for marker in (_NUMPY_API_ATTRIBUTE, _NUMPY_1_PACKAGE, _NUMPY_2_PACKAGE):
            if marker in chunk:
                strings.add(marker)
        if not is_pe:
            strings.update(_ELF_LIBRARY_NAME.findall(chunk))
            continue
        for match in _PE_LIBRARY_NAME.finditer(chunk):
            start = max(0, match.start() - _MAX_STRING_LENGTH)
            if prefix := _PE_LIBRARY_PREFIX.search(chunk, start, match.start()):
                strings.add(prefix[0] + match[0])
    return strings
