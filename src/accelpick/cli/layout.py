"""Laying out styled text in lines of a given width."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
lazy from unicodedata import combining, east_asian_width

from accelpick.cli.style import Block, Cell, Line, Span, Style, Table
from accelpick.errors import replace_control_characters

type Spans = list[Span]

_COLUMN_GAP = 3
_MIN_WRAPPED_COLUMN_WIDTH = 28
_PROGRAMS = (
    r"accelpick|pip3?|uvx?|poetry|pixi|conda|mamba|micromamba|python[\d.]*|sudo|export|unset|"
    r"apt|apt-get|dnf|apk|zypper|brew|winget|xcode-select|module|source|docker|rm|env"
)
# Text in backticks, or a command that starts a line or follows a colon, to the end of that line.
_COMMAND_PATTERN = (
    rf"(?m)(`[^`\n]+`|(?:^|(?<=: ))(?:[A-Z_]+=\S* )*(?:\S*[/\\])?(?:{_PROGRAMS}) "
    r"(?!(?:is|has|does|cannot|can|would|will|was|failed|exited|and|or)\b|\d).+$)"
)


def measure_width(spans: Sequence[Span]) -> int:
    """Return the number of terminal columns that `spans` take."""
    text = "".join(span.text for span in spans)
    if text.isascii():
        return len(text)
    spacing = [character for character in text if not combining(character)]
    return len(spacing) + sum(east_asian_width(character) in "WF" for character in spacing)


def _create_spaces(count: int) -> Span:
    return Span(" " * count)


def _iter_spans(cell: Cell) -> Iterator[Span]:
    """Yield the spans of `cell` without control characters, and with its commands styled."""
    for part in cell.parts if isinstance(cell, Line) else (cell,):
        if isinstance(part, Span):
            yield Span(replace_control_characters(part.text), part.style)
            continue
        pieces = re.split(_COMMAND_PATTERN, replace_control_characters(part))
        for position, piece in enumerate(pieces):
            yield Span(piece, Style.COMMAND if position % 2 else None)


def _split_paragraphs(cell: Cell) -> list[Spans]:
    """Return the spans of `cell`, split at each newline."""
    paragraphs: list[Spans] = [[]]
    for span in _iter_spans(cell):
        for position, text in enumerate(span.text.split("\n")):
            if position:
                paragraphs.append([])
            if text:
                paragraphs[-1].append(Span(text, span.style))
    return paragraphs


def _split_words(spans: Spans) -> list[tuple[Spans, Spans]]:
    """Return each word of `spans`, as its leading spaces and its text. A command is one word."""
    words: list[tuple[Spans, Spans]] = [([], [])]
    for span in spans:
        if span.style in (Style.COMMAND, Style.VERBATIM):
            words[-1][1].append(span)
            continue
        for piece in re.findall(" +|[^ ]+", span.text):
            if not piece.startswith(" "):
                words[-1][1].append(Span(piece, span.style))
            elif words[-1][1]:
                words.append(([Span(piece, span.style)], []))
            else:
                words[-1][0].append(Span(piece, span.style))
    return words


def _wrap_spans(spans: Spans, width: int | None, hanging_indent: int = 0) -> list[Spans]:
    """Return `spans` in lines of `width`. A word that is longer gets a line of its own."""
    if width is None or measure_width(spans) <= width:
        return [spans]
    (leading_spaces, first_word), *words = _split_words(spans)
    lines = [leading_spaces + first_word]
    margin = _create_spaces(measure_width(leading_spaces) + hanging_indent)
    for spaces, word in words:
        if measure_width([*lines[-1], *spaces, *word]) <= width:
            lines[-1] += spaces + word
        elif word:
            lines.append([margin, *word])
    return lines


def _wrap_line(line: Line, width: int | None) -> Iterator[Spans]:
    for paragraph in _split_paragraphs(line):
        if paragraph:
            yield from _wrap_spans(
                [_create_spaces(line.indent), *paragraph], width, line.hanging_indent
            )
        else:
            yield []


def _compute_column_widths(
    rows: Sequence[Sequence[Spans]], available_width: int | None
) -> list[int] | None:
    """Return the width of each column, or None if wrapping the widest one is not enough."""
    columns = list(zip(*rows, strict=True))
    widths = [max(map(measure_width, column)) for column in columns]
    if available_width is None:
        return widths
    excess = sum(width + _COLUMN_GAP for width in widths if width) - _COLUMN_GAP - available_width
    if excess <= 0:
        return widths
    widest = widths.index(max(widths))
    widths[widest] -= excess
    word_widths = [
        measure_width(word) for cell in columns[widest] for _, word in _split_words(cell)
    ]
    return widths if widths[widest] >= max(_MIN_WRAPPED_COLUMN_WIDTH, *word_widths) else None


def _join_cells(cells: Sequence[Spans], widths: Sequence[int], indent: int) -> Spans:
    """Return one line of a table, without trailing spaces."""
    spans = []
    padding = indent
    for cell, width in zip(cells, widths, strict=True):
        if cell:
            spans += [_create_spaces(padding), *cell]
            padding = 0
        if width:
            padding += width - measure_width(cell) + _COLUMN_GAP
    return spans


def _format_rows(rows: list[list[Spans]], indent: int, width: int | None) -> list[list[Spans]]:
    """Return the lines of each of `rows`. A last column that cannot fit goes under the others."""
    widths = _compute_column_widths(rows, width and width - indent)
    if widths is not None:
        return [
            [
                _join_cells(cells, widths, indent)
                for cells in zip_longest(*map(_wrap_spans, row, widths, strict=True), fillvalue=[])
            ]
            for row in rows
        ]
    if len(rows[0]) == 1:
        return [_wrap_spans([_create_spaces(indent), *row[0]], width, 2) for row in rows]
    lines_by_row = _format_rows([row[:-1] for row in rows], indent, width)
    for lines, row in zip(lines_by_row, rows, strict=True):
        if row[-1]:
            lines += _wrap_spans([_create_spaces(indent + 4), *row[-1]], width)
    return lines_by_row


def _flatten_cell(cell: Cell) -> Spans:
    return [
        Span(span.text.replace("\n", " "), span.style) for span in _iter_spans(cell) if span.text
    ]


def truncate_spans(spans: Spans, width: int) -> Spans:
    """Return `spans` as one line without control characters, cut with "..." to `width`."""
    spans = [Span(span.text[: 2 * width], span.style) for span in _flatten_cell(Line(*spans))]
    if measure_width(spans) <= width:
        return spans
    while spans and measure_width(spans) > width - 3:
        last = spans.pop()
        if len(last.text) > 1:
            spans.append(Span(last.text[:-1], last.style))
    return [*spans, Span("...", spans[-1].style if spans else None)]


def wrap_block(block: Block, width: int | None) -> Iterator[Spans]:
    """Yield the lines of `block`, within `width` where possible. If it is None, nothing wraps."""
    if not isinstance(block, Table):
        yield from _wrap_line(block if isinstance(block, Line) else Line(block), width)
    elif block.rows:
        rows = [[_flatten_cell(cell) for cell in row] for row in block.rows]
        for lines in _format_rows(rows, block.indent, width):
            yield from lines
