"""This module applies the installer's rules for selecting pre-releases."""

from __future__ import annotations

from collections.abc import Iterable

from accelpick.config.options import PrereleaseMode
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.model import ProjectRequirement


def get_prerelease_mode(context: ResolutionContext, name: str) -> PrereleaseMode | None:
    """Return the mode of the project `name`, with `EXPLICIT` replaced by what it means for it."""
    mode = context.options.sources.get_prerelease_mode(name)
    if mode is not PrereleaseMode.EXPLICIT:
        return mode
    request = context.request
    requirements = (*request.requirements.get(name, ()), *request.constraints.get(name, ()))
    modifiers = context.options.sources.modifiers
    overrides = [item for scope in modifiers.scoped_overrides for item in scope.requirements]
    overrides = [item for item in (*modifiers.overrides, *overrides) if item.name == name]
    specifiers = [item.specifier for item in requirements] + [item.specifier for item in overrides]
    if any(specifier.prereleases for specifier in specifiers):
        return PrereleaseMode.IF_NECESSARY
    return PrereleaseMode.DISALLOW


def allows_prereleases(
    context: ResolutionContext, name: str, requirements: Iterable[ProjectRequirement]
) -> bool:
    """Return True if the pre-releases of `name` rank among its other releases.

    By default, that is so if one of `requirements` names a pre-release, as in pip.
    """
    mode = get_prerelease_mode(context, name)
    if mode is None:
        return any(item.allows_prereleases for item in requirements)
    # The order of the releases then puts an index's pre-releases before the next index.
    if mode is PrereleaseMode.IF_NECESSARY and context.options.sources.first_match:
        return True
    return mode is PrereleaseMode.ALLOW
