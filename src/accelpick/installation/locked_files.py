"""Finding the files of a release that a lock gives only by name, version and hashes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from packaging.version import Version

from accelpick.compatibility.files import select_best_file
from accelpick.errors import NetworkError
from accelpick.index.client import Repository
from accelpick.index.notices import create_quarantine_error
from accelpick.index.wheelhouse import get_alternate_path
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile
from accelpick.urls import get_local_path


def find_locked_files(
    name: str,
    version: Version,
    hashes: Collection[str],
    repository: Repository,
    machine: Machine,
    *,
    from_source: bool,
) -> Sequence[DistributionFile]:
    """Return the index's files that have one of `hashes`, or else those that list no hash."""
    listing = repository.indexes.get_listing(name)
    files = listing.get(version)
    if not files and listing.status and listing.status.is_quarantined:
        raise create_quarantine_error(name, listing.status)
    if not files:
        raise NetworkError(f"the index has no {name} {version}", "check which index is in use")
    if matching_files := [file for file in files if file.sha256 in hashes]:
        return matching_files
    unhashed_files = [file for file in files if not file.sha256 and from_source != bool(file.tag)]
    installable_files = [file for file in unhashed_files if select_best_file([file], machine)]
    return _identify_local_files(installable_files, hashes, repository) or unhashed_files


def _identify_local_files(
    files: Sequence[DistributionFile], hashes: Collection[str], repository: Repository
) -> list[DistributionFile]:
    """Return the local `files` that have one of `hashes`, if there is a choice to make.

    A wheelhouse that serves several locks can have several builds of one release.
    """
    paths = {file: path for file in files if (path := get_local_path(file.url))}
    for file, path in paths.items():
        for digest in hashes:
            alternate_path = get_alternate_path(path.parent, file.filename, digest)
            if alternate_path.is_file():
                return [file._replace(url=alternate_path.as_uri(), sha256=digest)]
    if len(paths) < 2:
        return []
    return [file for file in paths if repository.downloader.fetch_file(file).sha256 in hashes]
