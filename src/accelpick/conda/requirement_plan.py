"""Planning conda packages, and the pip section beside them, from requirements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from accelpick.conda import pip_conflicts, pip_dependencies
from accelpick.conda.commands import format_conda_commands
from accelpick.conda.condarc import Condarc
from accelpick.conda.context import CondaContext
from accelpick.conda.packages import merge_pip_plan
from accelpick.conda.plan_builder import build_conda_plan
from accelpick.conda.policy import require_changes_allowed
from accelpick.conda.python_selection import resolve_conda_and_pip
from accelpick.conda.repodata import load_repodata
from accelpick.conda.request import CondaRequest, build_conda_request
from accelpick.conda.requirements import iter_conda_constraints, partition_requirement_arguments
from accelpick.conda.result import CondaResolutionResult
from accelpick.conda.solve_state import CondaSolveState
from accelpick.conda.virtual_packages import get_override_variables
from accelpick.config.inputs import build_configured_inputs
from accelpick.config.options import Options
from accelpick.config.requirements_file import RequirementCollector, is_environment_file
from accelpick.environment.distributions import InstalledDistribution
from accelpick.installation.context import collect_request_inputs, require_requirement_sequence
from accelpick.installation.install_policy import apply_install_policy
from accelpick.installation.session import Session
from accelpick.installation.system_libraries import add_system_library_notes
from accelpick.machine.model import Machine
from accelpick.models.conda_spec import parse_spec_name
from accelpick.planning.plan import Plan
from accelpick.planning.plan_builder import build_plan
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.conda_rules import (
    get_conda_family_lead,
    get_provided_pypi_versions,
    to_conda_name,
)


def create_conda_request(
    requirements: Sequence[str], options: Options, context: CondaContext
) -> CondaRequest:
    """Parse `requirements` and the files in `options` into conda specs and a pip section."""
    wheel_index = context.wheel_index
    require_requirement_sequence(requirements)
    specs, pip_requirements = partition_requirement_arguments(requirements)
    pip_files = [name for name in options.requirement_files if not is_environment_file(name)]
    pip_options = replace(options, requirement_files=pip_files)
    has_pip_inputs = any(
        [pip_requirements, pip_files, options.editables, options.groups, options.extras]
    )
    prefix = context.conda_prefix.path
    if has_pip_inputs or not (specs or context.environment_files):
        inputs = collect_request_inputs(pip_requirements, pip_options, context.target_environment)
    else:
        inputs = build_configured_inputs(
            RequirementCollector(), pip_options, prefix, wheel_index=wheel_index
        )
    return build_conda_request(specs, context.environment_files, inputs, prefix, wheel_index)


def create_initial_solve_state(
    request: CondaRequest, context: CondaContext, machine: Machine
) -> CondaSolveState:
    """Return the solver's constraint on Python, which conda itself installs.

    --python-version and the environment's Python are binding. The Python of a machine file is only
    a preference, and that of this host is ignored.
    """
    if machine.each[0].origins.get("python") == "--python-version":
        return CondaSolveState(fixed_python=machine.python)
    if context.installed_python:
        return CondaSolveState(fixed_python=context.installed_python)
    is_python_requested = any(
        requirement.name == "python" and requirement.specifier
        for requirement in request.requirements
    )
    if is_python_requested or machine.has_default_python(context.host_machine):
        return CondaSolveState()
    return CondaSolveState(preferred_python=machine.python)


def resolve_conda_plan(
    request: CondaRequest, context: CondaContext, *, ignore_installed: bool = False
) -> tuple[CondaResolutionResult, Plan]:
    """Resolve both sections of `request`. `ignore_installed` does not apply to Python itself."""
    wheel_index = request.wheel_index
    state = create_initial_solve_state(request, context, context.machine)
    if state.fixed_python:
        context.require_same_python(state.fixed_python)
    if not ignore_installed and context.installed_records:
        state = _add_installed_packages(state, request, context)
    repodata = load_repodata(request, context.machine.platform, state.installed)
    installed = {} if ignore_installed else context.installed_distributions
    with Session(
        request.options, context.target_environment.interpreter, wheel_index=wheel_index
    ) as session:

        def resolve_pip_section(result: CondaResolutionResult) -> ResolutionResult:
            machine = result.with_python(context.machine)
            distributions = pip_dependencies.simulate_conda_install(
                result.records, installed, result.records_to_install, wheel_index=wheel_index
            )
            inputs = request.pip_inputs
            if inputs.requirements and not ignore_installed:
                inputs = apply_install_policy(inputs, machine, context.target_environment)
            return pip_dependencies.resolve_pip_dependencies(
                inputs, machine, session.repository, distributions
            )

        conda_result, pip_result = resolve_conda_and_pip(
            request, context.machine, repodata, state, resolve_pip_section
        )
        pip_plan = None
        if pip_result:
            # The printed command runs pip, which does not read uv's overrides and exclusions.
            pin_all = not request.options.sources.modifiers.is_empty
            pip_plan = session.add_download_sizes(build_plan(pip_result, pin_all=pin_all))
    return conda_result, _build_combined_plan(conda_result, pip_plan, context, installed)


def _get_always_updated_names(condarc: Condarc, context: CondaContext) -> set[str]:
    """Return the packages that conda's settings upgrade with each change of the environment."""
    names = set(map(parse_spec_name, condarc.aggressive_update_packages))
    prefix = context.conda_prefix.path
    if condarc.auto_update_conda and prefix and (prefix / "condabin").is_dir():
        names.add("conda")
    return names


