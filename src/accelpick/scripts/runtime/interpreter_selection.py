"""Finding an interpreter for which one of the locks in a script is compatible.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelpick.errors import AccelpickError, InputError, Refusal
from accelpick.machine.probe_parser import parse_probe_facts
from accelpick.machine.probe_runner import BrokenInterpreterError, run_probe
from accelpick.prefixes import get_python_path
from accelpick.scripts.runtime.console import list_machine_notes, summarize_machine
from accelpick.scripts.runtime.lock_selection import check_lock, find_best_lock
from accelpick.scripts.runtime.model import ScriptData, ScriptLock


@dataclass(frozen=True)
class Selection:
    """An interpreter, the machine that it probed, and the lock to install there."""

    python: str
    machine: Mapping[str, Any]
    lock: ScriptLock
    pip_wheels: Sequence[str]  # Those that come with the interpreter.
    run_env: Mapping[str, str] = field(default_factory=dict)
    is_gpu_missing: bool = False  # `--lock` named a lock for a GPU, and no GPU is visible.


@dataclass(frozen=True)
class _Failure:
    """The reason why an interpreter cannot be used."""

    error: AccelpickError
    suggests_other_python: bool


def select_interpreter_and_lock(
    data: ScriptData, prefix: Path, requested_python: str | None, lock_name: str | None
) -> Selection:
    """Return the first interpreter for which a lock is compatible, and that lock.

    `requested_python` and `lock_name` are the values of `--python` and `--lock`.
    """
    locks = [lock for lock in data.locks if lock_name in (None, lock.name)]
    failures = []
    for python in _iter_interpreters(prefix, requested_python, locks):
        try:
            facts = run_probe(python, data.hardware)
            machine, _ = parse_probe_facts(facts, data.hardware)
        except InputError as error:  # Such as for a pyenv shim that runs nothing.
            is_broken = isinstance(error, BrokenInterpreterError)
            failures.append(_Failure(error, suggests_other_python=is_broken))
            continue
        pip_wheels = facts["python"]["pip_wheels"]
        if match := find_best_lock(locks, machine):
            return Selection(python, machine, match.lock, pip_wheels, match.evaluation.env)
        if lock_name and not machine.get("gpus"):
            if check_lock(locks[0], machine, ignore_gpus=True).is_compatible:
                return Selection(python, machine, locks[0], pip_wheels, is_gpu_missing=True)
        failures.append(_explain_incompatible_locks(locks, machine))
    # Advice to use another Python is the last resort, because the others have been tried.
    raise min(failures, key=lambda failure: failure.suggests_other_python).error


def _iter_interpreters(
    prefix: Path, requested_python: str | None, locks: Sequence[ScriptLock]
) -> Iterator[str]:
    """Yield the interpreter in `prefix`, or else the requested one, or else all candidates."""
    if get_python_path(prefix).exists():
        yield str(get_python_path(prefix))
    elif requested_python:
        yield os.path.abspath(shutil.which(requested_python) or requested_python)
    else:
        yield sys.executable
        for version in dict.fromkeys(lock.python for lock in locks):
            if executable := shutil.which(f"python{version}"):
                yield executable
            if os.name == "nt" and shutil.which("py"):
                command = ["py", f"-{version}", "-c", "import sys; print(sys.executable)"]
                process = subprocess.run(command, capture_output=True, text=True)
                yield from process.stdout.splitlines()


def _explain_incompatible_locks(
    locks: Sequence[ScriptLock], machine: Mapping[str, Any]
) -> _Failure:
    lines = [f"none of this script's locks fits this machine: {summarize_machine(machine)}"]
    lines += [f"{lock.name} {check_lock(lock, machine).reason}." for lock in locks]
    lines += list_machine_notes(machine)
    is_wrong_python = not any(lock.is_conda or lock.python == machine["python"] for lock in locks)
    if is_wrong_python:
        hints = ["name a Python that a lock is for with --python, and a new --venv"]
    else:
        hints = ["write the script again with this machine among its --machine files"]
        if not machine.get("gpus"):
            hints.append("--lock NAME installs for a GPU that is not visible here")
    return _Failure(Refusal("\n".join(lines), "\n".join(hints)), is_wrong_python)
