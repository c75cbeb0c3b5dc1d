"""Installing the selected lock in one transaction.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from accelpick.conda.programs import register_environment
from accelpick.conda.transaction import describe_conda_change
from accelpick.installation.loader_files import has_loader_hooks, install_loader_hooks
from accelpick.prefixes import (
    find_site_directories,
    get_python_path,
    get_venv_command,
    is_missing_or_empty,
)
from accelpick.scripts.runtime.broken_packages import (
    PackageGuard,
    require_no_conda_package_replaced,
)
from accelpick.scripts.runtime.conda_channels import require_channels_allowed
from accelpick.scripts.runtime.conda_install import install_conda_packages, plan_conda_lines
from accelpick.scripts.runtime.console import print_message, run_command
from accelpick.scripts.runtime.interpreter_selection import Selection
from accelpick.scripts.runtime.model import GuardRules
from accelpick.scripts.runtime.pip_install import (
    STAMP_FILENAME,
    PipPlan,
    install_pip_packages,
    plan_pip_changes,
    require_lock_not_shadowed,
)
from accelpick.scripts.runtime.target_pip import find_pip_wheel, install_pip
from accelpick.transactions.recovery import Change
from accelpick.transactions.transaction import LockedEnvironment, Transaction, lock_and_recover


@dataclass(frozen=True)
class LockInstaller:
    """Installs the lock of `selection` into `prefix`. Its paths start at `script_directory`."""

    selection: Selection
    guard_rules: GuardRules
    prefix: Path
    script_directory: Path
    temporary_directory: Path
    preserve_gpu_build: bool

    def install_lock(self) -> None:
        lock, prefix = self.selection.lock, self.prefix
        require_lock_not_shadowed(lock, prefix)
        if not (self._plan_conda_lines() or plan_pip_changes(lock, prefix)):
            print_message("Nothing to change.")
            has_hooks = has_loader_hooks(lock.loader_hooks, find_site_directories(prefix))
            if has_hooks and not lock.activation_variables:
                return  # The environment may be read-only.
        with lock_and_recover(prefix) as locked_environment:
            is_new = is_missing_or_empty(prefix)
            self._install_under_lock(locked_environment)
        if is_new and lock.is_conda:
            register_environment(prefix)

    def _plan_conda_lines(self) -> list[str]:
        lock = self.selection.lock
        return plan_conda_lines(lock, self.prefix, preserve_gpu_build=self.preserve_gpu_build)

    def _find_pip_wheel(self) -> str:
        return find_pip_wheel(self.prefix, self.selection, self.temporary_directory)

    def _install_under_lock(self, locked_environment: LockedEnvironment) -> None:
        lock, prefix = self.selection.lock, self.prefix
        conda_lines = self._plan_conda_lines()
        require_channels_allowed(conda_lines, prefix)
        pip_plan = plan_pip_changes(lock, prefix)
        has_python = get_python_path(prefix).exists()
        guard = None
        if has_python and (conda_lines or pip_plan):
            guard = PackageGuard(lock, self.guard_rules, prefix, self._find_pip_wheel())
            guard.check_plan(pip_plan.conflicting_names if pip_plan else ())
        if not (has_python or lock.is_conda):
            self._create_venv(locked_environment.lock_descriptor)
        versions = describe_conda_change(conda_lines)
        if pip_plan:
            versions.update(pip_plan.versions)
        with locked_environment.open_transaction(Change(versions)) as transaction:
            if lock.is_conda:
                install_conda_packages(lock, conda_lines, transaction)
            if conda_lines:  # conda may have replaced some of pip's packages.
                pip_plan = plan_pip_changes(lock, prefix)
            self._install_pip_section(pip_plan, transaction)
            if guard and (conda_lines or not lock.versions.keys() >= set(lock.pip_package_names)):
                guard.check_result()

    def _create_venv(self, lock_descriptor: int) -> None:
        print_message(f"Creating {self.prefix}")
        # The stamp lets the next run use the directory if this run is interrupted.
        (self.prefix / STAMP_FILENAME).touch()
        command = get_venv_command(self.selection.python, self.selection.lock.python, self.prefix)
        run_command(command, f"creating {self.prefix}", lock_descriptor=lock_descriptor)

    def _install_pip_section(self, pip_plan: PipPlan | None, transaction: Transaction) -> None:
        lock, prefix = self.selection.lock, self.prefix
        if pip_plan:
            require_no_conda_package_replaced(lock, self.guard_rules, prefix)
            if pip_wheel := self._find_pip_wheel():
                install_pip(transaction, pip_wheel)
            install_pip_packages(
                lock, pip_plan, transaction, self.script_directory, self.temporary_directory
            )
        install_loader_hooks(
            lock.loader_hooks,
            find_site_directories(prefix),
            before_write=transaction.rollback_point.save_files,
        )
