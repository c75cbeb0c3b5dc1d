"""This module stores the states of a search as one current state and an undo log.

resolvelib copies the pins and the criteria in each round, which takes memory that is quadratic in
the number of packages.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, override

from resolvelib.structs import State

from accelpick.resolution.model import Dependency, Node

type SearchState = State[Dependency, Node, str]


@dataclass(slots=True)
class _Checkpoint[V]:
    # The value of each key before its first change, or None if the key was added.
    old_values: dict[str, V | None] = field(default_factory=dict)
    # The keys in their order before the first removal, if there was one.
    old_keys: list[str] | None = None


class UndoableDict[V](dict[str, V]):
    """This dict can undo item assignment, `update` and `pop`. Its values must not be None."""

    def __init__(self) -> None:
        self._checkpoints: list[_Checkpoint[V]] = [_Checkpoint()]

    @override
    def __setitem__(self, key: str, value: V) -> None:
        self._checkpoints[-1].old_values.setdefault(key, self.get(key))
        super().__setitem__(key, value)

    @override
    def update(self, items: Mapping[str, V]) -> None:  # type: ignore[override]
        for key, value in items.items():
            self[key] = value

    @override
    def pop(self, key: str, *default: Any) -> Any:
        if key in self:
            checkpoint = self._checkpoints[-1]
            checkpoint.old_values.setdefault(key, self[key])
            checkpoint.old_keys = checkpoint.old_keys or list(self)
        return super().pop(key, *default)

    def add_checkpoint(self) -> None:
        self._checkpoints.append(_Checkpoint())

    def restore_checkpoint(self) -> None:
        """Restore the items and their order at the last checkpoint, and remove that checkpoint."""
        checkpoint = self._checkpoints.pop()
        for key, value in checkpoint.old_values.items():
            if value is None:
                super().pop(key, None)
            else:
                super().__setitem__(key, value)
        for key in checkpoint.old_keys or ():
            if key in self:
                super().__setitem__(key, super().pop(key))


class StateHistory:
    """This stack of states has the operations that resolvelib applies to its list of them.

    Only the last state is accessible, as index -1. The stack starts with one empty state.
    """

    def __init__(self) -> None:
        self._pins: UndoableDict[Node] = UndoableDict()
        self._criteria: UndoableDict[Any] = UndoableDict()
        self._state: SearchState = State(self._pins, self._criteria, [])
        self._length = 1

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> SearchState:
        if index != -1 or not self._length:
            raise IndexError(index)
        return self._state

    def __delitem__(self, index: int) -> None:
        if index != -1 or not self._length:
            raise IndexError(index)
        self._pins.restore_checkpoint()
        self._criteria.restore_checkpoint()
        self._length -= 1

    def push_state(self) -> None:
        """Add a state that equals the last one."""
        self._pins.add_checkpoint()
        self._criteria.add_checkpoint()
        self._length += 1

    def pop(self) -> SearchState:
        """Remove the last state, and return a copy of it."""
        state = self[-1]
        copy: SearchState = State(state.mapping.copy(), state.criteria.copy(), [])
        del self[-1]
        return copy
