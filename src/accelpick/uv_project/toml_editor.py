"""Changing the values of a TOML document, while keeping its comments and its other lines.

tomlkit edits only single values here. Given a whole document, it drops the comments that follow a
deleted table, and corrupts or fails on a table that is defined by several dotted keys.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import Array

from accelpick.input_files import parse_toml
from accelpick.uv_project.toml_statements import Statement, ValuePath, iter_statements, list_paths

# A new list of tables with a longer path, such as a package's sources, is written inline.
_MAX_TABLE_ARRAY_DEPTH = 3


def update_toml(
    toml: str, values: Mapping[str, Any], generated_comments: Mapping[ValuePath, str]
) -> str:
    """Return `toml` with the `values`. Items that a list has already keep their order.

    The value at a path in `generated_comments` is written on one line, followed by that comment.
    """
    editor = _TomlEditor(toml, generated_comments)
    editor.update_value((), parse_toml(toml), values)
    return "".join(statement.text for statement in editor.statements)


class _TomlEditor:
    def __init__(self, toml: str, generated_comments: Mapping[ValuePath, str]) -> None:
        self.statements = list(iter_statements(toml))
        self._generated_comments = generated_comments

    def _find_statements(self, prefix: ValuePath) -> dict[int, ValuePath]:
        """Return the position and the path of each statement that defines a part of `prefix`."""
        paths = enumerate(list_paths(self.statements))
        return {n: path for n, path in paths if path and path[: len(prefix)] == prefix}

    def _find_statement(self, path: ValuePath) -> int | None:
        return next((n for n, other in self._find_statements(path).items() if other == path), None)

    def _replace_statement(self, position: int, text: str) -> None:
        """Replace a statement with `text`, above which any comment that it lacks is kept."""
        kept_comments = {*Statement(text).list_comments(), *self._generated_comments.values()}
        comments = self.statements[position].list_comments()
        lines = [f"{comment}\n" for comment in comments if comment not in kept_comments]
        self.statements[position : position + 1] = iter_statements("".join([*lines, text]))

    def update_value(self, path: ValuePath, old: Any, new: Any) -> None:
        """Change the value at `path` from `old` to `new`. None stands for an absent value."""
        if old == new:
            return
        position = self._find_statement(path)
        if new is None:
            self._remove_value(path)
        elif old is None:
            self._add_value(path, new)
        elif position is not None and self.statements[position].is_pair:
            prefix, text, suffix = self.statements[position].split_pair()
            if path in self._generated_comments:
                text = _format_inline(new)
            else:
                text = _update_value_text(text, old, new)
            self._replace_statement(position, prefix + text + suffix)
        elif isinstance(old, dict) and isinstance(new, dict):
            for key in new | old:
                self.update_value((*path, key), old.get(key), new.get(key))
        elif isinstance(old, list):
            self._update_table_array(path, old, new)
        else:
            self._remove_value(path)
            self._add_value(path, new)

    def _update_table_array(self, path: ValuePath, old: list[Any], new: list[Any]) -> None:
        replacements, added_items = _match_items(old, new)
        for count, item in enumerate(added_items, len(old)):
            self._add_array_table((*path, count), item)
        for index in sorted(replacements, reverse=True):
            self.update_value((*path, index), old[index], replacements[index])

    def _remove_value(self, path: ValuePath) -> None:
        for position in sorted(self._find_statements(path), reverse=True):
            is_header = self.statements[position].is_header
            self._replace_statement(position, "")
            texts = [statement.text for statement in self.statements]
            has_blank_line_after = texts[position : position + 1] in ([], ["\n"])
            if is_header and position and texts[position - 1] == "\n" and has_blank_line_after:
                del self.statements[position - 1]

    def _add_value(self, path: ValuePath, value: Any) -> None:
        is_table_list = isinstance(value, list) and value and isinstance(value[0], dict)
        if isinstance(value, dict):
            self.update_value(path, {}, value)
        elif is_table_list and len(path) <= _MAX_TABLE_ARRAY_DEPTH:
            self._update_table_array(path, [], value)
        else:
            position, table_depth = self._find_pair_position(path[:-1])
            text = _format_value(value)
            if path in self._generated_comments:
                text = f"{_format_inline(value)}  {self._generated_comments[path]}"
            pair = Statement(f"{_format_key(path[table_depth:])} = {text}\n")
            self.statements.insert(position, pair)

    def _add_array_table(self, path: ValuePath, table: Mapping[str, Any]) -> None:
        pairs = [f"{_format_key([key])} = {_format_inline(table[key])}\n" for key in table]
        self._insert_table(path[:-1], "".join([f"[[{_format_key(path)}]]\n", *pairs]))

    def _find_pair_position(self, table_path: ValuePath) -> tuple[int, int]:
        """Return where a new key of a table goes, and the length of the path of that section."""
        for position, path in reversed(self._find_statements(table_path).items()):
            statement = self.statements[position]
            depth = len(path) if statement.is_header else len(path) - len(statement.keys)
            if depth <= len(table_path):
                return position + 1, depth
        if not table_path:
            return 0, 0
        return self._insert_table(table_path, f"[{_format_key(table_path)}]\n"), len(table_path)

    def _insert_table(self, path: ValuePath, text: str) -> int:
        """Insert the table `text` after its closest relative, and return the position after it."""
        relatives = self._find_statements(path) or self._find_statements(path[:-1][:2])
        position = len(self.statements)
        if relatives and len(path) > 2:
            position = self._find_section_end(max(relatives))
        statements = list(iter_statements(f"\n{text}" if position else text))
        self.statements[position:position] = statements
        end = position + len(statements)
        if end < len(self.statements) and self.statements[end].text.strip():
            self.statements.insert(end, Statement("\n"))
        return end

    def _find_section_end(self, start: int) -> int:
        """Return the end of the section at `start`, without the next header's comments."""
        statements = self.statements
        headers = [n for n in range(start + 1, len(statements)) if statements[n].is_header]
        end = headers[0] if headers else len(statements)
        while headers and statements[end - 1].text.lstrip().startswith("#"):
            end -= 1
        while not statements[end - 1].text.strip():
            end -= 1
        return end


