"""Styled text, as values. `terminal` decides whether it is printed with colour, and how wide.

A style is never markup inside a string, so text from an index or a log cannot set one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum


class Style(Enum):
    """What a piece of text means. The value is its SGR parameters.

    The colours are from the 256-colour palette, and have a contrast of at least 3.5 on both white
    and black. In many themes, the basic yellow, cyan and blue are illegible on one of the two.
    """

    ERROR = "1;38;5;196"
    WARNING = "1;38;5;166"
    SUCCESS = "1;38;5;28"
    HINT = "1;38;5;32"
    # A command to copy. It is never wrapped.
    COMMAND = "38;5;32"
    NAME = "1"
    HEADING = "1;4"
    DIM = "38;5;244"
    # The output of another program. It is never wrapped.
    VERBATIM = "38;5;243"


class Span:
    """`text` in one `style`."""

    __slots__ = ("style", "text")

    def __init__(self, text: str, style: Style | None = None) -> None:
        self.text = text
        self.style = style


class Line:
    """A paragraph of `parts`, after `indent` spaces.

    On a terminal it is wrapped, and its other lines have `hanging_indent` more spaces. A command in
    a `str` part is not wrapped, if it is in backticks or follows a colon at the end.
    """

    __slots__ = ("hanging_indent", "indent", "parts")

    def __init__(self, *parts: str | Span, indent: int = 0, hanging_indent: int = 2) -> None:
        self.parts = parts
        self.indent = indent
        self.hanging_indent = hanging_indent


type Cell = str | Span | Line


class Table:
    """`rows` with aligned columns, after `indent` spaces. An empty column is omitted.

    On a terminal that is too narrow, the widest column is wrapped.
    """

    __slots__ = ("indent", "rows")

    def __init__(self, rows: Iterable[Sequence[Cell]], *, indent: int = 0) -> None:
        self.rows = list(rows)
        self.indent = indent


type Block = Cell | Table


def format_labeled(label: str, style: Style, *parts: str | Span, indent: int = 0) -> Line:
    """Return a line such as "hint: text", in which only `label` has `style`."""
    return Line(Span(f"{label}:", style), " ", *parts, indent=indent)


def format_command(command: str, *, indent: int = 0) -> Line:
    """Return a line that has only `command`."""
    return Line(Span(command, Style.COMMAND), indent=indent)
