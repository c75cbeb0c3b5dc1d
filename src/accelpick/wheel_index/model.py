"""The wheel index as a value, and the projects in it."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from accelpick.input_files import read_toml
from accelpick.strings import matches_any_pattern
from accelpick.value_classes import value_class
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.files import BUNDLED_DIRECTORY, load_precompiled_tables, merge_tables
lazy from accelpick.models.build import VendorIndex
lazy from accelpick.models.platform_index import PlatformIndex
lazy from accelpick.models.release import parse_requirement
lazy from accelpick.wheel_index.records import ReleaseRecords, read_release_records
lazy from accelpick.wheel_index.tables.build_failures import BuildFailuresTable
lazy from accelpick.wheel_index.tables.clouds import CloudsTable
lazy from accelpick.wheel_index.tables.clusters import ClustersTable
lazy from accelpick.wheel_index.tables.conda import CondaTable
lazy from accelpick.wheel_index.tables.containers import ContainersTable
lazy from accelpick.wheel_index.tables.cuda import CudaTable
lazy from accelpick.wheel_index.tables.flavours import FlavoursTable
lazy from accelpick.wheel_index.tables.hardware import HardwareTable
lazy from accelpick.wheel_index.tables.libraries import LibrariesTable
lazy from accelpick.wheel_index.tables.ordinary import OrdinaryTable
lazy from accelpick.wheel_index.tables.products import ProductsTable
lazy from accelpick.wheel_index.tables.registries import RegistriesTable
lazy from accelpick.wheel_index.tables.signatures import SignaturesTable
lazy from accelpick.wheel_index.tables.stacks import StacksTable

if TYPE_CHECKING:  # `dataclass` would resolve a lazy import that annotates a field.
    from accelpick.wheel_index.tables.family import (
        Family,
        GpuRequirement,
        ProjectRole,
        ScanRule,
        SourceDownload,
        SymbolPatterns,
        VendorIndexTable,
    )


@value_class(eq=False, public=True)
class Project:
    """A project in a wheel index. docs/wheel-index.md explains the roles and the keys."""

    name: str
    role: ProjectRole
    family: Family = field(repr=False)
    wheel_index: WheelIndex = field(repr=False)
    minimum_version: str = "0"
    refuse_older: bool = False
    follows_lead: bool = False
    substitutes: Sequence[str] = ()
    versions_from: str | None = None
    kernel_check: str | None = None
    scan_rule: ScanRule | None = None
    has_scanned_capability: bool = False
    binary_parts: Sequence[str] = ()
    sdist_file_pattern: str | None = None
    source_download: SourceDownload | None = None
    vendor_only_releases: Mapping[str, str] = field(default_factory=dict)
    gpu_requirement: GpuRequirement | None = None
    modules: Sequence[str] = ()
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def family_lead(self) -> str | None:
        """The name of the main project of the family."""
        return self.family.get("lead")

    @property
    def extended_framework(self) -> str | None:
        """The framework whose release and build this project is compiled against."""
        return self.family.get("extends")

    @property
    def linked_framework(self) -> str | None:
        """The framework that this project's binaries are built against, as a member or not."""
        return self.family_lead if self.follows_lead else self.extended_framework

    @property
    def is_gpu_only(self) -> bool:
        """True if the project is unusable without a GPU."""
        return bool(self.family.get("gpu_only"))

    @cached_property
    def release_records(self) -> ReleaseRecords:
        """The recorded releases of the project."""
        return self.wheel_index.get_release_records(self.name)


