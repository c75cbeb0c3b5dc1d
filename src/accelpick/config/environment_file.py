"""Parsing conda's environment.yml."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from accelpick.config.yaml_file import get_string_list, parse_yaml
from accelpick.errors import InputError

# The operating systems that micromamba's `sel(...)` can name.
_SYSTEMS_BY_SELECTOR = {
    "linux": "linux",
    "osx": "macos",
    "win": "windows",
    "unix": "linux macos",
    "": "*",
}


class EnvironmentDependency(NamedTuple):
    """A conda match spec in an environment.yml."""

    spec: str
    operating_systems: str  # Space-separated glob patterns for the systems to which it applies.


@dataclass(frozen=True)
class EnvironmentFile:
    """The content of an environment.yml."""

    path: Path
    name: str | None
    channels: Sequence[str]
    dependencies: Sequence[EnvironmentDependency]
    pip_dependencies: Sequence[str]
    variables: Mapping[str, str]


def _parse_dependencies(
    items: Iterable[Any], path: Path
) -> tuple[list[EnvironmentDependency], list[str]]:
    """Return the conda dependencies among `items`, and the lines under `pip:`."""
    dependencies = []
    pip_lines = []
    for item in filter(None, items):
        mapping = item if isinstance(item, dict) else {"sel()": item}
        for key, value in mapping.items():
            selector = re.fullmatch(r"sel\((\w*)\)", key)
            if key == "pip":
                pip_lines += get_string_list(mapping, "pip", path)
            elif selector and selector[1] in _SYSTEMS_BY_SELECTOR and isinstance(value, str):
                dependencies.append(EnvironmentDependency(value, _SYSTEMS_BY_SELECTOR[selector[1]]))
            else:
                hint = "write each like `- numpy>=2`; only `- pip:` has a list under it"
                raise InputError(f"in {path}, {item} is not a dependency", hint)
    return dependencies, pip_lines


def _parse_environment_name(name: object, path: Path) -> str | None:
    """Return `name`, or None if it must not be the default target."""
    if not isinstance(name, str):
        raise InputError(f"in {path}, name must be one word")
    # An export has the name or path of its source environment, which may be the base one.
    if name in ("", "base", "root", "null", "~") or re.search(r"[/\\]", name):
        return None
    return name


def parse_environment_file(text: str, path: Path) -> EnvironmentFile:
    """Parse `text`, which is the content of the environment.yml at `path`."""
    document = parse_yaml(text, path)
    items = document.get("dependencies")
    if not (isinstance(items, list) and items):
        hint = "an environment.yml lists its packages under dependencies:, each after a -"
        raise InputError(f"{path} has no list of dependencies", hint)
    dependencies, pip_lines = _parse_dependencies(items, path)
    variables = document.get("variables") or {}
    if not (isinstance(variables, dict) and all(isinstance(v, str) for v in variables.values())):
        raise InputError(f"in {path}, variables must be lines of NAME: value")
    return EnvironmentFile(
        path=path,
        name=_parse_environment_name(document.get("name") or "", path),
        channels=get_string_list(document, "channels", path),
        dependencies=dependencies,
        pip_dependencies=pip_lines,
        variables=variables,
    )
