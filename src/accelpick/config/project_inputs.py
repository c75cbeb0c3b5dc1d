"""What projects add to a request: dependencies, groups, Python versions and sources."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from accelpick.config.options import Options
from accelpick.config.pyproject import BuildMetadata, Pyproject, Selection, combine_markers
from accelpick.config.requirements import InputRequirement
from accelpick.config.uv_sources import UvSources
from accelpick.config.uv_workspace import find_workspace_root
from accelpick.errors import InputError
from accelpick.urls import convert_to_url, get_local_path
from accelpick.wheel_index.model import WheelIndex


@dataclass(frozen=True)
class ProjectInputs:
    """The contents of the pyproject.toml files that `-r` and `--group` name."""

    requirements: Sequence[InputRequirement]
    constraints: Sequence[InputRequirement]
    group_files: Sequence[Path]  # The files from which dependency groups were read.
    requires_python_by_project: Mapping[Path, SpecifierSet]
    notes: Sequence[str]


def _is_vendor_source(
    constraint: InputRequirement, options: Options, wheel_index: WheelIndex
) -> bool:
    """Return True if `constraint` only names a vendor's build, which accelpick chooses itself."""
    name = constraint.name or ""
    if not constraint.index:
        return False
    if not (wheel_index.get_project_role(name) or wheel_index.is_variant_dependency(name)):
        return False
    return is_vendor_index(constraint.index.url, options, wheel_index)


def is_vendor_index(index_url: str, options: Options, wheel_index: WheelIndex) -> bool:
    """Return True if `index_url` is that of a vendor's index, or of its mirror."""
    mirror_urls = tuple(convert_to_url(url).rstrip("/") + "/" for url in options.mirrors.values())
    url = index_url.rstrip("/") + "/"
    return wheel_index.is_vendor_url(url) or url.startswith(mirror_urls)


def _list_source_constraints(
    sources: UvSources,
    requirements: Iterable[InputRequirement],
    options: Options,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
    *,
    wheel_index: WheelIndex,
) -> list[InputRequirement]:
    """Return a constraint for each of `sources` that applies to one of `requirements`."""
    names = dict.fromkeys(r.name or "" for r in requirements if not r.url)
    names = dict.fromkeys(filter(options.sources.allows_project_source, names))
    constraints = (c for name in names for c in sources.iter_constraints(name, extras, groups))
    return [
        constraint
        for constraint in constraints
        if not _is_vendor_source(constraint, options, wheel_index)
    ]


def _apply_url_source(
    requirement: InputRequirement, constraints: Sequence[InputRequirement]
) -> InputRequirement:
    """Return `requirement` with the URL that one of `constraints` gives it on every machine."""
    for constraint in constraints:
        if constraint.name == requirement.name and constraint.url and not constraint.marker:
            return replace(
                requirement,
                url=constraint.url,
                is_editable=constraint.is_editable,
                is_relative_path=constraint.is_relative_path,
            )
    return requirement


def _find_pyproject(requirement: InputRequirement) -> Path | None:
    """Return the pyproject.toml in the local directory that `requirement` names, if any."""
    directory = get_local_path((requirement.url or "").partition("#")[0])
    if directory and (path := directory / "pyproject.toml").is_file():
        return path
    return None


def _list_possible_dependencies(
    path: Path, extras: Sequence[str], sources: UvSources
) -> list[InputRequirement]:
    """Return the dependencies in `path`, or every name in `sources` if they are dynamic."""
    project = Pyproject(path)
    if not project.has_static_dependencies:
        return [InputRequirement(name) for name in sources.names]
    return project.list_dependencies([extra for extra in extras if extra in project.list_extras()])


def iter_directory_constraints(
    requirements: Sequence[InputRequirement],
    options: Options,
    *,
    wheel_index: WheelIndex,
) -> Iterator[InputRequirement]:
    """Yield the sources of the dependencies of each local project among `requirements`.

    pip ignores these sources. An index applies even so, because it marks a package as private.
    """
    pending = list(requirements)
    visited = set()
    while pending:
        requirement = pending.pop(0)
        extras = requirement.extras
        path = _find_pyproject(requirement)
        if not path or (path, extras) in visited:
            continue
        visited.add((path, extras))
        sources = UvSources(path)
        if not sources.names:
            continue
        dependencies = _list_possible_dependencies(path, extras, sources)
        constraints = _list_source_constraints(
            sources, dependencies, options, extras, wheel_index=wheel_index
        )
        if options.installer != "uv":
            constraints = [constraint for constraint in constraints if constraint.index]
        yield from constraints
        pending += [_apply_url_source(dependency, constraints) for dependency in dependencies]


def list_build_sources(
    directory: Path,
    requirements: Sequence[InputRequirement],
    options: Options,
    *,
    wheel_index: WheelIndex,
) -> list[InputRequirement]:
    """Return the sources that the project in `directory` gives its build `requirements`."""
    path = directory / "pyproject.toml"
    if not path.is_file():
        return []
    return _list_source_constraints(UvSources(path), requirements, options, wheel_index=wheel_index)


