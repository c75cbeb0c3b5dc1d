"""This module defines the result of a resolution, and the queries that other packages use."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.version import Version

from accelpick.accelerators.rocm_devices import list_device_extras, list_vendor_dependencies
from accelpick.config.inputs import Inputs
from accelpick.config.requirements import InputRequirement
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.release import (
    DistributionFile,
    DistributionMetadata,
    ReleaseListing,
    parse_requirement,
    strip_local_version,
)
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import BackendSelector, determine_usage
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    GENERIC_BUILD,
    Candidate,
    ProjectRequirement,
    RequirementsWithParents,
    Solution,
    list_project_requirements,
    split_key,
)
from accelpick.resolution.preferences import Pin
from accelpick.resolution.ranking import select_closest_candidate
from accelpick.resolution.scan_scheduler import list_unscanned_candidates
from accelpick.resolution.substitutions import Substitutions
from accelpick.value_classes import value_class
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.resolution.conflicts import format_conflict_lines, minimize_conflict
lazy from accelpick.resolution.cpu_fallback import is_cpu_fallback_allowed
lazy from accelpick.wheel_index.scanned_builds import create_scanned_build

_PATCH_LEVEL_MARKER_PATTERN = re.compile(
    "python_full_version|implementation_version|platform_release"
)


@value_class(eq=False)
class ResolutionResult:
    """This value holds a solution, and answers the queries for a plan or a lock."""

    inputs: Inputs
    # It has every GPU, including those that `served_machine` lacks.
    machine: Machine
    solution: Solution
    substitutions: Substitutions
    # The versions that an installer would see in addition to those in the listings.
    extra_visible_versions: Mapping[str, set[Version]]
    # Only modules of this package use it. Other packages use the queries below.
    finder: CandidateFinder

    # The request

    @property
    def requests(self) -> Sequence[InputRequirement]:
        """These are the input requirements whose markers match. Each has a name."""
        return self.finder.context.request.input_requirements

    @property
    def served_machine(self) -> Machine:
        """This is `machine` with only the GPUs that the solution supports."""
        return self.finder.context.machine

    @property
    def wheel_index(self) -> WheelIndex:
        return self.finder.context.wheel_index

    @property
    def backend_selector(self) -> BackendSelector:
        return self.finder.backend_selector

    @property
    def environment(self) -> InstalledEnvironment:
        return self.finder.context.environment

    @property
    def pins(self) -> Mapping[str, Pin]:
        """These are the preferred versions that the resolution was given."""
        return self.finder.context.preferences.pins

    @property
    def is_complete(self) -> bool:
        """This is True if the whole graph was resolved, and not only the wheel index's projects."""
        return self.finder.context.repository is not None

    def list_user_requirements(self, name: str) -> list[ProjectRequirement]:
        """Return the requirements on `name` that are roots of the solution."""
        pairs = self.solution.list_requirements(name)
        return [requirement for requirement, parent in pairs if parent is None]

    def list_constraints(self, name: str) -> Sequence[ProjectRequirement]:
        return self.finder.context.request.constraints.get(name, ())

    def get_required_hashes(self, name: str) -> frozenset[str]:
        """Return the hashes that the user allows for `name`, or an empty set if any is allowed."""
        return self.finder.context.request.required_hashes.get(name, frozenset())

    def get_vendor_listing(self, candidate: Candidate) -> ReleaseListing | None:
        """Return the page of `candidate` on its vendor's index, if the resolution has read it."""
        index, repository = candidate.index, self.finder.context.repository
        if not (index and index.has_project_pages and repository) or candidate.is_unconfirmed:
            return None
        return repository.indexes.get_vendor_listing(index, candidate.name)

    def is_bound_to_index(self, name: str) -> bool:
        """Return True if `name` may come from only one index."""
        return name in self.finder.context.request.project_indexes

    # The selected candidates

    @cached_property
    def primary_candidates(self) -> list[Candidate]:
        """These are the requested packages in order, and then those that the hardware selects."""
        candidates = self.solution.candidates
        names = [self.get_resolved_name(request.name) for request in self.requests if request.name]
        names += filter(self._is_framework, candidates)
        names += sorted(name for name in candidates if self.is_hardware_dependent(name))
        return [candidates[name] for name in dict.fromkeys(names)]

    @property
    def run_env(self) -> dict[str, str]:
        """These environment variables must be set whenever the packages run."""
        variables: dict[str, str] = {}
        for candidate in self.solution.candidates.values():
            variables.update(candidate.compatibility.env)
        return variables

    def get_resolved_name(self, name: str) -> str:
        """Return the project that satisfies a request for `name`."""
        return (
            self.substitutions.replacements.get(name)
            or self.solution.substitutes.get(name)
            or self.substitutions.narrowed_choices.get(name)
            or name
        )

    @cached_property
    def dependency_substitutes(self) -> dict[str, str]:
        """This maps each generic name that a package's metadata requires to its substitute."""
        if not self.is_complete:
            return dict(self._iter_vendor_substitutes())
        substitutes = dict(self.substitutions.replacements)
        for name in (*self.substitutions.narrowed_choices, *self.solution.substitutes):
            is_placeholder = self.wheel_index.is_placeholder_project(name)
            if is_placeholder and self._is_required_by_metadata(name):
                substitutes[name] = self.get_resolved_name(name)
        return substitutes

    @property
    def prebuilt_names(self) -> Collection[str]:
        """The dependencies whose sdists were passed over, because a platform index has wheels."""
        return self.finder.factory.platform_wheels.prebuilt_names

    def get_metadata(self, candidate: Candidate) -> DistributionMetadata:
        return self.finder.release_info.get_candidate_metadata(candidate)

    def get_extras(self, candidate: Candidate) -> set[str]:
        """Return the extras to install `candidate` with. A build's is spelled as its variant."""
        name, variant = candidate.name, candidate.build.variant or ""
        extras = {
            extra
            for request in self._requests_by_resolved_name.get(name, ())
            for extra in request.extras
            if f"{name}[{extra}]" in self.solution.requirements
        }
        if candidate.extra and extras.isdisjoint(candidate.build.extras):
            extras.add(candidate.extra)
        extras.update(list_device_extras(candidate.build))
        return {variant if variant.replace("_", "-") == extra else extra for extra in extras}

    @cached_property
    def _requests_by_resolved_name(self) -> dict[str, list[InputRequirement]]:
        requests: dict[str, list[InputRequirement]] = {}
        for request in self.requests:
            requests.setdefault(self.get_resolved_name(request.name or ""), []).append(request)
        return requests

    @cached_property
    def unconfirmed_candidates(self) -> list[Candidate]:
        """These selected candidates are on a vendor index that has not been queried."""
        return [item for item in self.solution.candidates.values() if item.is_unconfirmed]

    def get_unchecked_reason(self, candidate: Candidate) -> str | None:
        """Return why the binaries of `candidate` could not be scanned, if that is so."""
        finder = self.finder
        repository = finder.context.repository
        if repository and candidate.file and finder.factory.scan_evaluator.is_scannable(candidate):
            return repository.wheel_scan_cache.failures.get(candidate.file.url)
        return None

    def list_unscanned_candidates(self) -> list[Candidate]:
        """Return the selected wheels to scan after their download."""
        return list_unscanned_candidates(self.finder, self.solution)

    def is_cpu_only_dependency(self, name: str) -> bool:
        """Return True if `name` stays on the CPU because no solution lets it use the GPU."""
        return name in self.backend_selector.cpu_only_dependencies

    def is_blocked_by_gpu(self, name: str) -> bool:
        """Return True if, for some requirement on `name`, no build runs on the GPU."""
        return name in self.finder.blocked_candidates

    def get_lock_usage(self, candidate: Candidate) -> Usage:
        """Return the usage that a lock records for the selected `candidate`."""
        selector = self.backend_selector
        family_lead = self._get_framework_family(candidate.name)
        if self.wheel_index.is_scanned_project(candidate.name) and candidate.build.backend:
            return self._get_scanned_lock_usage(candidate, candidate.build.backend)
        if family_lead:
            # A CPU-only project that is required by name is as right on a machine with a GPU.
            project = self.wheel_index.projects[candidate.name]
            is_cpu_requested = (
                bool(self.wheel_index.get_substitutes(family_lead))
                and candidate.name not in self.solution.substitutes.values()
                and rules.get_supported_backends(project) == {"cpu"}
            )
        else:
            is_cpu_requested = any(map(selector.is_forced_to_cpu, self._new_framework_families))
        return determine_usage(
            selector,
            family_lead,
            candidate.backend,
            for_lock=True,
            is_cpu_requested=is_cpu_requested,
        )

    @cached_property
    def _new_framework_families(self) -> set[str]:
        """These are the family leads of the selected frameworks that are not installed yet."""
        names = (name for name, item in self.solution.candidates.items() if not item.installed)
        return set(filter(None, map(self._get_framework_family, names)))

    def _get_scanned_lock_usage(self, candidate: Candidate, backend: str) -> Usage:
        """Return the usage to record for `candidate`, whose scan shows code for `backend`."""
        name, machine = candidate.name, self.served_machine
        if candidate.usage is not Usage.CPU_ONLY:
            return Usage.GPU_OPTIONAL
        if machine.get_backend_gpus(backend) or self.backend_selector.is_forced_to_cpu(name):
            return Usage.CPU_ONLY
        version = strip_local_version(candidate.version)
        gpu_build = create_scanned_build(
            name, version, machine.platform, candidate.scan, [backend], wheel_index=self.wheel_index
        )
        assert gpu_build
        # The lock does not provide the libraries that it loads only for a GPU.
        if gpu_build.shared_libraries != candidate.build.shared_libraries:
            return Usage.CPU_ONLY
        if gpu_build.cuda_library_requirements != candidate.build.cuda_library_requirements:
            return Usage.CPU_ONLY
        is_requested = name in self.finder.context.request.requirements
        if is_cpu_fallback_allowed(name, self.wheel_index, is_requested=is_requested):
            return Usage.GPU_IF_COMPATIBLE
        return Usage.GPU_OPTIONAL

    @cached_property
    def patch_level_markers(self) -> list[tuple[Marker, str]]:
        """These markers, each with its extra, depend on the Python patch release or the kernel."""
        requests = (*self.inputs.requirements, *self.inputs.constraints)
        markers = [(request.marker, "") for request in requests]
        for name, extra in map(split_key, self.solution.requirements):
            candidate = self.solution.candidates.get(name)
            if not candidate or extra == ANY_SUBSTITUTE:
                continue
            requires = self.get_metadata(candidate).requires
            lines = filter(_PATCH_LEVEL_MARKER_PATTERN.search, requires)
            extras = [extra] if extra else ["", candidate.extra]
            with suppress(InvalidRequirement):  # The line belongs to an extra that is not used.
                markers += [(parse_requirement(line).marker, e) for line in lines for e in extras]
        return [
            (marker, extra)
            for marker, extra in markers
            if marker and _PATCH_LEVEL_MARKER_PATTERN.search(str(marker))
        ]

    def evaluate_patch_level_markers(self, markers: MarkerEvaluator | None = None) -> list[bool]:
        """Return the values of `patch_level_markers`, by default for `served_machine`."""
        markers = markers or self.finder.context.markers
        return [
            markers.evaluate_marker(marker, extra) for marker, extra in self.patch_level_markers
        ]

    # The alternatives

    def get_listing(self, name: str) -> ReleaseListing:
        """Return the releases of `name` on the user's indexes, or else in the wheel index."""
        return self.finder.release_info.get_listing(name)

    def filter_allowed_files(
        self, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> list[DistributionFile]:
        """Return those of `files` that neither `--hash` nor `--exclude-newer` excludes."""
        return FileSelector(self.finder.context).filter_allowed_files(candidate, files)

    def iter_allowed_candidates(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Iterator[Candidate]:
        """Yield the candidates that `requirements` and the constraints allow, compatible or not."""
        return self.finder.iter_allowed_candidates(name, requirements)

    def evaluate_candidate(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the incompatibilities of its metadata, parts and framework."""
        return self.finder.evaluate_candidate(candidate)

    def is_installed_build(self, candidate: Candidate) -> bool:
        """Return True if `candidate` is the installed build, and does not just share its files."""
        if not candidate.installed:
            return False
        return candidate is self.finder.factory.get_installed_candidate(candidate.name)

    def get_framework_requirement(self, candidate: Candidate) -> ProjectRequirement | None:
        """Return the requirement of `candidate` on its framework, if it is an extension."""
        return self.finder.extension_matcher.get_framework_requirement(candidate)

    def requires_framework_change(self, candidate: Candidate) -> bool:
        """Return True if `candidate` needs another framework build than the existing one."""
        return self.finder.extension_matcher.requires_framework_change(candidate)

    def describe_conflict(self, conflict: RequirementsWithParents) -> list[str]:
        """Return a line for each requirement of `conflict` that contributes to it."""
        return format_conflict_lines(minimize_conflict(self.finder, conflict))

    def find_conflict_cause(self, conflict: RequirementsWithParents) -> Candidate | None:
        """Return the incompatible candidate that is the reason for `conflict`, if there is one."""
        requirements = list_project_requirements(conflict[-1:])
        if not requirements or self.finder.can_satisfy(requirements):
            return None
        allowed = self.iter_allowed_candidates(requirements[0].name, requirements)
        rejected = [
            candidate
            for candidate in map(self.evaluate_candidate, allowed)
            if not candidate.compatibility.is_compatible
        ]
        return select_closest_candidate(rejected) if rejected else None

    def is_hardware_dependent(self, name: str) -> bool:
        """Return True if the scan or the rules of `name` may have changed its selection."""
        candidate = self.solution.candidates[name]
        if not self.wheel_index.is_scanned_project(name):
            return False
        if candidate.scan and candidate.scan.is_accelerator_package:
            return True
        if self.is_cpu_only_dependency(name):
            return True
        is_runtime_library = self.wheel_index.get_project_role(name) == "runtime"
        return not is_runtime_library and name in self._names_with_incompatible_successor

    @cached_property
    def _names_with_incompatible_successor(self) -> set[str]:
        return {
            candidate.name
            for candidate in self.finder.skipped_candidates
            if candidate.file
            and candidate.build is not GENERIC_BUILD
            and not candidate.compatibility.is_compatible
        }

    def _iter_vendor_substitutes(self) -> Iterator[tuple[str, str]]:
        """Yield each generic name in the solution, with the substitute that an unread wheel has."""
        for parent in self.unconfirmed_candidates:
            for name in list_vendor_dependencies(parent.build):
                group = self.wheel_index.get_substitute_group(name)
                if group and group != name and group in self.solution.candidates:
                    yield group, name

    def _is_required_by_metadata(self, generic_name: str) -> bool:
        pairs = self.solution.list_requirements(self.get_resolved_name(generic_name))
        return any(
            re.match(rf"{generic_name}(?![\w.-])", line, re.IGNORECASE)
            for _, parent in pairs
            if parent
            for line in self.get_metadata(parent).requires
        )

    def _is_framework(self, name: str) -> bool:
        return self.wheel_index.get_project_role(name) == "framework"

    def _get_framework_family(self, name: str) -> str | None:
        """Return the family lead of `name`, or None if it is not a framework."""
        return self.wheel_index.projects[name].family_lead if self._is_framework(name) else None
