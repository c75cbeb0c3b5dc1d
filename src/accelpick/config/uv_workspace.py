"""Finding the root and the members of a uv workspace."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from accelpick.errors import InputError
from accelpick.input_files import read_tool_table


def _expand_patterns(patterns: Iterable[str], directory: Path) -> set[Path]:
    return {path.resolve() for pattern in patterns for path in directory.glob(pattern)}


def list_workspace_members(root: Path) -> list[Path]:
    """Return the pyproject.toml of each member of the workspace that `root` declares, if any."""
    workspace = (read_tool_table(root, "uv") or {}).get("workspace")
    if not isinstance(workspace, dict):
        return []
    try:
        members = _expand_patterns(workspace.get("members", ()), root.parent)
        members -= _expand_patterns(workspace.get("exclude", ()), root.parent)
    except TypeError, ValueError, NotImplementedError:
        raise InputError(f"in {root}, tool.uv.workspace is not as uv documents it") from None
    paths = (directory / "pyproject.toml" for directory in sorted(members))
    return [root.resolve(), *filter(Path.is_file, paths)]


def find_workspace_root(path: Path) -> Path | None:
    """Return the pyproject.toml of the workspace whose member is the pyproject.toml at `path`."""
    for directory in path.resolve().parents:
        root = directory / "pyproject.toml"
        if root.is_file() and (members := list_workspace_members(root)):
            return root if path.resolve() in members else None
    return None
