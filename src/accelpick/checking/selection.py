"""What a tool would install from a file of pins, in a form that is the same for every tool."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelpick.config.options import Sources
from accelpick.config.requirements import InputRequirement
from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord
from accelpick.models.release import DistributionFile


@dataclass(frozen=True)
class LockedPackage:
    """A package from an index, or from `url`. A source tree may have no `version`."""

    name: str
    version: Version | None
    # The files of its release. One without a URL has to be looked up on the index.
    files: tuple[DistributionFile, ...] = ()
    index_url: str | None = None
    url: str | None = None
    dependencies: Collection[str] | None = None  # None if the file does not record them.
    unchecked_reason: str | None = None  # Why its files are unknown.


@dataclass(frozen=True)
class DeclaredRequirement:
    """A requirement of the project itself. The tool's flags in `section` say where it is."""

    requirement: InputRequirement
    section: tuple[str, ...] = ()
    # If False, it is not installed, but the tool resolves it together with those that are.
    is_selected: bool = True

    @property
    def name(self) -> str:
        return self.requirement.name or ""


@dataclass(frozen=True, eq=False)
class Selection:
    """The packages of one environment on one machine."""

    packages: Mapping[str, LockedPackage]
    label: str = ""  # It distinguishes the selections of one file.
    declared: Sequence[DeclaredRequirement] = ()
    # The requirements whose markers do not hold. A command must leave them as they are.
    inapplicable: Sequence[DeclaredRequirement] = ()
    section: tuple[str, ...] = ()  # Where a new requirement of this selection is to be declared.
    constraints: Sequence[InputRequirement] = ()
    sources: Sources = field(default_factory=Sources)
    # False if its tool ignores the constraints and overrides in the settings of uv and pip.
    uses_installer_settings: bool = True
    conda_records: Sequence[CondaRecord] = ()
    conda_declared: Sequence[DeclaredCondaSpec] = ()
    channels: Sequence[str] = ()
    # The requirements from which the installer selects `packages`, unless the file lists them all.
    pending: Sequence[InputRequirement] = ()
    notes: Sequence[str] = ()
    # The oldest glibc or macOS that the file itself records, by the package that requires it.
    system_versions: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def dependency_names(self) -> set[str]:
        """The names of the packages that another one requires."""
        return {name for item in self.packages.values() for name in item.dependencies or ()}

    @cached_property
    def conda_roots(self) -> Sequence[DeclaredCondaSpec]:
        """The project's conda requirements, or else the packages that no other requires."""
        if self.conda_declared:
            return self.conda_declared
        required = {name for record in self.conda_records for name in record.dependency_names}
        return [DeclaredCondaSpec(r.name) for r in self.conda_records if r.name not in required]

    def is_requested(self, name: str) -> bool:
        """Return True if the project declares `name`, or if no package requires it."""
        if any(item.name == name and item.is_selected for item in self.declared):
            return True
        return name not in self.dependency_names


@dataclass(frozen=True)
class DeclaredCondaSpec:
    """A conda requirement of the project. An empty `version` or `build` allows any."""

    name: str
    version: str = ""
    build: str = ""
    section: tuple[str, ...] = ()


@dataclass(frozen=True)
class SelectionRequest:
    """The values of --extra, --group, --environment and --package. "*" stands for all."""

    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    environments: Sequence[str] = ()
    packages: Sequence[str] = ()  # Members of a uv workspace.


@dataclass(frozen=True)
class PinChange:
    """A package to pin to `version`, or to remove from the requirements if that is None."""

    name: str
    version: str | None
    old_version: str | None = None
    extras: Sequence[str] = ()
    # These are set if the pin must not apply to other platforms, or to older or newer Pythons.
    platform_marker: str | None = None
    oldest_python_marker: str | None = None
    newest_python_marker: str | None = None
    # Where the project's requirement stays as it is, if this removes it or one of its extras.
    remaining_marker: str | None = None
    index_url: str | None = None  # It is set if the package has to come from another index.
    url: str | None = None  # The wheel on that index.
    is_conda: bool = False
    build: str = ""  # The build string of a conda package, if the pin has to name it.

    @property
    def marker(self) -> str | None:
        markers = (self.platform_marker, self.oldest_python_marker, self.newest_python_marker)
        return " and ".join(filter(None, markers)) or None

    def to_json(self) -> dict[str, str | None]:
        return {"name": self.name, "version": self.version, "replaces": self.old_version}


@dataclass(frozen=True)
class PythonPin:
    """A version of Python, such as "3.12", and the file that states it."""

    version: str
    origin: str
    full_version: str | None = None


class PinnedFile(Protocol):
    """A lock or a requirements file of some tool."""

    @property
    def path(self) -> Path: ...

    @property
    def requires_python(self) -> Sequence[SpecifierSet]:
        """The ranges of Python, of which one must hold. It is empty if any Python is allowed."""

    @property
    def python_pin(self) -> PythonPin | None:
        """The Python that the file itself was made for, if it states one."""

    def list_selections(self, machine: Machine, request: SelectionRequest) -> list[Selection]:
        """Return what the tool installs on `machine`. Raise Refusal if the file is not for it."""

    def format_commands(
        self, selection: Selection, changes: Sequence[PinChange], machine: Machine
    ) -> list[str]:
        """Return the commands that make `changes`, or none if they have to be made by hand.

        Raise Refusal if the file cannot take them.
        """

    def format_python_commands(self, version: str) -> list[str]:
        """Return the commands, if there are any, that make the project use Python `version`."""
