"""Applying --extra and --group to the pylock.toml files of a request."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from accelpick.config.options import Options
from accelpick.config.pylock_file import (
    apply_selection,
    parse_pylock_argument,
    read_pylock_requirements,
    require_declared_names,
)
from accelpick.config.pyproject import WILDCARD
from accelpick.config.requirements import PylockOrigin
from accelpick.config.requirements_file import RequirementCollector


@dataclass(frozen=True)
class _Names:
    """The values of --extra or of --group, divided between the locks and a project."""

    for_locks: Sequence[str]
    for_project: Sequence[str]


def select_pylock_packages(collector: RequirementCollector, options: Options) -> Options:
    """Apply the extras and groups of `options` to the locks in `collector`, and return the rest.

    As in uv, a group's name alone replaces a lock's default groups. As in pip, FILE:NAME adds to
    them if -r names that file too.
    """
    requirements = collector.requirements
    has_project = bool(collector.pyproject_paths)
    origins = {item.pylock.path.resolve(): item.pylock for item in requirements if item.pylock}
    groups_by_path, other_groups = _split_lock_groups(options.groups)
    extra_names = _divide_names(
        options.extras, list(origins.values()), "extra", has_project=has_project
    )
    group_names = _divide_names(
        other_groups,
        list(origins.values()),
        "dependency group",
        has_project=has_project or Path("pyproject.toml").is_file(),
    )
    group_files = [path for path in groups_by_path if path not in origins]
    added = [item for path in group_files for item in read_pylock_requirements(path)]
    selected = []
    for requirement in (*requirements, *added):
        if origin := requirement.pylock:
            path = origin.path.resolve()
            own_groups = _expand_names(groups_by_path.get(path, ()), origin.groups)
            require_declared_names(origin, "dependency group", own_groups, origin.groups)
            if path in origins:
                default_groups = _expand_names(group_names.for_locks, origin.groups)
                own_groups += default_groups or origin.default_groups
            own_extras = _expand_names(extra_names.for_locks, origin.extras)
            own_extras += origin.requested_extras
            selected.append(apply_selection(requirement, own_extras, own_groups))
        else:
            selected.append(requirement)
    collector.requirements = selected
    collector.requirement_files += group_files
    return replace(options, extras=extra_names.for_project, groups=group_names.for_project)


def _split_lock_groups(groups: Sequence[str]) -> tuple[dict[Path, list[str]], list[str]]:
    """Return the names of the `groups` that are written as LOCK:NAME by lock, and the others."""
    names_by_path: dict[Path, list[str]] = {}
    other_groups = []
    for text in groups:
        file, _, name = text.rpartition(":")
        if argument := parse_pylock_argument(file):
            names_by_path.setdefault(argument[0].resolve(), []).append(canonicalize_name(name))
        else:
            other_groups.append(text)
    return names_by_path, other_groups


def _divide_names(
    values: Sequence[str], origins: Sequence[PylockOrigin], kind: str, *, has_project: bool
) -> _Names:
    """Give each of `values` to the locks that declare it, or else to the project if there is one.

    `kind` is "extra" or "dependency group".
    """
    declared = [name for o in origins for name in (o.extras if kind == "extra" else o.groups)]
    for_locks: list[str] = []
    for_project = []
    for text in values:
        name = canonicalize_name(text)
        is_declared = name in declared or (name == WILDCARD and bool(declared))
        if not origins or ":" in text or (has_project and not is_declared):
            for_project.append(text)
            continue
        if name != WILDCARD:
            require_declared_names(origins[0], kind, [name], declared)
        for_locks.append(name)
    return _Names(for_locks, for_project)


def _expand_names(names: Collection[str], declared_names: Sequence[str]) -> list[str]:
    return list(declared_names if WILDCARD in names else names)
