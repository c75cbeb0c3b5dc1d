"""The result of `lock`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from accelpick.machine.model import Machine
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class

_PLAN_KEYS = ("picks", "packages", "env", "commands", "rejected", "notes")


@value_class(public=True)
class LockFile:
    """One lock that was written, or found to be up to date."""

    path: Path
    machines: Sequence[Machine]
    needs: str  # The hardware that it requires, as text.
    plan: Plan  # Its `commands` install the file without accelpick.
    changes: Sequence[str]  # The differences from the previous lock of these machines.
    written: bool

    def to_json(self) -> dict[str, Any]:
        plan = self.plan.to_json()
        return {
            "path": str(self.path),
            "machines": [{"name": machine.name} | machine.to_json() for machine in self.machines],
            "needs": self.needs,
            "changes": self.changes,
            "written": self.written,
            **{key: plan[key] for key in _PLAN_KEYS},
        }


@value_class(public=True)
class Locked:
    """All the `locks` of a request, and the obsolete ones that were `removed`."""

    locks: Sequence[LockFile]
    removed: Sequence[Path]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "locks": [file.to_json() for file in self.locks],
            "removed": [str(path) for path in self.removed],
            "notes": self.notes,
        }
