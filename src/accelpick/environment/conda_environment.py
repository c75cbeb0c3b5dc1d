"""The conda environment that a command targets, and the packages installed in it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from accelpick.environment.conda_prefix import (
    CondaMetaEntry,
    find_conda_program,
    read_conda_info,
    read_conda_meta_by_name,
    require_not_frozen,
)
from accelpick.errors import InputError, InstallerError
from accelpick.models.conda_record import CondaRecord
from accelpick.prefixes import is_conda_prefix, is_writable, require_writable


@dataclass(frozen=True)
class CondaPrefix:
    """The location of a conda environment, which may not exist yet.

    A `name` has no `path` if there is no conda program. Both are None if there is no target.
    """

    path: Path | None = None
    name: str | None = None

    @property
    def exists(self) -> bool:
        return bool(self.path and is_conda_prefix(self.path))

    def require_writable(self) -> Path:
        """Return `path`, or raise InputError if packages cannot be installed there."""
        hint = "name one with -n NAME or -p PREFIX, which is created if need be"
        if not self.path:
            raise InputError("no conda environment is active, other than base", hint)
        meta_directory = self.path / "conda-meta"
        require_writable(meta_directory, hint)
        require_not_frozen(self.path)
        return self.path


def _list_possible_prefixes(program: str, name: str) -> list[Path]:
    """Return the directories in which `program` looks for the environment `name`."""
    info = read_conda_info(program)
    # conda has the first key of each pair, and mamba has the second.
    root = info.get("root_prefix") or info.get("base environment", "").partition("  (")[0]
    if not root:
        message = f"`{program} info` did not say where its environments are"
        raise InstallerError(message, "give the directory with -p")
    directories = info.get("envs_dirs") or info.get("envs directories") or [f"{root}/envs"]
    if name in ("base", "root"):
        return [Path(root)]
    return [Path(directory, name) for directory in directories]


def find_prefix_by_name(name: str) -> Path | None:
    """Return where the environment `name` is or would be created; None without a conda program."""
    if not re.fullmatch(r"[^\s/\\:#-][^\s/\\:#]*", name) or not name.strip("."):
        raise InputError(f"{name!r} cannot name a conda environment", "give a directory with -p")
    program = find_conda_program()
    if not program:
        return None
    prefixes = _list_possible_prefixes(program, name)
    if existing_prefix := next(filter(is_conda_prefix, prefixes), None):
        return existing_prefix
    return next((prefix for prefix in prefixes if is_writable(prefix.parent)), prefixes[0])


def _to_conda_record(entry: CondaMetaEntry) -> CondaRecord:
    return CondaRecord(
        name=entry.name,
        version=entry.version,
        build=entry.build,
        url=entry.url,
        digest=entry.sha256 or entry.md5,
        size=entry.size,
        depends=entry.depends,
        constrains=entry.constrains,
        is_damaged=entry.is_damaged,
    )


def read_installed_records(prefix: Path | None) -> dict[str, CondaRecord]:
    """Return the conda packages that are installed in `prefix`, by name."""
    entries = read_conda_meta_by_name(prefix) if prefix else {}
    return {name: _to_conda_record(entry) for name, entry in entries.items()}
