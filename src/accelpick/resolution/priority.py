"""This module decides the order in which packages are pinned."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum, auto

from accelpick.resolution.model import Dependency, Node, ProjectRequirement
from accelpick.resolution.scanned_variants import has_optional_variants
from accelpick.wheel_index.model import Project, WheelIndex


class PriorityChangedError(Exception):
    """The order of pinning has changed, so the search must restart."""


class PriorityGroup(IntEnum):
    """The packages of an earlier group are pinned first."""

    PRIORITIZED = auto()
    # The requirements leave no choice of release or build.
    FIXED = auto()
    REQUESTED = auto()
    # Pinning these early keeps unrelated packages out of the backtracking.
    CONFLICTING = auto()
    OTHER = auto()
    # Runtime libraries, parts and optional variants follow whatever the frameworks require.
    FOLLOWING = auto()
    # Virtual packages are pinned once all their dependants are known.
    VIRTUAL = auto()


class ResolutionOrder:
    """This class learns the order from conflicts. It persists across restarts of a search."""

    def __init__(self, roots: Iterable[Dependency], wheel_index: WheelIndex) -> None:
        self._wheel_index = wheel_index
        self._root_names = dict.fromkeys(
            root.name for root in roots if isinstance(root, ProjectRequirement)
        )
        self._discovery_positions = {name: index for index, name in enumerate(self._root_names)}
        self._parent_names: dict[str, str] = {}
        self._prioritized_names: list[str] = []
        self._conflicting_names: set[str] = set()
        self._swapped_pairs: set[frozenset[str]] = set()
        for name in reversed(self._root_names):
            self._prioritize_extension(name)

    def add_dependency(self, name: str, parent_name: str) -> bool:
        """Record that `parent_name` requires `name`. Return True if the search must restart."""
        if name in self._discovery_positions:
            return False
        self._discovery_positions[name] = len(self._discovery_positions)
        self._parent_names[name] = parent_name
        return self._prioritize_extension(name)

    def add_substitute(self, name: str, generic_name: str) -> None:
        """Give `name` the position of `generic_name`, for which it substitutes."""
        self._parent_names.setdefault(name, generic_name)
        self._discovery_positions.setdefault(name, self._discovery_positions[generic_name])

    def add_conflicting_names(self, names: Iterable[str]) -> bool:
        """Pin `names` earlier than other dependencies. Return True if that changes the order."""
        new_names = set(names) - self._conflicting_names
        self._conflicting_names |= new_names
        return bool(new_names)

    def get_dependency_path(self, name: str) -> list[str]:
        """Return the names from a requested package down to `name`."""
        names = [name]
        while (parent := self._parent_names.get(names[0])) and parent not in names:
            names.insert(0, parent)
        return names

    def swap_priority(self, later: str, earlier: str) -> bool:
        """Pin `later` and its ancestors first. Return False if `earlier` cannot be overtaken.

        That is so if it is one of those ancestors, or if the pair has been swapped before.
        """
        path, pair = self.get_dependency_path(later), frozenset((later, earlier))
        if earlier in path or pair in self._swapped_pairs:
            return False
        self._swapped_pairs.add(pair)
        self._prioritized_names = list(dict.fromkeys([*path, *self._prioritized_names]))
        return True

    def prioritize_dependency(self, name: str) -> bool:
        """Pin `name` and its ancestors first. Return False if it is prioritized or requested."""
        if name in self._prioritized_names or name in self._root_names:
            return False
        path = self.get_dependency_path(name)
        self._prioritized_names = list(dict.fromkeys([*path, *self._prioritized_names]))
        return True

    def get_rank(
        self, name: str, requirements: Iterable[Dependency], pins: Mapping[str, Node]
    ) -> tuple[PriorityGroup, int]:
        """Return the group of `name` and its position there. The lowest rank is pinned first."""
        if name in self._prioritized_names:
            return PriorityGroup.PRIORITIZED, self._prioritized_names.index(name)
        position = self._discovery_positions.get(name, 0)
        project = self._wheel_index.get_project(name)
        if has_optional_variants(name, self._wheel_index):
            return PriorityGroup.FOLLOWING, position
        if _is_fixed(project, requirements, pins):
            return PriorityGroup.FIXED, position
        if project and project.role in ("runtime", "part"):
            return PriorityGroup.FOLLOWING, position
        if name in self._root_names:
            return PriorityGroup.REQUESTED, position
        if name in self._conflicting_names:
            return PriorityGroup.CONFLICTING, position
        return PriorityGroup.OTHER, position

    def _prioritize_extension(self, name: str) -> bool:
        """Pin an extension before its framework, so that it selects a build it has a wheel for."""
        project = self._wheel_index.get_project(name)
        if not (project and project.extended_framework):
            return False
        return self.swap_priority(name, project.extended_framework)


def _is_fixed(
    project: Project | None, requirements: Iterable[Dependency], pins: Mapping[str, Node]
) -> bool:
    """Return True if `requirements` or `pins` determine the candidate of a package.

    `project` has its wheel-index rules, and is None if there are none.
    """
    if project and project.role == "part":
        return project.family_lead in pins or any(
            isinstance(item, ProjectRequirement) and item.selects_build for item in requirements
        )
    return any(map(allows_one_release, requirements))


def allows_one_release(requirement: Dependency) -> bool:
    """Return True if `requirement` leaves no choice of release, and so affects the order."""
    if not isinstance(requirement, ProjectRequirement):
        return True
    return requirement.is_pin or requirement.direct is not None
