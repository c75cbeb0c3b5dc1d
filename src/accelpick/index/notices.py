"""What an index says about a project or a file: its status (PEP 792), and yanks (PEP 592)."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.errors import Refusal
from accelpick.models.release import DistributionFile, ProjectStatus

MAX_REASON_LENGTH = 300
# The most severe is first. Any other status, such as "active", is not reported.
REPORTED_STATUSES = ("quarantined", "deprecated", "archived")


def sanitize_reason(value: object) -> str:
    """Return the untrusted `value` as one short line of printable text, or "" if it is not text."""
    if not isinstance(value, str):
        return ""
    text = "".join(character if character.isprintable() else " " for character in value)
    text = " ".join(text.split())
    if len(text) > MAX_REASON_LENGTH:
        return text[:MAX_REASON_LENGTH] + "..."
    return text


def parse_project_status(table: object) -> ProjectStatus | None:
    """Return the status in the `project-status` `table` of a page, if it is one to report."""
    if not isinstance(table, dict):
        return None
    # The example in PEP 792 names this key `state`.
    status = str(table.get("status") or table.get("state")).strip().lower()
    if status not in REPORTED_STATUSES:
        return None
    return ProjectStatus(status, sanitize_reason(table.get("reason")))


def describe_project_status(name: str, status: ProjectStatus) -> str:
    """Return a sentence, without a full stop, on the `status` of the project `name`."""
    return f"an index has marked {name} as {status.status}{_format_reason(status.reason)}"


def create_quarantine_error(
    name: str, status: ProjectStatus, details: Sequence[str] = ()
) -> Refusal:
    """Return the refusal to install the quarantined project `name`. `details` are further lines."""
    message = "\n".join([describe_project_status(name, status), *details])
    hint = "a quarantined project may be malware; check any environment that has it"
    return Refusal(message, hint, "quarantined")


def describe_yank(release: str, file: DistributionFile) -> str:
    """Return a sentence, without a full stop, which says that `file` of `release` is yanked."""
    return f"{release} is yanked{_format_reason(file.yank_reason)}"


def _format_reason(reason: str) -> str:
    return f' ("{reason}")' if reason else ""
