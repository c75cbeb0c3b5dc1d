"""Selecting the interpreter of a new virtual environment, by resolving or from a lock."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from accelpick.environment.target import Interpreter, Target, TargetEnvironment
from accelpick.errors import Refusal
from accelpick.installation.context import get_machine_and_target
from accelpick.machine.arguments import MachineArgument, normalize_machine_argument
from accelpick.machine.describe import Description
from accelpick.machine.model import Machine
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.installation.session import Session
lazy from accelpick.lockfile.model import Lock
lazy from accelpick.machine.probe_parser import LIBSTDCXX_ORIGIN
lazy from accelpick.resolution.python_selection import explain_refusal, select_python
lazy from accelpick.resolution.result import ResolutionResult


def _can_select_interpreter(
    machine: Machine, environment: TargetEnvironment, target: Target | None
) -> bool:
    if not environment.new_venv_directory or (target and target.python):
        return False
    host = environment.interpreter.machine
    return machine.platform == host.platform and machine.has_default_python(host)


def resolve_for_target(
    resolve: Callable[[Machine], ResolutionResult],
    machine: Machine,
    environment: TargetEnvironment,
    target: Target | None,
    session: Session | None,
) -> tuple[ResolutionResult, TargetEnvironment]:
    """Resolve for an empty environment. Return the result, and `environment` with its interpreter.

    If `target` is a new venv whose Python is not specified, the installed interpreters are
    compared. A refusal names the versions of Python that have a solution.
    """
    interpreters = {machine.python: environment.interpreter}

    def find_machine(version: str) -> Machine | None:
        host = environment.interpreter
        interpreter = Interpreter.find_version(version, host, wheel_index=host.wheel_index)
        if not interpreter:
            return None
        interpreters[version] = interpreter
        probed = interpreter.machine
        variant = machine.with_python(version, probed.python_full, interpreter.executable)
        if machine.origins.get("libstdcxx") == LIBSTDCXX_ORIGIN:  # Not from a machine file.
            return variant.with_libstdcxx(probed.libstdcxx, LIBSTDCXX_ORIGIN)
        return variant

    def activate_interpreter(variant: Machine) -> Interpreter:
        interpreter = interpreters.get(variant.python, environment.interpreter)
        if session:
            session.wheel_builder.set_interpreter(interpreter, variant)
        return interpreter

    def resolve_with_interpreter(variant: Machine) -> ResolutionResult:
        activate_interpreter(variant)
        return resolve(variant)

    try:
        if not _can_select_interpreter(machine, environment, target):
            return resolve(machine), environment
        result, note = select_python(machine, resolve_with_interpreter, find_machine)
    except Refusal as refusal:
        raise explain_refusal(refusal, machine, resolve_with_interpreter) from None
    if note:
        result = replace(result, inputs=replace(result.inputs, notes=[note, *result.inputs.notes]))
    return result, replace(environment, interpreter=activate_interpreter(result.machine))


def get_machine_and_target_for_locks(
    locks: Iterable[Lock], argument: MachineArgument, target: Target | None, wheel_index: WheelIndex
) -> tuple[Machine, TargetEnvironment]:
    """Return the machine and the environment. A new venv gets a Python that suits one of `locks`.

    If no such Python is installed, it gets the default one.
    """
    machine, environment = get_machine_and_target(argument, target, wheel_index=wheel_index)
    if not (target and environment.new_venv_directory) or target.python:
        return machine, environment
    locked_versions = [
        lock.machine_requirements.python
        for lock in locks
        if lock.machine_requirements.platform == machine.platform
    ]
    has_fixed_python = any(
        isinstance(item, Machine) for item in normalize_machine_argument(argument)
    )
    if has_fixed_python or machine.python in locked_versions:
        return machine, environment
    for version in locked_versions:
        _, candidate = get_machine_and_target(
            Description(python_version=version), target, wheel_index=wheel_index
        )
        if candidate.interpreter.machine.python == version:
            python = candidate.interpreter.executable
            return get_machine_and_target(
                argument, replace(target, python=python), wheel_index=wheel_index
            )
    return machine, environment
