"""An index that has wheels for one platform, under the names and versions that PyPI uses."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import field
from typing import Any

from packaging.version import Version

from accelpick.models.build import VendorIndex
from accelpick.models.release import DistributionFile
from accelpick.value_classes import value_class


@value_class(eq=False, kw_only=True)
class PlatformIndex(VendorIndex):
    """An entry of `platform_indexes.toml`. docs/wheel-index.md explains the keys."""

    name: str
    root_url: str
    platform: str
    tag: str
    # Ordinary projects, which are taken from it where the user's indexes have no usable wheel.
    dependencies: Collection[str] = ()
    # Who runs it, if that is neither the packages' nor the hardware's maker.
    third_party: str | None = None
    cpu: str | None = None
    # By project, what the user of an older CPU can do instead.
    cpu_advice: Mapping[str, str] = field(default_factory=dict)
    rebuild_suffix: str | None = None
    upstream_path: str | None = None
    # By project and version, the versions of Python for which it is known to have a wheel.
    releases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # By "project version", the directory of that wheel below `root_url`.
    paths: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_table(cls, name: str, table: Mapping[str, Any]) -> PlatformIndex:
        """Create the index `name` from its `table`."""
        values = dict(table)
        values["dependencies"] = frozenset(table.get("dependencies", ()))
        return cls(name=name, root_url=values.pop("root"), platform=values.pop("on"), **values)

    def is_own_wheel(self, file: DistributionFile) -> bool:
        """Return True if `file` is a wheel that was built for this index, and not mirrored."""
        if self.upstream_path and self.upstream_path in file.url:
            return False
        if self.tag.startswith("manylinux"):
            return "linux" in file.tag and file.tag.endswith(self.platform.partition("-")[2])
        return file.tag.endswith(f"-{self.tag}")

    def get_rebuild_number(self, version: Version, label: str = "") -> int | None:
        """Return which rebuild `version` is, or 0 if its local version is just `label`.

        The result is None if its local version is of another form.
        """
        local_version = version.local or ""
        if local_version == label:
            return 0
        if not self.rebuild_suffix:
            return None
        match = re.fullmatch(re.escape(label) + self.rebuild_suffix, local_version)
        return int(match[1]) if match else None

    def is_rebuild(self, version: Version) -> bool:
        """Return True if the local version of `version` ends in the suffix of this index."""
        suffix = self.rebuild_suffix
        return bool(suffix and re.search(f"{suffix}$", version.local or ""))
