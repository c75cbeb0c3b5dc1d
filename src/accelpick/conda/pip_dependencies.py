"""Resolving the pip dependencies of an environment against the packages that conda provides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from accelpick.conda import pip_conflicts
from accelpick.config.inputs import Inputs
from accelpick.environment.distributions import CondaProvidedDistribution, InstalledDistribution
from accelpick.errors import Refusal
from accelpick.machine.model import Machine
from accelpick.models.conda_record import CondaRecord
from accelpick.planning.plan_builder import build_plan
from accelpick.resolution.errors import get_reported_constraints
from accelpick.resolution.preferences import Preferences
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult
from accelpick.wheel_index.conda_rules import get_provided_pypi_versions
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.index.client import Repository


def simulate_conda_install(
    records: Iterable[CondaRecord],
    installed: Mapping[str, InstalledDistribution],
    new_records: Iterable[CondaRecord] = (),
    *,
    wheel_index: WheelIndex,
) -> dict[str, InstalledDistribution]:
    """Return the distributions of the environment after conda has installed `new_records`.

    `records` are all of conda's packages at that point, and `installed` the current distributions.
    """
    distributions: dict[str, InstalledDistribution] = {
        name: CondaProvidedDistribution(name, version)
        for name, version in get_provided_pypi_versions(records, wheel_index=wheel_index).items()
    }
    new_names = get_provided_pypi_versions(new_records, wheel_index=wheel_index)
    removed_names = pip_conflicts.list_conflicting_pip_packages(installed, new_names, wheel_index)
    for name, package in installed.items():
        if not (package.is_conda_managed or name in removed_names):
            distributions[name] = package
    return distributions


def add_conda_pins(
    inputs: Inputs, installed: Mapping[str, InstalledDistribution], wheel_index: WheelIndex
) -> Inputs:
    """Return `inputs` with constraints that keep conda's packages among `installed` unchanged."""
    constraints = [*inputs.constraints, *pip_conflicts.pin_conda_packages(installed, wheel_index)]
    return replace(inputs, constraints=constraints)


def _with_index_metadata(
    package: CondaProvidedDistribution, repository: Repository
) -> CondaProvidedDistribution:
    """Return `package` with the metadata of its release on the index. Repodata has no extras."""
    files = repository.indexes.get_listing(package.name).get(package.version, ())
    wheel = next((file for file in files if file.tag), None)
    metadata = repository.get_wheel_metadata(wheel) if wheel else package.metadata
    return replace(package, declared_metadata=metadata)


def _list_packages_needing_metadata(
    result: ResolutionResult, installed: Mapping[str, InstalledDistribution]
) -> list[CondaProvidedDistribution]:
    """Return conda's packages that `result` requires with an extra, and that have no metadata."""
    names = (key.partition("[")[0] for key in result.solution.requirements if "[" in key)
    return [
        package
        for package in map(installed.get, names)
        if isinstance(package, CondaProvidedDistribution) and not package.declared_metadata
    ]


def _add_pip_context(refusal: Refusal) -> Refusal:
    """Return `refusal` with a message that says that it is about the pip dependencies."""
    hint = refusal.hint or None
    if get_reported_constraints(refusal):
        hint = "conda provides that release; to get another, ask conda for it too"
    return refusal.with_message(f"in the part for pip, {refusal.message}", hint)


def _require_separate_families(
    result: ResolutionResult, installed: Mapping[str, InstalledDistribution]
) -> None:
    """Raise Refusal if `result` adds a package from PyPI to a family that conda provides."""
    conflict = pip_conflicts.find_conda_conflict(build_plan(result), installed, result.wheel_index)
    if conflict:
        pip_name = conflict.pip_name
        conda_name = conflict.conda_package.name
        message = f"PyPI's {pip_name}, in the part for pip, cannot join conda's {conda_name}"
        hint = f"list both {pip_name} and {conda_name} for conda, or both under pip:"
        raise Refusal(message, hint, "duplicate-packages")


def resolve_pip_dependencies(
    inputs: Inputs,
    machine: Machine,
    repository: Repository,
    installed: Mapping[str, InstalledDistribution],
    preferences: Preferences | None = None,
) -> ResolutionResult:
    """Resolve `inputs` with conda's packages pinned. `machine` must have conda's Python."""
    wheel_index = repository.wheel_index
    installed = dict(installed)
    # Each repetition adds the metadata of a conda package, so there is at most one per package.
    while True:
        resolver_input = ResolverInput(
            add_conda_pins(inputs, installed, wheel_index),
            machine,
            repository,
            installed,
            preferences=preferences or Preferences(),
            wheel_index=wheel_index,
        )
        try:
            result = resolve_input(resolver_input)
        except Refusal as refusal:
            raise _add_pip_context(refusal) from None
        packages = _list_packages_needing_metadata(result, installed)
        if not packages:
            _require_separate_families(result, installed)
            return result
        installed |= {p.name: _with_index_metadata(p, repository) for p in packages}
