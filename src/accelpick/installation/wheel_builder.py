"""Producing a wheel for each change of a plan, by downloading it or by building it from source.

Build requirements go through accelpick's resolver too. They therefore come from the same indexes,
thinc is built against a compatible BLIS, and no installer's wheel cache is ever used.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
lazy import build

from accelpick.config.options import Options
from accelpick.config.requirements import ConfigSettingPairs, parse_input_requirement
from accelpick.environment.target import Interpreter
from accelpick.errors import AccelpickError, InputError, InstallerError, NetworkError
from accelpick.index.client import DynamicRequirements, MetadataRequest, Repository
from accelpick.machine.model import Machine
from accelpick.models.release import DistributionFile, DistributionMetadata
from accelpick.planning.plan import Package, Plan
from accelpick.progress import report_activity
lazy from accelpick.config.project_build_settings import (
    ProjectBuildSettings,
    select_project_settings,
)
lazy from accelpick.environment.site_packages import find_installed_distributions
lazy from accelpick.index import build_systems
lazy from accelpick.index.cache import Cache
lazy from accelpick.index.metadata import (
    read_local_wheel_metadata,
    read_static_metadata,
)
lazy from accelpick.installation.build_environment import (
    BuildEnvironment,
    BuildRequest,
    Distribution,
)
lazy from accelpick.installation.build_failures import create_build_error
lazy from accelpick.installation.installers import ProcessError
lazy from accelpick.installation.locked_builds import LockedBuilds
lazy from accelpick.installation.package_downloads import download_packages
lazy from accelpick.installation.toolchain import get_toolchain_variables, require_toolchain
lazy from accelpick.machine.markers import MarkerEvaluator
lazy from accelpick.planning.plan_builder import build_plan
lazy from accelpick.resolution.resolver import resolve_input
lazy from accelpick.resolution.resolver_input import ResolverInput, create_build_environment_inputs

log = logging.getLogger("accelpick")
_MAX_BUILD_DEPTH = 6


class FrameworkRequiredError(Exception):
    """A build backend requires the packages `names`, which its environment must not download."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(set(names))
        super().__init__(*self.names)


def _get_source_url(package: Package) -> str:
    source = package.direct or package.file
    return source.url if source else ""


