"""The package metadata and files in a conda prefix, and the program that manages it.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from accelpick.errors import InputError

CONDA_PROGRAM_NAMES = ("micromamba", "mamba", "conda")  # The fastest is first.
_METADATA_DIRECTORY_PATTERN = re.compile(
    r"(?m)^[Ll]ib/(?:[^/\n]+/)?site-packages/[^/\n]+\.(?:dist|egg)-info"
)


@dataclass(frozen=True)
class CondaMetaEntry:
    """One installed package, as its JSON file in conda-meta describes it."""

    name: str
    version: str
    build: str
    url: str
    sha256: str
    md5: str
    size: int | None
    depends: Sequence[str]
    constrains: Sequence[str]
    files: Sequence[str]  # Relative to the prefix.
    metadata_directory_names: frozenset[str]  # Its .dist-info and .egg-info directories.
    is_damaged: bool

    @property
    def dist_name(self) -> str:
        """The stem of the package's archive, and of its file in conda-meta."""
        return f"{self.name}-{self.version}-{self.build}"


def find_conda_program() -> str | None:
    """Return the conda program that the shell was initialized for, or else the fastest on PATH."""
    for name in (os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"), *CONDA_PROGRAM_NAMES):
        if name and (program := shutil.which(name)):
            return program
    return None


def read_conda_info(program: str, env: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Return what `program info --json` prints with the variables `env`, or {} if it fails."""
    try:
        process = subprocess.run([program, "info", "--json"], capture_output=True, env=env)
        return dict(json.loads(process.stdout))
    except (OSError, ValueError, TypeError):
        return {}


def _parse_meta_entry(document: Mapping[str, Any], prefix: Path) -> CondaMetaEntry:
    files = document.get("files", ())
    # The INSTALLER file in a .dist-info directory is unreliable: it may name the build tool.
    directories = set(_METADATA_DIRECTORY_PATTERN.findall("\n".join(files).replace("\\", "/")))
    return CondaMetaEntry(
        name=str(document["name"] or ""),
        version=str(document["version"] or ""),
        build=str(document["build"] or ""),
        url=str(document.get("url") or ""),
        sha256=document.get("sha256") or "",
        md5=document.get("md5") or "",
        size=document.get("size"),
        depends=tuple(document.get("depends") or ()),
        constrains=tuple(document.get("constrains") or ()),
        files=files,
        metadata_directory_names=frozenset(path.rpartition("/")[2] for path in directories),
        # pip deletes the metadata directory of a package that it replaces.
        is_damaged=not all((prefix / path).exists() for path in directories),
    )


def read_conda_meta(prefix: Path) -> list[CondaMetaEntry]:
    """Return the entries in the conda-meta directory of `prefix`, ordered by file name."""
    entries = []
    for path in sorted(prefix.glob("conda-meta/*-*-*.json")):
        try:
            entries.append(_parse_meta_entry(json.loads(path.read_bytes()), prefix))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            hint = "delete that file and install its package again, or make a new environment"
            raise InputError(f"cannot read {path}", hint) from None
    return entries


def read_conda_meta_by_name(prefix: Path) -> dict[str, CondaMetaEntry]:
    """Return the entries of `prefix` by package name.

    A package with two entries is marked as damaged, because its replacement was interrupted.
    """
    entries: dict[str, CondaMetaEntry] = {}
    for entry in read_conda_meta(prefix):
        entries[entry.name] = replace(entry, is_damaged=True) if entry.name in entries else entry
    return entries


def get_metadata_directory_names(entries: Mapping[str, CondaMetaEntry]) -> set[str]:
    """Return the names of the .dist-info and .egg-info directories that belong to `entries`."""
    return {name for entry in entries.values() for name in entry.metadata_directory_names}


def _is_removable_directory(path: Path) -> bool:
    """Return True if `path` is an empty directory, and neither a link nor a mount point."""
    if path.is_symlink() or not path.is_dir() or os.path.ismount(path):
        return False
    with os.scandir(path) as entries:
        return not any(entries)


def delete_prefix_files(root: Path, files: Iterable[Path]) -> None:
    """Delete those of `files` that are under `root`, and the directories that this empties."""
    for file in files:
        if root not in file.parents or ".." in file.relative_to(root).parts:
            continue
        if file.is_symlink() or file.is_file():
            file.unlink()
        for directory in takewhile(lambda parent: parent != root, file.parents):
            if not _is_removable_directory(directory):
                break
            directory.rmdir()


def require_not_frozen(prefix: Path) -> None:
    """Raise InputError if the conda environment at `prefix` has the marker file of CEP 22."""
    if (marker := prefix / "conda-meta" / "frozen").exists():
        hint = "use another environment, or delete that file; protect_frozen_envs cannot waive it"
        raise InputError(f"{prefix} is marked as frozen by {marker}", hint)
