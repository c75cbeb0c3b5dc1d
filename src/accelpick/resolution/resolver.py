"""This module resolves a request for one machine.

If there is no solution, it tries again without the least capable GPUs.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from packaging.requirements import InvalidRequirement

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.config.inputs import Inputs
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.errors import Refusal
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.progress import report_activity
from accelpick.resolution.backend_selection import (
    BackendSelector,
    iter_gpu_subsets,
)
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.dependencies import DependencyProvider
from accelpick.resolution.fallbacks import find_best_solution
from accelpick.resolution.index_access import require_known_index_names
from accelpick.resolution.model import (
    ProjectRequirement,
)
from accelpick.resolution.request import build_user_request
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.resolution.stable_solution import expand_request
from accelpick.resolution.substitutions import SubstitutionPolicy
from accelpick.resolution.vendor_dependencies import reject_sdk_placeholders
lazy from accelpick.resolution.errors import SearchLimitError
lazy from accelpick.resolution.index_opt_in import find_opt_in_error
lazy from accelpick.resolution.machine_conflicts import narrow_refusal_to_machines
lazy from accelpick.resolution.proposals import add_option_proposals
lazy from accelpick.resolution.pylock_checks import (
    bind_locked_files,
    iter_locked_python_requirements,
    require_complete_locks,
    require_locked_environment,
    require_no_locked_vendor_files,
)
lazy from accelpick.resolution.python_limits import (
    PythonLimit,
    PythonLimitError,
    iter_candidate_limits,
)
lazy from accelpick.resolution.retarget import (
    add_retarget_hint,
    drop_incompatible_pins,
    retarget_inputs,
)
lazy from accelpick.resolution.unpinning import unpin_inputs


@report_activity("Resolving")
def resolve_input(resolver_input: ResolverInput) -> ResolutionResult:
    """Return the best result for `resolver_input`, or raise a refusal that gives the reason.

    The refusal is a `PythonLimitError` if another version of Python may have a result.
    """
    machine = resolver_input.machine
    require_known_index_names(resolver_input.inputs.options, resolver_input.wheel_index)
    _require_project_python(resolver_input.inputs, machine)
    if _has_pylock(resolver_input.inputs):
        require_locked_environment(resolver_input.inputs, machine)
    _register_config_settings(resolver_input)
    finders: list[CandidateFinder] = []
    resolve_for_machine = partial(_resolve_for_machine, resolver_input, finders)
    try:
        return resolve_for_machine(machine)
    except SearchLimitError:
        raise  # A search for each other Python or machine would take as long again.
    except Refusal as error:
        refusal = error
    candidates = [item for finder in finders for item in finder.factory.list_evaluated_candidates()]
    if not resolver_input.inputs.options.assumed_indexes:
        if opt_in_error := find_opt_in_error(refusal, resolver_input, candidates, resolve_input):
            raise add_option_proposals(opt_in_error, resolver_input.inputs.options, candidates)
    if machine.members:
        refusal = narrow_refusal_to_machines(
            machine.members, resolve_for_machine, refusal, resolver_input.wheel_index
        )
    python_limits = [
        limit
        for finder in finders
        for limit in iter_candidate_limits(finder, finder.factory.list_evaluated_candidates())
    ]
    if result := _resolve_without_optional_gpus(resolver_input, finders):
        return result
    refusal = add_option_proposals(refusal, resolver_input.inputs.options, candidates)
    if python_limits:
        raise PythonLimitError(refusal, python_limits)
    raise refusal


def _resolve_without_optional_gpus(
    resolver_input: ResolverInput, finders: list[CandidateFinder]
) -> ResolutionResult | None:
    """Return a result with the CPU for each family in `finders` whose GPU is optional, if any.

    A search that then fails can reach further families, and is repeated with those too.
    """
    machine = resolver_input.machine
    cpu_families: set[str] = set()
    while new_families := _list_cpu_fallback_families(finders) - cpu_families:
        cpu_families |= new_families
        new_finders: list[CandidateFinder] = []
        with suppress(Refusal):
            return _resolve_for_machine(resolver_input, new_finders, machine, cpu_families)
        finders = [*finders, *new_finders]
    return None


def _list_cpu_fallback_families(finders: list[CandidateFinder]) -> set[str]:
    leads = {
        lead for finder in finders for lead in finder.backend_selector.list_optional_gpu_families()
    }
    # If another Python can use the GPU build, that is preferred to the CPU.
    for finder in finders:
        candidates = finder.factory.list_evaluated_candidates()
        gpu_candidates = [item for item in candidates if item.build.device_targets]
        limits = iter_candidate_limits(finder, gpu_candidates)
        leads -= {limit.release[0] for limit in limits if limit.release}
    return leads


def _register_config_settings(resolver_input: ResolverInput) -> None:
    """Give the repository the --config-settings of the requirements that apply to the machine."""
    requirements = [item for item in resolver_input.inputs.requirements if item.config_settings]
    if not (requirements and resolver_input.repository):
        return
    markers = MarkerEvaluator(resolver_input.machine)
    with suppress(InvalidRequirement):  # The resolution reports an invalid marker.
        applicable = [item for item in requirements if markers.evaluate_marker(item.marker)]
        resolver_input.repository.set_config_settings(applicable)


def _has_pylock(inputs: Inputs) -> bool:
    return any(requirement.pylock for requirement in inputs.requirements)


def _require_project_python(inputs: Inputs, machine: Machine) -> None:
    """Raise a refusal if the `requires-python` of a project or a lock excludes `machine`."""
    limits = [(str(path), value) for path, value in inputs.requires_python_by_project.items()]
    if _has_pylock(inputs):
        limits += iter_locked_python_requirements(inputs, machine)
    for file, required_python in limits:
        # Without a known patch release, any may be meant.
        versions = [machine.python_full or f"{machine.python_minor}.{n}" for n in (0, 99)]
        if not any(required_python.filter(versions)):
            actual_version = machine.python_full or machine.python
            message = f"{file} needs Python {required_python}, not {actual_version}"
            limit = PythonLimit(
                file, Incompatibility(IncompatibilityKind.PYTHON, str(required_python))
            )
            raise PythonLimitError(Refusal(message, None, "python-version"), [limit])


def _resolve_for_machine(
    resolver_input: ResolverInput,
    finders: list[CandidateFinder],
    machine: Machine,
    cpu_families: Collection[str] = (),
) -> ResolutionResult:
    """Return the result for the largest subset of the GPUs of `machine` that has one.

    The finder of each attempt is appended to `finders`. The families whose leads are in
    `cpu_families` use the CPU, if their GPU is optional.
    """
    inputs = resolver_input.inputs
    if inputs.options.unpinned_names:
        inputs = unpin_inputs(inputs, resolver_input.wheel_index)
    if inputs.options.retarget:
        inputs = retarget_inputs(inputs, machine, resolver_input.wheel_index)
    if _has_pylock(inputs):
        if inputs.options.pypi_only and resolver_input.repository:
            require_no_locked_vendor_files(inputs, machine, resolver_input.repository)
        inputs = bind_locked_files(inputs)
    refusals = []
    for served_machine in iter_gpu_subsets(machine):
        subset_input = replace(resolver_input, inputs=inputs, machine=served_machine)
        try:
            finder = _create_finder(subset_input)
            policy = SubstitutionPolicy(finder.context, finder.factory)
            substitutions = policy.create_substitutions()
            _select_backends(finder, DependencyProvider(finder, substitutions))
            for lead in filter(finder.backend_selector.is_gpu_optional, cpu_families):
                _select_cpu_fallback(finder, lead)
            finders.append(finder)
            solution, substitutions = find_best_solution(finder, policy, substitutions)
        except Refusal as refusal:
            refusals.append(refusal)
            continue
        reject_sdk_placeholders(finder.context, solution.candidates.values())
        used_names = {*solution.candidates, *finder.context.environment.packages}
        finder.backend_selector.require_forced_packages_exist(used_names)
        result = ResolutionResult(
            inputs=inputs,
            machine=machine,
            solution=solution,
            substitutions=substitutions,
            extra_visible_versions=resolver_input.extra_visible_versions,
            finder=finder,
        )
        if _has_pylock(inputs) and not inputs.options.retarget:
            require_complete_locks(result)
        return result
    if inputs.options.retarget and finders:
        if relaxed_inputs := drop_incompatible_pins(inputs, finders[-1]):
            relaxed_input = replace(resolver_input, inputs=relaxed_inputs)
            return _resolve_for_machine(relaxed_input, finders, machine, cpu_families)
    if inputs.requirement_files and not inputs.options.retarget:
        raise add_retarget_hint(
            refusals[0], inputs.requirements, machine, resolver_input.wheel_index
        )
    raise refusals[0]


def _create_finder(resolver_input: ResolverInput) -> CandidateFinder:
    inputs, machine = resolver_input.inputs, resolver_input.machine
    wheel_index = resolver_input.wheel_index
    backend_selector = BackendSelector(machine, inputs.options.backends, wheel_index=wheel_index)
    markers = MarkerEvaluator(machine)
    request = build_user_request(inputs, markers, resolver_input.repository, wheel_index)
    backend_selector.add_requested_projects(request.list_requested_projects(wheel_index))
    context = ResolutionContext(
        request=request,
        options=inputs.options,
        machine=machine,
        markers=markers,
        repository=resolver_input.repository,
        environment=InstalledEnvironment(
            resolver_input.installed, machine, resolver_input.reinstall, wheel_index=wheel_index
        ),
        preferences=resolver_input.preferences,
        wheel_index=wheel_index,
    )
    return CandidateFinder(context, backend_selector)


def _select_backends(finder: CandidateFinder, dependency_provider: DependencyProvider) -> None:
    """Give each family the backend of its installed build, or of a build that the user selects."""
    context = finder.context
    for name, project in context.wheel_index.projects.items():
        if project.role != "framework" or project.follows_lead or project.extended_framework:
            continue
        if project.family_lead and name in context.environment.packages:
            build = context.environment.get_installed_build(name)
            if build and build.backend:
                finder.backend_selector.preserve_installed_backend(
                    project.family_lead, build.backend
                )
    for request in (*context.request.input_requirements, *context.request.input_constraints):
        if request.url and not context.wheel_index.get_project(request.name or ""):
            continue  # It selects no backend, and the URL of a constraint may never be needed.
        requirement = next(expand_request(request, context, dependency_provider))
        if isinstance(requirement, ProjectRequirement) and requirement.selects_build:
            _force_selected_backend(finder, request.name or "", requirement)


def _select_cpu_fallback(finder: CandidateFinder, lead: str) -> None:
    selector = finder.backend_selector
    hint = f"--backend {lead}={selector.get_backend(lead)} gives the reason"
    reason = f"no build for the integrated GPU satisfies the request; {hint}"
    selector.select_cpu_fallback(lead, reason)
    finder.factory.invalidate_project(lead)


def _force_selected_backend(
    finder: CandidateFinder, name: str, requirement: ProjectRequirement
) -> None:
    """Force the backend of the build that `requirement` selects on the family of `name`."""
    project = finder.context.wheel_index.get_project(name)
    if not (project and project.family_lead):
        return
    candidate = next(finder.iter_allowed_candidates(requirement.name, [requirement]), None)
    if not (candidate and candidate.backend):
        return
    if candidate is finder.factory.get_installed_candidate(requirement.name):
        return
    leads = [project.family_lead]
    if project.extended_framework and candidate.backend != "cpu":
        leads.append(project.extended_framework)
    for lead in leads:
        finder.backend_selector.force_backend(lead, candidate.backend)
        finder.factory.invalidate_project(lead)
