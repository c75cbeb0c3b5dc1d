"""The file in a dist-info directory that records what a version does not say about a build."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import Version

from accelpick.models.release import DistributionFile
from accelpick.wheel_index.model import WheelIndex

BUILD_RECORD_FILE = "accelpick.json"


def format_framework_abi(version: Version) -> str:
    """Return the part of a framework's `version` that an extension is tied to.

    Patch releases have the same ABI.
    """
    minor_version = f"{version.major}.{version.minor}"
    return f"{minor_version}+{version.local}" if version.local else minor_version


def get_extension_record_fields(
    name: str,
    file: DistributionFile | None,
    versions: Mapping[str, Version],
    *,
    wheel_index: WheelIndex,
) -> dict[str, str]:
    """Return the fields to record if `name` is an extension of a framework in `versions`.

    For a source build, that is the framework's ABI. For a wheel, it is the local version in the
    name of `file`, which the wheel's metadata may omit.
    """
    project = wheel_index.projects.get(name)
    framework = project.extended_framework if project else None
    if not framework or framework not in versions:
        return {}
    if not file or not file.tag:
        return {"against": format_framework_abi(versions[framework])}
    local_version = file.filename.split("-")[1].partition("+")[2]
    return {"label": local_version} if local_version else {}
