"""`[tool.uv.sources]`: where a project's dependencies come from, if not from the usual indexes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from accelpick.config.poetry_project import PoetryProject
from accelpick.config.project_file import get_tool_table, get_typed_value, read_project_file
from accelpick.config.requirements import InputRequirement, ProjectIndex
from accelpick.config.uv_indexes import add_index_credentials
from accelpick.config.uv_workspace import find_workspace_root, list_workspace_members
from accelpick.errors import InputError
from accelpick.input_files import read_toml
from accelpick.urls import convert_to_url, is_relative_location


class UvSources:
    """The sources of the pyproject.toml at `path`, over those of its workspace's root.

    A dependency of Poetry's that names a `source` has that index as its source.
    """

    def __init__(self, path: Path, *, without_written: bool = False) -> None:
        self._path = path
        self._without_written = without_written
        self._root = find_workspace_root(path)
        # By project name, the file that has its sources, and their tables.
        self._entries: dict[str, tuple[Path, list[Any]]] = {}
        self._indexes: dict[str, ProjectIndex] = {}
        if self._root:
            self._read_file(self._root)
        self._read_file(path)

    def _read_file(self, file: Path) -> None:
        """Add the sources and named indexes of the pyproject.toml `file`, replacing others."""
        document = read_project_file(file, without_written=self._without_written)
        table = get_tool_table(document, "uv", file)
        sources = table.get("sources", {})
        indexes = table.get("index", [])
        if not (isinstance(sources, dict) and isinstance(indexes, list)):
            message = f"in {file}, tool.uv.sources must be a table, and tool.uv.index a list"
            raise InputError(message)
        if poetry_table := get_tool_table(document, "poetry", file):
            sources = PoetryProject(poetry_table, file).get_index_sources() | sources
            indexes = [*get_typed_value(poetry_table, "source", list, file), *indexes]
        for name, entry in sources.items():
            entries = entry if isinstance(entry, list) else [entry]
            self._entries[canonicalize_name(name)] = file, entries
        for row in indexes:
            match row:
                case {"name": str(name), "url": str(url)}:
                    url = convert_to_url(add_index_credentials(url, name), file.parent)
                    self._indexes[name] = ProjectIndex(url, is_flat=row.get("format") == "flat")

    @property
    def names(self) -> Collection[str]:
        return self._entries.keys()

    def iter_constraints(
        self, name: str, extras: Collection[str], groups: Collection[str]
    ) -> Iterator[InputRequirement]:
        """Yield a constraint for each source of `name` that applies to `extras` and `groups`."""
        file, entries = self._entries.get(name, (self._path, []))
        for entry in entries:
            try:
                if not isinstance(entry, dict):
                    raise InputError("it is not a table")
                if "extra" in entry and canonicalize_name(str(entry["extra"])) not in extras:
                    continue
                if "group" in entry and canonicalize_name(str(entry["group"])) not in groups:
                    continue
                marker = Marker(str(entry["marker"])) if "marker" in entry else None
                yield self._parse_entry(InputRequirement(name, marker=marker), entry, file)
            except (InputError, InvalidMarker) as error:
                reason = str(error).partition("\n")[0]
                message = f"in {file}, the uv source of {name} is wrong: {reason}"
                raise InputError(message, "correct it, or add --no-sources") from None

    def _parse_entry(
        self, constraint: InputRequirement, entry: Mapping[str, Any], file: Path
    ) -> InputRequirement:
        """Return `constraint` with the index or URL that the source `entry` in `file` gives."""
        fragment = f"#subdirectory={entry['subdirectory']}" if entry.get("subdirectory") else ""
        match entry:
            case {"index": str(index_name)} if index_name in self._indexes:
                return replace(constraint, index=self._indexes[index_name])
            case {"index": index_name}:
                raise InputError(f"tool.uv.index has no index named {index_name}")
            case {"workspace": True | str() as workspace}:
                root = (
                    self._root if workspace is True else file.parent / workspace / "pyproject.toml"
                )
                url = _find_member(root, constraint.name).parent.as_uri()
                is_editable = entry.get("editable") is not False
                return replace(constraint, url=url, is_editable=is_editable, is_relative_path=True)
            case {"path": str(path)}:
                return replace(
                    constraint,
                    url=convert_to_url(path, file.parent),
                    is_editable=entry.get("editable") is True,
                    is_relative_path=is_relative_location(path),
                )
            case {"url": str(url)}:
                return replace(constraint, url=convert_to_url(url) + fragment)
            case {"git": str(url)}:
                url = f"git+{url.removeprefix('git+')}"
                if revision := entry.get("rev") or entry.get("tag") or entry.get("branch"):
                    url += f"@{revision}"
                return replace(constraint, url=convert_to_url(url) + fragment)
        raise InputError("it has none of index, workspace, path, url and git")


def _find_member(root: Path | None, name: str | None) -> Path:
    """Return the pyproject.toml of the member `name` of the workspace that `root` declares."""
    members = (list_workspace_members(root) or [root.resolve()]) if root else []
    for path in members:
        match read_toml(path):
            case {"project": {"name": str(text)}} if canonicalize_name(text) == name:
                return path
    raise InputError("the workspace has no such member")
