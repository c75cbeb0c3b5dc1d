"""Functions that match and parse short strings."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache


def matches_glob(name: str, pattern: str) -> bool:
    """Return `fnmatchcase(name, pattern)`, without compiling a regex if `pattern` is simple."""
    if "?" in pattern or "[" in pattern or pattern.count("*") > 1:
        literals = pattern.partition("[")[0].replace("?", "*").split("*")
        return all(literal in name for literal in literals) and fnmatchcase(name, pattern)
    prefix, wildcard, suffix = pattern.partition("*")
    if not wildcard:
        return name == pattern
    return name.startswith(prefix) and name[len(prefix) :].endswith(suffix)


def matches_any_pattern(name: str, patterns: Iterable[str]) -> bool:
    """Return True if `name` matches one of the glob `patterns`, of which there can be many."""
    names, prefixes, other_patterns = _group_patterns(tuple(patterns))
    if name in names or name.startswith(prefixes):
        return True
    return any(matches_glob(name, pattern) for pattern in other_patterns)


@cache
def _group_patterns(patterns: tuple[str, ...]) -> tuple[set[str], tuple[str, ...], list[str]]:
    """Return the literal `patterns`, the prefixes of those like `PREFIX*`, and the others."""
    names, prefixes, other_patterns = set(), [], []
    for pattern in patterns:
        stem = pattern.removesuffix("*")
        if "*" in stem or "?" in stem or "[" in stem:
            other_patterns.append(pattern)
        elif stem == pattern:
            names.add(pattern)
        else:
            prefixes.append(stem)
    return names, tuple(prefixes), other_patterns


def is_true(text: str) -> bool:
    """Return True if `text` is a true value of a boolean setting."""
    return text.strip().lower() in ("1", "true", "yes", "on", "y", "t")


@cache
def parse_version_tuple(text: str) -> tuple[int, ...]:
    """Return a dotted number, such as a driver version, as a comparable tuple."""
    return tuple(int(part) for part in text.split("."))
