"""Read the symbols that an ELF or PE library imports and exports."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

lazy import pefile

from accelpick.binaries.linking import BinaryFile

# An Elf64_Sym, of which only st_name, st_info and st_shndx are unpacked.
_ELF64_SYMBOL_FORMAT = "IBxH16x"
_STB_GLOBAL = 1
_SHN_UNDEF = 0
# pefile gives this name to an import that has characters which it does not expect.
_INVALID_PE_NAME = b"*invalid*"


@dataclass(frozen=True)
class SymbolTable:
    """The names that a library needs in order to load, and those that it defines."""

    imports: Sequence[bytes] = ()
    exports: Sequence[bytes] = ()


def read_elf_symbols(binary: BinaryFile, name_pattern: bytes = b"") -> SymbolTable:
    """Return the dynamic symbols of `binary` whose names start with a match of `name_pattern`.

    Weak imports are omitted. A 32-bit file has no symbols.
    """
    elf = binary.elf
    section = next((item for item in binary.elf_sections if item["sh_type"] == "SHT_DYNSYM"), None)
    if section is None or elf.elfclass != 64:
        return SymbolTable()
    string_table = elf.get_section(section["sh_link"]).data()
    symbol_format = ("<" if elf.little_endian else ">") + _ELF64_SYMBOL_FORMAT
    pattern = re.compile(name_pattern)
    imports = []
    exports = []
    # pyelftools would take seconds to iterate over the symbols of a large library.
    for offset, symbol_info, section_index in struct.iter_unpack(symbol_format, section.data()):
        if not pattern.match(string_table, offset):
            continue
        name = string_table[offset : string_table.find(b"\0", offset)]
        if section_index != _SHN_UNDEF:
            exports.append(name)
        elif symbol_info >> 4 == _STB_GLOBAL:
            imports.append(name)
    return SymbolTable(imports, exports)


def iter_pe_imports(image: pefile.PE) -> Iterator[tuple[str, bytes]]:
    """Yield each name that `image` imports at load time, after the name of its library."""
    image.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
    for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", ()):
        for symbol in entry.imports:
            if symbol.name and symbol.name != _INVALID_PE_NAME:
                yield entry.dll.decode("latin-1"), symbol.name


def list_pe_exports(image: pefile.PE) -> list[bytes]:
    """Return the names that `image` exports."""
    image.max_symbol_exports = 1 << 20  # The default of 8,192 is a limit for scanning malware.
    image.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_EXPORT"]])
    directory = getattr(image, "DIRECTORY_ENTRY_EXPORT", None)
    if directory is None:
        return []
    return [symbol.name for symbol in directory.symbols if symbol.name]
