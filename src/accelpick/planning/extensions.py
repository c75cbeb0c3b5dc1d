"""The packages of a resolution that are compiled against a framework."""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class
lazy from accelpick.index import build_systems

# A build without isolation gets no default backend, and a setup.py may declare none.
_DEFAULT_BUILD_TOOLS = ("setuptools", "wheel")


@value_class
class SourceExtension:
    """What has to be installed before a package is built without isolation."""

    frameworks: Sequence[str]  # The names of packages in the solution.
    build_tools: Sequence[str]


def get_source_extensions(result: ResolutionResult) -> dict[str, SourceExtension]:
    """Return the packages that have to be built against a framework of the solution, by name."""
    extensions = {}
    for name, candidate in result.solution.candidates.items():
        if candidate.from_source and not candidate.installed:
            if extension := _create_source_extension(result, candidate):
                extensions[name] = extension
    return extensions


def _create_source_extension(
    result: ResolutionResult, candidate: Candidate
) -> SourceExtension | None:
    wheel_index = result.wheel_index
    if project := wheel_index.get_project(candidate.name):
        if not project.extended_framework:
            return None
        tools = wheel_index.get_build_requirements(candidate.name, ())
        return SourceExtension([project.extended_framework], tools)
    frameworks = set()
    build_tools = set(_DEFAULT_BUILD_TOOLS)
    for line in result.get_metadata(candidate).extension_build_requires:
        name = build_systems.get_requirement_name(line)
        resolved_name = result.get_resolved_name(name)
        is_planned = resolved_name in result.solution.candidates
        if is_planned and build_systems.is_framework(name, wheel_index):
            frameworks.add(resolved_name)
        elif name and not (is_planned and build_systems.is_gpu_package(name, wheel_index)):
            build_tools.add(line)
    return SourceExtension(sorted(frameworks), sorted(build_tools)) if frameworks else None


def get_extended_frameworks(result: ResolutionResult) -> dict[str, str]:
    """Return the framework that each package without build rules links or is built against."""
    frameworks = {
        name: extension.frameworks[0]
        for name, extension in get_source_extensions(result).items()
        if not result.wheel_index.is_extension(name)
    }
    for name, candidate in result.solution.candidates.items():
        if candidate.scan and candidate.scan.framework and not candidate.installed:
            frameworks[name] = candidate.scan.framework
    return dict(sorted(frameworks.items()))
