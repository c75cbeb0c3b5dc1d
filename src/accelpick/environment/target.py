"""The environment to install into, and its interpreter."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from pathlib import Path

from accelpick.environment.isolation import is_isolated_venv
from accelpick.environment.new_venv import can_create_venv
from accelpick.errors import InputError
from accelpick.machine.model import Machine
from accelpick.prefixes import (
    find_conda_prefix,
    get_python_path,
    is_conda_prefix,
    is_missing_or_empty,
    require_writable,
)
from accelpick.replay import read_or_replay
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.conda_environment import CondaPrefix, find_prefix_by_name
lazy from accelpick.environment.conda_prefix import (
    get_metadata_directory_names,
    read_conda_meta_by_name,
)
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.environment.import_paths import probe_import_paths
lazy from accelpick.environment.inherited_packages import (
    find_inherited_distributions,
    list_directories,
    merge_distributions,
)
lazy from accelpick.environment.interpreter_discovery import iter_python_executables
lazy from accelpick.environment.site_packages import find_installed_distributions
lazy from accelpick.machine.host import build_machine_from_facts
lazy from accelpick.machine.probe_runner import InterpreterFacts, ProbeFacts, run_probe


class Interpreter:
    """A Python executable. It is probed once, when a fact about it is first required.

    `base_interpreter` is another Python on this host, whose hardware facts are reused.
    """

    def __init__(
        self,
        executable: str,
        base_interpreter: Interpreter | None = None,
        *,
        wheel_index: WheelIndex,
    ) -> None:
        self.executable = executable
        self._base_interpreter = base_interpreter
        self.wheel_index = wheel_index
        # Work that needs no fact, to do while the probe runs. It is skipped if no probe does.
        self.while_probing: Callable[[], object] | None = None

    @classmethod
    def from_specifier(cls, specifier: str, *, wheel_index: WheelIndex) -> Interpreter:
        """Find the Python for a path, a name on PATH, a version such as 3.12, or a prefix."""
        path = Path(specifier).expanduser()
        if path.is_dir():
            path = get_python_path(path)
        executable = shutil.which(path) or shutil.which(specifier)
        if not executable and re.fullmatch(r"3\.\d+t?", specifier):
            if interpreter := cls.find_version(specifier, wheel_index=wheel_index):
                return interpreter
        executable = executable or shutil.which(f"python{specifier}")
        if not executable:
            message = f"there is no Python at {specifier}"
            raise InputError(message, "name an interpreter with --python")
        # The path is not resolved, because the Python of a venv is a symbolic link.
        return cls(os.path.abspath(executable), wheel_index=wheel_index)

    @classmethod
    def find_version(
        cls,
        version: str,
        host: Interpreter | None = None,
        *,
        wheel_index: WheelIndex,
    ) -> Interpreter | None:
        """Return an installed CPython of the minor `version`, or None.

        With `host`, it must be for the same platform, and the hardware is not probed again.
        """
        for executable in iter_python_executables(version):
            interpreter = cls(str(executable), host, wheel_index=wheel_index)
            try:
                machine = interpreter.machine
            except InputError:  # For example, the shim of a pyenv version that is not active.
                continue
            if host and machine.platform != host.machine.platform:
                continue
            if machine.python == version:
                # What a shim runs depends on the current directory.
                interpreter.executable = interpreter.python_info["executable"]
                return interpreter
        return None

    @cached_property
    def _host_facts(self) -> ProbeFacts:
        hardware = self.wheel_index.hardware
        probe = partial(run_probe, self.executable, hardware, while_waiting=self.while_probing)
        if not self._base_interpreter:
            return read_or_replay(("host", self.executable), probe)
        python_facts = read_or_replay(("python", self.executable), partial(probe, only_python=True))
        return self._base_interpreter._host_facts | {"python": python_facts["python"]}

    @cached_property
    def machine(self) -> Machine:
        """Return this host, as detected by this Python."""
        return build_machine_from_facts(self._host_facts, wheel_index=self.wheel_index)

    @property
    def python_info(self) -> InterpreterFacts:
        return self._host_facts["python"]

    @property
    def is_externally_managed(self) -> bool:
        """True if an installer changes it only with `break-system-packages` (PEP 668)."""
        return self.python_info["externally_managed"] and not self.python_info["is_venv"]

    @cached_property
    def search_path(self) -> Sequence[str]:
        """Return `sys.path` as the user's programs have it, without the script's directory."""
        isolated_path = self.python_info["isolated_search_path"]
        if not (os.environ.get("PYTHONPATH") or self.python_info["has_user_site"]):
            return isolated_path
        return probe_import_paths(self.executable).search_path or isolated_path

    def get_installed_distributions(self) -> dict[str, InstalledDistribution]:
        """Return the distributions in the environment's own site directories, by name."""
        conda_prefix = self.conda_prefix
        conda_entries = read_conda_meta_by_name(conda_prefix) if conda_prefix else {}
        return find_installed_distributions(
            self.python_info["site_packages"], get_metadata_directory_names(conda_entries)
        )

    def get_inherited_distributions(self) -> dict[str, InstalledDistribution]:
        """Return the distributions on the rest of `sys.path`, including shadowed ones."""
        return find_inherited_distributions(self.search_path, self.python_info["site_packages"])

    def get_inherited_directories(self) -> list[str]:
        """Return the directories that have inherited distributions, in the order of `sys.path`."""
        return list_directories(self.get_inherited_distributions().values())

    def get_importable_distributions(self) -> dict[str, InstalledDistribution]:
        """Return the own or inherited distribution of each name that this Python imports."""
        return merge_distributions(
            self.get_installed_distributions(), self.get_inherited_distributions()
        )

    def get_new_venv_distributions(self) -> dict[str, InstalledDistribution]:
        """Return the distributions that a new venv of this Python inherits from PYTHONPATH."""
        if not os.environ.get("PYTHONPATH"):
            return {}
        return find_inherited_distributions(
            probe_import_paths(self.executable, with_user_site=False).search_path,
            self.python_info["site_packages"],
            ignored_directories=self.python_info["isolated_search_path"],
        )

    @property
    def conda_prefix(self) -> Path | None:
        return find_conda_prefix(self.executable)


