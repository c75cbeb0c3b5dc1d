"""This module creates and caches the candidates of a release. The finder selects among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from accelpick.accelerators.incompatibility import IncompatibilityKind
from accelpick.compatibility.files import get_tag_incompatibilities
from accelpick.machine.gpu_models import is_jetson_wheel
from accelpick.models.build import Build, VendorIndex
from accelpick.models.release import DistributionFile, ReleaseListing, strip_local_version
from accelpick.models.usage import Usage
from accelpick.resolution import bundles
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.build_candidates import BuildCandidateFactory
from accelpick.resolution.build_evaluation import BuildEvaluator
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.model import GENERIC_BUILD, Candidate
from accelpick.resolution.platform_wheels import PlatformWheelProvider
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.scan_evaluation import ScanEvaluator
from accelpick.resolution.vendor_files import VendorFileProvider
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import Project
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.index.client import DirectReference
lazy from accelpick.resolution.vendor_builds import explain_unsuitable_build


class CandidateFactory:
    """This class returns the same `Candidate` objects each time, as they compare by identity."""

    def __init__(self, context: ResolutionContext, backend_selector: BackendSelector) -> None:
        self._machine = context.machine
        self._has_repository = context.repository is not None
        self._wheel_index = context.wheel_index
        self._environment = context.environment
        self._backend_selector = backend_selector
        self._release_info = ReleaseInfoProvider(context)
        self._file_selector = FileSelector(context)
        self._vendor_files = VendorFileProvider(context)
        self._evaluator = BuildEvaluator(context, backend_selector)
        self.platform_wheels = PlatformWheelProvider(context)
        self._build_candidates = BuildCandidateFactory(
            context, self._evaluator, self._vendor_files, self.platform_wheels
        )
        self.scan_evaluator = ScanEvaluator(context, backend_selector)
        self._versions_by_release: dict[str, dict[Version, list[Version]]] = {}
        # By project name, release, and the URL of a vendor index or "".
        self._candidates: dict[tuple[str, Version, str], list[Candidate]] = {}
        self._unused_libraries: dict[Candidate, Candidate] = {}
        self._installed_candidates: dict[str, Candidate | None] = {}
        self._direct_candidates: dict[DirectReference, list[Candidate]] = {}

    def list_releases(self, name: str, index: VendorIndex | None = None) -> Sequence[Version]:
        """Return the releases of `name`, newest first."""
        if not index and (project := self._wheel_index.get_project(name)):
            return list(self._group_versions_by_release(project))
        if index and index.bundle and not self._has_repository:
            return list(bundles.iter_expected_versions(index, name))
        return self._get_listing(name, index).versions_descending

    def get_candidates(
        self, name: str, release: Version, index: VendorIndex | None = None
    ) -> list[Candidate]:
        """Return every candidate of `release`, compatible or not.

        With `index`, `name` is a dependency that only this vendor index serves.
        """
        key = (name, release, index.url if index else "")
        if key not in self._candidates:
            candidates = self._create_candidates(name, release, index)
            self._candidates[key] = [self._prefer_installed(candidate) for candidate in candidates]
        return self._candidates[key]

    def get_installed_candidate(self, name: str) -> Candidate | None:
        """Return the installed package `name` as a candidate, if it is usable. No index is read."""
        package = self._environment.packages.get(name)
        if not package or name in self._environment.damaged_names:
            return None
        if name not in self._installed_candidates:
            candidate = self._create_installed_candidate(name, package)
            if candidate:
                candidate = self.platform_wheels.apply_origin_requirements(candidate)
            self._installed_candidates[name] = candidate
        return self._installed_candidates[name]

    def get_direct_candidates(self, direct: DirectReference) -> list[Candidate]:
        """Return the candidates of `direct`. A wheel whose extras select builds has several."""
        if direct not in self._direct_candidates:
            self._direct_candidates[direct] = self._create_direct_candidates(direct)
        return self._direct_candidates[direct]

    def get_unused_library(self, candidate: Candidate) -> Candidate:
        """Return the library `candidate` for packages that do not use the GPU."""
        if candidate not in self._unused_libraries:
            compatibility = candidate.compatibility
            remaining = [item for item in compatibility.incompatibilities if not item.concerns_gpu]
            self._unused_libraries[candidate] = replace(
                candidate,
                compatibility=replace(compatibility, incompatibilities=tuple(remaining)),
                backend=None,
                usage=Usage.CPU_ONLY,
                is_unused_library=True,
            )
        return self._unused_libraries[candidate]

    def list_evaluated_candidates(self) -> list[Candidate]:
        """Return every candidate that has been created so far."""
        groups = [*self._candidates.values(), *self._direct_candidates.values()]
        return [candidate for group in groups for candidate in group]

    def confirm_candidate(self, candidate: Candidate) -> None:
        """Query the vendor index of the unconfirmed `candidate`, and use the actual files."""
        self._vendor_files.confirm_candidate(candidate)
        self.invalidate_project(candidate.name)

    def invalidate_project(self, name: str) -> None:
        """Discard the cached candidates of `name`, so that they are evaluated again."""
        self._candidates = {key: group for key, group in self._candidates.items() if key[0] != name}
        if self._wheel_index.is_scanned_project(name):
            self._installed_candidates.pop(name, None)
            self._direct_candidates = {
                direct: group
                for direct, group in self._direct_candidates.items()
                if direct.metadata.name != name
            }

    def _get_listing(self, name: str, index: VendorIndex | None) -> ReleaseListing:
        if index:
            return self._vendor_files.get_listing(index, name, required=True)
        return self._release_info.get_listing(name)

    def _group_versions_by_release(self, project: Project) -> dict[Version, list[Version]]:
        """Return the releases, newest first, each with its listed public and local versions."""
        name = project.name
        if name not in self._versions_by_release:
            groups: dict[Version, list[Version]] = {}
            for version in self._release_info.get_listing(name):
                groups.setdefault(strip_local_version(version), []).append(version)
            # A vendor may have releases that the user's indexes lack.
            if self._wheel_index.has_local_version_builds(name) or project.vendor_only_releases:
                like_releases = (
                    self._release_info.get_listing(project.versions_from)
                    if project.versions_from
                    else ()
                )
                for release in (*rules.iter_known_versions(project), *like_releases):
                    groups.setdefault(release, [])
            for release in self.platform_wheels.list_recorded_releases(name):
                groups.setdefault(release, [])
            self._versions_by_release[name] = {
                release: groups[release] for release in sorted(groups, reverse=True)
            }
        return self._versions_by_release[name]

    def _create_candidates(
        self, name: str, release: Version, index: VendorIndex | None
    ) -> list[Candidate]:
        if index and index.bundle:
            return [self._create_bundled_candidate(name, release, index)]
        if not index and (project := self._wheel_index.get_project(name)):
            listing = self._release_info.get_listing(name)
            versions = self._group_versions_by_release(project).get(release, ())
            files = {version.local: listing[version] for version in versions}
            builds = self._build_candidates.iter_release_candidates(project, release, files)
            return list(map(self._evaluate_file, builds))
        base = Candidate(name, release, index=index)
        release_files = self._get_listing(name, index).get(release, ())
        candidate = self._create_file_candidate(base, release_files)
        candidates = [candidate]
        if candidate.build.allows_sdist and not candidate.compatibility.is_compatible:
            if sdists := [file for file in release_files if not file.tag]:
                source_base = replace(base, build=Build(allows_sdist=True))
                candidates.append(self._create_file_candidate(source_base, sdists))
        if index:
            return candidates
        if project := self._wheel_index.projects.get(name):
            variants = self._build_candidates.iter_scanned_variants(project, release, release_files)
            candidates += map(self._evaluate_file, variants)
        platform_candidates = self.platform_wheels.list_dependency_candidates(candidates)
        return [*map(self._evaluate_file, platform_candidates), *candidates]

    def _evaluate_file(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with what the scan and the origin of its file require."""
        evaluated = self.scan_evaluator.evaluate_candidate(candidate)
        return self.platform_wheels.apply_origin_requirements(evaluated)

    def _create_bundled_candidate(
        self, name: str, version: Version, index: VendorIndex
    ) -> Candidate:
        """Return `name` from the bundle on `index`. The bundle's build replaces its own rules."""
        assert index.bundle
        if self._has_repository:
            files = self._get_listing(name, index).get(version, ())
            candidate = self._create_file_candidate(Candidate(name, version, index=index), files)
        else:
            candidate = bundles.create_expected_candidate(name, version, index)
        project = self._wheel_index.get_project(name)
        if not (project and project.role in ("framework", "tool")):
            return candidate
        build = replace(index.bundle, expected_requirements=())
        evaluated = self._evaluator.evaluate_build(project, candidate, build)
        return evaluated.with_incompatibilities(*candidate.compatibility.incompatibilities)

    def _create_file_candidate(
        self, base: Candidate, files: Sequence[DistributionFile]
    ) -> Candidate:
        candidate = self._file_selector.with_best_file(
            base, files, check_upload_date=not base.index
        )
        return self._evaluate_file(candidate)

    def _create_installed_candidate(
        self, name: str, package: InstalledDistribution
    ) -> Candidate | None:
        candidate = Candidate(name, package.version, installed=package)
        if not (project := self._wheel_index.get_project(name)):
            return self.scan_evaluator.evaluate_candidate(candidate)
        if build := self._environment.get_installed_build(name):
            candidate = self._evaluator.evaluate_build(project, candidate, build)
            return self.scan_evaluator.evaluate_candidate(candidate)
        if self._environment.is_possibly_incompatible(name):
            return None
        if explain_unsuitable_build(name, self._environment, self._backend_selector):
            return None
        return candidate

    def _prefer_installed(self, candidate: Candidate) -> Candidate:
        """Return `candidate`, or an equivalent that reuses the installed files."""
        installed = self.get_installed_candidate(candidate.name)
        if not installed or installed.version != candidate.version:
            return candidate
        if installed.build.cpu != candidate.build.cpu and any(
            item.kind is IncompatibilityKind.CPU
            for item in installed.compatibility.incompatibilities
        ):
            return candidate
        if self._wheel_index.is_scanned_project(candidate.name):
            # An installed build that does not run may be replaced by another file of its release.
            is_improvement = candidate.compatibility.is_compatible
            return (
                candidate
                if is_improvement and not installed.compatibility.is_compatible
                else installed
            )
        build = candidate.build
        if build.source_build_file and self._wheel_index.is_extension(candidate.name):
            return candidate  # For another build of its framework, it must be compiled again.
        is_same_build = (
            installed.build.variant == build.variant and installed.extra == candidate.extra
        )
        if is_same_build and installed.backend == candidate.backend:
            return installed
        # Builds that differ only in an extra, or in the backend that they run on, share files.
        if installed.build is not GENERIC_BUILD and (
            is_same_build or build.extras or build.is_shared_wheel
        ):
            return replace(candidate, installed=installed.installed, file=None)
        return candidate

    def _is_jetson_wheel(self, tag: str) -> bool:
        return is_jetson_wheel(tag, self._machine, wheel_index=self._wheel_index)

    def _create_direct_candidates(self, direct: DirectReference) -> list[Candidate]:
        name, version = direct.metadata.name, Version(direct.metadata.version)
        package = self._environment.packages.get(name)
        if package and not self._environment.is_installed_from(package, direct):
            package = None
        base = Candidate(name, version, direct.file, direct=direct, installed=package)
        project = self._wheel_index.get_project(name)
        tag = direct.file.tag if direct.file else ""
        candidates = []
        if project and tag and (version.local or not self._is_jetson_wheel(tag)):
            assert direct.file
            candidates = self._build_candidates.list_direct_candidates(project, base, direct.file)
        incompatibilities = get_tag_incompatibilities(
            [tag], self._machine, direct.metadata.requires_python
        )
        evaluated = map(self._evaluate_file, candidates or [base])
        return [item.with_incompatibilities(*incompatibilities) for item in evaluated]
