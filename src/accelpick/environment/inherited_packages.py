"""The distributions that an interpreter imports from outside its environment.

They come from system site-packages, the user site, PYTHONPATH and .pth files.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from accelpick.environment.site_packages import iter_inherited_distributions
from accelpick.prefixes import is_conda_prefix
from accelpick.urls import get_local_path
lazy from accelpick.environment.conda_prefix import (
    get_metadata_directory_names,
    read_conda_meta_by_name,
)
lazy from accelpick.environment.distributions import InstalledDistribution

# The prefix of PREFIX/lib/pythonX.Y/site-packages is its third parent.
_MAX_PREFIX_DEPTH = 3


def find_inherited_distributions(
    search_path: Sequence[str],
    site_directories: Iterable[str],
    ignored_directories: Iterable[str] = (),
) -> dict[str, InstalledDistribution]:
    """Return the first distribution of each name on `search_path`, outside `site_directories`."""
    own_directories = set(map(os.path.realpath, site_directories))
    skipped_directories = own_directories | set(map(os.path.realpath, ignored_directories))
    directories = list(dict.fromkeys(map(os.path.realpath, search_path)))
    # A site directory that does not exist yet is not on the path, so the order is unknown.
    own_index = next((i for i, path in enumerate(directories) if path in own_directories), 0)
    distributions: dict[str, InstalledDistribution] = {}
    for index, directory in enumerate(directories):
        if directory in skipped_directories or not os.path.isdir(directory):
            continue
        path = Path(directory)
        for package in iter_inherited_distributions(path, _read_conda_metadata_names(path)):
            if package.name not in distributions:
                distributions[package.name] = replace(
                    package, precedes_environment=index < own_index
                )
    return distributions


def _read_conda_metadata_names(directory: Path) -> Collection[str]:
    """Return the metadata entries that conda has installed, if `directory` is in its prefix."""
    if directory.name != "site-packages":
        return ()
    prefix = next(filter(is_conda_prefix, directory.parents[:_MAX_PREFIX_DEPTH]), None)
    return get_metadata_directory_names(read_conda_meta_by_name(prefix)) if prefix else ()


def list_directories(packages: Iterable[InstalledDistribution]) -> list[str]:
    """Return the directories that have the metadata of `packages`, each once."""
    return list(dict.fromkeys(str(package.metadata_path.parent) for package in packages))


def merge_distributions(
    own: Mapping[str, InstalledDistribution], inherited: Mapping[str, InstalledDistribution]
) -> dict[str, InstalledDistribution]:
    """Return the distribution of each name that the interpreter imports."""
    distributions = {**inherited, **own}
    for name in own.keys() & inherited.keys():
        package = inherited[name]
        if package.precedes_environment and not _is_editable_source(package, own[name]):
            distributions[name] = package
        else:
            distributions[name] = replace(own[name], shadowed=package)
    return distributions


def _is_editable_source(inherited: InstalledDistribution, own: InstalledDistribution) -> bool:
    """Return True if `inherited` is the egg-info that building `own` left in its source tree."""
    return "dir_info" in own.direct_url and is_in_source_tree(
        inherited, str(own.direct_url.get("url"))
    )


def is_in_source_tree(package: InstalledDistribution, url: str) -> bool:
    """Return True if the metadata of `package` is an egg-info entry in the directory at `url`."""
    directory = get_local_path(url.partition("#")[0])
    if not directory or package.metadata_path.suffix != ".egg-info":
        return False
    return package.metadata_path.is_relative_to(directory.resolve())
