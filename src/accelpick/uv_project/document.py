"""Editing a pyproject.toml or a script's metadata, while keeping the rest of the file as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tomlkit.exceptions import TOMLKitError

from accelpick.config.project_file import is_script
from accelpick.config.script_metadata import extract_metadata, replace_metadata
from accelpick.config.written_entries import (
    ORIGINAL_MARKERS_KEY,
    WRITTEN_KEY,
    KeyPath,
    get_entry_digest,
    remove_written_entries,
)
from accelpick.errors import InputError
from accelpick.input_files import parse_toml, read_input_file
from accelpick.uv_project.toml_editor import update_toml
from accelpick.uv_project.toml_statements import ValuePath

_BYTE_ORDER_MARK = "\ufeff"
_RECORD_KEYS = ("tool", "accelpick")
_RECORD_COMMENT = "# Identifies the entries that `accelpick pick --write` added, and will replace."
INDEX_KEYS = ("tool", "uv", "index")
SOURCES_KEYS = ("tool", "uv", "sources")


class ProjectDocument:
    """The file at `path`, without the entries of an earlier --write until they are added again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_input_file(path).decode(errors="surrogateescape")
        self._prefix = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        self._is_crlf = "\r\n" in text and not re.search(r"(?<!\r)\n", text)
        self._text = text.removeprefix(self._prefix)
        if self._is_crlf:
            self._text = self._text.replace("\r\n", "\n")
        toml = extract_metadata(self._text, path) if is_script(path) else self._text
        self._original_toml = toml.removesuffix("\n") + "\n"
        try:
            self._document = parse_toml(self._original_toml)
        except InputError as error:
            raise InputError(f"cannot edit {path}: {error}") from None
        self.previous_entries = remove_written_entries(self._document, path)
        self._digests: list[str] = []
        self._original_markers: dict[str, str] = {}

    def get_value(self, keys: KeyPath) -> Any:
        """Return the value at `keys`, which can be edited, or None if there is none."""
        value: Any = self._document
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _get_table(self, keys: KeyPath) -> dict[str, Any]:
        """Return the table at `keys`, which is created if it is missing."""
        table = self._document
        for key in keys:
            table = table.setdefault(key, {})
            if not isinstance(table, dict):
                raise InputError(f"in {self.path}, {key} must be a table")
        return table

    def add_item(
        self, keys: KeyPath, value: str | Mapping[str, Any], *, record: bool = True
    ) -> None:
        """Append `value` to the list at `keys`. With `record`, the next --write removes it."""
        table, key = self._get_table(keys[:-1]), keys[-1]
        items = table.setdefault(key, [])
        if isinstance(items, dict):  # A single source becomes the first of several.
            items = table[key] = [items]
        if not isinstance(items, list):
            raise InputError(f"in {self.path}, {key} must be a list")
        if value not in items:
            items.append(value)
            if record:
                self._digests.append(get_entry_digest(keys, value))

    def set_default(self, keys: KeyPath, value: str | bool, *, record: bool = True) -> None:
        """Set the value at `keys`, unless it has one."""
        if self.get_value(keys) is None:
            self._get_table(keys[:-1])[keys[-1]] = value
            if record:
                self._digests.append(get_entry_digest(keys, value))

    def set_source_marker(self, name: str, source: MutableMapping[str, Any], marker: str) -> None:
        """Give the user's `source` of `name` another `marker`, which the next --write undoes."""
        original_marker = str(source.get("marker", ""))
        source["marker"] = marker
        self._original_markers[get_entry_digest((name,), source)] = original_marker

    def _update_record(self) -> None:
        record = {WRITTEN_KEY: sorted(self._digests), ORIGINAL_MARKERS_KEY: self._original_markers}
        for key, value in record.items():
            if value:
                self._get_table(_RECORD_KEYS)[key] = value
            elif self.get_value((*_RECORD_KEYS, key)) is not None:
                del self._get_table(_RECORD_KEYS)[key]
                if not self.get_value(_RECORD_KEYS):
                    del self._get_table(_RECORD_KEYS[:1])[_RECORD_KEYS[1]]

    def _render_toml(self) -> str:
        """Return the edited TOML, after checking that it has exactly the intended values."""
        comments: dict[ValuePath, str] = {(*_RECORD_KEYS, WRITTEN_KEY): _RECORD_COMMENT}
        with suppress(InputError, TOMLKitError):
            toml = update_toml(self._original_toml, self._document, comments)
            if _format_values(parse_toml(toml)) == _format_values(self._document):
                return toml
        hint = "merge the output of `accelpick pick --format uv` by hand"
        raise InputError(f"cannot edit the tables of {self.path} in their present form", hint)

    def render_content(self) -> bytes | None:
        """Return the new content of the file, or None if its values have not changed."""
        self._update_record()
        if _format_values(self._document) == _format_values(parse_toml(self._original_toml)):
            return None
        toml = self._render_toml()
        text = replace_metadata(self._text, toml, self.path) if is_script(self.path) else toml
        if self._is_crlf:
            text = text.replace("\n", "\r\n")
        return (self._prefix + text).encode(errors="surrogateescape")


def _format_values(value: Any) -> str:
    """Return text that is equal for values that differ only in order and in empty tables."""
    if isinstance(value, dict):
        texts = {key: _format_values(item) for key, item in value.items()}
        pairs = [f"{key!r}:{text}" for key, text in texts.items() if text != "{}"]
        return f"{{{','.join(sorted(pairs))}}}"
    if isinstance(value, list):
        return f"[{','.join(sorted(map(_format_values, value)))}]"
    return json.dumps(value, default=str)
