"""Listing the packages in an environment without running its Python.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from accelpick.prefixes import find_in_site_packages
from accelpick.transactions.packages import normalize_name


def find_dist_info_directories(prefix: Path) -> dict[str, Path]:
    """Return the metadata directory of each distribution in `prefix`, by its normalized name."""
    directories = {}
    for record_path in find_in_site_packages(prefix, "*.dist-info/RECORD"):
        name = record_path.parent.stem.rpartition("-")[0]
        directories[normalize_name(name)] = record_path.parent
    return directories


def read_installed_versions(prefix: Path) -> dict[str, str]:
    """Return the version of each distribution in `prefix`, by its normalized name."""
    directories = find_dist_info_directories(prefix)
    return {name: path.stem.rpartition("-")[2] for name, path in directories.items()}


def can_load_cuda_libraries(dist_info: Path) -> bool:
    """Return True if the distribution has a binary, or requires one of NVIDIA's packages."""
    if re.search(rb"\.(so[.\d]*|dll|pyd),", (dist_info / "RECORD").read_bytes()):
        return True
    metadata_path = dist_info / "METADATA"
    return metadata_path.is_file() and b"Requires-Dist: nvidia" in metadata_path.read_bytes()


def is_for_other_python(wheel_text: str, python: str) -> bool:
    """Return True if the WHEEL file `wheel_text` is only for other CPythons than `python`."""
    tags = re.findall(r"(?m)^Tag: *cp3(\d+)-(cp\d+[mt]?|abi3)-", wheel_text)
    minor_version = python.partition(".")[2]
    has_stable_abi = not minor_version.endswith("t")
    return bool(tags) and not any(
        abi == f"cp3{minor_version}"
        or (abi == "abi3" and has_stable_abi and int(minimum) <= int(minor_version))
        for minimum, abi in tags
    )


def filter_by_patterns(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the `names` that match any of the glob `patterns`, sorted."""
    return sorted(name for name in names if any(fnmatchcase(name, glob) for glob in patterns))
