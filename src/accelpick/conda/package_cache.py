"""Filling the conda program's package cache, and reading which files the packages will install.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelpick.environment.conda_prefix import read_conda_info
from accelpick.errors import InstallerError
from accelpick.prefixes import find_site_directories
from accelpick.redaction import redact_output

_REPORTED_LINE_COUNT = 20
_SITE_DIRECTORY_PATTERN = re.compile(r"(?:lib/[^/]+|Lib)/site-packages(?=/)")
_SCRIPTS_DIRECTORY = "Scripts" if os.name == "nt" else "bin"
_ENTRY_POINT_SUFFIXES = (".exe", "-script.py") if os.name == "nt" else ("",)


@dataclass
class PackageFiles:
    """The paths that a conda program writes."""

    linked: list[Path] = field(default_factory=list)
    entry_points: list[Path] = field(default_factory=list)  # conda overwrites these in place.


def _iter_cache_directories(program: str, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the package caches of `program`. Those in its variable need no slow `info` command."""
    yield from map(Path, filter(None, env.get("CONDA_PKGS_DIRS", "").split(",")))
    info = read_conda_info(program, env)
    yield from map(Path, info.get("pkgs_dirs") or info.get("package cache") or ())


def _iter_extracted_packages(cache: Path, dist_names: Collection[str]) -> Iterator[Path]:
    """Yield the directories in `cache` that are named by one of `dist_names`."""
    # Recent versions of mamba have a directory for each component of a channel's URL.
    for directory, subdirectories, _ in os.walk(cache):
        for name in set(subdirectories).intersection(dist_names):
            yield Path(directory, name)
        subdirectories[:] = [
            name for name in subdirectories if not os.path.isdir(Path(directory, name, "info"))
        ]


def _find_extracted_packages(
    program: str, dist_names: Collection[str], env: Mapping[str, str]
) -> list[Path]:
    """Return the cached directories of `dist_names`, or an empty list if any is missing."""
    directories: dict[Path, None] = {}
    for cache in _iter_cache_directories(program, env):
        for directory in _iter_extracted_packages(cache, dist_names):
            if (directory / "info" / "index.json").is_file():
                directories[directory] = None
        if {directory.name for directory in directories} == set(dist_names):
            return list(directories)
    return []


def _iter_fetch_arguments(program: str, directory: Path) -> Iterator[list[str]]:
    """Yield the ways to make `program` download packages, with a prefix in `directory`."""
    if "mamba" not in Path(program).name:
        # conda ignores --download-only for an explicit file. It fetches before it creates the
        # prefix, so a prefix that cannot be created stops it there.
        (directory / "file").touch()
        yield ["create", "--prefix", str(directory / "file" / "env")]
    (directory / "env" / "conda-meta").mkdir(parents=True)
    (directory / "env" / "conda-meta" / "history").touch()
    yield ["install", "--prefix", str(directory / "env")]


def fetch_packages(
    program: str,
    prefix: Path,
    explicit_file: Path,
    dist_names: Collection[str],
    env: Mapping[str, str],
) -> list[Path]:
    """Download the packages `dist_names` of `explicit_file`, and return their cached directories.

    The settings in `prefix` apply, and nothing in it changes.
    """
    if (prefix / ".condarc").is_file():
        env = {"CONDARC": str(prefix / ".condarc"), **env}
    for arguments in _iter_fetch_arguments(program, explicit_file.parent):
        process = subprocess.run(
            [program, *arguments, "--yes", "--download-only", "--file", str(explicit_file)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=env,
        )
        if directories := _find_extracted_packages(program, dist_names, env):
            return directories
    if process.returncode:
        lines = redact_output(process.stdout).strip().splitlines()[-_REPORTED_LINE_COUNT:]
        raise InstallerError("\n".join(["downloading failed", *lines]))
    raise InstallerError(
        f"the packages that {program} downloaded were not found, so its changes cannot be undone",
        "name a writable package cache in CONDA_PKGS_DIRS",
    )


def _read_info_json(package: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((package / "info" / name).read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise InstallerError(f"{package} is corrupt", "delete it, and try again") from None


def _list_package_paths(package: Path) -> list[str]:
    if rows := _read_info_json(package, "paths.json").get("paths"):
        return [row["_path"] for row in rows]
    files_path = package / "info" / "files"  # Old packages have only this list.
    return files_path.read_text("utf-8").splitlines() if files_path.exists() else []


def _map_noarch_path(path: str, site_directories: Sequence[str]) -> list[str]:
    """Return where the file `path` of a package for any version of Python may be installed."""
    first_component, _, remainder = path.partition("/")
    if first_component == "site-packages":
        return [f"{directory}/{remainder}" for directory in site_directories]
    if first_component == "python-scripts":
        return [f"{_SCRIPTS_DIRECTORY}/{remainder}"]
    return [path]


def list_package_files(packages: Sequence[Path], prefix: Path) -> PackageFiles:
    """Return what installing the extracted `packages` writes to `prefix`."""
    paths = [path for package in packages for path in _list_package_paths(package)]
    site_directories = {
        path.relative_to(prefix).as_posix() for path in find_site_directories(prefix)
    }
    site_directories.update(
        match[0] for match in map(_SITE_DIRECTORY_PATTERN.match, paths) if match
    )
    files = PackageFiles()
    for path in paths:
        files.linked += [prefix / item for item in _map_noarch_path(path, list(site_directories))]
    for package in packages:
        noarch = _read_info_json(package, "link.json").get("noarch") or {}
        for entry_point in noarch.get("entry_points") or ():
            script = prefix / _SCRIPTS_DIRECTORY / entry_point.partition("=")[0].strip()
            files.entry_points += [Path(f"{script}{suffix}") for suffix in _ENTRY_POINT_SUFFIXES]
    return files
