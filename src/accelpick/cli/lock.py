"""Write a hashed lock, for this machine, another one, or a fleet."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from accelpick.cli import arguments, flags, output, plan_text
from accelpick.cli.style import Block, Line, Span, Style, Table
from accelpick.lockfile.formats.registry import LOCK_FORMAT_NAMES
from accelpick.wording import format_count
lazy from accelpick import Locked, LockFile
lazy from accelpick.api.lock import lock
lazy from accelpick.cli.lock_machines import get_requested_machines
lazy from accelpick.output import text

EXAMPLES = {
    "Lock the current project in pylock.toml": "accelpick lock",
    "Lock for this machine": "accelpick lock torch transformers -o pylock.toml",
    "Write a lock for each machine that a directory describes": (
        "accelpick lock -r requirements.in --machine machines/ -o locks/"
    ),
    "In CI, fail if a lock is out of date": "accelpick lock -o pylock.toml --check",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="a .txt, a pylock.toml, a .yml, or a directory (default for a project: pylock.toml, "
        "or locks/ for several machines)",
    )
    help_text = f"of the locks in a directory: {', '.join(LOCK_FORMAT_NAMES)}"
    add("--format", metavar="NAME", choices=LOCK_FORMAT_NAMES, help=help_text)
    add("--shared", action="store_true", help="one lock that runs on all the machines")
    add("--check", action="store_true", help="write nothing, and fail if the lock is out of date")
    add("-U", "--upgrade", action="store_true", help="keep none of the existing pins")
    add("-P", "--upgrade-package", metavar="REQ", action="append", help="move this one's pin")
    flags.add_request_arguments(parser)


def _format_lock_summary(file: LockFile, *, explain: bool) -> Iterator[Block]:
    package_count = format_count(len(file.plan.packages or ()), "package")
    state = Span("written" if file.written else "up to date", Style.SUCCESS)
    yield Line(Span(str(file.path), Style.NAME), f": {package_count}, ", state)
    yield Table(text.format_machine_rows(file.machines), indent=2)
    yield plan_text.format_pick_table(file.plan, indent=2)
    yield from (Line(line, indent=2) for line in (f"Needs {file.needs}", *file.changes))
    if explain:
        yield from plan_text.format_rejections(file.plan, indent=2)


def _print_locks(locked: Locked, *, explain: bool) -> None:
    for file in locked.locks:
        output.print_lines(_format_lock_summary(file, explain=explain))
        output.print_commands(file.plan.commands, indent=2)
        output.print_lines([""])
    output.print_lines(f"{path}: removed" for path in locked.removed)
    notes = [note for file in locked.locks for note in file.plan.notes]
    output.log_notes(dict.fromkeys([*notes, *locked.notes]))


def run(args: Namespace) -> int:
    configured_machines = arguments.build_machine_descriptions(args, fleet=True)
    locked = lock(
        args.requirements,
        args.output,
        get_requested_machines(args, configured_machines),
        arguments.build_options(args),
        arguments.build_target(args),
        shared=args.shared,
        check=args.check,
        format=args.format,
        standing=configured_machines,
    )
    if args.json:
        output.print_json(locked.to_json())
    elif not args.quiet:
        _print_locks(locked, explain=args.explain)
    return 0
