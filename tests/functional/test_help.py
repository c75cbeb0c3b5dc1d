"""The help of every command, and the flags that every command shares."""

import shlex
from importlib import import_module
from pathlib import Path

import pytest

from accelpick.cli import parser
from accelpick.cli.shared_flags import list_shared_flags, move_command_first

VALID_VALUES = {"--installer": "pip", "--color": "never"}


def list_examples(command):
    return list(import_module(f"accelpick.cli.{command}").EXAMPLES.values())


def split_example(example):
    program, *arguments = shlex.split(example)
    assert program == "accelpick"
    return arguments


@pytest.mark.parametrize("command", parser.COMMANDS)
def test_help_opens_with_examples_that_parse(cli, command):
    result = cli(command, "--help")
    introduction = result.out.partition("Usage:")[0]
    assert len(list_examples(command)) >= 2
    for example in list_examples(command):
        assert f"\n  {example}\n" in introduction
        args = parser.parse_arguments(split_example(example))
        assert (args.command, args.ignored_flags) == (command, ())
    assert max(map(len, result.out.splitlines())) <= 80
    assert cli("help", command).out == cli("-h", command).out == result.out


def test_main_help_has_examples_and_every_command(cli):
    introduction, _, commands = cli("--help").out.partition("Commands:")
    for example in parser.EXAMPLES.values():
        assert example in introduction
        assert parser.parse_arguments(split_example(example))
    assert all(f"\n  {command} " in commands for command in parser.COMMANDS)


@pytest.mark.parametrize("command", parser.COMMANDS)
def test_every_shared_flag_is_accepted_before_and_after_the_command(command):
    words = []
    for name, takes_value in list_shared_flags().items():
        words += [name, VALID_VALUES.get(name, "lock")] if takes_value else [name]
    example = split_example(list_examples(command)[0])
    for argv in ([*example, *words], [*words, *example]):
        assert parser.parse_arguments(move_command_first(argv, parser.COMMANDS)).command == command


def test_flag_without_a_meaning_changes_nothing_and_gets_a_note(cli):
    result = cli("cache", "--gpu", "voodoo", "dir", "--venv=env", "--pre")
    assert (result.status, result.out) == (0, cli("cache", "dir").out)
    assert result.err.splitlines() == [
        f"note: {flag} has no effect on cache" for flag in ("--gpu", "--venv", "--pre")
    ]
    assert not Path("env").exists()


def test_flags_before_the_command_apply_to_it(cli):
    result = cli("--json", "--gpu", "v100", "--driver=580.95", "detect")
    assert result.json == cli("detect", "--json", "--gpu", "v100", "--driver=580.95").json
    assert result.json["nvidia_driver"] == "580.95"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "no command was given"),
        (["--gpu", "lock"], "no command was given"),
        (["instal", "torch"], "did you mean install?"),
        (["-q", "instal", "--help"], "did you mean install?"),
        (["--extra", "lock", "install"], "--extra is not a shared flag"),
        (["verify", "--dry-run"], "unrecognized arguments: --dry-run"),
        (["detect", "--color", "blue"], "invalid choice"),
    ],
)
def test_usage_error_says_what_is_wrong(cli, arguments, expected_message):
    result = cli(*arguments)
    assert (result.status, result.out) == (2, "")
    assert expected_message in result.err
