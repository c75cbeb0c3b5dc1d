"""The failures that accelpick reports, each with a cause, a hint and an exit status.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from accelpick.redaction import redact_secrets

if TYPE_CHECKING:
    from accelpick.remedy import Proposal, Remedy

_Error = TypeVar("_Error", bound="AccelpickError")


def replace_control_characters(text: str) -> str:
    """Return `text` with a space for each control character except newline.

    Names and messages come from files and indexes, and must not send terminal escape sequences.
    """
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


class AccelpickError(Exception):
    """The base class of all reported failures.

    `message` gives the outcome and its reason, and `hint` the remedy. Both are redacted. `cause` is
    a stable identifier for programs, and `status` is the exit status. `proposals` are unverified
    changes to the request. `remedies` are those that avoid the error, and `hint` starts with them.
    """

    status = 1
    cause = "conflict"
    proposals: Sequence[Proposal] = ()
    remedies: Sequence[Remedy] = ()

    def __init__(self, message: str, hint: str | None = None, cause: str | None = None) -> None:
        self.message = redact_secrets(message)
        self.hint = redact_secrets(hint) if hint else hint
        super().__init__(self.message)
        if cause:
            self.cause = cause

    def with_message(self: _Error, message: str, hint: str | None) -> _Error:
        """Return a copy with another `message` and `hint`, and the same type and other fields."""
        error = type(self).__new__(type(self))
        vars(error).update(vars(self))
        AccelpickError.__init__(error, message, hint)
        return error

    def with_proposals(self: _Error, proposals: Sequence[Proposal]) -> _Error:
        """Return a copy that has `proposals` instead of its own."""
        error = self.with_message(self.message, self.hint)
        error.proposals = proposals
        return error

    def with_remedies(self: _Error, remedies: Sequence[Remedy]) -> _Error:
        """Return a copy that has `remedies` instead of its own, also in its hint."""
        old_line_count = sum(len(remedy.format_lines()) for remedy in self.remedies)
        lines = [line for remedy in remedies for line in remedy.format_lines()]
        lines += (self.hint or "").splitlines()[old_line_count:]
        error = self.with_message(self.message, "\n".join(lines) or None)
        error.proposals = ()
        error.remedies = remedies
        return error

    def format_report(self) -> str:
        """Return the message and the hint as lines for a terminal."""
        hints = [f"hint: {hint}" for hint in (self.hint or "").splitlines()]
        return replace_control_characters(
            "\n  ".join(f"error: {self.message}".splitlines() + hints)
        )


class Refusal(AccelpickError):
    """Nothing satisfies the request on this machine."""


class PythonVersionError(Refusal):
    """The request has a solution on this machine, but only with another version of Python."""

    cause = "python-version"

    def __init__(
        self, message: str, hint: str | None, python_versions: Sequence[str], *, conda: bool = False
    ) -> None:
        """Store `python_versions`, each of which has a solution. The best is first."""
        super().__init__(message, hint)
        self.python_versions = python_versions
        self.is_conda = conda


class IndexOptInError(Refusal):
    """The request has a solution only with an index that the user has not allowed."""

    cause = "index-not-allowed"

    def __init__(
        self, message: str, hint: str | None, index_name: str, python_versions: Sequence[str] = ()
    ) -> None:
        """Store `python_versions`, if the solution also needs one of them. The best is first."""
        super().__init__(message, hint)
        self.index_name = index_name
        self.python_versions = python_versions


class LockMismatchError(Refusal):
    """A lock does not suit the machine. The hint has `lock_command`, which replaces that lock."""

    def __init__(self, message: str, hint: str, cause: str, lock_command: str) -> None:
        super().__init__(message, hint, cause)
        self.lock_command = lock_command


class InputError(AccelpickError):
    """A flag, a file or a requirement is invalid."""

    status = 2
    cause = "bad-input"


class NetworkError(AccelpickError):
    """An index or a download failed."""

    status = 3
    cause = "network"


class InstallerError(AccelpickError):
    """pip, uv, git or a build backend failed."""

    status = 3
    cause = "installer"
