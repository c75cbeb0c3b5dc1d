"""The arguments that the current project supplies to a command that names no requirement."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from accelpick.config.installer_config import load_installer_config
from accelpick.config.options import Options
from accelpick.config.requirements_file import is_environment_file, read_text
from accelpick.environment.target import Target, get_active_conda_prefix
from accelpick.machine.arguments import (
    MachineArgument,
    has_explicit_hardware,
    normalize_machine_argument,
)
from accelpick.machine.describe import Description
from accelpick.prefixes import get_python_path
from accelpick.remedies.request import CommandRequest
lazy from accelpick.config.project_discovery import REQUIREMENTS_FILENAMES, Project, find_project
lazy from accelpick.config.pyproject import Pyproject, Selection, list_allowed_minor_versions
lazy from accelpick.config.uv_workspace import list_workspace_members

logger = logging.getLogger(__name__)


def has_named_inputs(request: CommandRequest) -> bool:
    options = request.options
    files = options.requirement_files
    return bool(request.requirements or files or options.editables or options.groups)


def apply_project_defaults(
    request: CommandRequest, *, has_recorded_inputs: bool = False
) -> CommandRequest:
    """Return `request` for the current project, if there is one and `request` names no input.

    For `install`, that includes the project itself, and its environment is created if needed.
    With `has_recorded_inputs`, a lock supplies the inputs, and only the environment is selected.
    """
    project = None if has_named_inputs(request) else find_project()
    files = _list_dependency_files(project) if project else []
    if not (project and files):
        return request
    is_install = request.command == "install"
    if not has_recorded_inputs:
        request = replace(
            request, options=_add_files(request.options, files, is_install=is_install)
        )
        _log_inputs(request.options)
    # The machines of a lock keep their Python, unless the request replaces them.
    keeps_machines = has_recorded_inputs and not has_explicit_hardware(request.machine)
    if keeps_machines or is_environment_file(files[0].name):
        return request
    return _apply_project_environment(request, project, is_created=is_install)


def find_project_venv(request: CommandRequest) -> Path | None:
    """Return the venv that `install` would use for the current project. It may not exist."""
    project = find_project()
    if project and _is_default_target(request.target, request.options):
        return _get_venv_path(project) if _list_dependency_files(project) else None
    return None


def _get_venv_path(project: Project) -> Path:
    return project.root_directory / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def _apply_project_environment(
    request: CommandRequest, project: Project, *, is_created: bool
) -> CommandRequest:
    """Return `request` with the venv of `project`, or else its Python, unless it has a target."""
    if not _is_default_target(request.target, request.options):
        return request
    venv = _get_venv_path(project)
    has_venv = get_python_path(venv).exists()
    if has_venv or is_created:
        target = replace(request.target or Target(), venv=os.path.relpath(venv))
        request = replace(request, target=target)
    if has_venv:
        return request
    version = _read_python_version_file(project)
    if not (version or is_created):  # A new venv gets an interpreter that the resolver selects.
        version = _select_allowed_python(project)
    if version:
        return replace(request, machine=_set_default_python(request.machine, version))
    return request


def _list_dependency_files(project: Project) -> list[Path]:
    """Return the files that declare the dependencies of `project`."""
    directory, pyproject_path = project.directory, project.pyproject_path
    pyproject = Pyproject(pyproject_path) if pyproject_path.is_file() else None
    if pyproject and not pyproject.name and (members := list_workspace_members(pyproject_path)):
        return members
    other_paths = [directory / name for name in REQUIREMENTS_FILENAMES]
    other_paths = [path for path in other_paths if path.is_file()]
    if pyproject and pyproject.declares_dependencies:
        return [pyproject_path]
    if (directory / "setup.py").is_file() and not pyproject:
        return [directory / "setup.py"]
    if other_paths:
        return other_paths[:1]
    if pyproject and (pyproject.name or pyproject.list_groups()):
        return [pyproject_path]
    return []


def _add_files(options: Options, files: Sequence[Path], *, is_install: bool) -> Options:
    """Return `options` with `files`, and with what `uv sync` installs besides dependencies."""
    groups, editables = [], []
    for path in files:
        if path.name in REQUIREMENTS_FILENAMES:
            continue
        project = Pyproject(path)
        prefix = "" if path == files[0] else f"{os.path.relpath(path)}:"
        groups += [prefix + name for name in _list_compatible_groups(project, options.extras)]
        if is_install and project.is_package:
            editables.append(os.path.relpath(path.parent) + os.sep)
    paths = [os.path.relpath(path) for path in files]
    return replace(options, requirement_files=paths, groups=groups, editables=editables)


def _list_compatible_groups(project: Pyproject, extras: Sequence[str]) -> list[str]:
    """Return the default groups of `project`, except those that conflict with one of `extras`."""
    excluded = [
        selection
        for conflict in project.list_conflicts()
        if any(Selection("extra", extra) in conflict for extra in extras)
        for selection in conflict
    ]
    names = project.list_default_groups()
    return [name for name in names if Selection("group", name) not in excluded]


def _log_inputs(options: Options) -> None:
    description = ", ".join(options.requirement_files)
    if options.groups:
        description += f", with --group {' --group '.join(options.groups)}"
    logger.info("Using %s", description)


def _is_default_target(target: Target | None, options: Options) -> bool:
    """Return True if no flag, active environment or setting selects an environment."""
    if (target or Target()) != Target() or options.installer == "conda":
        return False
    if os.environ.get("VIRTUAL_ENV") or get_active_conda_prefix():
        return False
    policy = load_installer_config(options.requested_installer, None).merged_sources.install
    return not (policy.python or policy.system)


def _read_python_version_file(project: Project) -> str | None:
    """Return the minor version in the .python-version file of `project`, if it has one."""
    paths = [path / ".python-version" for path in (project.directory, project.root_directory)]
    text = next((read_text(path) for path in paths if path.is_file()), "")
    match = re.search(r"(?m)^\s*(?:c?python[@-]?)?(3\.\d+)(?:\.\d+)?(t?)\b", text)
    return match[1] + match[2] if match else None


def _select_allowed_python(project: Project) -> str | None:
    """Return the newest Python that `project` allows, if it excludes accelpick's own."""
    if not project.pyproject_path.is_file():
        return None
    own_version = sys.version_info.minor
    versions = list_allowed_minor_versions(
        Pyproject(project.pyproject_path).requires_python, range(own_version + 1)
    )
    return f"3.{versions[-1]}" if versions and own_version not in versions else None


def _set_default_python(machine: MachineArgument, version: str) -> MachineArgument:
    return [
        replace(item, python_version=version)
        if isinstance(item, Description) and not (item.python_version or item.file)
        else item
        for item in normalize_machine_argument(machine)
    ]
