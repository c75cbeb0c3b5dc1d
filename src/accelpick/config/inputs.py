"""Arguments, requirements files and the installer's configuration, merged into one request."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path

lazy from packaging.specifiers import SpecifierSet

from accelpick.config.build_settings import BuildSettings
from accelpick.config.dependency_modifiers import DependencyModifiers
from accelpick.config.installer_config import (
    InstallerConfig,
    load_installer_config,
    select_installer,
)
from accelpick.config.options import Options, Sources
from accelpick.config.project_file import get_tool_table, is_script, read_project_file
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.config.requirements_file import RequirementCollector
from accelpick.config.selections import remove_cancelled_selections
from accelpick.errors import InputError
from accelpick.urls import convert_to_url, get_local_path, is_relative_location
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.config.project_indexes import read_project_indexes
lazy from accelpick.config.project_inputs import (
    ProjectInputs,
    iter_directory_constraints,
    read_projects,
)
lazy from accelpick.config.pylock_selection import select_pylock_packages
lazy from accelpick.config.url_tokens import record_index_tokens, record_registry_tokens
lazy from accelpick.config.uv_files import ConfigFile
lazy from accelpick.models.release import DistributionMetadata

# Runs the build backend of a directory. The options say where its build requirements come from.
type BuildBackendRunner = Callable[[Path, Options], DistributionMetadata]


@value_class(eq=False)
class Inputs:
    """The requirements, constraints and options of a request."""

    requirements: Sequence[InputRequirement]
    constraints: Sequence[InputRequirement]
    options: Options  # Its `sources` are fully merged, and its `installer` is pip or uv.
    # The sources that a printed command must name, since the installer's settings lack them.
    command_sources: Sources = field(default_factory=Sources)
    notes: Sequence[str] = ()
    # The sources from flags and requirements files, without any installer's settings.
    explicit_sources: Sources = field(default_factory=Sources)
    requirement_files: Sequence[Path] = ()  # Every file of requirements that was read.
    requires_python_by_project: Mapping[Path, SpecifierSet] = field(default_factory=dict)

    def is_specified_by_relative_path(self, url: str) -> bool:
        """Return True if the user named the local `url`, or a parent of it, by a relative path."""
        path = get_local_path(url.partition("#")[0])
        if not path:
            return False
        urls = [
            convert_to_url(location)
            for location in _list_index_locations(self.options.sources)
            if is_relative_location(location)
        ]
        urls += [r.url or "" for r in (*self.requirements, *self.constraints) if r.is_relative_path]
        parents = filter(None, (get_local_path(other.partition("#")[0]) for other in urls))
        return any(path.is_relative_to(parent) for parent in parents)


def _list_index_locations(sources: Sources) -> list[str]:
    """Return the URL or path of every index and find-links page in `sources`."""
    locations = (sources.index_url, *sources.extra_index_urls, *sources.find_links)
    return [location for location in locations if location]


def record_url_tokens(
    options: Options, requirements: Sequence[InputRequirement], wheel_index: WheelIndex
) -> None:
    """Redact the tokens in the URLs of `options` and `requirements` from all later output."""
    index_urls = [*_list_index_locations(options.sources), *options.mirrors.values()]
    index_urls += [requirement.index.url for requirement in requirements if requirement.index]
    if index_urls:
        record_index_tokens(index_urls, wheel_index)
    file_urls = [*options.requirement_files, *options.sources.constraint_files]
    file_urls += [requirement.url for requirement in requirements if requirement.url]
    if file_urls:
        record_registry_tokens(file_urls, wheel_index)


def collect_inputs(
    requirements: Sequence[str],
    options: Options,
    prefix: Path | None = None,
    run_build_backend: BuildBackendRunner | None = None,
    *,
    wheel_index: WheelIndex,
) -> Inputs:
    """Parse `requirements`, and read the files, projects and settings that `options` imply.

    `prefix` is that of the target environment, which may have a pip.conf. `run_build_backend` is
    needed only for a project with dynamic dependencies.
    """
    arguments = [parse_input_requirement(text) for text in requirements]
    arguments += [parse_input_requirement(text, editable=True) for text in options.editables]
    collector = RequirementCollector(
        list(arguments),
        options=options,
        installs_nested_requirements=select_installer(options.requested_installer) == "pip",
    )
    for file in options.requirement_files:
        collector.read_file(file)
    has_request = collector.requirements or options.requirement_files or options.groups
    if not (has_request or options.sources.install.upgrade_installed):
        hint = "name one, such as jax, give -r FILE, or run this in a project's directory"
        raise InputError("no package was named", hint)
    if options.extras or options.groups:
        options = select_pylock_packages(collector, options)
    inputs = build_configured_inputs(collector, options, prefix, wheel_index=wheel_index)
    inputs = _add_configured_arguments(inputs, len(arguments), bool(collector.pyproject_paths))
    has_local_path = any(r.url and get_local_path(r.url) for r in inputs.requirements)
    if not (collector.pyproject_paths or options.extras or options.groups or has_local_path):
        return inputs

    def build_metadata(directory: Path) -> DistributionMetadata:
        assert run_build_backend
        return run_build_backend(directory, inputs.options)

    projects = read_projects(collector.pyproject_paths, inputs.options, build_metadata, wheel_index)
    inputs = _add_projects(inputs, projects, wheel_index)
    record_url_tokens(inputs.options, [*inputs.requirements, *inputs.constraints], wheel_index)
    return inputs


def _add_configured_arguments(inputs: Inputs, argument_count: int, has_project: bool) -> Inputs:
    """Return `inputs` with pip's config-settings for its first requirements, and uv's extras."""
    options = inputs.options
    requirements = list(inputs.requirements)
    if pairs := options.sources.build.requested_config_settings:
        requirements[:argument_count] = [
            replace(item, config_settings=tuple(pairs)) for item in requirements[:argument_count]
        ]
    if has_project:
        options = replace(options, extras=[*options.extras, *options.sources.extras])
    return replace(inputs, requirements=requirements, options=options)


def _add_projects(inputs: Inputs, projects: ProjectInputs, wheel_index: WheelIndex) -> Inputs:
    """Return `inputs` with `projects`, and with the sources of every local project it requires."""
    requirements = [*inputs.requirements, *projects.requirements]
    return replace(
        inputs,
        requirements=list(dict.fromkeys(requirements)),
        constraints=[
            *inputs.constraints,
            *projects.constraints,
            *iter_directory_constraints(requirements, inputs.options, wheel_index=wheel_index),
        ],
        requirement_files=[*inputs.requirement_files, *projects.group_files],
        requires_python_by_project=projects.requires_python_by_project,
        notes=[*inputs.notes, *projects.notes],
    )


def _read_configured_files(
    collector: RequirementCollector, files: Sequence[str], key: str, sources: Sources
) -> None:
    """Add `files` to `collector` as constraints. They are the value of the setting `key`."""
    for file in files:
        try:
            collector.read_file(file, constraint=True)
        except InputError as error:
            origins = sources.describe_settings(key, f"UV_{key.upper().replace('-', '_')}")
            error.hint = f"the file is named by {origins}"
            raise


def _read_constraints(
    collector: RequirementCollector, options: Options, config: InstallerConfig
) -> None:
    """Add the constraints that the flags in `options` and the settings in `config` name."""
    flag_sources, config_sources = options.sources, config.merged_sources
    for file in flag_sources.constraint_files:
        collector.read_file(file, constraint=True)
    # Without a request, as in `sync`, no package can be added.
    has_request = bool(collector.requirements or collector.pyproject_paths or options.groups)
    pip_sources = config.sources if config.installer == "pip" else config.inherited_sources
    for file in config_sources.constraint_files:
        is_read_by_pip = (
            options.requested_installer != "uv" and file in pip_sources.constraint_files
        )
        collector.installs_nested_requirements = has_request and is_read_by_pip
        _read_configured_files(collector, [file], "constraint", config_sources)
    for text in (*flag_sources.constraints, *config_sources.constraints):
        collector.constraints.append(parse_input_requirement(text))


def _read_setting_files(options: Options) -> Sources:
    """Return `options.sources` with the files of its overrides, exclusions and builds read."""
    sources = options.sources

    def read_files(files: Sequence[str], key: str) -> tuple[InputRequirement, ...]:
        collector = RequirementCollector(options=options)
        _read_configured_files(collector, files, key, sources)
        return tuple(collector.constraints)

    modifiers = sources.modifiers
    exclusions = read_files(modifiers.exclusion_files, "exclude")
    file_sources = Sources(
        modifiers=DependencyModifiers(
            overrides=read_files(modifiers.override_files, "override"),
            excluded_names=[requirement.name or "" for requirement in exclusions],
        ),
        build=BuildSettings(
            constraints=read_files(sources.build.constraint_files, "build-constraint")
        ),
    )
    return file_sources.merge_over(sources)


def _get_file_sources(collector: RequirementCollector, config: InstallerConfig) -> Sources:
    """Return the options in the files of `collector`, as the installer interprets them."""
    sources = collector.sources
    if config.installer != "pip":
        return sources
    is_implied = not (sources.no_require_hashes or config.sources.no_require_hashes)
    return replace(
        sources,
        require_hashes=sources.require_hashes or (collector.has_hash_options and is_implied),
        extra_index_urls=[
            url for url in sources.extra_index_urls if url not in collector.superseded_index_urls
        ],
    )


def _apply_explicit_options(
    config: InstallerConfig, explicit_sources: Sources, file_sources: Sources
) -> InstallerConfig:
    """Return `config` without those of pip's settings that `explicit_sources` cancel."""
    if config.installer != "pip":
        inherited_sources = remove_cancelled_selections(config.inherited_sources, explicit_sources)
        return replace(config, inherited_sources=inherited_sources)
    sources = remove_cancelled_selections(config.sources, explicit_sources)
    if file_sources.index_url:
        sources = replace(sources, extra_index_urls=())
    return replace(config, sources=sources)


