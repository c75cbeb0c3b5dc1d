"""Plans and kernel checks as styled text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

lazy from packaging.version import InvalidVersion, Version

from accelpick.cli.style import Block, Cell, Line, Span, Style, Table
from accelpick.wording import format_count, format_truncated_list
lazy from accelpick import Check, Plan
lazy from accelpick.output.text import format_machine_rows, format_size
lazy from accelpick.planning.plan import Package

# A summary of so few packages would be no shorter than their rows.
_MAX_UNSUMMARIZED_COUNT = 3
_CHECK_STYLES = {"ok": Style.SUCCESS, "failed": Style.ERROR, "not run": Style.WARNING}


def format_picks(plan: Plan, *, explain: bool) -> Iterator[Block]:
    """Yield the machines, the lock and the picks of `plan`. `explain` adds the rejected builds."""
    if plan.machine.members:
        yield Table(format_machine_rows(plan.machine.members))
    else:
        yield str(plan.machine)
    if plan.lock:
        yield f"lock: {plan.lock}"
    if plan.picks:
        yield ""
        yield format_pick_table(plan)
    if explain:
        yield from format_rejections(plan)


def format_pick_table(plan: Plan, *, indent: int = 0) -> Table:
    """Return a row for each pick. A build that leaves the machine's GPU unused is a warning."""
    rows = []
    for pick in plan.picks:
        style = Style.WARNING if pick.backend == "cpu" and plan.machine.gpus else Style.SUCCESS
        variant = Span(pick.variant or "", style)
        rows.append((Span(pick.name, Style.NAME), pick.version, variant, pick.why))
    return Table(rows, indent=indent)


def format_rejections(plan: Plan, *, indent: int = 0) -> Iterator[Block]:
    """Yield a section that lists the builds that `plan` rejected."""
    yield ""
    heading = Span("Rejected:", Style.HEADING) if plan.rejected else "Nothing was rejected."
    yield Line(heading, indent=indent)
    rows = [(Span(item.cause, Style.WARNING), item.message) for item in plan.rejected]
    yield Table(rows, indent=indent + 2)


def format_changes(plan: Plan, *, verbose: bool) -> Iterator[Block]:
    """Yield a section with what `plan` removes, replaces and installs. The picks come first.

    Unless `verbose` is set, the ordinary wheels that are only added are summarized.
    """
    yield ""
    if kept := [package for package in plan.inherited_packages if not package.replaces]:
        yield "Inherited: " + ", ".join(f"{package.name} {package.version}" for package in kept)
        yield ""
    if not plan.changes and not plan.remove:
        yield "Nothing to change."
        return
    positions = {pick.name: position for position, pick in enumerate(plan.picks)}
    changes = sorted(plan.changes, key=lambda item: positions.get(item.name, len(positions)))
    summarized = [item for item in changes if item.name not in positions and _is_ordinary(item)]
    if verbose or len(summarized) <= _MAX_UNSUMMARIZED_COUNT:
        summarized = []
    summarized_names = {package.name for package in summarized}
    removal_reason = "is not in the lock" if plan.lock else "conflicts with these"
    rows: list[Sequence[Cell]] = [
        (Span("-", Style.ERROR), Span(name, Style.NAME), "", "", "", removal_reason)
        for name in plan.remove
    ]
    rows += [
        _format_change_row(package, is_conda_plan=bool(plan.channels))
        for package in changes
        if package.name not in summarized_names
    ]
    yield Table(rows)
    if summarized:
        yield _format_summary_row(summarized, is_only_row=not rows)
    yield ""
    size = _format_total_size(changes)
    yield f"{format_count(len(changes), 'package')} to install{size}."


def _is_ordinary(package: Package) -> bool:
    """Return True if `package` is a new wheel about which there is nothing to say."""
    is_notable = package.replaces or package.needs_build
    return not is_notable and package.compatibility not in ("cpu", "unchecked")


def _is_downgrade(package: Package) -> bool:
    try:
        # A local version, such as +cu126, names a build and has no order.
        return Version(Version(package.version).public) < Version(
            Version(package.replaces or package.version).public
        )
    except InvalidVersion:  # conda has other versions than Python's.
        return False


def _format_change_row(package: Package, *, is_conda_plan: bool) -> Sequence[Cell]:
    remarks = []
    if package.replaces:
        action = "shadows the inherited" if package.is_inherited else "replaces"
        remarks.append(f"{action} {package.replaces}")
    is_downgrade = _is_downgrade(package)
    if is_downgrade:
        remarks.append("a downgrade")
    if package.needs_build:
        remarks.append("built from source")
    if is_conda_plan and not package.build:
        remarks.append("from pip's index")
    return (
        Span("~", Style.WARNING) if package.replaces else Span("+", Style.SUCCESS),
        Span(package.name, Style.NAME),
        package.version,
        package.build or "",
        Span(format_size(package.size), Style.DIM),
        Span(", ".join(remarks), Style.WARNING if is_downgrade else None),
    )


def _format_summary_row(packages: Sequence[Package], *, is_only_row: bool) -> Line:
    """Return the row that stands for `packages`, and names the largest."""
    by_size = sorted(packages, key=lambda package: package.size or 0, reverse=True)
    names = format_truncated_list([package.name for package in by_size])
    count = format_count(len(packages), "package" if is_only_row else "other package")
    return Line(
        Span("+", Style.SUCCESS),
        f"   {count}{_format_total_size(packages)}",
        Span(f": {names} (-v lists them)", Style.DIM),
        hanging_indent=4,
    )


def _format_total_size(packages: Sequence[Package]) -> str:
    """Return a comma and the download size of `packages`, as far as it is known."""
    total_size = sum(package.size or 0 for package in packages)
    if not total_size:
        return ""
    if any(package.file and package.size is None for package in packages):
        return f", at least {format_size(total_size)}"
    return f", {format_size(total_size)}"


def format_check(check: Check) -> Line:
    """Return `str(check)`, in which the outcome has the style of its status."""
    outcome = str(check).removeprefix(f"{check.name} {check.version}: ")
    reason = "" if check.status == "ok" else outcome.removeprefix(check.status)
    status_span = Span(outcome.removesuffix(reason), _CHECK_STYLES[check.status])
    return Line(Span(check.name, Style.NAME), f" {check.version}: ", status_span, reason)
