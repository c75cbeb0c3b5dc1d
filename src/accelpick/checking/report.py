"""The results of `check`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from accelpick.checking.selection import PinChange
from accelpick.machine.model import Machine


@dataclass(frozen=True)
class CheckFinding:
    """A package that does not run, or else the file as a whole if `name` is None."""

    name: str | None
    version: str | None
    cause: str
    message: str
    related_names: Sequence[str] = ()  # The packages that may have to change instead.


@dataclass(frozen=True)
class UncheckedPackage:
    """A package of which something could not be examined."""

    name: str
    version: str | None
    reason: str


@dataclass(frozen=True)
class Fix:
    """The `commands` that make `changes`, after which the file runs on `machine_names`."""

    file: str
    environment: str
    machine_names: Sequence[str]
    changes: Sequence[PinChange]
    commands: Sequence[str]
    notes: Sequence[str] = ()  # Without `commands`, they say why there are none.

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "environment": self.environment or None,
            "machines": self.machine_names,
            "changes": [change.to_json() for change in self.changes],
            "commands": self.commands,
            "notes": self.notes,
        }


@dataclass(frozen=True)
class Limit:
    """A minimum `version`, and the package that requires it."""

    version: str
    package: str


@dataclass(frozen=True)
class Support:
    """The machines of one platform and Python that a selection runs on."""

    title: str  # That of the selection's results.
    platform: str
    python: str
    # The supported GPU architectures, each with the oldest NVIDIA driver that it needs.
    gpus: Mapping[str, Limit | None]
    # The other architectures of the same vendors, each with the package that excludes it.
    excluded_gpus: Mapping[str, str]
    glibc: Limit | None = None
    macos: Limit | None = None

    @property
    def driver(self) -> Limit | None:
        """The driver that the oldest supported NVIDIA GPU needs."""
        return next(filter(None, self.gpus.values()), None)

    def to_json(self) -> dict[str, Any]:
        limits = {"driver": self.driver, "glibc": self.glibc, "macos": self.macos}
        return {
            "platform": self.platform,
            "python": self.python,
            "gpus": list(self.gpus),
            **{key: limit and limit.version for key, limit in limits.items()},
            "driver_by_gpu": {arch: limit.version for arch, limit in self.gpus.items() if limit},
            "limited_by": {
                "gpus": self.excluded_gpus,
                **{key: limit.package for key, limit in limits.items() if limit},
            },
        }


@dataclass(frozen=True)
class CheckResult:
    """The result for one environment of `file` on `machine`, which has the assumed Python."""

    file: str
    environment: str
    machine: Machine
    package_count: int
    findings: Sequence[CheckFinding] = ()
    unchecked: Sequence[UncheckedPackage] = ()
    notes: Sequence[str] = ()
    # If True, another environment of the file is for this machine, and this one has no findings.
    is_for_other_hardware: bool = False

    @property
    def machine_name(self) -> str:
        """The name of the machine, or else its description."""
        return self.machine.name or str(self.machine)

    @property
    def title(self) -> str:
        """The file, and the environment if it has several."""
        return f"{self.file} ({self.environment})" if self.environment else self.file

    def to_json(self) -> dict[str, Any]:
        """Return the keys that identify this result in each list of the report."""
        return {
            "machine": self.machine_name,
            "file": self.file,
            "environment": self.environment or None,
        }


@dataclass(frozen=True)
class CheckReport:
    """The results for each file and machine. `supports` is by file and environment."""

    results: Sequence[CheckResult]
    fixes: Sequence[Fix] = ()
    supports: Mapping[str, Support] = field(default_factory=dict)

    @property
    def findings(self) -> list[CheckFinding]:
        return [finding for result in self.results for finding in result.findings]

    @property
    def unchecked(self) -> list[UncheckedPackage]:
        return [package for result in self.results for package in result.unchecked]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for result in self.results for note in result.notes))

    @property
    def ok(self) -> bool:
        return not self.findings

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "findings": [
                result.to_json()
                | {"name": item.name, "version": item.version}
                | {"cause": item.cause, "message": item.message}
                for result in self.results
                for item in result.findings
            ],
            "supports": {title: support.to_json() for title, support in self.supports.items()},
            "fixes": [fix.to_json() for fix in self.fixes],
            "unchecked": [
                result.to_json()
                | {"name": item.name, "version": item.version, "reason": item.reason}
                for result in self.results
                for item in result.unchecked
            ],
            "checked": [
                result.to_json()
                | {"python": result.machine.python, "packages": result.package_count}
                for result in self.results
            ],
            "notes": self.notes,
        }
