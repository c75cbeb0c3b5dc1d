"""The `pick` command: selecting builds without installing them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accelpick.api.project_defaults import apply_project_defaults
from accelpick.api.remedies import list_driver_notes, offer_remedies, pick_plans
from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.machine.arguments import MachineArgument
from accelpick.planning.plan import Plan
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest


@open_redaction_scope()
def pick(
    requirements: Sequence[str],
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
) -> Plan:
    """Return the builds of `requirements` that run on `machine`, regardless of what is installed.

    Projects that are in the wheel index need no network access. If `target` inherits packages, the
    plan accounts for those, as that of `install` does.
    """
    request = CommandRequest("pick", requirements, machine, options or Options(), target)
    request = apply_project_defaults(request)
    with offer_remedies(request, pick_plans):
        (plan,) = pick_plans(request)
        return replace(plan, notes=[*list_driver_notes([plan], request), *plan.notes])
