"""Building locks from resolution results."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from accelpick.compatibility import messages
from accelpick.errors import Refusal
from accelpick.lockfile.build_groups import create_build_groups
from accelpick.lockfile.compatibility import check_lock_compatibility
from accelpick.lockfile.entries import build_entry, collect_commits, sort_files
from accelpick.lockfile.model import Lock, LockEntry, MachineRequirements
from accelpick.lockfile.requires_python import compute_requires_python
from accelpick.lockfile.source_builds import BuildDependencyResolver
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.model import Machine
from accelpick.machine.shared import format_machine_names
from accelpick.machine.tags import get_tag_ranker
from accelpick.models.usage import Usage
from accelpick.planning.extensions import get_extended_frameworks
from accelpick.planning.shared_libraries import get_shared_libraries
from accelpick.resolution.model import Candidate
from accelpick.resolution.multi_machine import MachineGroup
from accelpick.resolution.result import ResolutionResult
from accelpick.urls import convert_to_url
lazy from accelpick.index.client import Repository
lazy from accelpick.lockfile.build_dependency_groups import add_build_cpu_requirement


def build_locks(
    groups: Sequence[MachineGroup], repository: Repository, build_resolver: BuildDependencyResolver
) -> list[tuple[Lock, ResolutionResult]]:
    """Return a lock for each distinct result in `groups`, sorted by the names of their machines."""
    sorted_groups = sorted(groups, key=lambda group: min(m.name for m in group.machines))
    return deduplicate_locks(
        (_build_lock(group, repository, build_resolver), group.result) for group in sorted_groups
    )


def deduplicate_locks[T](locks: Iterable[tuple[Lock, T]]) -> list[tuple[Lock, T]]:
    """Merge the `locks` that install the same files, and keep the first one's associated value."""
    unique_locks: dict[Hashable, tuple[Lock, T]] = {}
    for lock, value in locks:
        key = _get_content_key(lock)
        if key in unique_locks:
            first_lock, first_value = unique_locks[key]
            unique_locks[key] = (_merge_locks(first_lock, lock), first_value)
        else:
            unique_locks[key] = (lock, value)
    for lock, _ in unique_locks.values():
        _require_machines_compatible(lock)
    return list(unique_locks.values())


def _get_content_key(lock: Lock) -> Hashable:
    requirements = lock.machine_requirements
    return (
        requirements.platform,
        requirements.python,
        requirements.requires_python,
        *lock.entries,
        *lock.conda_records,
        *lock.build_env.items(),
        *lock.run_env.items(),
        *lock.config_settings.items(),
    )


def _merge_locks(first: Lock, second: Lock) -> Lock:
    """Return `first` with the machines of `second`, which must install the same files.

    A build with different usages becomes GPU_OPTIONAL: a CUDA build may also serve a CPU node.
    """
    first_requirements = first.machine_requirements
    second_requirements = second.machine_requirements
    second_usages = {
        name: group.usage for group in second_requirements.build_groups for name in group.packages
    }
    build_groups = []
    for group in first_requirements.build_groups:
        if all(second_usages.get(name) == group.usage for name in group.packages):
            build_groups.append(group)
        elif group in first.scanned_groups:
            usages = {name: _merge_scanned_usages(name, [first, second]) for name in group.packages}
            build_groups += group.split_by_usage(usages)
        else:
            build_groups.append(replace(group, usage=Usage.GPU_OPTIONAL))
    excluded_gpu_kinds = sorted(
        {*first_requirements.excluded_gpu_kinds, *second_requirements.excluded_gpu_kinds}
    )
    # A package loads some of its libraries only on a machine with a GPU.
    shared_libraries = {
        name: tuple(
            sorted({*first.shared_libraries.get(name, ()), *second.shared_libraries.get(name, ())})
        )
        for name in sorted({*first.shared_libraries, *second.shared_libraries})
    }
    return replace(
        first,
        machine_requirements=replace(
            first_requirements, build_groups=build_groups, excluded_gpu_kinds=excluded_gpu_kinds
        ),
        shared_libraries=shared_libraries,
        machines=sorted([*first.machines, *second.machines], key=lambda machine: machine.name),
    )


def _merge_scanned_usages(name: str, locks: Sequence[Lock]) -> Usage:
    """Return the usage of the scanned package `name` that admits the machines of all `locks`."""
    usages = set()
    has_unused_gpu = False
    for lock in locks:
        if group := lock.machine_requirements.find_build_group(name):
            usages.add(group.usage)
            backend = group.build.backend or ""
            if not group.can_use_gpu and any(m.get_backend_gpus(backend) for m in lock.machines):
                has_unused_gpu = True
    if len(usages) == 1:
        return usages.pop()
    if has_unused_gpu or Usage.GPU_IF_COMPATIBLE in usages:
        return Usage.GPU_IF_COMPATIBLE
    return Usage.GPU_OPTIONAL