def _add_installed_packages(
    state: CondaSolveState, request: CondaRequest, context: CondaContext
) -> CondaSolveState:
    """Return `state` with the installed conda packages, and the constraints of pip's packages."""
    wheel_index = request.wheel_index
    requested_names: set[str | None] = set()
    for requirement in request.requirements:
        requested_names |= {
            *requirement.name_variants,
            get_conda_family_lead(requirement.name, wheel_index=wheel_index),
        }
    requested_names.discard(None)
    reinstall_names = {
        to_conda_name(name, wheel_index=wheel_index) for name in request.options.reinstall
    }
    always_updated_names = _get_always_updated_names(request.condarc, context)
    installed, preferred = {}, {}
    for name, record in context.installed_records.items():
        is_requested = (
            name in requested_names
            or get_conda_family_lead(name, wheel_index=wheel_index) in requested_names
        )
        # A package that pip has overwritten is repaired only if it is requested.
        is_damaged = name in reinstall_names or (is_requested and record.is_damaged)
        installed[name] = replace(record, is_damaged=is_damaged)
        if not ((request.options.upgrade and is_requested) or name in always_updated_names):
            preferred[name] = installed[name]
    pip_requirements = pip_conflicts.iter_pip_constraints(
        context.installed_distributions, context.machine, requested_names, wheel_index
    )
    constraints = [
        replace(constraint, origin=f"pip's {package.name} {package.version}")
        for package, requirement in pip_requirements
        for constraint in iter_conda_constraints([requirement], wheel_index)
    ]
    return replace(state, installed=installed, preferred_records=preferred, constraints=constraints)


def _build_combined_plan(
    result: CondaResolutionResult,
    pip_plan: Plan | None,
    context: CondaContext,
    installed: Mapping[str, InstalledDistribution],
) -> Plan:
    """Return the plan for `result` and `pip_plan` together, with its commands."""
    wheel_index = result.wheel_index
    plan = build_conda_plan(result)
    new_pypi_names = get_provided_pypi_versions(result.records_to_install, wheel_index=wheel_index)
    replaced_names = pip_conflicts.list_conflicting_pip_packages(
        installed, new_pypi_names, wheel_index
    )
    require_changes_allowed(
        result.request.condarc,
        {"prefix_data_interoperability": [f"replace pip's {name}" for name in replaced_names]},
    )
    notes = [
        f"conda's build replaces {name} {installed[name].version}, which pip installed"
        for name in replaced_names
    ]
    cuda_version = result.solver.virtual_packages.get("__cuda")
    env = get_override_variables(context.machine, context.host_machine, cuda_version, wheel_index)
    plan = replace(plan, env=env, notes=[*plan.notes, *notes])
    if pip_plan:
        plan = merge_pip_plan(
            plan, pip_plan, get_provided_pypi_versions(result.records, wheel_index=wheel_index)
        )
        plan = add_system_library_notes(plan, context.python_executable, wheel_index=wheel_index)
    request = result.request
    flags = ["--strict-channel-priority"] if request.condarc.channel_priority == "strict" else []
    sources = request.pip_inputs.command_sources
    can_override = request.condarc.override_channels_enabled
    commands = format_conda_commands(
        plan, context.conda_prefix, sources, flags, override_channels=can_override
    )
    return replace(plan, commands=commands)
