"""Building conda locks, for one machine or for many."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from packaging.utils import canonicalize_name

from accelpick.conda import pip_dependencies
from accelpick.conda.lock_requirements import list_build_groups
from accelpick.conda.packages import merge_pip_plan
from accelpick.conda.plan_builder import build_conda_plan
from accelpick.conda.python_selection import resolve_conda_and_pip
from accelpick.conda.repodata import load_repodata
from accelpick.conda.request import CondaRequest
from accelpick.conda.requirements import iter_conda_constraints
from accelpick.conda.result import CondaResolutionResult
from accelpick.conda.solve_state import CondaSolveState
from accelpick.errors import InputError, Refusal
from accelpick.index.client import Repository
from accelpick.lockfile.builder import build_locks, deduplicate_locks
from accelpick.lockfile.model import Lock, MachineRequirements
from accelpick.lockfile.preferences import LockPreferences
from accelpick.lockfile.source_builds import BuildDependencyResolver
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine import drivers
from accelpick.machine.model import Machine
from accelpick.machine.shared import add_machine_to_refusal
from accelpick.models.conda_record import CondaRecord
from accelpick.planning.plan import Plan
from accelpick.planning.plan_builder import build_plan
from accelpick.redaction import strip_channel_credentials
from accelpick.resolution.multi_machine import MachineGroup
from accelpick.resolution.preferences import Preferences
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.conda_rules import (
    get_conda_family_lead,
    get_conda_role,
    get_conda_rule,
    get_provided_pypi_versions,
    to_conda_name,
)
from accelpick.wheel_index.model import WheelIndex


def solve_conda_locks(
    request: CondaRequest,
    machines: Sequence[Machine],
    get_initial_state: Callable[[Machine], CondaSolveState],
    repository: Repository,
    preferences: LockPreferences,
) -> list[tuple[Lock, Plan]]:
    """Return a lock and a plan for each distinct solution of `request` among `machines`.

    `get_initial_state` returns the fixed or preferred Python of a machine.
    """
    wheel_index = request.wheel_index
    get_repodata = cache(partial(load_repodata, request))
    resolve_pip_part = partial(_resolve_pip_part, repository=repository, preferences=preferences)
    locks_and_plans = []
    for group in _group_equivalent_machines(machines, get_initial_state, preferences, wheel_index):
        machine = group[0]
        try:
            state = _add_lock_preferences(
                get_initial_state(machine), machine, preferences, wheel_index
            )
            result, pip_result = resolve_conda_and_pip(
                request, machine, get_repodata(machine.platform), state, resolve_pip_part
            )
            pip_lock = _build_pip_lock(pip_result, repository, preferences) if pip_result else None
            pip_plan = build_plan(pip_result) if pip_result else None
        except Refusal as refusal:
            if len(machines) == 1:
                raise
            raise add_machine_to_refusal(machine, refusal) from None
        provided_names = get_provided_pypi_versions(result.records, wheel_index=wheel_index)
        plan = merge_pip_plan(build_conda_plan(result), pip_plan, provided_names)
        locks_and_plans.append((_build_lock(result, group, pip_lock), plan))
    _require_upgrades_in_locks(preferences, [lock for lock, _ in locks_and_plans], wheel_index)
    return deduplicate_locks(locks_and_plans)


def _normalize_machine(machine: Machine, wheel_index: WheelIndex) -> Machine:
    """Return `machine` without the details on which no conda package depends."""
    native_version = drivers.get_native_cuda_version(machine, wheel_index=wheel_index)
    cuda_version = ".".join(map(str, native_version)) or None
    gpus = tuple(replace(gpu, name="") for gpu in machine.gpus)
    machine = machine.with_libstdcxx(None)
    return replace(machine, gpus=gpus, nvidia_driver=None, cuda_driver=cuda_version, kernel=None)


def _group_equivalent_machines(
    machines: Iterable[Machine],
    get_initial_state: Callable[[Machine], CondaSolveState],
    preferences: LockPreferences,
    wheel_index: WheelIndex,
) -> list[list[Machine]]:
    """Group `machines` whose solver inputs are equal, so that each group is solved once."""
    groups: dict[object, list[Machine]] = {}
    for machine in machines:
        state = get_initial_state(machine)
        key = (
            _normalize_machine(machine, wheel_index),
            state.fixed_python,
            state.preferred_python,
            id(preferences.get_lock_for(machine)),
        )
        groups.setdefault(key, []).append(machine)
    return list(groups.values())


def _get_name_aliases(name: str, wheel_index: WheelIndex) -> set[str]:
    """Return the names that the package `name` may have in a lock."""
    conda_name = to_conda_name(name, wheel_index=wheel_index)
    return {name, conda_name, canonicalize_name(conda_name)}


def _get_preferred_records(
    lock: Lock, machine: Machine, preferences: LockPreferences, wheel_index: WheelIndex
) -> dict[str, CondaRecord]:
    """Return the records of the existing `lock` that are not to be upgraded or selected again."""
    upgraded_names = {
        alias
        for upgrade in preferences.upgrades
        for alias in _get_name_aliases(upgrade.name or "", wheel_index)
    }
    upgraded_leads = {
        lead
        for name in upgraded_names
        if (lead := get_conda_family_lead(name, wheel_index=wheel_index))
    }
    gains_cuda = bool(machine.get_backend_gpus("cuda")) and not lock.has_cuda_machine
    records = {}
    for record in lock.conda_records:
        name = record.name
        if (
            canonicalize_name(name) in upgraded_names
            or get_conda_family_lead(name, wheel_index=wheel_index) in upgraded_leads
        ):
            continue
        if gains_cuda and record.is_cpu_variant:
            records[name] = replace(record, build="")
        elif not (preferences.reselect_builds and get_conda_rule(name, wheel_index=wheel_index)):
            records[name] = record
        elif get_conda_role(name, wheel_index=wheel_index) != "runtime":
            records[name] = replace(record, build="")  # Only its version is preferred.
    return records


def _add_lock_preferences(
    state: CondaSolveState, machine: Machine, preferences: LockPreferences, wheel_index: WheelIndex
) -> CondaSolveState:
    """Return `state` with the records of the existing lock for `machine`, and the upgrades."""
    lock = preferences.get_lock_for(machine)
    records = _get_preferred_records(lock, machine, preferences, wheel_index) if lock else {}
    return replace(
        state,
        preferred_records=records,
        constraints=list(iter_conda_constraints(preferences.upgrades, wheel_index)),
    )


def _resolve_pip_part(
    result: CondaResolutionResult, repository: Repository, preferences: LockPreferences
) -> ResolutionResult:
    inputs = preferences.apply_to_inputs(result.request.pip_inputs, repository)
    installed = pip_dependencies.simulate_conda_install(
        result.records, {}, wheel_index=result.wheel_index
    )
    pins = Preferences(preferences.get_pins(result.full_machine), avoid_build_env=True)
    machine = result.with_python(result.full_machine)
    return pip_dependencies.resolve_pip_dependencies(inputs, machine, repository, installed, pins)


def _build_pip_lock(
    result: ResolutionResult, repository: Repository, preferences: LockPreferences
) -> Lock:
    group = MachineGroup(result, [result.machine], result.pins)
    build_resolver = BuildDependencyResolver(repository, preferences.build_pins)
    ((lock, _),) = build_locks([group], repository, build_resolver)
    return lock


def _create_empty_lock(machine: Machine, wheel_index: WheelIndex) -> Lock:
    requirements = MachineRequirements(
        platform=machine.platform,
        python=machine.python,
        requires_python=f"=={machine.python_minor}.*",
        oldest_platform="any",
    )
    return Lock(entries=(), machine_requirements=requirements, machines=(), wheel_index=wheel_index)


def _list_lock_channels(request: CondaRequest) -> list[str]:
    return [
        sanitize_url(os.path.expandvars(location)) if "://" in location else location
        for channel in request.channels
        for location in request.list_locations(channel)
    ]


def _build_lock(
    result: CondaResolutionResult, machines: Sequence[Machine], pip_lock: Lock | None
) -> Lock:
    """Return the lock for `machines`, with the conda packages of `result` added to `pip_lock`."""
    machine = result.with_python(result.full_machine)
    lock = pip_lock or _create_empty_lock(machine, result.wheel_index)
    pip_requirements = lock.machine_requirements
    supported_kinds = {gpu.kind for gpu in result.finder.machine.gpus}
    excluded_kinds = {gpu.kind for gpu in machine.gpus} - supported_kinds
    members = [member for merged_machine in machines for member in merged_machine.each]
    return replace(
        lock,
        machine_requirements=replace(
            pip_requirements,
            build_groups=[*list_build_groups(result), *pip_requirements.build_groups],
            excluded_gpu_kinds=sorted({*excluded_kinds, *pip_requirements.excluded_gpu_kinds}),
        ),
        machines=[replace(result.with_python(member), kernel=None) for member in members],
        conda_records=[
            replace(record, url=sanitize_url(strip_channel_credentials(record.url)))
            for record in result.records
        ],
        channels=_list_lock_channels(result.request),
        activation_variables=result.request.activation_variables,
    )


def _require_upgrades_in_locks(
    preferences: LockPreferences, locks: Sequence[Lock], wheel_index: WheelIndex
) -> None:
    """Raise InputError if a package to upgrade is in none of `locks`."""
    locked_names: set[str] = set()
    for lock in locks:
        locked_names.update(canonicalize_name(record.name) for record in lock.conda_records)
        locked_names.update(canonicalize_name(entry.name or "") for entry in lock.entries)
    for upgrade in preferences.upgrades:
        if not _get_name_aliases(upgrade.name or "", wheel_index) & locked_names:
            raise InputError(f"there is no {upgrade.name} in the lock to upgrade")
