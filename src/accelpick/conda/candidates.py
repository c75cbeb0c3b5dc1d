"""The builds of conda packages, each checked against the machine and the selected backends."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from rattler import MatchSpec, RepoDataRecord

from accelpick.accelerators.registry import find_accelerator
from accelpick.compatibility import messages
from accelpick.compatibility.check import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
    check_backend_compatibility,
    check_compatibility,
)
from accelpick.compatibility.conda_builds import derive_conda_build, list_extra_upper_bounds
from accelpick.conda.backend_selection import CondaBackendSelector
from accelpick.conda.rattler_records import from_rattler_record
from accelpick.conda.repodata import Repodata
from accelpick.conda.request import CondaRequest
from accelpick.conda.requirements import CondaRequirement
from accelpick.conda.retarget import retarget_requirement
from accelpick.conda.solve_state import CondaSolveState
from accelpick.machine import drivers
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.conda_record import CondaRecord
from accelpick.models.conda_spec import parse_spec_name
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import determine_usage
from accelpick.wheel_index.conda_rules import (
    find_toolkit_package,
    get_conda_family_lead,
    get_solver_rule,
)


@dataclass(frozen=True)
class CondaCandidate:
    """One build of a package, with the result of checking it."""

    rattler_record: RepoDataRecord
    record: CondaRecord
    build: Build
    compatibility: CompatibilityResult
    has_selected_backend: bool  # True if it is for the backend that its family is to use.
    has_confirmed_native_code: bool  # False if it has only PTX, or its targets are uncertain.
    jit_package: str | None = None  # If it is the toolkit, the package that compiles PTX with it.
    fallback_name: str | None = None  # The package that must replace its code on this CPU.

    @property
    def is_usable(self) -> bool:
        return self.has_selected_backend and self.compatibility.is_compatible

    def __str__(self) -> str:
        release = f"{self.record.name} {self.record.version}"
        return f"{release} ({self.build.variant})" if self.build.variant else release

    def accepts_dependency(self, dependency: CondaCandidate) -> bool:
        """Return True if `dependency` satisfies every requirement of this build on its package."""
        return all(
            MatchSpec(spec).matches(dependency.rattler_record)
            for spec in self.record.depends
            if parse_spec_name(spec) == dependency.record.name
        )

    def format_incompatibility(self, machine: Machine) -> str:
        """Return a sentence that says why this build does not run on `machine`."""
        incompatibility = self.compatibility.primary_incompatibility
        subject = self.format_subject(incompatibility)
        return f"{subject} {messages.format_incompatibility(incompatibility, machine)}"

    def format_subject(self, incompatibility: Incompatibility) -> str:
        """Return the subject of a sentence about `incompatibility`, one of this build's."""
        if self.jit_package and incompatibility.kind is IncompatibilityKind.JIT_DRIVER:
            return self.jit_package
        return str(self)


