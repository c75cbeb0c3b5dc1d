"""The note that says what a newer driver than the assumed one would give."""

from __future__ import annotations

from accelpick.errors import AccelpickError
from accelpick.machine.drivers import parse_driver_version
from accelpick.planning.plan import Plan
from accelpick.remedies.changes import apply_changes
from accelpick.remedies.descriptions import format_pick
from accelpick.remedies.request import CommandRequest
from accelpick.remedies.trials import TrialRunner
from accelpick.remedy import Change, ChangeKind
from accelpick.wording import format_truncated_list


def describe_newer_driver(plan: Plan, request: CommandRequest, runner: TrialRunner) -> str | None:
    """Return a note if `request`, whose result is `plan`, gets other builds with a newer driver."""
    required_drivers: dict[str, str] = {}
    for rejection in plan.rejected:  # The best build of each package is first.
        if rejection.required_driver:
            required_drivers.setdefault(rejection.name, rejection.required_driver)
    if not required_drivers or runner.is_exhausted:
        return None
    driver = max(required_drivers.values(), key=parse_driver_version)
    try:
        plans = runner.run_trial(apply_changes(request, [Change(ChangeKind.DRIVER, driver)]))
    except AccelpickError:
        return None
    current_builds = set(map(format_pick, plan.picks))
    builds = [
        format_pick(pick)
        for pick in plans[0].picks
        if pick.name in required_drivers and format_pick(pick) not in current_builds
    ]
    if not builds:
        return None
    return (
        f"--driver {driver} gives {format_truncated_list(builds)}; "
        f"the driver is unknown, so {plan.machine.nvidia_driver} is assumed"
    )
