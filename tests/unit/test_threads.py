"""An interrupted caller can wait for the tasks that are running."""

import signal
import threading
import time

import pytest

from accelpick.threads import PriorityExecutor


def test_interruption_waits_for_the_running_task_and_skips_the_others():
    finished_tasks = []

    def raise_interruption(*_):
        raise KeyboardInterrupt

    def interrupt_and_continue():
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.2)
        finished_tasks.append("running")

    tasks = [interrupt_and_continue, lambda: finished_tasks.append("queued")]
    previous_handler = signal.signal(signal.SIGUSR1, raise_interruption)
    try:
        with pytest.raises(KeyboardInterrupt):
            PriorityExecutor(1).run_tasks(tasks, priority=0, wait_after_interruption=True)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert finished_tasks == ["running"]
