"""Determine everything that the libraries of a package require, as a `WheelScan`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from accelpick.binaries.alternatives import CPU_SPECIFIC_FILENAME, group_alternatives
from accelpick.binaries.file_scan import FileScan, scan_member
from accelpick.binaries.load_info import list_exported_symbols
from accelpick.binaries.members import Member, open_member
from accelpick.binaries.scanner import LIBRARY_FILENAME, ScanOptions, filter_members
from accelpick.binaries.summary import (
    PackageSummarizer,
    format_version_tuple,
)
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.symbols import SymbolSet, encode_symbols, hash_symbols
from accelpick.models.wheel_scan import SymbolAlternatives, WheelScan
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.wheel_index.tables.family import SymbolPatterns

type Groups = Sequence[Sequence[FileScan]]

# The libraries of the C and C++ runtimes, of Windows and of Python, which every target has.
_BASE_LIBRARY = re.compile(
    r"lib(c|m|mvec|dl|rt|util|pthread|resolv|gcc_s|stdc\+\+|python[\d.t]*)\.so[.\d]*|ld(64|-.*)\.so.*"
    r"|libc\.musl.*|(api|ext)-ms-.*|python\d+t?\.dll|vcruntime.*|[a-z]+32\.dll|ntdll\.dll",
    re.IGNORECASE,
)


def scan_package(
    members: Sequence[Member],
    project_name: str,
    wheel_index: WheelIndex,
    on_progress: Callable[[float], None] | None = None,
) -> WheelScan:
    """Scan the package that consists of `members`. Raise InvalidBinaryError if one is corrupt.

    `on_progress` receives the fraction of the bytes that has been read.
    """
    project = wheel_index.projects.get(project_name)
    rule_table: Mapping[str, Any] = (project and project.scan_rule) or {}
    libraries = _select_libraries(members, ScanOptions.from_table(rule_table))
    frameworks = wheel_index.symbol_patterns
    scans = _scan_libraries(libraries, list(frameworks.values()), on_progress)
    summarizer = PackageSummarizer.create(scans, project_name, {}, wheel_index)
    groups = group_alternatives(scans)
    bundled_names = {member.name.rpartition("/")[2].lower() for member in members}
    linked = _find_required_names(groups, bundled_names, lambda scan: scan.link_info.libraries)
    own_groups = [group for group in groups if not _is_vendor_file(group[0], summarizer)]
    named = _find_required_names(own_groups, bundled_names, _get_named_libraries)
    named |= _find_incomplete_copies(scans, summarizer)
    named -= linked
    if any(len(set(_list_cuda_majors(group, summarizer)) - {0}) > 1 for group in groups):
        # It follows the CUDA major of its environment, which therefore has the vendor's libraries.
        linked = {name for name in linked if not summarizer.is_vendor_library(name)}
        named = set()
    framework = _find_linked_framework(scans, frameworks)
    x86_level = _find_required_version(groups, _get_x86_level)
    return WheelScan(
        gpu_code=_summarize_gpu_code(own_groups, summarizer),
        linked_libraries=tuple(sorted(n for n in linked if not _BASE_LIBRARY.fullmatch(n))),
        dlopened_libraries=tuple(sorted(filter(summarizer.is_vendor_library, named))),
        framework=framework,
        framework_symbols=_list_imports(groups, frameworks[framework]) if framework else (),
        glibc=format_version_tuple(_find_required_version(groups, lambda s: s.link_info.glibc)),
        libstdcxx=format_version_tuple(
            _find_required_version(groups, lambda scan: scan.link_info.libstdcxx)
        ),
        cpu=f"x86_64_v{x86_level[0]}" if x86_level > (1,) else None,
        requires_numpy_1=any(
            all(scan.load_info and scan.load_info.requires_numpy_1 for scan in group)
            for group in groups
        ),
        emits_ptx=any(scan.load_info and scan.load_info.emits_ptx for scan in scans),
    )


def scan_framework_exports(members: Sequence[Member], patterns: SymbolPatterns) -> SymbolSet:
    """Return the symbols that the framework with the files `members` exports to extensions."""
    names: list[bytes] = []
    for member in members:
        if member.size and _is_framework_library(member.name.rpartition("/")[2], patterns):
            with open_member(member) as file:
                names += list_exported_symbols(file, patterns)
    return hash_symbols(names)


def _select_libraries(members: Sequence[Member], options: ScanOptions) -> list[tuple[Member, int]]:
    """Return the libraries to scan, each with its sample count, which is 0 for a full scan."""
    ignored = {member.name for member in filter_members(members, *options.ignored_globs)}
    libraries = [
        member
        for member in members
        if member.size and LIBRARY_FILENAME.search(member.name) and member.name not in ignored
    ]
    core_libraries = filter_members(libraries, *options.core_globs)
    if not core_libraries:
        return [(member, 0) for member in libraries]
    other_libraries = filter_members(libraries, *options.link_only_globs)
    return [
        *((member, options.sample_count) for member in core_libraries),
        *((member, 0) for member in other_libraries if member not in core_libraries),
    ]


def _scan_libraries(
    libraries: Sequence[tuple[Member, int]],
    frameworks: Sequence[SymbolPatterns],
    on_progress: Callable[[float], None] | None,
) -> list[FileScan]:
    total_size = sum(member.size for member, _ in libraries)
    scanned_size = 0

    def report_offset(offset: int) -> None:
        if on_progress:
            on_progress((scanned_size + offset) / total_size)

    scans = []
    for member, sample_count in libraries:
        scans.append(scan_member(member, sample_count, frameworks, report_offset))
        report_offset(member.size)
        scanned_size += member.size
    return scans


def _is_vendor_file(scan: FileScan, summarizer: PackageSummarizer) -> bool:
    """Return True if `scan` is of a vendor's library that a repair tool has copied in."""
    directory, _, filename = scan.name.rpartition("/")
    return directory.endswith(".libs") and summarizer.is_vendor_library(filename)


