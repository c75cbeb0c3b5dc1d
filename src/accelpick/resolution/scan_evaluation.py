"""This module checks a package that has no build rules, by the scan of its binaries."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from accelpick.compatibility.check import CompatibilityResult, Incompatibility, check_compatibility
from accelpick.index.any_platform_wheels import is_any_platform_tag
from accelpick.machine.model import Machine
from accelpick.machine.tags import is_scannable_tag
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile, strip_local_version
from accelpick.models.usage import Usage
from accelpick.models.wheel_scan import WheelScan
from accelpick.resolution.backend_selection import BackendSelector
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.model import Candidate
from accelpick.resolution.release_info import ReleaseInfoProvider
from accelpick.resolution.scanned_variants import estimate_vendor_scan
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.compatibility.omitted_gpu_code import check_omitted_gpu_code
lazy from accelpick.wheel_index.scanned_builds import create_scanned_build


def supports_numpy_1(machine: Machine, wheel_index: WheelIndex) -> bool:
    """Return True if NumPy 1 has a release for the Python of `machine`."""
    last_python = parse_version_tuple(wheel_index.ordinary["numpy_1_python"])
    return parse_version_tuple(machine.python_version)[:2] <= last_python


def may_predate_numpy_2(
    file: DistributionFile,
    list_release_files: Callable[[], Sequence[DistributionFile]],
    machine: Machine,
    wheel_index: WheelIndex,
) -> bool:
    """Return True unless the wheel `file` for `machine` is known to be newer than NumPy 2."""
    rules = wheel_index.ordinary
    last_python = parse_version_tuple(rules["numpy_1_python"])
    if not supports_numpy_1(machine, wheel_index):
        return False
    if file.uploaded:
        return file.uploaded < rules["numpy_2_date"]
    # Without a date, a wheel for a Python that NumPy 1 lacks shows that the release is newer.
    matches = (re.match(r"cp(3)(\d+)", other.tag) for other in list_release_files())
    return all(tuple(map(int, match.groups())) <= last_python for match in matches if match)


class ScanEvaluator:
    """This class applies the scans that exist. `scan_scheduler` makes the missing ones."""

    def __init__(self, context: ResolutionContext, backend_selector: BackendSelector) -> None:
        self._context = context
        self._machine = context.machine
        self._wheel_index = context.wheel_index
        self._backend_selector = backend_selector
        self._release_info = ReleaseInfoProvider(context)
        # The projects of which some release has GPU code or links a framework.
        self.accelerator_projects: set[str] = set()
        # Those of them that have it in a wheel that is tagged for any platform.
        self._any_platform_projects: set[str] = set()

    def evaluate_candidate(self, candidate: Candidate) -> Candidate:
        """Return `candidate` with the build that its scan and its project's rules describe."""
        if not self._wheel_index.is_scanned_project(candidate.name):
            return candidate
        if candidate.installed and candidate.installed.is_conda_managed:
            return candidate
        if not (candidate.file or candidate.installed):
            return candidate
        scan = self._find_scan(candidate)
        if scan is None and candidate.name not in self._wheel_index.projects:
            return candidate
        if scan and scan.is_accelerator_package:
            self.accelerator_projects.add(candidate.name)
            if candidate.file and is_any_platform_tag(candidate.file.tag):
                self._any_platform_projects.add(candidate.name)
        evaluated = self._apply_scan(replace(candidate, scan=scan))
        return evaluated.with_incompatibilities(
            *candidate.compatibility.incompatibilities, *self._check_omitted_gpu_code(evaluated)
        )

    def _check_omitted_gpu_code(self, candidate: Candidate) -> list[Incompatibility]:
        """Return why the file of `candidate` is no substitute for its release's CUDA wheel."""
        name = candidate.name
        if candidate.installed or candidate.direct or candidate.index:
            return []
        allows_wheels, _ = self._context.options.sources.get_allowed_formats(name)
        if not allows_wheels or "cuda" not in self._backend_selector.list_usable_backends(name):
            return []
        scan = candidate.scan
        if not (scan or candidate.from_source):
            if candidate.version in self._wheel_index.get_release_records(name):
                return []
            scan = WheelScan()  # A small wheel of a pre-release would never be scanned.
        incompatibility = check_omitted_gpu_code(
            name, candidate.version, scan, self._machine, self._wheel_index
        )
        return [incompatibility] if incompatibility else []

    def is_scannable(self, candidate: Candidate) -> bool:
        """Return True if `candidate` is a wheel whose scan is missing, and may say something."""
        name, file = candidate.name, candidate.file
        if self.is_unscanned_any_platform_wheel(candidate):
            return name in self._any_platform_projects
        if candidate.scan or candidate.installed or not (file and is_scannable_tag(file.tag)):
            return False
        if not self._wheel_index.is_scanned_project(name):
            return False
        return not self._wheel_index.is_ordinary_project(name) or self.may_require_numpy_1(
            candidate
        )

    def is_unscanned_any_platform_wheel(self, candidate: Candidate) -> bool:
        """Return True if only the download of `candidate` shows whether it has binaries."""
        name, file = candidate.name, candidate.file
        if candidate.scan or candidate.installed or not (file and is_any_platform_tag(file.tag)):
            return False
        wheel_index = self._wheel_index
        return wheel_index.is_scanned_project(name) and not wheel_index.is_ordinary_project(name)

    def is_pending(self, candidate: Candidate) -> bool:
        """Return True if the scan of `candidate` is missing, and no attempt has failed."""
        repository = self._context.repository
        if not (repository and candidate.file and self.is_scannable(candidate)):
            return False
        return candidate.file.url not in repository.wheel_scan_cache.failures

    def has_scan(self, candidate: Candidate) -> bool:
        """Return True if `evaluate_candidate` would find a scan of `candidate`."""
        return self._find_scan(candidate) is not None

    def may_require_numpy_1(self, candidate: Candidate) -> bool:
        """Return True unless the wheel of `candidate` is known to be newer than NumPy 2."""
        assert candidate.file

        def list_release_files() -> Sequence[DistributionFile]:
            if candidate.direct or candidate.index:
                return ()
            return self._release_info.get_listing(candidate.name).get(candidate.version, ())

        return may_predate_numpy_2(
            candidate.file, list_release_files, self._machine, self._wheel_index
        )

    def _find_scan(self, candidate: Candidate) -> WheelScan | None:
        name, file = candidate.name, candidate.file
        if candidate.installed:
            return self._context.environment.get_scan(name)
        if candidate.is_unconfirmed:
            return estimate_vendor_scan(candidate, self._machine.platform, self._wheel_index)
        if not (self.is_unscanned_any_platform_wheel(candidate) or self.is_scannable(candidate)):
            return None
        assert file
        # The hash of a wheel at a URL may be unknown, and its name need not be that of PyPI's.
        if name in self._wheel_index.projects and (file.sha256 or not candidate.direct):
            records = self._wheel_index.get_release_records(name)
            if scan := records.get_wheel_scan(candidate.version, file.tag, file.sha256):
                return scan
        repository = self._context.repository
        if not repository:
            return None
        return repository.wheel_scan_cache.find_scan(name, file, self._machine.platform)

    def _apply_scan(self, candidate: Candidate) -> Candidate:
        backends = self._backend_selector.list_usable_backends(candidate.name)
        evaluated = self._evaluate_for_backends(candidate, backends)
        project = self._wheel_index.projects.get(candidate.name)
        if project and project.gpu_requirement == "optional":
            if evaluated.compatibility.has_gpu_incompatibility:
                return self._evaluate_for_backends(candidate, [])
        return evaluated

    def _evaluate_for_backends(self, candidate: Candidate, backends: list[str]) -> Candidate:
        # Of the machines that share the environment, some may still run it on their GPUs.
        is_shared = (
            self._machine.members and candidate.name in self._backend_selector.cpu_only_dependencies
        )
        build = create_scanned_build(
            candidate.name,
            strip_local_version(candidate.version),
            self._machine.platform,
            candidate.scan,
            [gpu.backend for gpu in self._machine.gpus] if is_shared else backends,
            vendor_build=candidate.build if candidate.build.index else None,
            wheel_index=self._wheel_index,
        )
        if build is None:
            return candidate
        if candidate.from_source and build.allows_sdist:
            # The CPU requirements are those of the published wheels.
            build = replace(build, cpu=None, cpu_feature=None)
        build = self._apply_cpu_fallback(build)
        usage = Usage.GPU_REQUIRED if build.backend in backends else Usage.CPU_ONLY
        return replace(
            candidate,
            build=build,
            backend=build.backend if usage is Usage.GPU_REQUIRED else None,
            usage=usage,
            compatibility=self._check_build(build, usage),
        )

    def _apply_cpu_fallback(self, build: Build) -> Build:
        """Return `build` with its fallback in place of CPU requirements that are not met."""
        fallback = build.cpu_fallback_requirement
        if not fallback:
            return build
        cpu_build = Build(cpu=build.cpu, cpu_feature=build.cpu_feature)
        if self._check_build(cpu_build, Usage.CPU_ONLY).is_compatible:
            return build
        return replace(build, cpu=None, cpu_feature=None, requires=[*build.requires, fallback])

    def _check_build(self, build: Build, usage: Usage) -> CompatibilityResult:
        return check_compatibility(build, self._machine, usage, wheel_index=self._wheel_index)
