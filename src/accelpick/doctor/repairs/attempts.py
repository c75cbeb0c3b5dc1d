"""A request that may repair a finding, and the requirements from which requests are made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Repair
from accelpick.doctor.repairs.effects import RepairedPackage, RepairEffects


@dataclass(frozen=True)
class RepairAttempt:
    """A `repair`, which is offered only if `removes_cause` is True for its effects."""

    repair: Repair
    removes_cause: Callable[[RepairEffects], bool]
    advice: str | None = None  # What the user has to do in addition.


def get_request_name(context: DiagnosticContext, name: str) -> str:
    """Return the name by which `install` selects among the builds of the project `name`."""
    project = context.wheel_index.projects.get(name)
    if not (project and project.family_lead):
        return name
    if project.role == "part" or context.wheel_index.get_substitutes(project.family_lead):
        return project.family_lead
    return name


def format_pin(context: DiagnosticContext, name: str, extra: str = "") -> str:
    """Return the requirement for the current release of `name`, or for any if it has none."""
    request_name = get_request_name(context, name)
    package = context.packages.get(name)
    if not (package and package.version) or package.version.is_devrelease:
        return f"{request_name}{extra}"
    return f"{request_name}{extra}=={package.version.public}"


def list_build_pins(context: DiagnosticContext, names: Iterable[str]) -> list[str]:
    """Return the requirements for exactly the current builds of the wheels among `names`."""
    return [
        f"{package.name}{'==' if package.version.local else '==='}{package.version}"
        for package in context.get_packages(names)
        if package.version and not package.is_conda_package
    ]


def iter_relaxed_requirements(pins: dict[str, str]) -> Iterator[list[str]]:
    """Yield all `pins`, which are by name, and then unpin one more name each time."""
    unpinned = [pin.partition("==")[0] for pin in pins.values()]
    pinned = list(pins.values())
    for unpinned_count in range(len(pins) + 1):
        yield unpinned[:unpinned_count] + pinned[unpinned_count:]


def is_managed_by_conda(context: DiagnosticContext, names: Iterable[str]) -> bool:
    """Return True if only conda can change one of the packages `names`."""
    return any(
        package.is_conda_package and not context.is_inherited(package)
        for package in context.get_packages(names)
    )


def list_related_packages(
    context: DiagnosticContext, effects: RepairEffects, names: Sequence[str]
) -> list[RepairedPackage]:
    """Return the packages of `effects` that are one of `names`, its part or its substitute."""
    request_names = {get_request_name(context, name) for name in names}
    return [
        package
        for package in effects.packages.values()
        if get_request_name(context, package.name) in request_names
    ]


def has_different_build(
    context: DiagnosticContext, effects: RepairEffects, names: Sequence[str]
) -> bool:
    """Return True if `effects` remove one of `names`, or give it another release or build."""
    if any(name in effects.removed_names for name in names):
        return True
    return any(package.is_different for package in list_related_packages(context, effects, names))


def has_changed_files(
    context: DiagnosticContext, effects: RepairEffects, names: Sequence[str]
) -> bool:
    """Return True if `effects` remove, replace or reinstall one of `names`."""
    if any(name in effects.removed_names for name in names):
        return True
    return any(package.is_changed for package in list_related_packages(context, effects, names))
