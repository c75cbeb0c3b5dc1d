"""Waiting for the prefetch workers of a command that has run in this process."""

import sys
import time
import traceback

from accelpick.workers import PrefetchExecutor

TIMEOUT_SECONDS = 2  # A test's server may stall a request until the test ends.


def _has_worker_of_closed_executor():
    return any(
        frame.f_code is PrefetchExecutor._process_tasks.__code__
        and frame.f_locals["self"].is_closed
        for innermost_frame in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost_frame)
    )


def wait_for_prefetch_workers():
    """Wait for the running tasks, whose requests a test would attribute to its next command."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while _has_worker_of_closed_executor() and time.monotonic() < deadline:
        time.sleep(0.002)
