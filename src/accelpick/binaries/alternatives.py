"""Find the libraries of a package of which it loads only one, depending on the environment."""

from __future__ import annotations

import re
from collections.abc import Iterable

lazy from accelpick.binaries.file_scan import FileScan

# A number is no version if it is part of a word, as in conv2d, or of a data type, as in fp16.
_VERSION_NUMBER = re.compile(r"(?<!\d)(?<!fp)(?<!bf)(?<!int)\d+(\.\d+)*[aft]?(?![A-Za-z\d])")
# The package loads such a file only on a CPU that runs it.
CPU_SPECIFIC_FILENAME = re.compile(r"avx|sse\d|x86[-_]64[-_]v\d", re.IGNORECASE)


def get_alternatives_key(path: str) -> str:
    """Return a key that is equal for the paths that differ only in their numbers."""
    return _VERSION_NUMBER.sub("0", path)


def group_alternatives(scans: Iterable[FileScan]) -> list[list[FileScan]]:
    """Group the `scans` of files whose paths differ only in their numbers.

    Such files are for different GPUs, as sm90/ops.so and sm100/ops.so are, or for different
    versions of CUDA, torch or FFmpeg.
    """
    groups: dict[str, list[FileScan]] = {}
    for scan in scans:
        groups.setdefault(get_alternatives_key(scan.name), []).append(scan)
    return list(groups.values())
