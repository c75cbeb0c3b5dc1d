"""Builds whose GPU code is in one device wheel for each AMD target.

The `gfx` of such a build has only the targets whose device wheels are installed with it, so the
compatibility check and locks need no other rule.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from accelpick.models.build import Build
from accelpick.strings import matches_glob


def list_device_targets(build: Build, *, include_untested: bool) -> list[str]:
    """Return the targets for which the publisher of `build` has device wheels."""
    targets = build.device_targets.split()
    if include_untested:
        targets += build.untested_targets.split()
    return targets


def with_device_targets(build: Build, targets: Collection[str]) -> Build:
    """Return `build` with the device wheels of only `targets`, which have no "gfx" prefix."""
    return replace(build, gfx=" ".join(sorted(targets)))


def list_device_extras(build: Build) -> list[str]:
    """Return the extras that install the device wheels of `build`."""
    return _expand_for_targets([build.device_extra] if build.device_extra else [], build.gfx)


def list_device_requirements(build: Build) -> list[str]:
    """Return the requirements that install the device wheels of `build`, if no extra does."""
    return _expand_for_targets(build.device_requirements, build.gfx)


def list_vendor_dependencies(build: Build) -> list[str]:
    """Return the projects that `build` is expected to require from its vendor's index."""
    names = list(build.vendor_dependencies)
    for target in build.gfx.split():
        for pattern, templates in build.device_dependencies.items():
            if matches_glob(target, pattern):
                names += _expand_for_targets(templates, target)
    return list(dict.fromkeys(names))


def _expand_for_targets(templates: Iterable[str], targets: str) -> list[str]:
    return [
        template.replace("{target}", f"gfx{target}")
        for template in templates
        for target in targets.split()
    ]
