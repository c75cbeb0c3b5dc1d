"""Recognising an installed wheel of a platform index, whose version may be the same as PyPI's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from accelpick.models.build import Build
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.release import DistributionFile
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution


def get_cpu_record_fields(
    build: Build, file: DistributionFile | None, *, wheel_index: WheelIndex
) -> dict[str, str]:
    """Return the fields to record if the wheel `file` needs the CPU of a platform index."""
    if not (build.cpu and file and file.tag):
        return {}
    if any(index.cpu == build.cpu for index in wheel_index.platform_indexes.values()):
        return {"cpu": build.cpu}
    return {}


def needs_index_cpu(
    distribution: InstalledDistribution,
    index: PlatformIndex,
    list_other_files: Callable[[], Sequence[DistributionFile]],
) -> bool:
    """Return True if `distribution` is a wheel of `index`, and so needs `index.cpu`.

    pip and uv record no origin. The evidence is then the platform tag of `index`, unless one of
    `list_other_files()`, the files of that release on the user's indexes, has it too.
    """
    if not index.cpu:
        return False
    if distribution.build_record.get("cpu") == index.cpu:
        return True
    if distribution.name not in (*index.projects, *index.dependencies) or distribution.direct_url:
        return False
    if not any(tag.endswith(f"-{index.tag}") for tag in distribution.tags):
        return False
    return not any(index.tag in file.tag for file in list_other_files())
