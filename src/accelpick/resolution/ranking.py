"""This module orders candidates: by tier across releases, and by sort key within a release."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from accelpick.accelerators.incompatibility import UNAVAILABLE_BUILD_KINDS
from accelpick.accelerators.registry import get_runtime_sort_key
from accelpick.compatibility.check import IncompatibilityKind
from accelpick.machine.model import Machine
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.extension_abi import ExtensionMatcher
from accelpick.resolution.factory import CandidateFactory
from accelpick.resolution.model import GENERIC_BUILD, Candidate, ProjectRequirement
from accelpick.resolution.scanned_variants import get_variant_framework
from accelpick.wheel_index.model import Project, WheelIndex


class CandidateTier(IntEnum):
    """Any release in an earlier tier is preferred to the newest release in a later one."""

    BEST = 0
    # This applies only with `--prefer-binary`, or if a platform index has wheels of the project.
    SOURCE = 1
    # This applies only with `Preferences.avoid_build_env`.
    REQUIRES_BUILD_ENV = 2
    # The rules prefer other builds, for example to one that requires every device wheel.
    LAST_RESORT = 3
    NOT_NATIVE = 4
    # An extension's wheel is for another framework build than the installed or locked one.
    CHANGES_FRAMEWORK = 5
    EXTENSION_SOURCE = 6
    CPU_FALLBACK = 7
    UNKNOWN_BUILD = 8
    # The remaining tiers are used only if no earlier one has a match.
    PRERELEASE = 9
    YANKED = 10


def select_closest_candidate(candidates: Sequence[Candidate]) -> Candidate:
    """Return the first of the incompatible `candidates` with the fewest incompatibilities."""
    return min(candidates, key=_get_incompatibility_distance)


def _get_incompatibility_distance(candidate: Candidate) -> tuple[bool, bool, int, list[int]]:
    incompatibilities = candidate.compatibility.incompatibilities
    kinds = sorted(item.kind.value for item in incompatibilities)
    # A candidate that is unavailable says nothing about the machine.
    is_unavailable = any(item.kind in UNAVAILABLE_BUILD_KINDS for item in incompatibilities)
    return is_unavailable, IncompatibilityKind.PLATFORM.value in kinds, len(kinds), kinds


def _to_descending_key(version: Sequence[int]) -> list[int]:
    return [-part for part in version]


def get_build_sort_key(
    candidate: Candidate, machine: Machine, wheel_index: WheelIndex
) -> tuple[object, ...]:
    """Return a key that orders one release's builds, best for `machine` first.

    Builds with equal keys remain in the order of the rules file.
    """
    build = candidate.build
    needs_vendor_index = bool(candidate.index or (build.extras and build.index))
    runtime_key = get_runtime_sort_key(build, machine, wheel_index=wheel_index)
    return candidate.is_cpu_fallback, needs_vendor_index, runtime_key


class CandidateRanker:
    """This class ranks candidates by the options, the pins and the installed packages."""

    def __init__(
        self,
        context: ResolutionContext,
        factory: CandidateFactory,
        extension_matcher: ExtensionMatcher,
    ) -> None:
        self._machine = context.machine
        self._wheel_index = context.wheel_index
        self._options = context.options
        self._preferences = context.preferences
        self._factory = factory
        self._extension_matcher = extension_matcher

    def get_tier(self, candidate: Candidate, *, allow_prereleases: bool) -> CandidateTier:
        """Return the tier of the compatible `candidate`."""
        project = self._wheel_index.get_project(candidate.name)
        if candidate.direct:
            return CandidateTier.BEST
        if candidate.is_cpu_fallback and not self._options.pypi_only:
            return CandidateTier.CPU_FALLBACK
        may_be_extension = project or candidate.scan or candidate.build.index
        if may_be_extension and self._extension_matcher.requires_framework_change(candidate):
            if candidate.from_source:
                return CandidateTier.EXTENSION_SOURCE
            return CandidateTier.CHANGES_FRAMEWORK
        if self._is_installed_or_pinned(candidate):
            return CandidateTier.BEST
        if candidate.is_yanked:
            return CandidateTier.YANKED
        is_nightly = self._options.nightly and candidate.index and candidate.version.is_devrelease
        if candidate.version.is_prerelease and not (allow_prereleases or is_nightly):
            return CandidateTier.PRERELEASE
        return self._get_build_tier(candidate, project)

    def get_sort_key(self, candidate: Candidate) -> tuple[object, ...]:
        """Return a key that orders the candidates of one release, best first."""
        pin = self._preferences.pins.get(candidate.name)
        is_pinned = (
            pin
            and pin.variant
            and pin.matches_candidate(candidate)
            and not candidate.is_cpu_fallback
        )
        pin_key = (not is_pinned, not pin)
        build_key = get_build_sort_key(candidate, self._machine, self._wheel_index)
        # An extension's best build is the one for the best build of its framework.
        if framework := self._find_framework(candidate):
            release_key = _to_descending_key(framework.version.release)
            framework_key = get_build_sort_key(framework, self._machine, self._wheel_index)
            source_key = self._has_other_source(candidate, framework)
            is_fallback = framework.is_cpu_fallback
            return pin_key, 0, is_fallback, release_key, framework_key, source_key, build_key
        return pin_key, 1, *build_key

    def _has_other_source(self, candidate: Candidate, framework: Candidate) -> bool:
        """Return True if only one of a scanned `candidate` and its `framework` is a vendor's."""
        if not get_variant_framework(candidate.name, self._wheel_index):
            return False
        is_vendor_framework = framework.index or (framework.installed and framework.version.local)
        return bool(candidate.index) != bool(is_vendor_framework)

    def _is_installed_or_pinned(self, candidate: Candidate) -> bool:
        if candidate is self._factory.get_installed_candidate(candidate.name):
            return True
        pin = self._preferences.pins.get(candidate.name)
        return bool(pin and pin.matches_candidate(candidate) and pin.allows_format(candidate))

    def _get_build_tier(self, candidate: Candidate, project: Project | None) -> CandidateTier:
        build = candidate.build
        if project and build is GENERIC_BUILD:
            return CandidateTier.UNKNOWN_BUILD
        if project and project.extended_framework and candidate.from_source:
            return CandidateTier.EXTENSION_SOURCE
        # A scanned package that the driver has to compile is no reason to take an older release.
        if not candidate.compatibility.is_native and not candidate.scan:
            return CandidateTier.NOT_NATIVE
        if build.is_last_resort:
            return CandidateTier.LAST_RESORT
        if self._preferences.avoid_build_env and build.env and not build.is_default_target:
            return CandidateTier.REQUIRES_BUILD_ENV
        is_prebuilt = candidate.name in self._factory.platform_wheels.prebuilt_names
        if candidate.from_source and (is_prebuilt or self._options.sources.prefer_binary):
            return CandidateTier.SOURCE
        return CandidateTier.BEST

    def _find_framework(self, candidate: Candidate) -> Candidate | None:
        """Return the best framework candidate for `candidate`, if it is a compatible extension."""
        if not candidate.compatibility.is_compatible:
            return None
        requirement = self._extension_matcher.get_framework_requirement(candidate)
        if not requirement:
            # Beside a vendor's variants, a wheel that links no framework suits its best build.
            if not (name := get_variant_framework(candidate.name, self._wheel_index)):
                return None
            requirement = ProjectRequirement(name)
        return self._extension_matcher.find_framework_candidate(requirement)
