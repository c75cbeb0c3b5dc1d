"""Reading what `doctor` examines: a machine, an environment or a package list, and a log."""

from __future__ import annotations

import gzip
import io
import os
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, cast

from accelpick.doctor.import_paths import ImportPathInterpreter
from accelpick.doctor.log_scanner import SignatureMatch, scan_log
from accelpick.doctor.package_list_parser import PackageListEntry, parse_package_list
from accelpick.environment.target import Target, TargetEnvironment
from accelpick.errors import InputError
from accelpick.installation.context import get_single_machine_and_target
from accelpick.machine import input_reader
from accelpick.machine.arguments import (
    MachineArgument,
    is_default_machine,
    normalize_machine_argument,
)
from accelpick.machine.describe import Description, is_old_python
from accelpick.machine.model import Machine
from accelpick.machine.parsers.scanner import scan_tool_output
from accelpick.wheel_index.model import WheelIndex


@dataclass(frozen=True, eq=False)
class DiagnosticInputs:
    """The `machine` to examine, and at most one of an `interpreter` and a list of `packages`."""

    machine: Machine
    description: Description  # As the caller gave it.
    interpreter: ImportPathInterpreter | None
    packages: dict[str, PackageListEntry] | None
    uses_stdin: bool
    notes: Sequence[str]
    environment: TargetEnvironment  # Its installer settings apply to a list too.


def load_diagnostic_inputs(
    argument: MachineArgument,
    target: Target,
    package_file: str | None,
    *,
    has_log: bool,
    wheel_index: WheelIndex,
) -> DiagnosticInputs:
    """Read the packages from `package_file` or the machine's file, or else locate `target`."""
    item, *other_items = normalize_machine_argument(argument)
    if other_items:
        raise InputError("doctor examines one machine", "put the pastes of one machine in one file")
    description = item if isinstance(item, Description) else Description()
    full_description, packages = _load_package_list(description, package_file, wheel_index)
    full_description = replace(full_description, allows_old_python=True)
    machine, environment = get_single_machine_and_target(
        item if isinstance(item, Machine) else full_description, target, wheel_index=wheel_index
    )
    _require_existing_target(environment, target)
    notes = []
    if is_old_python(machine.python):
        notes.append(f"`install` needs Python 3.8 or later, and this is Python {machine.python}")
    interpreter = None
    if packages is None:
        interpreter = _find_interpreter(environment, machine, has_log=has_log)
        if not interpreter:
            notes.append(
                "no packages were examined; name them with --installed, or a Python with --python"
            )
    else:
        if machine.origins.get("cuda_toolkit") == "nvcc" and description.gpus:
            # The toolkit was detected on this host, and the list is from another machine.
            machine = replace(machine, cuda_toolkit=None)
        if is_default_machine(argument) and not full_description.file:
            notes.append(
                "the list is checked for this machine; name another with --machine or --gpu"
            )
    uses_stdin = "-" in (full_description.file, package_file)
    return DiagnosticInputs(
        machine, description, interpreter, packages, uses_stdin, notes, environment
    )


def _load_package_list(
    description: Description, package_file: str | None, wheel_index: WheelIndex
) -> tuple[Description, dict[str, PackageListEntry] | None]:
    """Return the description of the machine, and the listed packages or None.

    A framework's bug report has both, and may be given as either `package_file` or the machine.
    """
    if package_file:
        text = input_reader.read_input_text(
            package_file, "the list of packages", wheel_index=wheel_index
        )
        packages = parse_package_list(text, wheel_index=wheel_index)
        if "\0" in text or (not packages and text.strip()):
            hint = "give the output of `pip freeze`, `pip list`, `conda list` or collect_env"
            raise InputError(f"{package_file} lists no package", hint)
        if not (description.file or description.values) and "python" in scan_tool_output(
            text, wheel_index=wheel_index
        ):
            description = replace(description, file=package_file)
        return description, packages
    if description.file and not input_reader.is_instance_type(description.file):
        text = input_reader.read_input_text(description.file, wheel_index=wheel_index)
        packages = parse_package_list(text, allow_bare_names=False, wheel_index=wheel_index)
        if any(map(wheel_index.get_project_role, packages)):
            return description, packages
    return description, None


def _require_existing_target(environment: TargetEnvironment, target: Target) -> None:
    """Raise an `InputError` if `target` names an environment that does not exist."""
    if environment.new_venv_directory:
        raise InputError(f"there is no environment at {environment.new_venv_directory}")
    if environment.unavailable_error and (target.prefix or target.name):
        raise environment.unavailable_error


def _find_interpreter(
    environment: TargetEnvironment, machine: Machine, *, has_log: bool
) -> ImportPathInterpreter | None:
    """Return the interpreter of `environment`, unless it is absent or for another platform."""
    if environment.unavailable_error:
        if has_log:
            return None
        hint = "name a Python with --python or --system, or give --installed"
        raise InputError(environment.unavailable_error.message, hint)
    if machine.platform != environment.interpreter.machine.platform:
        return None
    return ImportPathInterpreter(environment.interpreter)


def scan_log_file(
    path: str, *, is_stdin_shared: bool, wheel_index: WheelIndex
) -> list[SignatureMatch]:
    """Return the signatures in the log at `path`, which may be gzipped, or "-" for standard input.

    With `is_stdin_shared`, another input has consumed standard input, so its saved text is used.
    """
    try:
        if path == "-" and is_stdin_shared:
            text = input_reader.read_input_text(path, wheel_index=wheel_index)
            return scan_log(io.BytesIO(text.encode()), wheel_index=wheel_index)
        if path == "-":
            return scan_log(sys.stdin.buffer, wheel_index=wheel_index)
        open_file = gzip.open if path.endswith(".gz") else open
        with open_file(os.path.expanduser(path), "rb") as file:
            return scan_log(cast("IO[bytes]", file), wheel_index=wheel_index)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the log {path}: {reason}") from None
