"""List, check or build the wheel index."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

lazy from packaging.utils import canonicalize_name

from accelpick.cli import arguments, flags, output
from accelpick.cli.style import Table
from accelpick.errors import InputError, Refusal
from accelpick.progress import report_activity
from accelpick.wording import format_count
lazy from accelpick.api.index import build_index, check_index, use_wheel_index
lazy from accelpick.index_tools import overview
lazy from accelpick.index_tools.errors_page import render_errors_page
lazy from accelpick.machine.names import normalize_arch_name, normalize_os_name
lazy from accelpick.wheel_index.default import get_default_wheel_index
lazy from accelpick.wheel_index.files import IS_SOURCE_CHECKOUT
lazy from accelpick.wheel_index.model import WheelIndex

EXAMPLES = {
    "List the projects that accelpick has data for": "accelpick index list",
    "List the builds of one project": "accelpick index list torch --platform linux-aarch64",
    "Record a project in your own directory": (
        "accelpick index build cupy-cuda12x --wheel-index overlay/"
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    help_text = "show the wheel index, validate it, or renew its records"
    add("action", choices=("list", "check", "build"), help=help_text)
    add("projects", metavar="PROJECT", nargs="*", help="default: all of them")
    add("--platform", metavar="OS-ARCH", help="list the builds for it (default: linux-x86_64)")
    add(
        "--format",
        metavar="NAME",
        choices=("text", "markdown", "errors"),
        help="text, markdown (the GPUs of each release) or errors (what doctor knows)",
    )
    add_source_argument = flags.add_source_arguments(parser)
    add_source_argument("--exclude-newer", metavar="DATE", help="record nothing after it")


def run(args: Namespace) -> int:
    if args.action == "build":
        return _run_build_action(args)
    if args.action == "list":
        return _run_list_action(args)
    return _run_check_action(args)


def _run_check_action(args: Namespace) -> int:
    if args.projects:
        raise InputError("check takes no project", "it checks them all")
    if errors := check_index(args.wheel_index):
        raise Refusal("\n".join(["the wheel index is not valid", *errors]), cause="bad-input")
    if args.json:
        output.print_json({"schema": 1, "valid": True})
    else:
        output.print_lines(["The wheel index is valid."])
    return 0


def _run_build_action(args: Namespace) -> int:
    if not (args.wheel_index or IS_SOURCE_CHECKOUT):
        hint = "name one with --wheel-index DIR, and give the other commands the same"
        raise InputError("the bundled index is not written to: build needs a directory", hint)
    directory = args.wheel_index or get_default_wheel_index().bundled_directory
    with report_activity("Recording releases"):
        changed = build_index(directory, args.projects, arguments.build_options(args))
    if args.json:
        output.print_json({"schema": 1, "folder": str(directory), "changed": changed})
    elif changed:
        output.print_lines([f"Changed: {', '.join(changed)}"])
    else:
        output.print_lines(["No release has changed."])
    return 0


def _run_list_action(args: Namespace) -> int:
    use_wheel_index(args.wheel_index)
    wheel_index = get_default_wheel_index()
    names = [canonicalize_name(name) for name in args.projects]
    if unknown := [name for name in names if name not in wheel_index.projects]:
        raise InputError(
            f"{unknown[0]} is not in the wheel index", "`accelpick index list` shows what is"
        )
    if args.format == "markdown":
        print(overview.render_gpu_support_page(names, wheel_index), end="")
    elif args.format == "errors":
        print(render_errors_page(wheel_index), end="")
    elif names:
        _print_builds(names, args, wheel_index)
    else:
        _print_projects(args, wheel_index)
    return 0


def _print_projects(args: Namespace, wheel_index: WheelIndex) -> None:
    rows = overview.summarize_projects(wheel_index)
    if args.json:
        output.print_json({"schema": 1, "projects": rows})
    else:
        output.print_lines([Table(map(_format_project_row, rows))])


def _print_builds(names: Sequence[str], args: Namespace, wheel_index: WheelIndex) -> None:
    system, _, arch = (args.platform or "linux-x86_64").partition("-")
    system = normalize_os_name(system, wheel_index=wheel_index)
    arch = normalize_arch_name(arch, wheel_index=wheel_index)
    platform = f"{system}-{arch}"
    rows = [row for name in names for row in overview.summarize_builds(name, platform, wheel_index)]
    if args.json:
        output.print_json({"schema": 1, "builds": rows})
    else:
        output.print_lines([Table(map(_format_build_row, rows))])


def _format_project_row(row: Mapping[str, Any]) -> list[str]:
    if not row["releases"]:
        return [row["name"], row["role"], "", "", ", ".join(row["flavours"])]
    release_count = format_count(row["releases"], "release")
    return [row["name"], row["role"], row["newest"], release_count, f"as of {row['as_of']}"]


def _format_targets(row: Mapping[str, Any]) -> str:
    targets = list(row["sass"])
    targets += [f"{target}+PTX" for target in row["ptx"]]
    targets += [f"gfx{target}" for target in row["gfx"]]
    if row["lowest"]:
        targets.append(f"from {row['lowest']}")
    if row["highest"]:
        targets.append(f"to {row['highest']}")
    return " ".join(targets)


def _format_build_row(row: Mapping[str, Any]) -> list[str]:
    if row["compiled"]:
        origin = "sdist"
    elif row["index"]:
        origin = "vendor"
    else:
        origin = "PyPI"
    evidence = row["evidence"] if row["read"] else "read before use"
    if not row["confirmed"]:
        evidence += ", unconfirmed"
    variant = row["variant"] or ""
    return [row["name"], row["version"], variant, origin, evidence, _format_targets(row)]
