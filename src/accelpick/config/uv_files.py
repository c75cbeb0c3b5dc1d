"""Reading uv's settings: its variables, then the project's file, the user's and the system's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from accelpick.config import known_settings
from accelpick.config.setting_values import Setting, SettingValues
from accelpick.errors import InputError
from accelpick.input_files import read_toml, read_tool_table
from accelpick.strings import is_true
lazy from accelpick.config.uv_workspace import find_workspace_root

# The path of a file, and uv's settings in it.
type ConfigFile = tuple[Path, Mapping[str, Any]]

_PROJECT_KEYS = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")


def _find_project_directory() -> Path:
    """Return the root of the current workspace or project, or else the current directory."""
    start = Path(os.environ.get("UV_PROJECT") or ".").absolute()
    for directory in (start, *start.parents):
        pyproject = directory / "pyproject.toml"
        if pyproject.is_file():
            if root := find_workspace_root(pyproject):
                return root.parent
            return directory if "project" in read_toml(pyproject) else start
    return start


def _find_project_config() -> ConfigFile | None:
    """Return the uv.toml, or pyproject.toml with a [tool.uv] table, nearest to the project."""
    start = _find_project_directory()
    for directory in (start, *start.parents):
        uv_toml = directory / "uv.toml"
        if uv_toml.is_file():
            return uv_toml, read_toml(uv_toml)
        pyproject = directory / "pyproject.toml"
        if pyproject.is_file() and (table := read_tool_table(pyproject, "uv")) is not None:
            return pyproject, table
    return None


def _iter_config_files() -> Iterator[ConfigFile]:
    """Yield the files that uv reads, from highest to lowest priority."""
    if explicit_file := os.environ.get("UV_CONFIG_FILE"):
        yield Path(explicit_file), read_toml(Path(explicit_file))
        return
    if is_true(os.environ.get("UV_NO_CONFIG", "")):
        return
    if project_config := _find_project_config():
        yield project_config
    if os.name == "nt":
        user_directories = [os.environ.get("APPDATA", "")]
        system_directories = [os.environ.get("PROGRAMDATA", "")]
    else:
        user_directories = [os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
        system_directories = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    if is_true(os.environ.get("UV_NO_SYSTEM_CONFIG", "")):
        system_directories = []
    for directories in (user_directories, system_directories):
        files = (Path(directory, "uv", "uv.toml") for directory in directories)
        if file := next(filter(os.path.isfile, files), None):
            yield file, read_toml(file)


def _iter_variable_settings() -> Iterator[Setting]:
    table = {
        **known_settings.UV_SETTINGS,
        **known_settings.UV_PIP_SETTINGS,
        **known_settings.UV_VARIABLES,
    }
    for name in (*known_settings.UV_KEYS_BY_VARIABLE, *known_settings.UV_VARIABLES):
        if text := os.environ.get(name):
            key = known_settings.UV_KEYS_BY_VARIABLE.get(name, name)
            if key == name:
                yield Setting(key, text, f"uv's {name}", table[key])
            else:
                value = list(filter(None, text.split(","))) if key == "find-links" else text
                yield Setting(key, value, f"uv's {key} in {name}", table[key])


def _iter_table_settings(
    file: Path, table: object, known: known_settings.SettingTable, key_prefix: str = ""
) -> Iterator[Setting]:
    """Yield the settings in `table`, which is in `file`. uv also ignores keys that are unknown."""
    if not isinstance(table, dict):
        raise InputError(f"in {file}, uv's setting pip must be a table")
    for key, value in table.items():
        if key in known:
            yield Setting(key, value, f"uv's {key_prefix}{key} in {file}", known[key], file)


def _add_project_table(project: ConfigFile, files: list[ConfigFile]) -> list[ConfigFile]:
    """Return `project` before `files`, which lose the settings that belong to another project."""
    return [
        project,
        *(
            (file, {key: value for key, value in table.items() if key not in _PROJECT_KEYS})
            for file, table in files
            if file.resolve() != project[0].resolve()
        ),
    ]


def read_uv_settings(project: ConfigFile | None = None) -> SettingValues:
    """Return the settings that `uv pip` would use in the current directory.

    The `pip` table of any file takes precedence over the top level of every file. The
    table `project` precedes those of all files.
    """
    files = list(_iter_config_files())
    if project:
        files = _add_project_table(project, files)
    settings = list(_iter_variable_settings())
    for file, table in files:
        pip_table = table.get("pip", {})
        settings += _iter_table_settings(file, pip_table, known_settings.UV_PIP_SETTINGS, "pip.")
    for file, table in files:
        settings += _iter_table_settings(file, table, known_settings.UV_SETTINGS)
    return SettingValues(settings)
