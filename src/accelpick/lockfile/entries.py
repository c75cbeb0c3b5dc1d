"""Building the lock entry of a resolved candidate, with the files and hashes that it allows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import parse_qsl

from accelpick.lockfile.model import LockEntry
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_tag_ranker
from accelpick.models.release import DistributionFile
from accelpick.planning.plan_builder import get_required_hashes
from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.index.client import Repository


def build_entry(
    result: ResolutionResult, candidate: Candidate, repository: Repository
) -> LockEntry:
    """Return the entry of `candidate`. Files whose sha256 is unknown are downloaded for it."""
    requirements = result.solution.list_requirements(candidate.name)
    parent_names = {parent.name for _, parent in requirements if parent} - {candidate.name}
    entry = LockEntry(
        candidate.name,
        str(candidate.version),
        from_source=candidate.from_source,
        required_by=tuple(sorted(parent_names)),
    )
    if not candidate.file:
        return _add_source_tree(entry, candidate)

    required_hashes = get_required_hashes(result, candidate)
    file = _hash_file(candidate.file, required_hashes, repository)
    # Only the main index is queried by name, so that no other index can shadow it.
    index_url, index_files = repository.indexes.get_main_index_files(
        candidate.name, candidate.version
    )
    index_file = _find_same_file(file, index_files)
    if not index_file or _requires_url(candidate, result.wheel_index):
        url = file.url + _format_subdirectory_fragment(candidate)
        return replace(entry, hashes=_collect_hashes([file]), files=(file,), url=url)

    files_by_name = {
        wheel.filename: wheel
        for wheel in _list_alternative_wheels(result, candidate, file, index_files)
        if wheel.sha256 in required_hashes or not required_hashes
    }
    files_by_name[file.filename] = index_file._replace(sha256=file.sha256)
    files = [_hash_file(other, required_hashes, repository) for other in files_by_name.values()]
    files = _keep_previously_locked_files(files, result, candidate)
    return replace(entry, hashes=_collect_hashes(files), files=tuple(files), index_url=index_url)


def _add_source_tree(entry: LockEntry, candidate: Candidate) -> LockEntry:
    """Return `entry` with the URL of the directory or the git commit that `candidate` is."""
    assert candidate.direct
    url = candidate.direct.direct_url_info["url"]
    if vcs_info := candidate.direct.direct_url_info.get("vcs_info"):
        url = f"git+{url}@{vcs_info['commit_id']}"
    url += _format_subdirectory_fragment(candidate)
    return replace(entry, url=url, editable=candidate.direct.editable)


def _format_subdirectory_fragment(candidate: Candidate) -> str:
    if not candidate.direct:
        return ""
    fragment = candidate.direct.url.partition("#")[2]
    subdirectory = dict(parse_qsl(fragment)).get("subdirectory")
    return f"#subdirectory={subdirectory}" if subdirectory else ""


def _hash_file(
    file: DistributionFile, required_hashes: frozenset[str], repository: Repository
) -> DistributionFile:
    """Return `file` with its sha256, and without the fields that a lock does not store."""
    digest = file.sha256
    if not digest or (required_hashes and digest not in required_hashes):
        digest = repository.downloader.fetch_file(file, required_hashes).sha256
    return file._replace(
        sha256=digest.lower(), uploaded=None, metadata_file_hashes=None, other_hashes=()
    )


def _collect_hashes(files: Sequence[DistributionFile]) -> frozenset[str]:
    return frozenset(file.sha256 for file in files if file.sha256)


def _find_same_file(
    file: DistributionFile, index_files: Sequence[DistributionFile]
) -> DistributionFile | None:
    """Return the first of `index_files` that has the name of `file` and no different sha256."""
    for index_file in index_files:
        if index_file.filename == file.filename and index_file.sha256 in (None, file.sha256):
            return index_file
    return None


def _requires_url(candidate: Candidate, wheel_index: WheelIndex) -> bool:
    """Return True if `candidate` is locked by URL even though the main index has its file."""
    if candidate.direct or candidate.index:
        return True
    return bool(candidate.version.local and wheel_index.get_project_role(candidate.name))


def _list_alternative_wheels(
    result: ResolutionResult,
    candidate: Candidate,
    selected_file: DistributionFile,
    index_files: Sequence[DistributionFile],
) -> list[DistributionFile]:
    """Return the wheels in `index_files` that another machine of the lock's platform may select."""
    allowed_files = result.filter_allowed_files(candidate, index_files)
    if not selected_file.tag:
        return []
    tag_ranker = get_tag_ranker(result.served_machine)
    return [
        file
        for file in allowed_files
        if file.tag and not file.yanked and tag_ranker.is_same_platform_family(file.tag)
    ]


def _keep_previously_locked_files(
    files: list[DistributionFile], result: ResolutionResult, candidate: Candidate
) -> list[DistributionFile]:
    """Return the `files` that the old lock had, if one is installable, and otherwise all of them.

    A wheel that was uploaded after the old lock was written then does not make that lock stale.
    """
    pin = result.pins.get(candidate.name)
    if not pin:
        return files
    tag_ranker = get_tag_ranker(result.machine)
    locked_files = [file for file in files if file.sha256 in pin.hashes]
    if any(file.tag and tag_ranker.get_rank(file.tag) for file in locked_files):
        return locked_files
    return files


def sort_files(
    files: Iterable[DistributionFile], machine: Machine, oldest_platform: str
) -> tuple[DistributionFile, ...]:
    """Return `files` with the best one for `oldest_platform` and the Python of `machine` first."""
    tag_ranker = get_tag_ranker(machine)

    def get_sort_key(file: DistributionFile) -> tuple[object, ...]:
        tag_key = tag_ranker.get_sort_key(oldest_platform, file.tag) if file.tag else ()
        return (*tag_key, file.filename)

    return tuple(sorted(files, key=get_sort_key))


def collect_commits(candidates: Iterable[Candidate]) -> dict[str, str]:
    """Return the commit of each of `candidates` that is a git checkout, by its requested URL."""
    return {
        sanitize_url(candidate.direct.url): candidate.direct.fingerprint or ""
        for candidate in candidates
        if candidate.direct and "vcs_info" in candidate.direct.direct_url_info
    }
