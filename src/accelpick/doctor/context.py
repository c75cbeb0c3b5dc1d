"""The machine and the packages that `doctor` examines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelpick.compatibility.check import check_compatibility
from accelpick.compatibility.conda_builds import derive_conda_build
from accelpick.config.options import Options
from accelpick.doctor.build_estimation import BuildEstimator
from accelpick.doctor.import_paths import ImportPathInterpreter
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import PackageListEntry, parse_requirement_name
from accelpick.doctor.scanned_packages import PackageScanner, ScannedPackage
from accelpick.environment.conda_environment import read_installed_records
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.release import strip_local_version
from accelpick.models.wheel_scan import WheelScan
from accelpick.resolution.backend_selection import BackendSelector, iter_gpu_subsets
from accelpick.wheel_index.conda_rules import get_conda_role, get_conda_rule, to_conda_name
from accelpick.wheel_index.model import Project, WheelIndex
lazy from accelpick.doctor.package_loads import PackageLoader
lazy from accelpick.environment.library_search import LibrarySearch


class DiagnosticContext:
    """This class holds `machine`, and the packages of `interpreter` or `listed_packages`.

    The packages of an interpreter are complete, whereas a list may be partial unless it
    `is_complete`. `listed_scans` and `listed_builds` have what was read from the list's wheels.
    """

    def __init__(
        self,
        machine: Machine,
        options: Options,
        interpreter: ImportPathInterpreter | None = None,
        listed_packages: Mapping[str, PackageListEntry] | None = None,
        *,
        listed_scans: Mapping[str, WheelScan] | None = None,
        listed_builds: Mapping[str, Sequence[Build]] | None = None,
        is_complete: bool = False,
        wheel_index: WheelIndex,
    ) -> None:
        self.machine = machine
        self.options = options
        self.interpreter = interpreter
        self.wheel_index = wheel_index
        # This is `machine` without its integrated GPUs, if it has a discrete one.
        self.effective_machine = next(iter_gpu_subsets(machine))
        self.backend_selector = BackendSelector(
            self.effective_machine, options.backends, wheel_index=wheel_index
        )
        self._distributions = interpreter.get_installed_distributions() if interpreter else {}
        self._environment = InstalledEnvironment(
            self._distributions, self.effective_machine, wheel_index=wheel_index
        )
        self._entries = listed_packages or self._read_installed_entries()
        self._estimator = BuildEstimator(
            machine,
            self._entries,
            is_complete or bool(interpreter),
            wheel_index,
            listed_builds or {},
        )
        self._listed_scans = listed_scans or {}
        self._requirements: dict[str, list[Requirement]] = {}

    @cached_property
    def packages(self) -> dict[str, DiagnosedPackage]:
        return {name: self._create_package(name, entry) for name, entry in self._entries.items()}

    @cached_property
    def frameworks(self) -> list[DiagnosedPackage]:
        """These are the frameworks. Those that others are built against come first."""
        return sorted(
            (package for package in self.packages.values() if package.is_framework),
            key=lambda package: (
                bool(package.project and package.project.extended_framework),
                package.name != package.family_lead,
            ),
        )

    @cached_property
    def package_loader(self) -> PackageLoader | None:
        """This simulates the dynamic loader. It is None unless an interpreter runs on Linux."""
        if not (self.interpreter and self.machine.os == "linux"):
            return None
        return PackageLoader(
            self.packages,
            LibrarySearch(self.interpreter.executable),
            self.interpreter.machine.python,
            self.get_direct_dependencies,
        )

    @cached_property
    def package_scanner(self) -> PackageScanner:
        return PackageScanner(self.backend_selector, self._listed_scans, self.package_loader)

    @cached_property
    def scanned_packages(self) -> dict[str, ScannedPackage]:
        """These are the packages without build rules that a scan or an amendment describes."""
        return {
            name: scanned
            for name, package in self.packages.items()
            if (scanned := self.package_scanner.scan_package(package, self._entries[name]))
        }

    @property
    def numpy_2(self) -> DiagnosedPackage | None:
        """This is NumPy, if its release cannot load the extensions that are built for NumPy 1."""
        numpy = self.packages.get("numpy")
        return numpy if numpy and numpy.version and numpy.version.major >= 2 else None

    @property
    def cuda_framework_names(self) -> list[str]:
        """These frameworks may load NVIDIA's libraries. A list may have only a part of one."""
        if names := [package.name for package in self.frameworks if package.may_use_cuda]:
            return names
        return [
            package.name
            for package in self.packages.values()
            if package.family_lead and package.cuda_major
        ]

    def get_packages(self, names: Iterable[str]) -> list[DiagnosedPackage]:
        """Return the packages with `names`, omitting any that are absent."""
        return [self.packages[name] for name in names if name in self.packages]

    def list_possible_builds(self, package: DiagnosedPackage) -> Sequence[Build]:
        """Return every build that `package` can be. One wheel may contain several."""
        return self._find_possible_builds(package, self._entries[package.name])

    def is_dependency(self, name: str) -> bool:
        """Return True if another package requires the package `name`."""
        return any(name in self.get_direct_dependencies(item) for item in self.packages.values())

    def is_inherited(self, package: DiagnosedPackage) -> bool:
        """Return True if `package` is outside the environment, and so can only be shadowed."""
        if package.distribution:
            return package.distribution.is_inherited
        # A conda library that a venv's interpreter loads belongs to the base interpreter's prefix.
        return bool(self.interpreter and self.interpreter.python_info["is_venv"])

    def has_family(self, name: str) -> bool:
        """Return True if the wheel index has the project `name`, and it has a family lead."""
        project = self.wheel_index.projects.get(name)
        return bool(project and project.family_lead)

    def get_expected_backend(self, package: DiagnosedPackage) -> str:
        """Return the backend that `package` should use on this machine."""
        if not package.family_lead:
            return "cpu"
        return self.backend_selector.get_backend(package.family_lead)

    def get_requirements(self, package: DiagnosedPackage) -> list[Requirement]:
        """Return the applicable requirements of `package`, including those of its build's rules."""
        if package.name not in self._requirements:
            self._requirements[package.name] = self._parse_requirements(package)
        return list(self._requirements[package.name])

    def _parse_requirements(self, package: DiagnosedPackage) -> list[Requirement]:
        lines = list(self.get_declared_requirements(package))
        if package.build:
            lines += package.build.requires
        markers = MarkerEvaluator(self.machine)
        requirements = []
        for line in lines:
            with suppress(InvalidRequirement):  # One invalid line must not hide the others.
                requirements += markers.get_applicable_requirements([line])
        return requirements

    def get_direct_dependencies(self, package: DiagnosedPackage) -> set[str]:
        """Return the canonical names of the packages that `package` requires."""
        requirements = self.get_requirements(package)
        return {canonicalize_name(requirement.name) for requirement in requirements}

    def get_transitive_dependencies(self, name: str) -> set[str]:
        """Return the names of the packages that `name` requires, directly or indirectly."""
        dependencies: set[str] = set()
        pending_names = [name]
        while pending_names:
            if package := self.packages.get(pending_names.pop()):
                new_names = self.get_direct_dependencies(package) - dependencies
                pending_names += new_names
                dependencies |= new_names
        return dependencies

    def get_declared_requirements(self, package: DiagnosedPackage) -> Sequence[str]:
        """Return the requirements in the metadata of `package`, or else of its PyPI release."""
        if package.is_conda_package:
            return ()
        if package.distribution:
            return package.distribution.metadata.requires
        if not package.version:
            return ()
        metadata = self.wheel_index.get_release_records(package.name).get_metadata(
            strip_local_version(package.version), self.machine.platform
        )
        if not package.version.local:
            return metadata.requires
        # A build with a local version requires other libraries than PyPI's build.
        return [line for line in metadata.requires if not self._is_library_requirement(line)]

    def _is_library_requirement(self, requirement: str) -> bool:
        name = parse_requirement_name(requirement).lower()
        return (
            self.wheel_index.is_variant_dependency(name)
            or self.wheel_index.get_project_role(name) == "tool"
        )

    def _read_installed_entries(self) -> dict[str, PackageListEntry]:
        """Return an entry for each distribution, and for each of conda's runtime libraries."""
        entries = {
            name: PackageListEntry(
                distribution.full_version,
                is_third_party_build=distribution.has_non_index_origin,
                is_direct_reference=bool(distribution.direct_url),
            )
            for name, distribution in self._distributions.items()
        }
        conda_prefix = self.interpreter.conda_prefix if self.interpreter else None
        wheel_index = self.wheel_index
        for record in read_installed_records(conda_prefix).values():
            if get_conda_role(record.name, wheel_index=wheel_index) == "runtime":
                entries[record.name] = PackageListEntry(None, record)
            if not get_conda_rule(record.name, wheel_index=wheel_index):
                continue
            for name, distribution in self._distributions.items():
                if (
                    distribution.is_conda_managed
                    and to_conda_name(name, wheel_index=wheel_index) == record.name
                ):
                    entries[name] = replace(entries[name], conda_record=record)
        return entries

    def _create_package(self, name: str, entry: PackageListEntry) -> DiagnosedPackage:
        distribution = self._distributions.get(name)
        is_conda_managed = bool(distribution and distribution.is_conda_managed)
        package = DiagnosedPackage(
            name,
            entry.version,
            self.wheel_index,
            distribution=distribution,
            is_conda_package=bool(entry.conda_record) or is_conda_managed,
            # A conda package records the directory in which it was built.
            is_direct_reference=entry.is_direct_reference and not is_conda_managed,
        )
        builds = self._find_possible_builds(package, entry)
        if not builds:
            return package
        build = min(builds, key=lambda build: self._rank_build(package, build))
        # The flags of a source build are known only if accelpick recorded them.
        has_build_record = bool(distribution and distribution.build_record.get("variant"))
        is_unconfirmed = bool(build.source_build_file) and not has_build_record
        is_unconfirmed |= self._estimator.may_be_jetson_build(package)
        return replace(package, build=build, is_build_unconfirmed=is_unconfirmed)

    def _rank_build(self, package: DiagnosedPackage, build: Build) -> tuple[bool, ...]:
        """Return a sort key by which, of builds with the same files, the most suitable is first."""
        result = check_compatibility(build, self.effective_machine, wheel_index=self.wheel_index)
        return (
            self.get_expected_backend(package) != build.backend,
            bool(build.toolkit),
            not result.is_compatible,
        )

    def _find_possible_builds(
        self, package: DiagnosedPackage, entry: PackageListEntry
    ) -> Sequence[Build]:
        """Return the build of `package` if it can be identified, or else an estimate."""
        record = entry.conda_record
        if record and get_conda_role(record.name, wheel_index=self.wheel_index) not in (
            None,
            "name",
        ):
            return [derive_conda_build(record, self.machine.platform, wheel_index=self.wheel_index)]
        project = self.wheel_index.get_project(package.name)
        if not project or package.is_conda_package:
            return []
        if self._can_identify_build(package, project):
            if build := self._environment.get_installed_build(package.name):
                return [build]
        return self._estimator.estimate_builds(package, project)

    def _can_identify_build(self, package: DiagnosedPackage, project: Project) -> bool:
        """Return True if `package` has a build record or was built locally.

        A build that extras select is always estimated, since an extra may be partly installed.
        """
        distribution = package.distribution
        if not (distribution and package.version):
            return False
        if self._estimator.is_selected_by_extras(project, package.version):
            return False
        return bool(distribution.build_record.get("variant") or distribution.is_locally_built)