def _create_project(name: str, family: Family, wheel_index: WheelIndex) -> Project:
    """Create the project `name` from its table in `family`."""
    table = family["projects"][name]
    if "inherits" in table:
        table = family["projects"][table["inherits"]] | table
    kernel_check = table.get("check")
    scan_rule = table.get("read")
    lead = family["projects"].get(family["lead"]) if "lead" in family else None
    if lead and "flavours" in lead and table["role"] == "framework":
        # Substitutes install the same module, so they are scanned and verified like the lead.
        kernel_check = table.get("check", lead.get("check"))
        scan_rule = table.get("read", lead.get("read"))
    return Project(
        name,
        table["role"],
        family,
        wheel_index,
        minimum_version=table.get("since", "0"),
        refuse_older=table.get("refuse_older", False),
        follows_lead=table.get("follows", False),
        substitutes=table.get("flavours", ()),
        versions_from=table.get("like"),
        kernel_check=kernel_check,
        scan_rule=scan_rule,
        has_scanned_capability=table.get("judged_by_code", False),
        binary_parts=table.get("read_from", ()),
        sdist_file_pattern=table.get("sdist_files"),
        source_download=table.get("sdist_download"),
        vendor_only_releases=table.get("withdrawn", {}),
        gpu_requirement=table.get("gpu"),
        modules=table.get("modules", ()),
    )


