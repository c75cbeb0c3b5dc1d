"""Obtaining the solution that `why` explains, from an environment, a request or a lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from accelpick.config.inputs import Inputs
from accelpick.config.options import Options
from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import is_remote_file
from accelpick.environment.target import Target, TargetEnvironment
from accelpick.errors import InputError, Refusal
from accelpick.installation.context import (
    apply_installer_configuration,
    collect_request_inputs,
    describe_interpreter_mismatch,
)
from accelpick.installation.interpreter_selection import resolve_for_target
from accelpick.installation.session import Session
from accelpick.lockfile.model import Lock
from accelpick.lockfile.preferences import LockPreferences
from accelpick.lockfile.request import RestoredRequest, restore_request
from accelpick.machine.model import Machine
from accelpick.machine.shared import merge_machines
from accelpick.planning.explanation import Explanation, explain_package, find_package
from accelpick.resolution.installed_solution import describe_installed_packages
from accelpick.resolution.preferences import Preferences
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.model import WheelIndex
from accelpick.wording import format_truncated_list


def _resolve_with_requirement(
    resolver_input: ResolverInput, requirement: InputRequirement
) -> ResolutionResult:
    inputs = resolver_input.inputs
    inputs = replace(inputs, requirements=[*inputs.requirements, requirement])
    return resolve_input(replace(resolver_input, inputs=inputs))


def _restore_lock_request(lock: Lock, directory: Path, options: Options) -> RestoredRequest:
    """Return the request of `lock`. If its files are gone, their recorded contents replace them."""
    request = lock.request
    files = [*request.requirement_files, *request.constraint_files]
    if not all(is_remote_file(file) or (directory / file).exists() for file in files):
        request = replace(
            request,
            requirements=request.expanded_requirements or request.requirements,
            requirement_files=(),
            constraint_files=(),
            groups=(),
            extras=(),
        )
    return restore_request(request, options, directory)


@dataclass(frozen=True, eq=False)
class PackageExplainer:
    """Explains the package `name`. `environment` also supplies the interpreter and the settings."""

    name: str
    options: Options
    environment: TargetEnvironment

    @property
    def _wheel_index(self) -> WheelIndex:
        return self.environment.interpreter.wheel_index

    def _open_session(self, inputs: Inputs, machine: Machine) -> Session:
        interpreter = self.environment.interpreter
        session = Session(inputs.options, interpreter, wheel_index=self._wheel_index)
        session.wheel_builder.set_interpreter(interpreter, machine)
        return session

    def explain_installed(self, machine: Machine) -> Explanation:
        if mismatch := describe_interpreter_mismatch(machine, self.environment):
            raise InputError(mismatch, "name the requirements, to explain them for that machine")
        installed = self.environment.get_importable_distributions()
        inputs = Inputs([], [], apply_installer_configuration(self.options, self.environment))
        with self._open_session(inputs, machine) as session:
            resolver_input = ResolverInput(
                inputs, machine, session.repository, installed, wheel_index=self._wheel_index
            )
            result = describe_installed_packages(resolver_input)
            selected = find_package(result, self.name, f"the environment {self.environment.prefix}")
            upgrade_inputs = replace(inputs, options=replace(inputs.options, upgrade=True))
            trial_input = replace(resolver_input, inputs=upgrade_inputs)
            resolve_trial = partial(_resolve_with_requirement, trial_input)
            return explain_package(result, selected, "environment", resolve_trial)

    def explain_request(
        self, requirements: Sequence[str], machine: Machine, target: Target | None
    ) -> Explanation:
        """Explain the solution of `requirements` for an empty environment."""
        inputs = collect_request_inputs(requirements, self.options, self.environment, machine)
        with self._open_session(inputs, machine) as session:
            create_input = partial(
                ResolverInput, inputs, repository=session.repository, wheel_index=self._wheel_index
            )
            result, _ = resolve_for_target(
                lambda tried_machine: resolve_input(create_input(tried_machine)),
                machine,
                self.environment,
                target,
                session,
            )
            selected = find_package(result, self.name, "the solution of the request")
            resolve_trial = partial(_resolve_with_requirement, create_input(result.machine))
            return explain_package(result, selected, "request", resolve_trial)

    def explain_lock(self, lock: Lock, path: Path) -> Explanation:
        """Explain `lock`, which stores no graph, by resolving its request again with its pins."""
        request = _restore_lock_request(lock, path.resolve().parent, self.options)
        machine = lock.machines[0]
        if lock.request.is_shared:
            machine = merge_machines(lock.machines, wheel_index=self._wheel_index)
        inputs = collect_request_inputs(
            request.requirements, request.options, self.environment, machine
        )
        preferences = LockPreferences(
            {str(path): lock}, request.options, False, {}, wheel_index=self._wheel_index
        )
        with self._open_session(inputs, machine) as session:
            resolver_input = ResolverInput(
                preferences.apply_to_inputs(inputs, session.repository),
                machine,
                session.repository,
                preferences=Preferences(preferences.get_pins(machine), avoid_build_env=True),
                wheel_index=self._wheel_index,
            )
            result = resolve_input(resolver_input)
            changed_names = _list_changed_names(lock, result)
            name = result.get_resolved_name(canonicalize_name(self.name))
            if name in changed_names:
                message = f"{path} is out of date: its request now changes {name}"
                raise Refusal(message, "lock it again, with `accelpick lock`", "stale-lock")
            selected = find_package(result, self.name, str(path))
            resolve_trial = partial(_resolve_with_requirement, resolver_input)
            explanation = explain_package(result, selected, "lock", resolve_trial)
        if not changed_names:
            return explanation
        note = f"{path} is out of date: its request changes {format_truncated_list(changed_names)}"
        return replace(explanation, notes=[*explanation.notes, note])


def _list_changed_names(lock: Lock, result: ResolutionResult) -> list[str]:
    """Return the packages that `result` adds to `lock`, drops, or has at another version."""
    locked_versions = lock.versions
    versions = {
        name: str(candidate.version)
        for name, candidate in result.solution.candidates.items()
        if name in locked_versions or not (candidate.direct and candidate.from_source)
    }
    return sorted({name for name, _ in versions.items() ^ locked_versions.items()})
