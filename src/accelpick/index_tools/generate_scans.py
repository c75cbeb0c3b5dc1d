"""Generation of the recorded wheel scans of a release, and of a framework's recorded exports."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

from packaging.version import Version

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.errors import InputError
from accelpick.index.cache import hash_text
from accelpick.index.client import Repository
from accelpick.index.wheel_scans import compute_scanner_fingerprint
from accelpick.machine.tags import get_tag_platform
from accelpick.models.release import DistributionFile
from accelpick.models.symbols import SymbolSet
from accelpick.strings import parse_version_tuple
from accelpick.threads import map_parallel
from accelpick.wheel_index.exports import create_exports_record, get_recorded_exports
from accelpick.wheel_index.model import Project
from accelpick.wheel_index.records import format_recorded_hashes, get_scan_key, is_recorded_hash
from accelpick.wheel_index.tables.generated import PlatformExportsRecord, WheelScanRecord

type DistributionFiles = Sequence[DistributionFile]

MAX_CONCURRENT_READS = 4


def generate_wheel_scan_records(
    project: Project,
    files: DistributionFiles,
    previous_records: Mapping[str, WheelScanRecord],
    repository: Repository,
) -> dict[str, WheelScanRecord]:
    """Return a scan for each platform tag in `files`, reusing unchanged `previous_records`."""
    wheels_by_key: dict[str, list[DistributionFile]] = {}
    for platform in project.wheel_index.hardware["read_platforms"]:
        for wheel in _filter_platform_wheels(files, platform):
            wheels_by_key.setdefault(get_scan_key(wheel.tag), []).append(wheel)
    scanner_fingerprint = compute_scanner_fingerprint(project.name, project.wheel_index)
    records = {}
    for key, wheels in wheels_by_key.items():
        wheel = _select_newest_python_wheel(wheels)
        platform = get_tag_platform(wheel.tag) or ""
        fingerprint = hash_text(f"{scanner_fingerprint} {wheel.sha256}")[:8]
        record = previous_records.get(key, {})
        if record.get("of") != fingerprint:
            with report_unreadable_wheel(wheel):
                scan = repository.wheel_scan_cache.scan_wheel(project.name, wheel, platform)
            record = cast("WheelScanRecord", scan.to_json())
        records[key] = record | {"of": fingerprint, "sha256": format_recorded_hashes(wheels)}
    return records


def generate_exports_text(
    project: Project, files_by_version: Mapping[str, DistributionFiles], repository: Repository
) -> str:
    """Return the content of the exports file of the framework `project`."""
    platforms = {
        platform: _generate_platform_exports(project, files_by_version, platform, repository)
        for platform in project.wheel_index.hardware["read_platforms"]
    }
    return json.dumps({"platforms": platforms}, indent=0) + "\n"


def _generate_platform_exports(
    project: Project,
    files_by_version: Mapping[str, DistributionFiles],
    platform: str,
    repository: Repository,
) -> PlatformExportsRecord:
    wheels_by_release = {
        Version(version): wheels
        for version, files in files_by_version.items()
        if (wheels := _filter_platform_wheels(files, platform))
    }
    read_exports = partial(_read_release_exports, project, platform, repository)
    exports = map_parallel(read_exports, list(wheels_by_release.items()), MAX_CONCURRENT_READS)
    return create_exports_record(
        {release: format_recorded_hashes(wheels) for release, wheels in wheels_by_release.items()},
        dict(zip(wheels_by_release, exports, strict=True)),
    )


def _read_release_exports(
    project: Project,
    platform: str,
    repository: Repository,
    release_wheels: tuple[Version, DistributionFiles],
) -> SymbolSet:
    """Return the exports of a release, from the existing record if that is of the same wheel."""
    release, wheels = release_wheels
    wheel = _select_newest_python_wheel(wheels)
    recorded = get_recorded_exports(project.wheel_index, project.name, platform)
    if release in recorded.releases and is_recorded_hash(wheel.sha256, recorded.releases[release]):
        return recorded.get_symbols(release)
    with report_unreadable_wheel(wheel):
        return repository.wheel_scan_cache.scan_exports(project.name, wheel)


def _filter_platform_wheels(files: DistributionFiles, platform: str) -> list[DistributionFile]:
    return [
        file
        for file in files
        if file.tag and get_tag_platform(file.tag) == platform and "musl" not in file.tag
    ]


def _select_newest_python_wheel(wheels: DistributionFiles) -> DistributionFile:
    """Return the wheel for the newest CPython, which is built against the newest NumPy."""

    def get_sort_key(wheel: DistributionFile) -> tuple[object, ...]:
        python_tag = wheel.tag.partition("-")[0]
        minor = parse_version_tuple(python_tag[3:]) if python_tag[3:].isdigit() else ()
        return python_tag.startswith("cp"), minor, wheel.filename

    return max(wheels, key=get_sort_key)


@contextmanager
def report_unreadable_wheel(wheel: DistributionFile) -> Iterator[None]:
    """Raise an InputError that names `wheel` if the block finds it corrupt."""
    try:
        yield
    except InvalidBinaryError as error:
        raise InputError(f"cannot read {wheel.filename}: {error}") from None
