"""Decision trees, which hold the compatibility of a lock with every machine.

They are computed when a script is generated, so the script needs no knowledge of hardware.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Union

# In the reason of a leaf, this represents the value that selected the leaf.
VALUE_PLACEHOLDER = "{}"
# Ends the key of a GPU that is one of several. Without such a case, the plain key applies.
MULTI_GPU_SUFFIX = " among several"


@dataclass(frozen=True)
class Evaluation:
    """Whether a lock is compatible with a machine. This is a leaf of a tree."""

    # Why it is incompatible, as the predicate of a sentence whose subject is the lock.
    reason: str | None = None
    rank: int = 0  # Among compatible locks, the lowest is the best.
    env: Mapping[str, str] = field(default_factory=dict)  # Variables to set at run time.

    @property
    def is_compatible(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class VersionRange:
    """The subtree for the versions from `start` up to the start of the next range."""

    start: tuple[int, ...]
    node: Node


@dataclass(frozen=True)
class Branch:
    """A test of one field of a machine.

    A value such as "glibc 2.35" selects a case by its name, and then a range by its version.
    """

    field_name: str
    cases: Mapping[str, Sequence[VersionRange]]


Node = Union[Branch, Evaluation]


def split_name_and_version(value: str) -> tuple[str, tuple[int, ...]]:
    """Return ("glibc", (2, 35)) for the `value` "glibc 2.35". Either part can be empty."""
    match = re.fullmatch(r"(?:(.*) )?(\d+(?:\.\d+)*)", value)
    if not match:
        return value, ()
    return match[1] or "", tuple(map(int, match[2].split(".")))


def evaluate_tree(node: Node, machine: Mapping[str, Any]) -> Evaluation:
    """Return the leaf under `node` that the fields of `machine` select."""
    value = ""
    while isinstance(node, Branch):
        value = machine.get(node.field_name) or ""
        name, version = split_name_and_version(value)
        ranges = node.cases.get(name) or node.cases.get(name.replace(MULTI_GPU_SUFFIX, ""))
        if not ranges:
            return Evaluation(f"was not checked for {value or 'an unknown ' + node.field_name}")
        # The padding makes "14" reach a range that starts at "14.0".
        reached_ranges = [item for item in ranges if item.start <= (*version, 0)]
        node = reached_ranges[-1].node if reached_ranges else ranges[0].node
    if node.reason is None:
        return node
    return replace(node, reason=node.reason.replace(VALUE_PLACEHOLDER, value))


def serialize_tree(node: Node) -> Any:
    """Return `node` as compact literals, in which an incompatible leaf is only its reason."""
    if isinstance(node, Branch):
        cases = {
            name: [[list(item.start), serialize_tree(item.node)] for item in ranges]
            for name, ranges in node.cases.items()
        }
        return {"on": node.field_name, "cases": cases}
    if not node.is_compatible:
        return node.reason
    if node.env:
        return {"rank": node.rank, "env": dict(node.env)}
    return {"rank": node.rank}


def deserialize_tree(data: Any) -> Node:
    """Return the tree that `serialize_tree` converted to `data`."""
    if not isinstance(data, dict):
        return Evaluation(reason=data)
    if "on" not in data:
        return Evaluation(rank=data["rank"], env=data.get("env", {}))
    cases = {
        name: [VersionRange(tuple(start), deserialize_tree(node)) for start, node in ranges]
        for name, ranges in data["cases"].items()
    }
    return Branch(data["on"], cases)
