"""Whether a lock runs on a machine, and which of several locks suits it best.

`check_compatibility` decides for each build. This module applies it to the builds in a lock.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

from packaging.version import Version

from accelpick.accelerators.registry import get_gpu_configurations, get_visibility_env
from accelpick.compatibility import messages
from accelpick.compatibility.check import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
    check_backend_compatibility,
    check_compatibility,
)
from accelpick.compatibility.files import create_platform_incompatibility, get_tag_incompatibilities
from accelpick.errors import Refusal
from accelpick.lockfile.cpu_overrides import get_effective_build_groups, iter_cpu_fallback_notes
from accelpick.lockfile.model import BuildRequirementGroup, Lock, MachineRequirements
from accelpick.machine.model import BACKEND_BY_VENDOR, Machine
from accelpick.machine.shared import format_machine_names
from accelpick.models.release import allows_python_version
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import (
    BackendSelector,
    determine_usage,
    iter_gpu_subsets,
)
from accelpick.strings import parse_version_tuple
from accelpick.value_classes import value_class
lazy from accelpick.lockfile.update_command import create_mismatch_error
lazy from accelpick.models.conda_spec import parse_spec_name
lazy from accelpick.resolution.conda_variants import (
    check_cpu_variant,
    get_variant_project,
    is_gpu_variant_expected,
)

_NO_NATIVE_CODE_NOTE = "the lock has no native code for this GPU, only code that is compatible"
# The terms of a lock's rank. Each outweighs the sum of those below it.
_CPU_FALLBACK_PENALTY = 8  # For each package.
_UNUSED_GPU_BUILD_PENALTY = 4
_NO_NATIVE_CODE_PENALTY = 2
_UNRECORDED_GPU_PENALTY = 1
# These mean that a lock is for another vendor's GPUs, or differs in whether it needs a GPU.
_OTHER_BACKEND_KINDS = frozenset(
    {IncompatibilityKind.GPU_BUILD, IncompatibilityKind.ANY_GPU, IncompatibilityKind.VENDOR}
)


@value_class(eq=False)
class LockIncompatibility:
    """One reason why a lock does not run on a machine."""

    incompatibility: Incompatibility
    message: str  # The predicate of a sentence whose subject is the lock.
    packages: Mapping[str, str] = field(default_factory=dict)  # The versions of the build, by name.


@value_class(eq=False)
class LockCompatibilityResult:
    """The result of checking a lock against a machine."""

    incompatibilities: Sequence[LockIncompatibility] = ()  # The most significant is first.
    rank: int = 0  # Among compatible locks, the lowest is the best.
    env: Mapping[str, str] = field(default_factory=dict)  # Variables to set at run time.
    notes: Sequence[str] = ()


def filter_supported_gpus(requirements: MachineRequirements, machine: Machine) -> Machine:
    """Return `machine` with only the GPUs that a lock with `requirements` has to support."""
    gpus = next(iter_gpu_subsets(machine)).gpus
    supported_gpus = tuple(gpu for gpu in gpus if gpu.kind not in requirements.excluded_gpu_kinds)
    return replace(machine, gpus=supported_gpus or tuple(gpu for gpu in gpus if not gpu.integrated))


def check_lock_compatibility(
    lock: Lock, machine: Machine, backends: Sequence[str] = ()
) -> LockCompatibilityResult:
    """Check whether `lock` runs on `machine`. `backends` are the values of `--backend`."""
    if machine.members:
        return _check_member_machines(lock, machine, backends)
    requirements = lock.machine_requirements
    if lock.conda_records:  # A conda lock contains its own Python and libstdc++.
        machine = replace(machine, python=requirements.python, python_full=None, libstdcxx=None)
    if system_incompatibility := _find_system_incompatibility(requirements, machine):
        return LockCompatibilityResult([system_incompatibility])

    supported_machine = filter_supported_gpus(requirements, machine)
    selector = BackendSelector(supported_machine, backends, wheel_index=lock.wheel_index)
    fallback_count = _select_cpu_fallbacks(lock, selector)
    incompatibilities = []
    env: dict[str, str] = {}
    is_native = True
    for group in get_effective_build_groups(lock, selector):
        result = _check_build_group(group, selector)
        for incompatibility in result.incompatibilities:
            reason = messages.format_incompatibility(incompatibility, supported_machine)
            message = f"has {group}, which {reason}"
            incompatibilities.append(LockIncompatibility(incompatibility, message, group.packages))
        env.update(result.env)
        is_native = is_native and result.is_native
    incompatibilities += _check_cpu_variants(lock, supported_machine, backends)
    if tag_incompatibility := _find_tag_incompatibility(requirements, supported_machine):
        incompatibilities.append(tag_incompatibility)
    incompatibilities.sort(key=lambda item: item.incompatibility.sort_key)
    fallback_notes = list(iter_cpu_fallback_notes(lock, selector))
    rank = _compute_rank(lock, selector, is_native=is_native)
    rank += _CPU_FALLBACK_PENALTY * (len(fallback_notes) + fallback_count)
    env.update(get_visibility_env(requirements.gpu_backends, machine, supported_machine))
    notes = [*machine.remarks, *selector.notes.values(), *fallback_notes]
    if not is_native:
        notes.append(_NO_NATIVE_CODE_NOTE)
    return LockCompatibilityResult(incompatibilities, rank, env, notes)


def _select_cpu_fallbacks(lock: Lock, selector: BackendSelector) -> int:
    """Select the CPU for each CPU build of `lock` whose GPU is optional, and return their count."""
    count = 0
    for group in lock.machine_requirements.build_groups:
        lead = _get_known_family_lead(group)
        is_cpu_build = group.build.backend == "cpu" and group.can_use_gpu
        if lead and is_cpu_build and selector.is_gpu_optional(lead):
            selector.select_cpu_fallback(lead, "the lock has no build for the integrated GPU")
            count += 1
    return count


def _check_cpu_variants(
    lock: Lock, machine: Machine, backends: Sequence[str]
) -> Iterator[LockIncompatibility]:
    """Yield each requested conda package whose CPU build was locked for lack of a CUDA GPU."""
    if not lock.conda_records or lock.has_cuda_machine:
        return
    wheel_index = lock.wheel_index
    selector = BackendSelector(
        machine, [*lock.request.backends, *backends], wheel_index=wheel_index
    )
    specs = [
        spec.rpartition("::")[2]
        for spec in (*lock.request.conda_specs, *lock.request.expanded_conda_specs)
    ]
    projects = {get_variant_project(parse_spec_name(spec), wheel_index) for spec in specs}
    # A spec such as xgboost=*=cpu* or py-xgboost-cpu selects the CPU on every machine.
    cpu_specs = [spec for spec in specs if "cpu" in spec]
    requested_projects = {name for name in projects if not any(name in spec for spec in cpu_specs)}
    for record in reversed(lock.conda_records):  # A dependant is reported in place of its library.
        project = get_variant_project(record.name, wheel_index)
        if project in requested_projects and is_gpu_variant_expected(project, wheel_index):
            if incompatibility := check_cpu_variant(record, selector):
                requested_projects.remove(project)
                reason = messages.format_incompatibility(incompatibility, machine)
                message = f"has {record.name} {record.version}, which {reason}"
                yield LockIncompatibility(incompatibility, message, {record.name: record.version})


def _check_member_machines(
    lock: Lock, machine: Machine, backends: Sequence[str]
) -> LockCompatibilityResult:
    """Check `lock` on each of the machines that share one environment."""
    results = [check_lock_compatibility(lock, member, backends) for member in machine.members]
    incompatibilities = [
        replace(item, message=f"{item.message} ({format_machine_names([member])})")
        for member, result in zip(machine.members, results, strict=True)
        for item in result.incompatibilities
    ]
    worst_rank = max(result.rank for result in results)
    return replace(results[0], incompatibilities=incompatibilities, rank=worst_rank)


def _find_system_incompatibility(
    requirements: MachineRequirements, machine: Machine
) -> LockIncompatibility | None:
    """Return an incompatibility if `machine` has another platform or another Python."""
    if machine.platform != requirements.platform:
        message = f"is for {requirements.platform}; this machine is {machine.platform}"
        incompatibility = create_platform_incompatibility({requirements.platform}, machine)
        return LockIncompatibility(incompatibility, message)
    if machine.python != requirements.python:
        message = f"is for Python {requirements.python}, not {machine.python}"
        return LockIncompatibility(Incompatibility(IncompatibilityKind.PYTHON), message)
    full_version = machine.python_full
    if full_version and not allows_python_version(requirements.requires_python, full_version):
        message = f"is for Python {requirements.requires_python}, not {full_version}"
        return LockIncompatibility(Incompatibility(IncompatibilityKind.PYTHON), message)
    return None


def _find_tag_incompatibility(
    requirements: MachineRequirements, machine: Machine
) -> LockIncompatibility | None:
    """Return an incompatibility if `machine` cannot install the lock's oldest platform tag."""
    platform_tag = requirements.oldest_platform
    incompatibilities = get_tag_incompatibilities([f"py3-none-{platform_tag}"], machine)
    if not incompatibilities:
        return None
    incompatibility = incompatibilities[0]
    if incompatibility.kind is IncompatibilityKind.PLATFORM:
        message = f"has {platform_tag} wheels, which do not suit this libc"
    else:
        message = messages.format_incompatibility(incompatibility, machine)
    return LockIncompatibility(incompatibility, message)


