"""This module turns the installed packages into the request of `install -U` without names.

Frameworks become requirements of the user. Other packages become roots in the way that affected
packages do, so they are not downgraded, and do not gain the dependencies that they already lack.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from accelpick.compatibility.check import check_compatibility
from accelpick.config.inputs import Inputs
from accelpick.config.requirements import InputRequirement
from accelpick.environment.distributions import InstalledDistribution
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.environment.installed_requirements import InstalledRequirements
from accelpick.machine.model import Machine
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.locked_vendor_files import is_vendor_file_url
from accelpick.resolution.model import Candidate
from accelpick.wheel_index.model import WheelIndex
from accelpick.wording import format_truncated_list


def _get_fixed_origin(package: InstalledDistribution, wheel_index: WheelIndex) -> str | None:
    """Return where `package` is from, if an index must not replace it."""
    if package.is_inherited:
        return "another environment"
    direct_url = package.direct_url
    if package.is_conda_managed or (package.has_non_index_origin and not direct_url):
        return "conda"
    if "dir_info" in direct_url:
        return "a directory"
    # The commands of `pick`, and locks, give a vendor's builds by URL.
    is_vendor_url = is_vendor_file_url(str(direct_url.get("url")), wheel_index)
    if not direct_url or (is_vendor_url and wheel_index.get_project(package.name)):
        return None
    return "a URL"


def _is_component(name: str, wheel_index: WheelIndex) -> bool:
    """Return True if a framework's build decides whether `name` is installed."""
    role = wheel_index.get_project_role(name)
    if role == "runtime":
        return name in wheel_index.projects or wheel_index.is_variant_dependency(name)
    return role in ("part", "tool")


def _list_top_level_names(
    names: Collection[str], environment: InstalledEnvironment, machine: Machine
) -> list[str]:
    """Return those of the installed `names` that no other of them requires."""
    requirements = InstalledRequirements(environment.packages, machine, environment.wheel_index)
    required_names = {
        canonicalize_name(expanded.name)
        for name in names
        for requirement in requirements.get_requirements(environment.packages[name])
        for expanded in requirements.expand_extras(requirement)
    }
    return sorted(set(names) - required_names)


def _is_replaced_by_request(package: InstalledDistribution, inputs: Inputs) -> bool:
    """Return True if `inputs` give a source for `package`, or exclude its installed version."""
    for item in (*inputs.requirements, *inputs.constraints):
        if item.url and item.url.partition("#")[0] == package.direct_url.get("url"):
            return True
        if item.name == package.name and (
            item.url or not item.specifier.contains(package.version, prereleases=True)
        ):
            return True
    return False


def _create_framework_request(
    name: str, environment: InstalledEnvironment, machine: Machine
) -> InputRequirement:
    """Return the request for the installed framework `name`.

    A project such as cupy-cuda13x gives way to a substitute only if it cannot use the GPU.
    """
    wheel_index = environment.wheel_index
    build = environment.get_installed_build(name)
    if not build:
        return InputRequirement(name, extras=tuple(environment.infer_cuda_extras(name)))
    generic_name = wheel_index.get_substitute_group(name)
    if generic_name and machine.gpus and name in wheel_index.get_substitutes(generic_name):
        if not check_compatibility(build, machine, wheel_index=wheel_index).is_compatible:
            return InputRequirement(generic_name)
    return InputRequirement(name)


def _iter_kept_notes(origins: Mapping[str, str]) -> Iterator[str]:
    for origin in sorted(set(origins.values())):
        names = sorted(name for name in origins if origins[name] == origin)
        yield f"packages from {origin} are not upgraded: {format_truncated_list(names)}"


def add_installed_packages(
    inputs: Inputs, environment: InstalledEnvironment, machine: Machine
) -> Inputs:
    """Return `inputs` that upgrade each package of `environment` that came from an index."""
    wheel_index, packages = environment.wheel_index, environment.packages
    origins = {
        name: origin
        for name, package in packages.items()
        if (origin := _get_fixed_origin(package, wheel_index))
        and not _is_replaced_by_request(package, inputs)
    }
    pins = [InputRequirement(name, SpecifierSet(f"=={packages[name].version}")) for name in origins]
    upgraded_names = sorted(packages.keys() - origins.keys())
    requested_names = {requirement.name for requirement in inputs.requirements}
    requests = [
        _create_framework_request(name, environment, machine)
        for name in _list_top_level_names(upgraded_names, environment, machine)
        if wheel_index.get_project_role(name) == "framework"
        and requested_names.isdisjoint({name, wheel_index.get_substitute_group(name) or name})
    ]
    sources = inputs.options.sources
    policy = replace(sources.install, upgrade_packages=upgraded_names)
    return replace(
        inputs,
        requirements=[*inputs.requirements, *requests],
        constraints=[*inputs.constraints, *pins],
        options=replace(inputs.options, sources=replace(sources, install=policy)),
        notes=[*inputs.notes, *_iter_kept_notes(origins)],
    )


class UpgradeRoots:
    """This class lists the roots that the inputs from `add_installed_packages` still lack."""

    def __init__(self, finder: CandidateFinder) -> None:
        context = finder.context
        self._finder = finder
        self._environment = context.environment
        self._wheel_index = context.wheel_index
        self._names = context.environment.packages.keys() & set(context.request.upgrade_names)
        self._top_level_names = _list_top_level_names(
            self._names, context.environment, context.machine
        )

    def list_initial_names(self) -> list[str]:
        """Return the top-level packages, which take precedence over their dependencies."""
        wheel_index, requests = self._wheel_index, self._finder.context.request.requirements
        return [
            name
            for name in self._top_level_names
            if wheel_index.get_project_role(name) != "framework"
            and not _is_component(name, wheel_index)
            and name not in requests
        ]

    def list_unrequested_names(self) -> set[str]:
        """Return the packages that are valid as they are, and so set a minimum version."""
        names = self._environment.packages.keys() - self._finder.context.request.requirements.keys()
        return {name for name in names if name not in self._names or self._is_ordinary(name)}

    def _is_ordinary(self, name: str) -> bool:
        """Return True if the installed `name` runs here, and has no accelerator code."""
        if self._wheel_index.get_project(name):
            return False
        candidate = self._finder.factory.get_installed_candidate(name)
        if not (candidate and candidate.compatibility.is_compatible):
            return False
        return not (candidate.scan and candidate.scan.is_accelerator_package)

    def list_remaining_names(self, candidates: Mapping[str, Candidate]) -> list[str]:
        """Return the packages that stay installed, although `candidates` do not require them.

        A library that only the previous build of a framework needed is not worth upgrading.
        """
        removed_names = self._environment.find_conflicting_packages(candidates)
        return [
            name
            for name in sorted(self._names - candidates.keys() - set(removed_names))
            if name in self._top_level_names or not _is_component(name, self._wheel_index)
        ]
