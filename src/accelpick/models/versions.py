"""Sorted lists of versions, which are parsed only when they are accessed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import overload

from packaging.specifiers import SpecifierSet
from packaging.version import Version

parse_version = cache(Version)
# An inclusive lower bound and an exclusive upper bound. None means that there is no bound.
type VersionBounds = tuple[Version | None, Version | None]


class LazyVersionList(Sequence[Version]):
    """The versions of `version_strings`, which must be in descending order."""

    def __init__(self, version_strings: Sequence[str]) -> None:
        self.version_strings = version_strings

    def __len__(self) -> int:
        return len(self.version_strings)

    def __iter__(self) -> Iterator[Version]:
        return map(parse_version, self.version_strings)

    @overload
    def __getitem__(self, index: int) -> Version: ...

    @overload
    def __getitem__(self, index: slice) -> LazyVersionList: ...

    def __getitem__(self, index: int | slice) -> Version | LazyVersionList:
        if isinstance(index, slice):
            return LazyVersionList(self.version_strings[index])
        return parse_version(self.version_strings[index])

    def find_index(self, version: Version) -> int | None:
        """Return the index of `version` by binary search, or None if it is absent."""
        strings = self.version_strings
        if strings and parse_version(strings[0]) is version:
            return 0
        index = bisect_left(strings, True, key=lambda text: parse_version(text) <= version)
        if index < len(strings) and parse_version(strings[index]) == version:
            return index
        return None


@cache
def _make_boundary_version(epoch: int, release: tuple[int, ...], increment: int = 0) -> Version:
    """Return the lowest version that starts with `release`, after adding `increment` to its end."""
    numbers = (*release[:-1], release[-1] + increment)
    return Version(f"{epoch}!{'.'.join(map(str, numbers))}.dev0")


def compute_version_bounds(specifiers: SpecifierSet) -> VersionBounds:
    """Return bounds that contain every version that satisfies `specifiers`, and perhaps more."""
    lower_bounds = []
    upper_bounds = []
    for specifier in specifiers:
        operator = specifier.operator
        if operator in ("!=", "==="):
            continue
        version = parse_version(specifier.version.removesuffix(".*"))
        if operator[0] != "<":
            lower_bounds.append(_make_boundary_version(version.epoch, version.release))
        if operator[0] != ">":
            prefix = version.release[:-1] if operator == "~=" else version.release
            upper_bounds.append(_make_boundary_version(version.epoch, prefix, 1))
    return max(lower_bounds, default=None), min(upper_bounds, default=None)


def iter_versions_within_bounds(
    versions: Sequence[Version], bounds: Sequence[VersionBounds]
) -> Iterator[Version]:
    """Yield the `versions`, which must be in descending order, that are within all `bounds`."""
    lower_bound = max([lower for lower, _ in bounds if lower], default=None)
    upper_bound = min([upper for _, upper in bounds if upper], default=None)
    if upper_bound and versions and versions[0] >= upper_bound:
        versions = versions[bisect_left(versions, True, key=upper_bound.__gt__) :]
    return takewhile(lower_bound.__le__, versions) if lower_bound else iter(versions)
