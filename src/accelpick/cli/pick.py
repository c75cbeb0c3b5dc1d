"""Say which builds fit, and print the commands that install them."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace

from accelpick.cli import arguments, flags, output, plan_text
from accelpick.cli.style import Block, Line, Span, Style
from accelpick.errors import InputError
from accelpick.wording import format_count
lazy from accelpick import Plan
lazy from accelpick.api.pick import pick
lazy from accelpick.api.write_project import write_project
lazy from accelpick.machine.arguments import has_explicit_hardware
lazy from accelpick.output.environment_yml import render_plan
lazy from accelpick.output.uv_project import render_uv_tables
lazy from accelpick.redaction import redact_for_command
lazy from accelpick.uv_project.update import ProjectUpdate
lazy from accelpick.wheel_index.default import get_default_wheel_index

EXAMPLES = {
    "Print the pip or uv command for this machine": "accelpick pick torch torchvision",
    "See why another machine does not get the newest release": (
        "accelpick pick torch --gpu v100 --driver 580.95 --explain"
    ),
    "Pin the builds for two machines in the current uv project": (
        "accelpick pick --format uv --write --machine gpu.json --machine mac.json"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    help_text = (
        "commands (the default), uv (tables for a pyproject.toml) or environment (for conda)"
    )
    parser.add_argument(
        "--format", metavar="NAME", choices=("commands", "uv", "environment"), help=help_text
    )
    help_text = "merge uv's tables into the project's pyproject.toml, or into the script of -r"
    parser.add_argument("--write", action="store_true", help=help_text)
    flags.add_request_arguments(parser)


def _print_project_file(plan: Plan, args: Namespace) -> None:
    """Print `plan` as uv's tables or as an environment.yml, as --format selects."""
    if args.format == "environment":
        json_key = "environment"
        content = render_plan(plan)
    elif plan.channels:
        raise InputError("uv cannot install conda's packages", "add --installer uv")
    else:
        json_key = "pyproject"
        content = render_uv_tables(
            plan, redact_url=redact_for_command, wheel_index=get_default_wheel_index()
        )
    if args.json:
        output.print_json(plan.to_json() | {json_key: content})
    else:
        picks = plan_text.format_picks(plan, explain=args.explain)
        output.log_lines([*picks, *output.format_notes(plan.notes), ""])
        print(content, end="")


def _print_commands(plan: Plan, args: Namespace) -> None:
    if not args.quiet:
        output.print_lines(plan_text.format_picks(plan, explain=args.explain))
        output.log_lines(output.format_notes(plan.notes))
        output.print_lines([""])
        output.print_commands(plan.commands)
    else:
        for command in plan.commands:
            print(command)


def _write_project(args: Namespace) -> None:
    if args.format not in (None, "uv"):
        raise InputError("--write supports only --format uv", "redirect the output to a file")
    has_hardware_flags = has_explicit_hardware(
        arguments.build_machine_descriptions(args.command_line)
    )
    update = write_project(
        args.requirements,
        arguments.build_machine_descriptions(args, fleet=not has_hardware_flags),
        arguments.build_options(args),
        arguments.build_target(args),
    )
    if args.json:
        output.print_json(update.to_json())
    elif not args.quiet:
        output.print_lines(_format_update(update, explain=args.explain))
        notes = [note for plan in update.plans for note in plan.notes]
        output.log_notes(dict.fromkeys([*notes, *update.notes]))


def _format_update(update: ProjectUpdate, *, explain: bool) -> Iterator[Block]:
    for plan in update.plans:
        picks = [pick for pick in plan.picks if pick.backend or pick.why]
        yield from plan_text.format_picks(replace(plan, picks=picks), explain=explain)
        yield ""
    state = Span("written" if update.written else "up to date", Style.SUCCESS)
    paths = ", ".join(map(os.path.relpath, update.written or [update.path]))
    yield Line(Span(paths, Style.NAME), f": {format_count(len(update.pins), 'pin')}, ", state)
    yield from (Line(pin, indent=2) for pin in update.pins)


def run(args: Namespace) -> int:
    if args.write:
        _write_project(args)
        return 0
    if args.format == "environment":
        args.installer = "conda"
    plan = pick(
        args.requirements,
        arguments.build_machine_descriptions(args),
        arguments.build_options(args),
        # uv's tables describe a project, whose environment inherits nothing.
        replace(arguments.build_target(args), ignore_inherited=args.format == "uv"),
    )
    if args.format in ("uv", "environment"):
        _print_project_file(plan, args)
    elif args.json:
        output.print_json(plan.to_json())
    else:
        _print_commands(plan, args)
    return 0
