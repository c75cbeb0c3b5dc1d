"""This module holds a resolution to the meaning of the pylock.toml files among its inputs."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement
from packaging.specifiers import SpecifierSet

from accelpick.compatibility.files import select_best_file
from accelpick.config.inputs import Inputs
from accelpick.config.requirements import InputRequirement, PylockOrigin
from accelpick.errors import InputError, Refusal
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile
from accelpick.resolution.locked_vendor_files import require_no_vendor_files
from accelpick.resolution.model import RequirementOrigin
from accelpick.resolution.result import ResolutionResult

if TYPE_CHECKING:
    from accelpick.index.client import Repository


def _evaluate_marker(marker: Marker | None, origin: PylockOrigin, markers: MarkerEvaluator) -> bool:
    try:
        return markers.evaluate_marker(marker)
    except InvalidRequirement as error:
        raise InputError(f"in {origin.path}, {error}") from None


def iter_locked_python_requirements(
    inputs: Inputs, machine: Machine
) -> Iterator[tuple[str, SpecifierSet]]:
    """Yield each lock and each of its packages for `machine` that limits Python, and the limit."""
    markers = MarkerEvaluator(machine)
    for requirement in inputs.requirements:
        if not (origin := requirement.pylock):
            continue
        if origin.requires_python:
            yield str(origin.path), origin.requires_python
        if origin.package_requires_python and _evaluate_marker(requirement.marker, origin, markers):
            yield f"{requirement.name} in {origin.path}", origin.package_requires_python


def require_locked_environment(inputs: Inputs, machine: Machine) -> None:
    """Raise an error if a lock in `inputs` is not for `machine`, or is ambiguous on it."""
    markers = MarkerEvaluator(machine)
    selected: dict[str | None, InputRequirement] = {}
    for requirement in inputs.requirements:
        if not (origin := requirement.pylock):
            continue
        environments = origin.environments
        if environments is not None and not any(
            _evaluate_marker(marker, origin, markers) for marker in environments
        ):
            raise Refusal(
                f"{origin.path} is not for Python {machine.python} on {machine.platform}\n"
                f"Its environments are: {'; '.join(map(str, environments)) or 'none'}.",
                "use a lock that was made for this environment",
                "unavailable",
            )
        if _evaluate_marker(requirement.marker, origin, markers):
            other = selected.setdefault(requirement.name, requirement)
            if (other.index, other.url) != (requirement.index, requirement.url):
                raise InputError(
                    f"{origin.path} has an entry for {requirement.name}, and another also applies",
                    "select extras, groups and locks that do not conflict",
                )


def require_no_locked_vendor_files(
    inputs: Inputs, machine: Machine, repository: Repository
) -> None:
    """Raise a refusal if a lock in `inputs` has a file for `machine` that a vendor serves."""
    mirrors = inputs.options.mirrors
    markers = MarkerEvaluator(machine)
    for requirement in inputs.requirements:
        origin = requirement.pylock
        if not (origin and _evaluate_marker(requirement.marker, origin, markers)):
            continue
        if requirement.url:
            filename = posixpath.basename(urlsplit(requirement.url).path)
            require_no_vendor_files(
                [DistributionFile(filename, "", requirement.url)], mirrors, repository
            )
        elif requirement.index and (file := select_best_file(requirement.index.files, machine)):
            require_no_vendor_files([file], mirrors, repository)


def bind_locked_files(inputs: Inputs) -> Inputs:
    """Return `inputs` with constraints that take each locked package from its lock's files."""
    constraints = [
        InputRequirement(item.name, marker=item.marker, index=item.index)
        for item in inputs.requirements
        if item.index
    ]
    if not constraints:
        return inputs
    return replace(inputs, constraints=[*inputs.constraints, *constraints])


def require_complete_locks(result: ResolutionResult) -> None:
    """Raise a refusal if a locked package declares a dependency that no input provides.

    It would come from an index, without a pin or a hash. No installer does that with a lock.
    """
    origins = {request.name: request.pylock for request in result.requests}
    for name, candidate in result.solution.candidates.items():
        if name in origins or candidate.installed:
            continue
        pairs = result.solution.list_requirements(name)
        dependants = [
            (parent.name, origin)
            for requirement, parent in pairs
            if requirement.origin is RequirementOrigin.METADATA
            and parent
            and (origin := origins.get(parent.name))
        ]
        if dependants and len(dependants) == len(pairs):
            parent_name, origin = dependants[0]
            raise Refusal(
                f"{origin.path} lacks {name}, which {parent_name} requires",
                f"add {name} to the lock, or name it as a requirement to take it from the index",
            )
