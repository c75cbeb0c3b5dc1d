"""Splitting TOML text into its headers, key/value pairs and other lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from accelpick.input_files import parse_toml

# The keys that lead to a value. An integer is a position in an array of tables.
type ValuePath = tuple[str | int, ...]

_STRING = r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*\''''
_TOKEN_PATTERN = re.compile(rf"{_STRING}|#[^\r\n]*|[\[\]{{}}=\n]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Statement:
    """A header, a key/value pair, or a blank or comment line. `text` ends with a newline."""

    text: str

    @property
    def is_header(self) -> bool:
        return self.text.lstrip().startswith("[")

    @property
    def is_pair(self) -> bool:
        return bool(self.keys) and not self.is_header

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The parts of its dotted key, which are none for a blank or comment line."""
        if self.text.lstrip()[:1] in ("", "#"):
            return ()
        table: Any = parse_toml(self.text if self.is_header else f"{self.split_pair()[0]}{{}}")
        keys = []
        while table and isinstance(table, dict):
            ((key, table),) = table.items()
            keys.append(key)
        return tuple(keys)

    def split_pair(self) -> tuple[str, str, str]:
        """Return the text of a pair before its value, the value, and the text after it."""
        tokens = list(_TOKEN_PATTERN.finditer(self.text))
        start = next(token.end() for token in tokens if token[0] == "=")
        end = tokens[-2].start() if tokens[-2][0].startswith("#") else len(self.text)
        value = self.text[start:end].strip()
        start = self.text.index(value, start)
        return self.text[:start], value, self.text[start + len(value) :]

    def list_comments(self) -> list[str]:
        return [token for token in _TOKEN_PATTERN.findall(self.text) if token.startswith("#")]


def iter_statements(toml: str) -> Iterator[Statement]:
    """Yield the statements of the valid document `toml`, which ends with a newline."""
    start = depth = 0
    for token in _TOKEN_PATTERN.finditer(toml):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        elif token[0] == "\n" and not depth:
            yield Statement(toml[start : token.end()])
            start = token.end()


def list_paths(statements: Sequence[Statement]) -> list[ValuePath]:
    """Return the path of the value that each of `statements` defines, or () if it has none."""
    paths: list[ValuePath] = []
    table_path: ValuePath = ()
    array_lengths: Counter[ValuePath] = Counter()
    for statement in statements:
        if not statement.is_header:
            paths.append((*table_path, *statement.keys) if statement.keys else ())
            continue
        table_path = ()
        for depth, key in enumerate(statement.keys, 1):
            table_path = (*table_path, key)
            if depth == len(statement.keys) and statement.text.lstrip().startswith("[["):
                array_lengths[table_path] += 1
            if length := array_lengths[table_path]:
                table_path = (*table_path, length - 1)
        paths.append(table_path)
    return paths
