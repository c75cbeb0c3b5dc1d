"""Writing each remedy of an error as the user's own command line, with the remedy's changes."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from accelpick.cli.parser import parse_arguments
from accelpick.config.settings import load_settings
from accelpick.errors import (
    AccelpickError,
    InputError,
    LockMismatchError,
    replace_control_characters,
)
from accelpick.output.shell import format_command_line
from accelpick.redaction import redact_for_command
from accelpick.remedies.changes import replace_backend, replace_requirement
from accelpick.remedy import TARGET_KINDS, Change, ChangeKind, Remedy

_TARGET_OPTIONS = ("--python", "--venv", "-n --name", "-p --prefix")
# The flags that do not apply to a new directory of locks.
_NON_LOCK_OPTIONS = ("-o --output", "--format", "--reinstall")
_NON_LOCK_SWITCHES = ("--check", "--dry-run", "--no-verify", "--write")
# The flags of a refused `sync` that its hint passes on to `lock`, besides `_TARGET_OPTIONS`.
_RETARGET_OPTIONS = (
    "--machine", "--gpu", "--driver", "--cuda-toolkit", "--rocm", "--jetpack", "--cpu",
    "--platform", "--python-version", "--backend", "--mirror",
)  # fmt: skip
_RETARGET_SWITCHES = ("--system", "--pypi-only")


def add_remedy_commands(
    error: AccelpickError, args: Namespace, argv: Sequence[str]
) -> AccelpickError:
    """Return `error` with a command in each remedy. `args` is `argv`, parsed with the settings."""
    return error.with_remedies([_add_command(item, copy(args), argv) for item in error.remedies])


def add_machine_flags(error: LockMismatchError, argv: Sequence[str]) -> LockMismatchError:
    """Return `error` with a lock command for the machine that `argv` describes, not this host."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    options = [flags.split() for flags in (*_RETARGET_OPTIONS, *_TARGET_OPTIONS)]
    for flags in options:
        parser.add_argument(*flags, dest=flags[-1], action="append", default=[])
    values = vars(parser.parse_known_args(argv)[0])
    words = [flag for flag in _RETARGET_SWITCHES if flag in argv]
    words += [word for flag in values for value in values[flag] for word in (flag, value)]
    command = f"{error.lock_command} {_format_words(words)}".rstrip()
    hint = (error.hint or "").replace(error.lock_command, command)
    return error.with_message(error.message, hint)


def _format_words(words: Sequence[str]) -> str:
    return format_command_line(list(map(redact_for_command, words)), {}, windows=os.name == "nt")


def _add_command(remedy: Remedy, args: Namespace, argv: Sequence[str]) -> Remedy:
    changes = [change for change in remedy.changes if not change.is_manual]
    if not changes:
        return remedy
    end = argv.index("--") if "--" in argv else len(argv)
    arguments, positionals = list(argv[:end]), list(argv[end:])
    for change in changes:
        if change.kind is ChangeKind.REQUIREMENT:
            arguments = replace_requirement(arguments, change)
            positionals = replace_requirement(positionals, change)
        else:
            arguments = _change_flags(arguments, change, args)
    arguments += positionals
    try:
        parse_arguments(arguments)
    except InputError:  # `lock` lacks one of the flags of the refused command.
        return remedy
    command = _format_words(["accelpick", *arguments])
    if "\n" in command or replace_control_characters(command) != command:
        return remedy  # As printed, it would be another command.
    return replace(remedy, command=command)


def _remove_flags(
    arguments: Sequence[str], options: Sequence[str] = (), switches: Sequence[str] = ()
) -> list[str]:
    """Return `arguments` without the `options`, which take a value, and the `switches`."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for flags in options:
        parser.add_argument(*flags.split())
    for flag in switches:
        parser.add_argument(flag, action="store_true")
    return parser.parse_known_args(arguments)[1]


def _set_option(arguments: Sequence[str], flag: str, values: Sequence[str]) -> list[str]:
    """Return `arguments` with `flag` once for each of `values`, and not otherwise."""
    words = [word for value in values for word in (flag, value)]
    return [*_remove_flags(arguments, [flag]), *words]


def _change_flags(arguments: Sequence[str], change: Change, args: Namespace) -> list[str]:
    """Return `arguments` with `change`, and update the backends in `args`.

    A flag hides the setting of the same name, so a list's other values are repeated.
    """
    flag = f"--{change.kind}"
    if change.kind in TARGET_KINDS:
        return [*_remove_flags(arguments, _TARGET_OPTIONS, ["--system"]), flag, change.value]
    match change.kind:
        case ChangeKind.BACKEND:
            args.backend = replace_backend(args.backend or (), change.value)
            return _set_option(arguments, flag, args.backend)
        case ChangeKind.ALLOW_INDEX:
            return _set_option(arguments, flag, [*(args.allow_index or ()), change.value])
        case ChangeKind.PYTHON:
            return _set_option(_remove_flags(arguments, ["--python"]), flag, [change.value])
        case ChangeKind.VENDOR_INDEXES | ChangeKind.ONLINE:
            setting = change.kind.removeprefix("no-")
            arguments = _remove_flags(arguments, switches=[f"--{setting}", flag])
            return [*arguments, flag] if load_settings().get(setting) else arguments
        case ChangeKind.SEPARATE_LOCKS:
            arguments = _remove_flags(arguments, switches=["--shared"])
            if not change.value:
                return arguments
            _, *arguments = _remove_flags(arguments, _NON_LOCK_OPTIONS, _NON_LOCK_SWITCHES)
            return ["lock", *arguments, "-o", change.value]
    if change.value:
        return _set_option(arguments, flag, [change.value])
    return [*_remove_flags(arguments, switches=[f"--no-{change.kind}"]), flag]
