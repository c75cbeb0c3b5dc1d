"""Timing whole processes. Runs are interleaved, so that a change in load affects all equally."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from typing import NamedTuple

MACHINE = {
    "os": "linux",
    "arch": "x86_64",
    "libc": "glibc 2.35",
    "cpu": "x86_64_v3",
    "python": "3.12",
    "gpus": [{"arch": "sm_90"}],
    "nvidia_driver": "580.95.05",
}


class Result(NamedTuple):
    seconds: float
    megabytes: float  # Peak RSS of its largest process. Linux reports at least that of this one.


def measure_command(command: list[str], timeout: float | None = None) -> Result | None:
    """Run `command`, with each COLD in its arguments replaced by a new empty directory.

    With a `timeout` in seconds, return None if the command fails or exceeds it.
    """
    with tempfile.TemporaryDirectory(dir=".") as empty_directory:
        arguments = [argument.replace("COLD", empty_directory) for argument in command]
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        (timer := threading.Timer(timeout or 3600, process.kill)).start()
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        timer.cancel()
    if status and not timeout:
        sys.exit(f"failed: {' '.join(arguments)}")
    return None if status else Result(elapsed, usage.ru_maxrss / 1024)


def measure_interleaved(commands: list[list[str]], rounds: int) -> list[Result]:
    """Return each command's median time and peak memory, after one warm-up round."""
    runs = [[measure_command(command) for command in commands] for _ in range(rounds + 1)][1:]
    return [
        Result(statistics.median(r.seconds for r in results), max(r.megabytes for r in results))
        for results in zip(*runs, strict=True)
    ]


def format_seconds(value: float) -> str:
    return f"{value:.3f} s" if value < 0.1 else f"{value:.2f} s"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def print_comparison_heading() -> None:
    print_heading("work", "accelpick", "its memory", "peer", "its time", "ratio")


def print_comparison(title: str, result: Result, peer: str, peer_result: Result) -> None:
    ratio = result.seconds / peer_result.seconds
    print_row(
        title,
        format_seconds(result.seconds),
        f"{result.megabytes:.0f} MB",
        peer,
        format_seconds(peer_result.seconds),
        f"{ratio:.1f}" if ratio > 0.2 else f"{ratio:.2f}",
    )


def compare_commands(
    title: str, command: list[str], peer: str, peer_command: list[str], rounds: int
) -> None:
    """Print a row with the times of `command` and `peer_command`, and their ratio."""
    result, peer_result = measure_interleaved([command, peer_command], rounds)
    print_comparison(title, result, peer, peer_result)
