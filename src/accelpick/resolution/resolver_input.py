"""This module defines the input of a resolution."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.config.inputs import Inputs
from accelpick.config.options import Options
from accelpick.config.requirements import InputRequirement, parse_input_requirement
from accelpick.machine.model import Machine
from accelpick.resolution.preferences import Preferences
from accelpick.value_classes import value_class
from accelpick.wheel_index import rules
from accelpick.wheel_index.build_templates import get_project_templates
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.config.project_inputs import list_build_sources
lazy from accelpick.environment.distributions import InstalledDistribution

if TYPE_CHECKING:  # A dataclass field would resolve a lazy import.
    from accelpick.index.client import Repository


@value_class(eq=False)
class ResolverInput:
    """This value holds everything that a resolution depends on."""

    inputs: Inputs
    machine: Machine
    # Without a repository only the wheel index is read, and only its projects are resolved.
    repository: Repository | None = None
    installed: Mapping[str, InstalledDistribution] = field(default_factory=dict)
    # The versions that an installer would see in addition to those in the listings.
    extra_visible_versions: Mapping[str, set[Version]] = field(default_factory=dict)
    # The names of the installed packages whose files may be missing.
    reinstall: Collection[str] = ()
    preferences: Preferences = field(default_factory=Preferences)
    _: KW_ONLY
    wheel_index: WheelIndex


def can_resolve_from_wheel_index(inputs: Inputs, *, wheel_index: WheelIndex) -> bool:
    """Return True if `inputs` can be resolved without a repository."""
    if any(constraint.url or constraint.index for constraint in inputs.constraints):
        return False
    if any(requirement.index for requirement in inputs.requirements):
        return False
    if inputs.options.nightly and not inputs.options.pypi_only:
        return False  # The wheel index records no nightly builds.
    requests = inputs.requirements
    offline = inputs.options.is_offline
    names = [request.name or "" for request in requests]
    has_rules = any(_has_rules_or_substitutes(name, wheel_index) for name in names)
    if not (has_rules or (offline and any(_has_amendments(name, wheel_index) for name in names))):
        return False
    return all(_is_in_wheel_index(request, wheel_index, offline=offline) for request in requests)


def _has_rules_or_substitutes(name: str, wheel_index: WheelIndex) -> bool:
    project = wheel_index.projects.get(name)
    if project and project.role == "scanned":
        return True
    return bool(wheel_index.get_substitutes(name) or wheel_index.get_project(name))


def _has_amendments(name: str, wheel_index: WheelIndex) -> bool:
    project = wheel_index.projects.get(name)
    return bool(project and get_project_templates(project, "amend"))


def _is_in_wheel_index(
    request: InputRequirement, wheel_index: WheelIndex, *, offline: bool
) -> bool:
    """Return True if the wheel index has a release for `request`, or must suffice `offline`."""
    name = request.name or ""
    projects = wheel_index.projects
    if request.url or name not in projects:
        return False
    if offline and _has_rules_or_substitutes(name, wheel_index):
        return True
    # The records have no local versions: the rules derive them.
    specifier = SpecifierSet(re.sub(r"\+[^,]*", "", str(request.specifier)).replace("===", "=="))
    releases = (
        release
        for project_name in wheel_index.get_substitutes(name) or [name]
        for release in rules.iter_known_versions(projects[project_name])
    )
    return any(specifier.filter(releases))


def create_build_environment_inputs(
    requirements: Sequence[str],
    options: Options,
    constraints: Sequence[InputRequirement] = (),
    project_directory: Path | None = None,
    *,
    wheel_index: WheelIndex,
) -> Inputs:
    """Return the inputs for a build environment that has `requirements`.

    If a local project is built, the sources that it declares in `project_directory` apply.
    """
    requests = [parse_input_requirement(text) for text in requirements]
    # The resolver would take the name of another package of the target for a misspelling.
    known_names = {"", *wheel_index.projects, *(request.name for request in requests)}
    backends = tuple(
        setting
        for setting in options.backends
        if canonicalize_name(setting.rpartition("=")[0]) in known_names
    )
    options = replace(options, upgrade=False, retarget=False, backends=backends)
    project_sources = []
    if project_directory:
        project_sources = list_build_sources(
            project_directory, requests, options, wheel_index=wheel_index
        )
    # A project has one index, and the one that its dependant names may have credentials.
    bound_names = {source.name for source in project_sources}
    all_constraints = [
        *(item for item in constraints if not (item.index and item.name in bound_names)),
        *options.sources.build.constraints,
        *project_sources,
    ]
    sources = options.sources.to_build_sources()
    return Inputs(requests, all_constraints, replace(options, sources=sources))
