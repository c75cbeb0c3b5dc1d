"""What a stream can show: whether it gets colour, and its width."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import groupby, pairwise
from typing import TextIO

from accelpick.cli.layout import Spans, wrap_block
from accelpick.cli.style import Block

COLOR_MODES = ("auto", "always", "never")
_DEFAULT_WIDTH = 80
_MIN_WIDTH = 40

_color_mode = ContextVar("color_mode", default="auto")


def find_color_mode(argv: Sequence[str]) -> str:
    """Return the last valid value of --color in `argv`, which also applies to a usage error."""
    words = [part for word in argv for part in word.split("=", 1)]
    modes = [mode for flag, mode in pairwise(words) if flag == "--color" and mode in COLOR_MODES]
    return modes[-1] if modes else "auto"


@contextmanager
def open_color_scope(mode: str) -> Iterator[None]:
    """Use `mode`, the value of --color, for all that the block prints."""
    token = _color_mode.set(mode)
    try:
        yield
    finally:
        _color_mode.reset(token)


def supports_escape_sequences(stream: TextIO) -> bool:
    """Return True if `stream` is a terminal that can set colours and erase a line."""
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return False
    if sys.platform == "win32":
        import nt

        return bool(nt._supports_virtual_terminal())
    return True


def should_use_color(stream: TextIO) -> bool:
    """Return True if `stream` gets colour. --color beats NO_COLOR, which beats FORCE_COLOR."""
    mode = _color_mode.get()
    if mode != "auto":
        return mode == "always"
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or supports_escape_sequences(stream)


def get_terminal_width(stream: TextIO) -> int | None:
    """Return the number of columns of `stream`, or None if it is not a terminal."""
    if not stream.isatty():
        return None
    width = 0
    with suppress(ValueError):
        width = int(os.environ.get("COLUMNS", ""))
    if width <= 0:
        with suppress(OSError, ValueError):
            width = os.get_terminal_size(stream.fileno()).columns
    return max(width or _DEFAULT_WIDTH, _MIN_WIDTH)


def render_spans(spans: Spans, *, use_color: bool) -> str:
    """Return `spans` as one string, which has escape sequences only with `use_color`."""
    pieces = []
    for style, group in groupby(spans, lambda span: span.style):
        text = "".join(span.text for span in group)
        pieces.append(f"\x1b[{style.value}m{text}\x1b[0m" if style and use_color else text)
    return "".join(pieces)


def render_blocks(blocks: Iterable[Block], *, width: int | None, use_color: bool) -> str:
    """Return `blocks` as lines of `width`, each of which ends with a newline."""
    lines = (spans for block in blocks for spans in wrap_block(block, width))
    return "".join(f"{render_spans(spans, use_color=use_color)}\n" for spans in lines)


def write_blocks(blocks: Iterable[Block], stream: TextIO, *, width: int | None = None) -> None:
    """Write `blocks` to `stream`, in colour if that suits it. `width` defaults to a terminal's."""
    width = width or get_terminal_width(stream)
    stream.write(render_blocks(blocks, width=width, use_color=should_use_color(stream)))
    stream.flush()
