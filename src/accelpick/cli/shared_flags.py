"""Accepting every shared flag on every command, and before the name of the command."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Collection, Sequence
from typing import Any, override

from accelpick.cli import flags
from accelpick.errors import InputError


class _IgnoredFlagAction(Action):
    """Records a flag in `ignored_flags`. Its value is dropped, so it cannot reach the command."""

    @override
    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        namespace.ignored_flags = (*namespace.ignored_flags, option)


def list_shared_flags() -> dict[str, bool]:
    """Return each spelling of each shared flag, and whether it takes a value."""
    parser = ArgumentParser(add_help=False)
    flags.add_shared_arguments(parser)
    flags.add_output_arguments(parser)
    return {name: action.nargs != 0 for action in parser._actions for name in action.option_strings}


def add_ignored_flags(parser: ArgumentParser, argv: Sequence[str]) -> None:
    """Make `parser` accept the shared flags in `argv` that its command does not define."""
    parser.set_defaults(ignored_flags=())
    defined_names = {name for action in parser._actions for name in action.option_strings}
    names = {_get_flag_name(word) for word in argv if word.startswith("-")} - defined_names
    if not names:
        return
    for name, takes_value in list_shared_flags().items():
        if name in names:
            nargs = None if takes_value else 0
            parser.add_argument(
                name, action=_IgnoredFlagAction, nargs=nargs, dest=SUPPRESS, help=SUPPRESS
            )


def _get_flag_name(word: str) -> str:
    """Return the flag in `word`, which may have its value attached, as in --gpu=v100 or -iURL."""
    return word.partition("=")[0] if word.startswith("--") else word[:2]


def move_command_first(argv: Sequence[str], commands: Collection[str]) -> list[str]:
    """Return `argv` with the shared flags that precede its command moved after that command."""
    if not argv or not argv[0].startswith("-"):
        return list(argv)
    shared_flags = list_shared_flags() | {"-h": False, "--help": False}
    position = 0
    while position < len(argv) and (name := _get_flag_name(argv[position])) in shared_flags:
        position += 2 if shared_flags[name] and name == argv[position] else 1
    if position >= len(argv):
        return list(argv)
    word, later_words = argv[position], argv[position + 1 :]
    if not word.startswith("-"):
        return [word, *argv[:position], *later_words]
    command = next((later_word for later_word in later_words if later_word in commands), None)
    if command and word != "--version":
        name = _get_flag_name(word)
        raise InputError(
            f"{name} is not a shared flag, so it cannot precede the command",
            f"put it after the command; `accelpick {command} --help` lists its flags",
        )
    return list(argv)
