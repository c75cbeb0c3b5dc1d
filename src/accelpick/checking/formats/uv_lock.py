"""uv.lock, as `uv sync` installs it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.checking.formats import common
from accelpick.checking.selection import (
    DeclaredRequirement,
    LockedPackage,
    PinChange,
    PythonPin,
    Selection,
    SelectionRequest,
)
from accelpick.config.dependency_modifiers import DependencyModifiers
from accelpick.config.options import Sources
from accelpick.config.project_discovery import find_project
from accelpick.config.pyproject import WILDCARD
from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import read_text
from accelpick.errors import InputError, Refusal
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile
from accelpick.urls import convert_to_url

type _Table = Mapping[str, Any]

_SUPPORTED_VERSION = 1
_DIRECTORY_KEYS = ("editable", "virtual", "directory")
_TABLE_KEYS_BY_KIND = {
    "extra": ("optional-dependencies",),
    "group": ("dev-dependencies", "dependency-groups"),
}
_FLAG_BY_KIND = {"extra": "--optional", "group": "--group"}
_INLINE_INDEXES_PATTERN = r"(?m)^([ \t]*(?:(?:tool\.)?uv\.)?index\s*=\s*\[)(?=\s*[{#\]])"


class _Section(NamedTuple):
    """The base dependencies of `package` if `kind` is "project", or else an extra or a group."""

    kind: str
    package: str
    name: str = ""

    @property
    def marker_value(self) -> str:
        """The value of `extra` by which uv's markers test for this section."""
        return f"{self.kind}-{len(self.package)}-{self.package}-{self.name}".rstrip("-")


@dataclass(frozen=True)
class _Node:
    """A package with one `section` of its dependencies."""

    position: int
    section: _Section


