"""Print the machine, and where each value came from."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from accelpick.cli import arguments, flags, output
from accelpick.cli.style import Span, Style, Table
from accelpick.errors import InputError
lazy from accelpick.api.detect import detect
lazy from accelpick.machine.notes import iter_machine_notes
lazy from accelpick.output import text

EXAMPLES = {
    "Show this machine": "accelpick detect",
    "Print a description that --machine reads on another machine": "accelpick detect --json",
    "Show what accelpick knows about a cloud instance type": (
        "accelpick detect --machine aws:g5.xlarge"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_machine_arguments(parser)


def run(args: Namespace) -> int:
    first, *others = arguments.build_machine_descriptions(args)
    if others:
        raise InputError("detect shows one machine", "give one --machine")
    machine = detect(first, arguments.build_target(args))
    if args.json:
        output.print_json(machine.to_json())
    else:
        rows = [
            (Span(key, Style.NAME), value, Span(origin, Style.DIM))
            for key, value, origin in text.format_machine_fields(machine)
        ]
        output.print_lines([Table(rows)])
    output.log_notes(iter_machine_notes(machine))
    return 0
