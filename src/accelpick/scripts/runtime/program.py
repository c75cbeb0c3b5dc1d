"""The entry point of a script: probe, select a lock, install it, and run its kernel checks.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelpick.errors import AccelpickError, InputError
from accelpick.guards import should_preserve_gpu_build
from accelpick.prefixes import is_missing_or_empty
from accelpick.redaction import VARIABLE_PATTERN, open_redaction_scope, record_referenced_variables
from accelpick.scripts.runtime.console import list_machine_notes, print_message, summarize_machine
from accelpick.scripts.runtime.interpreter_selection import Selection, select_interpreter_and_lock
from accelpick.scripts.runtime.lock_install import LockInstaller
from accelpick.scripts.runtime.login_node import require_pip_gpu_build_preserved
from accelpick.scripts.runtime.model import ScriptData
from accelpick.scripts.runtime.pip_install import STAMP_FILENAME
from accelpick.scripts.runtime.verification import run_checks
from accelpick.streams import configure_standard_streams
from accelpick.transactions.transaction import recover_environment


@open_redaction_scope()
def main(literals: Mapping[str, Any], temporary_directory: str, script: str, *argv: str) -> int:
    """Run the script at the path `script`, whose data is `literals`, and return its exit status."""
    configure_standard_streams()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    data = ScriptData.from_data(literals)
    parser = _build_parser(os.path.basename(script), [lock.name for lock in data.locks])
    # A script that is piped to a shell has no path.
    script_directory = Path(script).resolve().parent if os.path.isfile(script) else Path.cwd()
    try:
        try:
            args = parser.parse_args(argv)
            status = _run_bootstrap(args, data, script_directory, Path(temporary_directory))
            sys.stdout.flush()
            return status
        except OSError as error:
            # If writing to stdout failed, Python would fail again at exit, with a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            raise InputError(str(error)) from None
    except AccelpickError as error:
        print_message(error.format_report())
        return error.status


def _build_parser(program_name: str, lock_names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=program_name,
        description="Install the lock that fits this machine into an environment.",
    )
    parser.add_argument(
        "--venv",
        "-p",
        "--prefix",
        metavar="DIR",
        type=Path,
        default=Path(".venv"),
        help="default: .venv",
    )
    parser.add_argument("--python", metavar="EXE", help="the Python to create it from")
    parser.add_argument(
        "--lock", choices=lock_names, metavar="NAME", help=f"take this one: {', '.join(lock_names)}"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say which lock fits")
    parser.add_argument("--no-verify", action="store_true", help="skip the kernel checks")
    return parser


def _run_bootstrap(
    args: argparse.Namespace, data: ScriptData, script_directory: Path, temporary_directory: Path
) -> int:
    prefix = args.venv.expanduser().absolute()
    if not args.dry_run:
        recover_environment(prefix)
    if not is_missing_or_empty(prefix):
        _require_environment(prefix, is_conda=data.locks[0].is_conda)
    selection = select_interpreter_and_lock(data, prefix, args.python, args.lock)
    _print_selection(selection)
    lock = selection.lock
    preserve_gpu_build = should_preserve_gpu_build(
        has_visible_gpu=bool(selection.machine.get("gpus")),
        is_forced=bool(args.lock),
        serves_gpu_nodes=lock.is_only_gpu_lock,
    )
    if preserve_gpu_build and lock.uses_pip:
        require_pip_gpu_build_preserved(lock, prefix, data.gpu_build_patterns)
    if args.dry_run:
        return 0

    lock_text = " ".join([*(step.requirements for step in lock.pip_steps), *lock.conda_lines])
    record_referenced_variables(VARIABLE_PATTERN.findall(lock_text))
    LockInstaller(
        selection,
        data.guard_rules,
        prefix,
        script_directory,
        temporary_directory,
        preserve_gpu_build,
    ).install_lock()
    for name, value in selection.run_env.items():
        print_message(f"note: set {name}={value} whenever these packages run")
    return 0 if args.no_verify or run_checks(selection, prefix, data.load_failure_patterns) else 1


def _require_environment(prefix: Path, *, is_conda: bool) -> None:
    """Raise InputError unless `prefix` is an environment of the kind that the script installs."""
    marker_names = ["conda-meta"] if is_conda else ["pyvenv.cfg", STAMP_FILENAME]
    if not any((prefix / name).exists() for name in marker_names):
        kind = "conda" if is_conda else "virtual"
        raise InputError(f"{prefix} exists, and is not a {kind} environment", "name another --venv")


def _print_selection(selection: Selection) -> None:
    summary = f"{summarize_machine(selection.machine)}\nlock: {selection.lock.name}"
    print(summary.encode("ascii", "backslashreplace").decode(), flush=True)
    for note in list_machine_notes(selection.machine):
        print_message(f"note: {note}")