def _check_build_group(
    group: BuildRequirementGroup, selector: BackendSelector
) -> CompatibilityResult:
    build = group.build
    machine = selector.machine
    family_lead = _get_known_family_lead(group)
    backend = build.backend
    # Selecting a backend can add a note, which does not apply to a CPU_ONLY group.
    if family_lead and group.can_use_gpu:
        backend = selector.get_backend(family_lead)
    usage = determine_usage(selector, family_lead, backend, locked_usage=group.usage)
    if family_lead and usage is Usage.GPU_REQUIRED and backend and backend != "cpu":
        return check_backend_compatibility(
            backend, build, machine, wheel_index=selector.wheel_index
        )
    return check_compatibility(build, machine, usage, wheel_index=selector.wheel_index)


def _get_known_family_lead(group: BuildRequirementGroup) -> str | None:
    """Return the family lead of `group`, unless the wheel index has no such project."""
    return group.family_lead if group.family_lead in group.wheel_index.projects else None


def _compute_rank(lock: Lock, selector: BackendSelector, *, is_native: bool) -> int:
    rank = 0
    if _has_unused_gpu_build(lock, selector):
        rank += _UNUSED_GPU_BUILD_PENALTY
    if not is_native:
        rank += _NO_NATIVE_CODE_PENALTY
    if _has_unrecorded_gpu_configuration(lock, selector.machine):
        rank += _UNRECORDED_GPU_PENALTY
    return rank


