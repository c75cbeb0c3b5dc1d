"""Which frameworks and GPU runtimes the build backend of a source tree requires."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from accelpick.index.declared_metadata import parse_setup_script
from accelpick.input_files import read_toml
from accelpick.models.release import DistributionMetadata, parse_requirement
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex


def is_framework(name: str, wheel_index: WheelIndex) -> bool:
    """Return True if a package that is built with `name` loads only beside that build of it."""
    return name in wheel_index.flavours["source_builds"]["frameworks"].values()


def is_gpu_package(name: str, wheel_index: WheelIndex) -> bool:
    """Return True if `name` is a framework, a part of one, or a GPU runtime library."""
    if is_framework(name, wheel_index) or wheel_index.is_placeholder_project(name):
        return True
    project = wheel_index.get_project(name)
    if not project or wheel_index.is_gpu_opt_in(name):
        return False
    return project.role != "framework" or bool(rules.get_supported_backends(project) - {"cpu"})


def is_expensive_build_requirement(name: str, wheel_index: WheelIndex) -> bool:
    """Return True if a build with `name` downloads a framework or a GPU runtime."""
    downloaders = wheel_index.flavours["source_builds"]["downloaders"]
    return name in downloaders or is_gpu_package(name, wheel_index)


def get_module_frameworks(modules: Iterable[str], wheel_index: WheelIndex) -> list[str]:
    """Return the frameworks that provide any of the top-level `modules`."""
    frameworks = wheel_index.flavours["source_builds"]["frameworks"]
    return sorted({frameworks[module] for module in modules if module in frameworks})


def get_requirement_name(line: str) -> str:
    """Return the normalized project name in the requirement `line`, or "" if it is invalid."""
    try:
        return canonicalize_name(parse_requirement(line).name)
    except InvalidRequirement:
        return ""


def list_build_requirements(tree: Path, wheel_index: WheelIndex) -> list[str]:
    """Return the declared build requirements of `tree`, and the frameworks that it imports."""
    path = tree / "pyproject.toml"
    table = read_toml(path).get("build-system") if path.is_file() else None
    declared = table.get("requires") if isinstance(table, dict) else None
    lines = [str(line) for line in declared] if isinstance(declared, list) else []
    names = set(map(get_requirement_name, lines))
    imported = get_module_frameworks(_iter_unconditional_imports(tree), wheel_index)
    return [*lines, *(name for name in imported if name not in names)]


def _iter_unconditional_imports(tree: Path) -> Iterator[str]:
    """Yield the top-level modules that the setup.py of `tree` imports outside any block."""
    script = parse_setup_script(tree)
    for statement in script.body if script else ():
        if isinstance(statement, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            yield statement.module.partition(".")[0]


def add_framework_requirements(
    metadata: DistributionMetadata, build_requirements: Sequence[str], wheel_index: WheelIndex
) -> DistributionMetadata:
    """Return `metadata` with the frameworks in `build_requirements` as run-time requirements.

    The package is compiled against the plan's framework, so the plan must have a suitable one.
    """
    lines = [
        line for line in build_requirements if is_framework(get_requirement_name(line), wheel_index)
    ]
    if not lines:
        return metadata
    return metadata._replace(
        requires=list(dict.fromkeys([*metadata.requires, *lines])),
        extension_build_requires=list(build_requirements),
    )
