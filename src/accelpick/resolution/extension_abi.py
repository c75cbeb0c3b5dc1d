"""This module finds the build of its framework that an extension is compiled against."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.model import (
    GENERIC_BUILD,
    Candidate,
    ProjectRequirement,
    RequirementOrigin,
)
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.scanned_variants import has_optional_variants, is_scanned_variant
from accelpick.wheel_index import rules
lazy from accelpick.resolution.framework_exports import FrameworkExports
lazy from accelpick.wheel_index.scanned_builds import get_linked_variants

# Yields the compatible candidates of a project that satisfy the requirements, best first.
MatchFunction = Callable[[str, Sequence[ProjectRequirement]], Iterator[Candidate]]


class ExtensionMatcher:
    """This class pairs extensions with the framework candidates that `iter_matches` yields."""

    def __init__(self, context: ResolutionContext, iter_matches: MatchFunction) -> None:
        self._context = context
        self._wheel_index = context.wheel_index
        self._iter_matches = iter_matches
        self._release_info = ReleaseInfoProvider(context)
        self._framework_candidates: dict[tuple[str, bool], Candidate | None] = {}
        # The frameworks that some solution has had.
        self._used_frameworks: set[str] = set()
        self._exports: dict[str, FrameworkExports] = {}
        self._linked_requirements: dict[Candidate, ProjectRequirement | None] = {}

    def clear_cache(self) -> None:
        self._framework_candidates = {}
        self._linked_requirements = {}

    def add_used_frameworks(self, candidates: Mapping[str, Candidate]) -> list[str]:
        """Make the optional frameworks among `candidates` count. Return the packages affected."""
        names = [
            candidate.name
            for candidate in candidates.values()
            if candidate.scan
            and candidate.scan.framework in candidates.keys() - self._used_frameworks
            and not self.get_framework_requirement(candidate)
        ]
        self._used_frameworks.update(candidates.keys() & self._wheel_index.symbol_patterns.keys())
        return names

    def get_exports(self, framework: str) -> FrameworkExports:
        """Return what the releases of `framework` export. After a change, call `clear_cache`."""
        if framework not in self._exports:
            self._exports[framework] = FrameworkExports(framework, self._context)
        return self._exports[framework]

    def get_framework_requirement(self, candidate: Candidate) -> ProjectRequirement | None:
        """Return the requirement of `candidate` on its framework, if it is an extension."""
        if is_scanned_variant(candidate, self._wheel_index):
            return self._create_variant_requirement(candidate)
        if candidate.scan:
            if candidate not in self._linked_requirements:
                self._linked_requirements[candidate] = self._create_linked_requirement(candidate)
            return self._linked_requirements[candidate]
        project = self._wheel_index.get_project(candidate.name)
        build = candidate.build
        if not project:
            return None
        name = project.extended_framework
        is_vendor_build = (
            build is GENERIC_BUILD and candidate.installed and candidate.installed.is_inherited
        )
        if is_vendor_build and project.follows_lead:
            name = project.family_lead
        if not name:
            return None
        origin = RequirementOrigin.BUILD_RULE
        if candidate.installed and (build is GENERIC_BUILD or build.source_build_file):
            # It was compiled against the installed framework.
            if name not in self._context.environment.packages:
                return None
            return ProjectRequirement(name, installed_only=True, origin=origin)
        if build is GENERIC_BUILD:
            return None
        specifier = self._get_framework_specifier(candidate, name)
        # A build that must be compiled anyway is no reason to replace the installed framework.
        existing_framework = (
            self._find_existing_framework(name) if build.source_build_file else None
        )
        return ProjectRequirement(
            name,
            specifier,
            variants=build.compatible_variants,
            abi=build.abi,
            installed_only=bool(existing_framework and existing_framework.installed),
            origin=origin,
        )

    def with_user_requirements(self, requirement: ProjectRequirement) -> list[ProjectRequirement]:
        """Return `requirement`, followed by the user's requirements on the same project."""
        return [requirement, *self._context.request.requirements.get(requirement.name, ())]

    def find_framework_candidate(self, requirement: ProjectRequirement) -> Candidate | None:
        """Return the best candidate that satisfies both `requirement` and the user."""
        key = (str(requirement), requirement.installed_only)
        if key not in self._framework_candidates:
            matches = self._iter_matches(requirement.name, self.with_user_requirements(requirement))
            self._framework_candidates[key] = next(matches, None)
        return self._framework_candidates[key]

    def requires_framework_change(self, candidate: Candidate) -> bool:
        """Return True if `candidate` needs another framework build than the existing one."""
        if not (requirement := self.get_framework_requirement(candidate)):
            return self._shadows_inherited_lead(candidate)
        if not (existing_framework := self._find_existing_framework(requirement.name)):
            return False
        return not replace(requirement, installed_only=False).is_satisfied_by(existing_framework)

    def _shadows_inherited_lead(self, candidate: Candidate) -> bool:
        """Return True if `candidate` follows another release than that of its inherited lead.

        The result is False unless some release of its project does follow the inherited one.
        """
        project = self._wheel_index.get_project(candidate.name)
        if not (project and project.follows_lead and project.family_lead):
            return False
        lead = self._context.environment.packages.get(project.family_lead)
        # PyPI's builds do not load with conda's.
        if not (lead and lead.is_inherited) or lead.is_conda_managed:
            return False
        # These have a rank of their own.
        if candidate.installed or candidate.is_yanked or candidate.version.is_prerelease:
            return False
        existing = self._find_existing_framework(lead.name)
        if not existing or project.name in self._context.request.upgrade_names:
            return False

        def follows_inherited_lead(version: Version) -> bool:
            lead_version = rules.get_family_lead_version(project, strip_local_version(version))
            return lead_version == strip_local_version(lead.version)

        if follows_inherited_lead(candidate.version):
            return False
        return any(map(follows_inherited_lead, project.release_records))

    def _create_linked_requirement(self, candidate: Candidate) -> ProjectRequirement | None:
        """Return the requirement of the scanned `candidate` on the framework that it links."""
        scan = candidate.scan
        assert scan
        name = scan.framework
        if not name or name not in self._wheel_index.projects:
            return None
        if name not in self._used_frameworks and self._is_optional_framework(candidate, name):
            return None
        specifier = self.get_exports(name).get_specifier(scan.framework_symbols)
        for requirement in map(parse_requirement, candidate.build.requires):
            if requirement.name == name:
                specifier &= requirement.specifier
        return ProjectRequirement(
            name,
            specifier,
            variants=get_linked_variants(scan, candidate.build, self._wheel_index.projects[name]),
            abi=self._get_linked_abi(name, specifier),
            origin=RequirementOrigin.BINARY,
        )

    def _create_variant_requirement(self, candidate: Candidate) -> ProjectRequirement:
        """Return the requirement of a vendor's scanned wheel on the build that it is made for."""
        name = self._wheel_index.projects[candidate.name].family["variants_of"]
        specifier = self._get_framework_specifier(candidate, name)
        if candidate.scan and candidate.scan.framework_symbols:
            specifier &= self.get_exports(name).get_specifier(candidate.scan.framework_symbols)
        variants = candidate.build.compatible_variants
        is_optional = has_optional_variants(candidate.name, self._wheel_index)
        origin = RequirementOrigin.BUILD_RULE if is_optional else RequirementOrigin.BINARY
        # The pattern for the ABI excludes a third party's build, which has no variant.
        return ProjectRequirement(name, specifier, variants=variants, abi="*", origin=origin)

    def _is_optional_framework(self, candidate: Candidate, name: str) -> bool:
        """Return True if only an extra of `candidate` requires `name`, which is not in use."""
        context = self._context
        if candidate.name in self._wheel_index.projects:
            return False
        if name in context.request.requirements or name in context.environment.packages:
            return False
        lines = self._release_info.get_candidate_metadata(candidate).requires
        framework_lines = [line for line in lines if re.match(rf"{name}(?![\w.-])", line)]
        return bool(framework_lines) and all("extra ==" in line for line in framework_lines)

    def _get_linked_abi(self, name: str, specifier: SpecifierSet) -> str | None:
        """Return the C++ ABI of the recorded wheels, if `specifier` allows builds of another."""
        project = self._wheel_index.projects[name]
        builds = [
            build
            for release in specifier.filter(project.release_records)
            for build in rules.get_release_builds(project, release, self._context.machine.platform)
        ]
        recorded_abis = {build.abi for build in builds if not build.index}
        if len(recorded_abis) == 1 and len({build.abi for build in builds}) > 1:
            return recorded_abis.pop()
        return None

    def _get_framework_specifier(self, candidate: Candidate, framework: str) -> SpecifierSet:
        """Return the versions of `framework` that the rules and metadata of `candidate` allow."""
        requirements = [parse_requirement(text) for text in candidate.build.requires]
        release = strip_local_version(candidate.version)
        if metadata := self._release_info.get_release_metadata(candidate.name, release):
            requirements += self._context.markers.get_applicable_requirements(metadata.requires)
        specifier = SpecifierSet()
        for requirement in requirements:
            if canonicalize_name(requirement.name) == framework:
                specifier &= requirement.specifier
        return specifier

    def _find_existing_framework(self, name: str) -> Candidate | None:
        """Return the best candidate of `name` if it is the installed or locked one."""
        best = self.find_framework_candidate(ProjectRequirement(name))
        pin = self._context.preferences.pins.get(name)
        if best and (best.installed or (pin and pin.matches_candidate(best))):
            return best
        return None
