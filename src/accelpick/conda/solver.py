"""Running py-rattler's solver without the builds that are unusable on the machine."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import rattler
from rattler import RepoDataRecord
from rattler.exceptions import SolverError

from accelpick.conda.candidates import CondaCandidateFinder
from accelpick.conda.gateway import run_coroutine
from accelpick.conda.policy import require_subdir_allowed
from accelpick.conda.python_version import format_python_spec
from accelpick.conda.rattler_records import to_rattler_record
from accelpick.conda.repodata import ChannelRecords, Repodata
from accelpick.conda.request import CondaRequest
from accelpick.conda.requirements import CondaRequirement
from accelpick.conda.solve_policy import apply_virtual_package_overrides
from accelpick.conda.solve_state import CondaSolveState
from accelpick.conda.virtual_packages import get_virtual_packages
from accelpick.machine.model import Machine
from accelpick.models.conda_record import redact_channel_url
from accelpick.wheel_index.conda_rules import get_conda_role, get_conda_rule

CondaSolution = Mapping[str, RepoDataRecord]  # By package name.
_CHANNEL_PRIORITIES = {
    "strict": rattler.ChannelPriority.Strict,
    "flexible": rattler.ChannelPriority.Flexible,
    "disabled": rattler.ChannelPriority.VersionFirst,
}
_NONSTANDARD_PYTHON_BUILD_PATTERN = re.compile(r"_cp\d+t$|pypy|graalpy|debug")


class UnsatisfiableError(Exception):
    """The specs have no solution. The message is the solver's explanation."""


class _FilteredChannelSource:
    """One channel without its excluded records. It implements py-rattler's RepoDataSource."""

    def __init__(
        self, records: ChannelRecords, excluded_urls: Mapping[str, Collection[str]]
    ) -> None:
        self._records = records
        self._excluded_urls = excluded_urls

    async def fetch_package_records(self, platform: Any, name: Any) -> list[RepoDataRecord]:
        records = self._records.get((str(platform), name.normalized), [])
        if excluded_urls := self._excluded_urls.get(name.normalized):
            return [record for record in records if record.url not in excluded_urls]
        return records

    def package_names(self, platform: Any) -> list[str]:
        return [name for subdir, name in self._records if subdir == str(platform)]


def _to_rattler_virtual_package(name: str, value: str) -> rattler.GenericVirtualPackage:
    # The CPU level of __archspec is its build string.
    version, build = ("1", value) if name == "__archspec" else (value, "0")
    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
    )


@dataclass(frozen=True, eq=False)
class CondaSolver:
    """The inputs of the solver other than the specs. Use `replace` to solve with other inputs."""

    finder: CondaCandidateFinder
    constraints: Sequence[CondaRequirement]
    virtual_packages: Mapping[str, str]  # Versions by name; a CPU level for __archspec.
    excluded_urls: Mapping[str, Set[str]]  # The URLs of the excluded records, by package name.
    preferred_records: Mapping[str, RepoDataRecord]
    base_names: Sequence[str]  # The packages that every environment gets, if a channel has them.

    def solve_specs(
        self, specs: Sequence[str], extra_constraints: Iterable[str] = ()
    ) -> CondaSolution:
        """Return a solution for the match specs `specs`, or raise UnsatisfiableError."""
        repodata = self.finder.repodata
        constraints = dict.fromkeys([*map(str, self.constraints), *extra_constraints])
        preferred_records = [
            record
            for record in self.preferred_records.values()
            if record.url not in self.excluded_urls.get(record.name.normalized, ())
        ]
        coroutine = rattler.solve(
            [
                _FilteredChannelSource(records, self.excluded_urls)
                for records in repodata.records_by_channel.values()
            ],
            [rattler.MatchSpec(spec) for spec in specs],
            repodata.gateway.rattler_gateway,
            repodata.gateway.subdirs,
            preferred_records,
            virtual_packages=[
                _to_rattler_virtual_package(name, value)
                for name, value in self.virtual_packages.items()
            ],
            channel_priority=_CHANNEL_PRIORITIES[repodata.channel_priority],
            constraints=[rattler.MatchSpec(spec) for spec in constraints],
        )
        try:
            return {record.name.normalized: record for record in run_coroutine(coroutine)}
        except SolverError as error:
            explanation = str(error).removeprefix("Cannot solve the request because of: ")
            raise UnsatisfiableError(redact_channel_url(explanation).strip()) from None

    def build_specs(
        self, *, include_fixed_python: bool = True, include_installed: bool = True
    ) -> list[str]:
        """Return the specs to solve: the request, Python and pip, and the installed leaves."""
        finder = self.finder
        base_names = [name for name in self.base_names if finder.repodata.get_records(name)]
        specs = [str(requirement) for requirement in finder.requirements]
        if include_fixed_python and finder.state.fixed_python and "python" in base_names:
            specs.append(format_python_spec(finder.state.fixed_python))
        specs += base_names
        if include_installed:
            specs += _list_installed_leaves(finder)
        return list(dict.fromkeys(specs))


