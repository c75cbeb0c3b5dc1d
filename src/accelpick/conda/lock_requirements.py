"""What the conda packages of a lock require of a machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from accelpick.compatibility.conda_builds import get_host_requirements
from accelpick.conda.candidates import CondaCandidateFinder
from accelpick.conda.result import CondaResolutionResult
from accelpick.lockfile.model import BuildRequirementGroup
from accelpick.models.build import Build
from accelpick.models.conda_record import CondaRecord
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import determine_usage
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.conda_rules import get_conda_family_lead, get_conda_role


@dataclass(frozen=True)
class _GroupKey:
    """What the packages of one BuildRequirementGroup have in common."""

    machine_requirements: tuple[tuple[str, Any], ...]
    usage: Usage
    family_lead: str | None = None


def _get_framework_usage(finder: CondaCandidateFinder, name: str, lead: str) -> Usage:
    backend = finder.backends.get_backend(name)
    return determine_usage(finder.backends.families, lead, backend, for_lock=True)


def _get_library_usage(finder: CondaCandidateFinder, build: Build) -> Usage:
    families = finder.backends.families
    return determine_usage(
        families,
        None,
        build.backend,
        for_lock=True,
        is_unused=build.backend != "cuda",
        is_cpu_requested=bool(families.global_forced_backend or finder.machine.gpus),
    )


def _iter_accelerator_keys(
    result: CondaResolutionResult,
) -> Iterator[tuple[_GroupKey, CondaRecord]]:
    """Yield each package that has rules with its key. The members of a family come first."""
    wheel_index = result.wheel_index
    for name in sorted(
        result.selected_candidates,
        key=lambda n: not get_conda_family_lead(n, wheel_index=wheel_index),
    ):
        selected = result.selected_candidates[name]
        role = get_conda_role(name, wheel_index=wheel_index)
        lead = get_conda_family_lead(name, wheel_index=wheel_index)
        if role == "framework" and lead:
            usage = _get_framework_usage(result.finder, name, lead)
            yield _GroupKey(selected.build.machine_requirements, usage, lead), selected.record
        elif role in ("runtime", "part"):
            usage = _get_library_usage(result.finder, selected.build)
            yield _GroupKey(selected.build.machine_requirements, usage), selected.record
        elif feature := selected.build.cpu_feature:
            if selected.build.cpu_fallback_requirement not in result.selected_candidates:
                requirements = Build(cpu_feature=feature).machine_requirements
                yield _GroupKey(requirements, Usage.GPU_OPTIONAL), selected.record


def _iter_host_keys(records: Sequence[CondaRecord]) -> Iterator[tuple[_GroupKey, CondaRecord]]:
    """Yield the first package with the highest requirement on each of glibc, macOS and the CPU."""
    builds = {record: get_host_requirements(record) for record in records}
    glibc_versions = {record: build.glibc for record, build in builds.items() if build.glibc}
    macos_versions = {record: build.macos for record, build in builds.items() if build.macos}
    cpu_levels = {record: build.cpu for record, build in builds.items() if build.cpu}
    strictest_builds = []
    if glibc_versions:
        record = max(glibc_versions, key=lambda r: parse_version_tuple(glibc_versions[r]))
        strictest_builds.append((Build(glibc=glibc_versions[record]), record))
    if macos_versions:
        record = max(macos_versions, key=lambda r: parse_version_tuple(macos_versions[r]))
        strictest_builds.append((Build(macos=macos_versions[record]), record))
    if cpu_levels:
        record = max(cpu_levels, key=lambda r: cpu_levels[r])
        strictest_builds.append((Build(cpu=cpu_levels[record]), record))
    for build, record in strictest_builds:
        yield _GroupKey(build.machine_requirements, Usage.GPU_OPTIONAL), record


def list_build_groups(result: CondaResolutionResult) -> list[BuildRequirementGroup]:
    """Return the packages of `result` that restrict the machine, grouped by their requirements."""
    versions_by_key: dict[_GroupKey, dict[str, str]] = {}
    for key, record in (*_iter_accelerator_keys(result), *_iter_host_keys(result.records)):
        versions_by_key.setdefault(key, {})[record.name] = record.version
    return [
        BuildRequirementGroup(
            versions,
            key.machine_requirements,
            key.usage,
            key.family_lead,
            wheel_index=result.wheel_index,
        )
        for key, versions in versions_by_key.items()
    ]
