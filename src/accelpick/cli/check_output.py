"""The report of `check` as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from accelpick.checking.report import CheckReport, CheckResult, Fix, Limit, Support
from accelpick.checking.selection import PinChange
from accelpick.cli.style import (
    Block,
    Cell,
    Line,
    Span,
    Style,
    Table,
    format_command,
    format_labeled,
)
from accelpick.wording import format_count, format_truncated_list

# More findings of one cause are only named. An old glibc, for one, excludes dozens of wheels.
_MAX_FINDINGS_PER_CAUSE = 3


def format_report(report: CheckReport, *, is_brief: bool) -> Iterator[Block]:
    """Yield the results, the fixes and the limits. With `is_brief`, only what needs attention."""
    sections = [
        list(_format_result(result))
        for result in report.results
        if result.findings or result.unchecked or not is_brief
    ]
    # Results of one line each are printed as one paragraph.
    single_lines = [section[0] for section in sections if len(section) == 1]
    sections = list(filter(None, [single_lines, *(item for item in sections if len(item) > 1)]))
    if not is_brief:
        supports = list(report.supports.values())
        gpu_supports = [item for item in supports if item.gpus or item.excluded_gpus]
        sections += [list(_format_support(item)) for item in gpu_supports or supports]
    sections += [list(_format_fix(fix, len(report.results) > 1)) for fix in report.fixes]
    for position, section in enumerate(sections):
        if position:
            yield ""
        yield from section


def _format_result(result: CheckResult) -> Iterator[Block]:
    if result.findings:
        status = Span("does not run", Style.ERROR)
    elif result.is_for_other_hardware:
        status = Span("is not meant to run", Style.DIM)
    elif result.unchecked:
        status = Span("has no known fault", Style.WARNING)
    else:
        status = Span("runs", Style.SUCCESS)
    machine = result.machine
    description = f"{machine.name}: {machine}" if machine.name else str(machine)
    count = Span(f"({format_count(result.package_count, 'package')})", Style.DIM)
    yield Line(Span(result.title, Style.NAME), " ", status, f" on {description} ", count)
    for cause in dict.fromkeys(finding.cause for finding in result.findings):
        findings = [finding for finding in result.findings if finding.cause == cause]
        for finding in findings[:_MAX_FINDINGS_PER_CAUSE]:
            yield format_labeled(cause, Style.ERROR, finding.message, indent=2)
        if names := [finding.name or "" for finding in findings[_MAX_FINDINGS_PER_CAUSE:]]:
            yield format_labeled(
                cause, Style.ERROR, f"also {format_truncated_list(names)}", indent=2
            )
    for reason in dict.fromkeys(package.reason for package in result.unchecked):
        names = [package.name for package in result.unchecked if package.reason == reason]
        text = f"{format_truncated_list(names)}: {reason}"
        yield format_labeled("unchecked", Style.WARNING, text, indent=2)


def _format_change(change: PinChange) -> Sequence[Cell]:
    extras = f"[{','.join(change.extras)}]" if change.extras else ""
    new_version = f"{change.version} {change.build}".strip()
    return [
        Span(change.name + extras, Style.NAME),
        change.old_version or "absent",
        "->",
        new_version,
    ]


def _format_fix(fix: Fix, names_subject: bool) -> Iterator[Block]:
    subject = ""
    if names_subject:
        subject = f" for {fix.file} ({fix.environment})" if fix.environment else f" for {fix.file}"
    if not (fix.commands or fix.changes):
        yield format_labeled(f"no fix{subject}", Style.WARNING, " ".join(fix.notes))
    else:
        yield format_labeled(f"fix{subject}", Style.HINT, "the nearest pins that run")
        rows = [_format_change(change) for change in fix.changes if change.version]
        if removed := [change for change in fix.changes if not change.version]:
            status = f"removed, with {len(removed) - 1} more" if removed[1:] else "removed"
            rows.append(
                [Span(removed[0].name, Style.NAME), removed[0].old_version or "", "->", status]
            )
        yield Table(rows, indent=2)
        yield from (format_labeled("note", Style.DIM, note, indent=2) for note in fix.notes)
        yield from (format_command(command, indent=2) for command in fix.commands)


def _format_limit(name: str, limit: Limit, scope: str = "") -> Sequence[Cell]:
    return [name, f"{limit.version} or later{scope}", Span(f"set by {limit.package}", Style.DIM)]


def _format_support(support: Support) -> Iterator[Block]:
    yield Line(
        Span(support.title, Style.NAME),
        f" supports, on {support.platform} with Python {support.python}:",
    )
    has_gpu_code = support.gpus or support.excluded_gpus
    rows: list[Sequence[Cell]] = [
        [
            "GPUs",
            " ".join(support.gpus) or ("none" if has_gpu_code else "none: no GPU code was found"),
            "",
        ]
    ]
    for package in dict.fromkeys(support.excluded_gpus.values()):
        archs = [arch for arch, other in support.excluded_gpus.items() if other == package]
        rows.append(["", f"not {' '.join(archs)}", Span(f"set by {package}", Style.DIM)])
    drivers = [(arch, limit) for arch, limit in support.gpus.items() if limit]
    for position, (limit, group) in enumerate(groupby(drivers, key=lambda item: item[1])):
        if not position:
            rows.append(_format_limit("driver", limit))
        elif limit != support.driver:
            rows.append(_format_limit("", limit, f" for {' '.join(arch for arch, _ in group)}"))
    if support.glibc:
        rows.append(_format_limit("glibc", support.glibc))
    if support.macos:
        rows.append(_format_limit("macOS", support.macos))
    yield Table(rows, indent=2)
