"""This module finds the smallest upgrade that makes a package run."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.resolution.model import ProjectRequirement
from accelpick.resolution.result import ResolutionResult


def find_nearest_release(result: ResolutionResult, name: str, start: Version) -> Version | None:
    """Return the oldest version of `name` from `start` that runs, if `result` has a newer one.

    Only a project of the wheel index is searched, because any other needs a scan for each release.
    """
    selected = result.solution.candidates[name]
    project = result.wheel_index.projects.get(name)
    if not project or project.role not in ("framework", "scanned"):
        return None
    specifier = SpecifierSet(f">={start.public},<{selected.version.public}")
    versions = [
        candidate.version
        for candidate in result.finder.iter_matches(name, [ProjectRequirement(name, specifier)])
        if candidate.backend == selected.backend
        and candidate.from_source == selected.from_source
        and candidate.compatibility.is_native
    ]
    if not versions:
        return None
    # Of the nearest minor version, the last patch release and its best build are taken.
    nearest = min(versions).release[:2]
    return max((item for item in versions if item.release[:2] == nearest), key=lambda v: v.release)
