"""Determine which GPUs a package has code for, reading as few of its files as its rule allows."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import batched
from typing import Any

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.binaries.fatbin import CHUNK_SIZE
from accelpick.binaries.file_scan import FileScan, scan_member, scan_member_prefix, scan_target_list
from accelpick.binaries.members import Member, open_member
from accelpick.binaries.summary import PackageSummarizer
from accelpick.models.binary_info import BinaryInfo
from accelpick.wheel_index.model import WheelIndex

DEFAULT_SAMPLE_COUNT = 5
_BINARY_FILENAME = re.compile(
    r"\.(so(\.\d+)*|dll|pyd|exe|a|o|fatbin|hsaco|co)$|(^|/)bin/[^./]+$", re.IGNORECASE
)
LIBRARY_FILENAME = re.compile(r"\.(so[.\d]*|dll|pyd)$", re.IGNORECASE)


@dataclass(frozen=True)
class ScanOptions:
    """A project's `read` table in the wheel index, which says which files to scan."""

    # The files with the main GPU code. The first glob whose files have any GPU code applies.
    core_globs: Sequence[str]
    # The files that may list the targets in a string, which is cheaper to find than the code.
    target_list_globs: Sequence[str]
    # The files that are scanned only for the libraries that they link.
    link_only_globs: Sequence[str]
    # The number of multi-arch containers after which the scan of a large core file stops.
    sample_count: int
    # If set, each core file is reported separately, labelled by this pattern's match in its path.
    label_pattern: str | None
    # For "cuda", "rocm" and "cpu": alternating file globs and patterns that find the declaration.
    declarations: Mapping[str, Sequence[str]]
    # The optional plugins, whose requirements are not those of the package.
    ignored_globs: Sequence[str]

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> ScanOptions:
        return cls(
            core_globs=table.get("core", ()),
            target_list_globs=table.get("listed", ()),
            link_only_globs=table.get("also", ()),
            sample_count=table.get("sample", DEFAULT_SAMPLE_COUNT),
            label_pattern=table.get("each"),
            declarations=table.get("states", {}),
            ignored_globs=table.get("ignore", ()),
        )


@dataclass(frozen=True)
class ScanResult:
    """The result of scanning a package."""

    # One for each GPU vendor, or for each core file if there is a `label_pattern`.
    binary_infos: Sequence[BinaryInfo]
    # The targets that only a few kernels have, such as "sm_50" or "gfx900".
    incidental_targets: Sequence[str]
    # True if every binary was read to its end.
    is_complete: bool


def scan_binaries(
    members: Sequence[Member],
    project_name: str,
    rule_table: Mapping[str, Any],
    *,
    full: bool = False,
    wheel_index: WheelIndex,
) -> ScanResult:
    """Scan the package that consists of `members`. Raise InvalidBinaryError if a file is corrupt.

    Every binary is read in full with `full`, or if `rule_table` matches no core file.
    """
    options = ScanOptions.from_table(rule_table)
    declared_versions = read_declared_versions(members, options)
    if "cpu" in declared_versions and not full:  # The package states that it has no GPU code.
        return ScanResult([BinaryInfo()], [], is_complete=False)

    is_single_file = len(members) == 1  # A single file is scanned whatever its name is.
    binaries = [
        member
        for member in members
        if member.size and (is_single_file or _BINARY_FILENAME.search(member.name))
    ]
    core_groups = [
        group for glob in options.core_globs if (group := filter_members(binaries, glob))
    ]
    if full or not core_groups:
        scans = [scan_member(member) for member in binaries]
        main_scans = _select_core_scans(scans, core_groups)
    else:
        main_scans = _sample_core_binaries(binaries, core_groups, options)
        scans = [*main_scans, *_scan_link_only_binaries(binaries, main_scans, options)]
    _require_compiled_file(scans, is_single_file=is_single_file)

    summarizer = PackageSummarizer.create(scans, project_name, declared_versions, wheel_index)
    if options.label_pattern and main_scans:
        binary_infos = [
            summarizer.summarize_file(scan, options.label_pattern) for scan in main_scans
        ]
    else:
        is_scanned_project = wheel_index.is_scanned_project(project_name)
        binary_infos = summarizer.summarize_by_vendor(
            main_scans or scans, specialized=is_scanned_project
        )
    is_complete = len(scans) == len(binaries) and all(scan.is_complete for scan in scans)
    return ScanResult(binary_infos, summarizer.list_incidental_targets(binary_infos), is_complete)


def filter_members(members: Sequence[Member], *globs: str) -> list[Member]:
    """Return the `members` whose paths match any of `globs`."""
    return [member for member in members if any(fnmatchcase(member.name, glob) for glob in globs)]


def read_declared_versions(members: Sequence[Member], options: ScanOptions) -> dict[str, str]:
    """Return the version that the package declares for each backend, in files such as version.py.

    The groups of a pattern match the parts of the version. The pattern for "cpu" has none.
    """
    versions = {}
    for backend, globs_and_patterns in options.declarations.items():
        for glob, pattern in batched(globs_and_patterns, 2, strict=True):
            matching_members = filter_members(members, glob)
            if not matching_members:
                continue
            with open_member(matching_members[0]) as file:
                text = file.read(CHUNK_SIZE).decode("latin-1")
            if match := re.search(pattern, text):
                versions[backend] = ".".join(match.groups())
                break
    return versions


def _select_core_scans(
    scans: Sequence[FileScan], core_groups: Sequence[Sequence[Member]]
) -> list[FileScan]:
    """Return the `scans` with GPU code from the first of `core_groups` that has any."""
    for group in core_groups:
        names = {member.name for member in group}
        if core_scans := [scan for scan in scans if scan.name in names and scan.has_gpu_code]:
            return core_scans
    return []


def _sample_core_binaries(
    binaries: Sequence[Member], core_groups: Sequence[Sequence[Member]], options: ScanOptions
) -> list[FileScan]:
    """Return the scans with GPU code from the cheapest source that has any.

    The sources are a list of targets, then each of `core_groups`, and then all `binaries`.
    """
    for member in filter_members(binaries, *options.target_list_globs):
        if target_list_scan := scan_target_list(member):
            return [target_list_scan]
    for group in core_groups:
        scans = [scan_member(member, options.sample_count) for member in group]
        if core_scans := [scan for scan in scans if scan.has_gpu_code]:
            return core_scans
    return [scan for scan in map(scan_member, binaries) if scan.has_gpu_code]


def _scan_link_only_binaries(
    binaries: Sequence[Member], main_scans: Sequence[FileScan], options: ScanOptions
) -> list[FileScan]:
    """Scan the link-only files, except those whose libraries `main_scans` already has."""
    scanned_names = {scan.name for scan in main_scans if scan.link_info.libraries}
    return [
        scan_member_prefix(member)
        for member in filter_members(binaries, *options.link_only_globs)
        if member.name not in scanned_names
    ]


def _require_compiled_file(scans: Sequence[FileScan], *, is_single_file: bool) -> None:
    """Raise InvalidBinaryError if a file is named like a library, but no file is a binary."""
    if any(scan.link_info.is_compiled or scan.has_gpu_code for scan in scans):
        return
    for scan in scans:
        if is_single_file or LIBRARY_FILENAME.search(scan.name):
            raise InvalidBinaryError(f"{scan.name} is not a compiled file")
