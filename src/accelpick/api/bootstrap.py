"""The `bootstrap` command: writing installation scripts and Dockerfiles."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from accelpick.api.remedies import offer_remedies, open_lock_job, pick_for_each_machine
from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.installation.context import apply_installer_configuration, get_machines_and_target
from accelpick.installation.session import Session
from accelpick.machine.arguments import MachineArgument, is_default_machine
from accelpick.planning.plan import Plan
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest
from accelpick.scripts.script_writer import Script, ScriptWriter
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def bootstrap(
    requirements: Sequence[str],
    output: str | os.PathLike[str],
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    shared: bool = False,
    lock: str | os.PathLike[str] | None = None,
) -> Script:
    """Write a .sh, a .ps1 or a Dockerfile that installs `requirements`, or an existing `lock`."""
    wheel_index = get_default_wheel_index()
    options = options or Options()
    writer = ScriptWriter(Path(output).expanduser(), wheel_index=wheel_index)
    if lock is None:
        request = CommandRequest("bootstrap", requirements, machine, options, target, shared)
        with (
            offer_remedies(request, partial(_resolve_plans, writer)),
            open_lock_job(request) as (job, repository),
        ):
            solution = writer.solve_locks(job, options, repository, shared=shared)
            locks = [solved.lock for solved in solution.locks]
            plan_notes = [note for solved in solution.locks for note in solved.plan.notes]
            notes = [*solution.notes, *plan_notes]
            return writer.write_script(locks, job.inputs.options, repository, notes)
    if requirements or options.requirement_files or options.editables or options.groups:
        raise InputError("--lock cannot be combined with requirements", "give one or the other")
    machines, environment = get_machines_and_target(machine, target, wheel_index=wheel_index)
    options = apply_installer_configuration(options, environment)
    with Session(options, environment.interpreter, wheel_index=wheel_index) as session:
        described_machines = [] if is_default_machine(machine) else machines
        locks = writer.load_locks(Path(lock), described_machines, options.backends)
        return writer.write_script(locks, options, session.repository)


def _resolve_plans(writer: ScriptWriter, request: CommandRequest) -> list[Plan]:
    if request.assumes_indexes:
        return pick_for_each_machine(replace(request, shared=request.shared or writer.has_one_lock))
    with open_lock_job(request) as (job, repository):
        solution = writer.solve_locks(job, request.options, repository, shared=request.shared)
    return [solved.plan for solved in solution.locks]
