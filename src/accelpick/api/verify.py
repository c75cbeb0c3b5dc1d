"""The `verify` command: running the kernel checks of an environment."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.installation.context import get_machine_and_target
from accelpick.installation.verification import Check, verify_packages
from accelpick.machine.arguments import MachineArgument
from accelpick.redaction import open_redaction_scope
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def verify(
    machine: MachineArgument = None,
    target: Target | None = None,
    backends: Sequence[str] = (),
) -> list[Check]:
    """Run a kernel of each accelerator package in `target`. `backends` are --backend values."""
    wheel_index = get_default_wheel_index()
    machine, environment = get_machine_and_target(machine, target, wheel_index=wheel_index)
    if environment.unavailable_error:
        raise environment.unavailable_error
    if environment.new_venv_directory:
        raise InputError(f"there is no environment at {environment.new_venv_directory}")
    return verify_packages(environment.interpreter, machine, backends)
