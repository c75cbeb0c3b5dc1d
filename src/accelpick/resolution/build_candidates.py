"""This module creates a candidate for each build of a project that has wheel-index rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from accelpick.accelerators.registry import find_accelerator
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.machine.gpu_models import is_jetson_wheel
from accelpick.models.build import Build
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.resolution.build_evaluation import BuildEvaluator, ReleaseBuilds
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.model import Candidate
from accelpick.resolution.platform_wheels import PlatformWheelProvider
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.vendor_files import VendorFileProvider
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import Project

# The files of one release on the user's indexes. Those without a local version have the key None.
FilesByLocalVersion = Mapping[str | None, Sequence[DistributionFile]]


class BuildCandidateFactory:
    """This class matches the builds in the rules with files. `CandidateFactory` caches them."""

    def __init__(
        self,
        context: ResolutionContext,
        evaluator: BuildEvaluator,
        vendor_files: VendorFileProvider,
        platform_wheels: PlatformWheelProvider,
    ) -> None:
        self._platform_wheels = platform_wheels
        self._context = context
        self._machine = context.machine
        self._wheel_index = context.wheel_index
        self._evaluator = evaluator
        self._vendor_files = vendor_files
        self._release_info = ReleaseInfoProvider(context)
        self._file_selector = FileSelector(context)

    def iter_release_candidates(
        self, project: Project, release: Version, listed_files: FilesByLocalVersion
    ) -> Iterator[Candidate]:
        """Yield every candidate of `release`, compatible or not."""
        base = Candidate(project.name, release)
        files = dict(listed_files)
        jetson_wheels = [
            file
            for file in files.get(None, ())
            if is_jetson_wheel(file.tag, self._machine, wheel_index=self._wheel_index)
        ]
        if jetson_wheels:
            files[None] = [file for file in files[None] if file not in jetson_wheels]
            yield self._file_selector.with_best_file(base, jetson_wheels)
        release_builds = self._evaluator.read_builds(project, base, files.get(None, ()))
        unmatched_files = dict(files)
        for build in release_builds.builds:
            candidate = self._evaluator.evaluate_build(project, base, build)
            if build.extras and not candidate.build.extras:
                continue  # This release does not declare the extra.
            local_version = build.local_version
            if local_version and local_version in unmatched_files:
                # The user's indexes have the vendor's file.
                mirrored = replace(candidate, version=Version(f"{release}+{local_version}"))
                yield self._with_scanned_file(project, mirrored, unmatched_files.pop(local_version))
            if build.index and project.name in build.index.projects:
                if project.name not in self._context.request.project_indexes:
                    yield from self._iter_vendor_candidates(project, candidate, files.get(None, ()))
            elif None in files:
                yield from self._iter_index_candidates(
                    project, candidate, build, release_builds, files[None]
                )
        predates_rules = rules.is_older_than_rules(project, release) and not (
            release_builds.builds or project.refuse_older
        )
        for local_version, version_files in unmatched_files.items():
            version = Version(f"{release}+{local_version}") if local_version else release
            yield from self._iter_unmatched_candidates(
                project, version, version_files, predates_rules=predates_rules
            )

    def iter_scanned_variants(
        self, project: Project, release: Version, index_files: Sequence[DistributionFile]
    ) -> Iterator[Candidate]:
        """Yield the obtainable vendor wheels of `release`, for a `project` that is scanned."""
        if project.name in self._context.request.project_indexes:
            return
        for build in self._evaluator.iter_variant_builds(project, release):
            base = Candidate(project.name, release, build=build)
            for candidate in self._iter_vendor_candidates(project, base, index_files):
                if candidate.compatibility.is_compatible:
                    yield candidate

    def list_direct_candidates(
        self, project: Project, base: Candidate, wheel: DistributionFile
    ) -> list[Candidate]:
        """Return a candidate for each build that `wheel`, which a URL names, can be."""
        platform = self._machine.platform
        file_version = Version(wheel.filename.split("-")[1])
        release_builds = ReleaseBuilds()
        if not file_version.local:
            release_builds = self._evaluator.read_builds(project, base, ())
        builds = release_builds.builds or rules.get_release_builds(
            project, strip_local_version(base.version), platform
        )
        inferred_builds = rules.infer_builds_from_local_version(project, file_version, platform)
        candidates: list[Candidate] = []
        for build in rules.filter_builds_by_local_version(builds, file_version) or inferred_builds:
            candidate = self._evaluator.evaluate_build(project, base, build)
            candidate = release_builds.apply_scan_failure(candidate, build)
            # Of the builds that need a wheel of their own, only the first can be this one.
            shares_wheel = candidate.build.extras or build.is_shared_wheel or inferred_builds
            if not shares_wheel and (build.extras or candidates):
                continue
            if file_version.local or build.index:
                candidate = self._evaluator.evaluate_from_binary(project, candidate)
            candidates.append(candidate)
        if inferred_builds and _has_unreadable_targets(project, candidates):
            return []
        return candidates

    def _with_scanned_file(
        self, project: Project, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> Candidate:
        candidate = self._file_selector.with_best_file(candidate, files)
        return self._evaluator.evaluate_from_binary(project, candidate)

    def _iter_unmatched_candidates(
        self,
        project: Project,
        version: Version,
        files: Sequence[DistributionFile],
        *,
        predates_rules: bool,
    ) -> Iterator[Candidate]:
        """Yield the candidates of `files`, whose local version is that of no recorded build."""
        platform = self._machine.platform
        base = Candidate(project.name, version)
        if builds := rules.infer_builds_from_local_version(project, version, platform):
            evaluated = (self._evaluator.evaluate_build(project, base, build) for build in builds)
            candidates = [self._with_scanned_file(project, item, files) for item in evaluated]
            if not _has_unreadable_targets(project, candidates):
                yield from candidates
                return
        if not predates_rules and rules.is_known_local_version(project, version.local, platform):
            return
        # The build is old, or a third party's such as a cluster's. It is usable, but unchecked.
        if predates_rules or not (project.is_gpu_only or project.extended_framework):
            yield self._file_selector.with_best_file(base, files)
        elif wheels := [file for file in files if file.tag]:
            yield self._file_selector.with_best_file(base, wheels)

    def _iter_index_candidates(
        self,
        project: Project,
        candidate: Candidate,
        build: Build,
        release_builds: ReleaseBuilds,
        files: Sequence[DistributionFile],
    ) -> Iterator[Candidate]:
        """Yield `candidate` with one of `files`, from the user's indexes, and its CPU fallback."""
        build_files = self._filter_build_files(project, candidate, files)
        if not build_files:
            return
        index_candidate = self._file_selector.with_best_file(candidate, build_files)
        if build.index and not self._vendor_files.is_index_allowed(build.index):
            index_candidate = index_candidate.with_incompatibilities(
                Incompatibility(IncompatibilityKind.VENDOR_INDEX)
            )
        yield release_builds.apply_scan_failure(index_candidate, build)
        allows_fallback = self._evaluator.allows_cpu_fallback(project)
        if allows_fallback and _is_usable_as_cpu_fallback(project, build):
            fallback = self._evaluator.create_cpu_fallback(project, candidate, build)
            yield self._file_selector.with_best_file(fallback, files)

    def _filter_build_files(
        self, project: Project, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> Sequence[DistributionFile]:
        """Return those of `files` from which the build of `candidate` can be installed."""
        build = candidate.build
        if build.source_build_file:
            sdists = [file for file in files if not file.tag]
            if sdists and project.sdist_file_pattern:
                names = self._release_info.list_sdist_files(project, candidate.version, sdists[0])
                if build.source_build_file not in names:
                    return []
            return sdists
        if not build.allows_sdist and project.name in self._wheel_index.projects:
            return [file for file in files if file.tag]
        return files

    def _iter_vendor_candidates(
        self, project: Project, candidate: Candidate, index_files: Sequence[DistributionFile]
    ) -> Iterator[Candidate]:
        """Yield `candidate` with its vendor's file, unless `--exclude-newer` excludes it.

        `index_files` are the files of the same release on the user's indexes.
        """
        build, release = candidate.build, candidate.version
        assert build.index
        recorded_files = project.release_records.get(release, ())
        if project.versions_from and not (recorded_files or index_files):
            recorded_files = self._release_info.get_listing(project.versions_from).get(release, ())
        # A vendor lists the dates of its storage, so the date of the release on PyPI is used.
        dates = [file.uploaded for file in (*index_files, *recorded_files) if file.uploaded]
        cutoff = self._context.options.get_cutoff(project.name)
        if cutoff and dates and min(dates) > cutoff:
            return
        if isinstance(build.index, PlatformIndex):
            yield from self._platform_wheels.iter_build_candidates(candidate, build.index)
            return
        version = (
            Version(f"{release}+{build.local_version}") if build.has_local_version else release
        )
        candidate = self._with_vendor_file(
            project,
            replace(candidate, version=version, index=build.index),
            recorded_files or index_files,
            yanked_file=next((f for f in index_files or recorded_files if f.yanked), None),
        )
        if not self._vendor_files.is_index_allowed(build.index):
            candidate = candidate.with_incompatibilities(
                Incompatibility(IncompatibilityKind.VENDOR_INDEX)
            )
        elif not (build.confirmed or self._context.repository):
            candidate = candidate.with_incompatibilities(
                Incompatibility(IncompatibilityKind.CONFIRMATION)
            )
        yield self._evaluator.evaluate_from_binary(project, candidate)

    def _with_vendor_file(
        self,
        project: Project,
        candidate: Candidate,
        pypi_files: Sequence[DistributionFile],
        *,
        yanked_file: DistributionFile | None,
    ) -> Candidate:
        """Return `candidate` with the best file that its vendor has, or is expected to have."""
        index = candidate.index
        assert index
        files, is_unconfirmed = self._vendor_files.get_files(project, candidate, pypi_files)
        candidate = replace(candidate, is_unconfirmed=is_unconfirmed)
        if not files:
            page_url = self._vendor_files.get_page_url(index, project.name)
            return candidate.with_incompatibilities(
                Incompatibility(IncompatibilityKind.INDEX_LISTING, page_url)
            )
        if yanked_file:
            reason = yanked_file.yank_reason
            files = [file._replace(yanked=True, yank_reason=reason) for file in files]
        return self._file_selector.with_best_file(candidate, files, check_upload_date=False)


def _has_unreadable_targets(project: Project, candidates: Sequence[Candidate]) -> bool:
    """Return True if a scan found no GPU code in a framework, whose build is then unchecked."""
    if project.extended_framework:
        return False
    return all(candidate.build.has_unknown_targets for candidate in candidates)


def _is_usable_as_cpu_fallback(project: Project, build: Build) -> bool:
    """Return True if `build` is a framework's GPU wheel that also runs on the CPU."""
    has_own_wheel = not (
        build.extras or build.is_shared_wheel or build.source_build_file or build.is_unscanned
    )
    accelerator = find_accelerator(build.backend)
    supports_fallback = accelerator is not None and accelerator.supports_cpu_fallback
    return project.role == "framework" and supports_fallback and has_own_wheel
