"""Scan one compiled file for GPU code and linked libraries, in full or by sampling."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from accelpick.binaries import linking
from accelpick.binaries.fatbin import CHUNK_SIZE, Container, detect_toolkit_version, iter_containers
from accelpick.binaries.load_info import LoadInfo, read_load_info
from accelpick.binaries.members import Member, open_member
lazy from accelpick.wheel_index.tables.family import SymbolPatterns

SAMPLING_BYTE_LIMIT = 24 << 20  # Past this many compressed bytes, one sample is enough.
FULL_SCAN_SIZE_LIMIT = 2 << 20  # A file of at most this compressed size is never sampled.
_MIN_MULTI_ARCH_TARGETS = 3
_TARGET_LIST_STRING = re.compile(
    rb"\0((?:sm|compute)_\d{2,3}[af]?(?: (?:sm|compute)_\d{2,3}[af]?)+)\0"
)
_MAX_TARGET_LIST_LENGTH = 1024


@dataclass(frozen=True)
class FileScan:
    """The result of scanning the file `name`."""

    name: str
    container_counts: Counter[Container] = field(default_factory=Counter)
    link_info: linking.LinkInfo = field(default_factory=linking.LinkInfo)
    toolkit_version: str | None = None
    is_complete: bool = True  # False if only a part of the file was read.
    load_info: LoadInfo | None = None

    @property
    def has_gpu_code(self) -> bool:
        return bool(self.container_counts)


def is_multi_arch(container: Container) -> bool:
    """Return False if `container` has so few targets that its kernels are for one generation."""
    return container.target_count >= _MIN_MULTI_ARCH_TARGETS


def scan_member(
    member: Member,
    sample_count: int = 0,
    frameworks: Sequence[SymbolPatterns] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> FileScan:
    """Scan `member`. If it is large, stop after `sample_count` multi-arch containers, unless 0.

    With `frameworks`, a scan that does not stop has `load_info`. `on_progress` receives the offset
    of each container.
    """
    compressed_size = member.compressed_size or member.size
    is_sampled = sample_count != 0 and compressed_size > FULL_SCAN_SIZE_LIMIT
    container_counts: Counter[Container] = Counter()
    toolkit_version = None
    multi_arch_count = 0
    with open_member(member) as file:
        for container in iter_containers(file, member.size):
            if not container_counts:
                toolkit_version = detect_toolkit_version(file, container)
            container_counts[container] += 1
            if on_progress:
                on_progress(container.cubin_offset)
            if is_multi_arch(container):
                multi_arch_count += 1
            compressed_offset = container.cubin_offset * compressed_size // member.size
            required_count = 1 if compressed_offset > SAMPLING_BYTE_LIMIT else sample_count
            if is_sampled and multi_arch_count >= required_count:
                # Search only the bytes that have been read already.
                prefix_size = min(linking.PREFIX_SCAN_SIZE, file.tell())
                link_info = linking.scan_prefix_link_info(file, prefix_size)
                return FileScan(
                    member.name, container_counts, link_info, toolkit_version, is_complete=False
                )
        binary = linking.BinaryFile(file)
        link_info = linking.read_link_info(binary, member.size, has_gpu_code=bool(container_counts))
        load_info = None if frameworks is None else read_load_info(binary, frameworks)
        binary.release_headers()
    return FileScan(member.name, container_counts, link_info, toolkit_version, load_info=load_info)


def scan_member_prefix(member: Member) -> FileScan:
    """Scan a small `member` in full, and only the start of a large one, for its libraries."""
    if member.size <= linking.PREFIX_SCAN_SIZE:
        return scan_member(member)
    with open_member(member) as file:
        link_info = linking.scan_prefix_link_info(file)
    return FileScan(member.name, link_info=link_info, is_complete=False)


def scan_target_list(member: Member) -> FileScan | None:
    """Return the targets that `member` lists in a string such as "sm_80 compute_90", or None.

    Some libraries embed that string for their own error messages.
    """
    with open_member(member) as file:
        for offset in range(0, member.size, CHUNK_SIZE):
            file.seek(offset)
            if match := _TARGET_LIST_STRING.search(file.read(CHUNK_SIZE + _MAX_TARGET_LIST_LENGTH)):
                container = _parse_target_list(match[1].decode())
                return FileScan(member.name, Counter([container]), is_complete=False)
    return None


def _parse_target_list(target_list: str) -> Container:
    return Container(
        sass=frozenset(re.findall(r"sm_(\w+)", target_list)),
        ptx=frozenset(re.findall(r"compute_(\w+)", target_list)),
    )
