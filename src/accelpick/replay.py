"""The inputs that one call reads once, although it resolves its request again to verify hints.

A probe can take seconds, and a pipe can be read only once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast


@dataclass
class InputRecording:
    """The `values` that have been read. They are reused only while `is_replaying` is set."""

    values: dict[Hashable, Any] = field(default_factory=dict)
    is_replaying: bool = False


_RECORDING: ContextVar[InputRecording | None] = ContextVar("recording", default=None)


@contextmanager
def record_inputs() -> Iterator[None]:
    """Record what `read_or_replay` reads inside the block."""
    token = _RECORDING.set(InputRecording())
    try:
        yield
    finally:
        _RECORDING.reset(token)


@contextmanager
def replay_inputs() -> Iterator[None]:
    """Reuse, inside the block, the values of the enclosing `record_inputs`."""
    recording = _RECORDING.get()
    assert recording
    recording.is_replaying = True
    try:
        yield
    finally:
        recording.is_replaying = False


def read_or_replay[T](key: Hashable, read: Callable[[], T]) -> T:
    """Return the result of `read`, or during a replay the value that was recorded for `key`."""
    recording = _RECORDING.get()
    if recording is None:
        return read()
    if not (recording.is_replaying and key in recording.values):
        recording.values[key] = read()
    return cast("T", recording.values[key])
