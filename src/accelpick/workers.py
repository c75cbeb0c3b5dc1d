"""Worker threads, and a cache through which they share results.

A task runs in a copy of its submitter's context, and so in the same redaction scope.
"""

from __future__ import annotations

import threading
from _thread import start_new_thread
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
lazy from concurrent.futures import Future, ThreadPoolExecutor

from accelpick.threads import prepare_for_many_threads

MAX_WORKERS = 48
MEMORY_INTENSIVE_WORKERS = 2


class SingleFlightCache[T]:
    """A thread-safe cache that computes each key once, and stores its result or its exception."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, T] = {}
        self._errors: dict[Hashable, Exception] = {}

    def list_results(self) -> list[T]:
        """Return the results that have been computed so far."""
        return list(self._results.values())

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result for `key`. The first caller runs `compute`, and the others wait."""
        if key not in self._results:
            with self._locks.setdefault(key, threading.Lock()):
                if key in self._errors:
                    raise self._errors[key]
                if key not in self._results:
                    try:
                        self._results[key] = compute()
                    except Exception as error:
                        self._errors[key] = error
                        raise
        return self._results[key]

    def find_result(self, key: Hashable) -> T | None:
        """Return the result for `key`, or None if it has not been computed."""
        return self._results.get(key)


class PrefetchExecutor:
    """Runs speculative tasks, which hide network latency.

    Tasks stay queued until `start_workers`, which a run that is served from the cache never calls.
    The threads are daemons, so an unneeded request does not delay the exit.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._count_lock = threading.Lock()
        self._thread_count = 0
        self._idle_count = 0
        self.is_started = False
        self.is_closed = False

    def start_workers(self) -> None:
        """Start running the tasks that are queued, and those that are submitted later."""
        prepare_for_many_threads()
        self.is_started = True
        self._start_worker_if_needed()

    def submit_task(self, task: Callable[[], object]) -> None:
        """Queue `task`. Its result and any exception are discarded."""
        self._queue.put(partial(copy_context().run, task))
        self._start_worker_if_needed()

    def close(self) -> None:
        """Discard the queued tasks, without waiting for those that are running."""
        self.is_closed = True
        self._queue.put(None)

    def _start_worker_if_needed(self) -> None:
        if not self.is_started or self.is_closed:
            return
        backlog = self._queue.qsize()
        with self._count_lock:
            if backlog <= self._idle_count or self._thread_count >= MAX_WORKERS:
                return
            self._thread_count += 1
            self._idle_count += 1
        with suppress(RuntimeError):  # A login node may limit the number of threads.
            # Thread.start would block until the new thread has acquired the GIL.
            start_new_thread(self._process_tasks, ())

    def _process_tasks(self) -> None:
        while (task := self._queue.get()) and not self.is_closed:
            with self._count_lock:
                self._idle_count -= 1
            self._start_worker_if_needed()
            # A caller that needs the result gets the same exception from its SingleFlightCache.
            with suppress(Exception):
                task()
            with self._count_lock:
                self._idle_count += 1
        self._queue.put(None)  # Stop the next worker.


class MemoryIntensiveExecutor:
    """Runs the tasks that allocate much memory on a few dedicated threads.

    glibc retains each thread's peak allocation, which would add up over all prefetch workers.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None

    def execute_task[T](self, task: Callable[[], T]) -> T:
        """Return the result of `task`, which runs in this thread if no other is available."""
        try:
            future = self._submit_task(task)
        except RuntimeError:  # No thread could start, or the pool is shut down.
            self.close()
            return task()
        return future.result()

    def close(self) -> None:
        """Cancel the queued tasks, without waiting for those that are running."""
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _submit_task[T](self, task: Callable[[], T]) -> Future[T]:
        with self._lock:
            if self._pool is None:
                self._pool = ThreadPoolExecutor(MEMORY_INTENSIVE_WORKERS)
        return self._pool.submit(copy_context().run, task)
