"""Reading conda's YAML files. PyYAML is optional: it comes with the `conda` extra."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import yaml

from accelpick.errors import InputError

MISSING_CONDA_EXTRA_HINT = (
    "pip install 'accelpick[conda]' adds it, where accelpick itself is installed"
)
# libyaml reads a pixi.lock ten times faster, and has less precise error messages.
_LARGE_TEXT_LENGTH = 50_000


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    """Return the mapping in `text`, which is the content of `path`.

    Every scalar is a string, so that the version 3.10 does not become the number 3.1.
    """
    try:
        loader = yaml.BaseLoader  # The lazy import runs here.
    except ImportError:
        message = f"reading {path} needs accelpick's conda extra"
        raise InputError(message, MISSING_CONDA_EXTRA_HINT) from None
    if len(text) > _LARGE_TEXT_LENGTH:
        loader = getattr(yaml, "CBaseLoader", loader)
    try:
        document = yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), loader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        hint = "indent with spaces, not tabs" if "\t" in text else None
        raise InputError(f"{location} is not valid YAML: {problem}", hint) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} has no keys, such as channels: or dependencies:")
    return document


def get_string_list(mapping: Mapping[str, Any], key: str, path: Path) -> list[str]:
    """Return the non-empty strings in the list under `key` of `mapping`, which is from `path`."""
    items = mapping.get(key) or []
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise InputError(f"in {path}, {key} must be a list, with a - before each item")
    return [item for item in items if item]
