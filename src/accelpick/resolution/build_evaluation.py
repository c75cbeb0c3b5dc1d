"""This module checks the builds of a release against the machine, scanning wheels if needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from accelpick.accelerators.registry import configure_source_build
from accelpick.accelerators.rocm_devices import list_device_extras
from accelpick.compatibility.check import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
    check_compatibility,
)
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.models.usage import Usage
from accelpick.resolution.backend_selection import BackendSelector, determine_usage
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.device_selection import select_device_wheels
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.model import Candidate
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.scanned_variants import get_variant_framework
from accelpick.value_classes import value_class
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.model import Project
lazy from accelpick.wheel_index.nightly_builds import needs_target_scan, to_unscanned_build

_MISSING_PART_WHEEL = Incompatibility(
    IncompatibilityKind.BINARY_INFO, "has no wheel to read its GPU code from"
)


@value_class
class ReleaseBuilds:
    """This value holds the builds of a release. `scan_failure` says why any is still unread."""

    builds: Sequence[Build] = ()
    scan_failure: Incompatibility | None = None

    def apply_scan_failure(self, candidate: Candidate, build: Build) -> Candidate:
        """Return `candidate`, which is incompatible if `build` could not be read."""
        if build.is_unscanned and self.scan_failure:
            return candidate.with_incompatibilities(self.scan_failure)
        return candidate


class BuildEvaluator:
    """This class gives a candidate its build, backend, usage and compatibility."""

    def __init__(self, context: ResolutionContext, backend_selector: BackendSelector) -> None:
        self._context = context
        self._machine = context.machine
        self._wheel_index = context.wheel_index
        self._environment = context.environment
        self._has_repository = context.repository is not None
        self._backend_selector = backend_selector
        self._release_info = ReleaseInfoProvider(context)
        self._file_selector = FileSelector(context)

    def read_builds(
        self, project: Project, candidate: Candidate, files: Sequence[DistributionFile]
    ) -> ReleaseBuilds:
        """Return the builds of the release of `candidate`.

        If they depend on its binaries, the file of `candidate` or the best of `files` is scanned.
        """
        platform, release = self._machine.platform, strip_local_version(candidate.version)
        builds = rules.get_release_builds(project, release, platform)
        if not any(self._needs_scan(project, build) for build in builds):
            return ReleaseBuilds(builds)
        wheel = candidate.file
        if not wheel and (wheels := [file for file in files if file.tag]):
            wheel = self._file_selector.with_best_file(candidate, wheels).file
        if not wheel:
            return ReleaseBuilds(builds)
        binary_infos = self._release_info.read_binary_info(project, wheel)
        if isinstance(binary_infos, Incompatibility):
            return ReleaseBuilds(builds, binary_infos)
        # A build remains unread if one of its parts has no wheel yet.
        builds = rules.get_release_builds(project, release, platform, binary_infos)
        return ReleaseBuilds(builds, _MISSING_PART_WHEEL)

    def _needs_scan(self, project: Project, build: Build) -> bool:
        """Return True if `build` is unread, and its binaries can affect the selection."""
        if not build.is_unscanned or build.index:
            return False
        if project.role == "framework":
            if not build.extras:
                return True
        elif not self._backend_selector.uses_cuda:
            return False
        return self._check_build(build, Usage.GPU_REQUIRED).is_compatible

    def _check_build(self, build: Build, usage: Usage) -> CompatibilityResult:
        return check_compatibility(build, self._machine, usage, wheel_index=self._wheel_index)

    def evaluate_from_binary(self, project: Project, candidate: Candidate) -> Candidate:
        """Return `candidate`, evaluated from its file if it is a vendor's unread build."""
        candidate = self._discard_unreliable_targets(project, candidate)
        build = candidate.build
        if not (build.is_unscanned and candidate.file and candidate.compatibility.is_compatible):
            return candidate
        if candidate.is_unconfirmed or (build.backend == "cpu" and build.index):
            return candidate
        binary_infos = self._release_info.read_binary_info(project, candidate.file)
        if isinstance(binary_infos, Incompatibility):
            return candidate.with_incompatibilities(binary_infos)
        scanned_build = rules.apply_binary_info(build, binary_infos, wheel_index=self._wheel_index)
        if scanned_build.has_unknown_targets and project.follows_lead:
            return candidate  # Without GPU code of its own, it runs wherever its lead does.
        return self.evaluate_build(project, candidate, scanned_build)

    def _discard_unreliable_targets(self, project: Project, candidate: Candidate) -> Candidate:
        """Return `candidate`, marked for a scan if only its vendor's wheel can show its targets."""
        build = candidate.build
        if not (self._has_repository and needs_target_scan(project, candidate.version, build)):
            return candidate
        # It is not known to run here, so a mirror that lacks its page is no error.
        unscanned_build = replace(to_unscanned_build(build), confirmed=False)
        unscanned = self.evaluate_build(project, candidate, unscanned_build)
        # Those of its file and its index remain.
        remaining = [
            incompatibility
            for incompatibility in candidate.compatibility.incompatibilities
            if not incompatibility.concerns_gpu
        ]
        return unscanned.with_incompatibilities(*remaining)

    def evaluate_build(self, project: Project, candidate: Candidate, build: Build) -> Candidate:
        """Return `candidate` as `build`, checked against the machine."""
        selector = self._backend_selector
        build = self._configure_build(project, candidate, build)
        device_errors: list[Incompatibility] = []
        if build.device_targets:
            build, device_errors = select_device_wheels(self._context, project, build)
        usage = determine_usage(
            selector,
            _get_framework_family(project),
            build.backend,
            is_unused=project.role == "tool" and not selector.is_requested(project),
            installed_family=self._find_installed_family(project, candidate, build),
        )
        # With unknown GPU targets, only the requirements on the host can be checked.
        checked_usage = Usage.CPU_ONLY if self._is_trusted(project, candidate, build) else usage
        is_idle_tool = project.role == "tool" and checked_usage is Usage.CPU_ONLY
        evaluated = replace(
            candidate,
            build=build,
            compatibility=self._check_build(build, checked_usage),
            backend=None if is_idle_tool else build.backend,
            usage=usage,
            extra=_get_selecting_extra(build),
        )
        return evaluated.with_incompatibilities(*device_errors) if device_errors else evaluated

    def allows_cpu_fallback(self, project: Project) -> bool:
        """Return False if the user requested `project` to run it, which needs its GPU."""
        selector = self._backend_selector
        if not (project.is_gpu_only and selector.is_requested(project)):
            return True
        return selector.is_forced(project.family_lead or project.name)

    def iter_variant_builds(self, project: Project, release: Version) -> Iterator[Build]:
        """Yield the vendor's builds of the scanned `project` for its framework's backend."""
        framework = get_variant_framework(project.name, self._wheel_index)
        if not framework or release.local:
            return
        backend = self._backend_selector.get_backend(framework)
        table = self._wheel_index.projects[framework].family["variants"]
        variants = [name for name, values in table.items() if values["backend"] == backend]
        for build in rules.get_release_builds(project, release, self._machine.platform):
            patterns = build.compatible_variants or ""
            if build.index and any(matches_any_glob(patterns, variant) for variant in variants):
                yield build

    def create_cpu_fallback(
        self, project: Project, candidate: Candidate, build: Build
    ) -> Candidate:
        """Return `candidate`, whose `build` is for a GPU, as a candidate for the CPU backend."""
        usage = determine_usage(self._backend_selector, _get_framework_family(project), "cpu")
        compatibility = self._check_build(build, usage)
        return replace(candidate, backend="cpu", usage=usage, compatibility=compatibility)

    def _configure_build(self, project: Project, candidate: Candidate, build: Build) -> Build:
        """Return `build` with only the declared extras, and with the GPUs to compile it for."""
        if build.extras:
            release = strip_local_version(candidate.version)
            if metadata := self._release_info.get_release_metadata(project.name, release):
                build = rules.filter_declared_extras(build, metadata.extras)
        if build.source_build_file and not candidate.installed:
            gpus = self._machine.get_backend_gpus(build.backend or "")
            build = configure_source_build(build, gpus, wheel_index=self._wheel_index)
        return build

    def _find_installed_family(
        self, project: Project, candidate: Candidate, build: Build
    ) -> str | None:
        """Return the family whose installed build `build` is, or can accompany without a GPU."""
        if project.role != "framework":
            return None
        if project.extended_framework:
            needs_compilation = build.source_build_file and not candidate.installed
            return None if needs_compilation else project.extended_framework
        if candidate.installed or project.follows_lead or self._matches_installed(candidate, build):
            return project.family_lead
        return None

    def _matches_installed(self, candidate: Candidate, build: Build) -> bool:
        """Return True if the same version and variant are installed."""
        package = self._environment.packages.get(candidate.name)
        if not package or package.version != candidate.version:
            return False
        installed_build = self._environment.get_installed_build(package.name)
        return installed_build is not None and installed_build.variant == build.variant

    def _is_trusted(self, project: Project, candidate: Candidate, build: Build) -> bool:
        """Return True if `build` has unknown targets, but the user installed or selected it."""
        if not (build.has_unknown_targets and self._machine.get_backend_gpus(build.backend or "")):
            return False
        explicit_families = self._backend_selector.families_with_explicit_build
        return bool(
            candidate.installed or (build.extras and project.family_lead in explicit_families)
        )


def _get_selecting_extra(build: Build) -> str:
    """Return the extra that selects `build`, or "" if it has none."""
    if not build.extras:
        return ""
    return next(iter(list_device_extras(build)), build.extras[0])


def _get_framework_family(project: Project) -> str | None:
    """Return the family lead of `project`, or None if it is not a framework."""
    if project.role != "framework":
        return None
    return project.family_lead or project.name
