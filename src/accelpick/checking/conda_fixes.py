"""Resolving the nearest conda packages with which a selection runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from accelpick.checking.conda_faults import check_cpu_variants
from accelpick.checking.faults import SelectionContext, convert_finding, find_faults
from accelpick.checking.inspector import SelectionInspector
from accelpick.checking.selection import DeclaredCondaSpec, PinChange, Selection
from accelpick.compatibility.conda_builds import is_cuda_variant
from accelpick.conda.context import require_conda_extra
from accelpick.conda.python_version import get_python_versions
from accelpick.errors import Refusal
from accelpick.machine.shared import merge_machines
from accelpick.wheel_index.conda_rules import get_conda_role, get_solver_rule
lazy from accelpick.conda.repodata import load_repodata
lazy from accelpick.conda.request import build_conda_request
lazy from accelpick.conda.requirements import parse_conda_spec
lazy from accelpick.conda.result import CondaResolutionResult, resolve_conda_request
lazy from accelpick.conda.solve_state import CondaSolveState


def _list_cuda_specs(contexts: Sequence[SelectionContext]) -> list[str]:
    """Return a match spec for the CUDA build of each package whose CPU build is a finding."""
    return [
        f"{name} * *cuda*"
        for context in contexts
        for finding in check_cpu_variants(context, context.evidence.selection)
        if finding.sure
        for name in finding.packages
    ]


def _format_spec(spec: DeclaredCondaSpec) -> str:
    return f"{spec.name} {spec.version.replace(' ', '') or '*'} {spec.build}".strip()


def find_conda_changes(
    inspector: SelectionInspector,
    contexts: Sequence[SelectionContext],
    failed_names: Collection[str],
) -> list[PinChange]:
    """Return the pins with which the conda packages in `contexts` have no finding.

    The project's own specs are relaxed only if that is needed, and its Python is kept.
    """
    require_conda_extra()
    wheel_index = inspector.wheel_index
    selection = contexts[0].evidence.selection
    machine = merge_machines([context.machine for context in contexts], wheel_index=wheel_index)
    inputs = inspector.open_session(selection.sources)[0]
    options = replace(inputs.options, channels=selection.channels, override_channels=True)
    records = {record.name: record for record in selection.conda_records}
    python = get_python_versions(selection.conda_records)
    state = CondaSolveState(
        preferred_records=records,
        fixed_python=python.minor if python else None,
        constraints=[parse_conda_spec(spec, wheel_index) for spec in _list_cuda_specs(contexts)],
    )
    roots = selection.conda_roots
    names = {spec.name for spec in roots}
    accelerator_names = {name for name in names if get_solver_rule(name, wheel_index=wheel_index)}
    error = None
    for relaxed in dict.fromkeys(
        map(frozenset, ((), names & {*failed_names}, accelerator_names, names))
    ):
        specs = [DeclaredCondaSpec(spec.name) if spec.name in relaxed else spec for spec in roots]
        request = build_conda_request([], [], replace(inputs, options=options), None, wheel_index)
        requirements = [parse_conda_spec(_format_spec(spec), wheel_index) for spec in specs]
        request = replace(request, requirements=requirements)
        try:
            repodata = load_repodata(request, machine.platform, records)
            result = resolve_conda_request(request, machine, repodata, state)
            _require_no_finding(inspector, contexts, result)
        except Refusal as refusal:
            error = refusal
        else:
            return list(_iter_changes(selection, result, failed_names))
    assert error
    raise error


def _require_no_finding(
    inspector: SelectionInspector,
    contexts: Sequence[SelectionContext],
    result: CondaResolutionResult,
) -> None:
    selection = replace(contexts[0].evidence.selection, conda_records=result.records, packages={})
    for context in contexts:
        new_context = inspector.inspect_selection(selection, context.machine)
        if findings := find_faults(new_context).findings:
            finding = convert_finding(new_context, findings[0])
            raise Refusal(finding.message, cause=finding.cause)


def _iter_changes(
    selection: Selection, result: CondaResolutionResult, failed_names: Collection[str]
) -> Iterator[PinChange]:
    """Yield a pin for each changed package that is declared, has failed, or has rules."""
    wheel_index = result.wheel_index
    old_records = {record.name: record for record in selection.conda_records}
    declared_names = {spec.name for spec in selection.conda_declared}
    for record in sorted(result.records, key=lambda record: record.name):
        old = old_records.get(record.name)
        if old and old.exact_spec == record.exact_spec:
            continue
        role = get_conda_role(record.name, wheel_index=wheel_index)
        if role in ("framework", "runtime") or record.name in {*declared_names, *failed_names}:
            # Other builds of a framework's release may have other targets.
            build = record.build if role == "framework" or is_cuda_variant(record.build) else ""
            old_version = old.version if old else None
            yield PinChange(record.name, record.version, old_version, is_conda=True, build=build)
