"""This module defines what a lock prefers where the requirements allow several candidates."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import field

from packaging.version import Version

from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.resolution.model import Candidate


@value_class
class Pin:
    """A pin is a preferred version. Requirements and the machine take precedence over it."""

    version: Version
    variant: str | None = None
    # Whether the pinned version is preferred even if it must be built from source.
    from_source: bool = False
    hashes: frozenset[str] = frozenset()

    @classmethod
    def from_candidate(cls, candidate: Candidate) -> Pin:
        return cls(candidate.version, candidate.build.variant, candidate.from_source)

    def matches_candidate(self, candidate: Candidate) -> bool:
        """Return True if `candidate` has the pinned version and variant."""
        return candidate.version == self.version and self.variant in (None, candidate.build.variant)

    def allows_format(self, candidate: Candidate) -> bool:
        """Return True unless `candidate` needs a source build that the pin does not justify."""
        return self.from_source or not candidate.from_source


@value_class(eq=False)
class Preferences:
    """Preferences change the order of candidates, and exclude none."""

    pins: Mapping[str, Pin] = field(default_factory=dict)
    # Whether to prefer releases whose build needs no environment variable.
    avoid_build_env: bool = False


def expand_to_families(names: Collection[str], *, wheel_index: WheelIndex) -> set[str]:
    """Return `names` and the other members of their families, which are upgraded together."""
    projects = wheel_index.projects
    leads = {projects[name].family_lead for name in names if name in projects} - {None}
    return {*names, *(name for name, project in projects.items() if project.family_lead in leads)}
