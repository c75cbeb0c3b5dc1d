"""This module finds the compatible candidates that satisfy a set of requirements, best first."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.config.options import PrereleaseMode
from accelpick.models.release import strip_local_version
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.candidate_enumeration import CandidateEnumerator
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.extension_abi import ExtensionMatcher
from accelpick.resolution.factory import CandidateFactory
from accelpick.resolution.model import GENERIC_BUILD, Candidate, ProjectRequirement, get_match_keys
from accelpick.resolution.prereleases import allows_prereleases, get_prerelease_mode
from accelpick.resolution.ranking import CandidateRanker, CandidateTier, select_closest_candidate
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.successors import SuccessorTracker
from accelpick.resolution.torch_backend import apply_torch_backend, check_torch_backend
lazy from accelpick.resolution.cpu_fallback import is_cpu_fallback_allowed


class CandidateFinder:
    """This class finds candidates, and records the rejected ones. It is not thread-safe."""

    def __init__(self, context: ResolutionContext, backend_selector: BackendSelector) -> None:
        self.context = context
        self._wheel_index = context.wheel_index
        self.backend_selector = backend_selector
        apply_torch_backend(context, backend_selector)
        self.release_info = ReleaseInfoProvider(context)
        self.factory = CandidateFactory(context, backend_selector)
        self.extension_matcher = ExtensionMatcher(context, self.iter_matches)
        self._ranker = CandidateRanker(context, self.factory, self.extension_matcher)
        self._enumerator = CandidateEnumerator(
            context, backend_selector, self.factory, self._ranker
        )
        self._evaluated_candidates: dict[Candidate, Candidate] = {}
        self._satisfiability_cache: dict[object, bool] = {}
        self._invalid_candidates: dict[Candidate, Incompatibility] = {}
        self._incompatible_parts: dict[Candidate, list[Candidate]] = {}
        self._skipped_candidates: set[Candidate] = set()
        # By project, the version at or below which its releases lack a successor's GPU dependency.
        self.regressed_versions: dict[str, Version] = {}
        # By project, a GPU package that was excluded from requirements which had no match.
        self.blocked_candidates: dict[str, Candidate] = {}
        # By project, the first candidate that failed on one of `blocked_candidates`.
        self.blocked_dependants: dict[str, Candidate] = {}

    @property
    def invalid_candidates(self) -> Mapping[Candidate, Incompatibility]:
        """These candidates were rejected after their metadata was read."""
        return self._invalid_candidates

    @property
    def skipped_candidates(self) -> Collection[Candidate]:
        """The search passed these candidates because they are incompatible or in a later tier."""
        return self._skipped_candidates

    def get_incompatible_parts(self, candidate: Candidate) -> Sequence[Candidate]:
        """Return the rejected candidates of a part or framework that `candidate` needs."""
        return self._incompatible_parts.get(candidate, ())

    def reject_candidate(self, candidate: Candidate, incompatibility: Incompatibility) -> None:
        """Exclude `candidate` from later matches, because its metadata has `incompatibility`."""
        self._invalid_candidates[candidate] = incompatibility

    def confirm_candidate(self, candidate: Candidate) -> None:
        """Query the vendor index of `candidate`, and discard the results that depend on it."""
        self.factory.confirm_candidate(candidate)
        self._evaluated_candidates = {}
        self.extension_matcher.clear_cache()

    def invalidate_projects(self, names: Iterable[str]) -> None:
        """Discard the candidates of `names`, and every result that may depend on them."""
        for name in names:
            self.factory.invalidate_project(name)
            self._skipped_candidates -= {c for c in self._skipped_candidates if c.name == name}
        self._evaluated_candidates = {}
        self._satisfiability_cache = {}
        self.extension_matcher.clear_cache()

    def can_run_on_cpu_only(self, name: str) -> bool:
        """Return True if the GPU excluded `name`, which may stay in a plan without using it."""
        candidate = self.blocked_candidates.get(name)
        if not (candidate and self._wheel_index.is_scanned_project(name)):
            return False
        incompatibilities = candidate.compatibility.incompatibilities
        if any(item.project or not item.concerns_gpu for item in incompatibilities):
            return False  # It cannot load.
        if name in self.backend_selector.cpu_only_dependencies:
            return False
        is_requested = name in self.context.request.requirements
        return is_cpu_fallback_allowed(name, self._wheel_index, is_requested=is_requested)

    def iter_matches(
        self,
        name: str,
        requirements: Sequence[ProjectRequirement],
        *,
        failed_releases: Collection[Version] = (),
        record_skipped: bool = False,
    ) -> Iterator[Candidate]:
        """Yield the compatible candidates that satisfy `requirements` and the constraints.

        They are evaluated lazily, so the first usually costs the work for one release.
        `failed_releases` are omitted, without making a pre-release acceptable. With
        `record_skipped`, the candidates that are passed are added to `skipped_candidates`.
        """
        unique = {item.match_key: item for item in self.with_constraints(name, requirements)}
        requirements = list(unique.values())
        allow_prereleases = allows_prereleases(self.context, name, requirements)
        deferred: list[tuple[CandidateTier, Candidate]] = []
        best_tier: CandidateTier | None = None
        for candidate, is_usable in self._iter_checked_candidates(
            name, requirements, failed_releases
        ):
            if is_usable:
                tier = self._ranker.get_tier(candidate, allow_prereleases=allow_prereleases)
                if tier is CandidateTier.BEST:
                    best_tier = tier
                    yield candidate
                    continue
                if tier is not CandidateTier.YANKED or any(item.is_pin for item in requirements):
                    deferred.append((tier, candidate))
            if record_skipped:
                self._skipped_candidates.add(candidate)
        # Unlike pip, uv also backtracks to a pre-release.
        is_fallback = get_prerelease_mode(self.context, name) is PrereleaseMode.IF_NECESSARY
        fallback_limit = CandidateTier.YANKED if is_fallback else CandidateTier.PRERELEASE
        for tier, candidate in sorted(deferred, key=lambda pair: pair[0]):
            if best_tier is None:
                best_tier = tier
                if failed_releases and tier >= CandidateTier.PRERELEASE:
                    best = next(self.iter_matches(name, requirements))
                    best_tier = self._ranker.get_tier(best, allow_prereleases=allow_prereleases)
            if tier < fallback_limit or tier is best_tier:
                yield candidate

    def _iter_checked_candidates(
        self, name: str, requirements: Sequence[ProjectRequirement], excluded: Collection[Version]
    ) -> Iterator[tuple[Candidate, bool]]:
        """Yield each candidate that `requirements` allow, and whether it is usable."""
        successors = SuccessorTracker(self.factory.scan_evaluator, self._wheel_index)
        # A dependant's pin on an older release does not make that one a solution either.
        if name in self.blocked_candidates and name not in self.context.request.requirements:
            successors.add_candidate(self.blocked_candidates[name])
        regressed_version = self.regressed_versions.get(name)
        allow_prereleases = allows_prereleases(self.context, name, requirements)
        blocked_candidate = None
        has_match = False
        for candidate in self._iter_waived_candidates(name, requirements, excluded):
            evaluated = candidate
            if candidate.compatibility.is_compatible:
                evaluated = self.evaluate_candidate(candidate)
            is_usable = evaluated.compatibility.is_compatible
            if is_usable:
                is_regressed = regressed_version and candidate.version <= regressed_version
                is_usable = not (is_regressed or successors.is_regression(candidate))
            is_hidden = candidate.version.is_prerelease and not allow_prereleases
            if evaluated.build is not GENERIC_BUILD and not (is_hidden or candidate.is_yanked):
                successors.add_candidate(evaluated)
                if not blocked_candidate and self._is_blocked(evaluated):
                    blocked_candidate = evaluated
            has_match = has_match or (is_usable and not (is_hidden or candidate.is_yanked))
            yield candidate, is_usable
        if blocked_candidate and not has_match:
            self.blocked_candidates.setdefault(name, blocked_candidate)

    def _is_blocked(self, candidate: Candidate) -> bool:
        """Return True if the GPU excludes `candidate`, or if a framework is unavailable."""
        compatibility = candidate.compatibility
        links_framework = candidate.scan and candidate.scan.framework
        if links_framework or self._wheel_index.get_project_role(candidate.name) == "framework":
            return not compatibility.is_compatible
        return compatibility.has_gpu_incompatibility

    def _iter_waived_candidates(
        self, name: str, requirements: Sequence[ProjectRequirement], excluded: Collection[Version]
    ) -> Iterator[Candidate]:
        """Yield the allowed candidates, without GPU requirements if no dependant uses the GPU."""
        is_unused = any(item.is_for_cpu_only for item in requirements) and all(
            item.allows_unused_library for item in requirements
        )
        for candidate in self._enumerator.iter_candidates(name, requirements, excluded):
            if is_unused and candidate.compatibility.has_gpu_incompatibility:
                yield self.factory.get_unused_library(candidate)
            else:
                yield candidate

    def find_best_match(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Candidate | None:
        """Return the first candidate of `iter_matches`, or None."""
        return next(self.iter_matches(name, requirements), None)

    def can_satisfy(self, requirements: Sequence[ProjectRequirement]) -> bool:
        """Return True if `requirements`, which are on one project, have a match.

        The result is cached for explanations, so call this only after the search.
        """
        name = requirements[0].name
        key = name, get_match_keys(requirements)
        if key not in self._satisfiability_cache:
            self._satisfiability_cache[key] = self.find_best_match(name, requirements) is not None
        return self._satisfiability_cache[key]

    def iter_allowed_candidates(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Iterator[Candidate]:
        """Yield the candidates that `requirements` and the constraints allow, compatible or not."""
        return self._enumerator.iter_candidates(name, self.with_constraints(name, requirements))

    def with_constraints(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> list[ProjectRequirement]:
        """Return `requirements`, followed by the user's constraints on `name`."""
        return [*requirements, *self.context.request.constraints.get(name, ())]

    def list_project_names(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Sequence[str]:
        """Return the projects that can satisfy `requirements`: `name`, or its substitutes."""
        return self._enumerator.list_project_names(name, requirements)

    def get_tier(self, candidate: Candidate) -> CandidateTier:
        """Return the tier of a selected `candidate`, for comparing whole solutions."""
        allow_prereleases = allows_prereleases(self.context, candidate.name, ())
        return self._ranker.get_tier(candidate, allow_prereleases=allow_prereleases)

    def evaluate_candidate(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the incompatibilities of its metadata, parts and framework.

        For example, jax is incompatible if its jaxlib is, or the plugin that its extra requires.
        """
        if candidate in self._invalid_candidates:
            return candidate.with_incompatibilities(self._invalid_candidates[candidate])
        project = self._wheel_index.get_project(candidate.name)
        links_framework = candidate.scan and candidate.scan.framework
        if not links_framework and (not project or not project.family_lead or candidate.direct):
            return candidate
        if candidate not in self._evaluated_candidates:
            incompatibilities = self._check_framework(candidate)
            incompatibilities += check_torch_backend(candidate, self.context, self.backend_selector)
            for requirement in self._iter_part_requirements(candidate):
                incompatibilities += self._check_dependency(
                    candidate, [requirement], IncompatibilityKind.DEPENDENCY
                )
            evaluated = candidate
            if incompatibilities:
                evaluated = candidate.with_incompatibilities(*incompatibilities)
            self._evaluated_candidates[candidate] = evaluated
        return self._evaluated_candidates[candidate]

    def _check_framework(self, candidate: Candidate) -> list[Incompatibility]:
        """Return why no build of its framework suits `candidate`, if it is an extension."""
        requirement = self.extension_matcher.get_framework_requirement(candidate)
        if not requirement or self.extension_matcher.find_framework_candidate(requirement):
            return []
        requirements = self.with_constraints(
            requirement.name, self.extension_matcher.with_user_requirements(requirement)
        )
        return self._check_dependency(candidate, requirements, IncompatibilityKind.FRAMEWORK)

    def _iter_part_requirements(self, candidate: Candidate) -> Iterator[ProjectRequirement]:
        """Yield the requirements of `candidate` on projects whose role is "part"."""
        project = self._wheel_index.projects.get(candidate.name)
        if not project or not any(
            row["role"] == "part" for row in project.family["projects"].values()
        ):
            return
        release = strip_local_version(candidate.version)
        if not (metadata := self.release_info.get_release_metadata(project.name, release)):
            return
        markers = self.context.markers
        for extra in dict.fromkeys(["", candidate.extra]):
            for requirement in markers.get_applicable_requirements(metadata.requires, extra):
                name = canonicalize_name(requirement.name)
                if self._wheel_index.get_project_role(name) == "part":
                    yield ProjectRequirement(name, requirement.specifier)

    def _check_dependency(
        self,
        parent: Candidate,
        requirements: Sequence[ProjectRequirement],
        missing_kind: IncompatibilityKind,
    ) -> list[Incompatibility]:
        """Return why `requirements` of `parent` have no compatible candidate, or an empty list.

        The incompatibility is of `missing_kind` if they have no candidate at all.
        """
        requirement = requirements[0]
        rejected = []
        for candidate in self._enumerator.iter_candidates(requirement.name, requirements):
            if self.evaluate_candidate(candidate).compatibility.is_compatible:
                return []
            rejected.append(candidate)
        self._incompatible_parts[parent] = rejected
        if not rejected:
            versions = {specifier.version for specifier in requirement.specifier}
            if len(versions) == 1 and missing_kind is IncompatibilityKind.DEPENDENCY:
                return [Incompatibility(missing_kind, f"{requirement.name} {versions.pop()}")]
            return [Incompatibility(missing_kind, str(requirement))]
        closest = select_closest_candidate([self.evaluate_candidate(item) for item in rejected])
        return [
            replace(item, project=item.project or f"{closest.name} {closest.version}")
            for item in closest.compatibility.incompatibilities
        ]
