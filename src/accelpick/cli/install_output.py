"""The output of `install` and `sync`: the plan and the kernel checks."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext

from accelpick.cli import output, plan_text
lazy from accelpick import Outcome, Plan


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="stop at the plan")
    parser.add_argument("--no-verify", action="store_true", help="skip the kernel checks")


def _print_plan_text(plan: Plan, args: Namespace) -> None:
    if not args.json and (args.dry_run or not args.quiet):
        output.print_lines(plan_text.format_picks(plan, explain=getattr(args, "explain", False)))
        output.print_lines(plan_text.format_changes(plan, verbose=args.verbose))
        output.log_lines(output.format_notes(plan.notes))


def _summarize_selection(plan: Plan) -> object:
    return plan.machine, plan.picks, plan.remove, [(item.name, item.url) for item in plan.changes]


class PlanReporter:
    """Prints each revision of a plan before its downloads, whose progress is on the status line."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._previous_plan: Plan | None = None

    def __call__(self, plan: Plan) -> AbstractContextManager[None]:
        previous_plan, self._previous_plan = self._previous_plan, plan
        if not previous_plan or _summarize_selection(plan) != _summarize_selection(previous_plan):
            _print_plan_text(plan, self._args)
        elif not self._args.json:
            notes = [note for note in plan.notes if note not in previous_plan.notes]
            output.log_lines(output.format_notes(notes))
        return nullcontext()


def print_plan(plan: Plan, args: Namespace) -> int:
    """Print the result of --dry-run, and return the exit status."""
    _print_plan_text(plan, args)
    if args.json:
        output.print_json(plan.to_json())
    return 0


def print_outcome(outcome: Outcome, args: Namespace) -> int:
    """Print the result of an installation, and return the exit status."""
    if args.json:
        extra = {"python": outcome.python} | output.serialize_checks(outcome.checks)
        output.print_json(outcome.plan.to_json() | extra)
    else:
        output.print_lines(map(plan_text.format_check, outcome.checks))
    return 0 if outcome.ok else 1
