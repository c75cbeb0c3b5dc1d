"""Selecting everything that `sync` of a lock would fetch, on each of several machines."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from accelpick.compatibility.files import select_best_file
from accelpick.errors import NetworkError
from accelpick.index.client import Repository
from accelpick.index.filenames import require_distribution_url
from accelpick.index.source_trees import split_git_url
from accelpick.installation.locked_files import find_locked_files
from accelpick.lockfile.entries import sort_files
from accelpick.lockfile.model import Lock, LockEntry
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile
from accelpick.planning.plan import Package, PackageAction
from accelpick.redaction import expand_variables
from accelpick.resolution.locked_vendor_files import is_vendor_file_url
from accelpick.threads import map_parallel
from accelpick.workers import MAX_WORKERS


@dataclass(frozen=True)
class RequiredFile:
    """A `file` of the release `version`, which must match one of any sha256 `hashes`."""

    version: str
    file: DistributionFile
    hashes: frozenset[str]
    # Whether it is a vendor's build that a resolver would take for PyPI's, given only its name.
    has_ambiguous_name: bool


def list_required_files(
    lock: Lock, machines: Sequence[Machine], repository: Repository
) -> list[RequiredFile]:
    """Return the wheels and sdists of `lock` for `machines`, with those that its builds need."""

    def select_files(entry: LockEntry) -> list[RequiredFile]:
        files = _select_entry_files(entry, lock, machines, repository)
        is_ambiguous = _is_unlabelled_vendor_build(entry, lock)
        return [RequiredFile(entry.version or "", f, entry.hashes, is_ambiguous) for f in files]

    entries = [entry for entry in lock.entries if not entry.is_source_tree]
    entries += _iter_build_entries(lock)
    groups = map_parallel(select_files, list(dict.fromkeys(entries)), MAX_WORKERS)
    return [required for group in groups for required in group]


def _is_unlabelled_vendor_build(entry: LockEntry, lock: Lock) -> bool:
    """Return True for a framework's wheel from a vendor, if it has no local version."""
    name, wheel_index = entry.name or "", lock.wheel_index
    if not entry.url or entry.from_source or "+" in entry.files[0].filename:
        return False
    is_framework = wheel_index.get_project_role(name) == "framework"
    if not (is_framework and wheel_index.has_local_version_builds(name)):
        return False
    return bool(lock.request.mirrors) or is_vendor_file_url(entry.url, wheel_index)


def _iter_build_entries(lock: Lock) -> Iterator[LockEntry]:
    """Yield the build requirements of `lock` that are files, in the form of its own entries."""
    for built_name, versions in lock.build_requires.items():
        for name, version in versions.items():
            if not lock.build_files:  # The lock predates the hashes of build requirements.
                yield LockEntry(name, version)
            elif build_file := lock.build_files.get(built_name, {}).get(name):
                files: tuple[DistributionFile, ...] = ()
                if build_file.url:
                    file = require_distribution_url(expand_variables(build_file.url)).file
                    files = (file._replace(sha256=build_file.hashes[0]),)
                hashes = frozenset(build_file.hashes)
                yield LockEntry(name, version, hashes, files, from_source=build_file.is_sdist)


def _select_entry_files(
    entry: LockEntry, lock: Lock, machines: Sequence[Machine], repository: Repository
) -> list[DistributionFile]:
    """Return the best file for each of `machines`, and for the oldest system that `lock` allows.

    The libc of a described machine is often assumed, and `sync` accepts any down to that one.
    """
    selected_files = []
    for machine in machines:
        files = entry.files or _find_index_files(entry, machine, repository)
        selected_files.append(_require_best_file(entry, files, machine))
        if wheels := _list_verifiable_wheels(files, entry.hashes, machine):
            oldest_platform = lock.machine_requirements.oldest_platform
            selected_files.append(sort_files(wheels, machine, oldest_platform)[0])
    return [repository.apply_mirrors(file) for file in dict.fromkeys(selected_files)]


def _require_best_file(
    entry: LockEntry, files: Sequence[DistributionFile], machine: Machine
) -> DistributionFile:
    if best_file := select_best_file(files, machine):
        return best_file
    raise NetworkError(
        f"{entry.name} {entry.version} has the wrong hash\n"
        "None of its files is the one in the lock.",
        "the lock or the file was changed",
    )


def list_locked_packages(lock: Lock, machine: Machine, repository: Repository) -> list[Package]:
    """Return the packages of `lock` that have a version, each with its file for `machine`."""
    packages = []
    for entry in lock.entries:
        if entry.name and entry.version:
            files = entry.files or _find_index_files(entry, machine, repository)
            file = repository.apply_mirrors(_require_best_file(entry, files, machine))
            if not file.sha256 and len(entry.hashes) == 1:
                file = file._replace(sha256=min(entry.hashes))
            packages.append(Package(entry.name, entry.version, PackageAction.INSTALL, file=file))
    return packages


def _list_verifiable_wheels(
    files: Sequence[DistributionFile], hashes: Collection[str], machine: Machine
) -> list[DistributionFile]:
    """Return the wheels in `files` that are listed with one of `hashes`, and suit `machine`."""
    wheels = [file for file in files if file.tag and file.sha256 in hashes]
    return [wheel for wheel in wheels if select_best_file([wheel], machine)]


def _find_index_files(
    entry: LockEntry, machine: Machine, repository: Repository
) -> Sequence[DistributionFile]:
    assert entry.name
    version = Version(entry.version or "")
    if not entry.hashes:
        if files := repository.indexes.get_listing(entry.name).get(version):
            return files
    return find_locked_files(
        entry.name, version, entry.hashes, repository, machine, from_source=entry.from_source
    )


def get_required_commits(lock: Lock) -> dict[str, str]:
    """Return the git URL of each commit in `lock`, including those of build requirements."""
    urls = {commit: expand_variables(url).partition("#")[0] for url, commit in lock.commits.items()}
    for entry in lock.entries:
        url = (entry.url or "").partition("#")[0]
        if url.startswith("git+") and (commit := split_git_url(url)[1]):
            urls.setdefault(commit, url)
    return urls
