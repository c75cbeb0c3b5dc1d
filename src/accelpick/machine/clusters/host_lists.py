"""Slurm's notation for several host names, such as node[01-04,07],login1."""

from __future__ import annotations

import re

_HOST_PATTERN = r"(?:[^,\[]|\[[^\]]*\]?)+"
_RANGES_PATTERN = r"\[([^\]]*)\]?"


def get_first_host(host_list: str) -> str:
    """Return the first name of `host_list`, which a narrow column may have truncated."""
    return re.sub(r"\[(\d*)[^\]]*\]?", r"\1", host_list).partition(",")[0]


def contains_host(host_list: str, host: str) -> bool:
    """Return True if `host_list` has the name `host`. The ranges are not expanded."""
    for expression in re.findall(_HOST_PATTERN, host_list):
        parts = re.split(_RANGES_PATTERN, expression)
        match = re.fullmatch(r"([0-9]{1,9})".join(map(re.escape, parts[::2])), host)
        if match and all(map(_is_in_ranges, match.groups(), parts[1::2], strict=True)):
            return True
    return False


def _is_in_ranges(digits: str, ranges: str) -> bool:
    return any(
        int(first) <= int(digits) <= int(last or first)
        for first, last in re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", ranges)
    )
