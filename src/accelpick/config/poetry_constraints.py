"""Converting Poetry's version constraints to specifiers of PEP 440."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import zip_longest

from packaging.specifiers import SpecifierSet
from packaging.version import Version

CLAUSE_PATTERN = re.compile(r"(\^|~=?|[<>!=]=?=?)?\s*(\*|v?\d[\w.*+!-]*)")
_MAX_EXCLUSION_COUNT = 100  # The `!=X.*` clauses for one component of a version.

# An operator and its version. None stands for no bound.
type _Bound = tuple[str, Version] | None


def convert_version_constraint(text: str) -> str:
    """Return the specifier that admits the same releases as `text`, such as "^1.2 || ^3".

    Raise ValueError if `text` is invalid, or if no specifier is equivalent to it.
    """
    alternatives = [_convert_alternative(part) for part in re.split(r"\|\|?", text)]
    if len(alternatives) == 1:
        return alternatives[0]
    try:
        return _merge_ranges([_parse_range(alternative) for alternative in alternatives])
    except ValueError:
        raise ValueError(
            f"no standard specifier is equivalent to {text!r}; keep one of its alternatives"
        ) from None


def convert_python_requirement(text: str) -> str:
    """Return the specifier for the project's `python` constraint, without ranges of Python 2."""
    python_3 = SpecifierSet("==3.*").to_range()
    alternatives = [
        part
        for part in re.split(r"\|\|?", text)
        if not SpecifierSet(_convert_alternative(part)).to_range().is_disjoint(python_3)
    ]
    return convert_version_constraint("||".join(alternatives) or text)


def _convert_alternative(text: str) -> str:
    if CLAUSE_PATTERN.sub("", text).strip(", "):
        raise ValueError(f"{text!r} is not a version constraint")
    clauses = []
    for operator, version in CLAUSE_PATTERN.findall(text):
        if operator in ("^", "~"):
            clauses += [f">={version}", f"<{_get_upper_bound(operator, Version(version))}"]
        elif version != "*":
            clauses.append(f"=={version}" if operator in ("", "=") else operator + version)
    return ",".join(clauses)


def _get_upper_bound(operator: str, version: Version) -> Version:
    """Return the first version that `^version` or `~version` excludes."""
    release = version.release
    if operator == "~":
        position = min(1, len(release) - 1)
    else:
        position = next((n for n, part in enumerate(release) if part), len(release) - 1)
    return _get_next_release(release[: position + 1])


def _get_next_release(release: Sequence[int]) -> Version:
    return Version(".".join(map(str, (*release[:-1], release[-1] + 1))))


def _parse_range(specifier: str) -> tuple[_Bound, _Bound]:
    """Return the lower and upper bound of `specifier`, or raise ValueError if it is no range."""
    bounds = []
    for operator, text in CLAUSE_PATTERN.findall(specifier):
        version = Version(text.removesuffix(".*"))
        if operator == "~=" and len(version.release) > 1:
            bounds += [(">=", version), ("<", _get_next_release(version.release[:-1]))]
        elif operator == "==" and text.endswith(".*"):
            bounds += [(">=", version), ("<", _get_next_release(version.release))]
        elif operator == "==":
            bounds += [(">=", version), ("<=", version)]
        else:
            bounds.append((operator, version))
    bound_by_side = {bound[0][0]: bound for bound in bounds}
    if len(bound_by_side) < len(bounds) or bound_by_side.keys() - {"<", ">"}:
        raise ValueError(specifier)
    return bound_by_side.get(">"), bound_by_side.get("<")


def _merge_ranges(ranges: list[tuple[_Bound, _Bound]]) -> str:
    """Return the outermost bounds of `ranges`, with exclusions for the versions between them."""
    ranges.sort(key=lambda pair: (pair[0][1], pair[0][0] == ">") if pair[0] else ())
    lower, upper = ranges[0]
    exclusions = []
    for next_lower, next_upper in ranges[1:]:
        if upper and next_lower:
            exclusions += _list_gap_exclusions(upper, next_lower)
        if upper and next_upper:
            upper = max(upper, next_upper, key=lambda bound: (bound[1], bound[0] == "<="))
        else:
            upper = None
    clauses = [f"{bound[0]}{bound[1]}" for bound in (lower, upper) if bound]
    return ",".join([*clauses, *exclusions])


def _list_gap_exclusions(upper: tuple[str, Version], lower: tuple[str, Version]) -> list[str]:
    """Return the clauses that exclude what is above `upper` and below the next range's `lower`."""
    operators, start, end = (upper[0], lower[0]), upper[1], lower[1]
    if start >= end:
        return [f"!={start}"] if start == end and operators == ("<", ">") else []
    pairs = list(zip_longest(start.release, end.release, fillvalue=0))
    if operators != ("<", ">=") or any(str(v) != v.base_version for v in (start, end)):
        raise ValueError(start)
    position = next(n for n, (first, second) in enumerate(pairs) if first != second)
    if any(start.release[position + 1 :]):
        raise ValueError(start)
    exclusions = []
    for depth, (first, second) in enumerate(pairs[position:], position):
        if second - first > _MAX_EXCLUSION_COUNT:
            raise ValueError(start)
        prefix = "".join(f"{part}." for _, part in pairs[:depth])
        exclusions += [f"!={prefix}{part}.*" for part in range(first, second)]
    return exclusions
