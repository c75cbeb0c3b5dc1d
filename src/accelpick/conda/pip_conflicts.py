"""Conflicts between the packages that pip and conda install into one environment."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from packaging.requirements import InvalidRequirement

from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.errors import Refusal
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.distributions import InstalledDistribution
lazy from accelpick.wheel_index.conda_rules import to_conda_name


@value_class
class CondaConflict:
    """A package that pip would change, and conda's package of the same name or family."""

    pip_name: str
    conda_package: InstalledDistribution


def _get_family_lead(pypi_name: str, wheel_index: WheelIndex) -> str | None:
    """Return the family lead of `pypi_name`, if it is one of the family's main packages."""
    project = wheel_index.projects.get(pypi_name)
    if project and project.role in ("framework", "name", "part"):
        return project.family_lead
    return None


def _is_replaceable_by_pip(name: str, wheel_index: WheelIndex) -> bool:
    """Return True for a packaging tool, which pip may replace even if conda installed it."""
    return name in wheel_index.conda["pip"]["replaceable"]


def get_conda_installed_families(
    installed: Mapping[str, InstalledDistribution],
    wheel_index: WheelIndex,
) -> dict[str, InstalledDistribution]:
    """Return, by family lead, the first package by name that conda installed of each family."""
    return {
        lead: package
        for name, package in sorted(installed.items(), reverse=True)
        if package.is_conda_managed and (lead := _get_family_lead(name, wheel_index))
    }


def pin_conda_packages(
    installed: Mapping[str, InstalledDistribution], wheel_index: WheelIndex
) -> list[InputRequirement]:
    """Return the constraints that keep pip from changing conda's packages among `installed`."""
    return [
        parse_input_requirement(f"{package.name}=={package.version.public}")
        for name, package in installed.items()
        if package.is_conda_managed and not _is_replaceable_by_pip(name, wheel_index)
    ]


def find_conda_conflict(
    plan: Plan, installed: Mapping[str, InstalledDistribution], wheel_index: WheelIndex
) -> CondaConflict | None:
    """Return a conflict if pip's `plan` changes a package or a family that conda installed.

    conda would still list its own build, and the builds of PyPI and conda share no libraries.
    """
    if not any(package.is_conda_managed for package in installed.values()):
        return None
    changed_names = {*(package.name for package in plan.changes), *plan.remove}
    # Shadowing an inherited package, or the lead of its family, leaves conda's files as they are.
    installed = {
        name: package
        for name, package in installed.items()
        if not package.is_inherited
        or changed_names.isdisjoint({name, _get_family_lead(name, wheel_index)})
    }
    conda_families = get_conda_installed_families(installed, wheel_index)
    for name in sorted(
        changed_names, key=lambda name: (not _get_family_lead(name, wheel_index), name)
    ):
        if _is_replaceable_by_pip(name, wheel_index):
            continue
        if name in installed and installed[name].is_conda_managed:
            return CondaConflict(name, installed[name])
        if family_member := conda_families.get(_get_family_lead(name, wheel_index) or ""):
            return CondaConflict(name, family_member)
    return None


def require_no_conda_conflict(
    plan: Plan,
    installed: Mapping[str, InstalledDistribution],
    *,
    wheel_index: WheelIndex,
) -> None:
    """Raise Refusal if pip's `plan` conflicts with a package that conda installed."""
    conflict = find_conda_conflict(plan, installed, wheel_index)
    if not conflict:
        return
    package = conflict.conda_package
    if package.name == conflict.pip_name:
        action = "replace it"
    else:
        action = f"put PyPI's {conflict.pip_name} beside it"
    message = f"conda installed {package.name} {package.version} here, and pip would {action}"
    hint = "use --installer conda, or a virtual environment of its own with --venv DIR"
    raise Refusal(message, hint, "duplicate-packages")


def _list_satisfied_requirements(
    package: InstalledDistribution, installed: Mapping[str, InstalledDistribution], machine: Machine
) -> list[InputRequirement]:
    """Return the requirements of `package` on `machine` that `installed` satisfies."""
    try:
        dependencies = MarkerEvaluator(machine).get_applicable_requirements(
            package.metadata.requires
        )
    except InvalidRequirement:
        return []
    requirements = []
    for dependency in dependencies:
        requirement = parse_input_requirement(f"{dependency.name}{dependency.specifier}")
        provider = installed.get(requirement.name or "")
        if provider and requirement.specifier.contains(provider.version, prereleases=True):
            requirements.append(requirement)
    return requirements


def iter_pip_constraints(
    installed: Mapping[str, InstalledDistribution],
    machine: Machine,
    requested_names: Collection[str | None],
    wheel_index: WheelIndex,
) -> Iterator[tuple[InstalledDistribution, InputRequirement]]:
    """Yield each of pip's packages with each satisfied requirement, which conda must not break.

    `requested_names` has the conda names and family leads of the packages that conda will replace.
    """
    for name, package in installed.items():
        if (
            package.is_conda_managed
            or to_conda_name(name, wheel_index=wheel_index) in requested_names
        ):
            continue
        lead = _get_family_lead(name, wheel_index)
        if lead and lead in requested_names:
            continue
        for requirement in _list_satisfied_requirements(package, installed, machine):
            # If conda installs one member of a family, it replaces all of them.
            if not (lead and lead == _get_family_lead(requirement.name or "", wheel_index)):
                yield package, requirement


def _is_superseded_with_family(
    name: str, provided_leads: Collection[str], wheel_index: WheelIndex
) -> bool:
    """Return True if `name` is a part or a substitute in one of the families `provided_leads`."""
    lead = _get_family_lead(name, wheel_index)
    if not lead or lead not in provided_leads:
        return False
    return wheel_index.get_project_role(name) == "part" or bool(wheel_index.get_substitutes(lead))


def list_conflicting_pip_packages(
    installed: Mapping[str, InstalledDistribution],
    provided_names: Collection[str],
    wheel_index: WheelIndex,
) -> list[str]:
    """Return pip's packages that must be removed when conda installs the PyPI `provided_names`.

    Raise Refusal if one that would remain was built for PyPI's build of a replaced framework.
    """
    provided_leads = {
        lead for name in provided_names if (lead := _get_family_lead(name, wheel_index))
    }
    replaced_leads = provided_leads - get_conda_installed_families(installed, wheel_index).keys()
    conflicting_names = []
    for name, package in sorted(installed.items()):
        if package.is_conda_managed:
            continue
        if name in provided_names or _is_superseded_with_family(name, provided_leads, wheel_index):
            conflicting_names.append(name)
        elif project := wheel_index.projects.get(name):
            for lead in (project.extended_framework, _get_family_lead(name, wheel_index)):
                if lead in replaced_leads:
                    message = f"pip installed {name} here, and it is made for PyPI's {lead}"
                    hint = f"name {name} too, so that conda replaces it, or uninstall it first"
                    raise Refusal(message, hint, "torch-extension-mismatch")
    return conflicting_names
