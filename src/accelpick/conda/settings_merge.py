"""Merging the settings of conda and mamba from files and environment variables, as conda does."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from accelpick.conda.parameters import PARAMETERS, Treatment, ValueType
from accelpick.conda.settings_files import (
    Node,
    is_mamba_program,
    list_settings_files,
    parse_settings_document,
)
from accelpick.config.requirements_file import read_text
from accelpick.errors import InputError

_TRUE_VALUES = ("true", "yes", "on", "y", "1")
_FALSE_VALUES = ("false", "no", "off", "n", "non", "none", "0", "")
_NAME_BY_KEY = {
    key: name
    for name, parameter in PARAMETERS.items()
    if parameter.value_type
    for key in (name, *parameter.aliases)
}
_LIST_TYPES = (ValueType.LIST, ValueType.MAPPING_LIST)
_MAPPING_TYPES = (ValueType.STRING_MAPPING, ValueType.LIST_MAPPING)
# The applied parameters that can forbid the packages of a lock.
_LOCK_POLICY_NAMES = (
    *("allowlist_channels", "denylist_channels", "disallowed_packages", "pinned_packages"),
    "subdir",
)


@dataclass(frozen=True)
class Setting:
    """The `nodes` of a parameter and their `sources`, from lowest to highest priority.

    They end with the first one that is marked as final.
    """

    name: str
    nodes: Sequence[Node]
    sources: Sequence[str]

    @property
    def is_final(self) -> bool:
        return self.nodes[-1].flag == "final"

    @property
    def value(self) -> Any:
        value = _merge_nodes(self.nodes)
        if PARAMETERS[self.name].value_type is ValueType.BOOLEAN:
            return value.lower() in _TRUE_VALUES
        return value

    def __str__(self) -> str:
        is_scalar = isinstance(self.nodes[-1].value, str)
        sources = self.sources[-1:] if is_scalar else self.sources
        return f"{self.name} in {' and '.join(dict.fromkeys(sources))}"


def _count_effective_nodes(nodes: Sequence[Node]) -> int:
    """Return the number of `nodes` up to and including the first final one."""
    return next((i for i, node in enumerate(nodes, 1) if node.flag == "final"), len(nodes))


def _merge_nodes(nodes: Sequence[Node]) -> Any:
    """Return the value of `nodes`, which are in ascending priority, without flags."""
    values = [node.value for node in nodes[: _count_effective_nodes(nodes)]]
    if isinstance(values[-1], list):
        return _merge_lists([value for value in values if isinstance(value, list)])
    if isinstance(values[-1], dict):
        nodes_by_key: dict[str, list[Node]] = {}
        for mapping in values:
            for key, node in mapping.items() if isinstance(mapping, dict) else ():
                nodes_by_key.setdefault(key, []).append(node)
        return {key: _merge_nodes(items) for key, items in nodes_by_key.items()}
    return values[-1] or ""


def _merge_lists(lists: Sequence[Sequence[Node]]) -> list[Any]:
    """Concatenate `lists`, the last first. An item flagged in an earlier list is outermost."""
    items = [item for items in reversed(lists) for item in items]
    top_items = [item for items in lists for item in items if item.flag == "top"]
    values: list[Any] = []
    for item in (*top_items, *items):
        if (value := _merge_nodes([item])) and value not in values:
            values.append(value)
    for item in items:
        if item.flag == "bottom" and (value := _merge_nodes([item])):
            values.remove(value)
            values.append(value)
    return values


def _has_type(node: Node, value_type: ValueType | None) -> bool:
    """Return True if `node` is null or is of `value_type`."""
    value = node.value
    if isinstance(value, str):
        is_boolean = value.lower() in (*_TRUE_VALUES, *_FALSE_VALUES)
        return value_type is ValueType.STRING or (value_type is ValueType.BOOLEAN and is_boolean)
    if isinstance(value, list):
        item_type = ValueType.STRING if value_type is ValueType.LIST else ValueType.STRING_MAPPING
        return value_type in _LIST_TYPES and all(_has_type(item, item_type) for item in value)
    if isinstance(value, dict):
        item_type = ValueType.LIST if value_type is ValueType.LIST_MAPPING else ValueType.STRING
        items = value.values()
        return value_type in _MAPPING_TYPES and all(_has_type(item, item_type) for item in items)
    return True


def _can_forbid_lock(text: str) -> bool:
    """Return True if `text` mentions a parameter that applies to installing a lock."""
    treatments = (Treatment.REFUSED, Treatment.REQUIRES_CONDA)
    names = {_NAME_BY_KEY[word] for word in re.findall(r"\w+", text) if word in _NAME_BY_KEY}
    return any(
        name in _LOCK_POLICY_NAMES or PARAMETERS[name].treatment in treatments for name in names
    )


def _iter_file_nodes(paths: Iterable[Path]) -> Iterator[tuple[str, Node, str]]:
    """Yield the key, the node and the source of each setting in the files `paths`."""
    has_yaml = bool(find_spec("yaml"))
    for path in paths:
        text = read_text(path)
        # Only `sync` runs without the conda extra, which it needs if a file restricts it.
        if has_yaml or _can_forbid_lock(text):
            for key, node in parse_settings_document(text, path).items():
                yield key, node, str(path)


def _parse_variable(variable: str, name: str) -> Node:
    """Return the value of the environment variable `variable`, which sets the parameter `name`."""
    parameter = PARAMETERS[name]
    text, important, _ = os.environ[variable].partition("!important")
    flag = "final" if important else None
    if parameter.value_type in (*_MAPPING_TYPES, ValueType.MAPPING_LIST):
        return parse_settings_document(f"{name}: {text}", Path(variable))[name]
    if parameter.value_type is ValueType.LIST:
        return Node([Node(item.strip()) for item in text.split(parameter.separator)], flag)
    return Node(text.strip(), flag)


def _iter_variable_nodes() -> Iterator[tuple[str, Node, str]]:
    """Yield the key, the node and the source of each setting in an environment variable."""
    for prefix in ("CONDA", "MAMBA"):
        for key, name in _NAME_BY_KEY.items():
            variable = f"{prefix}_{key.upper()}"
            if os.environ.get(variable):
                yield key, _parse_variable(variable, name), f"the variable {variable}"


def _collect_settings(entries: Iterable[tuple[str, Node, str]]) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for key, node, source in entries:
        name = _NAME_BY_KEY.get(key)
        if not name:
            continue
        value_type = PARAMETERS[name].value_type
        if node.value is None:
            if not (node.flag == "final" and value_type in _LIST_TYPES):
                continue
            node = Node([], node.flag)
        if not _has_type(node, value_type):
            hint = "write a list, with a - before each item" if value_type in _LIST_TYPES else None
            raise InputError(f"in {source}, {key} is not as conda documents it", hint)
        if not (setting := settings.get(name)):
            settings[name] = Setting(name, [node], [source])
        elif not setting.is_final:
            settings[name] = Setting(name, [*setting.nodes, node], [*setting.sources, source])
    return settings


def read_settings(program: str | None, prefix: Path | None) -> Mapping[str, Setting]:
    """Return the settings for the environment at `prefix` that accelpick reads, by name."""
    variable_nodes = list(_iter_variable_nodes())
    no_rc = _collect_settings(variable_nodes).get("no_rc")
    skips_files = no_rc and no_rc.value and is_mamba_program(program)
    paths = [] if skips_files else list_settings_files(program, prefix)
    return _collect_settings([*_iter_file_nodes(paths), *variable_nodes])
