"""The metadata table as a block of comments, for formats that have no syntax for extra data."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelpick.errors import InputError
from accelpick.input_files import parse_toml
from accelpick.lockfile.metadata import (
    dump_ascii_toml,
    require_supported_version,
    serialize_metadata,
)
from accelpick.lockfile.model import Lock
from accelpick.lockfile.url_sanitizer import format_relative_path

METADATA_START_MARKER = "# /// accelpick"
METADATA_END_MARKER = "# ///"
WORKING_DIRECTORY_KEY = "paths-from"


def render_metadata_block(
    lock: Lock,
    directory: Path,
    working_directory: Path,
    extra_values: Mapping[str, object] | None = None,
) -> list[str]:
    """Return the comment lines that store the metadata of `lock`, followed by `extra_values`.

    The file is in `directory`, and its relative paths start at `working_directory`.
    """
    table = serialize_metadata(lock)
    if lock.has_relative_paths:
        table[WORKING_DIRECTORY_KEY] = format_relative_path(working_directory, directory)
    table.update(extra_values or {})
    comments = [f"# {line}".rstrip() for line in dump_ascii_toml(table).splitlines()]
    return [METADATA_START_MARKER, *comments, METADATA_END_MARKER]


def parse_metadata_block(text: str) -> dict[str, Any]:
    """Return the metadata table in the comments of `text`, or raise InputError."""
    lines = [line.strip() for line in text.splitlines()]
    try:
        start = lines.index(METADATA_START_MARKER) + 1
        end = lines.index(METADATA_END_MARKER, start)
    except ValueError:
        raise InputError("the record at its end is missing or truncated") from None
    table = parse_toml("\n".join(line[1:] for line in lines[start:end]))
    return require_supported_version(table)
