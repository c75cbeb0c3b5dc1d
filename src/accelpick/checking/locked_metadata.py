"""The dependencies that a tool locks for a release whose wheels declare different ones."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from accelpick.checking.faults import OLD_SYSTEM_KINDS
from accelpick.compatibility.files import get_file_incompatibilities
from accelpick.index.client import Repository
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile, DistributionMetadata
from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult


def _list_metadata_wheels(
    files: Sequence[DistributionFile], machine: Machine
) -> list[DistributionFile]:
    """Return the wheels among `files` from which a tool may read the metadata of their release.

    A universal lock uses the first. A lock for one platform uses that of its own host, which may
    have a newer glibc or macOS than `machine`.
    """
    wheels = sorted((file for file in files if file.tag), key=lambda file: file.filename)
    newer_wheels = [
        wheel
        for wheel in wheels
        if (incompatibilities := get_file_incompatibilities([wheel], machine))
        and all(item.kind in OLD_SYSTEM_KINDS for item in incompatibilities)
    ]
    return [*wheels[:1], *newer_wheels[-1:]]


def find_locked_metadata(
    result: ResolutionResult, candidate: Candidate, repository: Repository
) -> DistributionMetadata | None:
    """Return the metadata of `candidate` with the dependencies that only other wheels declare.

    Return None if there are none.
    """
    if candidate.index or candidate.direct or candidate.installed or candidate.from_source:
        return None
    markers = MarkerEvaluator(result.machine)
    metadata = result.get_metadata(candidate)
    requirements = markers.get_applicable_requirements(metadata.requires)
    names = {canonicalize_name(requirement.name) for requirement in requirements}
    files = result.get_listing(candidate.name).get(candidate.version, ())
    lines = [
        str(requirement)
        for wheel in _list_metadata_wheels(files, result.machine)
        for requirement in markers.get_applicable_requirements(
            repository.get_wheel_metadata(wheel).requires
        )
        if canonicalize_name(requirement.name) not in names
    ]
    if not lines:
        return None
    return metadata._replace(
        name=candidate.name, version=str(candidate.version), requires=[*metadata.requires, *lines]
    )
