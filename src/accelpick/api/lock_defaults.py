"""The inputs and the output that the current project supplies to `lock`."""

from __future__ import annotations

import os
from pathlib import Path

from accelpick.api.backend_selection import is_conda_requested
from accelpick.api.project_defaults import (
    apply_project_defaults,
    has_named_inputs,
)
from accelpick.errors import InputError
from accelpick.machine.arguments import (
    has_explicit_hardware,
    normalize_machine_argument,
)
from accelpick.remedies.request import CommandRequest
lazy from accelpick.config.project_discovery import find_project
lazy from accelpick.lockfile.default_output import (
    find_existing_output,
    has_own_locks,
    select_new_output,
)


def apply_lock_defaults(
    request: CommandRequest, output: str | os.PathLike[str] | None, format_name: str | None
) -> tuple[CommandRequest, str | os.PathLike[str]]:
    """Return `request` and `output`, completed from the current project.

    A lock that exists keeps its recorded inputs.
    """
    if output is not None:
        if not (has_named_inputs(request) or has_own_locks(Path(output).expanduser())):
            request = apply_project_defaults(request)
        return request, output
    if has_named_inputs(request):
        message = "-o is required with a requirement, -r, -e or --group"
        raise InputError(message, "name the lock, such as -o pylock.toml")
    project = find_project()
    directory = project.directory if project else Path.cwd()
    output = find_existing_output(directory, format_name)
    request = apply_project_defaults(request, has_recorded_inputs=bool(output))
    machines = request.machine
    if not has_explicit_hardware(machines):
        machines = request.configured_machines
    return request, output or select_new_output(
        directory,
        format_name,
        is_conda=is_conda_requested(request.options, request.target),
        is_fleet=len(normalize_machine_argument(machines)) > 1 and not request.shared,
    )
