"""Install a lock, or the fitting one in a directory, and run a kernel to prove it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from accelpick.cli import arguments, flags, install_output
lazy from accelpick.api.sync import sync

EXAMPLES = {
    "Install a lock into a virtual environment": "accelpick sync pylock.toml --venv .venv",
    "Install the lock that suits this machine, and remove other packages": (
        "accelpick sync locks/ --exact"
    ),
    "Install from a directory of wheels, without a network": (
        "accelpick sync pylock.toml --no-index -f wheels/"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("lock", metavar="LOCK", help="a lock, or a directory of locks")
    parser.add_argument("--exact", action="store_true", help="remove all that is not in the lock")
    flags.add_selection_arguments(parser.add_argument)
    install_output.add_arguments(parser)
    flags.add_installer_argument(parser)
    flags.add_backend_argument(parser)
    flags.add_machine_arguments(parser)
    flags.add_pypi_only_argument(flags.add_source_arguments(parser))


def run(args: Namespace) -> int:
    outcome = sync(
        args.lock,
        arguments.build_machine_descriptions(args),
        arguments.build_options(args),
        arguments.build_target(args),
        exact=args.exact,
        dry_run=args.dry_run,
        check=not args.no_verify,
        progress=install_output.PlanReporter(args),
    )
    if args.dry_run:
        return install_output.print_plan(outcome.plan, args)
    return install_output.print_outcome(outcome, args)
