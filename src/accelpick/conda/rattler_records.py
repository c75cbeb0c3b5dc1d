"""Conversions between CondaRecord and py-rattler's records."""

from __future__ import annotations

from collections.abc import Iterable

import rattler
from rattler import RepoDataRecord

from accelpick.models.conda_record import CondaRecord

_INSTALLED_CHANNEL_URL = "file:///installed/"


def from_rattler_record(record: RepoDataRecord) -> CondaRecord:
    return CondaRecord(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        url=record.url,
        digest=(record.sha256 or record.md5 or b"").hex(),
        size=record.size,
        depends=record.depends,
        constrains=record.constrains,
    )


def to_rattler_record(record: CondaRecord, subdir: str) -> RepoDataRecord:
    """Return `record` in a placeholder channel, for a package that no real channel lists."""
    build_number = 0
    package_record = rattler.PackageRecord(
        record.name,
        record.version,
        rattler.BuildString.new_unchecked(record.build),
        build_number,
        subdir,
        depends=list(record.depends),
        constrains=list(record.constrains),
    )
    filename = f"{record.name}-{record.version}-{record.build}.conda"
    url = _INSTALLED_CHANNEL_URL + filename
    return RepoDataRecord(package_record, filename, url, _INSTALLED_CHANNEL_URL)


def matches_conda_spec(spec: str, record: CondaRecord) -> bool:
    """Return True if `record` satisfies the match spec `spec`."""
    return rattler.MatchSpec(spec).matches(to_rattler_record(record, "noarch"))


def sort_in_install_order(records: Iterable[RepoDataRecord]) -> list[CondaRecord]:
    """Return `records` with each after its dependencies, as an explicit file must list them."""
    records_by_name = {record.name.normalized: record for record in records}
    ordered_records = rattler.PackageRecord.sort_topologically(list(records_by_name.values()))
    return [from_rattler_record(records_by_name[r.name.normalized]) for r in ordered_records]
