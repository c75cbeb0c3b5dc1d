"""This module orders a project's releases as uv's `resolution` and `index-strategy` require."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.version import Version

from accelpick.config.options import PrereleaseMode
from accelpick.models.release import strip_local_version
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.file_selection import FileSelector
from accelpick.resolution.model import Candidate
from accelpick.resolution.prereleases import get_prerelease_mode
lazy from accelpick.index.build_systems import get_requirement_name


def _is_direct_dependency(context: ResolutionContext, name: str) -> bool:
    """Return True if the user requests `name`, or a local directory that depends on it."""
    requirements = context.request.requirements
    if name in requirements:
        return True
    references = (item.direct for items in requirements.values() for item in items if item.direct)
    return any(
        name in map(get_requirement_name, reference.metadata.requires)
        for reference in references
        if reference.source_tree and reference.url.startswith("file:") and not reference.file
    )


def prefers_lowest_release(context: ResolutionContext, name: str) -> bool:
    resolution = context.options.sources.resolution
    if resolution == "lowest-direct":
        return _is_direct_dependency(context, name)
    return resolution == "lowest"


def _find_index_positions(context: ResolutionContext, name: str) -> dict[Version, int]:
    """Return, for each release of `name`, the position of the first index with a usable file."""
    listings = context.repository.indexes.get_index_listings(name) if context.repository else ()
    if len(listings) < 2:
        return {}
    selector = FileSelector(context)
    positions: dict[Version, int] = {}
    for position, listing in enumerate(listings):
        for version, files in listing.items():
            if selector.with_best_file(Candidate(name, version), files).file:
                positions.setdefault(strip_local_version(version), position)
    return positions


def order_releases(
    context: ResolutionContext, name: str, releases: Iterable[Version]
) -> Iterable[Version]:
    """Return the `releases` of `name`, which are newest first, in the order to try them."""
    if prefers_lowest_release(context, name):
        releases = list(releases)[::-1]
    if not context.options.sources.first_match:
        return releases
    positions = _find_index_positions(context, name)
    defers_prereleases = get_prerelease_mode(context, name) is PrereleaseMode.IF_NECESSARY

    def get_sort_key(release: Version) -> tuple[int, bool]:
        return positions.get(
            strip_local_version(release), 0
        ), defers_prereleases and release.is_prerelease

    return sorted(releases, key=get_sort_key)
