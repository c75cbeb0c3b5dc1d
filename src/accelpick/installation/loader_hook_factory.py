"""Creating the loader hooks of a plan or a lock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from accelpick.planning.plan import Plan
from accelpick.planning.shared_libraries import get_hooked_libraries
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.installation.loader_files import LoaderHook


def create_loader_hooks(
    libraries_by_name: Mapping[str, Sequence[str]], wheel_index: WheelIndex
) -> list[LoaderHook]:
    """Return a hook for each package in `libraries_by_name` that needs one."""
    hooks = []
    for name, libraries in get_hooked_libraries(libraries_by_name, wheel_index).items():
        project = wheel_index.projects.get(name)
        hooks.append(LoaderHook(name, libraries, project.modules if project else ()))
    return hooks


def create_plan_hooks(plan: Plan, wheel_index: WheelIndex) -> list[LoaderHook]:
    """Return a hook for each package of `plan` that needs one."""
    libraries = {package.name: package.shared_libraries for package in plan.packages or ()}
    return create_loader_hooks(libraries, wheel_index)
