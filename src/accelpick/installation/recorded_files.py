"""The files in an installed distribution's RECORD, and adding some that are uninstalled with it.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

_EXTENSION_MODULE_PATTERN = re.compile(r"\w+\.(?:(?:cpython-[\w-]+|abi3)\.so|(?:[\w-]+\.)?pyd)")


def _read_record(dist_info: Path) -> bytes:
    try:
        return (dist_info / "RECORD").read_bytes()
    except FileNotFoundError:
        return b""


def read_recorded_paths(dist_info: Path) -> list[str]:
    """Return the paths in the RECORD of `dist_info`, which are relative to site-packages."""
    text = _read_record(dist_info).decode(errors="replace")
    return [row[0] for row in csv.reader(text.splitlines()) if row]


def get_outermost_module(path: PurePosixPath, packages: Collection[PurePosixPath]) -> str | None:
    """Return the outermost of `packages` that contains `path`, or else the module at `path`."""
    package = next((parent for parent in reversed(path.parents) if parent in packages), None)
    if package:
        parts = package.parts
    elif path.suffix == ".py" or _EXTENSION_MODULE_PATTERN.fullmatch(path.name):
        parts = (*path.parent.parts, path.name.partition(".")[0])
    else:
        return None
    return ".".join(parts) if all(map(str.isidentifier, parts)) else None


def has_recorded_files(dist_info: Path, files: Mapping[str, bytes]) -> bool:
    """Return True if `add_recorded_files` would change nothing."""
    if not files.keys() <= set(read_recorded_paths(dist_info)):
        return False
    paths = {dist_info.parent / name: content for name, content in files.items()}
    return all(path.is_file() and path.read_bytes() == content for path, content in paths.items())


def add_recorded_files(dist_info: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, by path in site-packages, and list them in the RECORD of `dist_info`."""
    for name, content in files.items():
        _replace_file(dist_info.parent / name, content)
    recorded_paths = set(read_recorded_paths(dist_info))
    rows = _read_record(dist_info).splitlines()
    rows += [f"{name},,".encode() for name in files if name not in recorded_paths]
    _replace_file(dist_info / "RECORD", b"\n".join([*rows, b""]))


def _replace_file(path: Path, content: bytes) -> None:
    """Replace `path` instead of editing it, because uv may have linked it from its cache."""
    temporary_path = path.with_name(f".{os.getpid()}-0.part")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