@value_class(public=True)
class Target:
    """Where to install. If no field is set, it is the active environment.

    `venv` is created if it does not exist. `prefix` and `name` select a conda environment, which
    conda creates if it does not exist. With `ignore_inherited`, `pick` disregards the packages
    that the environment inherits. `break_system_packages` lets an externally managed Python be
    changed, as the installer's setting of that name does.
    """

    python: str | None = None
    venv: str | None = None
    system: bool = False
    prefix: str | None = None
    name: str | None = None
    ignore_inherited: bool = field(default=False, compare=False)
    break_system_packages: bool = field(default=False, compare=False)

    def get_directory(self) -> Path | None:
        """Return the absolute path of `prefix` or `venv`, if either is set."""
        directory = self.prefix or self.venv
        return Path(directory).expanduser().absolute() if directory else None


@value_class(eq=False)
class TargetEnvironment:
    """The environment that a `Target` selects.

    With `new_venv_directory`, `interpreter` is the Python from which to create that venv. With
    `unavailable_error`, a plan can be made, and an attempt to apply it raises that error.
    """

    interpreter: Interpreter
    prefix: Path | None
    new_venv_directory: Path | None = None
    unavailable_error: InputError | None = None
    break_system_packages: bool = False

    @property
    def python_executable(self) -> str:
        if self.new_venv_directory:
            return str(get_python_path(self.new_venv_directory))
        return self.interpreter.executable

    def get_installed_distributions(self) -> dict[str, InstalledDistribution]:
        if self.new_venv_directory or self.unavailable_error:
            return {}
        return self.interpreter.get_installed_distributions()

    def get_importable_distributions(self) -> dict[str, InstalledDistribution]:
        if self.unavailable_error:
            return {}
        if self.new_venv_directory:
            return self.interpreter.get_new_venv_distributions()
        return self.interpreter.get_importable_distributions()

    @property
    def site_directories(self) -> Sequence[str]:
        return () if self.new_venv_directory else self.interpreter.python_info["site_packages"]

    def can_inherit_packages(self) -> bool:
        """Return False if it is a venv that inherits no package. This does not probe its Python."""
        if os.environ.get("PYTHONPATH"):
            return True
        return bool(self.prefix and not is_isolated_venv(self.prefix))

    def get_package_directories(self) -> list[str]:
        """Return the directories from which its Python imports own and inherited packages."""
        packages = self.get_importable_distributions().values()
        inherited = [package for package in packages if package.is_inherited]
        preceding = [package for package in inherited if package.precedes_environment]
        directories = [
            *list_directories(preceding),
            *self.site_directories,
            *list_directories(inherited),
        ]
        return list(dict.fromkeys(directories))

    def require_writable(self) -> None:
        """Raise InputError unless packages may be installed into this environment."""
        hint = "install into a virtual environment, with --venv DIR"
        if self.unavailable_error:
            raise self.unavailable_error
        if self.new_venv_directory:
            require_writable(self.new_venv_directory, hint)
            return
        if self.interpreter.is_externally_managed and not self.break_system_packages:
            message = f"{self.python_executable} is managed by its system's package manager"
            raise InputError(message, f"{hint}, or set the installer's break-system-packages")
        require_writable(Path(self.site_directories[0]), hint)


