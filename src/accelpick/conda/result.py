"""Resolving a conda request for one machine, and the result of that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from accelpick.conda.candidates import CondaCandidate, CondaCandidateFinder
from accelpick.conda.explain import explain_solver_failure, validate_requirements_available
from accelpick.conda.explain_candidates import explain_unusable_candidates
from accelpick.conda.python_version import with_conda_python
from accelpick.conda.rattler_records import sort_in_install_order
from accelpick.conda.repodata import Repodata
from accelpick.conda.request import CondaRequest
from accelpick.conda.resolver import CondaResolver
from accelpick.conda.solve_policy import require_solution_allowed
from accelpick.conda.solve_state import CondaSolveState
from accelpick.conda.solver import CondaSolution, CondaSolver, UnsatisfiableError, create_solver
from accelpick.errors import Refusal
from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord
from accelpick.resolution.backend_selection import iter_gpu_subsets
from accelpick.wheel_index.conda_rules import (
    find_jit_package,
    find_toolkit_package,
    get_conda_family_lead,
)
from accelpick.wheel_index.model import WheelIndex


@dataclass(frozen=True)
class CondaResolutionResult:
    """The conda packages that were selected for a request."""

    request: CondaRequest
    solver: CondaSolver
    solution: CondaSolution
    full_machine: Machine  # It has every GPU; `finder.machine` has only those that are supported.
    python_note: str | None = None  # Set if the pip dependencies decided the version of Python.

    @property
    def wheel_index(self) -> WheelIndex:
        return self.request.wheel_index

    @property
    def finder(self) -> CondaCandidateFinder:
        return self.solver.finder

    @cached_property
    def records(self) -> Sequence[CondaRecord]:
        """The packages in install order. One that is already installed has its installed record."""
        installed = self.finder.state.installed
        return [
            installed[record.name] if self.is_installed(record) else record
            for record in sort_in_install_order(self.solution.values())
        ]

    @property
    def records_to_install(self) -> list[CondaRecord]:
        return [record for record in self.records if not self.is_installed(record)]

    @cached_property
    def selected_candidates(self) -> dict[str, CondaCandidate]:
        """The candidate of each package, ordered by name."""
        names = sorted(self.solution)
        return {name: self.finder.evaluate_record(self.solution[name]) for name in names}

    def get_backend(self, name: str) -> str | None:
        """Return the backend of the package `name`, or None if it belongs to no family."""
        lead = get_conda_family_lead(name, wheel_index=self.wheel_index)
        return self.finder.backends.get_backend(name) if lead else None

    def is_installed(self, record: CondaRecord) -> bool:
        """Return True if the environment already has an intact copy of `record`."""
        return record.is_same_build(self.finder.state.installed.get(record.name))

    def with_python(self, machine: Machine) -> Machine:
        """Return `machine` with the selected Python."""
        return with_conda_python(machine, self.records)


def resolve_conda_request(
    request: CondaRequest, machine: Machine, repodata: Repodata, state: CondaSolveState
) -> CondaResolutionResult:
    """Resolve `request` for all GPUs of `machine`, or else for its most capable ones.

    If no subset of the GPUs has a solution, the error explains the failure for all of them.
    """
    result = _resolve_for_gpu_subsets(request, machine, repodata, state)
    # A repetition sets `jit_package`, which happens once, or adds a fallback from the rules.
    while True:
        jit_package = state.jit_package or find_jit_package(result.solution, result.wheel_index)
        fallback_names = sorted({*state.fallback_names, *_list_fallback_names(result)})
        if (jit_package, fallback_names) == (state.jit_package, list(state.fallback_names)):
            require_solution_allowed(
                request.condarc, result.records, result.records_to_install, state.installed
            )
            return result
        state = replace(state, jit_package=jit_package, fallback_names=fallback_names)
        try:
            result = _resolve_for_gpu_subsets(request, machine, repodata, state)
        except Refusal as refusal:
            raise _explain_unusable_toolkit(result, state) or refusal from None


def _explain_unusable_toolkit(
    result: CondaResolutionResult, state: CondaSolveState
) -> Refusal | None:
    """Return a refusal if `state` makes the toolkit of `result` too new for the driver."""
    name = find_toolkit_package(result.solution, wheel_index=result.wheel_index)
    if not name:
        return None
    machine, repodata = result.finder.machine, result.finder.repodata
    finder = CondaCandidateFinder(result.request, machine, repodata, state)
    toolkit = finder.evaluate_record(result.solution[name])
    return None if toolkit.is_usable else explain_unusable_candidates(finder, [toolkit], ())


def _list_fallback_names(result: CondaResolutionResult) -> list[str]:
    """Return the packages that must replace selected code that the CPU cannot run."""
    names = result.solution.keys() & result.wheel_index.conda["standalone"]
    candidates = [result.finder.evaluate_record(result.solution[name]) for name in names]
    return [candidate.fallback_name for candidate in candidates if candidate.fallback_name]


def _resolve_for_gpu_subsets(
    request: CondaRequest, machine: Machine, repodata: Repodata, state: CondaSolveState
) -> CondaResolutionResult:
    first_error = None
    for machine_subset in iter_gpu_subsets(machine):
        solver = create_solver(request, machine_subset, repodata, state)
        validate_requirements_available(solver.finder, request.redacted_channels)
        resolver = CondaResolver(solver)
        try:
            solution = resolver.resolve()
        except UnsatisfiableError as failure:
            first_error = first_error or explain_solver_failure(solver, failure)
        else:
            return CondaResolutionResult(request, resolver.solver, solution, machine)
    assert first_error
    raise first_error
