"""The shared libraries that packages load, and which of them a loader hook provides."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from accelpick.strings import matches_any_pattern
from accelpick.wheel_index.build_templates import get_project_templates
from accelpick.wheel_index.cuda_libraries import identify_cuda_library
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.resolution.model import Candidate
lazy from accelpick.resolution.result import ResolutionResult


def get_shared_libraries(result: ResolutionResult) -> dict[str, Sequence[str]]:
    """Return the file names of the libraries that each wheel in `result` loads and lacks."""
    return {
        name: libraries
        for name, candidate in sorted(result.solution.candidates.items())
        if (libraries := list_candidate_libraries(candidate, result.wheel_index))
    }


def list_candidate_libraries(candidate: Candidate, wheel_index: WheelIndex) -> Sequence[str]:
    """Return the file names of the libraries that the wheel of `candidate` loads and lacks."""
    if candidate.installed and candidate.installed.is_conda_managed:
        return ()
    # A framework that falls back to the CPU does not get the wheels of its CUDA libraries.
    if candidate.is_cpu_fallback and wheel_index.get_project_role(candidate.name) == "framework":
        return ()
    return tuple(sorted(candidate.build.shared_libraries))


def filter_hooked_libraries(
    name: str, filenames: Sequence[str], wheel_index: WheelIndex
) -> list[str]:
    """Return those `filenames` that the loader hook of the package `name` has to provide.

    They are the GPU vendors' libraries, and those that its rules name. Any other library is the
    system's, or its own wheel loads it, as torch does, so an early load could only do harm.
    """
    if not filenames:
        return []
    patterns = list(wheel_index.cuda["libraries"]["patterns"])
    if project := wheel_index.projects.get(name):
        for amendment in get_project_templates(project, "amend"):
            patterns += amendment.get("libraries", ())
    system_libraries = wheel_index.libraries["library"]
    system_patterns = [pattern for library in system_libraries for pattern in library["files"]]
    return [
        filename
        for filename in filenames
        if _matches_any_pattern(filename, patterns)
        and not _matches_any_pattern(filename, system_patterns)
    ]


def _matches_any_pattern(filename: str, patterns: Sequence[str]) -> bool:
    return matches_any_pattern(filename.lower(), map(str.lower, patterns))


def get_hooked_libraries(
    libraries_by_name: Mapping[str, Sequence[str]], wheel_index: WheelIndex
) -> dict[str, list[str]]:
    """Return the libraries of each loader hook that the packages in `libraries_by_name` need."""
    return {
        name: hooked_libraries
        for name, filenames in libraries_by_name.items()
        if (hooked_libraries := filter_hooked_libraries(name, filenames, wheel_index))
    }


def list_unprovided_libraries(result: ResolutionResult, candidate: Candidate) -> list[str]:
    """Return the vendor's libraries that an unknown wheel links, and no package seems to hold."""
    wheel_index = result.wheel_index
    if not candidate.scan or candidate.name in wheel_index.projects:
        return []
    filenames = []
    linked = candidate.scan.linked_libraries
    for filename in filter_hooked_libraries(candidate.name, linked, wheel_index):
        stem = re.split(r"[\W\d_]", filename.lower().removeprefix("lib"))[0]
        has_namesake = any(stem in name for name in result.solution.candidates)
        if not (has_namesake or identify_cuda_library(wheel_index, filename)):
            filenames.append(filename)
    return filenames


def list_loader_notes(result: ResolutionResult) -> list[str]:
    """Return a note if the commands for pip or uv would leave a library undiscoverable."""
    if names := ", ".join(get_hooked_libraries(get_shared_libraries(result), result.wheel_index)):
        return [
            f"a loader hook lets {names} find libraries in other wheels; "
            "`accelpick install` and `sync` write it, and pip or uv alone does not"
        ]
    return []
