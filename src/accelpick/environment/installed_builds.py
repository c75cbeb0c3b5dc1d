"""Identifying which build of its release an installed distribution is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from accelpick.accelerators.registry import find_accelerator
from accelpick.accelerators.rocm_devices import (
    list_device_extras,
    list_device_requirements,
    list_device_targets,
    with_device_targets,
)
from accelpick.compatibility.check import check_compatibility
from accelpick.environment.installed_requirements import InstalledRequirements
from accelpick.machine.gpu_models import is_jetson_wheel
from accelpick.machine.model import Machine
from accelpick.models.binary_info import BinaryInfo
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.model import Project, WheelIndex
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.binaries.scanner import ScanOptions, read_declared_versions
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.wheel_index.nightly_builds import needs_target_scan, to_unscanned_build


class BuildIdentifier:
    """Identifies the builds of `packages`. It caches each, because it may scan binaries."""

    def __init__(
        self,
        packages: Mapping[str, InstalledDistribution],
        machine: Machine,
        requirements: InstalledRequirements,
        wheel_index: WheelIndex,
    ) -> None:
        self._wheel_index = wheel_index
        self._packages = packages
        self._machine = machine
        self._requirements = requirements
        self._build_cache: dict[str, Build | None] = {}
        self._vendor_build_cache: dict[str, Build | None] = {}

    def identify_installed_build(self, name: str) -> Build | None:
        """Return the build of the installed package `name`, or None if it is not a known one.

        The evidence is, in order: the variant that accelpick recorded, the local version, the
        binaries of a release that the wheel index does not have, and the installed extras.
        """
        if name not in self._build_cache:
            build = self._identify_uncached_build(name)
            if build and build.device_targets:
                targets = self._list_installed_targets(self._packages[name], build)
                build = with_device_targets(build, targets)
            self._build_cache[name] = build
        return self._build_cache[name]

    def list_source_builds(self, name: str) -> list[Build]:
        """Return the source builds that the installed package `name` may be."""
        package = self._packages[name]
        project = self._wheel_index.get_project(name)
        if not project or package.has_non_index_origin:
            return []
        if package.full_version.local or not package.is_locally_built:
            return []
        release = strip_local_version(package.version)
        builds = rules.get_release_builds(project, release, self._machine.platform)
        return [build for build in builds if build.source_build_file]

    def scan_vendor_build(self, name: str) -> Build | None:
        """Return what the binaries of `name` show, if it is an unknown build of a family lead.

        The result is None unless it is inherited, and its rule says where it declares its backend.
        """
        if name not in self._vendor_build_cache:
            self._vendor_build_cache[name] = self._scan_uncached_vendor_build(name)
        return self._vendor_build_cache[name]

    def _scan_uncached_vendor_build(self, name: str) -> Build | None:
        package = self._packages.get(name)
        project = self._wheel_index.get_project(name)
        if not (package and package.is_inherited and project and project.family_lead == name):
            return None
        if "states" not in (project.scan_rule or {}) or self.identify_installed_build(name):
            return None
        binary_infos = package.read_binary_infos(wheel_index=self._wheel_index)
        gpu_infos = [info for info in binary_infos if info.backend != "cpu"]
        if gpu_infos:
            build = Build(backend=gpu_infos[0].backend)
            return rules.apply_binary_info(build, gpu_infos, wheel_index=self._wheel_index)
        return Build(backend="cpu") if _is_declared_cpu_build(package, project) else None

    def _identify_uncached_build(self, name: str) -> Build | None:
        package = self._packages[name]
        project = self._wheel_index.get_project(name)
        if not project or package.has_non_index_origin:
            return None
        if variant := package.build_record.get("variant"):
            return self._identify_from_record(project, package, variant)
        if self.list_source_builds(name) or self._is_unlabelled_jetson_wheel(package):
            return None
        if _is_unlabelled_vendor_build(package, project):
            return None
        builds = rules.filter_builds_by_local_version(
            self._get_release_builds(project, package), package.full_version
        )
        if not builds:
            return self._identify_from_unknown_local_version(project, package)
        if builds_with_extras := _filter_builds_with_extras(builds, package):
            return self._identify_from_extras(package, builds_with_extras)
        build = self._select_build_in_use(builds)
        if build and needs_target_scan(project, package.version, build):
            return self._scan_targets(project, package, build)
        return build

    def _scan_targets(
        self, project: Project, package: InstalledDistribution, build: Build
    ) -> Build:
        """Return `build` with the targets in the binaries of `package`, if they have any."""
        unscanned = to_unscanned_build(build)
        binary_infos = package.read_binary_infos(wheel_index=self._wheel_index)
        scanned = rules.apply_binary_info(unscanned, binary_infos, wheel_index=self._wheel_index)
        if not scanned.has_unknown_targets:
            return scanned
        return unscanned if project.follows_lead else build

    def _list_installed_targets(self, package: InstalledDistribution, build: Build) -> list[str]:
        """Return the targets of `build` whose device wheels are installed for `package`."""
        targets = []
        for target in list_device_targets(build, include_untested=True):
            target_build = with_device_targets(build, [target])
            extras = list_device_extras(target_build)
            requirements = map(parse_requirement, list_device_requirements(target_build))
            has_extras = all(self._requirements.is_extra_installed(package, e) for e in extras)
            if has_extras and all(map(self._requirements.is_satisfied, requirements)):
                targets.append(target)
        return targets

    def _is_unlabelled_jetson_wheel(self, package: InstalledDistribution) -> bool:
        """Return True if `package` is a JetPack build that has the version of PyPI's build."""
        is_for_jetson = any(
            is_jetson_wheel(tag, self._machine, wheel_index=self._wheel_index)
            for tag in package.tags
        )
        return is_for_jetson and not package.version.local

    def _identify_from_record(
        self, project: Project, package: InstalledDistribution, variant: str
    ) -> Build | None:
        """Return the build `variant`, with the recorded targets if it was compiled here."""
        builds = self._get_release_builds(project, package)
        build = next((build for build in builds if build.variant == variant), None)
        if not build or not build.source_build_file:
            return build
        record = package.build_record
        return replace(
            build,
            # A toolkit that only compiled the package is not required to run it.
            toolkit=None if build.requires_nvcc else build.toolkit,
            sass=str(record.get("sass") or ""),
            gfx=str(record.get("gfx") or ""),
        )

    def _identify_from_unknown_local_version(
        self, project: Project, package: InstalledDistribution
    ) -> Build | None:
        """Return the build that a local version describes, with the targets in its binaries."""
        builds = rules.infer_builds_from_local_version(
            project, package.full_version, self._machine.platform
        )
        if not builds:
            return None
        binary_infos = package.read_binary_infos(wheel_index=self._wheel_index)
        for build in builds:
            scanned_build = rules.apply_binary_info(
                build, binary_infos, wheel_index=self._wheel_index
            )
            if not scanned_build.has_unknown_targets:
                return scanned_build
        if not project.extended_framework:
            return None
        # Even without GPU code, the local version says which framework the package requires.
        return replace(builds[0], is_unscanned=False)

    def _identify_from_extras(
        self, package: InstalledDistribution, builds: Sequence[Build]
    ) -> Build | None:
        """Return the one of `builds` whose extra is installed, or else the CPU build."""
        gpu_builds = [
            build
            for build in builds
            if build.backend != "cpu"
            and any(self._requirements.is_extra_installed(package, e) for e in build.extras)
            and (not build.device_targets or self._list_installed_targets(package, build))
        ]
        if gpu_builds:
            # Of several satisfied extras, the one with the most requirements was requested.
            return min(gpu_builds, key=lambda b: (b.toolkit is not None, b.index is None))
        if self._requirements.infer_cuda_extras(package.name):
            return None  # It is a GPU build of a release that is newer than the wheel index.
        return next((build for build in builds if build.backend == "cpu"), None)

    def _select_build_in_use(self, builds: Sequence[Build]) -> Build | None:
        """Return the one of `builds`, which have the same files, that runs in this environment."""
        # On macOS, the CPU wheel is also the GPU build.
        bundled_gpu_builds = [
            build
            for build in builds
            if (accelerator := find_accelerator(build.backend))
            and accelerator.is_in_cpu_package
            and check_compatibility(
                build, self._machine, wheel_index=self._wheel_index
            ).is_compatible
        ]
        return next(filter(self._matches_installed_framework, [*bundled_gpu_builds, *builds]), None)

    def _matches_installed_framework(self, build: Build) -> bool:
        """Return False if `build` shares its wheel and is for another build of its framework."""
        if not (build.is_shared_wheel and build.compatible_variants):
            return True
        for requirement in build.requires:
            name = parse_requirement(requirement).name
            framework = self.identify_installed_build(name) if name in self._packages else None
            if not framework or not matches_any_glob(
                build.compatible_variants, framework.variant or ""
            ):
                return False
        return True

    def _get_release_builds(
        self, project: Project, package: InstalledDistribution
    ) -> Sequence[Build]:
        """Return the builds of the installed release, and scan its files if they are unknown."""
        release = strip_local_version(package.version)
        platform = self._machine.platform
        builds = rules.get_release_builds(project, release, platform)
        variant = package.build_record.get("variant")
        possible_builds = [build for build in builds if build.variant == variant]
        if not possible_builds:
            possible_builds = rules.filter_builds_by_local_version(builds, package.full_version)
        unscanned_builds = [build for build in possible_builds if build.is_unscanned]
        if not unscanned_builds:
            return builds
        if binary_infos := self._read_binary_infos(project, package):
            if vendor_builds := [build for build in unscanned_builds if build.index]:
                return [
                    rules.apply_binary_info(build, binary_infos, wheel_index=self._wheel_index)
                    for build in vendor_builds
                ]
            builds = rules.get_release_builds(project, release, platform, tuple(binary_infos))
        return [build for build in builds if not build.is_unscanned]

    def _read_binary_infos(
        self, project: Project, package: InstalledDistribution
    ) -> list[BinaryInfo]:
        """Return the GPU code of `package`, or of its plugins if the code is in those."""
        if not project.binary_parts:
            return package.read_binary_infos(wheel_index=self._wheel_index)
        release = strip_local_version(package.version)
        records = project.release_records
        binary_infos = list(records.get_binary_infos(release, self._machine.platform))
        recorded_plugins = {info.label for info in binary_infos}
        for name in sorted((self._packages.keys() & project.binary_parts) - recorded_plugins):
            binary_infos += self._packages[name].read_binary_infos(
                label=name, wheel_index=self._wheel_index
            )
        return binary_infos


def _is_unlabelled_vendor_build(package: InstalledDistribution, project: Project) -> bool:
    """Return True if `package` is inherited and not PyPI's build, but has no local version."""
    if not package.is_inherited or package.full_version.local:
        return False
    is_unpublished = package.version not in project.release_records
    return package.is_locally_built or (package.version.is_prerelease and is_unpublished)


def _is_declared_cpu_build(package: InstalledDistribution, project: Project) -> bool:
    """Return True if a file of `package` states that it has no GPU code."""
    options = ScanOptions.from_table(project.scan_rule or {})
    try:
        return "cpu" in read_declared_versions(package.list_members(), options)
    except InvalidBinaryError, OSError:
        return False


def _filter_builds_with_extras(
    builds: Sequence[Build], package: InstalledDistribution
) -> list[Build]:
    """Return those of `builds` that an extra of `package` selects, with only such extras."""
    filtered_builds = [
        rules.filter_declared_extras(build, package.metadata.extras)
        for build in builds
        if build.extras
    ]
    return [build for build in filtered_builds if build.extras]