class WheelBuilder:
    """Downloads wheels, and builds source distributions in temporary virtual environments."""

    def __init__(
        self,
        repository: Repository,
        options: Options,
        interpreter: Interpreter,
        machine: Machine | None,
        *,
        locked_builds: LockedBuilds | None,
        target_site_directories: Sequence[str],
    ) -> None:
        """Build under `interpreter`, with build requirements for `machine`, or else for the host.

        `locked_builds` restricts the build requirements of a lock. `target_site_directories`
        has the installed packages that an extension is compiled against.
        """
        self._repository = repository
        self._wheel_index = repository.wheel_index
        self._options = options
        self.interpreter = interpreter
        self._machine = machine
        self._locked_builds = locked_builds
        self._target_site_directories = target_site_directories
        self._build_depth = 0
        self._built_wheels: dict[object, Path] = {}
        # The newest wheel from each source, by URL.
        self._latest_wheels: dict[str, Path] = {}
        # By URL, the build requirements of each source that turned out to need a framework.
        self._framework_requirements: dict[str, Sequence[str]] = {}
        self._forbids_gpu_downloads = False
        # The version of Python that the plan is for, which `interpreter` may lack.
        self.planned_python = machine.python if machine else None

    def set_interpreter(self, interpreter: Interpreter, machine: Machine) -> None:
        """Run later builds under `interpreter`, for a plan that is for `machine`."""
        self.interpreter = interpreter
        self.planned_python = machine.python
        if self._machine:
            self._machine = machine

    def with_interpreter(self, interpreter: Interpreter) -> WheelBuilder:
        """Return a builder that runs under `interpreter`, with build requirements for the host."""
        return WheelBuilder(
            self._repository,
            self._options,
            interpreter,
            None,
            locked_builds=self._locked_builds,
            target_site_directories=(),
        )

    def prepare_wheels(
        self, plan: Plan, on_download: Callable[[int], None] | None = None
    ) -> list[Path]:
        """Return a verified wheel for each change of `plan`, without changing any environment."""
        if not plan.changes:
            return []
        require_toolchain(plan, self.interpreter)
        env = get_toolchain_variables(plan)
        files = download_packages(plan.changes, self._repository, on_download)
        wheels = []
        extensions = []
        for package in plan.changes:
            # Any other extension is found by its first build, which records what it requires.
            if package.name in plan.extensions and self._wheel_index.is_extension(package.name):
                extensions.append(package)
            elif not package.needs_build:
                wheels.append(files[package.name])
            elif not self._options.sources.build.is_isolated(package.name):
                extensions.append(package)
            else:
                try:
                    wheels.append(self._get_built_wheel(package, plan, env))
                except FrameworkRequiredError:
                    extensions.append(package)
        extension_wheels = [
            self._get_built_wheel(package, plan, env, wheels) for package in extensions
        ]
        if not self._build_depth:
            self._require_locked_dependencies(plan)
        return [*wheels, *extension_wheels]

    def get_built_wheels(self, plan: Plan) -> dict[str, Path]:
        """Return the wheels that `prepare_wheels` has built for `plan`, by name."""
        return {
            package.name: self._latest_wheels[_get_source_url(package)]
            for package in plan.changes
            if package.needs_build
        }

    def add_built_requirements(self, package: Package, lines: Sequence[str]) -> bool:
        """Make the built `package` require `lines` from now on. Return True if any is new."""
        url = _get_source_url(package)
        metadata = self._repository.get_built_metadata(url)
        if not metadata or set(lines) <= set(metadata.requires):
            return False
        metadata = metadata._replace(requires=[*metadata.requires, *lines])
        self._repository.record_built_metadata(url, metadata)
        return True

    def _require_locked_dependencies(self, plan: Plan) -> None:
        """Refuse a locked source whose wheel has other dependencies than where it was locked."""
        sources = [package for package in plan.changes if package.needs_build]
        if not (self._locked_builds and sources):
            return
        installed_names = find_installed_distributions(self._target_site_directories).keys()
        modifiers = self._options.sources.modifiers
        for package in sources:
            tree = package.direct.source_tree if package.direct and not package.file else None
            if tree and read_static_metadata(tree, sdist=False):
                continue  # Its dependencies are the same on every machine.
            metadata = read_local_wheel_metadata(self._latest_wheels[_get_source_url(package)])
            name, version = package.name, package.version
            metadata = modifiers.find_declared_metadata(name, version) or metadata
            metadata = modifiers.modify_metadata(metadata, name, version)
            self._locked_builds.require_locked_dependencies(metadata, plan, installed_names)

    def has_unplanned_requirements(self, plan: Plan) -> bool:
        """Return True if a wheel that was built for `plan` requires something that `plan` lacks.

        The metadata of each such wheel is stored in the repository, for the next resolution.
        """
        requirement_lines: list[str] = []
        for package in plan.changes:
            url = _get_source_url(package)
            if package.needs_build and not self._repository.get_built_metadata(url):
                # Static dependencies are final, and only they are bound to the project's indexes.
                tree = package.direct.source_tree if package.direct else None
                metadata = read_static_metadata(tree, sdist=False) if tree else None
                metadata = metadata or read_local_wheel_metadata(self._latest_wheels[url])
                requirement_lines += metadata.requires
                metadata = build_systems.add_framework_requirements(
                    metadata, self._framework_requirements.get(url, ()), self._wheel_index
                )
                self._repository.record_built_metadata(url, metadata)
        versions = {package.name: package.version for package in plan.packages or ()}
        markers = MarkerEvaluator(plan.machine)
        for requirement in markers.get_applicable_requirements(requirement_lines):
            version = versions.get(canonicalize_name(requirement.name))
            if not (version and requirement.specifier.contains(version, prereleases=True)):
                return True
        return False

    def build_metadata(
        self, source: MetadataRequest, frameworks: Sequence[str] = ()
    ) -> DistributionMetadata:
        """Return the metadata that the build backend of `source` generates.

        If it needs a GPU package, `FrameworkRequiredError` is raised. Those in `frameworks` are
        instead taken from the interpreter's environment, or downloaded if this is a real install.
        """
        log.info("Running the build backend of %s for its metadata", source.tree.name)
        request = self._create_query(source, f"reading the metadata of {source.tree.name}")
        forbids_downloads = True
        if frameworks and request.settings.is_isolated:
            directories = self.interpreter.python_info["site_packages"]
            versions = self._get_gpu_package_versions((), directories)
            if versions.keys() >= set(frameworks):
                request = replace(
                    request,
                    companion_wheels=(),
                    site_directories=directories,
                    target_versions=versions,
                )
            elif self._machine:
                extra_requirements = [*request.extra_requirements, *frameworks]
                request = replace(request, extra_requirements=extra_requirements)
                forbids_downloads = False
            else:
                raise FrameworkRequiredError(frameworks)
        with (
            self._restrict_downloads(forbids_downloads),
            self._open_environment(request) as environment,
        ):
            self._install_dynamic_requirements(environment, request)
            return environment.build_metadata(self._repository.create_temporary_directory())

    def list_dynamic_requirements(
        self, source: MetadataRequest, pins: Mapping[str, str], *, editable: bool
    ) -> DynamicRequirements:
        """Return what the build backend of `source` requests, with its requirements at `pins`.

        If it needs a GPU package, `FrameworkRequiredError` is raised.
        """
        log.info("Running the build backend of %s for its requirements", source.tree.name)
        activity = f"reading the build requirements of {source.tree.name}"
        request = replace(self._create_query(source, activity), pins=pins)
        required: set[str] = set()
        optional: set[str] = set()
        # The metadata of an editable project comes from the hooks for a wheel.
        distributions: list[Distribution] = ["wheel", "editable"] if editable else ["wheel"]
        with self._restrict_downloads(True), self._open_environment(request) as environment:
            for distribution in distributions:
                required |= environment.list_dynamic_requirements(distribution)
                optional |= environment.list_program_requirements(distribution)
        return DynamicRequirements(sorted(required), sorted(optional - required))

    def _create_query(self, source: MetadataRequest, activity: str) -> BuildRequest:
        """Return a request for a hook of `source` other than the one that builds its wheel."""
        settings = self._get_settings(source.project_name, source.config_settings)
        request = BuildRequest(
            source.tree,
            source.env,
            activity,
            source.project_name,
            settings,
            version=source.tree.name.rpartition("-")[2] if source.is_sdist else "",
            extra_requirements=settings.list_extra_requirements(None),
        )
        if settings.is_isolated:
            return request
        directories = self._target_site_directories or self.interpreter.python_info["site_packages"]
        return replace(request, companion_wheels=(), site_directories=directories)

    def _get_settings(self, name: str, requested: ConfigSettingPairs) -> ProjectBuildSettings:
        """Return the settings of the project `name`, whose requirement has `requested` ones."""
        if self._build_depth:
            requested = ()  # It is built as a build requirement, and not for that requirement.
        elif self._locked_builds:
            requested = self._locked_builds.get_config_settings(name)
        return select_project_settings(self._options.sources.build, name, requested)

    @contextmanager
    def _restrict_downloads(self, forbids_gpu_downloads: bool) -> Iterator[None]:
        previous_setting = self._forbids_gpu_downloads
        self._forbids_gpu_downloads = previous_setting or forbids_gpu_downloads
        try:
            yield
        finally:
            self._forbids_gpu_downloads = previous_setting

    def _get_gpu_package_versions(
        self, packages: Iterable[Package], site_directories: Sequence[str]
    ) -> dict[str, str]:
        """Return the GPU packages in `site_directories` after `packages` are installed there."""
        installed = find_installed_distributions(site_directories)
        versions = {name: str(distribution.version) for name, distribution in installed.items()}
        versions |= {package.name: package.version for package in packages}
        return {
            alias: version
            for name, version in versions.items()
            if build_systems.is_gpu_package(name, self._wheel_index)
            for alias in (name, self._wheel_index.get_substitute_group(name) or name)
        }

    def _get_built_wheel(
        self,
        package: Package,
        plan: Plan,
        env: Mapping[str, str],
        companion_wheels: Sequence[Path] | None = None,
    ) -> Path:
        """Build `package` at most once, since it can be a requirement and a build requirement.

        An extension, which has `companion_wheels`, is built again if its framework changes.
        """
        url = _get_source_url(package)
        requested_settings = self._repository.get_config_settings(package.name, url)
        settings = self._get_settings(package.name, requested_settings)
        self._require_plan_variables(package.name, settings, plan)
        site_directories = self._target_site_directories
        if self._build_depth and settings.is_isolated:
            site_directories = ()  # It is installed into a build environment, and not the target.
        target_versions = self._get_gpu_package_versions(plan.packages or (), site_directories)
        runtime_versions = None
        if not self._build_depth:
            runtime_versions = {item.name: item.version for item in plan.packages or ()}
        extra_requirements = settings.list_extra_requirements(runtime_versions)
        frameworks = None
        if companion_wheels is not None:
            frameworks = frozenset(self._filter_frameworks(target_versions).items())
        key = (
            url,
            self.interpreter.executable,
            frozenset(env.items()),
            frameworks,
            settings.cache_key,
            *extra_requirements,
        )
        if key not in self._built_wheels:
            direct = package.direct
            request = BuildRequest(
                self._get_source_tree(package),
                env,
                activity=f"building {package.name} {package.version}",
                project_name=package.name,
                settings=settings,
                version=package.version,
                builds_wheel=True,
                distribution="editable" if direct and direct.editable else "wheel",
                companion_wheels=companion_wheels,
                site_directories=site_directories,
                target_versions=target_versions,
                extra_requirements=extra_requirements,
            )
            try:
                self._built_wheels[key] = self._build_wheel(request)
            except FrameworkRequiredError as error:
                declared = build_systems.list_build_requirements(
                    request.source_tree, self._wheel_index
                )
                self._framework_requirements[url] = [*declared, *error.names]
                raise
        self._latest_wheels[url] = self._built_wheels[key]
        return self._built_wheels[key]

    def _filter_frameworks(self, versions: Mapping[str, str]) -> dict[str, str]:
        return {
            name: version
            for name, version in versions.items()
            if build_systems.is_framework(name, self._wheel_index)
        }

    def _get_source_tree(self, package: Package) -> Path:
        if package.direct and package.direct.source_tree:
            return package.direct.source_tree
        assert package.file
        return self._repository.unpack_sdist(package.file)

    def _require_plan_variables(
        self, name: str, settings: ProjectBuildSettings, plan: Plan
    ) -> None:
        """Raise InputError if `settings` replace a variable that selects the build of `name`."""
        if not self._wheel_index.get_project_role(name):
            return
        for variable, value in plan.build_env.items():
            if settings.variables.get(variable, value) != value:
                raise InputError(
                    f"extra-build-variables sets {variable} for {name}, "
                    f"whose build for this machine needs {variable}={value}",
                    "remove that variable from the setting",
                )

    def _build_wheel(self, request: BuildRequest) -> Path:
        with self._open_environment(request) as environment:
            self._install_dynamic_requirements(environment, request)
            log.info("Building %s %s", request.project_name, request.version)
            return environment.build_distribution(self._repository.create_temporary_directory())

    @contextmanager
    def _open_environment(self, request: BuildRequest) -> Iterator[BuildEnvironment]:
        """Yield a new environment that has the static build requirements of `request`."""
        if self._build_depth >= _MAX_BUILD_DEPTH:
            raise InstallerError(f"{request.activity} failed: its build requirements form a cycle")
        prefix = self._repository.create_temporary_directory()
        environment = BuildEnvironment(
            prefix,
            request,
            self.interpreter,
            self._options.installer,
            self._repository.unpacked_wheels,
        )
        self._build_depth += 1
        try:
            with report_activity(request.activity[0].upper() + request.activity[1:]):
                self._install_static_requirements(environment, request)
                yield environment
            self._require_imported_frameworks(environment, request)
        except (build.BuildException, build.BuildBackendException) as error:
            self._reject_unavailable(self._list_missing_frameworks(environment), request)
            hook_error = getattr(error, "exception", None)
            if isinstance(hook_error, ProcessError):
                raise self._explain_build_failure(hook_error, request) from None
            if isinstance(hook_error, AccelpickError):
                raise hook_error from None
            raise InstallerError(f"{request.activity} failed: {error}") from None
        finally:
            self._build_depth -= 1

    def _explain_build_failure(self, error: ProcessError, request: BuildRequest) -> InstallerError:
        release_files: Sequence[DistributionFile] = ()
        if listing := self._repository.indexes.find_loaded_listing(request.project_name):
            with suppress(InvalidVersion):
                release_files = listing.get(Version(request.version), ())
        return create_build_error(
            error,
            request,
            self.interpreter.machine,
            release_files=release_files,
            log_directory=Cache(self._options.cache_dir).get_directory("build-logs"),
            wheel_index=self._wheel_index,
        )

    def _list_missing_frameworks(self, environment: BuildEnvironment) -> list[str]:
        """Return the frameworks that the build backend in `environment` has failed to import."""
        modules = environment.list_missing_modules()
        return build_systems.get_module_frameworks(modules, self._wheel_index)

    def _require_imported_frameworks(
        self, environment: BuildEnvironment, request: BuildRequest
    ) -> None:
        """Reject a build that continued without one of the target's frameworks.

        Such a wheel usually lacks its compiled code. A project with rules is built as they say.
        """
        if request.builds_wheel and request.project_name not in self._wheel_index.projects:
            missing = self._list_missing_frameworks(environment)
            self._reject_unavailable(request.target_versions.keys() & missing, request)

    def _reject_unavailable(self, names: Iterable[str], request: BuildRequest) -> None:
        """Raise `FrameworkRequiredError` if the build must not download one of `names`."""
        if self._forbids_gpu_downloads:
            rejected = [
                name
                for name in names
                if build_systems.is_expensive_build_requirement(name, self._wheel_index)
            ]
        elif request.companion_wheels is None:
            frameworks = self._filter_frameworks(request.target_versions)
            rejected = [name for name in names if name in frameworks]
        else:
            rejected = []
        if rejected:
            raise FrameworkRequiredError(rejected)

    def _install_static_requirements(
        self, environment: BuildEnvironment, request: BuildRequest
    ) -> None:
        requirements = environment.list_static_requirements()
        if request.builds_wheel:
            # setup.py can fail on another missing module before it imports its framework.
            implied = build_systems.list_build_requirements(request.source_tree, self._wheel_index)
            self._reject_unavailable(map(build_systems.get_requirement_name, implied), request)
        if request.settings.is_isolated:
            self._install_build_requirements(environment, requirements, request)
        if request.companion_wheels is not None:
            environment.expose_target_packages()
        if not request.settings.is_isolated and self._options.sources.build.check_requirements:
            environment.require_installed(requirements)

    def _install_dynamic_requirements(
        self, environment: BuildEnvironment, request: BuildRequest
    ) -> None:
        if not request.settings.is_isolated:
            if self._options.sources.build.check_requirements:
                dynamic_requirements = environment.list_dynamic_requirements(request.distribution)
                environment.require_installed(dynamic_requirements)
            return
        dynamic_requirements = environment.list_dynamic_requirements(request.distribution)
        self._require_imported_frameworks(environment, request)
        if dynamic_requirements:
            requirements = environment.list_static_requirements() | dynamic_requirements
            self._install_build_requirements(environment, requirements, request)

    def _install_build_requirements(
        self, environment: BuildEnvironment, declared: Iterable[str], request: BuildRequest
    ) -> None:
        """Install `declared` and the extra requirements, except GPU packages of the target's."""
        provided = request.target_versions if request.companion_wheels is not None else {}
        lines = self._wheel_index.get_build_requirements(
            request.project_name if request.builds_wheel else "",
            {*declared, *request.extra_requirements},
        )
        names = {line: build_systems.get_requirement_name(line) for line in lines}
        self._reject_unavailable(set(names.values()) - provided.keys(), request)
        requirements = [line for line, name in names.items() if name not in provided]
        try:
            plan = self._resolve_build_requirements(environment, requirements, request, provided)
        except AccelpickError as error:
            message = f"{request.activity} failed on its build requirements\n{error.message}"
            if isinstance(error, NetworkError | InstallerError):
                raise error.with_message(message, error.hint) from None
            raise InstallerError(message, error.hint) from None
        packages = [package for package in plan.changes if package.name not in provided]
        package_names = [package.name for package in packages]
        self._reject_unavailable(package_names, request)
        if self._locked_builds:
            self._locked_builds.require_locked(
                request.project_name, package_names, request.activity
            )
        environment.install_wheels(self.prepare_wheels(replace(plan, packages=packages)))

    def _resolve_build_requirements(
        self,
        environment: BuildEnvironment,
        requirements: Sequence[str],
        request: BuildRequest,
        provided: Mapping[str, str],
    ) -> Plan:
        """Return the plan for `requirements`, beside the GPU packages that are `provided`."""
        # A build requirement that depends on a framework must suit the target's.
        pins = {**request.pins, **self._filter_frameworks(provided)}
        constraints = [parse_input_requirement(f"{name}=={pin}") for name, pin in pins.items()]
        if self._locked_builds:
            for name, locked in self._locked_builds.get_constraints(request.project_name).items():
                if name not in provided:
                    constraints += locked
        # As in uv, the [tool.uv.sources] of a downloaded archive do not apply.
        is_downloaded = self._repository.is_temporary(request.source_tree)
        inputs = create_build_environment_inputs(
            requirements,
            self._options,
            constraints,
            None if is_downloaded else request.source_tree,
            wheel_index=self._wheel_index,
        )
        resolver_input = ResolverInput(
            inputs,
            self._machine or self.interpreter.machine,
            self._repository,
            environment.find_distributions(),
            wheel_index=self._wheel_index,
        )
        return build_plan(resolve_input(resolver_input))
