"""This module decides, without a search, whether one machine's result is also another's.

It is if every selected candidate runs equally well there, and every skipped candidate would be
skipped there too. In doubt the result is not reused, which costs only a resolution.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from accelpick.accelerators.cuda.versions import get_minimum_compiler_version
from accelpick.accelerators.incompatibility import UNAVAILABLE_BUILD_KINDS
from accelpick.compatibility.check import IncompatibilityKind, check_compatibility
from accelpick.compatibility.files import select_best_file
from accelpick.machine.drivers import get_native_cuda_version
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile, allows_python_version, strip_local_version
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import iter_gpu_subsets
from accelpick.resolution.index_access import find_dependency_index
from accelpick.resolution.model import GENERIC_BUILD, Candidate
from accelpick.resolution.ranking import get_build_sort_key
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex


@value_class
class _SkipReason:
    """This value says why a candidate was skipped: it is incompatible, or else not native."""

    build: Build
    usage: Usage
    requires_python: str | None
    is_incompatible: bool

    @property
    def key(self) -> tuple[object, ...]:
        """This is equal for reasons that apply to the same machines."""
        requirements = self.build.machine_requirements
        return requirements, self.usage, self.requires_python, self.is_incompatible

    def is_applicable(self, machine: Machine, wheel_index: WheelIndex) -> bool:
        """Return True if the candidate would be skipped on `machine` too."""
        compatibility = check_compatibility(
            self.build, machine, self.usage, wheel_index=wheel_index
        )
        if not compatibility.is_compatible:
            return True
        if not allows_python_version(self.requires_python, machine.python_version):
            return True
        return not (self.is_incompatible or compatibility.is_native)


def _get_machine_key(machine: Machine) -> object:
    """Return the properties of `machine` that decide the backends and the available files."""
    gpus = {gpu if gpu.integrated or gpu.error else gpu.vendor for gpu in machine.gpus}
    return machine.platform, machine.python, machine.libc_family, gpus, bool(machine.driver_error)


def _is_always_incompatible(candidate: Candidate) -> bool:
    """Return True if `candidate` is incompatible with every machine that has the same key."""
    return any(
        item.kind in UNAVAILABLE_BUILD_KINDS
        or item.kind is IncompatibilityKind.PLATFORM
        or (item.kind is IncompatibilityKind.PYTHON and not item.required_value)
        for item in candidate.compatibility.incompatibilities
    )


def _create_skip_reason(candidate: Candidate) -> _SkipReason | None:
    """Return why `candidate` was skipped, if that depends on the machine."""
    compatibility, build = candidate.compatibility, candidate.build
    if _is_always_incompatible(candidate):
        return None
    if compatibility.is_compatible and compatibility.is_native:
        return None
    required_values = {item.kind: item.required_value for item in compatibility.incompatibilities}
    # The minimum versions of glibc and macOS may come from its wheel tags.
    build = replace(
        build,
        glibc=required_values.get(IncompatibilityKind.GLIBC, build.glibc),
        macos=required_values.get(IncompatibilityKind.MACOS, build.macos),
    )
    return _SkipReason(
        build,
        candidate.usage,
        required_values.get(IncompatibilityKind.PYTHON),
        not compatibility.is_compatible,
    )


def _iter_skip_reasons(result: ResolutionResult) -> Iterator[_SkipReason]:
    finder = result.finder
    pending = list(finder.skipped_candidates)
    while pending:
        candidate = pending.pop()
        parts = finder.get_incompatible_parts(candidate)
        if parts and candidate.compatibility.is_compatible:
            pending += parts
        elif reason := _create_skip_reason(candidate):
            yield reason
    for candidate, incompatibility in finder.invalid_candidates.items():
        if incompatibility.kind is IncompatibilityKind.PYTHON:
            if candidate in result.solution.conflicts:
                requires_python = incompatibility.required_value
                yield _SkipReason(GENERIC_BUILD, Usage.CPU_ONLY, requires_python, True)


def _list_alternative_builds(result: ResolutionResult) -> list[tuple[Candidate, Candidate]]:
    """Return each selected CUDA framework, paired with each other CUDA build of its release."""
    return [
        (selected, alternative)
        for name, selected in result.solution.candidates.items()
        if result.wheel_index.get_project_role(name) == "framework"
        and selected.backend == "cuda"
        and not selected.direct
        for alternative in result.finder.factory.get_candidates(
            name, strip_local_version(selected.version)
        )
        if alternative is not selected
        and alternative.backend == "cuda"
        and not _is_always_incompatible(alternative)
    ]


class ResultReuseChecker:
    """This class checks machines against `result`. Equivalent conditions are checked once."""

    def __init__(self, result: ResolutionResult) -> None:
        self._result = result
        self._wheel_index = result.wheel_index
        self._served_machine = result.served_machine
        self._requested_machine = next(iter_gpu_subsets(result.machine))
        candidates = result.solution.candidates.values()
        self._selected_candidates = {
            (candidate.build.machine_requirements, candidate.usage): candidate
            for candidate in candidates
            if candidate.build is not GENERIC_BUILD
        }.values()
        self._files = {
            DistributionFile("", file.tag, requires_python=file.requires_python)
            for candidate in candidates
            if (file := candidate.file)
        }
        self._python_specifiers = {result.get_metadata(c).requires_python for c in candidates}
        self._alternative_builds = _list_alternative_builds(result)
        self._marker_values = result.evaluate_patch_level_markers()
        self._skip_reasons = {reason.key: reason for reason in _iter_skip_reasons(result)}.values()

    def can_reuse_for(self, machine: Machine) -> bool:
        """Return True if a resolution for `machine` would have the same solution."""
        machine = next(iter_gpu_subsets(machine))
        if machine == self._requested_machine:
            return True
        if self._served_machine != self._requested_machine:
            return False
        if _get_machine_key(machine) != _get_machine_key(self._served_machine):
            return False
        return (
            not self._may_have_wheel_for_sdist(machine)
            and self._has_same_dependency_index(machine)
            and self._is_equally_compatible(machine)
            and all(
                reason.is_applicable(machine, self._wheel_index) for reason in self._skip_reasons
            )
            and not self._has_machine_specific_fallback(machine)
            and self._has_same_marker_values(machine)
            and self._has_same_compiler_minimums(machine)
            and self._has_same_compiler_maximum(machine)
            and not self._prefers_other_build(machine)
        )

    def _may_have_wheel_for_sdist(self, machine: Machine) -> bool:
        """Return True if an sdist is selected, and `machine` may support other wheel tags."""
        served = self._served_machine
        has_same_tags = machine.libc == served.libc and machine.os_version == served.os_version
        return not has_same_tags and any(not file.tag for file in self._files)

    def _has_same_dependency_index(self, machine: Machine) -> bool:
        options = self._result.inputs.options
        served_index = find_dependency_index(self._served_machine, options, self._wheel_index)
        return served_index is find_dependency_index(machine, options, self._wheel_index)

    def _is_equally_compatible(self, machine: Machine) -> bool:
        python_version = machine.python_version
        return (
            all(
                check_compatibility(
                    candidate.build, machine, candidate.usage, wheel_index=self._wheel_index
                )
                == candidate.compatibility
                for candidate in self._selected_candidates
            )
            and all(select_best_file([file], machine) for file in self._files)
            and all(allows_python_version(text, python_version) for text in self._python_specifiers)
        )

    def _has_machine_specific_fallback(self, machine: Machine) -> bool:
        """Return True if a scanned package gave up a GPU or CPU feature that `machine` may have."""
        served = self._served_machine
        for candidate in self._result.solution.candidates.values():
            build = candidate.build
            if build.cpu_fallback_requirement and machine.cpu != served.cpu:
                return True
            if self._wheel_index.is_scanned_project(candidate.name) and not candidate.backend:
                if served.get_backend_gpus(build.backend or ""):
                    return True
        return False

    def _has_same_marker_values(self, machine: Machine) -> bool:
        values = self._result.evaluate_patch_level_markers(MarkerEvaluator(machine))
        return values == self._marker_values

    def _has_same_compiler_minimums(self, machine: Machine) -> bool:
        majors = {c.build.cuda_major or 0 for c in self._selected_candidates if c.build.compiler}
        return all(
            get_minimum_compiler_version(machine, major, wheel_index=self._wheel_index)
            == get_minimum_compiler_version(
                self._served_machine, major, wheel_index=self._wheel_index
            )
            for major in majors
        )

    def _has_same_compiler_maximum(self, machine: Machine) -> bool:
        """Return False if the driver limits a run-time compiler, and `machine` has another one."""
        if not any(candidate.build.requires_driver_jit for candidate in self._selected_candidates):
            return True
        return self._has_same_native_cuda(machine)

    def _has_same_native_cuda(self, machine: Machine) -> bool:
        other_cuda = get_native_cuda_version(machine, wheel_index=self._wheel_index)
        served_cuda = get_native_cuda_version(self._served_machine, wheel_index=self._wheel_index)
        return other_cuda == served_cuda

    def _prefers_other_build(self, machine: Machine) -> bool:
        """Return True if the driver of `machine` prefers another build of a selected release."""
        served_machine = self._served_machine
        if self._has_same_native_cuda(machine):
            return False
        return any(
            self._is_preferred(alternative, selected, machine)
            and not self._is_preferred(alternative, selected, served_machine)
            and check_compatibility(
                alternative.build, machine, wheel_index=self._wheel_index
            ).is_compatible
            for selected, alternative in self._alternative_builds
        )

    def _is_preferred(self, first: Candidate, second: Candidate, machine: Machine) -> bool:
        """Return True if the build of `first` ranks above that of `second` on `machine`."""
        first_key = get_build_sort_key(first, machine, self._wheel_index)
        second_key = get_build_sort_key(second, machine, self._wheel_index)
        return first_key < second_key
