"""Resolving a workspace for each platform, and for each Python that it allows.

uv selects the Python when the project runs, so a pin for only one of them would not hold.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelpick.config.inputs import Inputs
from accelpick.config.options import Options
from accelpick.config.pyproject import list_allowed_minor_versions
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import InstallerError, Refusal
from accelpick.installation.context import collect_request_inputs
from accelpick.installation.requirement_plan import can_pick_offline
from accelpick.installation.session import Session
from accelpick.machine.model import ASSUMED_ORIGIN, Machine
from accelpick.machine.shared import add_machine_to_refusal, format_machine_names, merge_machines
from accelpick.planning.plan import Plan
from accelpick.planning.plan_builder import build_plan
from accelpick.progress import report_activity
from accelpick.resolution.python_selection import OLDEST_MINOR_VERSION
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.strings import parse_version_tuple
from accelpick.uv_project.workspace import DependencyList, Workspace

# The oldest Python to resolve for, if a project has no requires-python.
DEFAULT_OLDEST_MINOR_VERSION = 10


@dataclass(frozen=True, eq=False)
class PythonResult:
    """The result for one Python, and the first line of the refusal of each list that it lacks."""

    result: ResolutionResult
    refusals: dict[DependencyList, str] = field(default_factory=dict)
    # The machines that state another Python, and on which these builds may not run.
    omitted_machines: Sequence[Machine] = ()


@dataclass(frozen=True, eq=False)
class PlatformResults:
    """The results for the machines of one platform."""

    machines: Sequence[Machine]
    minor_versions: Sequence[int]  # Every Python that the workspace allows, in ascending order.
    results: dict[int, PythonResult]  # By minor version. A Python without a solution is absent.

    @property
    def primary_results(self) -> list[PythonResult]:
        """Return the results for the machines' own Pythons, or else for the newest one."""
        versions = sorted({_get_minor_version(machine) for machine in self.machines})
        results = [self.results[version] for version in versions if version in self.results]
        return results or [self.results[max(self.results)]]

    def build_primary_plans(self) -> list[Plan]:
        return [build_plan(item.result) for item in self.primary_results]


def _get_minor_version(machine: Machine) -> int:
    return parse_version_tuple(machine.python_minor)[1]


