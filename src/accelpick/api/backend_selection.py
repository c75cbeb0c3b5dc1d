"""Selecting the backend of a command: wheels or conda."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelpick.config.options import Options
from accelpick.config.requirements_file import is_environment_file
from accelpick.environment.target import Target, locate_environment
from accelpick.installation.context import collect_request_inputs
from accelpick.installation.interrupted_changes import end_change_in_root, find_interrupted_root
from accelpick.installation.wheel_backend import WheelBackend
from accelpick.machine.arguments import MachineArgument
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.conda.backend import CondaBackend
lazy from accelpick.conda.context import should_delegate_to_conda
lazy from accelpick.conda.pip_conflicts import require_no_conda_conflict
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.installation.backend import Backend
lazy from accelpick.installation.configured_target import select_install_target
lazy from accelpick.lockfile.formats.base import LockFormat
lazy from accelpick.lockfile.lock_set import LockSet
lazy from accelpick.planning.plan import Plan


def select_backend(
    machine: MachineArgument,
    options: Options,
    target: Target | None,
    *,
    wheel_index: WheelIndex,
    requirements: Sequence[str] | None = None,
    lock_set: LockSet | None = None,
    lock_format: LockFormat | None = None,
    is_install: bool = False,
    dry_run: bool = False,
) -> Backend[Any]:
    """Return the backend for a command, which passes at most one of the optional arguments.

    The `lock_set` to install, or the `lock_format` to write, decides alone. Otherwise conda is used
    if it is requested, or if it has installed the family of one of `requirements` in the target.
    For `lock_set` and with `is_install`, the settings of pip or uv may select the environment,
    and an interrupted change is ended before the environment is read, or refused with `dry_run`.
    """
    upgrades_installed = options.sources.install.upgrade_installed
    if upgrades_installed:
        uses_conda = False
    elif lock_set:
        uses_conda = any(lock.conda_records for lock in lock_set.locks.values())
    elif lock_format:
        uses_conda = lock_format.has_conda_packages
    else:
        uses_conda = is_conda_requested(options, target)
    if uses_conda:
        return CondaBackend(machine, options, target, wheel_index=wheel_index)
    if (is_install or lock_set) and (root := find_interrupted_root(target)):
        end_change_in_root(root, dry_run=dry_run)
    if (requirements is not None and not upgrades_installed) and (
        prefix := _find_managing_prefix(requirements, options, target, wheel_index)
    ):
        return CondaBackend(machine, options, Target(prefix=str(prefix)), wheel_index=wheel_index)

    if is_install or lock_set:
        target = select_install_target(target, options, wheel_index)

    # Passing the guard itself would import `accelpick.conda` at once.
    def require_no_conflict(plan: Plan, installed: Mapping[str, InstalledDistribution]) -> None:
        require_no_conda_conflict(plan, installed, wheel_index=wheel_index)

    return WheelBackend(machine, options, target, require_no_conflict, wheel_index=wheel_index)


def is_conda_requested(options: Options, target: Target | None) -> bool:
    """Return True for an environment.yml, for --installer conda, and by default for -n and -p."""
    if any(map(is_environment_file, options.requirement_files)):
        return True
    if options.installer:
        return options.installer == "conda"
    return bool(target and (target.prefix or target.name))


def _find_managing_prefix(
    requirements: Sequence[str], options: Options, target: Target | None, wheel_index: WheelIndex
) -> Path | None:
    """Return the conda prefix of `target`, if conda has installed a requested family there."""
    if options.installer or (target and target.venv):
        return None
    environment = locate_environment(target or Target(), wheel_index=wheel_index)
    prefix = None if environment.unavailable_error else environment.interpreter.conda_prefix
    if not prefix:
        return None
    inputs = collect_request_inputs(requirements, options, environment)
    return (
        prefix if should_delegate_to_conda(inputs, environment, wheel_index=wheel_index) else None
    )