def get_active_conda_prefix() -> Path | None:
    """Return the prefix of the active conda environment, unless it is the base environment."""
    prefix = Path(os.environ.get("CONDA_PREFIX", ""))
    root_prefix = Path(os.environ.get("MAMBA_ROOT_PREFIX", ""))
    is_base = (prefix / "condabin").is_dir() or prefix == root_prefix
    return None if is_base or not prefix.name else prefix


def locate_target_conda_prefix(
    target: Target | None,
    default_name: str | None = None,
    *,
    wheel_index: WheelIndex,
) -> CondaPrefix:
    """Return the conda environment that `target` selects.

    `default_name` is the name in an environment.yml, which applies if `target` is empty.
    """
    target = target or Target()
    name = default_name if target == Target() else target.name
    if name:
        return CondaPrefix(find_prefix_by_name(name), name)
    if prefix := target.get_directory():
        if not (is_missing_or_empty(prefix) or is_conda_prefix(prefix)):
            message = f"{prefix} exists, and is not a conda environment"
            raise InputError(message, "choose another directory")
        return CondaPrefix(prefix)
    if target.python or target.system:
        interpreter = Interpreter.from_specifier(target.python or "python", wheel_index=wheel_index)
        if conda_prefix := interpreter.conda_prefix:
            return CondaPrefix(conda_prefix)
        hint = "name one with -n NAME or -p PREFIX, and its Python with --python-version"
        raise InputError(f"{interpreter.executable} is not in a conda environment", hint)
    return CondaPrefix(get_active_conda_prefix())


def locate_environment(
    target: Target, python_version: str | None = None, *, wheel_index: WheelIndex
) -> TargetEnvironment:
    """Return the environment that `target` selects for installing wheels.

    `python_version` selects the interpreter of a new venv, if that version is installed.
    """
    environment = _locate_target(target, python_version, wheel_index)
    return replace(environment, break_system_packages=target.break_system_packages)


def _locate_target(
    target: Target, python_version: str | None, wheel_index: WheelIndex
) -> TargetEnvironment:
    if target.prefix or target.name:
        return _locate_conda_environment(target, wheel_index)
    if directory := target.get_directory():
        return _locate_venv(directory, target.python, python_version, wheel_index)
    if target.python or target.system:
        interpreter = Interpreter.from_specifier(
            target.python or _find_system_python(), wheel_index=wheel_index
        )
        return TargetEnvironment(interpreter, Path(interpreter.executable).parents[1])
    return _locate_active_environment(wheel_index)


def find_target_root(target: Target) -> Path | None:
    """Return the root of the environment that `target` selects, without running its Python.

    That Python may be absent or broken. A system Python has no root.
    """
    if target.name:
        return find_prefix_by_name(target.name)
    if directory := target.get_directory():
        return directory
    if target.python:
        path = Path(shutil.which(target.python) or target.python).expanduser().absolute()
        if path.is_dir():
            return path
        return path.parent.parent if path.parent.name in ("bin", "Scripts") else path.parent
    return None if target.system else _list_default_prefixes()[0].absolute()


def _create_existing_environment(prefix: Path, wheel_index: WheelIndex) -> TargetEnvironment:
    return TargetEnvironment(
        Interpreter(str(get_python_path(prefix)), wheel_index=wheel_index), prefix
    )


def _create_unavailable_environment(
    message: str, hint: str, wheel_index: WheelIndex
) -> TargetEnvironment:
    error = InputError(message, hint)
    return TargetEnvironment(
        Interpreter(sys.executable, wheel_index=wheel_index), None, unavailable_error=error
    )


