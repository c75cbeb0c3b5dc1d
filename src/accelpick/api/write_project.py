"""`pick --format uv --write`: pinning the selected builds in a project."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from accelpick.api.remedies import offer_remedies
from accelpick.config.options import Options
from accelpick.config.requirements import parse_input_requirement
from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.installation.context import get_machines_and_target, require_requirement_sequence
from accelpick.machine.arguments import MachineArgument
from accelpick.planning.plan import Plan
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest
from accelpick.uv_project.resolution import PlatformResults, WorkspaceResolver
from accelpick.uv_project.update import ProjectUpdate, WorkspaceEditor
from accelpick.uv_project.workspace import Workspace, load_workspace
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def write_project(
    requirements: Sequence[str] = (),
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
) -> ProjectUpdate:
    """Make uv resolve a project to builds that run on each of the machines in `machine`.

    The project is the current one, or the pyproject.toml or script in `options.requirement_files`.
    `requirements` are added to its dependencies.
    """
    require_requirement_sequence(requirements)
    options = options or Options()
    parsed_requirements = [parse_input_requirement(text) for text in requirements]
    if any(requirement.url for requirement in parsed_requirements):
        raise InputError("--write takes no path or URL", "add it first, with `uv add`")
    wheel_index = get_default_wheel_index()
    workspace = load_workspace(options, wheel_index)
    options = replace(options, requirement_files=[os.path.relpath(workspace.project.path)])
    request = CommandRequest("pick", requirements, machine, options, target)
    with offer_remedies(request, partial(_resolve_plans, workspace)), ExitStack() as stack:
        platforms = _resolve_platforms(workspace, request, stack)
        editor = WorkspaceEditor(workspace, options, wheel_index)
        return editor.update_files(parsed_requirements, platforms)


def _resolve_platforms(
    workspace: Workspace, request: CommandRequest, stack: ExitStack
) -> list[PlatformResults]:
    options = request.options
    if options.installer == "conda":
        raise InputError("uv cannot install conda's packages", "add --installer uv")
    if options.sources.no_sources or options.retarget:
        message = (
            "--write resolves the project as uv does, so it takes no --no-sources or --retarget"
        )
        raise InputError(message)
    machines, environment = get_machines_and_target(
        request.machine, request.target, wheel_index=get_default_wheel_index()
    )
    resolver = WorkspaceResolver(workspace, request.requirements, options, environment, stack)
    return resolver.resolve_platforms(machines)


def _resolve_plans(workspace: Workspace, request: CommandRequest) -> list[Plan]:
    with ExitStack() as stack:
        platforms = _resolve_platforms(workspace, request, stack)
        return [plan for platform in platforms for plan in platform.build_primary_plans()]
