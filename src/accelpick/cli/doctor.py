"""Name what is wrong with an environment, a log or a bug report, and the fix."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from accelpick.cli import arguments, flags, output, plan_text
from accelpick.cli.style import Block
from accelpick.errors import InputError
from accelpick.progress import report_activity
from accelpick.version import __version__
lazy from accelpick import Diagnosis, Options, Outcome, Plan, Target
lazy from accelpick.api.doctor import diagnose, repair
lazy from accelpick.cli.diagnosis_text import format_diagnosis
lazy from accelpick.doctor.report import format_diagnosis_markdown

EXAMPLES = {
    "Examine the active environment": "accelpick doctor",
    "Explain the failure of a job": "accelpick doctor --log slurm-4211.out",
    "Repair an environment, after a confirmation": "accelpick doctor --venv .venv --fix",
}
# --fix needs the indexes anyway, so its search for a repair waits longer for them.
_FIX_TIMEOUT_SECONDS = 120.0


class _RepairDeclinedError(Exception):
    """The repair has nothing to change, or the user did not confirm it."""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--log", metavar="FILE", help="a traceback or a job's log; - is standard input")
    add(
        "--installed",
        metavar="FILE",
        help="someone's pip freeze, pip list, conda list or collect_env",
    )
    add(
        "--report", action="store_true", help="print Markdown for an issue, without names or tokens"
    )
    add("--fix", action="store_true", help="repair what packages can, and examine it again")
    add("-y", "--yes", action="store_true", help="do not ask before --fix")
    add("--no-verify", action="store_true", help="skip the kernel checks")
    parser.set_defaults(dry_run=False)
    flags.add_installer_argument(parser)
    flags.add_backend_argument(parser)
    flags.add_machine_arguments(parser)
    flags.add_release_arguments(flags.add_source_arguments(parser))


def _print_diagnosis(diagnosis: Diagnosis, args: Namespace) -> None:
    output.print_lines(format_diagnosis(diagnosis))
    if args.verbose:
        output.log_lines(f"{name}: {path}" for name, path in diagnosis.found.items())
    output.log_lines(output.format_notes(diagnosis.notes))


def _prompt_for_confirmation() -> bool:
    """Return True if the user confirms on stdin. Raise InputError at the end of the input."""
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    response = sys.stdin.readline() if sys.stdin else ""
    if not response:
        print(file=sys.stderr)
        raise InputError("no response was read, so nothing was changed", "--yes does not ask")
    return response.strip().lower() in ("y", "yes")


def _confirm_repair(
    diagnosis: Diagnosis, args: Namespace, plan: Plan
) -> AbstractContextManager[None]:
    """Show `plan` and have it confirmed, before its downloads start."""
    # The repair of a library that is installed, but not found, only writes a loader hook.
    writes_hook = any(finding.repair and finding.libraries for finding in diagnosis.findings)
    changes_packages = bool(plan.changes or plan.remove)
    if not (changes_packages or writes_hook):
        raise _RepairDeclinedError
    changes = plan_text.format_changes(plan, verbose=args.verbose)
    lines: list[Block] = [
        "",
        plan_text.format_pick_table(plan),
        *(changes if changes_packages else ["A loader hook to write."]),
        *output.format_notes(plan.notes),
    ]
    if not (args.yes and args.quiet):
        output.print_to_stderr(lines)
    if not args.yes and not _prompt_for_confirmation():
        raise _RepairDeclinedError
    return nullcontext()


def _try_repair(
    diagnosis: Diagnosis, options: Options, target: Target, args: Namespace
) -> Outcome | None:
    """Run --fix. Return None if nothing was changed."""
    if not diagnosis.repair:
        if not diagnosis.ok:
            output.log_lines(["No finding has a fix that --fix can run, so nothing was changed."])
        return None
    try:
        confirm = partial(_confirm_repair, diagnosis, args)
        return repair(diagnosis, options, target, progress=confirm)
    except _RepairDeclinedError:
        output.log_lines(["Nothing was changed."])
        return None


def _extend_index_timeout(options: Options) -> Options:
    return replace(options, sources=replace(options.sources, timeout=_FIX_TIMEOUT_SECONDS))


def _print_json(diagnosis: Diagnosis, outcome: Outcome | None, args: Namespace) -> None:
    document = diagnosis.to_json()
    if args.report:
        document["report"] = format_diagnosis_markdown(diagnosis, __version__)
    if args.fix:
        changes = outcome.plan.changes if outcome else []
        document["installed"] = [package.to_json() for package in changes]
    output.print_json(document)


def run(args: Namespace) -> int:
    reads_stdin = "-" in (args.log, args.installed, *(args.machine or ()))
    if args.fix and reads_stdin and not args.yes:
        raise InputError("--fix cannot ask while standard input is a file", "add --yes")
    machines = arguments.build_machine_descriptions(args)
    options = arguments.build_options(args)
    target = arguments.build_target(args)
    check = not args.no_verify
    examine = report_activity("Examining")(diagnose)
    diagnosis = examine(
        machines,
        _extend_index_timeout(options) if args.fix else options,
        target,
        log=args.log,
        installed=args.installed,
        check=check,
        revert_interrupted=args.fix,
    )
    if args.fix and not diagnosis.python:
        repair(diagnosis)  # This raises the error that only a local environment can be repaired.
    is_text_output = not (args.json or args.report)
    if is_text_output:
        _print_diagnosis(diagnosis, args)
    outcome = _try_repair(diagnosis, options, target, args) if args.fix else None
    if outcome:
        # The log is omitted, because it describes the environment before the repair.
        diagnosis = examine(machines, options, target, check=check)
        if is_text_output:
            output.print_lines([""])
            _print_diagnosis(diagnosis, args)
    if args.json:
        _print_json(diagnosis, outcome, args)
    elif args.report:
        print(format_diagnosis_markdown(diagnosis, __version__), end="")
    return 0 if diagnosis.ok else 1
