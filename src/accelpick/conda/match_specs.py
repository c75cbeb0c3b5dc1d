"""Matching the dependencies in conda's package records, as CEP 29 and CEP 33 define them.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Tuple

from accelpick.models.conda_spec import parse_spec_name

# The rank of an item's kind, and its value.
_Item = Tuple[int, object]
_DEV, _TEXT, _NUMBER, _POST = range(4)
_ZERO = (_NUMBER, 0)
_SPEC_PATTERN = re.compile(r"([\w.-]+)\s*(\S*)\s*(\S*)")
_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _parse_item(text: str) -> _Item:
    if text.isdigit():
        return _NUMBER, int(text)
    if text in ("dev", "post"):
        return (_DEV if text == "dev" else _POST), 0
    return _TEXT, text


def _parse_segments(text: str) -> list[list[_Item]]:
    segments = []
    for segment in re.split(r"[._-](?!$)", text):
        items = [_parse_item(item) for item in re.findall(r"\d+|\D+", segment)]
        segments.append(items if segment[:1].isdigit() else [_ZERO, *items])
    return segments


def _parse_version(text: str) -> tuple[list[list[_Item]], list[list[_Item]]]:
    """Return the segments of the epoch and the release, and those of the local version."""
    epoch, _, remainder = text.lower().rpartition("!")
    release, _, local = remainder.partition("+")
    return _parse_segments(f"{epoch or 0}.{release}"), _parse_segments(local)


def _compare_segments(left: Sequence[Sequence[_Item]], right: Sequence[Sequence[_Item]]) -> int:
    for left_segment, right_segment in zip_longest(left, right, fillvalue=()):
        for left_item, right_item in zip_longest(left_segment, right_segment, fillvalue=_ZERO):
            if left_item != right_item:
                return -1 if left_item < right_item else 1
    return 0


def _compare_versions(left: str, right: str) -> int:
    """Return a negative number, zero or a positive number, as `left` is below, at or above."""
    left_release, left_local = _parse_version(left)
    right_release, right_local = _parse_version(right)
    return _compare_segments(left_release, right_release) or _compare_segments(
        left_local, right_local
    )


def _has_prefix(version: str, prefix: str) -> bool:
    segments, _ = _parse_version(version)
    expected_segments, _ = _parse_version(prefix)
    segments = (segments + [[_ZERO] for _ in expected_segments])[: len(expected_segments)]
    segments[-1] = segments[-1][: len(expected_segments[-1])]
    return _compare_segments(segments, expected_segments) == 0


def _matches_constraint(version: str, constraint: str) -> bool:
    match = re.fullmatch(r"([<>=!~]*)(.*?)(\.?\*)*", constraint)
    assert match
    symbol, bound, has_wildcard = match.groups()
    if not bound:
        return True
    if "*" in bound:
        return fnmatchcase(version, bound + (has_wildcard or ""))
    if symbol == "~=":
        is_in_series = _has_prefix(version, bound.rpartition(".")[0] or bound)
        return is_in_series and _compare_versions(version, bound) >= 0
    if symbol == "=" or (has_wildcard and symbol in ("", "==", "!=")):
        return _has_prefix(version, bound) != (symbol == "!=")
    return bool(_OPERATORS.get(symbol, operator.eq)(_compare_versions(version, bound), 0))


def matches_spec(spec: str, version: str, build: str) -> bool:
    """Return True if a package of `version` and `build` satisfies the dependency `spec`.

    A form that package records do not use, such as one with brackets, matches nothing.
    """
    match = _SPEC_PATTERN.fullmatch(re.sub(r"(?<=[,|<>=]) +| +(?=[,|])", "", spec.strip()))
    if not match or re.search(r"[\[(^]", spec):
        return False
    _, version_spec, build_pattern = match.groups()
    has_matching_version = any(
        all(_matches_constraint(version, constraint) for constraint in alternative.split(","))
        for alternative in version_spec.split("|")
    )
    return has_matching_version and fnmatchcase(build, build_pattern or "*")


def iter_broken_dependents(
    new_dist_names: Iterable[str], specs_by_package: Mapping[str, Iterable[str]]
) -> Iterator[str]:
    """Yield the packages with a spec that excludes a NAME-VERSION-BUILD in `new_dist_names`."""
    builds = {name: fields for name, *fields in (d.rsplit("-", 2) for d in new_dist_names)}
    for package, specs in specs_by_package.items():
        for spec in specs:
            name = parse_spec_name(spec)
            if name in builds and not matches_spec(spec, *builds[name]):
                yield package
