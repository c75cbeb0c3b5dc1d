"""Selecting the Python of a conda environment that also has pip dependencies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from packaging.utils import canonicalize_name

from accelpick.conda.repodata import Repodata
from accelpick.conda.request import CondaRequest
from accelpick.conda.result import CondaResolutionResult, resolve_conda_request
from accelpick.conda.solve_state import CondaSolveState
from accelpick.errors import Refusal
from accelpick.machine.model import Machine
from accelpick.resolution.python_selection import explain_refusal, select_python
from accelpick.resolution.result import ResolutionResult


def resolve_conda_and_pip(
    request: CondaRequest,
    machine: Machine,
    repodata: Repodata,
    state: CondaSolveState,
    resolve_pip_part: Callable[[CondaResolutionResult], ResolutionResult],
) -> tuple[CondaResolutionResult, ResolutionResult | None]:
    """Return the results for conda and for pip, with a Python that suits both.

    `resolve_pip_part` resolves the pip dependencies against a result for conda. It is not called,
    and the second result is None, if `request` has none.
    """
    conda_result = resolve_conda_request(request, machine, repodata, state)
    if not request.pip_inputs.requirements:
        used_names = set(map(canonicalize_name, conda_result.solution))
        conda_result.finder.backends.families.require_forced_packages_exist(used_names)
        return conda_result, None
    default_machine = conda_result.with_python(machine)
    conda_results = {default_machine.python: conda_result}

    def resolve_same_request(variant: Machine) -> ResolutionResult:
        if variant.python not in conda_results:
            variant_state = replace(state, fixed_python=variant.python, preferred_python=None)
            conda_results[variant.python] = resolve_conda_request(
                request, machine, repodata, variant_state
            )
        return resolve_pip_part(conda_results[variant.python])

    def resolve_without_fixed_python(variant: Machine) -> ResolutionResult:
        requirements = [r for r in request.requirements if r.name != "python"]
        variant_request = replace(request, requirements=requirements)
        variant_state = CondaSolveState(fixed_python=variant.python)
        return resolve_pip_part(
            resolve_conda_request(variant_request, machine, repodata, variant_state)
        )

    def find_machine(version: str) -> Machine:
        return machine.with_python(version, None, "conda")

    try:
        if state.fixed_python or "python" in state.preferred_records:
            return conda_result, resolve_pip_part(conda_result)
        pip_result, note = select_python(default_machine, resolve_same_request, find_machine)
    except Refusal as refusal:
        raise explain_refusal(
            refusal, default_machine, resolve_without_fixed_python, conda=True
        ) from None
    return replace(conda_results[pip_result.machine.python], python_note=note), pip_result
