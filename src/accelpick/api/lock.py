"""The `lock` command: writing and checking locks."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from accelpick.api.backend_selection import is_conda_requested, select_backend
from accelpick.api.lock_defaults import apply_lock_defaults
from accelpick.api.remedies import list_driver_notes, offer_remedies, pick_for_each_machine
from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.errors import Refusal
from accelpick.installation.session import Session
from accelpick.lockfile.destination import LockDestination
from accelpick.lockfile.job import LockSolution
from accelpick.lockfile.results import Locked
from accelpick.lockfile.update import (
    LockArguments,
    LockUpdate,
    find_recorded_overlay,
    merge_recorded_arguments,
)
from accelpick.machine.arguments import MachineArgument
from accelpick.planning.plan import Plan
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest
from accelpick.wheel_index.default import get_default_wheel_index
lazy from accelpick.api.index import load_overlay


@open_redaction_scope()
def lock(
    requirements: Sequence[str],
    output: str | os.PathLike[str] | None = None,
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    shared: bool = False,
    check: bool = False,
    format: str | None = None,
    standing: MachineArgument = None,
) -> Locked:
    """Write a lock to `output`, or into that directory one lock for each distinct resolution.

    An existing lock keeps its pins. It also keeps its requirements and its machines, unless others
    are given. With `check`, nothing is written, and a lock that would change raises a `Refusal`.
    `standing` has the machines from the settings, which a lock for other machines does not follow.
    Without requirements and `output`, the current project is locked in its own directory.
    """
    request = CommandRequest(
        "lock", requirements, machine, options or Options(), target, shared, standing
    )
    request, output = apply_lock_defaults(request, output, format)
    target = request.target
    load_destination = partial(_load_destination, output=output, format=format, check=check)
    with offer_remedies(request, partial(_resolve_plans, load_destination)):
        destination = load_destination(request)
        arguments = _merge_arguments(destination, request)
        update, solution = _solve_locks(destination, arguments, target)
        locked = update.save_locks(solution, check=check)
        request = _to_request(arguments, destination, target)
        # Nothing is fetched only for a note.
        request = replace(request, options=replace(request.options, offline=True))
        notes = list_driver_notes([file.plan for file in locked.locks], request)
        return replace(locked, notes=[*locked.notes, *notes])


def _load_destination(
    request: CommandRequest, output: str | os.PathLike[str], format: str | None, *, check: bool
) -> LockDestination:
    wheel_index = get_default_wheel_index()
    is_conda = is_conda_requested(request.options, request.target)
    destination = LockDestination.from_output_path(
        output, format, is_conda, wheel_index=wheel_index
    )
    if check and not destination.existing_locks:
        raise Refusal(f"there is no lock at {destination.path}", "leave out --check", "stale-lock")
    if overlay_directory := find_recorded_overlay(destination):
        wheel_index = load_overlay(overlay_directory, wheel_index)
        # The existing locks have to be parsed under the rules of the overlay.
        return LockDestination.from_output_path(output, format, is_conda, wheel_index=wheel_index)
    return destination


def _merge_arguments(destination: LockDestination, request: CommandRequest) -> LockArguments:
    return merge_recorded_arguments(
        destination,
        request.requirements,
        request.options,
        requested_machines=request.machine,
        configured_machines=request.configured_machines,
        shared=request.shared,
    )


def _solve_locks(
    destination: LockDestination, arguments: LockArguments, target: Target | None
) -> tuple[LockUpdate, LockSolution]:
    wheel_index = destination.wheel_index
    backend = select_backend(
        arguments.machine_selection.machines,
        arguments.options,
        target,
        wheel_index=wheel_index,
        lock_format=destination.lock_format,
    )
    job = backend.create_lock_job(arguments.requirements)
    update = LockUpdate(destination, arguments, job)
    with Session(job.inputs.options, job.interpreter, wheel_index=wheel_index) as session:
        session.wheel_builder.set_interpreter(job.interpreter, job.machines[0])
        return update, update.solve_locks(session.repository)


def _to_request(
    arguments: LockArguments, destination: LockDestination, target: Target | None
) -> CommandRequest:
    """Return `arguments` as a request for which `pick` selects the backend that `lock` does."""
    options = arguments.options
    if destination.lock_format.has_conda_packages:
        options = replace(options, installer="conda")
    machines = arguments.machine_selection.machines
    return CommandRequest(
        "lock", arguments.requirements, machines, options, target, arguments.is_shared
    )


def _resolve_plans(
    load_destination: Callable[[CommandRequest], LockDestination], request: CommandRequest
) -> list[Plan]:
    destination = load_destination(request)
    arguments = _merge_arguments(destination, request)
    if request.assumes_indexes:
        return pick_for_each_machine(_to_request(arguments, destination, request.target))
    _, solution = _solve_locks(destination, arguments, request.target)
    return [solved.plan for solved in solution.locks]
