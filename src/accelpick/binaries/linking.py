"""Read the shared libraries and the glibc version that an ELF or PE file is linked against."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

lazy import pefile
lazy from elftools.common.utils import struct_parse
lazy from elftools.elf.dynamic import DynamicSection
lazy from elftools.elf.elffile import ELFFile
lazy from elftools.elf.gnuversions import GNUVerNeedSection
lazy from elftools.elf.sections import Section, StringTableSection

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.errors import AccelpickError
from accelpick.strings import parse_version_tuple

ELF_MAGIC = b"\x7fELF"
PE_MAGIC = b"MZ"
_OTHER_BINARY_MAGICS = (
    b"\xcf\xfa\xed\xfe",  # Mach-O.
    b"\xca\xfe\xba\xbe",  # Universal Mach-O.
    b"!<ar",  # A static library.
)
PREFIX_SCAN_SIZE = 12 << 20
MAX_EMPTY_SECTION_SIZE = 64  # Any fatbin section that contains code is larger.
_MAX_VERSION_REQUIREMENTS = 1000
_PARSED_SECTION_TYPES = ("SHT_DYNAMIC", "SHT_GNU_verneed")
_PE_IMPORT_DIRECTORIES = ("IMPORT", "DELAY_IMPORT")


@dataclass(frozen=True)
class LinkInfo:
    """The libraries that a file needs, and the newest symbol versions that it uses."""

    libraries: frozenset[str] = frozenset()
    glibc: tuple[int, ...] = ()
    libstdcxx: tuple[int, ...] = ()
    is_compiled: bool = True  # False for a file of no known binary format.


class BinaryFile:
    """The stream `file`, whose headers are parsed on first use, and only once."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def release_headers(self) -> None:
        """Free the parsed headers now. pyelftools keeps 100 kB in reference cycles for a file."""
        cached_values = vars(self)
        cached_values.pop("elf_sections", None)
        if elf := cached_values.pop("elf", None):
            vars(elf.structs).clear()
            vars(elf).clear()

    @cached_property
    def magic(self) -> bytes:
        self.file.seek(0)
        return self.file.read(4)

    @cached_property
    def elf(self) -> ELFFile:
        return ELFFile(self.file)

    @cached_property
    def elf_sections(self) -> list[Section]:
        """The sections of `elf`. Only those of `_PARSED_SECTION_TYPES` have a specific class."""
        elf = self.elf
        headers = _parse_table(
            elf, elf.structs.Elf_Shdr, elf["e_shoff"], elf["e_shentsize"], elf.num_sections()
        )
        if not headers:
            return []
        names = StringTableSection(headers[elf.get_shstrndx()], "", elf)
        sections = []
        for number, header in enumerate(headers):
            if header["sh_type"] in _PARSED_SECTION_TYPES:
                sections.append(elf.get_section(number))
            else:
                sections.append(Section(header, names.get_string(header["sh_name"]), elf))
        return sections


def _parse_table(elf: ELFFile, entry: Any, offset: int, entry_size: int, count: int) -> list[Any]:
    """Return `count` headers of the structure `entry`, which start at `offset`.

    The iterators of pyelftools also parse what each header refers to, which is much slower.
    """
    if count and entry_size < entry.sizeof():
        raise InvalidBinaryError(f"is damaged (its table entries have {entry_size} bytes)")
    return [struct_parse(entry, elf.stream, offset + index * entry_size) for index in range(count)]


def read_link_info(binary: BinaryFile, file_size: int, *, has_gpu_code: bool) -> LinkInfo:
    """Return the link information of `binary`, which may be read to its end.

    Raise InvalidBinaryError if it is corrupt. That includes a file with a fatbin section in
    which no code was found, as `has_gpu_code` states.
    """
    magic = binary.magic
    with translate_parser_errors():
        if magic == ELF_MAGIC:
            return _read_elf_link_info(binary, file_size, has_gpu_code)
        if magic.startswith(PE_MAGIC):
            return _read_pe_link_info(binary.file, file_size, has_gpu_code)
    return LinkInfo(is_compiled=magic in _OTHER_BINARY_MAGICS)


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    """Raise InvalidBinaryError for an exception of pyelftools or pefile, which can raise any."""
    try:
        yield
    except InvalidBinaryError, AccelpickError:
        raise
    except Exception as error:
        raise InvalidBinaryError(f"is damaged or truncated ({str(error)[:100]})") from None


