"""Parsing the command line. Only the module of the command that is run gets imported."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn
lazy from difflib import get_close_matches

from accelpick.cli import flags
from accelpick.cli.shared_flags import add_ignored_flags
from accelpick.cli.style import Block
from accelpick.cli.terminal import get_terminal_width, write_blocks
from accelpick.errors import InputError
from accelpick.version import __version__
lazy from accelpick.cli.help import format_command_help, format_main_help

COMMANDS = (
    "install",
    "pick",
    "lock",
    "sync",
    "download",
    "bootstrap",
    "why",
    "check",
    "doctor",
    "detect",
    "verify",
    "inspect",
    "index",
    "cache",
    "completions",
)
_DESCRIPTION = (
    "Install the build of torch, jax, CuPy and the like that will really run on this machine."
)
EXAMPLES = {
    "Install the builds that suit this machine, and run a kernel": "accelpick install torch jax",
    "See what another machine would get": "accelpick pick torch --gpu v100 --driver 580.95",
    "Find out why an environment does not use the GPU": "accelpick doctor",
}
_HELP_FLAGS = frozenset(["-h", "--help"])
_PIPED_HELP_WIDTH = 80


class _Parser(ArgumentParser):
    """A parser that raises InputError for a usage error, instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see {self.prog} --help")


def _import_command_module(name: str) -> ModuleType:
    return import_module(f"accelpick.cli.{name}")


def _configure_command_parser(command: ArgumentParser, name: str) -> ArgumentParser:
    """Add the flags of the command `name` to the parser `command`, and return that parser."""
    module = _import_command_module(name)
    command.description = module.__doc__
    command.allow_abbrev = False
    module.add_arguments(command)
    flags.add_output_arguments(command)
    command.set_defaults(command=name, run=module.run)
    return command


def build_full_parser() -> tuple[ArgumentParser, list[ArgumentParser]]:
    """Return the top-level parser, and the parser of each command, for completion."""
    parser = _Parser(prog="accelpick", description=_DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"accelpick {__version__}")
    add = parser.add_subparsers(title="commands", metavar="COMMAND", required=True).add_parser
    return parser, [
        _configure_command_parser(add(name, help=_import_command_module(name).__doc__), name)
        for name in COMMANDS
    ]


def _print_help(blocks: Iterable[Block]) -> None:
    write_blocks(blocks, sys.stdout, width=get_terminal_width(sys.stdout) or _PIPED_HELP_WIDTH)


def _create_unknown_command_error(name: str) -> InputError:
    hint = "`accelpick --help` lists the commands"
    if matches := get_close_matches(name, COMMANDS, 1):
        hint = f"did you mean {matches[0]}? {hint}"
    return InputError(f"{name!r} is not a command of accelpick", hint)


def _run_without_command(argv: Sequence[str]) -> None:
    """Print the version or the help that `argv` asks for, or else raise InputError."""
    if "--version" in argv:
        print(f"accelpick {__version__}")
    elif _HELP_FLAGS.intersection(argv) and argv[0].startswith("-"):
        summaries = {name: _import_command_module(name).__doc__ or "" for name in COMMANDS}
        _print_help(format_main_help(_DESCRIPTION, EXAMPLES, summaries))
    elif not argv or argv[0].startswith("-"):
        hint = f"the commands are {', '.join(COMMANDS)}; `accelpick --help` has examples"
        raise InputError("no command was given", hint)
    else:
        raise _create_unknown_command_error(argv[0])


def parse_arguments(argv: Sequence[str]) -> Namespace | None:
    """Return the parsed `argv`, whose `run` attribute is the function of its command.

    Return None after printing the help or the version.
    """
    if argv and argv[0] == "help":
        argv = [*argv[1:], "--help"]
    if not argv or argv[0] not in COMMANDS:
        _run_without_command(argv)
        return None
    name, *words = argv
    # Formatting a usage that is never shown would slow down parse_intermixed_args.
    parser = _Parser(prog=f"accelpick {name}", usage="", add_help=False)
    _configure_command_parser(parser, name)
    flag_words = words[: words.index("--")] if "--" in words else words
    if _HELP_FLAGS.intersection(flag_words):
        _print_help(format_command_help(parser, _import_command_module(name).EXAMPLES))
        return None
    add_ignored_flags(parser, flag_words)
    # Unlike a subparser's own parsing, this allows flags between requirements.
    return parser.parse_intermixed_args(words)
