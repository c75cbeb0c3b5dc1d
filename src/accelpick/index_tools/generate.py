"""Generation of a project's release records. The same input files give the same bytes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import cast

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from accelpick.index.binary_info_cache import (
    WheelSource,
    compute_sources_fingerprint,
    select_representative_wheel,
)
from accelpick.index.cache import hash_text
from accelpick.index.client import Repository
from accelpick.index_tools.generate_scans import (
    generate_wheel_scan_records,
    report_unreadable_wheel,
)
from accelpick.machine.tags import get_tag_platform
from accelpick.models.release import DistributionFile, DistributionMetadata, parse_requirement
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import Project, WheelIndex
from accelpick.wheel_index.records import REFERENCE_PLATFORM
from accelpick.wheel_index.tables.generated import BinaryInfoRecord, ReleaseRecord, ScanRecord

type DistributionFiles = Sequence[DistributionFile]

_MINIMUM_PYTHON_MINOR = 8
# A wheel that was uploaded more than this after its release has its own date in the record.
_LATE_UPLOAD_THRESHOLD = timedelta(days=1)


def list_releases_to_record(
    project: Project, repository: Repository, cutoff: str | None
) -> dict[str, DistributionFiles]:
    """Return the files uploaded by `cutoff` of each release to record, from the oldest up.

    Yanked files are omitted, unless all the files of the release are yanked.
    """
    listing = repository.indexes.get_listing(project.name)
    files_by_version: dict[str, DistributionFiles] = {}
    for version in sorted(listing):
        if version.is_prerelease or version.local or rules.is_older_than_rules(project, version):
            continue
        files = [file for file in listing[version] if not cutoff or (file.uploaded or "") <= cutoff]
        files.sort(key=lambda file: file.filename)
        if files:
            files_by_version[str(version)] = [file for file in files if not file.yanked] or files
    return files_by_version


def generate_release_record(
    project: Project,
    files: DistributionFiles,
    previous_record: ReleaseRecord,
    repository: Repository,
) -> ReleaseRecord:
    """Return the record of the release with `files`.

    The parts of `previous_record` whose inputs are unchanged are reused. It is empty for a
    new release.
    """
    fingerprint = _compute_release_fingerprint(project, files)
    if previous_record.get("of") == fingerprint:
        record = previous_record.copy()
        record.pop("code", None)
        record.pop("scans", None)
    else:
        record = {"of": fingerprint, "uploaded": min(file.uploaded or "" for file in files)}
        _add_file_fields(record, files)
        _add_metadata_fields(record, project, files, repository)
    previous_scans = previous_record.get("code", {})
    if scans := _generate_scan_records(project, files, previous_scans, repository):
        record["code"] = scans
    if project.role == "scanned":
        previous_wheel_scans = previous_record.get("scans", {})
        if wheel_scans := generate_wheel_scan_records(
            project, files, previous_wheel_scans, repository
        ):
            record["scans"] = wheel_scans
    return record


def _compute_release_fingerprint(project: Project, files: DistributionFiles) -> str:
    """Return a digest of the inputs of a record, other than those of its scans."""
    file_inputs = [
        (file.filename, file.sha256, file.yanked, file.requires_python) for file in files
    ]
    inputs = [
        file_inputs,
        sorted(project.wheel_index.projects),
        project.role,
        project.sdist_file_pattern,
    ]
    return hash_text(json.dumps(inputs))[:8]


def _is_supported_python_tag(tag: str) -> bool:
    """Return True if the wheel `tag` is for any Python, or for a CPython that can be a target."""
    if tag.startswith("py") or "abi3" in tag:
        return True
    minor = tag.partition("-")[0].partition(".")[0].removeprefix("cp3")
    return minor.isdigit() and int(minor) >= _MINIMUM_PYTHON_MINOR


def _add_file_fields(record: ReleaseRecord, files: DistributionFiles) -> None:
    """Add the keys `python`, `yanked`, `wheels` and `late` to `record`."""
    wheels = [file for file in files if _is_supported_python_tag(file.tag)]
    for file in [*wheels, *files]:
        if file.requires_python:
            record["python"] = file.requires_python
            break
    if files[0].yanked:
        record["yanked"] = True
    upload_time_by_tag: dict[str, str] = {}
    for wheel in wheels:
        upload_time = wheel.uploaded or ""
        earliest_time = upload_time_by_tag.get(wheel.tag, upload_time)
        upload_time_by_tag[wheel.tag] = min(earliest_time, upload_time)
    for tag, upload_time in upload_time_by_tag.items():
        python_tag, _, platform_tag = tag.rpartition("-")
        python_tags = record.setdefault("wheels", {})
        python_tags[platform_tag] = f"{python_tags.get(platform_tag, '')} {python_tag}".lstrip()
        if record["uploaded"] and _is_late_upload(upload_time, record["uploaded"]):
            record.setdefault("late", {})[tag] = upload_time


def _is_late_upload(upload_time: str, release_time: str) -> bool:
    delay = datetime.fromisoformat(upload_time) - datetime.fromisoformat(release_time)
    return delay > _LATE_UPLOAD_THRESHOLD


def _add_metadata_fields(
    record: ReleaseRecord, project: Project, files: DistributionFiles, repository: Repository
) -> None:
    """Add the keys `sdist`, `requires` and `extras` to `record`.

    No build backend is run, so the rules must give the requirements of a release without wheels.
    """
    if sdist := next((file for file in files if not file.tag), None):
        pattern = project.sdist_file_pattern
        record["sdist"] = repository.list_sdist_files(sdist, pattern) if pattern else []
    metadata_by_platform = _fetch_platform_metadata(files, repository)
    if not metadata_by_platform:
        return
    first_metadata = next(iter(metadata_by_platform.values()))
    reference = metadata_by_platform.get(REFERENCE_PLATFORM, first_metadata)
    reference_requirements = _filter_known_requirements(reference, project.wheel_index)
    requirements_by_platform = {}
    for platform, metadata in sorted(metadata_by_platform.items()):
        requirements = _filter_known_requirements(metadata, project.wheel_index)
        if requirements != reference_requirements:
            requirements_by_platform[platform] = requirements
    if requirements_by_platform or reference_requirements:
        record["requires"] = requirements_by_platform | {"*": reference_requirements}
    if reference.extras and project.role != "tracked":
        record["extras"] = sorted(set(reference.extras))


def _fetch_platform_metadata(
    files: DistributionFiles, repository: Repository
) -> dict[str, DistributionMetadata]:
    """Return the metadata of each platform's first supported wheel, or else of any wheel."""
    wheel_by_platform = {
        platform: file
        for file in reversed(files)
        if _is_supported_python_tag(file.tag) and (platform := get_tag_platform(file.tag))
    }
    if not wheel_by_platform and (wheel := next((file for file in files if file.tag), None)):
        wheel_by_platform = {"*": wheel}
    return {
        platform: repository.get_wheel_metadata(file)
        for platform, file in wheel_by_platform.items()
    }


