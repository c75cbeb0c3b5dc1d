"""Planning wheels from requirements, for a target environment."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from accelpick.config.inputs import Inputs
from accelpick.environment.target import Target, TargetEnvironment
from accelpick.errors import AccelpickError, InputError, PythonVersionError
from accelpick.installation.context import describe_interpreter_mismatch, get_target_distributions
from accelpick.installation.interpreter_selection import resolve_for_target
from accelpick.installation.system_libraries import add_system_library_notes
from accelpick.machine.model import Machine
from accelpick.output.commands import (
    describe_unset_variables,
    format_install_commands,
    iter_source_flags,
)
from accelpick.output.shell import format_command_line
from accelpick.planning.plan import Plan
from accelpick.planning.plan_builder import build_plan
from accelpick.planning.shared_libraries import get_shared_libraries
from accelpick.prefixes import find_in_site_packages
from accelpick.redaction import redact_for_command
from accelpick.resolution.index_access import list_usable_indexes
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput, can_resolve_from_wheel_index
from accelpick.resolution.result import ResolutionResult
from accelpick.urls import convert_to_url, get_local_path
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.environment.installed_environment import InstalledEnvironment
lazy from accelpick.installation.session import Session
lazy from accelpick.installation.transaction import find_packages_sharing_files
lazy from accelpick.resolution.environment_upgrade import add_installed_packages
lazy from accelpick.resolution.python_limits import PythonLimitError


def _requests_local_package(inputs: Inputs, installed: Mapping[str, InstalledDistribution]) -> bool:
    """Return True if `inputs` have the bare name of a package from a directory or a VCS."""
    names = {requirement.name for requirement in inputs.requirements if not requirement.url}
    return any(
        name in names and package.has_non_index_origin and not package.is_conda_managed
        for name, package in installed.items()
    )


def can_pick_offline(inputs: Inputs, machine: Machine, wheel_index: WheelIndex) -> bool:
    """Return True if the wheel index suffices to select the builds of `inputs` for `machine`."""
    # Where a command must name a file by its URL, only the listing has the current one.
    needs_listing = not inputs.options.is_offline and any(
        index.paths for index in list_usable_indexes(machine, inputs.options, wheel_index)
    )
    return not needs_listing and can_resolve_from_wheel_index(inputs, wheel_index=wheel_index)


@value_class(eq=False)
class RequirementPlanner:
    """Resolves `inputs` for `machine`. `environment` is where `target` was located."""

    inputs: Inputs
    machine: Machine
    environment: TargetEnvironment
    target: Target | None = None

    @property
    def wheel_index(self) -> WheelIndex:
        return self.environment.interpreter.wheel_index

    def pick_builds(self) -> Plan:
        """Return a plan that ignores installed packages, offline if the wheel index suffices.

        If the environment inherits packages, it is the plan of `plan_changes` instead.
        """
        if installed := self._get_distributions_if_inheriting():
            interpreter = self.environment.interpreter
            with Session(self.inputs.options, interpreter, wheel_index=self.wheel_index) as session:
                return self.plan_changes(session, installed)[0]
        local_versions = self._find_local_versions()
        if can_pick_offline(self.inputs, self.machine, self.wheel_index):
            return self._add_commands(*self._resolve_from_scratch(None, local_versions))
        interpreter = self.environment.interpreter
        with Session(self.inputs.options, interpreter, wheel_index=self.wheel_index) as session:
            session.wheel_builder.set_interpreter(interpreter, self.machine)
            plan, environment = self._resolve_from_scratch(session, local_versions)
        return self._add_commands(replace(plan, packages=None), environment)

    def _get_distributions_if_inheriting(self) -> Mapping[str, InstalledDistribution]:
        """Return the environment's packages if it inherits any but pip, or else none."""
        if self.environment.unavailable_error or (self.target and self.target.ignore_inherited):
            return {}
        if not self.environment.can_inherit_packages():
            return {}
        installed = get_target_distributions(self.machine, self.environment)
        names = {name for name, package in installed.items() if package.is_inherited}
        return installed if names - {"pip"} else {}

    def plan_changes(
        self, session: Session, installed: Mapping[str, InstalledDistribution]
    ) -> tuple[Plan, TargetEnvironment]:
        """Return the plan for the whole environment, and the environment with its interpreter."""
        # An earlier resolution in this session may have selected another interpreter.
        session.wheel_builder.set_interpreter(self.environment.interpreter, self.machine)
        if self.inputs.options.sources.install.upgrade_installed:
            self._require_something_to_upgrade(installed)
        if installed:
            plan = self._resolve_over_installed(session, installed)
            environment = self.environment
            python = environment.interpreter.executable
            plan = add_system_library_notes(plan, python, wheel_index=self.wheel_index)
        else:
            plan, environment = self._resolve_from_scratch(session)
        return self._add_commands(session.add_download_sizes(plan), environment), environment

    def _require_something_to_upgrade(self, installed: Mapping[str, InstalledDistribution]) -> None:
        if installed or self.inputs.requirements:
            return
        if error := self.environment.unavailable_error:
            raise error
        reason = describe_interpreter_mismatch(self.machine, self.environment)
        raise InputError(
            f"-U without names has nothing to upgrade: {reason or 'no package is installed'}",
            "name an existing environment, or the packages to install",
        )

    def _resolve_from_scratch(
        self, session: Session | None, local_versions: Mapping[str, set[Version]] | None = None
    ) -> tuple[Plan, TargetEnvironment]:
        """Resolve for an empty environment, from the wheel index alone if `session` is None."""

        def resolve(machine: Machine) -> ResolutionResult:
            resolver_input = ResolverInput(
                self.inputs,
                machine,
                session.repository if session else None,
                extra_visible_versions=local_versions or {},
                wheel_index=self.wheel_index,
            )
            return resolve_input(resolver_input)

        result, environment = resolve_for_target(
            resolve, self.machine, self.environment, self.target, session
        )
        libraries = dict.fromkeys(result.solution.candidates, ()) | get_shared_libraries(result)
        plan = add_system_library_notes(
            build_plan(result),
            environment.interpreter.executable,
            libraries,
            wheel_index=self.wheel_index,
        )
        return plan, environment

    def _resolve_over_installed(
        self, session: Session, installed: Mapping[str, InstalledDistribution]
    ) -> Plan:
        inputs = self.inputs
        if inputs.options.sources.install.upgrade_installed:
            environment = InstalledEnvironment(
                installed, self.machine, wheel_index=self.wheel_index
            )
            inputs = add_installed_packages(inputs, environment, self.machine)

        def resolve(reinstall: Collection[str]) -> Plan:
            resolver_input = ResolverInput(
                inputs,
                self.machine,
                session.repository,
                installed,
                reinstall=reinstall,
                wheel_index=self.wheel_index,
            )
            return build_plan(resolve_input(resolver_input))

        reinstall = {str(canonicalize_name(name)) for name in self.inputs.options.reinstall}
        reinstall &= installed.keys()
        try:
            plan = resolve(reinstall=reinstall)
        except PythonLimitError as refusal:
            # An empty environment would get an index's unrelated project of a local package's name.
            if _requests_local_package(inputs, installed):
                raise
            # The Python is the cause only if it is also the cause for an empty environment.
            try:
                self._resolve_from_scratch(session)
            except PythonVersionError:
                raise
            except AccelpickError:
                pass
            raise refusal from None
        if plan.remove:
            changed_names = {package.name for package in plan.changes}
            own = {name: item for name, item in installed.items() if not item.is_inherited}
            if damaged := find_packages_sharing_files(plan.remove, own) - changed_names:
                return resolve(reinstall=damaged | reinstall)
        return plan

    def _find_local_versions(self) -> dict[str, set[Version]]:
        """Return versions such as 2.6.0+cpu that are installed or in a --find-links directory.

        A pin such as `==2.6.0` would match them.
        """
        links = self.inputs.options.sources.find_links
        directories = filter(None, (get_local_path(convert_to_url(link)) for link in links))
        paths = [path for directory in directories for path in directory.glob("*+*.whl")]
        if self.environment.prefix:
            paths += find_in_site_packages(self.environment.prefix, "*-*+*.dist-info")
        versions: dict[str, set[Version]] = {}
        for path in paths:
            name, _, remainder = path.stem.partition("-")
            with suppress(InvalidVersion):
                version = Version(remainder.partition("-")[0])
                versions.setdefault(canonicalize_name(name), set()).add(version)
        return versions

    def _add_commands(self, plan: Plan, environment: TargetEnvironment) -> Plan:
        """Return `plan` with the pip or uv commands that install it into `environment`."""
        is_target_explicit = self.target not in (None, Target())
        python = environment.python_executable if is_target_explicit else None
        sources = self.inputs.command_sources
        installer = self.inputs.options.installer or "pip"
        commands = format_install_commands(
            plan, installer, sources, python, redact_url=redact_for_command
        )
        if directory := environment.new_venv_directory:
            arguments = [environment.interpreter.executable, "-m", "venv", str(directory)]
            is_windows = plan.machine.os == "windows"
            commands.insert(0, format_command_line(arguments, {}, windows=is_windows))
        source_flags = iter_source_flags(sources, redact_url=redact_for_command)
        urls = [*plan.requirements, *plan.find_links, *source_flags]
        notes = [*plan.notes, *describe_unset_variables(urls, os.environ)]
        return replace(plan, commands=commands, notes=notes)
