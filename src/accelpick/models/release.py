"""The files and the metadata of a release."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

# Pairs of an algorithm and a hexadecimal digest, in lower case.
type Hashes = tuple[tuple[str, str], ...]


class DistributionFile(NamedTuple):
    """A wheel or an sdist. One that comes from the wheel index has no URL."""

    filename: str
    tag: str  # Such as "cp312-cp312-win_amd64"; empty for an sdist.
    url: str = ""
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    uploaded: str | None = None  # ISO 8601 in UTC, so that it compares as text.
    # The hashes of its `.metadata` file, which may be empty. None if it has no such file.
    metadata_file_hashes: Hashes | None = None
    other_hashes: Hashes = ()  # The hashes from its index or its URL, other than `sha256`.
    yank_reason: str = ""


class ProjectStatus(NamedTuple):
    """The status that an index gives a project, such as "archived", and any reason for it."""

    status: str
    reason: str = ""

    @property
    def is_quarantined(self) -> bool:
        return self.status == "quarantined"


class DistributionMetadata(NamedTuple):
    """The fields of the core metadata that resolution uses."""

    name: str
    version: str
    requires: Sequence[str] = ()
    extras: Sequence[str] = ()
    requires_python: str | None = None
    # Whether any field names a GPU, its toolkit or a framework. None if that is not known, or if
    # there is too little text to tell.
    mentions_gpu: bool | None = None
    # The build requirements of a source tree, if any of them is a framework.
    extension_build_requires: Sequence[str] = ()


class ReleaseListing(Mapping[Version, Sequence[DistributionFile]]):
    """A project's releases, each with its files."""

    status: ProjectStatus | None = None

    @cached_property
    def versions_descending(self) -> Sequence[Version]:
        """The versions, from the newest to the oldest."""
        return sorted(self, reverse=True)

    def get_variant_wheels(self, version: Version) -> Sequence[DistributionFile]:
        """Return the wheel variants (PEP 825) of `version`, which are not among its files."""
        return ()


@cache
def parse_requirement(text: str) -> Requirement:
    """Parse the requirement `text`. The result is cached, so it must not be modified."""
    return Requirement(text)


@cache
def parse_specifier(text: str) -> SpecifierSet:
    """Parse the specifier set `text`. The result is cached, so it must not be modified."""
    return SpecifierSet(text)


@cache
def allows_python_version(requires_python: str | None, python: str) -> bool:
    """Return True if version `python` satisfies `requires_python`."""
    try:
        return parse_specifier(requires_python or "").contains(python, prereleases=True)
    except InvalidSpecifier:
        return True  # pip also ignores an invalid Requires-Python.


def strip_local_version(version: Version) -> Version:
    """Return `version` without its local part, such as "+cu126"."""
    return Version(version.public) if version.local else version
