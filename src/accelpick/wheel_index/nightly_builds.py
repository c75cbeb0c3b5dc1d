"""The nightly builds of a family, and the other vendor builds whose targets need a scan."""

from __future__ import annotations

import re
from dataclasses import replace

from packaging.version import Version

from accelpick.models.build import Build, VendorIndex
from accelpick.models.release import strip_local_version
from accelpick.wheel_index.build_templates import create_build, expand_matrix, matches_any_glob
from accelpick.wheel_index.model import Project
from accelpick.wheel_index.rules import get_templates_and_amendments

# It gets the amendments that apply to all future releases.
_FUTURE_VERSION = Version("9999")
_SCANNABLE_BACKENDS = ("cuda", "rocm")


def get_nightly_date(version: Version) -> str | None:
    """Return "2027-01-05" for a version such as 2.17.0.dev20270105, or None for any other."""
    match = re.fullmatch(r"(20\d\d)(\d\d)(\d\d)", str(version.dev))
    return "-".join(match.groups()) if match else None


def has_nightly_builds(project: Project) -> bool:
    """Return True if the family of `project` has a nightly index with builds of it."""
    return "nightly" in project.family and project.name in project.family["nightly"]["projects"]


def is_nightly_version(project: Project, version: Version) -> bool:
    return has_nightly_builds(project) and get_nightly_date(version) is not None


def needs_target_scan(project: Project, version: Version, build: Build) -> bool:
    """Return True if only its binaries show the targets of `build`, which is a vendor's wheel.

    The targets that are recorded for a release do not apply to its nightlies.
    """
    if not build.index or build.extras or build.backend not in _SCANNABLE_BACKENDS:
        return False
    return build.has_unknown_targets or is_nightly_version(project, version)


def to_unscanned_build(build: Build) -> Build:
    """Return `build` without its recorded targets, and marked for a scan."""
    return replace(build, sass="", ptx="", gfx="", has_unknown_targets=False, is_unscanned=True)


def list_nightly_builds(
    project: Project, platform: str, version: Version = _FUTURE_VERSION
) -> list[Build]:
    """Return the builds that the nightly `version` may have. Those for a GPU are unscanned."""
    if not has_nightly_builds(project):
        return []
    table = project.family["nightly"]
    _, amendments = get_templates_and_amendments(project, strip_local_version(version), platform)
    builds = []
    for row in table["rows"]:
        if not matches_any_glob(row.get("on", "*"), platform):
            continue
        template = {key: value for key, value in row.items() if key != "on"}
        template["index"] = table["like"]
        for placeholders in expand_matrix(template):
            build = create_build(project, template, amendments, placeholders)
            builds.append(_move_to_nightly_index(project, build))
    return builds


def _move_to_nightly_index(project: Project, build: Build) -> Build:
    """Return `build` on the nightly counterpart of its index."""
    table = project.family["nightly"]
    assert build.index
    index = VendorIndex(
        url=table["url"].replace("{variant}", build.variant or ""),
        projects=[*build.index.projects, *table["dependencies"]],
        aliases=build.index.aliases,
        sdk_projects=build.index.sdk_projects,
    )
    if build.backend in _SCANNABLE_BACKENDS:
        build = to_unscanned_build(build)
    return replace(build, index=index)