class WorkspaceResolver:
    """Resolves `workspace` and `requirements`. `stack` closes the session that it opens."""

    def __init__(
        self,
        workspace: Workspace,
        requirements: Sequence[str],
        options: Options,
        environment: TargetEnvironment,
        stack: ExitStack,
    ) -> None:
        self._workspace = workspace
        self._requirements = requirements
        self._options = replace(
            options,
            installer="uv",
            requirement_files=(),
            extras=(),
            groups=(),
            rewritten_file=workspace.root.path,
        )
        self._environment = environment
        self._wheel_index = environment.interpreter.wheel_index
        self._stack = stack
        self._session: Session | None = None
        self._inputs_cache: dict[tuple[Path, tuple[DependencyList, ...]], Inputs] = {}

    def resolve_platforms(self, machines: Sequence[Machine]) -> list[PlatformResults]:
        machines_by_platform: dict[str, list[Machine]] = {}
        for machine in machines:
            machines_by_platform.setdefault(machine.platform, []).append(machine)
        platforms = []
        for _, group in sorted(machines_by_platform.items()):
            try:
                platforms.append(self._resolve_platform(group))
            except Refusal as refusal:
                if len(machines) > 1 and len(group) == 1:
                    raise add_machine_to_refusal(group[0], refusal) from None
                raise
        return platforms

    def _list_minor_versions(self, machines: Sequence[Machine]) -> list[int]:
        requires_python = self._workspace.requires_python
        own_versions = [_get_minor_version(machine) for machine in machines]
        oldest = OLDEST_MINOR_VERSION if requires_python else DEFAULT_OLDEST_MINOR_VERSION
        newest = max(sys.version_info.minor, *own_versions)
        minor_versions = range(min(oldest, *own_versions), newest + 1)
        return list_allowed_minor_versions(requires_python, minor_versions)

    def _resolve_platform(self, machines: Sequence[Machine]) -> PlatformResults:
        """Resolve for each Python. One that a machine states must have a solution."""
        host = self._environment.interpreter.machine
        stated_versions = {
            _get_minor_version(m) for m in machines if not m.has_default_python(host)
        }
        minor_versions = self._list_minor_versions(machines)
        own_version = _get_minor_version(machines[0])
        results = {}
        errors: dict[int, Refusal | InstallerError] = {}
        for minor in sorted({*minor_versions, *stated_versions}, reverse=True) or [own_version]:
            optional = [
                machine
                for machine in machines
                if minor in stated_versions - {_get_minor_version(machine)}
                and not machine.has_default_python(host)
            ]
            try:
                with report_activity(f"Resolving for Python 3.{minor} on {machines[0].platform}"):
                    results[minor] = self._resolve_python(minor, machines, optional)
            except (Refusal, InstallerError) as error:
                if minor in stated_versions:
                    raise
                errors[minor] = error
        if not results:
            raise errors.get(own_version) or next(iter(errors.values()))
        return PlatformResults(machines, minor_versions, results)

    def _resolve_python(
        self, minor_version: int, machines: Sequence[Machine], optional: Sequence[Machine]
    ) -> PythonResult:
        """Resolve for all `machines`, or if that fails, without the `optional` ones.

        uv may select this Python on a machine that states another, so each is included if possible.
        """
        if optional:
            with suppress(Refusal):
                group = [_with_python(machine, minor_version) for machine in machines]
                merged = merge_machines(group, wheel_index=self._wheel_index)
                return self._resolve_lists(merged)
        group = [_with_python(m, minor_version) for m in machines if m not in optional]
        return replace(self._resolve_group(group), omitted_machines=optional)

    def _resolve_group(self, machines: Sequence[Machine]) -> PythonResult:
        """Resolve for `machines`, on which every marker has the same value."""
        try:
            return self._resolve_lists(merge_machines(machines, wheel_index=self._wheel_index))
        except Refusal as refusal:
            if len(machines) == 1:
                raise
            for machine in machines:
                try:
                    self._resolve_machine(machine, self._workspace.required_lists)
                except Refusal as own_refusal:
                    raise add_machine_to_refusal(machine, own_refusal) from None
            message = (
                f"no marker tells {format_machine_names(machines)} apart, "
                f"and no one set of builds runs on all of them\n{refusal.message}"
            )
            hint = "a uv project holds one build for a platform and Python; name only one of them"
            raise refusal.with_message(message, hint) from None

    def _resolve_lists(self, machine: Machine) -> PythonResult:
        """Resolve with as many of the optional lists as `machine` can install together."""
        accepted = list(self._workspace.required_lists)
        pending = [list(self._workspace.optional_lists)]
        result = None
        refusals = {}
        # A refused batch is halved, so there are fewer than two attempts for each list.
        while pending:
            batch = pending.pop()
            try:
                result = self._resolve_machine(machine, [*accepted, *batch])
                accepted += batch
            except (Refusal, InstallerError) as error:
                if not batch:
                    raise
                result = result or self._resolve_machine(machine, accepted)
                if len(batch) == 1:
                    refusals[batch[0]] = error.message.partition("\n")[0]
                else:
                    pending += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
        assert result
        return PythonResult(result, refusals)

    def _resolve_machine(
        self, machine: Machine, lists: Sequence[DependencyList]
    ) -> ResolutionResult:
        inputs = self._collect_inputs(lists)
        repository = None
        if not can_pick_offline(inputs, machine, self._wheel_index):
            interpreter = self._environment.interpreter
            if not self._session:
                session = Session(inputs.options, interpreter, wheel_index=self._wheel_index)
                self._session = self._stack.enter_context(session)
            self._session.wheel_builder.set_interpreter(interpreter, machine)
            repository = self._session.repository
        return resolve_input(
            ResolverInput(inputs, machine, repository, wheel_index=self._wheel_index)
        )

    def _collect_inputs(self, lists: Sequence[DependencyList]) -> Inputs:
        """Return the dependencies of every member, with its extras and groups among `lists`."""
        member_inputs = list(self._iter_member_inputs(lists))
        return replace(
            member_inputs[0],
            requirements=list(dict.fromkeys(r for i in member_inputs for r in i.requirements)),
            constraints=list(dict.fromkeys(c for i in member_inputs for c in i.constraints)),
            requires_python_by_project={
                member.path: member.requires_python for member in self._workspace.members
            },
        )

    def _iter_member_inputs(self, lists: Sequence[DependencyList]) -> Iterator[Inputs]:
        for member in self._workspace.members:
            key = (member.path, tuple(item for item in lists if item.path == member.path))
            if key not in self._inputs_cache:
                selections = [item.selection for item in key[1] if item.selection]
                options = replace(
                    self._options,
                    requirement_files=[str(member.path)],
                    extras=[item.name for item in selections if item.kind == "extra"],
                    groups=[item.name for item in selections if item.kind == "group"],
                )
                self._inputs_cache[key] = collect_request_inputs(
                    self._requirements, options, self._environment
                )
            yield self._inputs_cache[key]


def _with_python(machine: Machine, minor_version: int) -> Machine:
    if _get_minor_version(machine) == minor_version:
        return machine
    return machine.with_python(f"3.{minor_version}", None, ASSUMED_ORIGIN)