def _list_installed_leaves(finder: CondaCandidateFinder) -> list[str]:
    """Return the installed packages that are not dependencies, which the user must have chosen."""
    wheel_index = finder.wheel_index
    installed = finder.state.installed
    dependency_names = {name for record in installed.values() for name in record.dependency_names}
    leaves = []
    for name in installed:
        role = get_conda_role(name, wheel_index=wheel_index)
        # A CUDA library that nothing depends on is a leftover of an earlier build.
        if name in dependency_names or role in ("runtime", "part"):
            continue
        # A package such as pytorch-cpu would prevent its family from changing its backend.
        backend = get_conda_rule(name, wheel_index=wheel_index).get("backend")
        if not backend or backend == finder.backends.get_backend(name):
            leaves.append(name)
    return leaves


def _find_preferred_records(
    state: CondaSolveState, repodata: Repodata
) -> dict[str, RepoDataRecord]:
    """Return the preferred records of `state` as records of `repodata`.

    An intact installed package that no channel has is added to `repodata`, to remain a candidate.
    """
    rattler_records = {}
    for name, record in state.preferred_records.items():
        if channel_record := repodata.find_same_build(record):
            rattler_records[name] = channel_record
        elif not record.is_damaged and record is state.installed.get(record.name):
            rattler_records[name] = to_rattler_record(record, repodata.subdir)
            repodata.add_record(rattler_records[name])
    return rattler_records


def _collect_unusable_urls(
    finder: CondaCandidateFinder, name: str, preferred_record: RepoDataRecord | None
) -> set[str]:
    """Return the URLs of the records of `name` that the solver must not select."""
    records = finder.repodata.get_records(name)
    usable_urls = {c.record.url for c in finder.list_allowed_candidates(name) if c.is_usable}
    usable_records = [record for record in records if record.url in usable_urls]
    if usable_records and finder.repodata.has_channel_priority:
        # The resolver's preferences must not override the order of the channels.
        channels = {usable_records[0].channel}
        if preferred_record:
            channels.add(preferred_record.channel)
        usable_urls = {record.url for record in usable_records if record.channel in channels}
    return {record.url for record in records} - usable_urls


def _allows_nonstandard_python(finder: CondaCandidateFinder) -> bool:
    """Return True if the request or the environment selects a particular build of Python."""
    for requirement in finder.requirements:
        if requirement.name == "python" and requirement.match_spec.build:
            return True
        if requirement.name.startswith(("python-freethreading", "pypy")):
            return True
    return (finder.state.fixed_python or finder.state.preferred_python or "").endswith("t")


def _collect_excluded_python_urls(finder: CondaCandidateFinder) -> set[str]:
    """Return the URLs of Python's nonstandard builds, and of those outside a requested channel.

    No version is excluded, so that the explanation of a failure can solve for other versions.
    """
    records = finder.repodata.get_records("python")
    allowed_urls = {
        record.url
        for record in records
        if not _NONSTANDARD_PYTHON_BUILD_PATTERN.search(str(record.build))
    }
    for requirement in finder.requirements:
        if requirement.name == "python" and requirement.channel:
            any_version = CondaRequirement("python", channel=requirement.channel)
            allowed_urls &= {r.url for r in finder.repodata.list_matching_records(any_version)}
    return {record.url for record in records} - allowed_urls


def _collect_excluded_urls(
    finder: CondaCandidateFinder, preferred_records: Mapping[str, RepoDataRecord]
) -> dict[str, set[str]]:
    wheel_index = finder.wheel_index
    names = [
        name
        for name in wheel_index.conda["packages"]
        if get_conda_role(name, wheel_index=wheel_index) != "name"
    ]
    names += finder.list_restricted_standalone_names()
    names += [item.name for item in (*finder.requirements, *finder.constraints) if item.channel]
    excluded_urls = {
        name: _collect_unusable_urls(finder, name, preferred_records.get(name))
        for name in dict.fromkeys(names)
    }
    if not _allows_nonstandard_python(finder):
        excluded_urls["python"] = _collect_excluded_python_urls(finder)
    return excluded_urls


def create_solver(
    request: CondaRequest, machine: Machine, repodata: Repodata, state: CondaSolveState
) -> CondaSolver:
    """Return a solver for `request` that can select only builds that are usable on `machine`."""
    # This may add records, so it precedes everything that reads `repodata`.
    preferred_records = _find_preferred_records(state, repodata)
    finder = CondaCandidateFinder(request, machine, repodata, state)
    condarc = request.condarc
    require_subdir_allowed(condarc, repodata.subdir)
    virtual_packages = get_virtual_packages(
        machine, finder.backends.get_virtual_cuda_version(), request.wheel_index
    )
    needs_pip = condarc.add_pip_as_python_dependency or request.pip_inputs.requirements
    return CondaSolver(
        finder=finder,
        constraints=finder.constraints,
        virtual_packages=apply_virtual_package_overrides(virtual_packages, condarc, repodata),
        excluded_urls=_collect_excluded_urls(finder, preferred_records),
        preferred_records=preferred_records,
        base_names=["python", "pip"] if needs_pip else ["python"],
    )
