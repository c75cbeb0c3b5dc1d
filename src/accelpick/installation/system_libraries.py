"""The notes on shared libraries that the packages of a plan need from the operating system."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
lazy import shlex

from accelpick.machine.model import Machine
from accelpick.planning.plan import Plan
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.environment.library_search import LibrarySearch
lazy from accelpick.installation.system_packages import (
    SystemRequirement,
    list_install_arguments,
    list_package_managers,
    list_system_requirements,
)

type _RequirementsByPackage = Mapping[str, Sequence[SystemRequirement]]


def add_system_library_notes(
    plan: Plan,
    python_executable: str,
    libraries_by_package: Mapping[str, Sequence[str]] | None = None,
    *,
    wheel_index: WheelIndex,
) -> Plan:
    """Return `plan` with notes on the system libraries that its machine lacks, or may lack.

    `libraries_by_package` has the file names that each package loads. It defaults to the
    `shared_libraries` of `plan.packages`, which an offline plan does not have.
    """
    if libraries_by_package is None:
        libraries_by_package = {item.name: item.shared_libraries for item in plan.packages or ()}
    if not any(libraries_by_package.values()):
        return plan
    conda_names = {package.name for package in plan.packages or () if package.build}
    notes = iter_system_library_notes(
        libraries_by_package, conda_names, plan.machine, python_executable, wheel_index
    )
    return replace(plan, notes=[*plan.notes, *notes])


def iter_system_library_notes(
    libraries_by_package: Mapping[str, Sequence[str]],
    conda_names: set[str],
    machine: Machine,
    python_executable: str,
    wheel_index: WheelIndex,
) -> Iterator[str]:
    """Yield the notes on the libraries that neither a wheel nor one of `conda_names` provides."""
    wheel_names = libraries_by_package.keys() - conda_names
    requirements = {
        package: [
            requirement
            for requirement in list_system_requirements(filenames, wheel_index)
            if conda_names.isdisjoint(requirement.library.get("conda", ()))
            and wheel_names.isdisjoint(requirement.library.get("wheels", ()))
        ]
        for package, filenames in sorted(libraries_by_package.items())
    }
    if machine.is_host:
        return _iter_host_notes(requirements, machine, python_executable, wheel_index)
    return _iter_described_notes(requirements, machine, wheel_index)


def _iter_host_notes(
    requirements: _RequirementsByPackage,
    machine: Machine,
    python_executable: str,
    wheel_index: WheelIndex,
) -> Iterator[str]:
    """Yield a note for each package that needs a library that the loader would not find."""
    search = LibrarySearch(python_executable)

    def is_missing(requirement: SystemRequirement) -> bool:
        backend = requirement.library.get("driver")
        if backend and not machine.has_detected_gpu(backend):
            return False
        return not any(map(search.find_library, requirement.filenames))

    for package, items in requirements.items():
        if missing := list(filter(is_missing, items)):
            remedy = _format_remedy(missing, machine, wheel_index)
            yield f"{package} loads {_format_libraries(missing)}, which this host lacks: {remedy}"


def _iter_described_notes(
    requirements: _RequirementsByPackage, machine: Machine, wheel_index: WheelIndex
) -> Iterator[str]:
    """Yield one note on the libraries that a minimal server image lacks, if any are needed."""
    uncertain_by_package: dict[str, list[SystemRequirement]] = {}
    for package, items in requirements.items():
        for requirement in items:
            if not (requirement.library.get("preinstalled") or requirement.library.get("driver")):
                uncertain_by_package.setdefault(package, []).append(requirement)
    if not uncertain_by_package:
        return
    subjects = "; ".join(
        f"{_format_libraries(items)} for {package}"
        for package, items in uncertain_by_package.items()
    )
    uncertain = [item for items in uncertain_by_package.values() for item in items]
    remedy = _format_remedy(uncertain, machine, wheel_index)
    yield f"the machine's system must provide {subjects}. On a minimal image, {remedy}"


def _format_libraries(requirements: Sequence[SystemRequirement]) -> str:
    """Return the file names of `requirements`, without the version where several would do."""
    return ", ".join(
        item.filenames[0] if len(item.filenames) == 1 else item.filenames[0].partition(".")[0]
        for item in requirements
    )


def _format_remedy(
    requirements: Sequence[SystemRequirement], machine: Machine, wheel_index: WheelIndex
) -> str:
    """Return the command of each possible manager that installs `requirements`, and any advice."""
    commands = [
        f"`{shlex.join(arguments)}`"
        for manager in list_package_managers(machine, wheel_index, is_host=machine.is_host)
        if (arguments := list_install_arguments(requirements, manager, machine, wheel_index))
    ]
    steps = [f"run {' or '.join(commands)}"] if commands else []
    libraries = [requirement.library for requirement in requirements]
    steps += dict.fromkeys(library["advice"] for library in libraries if "advice" in library)
    return "; ".join(steps) or "install them with the system's package manager"
