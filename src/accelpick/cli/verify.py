"""Run a real kernel of each installed accelerator package, or else import it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from accelpick.cli import arguments, flags, output, plan_text
lazy from accelpick.api.verify import verify

EXAMPLES = {
    "Check the active environment": "accelpick verify",
    "Check another environment, in which CPU builds are intended": (
        "accelpick verify --venv .venv --backend cpu"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_backend_argument(parser)
    flags.add_machine_arguments(parser)


def run(args: Namespace) -> int:
    checks = verify(
        arguments.build_machine_descriptions(args), arguments.build_target(args), args.backend or ()
    )
    if args.json:
        output.print_json({"schema": 1} | output.serialize_checks(checks))
    elif checks:
        output.print_lines(map(plan_text.format_check, checks))
    else:
        output.log_lines(["No accelerator package is installed."])
    has_failure = any(check.status == "failed" for check in checks)
    return 1 if has_failure else 0
