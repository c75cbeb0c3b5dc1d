"""Opening the session of a wheel installation, and creating its plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from accelpick.config.options import Options
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.environment.target import TargetEnvironment
from accelpick.installation.backend import BackendPlan
from accelpick.installation.context import get_target_distributions
from accelpick.installation.install_policy import apply_install_policy
from accelpick.installation.requirement_plan import RequirementPlanner
from accelpick.installation.session import Session
from accelpick.installation.system_libraries import add_system_library_notes
from accelpick.machine.model import Machine
from accelpick.value_classes import value_class
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.installation.installers import create_installer
lazy from accelpick.installation.lock_plan import LockPlanner, get_lock_options
lazy from accelpick.installation.lock_policy import LockPolicy
lazy from accelpick.installation.lock_scans import LockScanChecker
lazy from accelpick.lockfile.compatibility import filter_supported_gpus
lazy from accelpick.lockfile.cpu_overrides import apply_cpu_overrides
lazy from accelpick.lockfile.lock_set import SelectedLock


@value_class(eq=False, kw_only=True)
class WheelPlan(BackendPlan):
    """A plan for `environment`, which has the packages `installed`."""

    session: Session
    environment: TargetEnvironment
    installed: Mapping[str, InstalledDistribution]
    installer_name: str | None
    planner: RequirementPlanner | None = None  # Set if the plan can be resolved again.
    has_built_scans: bool = False  # Whether `plan` includes the scans of its built wheels.


@contextmanager
def plan_requirements(planner: RequirementPlanner, *, dry_run: bool) -> Iterator[WheelPlan]:
    """Yield the plan of `planner`, while the session that holds its files is open."""
    environment = planner.environment
    inputs = apply_install_policy(planner.inputs, planner.machine, environment)
    planner = replace(planner, inputs=inputs)
    options = inputs.options
    if dry_run:
        session = Session(options, environment.interpreter, wheel_index=planner.wheel_index)
    else:
        create_installer(options.installer, environment.interpreter)  # Fails early if missing.
        session = Session(
            options,
            environment.interpreter,
            planner.machine,
            target_site_directories=environment.get_package_directories(),
            wheel_index=planner.wheel_index,
        )
    with session:
        yield resolve_wheel_plan(planner, session, dry_run=dry_run)


def resolve_wheel_plan(
    planner: RequirementPlanner, session: Session, *, dry_run: bool
) -> WheelPlan:
    """Resolve the requirements of `planner` against the packages that are installed."""
    installed = get_target_distributions(planner.machine, planner.environment)
    plan, environment = planner.plan_changes(session, installed)
    options = planner.inputs.options
    return WheelPlan(
        plan=plan,
        python_executable=environment.python_executable,
        is_dry_run=dry_run,
        forced_backends=options.backends,
        project_names=[package.name for package in plan.packages or ()],
        cpu_projects=[
            pick.name
            for pick in plan.picks
            if pick.backend == "cpu"
            and session.wheel_index.get_project_role(pick.name) == "framework"
        ],
        session=session,
        environment=environment,
        installed=installed,
        installer_name=options.installer,
        planner=planner,
    )


@contextmanager
def plan_lock_entries(
    selected: SelectedLock,
    machine: Machine,
    options: Options,
    environment: TargetEnvironment,
    installed: Mapping[str, InstalledDistribution],
    *,
    exact: bool,
    dry_run: bool,
) -> Iterator[WheelPlan]:
    """Yield the plan for the wheels and source distributions of `selected`, over `installed`."""
    supported_machine = filter_supported_gpus(selected.lock.machine_requirements, machine)
    lock = apply_cpu_overrides(selected.lock, options.backends, supported_machine)
    lock_options = get_lock_options(lock, Path(selected.name), options, environment)
    policy = LockPolicy(options, machine, environment)
    policy.require_allowed_lock(lock)
    create_installer(lock_options.installer, environment.interpreter)  # Fails early if missing.
    with Session(
        lock_options,
        environment.interpreter,
        None if dry_run else machine,
        lock=lock,
        target_site_directories=environment.get_package_directories(),
        wheel_index=environment.interpreter.wheel_index,
    ) as session:
        installed_environment = InstalledEnvironment(
            installed, machine, wheel_index=session.wheel_index
        )
        planner = LockPlanner(
            lock, machine, installed_environment, session.repository, lock_options
        )
        plan = planner.build_plan(environment, selected.compatibility, exact=exact)
        policy.require_allowed_plan(plan, lock, session.repository)
        plan = replace(session.add_download_sizes(plan), lock=selected.name)
        checker = LockScanChecker(plan, lock, options.backends, installed, session.repository)
        plan = checker.apply_known_scans()
        if not lock.conda_records:  # Otherwise the notes also depend on conda's packages.
            python = environment.interpreter.executable
            plan = add_system_library_notes(plan, python, wheel_index=session.wheel_index)
        yield WheelPlan(
            plan=plan,
            python_executable=environment.python_executable,
            is_dry_run=dry_run,
            lock=lock,
            forced_backends=options.backends,
            project_names=[package.name for package in plan.packages or ()],
            session=session,
            environment=environment,
            installed=installed,
            installer_name=lock_options.installer,
        )
