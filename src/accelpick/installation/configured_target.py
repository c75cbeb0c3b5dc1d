"""The settings of pip and uv that select an environment, or allow it to be changed."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from accelpick.config.installer_config import load_installer_config
from accelpick.config.options import Options, Sources
from accelpick.environment.target import Target, TargetEnvironment, locate_environment
from accelpick.errors import InputError
from accelpick.prefixes import get_python_path
from accelpick.wheel_index.model import WheelIndex

# A request for any interpreter of one version, such as "3.12" or "cpython@3.12.4".
_VERSION_REQUEST = r"(?:c?python)?[@-]?(\d[\d.]*)(t?)(?:-.*)?"


def _locate_executable(python: str) -> Path:
    """Return the interpreter that `python` names as a path, an environment or a command."""
    path = Path(shutil.which(python) or os.path.expanduser(python)).absolute()
    return get_python_path(path) if path.is_dir() else path


def _parse_version_request(python: str) -> SpecifierSet | None:
    """Return the versions that `python` allows, or None if it names one interpreter."""
    if python in ("any", "default", "cpython"):
        return SpecifierSet()
    match = re.fullmatch(_VERSION_REQUEST, python)
    try:
        return SpecifierSet(f"=={match[1]}.*" if match else re.sub(r"^c?python(?=\W)", "", python))
    except InvalidSpecifier:
        return None


def _is_requested_python(python: str, environment: TargetEnvironment) -> bool:
    if (versions := _parse_version_request(python)) is not None:
        return environment.interpreter.python_info["version"] in versions
    executable = Path(environment.python_executable)
    return _locate_executable(python).parent.resolve() == executable.parent.resolve()


def _select_system_target(sources: Sources, environment: TargetEnvironment) -> Target:
    """Return the first Python on PATH if the setting `python` allows it, or else that version."""
    python, target = sources.install.python, Target(system=True)
    if not python:
        return target
    wheel_index = environment.interpreter.wheel_index
    if _is_requested_python(python, locate_environment(target, wheel_index=wheel_index)):
        return target
    if match := re.fullmatch(_VERSION_REQUEST, python):
        return Target(python=match[1] + match[2])
    origin = sources.describe_setting("python")
    raise InputError(f"{origin} excludes the first Python on PATH", "name one with --python PYTHON")


def _select_target(sources: Sources, environment: TargetEnvironment) -> Target | None:
    """Return the target of the settings, or None if it is the active `environment`."""
    python, system = sources.install.python, sources.install.system
    if environment.unavailable_error:
        if python and _parse_version_request(python) is None:
            return Target(python=str(_locate_executable(python)))
        return _select_system_target(sources, environment) if system else None
    is_active = not python or _is_requested_python(python, environment)
    if is_active and not (system and environment.interpreter.python_info["is_venv"]):
        return None
    origin = sources.describe_setting("system" if is_active else "python")
    raise InputError(
        f"{origin} selects another environment than the active one, {environment.prefix}",
        "name the environment with --venv DIR, --python PYTHON or --system",
    )


def select_install_target(
    target: Target | None, options: Options, wheel_index: WheelIndex
) -> Target | None:
    """Return `target`, or the one in the installer's settings if `target` names no environment."""
    target = target or Target()
    sources = load_installer_config(options.requested_installer, None).merged_sources
    policy = sources.install
    is_named = any((target.python, target.venv, target.system, target.prefix, target.name))
    if (policy.python or policy.system) and not is_named:
        environment = locate_environment(target, wheel_index=wheel_index)
        target = _select_target(sources, environment) or target
    if policy.break_system_packages:
        return replace(target, break_system_packages=True)
    return target
