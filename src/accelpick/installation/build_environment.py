"""A temporary virtual environment, and the build backend of one source tree that runs in it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name
lazy import build
lazy from pyproject_hooks import BuildBackendWarning

from accelpick.environment.site_packages import find_installed_distributions
from accelpick.environment.target import Interpreter
from accelpick.errors import InstallerError
from accelpick.machine.markers import MarkerEvaluator
from accelpick.models.release import DistributionMetadata
from accelpick.prefixes import get_python_path
from accelpick.value_classes import value_class
lazy from accelpick.config.project_build_settings import ProjectBuildSettings
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.index.metadata import parse_metadata, read_local_wheel_metadata
lazy from accelpick.index.unpacked_wheels import UnpackedWheelCache
lazy from accelpick.installation import import_probe, installers
lazy from accelpick.installation.wheel_linker import link_wheels

type Distribution = Literal["wheel", "editable"]


@value_class
class BuildRequest:
    """One use of the build backend of `source_tree`."""

    source_tree: Path
    env: Mapping[str, str]
    activity: str  # The subject of "... failed".
    project_name: str  # It is empty until the metadata of a directory has been read.
    settings: ProjectBuildSettings
    version: str = ""  # It is empty if only the build backend can tell.
    builds_wheel: bool = False
    distribution: Distribution = "wheel"
    pins: Mapping[str, str] = field(default_factory=dict)
    # For an extension, which sees the target's packages: the wheels that are installed with it.
    companion_wheels: Sequence[Path] | None = None
    # The directories of the installed packages that an extension also sees.
    site_directories: Sequence[str] = ()
    # The versions of the frameworks and GPU libraries that the target provides, by name.
    target_versions: Mapping[str, str] = field(default_factory=dict)
    extra_requirements: Sequence[str] = ()


class BuildEnvironment:
    """The new virtual environment `prefix`, in which the build backend for `request` runs."""

    def __init__(
        self,
        prefix: Path,
        request: BuildRequest,
        interpreter: Interpreter,
        installer: str | None,
        unpacked_wheels: UnpackedWheelCache | None,
    ) -> None:
        """Wheels are linked from `unpacked_wheels`, or else installed by `installer`."""
        installers.create_venv(interpreter, prefix)
        self._request = request
        self._interpreter = interpreter
        self._installer_name = installer
        self._unpacked_wheels = unpacked_wheels
        self._python = get_python_path(prefix)
        self._site_directory = next(
            prefix.glob("lib/*/site-packages"), prefix / "Lib/site-packages"
        )
        import_probe.install_import_probe(self._site_directory)
        env = {**os.environ, **request.env, **request.settings.variables}
        program_directories = [str(self._python.parent)]
        if not request.settings.is_isolated:
            program_directories.append(os.path.dirname(interpreter.executable))
        self._env = env | {
            "PATH": os.pathsep.join([*program_directories, *os.get_exec_path(env)]),
            "VIRTUAL_ENV": str(prefix),
            "PYTHONPATH": "",
        }
        self._config_settings = request.settings.config_settings or None

    def _create_builder(self, env: Mapping[str, str] | None = None) -> build.ProjectBuilder:
        """Return the backend's interface. Its hooks get the variables `env` in addition."""

        def run_hook(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            hook_env = {**self._env, **(env or {}), **(extra_environ or {})}
            installers.run_subprocess(cmd, self._request.activity, cwd, hook_env)

        # The build backend's warnings are for the package's authors.
        warnings.filterwarnings("ignore", category=BuildBackendWarning)
        return build.ProjectBuilder(self._request.source_tree, str(self._python), run_hook)

    def list_static_requirements(self) -> set[str]:
        return self._create_builder().build_system_requires

    def list_dynamic_requirements(self, distribution: Distribution) -> set[str]:
        return self._create_builder().get_requires_for_build(distribution, self._config_settings)

    def list_program_requirements(self, distribution: Distribution) -> set[str]:
        """Return the dynamic requirements on a host that has no programs, such as CMake."""
        builder = self._create_builder({"PATH": str(self._python.parent)})
        try:
            return builder.get_requires_for_build(distribution, self._config_settings)
        except build.BuildException, build.BuildBackendException, InstallerError:
            return set()  # The backend needs a program that no package provides, such as git.

    def build_distribution(self, output_directory: Path) -> Path:
        builder, distribution = self._create_builder(), self._request.distribution
        return Path(builder.build(distribution, output_directory, self._config_settings))

    def build_metadata(self, output_directory: Path) -> DistributionMetadata:
        """Return the metadata of the wheel, which is built if the backend has no cheaper hook."""
        dist_info = self._create_builder().prepare("wheel", output_directory, self._config_settings)
        if dist_info:
            return parse_metadata(Path(dist_info, "METADATA").read_bytes())
        return read_local_wheel_metadata(self.build_distribution(output_directory))

    def list_missing_modules(self) -> Iterable[str]:
        """Return the top-level modules that the build backend has failed to import."""
        return import_probe.read_missing_modules(self._site_directory)

    def find_distributions(self) -> dict[str, InstalledDistribution]:
        return find_installed_distributions([str(self._site_directory)])

    def install_wheels(self, wheels: Sequence[Path]) -> None:
        if not wheels:
            return
        python = str(self._python)
        installer = installers.create_installer(self._installer_name, self._interpreter)
        if not self._unpacked_wheels:
            installers.install_wheels(installer, python, wheels)
            return
        names = map(installers.get_wheel_project_name, wheels)
        if replaced_names := sorted(self.find_distributions().keys() & names):
            installers.uninstall_packages(installer, python, replaced_names)
        base = self._interpreter
        python_info = Interpreter(python, base, wheel_index=base.wheel_index).python_info
        paths = [self._unpacked_wheels.unpack_local_wheel(wheel) for wheel in wheels]
        link_wheels(paths, python, python_info)

    def expose_target_packages(self) -> None:
        """Make the target's final packages importable: the companion wheels, then the installed."""
        build_tools = self.find_distributions()
        wheels = self._request.companion_wheels or ()
        self.install_wheels(
            [path for path in wheels if installers.get_wheel_project_name(path) not in build_tools]
        )
        lines = [
            f"import site; site.addsitedir({directory!a})\n"
            for directory in self._request.site_directories
        ]
        (self._site_directory / "target.pth").write_text("".join(lines))

    def require_installed(self, requirement_lines: Iterable[str]) -> None:
        """Raise InstallerError unless the exposed packages satisfy `requirement_lines`."""
        installed = find_installed_distributions(self._request.site_directories)
        installed |= self.find_distributions()
        markers = MarkerEvaluator(self._interpreter.machine)
        for requirement in markers.get_applicable_requirements(sorted(requirement_lines)):
            package = installed.get(canonicalize_name(requirement.name))
            if not (package and requirement.specifier.contains(package.version, prereleases=True)):
                raise InstallerError(
                    f"{self._request.activity} failed: {requirement} is not installed",
                    "install it first: check-build-dependencies applies to this build",
                )
