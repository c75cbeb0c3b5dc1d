"""What a call is doing at the moment, as a tree of activities that the command line displays.

A thread inherits the current activity with its context, so its activities are children of that one.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("accelpick")


class Activity:
    """One step of a call. `on_change` is called when a display of it may have become wrong."""

    def __init__(self, description: str, on_change: Callable[[], None] = lambda: None) -> None:
        self.description = description  # If it is empty, nothing is displayed.
        self.on_change = on_change
        self.start_time = time.monotonic()
        self.detail = ""
        self.children: list[Activity] = []
        self.completed_bytes = 0
        self.total_bytes = 0  # It is 0 if it is unknown.
        self._lock = threading.Lock()

    def add_completed_bytes(self, byte_count: int) -> None:
        with self._lock:
            self.completed_bytes += byte_count

    def add_total_bytes(self, byte_count: int) -> None:
        with self._lock:
            self.total_bytes += byte_count

    def find_innermost(self) -> Activity:
        """Return the most recent activity that is running within this one, or else this one."""
        activity = self
        while latest := activity.children[-1:]:
            activity = latest[0]
        return activity


_current_activity: ContextVar[Activity | None] = ContextVar("current_activity", default=None)


@contextmanager
def enter_activity(activity: Activity) -> Iterator[Activity]:
    """Make `activity` the parent of those that the block reports."""
    token = _current_activity.set(activity)
    try:
        yield activity
    finally:
        _current_activity.reset(token)


@contextmanager
def report_activity(description: str) -> Iterator[Activity]:
    """Report that the block does `description`, such as "Resolving". It is also logged for -v."""
    parent = _current_activity.get() or Activity("")
    activity = Activity(description, parent.on_change)
    parent.children.append(activity)
    try:
        if description:
            logger.debug("%s", description)
        else:
            activity.on_change()
        with enter_activity(activity):
            yield activity
    finally:
        parent.children.remove(activity)
        if not parent.description:
            activity.on_change()


@contextmanager
def hide_progress() -> Iterator[None]:
    """Display nothing during the block, in which another program may prompt on the terminal."""
    with report_activity(""):
        yield


def set_activity_detail(detail: str) -> None:
    """Say what the current activity is working on, such as the name of a package."""
    if activity := _current_activity.get():
        activity.detail = detail