def _match_items(old: list[Any], new: list[Any]) -> tuple[dict[int, Any], list[Any]]:
    """Return what replaces each changed position of `old`, and the other items that are `new`.

    A table is replaced by one that differs in a single key, and any other item by None.
    """
    added_items = [item for item in new if item not in old]
    replacements = {}
    for index, item in enumerate(old):
        if item not in new:
            match = next((other for other in added_items if _is_similar_table(item, other)), None)
            replacements[index] = match
            if match is not None:
                added_items.remove(match)
    return replacements, added_items


def _is_similar_table(old: Any, new: Any) -> bool:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return False
    return sum(old.get(key) != new.get(key) for key in old | new) == 1


def _update_value_text(text: str, old: Any, new: Any) -> str:
    """Return `text`, which has the value `old`, with the value `new`."""
    array = tomlkit.value(text)
    if not (isinstance(array, Array) and isinstance(new, list)):
        return _format_value(new)
    replacements, added_items = _match_items(old, new)
    for item in added_items:
        array.append(tomlkit.value(_format_inline(item)))
    for index in sorted(replacements, reverse=True):
        if replacements[index] is None:
            del array[index]
        else:
            array[index] = tomlkit.value(_format_inline(replacements[index]))
    if added_items and "\n" not in text:
        array.multiline(True)
    return array.as_string()


def _format_key(path: Sequence[str | int]) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in path if isinstance(key, str))


def _format_value(value: Any) -> str:
    """Return `value` as TOML, with each item of a list on a line of its own."""
    if isinstance(value, list) and value:
        return "".join(["[\n", *(f"    {_format_inline(item)},\n" for item in value), "]"])
    return _format_inline(value)


def _format_inline(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_inline, value))}]"
    if isinstance(value, dict):
        pairs = [f"{_format_key([key])} = {_format_inline(value[key])}" for key in value]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    text: str = tomlkit.item(value).as_string()
    return text
