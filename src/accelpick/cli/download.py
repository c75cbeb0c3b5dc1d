"""Fill a wheelhouse, from which a machine without a network can install."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from accelpick.cli import arguments, flags, output
from accelpick.cli.style import Block, Line, Span, Style, Table, format_command
from accelpick.wording import format_count
lazy from accelpick import Download
lazy from accelpick.api.download import download
lazy from accelpick.cli.lock_machines import get_requested_machines
lazy from accelpick.output.text import format_machine_rows, format_size

EXAMPLES = {
    "Download for the machine that `accelpick detect --json` described": (
        "accelpick download torch --machine node.json -d wheelhouse"
    ),
    "Download everything in a directory of locks": "accelpick download --lock locks/ -d wheelhouse",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-d", "--dest", metavar="DIR", required=True, help="the wheelhouse, which is created")
    add("--lock", metavar="LOCK", help="download this lock, or directory of locks")
    add(
        "--format",
        metavar="NAME",
        choices=("requirements", "pylock"),
        help="of the locks in DIR/locks: requirements (the default) or pylock",
    )
    add("--shared", action="store_true", help="one lock that runs on all the machines")
    add("-U", "--upgrade", action="store_true", help="keep none of the pins in DIR/locks")
    flags.add_request_arguments(parser, explain=False)


def _format_summary(result: Download, *, verbose: bool) -> Iterator[Block]:
    for lock in result.locks:
        yield Span(str(lock.path), Style.NAME)
        yield Table(format_machine_rows(lock.machines), indent=2)
        yield Line(f"Needs {lock.needs}", indent=2)
    yield ""
    if verbose:
        yield from (str(file.path) for file in result.files)
    file_count = format_count(len(result.files), "file")
    size = format_size(sum(file.size for file in result.files))
    new_count = sum(file.written for file in result.files)
    yield Line(
        Span("Verified", Style.SUCCESS),
        f" {file_count} in {result.directory} ({size}), of which {new_count} new.",
    )
    yield ""
    yield "Copy it to the offline machine, and run there:"
    yield from (format_command(command, indent=2) for command in result.commands)


def run(args: Namespace) -> int:
    configured_machines = arguments.build_machine_descriptions(args, fleet=True)
    if args.lock:  # A lock has its own machines, which the settings do not override.
        machines = arguments.build_machine_descriptions(args.command_line)
    else:
        machines = get_requested_machines(args, configured_machines)
    result = download(
        args.requirements,
        args.dest,
        machines,
        arguments.build_options(args),
        arguments.build_target(args),
        lock=args.lock,
        shared=args.shared,
        format=args.format,
        standing=configured_machines,
    )
    if args.json:
        output.print_json(result.to_json())
    elif args.quiet:
        print(*result.commands, sep="\n")
    else:
        output.print_lines(_format_summary(result, verbose=args.verbose))
        output.log_notes(result.notes)
    return 0
