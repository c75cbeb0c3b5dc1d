"""Quoting and formatting for a POSIX shell, or with `windows` for PowerShell."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
lazy import shlex

from accelpick.redaction import find_placeholders, find_setting_placeholders


def quote_argument(argument: str, *, windows: bool, always: bool = False) -> str:
    """Return `argument` as one shell word. With `always`, it is quoted even if that is needless."""
    if argument.startswith("--config-settings"):  # Its value can have a secret outside a URL.
        placeholders = find_setting_placeholders(argument)
    else:
        placeholders = find_placeholders(argument)
    if placeholders:
        return _quote_with_variables(argument, placeholders, windows=windows)
    unquoted_pattern = r"[\w+=:./\\-]+" if windows else r"[\w+=:./-]+"
    if not always and re.fullmatch(unquoted_pattern, argument, re.ASCII):
        return argument
    # Double quotes also work in cmd.exe, if they enclose no special character.
    if re.fullmatch(r"[\w+=:./@#,;<>\[\]*~ ?&-]+", argument.replace("%2B", ""), re.ASCII):
        return f'"{argument}"'
    return _quote_powershell_literal(argument) if windows else shlex.quote(argument)


def _quote_with_variables(
    argument: str, placeholders: Sequence[re.Match[str]], *, windows: bool
) -> str:
    """Return `argument` quoted so that the shell expands `placeholders`, and nothing else."""

    def escape_text(text: str) -> str:
        if windows:
            return re.sub('[`$"\u201c-\u201e]', r"`\g<0>", text)
        # An interactive shell expands ! inside double quotes, even after a backslash.
        return re.sub(r'[`$"\\]', r"\\\g<0>", text).replace("!", "\"'!'\"")

    parts = []
    offset = 0
    for match in placeholders:
        parts.append(escape_text(argument[offset : match.start()]))
        parts.append(f"${{env:{match[1]}}}" if windows else match[0])
        offset = match.end()
    parts.append(escape_text(argument[offset:]))
    return '"' + "".join(parts) + '"'


def _quote_powershell_literal(text: str) -> str:
    # PowerShell also ends a string at a typographic single quote.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def format_comment_lines(lines: Iterable[str]) -> list[str]:
    """Return each of `lines` as one comment line in ASCII, whatever characters it contains."""
    escaped_lines = (re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], line) for line in lines)
    # A trailing backslash would continue the comment on the next line.
    return [f"# {line}".rstrip(" \\") for line in escaped_lines]


def format_set_variable(name: str, value: str, *, windows: bool) -> str:
    """Return the command that sets the environment variable `name` to `value`."""
    if windows:
        return f"$env:{name} = {_quote_powershell_literal(value)}"
    return f"export {name}={shlex.quote(value)}"


def format_unset_variable(name: str, *, windows: bool) -> str:
    """Return the command that removes the environment variable `name`."""
    return f"Remove-Item Env:{name}" if windows else f"unset {name}"


def format_command_line(arguments: Sequence[str], env: Mapping[str, str], *, windows: bool) -> str:
    """Return the line that runs `arguments` with the variables in `env` set."""
    # A pin is always quoted, so that editing it into a range does not create a redirection.
    command = " ".join(
        quote_argument(argument, windows=windows, always="==" in argument) for argument in arguments
    )
    if not windows:
        assignments = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
        return " ".join([*assignments, command])
    if command.startswith(("'", '"')):  # PowerShell runs a quoted path only with the call operator.
        command = f"& {command}"
    assignments = [format_set_variable(name, value, windows=True) for name, value in env.items()]
    return "; ".join([*assignments, command])
