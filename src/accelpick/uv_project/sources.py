"""Adding sources and their indexes, beside those that the user has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from accelpick.config.options import Options, get_index_key
from accelpick.config.pyproject import parse_selection
from accelpick.config.written_entries import list_sources
from accelpick.errors import InputError
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_marker_environment
from accelpick.output.uv_project import create_vendor_index_table
from accelpick.uv_project.document import INDEX_KEYS, SOURCES_KEYS, ProjectDocument
from accelpick.uv_project.entries import Entry
from accelpick.uv_project.markers import Condition, format_complement
from accelpick.uv_project.workspace import Workspace, is_conflicting

_PLATFORM_VARIABLES = {"sys_platform", "platform_system", "platform_machine"}


@dataclass(frozen=True, eq=False)
class _UserSource:
    """One of the user's sources, and the conditions under which it must cease to apply."""

    document: ProjectDocument
    key: str
    table: MutableMapping[str, Any]
    excluded_conditions: list[Condition] = field(default_factory=list)

    @property
    def marker(self) -> str:
        return str(self.table.get("marker", ""))

    def is_applicable(self, machine: Machine) -> bool:
        try:
            return not self.marker or Marker(self.marker).evaluate(get_marker_environment(machine))
        except InvalidMarker as error:
            message = f"in {self.document.path}, the uv source of {self.key} is wrong: {error}"
            raise InputError(message) from None

    @property
    def tests_only_platform(self) -> bool:
        """True if uv can prove that the marker excludes a platform on which it is false."""
        variables = re.findall(r"\b[a-z]+_\w+", re.sub(r"'[^']*'|\"[^\"]*\"", "", self.marker))
        return _PLATFORM_VARIABLES.issuperset(variables)


def list_index_tables(document: ProjectDocument) -> list[Mapping[str, Any]]:
    return list_sources(document.get_value(INDEX_KEYS))


class SourceWriter:
    """Adds sources to the first of `documents`, which are those of the members of `workspace`."""

    def __init__(
        self, workspace: Workspace, documents: Sequence[ProjectDocument], options: Options
    ) -> None:
        self._workspace = workspace
        self._documents = documents
        self._options = options
        self._user_sources: dict[str, list[_UserSource]] = {}
        self._new_sources: list[tuple[Entry, Condition]] = []
        # uv applies a source for an extra or a group only to the project that has it.
        members = list(workspace.members)
        self._document = documents[members.index(workspace.project) if workspace.scope else 0]

    def _iter_user_sources(self, name: str) -> Iterator[_UserSource]:
        """Yield the sources of `name` that uv resolves together with the new ones."""
        for member, document in zip(self._workspace.members, self._documents, strict=True):
            for key, value in (document.get_value(SOURCES_KEYS) or {}).items():
                for table in list_sources(value) if canonicalize_name(key) == name else ():
                    selection = parse_selection(table)
                    is_separate = selection and is_conflicting(member, selection)
                    if not is_separate or selection == self._workspace.scope:
                        yield _UserSource(document, key, table)
                    elif not self._workspace.scope:
                        raise InputError(
                            f"in {member.path}, an extra or a group selects the index of {name}",
                            f"name the one to write for, such as --{selection}",
                        )

    def _list_user_sources(self, name: str) -> list[_UserSource]:
        if name not in self._user_sources:
            self._user_sources[name] = list(self._iter_user_sources(name))
        return self._user_sources[name]

    def _has_index(self, source: _UserSource, url: str) -> bool:
        for table in (*list_index_tables(source.document), *list_index_tables(self._documents[0])):
            if "index" in source.table and table.get("name") == source.table["index"]:
                own_url = str(table.get("url"))
                own_urls = (own_url, self._options.apply_mirrors(own_url))
                return get_index_key(url) in map(get_index_key, own_urls)
        return False

    def add_source(self, entry: Entry, condition: Condition, machines: Sequence[Machine]) -> None:
        """Make the index of `entry` apply under `condition`, which is true on `machines`."""
        sources = self._list_user_sources(entry.name)
        applicable = [source for source in sources if any(map(source.is_applicable, machines))]
        is_covered = all(any(s.is_applicable(machine) for s in applicable) for machine in machines)
        if is_covered and all(self._has_index(source, entry.text) for source in applicable):
            return
        for source in sources:
            if source in applicable or (entry.index and not source.tests_only_platform):
                source.excluded_conditions.append(condition)
        if entry.index:
            self._new_sources.append((entry, condition))

    def apply_changes(self) -> list[str]:
        """Edit the documents, and return a note for each of the user's sources that is narrowed."""
        notes = []
        for name, sources in self._user_sources.items():
            for source in sources:
                if conditions := source.excluded_conditions:
                    marker = format_complement(conditions, source.marker)
                    source.document.set_source_marker(source.key, source.table, marker)
                    notes.append(
                        f"the project's own source of {name} now applies only where {marker}"
                    )
        keys = {canonicalize_name(key): key for key in self._document.get_value(SOURCES_KEYS) or ()}
        for entry, condition in self._new_sources:
            table = {"index": self._add_index(entry), "marker": str(condition)}
            if scope := self._workspace.scope:
                table[scope.kind] = scope.name
            key = keys.get(canonicalize_name(entry.name), entry.name)
            self._document.add_item((*SOURCES_KEYS, key), table)
        return notes

    def _add_index(self, entry: Entry) -> str:
        """Return the name of the index of `entry`, which is added unless the project has it."""
        assert entry.index
        for table in list_index_tables(self._document):
            if "name" in table and get_index_key(str(table.get("url"))) == get_index_key(
                entry.text
            ):
                return str(table["name"])
        new_table = create_vendor_index_table(entry.name, entry.index)
        names = {row.get("name") for item in self._documents for row in list_index_tables(item)}
        while new_table["name"] in names:
            new_table["name"] += "-accelpick"
        self._document.add_item(INDEX_KEYS, new_table)
        return str(new_table["name"])
