"""Say whether a lock of uv, Poetry, pixi or pip runs on a machine, and which pins would."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from accelpick.cli import arguments, flags, output
lazy from accelpick.api.check import check
lazy from accelpick.cli.check_output import format_report

EXAMPLES = {
    "Check the current project's lock on this machine": "accelpick check",
    "Check a uv project for a V100": "accelpick check uv.lock --gpu v100 --driver 535",
    "Check an extra on a fleet": "accelpick check --extra cuda --machine machines/",
    "Check one environment of pixi": "accelpick check pixi.lock --environment gpu --gpu a100",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        help="uv.lock, poetry.lock, pixi.lock, pylock.toml or pinned requirements; "
        "default: the current project's lock",
    )
    add = parser.add_argument_group("what to check").add_argument
    flags.add_selection_arguments(add)
    add("--environment", metavar="NAME", action="append", help="one of pixi's; default: all")
    add("--package", metavar="NAME", action="append", help="a member of a uv workspace")
    add("--all-packages", dest="package", action="append_const", const="*", help="all of them")
    add("--strict", action="store_true", help="also fail if a package could not be checked")
    add("--no-fixes", action="store_true", help="do not resolve the pins that would work")
    flags.add_backend_argument(parser)
    flags.add_machine_arguments(parser)
    flags.add_release_arguments(flags.add_source_arguments(parser))


def run(args: Namespace) -> int:
    report = check(
        args.files,
        arguments.build_machine_descriptions(args, fleet=True),
        arguments.build_options(args),
        arguments.build_target(args),
        environments=args.environment or (),
        packages=args.package or (),
        fixes=not args.no_fixes,
    )
    if args.json:
        output.print_json(report.to_json())
    else:
        output.print_lines(format_report(report, is_brief=args.quiet))
        output.log_notes(report.notes)
    return 0 if report.ok and not (args.strict and report.unchecked) else 1
