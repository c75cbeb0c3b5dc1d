"""A conda plan as commands for conda, mamba or micromamba."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from accelpick.config.options import Sources
from accelpick.environment.conda_environment import CondaPrefix
from accelpick.environment.conda_prefix import find_conda_program
from accelpick.output.commands import format_install_commands
from accelpick.output.shell import format_command_line
from accelpick.planning.plan import Plan
from accelpick.redaction import redact_for_command


def get_conda_command_name() -> str:
    """Return the conda program as a user would type it: its name if the shell can find that."""
    program = find_conda_program() or "conda"
    name = Path(program).stem
    # `conda` may be a shell function, which is not on PATH.
    return name if shutil.which(name) or name == "conda" else program


def _get_target_arguments(plan: Plan, prefix: CondaPrefix) -> list[str]:
    """Return the arguments that select `prefix`. The default name is that of the first pick."""
    if prefix.name:
        return ["--name", prefix.name]
    if prefix.path:
        return ["--prefix", str(prefix.path)]
    return ["--name", plan.picks[0].name if plan.picks else "python"]


def format_conda_commands(
    plan: Plan,
    prefix: CondaPrefix,
    sources: Sources,
    flags: Sequence[str],
    *,
    override_channels: bool,
) -> list[str]:
    """Return the commands that install `plan` into `prefix`.

    `flags` are for the conda program, and `sources` has what pip's own configuration lacks.
    """
    program = get_conda_command_name()
    target_arguments = _get_target_arguments(plan, prefix)
    # With --yes, `create` would replace an environment of that name without confirmation.
    subcommand = ["install", "--yes"] if prefix.exists else ["create"]
    command = [program, *subcommand, *target_arguments]
    if override_channels:
        command.append("--override-channels")
    for channel in plan.channels:
        command += ["--channel", channel]
    command += [*flags, *plan.requirements]
    env = {name: value for name, value in plan.env.items() if name.startswith("CONDA_")}
    lines = [format_command_line(command, env, windows=plan.machine.os == "windows")]
    if plan.pip:
        launcher = [program, "run", *target_arguments]
        lines += format_install_commands(
            plan.pip, "pip", sources, "python", launcher, redact_url=redact_for_command
        )
    return lines
