"""Print the script that makes a shell complete commands and flags."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

lazy import shtab

from accelpick.cli import output
from accelpick.cli.parser import build_full_parser

EXAMPLES = {
    "Print the script for bash, for its start-up file to evaluate": "accelpick completions bash",
    "Print the script for fish": "accelpick completions fish",
}
_FILE_METAVARS = ("FILE", "OUT", "LOCK", "WHEEL", "EXE")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "shell",
        metavar="SHELL",
        choices=shtab.SUPPORTED_SHELLS,
        help=", ".join(shtab.SUPPORTED_SHELLS),
    )


def run(args: Namespace) -> int:
    parser, commands = build_full_parser()
    # argparse has no public list of the actions of a parser. shtab reads this one as well.
    for action in (action for command in commands for action in command._actions):
        if action.metavar in _FILE_METAVARS:
            vars(action)["complete"] = shtab.FILE
        elif action.metavar == "DIR":
            vars(action)["complete"] = shtab.DIRECTORY
    script = shtab.complete(parser, args.shell)
    if args.json:
        output.print_json({"schema": 1, "script": script})
    else:
        print(script)
    return 0
