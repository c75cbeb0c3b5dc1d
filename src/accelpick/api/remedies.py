"""What the commands that resolve share, to verify their hints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from accelpick.api.backend_selection import select_backend
from accelpick.errors import AccelpickError
from accelpick.installation.context import get_machines_and_target
from accelpick.planning.plan import Plan
from accelpick.remedies.request import CommandRequest, TrialFunction
from accelpick.replay import record_inputs, replay_inputs
from accelpick.wheel_index.default import get_default_wheel_index
lazy from accelpick.index.client import Repository
lazy from accelpick.installation.session import Session
lazy from accelpick.lockfile.job import LockJob
lazy from accelpick.lockfile.preferences import LockPreferences
lazy from accelpick.remedies.newer_driver import describe_newer_driver
lazy from accelpick.remedies.search import find_remedies
lazy from accelpick.remedies.trials import TrialRunner


@contextmanager
def offer_remedies(request: CommandRequest, resolve: TrialFunction) -> Iterator[None]:
    """Add to an error of the block those of its proposals with which `resolve` succeeds.

    The block executes `request`. `resolve` must have the same refusals, and change nothing.
    """
    with record_inputs():
        try:
            yield
        except AccelpickError as error:
            if not error.proposals:
                raise
            with replay_inputs():
                trial = partial(_resolve_changed_request, resolve)
                remedies = find_remedies(error, request, trial, get_default_wheel_index())
            raise error.with_remedies(remedies) from None


def _resolve_changed_request(resolve: TrialFunction, request: CommandRequest) -> Sequence[Plan]:
    if not request.lock_directory:
        return resolve(request)
    request = replace(request, machine=request.configured_machines or request.machine)
    if request.assumes_indexes:
        return pick_for_each_machine(request)
    wheel_index = get_default_wheel_index()
    preferences = LockPreferences({}, request.options, False, {}, wheel_index=wheel_index)
    with open_lock_job(request) as (job, repository):
        solution = job.solve_locks(job.machines, repository, preferences)
    return [solved.plan for solved in solution.locks]


@contextmanager
def open_lock_job(request: CommandRequest) -> Iterator[tuple[LockJob, Repository]]:
    """Yield the job that locks `request` without an existing lock, and its open repository."""
    wheel_index = get_default_wheel_index()
    backend = select_backend(
        request.machine, request.options, request.target, wheel_index=wheel_index
    )
    job = backend.create_lock_job(request.requirements)
    with Session(job.inputs.options, job.interpreter, wheel_index=wheel_index) as session:
        session.wheel_builder.set_interpreter(job.interpreter, job.machines[0])
        yield job, session.repository


def pick_plans(request: CommandRequest) -> list[Plan]:
    """Return the one plan that `pick` has for `request`."""
    backend = select_backend(
        request.machine,
        request.options,
        request.target,
        requirements=request.requirements,
        wheel_index=get_default_wheel_index(),
    )
    return [backend.pick(request.requirements)]


def pick_for_each_machine(request: CommandRequest) -> list[Plan]:
    """Return plans in place of locks, which need the hashes that only a real index has."""
    if request.shared:
        return pick_plans(request)
    machines, _ = get_machines_and_target(
        request.machine, request.target, wheel_index=get_default_wheel_index()
    )
    return [
        plan
        for machine in dict.fromkeys(machines)
        for plan in pick_plans(replace(request, machine=machine))
    ]


def list_driver_notes(plans: Sequence[Plan], request: CommandRequest) -> list[str]:
    """Return what a newer driver gives, for those `plans` of `request` that assume a driver.

    It must be called inside the block of `offer_remedies`.
    """
    plans = [plan for plan in plans if "nvidia_driver" in plan.machine.assumed]
    if not any(rejection.required_driver for plan in plans for rejection in plan.rejected):
        return []
    runner = TrialRunner(pick_plans)
    # A note must not cause a request to a vendor index that the plan does not need.
    options = replace(request.options, assumes_vendor_indexes=not request.options.pypi_only)
    with replay_inputs():
        notes = [
            describe_newer_driver(
                plan, replace(request, options=options, machine=plan.machine.each), runner
            )
            for plan in plans
        ]
    return list(dict.fromkeys(filter(None, notes)))
