"""The match specs with which a conda program's own solver selects the same builds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from accelpick.compatibility.conda_builds import is_cuda_build, list_extra_upper_bounds
from accelpick.conda.rejections import UpperBound
from accelpick.conda.result import CondaResolutionResult
from accelpick.planning.plan import RequirementLine
from accelpick.wheel_index.conda_rules import find_toolkit_package, get_conda_role


def _get_channel_prefixes(result: CondaResolutionResult) -> dict[str, str]:
    """Return `CHANNEL::` for each package that was requested from a channel with one location."""
    locations_by_name = {
        requirement.name: result.request.list_redacted_locations(requirement.channel)
        for requirement in result.finder.requirements
        if requirement.channel
    }
    return {
        name: f"{locations[0]}::"
        for name, locations in locations_by_name.items()
        if len(locations) == 1
    }


def _format_spec(result: CondaResolutionResult, name: str) -> str:
    """Return the match spec for `name`. It has a build string only if the build matters."""
    wheel_index = result.wheel_index
    record = result.selected_candidates[name].record
    is_build_requested = any(
        r.name == name and r.match_spec.build for r in result.finder.requirements
    )
    if name == "python" and not is_build_requested:
        minor_version = result.with_python(result.full_machine).python
        return record.exact_spec if minor_version.endswith("t") else f"python={minor_version}"
    role = get_conda_role(name, wheel_index=wheel_index)
    has_variants = role in ("framework", "part") or is_cuda_build(record, wheel_index=wheel_index)
    is_toolkit = bool(find_toolkit_package([name], wheel_index=wheel_index))
    if (has_variants or is_build_requested) and not is_toolkit:
        return record.exact_spec
    return f"{name}=={record.version}"


def _list_dependency_specs(result: CondaResolutionResult, names: Sequence[str]) -> list[str]:
    """Return pins for the constrained packages other than `names`, and the rules' upper bounds."""
    selected = result.selected_candidates
    specs = [
        f"{constraint.name}=={selected[constraint.name].record.version}"
        for constraint in result.finder.constraints
        if constraint.name in selected and constraint.name not in names
    ]
    for record in result.records:
        specs += list_extra_upper_bounds(
            record, result.full_machine.platform, wheel_index=result.wheel_index
        )
    return specs


def iter_requirement_lines(
    result: CondaResolutionResult, main_names: Sequence[str], upper_bounds: Iterable[UpperBound]
) -> Iterator[RequirementLine]:
    """Yield the lines for `main_names`, Python and pip, and then those that limit dependencies."""
    base_names = ["python", "pip"] if result.request.pip_inputs.requirements else ["python"]
    names = [*main_names]
    names += [n for n in base_names if n in result.selected_candidates and n not in main_names]
    channel_prefixes = _get_channel_prefixes(result)
    for name in names:
        spec = channel_prefixes.get(name, "") + _format_spec(result, name)
        yield RequirementLine(text=spec, pin=spec, name=name)
    dependency_specs = [bound.spec for bound in upper_bounds] + _list_dependency_specs(
        result, names
    )
    for spec in dict.fromkeys(dependency_specs):
        yield RequirementLine(text=spec, pin=spec)
