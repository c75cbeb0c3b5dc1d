"""Selecting the locks of a bootstrap script or a Dockerfile, and writing the file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

from accelpick.config.options import Options
from accelpick.config.requirements_file import read_text
from accelpick.errors import AccelpickError, InputError, InstallerError, NetworkError, Refusal
from accelpick.index.client import Repository
from accelpick.lockfile.cpu_overrides import apply_cpu_overrides
from accelpick.lockfile.filenames import generate_lock_names
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.job import LockJob, LockSolution
from accelpick.lockfile.lock_set import load_lock_set
from accelpick.lockfile.model import Lock
from accelpick.lockfile.preferences import LockPreferences
from accelpick.machine.model import Machine
from accelpick.machine.shared import merge_machines
from accelpick.models.release import DistributionFile
from accelpick.output_files import write_files_atomically
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput, create_build_environment_inputs
from accelpick.scripts import dockerfile, payload, shells
from accelpick.wheel_index.model import WheelIndex


@dataclass(frozen=True)
class Script:
    """The result of `bootstrap`."""

    path: Path
    locks: Mapping[str, Sequence[Machine]]  # The machines of each lock, by the lock's name.
    needs: Mapping[str, str]  # The hardware that each lock requires, as text.
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        locks = [
            {
                "name": name,
                "needs": self.needs[name],
                "machines": [{"name": machine.name} | machine.to_json() for machine in machines],
            }
            for name, machines in self.locks.items()
        ]
        return {"schema": 1, "path": str(self.path), "locks": locks, "notes": self.notes}


class _ScriptKind(Enum):
    POSIX_SHELL = auto()
    POWERSHELL = auto()
    DOCKERFILE = auto()


class ScriptWriter:
    """Writes the kind of script that the name of `path` implies."""

    def __init__(self, path: Path, *, wheel_index: WheelIndex) -> None:
        """Raise an `InputError` if `path` names no kind of script, or must not be overwritten."""
        self._path = path
        self._wheel_index = wheel_index
        self._kind = _detect_script_kind(path)
        _require_replaceable(path)

    @property
    def has_one_lock(self) -> bool:
        """True if the script has the same lock for all machines, even without --shared."""
        return self._kind is _ScriptKind.DOCKERFILE

    def solve_locks(
        self, job: LockJob, options: Options, repository: Repository, *, shared: bool
    ) -> LockSolution:
        """Return new locks for the machines of `job`."""
        machines = job.machines
        if self._kind is _ScriptKind.DOCKERFILE:
            machines = [_merge_container_machines(machines, self._wheel_index)]
        elif shared:
            machines = [merge_machines(machines, wheel_index=self._wheel_index)]
        preferences = LockPreferences({}, options, False, {}, wheel_index=self._wheel_index)
        return job.solve_locks(machines, repository, preferences)

    def load_locks(
        self, path: Path, machines: Sequence[Machine], backends: Sequence[str]
    ) -> list[Lock]:
        """Return the locks at `path` that `machines` would select, or all without `machines`.

        A script has no `--backend`, so `backends` are applied to the locks.
        """
        lock_set = load_lock_set(path, wheel_index=self._wheel_index)
        locks_by_path = {
            name: apply_cpu_overrides(lock, backends) for name, lock in lock_set.locks.items()
        }
        lock_set = replace(lock_set, locks=locks_by_path)
        locks = list(lock_set.locks.values())
        if self._kind is _ScriptKind.DOCKERFILE:
            if len(locks) > 1 and not machines:
                raise InputError("a Dockerfile holds one lock", "name its file, or give --machine")
            machines = [_merge_container_machines(machines or locks[0].machines, self._wheel_index)]
        if not machines:
            return locks
        names = dict.fromkeys(lock_set.select_lock(machine, ()).name for machine in machines)
        return [lock_set.locks[name] for name in names]

    def write_script(
        self,
        locks: Sequence[Lock],
        options: Options,
        repository: Repository,
        notes: Sequence[str] = (),
    ) -> Script:
        """Write the script that installs `locks`. `notes` are passed on to the result."""
        _require_no_source_extensions(locks)
        locks_by_name = dict(zip(generate_lock_names(locks), locks, strict=True))
        directory = self._path.resolve().parent
        is_windows = self._kind is _ScriptKind.POWERSHELL
        if self._kind is _ScriptKind.DOCKERFILE:
            text = dockerfile.render_dockerfile(locks[0], directory)
        else:
            pip_wheels = _find_pip_wheels(locks, options, repository)
            data = payload.build_payload_data(locks_by_name, directory, pip_wheels)
            program = payload.render_program(data)
            text = shells.render_script(locks_by_name, program, windows=is_windows)
        systems = {lock.machine_requirements.platform.partition("-")[0] for lock in locks}
        if is_windows and "windows" not in systems:
            note = "none of the locks is for Windows; --platform windows-x86_64 makes one"
            notes = [*notes, note]
        is_executable = self._kind is _ScriptKind.POSIX_SHELL
        write_files_atomically({self._path: text}, executable=is_executable)
        return Script(
            path=self._path,
            locks={name: lock.machines for name, lock in locks_by_name.items()},
            needs={
                name: describe_hardware_requirements(lock) for name, lock in locks_by_name.items()
            },
            notes=list(dict.fromkeys(notes)),
        )


def _detect_script_kind(path: Path) -> _ScriptKind:
    if path.suffix.lower() == ".sh":
        return _ScriptKind.POSIX_SHELL
    if path.suffix.lower() == ".ps1":
        return _ScriptKind.POWERSHELL
    if {"dockerfile", "containerfile"} & set(path.name.lower().split(".")):
        return _ScriptKind.DOCKERFILE
    raise InputError(f"{path} names no kind of script", "name it *.sh, *.ps1 or Dockerfile")


def _require_replaceable(path: Path) -> None:
    """Raise an `InputError` if `path` has content that accelpick did not generate."""
    text = read_text(path) if path.is_file() else ""
    # A marker further down belongs to a fragment that was pasted into the user's own file.
    is_generated = any(line.startswith(shells.SCRIPT_MARKER) for line in text.splitlines()[:2])
    if text.strip() and not is_generated:
        message = f"{path} was not written by accelpick, and would be overwritten"
        raise InputError(message, "move it, or name another file")


def _merge_container_machines(machines: Sequence[Machine], wheel_index: WheelIndex) -> Machine:
    return merge_machines(
        [dockerfile.to_container_machine(machine, wheel_index) for machine in machines],
        wheel_index=wheel_index,
    )


def _require_no_source_extensions(locks: Sequence[Lock]) -> None:
    if names := [name for lock in locks for name in lock.source_extensions]:
        message = f"a script cannot compile {names[0]} against torch, and no wheel of it fits"
        raise Refusal(message, "write a lock, and install it with `accelpick sync`", "unavailable")


def _find_pip_wheels(
    locks: Sequence[Lock], options: Options, repository: Repository
) -> dict[str, DistributionFile | None]:
    """Return a wheel of pip for each version of Python for which the script creates a venv."""
    machine_by_python = {
        lock.machine_requirements.python: lock.machines[0]
        for lock in locks
        if not lock.conda_records
    }
    return {
        python: _find_pip_wheel(machine, options, repository)
        for python, machine in machine_by_python.items()
    }


def _find_pip_wheel(
    machine: Machine, options: Options, repository: Repository
) -> DistributionFile | None:
    """Return a downloadable wheel of pip, or None. Only a Python without ensurepip needs it."""
    try:
        inputs = create_build_environment_inputs(
            ["pip"], options, wheel_index=repository.wheel_index
        )
        result = resolve_input(
            ResolverInput(inputs, machine, repository, wheel_index=repository.wheel_index)
        )
    except AccelpickError as error:
        if isinstance(error, NetworkError | InstallerError) and not options.offline:
            raise
        return None
    file = result.solution.candidates["pip"].file
    return file if file and file.tag and file.sha256 and file.url.startswith("http") else None
