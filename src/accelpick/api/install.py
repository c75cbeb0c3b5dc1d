"""The `install` command: resolving requirements, and installing them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accelpick.api.backend_selection import select_backend
from accelpick.api.project_defaults import apply_project_defaults, has_named_inputs
from accelpick.api.remedies import offer_remedies, pick_plans
from accelpick.config.options import Options
from accelpick.config.requirements_file import is_environment_file
from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.machine.arguments import MachineArgument
from accelpick.planning.plan import Plan
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest
from accelpick.wheel_index.default import get_default_wheel_index
lazy from accelpick.installation.backend import Backend
lazy from accelpick.installation.execution import Outcome, ProgressFactory, execute_plan


@open_redaction_scope()
def resolve(
    requirements: Sequence[str],
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
) -> Plan:
    """Return the plan that `install` would execute, without changing `target`."""
    request = CommandRequest("install", requirements, machine, options or Options(), target)
    request = _complete_request(request)
    with offer_remedies(request, _resolve_plans):
        return _resolve_plans(request)[0]


def _complete_request(request: CommandRequest) -> CommandRequest:
    """Return `request` for the current project, and under -U for every installed package."""
    upgrades_installed = request.options.upgrade and not has_named_inputs(request)
    request = apply_project_defaults(request)
    options = request.options
    if not upgrades_installed or any(map(is_environment_file, options.requirement_files)):
        return request
    if options.installer == "conda":
        raise InputError(
            "-U without names upgrades pip's packages, and keeps those of conda",
            "name the conda packages to upgrade",
        )
    policy = replace(options.sources.install, upgrade_installed=True)
    sources = replace(options.sources, install=policy)
    return replace(request, options=replace(options, sources=sources))


def _select_request_backend(request: CommandRequest, *, dry_run: bool) -> Backend[Any]:
    return select_backend(
        request.machine,
        request.options,
        request.target,
        requirements=request.requirements,
        is_install=True,
        dry_run=dry_run,
        wheel_index=get_default_wheel_index(),
    )


def _resolve_plans(request: CommandRequest) -> list[Plan]:
    if request.is_offline_estimate:
        return pick_plans(request)
    backend = _select_request_backend(request, dry_run=True)
    return [execute_plan(backend, backend.resolve(request.requirements, dry_run=True)).plan]


@open_redaction_scope()
def install(
    requirements: Sequence[str],
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    check: bool = True,
    progress: ProgressFactory | None = None,
) -> Outcome:
    """Install `requirements` into `target`. With `check`, run the kernel checks afterwards."""
    request = CommandRequest("install", requirements, machine, options or Options(), target)
    request = _complete_request(request)
    with offer_remedies(request, _resolve_plans):
        backend = _select_request_backend(request, dry_run=False)
        plan_context = backend.resolve(requirements, dry_run=False)
        return execute_plan(backend, plan_context, check=check, progress=progress)
