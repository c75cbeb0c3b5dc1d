"""This module decides which project substitutes for a generic name.

The projects of a substitute group, such as onnxruntime and onnxruntime-gpu, install the same
module. A solution may therefore contain only one of them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import field, replace

from packaging.utils import canonicalize_name

from accelpick.errors import Refusal
from accelpick.models.build import VendorIndex
from accelpick.resolution.context import ResolutionContext
from accelpick.resolution.factory import CandidateFactory
from accelpick.resolution.model import Candidate, Solution, matches_extra
from accelpick.value_classes import value_class
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import WheelIndex


@value_class
class Substitutions:
    """This value says how requirements are rewritten in one search. Keys are generic names."""

    # The requests that any substitute satisfies, with their extras.
    substitutable_requests: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The project to which a dependency narrows a choice among substitutes.
    narrowed_choices: Mapping[str, str] = field(default_factory=dict)
    # The project that replaces the generic name in every requirement.
    replacements: Mapping[str, str] = field(default_factory=dict)
    # The vendor's index that has such a project, by the project's name.
    vendor_indexes: Mapping[str, VendorIndex] = field(default_factory=dict)

    def with_replacement(self, name: str, substitute: str) -> Substitutions:
        return replace(self, replacements={**self.replacements, name: substitute})

    def with_narrowed_choice(self, name: str, substitute: str) -> Substitutions:
        return replace(self, narrowed_choices={**self.narrowed_choices, name: substitute})


class SubstitutionPolicy:
    """This class derives `Substitutions` from the request, and from each solution."""

    def __init__(self, context: ResolutionContext, factory: CandidateFactory) -> None:
        self._context = context
        self._wheel_index = context.wheel_index
        self._request = context.request
        self._factory = factory

    def create_substitutions(self) -> Substitutions:
        """Return substitutions that only mark the requests that any substitute satisfies."""
        return Substitutions(
            {
                name: self._get_requested_extras(name)
                for name in self._request.requirements
                if self._is_substitutable(name)
            }
        )

    def refine_substitutions(
        self, substitutions: Substitutions, solution: Solution
    ) -> Substitutions | None:
        """Return the substitutions for another search, or None if `solution` needs no change."""
        if refined := self._prefer_gpu_substitute(substitutions, solution.candidates):
            return refined
        if refined := _narrow_to_required_substitute(substitutions, solution, self._wheel_index):
            return refined
        candidates = solution.candidates
        refined = self.add_replacements(substitutions, candidates)
        if refined == substitutions:
            return None
        vendor_indexes = {
            name: candidate.index
            for name, candidate in candidates.items()
            if candidate.index and self._wheel_index.is_variant_dependency(name)
        }
        return replace(refined, vendor_indexes=vendor_indexes)

    def add_replacements(
        self, substitutions: Substitutions, names: Collection[str]
    ) -> Substitutions:
        """Replace each generic name in `names` by its substitute there or in the environment.

        A refusal is raised if `names` has two substitutes of one group.
        """
        groups = map(self._wheel_index.get_substitute_group, names)
        for generic_name in dict.fromkeys(filter(None, groups)):
            substitutes = _filter_substitutes(generic_name, names, self._wheel_index)
            # An extra that selects a build exists only in the generic project.
            if substitutes and generic_name in names and self._has_build_extra(generic_name):
                substitutes.append(generic_name)
            if len(substitutes) > 1:
                message = f"{' and '.join(sorted(substitutes))} overwrite each other"
                raise Refusal(message, "keep one of them", "duplicate-packages")
            if not substitutes and generic_name not in self._request.requirements:
                substitutes = self._list_installed_substitutes(generic_name)
            if substitutes and generic_name in names:
                if generic_name not in substitutions.replacements:
                    substitutions = substitutions.with_replacement(generic_name, substitutes[0])
        return substitutions

    def _list_installed_substitutes(self, generic_name: str) -> list[str]:
        """Return the installed substitutes, except those that only a framework's build brings."""
        installed_names = self._context.environment.packages
        names = _filter_substitutes(generic_name, installed_names, self._wheel_index)
        return [name for name in names if not self._wheel_index.is_variant_dependency(name)]

    def _is_substitutable(self, name: str) -> bool:
        """Return True if `name` has substitutes, and its requests do not need its own files."""
        if not self._wheel_index.get_substitutes(name):
            return False
        if any(r.hashes or r.url for r in self._request.input_requirements if r.name == name):
            return False
        if any(requirement.has_local_version for requirement in self._request.requirements[name]):
            return False
        allows_wheels, _ = self._context.options.sources.get_allowed_formats(name)
        if not allows_wheels:
            return False
        return not (self._allows_only_older_releases(name) or self._has_build_extra(name))

    def _allows_only_older_releases(self, name: str) -> bool:
        """Return True if the request allows only releases of `name` that predate the rules."""
        if not (project := self._wheel_index.get_project(name)):
            return False
        specifiers = [requirement.specifier for requirement in self._request.requirements[name]]
        releases = [
            release
            for release in self._factory.list_releases(name)
            if all(specifier.contains(release, prereleases=True) for specifier in specifiers)
        ]
        return bool(releases) and all(rules.is_older_than_rules(project, r) for r in releases)

    def _get_requested_extras(self, name: str) -> frozenset[str]:
        return frozenset(
            canonicalize_name(extra)
            for request in self._request.input_requirements
            if request.name == name
            for extra in request.extras
        )

    def _has_build_extra(self, name: str) -> bool:
        """Return True if a request for `name` has an extra that selects a build."""
        project = self._wheel_index.get_project(name)
        return project is not None and any(
            matches_extra(rules.get_build_extras(project), extra)
            for extra in self._get_requested_extras(name)
        )

    def _prefer_gpu_substitute(
        self, substitutions: Substitutions, candidates: Mapping[str, Candidate]
    ) -> Substitutions | None:
        """Replace an unrequested CPU project by a GPU project of its group in `candidates`."""
        for name, candidate in candidates.items():
            group = self._wheel_index.get_substitute_group(name)
            if not group or candidate.build.backend != "cpu" or name in self._request.requirements:
                continue
            for other in candidates.values():
                uses_gpu = other.backend not in ("cpu", None)
                if uses_gpu and self._wheel_index.get_substitute_group(other.name) == group:
                    return substitutions.with_replacement(name, other.name)
        return None


def _filter_substitutes(
    generic_name: str, names: Collection[str], wheel_index: WheelIndex
) -> list[str]:
    """Return those of `names` that are in the group of `generic_name`, except itself."""
    return [
        name
        for name in names
        if name != generic_name and wheel_index.get_substitute_group(name) == generic_name
    ]


def _narrow_to_required_substitute(
    substitutions: Substitutions, solution: Solution, wheel_index: WheelIndex
) -> Substitutions | None:
    """Exchange a selected substitute for one that a dependency names, if that is as good."""
    candidates = solution.candidates
    for generic_name, selected_name in solution.substitutes.items():
        group = wheel_index.get_substitute_group(selected_name)
        for name, candidate in candidates.items():
            if name == selected_name or wheel_index.get_substitute_group(name) != group:
                continue
            is_equivalent = name != group or candidate.backend == candidates[selected_name].backend
            if is_equivalent and substitutions.narrowed_choices.get(generic_name) != name:
                return substitutions.with_narrowed_choice(generic_name, name)
    return None