@value_class(eq=False, public=True)
class WheelIndex:
    """The files of `bundled_directory`, merged with those of `overlay_directory`.

    Each file is read on first use and cached on the instance, which threads may share. Callers
    must not modify the tables. Project names must be normalized.
    """

    bundled_directory: Path = BUNDLED_DIRECTORY
    overlay_directory: Path | None = None
    cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def with_overlay(self, overlay_directory: Path | None) -> WheelIndex:
        """Return a new index with that overlay instead of this one's. It reads all files again."""
        return WheelIndex(self.bundled_directory, overlay_directory)

    @cached_property
    def clouds(self) -> CloudsTable:
        return cast("CloudsTable", self.load_table("clouds"))

    @cached_property
    def clusters(self) -> ClustersTable:
        return cast("ClustersTable", self.load_table("clusters"))

    @cached_property
    def conda(self) -> CondaTable:
        return cast("CondaTable", self.load_table("conda"))

    @cached_property
    def containers(self) -> ContainersTable:
        return cast("ContainersTable", self.load_table("containers"))

    @cached_property
    def cuda(self) -> CudaTable:
        return cast("CudaTable", self.load_table("cuda"))

    @cached_property
    def build_failures(self) -> BuildFailuresTable:
        return cast("BuildFailuresTable", self.load_table("build_failures"))

    @cached_property
    def flavours(self) -> FlavoursTable:
        return cast("FlavoursTable", self.load_table("flavours"))

    @cached_property
    def hardware(self) -> HardwareTable:
        return cast("HardwareTable", self.load_table("hardware"))

    @cached_property
    def ordinary(self) -> OrdinaryTable:
        return cast("OrdinaryTable", self.load_table("ordinary"))

    @cached_property
    def libraries(self) -> LibrariesTable:
        return cast("LibrariesTable", self.load_table("libraries"))

    @cached_property
    def products(self) -> ProductsTable:
        return cast("ProductsTable", self.load_table("products"))

    @cached_property
    def registries(self) -> RegistriesTable:
        return cast("RegistriesTable", self.load_table("registries"))

    @cached_property
    def signatures(self) -> SignaturesTable:
        return cast("SignaturesTable", self.load_table("signatures"))

    @cached_property
    def stacks(self) -> StacksTable:
        return cast("StacksTable", self.load_table("stacks"))

    @cached_property
    def families(self) -> Mapping[str, Family]:
        """The family files, in the order of their names."""
        names = {
            path.stem
            for directory in self._directories
            for path in directory.glob("families/*.toml")
        }
        return {name: self.get_family(name) for name in sorted(names)}

    @cached_property
    def projects(self) -> Mapping[str, Project]:
        """Every project that a family file lists, whatever its role."""
        return self._create_projects()

    @cached_property
    def vendor_indexes(self) -> Sequence[VendorIndexTable]:
        """The vendor indexes of all projects. Their URLs may have placeholders."""
        families = {id(project.family): project.family for project in self.projects.values()}
        return [
            index for family in families.values() for index in family.get("indexes", {}).values()
        ]

    @cached_property
    def sdk_indexes(self) -> Sequence[VendorIndex]:
        """The vendor indexes on which the major versions of an SDK are published."""
        tables = {table["url"]: table for table in self.vendor_indexes if "sdk_major" in table}
        return [VendorIndex.from_dict(table) for table in tables.values()]

    @cached_property
    def platform_indexes(self) -> Mapping[str, PlatformIndex]:
        """The indexes that serve several families on one platform, by name."""
        return self._create_platform_indexes()

    @cached_property
    def symbol_patterns(self) -> Mapping[str, SymbolPatterns]:
        """The patterns of each framework whose symbols other packages import, by its name."""
        return {
            family["lead"]: family["symbols"]
            for family in self.families.values()
            if "symbols" in family and "lead" in family
        }

    @property
    def _directories(self) -> list[Path]:
        if self.overlay_directory is None:
            return [self.bundled_directory]
        return [self.bundled_directory, self.overlay_directory]

    @cached_property
    def _precompiled_tables(self) -> Mapping[str, dict[str, Any]]:
        return load_precompiled_tables(self.bundled_directory)

    def find_files(self, relative_path: str) -> list[Path]:
        """Return the bundled file at `relative_path` and then the overlay's, where they exist."""
        paths = [directory / relative_path for directory in self._directories]
        return [path for path in paths if os.path.isfile(path)]

    @cache_per_instance
    def load_table(self, name: str) -> Mapping[str, Any]:
        """Return the merged contents of `name`.toml. The attributes return them with a type."""
        table = self._precompiled_tables.get(name, {})
        directories = self._directories[1:] if table else self._directories
        for directory in directories:
            path = directory / f"{name}.toml"
            if os.path.isfile(path):
                table = merge_tables(table, read_toml(path))
        return table

    def get_family(self, name: str) -> Family:
        """Return the merged contents of the family file `name`."""
        return cast("Family", self.load_table(f"families/{name}"))

    @cache_per_instance
    def _create_projects(self) -> dict[str, Project]:
        """Create the projects. Unlike a cached property, this gives racing threads one result."""
        return {
            name: _create_project(name, family, self)
            for family in self.families.values()
            for name in family["projects"]
        }

    @cache_per_instance
    def _create_platform_indexes(self) -> dict[str, PlatformIndex]:
        """Create the platform indexes, which compare by identity."""
        tables = self.load_table("platform_indexes").get("indexes", {})
        return {name: PlatformIndex.from_table(name, table) for name, table in tables.items()}

    def list_platform_indexes(self, platform: str) -> list[PlatformIndex]:
        """Return the indexes that have wheels for `platform`, an OS-ARCH."""
        return [index for index in self.platform_indexes.values() if index.platform == platform]

    @cache_per_instance
    def get_release_records(self, name: str) -> ReleaseRecords:
        """Return the recorded releases of `name`, which are empty for an unknown project."""
        return read_release_records(name, self.find_files(f"generated/{name}.json"))

    @cache_per_instance
    def get_project(self, name: str) -> Project | None:
        """Return the project `name` if rules determine which of its builds run.

        Unlike `projects`, this omits the roles "tracked", "scanned" and "name", and includes any
        other project whose name implies a CUDA major, as a runtime library.
        """
        project = self.projects.get(name)
        if project is not None:
            return None if project.role in ("tracked", "scanned", "name") else project
        if self.infer_cuda_major(name):
            return Project(name, "runtime", {"projects": {}}, self)
        return None

    @cache_per_instance
    def is_scanned_project(self, name: str) -> bool:
        """Return True if the wheels of `name` are judged by their scans, and not by build rules.

        The libraries that come with a framework's build are judged through that framework.
        """
        if project := self.projects.get(name):
            return project.role in ("scanned", "tracked")
        return not self.is_variant_dependency(name)

    @cache_per_instance
    def is_ordinary_project(self, name: str) -> bool:
        """Return True if `name` is known to have no GPU code, and to link no framework."""
        if project := self.projects.get(name):
            return project.role == "tracked"
        return name in self.ordinary["projects"]

    def get_project_role(self, name: str) -> ProjectRole | None:
        """Return the role of `get_project(name)`, or None for an ordinary package."""
        project = self.get_project(name)
        return project.role if project else None

    def get_substitutes(self, name: str) -> Sequence[str]:
        """Return the projects among which a request for `name` chooses."""
        project = self.projects.get(name)
        return project.substitutes if project else ()

    def get_build_requirements(self, name: str, declared: Iterable[str]) -> list[str]:
        """Return the requirements for building `name`, given those that its sdist declares.

        The framework of an extension is omitted, because it must be the one in the plan.
        """
        project = self.get_project(name)
        if not (project and project.extended_framework):
            return sorted(declared)
        requirements = {
            requirement
            for requirement in declared
            if parse_requirement(requirement).name.lower() != project.extended_framework
        }
        requirements.update(("setuptools", "wheel"), project.family.get("build_requires", ()))
        return sorted(requirements)

    def is_gpu_opt_in(self, name: str | None) -> bool:
        """Return True if `name` uses a GPU only when the user requests a GPU backend."""
        project = self.projects.get(name) if name else None
        return bool(project and project.family.get("opt_in"))

    def is_extension(self, name: str) -> bool:
        """Return True if `name` is compiled against a framework."""
        project = self.get_project(name)
        return bool(project and project.extended_framework)

    @cache_per_instance
    def has_extensions(self, name: str) -> bool:
        """Return True if another project is compiled against `name`."""
        return any(project.extended_framework == name for project in self.projects.values())

    def is_placeholder_project(self, name: str) -> bool:
        """Return True if nothing usable is published under `name` itself."""
        project = self.projects.get(name)
        return project is not None and project.role == "name"

    @cache_per_instance
    def infer_cuda_major(self, name: str) -> int | None:
        """Return the CUDA major that the project name `name` implies, if any."""
        if name in self.cuda["any_major"]["projects"]:
            return None
        for major, patterns in self.cuda["major_by_name"].items():
            if matches_any_pattern(name, patterns):
                return int(major)
        return None

    @cache_per_instance
    def get_substitute_group(self, name: str) -> str | None:
        """Return the generic name of the projects that install the same module as `name`."""
        for generic_name, substitutes in self.flavours["flavours"].items():
            if name == generic_name or name in substitutes:
                return generic_name
        return None

    def is_unchecked_accelerator_package(self, name: str) -> bool:
        """Return True if `name` has accelerator code but no rules for its builds."""
        if self.get_project_role(name) == "framework":
            return False
        return matches_any_pattern(name, self.flavours["unjudged"]["patterns"])

    @cache_per_instance
    def is_variant_dependency(self, name: str) -> bool:
        """Return True if `name` is a dependency of some builds of a framework but not of all."""
        project = self.projects.get(name)
        if project and project.role in ("framework", "runtime"):
            return project.role == "runtime"
        major = self.infer_cuda_major(name)
        if project and project.role == "part":
            return bool(major)
        if major and name in self.cuda["major_by_name"][str(major)]:
            return not self.get_substitute_group(name)
        return matches_any_pattern(name, self.flavours["hardware"]["brought"])

    def is_hardware_local_version(self, local_version: str) -> bool:
        """Return True if `local_version`, such as "cu126", identifies a build for some hardware."""
        return matches_any_pattern(local_version, self.flavours["hardware"]["labels"])

    @cache_per_instance
    def is_vendor_url(self, url: str) -> bool:
        """Return True if `url` belongs to a vendor index."""
        return any(url.startswith(index["url"].partition("{")[0]) for index in self.vendor_indexes)

    @cache_per_instance
    def list_sdk_indexes(self, name: str) -> Sequence[VendorIndex]:
        """Return those of `sdk_indexes` that have the project `name`."""
        return [index for index in self.sdk_indexes if index.serves_sdk_project(name)]

    def is_sdk_project(self, name: str) -> bool:
        """Return True if `name` is a package of a vendor's SDK, which PyPI does not have."""
        return bool(self.list_sdk_indexes(name))

    def has_local_version_builds(self, name: str) -> bool:
        """Return True if a vendor publishes builds of `name` that differ in the local version."""
        return any(name in index["projects"] for index in self.vendor_indexes)

    def has_vendor_builds(self, name: str, platform: str) -> bool:
        """Return True if a vendor index or a platform index has builds of `name` for `platform`."""
        indexes = self.list_platform_indexes(platform)
        return self.has_local_version_builds(name) or any(name in i.projects for i in indexes)
