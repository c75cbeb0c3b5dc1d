"""The fix for a library that the operating system or conda provides. `--fix` never runs it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding
from accelpick.environment.conda_environment import read_installed_records
from accelpick.installation.system_packages import (
    SystemRequirement,
    list_install_arguments,
    list_package_managers,
    list_system_requirements,
)
from accelpick.output.shell import format_command_line
from accelpick.prefixes import find_conda_prefix
lazy from accelpick.conda.commands import get_conda_command_name


@dataclass(frozen=True)
class SystemFix:
    """The `commands`, of which one is to be run, and the `advice` that goes with them."""

    commands: Sequence[str] = ()
    advice: Sequence[str] = ()


def find_missing_library_fix(context: DiagnosticContext, filenames: Sequence[str]) -> SystemFix:
    """Return the fix for the absent libraries `filenames`, none of which is in a wheel."""
    filenames = [_get_probable_dependency(context, name) for name in filenames]
    requirements = list_system_requirements(filenames, context.wheel_index)
    advice = [item.library["advice"] for item in requirements if "advice" in item.library]
    known_names = {name for requirement in requirements for name in requirement.filenames}
    if unknown_names := [name for name in filenames if name not in known_names]:
        advice.append(_describe_library_search(context, unknown_names[0]))
    conda_names = [requirement.get_conda_package() for requirement in requirements]
    if requirements and all(conda_names) and _is_conda_environment(context):
        commands = [_format_conda_command(context, list(filter(None, conda_names)))]
    else:
        commands = _list_manager_commands(context, requirements)
    if len(commands) > 1:
        advice.insert(0, "run the command for the machine's distribution")
    return SystemFix(commands, list(dict.fromkeys(advice)))


def _get_probable_dependency(context: DiagnosticContext, filename: str) -> str:
    """Return `filename`, or the system library without which that is known not to load."""
    for library in context.wheel_index.libraries["library"]:
        if filename in library.get("dependants", ()):
            return library["files"][0]
    return filename


def find_outdated_library_fix(context: DiagnosticContext, finding: Finding) -> SystemFix | None:
    """Return the upgrade of the library that `finding` is about, if a package manager has one.

    A Linux distribution has none, since its release determines the version.
    """
    is_windows = context.machine.os == "windows"
    libraries = [
        library
        for library in context.wheel_index.libraries["library"]
        if library.get("outdated") == finding.cause
        and library["files"][0].endswith(".dll") == is_windows
    ]
    if not libraries or finding.fix:
        return None
    library = libraries[0]
    if not _is_conda_environment(context):
        return find_missing_library_fix(context, library["files"][:1]) if is_windows else None
    name = library["conda"][0]
    record = read_installed_records(_find_conda_prefix(context)).get(name)
    specification = f"{name}>{record.version}" if record else name
    return SystemFix([_format_conda_command(context, [specification])])


def _find_conda_prefix(context: DiagnosticContext) -> Path | None:
    """Return the prefix in which the Python finds libraries, also from a venv made from it."""
    if not context.interpreter:
        return None
    return find_conda_prefix(os.path.realpath(context.interpreter.executable))


def _is_conda_environment(context: DiagnosticContext) -> bool:
    if context.interpreter:
        return bool(_find_conda_prefix(context))
    return any(package.is_conda_package for package in context.packages.values())


def _format_conda_command(context: DiagnosticContext, specifications: Sequence[str]) -> str:
    arguments = ["conda", "install"]
    if prefix := _find_conda_prefix(context):
        arguments = [get_conda_command_name(), "install", "-p", str(prefix)]
    arguments += ["-c", context.wheel_index.libraries["conda_channel"]]
    versioned_names = {text.partition("=")[0] for text in specifications if "=" in text}
    arguments += [text for text in dict.fromkeys(specifications) if text not in versioned_names]
    return format_command_line(arguments, {}, windows=context.machine.os == "windows")


def _list_managers(context: DiagnosticContext) -> list[str]:
    # An environment's libraries are this host's, even if the GPU is a described one.
    is_host = bool(context.interpreter)
    return list_package_managers(context.machine, context.wheel_index, is_host=is_host)


def _list_manager_commands(
    context: DiagnosticContext, requirements: Sequence[SystemRequirement]
) -> list[str]:
    machine, wheel_index = context.machine, context.wheel_index
    needs_sudo = machine.os == "linux" and not (context.interpreter and os.geteuid() == 0)
    commands = []
    for manager in _list_managers(context):
        if arguments := list_install_arguments(requirements, manager, machine, wheel_index):
            if needs_sudo:
                arguments.insert(0, "sudo")
            commands.append(format_command_line(arguments, {}, windows=machine.os == "windows"))
    return commands


def _describe_library_search(context: DiagnosticContext, filename: str) -> str:
    """Return how to find the package that has `filename`, which libraries.toml lacks."""
    managers = context.wheel_index.libraries["managers"]
    commands = [
        format_command_line([*managers[name]["search"].split(), filename], {}, windows=False)
        for name in _list_managers(context)
        if "search" in managers[name]
    ]
    text = f"accelpick knows no package that has {filename}"
    if not commands:
        return f"{text}; see the requirements of the package that loads it"
    return f"{text}; {' or '.join(f'`{command}`' for command in commands)} looks for one"