class CondaCandidateFinder:
    """The requirements of a request on one machine, and the candidates for each package."""

    def __init__(
        self, request: CondaRequest, machine: Machine, repodata: Repodata, state: CondaSolveState
    ) -> None:
        self.wheel_index = request.wheel_index
        self.machine = machine
        self.repodata = repodata
        self.state = state
        self.backends = CondaBackendSelector(
            machine, request.options.backends, state.installed, self.wheel_index
        )
        self.list_candidates = cache(self._create_candidates)
        self._check_requirements = cache(self._check_requirements_uncached)
        self.constraints = [
            constraint
            for constraint in (*request.constraints, *state.constraints)
            if constraint.is_applicable(machine)
        ]
        self.dropped_names: set[str] = set()  # The requirements that --retarget removed.
        requirements = [
            self._with_channel_spelling(requirement)
            for requirement in request.requirements
            if requirement.is_applicable(machine)
        ]
        if request.options.retarget:
            requirements = self._retarget_requirements(requirements)
        gpu_requirements = self.backends.select_backends(requirements, self.constraints, repodata)
        fallback_requirements = map(CondaRequirement, state.fallback_names)
        self.requirements = [*requirements, *gpu_requirements, *fallback_requirements]

    @property
    def requested_names(self) -> list[str]:
        """The package names of `requirements`, in order and without duplicates."""
        return list(dict.fromkeys(requirement.name for requirement in self.requirements))

    def _with_channel_spelling(self, requirement: CondaRequirement) -> CondaRequirement:
        """Return `requirement` with the first variant of its name that the channels have."""
        names = filter(self.repodata.get_records, requirement.name_variants)
        return replace(requirement, name=next(names, requirement.name))

    def _retarget_requirements(
        self, requirements: Iterable[CondaRequirement]
    ) -> list[CondaRequirement]:
        retargeted_requirements = []
        for requirement in requirements:
            if retargeted := retarget_requirement(requirement, self.repodata):
                retargeted_requirements.append(retargeted)
            else:
                self.dropped_names.add(requirement.name)
        return retargeted_requirements

    def list_restrictions(self, name: str) -> list[CondaRequirement]:
        """Return the requirements and the constraints on the package `name`."""
        return [r for r in (*self.requirements, *self.constraints) if r.name == name]

    def list_allowed_candidates(self, name: str) -> list[CondaCandidate]:
        """Return the candidates for `name` that the request allows, newest first."""
        candidates = self.list_candidates(name)
        for restriction in self.list_restrictions(name):
            urls = {record.url for record in self.repodata.list_matching_records(restriction)}
            candidates = [candidate for candidate in candidates if candidate.record.url in urls]
        return candidates

    def _create_candidates(self, name: str) -> list[CondaCandidate]:
        """Return all candidates for `name`, newest first."""
        wheel_index = self.wheel_index
        records = sorted(self.repodata.get_records(name), key=lambda r: r.version, reverse=True)
        candidates = [self.evaluate_record(record) for record in records]
        if "caps" in get_solver_rule(name, wheel_index=wheel_index):
            # The solver reads the same record objects, and so enforces these bounds.
            for candidate in candidates:
                upper_bounds = list_extra_upper_bounds(
                    candidate.record, self.machine.platform, wheel_index=wheel_index
                )
                depends = [*candidate.record.depends, *upper_bounds]
                candidate.rattler_record.depends = list(dict.fromkeys(depends))
        return candidates

    def evaluate_record(
        self, rattler_record: RepoDataRecord, record: CondaRecord | None = None
    ) -> CondaCandidate:
        """Return the candidate for `rattler_record`. If given, `record` is checked instead."""
        wheel_index = self.wheel_index
        record = record or from_rattler_record(rattler_record)
        build = derive_conda_build(record, self.machine.platform, wheel_index=wheel_index)
        jit_package = None
        if self.state.jit_package and find_toolkit_package([record.name], wheel_index=wheel_index):
            jit_package = self.state.jit_package
            compiler = get_solver_rule(jit_package, wheel_index=wheel_index)["jit_compiler"]
            build = replace(build, requires_driver_jit=True, compiler=compiler)
        fallback_name = None
        if build.cpu_fallback_requirement and not self.is_cpu_sufficient(build.cpu_feature):
            fallback_name = build.cpu_fallback_requirement
            build = replace(build, cpu_feature=None)
        lead = get_conda_family_lead(record.name, wheel_index=wheel_index)
        if lead and build.backend:
            compatibility = self._check_family_member(record.name, lead, build)
            has_selected_backend = self._has_selected_backend(record, lead, build)
            is_native = compatibility.is_native and self._has_confirmed_targets(build)
        else:
            usage = determine_usage(self.backends.families, None, build.backend)
            compatibility = self._check_requirements(build.machine_requirements, usage)
            has_selected_backend = not self._replaces_library_for_undetected_gpus(record, build)
            is_native = True
        return CondaCandidate(
            rattler_record=rattler_record,
            record=record,
            build=build,
            compatibility=compatibility,
            has_selected_backend=has_selected_backend,
            has_confirmed_native_code=is_native,
            jit_package=jit_package,
            fallback_name=fallback_name,
        )

    def is_cpu_sufficient(self, feature: str | None) -> bool:
        """Return True if the machine's CPU runs a build that requires `feature`."""
        requirements = Build(cpu_feature=feature).machine_requirements
        return self._check_requirements(requirements, Usage.CPU_ONLY).is_compatible

    def list_restricted_standalone_names(self) -> list[str]:
        """Return the standalone packages whose rules may limit their builds on this machine.

        The others are not checked, because a package such as numpy has thousands of builds.
        """
        return [
            name
            for name, rule in self.wheel_index.conda["standalone"].items()
            if "caps" in rule
            or not all(self.is_cpu_sufficient(row["cpu_feature"]) for row in rule.get("rows", ()))
        ]

    def _check_requirements_uncached(
        self, machine_requirements: tuple[tuple[str, Any], ...], usage: Usage
    ) -> CompatibilityResult:
        build = Build.from_dict(dict(machine_requirements))
        return check_compatibility(build, self.machine, usage, wheel_index=self.wheel_index)

    def _check_family_member(self, name: str, lead: str, build: Build) -> CompatibilityResult:
        """Check `build`. A CPU build is incompatible if its family is to use the GPU."""
        backend = self.backends.get_backend(name)
        usage = determine_usage(self.backends.families, lead, backend, installed_family=lead)
        compatibility = self._check_requirements(build.machine_requirements, usage)
        if usage is Usage.CPU_ONLY or build.backend != "cpu":
            return compatibility
        if self.machine.get_backend_gpus(backend):
            return check_backend_compatibility(
                backend, build, self.machine, wheel_index=self.wheel_index
            )
        missing_gpu = Incompatibility(IncompatibilityKind.ANY_GPU, backend)
        incompatibilities = (missing_gpu, *compatibility.incompatibilities)
        return replace(compatibility, incompatibilities=incompatibilities)

    def _has_selected_backend(self, record: CondaRecord, lead: str, build: Build) -> bool:
        installed_record = self.state.installed.get(record.name)
        if installed_record and lead in self.backends.families.families_without_visible_gpu:
            return record.is_same_build(installed_record)
        backend = self.backends.get_backend(record.name)
        if build.backend == backend:
            return True
        if backend != "cpu":
            return False
        # A GPU-only project has no CPU build, and the build for Apple's GPUs is also the CPU one.
        if self.wheel_index.projects[lead].is_gpu_only:
            return True
        accelerator = find_accelerator(build.backend)
        return accelerator is not None and accelerator.is_in_cpu_package

    def _has_confirmed_targets(self, build: Build) -> bool:
        if not build.confirmed:
            return False
        if build.evidence != "inferred":
            return True
        # A release that is newer than the wheel index may have dropped a GPU that CUDA has retired.
        gpus = self.machine.get_backend_gpus("cuda")
        return not any(
            drivers.get_last_toolkit_version(gpu, wheel_index=self.wheel_index) for gpu in gpus
        )

    def _replaces_library_for_undetected_gpus(self, record: CondaRecord, build: Build) -> bool:
        """Return True if `record` would change a CUDA library whose GPUs cannot be checked here."""
        if not (build.backend and self.backends.toolkit_for_undetected_gpus):
            return False
        installed_record = self.state.installed.get(record.name)
        return installed_record is not None and not record.is_same_build(installed_record)
