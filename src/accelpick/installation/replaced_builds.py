"""Finding the installed GPU wheels that a lock would replace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from accelpick.environment.distributions import InstalledDistribution
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.guards import ReplacedGpuBuild
from accelpick.lockfile.model import Lock
from accelpick.machine.model import Machine
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex


def iter_replaced_gpu_builds(
    lock: Lock,
    installed: Mapping[str, InstalledDistribution],
    machine: Machine,
    wheel_index: WheelIndex,
) -> Iterator[ReplacedGpuBuild]:
    """Yield the `installed` GPU builds that `lock` replaces with a substitute or another build."""
    environment = InstalledEnvironment(installed, machine, wheel_index=wheel_index)
    groups = lock.machine_requirements.framework_groups
    unlocked_names = sorted(installed.keys() - {name for g in groups for name in g.packages})
    for group in groups:
        lead = group.family_lead or ""
        for name, locked_version in group.packages.items():
            substitute_group = wheel_index.get_substitute_group(name)
            if substitute_group:
                for other_name in unlocked_names:
                    is_substitute = wheel_index.get_substitute_group(other_name) == substitute_group
                    if is_substitute and _is_gpu_build(other_name, environment):
                        yield ReplacedGpuBuild(lead, other_name)
            if name not in installed or not (name == lead or substitute_group):
                continue
            build = environment.get_installed_build(name)
            if build and _is_gpu_build(name, environment):
                is_same_version = str(installed[name].version) == locked_version
                if not (is_same_version and build.variant == group.build.variant):
                    yield ReplacedGpuBuild(lead, f"{name}'s {build.variant} build")


def _is_gpu_build(name: str, environment: InstalledEnvironment) -> bool:
    """Return True for a GPU build. An unidentified one counts, unless `name` has CPU builds."""
    if build := environment.get_installed_build(name):
        return build.backend != "cpu" and not build.is_shared_wheel
    project = environment.wheel_index.get_project(name)
    return not (project and "cpu" in rules.get_supported_backends(project))
