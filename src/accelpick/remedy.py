"""The changes to a refused request that may avoid the refusal, and those that are known to."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from accelpick.redaction import redact_secrets
from accelpick.value_classes import value_class


class ChangeKind(StrEnum):
    """What a `Change` sets. Most values are the name of the flag that sets the same."""

    BACKEND = "backend"
    VENDOR_INDEXES = "no-pypi-only"
    PYPI_ONLY = "pypi-only"
    ONLINE = "no-offline"
    ALLOW_INDEX = "allow-index"
    NIGHTLY = "nightly"
    PRERELEASES = "pre"
    EXCLUDE_NEWER = "exclude-newer"
    RETARGET = "retarget"
    INSTALLER = "installer"
    PYTHON = "python-version"
    VENV = "venv"
    CONDA_NAME = "name"
    CONDA_PREFIX = "prefix"
    GPU = "gpu"
    DRIVER = "driver"
    JETPACK = "jetpack"
    ROCM = "rocm"
    CUDA_TOOLKIT = "cuda-toolkit"
    SHARED_LOCK = "shared"
    SEPARATE_LOCKS = "separate-locks"  # Its value is the directory for `accelpick lock`, if any.
    UNPIN = "unpin"  # Its value is a project, whose version and build are not to be restricted.
    REQUIREMENT = "requirement"  # Its value replaces an argument, and is empty to remove that.


TARGET_KINDS = frozenset([ChangeKind.VENV, ChangeKind.CONDA_NAME, ChangeKind.CONDA_PREFIX])


@value_class(public=True)
class Change:
    """One change to a request.

    `replaces` is the argument that a `REQUIREMENT` change replaces. `is_upgrade` means that the
    machine is known to lack the version in `value`. `is_manual` means that no argument makes the
    change, so the user has to edit a file or upgrade the machine.
    """

    kind: ChangeKind
    value: str = ""
    replaces: str | None = None
    is_upgrade: bool = False
    is_manual: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": str(self.kind),
            "value": redact_secrets(self.value),
            "replaces": self.replaces and redact_secrets(self.replaces),
            "manual": self.is_manual,
        }


# Changes that may avoid a refusal together. A proposal is never shown before it is resolved.
type Proposal = tuple[Change, ...]


@value_class(public=True)
class Remedy:
    """The `changes` with which the whole refused request has been resolved.

    `description` names them, and the builds that they give. `prerequisite` is a step to take first.
    `command` is the user's command line with the changes, which only the CLI knows.
    """

    changes: Sequence[Change]
    description: str
    prerequisite: str | None = None
    command: str | None = None

    def format_lines(self) -> list[str]:
        """Return the lines that the remedy adds to the hint of its error."""
        lines = [self.prerequisite] if self.prerequisite else []
        if not self.command:
            return [*lines, self.description]
        kinds = {change.kind for change in self.changes if change.value or not change.replaces}
        # The message of the error has explained these already.
        if kinds <= {ChangeKind.PYTHON, ChangeKind.ALLOW_INDEX, *TARGET_KINDS}:
            return [*lines, self.command]
        return [*lines, f"{self.description}: {self.command}"]

    def to_json(self) -> dict[str, Any]:
        return {
            "changes": [change.to_json() for change in self.changes],
            "description": self.description,
            "prerequisite": self.prerequisite,
            "command": self.command,
        }
