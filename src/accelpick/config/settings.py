"""Defaults for flags: ACCELPICK_* variables, then [tool.accelpick], then the user's file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from accelpick.errors import InputError
from accelpick.input_files import read_toml, read_tool_table
from accelpick.machine.describe import Description, derive_machine_name
from accelpick.machine.input_reader import is_instance_type
from accelpick.strings import is_true
from accelpick.urls import is_relative_location, is_url
lazy from accelpick.config.written_entries import ORIGINAL_MARKERS_KEY, WRITTEN_KEY

STRING_SETTINGS = (
    "machine",
    "driver",
    "cuda-toolkit",
    "rocm",
    "jetpack",
    "cpu",
    "platform",
    "python-version",
    "python",
    "venv",
    "installer",
    "index-url",
    "exclude-newer",
    "cache-dir",
    "wheel-index",
)
LIST_SETTINGS = (
    "gpu",
    "backend",
    "extra-index-url",
    "find-links",
    "mirror",
    "channel",
    "allow-index",
)
BOOLEAN_SETTINGS = (
    "pypi-only",
    "nightly",
    "offline",
    "pre",
    "no-index",
    "system",
    "override-channels",
)
_FLAG_SETTINGS = (*STRING_SETTINGS, *LIST_SETTINGS, *BOOLEAN_SETTINGS)
_OPTIONAL_MACHINE_FLAGS = (
    "gpu",
    "driver",
    "cuda-toolkit",
    "rocm",
    "jetpack",
    "cpu",
    "python-version",
)
_MACHINE_FLAGS = (*_OPTIONAL_MACHINE_FLAGS, "platform")
_PATH_SETTINGS = ("machine", "venv", "cache-dir", "find-links", "wheel-index")


def _iter_settings_files() -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Yield the user's file and then the nearest pyproject.toml, each with its settings."""
    user_file = platformdirs.user_config_path("accelpick", appauthor=False) / "accelpick.toml"
    if user_file.is_file():
        yield user_file, read_toml(user_file)
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (pyproject := directory / "pyproject.toml").is_file():
            yield pyproject, read_tool_table(pyproject, "accelpick") or {}
            return


def _parse_setting(key: str, value: Any, file: Path) -> Any:
    """Return `value`, which `file` has for `key`, in the form that the flag `--key` has."""
    if key == "machines":
        return _parse_machines(value, file)
    if key not in _FLAG_SETTINGS:
        valid_keys = ", ".join(sorted((*_FLAG_SETTINGS, "machines")))
        raise InputError(f"{file} has an unknown setting, {key}", f"the settings are {valid_keys}")
    if key in BOOLEAN_SETTINGS:
        if not isinstance(value, bool):
            raise InputError(f"in {file}, {key} must be true or false")
        return value
    if hasattr(value, "isoformat"):  # A TOML date.
        value = value.isoformat()
    items = value if key in LIST_SETTINGS and isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"in {file}, {key} must be a string", "put it in quotes")
    if key in _PATH_SETTINGS:
        items = [_resolve_location(key, item, file) for item in items]
    return items if key in LIST_SETTINGS else items[0]


def _resolve_location(key: str, location: str, file: Path) -> str:
    """Return the `location` for `key`, with a path resolved against the directory of `file`."""
    if is_url(location) or (key == "machine" and is_instance_type(location)):
        return location
    path = str(file.parent / os.path.expanduser(location))
    # A project's own wheels move with it, so its locks must name them by a relative path.
    if key == "find-links" and file.name == "pyproject.toml" and is_relative_location(location):
        return os.path.relpath(path)
    return path


def _parse_machine(name: str, value: Any, file: Path) -> Description:
    """Parse `value`: the path of a machine file, a table like one, or a table of machine flags."""
    if not isinstance(value, dict):
        return Description(_parse_setting("machine", value, file), name=name)
    if "os" in value:
        return Description(values=value, name=name)
    if "platform" not in value or value.keys() - set(_MACHINE_FLAGS):
        hint = f"give it a platform, and any of {', '.join(_OPTIONAL_MACHINE_FLAGS)}"
        raise InputError(f"in {file}, the machine {name} is not as documented", hint)
    flags = {key: _parse_setting(key, value[key], file) for key in _MACHINE_FLAGS if key in value}
    # The platform is given as a machine file's values, so that nothing is taken from the host.
    operating_system, _, arch = flags["platform"].partition("-")
    return Description(
        gpus=flags.get("gpu") or (),
        driver=flags.get("driver"),
        cpu=flags.get("cpu"),
        python_version=flags.get("python-version"),
        values={"os": operating_system, "arch": arch},
        name=name,
        jetpack=flags.get("jetpack"),
        rocm=flags.get("rocm"),
        cuda_toolkit=flags.get("cuda-toolkit"),
    )


def _parse_machines(value: Any, file: Path) -> dict[str, Description]:
    """Parse the `machines` setting, which is a table by name or a list of paths."""
    if isinstance(value, list) and all(isinstance(path, str) for path in value):
        names = [derive_machine_name(path) for path in value]
        if len(set(names)) < len(names):
            names = value
        value = dict(zip(names, value, strict=True))
    if not isinstance(value, dict):
        raise InputError(f"in {file}, machines must be a table, or a list of paths")
    return {name: _parse_machine(name, machine, file) for name, machine in value.items()}


def _parse_variable(key: str, text: str) -> str | list[str] | bool:
    if key in LIST_SETTINGS:
        return [item.strip() for item in text.split(",")]
    return is_true(text) if key in BOOLEAN_SETTINGS else text


def load_settings() -> dict[str, Any]:
    """Return the default of each flag that has one, by flag name, and the `machines` setting."""
    settings = {}
    for file, table in _iter_settings_files():
        for key, value in table.items():
            if key not in (WRITTEN_KEY, ORIGINAL_MARKERS_KEY):
                settings[key] = _parse_setting(key, value, file)
    for key in _FLAG_SETTINGS:
        if text := os.environ.get("ACCELPICK_" + key.upper().replace("-", "_")):
            settings[key] = _parse_variable(key, text)
    return settings
