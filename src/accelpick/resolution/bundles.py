"""This module handles a bundle: projects on one vendor index that were compiled together.

For example, vLLM's wheel for ROCm loads only with the torch and the Triton on its own index.
"""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from accelpick.models.build import VendorIndex
from accelpick.models.release import DistributionFile, parse_requirement
from accelpick.resolution.model import Candidate


def find_bundle_index(parent: Candidate, name: str) -> VendorIndex | None:
    """Return the index of the bundle of `parent`, if its dependency `name` belongs to that."""
    index = parent.index or parent.build.index
    if index and index.bundle and index.serves_project(name):
        return index
    return None


def iter_expected_versions(index: VendorIndex, name: str) -> Iterator[Version]:
    """Yield the version of `name` that the rules pin for the bundle on `index`, if they do."""
    assert index.bundle
    for requirement in map(parse_requirement, index.bundle.expected_requirements):
        if requirement.name == name:
            yield from (Version(specifier.version) for specifier in requirement.specifier)


def create_expected_candidate(name: str, version: Version, index: VendorIndex) -> Candidate:
    """Return a member of the bundle on `index`, for an offline pick. Its URL is unknown."""
    file = DistributionFile(f"{name}-{version}-py3-none-any.whl", "py3-none-any")
    return Candidate(name, version, file, index=index, is_unconfirmed=True)
