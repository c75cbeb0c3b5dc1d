"""Estimates of the builds that a package can be, where its build cannot be identified.

They apply to pasted package lists, to third-party wheels and to partly installed extras, for which
`InstalledEnvironment.get_installed_build` is unavailable, or returns None or a CPU build.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from accelpick.accelerators.cuda.versions import extract_toolkit_version
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import PackageListEntry
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.release import strip_local_version
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import merge_binary_info
from accelpick.wheel_index.model import Project, WheelIndex


@dataclass(frozen=True, eq=False)
class BuildEstimator:
    """This class estimates the builds of the packages in `entries` on `machine`."""

    machine: Machine
    entries: Mapping[str, PackageListEntry]
    has_all_packages: bool  # False for a pasted list, which may be partial.
    wheel_index: WheelIndex
    # By project, the builds that replace those of the wheel index for the listed release.
    listed_builds: Mapping[str, Sequence[Build]]

    def is_selected_by_extras(self, project: Project, version: Version) -> bool:
        """Return True if extras select among the builds of `version` of `project`."""
        return any(build.extras for build in self._get_release_builds(project, version))

    def may_be_jetson_build(self, package: DiagnosedPackage) -> bool:
        """Return True if the listed `package` can be a build for Jetsons with PyPI's version."""
        if not self.machine.jetpack or package.distribution or package.is_conda_package:
            return False
        has_local_version = bool(package.version and package.version.local)
        return not has_local_version and self.entries[package.name].reported_cuda is None

    def estimate_builds(self, package: DiagnosedPackage, project: Project) -> Sequence[Build]:
        """Return the builds of `project` that `package` can be."""
        version = package.version
        if not version:
            return self._infer_builds_without_version(project)
        release_builds = self._get_release_builds(project, version)
        if self.is_selected_by_extras(project, version):
            return self._infer_builds_from_extras(project, release_builds)
        entry = self.entries[package.name]
        is_unofficial = entry.is_third_party_build or version.is_devrelease
        if project.name in self.listed_builds or not is_unofficial:
            if builds := self._select_official_builds(package, project, version, release_builds):
                return builds
        return (
            self._infer_builds_from_binaries(package, project, version)
            or self._infer_builds_from_local_version(version, entry.reported_cuda)
            or _infer_builds_from_minimum_capability(release_builds)
        )

    def _get_release_builds(self, project: Project, version: Version) -> Sequence[Build]:
        if project.name in self.listed_builds:
            return self.listed_builds[project.name]
        if version.is_devrelease:
            release = Version(version.base_version)
        else:
            release = strip_local_version(version)
        return rules.get_release_builds(project, release, self.machine.platform)

    def _select_official_builds(
        self,
        package: DiagnosedPackage,
        project: Project,
        version: Version,
        release_builds: Sequence[Build],
    ) -> Sequence[Build]:
        """Return those of `release_builds` that `package` can be, if it is an official release."""
        # This is the result of a source build for which no variable was set.
        default_source_builds = [build for build in release_builds if build.is_default_target][-1:]
        distribution = package.distribution
        if distribution and distribution.is_locally_built and not version.local:
            return default_source_builds
        matching_builds = rules.filter_builds_by_local_version(release_builds, version)
        builds = _filter_by_reported_cuda(
            [build for build in matching_builds if not build.is_unscanned],
            release_builds,
            self.entries[package.name].reported_cuda,
        )
        if builds and default_source_builds and not distribution:
            # If PyPI has no wheel for the platform, pip built the package from source.
            files = project.release_records.get(strip_local_version(version), ())
            architecture = self.machine.platform.partition("-")[2]
            if not any(architecture in file.tag for file in files):
                return default_source_builds
        return builds

    def _infer_builds_without_version(self, project: Project) -> list[Build]:
        """Return a build with what holds for any release: its CPU feature, backend and CUDA."""
        cpu_feature = None
        if newest_release := max(rules.iter_known_versions(project), default=None):
            builds = rules.get_release_builds(project, newest_release, self.machine.platform)
            cpu_feature = builds[0].cpu_feature if builds else None
        backend = None
        if project.role == "framework":
            backends = rules.get_supported_backends(project)
            if len(backends) == 1:
                (backend,) = backends
        cuda_major = self.wheel_index.infer_cuda_major(project.name)
        cuda = str(cuda_major) if cuda_major else None
        return [Build(backend=backend, cuda=cuda, cpu_feature=cpu_feature)]

    def _infer_builds_from_extras(
        self, project: Project, release_builds: Sequence[Build]
    ) -> list[Build]:
        """Infer the builds from the packages that an extra installs, since none is recorded."""
        scanned_builds = [build for build in release_builds if not build.is_unscanned]
        if not project.binary_parts:  # One wheel has the code for both the CPU and the GPU.
            return [
                replace(build, toolkit=None)
                for build in scanned_builds
                if not build.has_unknown_targets
            ]
        variant_prefixes = self._find_variant_prefixes(project)
        # These plugins are for accelerators that have no build in the wheel index.
        unindexed_plugins = self.wheel_index.signatures["plugins"].get(project.name, ())
        has_unindexed_plugin = any(name in self.entries for name in unindexed_plugins)
        if self.has_all_packages and not (variant_prefixes or has_unindexed_plugin):
            return [build for build in release_builds if build.backend == "cpu"]
        return [
            replace(build, toolkit=None) if build.backend == "cuda" else build
            for build in scanned_builds
            if build.backend != "cpu" and (build.variant or "").startswith(variant_prefixes)
        ]

    def _find_variant_prefixes(self, project: Project) -> tuple[str, ...]:
        """Return the variant prefixes in the names and local versions of `project`'s family."""
        labels = []
        for name, entry in self.entries.items():
            member = self.wheel_index.projects.get(name)
            if member and member.family_lead == project.family_lead:
                labels.append(name)
                if entry.version and entry.version.local:
                    labels.append(entry.version.local)
        pattern = self.wheel_index.signatures["variants"]["plugin_prefix"]
        return tuple(match[0] for label in labels if (match := re.search(pattern, label)))

    def _infer_builds_from_binaries(
        self, package: DiagnosedPackage, project: Project, version: Version
    ) -> list[Build]:
        """Infer the builds of an unrecorded package from the GPU code in its files."""
        labelled_builds = rules.infer_builds_from_local_version(
            project, version, self.machine.platform
        )
        if not (package.distribution and (project.scan_rule or project.has_scanned_capability)):
            return labelled_builds
        if self.machine.os == "macos":  # The scanner does not read GPU code for macOS.
            return labelled_builds
        scanned_builds = []
        for binary_info in package.distribution.read_binary_infos(wheel_index=self.wheel_index):
            base_build = next(
                (build for build in labelled_builds if build.backend == binary_info.backend),
                Build(backend=binary_info.backend),
            )
            build = merge_binary_info(
                base_build, binary_info, self.wheel_index, as_range=project.role == "runtime"
            )
            if not build.has_unknown_targets:
                scanned_builds.append(replace(build, is_unscanned=False))
        return scanned_builds or labelled_builds

    def _infer_builds_from_local_version(
        self, version: Version, reported_cuda: str | None
    ) -> list[Build]:
        """Return a build with only what `reported_cuda` or an unrecorded local version implies."""
        local_version = version.local or ""
        cuda = reported_cuda or extract_toolkit_version(local_version, wheel_index=self.wheel_index)
        if cuda:
            return [Build(backend="cuda", cuda=cuda)]
        pattern = self.wheel_index.signatures["variants"]["local_version_backend"]
        if match := re.search(pattern, local_version):
            return [Build(backend=match[0], is_unscanned=True)]
        return []


def _infer_builds_from_minimum_capability(release_builds: Sequence[Build]) -> list[Build]:
    """Return a build with the minimum compute capability of any build of the release."""
    capabilities = [build.min_capability for build in release_builds if build.backend == "cuda"]
    if release_builds and len(capabilities) == len(release_builds) and all(capabilities):
        return [Build(backend="cuda", min_capability=min(filter(None, capabilities)))]
    return []


def _filter_by_reported_cuda(
    builds: Sequence[Build], release_builds: Sequence[Build], reported_cuda: str | None
) -> Sequence[Build]:
    """Return `builds`, or the build of the release that agrees with `reported_cuda`.

    A version without a local version can be any distributor's build, but torch's bug report gives
    the CUDA version that it was built with.
    """
    if reported_cuda is None or all((build.cuda or "") == reported_cuda for build in builds):
        return builds
    if not reported_cuda:
        non_cuda_builds = [build for build in builds if build.backend != "cuda"]
        return non_cuda_builds or [Build(variant="cpu", backend="cpu")]
    return [
        build for build in release_builds if build.cuda == reported_cuda and not build.is_unscanned
    ][:1]
