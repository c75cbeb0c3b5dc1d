"""Threads that work under the resource limits of a login node."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
lazy import ctypes
lazy import heapq
lazy from queue import SimpleQueue

IS_COMMAND_PROCESS = ContextVar("is_command_process", default=False)
LIMITED_STACK_SIZE = 2 << 20
_M_ARENA_MAX = -8  # The parameter of glibc's mallopt.


def has_address_space_limit() -> bool:
    """Return True under `ulimit -v`."""
    if sys.platform != "linux":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


@cache
def limit_thread_memory() -> None:
    """Under an address-space limit, stop threads from reserving space that they do not use.

    glibc reserves 64 MB for each thread's heap, and `ulimit -s` for its stack.
    """
    if has_address_space_limit():
        threading.stack_size(LIMITED_STACK_SIZE)
        _use_single_heap()


def prepare_for_many_threads() -> None:
    """Make the threads of the command share one heap, as glibc's separate heaps fragment.

    A program that calls the library keeps its settings, unless `limit_thread_memory` applies.
    """
    limit_thread_memory()
    if sys.platform == "linux" and IS_COMMAND_PROCESS.get():
        _use_single_heap()


def _use_single_heap() -> None:
    # musl has neither that function nor per-thread heaps, and a Python may lack ctypes.
    with suppress(AttributeError, ImportError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def start_daemon_thread(target: Callable[[], object]) -> bool:
    """Run `target` in a copy of the current context. Return False if no thread can start."""
    limit_thread_memory()
    try:
        threading.Thread(target=target, daemon=True, context=copy_context()).start()
    except RuntimeError:
        return False
    return True


def map_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], thread_count: int
) -> list[R]:
    """Return the result of `function` for each item. The first exception is raised at once.

    The threads are daemons, so Ctrl-C does not wait. If none can start, the caller does the work.
    """
    pending = list(enumerate(items))[::-1]
    outcomes: SimpleQueue[tuple[int, R] | BaseException] = SimpleQueue()

    def process_items() -> None:
        while True:
            try:
                position, item = pending.pop()
            except IndexError:
                return
            try:
                outcomes.put((position, function(item)))
            except BaseException as error:
                pending.clear()
                outcomes.put(error)

    started = [start_daemon_thread(process_items) for _ in range(min(thread_count, len(items)))]
    if not any(started):
        process_items()
    results: dict[int, R] = {}
    try:
        while len(results) < len(items):
            outcome = outcomes.get()
            if isinstance(outcome, BaseException):
                raise outcome
            position, result = outcome
            results[position] = result
    finally:
        pending.clear()
    return [results[position] for position in range(len(items))]


class PriorityExecutor:
    """Runs the tasks of several callers on at most `max_threads` threads, by priority."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._lock = threading.Lock()
        self._thread_count = 0
        self._sequence_numbers = itertools.count()
        self._heap: list[tuple[int, int, Callable[[], None]]] = []

    def submit_tasks(self, tasks: Sequence[Callable[[], None]], priority: int) -> None:
        """Queue `tasks`, which must not raise. If no thread can start, the caller runs them."""
        with self._lock:
            for task in tasks:
                heapq.heappush(self._heap, (-priority, next(self._sequence_numbers), task))
            new_thread_count = min(len(tasks), self._max_threads - self._thread_count)
            self._thread_count += new_thread_count
        for _ in range(new_thread_count):
            if not start_daemon_thread(self._process_tasks):
                self._process_tasks()

    def run_tasks(
        self,
        tasks: Sequence[Callable[[], object]],
        priority: int,
        *,
        wait_after_interruption: bool = False,
    ) -> None:
        """Run `tasks` in order, before those of any lower `priority`, and wait for them.

        After an exception the remaining tasks are skipped. It is raised once none is running.
        Ctrl-C waits for the running tasks only with `wait_after_interruption`.
        """
        errors: list[BaseException] = []
        completions = threading.Semaphore(0)
        task_locks = [threading.RLock() for _ in tasks]  # Each is held while its task runs.

        def run_task(position: int) -> None:
            with task_locks[position]:
                try:
                    if not errors:
                        tasks[position]()
                except BaseException as error:
                    errors.append(error)
            completions.release()

        try:
            self.submit_tasks([partial(run_task, index) for index in range(len(tasks))], priority)
            for _ in tasks:
                completions.acquire()
        except BaseException as interruption:
            errors.append(interruption)
            if wait_after_interruption:
                for lock in task_locks:
                    with lock:
                        pass
            raise
        if errors:
            raise errors[0]

    def _process_tasks(self) -> None:
        while True:
            with self._lock:
                if not self._heap:
                    self._thread_count -= 1
                    return
                *_, task = heapq.heappop(self._heap)
            task()
