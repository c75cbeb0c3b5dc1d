"""A diagnosis of `doctor` as styled text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from accelpick.cli.plan_text import format_check
from accelpick.cli.style import Block, Line, Span, Style, format_labeled
from accelpick.doctor import report
from accelpick.doctor.model import Diagnosis


def _format_details(details: Iterable[report.Detail]) -> Iterator[Line]:
    for label, text in details:
        style = Style.HINT if label in ("fix", "hint") else Style.DIM
        content = Span(text, Style.COMMAND) if label == "fix" else text
        yield format_labeled(label, style, content, indent=2)


def format_diagnosis(diagnosis: Diagnosis) -> Iterator[Block]:
    """Yield the machine, the checks that passed, and each finding and unexplained error."""
    yield str(diagnosis.machine)
    yield from (format_check(check) for check in diagnosis.checks if check.status == "ok")
    for finding in diagnosis.findings:
        yield ""
        yield format_labeled(finding.cause, Style.ERROR, finding.message)
        yield from _format_details(report.iter_finding_details(finding))
    for error in diagnosis.unexplained:
        yield ""
        yield format_labeled("unexplained", Style.WARNING, report.format_error_heading(error))
        yield from _format_details([("evidence", error.text), *report.iter_error_details(error)])
    if diagnosis.ok:
        yield ""
        yield Span(report.format_conclusion(diagnosis.log), Style.SUCCESS)
