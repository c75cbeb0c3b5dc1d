"""Improving the solver's first solution by applying accelpick's preferences in order.

Each preference is tried as a constraint. If that has a solution, it applies to all later solves.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import replace

from rattler import MatchSpec, Version

from accelpick.accelerators.cuda.versions import get_minimum_compiler_version
from accelpick.compatibility.conda_builds import is_cuda_variant
from accelpick.conda.python_version import format_python_spec
from accelpick.conda.solver import CondaSolution, CondaSolver, UnsatisfiableError
from accelpick.models.conda_spec import parse_spec_name
from accelpick.progress import report_activity
from accelpick.resolution.conda_variants import get_variant_project
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.conda_rules import (
    get_conda_family_lead,
    get_conda_role,
    get_toolkit_package_name,
)

# Each upgrade costs a solve, so only this many requirements outside a family are upgraded.
PRIORITIZED_REQUIREMENT_COUNT = 4


class CondaResolver:
    """The state of one search. Its `solver` excludes more records as the search proceeds."""

    def __init__(self, solver: CondaSolver) -> None:
        self.solver = solver
        self._finder = solver.finder
        self._wheel_index = solver.finder.wheel_index
        self._state = solver.finder.state
        self._specs = solver.build_specs()
        self._committed_constraints: list[str] = []
        self._solution: CondaSolution = {}

    @report_activity("Resolving")
    def resolve(self) -> CondaSolution:
        """Return the best solution, or raise UnsatisfiableError if there is none."""
        self._solution = self.solver.solve_specs(self._specs)
        if self._state.preferred_python:
            self._commit_first_satisfiable([format_python_spec(self._state.preferred_python)])
        self._prefer_confirmed_native_code()
        self._prefer_backend_variants()
        self._prefer_newest_versions()
        self._select_toolkit_version()
        self._prefer_default_python()
        self._keep_orphaned_packages()
        return self._solution

    def _try_constraint(self, constraint: str) -> bool:
        """Change the solution to satisfy `constraint`. Return False if no solution does."""
        record = self._solution.get(parse_spec_name(constraint))
        if not record or MatchSpec(constraint).matches(record):
            return True
        constraints = [*self._committed_constraints, constraint]
        try:
            self._solution = self.solver.solve_specs(self._specs, constraints)
        except UnsatisfiableError:
            return False
        return True

    def _commit_first_satisfiable(self, constraints: Iterable[str]) -> bool:
        """Commit the first of `constraints` that has a solution. Return False if none has."""
        for constraint in constraints:
            if self._try_constraint(constraint):
                self._committed_constraints.append(constraint)
                return True
        return False

    def _create_narrower_solver(self, name: str, urls: Set[str]) -> CondaSolver:
        """Return the current solver with the records at `urls` of `name` also excluded."""
        excluded_urls = dict(self.solver.excluded_urls)
        excluded_urls[name] = excluded_urls.get(name, set()) | urls
        return replace(self.solver, excluded_urls=excluded_urls)

    def _prefer_confirmed_native_code(self) -> None:
        """Exclude each package's builds without confirmed native code, if a solution remains."""
        for name in list(self.solver.excluded_urls):
            if not get_conda_family_lead(name, wheel_index=self._wheel_index):
                continue
            unconfirmed_urls = {
                candidate.record.url
                for candidate in self._finder.list_candidates(name)
                if candidate.is_usable and not candidate.has_confirmed_native_code
            }
            if preferred_record := self.solver.preferred_records.get(name):
                unconfirmed_urls.discard(preferred_record.url)
            self._try_excluding(name, unconfirmed_urls)

    def _prefer_backend_variants(self) -> None:
        """Select the CUDA or the CPU builds of each requested package that has no role."""
        backends = self._finder.backends
        for name in self._finder.requested_names:
            if get_conda_role(name, wheel_index=self._wheel_index):
                continue
            if backends.is_forced_to_cpu(name):
                self._prefer_variant(name, is_cuda=False)
            elif backends.should_use_cuda(name) and name not in self.solver.preferred_records:
                self._prefer_variant(name, is_cuda=True)
            if name in self._solution and is_cuda_variant(str(self._solution[name].build)):
                self._prefer_cuda_parts(get_variant_project(name, self._wheel_index))

    def _prefer_cuda_parts(self, project_name: str) -> None:
        """Exclude the CPU builds of the packages of `project_name`, unless they are to be kept.

        Some CUDA builds of xgboost allow any build of libxgboost, which has the GPU code.
        """
        for name in sorted(self._solution.keys() - self.solver.preferred_records.keys()):
            if get_variant_project(name, self._wheel_index) == project_name:
                records = self._finder.repodata.get_records(name)
                self._try_excluding(name, {r.url for r in records if "cpu" in str(r.build)})

    def _prefer_variant(self, name: str, *, is_cuda: bool) -> None:
        """Exclude the other builds of `name`, unless its newest release has only those."""
        records = self._finder.repodata.get_records(name)
        other_urls = {r.url for r in records if is_cuda_variant(str(r.build)) != is_cuda}
        versions = [record.version for record in records if record.url not in other_urls]
        if other_urls and versions and max(versions) >= self._find_newest_allowed_version(name):
            self._try_excluding(name, other_urls)

    def _try_excluding(self, name: str, urls: Set[str]) -> None:
        """Exclude the records at `urls` of `name` from now on, unless no solution remains."""
        solver = self._create_narrower_solver(name, urls)
        with suppress(UnsatisfiableError):
            record = self._solution.get(name)
            if record and record.url in solver.excluded_urls[name]:
                self._solution = solver.solve_specs(self._specs, self._committed_constraints)
            self.solver = solver

    def _prefer_newest_versions(self) -> None:
        """Upgrade the requested packages in their order, and then the other frameworks."""
        wheel_index = self._wheel_index
        later_names = ("python", get_toolkit_package_name(wheel_index=wheel_index))
        requested_names = [n for n in self._finder.requested_names if n not in later_names]
        for index, name in enumerate(requested_names):
            lead = get_conda_family_lead(name, wheel_index=wheel_index)
            self._commit_version(name, upgrade=index < PRIORITIZED_REQUIREMENT_COUNT or bool(lead))
        for name in wheel_index.conda["packages"]:
            is_dependency = name in self._solution and name not in requested_names
            if is_dependency and get_conda_role(name, wheel_index=wheel_index) == "framework":
                self._commit_version(name, upgrade=True)

    def _commit_version(self, name: str, *, upgrade: bool) -> None:
        """Commit to the preferred version of `name`, or else to at least its solved version."""
        if preferred_record := self._state.preferred_records.get(name):
            if self._commit_first_satisfiable([f"{name} =={preferred_record.version}"]):
                return
        if upgrade and name in self._solution:
            self._upgrade_package(name)
        if name in self._solution:
            self._committed_constraints.append(f"{name} >={self._solution[name].version}")

    def _upgrade_package(self, name: str) -> None:
        """Move `name` to the newest version that has a solution, within its solved channel."""
        self._exclude_other_channels(name)
        newest_version = self._find_newest_allowed_version(name)
        # Each iteration raises the version, so there is at most one for each release.
        while name in self._solution and self._solution[name].version < newest_version:
            if not self._try_constraint(f"{name} >{self._solution[name].version}"):
                break

    def _exclude_other_channels(self, name: str) -> None:
        """Keep `name` in its solved channel, which a newer release is no reason to leave."""
        repodata = self._finder.repodata
        if repodata.has_channel_priority:
            channel = self._solution[name].channel
            urls = {r.url for r in repodata.get_records(name) if r.channel != channel}
            self.solver = self._create_narrower_solver(name, urls)

    def _find_newest_allowed_version(self, name: str) -> Version:
        excluded_urls = self.solver.excluded_urls.get(name, ())
        specs = [restriction.match_spec for restriction in self._finder.list_restrictions(name)]
        versions = (
            record.version
            for record in self._finder.repodata.get_records(name)
            if record.url not in excluded_urls and all(spec.matches(record) for spec in specs)
        )
        return max(versions, default=self._solution[name].version)

    def _select_toolkit_version(self) -> None:
        """Keep the existing CUDA version if possible, or else select the newest usable major."""
        if not self._finder.backends.families.uses_cuda:
            return
        name = get_toolkit_package_name(wheel_index=self._wheel_index)
        existing = self._state.installed.get(name) or self.solver.preferred_records.get(name)
        if existing and self._commit_first_satisfiable([f"{name} =={existing.version}"]):
            return
        candidates = self._finder.list_allowed_candidates(name)
        majors = dict.fromkeys(c.build.cuda_major for c in candidates if c.is_usable)
        self._commit_first_satisfiable(f"{name} {major}.*" for major in majors)
        if name in self._solution:
            self._select_toolkit_minor_version(name)

    def _select_toolkit_minor_version(self, name: str) -> None:
        """Limit the toolkit `name` to the driver's CUDA version, or else to the oldest possible."""
        driver_version = self.solver.virtual_packages["__cuda"]
        major = int(str(self._solution[name].version).split(".")[0])
        if parse_version_tuple(driver_version)[0] != major:
            return
        builds = [self._finder.evaluate_record(record).build for record in self._solution.values()]
        lower_bounds = [build.cuda for build in builds if build.cuda and not build.compiler]
        if compiler_version := get_minimum_compiler_version(
            self._finder.machine, major, wheel_index=self._wheel_index
        ):
            lower_bounds.append(compiler_version)
        oldest_version = max([driver_version, *lower_bounds], key=parse_version_tuple)
        upper_bounds = dict.fromkeys([driver_version, oldest_version])
        self._commit_first_satisfiable(f"{name} <={version}" for version in upper_bounds)

    def _prefer_default_python(self) -> None:
        """If the Python is free, take the machine's, or else the newest earlier one that solves."""
        if self._state.fixed_python or "python" in self.solver.preferred_records:
            return
        if "python" in self._finder.requested_names:
            return
        machine = self._finder.machine
        earlier_versions = [
            version
            for version in self._finder.repodata.list_python_versions()
            if parse_version_tuple(version) < parse_version_tuple(machine.python_minor)
        ]
        self._commit_first_satisfiable(map(format_python_spec, [machine.python, *earlier_versions]))

    def _keep_orphaned_packages(self) -> None:
        """Keep the installed packages that nothing requires, which the user may still need.

        They are tried together and then one at a time, without changing any solved package.
        """
        orphans = sorted(self._state.installed.keys() - self._solution.keys())
        for names in (orphans, *([name] for name in orphans)):
            if self._solution.keys() >= set(names):
                continue
            pins = [f"{name} =={r.version} {r.build}" for name, r in self._solution.items()]
            with suppress(UnsatisfiableError):
                specs = [*pins, *names]
                self._solution = self.solver.solve_specs(specs, self._committed_constraints)
