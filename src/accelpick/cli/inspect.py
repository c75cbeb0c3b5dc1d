"""Say what a wheel has code for, and whether it runs here."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator

from accelpick.cli import arguments, flags, output
from accelpick.cli.style import Block, Line, Span, Style, Table, format_labeled
from accelpick.progress import report_activity
lazy from accelpick import Inspection
lazy from accelpick.api.inspect import inspect

EXAMPLES = {
    "List the GPUs that a release has code for": "accelpick inspect torch==2.10.0",
    "Check a wheel against another machine": (
        "accelpick inspect dist/ext-1.0-py3-none-any.whl --gpu v100"
    ),
}
_PARTIAL_SCAN_NOTE = (
    "only a part was read; --full finds all incidental targets, libraries and glibc needs"
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("wheel", metavar="WHEEL", help="a path, a URL, a requirement, or a shared library")
    add("--full", action="store_true", help="read every binary to its end")
    add(
        "--installed",
        action=BooleanOptionalAction,
        help="the installed package, or the index's (default: the installed one, if it matches)",
    )
    flags.add_machine_arguments(parser)
    flags.add_release_arguments(flags.add_source_arguments(parser))


def _format_inspection(inspection: Inspection) -> Iterator[Block]:
    if inspection.name:
        yield Line(Span(inspection.name, Style.NAME), f" {inspection.version}")
    yield Span(inspection.source, Style.VERBATIM)
    yield ""
    ptx = " ".join(inspection.ptx)
    if inspection.ptx_isa:
        ptx += f" (ISA {inspection.ptx_isa})"
    rows = {
        "SASS": " ".join(inspection.sass),
        "PTX": ptx,
        "AMD": " ".join(inspection.gfx),
        "incidental": " ".join(inspection.incidental),
        "CUDA": inspection.cuda,
        "ROCm": inspection.rocm,
        "libraries": " ".join(inspection.libraries),
        "in wheels": " ".join(inspection.library_wheels),
        "glibc": inspection.glibc,
    }
    if table := [(Span(key, Style.NAME), value) for key, value in rows.items() if value]:
        yield Table(table)
        yield ""
    yield str(inspection.machine)
    if inspection.fits:
        yield format_labeled("Runs here", Style.SUCCESS, f"{inspection.message}.")
    else:
        yield format_labeled("Does not run here", Style.ERROR, f"{inspection.message}.")


def run(args: Namespace) -> int:
    machines = arguments.build_machine_descriptions(args)
    options = arguments.build_options(args)
    target = arguments.build_target(args)
    with report_activity("Inspecting"):
        inspection = inspect(
            args.wheel, machines, options, target, full=args.full, installed=args.installed
        )
    if args.json:
        output.print_json(inspection.to_json())
        return 0
    output.print_lines(_format_inspection(inspection))
    output.log_notes(inspection.notes)
    if not inspection.complete:
        output.log_notes([_PARTIAL_SCAN_NOTE])
    return 0
