"""This module presents the dependency graph to resolvelib.

Every pinned candidate requires itself, so a later requirement cannot replace its pin. resolvelib
would keep the dependencies of the old pin, and with them a wrong CUDA major. Instead the later
package backtracks. If it backtracks far, the search restarts in another order.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import override

from resolvelib import AbstractProvider
from resolvelib.structs import RequirementInformation

from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import DependencyProvider, InvalidCandidateError
from accelpick.resolution.incompatibilities import IncompatibilityCache
from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    Candidate,
    Dependency,
    ExplicitRequirement,
    ExtrasCandidate,
    Node,
    ProjectRequirement,
    RequirementOrigin,
    SubstituteCandidate,
    VirtualPackage,
    allows_any_substitute,
    get_base_candidate,
    is_virtual_key,
    split_key,
)
from accelpick.resolution.prefetch import Prefetcher
from accelpick.resolution.priority import PriorityChangedError, PriorityGroup, ResolutionOrder
from accelpick.resolution.reporter import ConflictReporter
from accelpick.strings import matches_glob

# A candidate with invalid metadata depends on this, which nothing satisfies.
INVALID_METADATA = VirtualPackage("<usable metadata>", "")


class NoCompatibleBuildError(Exception):
    """No build of `name` is compatible with the machine.

    If the GPU is the cause, older releases of its dependants are tried before this is raised.
    """

    def __init__(self, name: str, requirements: Sequence[ProjectRequirement]) -> None:
        self.name = name
        self.requirements = requirements


class Provider(AbstractProvider[Dependency, Node, str]):
    """This provider serves one search. Its identifiers are the `key` of nodes and edges."""

    def __init__(
        self,
        finder: CandidateFinder,
        dependency_provider: DependencyProvider,
        order: ResolutionOrder,
        incompatibility_cache: IncompatibilityCache,
        prefetcher: Prefetcher,
        reporter: ConflictReporter,
        on_blocked_dependency: Callable[[NoCompatibleBuildError], None],
    ) -> None:
        self._on_blocked_dependency = on_blocked_dependency
        self._finder = finder
        self.wheel_index = finder.context.wheel_index
        self._dependency_provider = dependency_provider
        self._order = order
        self._incompatibility_cache = incompatibility_cache
        self._prefetcher = prefetcher
        self._reporter = reporter

    @override
    def identify(self, requirement_or_candidate: Dependency | Node) -> str:
        return requirement_or_candidate.key

    @override
    def get_preference(
        self,
        identifier: str,
        resolutions: Mapping[str, Node],
        candidates: Mapping[str, Iterator[Node]],
        information: Mapping[str, Iterator[RequirementInformation[Dependency, Node]]],
        backtrack_causes: Sequence[RequirementInformation[Dependency, Node]],
    ) -> tuple[PriorityGroup, int, bool]:
        """Return a key that is lowest for the next pin. An extra precedes its project."""
        if is_virtual_key(identifier):
            return PriorityGroup.VIRTUAL, 0, False
        name, extra = split_key(identifier)
        requirements = (row.requirement for row in information.get(name, ()))
        return *self._order.get_rank(name, requirements, resolutions), not extra

    @override
    def find_matches(
        self,
        identifier: str,
        requirements: Mapping[str, Iterator[Dependency]],
        incompatibilities: Mapping[str, Iterator[Node]],
    ) -> Callable[[], Iterator[Node]] | list[Node]:
        """Return the nodes for `identifier`, best first. Those of projects are found lazily."""
        dependencies = list(dict.fromkeys(requirements[identifier]))
        excluded = set(incompatibilities.get(identifier, ()))
        if is_virtual_key(identifier):
            return self._list_virtual_matches(dependencies, excluded)
        name, extra = split_key(identifier)
        if extra and extra != ANY_SUBSTITUTE:
            # An extra must match the same candidate as its project.
            dependencies += requirements.get(name, ())
            bases = map(get_base_candidate, incompatibilities.get(name, ()))
            excluded.update(ExtrasCandidate(base, extra) for base in bases if base)
        self._reporter.record_backtracked_nodes(excluded)
        return partial(self._iter_matching_nodes, name, extra, dependencies, excluded)

    @override
    def is_satisfied_by(self, requirement: Dependency, candidate: Node) -> bool:
        if isinstance(requirement, ExplicitRequirement):
            return requirement.candidate == candidate
        if isinstance(requirement, VirtualPackage):
            return isinstance(candidate, VirtualPackage) and matches_glob(
                candidate.value, requirement.value
            )
        base = get_base_candidate(candidate)
        return base is not None and requirement.is_satisfied_by(base)

    @override
    def get_dependencies(self, candidate: Node) -> Iterator[Dependency]:
        """Yield lazily, so that no metadata is read for an extra of a release that is excluded."""
        match candidate:
            case SubstituteCandidate(base, generic_name):
                self._order.add_substitute(base.name, generic_name)
                self._reporter.record_dependency(base.name, candidate.key)
                dependencies = list(
                    self._dependency_provider.iter_substitute_dependencies(candidate)
                )
                yield ExplicitRequirement(base)
                yield from dependencies
            case ExtrasCandidate(base, extra):
                yield ExplicitRequirement(base)
                yield from self._iter_dependencies(candidate, base, extra)
            case Candidate():
                yield from self._iter_dependencies(candidate, candidate, "")

    def _iter_dependencies(
        self, node: Candidate | ExtrasCandidate, base: Candidate, extra: str
    ) -> Iterator[Dependency]:
        try:
            dependencies = self._dependency_provider.get_dependencies(base, extra)
        except InvalidCandidateError:
            yield INVALID_METADATA
            return
        self._prefetcher.prefetch_dependencies(dependencies)
        for dependency in dependencies:
            self._reporter.record_dependency(dependency.key, node.key)
            if isinstance(dependency, ProjectRequirement):
                if not dependency.index:
                    self._incompatibility_cache.register_requirement(dependency)
                if self._order.add_dependency(dependency.name, base.name):
                    raise PriorityChangedError
                # As with an extension, the binaries select the release that they load with.
                if dependency.origin is RequirementOrigin.BINARY:
                    if self._order.swap_priority(base.name, dependency.name):
                        raise PriorityChangedError
        yield ExplicitRequirement(node)
        # Virtual packages come first, because a conflict over one is found without any request.
        yield from sorted(dependencies, key=lambda item: not isinstance(item, VirtualPackage))

    def _list_virtual_matches(
        self, dependencies: Sequence[Dependency], excluded: Collection[Node]
    ) -> list[Node]:
        """Return each required value of a virtual package that satisfies all `dependencies`."""
        return [
            package
            for package in dependencies
            if isinstance(package, VirtualPackage)
            and package != INVALID_METADATA
            and package not in excluded
            and all(self.is_satisfied_by(dependency, package) for dependency in dependencies)
        ]

    def _iter_matching_nodes(
        self, name: str, extra: str, dependencies: Sequence[Dependency], excluded: Collection[Node]
    ) -> Iterator[Node]:
        requirements = [item for item in dependencies if isinstance(item, ProjectRequirement)]
        pinned = {
            get_base_candidate(item.candidate)
            for item in dependencies
            if isinstance(item, ExplicitRequirement)
        }
        if pinned:
            candidates = _filter_pinned_candidate(pinned, requirements)
        else:
            candidates = self._iter_candidates(name, requirements)
        for candidate in candidates:
            node: Node = candidate
            if extra == ANY_SUBSTITUTE:
                node = SubstituteCandidate(candidate, name)
            elif extra:
                is_pinned_by_version = any(requirement.is_pin for requirement in requirements)
                if not is_pinned_by_version and self._is_older_than_extra(candidate, extra):
                    continue
                node = ExtrasCandidate(candidate, extra)
            if node not in excluded:
                yield node

    def _iter_candidates(
        self, name: str, requirements: Sequence[ProjectRequirement]
    ) -> Iterator[Candidate]:
        """Yield the matches. Raise `NoCompatibleBuildError` if no requirement could have one."""
        has_match = False
        for candidate in self._incompatibility_cache.iter_matches(name, requirements):
            has_match = True
            yield candidate
        if has_match:
            return
        may_use_cpu = self._finder.can_run_on_cpu_only(name)
        if allows_any_substitute(requirements):
            unrestricted = [ProjectRequirement(name, extra=ANY_SUBSTITUTE)]
        elif may_use_cpu or self.wheel_index.get_project_role(name) == "framework":
            unrestricted = []
        else:
            return
        best = self._finder.find_best_match(name, unrestricted)
        # Its dependants are downgraded only for a release that is known to use the GPU.
        if best and (best.backend or not may_use_cpu):
            return
        error = NoCompatibleBuildError(name, requirements)
        blocked = self._finder.blocked_candidates.get(name)
        if may_use_cpu or not (blocked and blocked.compatibility.has_gpu_incompatibility):
            raise error
        self._on_blocked_dependency(error)

    def _is_older_than_extra(self, candidate: Candidate, extra: str) -> bool:
        """Return True if `candidate` is a release of a framework from before it had `extra`.

        Backtracking to such a release would end a conflict only by dropping the extra.
        """
        if self.wheel_index.get_project_role(candidate.name) != "framework" or candidate.installed:
            return False
        records = self.wheel_index.get_release_records(candidate.name)
        if candidate.version not in records:
            return False
        return (
            extra in records.get_metadata(max(records), "").extras
            and extra not in records.get_metadata(candidate.version, "").extras
        )


def _filter_pinned_candidate(
    pinned: set[Candidate | None], requirements: Sequence[ProjectRequirement]
) -> Iterable[Candidate]:
    """Return the candidate in `pinned` if it is the only one, and satisfies `requirements`."""
    if len(pinned) != 1:
        return []
    (candidate,) = pinned
    if candidate and all(requirement.is_satisfied_by(candidate) for requirement in requirements):
        return [candidate]
    return []
