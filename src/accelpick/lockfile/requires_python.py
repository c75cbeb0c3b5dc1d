"""The range of Python patch releases for which a resolution result is complete."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from accelpick.machine.markers import MarkerEvaluator
from accelpick.models.release import allows_python_version
from accelpick.resolution.result import ResolutionResult

MAX_PYTHON_PATCH = 99


def compute_requires_python(result: ResolutionResult) -> str:
    """Return a specifier for the contiguous patch releases that need no package beyond `result`."""
    machine = result.served_machine
    major, minor, machine_patch = map(int, machine.python_version.split("."))
    minor_version = f"{major}.{minor}"
    project_specifiers = set(map(str, result.inputs.requires_python_by_project.values()))
    specifiers = _collect_package_specifiers(result) | project_specifiers
    resolved_marker_values = result.evaluate_patch_level_markers()

    def supports_patch(patch: int) -> bool:
        other_machine = replace(machine, python_full=f"{minor_version}.{patch}")
        marker_values = []
        if resolved_marker_values:
            marker_values = result.evaluate_patch_level_markers(MarkerEvaluator(other_machine))
        if not all(allows_python_version(s, other_machine.python_version) for s in specifiers):
            return False
        # A marker that holds only for `patch` would add a dependency that `result` lacks.
        return not any(
            value and not resolved_value
            for resolved_value, value in zip(resolved_marker_values, marker_values, strict=True)
        )

    start = _find_first_allowed_patch(project_specifiers, minor_version, machine_patch)
    first = min(takewhile(supports_patch, range(start, -1, -1)), default=start)
    if not supports_patch(MAX_PYTHON_PATCH):
        last = max(takewhile(supports_patch, range(start, MAX_PYTHON_PATCH)), default=start)
        return f">={minor_version}.{first},<={minor_version}.{last}"
    if first:
        return f">={minor_version}.{first},<{major}.{minor + 1}"
    return f"=={minor_version}.*"


def _collect_package_specifiers(result: ResolutionResult) -> set[str | None]:
    """Return the Requires-Python of each package in `result`, from its metadata and its index."""
    specifiers = set()
    for candidate in result.solution.candidates.values():
        specifiers.add(result.get_metadata(candidate).requires_python)
        if candidate.file:
            specifiers.add(candidate.file.requires_python)
    return specifiers


def _find_first_allowed_patch(specifiers: Iterable[str], minor_version: str, patch: int) -> int:
    """Return `patch`, raised to the first patch release that each of `specifiers` allows.

    A machine whose patch release is unknown is assumed to have one that the user's projects allow.
    """
    for specifier in specifiers:
        for later_patch in range(patch, MAX_PYTHON_PATCH):
            if allows_python_version(specifier, f"{minor_version}.{later_patch}"):
                patch = later_patch
                break
    return patch