@contextmanager
def open_pe_image(file: IO[bytes]) -> Iterator[pefile.PE]:
    """Yield the PE `file`, with only its headers parsed."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield pefile.PE(data=content, fast_load=True)


def scan_prefix_link_info(file: IO[bytes], prefix_size: int = PREFIX_SCAN_SIZE) -> LinkInfo:
    """Estimate the link information of an ELF `file` from the strings in its first bytes.

    This avoids reading the dynamic section, which is near the end of the file.
    """
    file.seek(0)
    prefix = file.read(prefix_size)
    libraries = re.findall(rb"\0(lib[\w+-]{1,60}\.so(?:\.\d+)+)(?=\0)", prefix)
    symbol_versions = re.findall(rb"\0(GLIBC(?:XX)?_[\d.]+)(?=\0)", prefix)
    return build_link_info(map(bytes.decode, libraries), map(bytes.decode, symbol_versions))


def build_link_info(libraries: Iterable[str], symbol_versions: Iterable[str] = ()) -> LinkInfo:
    """Return the link information of a file that needs `libraries` and `symbol_versions`."""
    names = list(symbol_versions)
    return LinkInfo(
        frozenset(libraries),
        glibc=_find_newest_version(r"GLIBC_(\d{1,3}\.\d{1,3})[.\d]*", names),
        libstdcxx=_find_newest_version(r"GLIBCXX_(\d\.\d\.\d{1,3})", names),
    )


def _find_newest_version(pattern: str, names: Iterable[str]) -> tuple[int, ...]:
    """Return the newest version that the group of `pattern` matches in any of `names`."""
    matches = (re.fullmatch(pattern, name) for name in names)
    return max((parse_version_tuple(match[1]) for match in matches if match), default=())


def _validate_fatbin_section(section_size: int, has_gpu_code: bool) -> None:
    """Raise InvalidBinaryError if a fatbin section is not empty, but no GPU code was found."""
    if section_size > MAX_EMPTY_SECTION_SIZE and not has_gpu_code:
        raise InvalidBinaryError(
            "has a section of GPU code that is damaged, or in a form that is not known"
        )


def _read_elf_link_info(binary: BinaryFile, file_size: int, has_gpu_code: bool) -> LinkInfo:
    elf = binary.elf
    expected_size = elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"]
    for segment in _parse_table(
        elf, elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phentsize"], elf.num_segments()
    ):
        if segment["p_type"] == "PT_LOAD":
            expected_size = max(expected_size, segment["p_offset"] + segment["p_filesz"])
    if expected_size > file_size:
        raise InvalidBinaryError(f"is truncated: it has {file_size} of its {expected_size} bytes")

    libraries = []
    symbol_versions = []
    for section in binary.elf_sections:
        if section.name == ".nv_fatbin":
            _validate_fatbin_section(section["sh_size"], has_gpu_code)
        if isinstance(section, DynamicSection):
            libraries += [tag.needed for tag in section.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]
        elif isinstance(section, GNUVerNeedSection):
            if section.num_versions() > _MAX_VERSION_REQUIREMENTS:
                raise InvalidBinaryError("has a damaged table of symbol versions")
            for _, versions in section.iter_versions():
                symbol_versions += [version.name for version in versions]
    return build_link_info(libraries, symbol_versions)


def _read_pe_link_info(file: IO[bytes], file_size: int, has_gpu_code: bool) -> LinkInfo:
    with open_pe_image(file) as image:
        for section in image.sections:
            if section.PointerToRawData + section.SizeOfRawData > file_size:
                raise InvalidBinaryError("is truncated")
        for section in image.sections:
            if section.Name == b".nv_fatb":  # PE truncates section names to 8 bytes.
                _validate_fatbin_section(section.Misc_VirtualSize, has_gpu_code)

        directory_indices = [
            pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"]
            for name in _PE_IMPORT_DIRECTORIES
        ]
        image.parse_data_directories(directory_indices, import_dllnames_only=True)
        return build_link_info(
            entry.dll.decode("latin-1")
            for name in _PE_IMPORT_DIRECTORIES
            for entry in getattr(image, f"DIRECTORY_ENTRY_{name}", ())
        )
