"""The generated part of the wheel index: the files, metadata and scans of each release."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from accelpick.models.binary_info import BinaryInfo
from accelpick.models.release import DistributionFile, DistributionMetadata, ReleaseListing
from accelpick.models.versions import parse_version
from accelpick.models.wheel_scan import WheelScan
from accelpick.strings import matches_glob
lazy from accelpick.wheel_index.tables.generated import RecordsDocument, ReleaseRecord

# A record stores this platform's dependencies under "*", and another's only if they differ.
REFERENCE_PLATFORM = "linux-x86_64"
_RECORDED_HASH_LENGTH = 6


def get_scan_key(tag: str) -> str:
    """Return the platform part of the wheel `tag`. The wheels that share it have the same code."""
    return ".".join(sorted(tag.rpartition("-")[2].split(".")))


def format_recorded_hashes(files: Iterable[DistributionFile]) -> str:
    """Return the text by which `is_recorded_hash` recognizes each of `files`."""
    return " ".join(sorted(file.sha256[:_RECORDED_HASH_LENGTH] for file in files if file.sha256))


def is_recorded_hash(sha256: str | None, recorded_hashes: str) -> bool:
    """Return False if a file with `sha256` is known to be none of the recorded files."""
    if not (sha256 and recorded_hashes):
        return True
    return sha256[:_RECORDED_HASH_LENGTH] in recorded_hashes.split()


class ReleaseRecords(ReleaseListing):
    """The recorded releases of one project.

    Their metadata lists only the dependencies that are in the wheel index too. `stored_records`
    has the releases as they are stored, by version string; None marks a removed one.
    """

    def __init__(
        self, name: str, date: str, stored_records: Mapping[str, ReleaseRecord | None]
    ) -> None:
        self.name = name
        self.date = date
        self.stored_records = stored_records
        self._records = {
            parse_version(version): record for version, record in stored_records.items() if record
        }
        self._files: dict[str, list[DistributionFile]] = {}

    def __iter__(self) -> Iterator[Version]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __contains__(self, version: object) -> bool:
        return version in self._records

    def __getitem__(self, version: Version) -> list[DistributionFile]:
        # Equal versions such as 2.0 and 2.0.0 give different file names, so the key is the text.
        key = str(version)
        if key not in self._files:
            self._files[key] = self._list_files(version)
        return list(self._files[key])

    def _list_files(self, version: Version) -> list[DistributionFile]:
        record = self._records[version]
        stem = f"{self.name.replace('-', '_')}-{version}"
        tags = [
            f"{python_tag}-{platform_tag}"
            for platform_tag, python_tags in record.get("wheels", {}).items()
            for python_tag in python_tags.split()
        ]
        if "sdist" in record:
            tags.append("")
        return [
            DistributionFile(
                f"{stem}-{tag}.whl" if tag else f"{stem}.tar.gz",
                tag,
                requires_python=record.get("python"),
                yanked=record.get("yanked", False),
                uploaded=record.get("late", {}).get(tag, record["uploaded"]),
            )
            for tag in tags
        ]

    def get_metadata(self, version: Version, platform: str) -> DistributionMetadata:
        """Return the metadata of `version` on `platform`, which is empty if it is not recorded."""
        record = self._records.get(version)
        if record is None:
            return DistributionMetadata(self.name, str(version), [])
        requirements = []
        for platform_pattern, lines in record.get("requires", {}).items():
            if matches_glob(platform, platform_pattern):
                requirements = lines
                break
        return DistributionMetadata(
            self.name, str(version), requirements, record.get("extras", ()), record.get("python")
        )

    def get_binary_infos(self, version: Version, platform: str) -> tuple[BinaryInfo, ...]:
        """Return the scan of `version` for `platform`, which is empty if none is recorded."""
        record = self._records.get(version)
        if record is None:
            return ()
        scans = record.get("code", {})
        scan = scans.get(platform) or scans.get("*") or {}
        return tuple(map(BinaryInfo.from_json, scan.get("found", ())))

    def get_wheel_scan(
        self, version: Version, tag: str, sha256: str | None = None
    ) -> WheelScan | None:
        """Return the scan of the wheel of `version` with `tag`, unless it has another `sha256`."""
        scans = self._records.get(version, {}).get("scans", {})
        record = scans.get(get_scan_key(tag))
        if record is None or not is_recorded_hash(sha256, record.get("sha256", "")):
            return None
        return WheelScan.from_json(record)

    def get_sdist_files(self, version: Version) -> Sequence[str]:
        """Return the files in the sdist of `version` that match the project's `sdist_files`."""
        record = self._records.get(version)
        return record.get("sdist", []) if record else []


def read_release_records(name: str, paths: Iterable[Path]) -> ReleaseRecords:
    """Read the records of project `name`. A release in a later path replaces an earlier one."""
    date = ""
    stored_records: dict[str, ReleaseRecord | None] = {}
    for path in paths:
        document: RecordsDocument = json.loads(path.read_bytes())
        date = max(date, document.get("date", ""))
        stored_records |= document["releases"]
    return ReleaseRecords(name, date, stored_records)
