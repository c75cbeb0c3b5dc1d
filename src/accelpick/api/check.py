"""The `check` command: whether the packages that any tool has pinned run on some machines."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from accelpick.checking.formats.common import format_command
from accelpick.checking.formats.registry import list_project_locks
from accelpick.checking.inspector import SelectionInspector
from accelpick.checking.report import CheckReport, CheckResult, Fix
from accelpick.checking.runner import FileChecker
from accelpick.checking.selection import SelectionRequest
from accelpick.config.options import Options
from accelpick.environment.target import Target
from accelpick.errors import AccelpickError
from accelpick.installation.context import get_machines_and_target
from accelpick.machine.arguments import MachineArgument, normalize_machine_argument
from accelpick.machine.describe import Description
from accelpick.redaction import open_redaction_scope
from accelpick.wheel_index.default import get_default_wheel_index
lazy from accelpick.api.lock import lock
lazy from accelpick.doctor.repair_options import list_repair_flags
lazy from accelpick.lockfile.store import read_locks


@open_redaction_scope()
def check(
    files: Sequence[str | os.PathLike[str]] = (),
    machine: MachineArgument = None,
    options: Options | None = None,
    target: Target | None = None,
    *,
    environments: Sequence[str] = (),
    packages: Sequence[str] = (),
    fixes: bool = True,
) -> CheckReport:
    """Check `files`, or else the current project's lock, on each machine, and change nothing.

    The extras and groups of `options`, pixi's `environments` and the `packages` of a uv workspace
    select what is installed. With `fixes`, the nearest pins that work are resolved.
    """
    if isinstance(files, str):
        raise TypeError("files must be a sequence of paths, not one string")
    wheel_index = get_default_wheel_index()
    options = options or Options()
    paths = list(_iter_paths(files)) if files else list_project_locks()
    machines, environment = get_machines_and_target(machine, target, wheel_index=wheel_index)
    descriptions = normalize_machine_argument(machine)
    has_python_flag = any(isinstance(d, Description) and d.python_version for d in descriptions)
    request = SelectionRequest(options.extras, options.groups, environments, packages)
    options = replace(options, extras=(), groups=())
    with ExitStack() as exit_stack:
        checker = FileChecker(
            SelectionInspector(options, environment, exit_stack),
            machines,
            request,
            partial(_find_own_lock_fix, machine, options),
            is_python_fixed=has_python_flag or target not in (None, Target()),
            finds_fixes=fixes,
        )
        reports = list(map(checker.check_file, paths))
    return CheckReport(
        [result for report in reports for result in report.results],
        [fix for report in reports for fix in report.fixes],
        {title: item for report in reports for title, item in report.supports.items()},
    )


def _iter_paths(files: Sequence[str | os.PathLike[str]]) -> Iterator[Path]:
    """Yield `files`. A directory without locks of accelpick's stands for its project's lock."""
    for path in dict.fromkeys(map(Path, files)):
        is_project = path.is_dir() and not read_locks(path, wheel_index=get_default_wheel_index())
        yield from list_project_locks(path) if is_project else [path]


def _find_own_lock_fix(
    machine: MachineArgument, options: Options, path: Path, results: Sequence[CheckResult]
) -> Fix:
    """Return the command that locks `path` again for `machine`, if that has a solution."""
    fix = Fix(str(path), "", [result.machine_name for result in results], (), ())
    descriptions = [d for d in normalize_machine_argument(machine) if isinstance(d, Description)]
    if len(descriptions) != len(normalize_machine_argument(machine)) or any(
        description.file == "-" for description in descriptions
    ):
        return replace(fix, notes=["its machines cannot be named on a command line"])
    python = results[0].machine.python
    descriptions = [replace(item, python_version=python) for item in descriptions]
    if descriptions == [Description(python_version=python)]:
        # Without any hardware, `lock` would keep the machines that the lock has.
        descriptions = [replace(descriptions[0], platform=results[0].machine.platform)]
    is_shared = len(results) > 1 and not path.is_dir()
    try:
        lock([], path, descriptions, options, shared=is_shared, check=True)
    except AccelpickError as error:
        if error.cause != "stale-lock":
            return replace(fix, notes=[" ".join(error.message.splitlines())])
    arguments = ["accelpick", "lock", "-o", str(path), "--python-version", python]
    for description in descriptions:
        if description.file or description.name:
            arguments += ["--machine", description.file or description.name]
    if descriptions[0].platform:
        arguments += ["--platform", descriptions[0].platform]
    arguments += list_repair_flags(
        replace(descriptions[0], file=None), options, Target(), is_local=True
    )
    if is_shared:
        arguments.append("--shared")
    note = "this replaces the machines that the lock is for"
    return replace(fix, commands=[format_command(*arguments)], notes=[note])
