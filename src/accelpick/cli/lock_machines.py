"""The machines of a command that writes locks, or updates existing ones."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from accelpick.cli import arguments
from accelpick.machine.arguments import has_explicit_hardware
from accelpick.machine.describe import Description
lazy from accelpick.api.detect import detect


def get_requested_machines(
    args: Namespace, configured_machines: list[Description]
) -> list[Description]:
    """Return the machines that the command line asks for, which override an existing lock's.

    The settings apply only if the command line names hardware, and so `configured_machines`, which
    has both, is returned only then.
    """
    command_line = args.command_line
    machines = arguments.build_machine_descriptions(command_line)
    if has_explicit_hardware(machines):
        return configured_machines
    if command_line.python and not command_line.python_version:
        python_version = detect(target=arguments.build_target(args)).python
        return [replace(machines[0], python_version=python_version)]
    return machines
