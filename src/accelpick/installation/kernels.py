"""Running one kernel check in a subprocess.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import logging
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from accelpick.prefixes import find_conda_prefix

log = logging.getLogger("accelpick")
# PTX is compiled at the first kernel, and a cold network file system is slow.
KERNEL_TIMEOUT_SECONDS = 600.0
_WINDOWS_ILLEGAL_INSTRUCTION_STATUS = 0xC000001D
_MAX_ERROR_LENGTH = 500


class KernelOutcome(Enum):
    """How a kernel check ended."""

    OK = auto()
    NOT_RUN = auto()  # The check reported that it does not apply.
    ILLEGAL_INSTRUCTION = auto()
    TIMEOUT = auto()
    FAILED = auto()


@dataclass(frozen=True)
class KernelTask:
    """A project's `check` script, and the hardware that it has to use."""

    source: str
    backend: str
    excluded_gpus: Sequence[str | None] = ()  # The architectures that the build does not serve.


@dataclass(frozen=True)
class KernelResult:
    """The result of a kernel check. It has `devices` if it succeeded, and otherwise a `message`."""

    outcome: KernelOutcome
    message: str = ""
    devices: Sequence[str] = ()
    stderr: str = ""

    @property
    def is_failure(self) -> bool:
        return self.outcome not in (KernelOutcome.OK, KernelOutcome.NOT_RUN)


def run_kernel_check(
    python: str, task: KernelTask, env: Mapping[str, str], timeout: float = KERNEL_TIMEOUT_SECONDS
) -> KernelResult:
    """Run `task` under the interpreter `python`, with the additional variables `env`."""
    runner = Path(__file__).with_name("kernel_runner.py").read_text(encoding="utf-8")
    request = {"check": task.source, "backend": task.backend, "left_out": task.excluded_gpus}
    try:
        # PYTHONPATH applies, as it will to the user's programs. The current directory does not.
        process = subprocess.run(
            [python, "-c", runner],
            input=json.dumps(request),
            env={**os.environ, **_get_activation_variables(python), **env},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return KernelResult(KernelOutcome.TIMEOUT, f"no response in {timeout:g} seconds")
    log.debug("%s", process.stderr)
    return replace(_parse_process_result(process, task.backend), stderr=process.stderr)


def _get_activation_variables(python: str) -> dict[str, str]:
    """Return the variables that activate the conda environment of `python`, if it has one.

    jax and CuPy find the environment's ptxas and headers through them, and Windows its DLLs.
    """
    prefix = find_conda_prefix(python)
    if not prefix:
        return {}
    directories = [prefix, prefix / "Library" / "bin"] if os.name == "nt" else [prefix / "bin"]
    path = os.pathsep.join([*map(str, directories), *os.get_exec_path()])
    return {"CONDA_PREFIX": str(prefix), "PATH": path}


def _get_signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # Most real-time signals have no name.
        return f"signal {number}"


def _parse_process_result(process: subprocess.CompletedProcess[str], backend: str) -> KernelResult:
    """Classify the exit status and the output of the kernel runner."""
    status = process.returncode
    if status in (-signal.SIGILL, _WINDOWS_ILLEGAL_INSTRUCTION_STATUS):
        return KernelResult(KernelOutcome.ILLEGAL_INSTRUCTION, "killed by SIGILL")
    if status < 0:
        return KernelResult(KernelOutcome.FAILED, f"killed by {_get_signal_name(-status)}")
    reports = [line for line in process.stdout.splitlines() if line.startswith('{"devices"')]
    if status or not reports:
        error = _extract_last_error(process.stderr)
        if "SIGILL" in error:  # The traceback is the only evidence if a child process was killed.
            return KernelResult(KernelOutcome.ILLEGAL_INSTRUCTION, error)
        return KernelResult(KernelOutcome.FAILED, error or f"exit status {status}")
    report = json.loads(reports[-1])
    if "not_run" in report:
        return KernelResult(KernelOutcome.NOT_RUN, report["not_run"])
    if not report["devices"]:
        return KernelResult(KernelOutcome.FAILED, f"it found no {backend} device")
    return KernelResult(KernelOutcome.OK, devices=report["devices"])


def _extract_last_error(stderr: str) -> str:
    """Return the first line of the last exception in `stderr`. Later lines are usually advice."""
    exceptions = re.findall(r"^Traceback .*\n(?:[ \t].*\n)+(.+)", stderr, re.MULTILINE)
    # A bare AssertionError is less informative than an exception that was logged before it.
    with_message = [line for line in exceptions if ": " in line]
    lines = with_message or exceptions or stderr.strip().splitlines()
    return lines[-1][:_MAX_ERROR_LENGTH] if lines else ""
