"""Installing the conda packages of a lock.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from accelpick import guards
from accelpick.conda import programs
from accelpick.conda.match_specs import iter_broken_dependents
from accelpick.conda.transaction import apply_conda_transaction
from accelpick.environment.conda_prefix import read_conda_meta_by_name, require_not_frozen
from accelpick.errors import Refusal
from accelpick.scripts.runtime.broken_packages import BROKEN_PACKAGES_HINT
from accelpick.scripts.runtime.console import print_message, run_command
from accelpick.scripts.runtime.login_node import require_conda_gpu_build_preserved
from accelpick.scripts.runtime.model import ScriptLock
from accelpick.transactions.transaction import Transaction


def plan_conda_lines(lock: ScriptLock, prefix: Path, *, preserve_gpu_build: bool) -> list[str]:
    """Return the conda lines of `lock` that `prefix` lacks, unless a guard refuses them.

    With `preserve_gpu_build`, raise Refusal instead of replacing an installed GPU build.
    """
    if not lock.is_conda:
        return []
    require_not_frozen(prefix)
    installed = read_conda_meta_by_name(prefix)
    missing_lines = programs.list_uninstalled_lines(installed, lock.conda_lines)
    full_version = installed["python"].version if "python" in installed else ""
    minor_version = ".".join(full_version.split(".")[:2])
    if minor_version and minor_version != lock.python.rstrip("t"):
        message = f"{prefix} has Python {minor_version}, not {lock.python}"
        raise Refusal(message, "name another --venv")
    if preserve_gpu_build:
        changed_names = [programs.parse_package_name(line) for line in missing_lines]
        require_conda_gpu_build_preserved(lock, prefix, installed, changed_names)
    locked_names = set(map(programs.parse_package_name, lock.conda_lines))
    unlocked_specs = {
        name: [*entry.depends, *entry.constrains]
        for name, entry in installed.items()
        if name not in locked_names
    }
    dist_names = map(programs.parse_dist_name, missing_lines)
    broken_names = iter_broken_dependents(dist_names, unlocked_specs)
    guards.require_no_broken_packages(broken_names, BROKEN_PACKAGES_HINT)
    return missing_lines


def install_conda_packages(
    lock: ScriptLock, missing_lines: Sequence[str], transaction: Transaction
) -> None:
    """Install `missing_lines`, and set the activation variables of `lock`."""
    if missing_lines:
        print_message(f"Installing {len(missing_lines)} conda packages")
        apply_conda_transaction(
            programs.require_conda_program(),
            transaction.rollback_point,
            [os.path.expandvars(line) for line in missing_lines],
            partial(run_command, lock_descriptor=transaction.lock_descriptor),
            env=os.environ,
        )
    programs.set_activation_variables(transaction.rollback_point, lock.activation_variables)
