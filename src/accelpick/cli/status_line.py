"""The line on a terminal's stderr that shows the current activity, and is erased afterwards."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

from accelpick.cli import terminal
from accelpick.cli.layout import Spans, truncate_spans
from accelpick.cli.style import Span, Style
from accelpick.progress import Activity, enter_activity
from accelpick.threads import start_daemon_thread
lazy from accelpick.output.text import format_size

REFRESH_INTERVAL_SECONDS = 0.1
# A shorter activity would only flicker.
DISPLAY_DELAY_SECONDS = 0.25
_RATE_WINDOW_SECONDS = 5.0
_BAR_WIDTH = 12
_SPINNER_FRAMES = "|/-\\"
_ERASE_TO_END = "\x1b[K"


def _format_duration(seconds: float) -> str:
    minutes, remainder = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{remainder:02}s" if minutes else f"{remainder}s"


def _format_transfer(activity: Activity, bytes_per_second: float) -> str:
    """Return the bar, the size, the rate and the remaining time, as far as they are known."""
    completed, total = activity.completed_bytes, activity.total_bytes
    fields = [format_size(completed)]
    if completed <= total:
        filled_count = _BAR_WIDTH * completed // total
        fields = [f"[{'=' * filled_count:{_BAR_WIDTH}}] {fields[0]}/{format_size(total)}"]
    if bytes_per_second > 0:
        fields.append(f"{format_size(round(bytes_per_second))}/s")
        if completed < total:
            fields.append(f"{_format_duration((total - completed) / bytes_per_second)} left")
    return "  ".join(fields)


def format_status(activity: Activity, now: float, bytes_per_second: float, width: int) -> Spans:
    """Return the status line of `activity` at the monotonic time `now`, within `width`."""
    frame = _SPINNER_FRAMES[int(now / REFRESH_INTERVAL_SECONDS) % len(_SPINNER_FRAMES)]
    heading = [Span(f"{frame} ", Style.HINT), Span(activity.description)]
    if activity.completed_bytes > 0:
        measures = f"  {_format_transfer(activity, bytes_per_second)}"
    else:
        measures = f"  {_format_duration(now - activity.start_time)}"
    spans = [*truncate_spans(heading, max(width - len(measures), 16)), Span(measures)]
    if activity.detail:
        spans.append(Span(f"  {activity.detail}", Style.DIM))
    return truncate_spans(spans, width)


class _StatusLine:
    """Draws the innermost activity of `root` on `stream`."""

    def __init__(self, stream: TextIO) -> None:
        self.root = Activity("", self.clear_line)
        self.lock = threading.RLock()
        self.stop_event = threading.Event()
        self._stream = stream
        self._use_color = terminal.should_use_color(stream)
        self._is_drawn = False
        self._sampled_activity = self.root
        self._samples: deque[tuple[float, int]] = deque()

    def refresh_until_stopped(self) -> None:
        while not self.stop_event.wait(REFRESH_INTERVAL_SECONDS):
            with self.lock:
                if not self.stop_event.is_set():
                    self._render_line(time.monotonic())

    def clear_line(self) -> None:
        with self.lock:
            if self._is_drawn:
                self._is_drawn = False
                self._write_line("")

    def _write_line(self, text: str) -> None:
        try:
            self._stream.write(f"\r{text}{_ERASE_TO_END}")
            self._stream.flush()
        except OSError:  # The terminal has gone, which must not fail the command.
            self.stop_event.set()

    def _render_line(self, now: float) -> None:
        activity = self.root.find_innermost()
        oldest = self.root.children[:1]
        is_due = bool(oldest) and now - oldest[0].start_time >= DISPLAY_DELAY_SECONDS
        if not (is_due and activity.description):
            self.clear_line()
            return
        # Writing the last column would move the cursor to the next line on some terminals.
        width = (terminal.get_terminal_width(self._stream) or 0) - 1
        spans = format_status(activity, now, self._measure_rate(activity, now), width)
        self._is_drawn = True
        self._write_line(terminal.render_spans(spans, use_color=self._use_color))

    def _measure_rate(self, activity: Activity, now: float) -> float:
        """Return the bytes per second of `activity` over the last few seconds."""
        if activity is not self._sampled_activity:
            self._sampled_activity = activity
            self._samples = deque([(activity.start_time, 0)])
        self._samples.append((now, activity.completed_bytes))
        while len(self._samples) > 2 and now - self._samples[0][0] > _RATE_WINDOW_SECONDS:
            self._samples.popleft()
        start_time, start_bytes = self._samples[0]
        return (activity.completed_bytes - start_bytes) / max(now - start_time, 1e-3)


_status_line: ContextVar[_StatusLine | None] = ContextVar("status_line", default=None)


@contextmanager
def display_progress(*, quiet: bool) -> Iterator[None]:
    """Display the activities of the block, if stderr is a terminal and `quiet` is False."""
    if quiet or not terminal.supports_escape_sequences(sys.stderr):
        yield
        return
    status_line = _StatusLine(sys.stderr)
    token = _status_line.set(status_line)
    try:
        with enter_activity(status_line.root):
            start_daemon_thread(status_line.refresh_until_stopped)
            yield
    finally:
        status_line.stop_event.set()
        status_line.clear_line()
        _status_line.reset(token)


@contextmanager
def hide_status_line() -> Iterator[None]:
    """Keep the status line off the terminal while the block prints."""
    if status_line := _status_line.get():
        with status_line.lock:
            status_line.clear_line()
            yield
    else:
        yield
