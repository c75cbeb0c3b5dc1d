"""The backend that installs conda packages, and then the wheels of the pip section."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from pathlib import Path

from accelpick import guards
from accelpick.conda import pip_conflicts, programs
from accelpick.conda.commands import get_conda_command_name
from accelpick.conda.context import CondaContext, create_conda_context, require_conda_extra
from accelpick.conda.package_compatibility import get_locked_compatibility
from accelpick.conda.packages import to_plan_packages
from accelpick.conda.pip_dependencies import add_conda_pins, simulate_conda_install
from accelpick.conda.python_version import get_python_versions, with_conda_python
from accelpick.config.options import Options
from accelpick.environment.target import Interpreter, Target, TargetEnvironment
from accelpick.installation.backend import BackendPlan, DownloadCallback
from accelpick.installation.execution import execute_plan
from accelpick.installation.interrupted_changes import end_change_in_root
from accelpick.installation.requirement_plan import RequirementPlanner
from accelpick.installation.system_libraries import add_system_library_notes
from accelpick.installation.wheel_backend import WheelBackend
from accelpick.installation.wheel_plan import WheelPlan, plan_lock_entries, plan_requirements
from accelpick.machine.arguments import MachineArgument
from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class
from accelpick.wheel_index.conda_rules import find_toolkit_package, get_conda_family_lead
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.conda import lock_plan, requirement_plan
lazy from accelpick.conda.installation import apply_conda_changes
lazy from accelpick.conda.lock_builder import solve_conda_locks
lazy from accelpick.conda.lock_policy import require_lock_allowed
lazy from accelpick.conda.match_specs import iter_broken_dependents
lazy from accelpick.conda.requirements import partition_requirement_arguments
lazy from accelpick.index.client import Repository
lazy from accelpick.installation.transaction import describe_change
lazy from accelpick.lockfile.job import LockJob, LockSolution, SolvedLock
lazy from accelpick.lockfile.lock_set import LockSet, SelectedLock
lazy from accelpick.lockfile.preferences import LockPreferences
lazy from accelpick.lockfile.recorded_request import RecordedRequest
lazy from accelpick.lockfile.request import record_conda_request, record_request
lazy from accelpick.transactions.recovery import Change
lazy from accelpick.transactions.transaction import Transaction


@value_class(eq=False, kw_only=True)
class CondaPlan(BackendPlan):
    """A plan for the environment of `context`, with the changes to its conda packages."""

    context: CondaContext
    new_records: Sequence[CondaRecord]
    removed_names: Sequence[str]
    activation_variables: Mapping[str, str]
    is_offline: bool
    pip_plan: Plan | None  # As predicted from repodata.
    # Plans the pip section again once the conda packages are installed, because their files state
    # their PyPI names and extras more accurately than repodata does. None if there is no section.
    plan_pip_section: Callable[[TargetEnvironment], AbstractContextManager[WheelPlan]] | None


@dataclass(frozen=True, eq=False)
class CondaBackend:
    """The implementation of `Backend` for conda. Both sections are planned before any change."""

    machine_argument: MachineArgument
    options: Options
    target: Target | None
    _: KW_ONLY
    wheel_index: WheelIndex

    def pick(self, requirements: Sequence[str]) -> Plan:
        context = self._create_solver_context()
        # The commands run in the environment, so on a login node they have to keep its GPU builds.
        keeps_gpu_builds = guards.should_preserve_gpu_build(
            has_visible_gpu=bool(context.machine.gpus)
        ) and find_toolkit_package(context.installed_records, wheel_index=self.wheel_index)
        request = requirement_plan.create_conda_request(requirements, self.options, context)
        _, plan = requirement_plan.resolve_conda_plan(
            request, context, ignore_installed=not keeps_gpu_builds
        )
        return replace(plan, packages=None)

    def create_lock_job(self, requirements: Sequence[str]) -> LockJob:
        # A lock must not depend on an environment that merely happens to be active.
        context = self._create_solver_context(named_only=True)
        request = requirement_plan.create_conda_request(requirements, self.options, context)
        specs, pip_requirements = partition_requirement_arguments(requirements)

        def solve_locks(
            machines: Sequence[Machine], repository: Repository, preferences: LockPreferences
        ) -> LockSolution:
            create_state = partial(requirement_plan.create_initial_solve_state, request, context)
            locks = solve_conda_locks(request, machines, create_state, repository, preferences)
            return LockSolution([SolvedLock(lock, plan) for lock, plan in locks])

        def record_sections(directory: Path) -> RecordedRequest:
            requested = [str(requirement) for requirement in request.requirements]
            pip_request = record_request(
                pip_requirements,
                self.options,
                request.pip_inputs,
                directory,
                wheel_index=self.wheel_index,
            )
            return record_conda_request(pip_request, specs, self.options, requested, directory)

        return LockJob(
            machines=context.machines,
            interpreter=context.target_environment.interpreter,
            inputs=request.pip_inputs,
            installer_name=get_conda_command_name(),
            solve_locks=solve_locks,
            record_request=record_sections,
        )

    @contextmanager
    def resolve(self, requirements: Sequence[str], *, dry_run: bool) -> Iterator[CondaPlan]:
        wheel_index = self.wheel_index
        context = self._create_solver_context(
            on_locate=partial(end_change_in_root, dry_run=dry_run)
        )
        if not dry_run:
            _require_installable(context)  # Fails before the solver runs, which can be slow.
        request = requirement_plan.create_conda_request(requirements, self.options, context)
        result, plan = requirement_plan.resolve_conda_plan(request, context)
        request = result.request

        def plan_pip_section(environment: TargetEnvironment) -> AbstractContextManager[WheelPlan]:
            inputs = add_conda_pins(
                request.pip_inputs, environment.get_installed_distributions(), wheel_index
            )
            planner = RequirementPlanner(inputs, plan.machine, environment)
            return plan_requirements(planner, dry_run=False)

        pip_packages = plan.pip.packages if plan.pip else None
        cpu_names = [
            get_conda_family_lead(pick.name, wheel_index=wheel_index) or pick.name
            for pick in plan.picks
            if pick.backend == "cpu"
        ]
        yield CondaPlan(
            plan=plan,
            python_executable=context.python_executable,
            is_dry_run=dry_run,
            forced_backends=self.options.backends,
            project_names=[
                *(package.name for package in pip_packages or ()),
                *_list_family_projects(result.records, wheel_index),
            ],
            cpu_projects=[name for name in cpu_names if name in wheel_index.projects],
            has_python=bool(get_python_versions(result.records)),
            context=context,
            new_records=result.records_to_install,
            removed_names=sorted(context.installed_records.keys() - result.selected_candidates),
            activation_variables=request.activation_variables,
            is_offline=request.options.offline,
            pip_plan=plan.pip,
            plan_pip_section=plan_pip_section if request.pip_inputs.requirements else None,
        )

    @contextmanager
    def plan_from_lock(
        self, lock_set: LockSet, *, exact: bool, dry_run: bool
    ) -> Iterator[CondaPlan]:
        wheel_index = self.wheel_index
        context = create_conda_context(
            self.machine_argument,
            self.options,
            self.target,
            on_locate=partial(end_change_in_root, dry_run=dry_run),
            wheel_index=wheel_index,
        )
        selected = self._select_lock(lock_set, context)
        lock = selected.lock
        new_records = context.get_missing_records(lock.conda_records)
        locked_names = {record.name for record in lock.conda_records}
        unlocked = [r for name, r in context.installed_records.items() if name not in locked_names]
        removed_names = [record.name for record in unlocked] if exact else []
        require_lock_allowed(lock, removed_names, self.options, context)
        retained_records = [] if exact else unlocked
        guards.require_no_broken_packages(
            iter_broken_dependents(
                (f"{record.name}-{record.version}-{record.build}" for record in new_records),
                {record.name: [*record.depends, *record.constrains] for record in retained_records},
            )
        )
        final_records = [*lock.conda_records, *retained_records]
        machine = with_conda_python(context.machine, lock.conda_records)
        plan_entries = partial(plan_lock_entries, selected, machine, self.options, exact=exact)

        def plan_pip_section(environment: TargetEnvironment) -> AbstractContextManager[WheelPlan]:
            installed = environment.get_installed_distributions()
            return plan_entries(environment, installed, dry_run=False)

        simulated = simulate_conda_install(
            final_records, context.installed_distributions, new_records, wheel_index=wheel_index
        )
        pip_plan = self._execute_wheel_plan(
            plan_entries(context.target_environment, simulated, dry_run=True)
        )
        packages = to_plan_packages(
            lock.conda_records,
            context.installed_records,
            partial(get_locked_compatibility, lock, machine),
        )
        packages += pip_plan.packages or ()
        remove = [*removed_names, *pip_plan.remove]
        has_pip_section = get_python_versions(final_records) and (lock.entries or exact)
        plan = replace(pip_plan, packages=packages, remove=remove, channels=lock.channels)
        yield CondaPlan(
            plan=add_system_library_notes(plan, context.python_executable, wheel_index=wheel_index),
            python_executable=context.python_executable,
            is_dry_run=dry_run,
            lock=lock,
            forced_backends=self.options.backends,
            project_names=[
                *(package.name for package in packages),
                *_list_family_projects(lock.conda_records, wheel_index),
            ],
            has_python=bool(get_python_versions(lock.conda_records)),
            context=context,
            new_records=new_records,
            removed_names=removed_names,
            activation_variables=lock.activation_variables,
            is_offline=self.options.offline,
            pip_plan=pip_plan,
            plan_pip_section=plan_pip_section if has_pip_section else None,
        )

    def run_guards(self, backend_plan: CondaPlan) -> None:
        if not backend_plan.is_dry_run:
            _require_installable(backend_plan.context)

    def download(
        self, backend_plan: CondaPlan, on_download: DownloadCallback | None
    ) -> Sequence[Path]:
        """Return no files: in `apply`, the conda program downloads before it changes anything."""
        return []

    def refresh_plan(self, backend_plan: CondaPlan) -> None:
        """Return None, since repodata states all the dependencies of a conda package."""

    def apply(self, backend_plan: CondaPlan, files: Sequence[Path]) -> Interpreter:
        context, new_records = backend_plan.context, backend_plan.new_records
        if backend_plan.lock:
            records = lock_plan.iter_downloadable_records(backend_plan.lock, self.options, context)
            new_records = context.get_missing_records(records)
        with apply_conda_changes(
            context,
            new_records,
            backend_plan.removed_names,
            backend_plan.activation_variables,
            describe_change(backend_plan.pip_plan) if backend_plan.pip_plan else Change(),
            offline=backend_plan.is_offline,
        ) as (environment, transaction):
            if backend_plan.plan_pip_section:
                self._execute_wheel_plan(backend_plan.plan_pip_section(environment), transaction)
        return environment.interpreter

    def _create_solver_context(
        self, *, named_only: bool = False, on_locate: Callable[[Path], None] | None = None
    ) -> CondaContext:
        require_conda_extra()
        return create_conda_context(
            self.machine_argument,
            self.options,
            self.target,
            named_only=named_only,
            on_locate=on_locate,
            wheel_index=self.wheel_index,
        )

    def _select_lock(self, lock_set: LockSet, context: CondaContext) -> SelectedLock:
        """Return the best lock, unless it would replace the environment's Python or GPU builds."""
        machine, forced_backends = context.machine, self.options.backends
        selected = lock_set.select_lock(machine, forced_backends, context.installed_python)
        context.require_same_python(selected.lock.machine_requirements.python)
        replaced_builds = lock_plan.iter_replaced_gpu_builds(selected.lock, context)
        selected.require_gpu_builds_preserved(replaced_builds, machine, forced_backends)
        return selected

    def _execute_wheel_plan(
        self, planning: AbstractContextManager[WheelPlan], transaction: Transaction | None = None
    ) -> Plan:
        backend = WheelBackend(
            self.machine_argument,
            self.options,
            self.target,
            partial(pip_conflicts.require_no_conda_conflict, wheel_index=self.wheel_index),
            wheel_index=self.wheel_index,
            transaction=transaction,
        )
        return execute_plan(backend, planning).plan


def _require_installable(context: CondaContext) -> None:
    programs.require_conda_program()
    context.require_installable()


def _list_family_projects(records: Iterable[CondaRecord], wheel_index: WheelIndex) -> list[str]:
    """Return the PyPI projects of the families that `records` belong to."""
    leads = {get_conda_family_lead(record.name, wheel_index=wheel_index) for record in records}
    leads.discard(None)
    return [name for name, project in wheel_index.projects.items() if project.family_lead in leads]
