"""This module defines the refusals of the resolver that have typed fields."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.errors import Refusal


class ResolutionError(Refusal):
    """A request has no solution. `constraints` are the user's constraints that `message` names."""

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        cause: str | None = None,
        constraints: Sequence[str] = (),
    ) -> None:
        super().__init__(message, hint, cause)
        self.constraints = constraints


class SearchLimitError(Refusal):
    """The search reached a limit, so it is unknown whether the request has a solution."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "narrow the versions of the requested packages")


class IncompatibleBuildError(ResolutionError):
    """No build of `requirement` runs on the machine. `details` are the further message lines."""

    def __init__(
        self,
        requirement: str,
        details: Sequence[str],
        hints: Sequence[str],
        cause: str,
        constraints: Sequence[str],
    ) -> None:
        self.requirement = requirement
        self.details = details
        hint_text = "\n".join(hints) or None
        super().__init__(self.format_message("this machine"), hint_text, cause, constraints)

    def format_message(self, machines: str) -> str:
        """Return the message, in which the text `machines` says where no build runs."""
        return "\n".join([f"no build of {self.requirement} runs on {machines}", *self.details])


def get_reported_constraints(refusal: Refusal) -> Sequence[str]:
    """Return the constraints that `refusal` gives as a reason."""
    return refusal.constraints if isinstance(refusal, ResolutionError) else ()
