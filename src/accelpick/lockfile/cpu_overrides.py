"""Which packages of a lock that belong to no family run on the CPU although they have GPU code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, check_compatibility
from accelpick.lockfile.model import BuildRequirementGroup, Lock
from accelpick.machine.model import Machine
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import BackendSelector


def apply_cpu_overrides(
    lock: Lock, backends: Sequence[str], machine: Machine | None = None
) -> Lock:
    """Return `lock` with the usages that follow from `--backend` and from the GPUs of `machine`."""
    machine = machine or replace(lock.machines[0], gpus=())
    selector = BackendSelector(machine, backends, wheel_index=lock.wheel_index)
    groups = get_effective_build_groups(lock, selector)
    requirements = replace(lock.machine_requirements, build_groups=groups)
    return replace(lock, machine_requirements=requirements)


def get_effective_build_groups(
    lock: Lock, selector: BackendSelector
) -> Sequence[BuildRequirementGroup]:
    """Return the groups of `lock`, with the packages that run on the CPU as CPU_ONLY.

    Those are the ones that `selector` forces to the CPU, the GPU_IF_COMPATIBLE ones that its GPUs
    exclude, and the libraries of a CUDA major that only such packages would have used.
    """
    groups = lock.machine_requirements.build_groups
    cpu_names: set[str] = set()
    cuda_majors = set()
    for group in lock.scanned_groups:
        if not group.can_use_gpu or _find_fallback_cause(group, selector):
            cpu_names.update(group.packages)
        cpu_names.update(filter(selector.is_forced_to_cpu, group.packages))
        cuda_majors.add(group.build.cuda_major or 0)
    if not cpu_names:
        return groups
    unused_majors = cuda_majors - _get_used_cuda_majors(lock, cpu_names)
    for group in groups:
        if group not in lock.primary_groups and group.build.cuda_major in unused_majors:
            cpu_names.update(group.packages)
    usages = dict.fromkeys(cpu_names, Usage.CPU_ONLY)
    return [part for group in groups for part in group.split_by_usage(usages)]


def iter_cpu_fallback_notes(lock: Lock, selector: BackendSelector) -> Iterator[str]:
    """Yield a note for each package that does not use the GPU, unless the user selected that."""
    if not (lock.scanned_groups and selector.machine.gpus):
        return
    locked_selector = BackendSelector(
        selector.machine, lock.request.backends, wheel_index=lock.wheel_index
    )
    for group in lock.scanned_groups:
        if cause := _find_fallback_cause(group, selector):
            reason = messages.format_incompatibility(cause, selector.machine)
        elif not group.can_use_gpu:
            reason = "was locked for a machine on which it uses no GPU"
        else:
            continue
        for name, version in group.packages.items():
            backends = selector.list_usable_backends(name)
            if group.build.backend in backends and not locked_selector.is_forced_to_cpu(name):
                yield f"{name} {version} will run on the CPU only: it {reason}"


def _find_fallback_cause(
    group: BuildRequirementGroup, selector: BackendSelector
) -> Incompatibility | None:
    """Return why the GPUs of `selector` exclude `group`, if it may then run on the CPU."""
    if group.usage is not Usage.GPU_IF_COMPATIBLE:
        return None
    result = check_compatibility(
        group.build, selector.machine, Usage.GPU_OPTIONAL, wheel_index=selector.wheel_index
    )
    return next((item for item in result.incompatibilities if item.concerns_gpu), None)


def _get_used_cuda_majors(lock: Lock, excluded_names: set[str]) -> set[int]:
    """Return the CUDA majors of the packages that can use the GPU, other than `excluded_names`."""
    return {
        group.build.cuda_major
        for group in lock.primary_groups
        if group.can_use_gpu and group.build.cuda_major and group.packages.keys() - excluded_names
    }
