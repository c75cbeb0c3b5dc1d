"""The lock model. docs/locks.md describes its stored form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from accelpick.lockfile.recorded_request import RecordedRequest
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile
from accelpick.models.usage import Usage
from accelpick.strings import parse_version_tuple
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.accelerators.registry import GpuConfiguration, get_gpu_configurations
lazy from accelpick.models.conda_record import CondaRecord


@value_class(public=True)
class LockEntry:
    """One locked package, which comes from `url`, or else from the main index by its name.

    An entry that is read from a requirements file is incomplete. That format stores neither the
    `files` that the hashes belong to, nor the name and version of a local directory.
    """

    name: str | None
    version: str | None
    hashes: frozenset[str] = frozenset()
    files: tuple[DistributionFile, ...] = ()
    index_url: str | None = None
    url: str | None = None
    editable: bool = False
    from_source: bool = False
    is_relative: bool = False  # It is a local path that is stored relative to the lock.
    required_by: tuple[str, ...] = field(default=(), compare=False)

    @property
    def is_source_tree(self) -> bool:
        """Return True if this is a directory or a git commit, neither of which has a hash."""
        return bool(self.url) and not self.files

    @property
    def has_local_version(self) -> bool:
        """Return True if the version has a local part, such as `+cu126`."""
        return "+" in (self.version or "")


@value_class(public=True)
class BuildFile:
    """The files of one build dependency. The most portable is `filename`, with `hashes[0]`."""

    filename: str
    hashes: tuple[str, ...]
    url: str | None = None  # None if it comes from the main index, or from a local directory.

    @property
    def is_sdist(self) -> bool:
        return not self.filename.endswith(".whl")


@value_class(public=True)
class BuildRequirementGroup:
    """Packages whose builds have the same machine requirements and the same usage."""

    packages: Mapping[str, str]  # Versions by package name.
    requirements: tuple[tuple[str, Any], ...]  # As `Build.machine_requirements` returns them.
    usage: Usage
    family_lead: str | None = None  # None unless the packages are frameworks.
    _: KW_ONLY
    wheel_index: WheelIndex

    @cached_property
    def build(self) -> Build:
        """Return a build with these requirements, for the compatibility check."""
        # The check only tests whether `pairs` is set, so a lock does not store its value.
        pairs = "*" if self.wheel_index.is_extension(self.family_lead or "") else None
        return Build.from_dict(dict(self.requirements, pairs=pairs))

    @property
    def can_use_gpu(self) -> bool:
        """Return True unless these packages were selected to run on the CPU."""
        return self.usage != Usage.CPU_ONLY

    @property
    def must_use_gpu(self) -> bool:
        """Return True if these packages have to run on any GPU of their vendor that is present."""
        return self.usage in (Usage.GPU_REQUIRED, Usage.GPU_OPTIONAL)

    def get_backend_for(self, machine: Machine) -> str | None:
        """Return the backend that these packages use on `machine`."""
        if self.can_use_gpu and machine.get_backend_gpus(self.build.backend or ""):
            return self.build.backend
        return "cpu"

    def split_by_usage(self, usages: Mapping[str, Usage]) -> list[BuildRequirementGroup]:
        """Return a group for each usage, after the packages in `usages` have taken theirs."""
        packages_by_usage: dict[Usage, dict[str, str]] = {}
        for name, version in self.packages.items():
            packages_by_usage.setdefault(usages.get(name, self.usage), {})[name] = version
        return [
            replace(self, packages=packages, usage=usage)
            for usage, packages in packages_by_usage.items()
        ]

    def __str__(self) -> str:
        name, version = next(iter(self.packages.items()))
        if self.build.variant and "+" not in version:
            return f"{name} {version} ({self.build.variant})"
        return f"{name} {version}"


@value_class(public=True)
class MachineRequirements:
    """The conditions that a machine must satisfy to run a lock."""

    platform: str
    python: str
    requires_python: str  # The patch releases for which the lock is complete.
    oldest_platform: str  # The platform part of a wheel tag, which gives the libc or macOS version.
    build_groups: Sequence[BuildRequirementGroup] = ()
    # The kinds of GPU that the lock's machines have and its builds do not support.
    excluded_gpu_kinds: Sequence[str] = ()

    @property
    def framework_groups(self) -> list[BuildRequirementGroup]:
        """Return the groups of frameworks, without those of their libraries and parts."""
        return [group for group in self.build_groups if group.family_lead]

    @property
    def gpu_backends(self) -> set[str]:
        """Return the GPU backends that the lock can use."""
        groups = [group for group in self.build_groups if group.can_use_gpu]
        return {group.build.backend or "cpu" for group in groups} - {"cpu"}

    @property
    def newest_cuda_version(self) -> str | None:
        """Return the newest CUDA version of any build, or None if no build has one."""
        versions = [group.build.cuda for group in self.build_groups if group.build.cuda]
        return max(versions, key=parse_version_tuple, default=None)

    @property
    def is_windows(self) -> bool:
        """Return True if the lock is for Windows, where commands are quoted for PowerShell."""
        return self.platform.startswith("windows")

    def find_build_group(self, name: str | None) -> BuildRequirementGroup | None:
        """Return the group that contains the package `name`, if there is one."""
        return next((group for group in self.build_groups if name in group.packages), None)


@value_class(public=True)
class Lock:
    """The pinned packages for one or more machines, and the request that produced them."""

    entries: Sequence[LockEntry]
    machine_requirements: MachineRequirements
    machines: Sequence[Machine]
    _: KW_ONLY
    request: RecordedRequest = field(default_factory=RecordedRequest)
    index_url: str | None = None  # The main index, if the request named one.
    build_env: Mapping[str, str] = field(default_factory=dict)
    # For each package that is built from source, the versions of its build dependencies.
    build_requires: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # For each such package, the files of those dependencies, except for directories and commits.
    # It is empty in a lock that was written before these were recorded.
    build_files: Mapping[str, Mapping[str, BuildFile]] = field(default_factory=dict)
    # The --config-settings of each requirement that is built, as pairs of key and value.
    config_settings: Mapping[str, Sequence[tuple[str, str]]] = field(default_factory=dict)
    # For each package that is built, the dependencies that settings overrode or excluded when it
    # was locked. "*" stands for all of them.
    modified_dependencies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    run_env: Mapping[str, str] = field(default_factory=dict)
    # For each package, the file names of the libraries that it loads and does not contain.
    shared_libraries: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For each package without build rules, the framework that it links or is built against.
    extended_frameworks: Mapping[str, str] = field(default_factory=dict)
    # By the git URL that a requirement or a build requirement has.
    commits: Mapping[str, str] = field(default_factory=dict)
    # pip resolves the paths in a requirements file against its working directory, not the file's.
    working_directory: Path | None = field(default=None, compare=False)
    # In installation order. If there are any, `entries` are the packages that pip adds to them.
    conda_records: Sequence[CondaRecord] = ()
    channels: Sequence[str] = ()
    # The variables that are set when the conda environment is activated.
    activation_variables: Mapping[str, str] = field(default_factory=dict)
    # A result of `describe_hardware_requirements` that was cached with a solution.
    hardware_description: str | None = field(default=None, compare=False)
    # The rules under which the lock was resolved or parsed, and is checked. It is not stored.
    wheel_index: WheelIndex

    @property
    def has_cuda_machine(self) -> bool:
        return any(machine.get_backend_gpus("cuda") for machine in self.machines)

    @property
    def versions(self) -> dict[str, str]:
        """Return the versions that every format stores, which excludes source builds from URLs."""
        return {
            entry.name: entry.version
            for entry in self.entries
            if entry.name and entry.version and not (entry.url and entry.from_source)
        }

    @cached_property
    def scanned_groups(self) -> list[BuildRequirementGroup]:
        """Return the groups of the wheels that no family describes, and only their binaries do."""
        names = {
            entry.name
            for entry in self.entries
            if entry.name and self.wheel_index.is_scanned_project(entry.name)
        }
        return [
            group
            for group in self.machine_requirements.build_groups
            if not group.family_lead and group.packages.keys() & names
        ]

    @property
    def primary_groups(self) -> list[BuildRequirementGroup]:
        """Return the groups of frameworks, and of the other wheels that have GPU code."""
        gpu_groups = [group for group in self.scanned_groups if group.build.backend]
        return [*self.machine_requirements.framework_groups, *gpu_groups]

    @cached_property
    def text_cache(self) -> dict[str, str]:
        """Return a cache for descriptions of this lock that are slow to compute."""
        return {}

    @cached_property
    def gpu_driver_configurations(self) -> set[GpuConfiguration]:
        """Return the combinations of GPU and driver that the lock's machines have."""
        return {
            configuration
            for machine in self.machines
            for configuration in get_gpu_configurations(machine, wheel_index=self.wheel_index)
        }

    @property
    def source_extensions(self) -> list[str]:
        """Return the packages that compile against the lock's torch, and so need a second step."""
        entries = {entry.name: entry for entry in self.entries if entry.name}
        names = [
            name
            for name, entry in entries.items()
            if entry.from_source and self.wheel_index.is_extension(name)
        ]
        for name, framework in self.extended_frameworks.items():
            # The entry of a local directory may have no name.
            is_built = name not in entries or entries[name].from_source
            if is_built and not self._is_build_dependency(entries.get(framework), name):
                names.append(name)
        return names

    def _is_build_dependency(self, entry: LockEntry | None, name: str) -> bool:
        """Return True if the build pins give an isolated build of `name` the file of `entry`."""
        if not entry or not entry.name or entry.url or entry.has_local_version:
            return False
        return self.build_requires.get(name, {}).get(entry.name) == entry.version

    @property
    def is_hashed(self) -> bool:
        """Return True if every entry has a hash."""
        return not any(entry.is_source_tree for entry in self.entries)

    @property
    def has_relative_paths(self) -> bool:
        """Return True if any entry is stored as a path relative to the lock."""
        return any(entry.is_relative for entry in self.entries)