class UvLock:
    """The lock at `path`, with the content `document`. `member_names` are those of --package."""

    python_pin: PythonPin | None = None

    def __init__(self, path: Path, document: _Table, member_names: Sequence[str] = ()) -> None:
        if document["version"] != _SUPPORTED_VERSION:
            message = f"{path} has version {document['version']} of uv's format"
            raise InputError(message, "a newer accelpick may read it")
        self.path = path
        self._document = document
        self._manifest = document.get("manifest", {})
        # Before uv 0.3, the key was `distribution`.
        self._packages: Sequence[_Table] = document.get("package", document.get("distribution", []))
        self._positions: dict[str, list[int]] = {}
        for position, package in enumerate(self._packages):
            self._positions.setdefault(package["name"], []).append(position)
        self.requires_python = [SpecifierSet(document.get("requires-python", ""))]
        self._conflicts = [list(map(_parse_conflict, s)) for s in document.get("conflicts", ())]
        self._members = self._list_members()
        if not (self._members or self._manifest):
            raise InputError(f"{path} has no project", "run uv lock")
        self._roots = self._select_roots(member_names)
        # The lock of the script NAME is NAME.lock, and the script has the requirements.
        self._is_script = not self._members and path.name != "uv.lock"
        self._pyproject_path = path.with_name("pyproject.toml")
        self._pyproject = (
            {} if self._is_script else common.read_sibling_table(path, "pyproject.toml")
        )
        indexes = self._pyproject.get("tool", {}).get("uv", {}).get("index", ())
        self._index_names = {
            item["url"].rstrip("/"): item["name"] for item in indexes if "name" in item
        }

    def _list_members(self) -> list[int]:
        """Return the positions of the workspace's own packages."""
        names = self._manifest.get("members", ())
        return [
            position
            for position, package in enumerate(self._packages)
            if (directory := _get_directory(package))
            and (directory == "." or package["name"] in names)
        ]

    def _select_roots(self, names: Sequence[str]) -> list[int]:
        """Return the members `names`, or that of the current directory, the root, or else all."""
        by_name = {self._packages[position]["name"]: position for position in self._members}
        if names := common.select_names(names, by_name, "workspace member", self.path):
            return [by_name[name] for name in names]
        project = find_project()
        by_directory = {
            (
                self.path.parent / (_get_directory(self._packages[position]) or "")
            ).resolve(): position
            for position in self._members
        }
        for directory in (project and project.directory, self.path.parent.resolve()):
            if directory and directory in by_directory:
                return [by_directory[directory]]
        return self._members

    def _list_sections(self, kind: str) -> list[_Section]:
        """Return the extras or the groups of the roots, including empty ones."""
        sections = []
        for package in (self._packages[position] for position in self._roots):
            metadata = package.get("metadata", {})
            declared = metadata.get("provides-extras" if kind == "extra" else "requires-dev", ())
            names = dict.fromkeys([*_get_tables(package, kind), *declared])
            sections += [_Section(kind, package["name"], name) for name in names]
        return sections

    def list_selections(self, machine: Machine, request: SelectionRequest) -> list[Selection]:
        markers = common.LockMarkerEvaluator(machine)
        supported = self._document.get("supported-markers", ())
        if supported and not any(map(markers.evaluate_marker, supported)):
            message = f"it is only for these environments: {'; '.join(supported)}"
            raise Refusal(message, cause="unavailable")
        extras, groups = self._list_sections("extra"), self._list_sections("group")
        root_groups = self._manifest.get("dependency-groups", {})
        groups += [_Section("group", "", name) for name in root_groups]
        group_names = {section.name for section in groups}
        default_groups = (
            self._pyproject.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
        )
        if default_groups == "all":
            default_groups = group_names
        selected_groups = [
            *group_names.intersection(map(canonicalize_name, default_groups)),
            *common.select_names(request.groups, group_names, "dependency group", self.path),
        ]
        extra_names = {section.name for section in extras}
        selected_extras = common.select_names(request.extras, extra_names, "extra", self.path)
        sections = [section for section in extras if section.name in selected_extras]
        sections += [section for section in groups if section.name in selected_groups]
        others = [self._packages[item]["name"] for item in self._members if item not in self._roots]
        notes = [
            *common.list_unselected_notes("extras", extra_names - {*selected_extras}, "--extra"),
            *common.list_unselected_notes("groups", group_names - {*selected_groups}, "--group"),
        ]
        selections = []
        for label, combination in self._iter_combinations(sections, request):
            selection, names = self._create_selection(combination, markers)
            unreached = set(others) - names
            member_notes = common.list_unselected_notes("members", unreached, "--package")
            selections.append(replace(selection, label=label, notes=[*notes, *member_notes]))
        return selections

    def _iter_combinations(
        self, sections: Sequence[_Section], request: SelectionRequest
    ) -> Iterator[tuple[str, list[_Section]]]:
        """Yield a label and the sections of each way to select `sections` without a conflict."""
        conflicts = [[item for item in items if item in sections] for items in self._conflicts]
        conflicts = [items for items in conflicts if len(items) > 1]
        if conflicts and WILDCARD not in (*request.extras, *request.groups):
            names = " and ".join(section.name for section in conflicts[0])
            raise InputError(f"{self.path} declares that {names} conflict", "select one of them")
        conflicting = {section for items in conflicts for section in items}
        common_sections = [section for section in sections if section not in conflicting]
        for section in sorted(conflicting):
            yield f"{section.kind} {section.name}", [section, *common_sections]
        if not conflicting:
            yield "", common_sections

    def _create_selection(
        self, sections: Sequence[_Section], markers: common.LockMarkerEvaluator
    ) -> tuple[Selection, set[str]]:
        """Return the selection of `sections`, and the names of all packages that it reaches."""
        enabled = {section.marker_value for section in sections}
        # A dependency may enable a further section. The set only grows, so the loop ends.
        while True:
            dependencies = self._walk_graph(sections, markers, enabled)
            reached = {node.section.marker_value for node in dependencies}
            if reached <= enabled:
                break
            enabled |= reached
        names_by_position: dict[int, set[str]] = {}
        for node, names in dependencies.items():
            names_by_position.setdefault(node.position, set()).update(names)
        packages = {}
        for position, names in names_by_position.items():
            if position not in self._members:
                package = self._create_package(self._packages[position], names)
                packages[package.name] = package
        exclusive = [s for s in sections if any(s in items for items in self._conflicts)]
        # A pin for the packages of a requested extra must not burden the base dependencies.
        extras = [section for section in sections if section.kind == "extra"]
        default = _Section("project", self._packages[self._roots[0]]["name"] if self._roots else "")
        declared = list(self._iter_declared(enabled, markers))
        selection = Selection(
            packages,
            declared=[item for item, applies in declared if applies],
            inapplicable=[item for item, applies in declared if not applies],
            section=self._get_flags(next(iter(exclusive or extras), default)),
            constraints=list(map(_parse_requirement, self._manifest.get("constraints", ()))),
            sources=self._get_sources(),
        )
        return selection, {node.section.package for node in dependencies}

    def _walk_graph(
        self, sections: Sequence[_Section], markers: common.LockMarkerEvaluator, enabled: set[str]
    ) -> dict[_Node, set[str]]:
        """Return the nodes that the roots and `sections` reach, with their dependencies' names."""
        pending = []
        for position in self._roots:
            name = self._packages[position]["name"]
            pending.append(_Node(position, _Section("project", name)))
            pending += [_Node(position, section) for section in sections if section.package == name]
        # A workspace without a root project, or a script, has its requirements in the manifest.
        root_edges = list(self._manifest.get("requirements", ()))
        for section in sections:
            if not section.package:
                root_edges += self._manifest["dependency-groups"][section.name]
        for edge in root_edges:
            pending += self._follow_edge(edge, markers, enabled)
        dependencies: dict[_Node, set[str]] = {}
        while pending:
            node = pending.pop()
            if node in dependencies:
                continue
            package, section = self._packages[node.position], node.section
            edges = package.get("dependencies", ())
            if section.name:
                edges = _get_tables(package, section.kind).get(section.name, ())
            targets = [item for edge in edges for item in self._follow_edge(edge, markers, enabled)]
            dependencies[node] = {item.section.package for item in targets} - {section.package}
            pending += targets
        return dependencies

    def _follow_edge(
        self, edge: _Table, markers: common.LockMarkerEvaluator, enabled: set[str]
    ) -> list[_Node]:
        """Return the nodes that the dependency `edge` selects, or none if its marker is false."""
        if not markers.evaluate_marker(edge.get("marker"), enabled):
            return []
        name = edge["name"]
        positions = [
            position
            for position in self._positions.get(name, ())
            if all(
                edge[key] == self._packages[position].get(key)
                for key in edge.keys() & {"version", "source"}
            )
        ]
        if len(positions) > 1:
            positions = [
                position
                for position in positions
                if any(
                    markers.evaluate_marker(marker, enabled)
                    for marker in self._packages[position].get("resolution-markers", [""])
                )
            ]
        if not positions:
            raise InputError(
                f"{self.path} has no package for a dependency on {name}", "run uv lock"
            )
        extras = edge.get("extra", edge.get("extras", ()))
        sections = [_Section("project", name), *(_Section("extra", name, item) for item in extras)]
        return [_Node(positions[0], section) for section in sections]

    def _create_package(self, table: _Table, dependencies: set[str]) -> LockedPackage:
        source = table["source"]
        registry = source.get("registry")
        url = None
        if "git" in source:
            url = f"git+{source['git']}"
        elif not registry:
            location = source.get("url") or source.get("path") or _get_directory(table) or ""
            url = convert_to_url(location, self.path.parent)
        index_url = convert_to_url(registry, self.path.parent) if registry else None
        entries = [*table.get("wheels", ()), *filter(None, [table.get("sdist")])]
        return LockedPackage(
            table["name"],
            Version(table["version"]) if "version" in table else None,
            tuple(_create_file(entry, index_url, url) for entry in entries),
            index_url,
            url,
            dependencies=dependencies,
        )

    def _iter_declared(
        self, enabled: set[str], markers: common.LockMarkerEvaluator
    ) -> Iterator[tuple[DeclaredRequirement, bool]]:
        """Yield each requirement outside the conflicts of `enabled`, and whether it applies."""
        excluded = {
            section
            for items in self._conflicts
            for section, other in product(items, items)
            if other != section and other.marker_value in enabled
        }
        member_names = {self._packages[position]["name"] for position in self._members}
        for table in self._manifest.get("requirements", ()):
            applies = markers.evaluate_marker(table.get("marker"))
            yield DeclaredRequirement(_parse_requirement(table)), applies
        for position in self._members:
            for section, table in _iter_requirement_tables(self._packages[position]):
                if section in excluded or table["name"] in member_names:
                    continue
                is_selected = section.marker_value in enabled
                requirement = _parse_requirement(table)
                applies = markers.evaluate_marker(table.get("marker"), [section.name])
                yield (
                    DeclaredRequirement(requirement, self._get_flags(section), is_selected),
                    applies,
                )

    def _get_flags(self, section: _Section) -> tuple[str, ...]:
        """Return the flags with which `uv add` writes to `section`."""
        flags = ("--package", section.package) if len(self._members) > 1 and section.package else ()
        return (*flags, _FLAG_BY_KIND[section.kind], section.name) if section.name else flags

    def _get_sources(self) -> Sources:
        """Return the settings that the lock records, for resolving it again."""
        overrides = [
            _parse_requirement(t) for t in self._manifest.get("overrides", ()) if "name" in t
        ]
        excluded = [name for name in self._manifest.get("excludes", ()) if isinstance(name, str)]
        options = self._document.get("options", {})
        cutoff = None if "exclude-newer-span" in options else options.get("exclude-newer")
        return Sources(
            modifiers=DependencyModifiers(overrides=overrides, excluded_names=excluded),
            cutoff=cutoff[:19] if isinstance(cutoff, str) else None,
        )

    def _iter_setting_edits(
        self, selection: Selection, changes: Sequence[PinChange], path: Path
    ) -> Iterator[str]:
        """Yield a command for each constraint or override that excludes one of `changes`.

        uv has no command for these settings, so the specifier is replaced in the file at `path`.
        """
        versions = {change.name: change.version for change in changes if change.version}
        for key, requirements in (
            ("constraint-dependencies", selection.constraints),
            ("override-dependencies", selection.sources.modifiers.overrides),
        ):
            for item in requirements:
                version = versions.get(item.name or "")
                if version and not item.specifier.contains(version, prereleases=True):
                    name = common.format_name_pattern(item.name or "")
                    # \x22 and \x27 are the quotes around a requirement.
                    pattern = rf"(?si)({key}\s*=.*?[\x22\x27]{name})\s*[<>=!~][^\x22\x27;]*"
                    yield common.format_substitution(
                        pattern, f"=={version.partition('+')[0]}", path
                    )

    def _iter_source_marker_edits(self, changes: Sequence[PinChange]) -> Iterator[str]:
        """Yield the commands that keep other platforms off the indexes of `changes`.

        `uv add --index` writes a source without the marker of its requirement.
        """
        names_by_marker: dict[str, list[str]] = {}
        for change in changes:
            if change.index_url and change.platform_marker:
                names_by_marker.setdefault(change.platform_marker, []).append(change.name)
        for marker, names in names_by_marker.items():
            pattern = rf"(?m)^((?:{'|'.join(names)}) = \{{ index = \S+) \}}"
            text = f', marker = "{marker}" }}'
            yield common.format_substitution(pattern, text, self._pyproject_path)

    def _format_index_addition(self, name: str, url: str) -> str:
        """Return a command that declares the explicit index `name` at `url`.

        `uv add --index` alone would let the index serve every other package too.
        """
        path = self._pyproject_path
        fields = [f'name = "{name}"', f'url = "{url}"', "explicit = true"]
        # A table cannot be appended to an inline array.
        if path.is_file() and re.search(_INLINE_INDEXES_PATTERN, read_text(path)):
            text = f"{{ {', '.join(fields)} }}, "
            return common.format_substitution(_INLINE_INDEXES_PATTERN, text, path)
        return common.format_append_command(["[[tool.uv.index]]", *fields], path)

    def _format_script_commands(
        self, selection: Selection, changes: Sequence[PinChange]
    ) -> list[str]:
        """Return the commands that make `changes` in the script, and update its lock."""
        script = self.path.with_suffix("")
        urls = {change.name: change.url for change in changes}
        edits = [
            replace(edit, specifier=f" @ {urls[edit.name]} ") if edit.index_url else edit
            for edit in common.list_requirement_edits(selection, changes)
        ]
        commands = list(self._iter_setting_edits(selection, changes, script))
        for verb, is_removal in (("remove", True), ("add", False)):
            if texts := [edit.text for edit in edits if edit.is_removal == is_removal]:
                commands.append(common.format_command("uv", verb, "--script", str(script), *texts))
        return commands

    def format_python_commands(self, version: str) -> list[str]:
        flags = common.list_directory_flags("--directory", self.path)
        return [common.format_command("uv", *flags, "python", "pin", version)]

    def format_commands(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> list[str]:
        uv = ["uv", *common.list_directory_flags("--directory", self.path)]
        # uv ignores the upper bounds of Requires-Python.
        changes = [replace(change, newest_python_marker=None) for change in changes]
        if self._is_script:
            return self._format_script_commands(selection, changes)
        edits = common.list_requirement_edits(selection, changes)
        commands = list(self._iter_setting_edits(selection, changes, self._pyproject_path))
        index_names = dict(self._index_names)
        arguments_by_command: dict[tuple[str, ...], list[str]] = {}
        for edit in sorted(edits, key=lambda edit: not edit.is_removal):
            command = ("remove" if edit.is_removal else "add", *edit.section)
            if url := (edit.index_url or "").rstrip("/"):
                if url not in index_names:
                    index_names[url] = common.derive_index_name(url)
                    commands.append(self._format_index_addition(index_names[url], url))
                command += ("--index", f"{index_names[url]}={url}")
            arguments_by_command.setdefault(command, []).append(edit.text)
        is_single = len(arguments_by_command) == 1 and not any(edit.index_url for edit in edits)
        for (verb, *flags), arguments in arguments_by_command.items():
            mode = "--no-sync" if is_single else "--frozen"
            commands.append(common.format_command(*uv, verb, mode, *flags, *arguments))
        commands += self._iter_source_marker_edits(changes)
        return commands if is_single else [*commands, common.format_command(*uv, "lock")]


def _parse_conflict(table: _Table) -> _Section:
    kind = next((key for key in _FLAG_BY_KIND if key in table), "project")
    return _Section(kind, table["package"], table.get(kind, ""))


def _get_directory(package: _Table) -> str | None:
    source = package["source"]
    return next((source[key] for key in _DIRECTORY_KEYS if key in source), None)


def _get_tables(package: _Table, kind: str) -> _Table:
    """Return the dependencies of each extra, or of each group, of `package`."""
    return next((package[key] for key in _TABLE_KEYS_BY_KIND[kind] if key in package), {})


def _create_file(entry: _Table, index_url: str | None, source_url: str | None) -> DistributionFile:
    """Return the file in `entry`, of a package from `index_url` or from `source_url`."""
    url = entry.get("url") or source_url or f"{(index_url or '').rstrip('/')}/{entry['path']}"
    uploaded = entry.get("upload-time", entry.get("upload_time"))
    return common.create_file(url, entry.get("hash"))._replace(
        size=entry.get("size"), uploaded=str(uploaded)[:19] if uploaded else None
    )


def _iter_requirement_tables(package: _Table) -> Iterator[tuple[_Section, _Table]]:
    """Yield the requirements that the member `package` declares, each with its section."""
    metadata, name = package.get("metadata", {}), package["name"]
    for table in metadata.get("requires-dist", ()):
        extras = common.list_tested_extras(table.get("marker", ""))
        yield _Section("extra", name, extras[0]) if extras else _Section("project", name), table
    for group, tables in metadata.get("requires-dev", {}).items():
        yield from ((_Section("group", name, group), table) for table in tables)


def _parse_requirement(table: _Table) -> InputRequirement:
    """Return the requirement in `table`, as it is written in pyproject.toml."""
    marker = common.remove_extra_tests(table.get("marker", ""))
    return InputRequirement(
        table["name"],
        SpecifierSet(table.get("specifier", "")),
        tuple(table.get("extras", ())),
        Marker(marker) if marker else None,
        url=table.get("url") or table.get("git") or table.get("path"),
    )