def _require_machines_compatible(lock: Lock) -> None:
    """Raise Refusal if `lock` does not run on one of its own machines.

    Machines that share a result can have different patch releases of Python, and so need different
    packages.
    """
    for machine in lock.machines:
        if incompatibilities := check_lock_compatibility(lock, machine).incompatibilities:
            primary = incompatibilities[0]
            machine_name = format_machine_names([machine])
            raise Refusal(
                f"the lock would not run on {machine_name}: it {primary.message}",
                "lock that machine separately",
                messages.get_incompatibility_cause(primary.incompatibility),
            )


def _build_lock(
    group: MachineGroup, repository: Repository, build_resolver: BuildDependencyResolver
) -> Lock:
    result = group.result
    # It has only those GPUs of `result.machine` that the selected builds support.
    machine = result.served_machine
    # The installed candidates are conda's packages, which are locked as conda records.
    candidates = [
        candidate for _, candidate in sorted(group.candidates.items()) if not candidate.installed
    ]
    entries = [build_entry(result, candidate, repository) for candidate in candidates]
    oldest_platform = get_tag_ranker(machine).find_oldest_platform(
        [file.tag for file in entry.files] for entry in entries if not entry.from_source
    )
    entries = [_finalize_entry(entry, result, oldest_platform) for entry in entries]
    source_builds = build_resolver.resolve_build_dependencies(result)
    build_groups = create_build_groups(result, candidates)
    for cpu in sorted(source_builds.required_cpus):
        build_groups = add_build_cpu_requirement(build_groups, entries, cpu, result.wheel_index)
    requirements = MachineRequirements(
        platform=machine.platform,
        python=machine.python,
        requires_python=compute_requires_python(result),
        oldest_platform=oldest_platform,
        build_groups=build_groups,
        excluded_gpu_kinds=sorted(
            {gpu.kind for gpu in result.machine.gpus} - {gpu.kind for gpu in machine.gpus}
        ),
    )
    machines = _list_recorded_machines(group)
    return Lock(
        entries,
        requirements,
        machines,
        index_url=_get_recorded_index_url(result, entries),
        build_env=source_builds.build_env,
        build_requires=source_builds.build_requires,
        build_files=source_builds.build_files,
        config_settings=source_builds.config_settings,
        modified_dependencies=_collect_modified_dependencies(result, candidates),
        run_env=result.run_env,
        shared_libraries=get_shared_libraries(result),
        extended_frameworks=get_extended_frameworks(result),
        commits={**source_builds.commits, **collect_commits(candidates)},
        wheel_index=result.wheel_index,
    )


def _collect_modified_dependencies(
    result: ResolutionResult, candidates: Iterable[Candidate]
) -> dict[str, tuple[str, ...]]:
    modifiers = result.inputs.options.sources.modifiers
    return {
        candidate.name: tuple(names)
        for candidate in candidates
        if candidate.from_source
        and (names := modifiers.list_modified_names(candidate.name, str(candidate.version)))
    }


def _finalize_entry(entry: LockEntry, result: ResolutionResult, oldest_platform: str) -> LockEntry:
    """Return `entry` with `is_relative` set, and with its best file for `oldest_platform` first.

    A format that can name only one file of an entry names the first.
    """
    return replace(
        entry,
        files=sort_files(entry.files, result.served_machine, oldest_platform),
        is_relative=result.inputs.is_specified_by_relative_path(entry.url or entry.files[0].url),
    )


def _list_recorded_machines(group: MachineGroup) -> list[Machine]:
    machines = [member for machine in group.machines for member in machine.each]
    markers = [str(marker) for marker, _ in group.result.patch_level_markers]
    # The kernel version changes often, so it is recorded only if a marker depends on it.
    if not any("platform_release" in marker for marker in markers):
        machines = [replace(machine, kernel=None) for machine in machines]
    return sorted(machines, key=lambda machine: machine.name)


def _get_recorded_index_url(result: ResolutionResult, entries: Sequence[LockEntry]) -> str | None:
    """Return the index that the request names, if any of `entries` is locked by name."""
    index_url = result.inputs.explicit_sources.index_url
    if index_url and any(not entry.url for entry in entries):
        return sanitize_url(convert_to_url(index_url))
    return None
