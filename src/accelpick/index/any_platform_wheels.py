"""The libraries in a wheel whose tag is for any platform, such as py3-none-any.

Its tag does not show whether it has libraries, and those that it has may be for several platforms.
"""

from __future__ import annotations

from collections.abc import Iterable

lazy from accelpick.binaries.linking import ELF_MAGIC, PE_MAGIC
lazy from accelpick.binaries.members import Member, open_member
lazy from accelpick.binaries.scanner import LIBRARY_FILENAME

_HEADER_SIZE = 4096
_LINUX_OS_ABIS = (b"\0", b"\3")  # ELFOSABI_NONE and ELFOSABI_GNU.
# By the `e_machine` of an ELF file, and by the `Machine` of a PE file.
_ELF_PLATFORMS = {62: "linux-x86_64", 183: "linux-aarch64", 21: "linux-ppc64le"}
_PE_PLATFORMS = {0x8664: "windows-x86_64", 0xAA64: "windows-aarch64"}


def is_any_platform_tag(tag: str) -> bool:
    return tag.endswith("-any")


def has_library_filename(paths: Iterable[str]) -> bool:
    """Return True if any of `paths` is named like a shared library."""
    # The substrings are faster to test, and spare most pure wheels the import of the scanner.
    return any(
        LIBRARY_FILENAME.search(path)
        for path in map(str.lower, paths)
        if ".so" in path or path.endswith((".dll", ".pyd"))
    )


def filter_platform_members(members: Iterable[Member], platform: str) -> list[Member]:
    """Return `members` without the libraries that `platform`, an OS-ARCH, cannot load."""
    return [
        member
        for member in members
        if not LIBRARY_FILENAME.search(member.name) or _read_platform(member) == platform
    ]


def _read_platform(member: Member) -> str | None:
    with open_member(member) as file:
        header = file.read(_HEADER_SIZE)
    if header.startswith(ELF_MAGIC) and header[7:8] in _LINUX_OS_ABIS:
        return _ELF_PLATFORMS.get(int.from_bytes(header[18:20], "little"))
    if header.startswith(PE_MAGIC):
        offset = int.from_bytes(header[60:64], "little") + len(b"PE\0\0")
        return _PE_PLATFORMS.get(int.from_bytes(header[offset : offset + 2], "little"))
    return None
