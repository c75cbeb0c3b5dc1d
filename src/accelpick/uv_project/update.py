"""Merging the builds of every platform into the files of a workspace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from accelpick.config.options import Options
from accelpick.config.project_file import is_script
from accelpick.config.pyproject import DEFAULT_GROUP, Pyproject, Selection
from accelpick.config.requirements import InputRequirement
from accelpick.config.written_entries import KeyPath
from accelpick.errors import InputError, Refusal
from accelpick.machine.model import ASSUMED_ORIGIN, Machine
from accelpick.machine.shared import format_machine_names
from accelpick.machine.tags import format_platform_marker, get_marker_environment
from accelpick.output.uv_project import require_no_placeholders, require_no_secret_settings
from accelpick.output_files import write_files_atomically
from accelpick.planning.plan import Plan
from accelpick.redaction import redact_secrets
from accelpick.resolution.result import ResolutionResult
from accelpick.uv_project.document import ProjectDocument
from accelpick.uv_project.entries import (
    Entry,
    EntryKind,
    is_declared_framework,
    list_declaring_names,
    list_entries,
    list_requesting_names,
)
from accelpick.uv_project.environments import require_pins_for_older_pythons
from accelpick.uv_project.markers import Condition, format_complement, iter_conditions
from accelpick.uv_project.resolution import PlatformResults
from accelpick.uv_project.settings import UV_KEYS, add_flag_indexes, add_package_settings
from accelpick.uv_project.sources import SourceWriter
from accelpick.uv_project.workspace import DependencyList, Workspace
from accelpick.wheel_index.model import WheelIndex

_CONSTRAINT_KEYS = (*UV_KEYS, "constraint-dependencies")
_OVERRIDE_KEYS = (*UV_KEYS, "override-dependencies")


@dataclass(frozen=True)
class ProjectUpdate:
    """The result of `pick --write`. docs/library.md describes the fields."""

    path: Path
    written: Sequence[Path]
    plans: Sequence[Plan]
    pins: Sequence[str]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "path": str(self.path),
            "written": list(map(str, self.written)),
            "plans": [plan.to_json() for plan in self.plans],
            "pins": self.pins,
            "notes": self.notes,
        }


@dataclass(frozen=True, eq=False)
class _ConditionalEntry:
    """An entry, with the results that need it and the condition that selects their machines."""

    entry: Entry
    condition: Condition
    results: Sequence[ResolutionResult]
    machines: Sequence[Machine]

    @property
    def requirement(self) -> str:
        return f"{self.entry.text} ; {self.condition}"

    @property
    def requesting_names(self) -> set[str]:
        name = self.entry.name
        return set().union(*(list_requesting_names(result, name) for result in self.results))


def _iter_conditional_entries(platform: PlatformResults) -> Iterator[_ConditionalEntry]:
    """Yield the entries of `platform`, each for as many Pythons as share it.

    A Python without a solution gets the entries of the one before it, so that uv reports the
    missing wheel instead of installing a build that was not checked.
    """
    results_by_entry: dict[Entry, dict[int, ResolutionResult]] = {}
    for minor in platform.minor_versions:
        solved_versions = [version for version in platform.results if version <= minor]
        if not solved_versions:
            continue
        result = platform.results[max(solved_versions)].result
        for entry in list_entries(result):
            results_by_entry.setdefault(entry, {})[minor] = result
    for entry, results in results_by_entry.items():
        for condition, minor_versions in iter_conditions(platform, results):
            machine = platform.machines[0]
            machines = [machine.with_python(f"3.{n}", None, ASSUMED_ORIGIN) for n in minor_versions]
            yield _ConditionalEntry(
                entry, condition, [results[n] for n in minor_versions], machines
            )


class WorkspaceEditor:
    """One run of `pick --write`, after the resolutions."""

    def __init__(self, workspace: Workspace, options: Options, wheel_index: WheelIndex) -> None:
        self._workspace = workspace
        self._options = options
        self._wheel_index = wheel_index
        self._members = {member.path: member for member in workspace.members}
        self._documents = {path: ProjectDocument(path) for path in self._members}
        self._root_document = self._documents[workspace.root.path]
        self._default_list = self._select_default_list(workspace.project)

    def _select_default_list(self, project: Pyproject) -> DependencyList:
        """Return the list for a dependency that belongs in no other, which uv always installs."""
        if project.has_static_dependencies:
            return DependencyList(project.path)
        group = next(iter(project.list_default_groups()), DEFAULT_GROUP)
        return DependencyList(project.path, Selection("group", group))

    def update_files(
        self, requirements: Sequence[InputRequirement], platforms: Sequence[PlatformResults]
    ) -> ProjectUpdate:
        """Add the user's `requirements` and the builds of `platforms`, and write what changed."""
        plans = [plan for platform in platforms for plan in platform.build_primary_plans()]
        items = [item for platform in platforms for item in _iter_conditional_entries(platform)]
        for requirement in requirements:
            self._add_requirement(requirement, plans)
        require_pins_for_older_pythons(self._root_document, platforms)
        self._require_compatible_lists(items, platforms)
        self._add_requirement_entries(items)
        self._add_overrides(items)
        for plan in plans:
            require_no_secret_settings(plan)
            add_package_settings(self._root_document, plan)
        source_writer = SourceWriter(self._workspace, [*self._documents.values()], self._options)
        for item in items:
            if item.entry.kind is EntryKind.SOURCE:
                _require_enabled_source(item)
                source_writer.add_source(item.entry, item.condition, item.machines)
        notes = [*source_writer.apply_changes(), *self._iter_notes(platforms)]
        index_urls = add_flag_indexes(self._root_document, plans[0], self._wheel_index)
        require_no_placeholders(" ".join([*index_urls, *(item.entry.text for item in items)]))
        contents = {path: document.render_content() for path, document in self._documents.items()}
        changed_contents = {path: content for path, content in contents.items() if content}
        write_files_atomically(changed_contents)
        return ProjectUpdate(
            path=self._workspace.root.path,
            written=list(changed_contents),
            plans=plans,
            pins=[item.requirement for item in items if item.entry.kind is EntryKind.CONSTRAINT],
            notes=list(map(redact_secrets, dict.fromkeys(notes))),
        )

    def _get_list_keys(self, target: DependencyList) -> KeyPath:
        """Return the keys of `target`, whose name is spelled as in its file."""
        selection = target.selection
        if not selection:
            return ("dependencies",) if is_script(target.path) else ("project", "dependencies")
        keys: KeyPath = ("dependency-groups",)
        if selection.kind == "extra":
            keys = ("project", "optional-dependencies")
        names = self._documents[target.path].get_value(keys) or ()
        return *keys, next(
            (n for n in names if canonicalize_name(n) == selection.name), selection.name
        )

    def _add_dependency(self, target: DependencyList, text: str, *, record: bool = True) -> None:
        project = self._members[target.path]
        if target.selection and target.selection.kind == "group":
            if target == self._default_list and "default-groups" in project.get_tool_table("uv"):
                if not project.list_default_groups():
                    message = (
                        f"{target.path} has no static dependencies or default group for {text}"
                    )
                    raise InputError(message, "name a group in tool.uv.default-groups")
        self._documents[target.path].add_item(self._get_list_keys(target), text, record=record)

    def _list_dependencies(self, target: DependencyList) -> list[InputRequirement]:
        project, selection = self._members[target.path], target.selection
        if not project.has_static_dependencies and not (selection and selection.kind == "group"):
            return []
        if not selection:
            return project.list_dependencies(())
        if selection.kind == "extra":
            return project.list_dependencies([selection.name])
        return project.list_group_dependencies([selection.name])

    def _add_requirement(self, requirement: InputRequirement, plans: Sequence[Plan]) -> None:
        """Add an argument of the command as the user's own dependency, as `uv add` does."""
        text = requirement.to_string()
        is_portable = any(text in plan.requested for plan in plans)
        if requirement.extras or "+" in str(requirement.specifier):
            text = text if is_portable else str(requirement.name)
        existing = self._list_dependencies(self._default_list)
        if not any(text in (other.name, other.to_string()) for other in existing):
            self._add_dependency(self._default_list, text, record=False)

    def _select_lists(self, item: _ConditionalEntry) -> list[DependencyList]:
        """Return the lists that lead to the package of `item`, so that an extra stays optional."""
        workspace = self._workspace
        if workspace.scope:
            return [DependencyList(workspace.project.path, workspace.scope)]
        names = item.requesting_names
        lists = [DependencyList(path) for path in self._members]
        lists += [*workspace.required_lists, *workspace.optional_lists]
        selected: list[DependencyList] = []
        unlisted_names = set(names)
        for target in lists:
            listed_names = {requirement.name for requirement in self._list_dependencies(target)}
            unlisted_names -= listed_names
            if names & listed_names and DependencyList(target.path) not in selected:
                selected.append(target)
        if unlisted_names or not selected:
            return [self._default_list, *(t for t in selected if t.path != workspace.project.path)]
        return selected

    def _add_conditional_dependency(self, target: DependencyList, item: _ConditionalEntry) -> None:
        """Add `item` to `target`, and make a framework a direct dependency on every platform.

        uv gives platforms different releases only where one list has a requirement for each.
        """
        name = item.entry.name
        dependencies = self._list_dependencies(target)
        is_framework = any(is_declared_framework(result, name) for result in item.results)
        if is_framework and all(dependency.name != name for dependency in dependencies):
            requesting_names = item.requesting_names
            markers = [other.marker for other in dependencies if other.name in requesting_names]
            for marker in markers if markers and all(markers) else [None]:
                self._add_dependency(target, InputRequirement(name, marker=marker).to_string())
            if item.entry.text == name:
                return
        self._add_dependency(target, item.requirement)

    def _is_installed_with(self, target: DependencyList, item: _ConditionalEntry) -> bool:
        """Return True if uv installs the package of `item` with `target`, on all its machines."""
        dependencies = self._list_dependencies(target)
        dependencies += self._list_dependencies(DependencyList(target.path))
        for result, machine in zip(item.results, item.machines, strict=True):
            names = list_declaring_names(result, item.entry.name)
            if not any(r.name in names and _is_applicable(r, machine) for r in dependencies):
                return False
        return True

    def _add_requirement_entries(self, items: Sequence[_ConditionalEntry]) -> None:
        for item in items:
            kind = item.entry.kind
            if kind is EntryKind.CONSTRAINT and not self._workspace.scope:
                self._root_document.add_item(_CONSTRAINT_KEYS, item.requirement)
            elif kind in (EntryKind.CONSTRAINT, EntryKind.DEPENDENCY):
                for target in self._select_lists(item):
                    self._add_conditional_dependency(target, item)
            elif kind is EntryKind.UNDECLARED:
                for target in self._select_lists(item):
                    if not self._is_installed_with(target, item):
                        self._add_conditional_dependency(target, item)
            elif kind is EntryKind.EXCLUSION:
                self._root_document.add_item((*UV_KEYS, "exclude-dependencies"), item.entry.text)

    def _add_overrides(self, items: Sequence[_ConditionalEntry]) -> None:
        """Restrict each replaced project to the platforms that have no substitute for it."""
        items_by_name: dict[str, list[_ConditionalEntry]] = {}
        for item in items:
            if item.entry.kind is EntryKind.OVERRIDE:
                items_by_name.setdefault(item.entry.name, []).append(item)
        for name, group in items_by_name.items():
            overrides = group[0].results[0].inputs.options.sources.modifiers.overrides
            if any(override.name == name for override in overrides):
                message = f"the override of {name} would install it over its substitute"
                raise InputError(message, "remove it from override-dependencies")
            self._require_substitute_in_other_lists(name, group)
            marker = format_complement([item.condition for item in group])
            self._root_document.add_item(_OVERRIDE_KEYS, f"{group[0].entry.text} ; {marker}")

    def _require_substitute_in_other_lists(
        self, name: str, items: Sequence[_ConditionalEntry]
    ) -> None:
        """Refuse to override `name` if a list that is not edited would be left without it."""
        workspace = self._workspace
        names = {name}
        for result in (result for item in items for result in item.results):
            substitute = result.get_resolved_name(name)
            names |= list_requesting_names(result, substitute) - {substitute}

        def requires_generic(target: DependencyList) -> bool:
            return any(other.name in names for other in self._list_dependencies(target))

        if workspace.scope:
            lists = [self._default_list, *workspace.optional_lists, *workspace.omitted_lists]
        else:  # If the dependencies have the substitute, so has every other list.
            lists = [
                t for t in workspace.omitted_lists if not requires_generic(DependencyList(t.path))
            ]
        if target := next(filter(requires_generic, lists), None):
            raise InputError(
                f"uv can replace {name} only in the whole project, and "
                f"{target.selection or 'project.dependencies'} of {target.path} needs it",
                f"move the substitute of {name} to the project's dependencies",
            )

    def _require_compatible_lists(
        self, items: Sequence[_ConditionalEntry], platforms: Sequence[PlatformResults]
    ) -> None:
        """Refuse a pin that contradicts a list that was not resolved, as `uv lock` would fail."""
        lists = [
            t for each in platforms for result in each.results.values() for t in result.refusals
        ]
        if not self._workspace.scope:
            lists += self._workspace.omitted_lists
        pins = [item for item in items if item.entry.kind is EntryKind.CONSTRAINT]
        for target in dict.fromkeys(lists):
            for requirement in self._list_dependencies(target):
                if item := next((pin for pin in pins if _is_excluded(pin, requirement)), None):
                    raise Refusal(
                        f"{item.results[0].machine.platform} needs {item.entry.text}, but "
                        f"{target.selection} of {target.path} requires {requirement.to_string()}",
                        "uv resolves both together; relax that requirement, or give it a marker",
                    )

    def _iter_notes(self, platforms: Sequence[PlatformResults]) -> Iterator[str]:
        if names := [str(target.selection) for target in self._workspace.omitted_lists]:
            yield f"no builds were selected for {', '.join(names)}; --extra and --group add them"
        for platform in platforms:
            name = platform.machines[0].platform
            yield from _iter_refusal_notes(platform)
            for minor, result in sorted(platform.results.items()):
                if result.omitted_machines:
                    machine_names = format_machine_names(result.omitted_machines)
                    yield f"the pins for Python 3.{minor} are not for {machine_names}"
            if versions := [f"3.{n}" for n in platform.minor_versions if n not in platform.results]:
                yield f"on {name}, the project cannot be installed for Python {', '.join(versions)}"
        markers = tuple(format_platform_marker(platform.machines[0]) for platform in platforms)
        for document in self._documents.values():
            for entry in document.previous_entries:
                marker = str(entry).partition(" ; ")[2].partition(" and python_version")[0]
                if marker.startswith("sys_platform ==") and marker not in markers:
                    yield f"the earlier pins for {marker} were removed; --machine keeps a machine"


