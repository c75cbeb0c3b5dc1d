"""An installed distribution, and the metadata in its dist-info or egg-info entry."""

from __future__ import annotations

import json
import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, override
lazy import csv

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelpick.errors import InputError
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.release import DistributionMetadata
from accelpick.models.wheel_scan import WheelScan
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.binaries.members import Member, list_directory_members
lazy from accelpick.binaries.scanner import scan_binaries
lazy from accelpick.environment.build_record import BUILD_RECORD_FILE, format_framework_abi
lazy from accelpick.index.filenames import parse_distribution_url
lazy from accelpick.index.metadata import parse_headers, parse_metadata

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from importlib.metadata import Distribution


@value_class(eq=False)
class InstalledDistribution:
    """A distribution whose dist-info directory is `metadata_path`."""

    name: str
    version: Version
    metadata_path: Path
    is_conda_managed: bool = False
    _: KW_ONLY
    # Whether the interpreter imports it from outside the environment's own site directories.
    is_inherited: bool = False
    # Whether it is inherited from a directory that comes before those on `sys.path`.
    precedes_environment: bool = False
    # The inherited distribution of this name that becomes importable if this one is uninstalled.
    shadowed: InstalledDistribution | None = None

    def read_metadata_file(self, name: str) -> bytes:
        """Return the content of the dist-info file `name`, or no bytes if it is unreadable."""
        try:
            return (self.metadata_path / name).read_bytes()
        except OSError:
            return b""

    def _read_json(self, name: str) -> Mapping[str, Any]:
        try:
            return dict(json.loads(self.read_metadata_file(name)))
        except ValueError, TypeError:
            return {}

    @cached_property
    def metadata(self) -> DistributionMetadata:
        return parse_metadata(self.read_metadata_file("METADATA"))

    @property
    def build_record(self) -> Mapping[str, Any]:
        return self._read_json(BUILD_RECORD_FILE)

    @property
    def direct_url(self) -> Mapping[str, Any]:
        return self._read_json("direct_url.json")

    @cached_property
    def scan_cache(self) -> dict[Hashable, WheelScan | None]:
        """Return the scans of its files, which several resolutions of one command share."""
        return {}

    @cached_property
    def full_version(self) -> Version:
        """Return the version, with a local part that only the wheel's file name had, if known."""
        if self.version.local:
            return self.version
        local_versions = [self.build_record.get("label")]
        if parsed_url := parse_distribution_url(str(self.direct_url.get("url", ""))):
            local_versions.append(parsed_url[1].partition("+")[2])
        for local_version in filter(None, local_versions):
            with suppress(InvalidVersion):
                return Version(f"{self.version}+{local_version}")
        return self.version

    def has_framework_abi_mismatch(self, framework_version: Version) -> bool:
        """Return True if it is recorded as compiled against another framework release or build."""
        recorded_abi = self.build_record.get("against")
        return recorded_abi not in (None, format_framework_abi(framework_version))

    def iter_record_rows(self) -> Iterator[list[str]]:
        """Yield the path, hash and size of each installed file."""
        lines = self.read_metadata_file("RECORD").decode(errors="replace").splitlines()
        try:
            yield from csv.reader(lines)
        except csv.Error as error:
            message = f"{self.metadata_path / 'RECORD'} is damaged: {error}"
            raise InputError(message, "create the environment again") from None

    def list_members(self) -> list[Member]:
        """Return the installed files, in the form in which the scanner takes a wheel's."""
        paths = (row[0] for row in self.iter_record_rows() if row)
        return list_directory_members(self.metadata_path.parent, paths)

    def read_binary_infos(self, label: str = "", *, wheel_index: WheelIndex) -> list[BinaryInfo]:
        """Scan the installed binaries for GPU code. Return an empty list if they are unreadable.

        `label`, if given, replaces the label of each result.
        """
        try:
            scan_result = scan_binaries(
                self.list_members(),
                self.name,
                wheel_index.projects[self.name].scan_rule or {},
                wheel_index=wheel_index,
            )
        except InvalidBinaryError, OSError:
            return []
        return [replace(info, label=label or info.label) for info in scan_result.binary_infos]

    @cached_property
    def tags(self) -> list[str]:
        headers = parse_headers(self.read_metadata_file("WHEEL"))
        return [tag.strip() for tag in headers.get_all("Tag", ())]

    @property
    def is_locally_built(self) -> bool:
        """Return True if its wheel had a platform tag that indexes do not accept."""
        return any("-linux_" in tag for tag in self.tags)

    @property
    def has_non_index_origin(self) -> bool:
        """Return True if it is from a directory, a VCS or conda, and so is not an index's build."""
        if self.direct_url.keys() & {"dir_info", "vcs_info"}:
            return True
        return self.is_conda_managed or self.read_metadata_file("INSTALLER").strip() == b"conda"


@value_class(eq=False)
class CondaProvidedDistribution(InstalledDistribution):
    """A conda package that has no dist-info directory, or that is not installed yet."""

    metadata_path: Path = Path(os.devnull)
    is_conda_managed: bool = True
    declared_metadata: DistributionMetadata | None = None

    @cached_property
    def metadata(self) -> DistributionMetadata:
        return self.declared_metadata or DistributionMetadata(self.name, str(self.version))


@value_class(eq=False)
class EggInfoDistribution(InstalledDistribution):
    """A package from `setup.py install` or `setup.py develop`. `metadata_path` is its egg entry."""

    distribution: Distribution | None = None

    @override
    def read_metadata_file(self, name: str) -> bytes:
        """Return no bytes, because an egg has none of the files of a dist-info directory."""
        return b""

    @cached_property
    def metadata(self) -> DistributionMetadata:
        assert self.distribution
        headers = self.distribution.metadata
        extras = list(map(canonicalize_name, headers.get_all("Provides-Extra", [])))
        requires = self.distribution.requires or []
        return DistributionMetadata(self.name, str(self.version), requires, extras)

    @property
    def direct_url(self) -> Mapping[str, Any]:
        """Return a directory origin, because an index's project of this name may be unrelated."""
        return {"url": self.metadata_path.as_uri(), "dir_info": {}}


def parse_dist_info_path(path: Path) -> InstalledDistribution | None:
    """Return the distribution that the name of `path` denotes, or None if it denotes none."""
    name, _, version = path.name.removesuffix(".dist-info").rpartition("-")
    if name.startswith("~"):  # pip renames a directory like this while it uninstalls it.
        return None
    try:
        return InstalledDistribution(canonicalize_name(name), Version(version), path)
    except InvalidVersion:
        return None


def list_dist_info_distributions(site_directory: Path) -> list[InstalledDistribution]:
    """Return a distribution for each dist-info directory, whether or not it is complete."""
    paths = sorted(site_directory.glob("*.dist-info"))
    return [package for path in paths if (package := parse_dist_info_path(path))]
