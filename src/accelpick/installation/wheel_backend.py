"""The backend that installs wheels with pip or uv."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from accelpick.config.options import Options
from accelpick.environment.target import Interpreter, Target
from accelpick.installation.context import (
    collect_request_inputs,
    describe_interpreter_mismatch,
    get_machine_and_target,
    get_machines_and_target,
    get_target_distributions,
    require_installable,
)
from accelpick.machine.arguments import MachineArgument
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.installation.applied_plans import is_plan_applied
lazy from accelpick.installation.backend import DownloadCallback
lazy from accelpick.installation.built_wheel_checker import BuiltWheelChecker
lazy from accelpick.installation.downloaded_scans import has_unplanned_binary_requirements
lazy from accelpick.installation.installers import create_installer
lazy from accelpick.installation.interpreter_selection import get_machine_and_target_for_locks
lazy from accelpick.installation.interrupted_changes import (
    end_interrupted_change,
    get_transaction_root,
)
lazy from accelpick.installation.lock_scans import LockScanChecker
lazy from accelpick.installation.replaced_builds import iter_replaced_gpu_builds
lazy from accelpick.installation.requirement_plan import RequirementPlanner
lazy from accelpick.installation.toolchain import require_toolchain
lazy from accelpick.installation.transaction import apply_plan
lazy from accelpick.installation.wheel_plan import (
    WheelPlan,
    plan_lock_entries,
    plan_requirements,
    resolve_wheel_plan,
)
lazy from accelpick.lockfile.job import LockJob
lazy from accelpick.lockfile.lock_set import LockSet
lazy from accelpick.lockfile.request import record_request
lazy from accelpick.lockfile.solution_cache import reuse_or_solve_wheel_locks
lazy from accelpick.lockfile.wheel_locks import solve_wheel_locks

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.transactions.transaction import Transaction


# These resolve lazy imports while the probe runs. Each takes about as long as the probe.
def _import_planner() -> object:
    return RequirementPlanner


def _import_install_planner() -> object:
    return plan_requirements


def _import_lock_solver() -> object:
    return LockJob, reuse_or_solve_wheel_locks


@value_class(eq=False)
class WheelBackend:
    """The implementation of `Backend` for wheels."""

    machine_argument: MachineArgument
    options: Options
    target: Target | None
    # Refuses a plan that conflicts with installed packages that another backend manages.
    require_no_conflict: Callable[[Plan, Mapping[str, InstalledDistribution]], None]
    _: KW_ONLY
    wheel_index: WheelIndex
    transaction: Transaction | None = None  # That of another backend, which this one joins.

    def pick(self, requirements: Sequence[str]) -> Plan:
        return self._create_planner(requirements, _import_planner).pick_builds()

    def create_lock_job(self, requirements: Sequence[str]) -> LockJob:
        machines, environment = get_machines_and_target(
            self.machine_argument,
            self.target,
            wheel_index=self.wheel_index,
            while_probing=_import_lock_solver,
        )
        inputs = collect_request_inputs(requirements, self.options, environment, machines[0])
        return LockJob(
            machines=machines,
            interpreter=environment.interpreter,
            inputs=inputs,
            installer_name=inputs.options.installer or "pip",
            # Unlike `partial`, this imports the resolver only if it is called.
            solve_locks=lambda *arguments: solve_wheel_locks(inputs, *arguments),
            reuse_or_solve_locks=partial(reuse_or_solve_wheel_locks, inputs),
            record_request=partial(
                record_request, requirements, self.options, inputs, wheel_index=self.wheel_index
            ),
        )

    def resolve(
        self, requirements: Sequence[str], *, dry_run: bool
    ) -> AbstractContextManager[WheelPlan]:
        planner = self._create_planner(requirements, _import_install_planner)
        if not dry_run:
            require_installable(planner.machine, planner.environment)
        end_interrupted_change(planner.environment, dry_run=dry_run)
        return plan_requirements(planner, dry_run=dry_run)

    def plan_from_lock(
        self, lock_set: LockSet, *, exact: bool, dry_run: bool
    ) -> AbstractContextManager[WheelPlan]:
        machine, environment = get_machine_and_target_for_locks(
            lock_set.locks.values(), self.machine_argument, self.target, self.wheel_index
        )
        selected = lock_set.select_lock(machine, self.options.backends)
        if not dry_run:
            require_installable(machine, environment)
        end_interrupted_change(environment, dry_run=dry_run)
        installed = get_target_distributions(machine, environment)
        replaced_builds = iter_replaced_gpu_builds(
            selected.lock, installed, machine, self.wheel_index
        )
        selected.require_gpu_builds_preserved(replaced_builds, machine, self.options.backends)
        return plan_lock_entries(
            selected, machine, self.options, environment, installed, exact=exact, dry_run=dry_run
        )

    def run_guards(self, backend_plan: WheelPlan) -> None:
        plan, environment = backend_plan.plan, backend_plan.environment
        if backend_plan.installed:
            self.require_no_conflict(plan, backend_plan.installed)
        # `download` checks the toolchain of a real install. A dry run can check it only if the
        # plan is for this host, since the compilers of a described machine cannot be run.
        if backend_plan.is_dry_run and not backend_plan.lock:
            uses_host_nvcc = plan.machine.origins.get("cuda_toolkit") == "nvcc"
            if uses_host_nvcc and not describe_interpreter_mismatch(plan.machine, environment):
                require_toolchain(plan, environment.interpreter)

    def download(
        self, backend_plan: WheelPlan, on_download: DownloadCallback | None
    ) -> Sequence[Path]:
        plan, session = backend_plan.plan, backend_plan.session
        if session.repository.unpacked_wheels:
            filenames = [p.file.filename for p in plan.changes if p.file and not p.needs_scan]
            root = get_transaction_root(backend_plan.environment)
            session.repository.unpacked_wheels.mark_link_only(filenames, root)
        return session.wheel_builder.prepare_wheels(plan, on_download)

    def refresh_plan(self, backend_plan: WheelPlan) -> WheelPlan | None:
        planner, session = backend_plan.planner, backend_plan.session
        plan = backend_plan.plan
        if not planner:
            assert backend_plan.lock
            checker = LockScanChecker(
                plan,
                backend_plan.lock,
                backend_plan.forced_backends,
                backend_plan.installed,
                session.repository,
            )
            if checked_plan := checker.scan_downloaded_wheels():
                return replace(backend_plan, plan=checked_plan)
        else:
            has_new_scan = has_unplanned_binary_requirements(plan, session.repository)
            if has_new_scan or session.wheel_builder.has_unplanned_requirements(plan):
                return resolve_wheel_plan(planner, session, dry_run=False)
        if backend_plan.has_built_scans or not any(item.needs_build for item in plan.changes):
            return None
        built_checker = BuiltWheelChecker(backend_plan)
        if planner and built_checker.record_missing_requirements():
            return resolve_wheel_plan(planner, session, dry_run=False)
        if checked_plan := built_checker.check_wheels():
            return replace(backend_plan, plan=checked_plan, has_built_scans=True)
        return None

    def apply(self, backend_plan: WheelPlan, files: Sequence[Path]) -> Interpreter:
        environment = backend_plan.environment
        if not self.transaction and is_plan_applied(backend_plan.plan, environment):
            return environment.interpreter
        installer = create_installer(backend_plan.installer_name, environment.interpreter)
        unpacked_wheels = backend_plan.session.repository.unpacked_wheels
        return apply_plan(
            backend_plan.plan, files, environment, installer, unpacked_wheels, self.transaction
        )

    def _create_planner(
        self, requirements: Sequence[str], while_probing: Callable[[], object]
    ) -> RequirementPlanner:
        machine, environment = get_machine_and_target(
            self.machine_argument,
            self.target,
            wheel_index=self.wheel_index,
            while_probing=while_probing,
        )
        inputs = collect_request_inputs(requirements, self.options, environment, machine)
        return RequirementPlanner(inputs, machine, environment, self.target)
