"""The packages of an environment, and the effect that a plan would have on them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.compatibility.check import check_compatibility
from accelpick.environment.binary_requirements import BinaryRequirements
from accelpick.environment.installed_builds import BuildIdentifier
from accelpick.environment.installed_requirements import InstalledRequirements
from accelpick.machine.model import Machine
from accelpick.machine.tags import get_tag_ranker
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement
from accelpick.models.wheel_scan import WheelScan
from accelpick.wheel_index.cuda_libraries import has_shared_layout, is_side_by_side_library
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.environment.installed_scans import read_installed_exports
lazy from accelpick.index.client import DirectReference
lazy from accelpick.models.symbols import SymbolSet

# The tag of a wheel with extension modules for CPython.
_COMPILED_TAG_PATTERN = re.compile(r"cp\d+-(?:cp\d+[mt]?|abi3)-[^-]+")


class PlannedPackage(Protocol):
    """A package that the environment has after a plan is applied."""

    @property
    def version(self) -> Version: ...

    @property
    def build(self) -> Build: ...

    @property
    def installed(self) -> InstalledDistribution | None:
        """Return the installed distribution if the plan keeps it, or else None."""


type PlannedPackages = Mapping[str, PlannedPackage]


class InstalledEnvironment:
    """The installed `packages` by name, as they behave on `machine`.

    `names_with_missing_files` are the packages that are known to have lost files. `conda_builds`
    has the build that conda installed for each family lead, if the caller has read its records.
    """

    def __init__(
        self,
        packages: Mapping[str, InstalledDistribution],
        machine: Machine,
        names_with_missing_files: Collection[str] = (),
        *,
        conda_builds: Mapping[str, Build] | None = None,
        wheel_index: WheelIndex,
    ) -> None:
        self.wheel_index = wheel_index
        self.packages = packages
        self._machine = machine
        self._conda_builds = conda_builds
        self._names_with_missing_files = names_with_missing_files
        # The inherited packages that are compiled for another version of Python.
        self.other_python_names = set(filter(self._is_for_other_python, packages))
        # The packages that must be reinstalled, even if their versions stay the same.
        self.damaged_names = {
            *self.other_python_names,
            *names_with_missing_files,
            *filter(self._is_stale_extension, packages),
        }
        self._requirements = InstalledRequirements(packages, machine, wheel_index)
        self._build_identifier = BuildIdentifier(packages, machine, self._requirements, wheel_index)
        self._binaries = BinaryRequirements(packages, machine, self._requirements, wheel_index)

    def _is_for_other_python(self, name: str) -> bool:
        package = self.packages[name]
        if not package.is_inherited:
            return False
        tags = [tag for tag in package.tags if _COMPILED_TAG_PATTERN.fullmatch(tag)]
        ranker = get_tag_ranker(self._machine)
        return bool(tags) and all(ranker.get_python_rank(tag) is None for tag in tags)

    def _is_stale_extension(self, name: str) -> bool:
        """Return True if the framework that `name` was compiled against has been replaced."""
        project = self.wheel_index.projects.get(name)
        if not project or not project.extended_framework:
            return False
        framework = self.packages.get(project.extended_framework)
        return bool(framework and self.packages[name].has_framework_abi_mismatch(framework.version))

    def get_installed_build(self, name: str) -> Build | None:
        """Return the build of the installed package `name`, or None if it is not a known one."""
        if self._conda_builds and self.packages[name].is_conda_managed:
            project = self.wheel_index.projects.get(name)
            if project and project.family_lead:
                return self._conda_builds.get(project.family_lead)
        return self._build_identifier.identify_installed_build(name)

    def scan_vendor_build(self, name: str) -> Build | None:
        """Return the build that the binaries of the inherited, unknown build of `name` show."""
        return self._build_identifier.scan_vendor_build(name)

    def get_scan(self, name: str) -> WheelScan | None:
        """Return the scan of the installed package `name`, or None if it needs none."""
        return self._binaries.get_scan(name)

    def get_exports(self, name: str) -> SymbolSet:
        """Return the symbols that the installed framework `name` exports, if they are readable."""
        return read_installed_exports(self.packages[name], self.wheel_index)

    def list_satisfied_libraries(self, name: str) -> list[Requirement]:
        """Return the installed libraries that the binaries of `name` load."""
        return self._binaries.list_satisfied_libraries(name)

    def scan_numpy_dependants(self, planned: PlannedPackages) -> list[str]:
        """If `planned` replaces NumPy 1 by NumPy 2, return the packages newly found to need 1."""
        installed, replacement = self.packages.get("numpy"), planned.get("numpy")
        if installed and replacement and installed.version.major < 2 <= replacement.version.major:
            return self._binaries.scan_numpy_dependants()
        return []

    def is_requirement_satisfied(self, requirement: Requirement) -> bool:
        """Return True if the installed packages satisfy `requirement` and its extras."""
        return self._requirements.is_satisfied(requirement)

    def infer_cuda_extras(self, name: str) -> list[str]:
        """Return the extras through which the package `name` got its CUDA libraries."""
        return self._requirements.infer_cuda_extras(name)

    def is_required_by_framework(self, name: str) -> bool:
        """Return True if an installed framework depends directly on `name`."""
        return any(
            canonicalize_name(requirement.name) == name
            for package_name, package in self.packages.items()
            if self.wheel_index.get_project_role(package_name) == "framework"
            for requirement in self._requirements.get_requirements(package)
        )

    def is_possibly_incompatible(self, name: str) -> bool:
        """Return True if `name` was compiled with unknown settings that may be unsuitable."""
        if self.wheel_index.is_extension(name):
            return False  # It was compiled for these GPUs, and its kernel check verifies that.
        builds = self._build_identifier.list_source_builds(name)
        # A GPU build requires variables. Without a record of them, this may be a CPU build.
        if any(
            build.env and self._machine.get_backend_gpus(build.backend or "") for build in builds
        ):
            return True
        return not all(
            check_compatibility(build, self._machine, wheel_index=self.wheel_index).is_compatible
            for build in builds
            if build.backend == "cpu"
        )

    def is_installed_from(self, package: InstalledDistribution, direct: DirectReference) -> bool:
        """Return True if `package` is intact, and is from the current content of `direct`."""
        if package.name in self._names_with_missing_files:
            return False
        has_same_url = package.direct_url.get("url") == direct.direct_url_info["url"]
        return has_same_url and package.build_record.get("source") == direct.fingerprint

    def find_conflicting_packages(self, planned: PlannedPackages) -> list[str]:
        """Return the environment's own packages that cannot coexist with the `planned` ones."""
        names = self._find_all_conflicts(planned)
        return [name for name in names if not self.packages[name].is_inherited]

    def find_inherited_conflicts(self, planned: PlannedPackages) -> list[str]:
        """Return the packages that the plan would remove if they were not inherited."""
        names = self._find_all_conflicts(planned)
        return [name for name in names if self.packages[name].is_inherited]

    def _find_all_conflicts(self, planned: PlannedPackages) -> list[str]:
        substitute_groups = {self.wheel_index.get_substitute_group(name) for name in planned} - {
            None
        }
        cuda_majors = self._get_cuda_majors(planned)
        return [
            name
            for name in sorted(self.packages.keys() - planned.keys())
            if self._is_obsolete_component(name, planned, cuda_majors)
            or self._is_obsolete_device_wheel(name, planned)
            or self.wheel_index.get_substitute_group(name) in substitute_groups
        ]

    def _is_obsolete_device_wheel(self, name: str, planned: PlannedPackages) -> bool:
        """Return True if `name` holds the GPU code of a package that `planned` replaces."""
        owners = self.wheel_index.hardware["amd"]["device_wheels"]
        return any(
            name.startswith(prefix) and owner in _get_changed_packages(planned)
            for prefix, owner in owners.items()
        )

    def _is_obsolete_component(
        self, name: str, planned: PlannedPackages, cuda_majors: Collection[int]
    ) -> bool:
        """Return True if `name` is a plugin, library or tool for a build that is not `planned`."""
        project = self.wheel_index.get_project(name)
        if not project or project.role == "framework":
            return False
        if self._is_build_changed(project.family_lead or "", planned):
            return True
        if not self._has_different_cuda_major(name, cuda_majors):
            return False
        return not self._is_loaded_second_library(name, planned, cuda_majors)

    def _is_loaded_second_library(
        self, name: str, planned: PlannedPackages, cuda_majors: Collection[int]
    ) -> bool:
        """Return True if a package that stays loads `name`, and its files collide with none."""
        major = self.wheel_index.infer_cuda_major(name)
        if not (major and is_side_by_side_library(self.wheel_index, name)):
            return False
        if sum(has_shared_layout(item, self.wheel_index) for item in {major, *cuda_majors}) > 1:
            return False
        users = self._binaries.library_users.get(name, set())
        return not users <= _get_changed_packages(planned).keys()

    def _is_build_changed(self, name: str, planned: PlannedPackages) -> bool:
        """Return True if `name` is planned as a known build that is not the installed one."""
        package = planned.get(name)
        if not package or not package.build.variant:
            return False
        installed_build = self.get_installed_build(name) if package.installed else None
        return not installed_build or installed_build.variant != package.build.variant

    def _has_different_cuda_major(self, name: str, cuda_majors: Collection[int]) -> bool:
        if not cuda_majors:
            return False
        major = self._get_cuda_major(name, self.get_installed_build(name))
        return major is not None and major not in cuda_majors

    def _get_satisfied_requirements(
        self, name: str, changed_names: Collection[str]
    ) -> list[Requirement]:
        """Return the requirements of `name` that are satisfied, and that a plan must preserve.

        Its binaries are scanned only if they can require one of `changed_names`.
        """
        package = self.packages[name]
        requirements = list(self._requirements.get_requirements(package))
        if build := self.get_installed_build(name):
            requirements += map(parse_requirement, build.requires)
        if any(
            item in self.packages and item in self.wheel_index.projects for item in changed_names
        ):
            requirements += self._binaries.list_requirements(name)
        for extra in self.infer_cuda_extras(name):
            requirements += self._requirements.get_requirements(package, extra)
        return [
            expanded
            for requirement in requirements
            if self.is_requirement_satisfied(requirement)
            for expanded in self._requirements.expand_extras(requirement)
        ]

    def _has_broken_requirement(
        self, name: str, changed: PlannedPackages, removed_names: Collection[str]
    ) -> bool:
        return any(
            self._is_requirement_broken(requirement, changed, removed_names)
            for requirement in self._get_satisfied_requirements(name, [*changed, *removed_names])
        )

    def _list_unplanned_names(
        self, planned: PlannedPackages, removed_names: Collection[str]
    ) -> list[str]:
        return sorted(self.packages.keys() - planned.keys() - set(removed_names))

    def iter_broken_packages(
        self, planned: PlannedPackages, removed_names: Collection[str]
    ) -> Iterator[str]:
        """Yield the packages that the plan does not mention, and that would stop working."""
        changed = _get_changed_packages(planned)
        if not changed and not removed_names:
            return
        self.scan_numpy_dependants(changed)
        superseded_names = [*removed_names, *self.find_inherited_conflicts(planned)]
        for name in self._list_unplanned_names(planned, superseded_names):
            if (
                self._get_linked_framework(name) in changed
                or self._has_incompatible_framework(name, changed)
                or self._has_broken_requirement(name, changed, removed_names)
            ):
                yield name

    def _has_replaced_framework(self, name: str, changed: PlannedPackages) -> bool:
        """Return True if the scan of `name` links an installed framework that is `changed`."""
        frameworks = self.wheel_index.symbol_patterns.keys() & changed.keys() & self.packages.keys()
        scan = self.get_scan(name) if frameworks else None
        return scan is not None and scan.framework in frameworks

    def _has_incompatible_framework(self, name: str, changed: PlannedPackages) -> bool:
        """Return True if `name` may not load with the release that replaces its framework."""
        scan = self.get_scan(name) if self._has_replaced_framework(name, changed) else None
        if not (scan and scan.framework):
            return False
        version = changed[scan.framework].version
        return not self._binaries.loads_with_release(scan, scan.framework, version)

    def find_unplanned_conflicts(
        self, planned: PlannedPackages, removed_names: Collection[str]
    ) -> list[str]:
        """Return the packages that a new plan for this environment would remove or include."""
        changed = _get_changed_packages(planned)
        conflicting_names = self.find_conflicting_packages(planned)
        return [
            name
            for name in self._list_unplanned_names(planned, removed_names)
            if name in conflicting_names or self._has_broken_requirement(name, changed, ())
        ]

    def iter_affected_packages(self, planned: PlannedPackages) -> Iterator[str]:
        """Yield the installed packages that the plan would break, and so must include."""
        changed = _get_changed_packages(planned)
        removed_names = set(self.find_conflicting_packages(planned))
        if not changed and not removed_names:
            return
        cuda_majors = self._get_cuda_majors(changed)
        changed_families = {
            project.family_lead
            for name in (*changed, *removed_names)
            if (project := self.wheel_index.get_project(name))
        }
        skipped_names = {*removed_names, *self.find_inherited_conflicts(planned)}
        for name in sorted(self.packages.keys() - skipped_names):
            if name in planned:
                # The plan has its requirements, except those of an extra it was installed with.
                if planned[name].build.variant or not self.infer_cuda_extras(name):
                    continue
                is_affected = name in changed
            else:
                is_affected = self._is_affected_framework(name, changed_families, cuda_majors)
            if is_affected or self._needs_resolution(name, changed, removed_names):
                yield name

    def _is_affected_framework(
        self, name: str, changed_families: Collection[str | None], cuda_majors: Collection[int]
    ) -> bool:
        """Return True if `name` is a framework whose family or CUDA major changes."""
        project = self.wheel_index.get_project(name)
        if not project or project.role != "framework":
            return False
        if (project.extended_framework or project.family_lead) in changed_families:
            return True
        return self._has_different_cuda_major(name, cuda_majors)

    def _needs_resolution(
        self, name: str, changed: PlannedPackages, removed_names: Collection[str]
    ) -> bool:
        """Return True if `name` has lost files, or if one of its requirements may break."""
        if name in self._names_with_missing_files:
            return True
        if self._has_replaced_framework(name, changed):
            return True
        for requirement in self._get_satisfied_requirements(name, [*changed, *removed_names]):
            # The extras of a new release may require packages that are not installed.
            if requirement.extras and canonicalize_name(requirement.name) in changed:
                return True
            if self._is_requirement_broken(requirement, changed, removed_names):
                return True
        return False

    def _get_linked_framework(self, name: str) -> str | None:
        """Return the framework that the binaries of `name` are built against, if any."""
        project = self.wheel_index.get_project(name)
        return project.linked_framework if project else None

    def _is_requirement_broken(
        self, requirement: Requirement, changed: PlannedPackages, removed_names: Collection[str]
    ) -> bool:
        name = canonicalize_name(requirement.name)
        if name in changed:
            return not requirement.specifier.contains(changed[name].version, prereleases=True)
        if name not in removed_names:
            return False
        if shadowed := self.packages[name].shadowed:
            return not requirement.specifier.contains(shadowed.version, prereleases=True)
        # A requirement on a group's generic name is satisfied by the substitute that replaces it.
        return self.wheel_index.get_substitute_group(name) != name

    def _get_cuda_major(self, name: str, build: Build | None) -> int | None:
        if major := self.wheel_index.infer_cuda_major(name):
            return major
        # A package without build rules has a major only through its libraries.
        if not build or self.wheel_index.is_scanned_project(name):
            return None
        return build.cuda_major

    def _get_cuda_majors(self, planned: PlannedPackages) -> set[int]:
        majors = (self._get_cuda_major(name, package.build) for name, package in planned.items())
        return {major for major in majors if major}


def _get_changed_packages(planned: PlannedPackages) -> PlannedPackages:
    return {name: package for name, package in planned.items() if not package.installed}