def _list_pip_only_indexes(explicit_sources: Sources, config: InstallerConfig) -> list[str]:
    """Return the extra indexes that are in use only because uv inherits them from pip."""
    named_urls = (*explicit_sources.extra_index_urls, *config.sources.extra_index_urls)
    normalized_urls = {url.rstrip("/") for url in named_urls}
    inherited_urls = config.inherited_sources.extra_index_urls
    return [url for url in inherited_urls if url.rstrip("/") not in normalized_urls]


def _read_uv_project_table(collector: RequirementCollector, options: Options) -> ConfigFile | None:
    """Return the [tool.uv] table that replaces that of the current project, with its file."""
    path = options.rewritten_file or next(filter(is_script, collector.pyproject_paths), None)
    if not path:
        return None
    document = read_project_file(path, without_written=bool(options.rewritten_file))
    return path.absolute(), get_tool_table(document, "uv", path)


def build_configured_inputs(
    collector: RequirementCollector,
    options: Options,
    prefix: Path | None,
    *,
    wheel_index: WheelIndex,
) -> Inputs:
    """Return the contents of `collector`, with `options` merged over the installer's settings."""
    project_table = _read_uv_project_table(collector, options)
    config = load_installer_config(options.requested_installer, prefix, project_table)
    _read_constraints(collector, options, config)
    file_sources = _get_file_sources(collector, config)
    omits_uv = config.installer == "uv"  # Its indexes are then among its settings.
    for path in collector.pyproject_paths:
        project_indexes = read_project_indexes(path, omits_uv=omits_uv)
        file_sources = file_sources.merge_over(_remove_vendor_sources(project_indexes, wheel_index))
    if options.retarget:
        file_sources = _remove_vendor_sources(file_sources, wheel_index)
    explicit_sources = options.sources.merge_over(file_sources)
    config = _apply_explicit_options(config, explicit_sources, file_sources)
    command_sources = explicit_sources.merge_over(config.inherited_sources)
    sources = replace(
        command_sources.merge_over(config.sources),
        pip_index_urls=_list_pip_only_indexes(explicit_sources, config),
    )
    for location in _list_index_locations(sources):
        convert_to_url(location)  # Reject an invalid URL, whose password could not be redacted.
    options = replace(
        options,
        installer=config.installer,
        is_default_installer=config.installer != options.requested_installer,
        sources=sources,
    )
    record_url_tokens(options, [*collector.requirements, *collector.constraints], wheel_index)
    return Inputs(
        requirements=collector.requirements,
        constraints=collector.constraints,
        options=replace(options, sources=_read_setting_files(options)),
        command_sources=replace(command_sources, first_match=sources.first_match),
        explicit_sources=explicit_sources,
        requirement_files=collector.requirement_files,
    )


def _remove_vendor_sources(sources: Sources, wheel_index: WheelIndex) -> Sources:
    """Return `sources` without the indexes and the hash checking of another machine's builds."""
    return replace(
        sources,
        index_url=None if wheel_index.is_vendor_url(sources.index_url or "") else sources.index_url,
        extra_index_urls=[
            url for url in sources.extra_index_urls if not wheel_index.is_vendor_url(url)
        ],
        find_links=[url for url in sources.find_links if not wheel_index.is_vendor_url(url)],
        require_hashes=False,
    )
