"""Converting the dependency tables of [tool.poetry] to standard requirements."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from accelpick.config.poetry_constraints import (
    CLAUSE_PATTERN,
    convert_python_requirement,
    convert_version_constraint,
)
from accelpick.config.project_file import get_typed_value
from accelpick.errors import InputError


def _convert_python_constraint(text: str) -> str:
    """Return the marker for the `python` key of a dependency."""
    alternatives = []
    for alternative in filter(None, text.split("|")):
        comparisons = []
        for operator, version in CLAUSE_PATTERN.findall(convert_version_constraint(alternative)):
            variable = "python_full_version" if version.count(".") > 1 else "python_version"
            comparisons.append(f"{variable} {operator} '{version}'")
        alternatives.append(" and ".join(comparisons))
    return " or ".join(alternatives)


def _convert_marker(entry: Mapping[str, Any]) -> str:
    conditions = [entry.get("markers"), _convert_python_constraint(entry.get("python", ""))]
    if "platform" in entry:
        conditions.append(f"sys_platform == '{entry['platform']}'")
    return " and ".join(f"({condition})" for condition in conditions if condition)


def _convert_location(entry: Mapping[str, Any]) -> str | None:
    location: str | None = entry.get("url") or entry.get("path") or entry.get("file")
    if "git" in entry:
        location = "git+" + re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", entry["git"])
        if revision := entry.get("rev") or entry.get("tag") or entry.get("branch"):
            location += f"@{revision}"
    if location and "subdirectory" in entry:
        location += f"#subdirectory={entry['subdirectory']}"
    return location


def _convert_dependency(name: str, entry: Mapping[str, Any]) -> str:
    line = name
    if entry.get("extras"):
        line += f"[{','.join(entry['extras'])}]"
    if location := _convert_location(entry):
        line += f" @ {location}"
    else:
        line += convert_version_constraint(entry.get("version", "*"))
    marker = _convert_marker(entry)
    return f"{line} ; {marker}" if marker else line


class PoetryProject:
    """The `table` [tool.poetry] of the pyproject.toml at `path`."""

    def __init__(self, table: Mapping[str, Any], path: Path) -> None:
        self._table = table
        self._path = path
        self._dependencies = get_typed_value(table, "dependencies", dict, path)

    @property
    def has_dependencies(self) -> bool:
        return bool(self._dependencies)

    @property
    def requires_python(self) -> str:
        try:
            return convert_python_requirement(str(self._dependencies.get("python", "*")))
        except ValueError as error:
            raise InputError(f"in {self._path}, cannot read python: {error}") from None

    def _iter_entries(self, dependencies: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
        """Yield the name, the table and the requirement of each entry in `dependencies`."""
        for name, value in dependencies.items():
            if name == "python":
                continue
            for item in value if isinstance(value, list) else [value]:
                entry = {"version": item} if isinstance(item, str) else item
                try:
                    line = _convert_dependency(name, entry)
                except (ValueError, TypeError, AttributeError) as error:
                    message = f"in {self._path}, cannot read Poetry's dependency {name}: {error}"
                    raise InputError(message) from None
                yield canonicalize_name(name), entry, line

    def list_required_lines(self) -> list[str]:
        entries = self._iter_entries(self._dependencies)
        return [line for _, entry, line in entries if not entry.get("optional")]

    def get_lines_by_extra(self) -> dict[str, list[str]]:
        entries = list(self._iter_entries(self._dependencies))
        extras = get_typed_value(self._table, "extras", dict, self._path)
        lines_by_extra = {}
        for extra in extras:
            texts = get_typed_value(extras, extra, list, self._path)
            names = {canonicalize_name(str(text)) for text in texts}
            lines_by_extra[extra] = [line for name, _, line in entries if name in names]
        return lines_by_extra

    def _get_group_tables(self) -> dict[str, dict[str, Any]]:
        groups = get_typed_value(self._table, "group", dict, self._path)
        tables = {}
        for name in groups:
            group = get_typed_value(groups, name, dict, self._path)
            tables[name] = get_typed_value(group, "dependencies", dict, self._path)
        if legacy_table := get_typed_value(self._table, "dev-dependencies", dict, self._path):
            tables["dev"] = legacy_table | tables.get("dev", {})
        return tables

    def get_lines_by_group(self) -> dict[str, list[str]]:
        return {
            name: [line for _, _, line in self._iter_entries(table)]
            for name, table in self._get_group_tables().items()
        }

    def get_index_sources(self) -> dict[str, list[dict[str, str]]]:
        """Return the dependencies that name a `source`, in the form of [tool.uv.sources]."""
        sources: dict[str, list[dict[str, str]]] = {}
        for table in (self._dependencies, *self._get_group_tables().values()):
            for name, entry, _ in self._iter_entries(table):
                if str(entry.get("source", "pypi")).lower() != "pypi":
                    source = {"index": entry["source"]}
                    if marker := _convert_marker(entry):
                        source["marker"] = marker
                    sources.setdefault(name, []).append(source)
        return sources