def _locate_conda_environment(target: Target, wheel_index: WheelIndex) -> TargetEnvironment:
    prefix = locate_target_conda_prefix(target, wheel_index=wheel_index).path
    if prefix and get_python_path(prefix).exists():
        return _create_existing_environment(prefix, wheel_index)
    return _create_unavailable_environment(
        f"there is no conda environment with a Python at {prefix or target.name}",
        "`accelpick install --installer conda` creates one",
        wheel_index,
    )


def _find_system_python() -> str:
    """Return the first Python on PATH that is neither the active venv's nor accelpick's."""
    venvs = [os.environ.get("VIRTUAL_ENV")]
    if sys.prefix != sys.base_prefix:
        venvs.append(sys.prefix)
    excluded = {Path(venv, name) for venv in venvs if venv for name in ("bin", "Scripts")}
    search_path = os.pathsep.join(path for path in os.get_exec_path() if Path(path) not in excluded)
    for name in ("python3", "python"):
        if executable := shutil.which(name, path=search_path):
            return executable
    return "python3"


def _list_active_prefixes() -> list[Path]:
    prefixes = [os.environ.get("VIRTUAL_ENV"), get_active_conda_prefix()]
    return [Path(prefix) for prefix in prefixes if prefix]


def _list_default_prefixes() -> list[Path]:
    """Return the active venv, the active conda environment, ./.venv, and accelpick's own venv."""
    prefixes = [*_list_active_prefixes(), Path(".venv")]
    if sys.prefix != sys.base_prefix and not _is_tool_environment(Path(sys.prefix)):
        prefixes.append(Path(sys.prefix))
    return prefixes


def _locate_active_environment(wheel_index: WheelIndex) -> TargetEnvironment:
    """Return the first of `_list_default_prefixes` that has a Python. An active one must."""
    for prefix in _list_active_prefixes():
        if not get_python_path(prefix).exists():
            return _create_unavailable_environment(
                f"the active environment, {prefix}, has no Python", "use --venv DIR", wheel_index
            )
    for prefix in _list_default_prefixes():
        if get_python_path(prefix).exists():
            return _create_existing_environment(prefix.absolute(), wheel_index)
    return _create_unavailable_environment(
        "no virtual environment is active",
        "create one with --venv DIR, or name a Python with --python or --system",
        wheel_index,
    )


def _is_tool_environment(prefix: Path) -> bool:
    """Return True if pipx or uv created the venv `prefix` only to run a tool."""
    if any((prefix / name).exists() for name in ("pipx_metadata.json", "uv-receipt.toml")):
        return True
    # `uvx` and `pipx run` create their environments in a tagged cache directory.
    return any((directory / "CACHEDIR.TAG").exists() for directory in prefix.parents)


def _locate_venv(
    directory: Path,
    python_specifier: str | None,
    python_version: str | None,
    wheel_index: WheelIndex,
) -> TargetEnvironment:
    if get_python_path(directory).exists():
        environment = _create_existing_environment(directory, wheel_index)
        if python_specifier:
            expected = Interpreter.from_specifier(
                python_specifier, wheel_index=wheel_index
            ).machine.python
            actual = environment.interpreter.machine.python
            if actual != expected:
                raise InputError(
                    f"{directory} exists already, with Python {actual}, unlike {python_specifier}",
                    "leave out --python, or choose another directory",
                )
        return environment
    if not can_create_venv(directory):
        message = f"{directory} exists, and is not a virtual environment"
        raise InputError(message, "choose another directory")
    interpreter = _select_base_interpreter(python_specifier, python_version, wheel_index)
    return TargetEnvironment(interpreter, None, new_venv_directory=directory)


def _select_base_interpreter(
    python_specifier: str | None, python_version: str | None, wheel_index: WheelIndex
) -> Interpreter:
    """Return the Python from which to create a new venv."""
    if python_specifier:
        return Interpreter.from_specifier(python_specifier, wheel_index=wheel_index)
    if python_version:
        minor_version = re.sub(r"^(\d+\.\d+)\.\d+", r"\1", python_version)
        if minor_version != _get_running_python_version():
            if interpreter := Interpreter.find_version(minor_version, wheel_index=wheel_index):
                return interpreter
    # If `python_version` is not installed, planning still works, and installing reports that.
    return Interpreter(sys.executable, wheel_index=wheel_index)


def _get_running_python_version() -> str:
    suffix = "t" if sys.abi_info.free_threaded else ""
    return f"{sys.version_info.major}.{sys.version_info.minor}{suffix}"