def _parse_group_options(groups: Iterable[str], files: Sequence[Path]) -> dict[Path, list[str]]:
    """Return the names of `groups` by file. The default file is the first of `files`."""
    default_path = files[0] if files else Path("pyproject.toml")
    names_by_path: dict[Path, list[str]] = {}
    for text in groups:
        file, _, name = text.rpartition(":")
        names_by_path.setdefault(Path(file) if file else default_path, []).append(name)
    return names_by_path


def _select_extras(projects: Sequence[Pyproject], names: Sequence[str]) -> list[Sequence[str]]:
    """Return the extras of each of `projects`. Each of `names` must be in at least one."""
    declared_names = {extra for project in projects for extra in project.list_extras()}
    return [
        project.select_extras(
            [
                name
                for name in map(canonicalize_name, names)
                if name in project.list_extras() or name not in declared_names
            ]
        )
        for project in projects
    ]


class _ProjectReader:
    """Collects the requirements of projects, and the constraints that their sources impose."""

    def __init__(
        self, options: Options, build_metadata: BuildMetadata, wheel_index: WheelIndex
    ) -> None:
        self._options = options
        self._build_metadata = build_metadata
        self._wheel_index = wheel_index
        self.requirements: list[InputRequirement] = []
        self.constraints: list[InputRequirement] = []
        # The projects, with their extras, that are being replaced by their dependencies.
        self._expanding: set[tuple[Path, tuple[str, ...]]] = set()

    def open_project(self, path: Path) -> Pyproject:
        without_written = bool(self._options.rewritten_file)
        return Pyproject(path, self._build_metadata, without_written=without_written)

    def add_dependencies(
        self,
        project: Pyproject,
        dependencies: Sequence[InputRequirement],
        extras: Sequence[str],
        groups: Sequence[str] = (),
    ) -> None:
        """Add the `dependencies` that `project` has with `extras` and `groups`."""
        sources = _list_source_constraints(
            UvSources(project.path, without_written=bool(self._options.rewritten_file)),
            dependencies,
            self._options,
            extras,
            groups,
            wheel_index=self._wheel_index,
        )
        self.constraints += [source for source in sources if source.index or source.marker]
        for dependency in dependencies:
            self._add_requirement(_apply_url_source(dependency, sources))

    def _add_requirement(self, requirement: InputRequirement) -> None:
        """Add `requirement`, or its dependencies if it is a project that is not installed."""
        path = _find_pyproject(requirement)
        project = self.open_project(path) if path else None
        if not (project and (project.is_virtual or self._is_rewritten(project))):
            self.requirements.append(requirement)
            return
        key = (project.path, requirement.extras)
        if key in self._expanding:
            return
        self._expanding.add(key)
        dependencies = [
            replace(item, marker=combine_markers(requirement.marker, item.marker))
            for item in project.list_dependencies(requirement.extras)
        ]
        self.add_dependencies(project, dependencies, requirement.extras)
        self._expanding.remove(key)

    def _is_rewritten(self, project: Pyproject) -> bool:
        """Return True if the metadata of `project` has entries that `pick --write` replaces."""
        root = self._options.rewritten_file
        return bool(root and root.resolve() == find_workspace_root(project.path))


def _iter_unread_table_notes(project: Pyproject, options: Options) -> Iterator[str]:
    """Yield a note for each table of `project` that changes its own tool's result, if unread."""
    pixi_table = project.get_tool_table("pixi")
    if "dependencies" in pixi_table or "pypi-dependencies" in pixi_table:
        yield (
            f"the dependencies in [tool.pixi] of {project.path} are left to pixi; "
            "`accelpick check` tests its lock"
        )
    uv_table = project.get_tool_table("uv")
    keys = [key for key in ("constraint-dependencies", "override-dependencies") if key in uv_table]
    if keys and options.installer != "uv":
        yield f"the {' and '.join(keys)} of {project.path} apply only with --installer uv"


def read_projects(
    files: Sequence[Path], options: Options, build_metadata: BuildMetadata, wheel_index: WheelIndex
) -> ProjectInputs:
    """Read the project `files`, with the extras and groups that `options` select."""
    if options.extras and not files:
        raise InputError("--extra needs a project", "add -r pyproject.toml")
    group_names = _parse_group_options(options.groups, files)
    reader = _ProjectReader(options, build_metadata, wheel_index)
    projects = {path: reader.open_project(path) for path in [*files, *group_names]}
    selected_extras = _select_extras([projects[path] for path in files], options.extras)
    extras_by_path = dict(zip(files, selected_extras, strict=True))
    for path, project in projects.items():
        extras = extras_by_path.get(path, ())
        groups = project.select_groups(group_names.get(path, ()))
        project.require_no_conflict(
            [*(Selection("extra", n) for n in extras), *(Selection("group", n) for n in groups)]
        )
        dependencies = project.list_dependencies(extras) if path in files else []
        if groups:
            dependencies += project.list_group_dependencies(groups)
        reader.add_dependencies(project, dependencies, extras, groups)
    return ProjectInputs(
        reader.requirements,
        reader.constraints,
        list(group_names),
        {path: projects[path].requires_python for path in files},
        [note for path in files for note in _iter_unread_table_notes(projects[path], options)],
    )
