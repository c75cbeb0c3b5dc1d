"""A parser for the output of `pip freeze`, `pip list` and `conda list`, and for bug reports."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelpick.index.filenames import parse_distribution_url
from accelpick.machine.parsers.scanner import normalize_tool_output
from accelpick.models.conda_record import CondaRecord
from accelpick.wheel_index.conda_rules import (
    get_conda_role,
    get_conda_rule,
    get_provided_pypi_versions,
)
from accelpick.wheel_index.model import WheelIndex

_NAME_PATTERN = r"[A-Za-z_][\w.-]*"
_VERSION_PATTERN = r"\d[\w.+!*-]*"
_PACKAGE_ROW_PATTERN = re.compile(
    rf"(?:\[(?:pip3?|uv|conda)\] |[-+] )?(?P<name>{_NAME_PATTERN})(?:\[[^\]]*\])?"
    rf"(?: ?===? ?| ?=| v?|: )(?P<version>{_VERSION_PATTERN})(?:[ =](?P<build>[\w.+]+)(?= |$))?"
    r"(?: [^ ]+)?(?: ?[;#\\].*)?"
)
_URL_REQUIREMENT_PATTERN = re.compile(rf"(?:-e )?(?P<name>{_NAME_PATTERN}) ?@ ?(?P<url>\S+).*")
_UNPINNED_REQUIREMENT_PATTERN = re.compile(
    rf"(?:- )?(?P<name>{_NAME_PATTERN})(?:\[[^\]]*\])?(?: ?[<>~!]=?.*)?"
)


@dataclass(frozen=True)
class PackageListEntry:
    """The facts that a list or an environment gives about one package."""

    version: Version | None
    conda_record: CondaRecord | None = None  # Set if conda installed the package.
    # The CUDA version that it was built with according to a bug report, or "" for none.
    reported_cuda: str | None = None
    is_third_party_build: bool = False  # The project's maintainers did not build it.
    is_direct_reference: bool = False  # It was installed from a URL, and not from an index.


def parse_requirement_name(requirement: str) -> str:
    """Return the name at the start of `requirement`, which need not be valid."""
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def parse_package_list(
    text: str, *, allow_bare_names: bool = True, wheel_index: WheelIndex
) -> dict[str, PackageListEntry]:
    """Return the packages in `text`, by canonical name.

    With `allow_bare_names`, a name without a version is a package, except in a bug report.
    """
    lines = _convert_to_lines(text)
    normalized_text = "\n".join(lines)
    report_rules = wheel_index.signatures["reports"]
    if re.search(report_rules["signs"], normalized_text):
        allow_bare_names = False
    entries: dict[str, PackageListEntry] = {}
    for line in lines:
        for name, entry in _parse_line(line, wheel_index, allow_bare_names=allow_bare_names):
            key = canonicalize_name(name)
            if key not in entries or _should_replace_entry(entries[key], entry):
                entries[key] = entry
    for lead, patterns in report_rules["imported"].items():
        if version_match := re.search(patterns["version"], normalized_text):
            reported_cuda = _parse_reported_cuda(patterns["cuda"], normalized_text)
            imported_entry = PackageListEntry(
                _parse_version(version_match[1]), reported_cuda=reported_cuda
            )
            entries |= _merge_imported_framework(lead, imported_entry, entries, wheel_index)
    return entries


def _parse_version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None


def _convert_to_lines(text: str) -> list[str]:
    """Return the lines of `text`, or table rows if it is the JSON output of pip or conda."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        rows = json.loads(text[text.index("[") : text.rindex("]") + 1])
        lines = [f"{row['name']} {row['version']} {row.get('build_string', '')}" for row in rows]
        if lines:
            return [line.strip() for line in lines]
    return normalize_tool_output(text).splitlines()


def _is_reported_package(name: str, wheel_index: WheelIndex) -> bool:
    """Return True if a line such as `name: 1.2` in a bug report is a package, not another fact."""
    if wheel_index.get_project_role(canonicalize_name(name)):
        return True
    return name in wheel_index.signatures["reports"]["also"]


def _parse_line(
    line: str, wheel_index: WheelIndex, *, allow_bare_names: bool
) -> Iterator[tuple[str, PackageListEntry]]:
    """Yield the name and the entry of each package that `line` lists."""
    if match := _PACKAGE_ROW_PATTERN.fullmatch(line):
        name, version, build = match.group("name", "version", "build")
        if build and not build.startswith("pypi") and re.search(r"_|\d$", build):
            yield from iter_conda_entries(CondaRecord(name.lower(), version, build), wheel_index)
        elif ": " not in line or _is_reported_package(name, wheel_index):
            yield name, PackageListEntry(_parse_version(version))
    elif match := _URL_REQUIREMENT_PATTERN.fullmatch(line):
        if link := parse_distribution_url(match["url"]):
            yield (
                match["name"],
                PackageListEntry(_parse_version(link.version), is_direct_reference=True),
            )
        else:
            yield match["name"], PackageListEntry(None, is_third_party_build=True)
    elif allow_bare_names and (match := _UNPINNED_REQUIREMENT_PATTERN.fullmatch(line)):
        yield match["name"], PackageListEntry(None)


def iter_conda_entries(
    record: CondaRecord, wheel_index: WheelIndex
) -> Iterator[tuple[str, PackageListEntry]]:
    """Yield an entry for `record` under each PyPI name that it provides."""
    role = get_conda_role(record.name, wheel_index=wheel_index)
    if role == "framework":
        rule = get_conda_rule(record.name, wheel_index=wheel_index)
        names = [rule.get("listed_as", rule["project"])]
    else:
        names = list(get_provided_pypi_versions([record], wheel_index=wheel_index))
    if not names and role == "runtime":
        names = [record.name]
    entry = PackageListEntry(_parse_version(record.version), record, is_third_party_build=True)
    for name in names:
        yield name, entry


def _should_replace_entry(previous_entry: PackageListEntry, entry: PackageListEntry) -> bool:
    """Return True if `entry` has more information than `previous_entry`, and no other release."""
    if not previous_entry.version:
        return bool(entry.conda_record or not previous_entry.conda_record)
    if not entry.conda_record:
        return False
    return not entry.version or entry.version.release == previous_entry.version.release


def _parse_reported_cuda(pattern: str, report: str) -> str | None:
    """Return the CUDA version in `report`, "" if it reports no CUDA, or None if it is silent."""
    match = re.search(pattern, report)
    if not match:
        return None
    return match[1] if match[1][0].isdigit() else ""


def _merge_imported_framework(
    lead: str,
    imported_entry: PackageListEntry,
    entries: Mapping[str, PackageListEntry],
    wheel_index: WheelIndex,
) -> dict[str, PackageListEntry]:
    """Return the updates to `entries` for the release of `lead` that a bug report imported.

    The report's package lists may omit that release.
    """
    version = imported_entry.version
    reported_cuda = imported_entry.reported_cuda
    updates = {lead: imported_entry}
    if not version or version.local:
        return updates
    # The output of `conda list` may be for another environment, so the releases must be equal.
    listed_entry = entries.get(lead)
    if listed_entry and listed_entry.version and listed_entry.version.release == version.release:
        updates[lead] = replace(listed_entry, version=version, reported_cuda=reported_cuda)
    for name, entry in entries.items():
        project = wheel_index.projects.get(name)
        follows_lead = project and project.follows_lead and project.family_lead == lead
        if follows_lead and entry.version and not entry.version.local:
            # The distributor of the lead's build also built this package.
            updates[name] = replace(entry, reported_cuda=reported_cuda)
    return updates
