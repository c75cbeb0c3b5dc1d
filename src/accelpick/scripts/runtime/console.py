"""A script's messages, and the output of the commands that it runs.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelpick.errors import InstallerError, replace_control_characters
from accelpick.redaction import get_referenced_variables, redact_output


def print_message(text: str) -> None:
    """Print `text` to standard error."""
    print(replace_control_characters(text), file=sys.stderr, flush=True)


def run_command(
    command: list[str],
    description: str,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    lock_descriptor: int,
) -> None:
    """Run `command` with its output on standard error, and raise InstallerError if it fails.

    The child inherits `lock_descriptor`, so that the lock is held if it outlives this process.
    """
    # If the lock refers to secrets, the output is captured so that they can be redacted.
    stdout = subprocess.PIPE if get_referenced_variables() else sys.stderr
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.STDOUT,
        errors="replace",
        cwd=cwd,
        env=env,
        pass_fds=[] if os.name == "nt" else [lock_descriptor],
    ) as process:
        try:
            for line in process.stdout or ():
                print(redact_output(line), end="", file=sys.stderr, flush=True)
            process.wait()
        except BaseException:
            # It must not change a file while the environment is restored.
            process.kill()
            process.wait()
            raise
    if process.returncode:
        raise InstallerError(f"{description} failed", "run this script again once that is fixed")


def summarize_machine(machine: Mapping[str, Any]) -> str:
    """Return the GPUs, the driver, the Python and the platform of `machine`, on one line."""
    gpu_names = [
        " ".join(filter(None, [*gpu["name"].split(), gpu["arch"]]))
        for gpu in machine.get("gpus", ())
    ]
    parts = list(dict.fromkeys(gpu_names)) or ["no GPU"]
    driver = machine.get("driver_error") or machine.get("nvidia_driver")
    if driver and gpu_names:
        parts.append(f"driver: {driver}")
    parts += [f"Python {machine['python']}", f"{machine['os']} {machine['arch']}"]
    return ", ".join(filter(None, parts))


def list_machine_notes(machine: Mapping[str, Any]) -> list[str]:
    """Return the notes on `machine`, without any advice that names a flag, which a script lacks."""
    return [note.text for note in machine["structured_notes"]]
