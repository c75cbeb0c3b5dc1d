"""The files that uv locks together, and the extras and groups to select builds for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from accelpick.config.options import Options
from accelpick.config.project_discovery import find_project
from accelpick.config.project_file import is_script
from accelpick.config.pyproject import Pyproject, Selection
from accelpick.config.uv_workspace import find_workspace_root, list_workspace_members
from accelpick.errors import InputError
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.rules import get_supported_backends


class DependencyList(NamedTuple):
    """An extra or a group of the project file `path`, or else its dependencies."""

    path: Path
    selection: Selection | None = None


@dataclass(frozen=True, eq=False)
class Workspace:
    """A project or a script, with the other members of its workspace if it has one."""

    project: Pyproject
    members: Sequence[Pyproject]  # The first is the root, from which alone uv reads constraints.
    required_lists: Sequence[DependencyList]  # Those that flags name.
    # uv resolves these with the others, but a machine need not be able to install them.
    optional_lists: Sequence[DependencyList]
    omitted_lists: Sequence[DependencyList]
    # The selected extra or group that conflicts with others, which must not get its builds.
    scope: Selection | None

    @property
    def root(self) -> Pyproject:
        return self.members[0]

    @property
    def requires_python(self) -> SpecifierSet:
        return SpecifierSet(",".join(str(member.requires_python) for member in self.members))


def _find_project_file(options: Options) -> Path:
    """Return the file that -r names, or else the pyproject.toml of the current project."""
    paths = [Path(file).expanduser() for file in options.requirement_files]
    if options.editables or len(paths) > 1 or any(p.suffix in (".txt", ".in") for p in paths):
        hint = "add the other requirements first, with `uv add`"
        raise InputError("--write takes one pyproject.toml or script, and no other file", hint)
    if paths:
        return paths[0].absolute()
    project = find_project()
    if not (project and project.pyproject_path.is_file()):
        hint = "create one with `uv init`, or name a script with -r"
        raise InputError("there is no pyproject.toml to write to", hint)
    return project.pyproject_path


def _list_required_selections(project: Pyproject, options: Options) -> list[Selection]:
    required = [Selection("group", name) for name in project.select_groups(options.groups)]
    if project.has_static_dependencies:
        required += [Selection("extra", name) for name in project.select_extras(options.extras)]
    else:
        required += [Selection("extra", name) for name in options.extras]
    project.require_no_conflict(required)
    return required


def load_workspace(options: Options, wheel_index: WheelIndex) -> Workspace:
    """Read the project that `options` select, without the entries of an earlier --write."""
    path = _find_project_file(options)
    root = find_workspace_root(path)
    paths = list(dict.fromkeys(list_workspace_members(root))) if root else [path]
    members = [Pyproject(member_path, without_written=True) for member_path in paths]
    project = next(member for member in members if member.path.resolve() == path.resolve())
    if not (root or is_script(path) or project.has_project_table):
        hint = "uv needs that table; `accelpick pick --format uv` prints the builds"
        raise InputError(f"{path} has no [project] table", hint)
    required = _list_required_selections(project, options)
    scopes = [selection for selection in required if is_conflicting(project, selection)]
    if len(scopes) > 1:
        message = f"{scopes[0]} and {scopes[1]} each conflict with others"
        raise InputError(message, "select one of them")
    required_lists = [DependencyList(project.path, selection) for selection in required]
    optional_lists, omitted_lists = _partition_other_lists(
        members, required_lists, wheel_index, only_default_groups=len(required) > len(scopes)
    )
    scope = scopes[0] if scopes else None
    return Workspace(project, members, required_lists, optional_lists, omitted_lists, scope)


def _partition_other_lists(
    members: Sequence[Pyproject],
    required_lists: Sequence[DependencyList],
    wheel_index: WheelIndex,
    *,
    only_default_groups: bool,
) -> tuple[list[DependencyList], list[DependencyList]]:
    """Return the lists to resolve with `required_lists`, and then those to omit."""
    optional_lists, omitted_lists = [], []
    for member in members:
        default_groups = [Selection("group", name) for name in member.list_default_groups()]
        alternatives = _list_cpu_alternatives(member, wheel_index)
        for selection in _list_selections(member):
            target = DependencyList(member.path, selection)
            if target in required_lists:
                continue
            is_omitted = only_default_groups and selection not in default_groups
            if is_omitted or selection in alternatives or is_conflicting(member, selection):
                omitted_lists.append(target)
            else:
                optional_lists.append(target)
    return optional_lists, omitted_lists


def _list_cpu_alternatives(project: Pyproject, wheel_index: WheelIndex) -> list[Selection]:
    """Return the extras that name a CPU-only project, for which another extra has a substitute.

    For example, `cpu` has onnxruntime and `gpu` has onnxruntime-gpu. A user installs one of them.
    """
    extras = project.list_extras() if project.has_static_dependencies else []
    common_names = {r.name for r in project.list_dependencies(())} if extras else set()
    names_by_extra = {
        extra: {r.name or "" for r in project.list_dependencies([extra])} - common_names
        for extra in extras
    }

    def is_replaced(name: str, own_names: set[str]) -> bool:
        generic_name = wheel_index.get_substitute_group(name)
        rules = wheel_index.get_project(name) if generic_name else None
        if not (rules and get_supported_backends(rules) == {"cpu"}):
            return False
        other_names = set().union(*names_by_extra.values()) - own_names
        return generic_name in map(wheel_index.get_substitute_group, other_names)

    return [
        Selection("extra", extra)
        for extra, names in names_by_extra.items()
        if any(is_replaced(name, names) for name in names)
    ]


def is_conflicting(project: Pyproject, selection: Selection) -> bool:
    return any(selection in conflict for conflict in project.list_conflicts())


def _list_selections(project: Pyproject) -> list[Selection]:
    """Return the extras and groups that can be listed without running a build backend."""
    extras = project.list_extras() if project.has_static_dependencies else []
    return [
        *(Selection("extra", name) for name in extras),
        *(Selection("group", name) for name in project.list_groups()),
    ]