def _has_unused_gpu_build(lock: Lock, selector: BackendSelector) -> bool:
    """Return True if a framework that was locked for a GPU would run on the CPU."""
    for group in lock.machine_requirements.framework_groups:
        family_lead = _get_known_family_lead(group)
        if family_lead and group.usage == Usage.GPU_REQUIRED:
            if selector.get_backend(family_lead) == "cpu":
                return True
    return False


def _has_unrecorded_gpu_configuration(lock: Lock, machine: Machine) -> bool:
    """Return True if `lock` uses a GPU and driver on `machine` that none of its machines has."""
    backends = lock.machine_requirements.gpu_backends
    used_gpus = tuple(gpu for gpu in machine.gpus if gpu.backend in backends)
    configurations = get_gpu_configurations(
        replace(machine, gpus=used_gpus), wheel_index=lock.wheel_index
    )
    return not configurations <= lock.gpu_driver_configurations


def sort_lock_names(locks: Mapping[str, Lock]) -> list[str]:
    """Return the names of `locks` in order of preference, which decides between equal ranks."""
    return sorted(
        sorted(locks),
        key=lambda name: _get_preference_key(locks[name]),
        reverse=True,
    )


def _get_preference_key(lock: Lock) -> tuple[object, ...]:
    """Return a key that is higher for a preferred vendor, then newer releases, CUDA and libc."""
    backends = list(BACKEND_BY_VENDOR.values())
    requirements = lock.machine_requirements
    groups = lock.primary_groups
    packages = sorted(package for group in groups for package in group.packages.items())
    return (
        -min(map(backends.index, requirements.gpu_backends), default=len(backends)),
        [(name, Version(version).release) for name, version in packages],
        [(parse_version_tuple(group.build.cuda or "0"), bool(group.build.cpu)) for group in groups],
        [int(part) for part in requirements.oldest_platform.split("_")[1:3] if part.isdigit()],
    )


def is_only_gpu_lock(lock: Lock, locks: Mapping[str, Lock]) -> bool:
    """Return True if `lock` is the only one of `locks` for GPU machines of its platform.

    A login node that installs such a lock installs what its GPU nodes would.
    """
    gpu_locks = [
        other
        for other in locks.values()
        if other.machine_requirements.platform == lock.machine_requirements.platform
        and other.machine_requirements.gpu_backends
        and any(machine.gpus for machine in other.machines)
    ]
    return gpu_locks == [lock]


def select_lock(
    locks: Mapping[str, Lock], machine: Machine, backends: Sequence[str] = ()
) -> tuple[str, LockCompatibilityResult]:
    """Return the name and the result of the best of `locks` for `machine`, or raise Refusal."""
    results = {
        name: check_lock_compatibility(locks[name], machine, backends)
        for name in sort_lock_names(locks)
    }
    compatible_names = [name for name, result in results.items() if not result.incompatibilities]
    if not compatible_names:
        raise _create_no_compatible_lock_error(locks, results, machine)
    best_name = min(compatible_names, key=lambda name: results[name].rank)
    return best_name, results[best_name]


def _create_no_compatible_lock_error(
    locks: Mapping[str, Lock], results: Mapping[str, LockCompatibilityResult], machine: Machine
) -> Refusal:
    names = sorted(results, key=lambda name: get_distance_key(results[name]))
    summary = "the lock does not fit" if len(results) == 1 else "none of the locks fits"
    lines = [f"{summary} this machine: {machine}"]
    lines += [f"{name} {results[name].incompatibilities[0].message}." for name in names]
    closest_incompatibility = results[names[0]].incompatibilities[0].incompatibility
    cause = messages.get_incompatibility_cause(closest_incompatibility)
    hint = messages.get_incompatibility_hint(closest_incompatibility, machine)
    return create_mismatch_error("\n".join(lines), cause, locks[names[0]], names[0], [hint])


def get_distance_key(result: LockCompatibilityResult) -> tuple[bool, bool, int]:
    """Return a key that sorts first the lock that is closest to being compatible."""
    kinds = {item.incompatibility.kind for item in result.incompatibilities}
    return IncompatibilityKind.PLATFORM in kinds, bool(kinds & _OTHER_BACKEND_KINDS), len(kinds)
