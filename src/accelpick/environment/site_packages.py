"""Finding the distributions that are installed in site-packages directories."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
lazy import importlib.metadata

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

lazy from accelpick.environment.distributions import (
    CondaProvidedDistribution,
    EggInfoDistribution,
    InstalledDistribution,
    list_dist_info_distributions,
)


def find_installed_distributions(
    site_directories: Iterable[str], conda_metadata_names: Collection[str] = ()
) -> dict[str, InstalledDistribution]:
    """Return the distributions by name. Of several with one name, the first takes precedence.

    `conda_metadata_names` are the dist-info and egg-info entries that conda's records list.
    """
    distributions: dict[str, InstalledDistribution] = {}
    for directory in dict.fromkeys(site_directories):
        for package in _iter_site_distributions(Path(directory), conda_metadata_names):
            distributions.setdefault(package.name, package)
    for package in _iter_conda_eggs(conda_metadata_names):
        distributions.setdefault(package.name, package)
    return distributions


def iter_inherited_distributions(
    directory: Path, conda_metadata_names: Collection[str]
) -> Iterator[InstalledDistribution]:
    """Yield the distributions in `directory`, an entry of `sys.path` that is only read."""
    for package in list_dist_info_distributions(directory):
        path = package.metadata_path
        # An operating system's package has no RECORD, and may have no INSTALLER.
        if os.path.isfile(path / "METADATA"):
            is_conda_managed = path.name in conda_metadata_names
            yield replace(package, is_conda_managed=is_conda_managed, is_inherited=True)
    for egg in _iter_eggs(directory, ()):
        is_conda_managed = egg.metadata_path.name in conda_metadata_names
        yield replace(egg, is_conda_managed=is_conda_managed, is_inherited=True)


def _iter_site_distributions(
    site_directory: Path, conda_metadata_names: Collection[str]
) -> Iterator[InstalledDistribution]:
    """Yield the distributions of one directory."""
    for package in list_dist_info_distributions(site_directory):
        path = package.metadata_path
        # Another tool's interrupted installation may leave neither file, and counts as absent.
        is_installed = (path / "RECORD").is_file() or (path / "INSTALLER").is_file()
        if is_installed:
            yield replace(package, is_conda_managed=path.name in conda_metadata_names)
    yield from _iter_eggs(site_directory, conda_metadata_names)


def _iter_eggs(
    site_directory: Path, conda_metadata_names: Collection[str]
) -> Iterator[EggInfoDistribution]:
    """Yield the distributions in egg formats that conda did not install."""
    for path in sorted(site_directory.glob("*.egg*")):
        if path.suffix not in (".egg-info", ".egg", ".egg-link"):
            continue
        # pip renames an entry to start with "~" while it uninstalls it.
        if path.name in conda_metadata_names or path.name.startswith("~"):
            continue
        # A malformed entry installs nothing.
        with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
            for distribution in _iter_egg_distributions(path):
                name = canonicalize_name(distribution.name)
                version = Version(distribution.version)
                yield EggInfoDistribution(name, version, path.absolute(), distribution=distribution)


def _iter_egg_distributions(path: Path) -> Iterator[importlib.metadata.Distribution]:
    """Yield what an `.egg-info`, `.egg` or `.egg-link` entry of site-packages installs."""
    if path.suffix == ".egg-info":
        yield importlib.metadata.Distribution.at(path)
    elif path.suffix == ".egg":
        yield from importlib.metadata.distributions(path=[str(path)])
    else:
        project_directory = path.parent / os.fsdecode(path.read_bytes()).splitlines()[0].strip()
        yield from importlib.metadata.distributions(name=path.stem, path=[str(project_directory)])


def _iter_conda_eggs(conda_metadata_names: Collection[str]) -> Iterator[CondaProvidedDistribution]:
    """Yield conda's egg-info entries, whose names are NAME-VERSION[-PYTHON].egg-info."""
    for entry_name in sorted(conda_metadata_names):
        if entry_name.endswith(".egg-info"):
            name, _, remainder = entry_name.removesuffix(".egg-info").partition("-")
            with suppress(InvalidVersion):
                version = Version(remainder.partition("-")[0])
                yield CondaProvidedDistribution(canonicalize_name(name), version)
