"""Finding the transaction of an environment that is still running, or that was killed."""

from __future__ import annotations

from pathlib import Path

from accelpick.environment.target import Target, TargetEnvironment, find_target_root
from accelpick.errors import Refusal
from accelpick.prefixes import has_transaction_files
lazy from accelpick.transactions.transaction import has_pending_change, recover_environment


def get_transaction_root(environment: TargetEnvironment) -> Path:
    """Return the root of a venv or a conda environment, or else the first site directory."""
    if environment.new_venv_directory:
        return environment.new_venv_directory
    if environment.interpreter.python_info["is_venv"]:
        # The executable may be a shim outside the venv.
        return Path(environment.interpreter.python_info["prefix"])
    return environment.interpreter.conda_prefix or Path(environment.site_directories[0])


def find_interrupted_root(target: Target | None) -> Path | None:
    """Return the root of `target` if it has a pending change, without running its Python.

    That Python may be absent or broken until the change is ended. A system Python is not found.
    """
    root = find_target_root(target or Target())
    return root if root and has_transaction_files(root) and has_pending_change(root) else None


def end_interrupted_change(environment: TargetEnvironment, *, dry_run: bool) -> None:
    """Call `end_change_in_root` for `environment`, if there is one."""
    if not environment.unavailable_error:
        end_change_in_root(get_transaction_root(environment), dry_run=dry_run)


def end_change_in_root(root: Path, *, dry_run: bool) -> None:
    """Bring the environment at `root` to a state from which a plan can be made.

    A dry run changes nothing, so it raises a `Refusal` instead.
    """
    if not has_transaction_files(root):  # This keeps the imports lazy.
        return
    if not dry_run:
        recover_environment(root)
    elif has_pending_change(root):
        raise Refusal(
            f"an install into {root} is running or was interrupted, so its packages are unknown",
            "wait for it, or revert it with `accelpick doctor --fix`, or leave out --dry-run",
            "interrupted-install",
        )
