"""This module decides which dependencies come from a vendor's index.

The packages of a vendor's SDK, such as `rocm`, have only placeholders on PyPI.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from packaging.specifiers import Specifier, SpecifierSet

from accelpick.errors import Refusal
from accelpick.models.build import VendorIndex
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.index_access import is_index_allowed
from accelpick.resolution.model import Candidate, ProjectRequirement, RequirementOrigin


def select_dependency_index(
    context: ResolutionContext, parent: Candidate, name: str, specifier: SpecifierSet
) -> VendorIndex | None:
    """Return the vendor index from which `parent` gets `name`, or None for the user's indexes."""
    index = parent.index
    if index and name in index.projects and not context.wheel_index.get_project(name):
        return index
    if not _can_use_vendor(context, name) or _is_mirrored(context, parent):
        return None
    if not index and parent.build.uses_sdk_wheels:
        index = parent.build.index
    if not (index and _is_vendor_dependency(context, index, name, specifier)):
        index = next(iter(_list_sdk_indexes(context, name, specifier)), None)
    return index if index and is_index_allowed(index, context.options) else None


def list_project_indexes(
    context: ResolutionContext, name: str, requirements: Sequence[ProjectRequirement]
) -> Sequence[VendorIndex | None]:
    """Return the indexes to search for `requirements` on `name`. None stands for the user's."""
    if index := next((item.index for item in requirements if item.index), None):
        return [index]
    # `select_dependency_index` has decided for a dependant.
    is_dependency = any(item.origin is RequirementOrigin.METADATA for item in requirements)
    if is_dependency or not _can_use_vendor(context, name):
        return [None]
    specifiers = [specifier for item in requirements for specifier in item.specifier]
    indexes = _list_sdk_indexes(context, name, specifiers) or [
        index
        for index in context.wheel_index.sdk_indexes
        if name in index.pinned_projects and index.sdk_major in map(_parse_label_major, specifiers)
    ]
    return [index for index in indexes if is_index_allowed(index, context.options)] or [None]


def reject_sdk_placeholders(context: ResolutionContext, candidates: Iterable[Candidate]) -> None:
    """Raise a refusal if one of `candidates` is the placeholder of a package of a vendor's SDK.

    A placeholder is on the user's indexes, and its major version is 0 without a local version.
    """
    for candidate in candidates:
        if candidate.index or candidate.direct or candidate.installed:
            continue
        if candidate.version.major or candidate.version.local:
            continue
        if context.wheel_index.is_sdk_project(candidate.name):
            raise Refusal(
                f"{candidate} is only a placeholder for a package on its vendor's index",
                "allow vendor indexes, or use an index that has the vendor's files",
            )


def _can_use_vendor(context: ResolutionContext, name: str) -> bool:
    return bool(context.repository) and name not in context.request.project_indexes


def _is_vendor_dependency(
    context: ResolutionContext, index: VendorIndex, name: str, specifier: SpecifierSet
) -> bool:
    if name in index.pinned_projects:
        return "+" in str(specifier)
    if name in index.projects:
        return not context.wheel_index.get_project(name)
    return index.serves_sdk_project(name)


def _is_mirrored(context: ResolutionContext, parent: Candidate) -> bool:
    """Return True if `parent` is a vendor's file that the user's own indexes serve."""
    if parent.index or parent.direct or parent.installed:
        return False
    if parent.build.uses_sdk_wheels:
        return bool(parent.version.local)
    return context.wheel_index.is_sdk_project(parent.name)


def _list_sdk_indexes(
    context: ResolutionContext, name: str, specifiers: Iterable[Specifier]
) -> list[VendorIndex]:
    """Return the indexes of the SDK's major versions that `specifiers` allow, newest first."""
    indexes = context.wheel_index.list_sdk_indexes(name)
    for specifier in specifiers:
        indexes = [item for item in indexes if _allows_major(specifier, item.sdk_major)] or indexes
    return sorted(indexes, key=lambda index: index.sdk_major, reverse=True)


def _allows_major(specifier: Specifier, major: int) -> bool:
    """Return True if `specifier` can match a package for the SDK's version `major`."""
    if specifier.operator in ("<", "<="):
        return specifier.contains(str(major))
    if specifier.operator in (">", ">=", "!="):
        return True
    return _parse_label_major(specifier) == major or specifier.version.split(".")[0] == str(major)


def _parse_label_major(specifier: Specifier) -> int | None:
    """Return the SDK's major version in a local version such as +git4cff872c.rocm10.2.0."""
    match = re.search(r"[+.]rocm(\d+)\.\d+\.\d", specifier.version)
    return int(match[1]) if match else None
