"""Write a standalone .sh, .ps1 or Dockerfile that sets up the environment."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from accelpick.cli import arguments, flags, output
from accelpick.cli.style import Line, Span, Style, Table
lazy from accelpick.api.bootstrap import bootstrap
lazy from accelpick.output import text

EXAMPLES = {
    "Write a script that installs without accelpick": "accelpick bootstrap torch -o setup.sh",
    "Write a Dockerfile for another machine": (
        "accelpick bootstrap vllm --gpu h100 --driver 580.95 -o Dockerfile"
    ),
    "Embed existing locks": "accelpick bootstrap --lock locks/ -o setup.sh",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", required=True, help="a .sh, a .ps1, or a Dockerfile")
    add(
        "--lock",
        metavar="LOCK",
        help="embed this lock, or directory of locks, instead of resolving",
    )
    add("--shared", action="store_true", help="one lock that runs on all the machines")
    flags.add_request_arguments(parser, explain=False)


def run(args: Namespace) -> int:
    machines = arguments.build_machine_descriptions(args, fleet=not args.lock)
    options = arguments.build_options(args)
    target = arguments.build_target(args)
    script = bootstrap(
        args.requirements,
        args.output,
        machines,
        options,
        target,
        shared=args.shared,
        lock=args.lock,
    )
    if args.json:
        output.print_json(script.to_json())
    elif not args.quiet:
        path = Span(str(script.path), Style.NAME)
        output.print_lines([Line(path, ": ", Span("written", Style.SUCCESS))])
        for name, lock_machines in script.locks.items():
            machine_table = Table(text.format_machine_rows(lock_machines), indent=4)
            needs = Line(f"Needs {script.needs[name]}", indent=4)
            output.print_lines([Line(name, indent=2), machine_table, needs])
        output.log_notes(script.notes)
    return 0
