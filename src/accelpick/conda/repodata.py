"""The records that the channels have for a request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from rattler import RepoDataRecord

from accelpick.conda.gateway import ChannelGateway
from accelpick.conda.rattler_records import from_rattler_record
from accelpick.conda.request import CondaRequest
from accelpick.conda.requirements import CondaRequirement
from accelpick.models.conda_record import CondaRecord
from accelpick.redaction import strip_channel_credentials
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.conda_rules import get_conda_subdir, get_solver_rule

# The records of one channel, by subdir and package name.
ChannelRecords = dict[tuple[str, str], list[RepoDataRecord]]


class Repodata:
    """The records of some packages and of all their dependencies, for one subdir and noarch."""

    def __init__(self, request: CondaRequest, subdir: str, names: Iterable[str]) -> None:
        self.subdir = subdir
        self.wheel_index = request.wheel_index
        self.channel_priority = request.condarc.channel_priority
        self.gateway = ChannelGateway(request, subdir)
        self.records_by_channel: dict[str, ChannelRecords] = {}
        self._records_by_name: dict[str, list[RepoDataRecord]] = {}
        self._request = request
        cutoff_text = request.options.cutoff
        cutoff = datetime.fromisoformat(cutoff_text).replace(tzinfo=UTC) if cutoff_text else None
        records = self.gateway.fetch_records(sorted(set(names)))
        for record in (*records, *self._fetch_fallback_records(records)):
            if not (cutoff and record.timestamp and record.timestamp > cutoff):
                self.add_record(record)

    def _fetch_fallback_records(self, records: Sequence[RepoDataRecord]) -> list[RepoDataRecord]:
        """Return the records of the CPU fallbacks of `records`, on which no package depends."""
        names = {record.name.normalized for record in records}
        fallback_names = {
            row["fallback"]
            for name, rule in self.wheel_index.conda["standalone"].items()
            for row in rule.get("rows", ())
            if name in names and "fallback" in row
        }
        if fallback_names <= names:
            return []
        fetched_records = self.gateway.fetch_records(sorted(fallback_names - names))
        return [record for record in fetched_records if record.name.normalized not in names]

    @property
    def has_channel_priority(self) -> bool:
        return self.channel_priority != "disabled"

    def add_record(self, record: RepoDataRecord) -> None:
        name = record.name.normalized
        subdir = "noarch" if record.subdir == "noarch" else self.subdir
        channel_records = self.records_by_channel.setdefault(record.channel, {})
        channel_records.setdefault((subdir, name), []).append(record)
        self._records_by_name.setdefault(name, []).append(record)

    def get_records(self, name: str) -> Sequence[RepoDataRecord]:
        """Return the records of the package `name`, in channel order."""
        return self._records_by_name.get(name, ())

    def list_matching_records(self, requirement: CondaRequirement) -> list[RepoDataRecord]:
        """Return the records that satisfy the match spec and the channel of `requirement`."""
        records = list(filter(requirement.match_spec.matches, self.get_records(requirement.name)))
        if not requirement.channel:
            return records
        channel_urls = self._request.list_channel_urls(requirement.channel)
        public_urls = {strip_channel_credentials(url) for url in channel_urls}
        return [r for r in records if strip_channel_credentials(r.channel) in public_urls]

    def find_same_build(self, record: CondaRecord) -> RepoDataRecord | None:
        """Return the first record that is the build `record`, whether or not that is damaged."""
        intact_record = replace(record, is_damaged=False)
        for rattler_record in self.get_records(record.name):
            # Comparing the build string first avoids most conversions.
            if str(rattler_record.build) == record.build:
                if intact_record.is_same_build(from_rattler_record(rattler_record)):
                    return rattler_record
        return None

    def list_python_versions(self) -> list[str]:
        """Return the minor versions of Python that the channels have, newest first."""
        versions = {
            match[0]
            for record in self.get_records("python")
            if (match := re.match(r"\d+\.\d+", str(record.version)))
        }
        return sorted(versions, key=parse_version_tuple, reverse=True)


def load_repodata(
    request: CondaRequest, platform: str, installed_names: Iterable[str] = ()
) -> Repodata:
    """Fetch every record that solving `request` on `platform` may need."""
    wheel_index = request.wheel_index
    names = [*installed_names, "python", "pip"]
    for requirement in request.requirements:
        names += requirement.name_variants
        names += get_solver_rule(requirement.name, wheel_index=wheel_index).get("for_gpu", ())
    return Repodata(request, get_conda_subdir(platform, wheel_index=wheel_index), names)