def _filter_known_requirements(
    metadata: DistributionMetadata, wheel_index: WheelIndex
) -> list[str]:
    """Return the requirements in `metadata` on projects of `wheel_index`."""
    requirements = []
    for line in metadata.requires:
        # An online resolution rejects a release with an invalid requirement.
        with suppress(InvalidRequirement):
            requirements.append(parse_requirement(line))
    return [
        str(requirement)
        for requirement in requirements
        if canonicalize_name(requirement.name) in wheel_index.projects
    ]


def _generate_scan_records(
    project: Project,
    files: DistributionFiles,
    previous_scans: Mapping[str, ScanRecord],
    repository: Repository,
) -> dict[str, ScanRecord]:
    """Return the scan for each platform that needs one, reusing unchanged `previous_scans`."""
    scans: dict[str, ScanRecord] = {}
    for platform in project.wheel_index.hardware["read_platforms"]:
        if not rules.requires_binary_inspection(project, platform):
            continue
        wheel = select_representative_wheel(files, platform)
        if not wheel:
            continue
        sources = repository.binary_info_cache.find_wheel_sources(project, wheel, platform)
        if not sources:
            continue
        fingerprint = compute_sources_fingerprint(sources)
        if previous_scans.get(platform, {}).get("of") == fingerprint:
            scans[platform] = previous_scans[platform]
        else:
            scans[platform] = {"of": fingerprint, "found": _scan_wheels(sources, repository)}
    return scans


def _scan_wheels(sources: Sequence[WheelSource], repository: Repository) -> list[BinaryInfoRecord]:
    with report_unreadable_wheel(sources[0].file):
        binary_infos = repository.binary_info_cache.get_binary_info(sources)
    return [cast("BinaryInfoRecord", info.to_json()) for info in binary_infos]


def serialize_release_records(date: str, records: Mapping[str, ReleaseRecord]) -> str:
    """Return the JSON text of `records`, with one line per release so that diffs are readable."""
    body = ",\n".join(
        f'"{version}":{json.dumps(record, separators=(",", ":"))}'
        for version, record in records.items()
    )
    return f'{{"date":"{date}","releases":{{\n{body}\n}}}}\n'
