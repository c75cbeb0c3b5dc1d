"""Reading the pip and conda packages of an environment whose files may be in any state.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelpick.models.conda_spec import parse_spec_name

_REQUIRED_NAME_PATTERN = re.compile(r"(?m)^Requires-Dist: *([\w.-]+)(?!.*\bextra\b)")


def normalize_name(name: str) -> str:
    """Return the project name `name` in the form of PEP 503."""
    return re.sub(r"[-_.]+", "-", name).lower()


def get_pip_key(name: str) -> str:
    """Return the key that identifies the Python distribution `name` in a transaction."""
    return f"pip:{normalize_name(name)}"


def get_conda_key(name: str) -> str:
    """Return the key that identifies the conda package `name` in a transaction."""
    return f"conda:{name}"


@dataclass(frozen=True)
class PackageRecord:
    """The content of a RECORD file, or of a file in conda-meta."""

    key: str
    version: str  # For conda, it includes the build string.
    path: Path
    files: Sequence[str]  # Absolute paths.
    required_keys: Sequence[str]
    is_final: bool  # The installer has written it, which it does after the package's other files.

    @property
    def name(self) -> str:
        return self.key.partition(":")[2]

    def is_intact(self) -> bool:
        """Return True if the installer finished, and every file other than bytecode exists."""
        files = (file for file in self.files if not file.endswith(".pyc"))
        return self.is_final and all(map(os.path.lexists, files))


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""


def join_paths(directory: Path | str, relative_paths: Iterable[str]) -> list[str]:
    """Return the paths at which an installer puts `relative_paths`, which start at `directory`."""
    prefix = os.path.join(directory, "")
    paths = [path if os.path.isabs(path) else prefix + path.rstrip("/") for path in relative_paths]
    # Installers apply ".." before they follow a symbolic link such as that of lib.
    return [os.path.normpath(path) if ".." in path else path for path in paths]


def _list_real_paths(directory: Path, relative_paths: Iterable[str]) -> list[str]:
    """Return `join_paths` without the symbolic links above `directory`, like a rollback point."""
    prefix = os.path.join(os.path.abspath(directory), "")
    real_prefix = os.path.join(os.path.realpath(directory), "")
    real_paths = []
    for path in map(os.path.normpath, join_paths(prefix, relative_paths)):
        if path.startswith(prefix):
            real_paths.append(real_prefix + path[len(prefix) :])
        else:
            parent, name = os.path.split(path)
            real_paths.append(os.path.join(os.path.realpath(parent), name))
    return real_paths


def _parse_pip_record(path: Path, text: str) -> PackageRecord:
    name, _, version = path.parent.stem.rpartition("-")
    relative_paths = [row[0] for row in csv.reader(text.replace("\0", "").splitlines()) if row]
    required_names = _REQUIRED_NAME_PATTERN.findall(_read_text(path.with_name("METADATA")))
    return PackageRecord(
        key=get_pip_key(name),
        version=version,
        path=path.parents[1].resolve() / path.parent.name / path.name,
        files=_list_real_paths(path.parents[1], relative_paths),
        required_keys=[get_pip_key(required_name) for required_name in required_names],
        # The RECORD inside a wheel does not list INSTALLER.
        is_final=any(file.endswith(".dist-info/INSTALLER") for file in relative_paths),
    )


def _parse_conda_record(path: Path, text: str) -> PackageRecord:
    name, version, build = path.stem.rsplit("-", 2)
    try:
        document = dict(json.loads(text))
    except (ValueError, TypeError):
        document = {}
    specs = document.get("depends") or ()
    relative_paths = [*document.get("files", ()), f"conda-meta/{path.name}"]
    return PackageRecord(
        key=get_conda_key(name),
        version=f"{version}-{build}",
        path=path,
        files=_list_real_paths(path.parents[1], relative_paths),
        required_keys=[get_conda_key(parse_spec_name(spec)) for spec in specs],
        is_final=bool(document),
    )


def is_package_record(path: Path) -> bool:
    """Return True if `path` is named like the file that lists a package's files."""
    return path.match("[!~]*.dist-info/RECORD") or path.match("conda-meta/*-*-*.json")


def read_package_record(path: Path, content_path: Path | None = None) -> PackageRecord:
    """Read the record at `path`, or its copy at `content_path`. An unreadable one is not final."""
    text = _read_text(content_path or path)
    if path.name == "RECORD":
        return _parse_pip_record(path, text)
    return _parse_conda_record(path, text)


def index_by_real_path(directories: Iterable[Path]) -> dict[Path, Path]:
    """Return the first of `directories` that leads to each real path."""
    directories_by_real_path: dict[Path, Path] = {}
    for directory in directories:
        directories_by_real_path.setdefault(directory.resolve(), directory)
    return directories_by_real_path


def list_pip_records(site_directories: Iterable[Path]) -> list[PackageRecord]:
    """Return a record for each dist-info directory in `site_directories`."""
    return [
        read_package_record(dist_info / "RECORD")
        for directory in index_by_real_path(site_directories).values()
        for dist_info in sorted(directory.glob("[!~]*.dist-info"))
    ]


def list_conda_records(prefix: Path) -> list[PackageRecord]:
    """Return a record for each file in the conda-meta directory of `prefix`."""
    return [read_package_record(path) for path in sorted(prefix.glob("conda-meta/*-*-*.json"))]
