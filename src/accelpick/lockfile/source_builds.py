"""The build dependencies and variables of the packages that a lock builds from source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from packaging.version import Version
lazy import build

from accelpick.config.requirements import ConfigSettingPairs
from accelpick.errors import InputError, Refusal
from accelpick.input_files import read_toml
from accelpick.lockfile.entries import build_entry, collect_commits, sort_files
from accelpick.lockfile.model import BuildFile
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.tags import get_tag_ranker
from accelpick.models.platform_index import PlatformIndex
from accelpick.redaction import redact_setting
from accelpick.resolution.model import Candidate
from accelpick.resolution.preferences import Pin, Preferences
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput, create_build_environment_inputs
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class
lazy from accelpick.config.project_build_settings import select_project_settings
lazy from accelpick.index.client import DynamicRequirements, MetadataRequest, Repository
lazy from accelpick.index.declared_metadata import read_setup_requirements


@value_class
class SourceBuildSettings:
    """What an installer needs to reproduce the source builds of a lock. See `Lock`."""

    build_requires: dict[str, dict[str, str]] = field(default_factory=dict)
    build_files: dict[str, dict[str, BuildFile]] = field(default_factory=dict)
    build_env: dict[str, str] = field(default_factory=dict)
    config_settings: dict[str, ConfigSettingPairs] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)
    # The CPUs that build dependencies from a platform index require.
    required_cpus: set[str] = field(default_factory=set)


@value_class(eq=False)
class _SourceBuild:
    """A `candidate` in `source_tree` that has to be built for the lock of `result`."""

    candidate: Candidate
    source_tree: Path
    result: ResolutionResult
    preferences: Preferences
    config_settings: ConfigSettingPairs


class BuildDependencyResolver:
    """Resolves and hashes the build requirements that projects declare, or their backends add."""

    def __init__(
        self, repository: Repository, previous_pins: Mapping[str, Mapping[str, Pin]]
    ) -> None:
        """`previous_pins` has the pins of each package's build dependencies in the old lock."""
        self._repository = repository
        self._previous_pins = previous_pins
        self._source_trees: dict[str, Path] = {}

    def resolve_build_dependencies(self, result: ResolutionResult) -> SourceBuildSettings:
        """Return the settings for the source builds in `result`, and for those that they need."""
        candidates = result.solution.candidates
        pending = [
            candidate
            for _, candidate in sorted(candidates.items())
            if candidate.from_source and not candidate.installed
        ]
        # A plain installer takes one set of constraints, so builds share versions where they can.
        common_pins = {name: Pin.from_candidate(other) for name, other in candidates.items()}
        settings = SourceBuildSettings()
        visited = set()
        while pending:
            candidate = pending.pop(0)
            if (candidate.name, candidate.version) in visited:
                continue
            visited.add((candidate.name, candidate.version))
            # Builds of two versions of a project share its pins.
            recorded = settings.build_requires.get(candidate.name, {})
            pins = {**common_pins, **self._previous_pins.get(candidate.name, {})}
            pins |= {name: Pin(Version(text), from_source=True) for name, text in recorded.items()}
            source_build = _SourceBuild(
                candidate,
                self._fetch_source_tree(candidate),
                result,
                Preferences(pins, avoid_build_env=True),
                _get_config_settings(result, candidate),
            )
            build_result = self._resolve_environment(source_build)
            self._record_build(source_build, build_result, settings)
            for name, dependency in sorted(build_result.solution.candidates.items()):
                common_pins.setdefault(name, Pin.from_candidate(dependency))
                if dependency.from_source:
                    pending.append(dependency)
        return settings

    def _record_build(
        self, source_build: _SourceBuild, result: ResolutionResult, settings: SourceBuildSettings
    ) -> None:
        """Add `source_build` to `settings`. `result` is its build environment."""
        name = source_build.candidate.name
        dependencies = result.solution.candidates
        files = settings.build_files.setdefault(name, {})
        for dependency_name, dependency in sorted(dependencies.items()):
            if isinstance(dependency.index, PlatformIndex) and dependency.index.cpu:
                settings.required_cpus.add(dependency.index.cpu)
            versions = settings.build_requires.setdefault(name, {})
            if dependency_name not in versions:
                versions[dependency_name] = str(dependency.version)
                if dependency.file:
                    files[dependency_name] = self._create_build_file(result, dependency)
        for variable, value in source_build.candidate.build.env.items():
            settings.build_env.setdefault(variable, value)
        if pairs := source_build.config_settings:
            settings.config_settings[name] = tuple((k, redact_setting(v)) for k, v in pairs)
        settings.commits.update(collect_commits(dependencies.values()))

    def _create_build_file(self, result: ResolutionResult, candidate: Candidate) -> BuildFile:
        entry = build_entry(result, candidate, self._repository)
        machine = result.served_machine
        releases = [] if entry.from_source else [[file.tag for file in entry.files]]
        oldest_platform = get_tag_ranker(machine).find_oldest_platform(releases)
        files = sort_files(entry.files, machine, oldest_platform)
        url = None
        # The project itself gives the URL of a direct reference.
        if entry.url and not (candidate.direct or entry.url.startswith("file:")):
            url = sanitize_url(entry.url)
        return BuildFile(files[0].filename, tuple(file.sha256 or "" for file in files), url)

    def _resolve_environment(self, source_build: _SourceBuild) -> ResolutionResult:
        """Return the build environment of `source_build`, with its dynamic requirements."""
        try:
            requirements = self._list_static_requirements(source_build)
            result = self._resolve_requirements(source_build, requirements)
            dynamic = self._find_dynamic_requirements(source_build, result)
            if dynamic.required:
                requirements += dynamic.required
                result = self._resolve_requirements(source_build, requirements)
        except (Refusal, InputError) as error:
            message = f"{source_build.candidate} has to be built, and cannot be\n{error.message}"
            raise Refusal(message, error.hint) from None
        optional = list(dynamic.optional)
        if not _has_build_system_table(source_build.source_tree):
            optional.append("wheel")  # Older releases of pip add it to the default requirements.
        for line in optional:
            with suppress(Refusal, InputError):
                extended = self._resolve_requirements(source_build, [*requirements, line])
                # A build that would have to compile CMake first is left to use the system's.
                if _list_source_names(extended) <= _list_source_names(result):
                    requirements.append(line)
                    result = extended
        return result

    def _list_static_requirements(self, source_build: _SourceBuild) -> list[str]:
        """Return `build-system.requires`, as the wheel index and the user's settings change it."""
        name, result = source_build.candidate.name, source_build.result
        try:
            declared = build.ProjectBuilder(source_build.source_tree).build_system_requires
        except build.BuildException as error:
            raise InputError(str(error)) from None
        candidates = result.solution.candidates
        runtime_versions = None
        if candidates.get(name) is source_build.candidate:
            runtime_versions = {key: str(item.version) for key, item in candidates.items()}
        settings = select_project_settings(result.inputs.options.sources.build, name)
        extra_requirements = settings.list_extra_requirements(runtime_versions)
        return result.wheel_index.get_build_requirements(name, {*declared, *extra_requirements})

    def _find_dynamic_requirements(
        self, source_build: _SourceBuild, static_result: ResolutionResult
    ) -> DynamicRequirements:
        """Return what the backend requests, or else what is known without running it."""
        candidate, machine = source_build.candidate, source_build.result.machine
        wheel_index = static_result.wheel_index
        dependencies = static_result.solution.candidates
        # An extension's backend imports its framework, and BLIS takes minutes to compile.
        is_expensive = wheel_index.is_extension(candidate.name) or any(
            map(wheel_index.get_project_role, _list_source_names(static_result))
        )
        if not is_expensive:
            request = MetadataRequest(
                source_build.source_tree,
                is_sdist=bool(candidate.file),
                env=candidate.build.env,
                python=machine.python,
                project_name=candidate.name,
                config_settings=source_build.config_settings,
            )
            if requirements := self._repository.get_dynamic_requirements(
                request,
                candidate.file.sha256 if candidate.file else None,
                {name: str(dependencies[name].version) for name in sorted(dependencies)},
                machine.platform,
                editable=bool(candidate.direct and candidate.direct.editable),
            ):
                return requirements
        setup_requirements = read_setup_requirements(source_build.source_tree)
        lines = wheel_index.get_build_requirements(candidate.name, setup_requirements)
        return DynamicRequirements((), lines)

    def _resolve_requirements(
        self, source_build: _SourceBuild, requirements: Sequence[str]
    ) -> ResolutionResult:
        result, source_tree = source_build.result, source_build.source_tree
        inputs = create_build_environment_inputs(
            requirements,
            result.inputs.options,
            project_directory=None if self._repository.is_temporary(source_tree) else source_tree,
            wheel_index=result.wheel_index,
        )
        resolver_input = ResolverInput(
            inputs,
            result.machine,
            self._repository,
            preferences=source_build.preferences,
            wheel_index=result.wheel_index,
        )
        return resolve_input(resolver_input)

    def _fetch_source_tree(self, candidate: Candidate) -> Path:
        if candidate.direct and candidate.direct.source_tree:
            return candidate.direct.source_tree
        assert candidate.file
        if candidate.file.url not in self._source_trees:
            self._source_trees[candidate.file.url] = self._repository.unpack_sdist(candidate.file)
        return self._source_trees[candidate.file.url]


def _get_config_settings(result: ResolutionResult, candidate: Candidate) -> ConfigSettingPairs:
    """Return the --config-settings of the user's requirement that `candidate` satisfies."""
    if result.solution.candidates.get(candidate.name) is not candidate:
        return ()
    requests = [request for request in result.requests if request.name == candidate.name]
    return next((request.config_settings for request in requests if request.config_settings), ())


def _has_build_system_table(source_tree: Path) -> bool:
    path = source_tree / "pyproject.toml"
    return path.is_file() and "build-system" in read_toml(path)


def _list_source_names(result: ResolutionResult) -> set[str]:
    return {name for name, item in result.solution.candidates.items() if item.from_source}
