"""What every command starts from: the machines, the target environment and the inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from accelpick.environment.target import Target, TargetEnvironment, locate_environment
from accelpick.errors import InputError
from accelpick.machine.arguments import (
    MachineArgument,
    assign_unique_names,
    normalize_machine_argument,
    select_single_machine,
)
from accelpick.machine.describe import Description, build_machines
from accelpick.machine.model import Machine
from accelpick.machine.shared import merge_machines
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.config.inputs import Inputs, build_configured_inputs, collect_inputs
lazy from accelpick.config.options import Options
lazy from accelpick.config.requirements_file import RequirementCollector
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.installation.session import Session
lazy from accelpick.models.release import DistributionMetadata


def get_machines_and_target(
    argument: MachineArgument,
    target: Target | None,
    *,
    wheel_index: WheelIndex,
    while_probing: Callable[[], object] | None = None,
) -> tuple[list[Machine], TargetEnvironment]:
    """Return the machines of `argument`, with unique names, and the environment of `target`.

    `while_probing` is called while the environment's Python is probed, if that happens.
    """
    items = normalize_machine_argument(argument)
    python_version = items[0].python if isinstance(items[0], Machine) else items[0].python_version
    environment = locate_environment(target or Target(), python_version, wheel_index=wheel_index)
    environment.interpreter.while_probing = while_probing

    def probe_host() -> Machine:
        return environment.interpreter.machine

    machines: list[Machine] = []
    for item in items:
        if isinstance(item, Machine):
            machines.append(item)
        else:
            machines += build_machines(item, probe_host, wheel_index=wheel_index)
    if len(machines) > 1:
        machines = assign_unique_names(machines)
    return machines, environment


def get_machine_and_target(
    argument: MachineArgument,
    target: Target | None,
    *,
    wheel_index: WheelIndex,
    while_probing: Callable[[], object] | None = None,
) -> tuple[Machine, TargetEnvironment]:
    """Return the machines of `argument` merged into one, and the environment of `target`."""
    machines, environment = get_machines_and_target(
        argument, target, wheel_index=wheel_index, while_probing=while_probing
    )
    return merge_machines(machines, wheel_index=wheel_index), environment


def get_single_machine_and_target(
    argument: Machine | Description | None, target: Target | None, *, wheel_index: WheelIndex
) -> tuple[Machine, TargetEnvironment]:
    """Like `get_machine_and_target`, but a listing of several kinds of GPU node is an error."""
    machines, environment = get_machines_and_target(argument, target, wheel_index=wheel_index)
    source = argument.file if isinstance(argument, Description) else None
    return select_single_machine(machines, source), environment


def require_requirement_sequence(requirements: Sequence[str]) -> None:
    """Reject a single string, which would be read as one requirement for each character."""
    if isinstance(requirements, str):
        raise TypeError("requirements must be a sequence of strings, not one string")


def collect_request_inputs(
    requirements: Sequence[str],
    options: Options,
    environment: TargetEnvironment,
    machine: Machine | None = None,
) -> Inputs:
    """Combine `requirements` and `options` with their files and the installer's configuration.

    A project's dynamic dependencies are computed under the Python of `machine`, if one is given.
    """
    require_requirement_sequence(requirements)
    wheel_index = environment.interpreter.wheel_index

    def build_metadata(project_directory: Path, merged_options: Options) -> DistributionMetadata:
        with Session(merged_options, environment.interpreter, wheel_index=wheel_index) as session:
            if machine:
                session.wheel_builder.set_interpreter(environment.interpreter, machine)
            url = project_directory.resolve().as_uri()
            return session.repository.get_direct_reference(url).metadata

    return collect_inputs(
        requirements, options, environment.prefix, build_metadata, wheel_index=wheel_index
    )


def apply_installer_configuration(
    options: Options | None, environment: TargetEnvironment
) -> Options:
    """Return `options` merged over pip's and uv's settings, for a command without requirements."""
    inputs = build_configured_inputs(
        RequirementCollector(),
        options or Options(),
        environment.prefix,
        wheel_index=environment.interpreter.wheel_index,
    )
    return inputs.options


def describe_interpreter_mismatch(machine: Machine, environment: TargetEnvironment) -> str | None:
    """Return why a plan for `machine` does not suit the Python of `environment`, or None."""
    interpreter = environment.interpreter
    host = interpreter.machine
    if (machine.platform, machine.python) == (host.platform, host.python):
        return None
    return (
        f"the plan is for Python {machine.python} on {machine.platform}, "
        f"but {interpreter.executable} is Python {host.python} on {host.platform}"
    )


def get_target_distributions(
    machine: Machine, environment: TargetEnvironment
) -> dict[str, InstalledDistribution]:
    """Return the packages that `environment` imports, or none if `machine` does not match it."""
    if environment.unavailable_error or describe_interpreter_mismatch(machine, environment):
        return {}
    return environment.get_importable_distributions()


def require_installable(machine: Machine, environment: TargetEnvironment) -> None:
    """Raise an `InputError` unless wheels for `machine` can be installed into `environment`."""
    environment.require_writable()
    if mismatch := describe_interpreter_mismatch(machine, environment):
        hint = "add --dry-run to see the plan, or name a Python with --python"
        is_same_platform = machine.platform == environment.interpreter.machine.platform
        if environment.new_venv_directory and is_same_platform:
            hint = f"{get_install_python_hint(machine.python)}\n{hint}"
        raise InputError(mismatch, hint)


def get_install_python_hint(version: str) -> str:
    return f"if Python {version} is not installed, `uv python install {version}` installs it"
