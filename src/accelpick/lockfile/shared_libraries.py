"""The shared libraries that the packages of a lock load from other wheels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.version import Version

from accelpick.lockfile.model import LockEntry, MachineRequirements
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex


def infer_shared_libraries(
    entries: Sequence[LockEntry], requirements: MachineRequirements, wheel_index: WheelIndex
) -> Mapping[str, Sequence[str]]:
    """Return the libraries that `wheel_index` lists for the frameworks among `entries`.

    Format 1 does not store them, and a framework's kernel check fails without its loader hook.
    """
    libraries = {}
    for entry in entries:
        group = requirements.find_build_group(entry.name)
        project = wheel_index.get_project(entry.name or "")
        if not (project and group and group.family_lead and group.can_use_gpu):
            continue
        version = Version(Version(group.packages[project.name]).public)
        for build in rules.get_release_builds(project, version, requirements.platform):
            if build.variant == group.build.variant and build.shared_libraries:
                libraries[project.name] = tuple(sorted(build.shared_libraries))
    return libraries
