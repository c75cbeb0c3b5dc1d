"""Grouping resolved candidates by the machine requirements and the usage of their builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.version import Version

from accelpick.lockfile.model import BuildRequirementGroup
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.resolution.model import GENERIC_BUILD, Candidate
from accelpick.resolution.result import ResolutionResult

# The fields of a BuildRequirementGroup other than its packages.
type _GroupKey = tuple[tuple[tuple[str, Any], ...], Usage, str | None]


def create_build_groups(
    result: ResolutionResult, candidates: Sequence[Candidate]
) -> list[BuildRequirementGroup]:
    """Return the groups of those `candidates` that have rules or a scan, frameworks first."""
    wheel_index = result.wheel_index
    versions = {candidate.name: candidate.version for candidate in candidates}
    sorted_candidates = sorted(
        candidates,
        key=lambda candidate: wheel_index.get_project_role(candidate.name) != "framework",
    )
    packages_by_key: dict[_GroupKey, dict[str, str]] = {}
    for candidate in sorted_candidates:
        project = wheel_index.get_project(candidate.name)
        is_scanned = wheel_index.is_scanned_project(candidate.name)
        if is_scanned and not candidate.build.machine_requirements:
            continue
        if not is_scanned and (candidate.build is GENERIC_BUILD or not candidate.backend):
            continue
        build = _get_recorded_build(candidate.build, versions, result.served_machine)
        family_lead = project.family_lead if project and project.role == "framework" else None
        usage = result.get_lock_usage(candidate)
        packages = packages_by_key.setdefault((build.machine_requirements, usage, family_lead), {})
        packages[candidate.name] = str(candidate.version)
    return [
        BuildRequirementGroup(packages, *key, wheel_index=wheel_index)
        for key, packages in packages_by_key.items()
    ]


def _get_recorded_build(build: Build, versions: Mapping[str, Version], machine: Machine) -> Build:
    """Return `build` with the requirements that are only known after the resolution."""
    if compiler_version := versions.get(build.compiler or ""):
        build = replace(build, ptxas=f"{compiler_version.major}.{compiler_version.minor}")
    if build.has_unknown_targets or (build.is_unscanned and build.backend == "rocm"):
        # The user requested it for the GPUs of `machine`, or it has no GPU code of its own.
        targets = [gpu.kind.removeprefix("gfx") for gpu in machine.get_backend_gpus("rocm")]
        build = replace(build, has_unknown_targets=False, gfx=" ".join(dict.fromkeys(targets)))
    return build
