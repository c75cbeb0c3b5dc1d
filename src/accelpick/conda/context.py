"""The machines and the conda environment of a command. Only solving needs the `conda` extra."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from accelpick.conda import pip_conflicts
from accelpick.conda.python_version import get_python_versions
from accelpick.config.environment_file import EnvironmentFile, parse_environment_file
from accelpick.config.inputs import Inputs
from accelpick.config.options import Options
from accelpick.config.requirements_file import is_environment_file, read_text
from accelpick.config.yaml_file import MISSING_CONDA_EXTRA_HINT
from accelpick.environment.conda_environment import CondaPrefix, read_installed_records
from accelpick.environment.distributions import InstalledDistribution
from accelpick.environment.target import Target, TargetEnvironment, locate_target_conda_prefix
from accelpick.errors import InputError, Refusal
from accelpick.installation.context import get_machines_and_target
from accelpick.machine.arguments import MachineArgument
from accelpick.machine.model import Machine
from accelpick.machine.shared import merge_machines
from accelpick.models.conda_record import CondaRecord
from accelpick.prefixes import get_python_path
from accelpick.wheel_index.model import WheelIndex


def has_conda_extra() -> bool:
    return all(map(find_spec, ("rattler", "yaml")))


def require_conda_extra() -> None:
    if not has_conda_extra():
        message = "solving for conda needs accelpick's conda extra"
        raise InputError(message, MISSING_CONDA_EXTRA_HINT)


@dataclass(frozen=True)
class CondaContext:
    """The `machines` of a command, and the conda environment that it applies to."""

    machines: Sequence[Machine]
    conda_prefix: CondaPrefix
    # Its interpreter is the conda environment's if that has one, and otherwise accelpick's.
    target_environment: TargetEnvironment
    environment_files: Sequence[EnvironmentFile] = ()
    _: KW_ONLY
    wheel_index: WheelIndex

    @cached_property
    def machine(self) -> Machine:
        return merge_machines(self.machines, wheel_index=self.wheel_index)

    @property
    def host_machine(self) -> Machine:
        return self.target_environment.interpreter.machine

    @property
    def python_executable(self) -> str:
        """The path that the environment's Python has, or will have."""
        return str(get_python_path(self.conda_prefix.path or Path()))

    @cached_property
    def installed_records(self) -> dict[str, CondaRecord]:
        """The installed conda packages, or none if a machine has another platform than the host."""
        if any(machine.platform != self.host_machine.platform for machine in self.machines):
            return {}
        return read_installed_records(self.conda_prefix.path)

    @cached_property
    def installed_distributions(self) -> Mapping[str, InstalledDistribution]:
        """The installed Python packages, from conda and from pip."""
        if "python" not in self.installed_records:
            return {}
        return self.target_environment.get_installed_distributions()

    @property
    def installed_python(self) -> str | None:
        """The minor version of the environment's Python, if it has one."""
        version = get_python_versions(self.installed_records.values())
        return version.minor if version else None

    def get_missing_records(self, records: Iterable[CondaRecord]) -> list[CondaRecord]:
        """Return those of `records` whose build is not installed."""
        installed = self.installed_records
        return [
            record for record in records if not record.is_same_build(installed.get(record.name))
        ]

    def require_installable(self) -> None:
        """Raise an `InputError` unless the environment can be changed from this host."""
        self.conda_prefix.require_writable()
        platform, host_platform = self.machine.platform, self.host_machine.platform
        if platform != host_platform:
            message = f"the plan is for {platform}, and this is {host_platform}"
            raise InputError(message, "add --dry-run to see the plan, or write a lock")

    def require_same_python(self, minor_version: str) -> None:
        """Refuse to change the minor version of Python, which is in the path of site-packages."""
        if self.installed_python not in (None, minor_version):
            message = (
                f"{self.conda_prefix.path} has Python {self.installed_python}, "
                f"and this needs Python {minor_version}"
            )
            hint = "use a new environment, with -n NAME or -p PREFIX"
            raise Refusal(message, hint, "python-version")


def create_conda_context(
    argument: MachineArgument,
    options: Options,
    target: Target | None,
    *,
    named_only: bool = False,
    on_locate: Callable[[Path], None] | None = None,
    wheel_index: WheelIndex,
) -> CondaContext:
    """Locate the environment of `target`. With `named_only`, only by its prefix or its name.

    `on_locate` receives the prefix before its Python is probed.
    """
    paths = [Path(name).expanduser() for name in options.requirement_files]
    files = [
        parse_environment_file(read_text(path), path)
        for path in paths
        if is_environment_file(path.name)
    ]
    if named_only and not (target and (target.prefix or target.name)):
        prefix = CondaPrefix()
    else:
        default_name = next((file.name for file in files if file.name), None)
        prefix = locate_target_conda_prefix(target, default_name, wheel_index=wheel_index)
    if on_locate and prefix.path:
        on_locate(prefix.path)
    python = sys.executable
    if prefix.path and prefix.exists and get_python_path(prefix.path).exists():
        python = str(get_python_path(prefix.path))
    machines, environment = get_machines_and_target(
        argument, Target(python), wheel_index=wheel_index
    )
    return CondaContext(
        machines, prefix, replace(environment, prefix=prefix.path), files, wheel_index=wheel_index
    )


def should_delegate_to_conda(
    inputs: Inputs, environment: TargetEnvironment, *, wheel_index: WheelIndex
) -> bool:
    """Return True if all of `inputs` belong to families, and conda has installed one of those."""
    family_leads = set()
    for requirement in inputs.requirements:
        project = None if requirement.url else wheel_index.projects.get(requirement.name or "")
        if not (project and project.family_lead):
            return False
        family_leads |= {project.family_lead, project.extended_framework}
    if not has_conda_extra():
        return False
    installed = environment.get_installed_distributions()
    return not family_leads.isdisjoint(
        pip_conflicts.get_conda_installed_families(installed, wheel_index)
    )
