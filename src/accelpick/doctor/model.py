"""The results of a diagnosis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelpick.machine.model import Machine
lazy from accelpick.installation.verification import Check

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.compatibility.check import Incompatibility

EXTENSION_MISMATCH_CAUSE = "torch-extension-mismatch"
FILES_MISSING_CAUSE = "files-missing"
PTXAS_CAUSE = "ptxas-missing-or-old"


@dataclass(frozen=True)
class Repair:
    """The request with which `install` fixes a finding."""

    requirements: Sequence[str]
    reinstall: Sequence[str] = ()
    upgrade: bool = False
    conda: bool = False
    # The families that get PyPI's GPU build although no GPU is visible, as on a login node.
    pypi_build_families: Sequence[str] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Finding:
    """A fault, with its evidence and its fix."""

    cause: str
    message: str
    evidence: Sequence[str] = ()
    packages: Sequence[str] = ()  # The faulty package, then those that must change with it.
    fix: Sequence[str] = ()  # Shell commands.
    advice: str | None = None  # The part of the fix that no command performs.
    repair: Repair | None = None
    # If False, the fault is only sometimes harmful, and is a note unless a failure confirms it.
    sure: bool = True
    observed: bool = False  # A log or a kernel check shows the failure.
    inferred: bool = False  # That failure is the only evidence.
    damaged: Sequence[str] = ()  # The packages whose files are wrong, regardless of their version.
    # For a library that is absent or too old: its file names, as the loader was asked for them.
    libraries: Sequence[str] = field(default=(), kw_only=True)
    # The failure from which the finding is inferred is in the user's log, not in a kernel check.
    is_inferred_from_log: bool = field(default=False, kw_only=True, repr=False, compare=False)
    # The unmet requirement of the package's build, if that is the fault.
    incompatibility: Incompatibility | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )

    def to_json(self) -> dict[str, Any]:
        return {
            "cause": self.cause,
            "message": self.message,
            "evidence": self.evidence,
            "packages": self.packages,
            "fix": self.fix,
            "advice": self.advice,
        }


def create_interrupted_install_finding(root: Path) -> Finding:
    """Return the only finding for the environment at `root`, whose files may be in any state."""
    return Finding(
        "interrupted-install",
        f"an install into {root} is running or was interrupted, so nothing else was examined",
        advice="wait for it, or add --fix to revert it; the next install or sync also reverts it",
    )


@dataclass(frozen=True)
class UnexplainedError:
    """An error in a log for which no cause was found."""

    line_number: int
    kind: str  # The class of the exception, or the words that identify the error.
    text: str  # The line, which may have private data.
    package: str | None  # The package that raised it.
    origin: str | None  # A description of the code that raised it.
    explanation: str
    ruled_out: Sequence[str] = ()  # The checks that passed, for `package` or for the frameworks.

    def to_json(self) -> dict[str, Any]:
        return {
            "line": self.line_number,
            "kind": self.kind,
            "package": self.package,
            "origin": self.origin,
            "explanation": self.explanation,
            "ruled_out": self.ruled_out,
        }


@dataclass(frozen=True)
class LogSummary:
    """What a log shows besides findings."""

    unexplained_errors: Sequence[UnexplainedError]
    has_unrelated_error: bool  # It has an error that is known to be no fault of the installation.
    has_known_message: bool


@dataclass(frozen=True)
class Diagnosis:
    """The findings and notes for one machine and its packages."""

    machine: Machine
    findings: Sequence[Finding]  # The most probable is first.
    notes: Sequence[str]
    packages: Mapping[str, str | None]  # The versions of the accelerator packages.
    python: str | None = None  # None if no interpreter was examined.
    checks: Sequence[Check] = ()
    # The paths of the ptxas and the libraries that would be loaded.
    found: Mapping[str, str] = field(default_factory=dict)
    log: LogSummary | None = None  # None if no log was given.

    @property
    def unexplained(self) -> Sequence[UnexplainedError]:
        """These are the errors in the log for which no cause was found."""
        return self.log.unexplained_errors if self.log else ()

    @property
    def ok(self) -> bool:
        return not (self.findings or self.unexplained)

    @property
    def repair(self) -> Repair | None:
        """This is the request that the findings share. That for conda precedes that for wheels."""
        repairs = [finding.repair for finding in self.findings if finding.repair]
        return max(repairs, key=lambda repair: repair.conda, default=None)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "findings": [finding.to_json() for finding in self.findings],
            "unexplained": [error.to_json() for error in self.unexplained],
            "notes": self.notes,
            "machine": self.machine.to_json(),
            "packages": self.packages,
            "python": self.python,
            "checks": [check.to_json() for check in self.checks],
            "found": self.found,
        }
