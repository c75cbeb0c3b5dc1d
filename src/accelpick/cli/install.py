"""Resolve, show the plan, install, and run a kernel to prove it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from accelpick.cli import arguments, flags, install_output
lazy from accelpick.api.install import install, resolve

EXAMPLES = {
    "Install into the active environment, and run a kernel": "accelpick install torch jax",
    "Create a virtual environment for a requirements file": (
        "accelpick install -r requirements.txt --venv .venv"
    ),
    "On a login node, install for the GPU of the compute nodes": (
        "accelpick install torch --gpu a100 --driver 580.95"
    ),
    "Upgrade everything, as far as it runs on this machine": "accelpick install -U",
    "Show the plan, and change nothing": "accelpick install vllm --dry-run",
}


def add_arguments(parser: ArgumentParser) -> None:
    install_output.add_arguments(parser)
    help_text = "upgrade the named packages, or without names the whole environment"
    parser.add_argument("-U", "--upgrade", action="store_true", help=help_text)
    help_text = "install it again, even if it is there"
    parser.add_argument("--reinstall", metavar="NAME", action="append", help=help_text)
    flags.add_request_arguments(parser)


def run(args: Namespace) -> int:
    machines = arguments.build_machine_descriptions(args)
    options = arguments.build_options(args)
    target = arguments.build_target(args)
    if args.dry_run:
        plan = resolve(args.requirements, machines, options, target)
        return install_output.print_plan(plan, args)
    progress = install_output.PlanReporter(args)
    outcome = install(
        args.requirements, machines, options, target, check=not args.no_verify, progress=progress
    )
    return install_output.print_outcome(outcome, args)
