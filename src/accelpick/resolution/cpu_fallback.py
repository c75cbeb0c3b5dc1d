"""This module decides which scanned packages may leave a GPU unused."""

from __future__ import annotations

from accelpick.wheel_index.model import WheelIndex


def is_cpu_fallback_allowed(name: str, wheel_index: WheelIndex, *, is_requested: bool) -> bool:
    """Return True if the scanned package `name` is acceptable beside a GPU that it cannot use."""
    project = wheel_index.projects.get(name)
    if project and project.gpu_requirement in ("required", "optional"):
        return project.gpu_requirement == "optional"
    return not is_requested