def _iter_refusal_notes(platform: PlatformResults) -> Iterator[str]:
    """Yield a note for each extra or group that some Python of `platform` cannot install."""
    reasons_by_list: dict[DependencyList, dict[int, str]] = {}
    for minor, result in sorted(platform.results.items()):
        for target, reason in result.refusals.items():
            reasons_by_list.setdefault(target, {})[minor] = reason
    for target, reasons in reasons_by_list.items():
        subject = platform.machines[0].platform
        if len(reasons) < len(platform.results):
            subject += f" with Python {', '.join(f'3.{minor}' for minor in reasons)}"
        reason = reasons[max(reasons)]
        yield f"on {subject}, no builds were selected for {target.selection}: {reason}"


def _require_enabled_source(item: _ConditionalEntry) -> None:
    name, sources = item.entry.name, item.results[0].inputs.options.sources
    if item.entry.index and not sources.allows_project_source(name):
        message = f"{name} needs an entry in [tool.uv.sources], which uv's no-sources disables"
        raise InputError(message, "remove that setting, or add --pypi-only")


def _is_applicable(requirement: InputRequirement, machine: Machine) -> bool:
    return not requirement.marker or requirement.marker.evaluate(get_marker_environment(machine))


def _is_excluded(pin: _ConditionalEntry, requirement: InputRequirement) -> bool:
    """Return True if `requirement` excludes the version of `pin` on one of its machines."""
    if requirement.name != pin.entry.name:
        return False
    for result in pin.results:
        candidate = result.solution.candidates.get(pin.entry.name)
        if candidate and _is_applicable(requirement, result.machine):
            if not requirement.specifier.contains(candidate.version, prereleases=True):
                return True
    return False
