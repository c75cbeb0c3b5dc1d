"""The `inspect` command: reading the accelerator code of a package."""

from __future__ import annotations

from accelpick.binaries.errors import InvalidBinaryError
from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.index_tools.inspection import Inspection, inspect_subject
from accelpick.index_tools.inspection_subject import open_subject
from accelpick.installation.context import get_machine_and_target
from accelpick.machine.arguments import MachineArgument
from accelpick.redaction import open_redaction_scope
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def inspect(
    wheel: str,
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    full: bool = False,
    installed: bool | None = None,
) -> Inspection:
    """Return what `wheel` has code for, and whether it runs on `machine`.

    `wheel` is a path, a URL or a requirement. A requirement means the installed package if that
    satisfies it, and otherwise a wheel on the index. `installed` allows only one of the two.
    """
    wheel_index = get_default_wheel_index()
    machine, environment = get_machine_and_target(machine, target, wheel_index=wheel_index)
    try:
        with open_subject(wheel, machine, options, environment, installed=installed) as subject:
            return inspect_subject(subject, machine, wheel_index, full=full)
    except InvalidBinaryError as error:
        raise InputError(f"cannot read {wheel}: {error}") from None
