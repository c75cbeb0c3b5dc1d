"""Reading a pyproject.toml, a script or a setup.py as the tables of a pyproject.toml."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelpick.errors import InputError
from accelpick.input_files import decode_text, parse_toml, read_input_file, read_toml
lazy from accelpick.config.script_metadata import extract_metadata
lazy from accelpick.config.written_entries import remove_written_entries

SETUPTOOLS_FILENAMES = ("setup.py", "setup.cfg")
_TYPE_DESCRIPTIONS: Mapping[type, str] = {dict: "a table", list: "a list", str: "a string"}


def is_script(path: Path) -> bool:
    """Return True if the project file `path` is a script with inline metadata."""
    return path.suffix.lower() != ".toml" and path.name not in SETUPTOOLS_FILENAMES


def read_project_file(path: Path, *, without_written: bool = False) -> dict[str, Any]:
    """Return the tables of `path`. `without_written` omits the entries of `pick --write`."""
    if path.name in SETUPTOOLS_FILENAMES:
        read_input_file(path)  # Reports a missing file.
        path = path.with_name("pyproject.toml")
        if not path.is_file():
            return {}
    document = _read_script_metadata(path) if is_script(path) else read_toml(path)
    if without_written:
        remove_written_entries(document, path)
    if is_script(path):
        return {"project": {"dependencies": [], **document}, "tool": document.get("tool", {})}
    return document


def _read_script_metadata(path: Path) -> dict[str, Any]:
    metadata = extract_metadata(decode_text(read_input_file(path)), path)
    try:
        return parse_toml(metadata)
    except InputError as error:
        raise InputError(f"cannot read the `# /// script` block of {path}: {error}") from None


def get_typed_value(table: Mapping[str, Any], key: str, expected_type: type, path: Path) -> Any:
    """Return `table[key]` of the file `path`, which is of `expected_type` and empty by default."""
    value = table.get(key, expected_type())
    if not isinstance(value, expected_type):
        raise InputError(f"in {path}, {key} must be {_TYPE_DESCRIPTIONS[expected_type]}")
    return value


def get_tool_table(document: Mapping[str, Any], tool: str, path: Path) -> dict[str, Any]:
    """Return the table of `tool` in the `document` of `path`, which is empty if it is absent."""
    tools = get_typed_value(document, "tool", dict, path)
    table: dict[str, Any] = get_typed_value(tools, tool, dict, path)
    return table
