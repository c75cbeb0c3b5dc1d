"""What a project or a script requires: its dependencies, extras and dependency groups."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
lazy from packaging.dependency_groups import resolve_dependency_groups

from accelpick.config.poetry_project import PoetryProject
from accelpick.config.project_file import (
    SETUPTOOLS_FILENAMES,
    get_tool_table,
    get_typed_value,
    is_script,
    read_project_file,
)
from accelpick.config.requirements import InputRequirement, format_marker, parse_input_requirement
from accelpick.errors import InputError
from accelpick.models.release import DistributionMetadata
from accelpick.redaction import redact_secrets

# Runs the build backend of the project in a directory.
BuildMetadata = Callable[[Path], DistributionMetadata]

WILDCARD = "*"
_NO_EXTRA = ""  # The key of the dependencies that a project has without any extra.
_EXTRA_MARKER_PATTERN = re.compile(r"""\bextra\s*==\s*["']([\w.-]+)["']""")
# How PDM and Hatch refer to the project's directory in a requirement.
_ROOT_URL_PATTERN = re.compile(r"file:///?\$\{PROJECT_ROOT\}|\{root:uri\}")
DEFAULT_GROUP = "dev"


class Selection(NamedTuple):
    """An extra or a dependency group of a project."""

    kind: str  # "extra" or "group".
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def parse_selection(table: Mapping[str, Any]) -> Selection | None:
    """Return the extra or the group that a source or a conflict of uv's names in `table`."""
    for kind in ("extra", "group"):
        if kind in table:
            return Selection(kind, canonicalize_name(str(table[kind])))
    return None


class Pyproject:
    """A pyproject.toml, a script or a setup.py. Its requirements exclude the project itself."""

    def __init__(
        self,
        path: Path,
        build_metadata: BuildMetadata | None = None,
        *,
        without_written: bool = False,
    ) -> None:
        """Read `path`. `build_metadata` is needed only for dynamic dependencies."""
        self.path = path
        self._build_metadata = build_metadata
        self._document = read_project_file(path, without_written=without_written)
        self._project_table = self._get_typed_value(self._document, "project", dict)
        poetry_table = self.get_tool_table("poetry")
        self._poetry = PoetryProject(poetry_table, path)
        name = self._get_typed_value(self._project_table or poetry_table, "name", str)
        self.name = canonicalize_name(name)

    def _get_typed_value(self, table: Mapping[str, Any], key: str, expected_type: type) -> Any:
        return get_typed_value(table, key, expected_type, self.path)

    def get_tool_table(self, tool: str) -> dict[str, Any]:
        return get_tool_table(self._document, tool, self.path)

    @property
    def requires_python(self) -> SpecifierSet:
        text = self._get_typed_value(self._project_table, "requires-python", str)
        try:
            return SpecifierSet(text or self._poetry.requires_python)
        except InvalidSpecifier as error:
            raise InputError(f"in {self.path}, requires-python is wrong: {error}") from None

    @property
    def has_project_table(self) -> bool:
        return bool(self._project_table)

    @property
    def _uses_poetry_dependencies(self) -> bool:
        return self._poetry.has_dependencies and "dependencies" not in self._project_table

    @property
    def has_static_dependencies(self) -> bool:
        dynamic_keys = self._get_typed_value(self._project_table, "dynamic", list)
        is_dynamic = "dependencies" in dynamic_keys or "optional-dependencies" in dynamic_keys
        return self._uses_poetry_dependencies or (bool(self._project_table) and not is_dynamic)

    @property
    def _has_build_backend(self) -> bool:
        if "build-system" in self._document or self.path.name in SETUPTOOLS_FILENAMES:
            return True
        return self.path.with_name("setup.py").is_file()

    @property
    def declares_dependencies(self) -> bool:
        """False if the file only configures tools, or has no key for dependencies."""
        if self.has_static_dependencies:
            return self._uses_poetry_dependencies or "dependencies" in self._project_table
        return bool(self._project_table) or self._has_build_backend

    @property
    def is_virtual(self) -> bool:
        """True if the project says that only its dependencies are to be installed."""
        if self.get_tool_table("poetry").get("package-mode") is False:
            return True
        if self.get_tool_table("pdm").get("distribution") is False:
            return True
        return self.get_tool_table("uv").get("package") is False

    @property
    def is_package(self) -> bool:
        """True if `uv sync` would install the project itself."""
        if self.is_virtual or is_script(self.path):
            return False
        return self._has_build_backend or self.get_tool_table("uv").get("package") is True

    @cached_property
    def _lines_by_extra(self) -> Mapping[str, Sequence[str]]:
        """The unparsed requirements of each extra, and of `_NO_EXTRA`."""
        if self.has_static_dependencies:
            return self._read_static_dependencies()
        if self._project_table or self._has_build_backend:
            return self._build_dynamic_dependencies()
        if self.list_groups() or "workspace" in self.get_tool_table("uv"):
            return {_NO_EXTRA: []}
        raise InputError(f"{self.path} has no [project] table, and so no dependencies")

    def _read_static_dependencies(self) -> dict[str, Sequence[str]]:
        table = self._get_typed_value(self._project_table, "optional-dependencies", dict)
        lines = self._get_typed_value(self._project_table, "dependencies", list)
        if self._uses_poetry_dependencies:
            table = table or self._poetry.get_lines_by_extra()
            lines = self._poetry.list_required_lines()
        lines_by_extra: dict[str, Sequence[str]] = {
            canonicalize_name(extra): self._get_typed_value(table, extra, list) for extra in table
        }
        return lines_by_extra | {_NO_EXTRA: lines}

    @cached_property
    def _group_table(self) -> dict[str, Any]:
        """[dependency-groups], with the groups that uv, Poetry and PDM have in their own tables."""
        table = dict(self._get_typed_value(self._document, "dependency-groups", dict))
        tool_tables = [
            self._poetry.get_lines_by_group(),
            self._get_typed_value(self.get_tool_table("pdm"), "dev-dependencies", dict),
        ]
        if "dev-dependencies" in (uv_table := self.get_tool_table("uv")):
            tool_tables.append({DEFAULT_GROUP: uv_table["dev-dependencies"]})
        for tool_table in tool_tables:
            for name in tool_table:
                lines = self._get_typed_value(tool_table, name, list)
                # PDM marks an editable requirement with -e, which is not valid in a group.
                lines = [re.sub(r"^-e\s+(.*)#egg=(.*)", r"\2 @ \1", str(line)) for line in lines]
                table[name] = [*self._get_typed_value(table, name, list), *lines]
        return table

    def _build_dynamic_dependencies(self) -> dict[str, Sequence[str]]:
        """Run the build backend, which also determines the name of the project."""
        assert self._build_metadata
        metadata = self._build_metadata(self.path.parent)
        self.name = canonicalize_name(metadata.name)
        return {
            extra: _select_lines_for_extra(metadata.requires, extra)
            for extra in (_NO_EXTRA, *metadata.extras)
        }

    def list_extras(self) -> list[str]:
        return [extra for extra in self._lines_by_extra if extra != _NO_EXTRA]

    def select_extras(self, names: Sequence[str]) -> Sequence[str]:
        """Return the normalized `names`, with "*" expanded. An unknown extra is an error."""
        return self._select_names("extra", names, self.list_extras())

    def select_groups(self, names: Sequence[str]) -> Sequence[str]:
        """Return the normalized `names`, with "*" expanded. An unknown group is an error."""
        return self._select_names("dependency group", names, self.list_groups())

    def list_groups(self) -> list[str]:
        return list(map(canonicalize_name, self._group_table))

    def list_default_groups(self) -> Sequence[str]:
        """Return the groups that `uv sync` installs without being asked."""
        uv_table = self.get_tool_table("uv")
        if uv_table.get("default-groups") == "all":
            return self.list_groups()
        if "default-groups" in uv_table:
            names = self._get_typed_value(uv_table, "default-groups", list)
            return self.select_groups(list(map(str, names)))
        return [name for name in self.list_groups() if name == DEFAULT_GROUP]

    def list_conflicts(self) -> list[list[Selection]]:
        """Return the sets of extras and groups of which at most one can be installed."""
        conflicts = []
        for row in self._get_typed_value(self.get_tool_table("uv"), "conflicts", list):
            if not (isinstance(row, list) and all(isinstance(item, dict) for item in row)):
                raise InputError(f"in {self.path}, conflicts must be a list of lists of tables")
            own_items = [
                item
                for item in row
                if canonicalize_name(str(item.get("package", self.name))) == self.name
            ]
            conflicts.append([s for item in own_items if (s := parse_selection(item))])
        return conflicts

    def require_no_conflict(self, selections: Collection[Selection]) -> None:
        for conflict in self.list_conflicts():
            selected = [str(selection) for selection in conflict if selection in selections]
            if len(selected) > 1:
                message = f"{self.path} declares that {' and '.join(selected)} conflict"
                raise InputError(message, "select one of them, with --extra or --group")

    def list_dependencies(self, extras: Sequence[str]) -> list[InputRequirement]:
        """Return the requirements of the project and of its `extras`."""
        selected_extras = (_NO_EXTRA, *self.select_extras(extras))
        lines = [line for extra in selected_extras for line in self._lines_by_extra[extra]]
        return list(self._iter_requirements(lines))

    def list_group_dependencies(self, names: Sequence[str]) -> list[InputRequirement]:
        """Return the requirements of the dependency groups `names`."""
        groups = self.select_groups(names)
        try:
            lines = resolve_dependency_groups(self._group_table, *groups)
            return list(self._iter_requirements(lines))
        except ExceptionGroup as error_group:
            error: Exception = error_group
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            reason = redact_secrets(str(error).partition("\n")[0])
            raise InputError(f"in {self.path}, a dependency group is wrong: {reason}") from None

    def _select_names(
        self, kind: str, requested_names: Iterable[str], available_names: Sequence[str]
    ) -> Sequence[str]:
        names = [canonicalize_name(name) for name in requested_names]
        for name in names:
            if name != WILDCARD and name not in available_names:
                hint = f"it has {', '.join(available_names) or 'none'}"
                raise InputError(f"{self.path} has no {kind} named {name}", hint)
        return available_names if WILDCARD in names else names

    def _parse_line(self, line: object) -> InputRequirement:
        try:
            if not isinstance(line, str):
                raise InputError(f"{line!r} is not a requirement in quotes")
            if match := _ROOT_URL_PATTERN.search(line):
                line = line.replace(match[0], self.path.parent.resolve().as_uri())
                return replace(parse_input_requirement(line), is_relative_path=True)
            return parse_input_requirement(line, base=self.path.parent)
        except InputError as error:
            raise InputError(f"in {self.path}, {error}", error.hint) from None

    def _iter_requirements(
        self, lines: Iterable[object], expanded_extras: Collection[str] = ()
    ) -> Iterator[InputRequirement]:
        for line in lines:
            requirement = self._parse_line(line)
            if requirement.name == self.name:
                yield from self._expand_self_reference(requirement, expanded_extras)
            else:
                yield requirement

    def _expand_self_reference(
        self, reference: InputRequirement, expanded_extras: Collection[str]
    ) -> Iterator[InputRequirement]:
        """Yield the dependencies and extras that the project requires by naming itself.

        `expanded_extras` are already being expanded, and are skipped to end a cycle.
        """
        extras = self._select_names("extra", reference.extras, list(self._lines_by_extra))
        for extra in (_NO_EXTRA, *extras):
            if extra in expanded_extras:
                continue
            lines = self._lines_by_extra[extra]
            for requirement in self._iter_requirements(lines, {*expanded_extras, _NO_EXTRA, extra}):
                marker = combine_markers(reference.marker, requirement.marker)
                yield replace(requirement, marker=marker)


def list_allowed_minor_versions(requires_python: SpecifierSet, minors: Iterable[int]) -> list[int]:
    """Return those `minors` of Python 3 of which `requires_python` allows some patch release."""
    return [
        minor
        for minor in minors
        if any(requires_python.filter(f"3.{minor}.{patch}" for patch in range(100)))
    ]


def combine_markers(*markers: Marker | None) -> Marker | None:
    """Return the conjunction of `markers`, or None if all are None."""
    conditions = [f"({format_marker(marker)})" for marker in markers if marker]
    return Marker(" and ".join(conditions)) if conditions else None


def _select_lines_for_extra(lines: Iterable[str], extra: str) -> list[str]:
    """Return the Requires-Dist `lines` that `extra` adds, without any `extra ==` comparison."""

    def evaluate_comparison(match: re.Match[str]) -> str:
        # Markers have no literals for true and false.
        is_true = canonicalize_name(match[1]) == extra
        return 'python_version > "0"' if is_true else 'python_version < "0"'

    selected_lines = []
    for line in lines:
        line_extras = [str(canonicalize_name(name)) for name in _EXTRA_MARKER_PATTERN.findall(line)]
        if extra in (line_extras or [_NO_EXTRA]):
            selected_lines.append(_EXTRA_MARKER_PATTERN.sub(evaluate_comparison, line))
    return selected_lines
