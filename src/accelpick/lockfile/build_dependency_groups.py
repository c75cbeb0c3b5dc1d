"""The machine requirements that a source build takes from its build dependencies."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.lockfile.model import BuildRequirementGroup, LockEntry
from accelpick.models.usage import Usage
from accelpick.wheel_index.model import WheelIndex


def add_build_cpu_requirement(
    groups: Sequence[BuildRequirementGroup],
    entries: Sequence[LockEntry],
    cpu: str,
    wheel_index: WheelIndex,
) -> list[BuildRequirementGroup]:
    """Return `groups`, with one for the source builds if no other requires their `cpu`."""
    if any(group.build.cpu == cpu for group in groups):
        return list(groups)
    packages = {
        entry.name: entry.version
        for entry in entries
        if entry.from_source and entry.name and entry.version
    }
    group = BuildRequirementGroup(
        packages, (("cpu", cpu),), Usage.CPU_ONLY, wheel_index=wheel_index
    )
    return [*groups, group]
