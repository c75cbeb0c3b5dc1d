"""The help of a command: what it does, its examples, and then its flags in groups."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction
from collections.abc import Iterator, Mapping

from accelpick.cli.style import Block, Line, Span, Style, Table, format_command

_TITLES: dict[str | None, str] = {"positional arguments": "arguments", "options": "flags"}


def _format_value_name(action: Action) -> str:
    if action.metavar:
        return str(action.metavar)
    if action.choices:
        return "|".join(action.choices)
    return action.dest.upper()


def _format_positional(action: Action) -> str:
    templates = {"*": "[{}...]", "+": "{}...", "?": "[{}]"}
    return templates.get(str(action.nargs), "{}").format(_format_value_name(action))


def _format_invocation(action: Action) -> Line:
    """Return the flags of `action` with its value, such as "-r, --requirement FILE"."""
    if not action.option_strings:
        return Line(Span(_format_value_name(action), Style.NAME))
    names = ", ".join(action.option_strings)
    if isinstance(action, BooleanOptionalAction):
        names = action.option_strings[0].replace("--", "--[no-]", 1)
    if action.nargs == 0:
        return Line(Span(names, Style.NAME))
    value = _format_value_name(action)
    return Line(Span(names, Style.NAME), f" [{value}]" if action.nargs == "?" else f" {value}")


def _format_usage(parser: ArgumentParser) -> str:
    words = [parser.prog]
    # argparse has no public list of the actions or the groups of a parser.
    for action in parser._actions:
        if not action.option_strings:
            words.append(_format_positional(action))
        elif action.required:
            words.append(f"{action.option_strings[0]} {_format_value_name(action)}")
    return " ".join([*words, "[FLAGS]"])


def _format_heading(title: str) -> list[Block]:
    return ["", Span(f"{title[0].upper()}{title[1:]}:", Style.HEADING)]


def _format_introduction(
    description: str, examples: Mapping[str, str], usage: str
) -> Iterator[Block]:
    yield Line(description, hanging_indent=0)
    yield from _format_heading("examples")
    for purpose, command in examples.items():
        yield Line(Span(f"# {purpose}", Style.DIM), indent=2)
        yield format_command(command, indent=2)
    yield ""
    yield Line(Span("Usage:", Style.HEADING), f" {usage}")


def format_command_help(parser: ArgumentParser, examples: Mapping[str, str]) -> Iterator[Block]:
    """Yield the help of the command that `parser` parses."""
    yield from _format_introduction(parser.description or "", examples, _format_usage(parser))
    for group in parser._action_groups:
        actions = [action for action in group._group_actions if action.help != SUPPRESS]
        if actions:
            yield from _format_heading(_TITLES.get(group.title, group.title) or "")
            rows = [(_format_invocation(action), action.help or "") for action in actions]
            yield Table(rows, indent=2)


def format_main_help(
    description: str, examples: Mapping[str, str], summaries: Mapping[str, str]
) -> Iterator[Block]:
    """Yield the help of the program. `summaries` has the description of each command."""
    yield from _format_introduction(description, examples, "accelpick COMMAND [FLAGS]")
    yield from _format_heading("commands")
    yield Table(((Span(name, Style.NAME), text) for name, text in summaries.items()), indent=2)
    yield ""
    yield "`accelpick COMMAND --help` shows a command's flags, and --version the version."
