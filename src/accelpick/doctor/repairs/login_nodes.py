"""Repairs that replace a GPU build on a machine that shows no GPU.

`install` cannot select among GPU builds there, and a CPU build would be wrong for the compute nodes
of a cluster. PyPI's build is right for both, where it is for the GPU and also runs without one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.repairs.attempts import RepairAttempt
from accelpick.doctor.repairs.effects import RepairEffects


def iter_pypi_build_attempts(
    context: DiagnosticContext, attempts: Sequence[RepairAttempt]
) -> Iterator[RepairAttempt]:
    """Yield each of `attempts` again, with the installed GPU builds replaceable by PyPI's."""
    if context.machine.gpus:
        return
    backends_by_lead = {
        package.name: package.backend
        for package in context.frameworks
        if package.backend
        and package.backend != "cpu"
        and context.wheel_index.has_extensions(package.name)
        and not context.backend_selector.is_forced(package.name)
    }
    if not backends_by_lead:
        return
    for attempt in attempts:
        if not attempt.repair.conda:
            repair = replace(attempt.repair, pypi_build_families=list(backends_by_lead))
            removes_cause = partial(_is_effective_gpu_build, attempt, backends_by_lead)
            yield replace(attempt, repair=repair, removes_cause=removes_cause)


def _is_effective_gpu_build(
    attempt: RepairAttempt, backends_by_lead: Mapping[str, str], effects: RepairEffects
) -> bool:
    """Return True if `effects` remove the cause, and each framework keeps its backend."""
    frameworks = filter(None, map(effects.packages.get, backends_by_lead))
    if any(package.build_backend != backends_by_lead[package.name] for package in frameworks):
        return False
    return attempt.removes_cause(effects)
