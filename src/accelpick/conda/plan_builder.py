"""Building a Plan from the result of a conda resolution."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.compatibility import messages
from accelpick.compatibility.conda_builds import is_cuda_variant
from accelpick.conda.candidates import CondaCandidate
from accelpick.conda.notes import (
    iter_environment_notes,
    iter_package_notes,
    iter_unindexed_package_notes,
)
from accelpick.conda.package_compatibility import get_resolved_compatibility
from accelpick.conda.packages import to_plan_packages
from accelpick.conda.rejections import find_upper_bound, list_rejections
from accelpick.conda.requirement_lines import iter_requirement_lines
from accelpick.conda.result import CondaResolutionResult
from accelpick.models.conda_record import redact_channel_url
from accelpick.planning.picks import SummarizedRejection
from accelpick.planning.plan import Pick, Plan
from accelpick.resolution.conda_variants import get_variant_project
from accelpick.wheel_index.conda_rules import (
    find_toolkit_package,
    get_conda_family_lead,
    get_conda_role,
    get_conda_rule,
    get_toolkit_package_name,
)


def _list_framework_names(result: CondaResolutionResult) -> list[str]:
    return [
        name
        for name in result.selected_candidates
        if get_conda_role(name, wheel_index=result.wheel_index) == "framework"
    ]


def _list_main_names(result: CondaResolutionResult) -> list[str]:
    """Return the requested packages, and then the other frameworks and the CUDA toolkit."""
    names = [*result.finder.requested_names, *_list_framework_names(result)]
    toolkit_name = find_toolkit_package(result.selected_candidates, wheel_index=result.wheel_index)
    if toolkit_name:
        names.append(toolkit_name)
    return list(dict.fromkeys(names))


def _list_cuda_part_names(result: CondaResolutionResult) -> list[str]:
    """Return the dependencies with CUDA builds that are of a requested project, as libxgboost."""
    wheel_index, requested_names = result.wheel_index, result.finder.requested_names
    projects = {get_variant_project(name, wheel_index) for name in requested_names}
    return [
        name
        for name, selected in result.selected_candidates.items()
        if name not in requested_names and not get_conda_role(name, wheel_index=wheel_index)
        if get_variant_project(name, wheel_index) in projects
        if is_cuda_variant(selected.record.build)
    ]


def _find_build_provider(result: CondaResolutionResult, name: str) -> CondaCandidate | None:
    """Return the package that has the accelerator code of `name`: jaxlib for jax, or itself."""
    wheel_index = result.wheel_index
    role = get_conda_role(name, wheel_index=wheel_index)
    if not role:
        return None
    if role != "name":
        return result.selected_candidates[name]
    lead = get_conda_family_lead(name, wheel_index=wheel_index)
    same_family = [
        n
        for n in _list_framework_names(result)
        if get_conda_family_lead(n, wheel_index=wheel_index) == lead
    ]
    if not same_family:
        return None
    project_name = get_conda_rule(name, wheel_index=wheel_index)["project"]
    same_project = [
        n
        for n in same_family
        if get_conda_rule(n, wheel_index=wheel_index)["project"] == project_name
    ]
    return result.selected_candidates[(same_project or same_family)[0]]


def _explain_selection(
    result: CondaResolutionResult, name: str, rejections: Sequence[SummarizedRejection]
) -> str:
    """Return the reason for the selected build of `name`, which may be empty."""
    wheel_index = result.wheel_index
    selected = result.selected_candidates[name]
    if result.is_installed(selected.record):
        return "already installed"
    if rejections and find_toolkit_package([name], wheel_index=wheel_index):
        toolkit_name = get_toolkit_package_name(wheel_index=wheel_index)
        return rejections[-1].summary.replace(toolkit_name, "CUDA")
    if rejections:
        return rejections[0].summary
    if name in result.finder.state.fallback_names:
        return "replaces code that this CPU cannot run"
    if get_conda_role(name, wheel_index=wheel_index) != "framework":
        return ""
    backend = result.get_backend(name)
    gpus = result.finder.machine.get_backend_gpus(backend or "")
    if not gpus:
        return "runs on the CPU" if backend == "cpu" else "matches what is installed"
    if not selected.build.confirmed:
        return f"is for CUDA {selected.build.cuda}"
    return messages.format_gpu_support(gpus, selected.compatibility)


def _build_pick(result: CondaResolutionResult, name: str, reason: str) -> Pick:
    record = result.selected_candidates[name].record
    provider = _find_build_provider(result, name)
    url = redact_channel_url(record.url)
    return Pick(
        name=name,
        version=record.version,
        backend=result.get_backend(name),
        variant=provider.build.variant if provider else None,
        extras=(),
        index=url.rsplit("/", 2)[0],
        url=url,
        evidence=provider.build.evidence if provider else None,
        why=reason,
    )


def build_conda_plan(result: CondaResolutionResult) -> Plan:
    """Return the plan for the conda packages of `result`, without commands or pip dependencies."""
    wheel_index = result.wheel_index
    main_names = _list_main_names(result)
    upper_bounds = {
        name: bound
        for name in result.selected_candidates
        if get_conda_role(name, wheel_index=wheel_index) == "runtime"
        and (bound := find_upper_bound(result, name))
    }
    notes = list(iter_environment_notes(result, main_names))
    picks = []
    rejected = []
    for name in dict.fromkeys([*main_names, *upper_bounds]):
        rejections = list_rejections(result, name)
        bound = upper_bounds.get(name)
        reason = bound.reason if bound else _explain_selection(result, name, rejections)
        picks.append(_build_pick(result, name, reason))
        notes += iter_package_notes(result, name, rejections)
        if get_conda_role(name, wheel_index=wheel_index) == "runtime":
            # A library has many newer releases, and the oldest that fails explains them all.
            rejections = rejections[-1:]
        rejected += [item.rejection for item in rejections]
    notes += iter_unindexed_package_notes(result)
    installed = result.finder.state.installed
    pinned_names = [*main_names, *_list_cuda_part_names(result)]
    return Plan(
        machine=result.with_python(result.full_machine),
        picks=picks,
        lines=list(iter_requirement_lines(result, pinned_names, upper_bounds.values())),
        find_links=(),
        env={},
        build_env={},
        rebuilt={},
        rejected=rejected,
        notes=list(dict.fromkeys(notes)),
        no_deps=False,
        packages=to_plan_packages(
            result.records,
            installed,
            lambda record: get_resolved_compatibility(result, record.name),
        ),
        remove=sorted(installed.keys() - result.selected_candidates.keys()),
        channels=result.request.redacted_channels,
        variables=result.request.activation_variables,
    )
