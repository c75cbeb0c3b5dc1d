"""Show what requires a package, and why it has this release and build."""

from __future__ import annotations

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from accelpick.cli import arguments, flags, output
from accelpick.cli.style import Block, Line, Span, Style, format_labeled
from accelpick.wording import format_count
lazy from accelpick import Explanation, Rejection
lazy from accelpick.api.why import why
lazy from accelpick.planning.dependency_paths import DependencyEdge, DependencyPath

EXAMPLES = {
    "Explain an installed package": "accelpick why numpy",
    "Explain a library in the solution of a request": (
        "accelpick why nvidia-cudnn-cu12 jax --gpu v100 --driver 580.95"
    ),
    "Explain a pin of a lock": "accelpick why torch --lock pylock.toml",
}
_STATE_BY_SOURCE = {"environment": "installed", "request": "selected", "lock": "locked"}
# What a requirement that no metadata declares is based on.
_REMARK_BY_ORIGIN = {
    "library": "a library that it loads, which accelpick adds",
    "build-rule": "a rule for this build in accelpick's wheel index",
    "binary": "its binaries load only with these releases",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("package", metavar="NAME", help="the package to explain, by default an installed one")
    add("--lock", metavar="LOCK", help="explain it in this lock, or directory of locks")
    add("--project", action="store_true", help="explain it in the current project's solution")
    flags.add_request_arguments(parser, explain=False)


def _format_edge(edge: DependencyEdge, depth: int) -> Line:
    subject = "the request"
    if edge.dependant:
        extra = f"[{edge.dependant_extra}]" if edge.dependant_extra else ""
        subject = f"{edge.dependant}{extra} {edge.dependant_version}"
    parts: list[str | Span] = [f"{subject} needs ", Span(edge.requirement, Style.NAME)]
    if remark := _REMARK_BY_ORIGIN.get(edge.origin):
        parts += [" ", Span(f"({remark})", Style.DIM)]
    return Line(*parts, indent=2 * (depth + 1), hanging_indent=4)


def _format_paths(paths: Sequence[DependencyPath]) -> Iterator[Line]:
    """Yield the sorted `paths` as a tree, in which a common prefix appears once."""
    previous: DependencyPath = ()
    for path in paths:
        for depth, edge in enumerate(path):
            if path[: depth + 1] != previous[: depth + 1]:
                yield _format_edge(edge, depth)
        previous = path


def _format_rejections(rejections: Sequence[Rejection], *, verbose: bool) -> Iterator[Line]:
    """Yield each reason once, with the newest and the oldest release that it applies to."""
    groups: dict[object, list[Rejection]] = {}
    for rejection in rejections:
        build_pattern = rf"{re.escape(rejection.name)} \d\S*( \(\w+\))?"
        key = (rejection.name, rejection.cause, re.sub(build_pattern, "", rejection.message))
        groups.setdefault(rejection if verbose else key, []).append(rejection)
    for newest, *others in groups.values():
        yield format_labeled(newest.cause, Style.WARNING, newest.message, indent=2)
        if others:
            count = format_count(len(others), "other build")
            text = f"The same holds for {count}, down to {others[-1].version}."
            yield Line(Span(text, Style.DIM), indent=4)


def _format_choice(explanation: Explanation, *, verbose: bool) -> Iterator[Line]:
    if not explanation.compatible:
        yield format_labeled("does not run", Style.ERROR, explanation.why, indent=2)
    elif explanation.why:
        yield format_labeled("this build", Style.SUCCESS, explanation.why, indent=2)
    yield from _format_rejections(explanation.rejected or (), verbose=verbose)
    if newer := explanation.newer:
        text = f"{newer.name} {newer.version} also fits"
        if newer.changes:
            text += f", with these changes: {', '.join(newer.changes)}"
        yield format_labeled("newer", Style.HINT, text, indent=2)
    elif explanation.rejected is not None and not explanation.rejected:
        limit = " within the constraints" if explanation.constraints else ""
        yield Line(f"The indexes have no newer release{limit}.", indent=2)


def _format_explanation(explanation: Explanation, *, verbose: bool) -> Iterator[Block]:
    title = f"{explanation.name} {explanation.version}"
    if explanation.variant and explanation.variant not in title:
        title += f" ({explanation.variant})"
    state = f" is {_STATE_BY_SOURCE[explanation.source]}"
    if explanation.substitute_for:
        state += f", and provides {explanation.substitute_for}"
    yield Line(Span(title, Style.NAME), state)
    yield Span(str(explanation.machine), Style.DIM)
    yield from ("", Span("Required by", Style.HEADING))
    yield from _format_paths(explanation.paths)
    if not explanation.paths:
        yield Line("No other installed package requires it.", indent=2)
    for constraint in explanation.constraints:
        yield Line("a constraint allows ", Span(constraint, Style.NAME), indent=2)
    if lines := list(_format_choice(explanation, verbose=verbose)):
        yield from ("", Span("Release and build", Style.HEADING))
        yield from lines


def run(args: Namespace) -> int:
    explanation = why(
        args.package,
        args.requirements,
        arguments.build_machine_descriptions(args.command_line if args.lock else args),
        arguments.build_options(args),
        arguments.build_target(args),
        lock=args.lock,
        project=args.project,
    )
    if args.json:
        output.print_json(explanation.to_json())
    else:
        output.print_lines(_format_explanation(explanation, verbose=args.verbose))
        output.log_lines(output.format_notes(explanation.notes))
    return 0
