"""The `why` command: explaining why a package, its release and its build were selected."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from accelpick.api.project_defaults import (
    apply_project_defaults,
    find_project_venv,
    has_named_inputs,
)
from accelpick.api.remedies import offer_remedies, pick_plans
from accelpick.config.options import Options
from accelpick.config.requirements_file import is_environment_file
from accelpick.environment.target import Target
from accelpick.errors import InputError
from accelpick.installation.context import get_machine_and_target
from accelpick.installation.explanations import PackageExplainer
from accelpick.lockfile.lock_set import load_lock_set
from accelpick.lockfile.store import is_third_party_pylock
from accelpick.machine.arguments import MachineArgument, is_default_machine
from accelpick.machine.model import Machine
from accelpick.planning.explanation import Explanation
from accelpick.planning.plan import Plan
from accelpick.prefixes import get_python_path
from accelpick.redaction import open_redaction_scope
from accelpick.remedies.request import CommandRequest
from accelpick.wheel_index.default import get_default_wheel_index


@open_redaction_scope()
def why(
    name: str,
    requirements: Sequence[str] = (),
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    lock: str | os.PathLike[str] | None = None,
    project: bool = False,
) -> Explanation:
    """Explain the package `name` in the solution of `requirements`, a `lock` or the `project`.

    With none of those, it is explained in the environment of `target`, or else in the project.
    """
    _require_package_name(name)
    options = options or Options()
    request = CommandRequest("why", requirements, machine, options, target)
    is_named = has_named_inputs(request)
    if sum([is_named, lock is not None, project]) > 1:
        raise InputError("give only one of requirements, --lock and --project")
    lock_path = None if lock is None else Path(lock).expanduser()
    if lock_path and is_third_party_pylock(lock_path):
        request = replace(request, options=replace(options, requirement_files=[str(lock_path)]))
    elif not any((is_named, project, options.extras)):
        if venv := None if lock_path else find_project_venv(request):
            if not get_python_path(venv).exists():
                return _explain_request(name, apply_project_defaults(request))
            target = Target(venv=os.path.relpath(venv))
        merged_machine, environment = get_machine_and_target(
            machine, target, wheel_index=get_default_wheel_index()
        )
        explainer = PackageExplainer(name, options, environment)
        if lock_path:
            return _explain_lock(explainer, lock_path, merged_machine, is_default_machine(machine))
        if not (environment.unavailable_error or environment.new_venv_directory):
            return explainer.explain_installed(merged_machine)
        if target and target != Target():
            raise environment.unavailable_error or InputError(f"{target.venv} is no environment")
    return _explain_request(name, apply_project_defaults(request))


def _explain_request(name: str, request: CommandRequest) -> Explanation:
    options = request.options
    if not has_named_inputs(request):
        hint = "name the requirements after the package, or an environment with --venv"
        raise InputError(f"there is no project here to look for {name} in", hint)
    if options.installer == "conda" or any(map(is_environment_file, options.requirement_files)):
        raise _create_conda_error()
    with offer_remedies(request, partial(_resolve_plans, name)):
        return _resolve_and_explain(name, request)


def _resolve_and_explain(name: str, request: CommandRequest) -> Explanation:
    machine, environment = get_machine_and_target(
        request.machine, request.target, wheel_index=get_default_wheel_index()
    )
    explainer = PackageExplainer(name, request.options, environment)
    return explainer.explain_request(request.requirements, machine, request.target)


def _resolve_plans(name: str, request: CommandRequest) -> list[Plan]:
    """Return the plan of `request`, unless `why` fails for it."""
    if not request.assumes_indexes:
        _resolve_and_explain(name, request)
    return pick_plans(request)


def _require_package_name(name: str) -> None:
    try:
        canonicalize_name(name, validate=True)
    except InvalidName:
        hint = "give the bare name first, and any requirements after it"
        raise InputError(f"{name!r} is not the name of a package", hint) from None


def _create_conda_error() -> InputError:
    hint = "`accelpick pick --explain` lists the conda builds that were rejected"
    return InputError("why does not explain a conda request or lock", hint)


def _explain_lock(
    explainer: PackageExplainer, path: Path, machine: Machine, is_host: bool
) -> Explanation:
    """Explain the lock at `path`, or the one in that directory that `machine` would install."""
    lock_set = load_lock_set(path, wheel_index=get_default_wheel_index())
    if any(lock.conda_records for lock in lock_set.locks.values()):
        raise _create_conda_error()
    name = next(iter(lock_set.locks))
    if len(lock_set.locks) > 1 or not is_host:
        name = lock_set.select_lock(machine, explainer.options.backends).name
    return explainer.explain_lock(lock_set.locks[name], Path(name))
