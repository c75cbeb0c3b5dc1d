"""Recognizing a plan that changes nothing, without loading the code of a transaction."""

from __future__ import annotations

from accelpick.environment.new_venv import INCOMPLETE_MARKER
from accelpick.environment.target import TargetEnvironment
from accelpick.installation.interrupted_changes import get_transaction_root
from accelpick.installation.loader_hook_factory import create_plan_hooks
from accelpick.planning.plan import Plan
lazy from accelpick.installation.loader_files import has_loader_hooks


def is_plan_applied(plan: Plan, environment: TargetEnvironment) -> bool:
    """Return True if `environment` is complete, and has the packages and loader hooks of `plan`."""
    if environment.new_venv_directory or plan.changes or plan.remove:
        return False
    if (get_transaction_root(environment) / INCOMPLETE_MARKER).exists():
        return False
    interpreter = environment.interpreter
    hooks = create_plan_hooks(plan, interpreter.wheel_index)
    return not hooks or has_loader_hooks(
        hooks, environment.site_directories, interpreter.get_inherited_directories()
    )