def _find_incomplete_copies(scans: Sequence[FileScan], summarizer: PackageSummarizer) -> set[str]:
    """Return the vendor's libraries of which `scans` has a copy that loads the rest by name."""
    names = set()
    for scan in scans:
        filename = scan.name.rpartition("/")[2]
        for pattern, name in summarizer.cuda_table["libraries"].get("loaders", {}).items():
            if match := re.match(pattern, filename):
                names.add(match.expand(name))
    # A package with more of its files has the whole library.
    return {
        name
        for name in names
        if sum(re.split(r"[.\d]", name)[0] in scan.name.rpartition("/")[2] for scan in scans) == 1
    }


def _get_named_libraries(scan: FileScan) -> frozenset[str]:
    return scan.load_info.library_names if scan.load_info else frozenset()


def _get_x86_level(scan: FileScan) -> tuple[int, ...]:
    if not scan.load_info or CPU_SPECIFIC_FILENAME.search(scan.name):
        return (0,)
    return (scan.load_info.x86_level,)


def _find_required_names(
    groups: Groups, bundled_names: set[str], get_names: Callable[[FileScan], frozenset[str]]
) -> set[str]:
    """Return the libraries that every file of some group names, and that are not bundled."""
    names: set[str] = set()
    for group in groups:
        names |= frozenset.intersection(*map(get_names, group))
    return {name for name in names if name.lower() not in bundled_names}


def _find_required_version(
    groups: Groups, get_version: Callable[[FileScan], tuple[int, ...]]
) -> tuple[int, ...]:
    """Return the oldest version with which one file of each group loads."""
    return max((min(map(get_version, group)) for group in groups), default=())


def _summarize_gpu_code(groups: Groups, summarizer: PackageSummarizer) -> tuple[BinaryInfo, ...]:
    """Return the GPU code in `groups`, or else in any file, for each vendor."""
    scans = [scan for group in groups for scan in _filter_oldest_cuda_major(group, summarizer)]
    if not any(scan.has_gpu_code for scan in scans):
        scans = list(summarizer.scans)
    return tuple(
        replace(binary_info, glibc=None, libraries="")
        for binary_info in summarizer.summarize_by_vendor(scans, specialized=True)
        if binary_info.backend != "cpu"
    )


def _filter_oldest_cuda_major(
    group: Sequence[FileScan], summarizer: PackageSummarizer
) -> list[FileScan]:
    """Of alternatives for several CUDA majors, return those that the most drivers run."""
    majors = _list_cuda_majors(group, summarizer)
    oldest_major = min(filter(None, majors), default=0)
    return [scan for scan, major in zip(group, majors, strict=True) if major <= oldest_major]


def _list_cuda_majors(group: Sequence[FileScan], summarizer: PackageSummarizer) -> list[int]:
    """Return the CUDA major of each file of `group`, or 0 if it has no CUDA code."""
    return [
        parse_version_tuple(summarizer.summarize_by_vendor([scan])[0].cuda or "0")[0]
        if scan.has_gpu_code
        else 0
        for scan in group
    ]


def _is_framework_library(filename: str, patterns: SymbolPatterns) -> bool:
    library_pattern = "|".join([patterns["libraries"], patterns.get("dlls", "")])
    return bool(re.fullmatch(library_pattern, filename))


def _links_framework(scan: FileScan, patterns: SymbolPatterns) -> bool:
    return any(_is_framework_library(name, patterns) for name in scan.link_info.libraries)


def _find_linked_framework(
    scans: Iterable[FileScan], frameworks: Mapping[str, SymbolPatterns]
) -> str | None:
    for scan in scans:
        for name, patterns in frameworks.items():
            if _links_framework(scan, patterns):
                return name
    return None


def _list_imports(groups: Groups, patterns: SymbolPatterns) -> tuple[SymbolAlternatives, ...]:
    """Return the symbols that the files of `groups` import from the framework of `patterns`."""
    load_infos = [scan.load_info for group in groups for scan in group if scan.load_info]
    own_exports = {name for load_info in load_infos for name in load_info.symbols.exports}
    common_symbols: SymbolSet = frozenset()
    alternatives = set()
    for group in groups:
        symbol_sets = {
            _get_framework_imports(scan, patterns, own_exports)
            for scan in group
            if _links_framework(scan, patterns)
        }
        if len(symbol_sets) == 1:
            common_symbols |= symbol_sets.pop()
        elif symbol_sets:
            alternatives.add(tuple(sorted(map(encode_symbols, symbol_sets))))
    if common_symbols:
        alternatives.add((encode_symbols(common_symbols),))
    return tuple(sorted(alternatives))


def _get_framework_imports(
    scan: FileScan, patterns: SymbolPatterns, own_exports: set[bytes]
) -> SymbolSet:
    if not scan.load_info:
        return frozenset()
    names = set(scan.load_info.symbols.imports) - own_exports
    # A PE file names the library of each import. An ELF file's are recognized by their names.
    if not scan.name.lower().endswith((".dll", ".pyd")):
        names = {name for name in names if re.match(patterns["names"].encode(), name)}
    return hash_symbols(names)
