"""poetry.lock, as `poetry install` installs it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.checking.formats import common
from accelpick.checking.formats.poetry_project import (
    MAIN_GROUP,
    PoetryDependency,
    PoetryProject,
    allows_version,
    iter_table_dependencies,
    parse_constraint,
    parse_extra_names,
)
from accelpick.checking.package_files import is_default_index
from accelpick.checking.selection import (
    DeclaredRequirement,
    LockedPackage,
    PinChange,
    PythonPin,
    Selection,
    SelectionRequest,
)
from accelpick.config.requirements import InputRequirement
from accelpick.errors import InputError
from accelpick.index.indexes import DEFAULT_INDEX_URL
from accelpick.machine.model import Machine
from accelpick.urls import convert_to_url

type _Table = Mapping[str, Any]

_SUPPORTED_MAJOR_VERSIONS = ("1", "2")


class PoetryLock:
    """The lock at `path`, whose parsed content is `document`."""

    python_pin: PythonPin | None = None

    def __init__(self, path: Path, document: _Table) -> None:
        metadata = document["metadata"]
        version = metadata.get("lock-version", "1.0")
        if version.partition(".")[0] not in _SUPPORTED_MAJOR_VERSIONS:
            message = f"{path} has version {version} of Poetry's format"
            raise InputError(message, "a newer accelpick may read it")
        self.path = path
        self.requires_python = parse_constraint(metadata.get("python-versions", "*"))
        self._tables: dict[str, list[_Table]] = {}
        for table in document.get("package", ()):
            self._tables.setdefault(canonicalize_name(table["name"]), []).append(table)
        # Before version 2.0, the files are not in their packages.
        self._files = {canonicalize_name(k): v for k, v in metadata.get("files", {}).items()}
        self._extras: _Table = {
            canonicalize_name(k): v for k, v in document.get("extras", {}).items()
        }
        self._project = PoetryProject(common.read_sibling_table(path, "pyproject.toml"))

    def list_selections(self, machine: Machine, request: SelectionRequest) -> list[Selection]:
        tables = [table for group in self._tables.values() for table in group]
        extra_names = self._extras.keys() | self._project.extras.keys()
        group_names = {canonicalize_name(name) for t in tables for name in t.get("groups", ())}
        all_groups = group_names | self._project.groups.keys()
        extras = common.select_names(request.extras, extra_names, "extra", self.path)
        groups = all_groups - self._project.optional_groups
        groups.update(common.select_names(request.groups, all_groups, "group", self.path))
        walker = _GraphWalker(self._tables, machine, extras)
        declared = list(self._iter_declared(walker, extras, groups))
        if group_names:  # From version 2.1, each package has its groups and its marker.
            dependencies = walker.select_marked_packages(groups)
        else:
            dependencies = walker.walk_graph(self._list_roots(extras, groups))
        packages = [self._create_package(table, names) for table, names in dependencies]
        notes = [
            *common.list_unselected_notes("extras", extra_names - {*extras}, "--extra"),
            *common.list_unselected_notes("groups", all_groups - groups, "--group"),
        ]
        by_name = {item.name: item for item in packages}
        return [Selection(by_name, declared=declared, uses_installer_settings=False, notes=notes)]

    def _list_roots(self, extras: Sequence[str], groups: Collection[str]) -> list[PoetryDependency]:
        """Return the project's dependencies, or without a project those that nothing requires."""
        project = self._project
        roots = [item for name in groups for item in project.groups.get(name, ())]
        if any(project.groups.values()) or project.extras:
            return roots + [item for name in extras for item in project.extras.get(name, ())]
        required = {
            canonicalize_name(name)
            for tables in self._tables.values()
            for table in tables
            for name in table.get("dependencies", ())
        }
        names = [
            n for n in self._tables.keys() - required if not self._tables[n][0].get("optional")
        ]
        names += [
            name for extra in extras for name in parse_extra_names(self._extras.get(extra, []))
        ]
        return [PoetryDependency(name) for name in names]

    def _get_sections(self) -> dict[tuple[str, ...], list[PoetryDependency]]:
        """Return the project's dependencies, by the flags with which `poetry add` writes them."""
        sections = {_get_group_flags(name): items for name, items in self._project.groups.items()}
        for name, items in self._project.extras.items():
            sections["--optional", name] = items
        return sections

    def _iter_declared(
        self, walker: _GraphWalker, extras: Collection[str], groups: Collection[str]
    ) -> Iterator[DeclaredRequirement]:
        selected = [*map(_get_group_flags, groups), *(("--optional", name) for name in extras)]
        for section, items in self._get_sections().items():
            for item in filter(walker.is_applicable, items):
                versions = [table["version"] for table in self._tables.get(item.name, ())]
                alternatives = parse_constraint(item.constraint)
                requirement = InputRequirement(
                    item.name,
                    max(alternatives, key=lambda specifier: any(specifier.filter(versions))),
                    item.extras,
                    Marker(item.marker) if item.marker else None,
                    url=item.url,
                )
                yield DeclaredRequirement(requirement, section, section in selected)

    def _create_package(self, table: _Table, dependencies: Collection[str]) -> LockedPackage:
        name, version = canonicalize_name(table["name"]), Version(table["version"])
        source = table.get("source", {})
        kind, url, index_url = source.get("type"), None, None
        if kind == "git":
            url = f"git+{source['url']}"
        elif kind in ("url", "file", "directory"):
            url = convert_to_url(source["url"], self.path.parent)
        else:
            index_url = source.get("url", DEFAULT_INDEX_URL)
        file_url = url if url and kind in ("url", "file") else ""
        files = [
            common.create_file(file_url, entry.get("hash"), filename=entry["file"])
            for entry in table.get("files", self._files.get(name, ()))
        ]
        if "files" not in table and len(self._tables[name]) > 1:
            files = [file for file in files if f"-{version}" in file.filename]
        if file_url and not files:
            files = [common.create_file(file_url)]
        return LockedPackage(name, version, tuple(files), index_url, url, dependencies=dependencies)

    def format_python_commands(self, version: str) -> list[str]:
        return []

    def _has_ambiguous_entry(
        self, edits: Sequence[common.RequirementEdit], changes: Sequence[PinChange]
    ) -> bool:
        """Return True if a name in `edits` has, or must get, an entry for another platform.

        `poetry add` overwrites the first entry of a name, whatever its marker is.
        """
        entries = [
            (item.name, key) for key, items in self._get_sections().items() for item in items
        ]
        remaining = {
            (c.name, c.remaining_marker) for c in changes if c.version and c.remaining_marker
        }
        return any(
            entries.count((edit.name, edit.section)) > 1 or (edit.name, edit.marker) in remaining
            for edit in edits
        )

    def format_commands(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> list[str]:
        poetry = ["poetry", *common.list_directory_flags("--directory", self.path)]
        # `poetry add` replaces a requirement, so a marker would drop it on other platforms.
        declared_names = {item.name for item in selection.declared}
        changes = [
            replace(change, platform_marker=None) if change.name in declared_names else change
            for change in changes
        ]
        edits = common.list_requirement_edits(selection, changes)
        if self._has_ambiguous_entry(edits, changes):
            return []
        source_names = dict(self._project.source_names)
        commands = []
        arguments_by_command: dict[tuple[str, ...], list[str]] = {}
        for edit in sorted(edits, key=lambda edit: not edit.is_removal):
            command = ("add", *edit.section)
            if edit.is_removal:
                command = ("remove", *(edit.section if "--group" in edit.section else ()))
            if url := (edit.index_url or "").rstrip("/"):
                if url not in source_names:
                    if is_default_index(url):
                        source_names[url] = "PyPI"
                        source = ["PyPI"]
                    else:
                        source_names[url] = common.derive_index_name(url)
                        source = ["--priority=explicit", source_names[url], url]
                    commands.append(common.format_command(*poetry, "source", "add", *source))
                command += ("--source", source_names[url])
            arguments_by_command.setdefault(command, []).append(edit.text)
        for (verb, *flags), arguments in arguments_by_command.items():
            commands.append(common.format_command(*poetry, verb, "--lock", *flags, *arguments))
        return commands


def _get_group_flags(name: str) -> tuple[str, ...]:
    return () if name == MAIN_GROUP else ("--group", name)


class _GraphWalker:
    """Selects among the package `tables` of a lock, for `machine` and the project's `extras`."""

    def __init__(
        self, tables: Mapping[str, Sequence[_Table]], machine: Machine, extras: Collection[str]
    ) -> None:
        self._tables = tables
        self._python = machine.python_version
        self._markers = common.LockMarkerEvaluator(machine)
        self._extras = extras

    def is_applicable(self, item: PoetryDependency, extras: Collection[str] | None = None) -> bool:
        """Return True if `item` applies, as a dependency of a package with `extras`."""
        if not allows_version(item.python, self._python):
            return False
        return self._markers.evaluate_marker(
            item.marker, self._extras if extras is None else extras
        )

    def select_marked_packages(self, groups: Collection[str]) -> list[tuple[_Table, set[str]]]:
        """Return the packages of `groups` whose marker holds, with their dependencies' names."""
        selected = {}
        for name, tables in self._tables.items():
            for table in tables:
                markers = table.get("markers", "")
                if any(
                    self._markers.evaluate_marker(
                        markers if isinstance(markers, str) else markers.get(group), self._extras
                    )
                    for group in table["groups"]
                    if canonicalize_name(group) in groups
                ):
                    selected[name] = table
        return [
            (table, selected.keys() & map(canonicalize_name, table.get("dependencies", ())))
            for table in selected.values()
        ]

    def walk_graph(self, roots: Sequence[PoetryDependency]) -> list[tuple[_Table, set[str]]]:
        """Return the packages that `roots` reach, with their dependencies' names."""
        selected: dict[str, tuple[_Table, set[str]]] = {}
        visited = set()
        pending = list(filter(self.is_applicable, roots))
        for dependency in pending:  # It grows, and each name with its extras is expanded once.
            table = self._find_table(dependency)
            if not table or (dependency.name, dependency.extras) in visited:
                continue
            visited.add((dependency.name, dependency.extras))
            table, names = selected.setdefault(dependency.name, (table, set()))
            optional_names = [
                name
                for extra, entries in table.get("extras", {}).items()
                if canonicalize_name(extra) in dependency.extras
                for name in parse_extra_names(entries)
            ]
            for item in iter_table_dependencies(table.get("dependencies", {})):
                is_enabled = not item.is_optional or item.name in optional_names
                if is_enabled and self.is_applicable(item, dependency.extras):
                    names.add(item.name)
                    pending.append(item)
        return list(selected.values())

    def _find_table(self, dependency: PoetryDependency) -> _Table | None:
        """Return the newest of the locked packages that suit `dependency` best."""

        def get_rank(table: _Table) -> tuple[object, ...]:
            source = table.get("source", {})
            return (
                dependency.url == (source.get("url") if source.get("type") != "legacy" else None),
                allows_version(dependency.constraint, table["version"]),
                allows_version(table.get("python-versions", "*"), self._python),
                (dependency.source or "pypi").lower() == source.get("reference", "pypi").lower(),
                Version(table["version"]),
            )

        return max(self._tables.get(dependency.name, ()), key=get_rank, default=None)
