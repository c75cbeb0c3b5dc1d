"""Changing the conda packages of an environment, in a transaction."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from accelpick.conda import pip_conflicts, programs
from accelpick.conda.context import CondaContext
from accelpick.conda.transaction import apply_conda_transaction, describe_conda_change
from accelpick.environment.conda_environment import read_installed_records
from accelpick.environment.target import Interpreter, TargetEnvironment
from accelpick.errors import InstallerError
from accelpick.installation import installers
from accelpick.models.conda_record import CondaRecord
from accelpick.prefixes import get_python_path, is_conda_prefix
from accelpick.progress import report_activity
from accelpick.redaction import strip_credentials
from accelpick.transactions.recovery import Change
from accelpick.transactions.transaction import Transaction, lock_and_recover
from accelpick.wheel_index.conda_rules import get_provided_pypi_versions

log = logging.getLogger("accelpick")


@contextmanager
def apply_conda_changes(
    context: CondaContext,
    new_records: Sequence[CondaRecord],
    removed_names: Sequence[str],
    activation_variables: Mapping[str, str],
    pip_change: Change,
    *,
    offline: bool,
) -> Iterator[tuple[TargetEnvironment, Transaction]]:
    """Install `new_records` and remove `removed_names`. Yield the environment, for wheels.

    The block makes `pip_change` in the same transaction, which is reverted if the block fails.
    """
    wheel_index = context.wheel_index
    program = programs.require_conda_program()
    prefix = context.conda_prefix.require_writable()
    env = _get_program_variables(new_records, offline=offline)
    replaced_pip_names = []
    if new_records or removed_names:
        replaced_pip_names = pip_conflicts.list_conflicting_pip_packages(
            context.installed_distributions,
            get_provided_pypi_versions(new_records, wheel_index=wheel_index),
            wheel_index,
        )
    lines = [record.explicit_line for record in new_records]
    change = Change({**describe_conda_change(lines, removed_names), **pip_change.versions})

    def run_program(command: list[str], activity: str) -> None:
        with report_activity(activity.capitalize()):
            installers.run_subprocess(command, activity, env=env, lock_descriptor=lock_descriptor)

    with lock_and_recover(prefix) as locked_environment:
        lock_descriptor = locked_environment.lock_descriptor
        if read_installed_records(prefix) != context.installed_records:
            message = f"another install has changed {prefix} since this one began"
            raise InstallerError(message, "run the command again")
        is_new = not is_conda_prefix(prefix)
        if is_new:
            log.info("Creating %s", prefix)
        with locked_environment.open_transaction(change) as transaction:
            rollback_point = transaction.rollback_point
            if new_records or removed_names:
                apply_conda_transaction(
                    program,
                    rollback_point,
                    lines,
                    run_program,
                    removed_names,
                    replaced_pip_names,
                    env=env,
                )
            programs.set_activation_variables(rollback_point, activation_variables)
            interpreter = Interpreter(str(get_python_path(prefix)), wheel_index=wheel_index)
            yield TargetEnvironment(interpreter, prefix), transaction
        if is_new:
            programs.register_environment(prefix)


def _get_program_variables(records: Sequence[CondaRecord], *, offline: bool) -> dict[str, str]:
    """Return the environment variables under which the conda program installs `records`."""
    env = dict(os.environ)
    if offline:
        env |= {"CONDA_OFFLINE": "true", "MAMBA_OFFLINE": "true"}
    # micromamba takes a password from its channels, not from an explicit file.
    authenticated_channels = {
        record.url.rsplit("/", 2)[0]
        for record in records
        if record.url != strip_credentials(record.url)
    }
    if authenticated_channels:
        env["CONDA_CHANNELS"] = ",".join(sorted(authenticated_channels))
    return env
