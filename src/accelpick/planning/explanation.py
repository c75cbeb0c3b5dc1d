"""Explaining why a package is in a solution, and why it has that release and build."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from accelpick.config.requirements import InputRequirement
from accelpick.errors import InputError, NetworkError, Refusal
from accelpick.machine.model import Machine
from accelpick.models.release import strip_local_version
from accelpick.planning import picks
from accelpick.planning.dependency_paths import DependencyGraph, DependencyPath
from accelpick.planning.plan import Rejection
from accelpick.resolution.explain import describe_incompatible_candidate
from accelpick.resolution.model import ANY_SUBSTITUTE, Candidate, ProjectRequirement
from accelpick.resolution.result import ResolutionResult
from accelpick.wording import format_truncated_list

# Resolves the same input again, with one more requirement.
type TrialResolver = Callable[[InputRequirement], ResolutionResult]

_HIDDEN_RELEASES_NOTE = "--exclude-newer, or a setting like it, hides newer releases"


@dataclass(frozen=True)
class NewerRelease:
    """A release that also has a solution, in which the other packages have `changes`."""

    name: str
    version: str
    changes: Sequence[str]


@dataclass(frozen=True)
class Explanation:
    """Why `source` has the package `name`. docs/commands.md describes the fields."""

    source: str  # "environment", "request" or "lock".
    machine: Machine
    name: str
    version: str
    variant: str | None
    backend: str | None
    substitute_for: str | None
    paths: Sequence[DependencyPath]
    constraints: Sequence[str]
    why: str
    # It is False if the installed build does not run on `machine`.
    compatible: bool
    # It is None if the index could not be read.
    rejected: Sequence[Rejection] | None = None
    newer: NewerRelease | None = None
    notes: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        rejected = [rejection.to_json() for rejection in self.rejected or ()]
        return {
            "schema": 1,
            "source": self.source,
            "machine": self.machine.to_json(),
            "name": self.name,
            "version": self.version,
            "variant": self.variant,
            "backend": self.backend,
            "substitute_for": self.substitute_for,
            "paths": [[edge.to_json() for edge in path] for path in self.paths],
            "constraints": self.constraints,
            "why": self.why,
            "compatible": self.compatible,
            "rejected": None if self.rejected is None else rejected,
            "newer": self.newer and vars(self.newer),
            "notes": self.notes,
        }


def find_package(result: ResolutionResult, name: str, location: str) -> Candidate:
    """Return the package of `result` that is `name`, or that substitutes for it.

    Otherwise raise an InputError, which calls `result` by `location`.
    """
    candidates, wheel_index = result.solution.candidates, result.wheel_index
    name = canonicalize_name(name)
    if name in candidates:
        return candidates[name]
    group = wheel_index.get_substitute_group(name)
    related_names = [
        other for other in candidates if group and wheel_index.get_substitute_group(other) == group
    ]
    if related_names and name == group:
        return candidates[related_names[0]]
    related_names += get_close_matches(name, candidates, cutoff=0.75)
    related_names += sorted(other for other in candidates if name in other)
    hint = None
    if related_names:
        hint = f"similar names in it: {format_truncated_list(list(dict.fromkeys(related_names)))}"
    raise InputError(f"{location} has no package named {name}", hint)


def explain_package(
    result: ResolutionResult, selected: Candidate, source: str, resolve_trial: TrialResolver
) -> Explanation:
    """Return the explanation of `selected`, which is in the solution of `result`."""
    graph = DependencyGraph(result)
    paths = graph.list_paths(selected.name)
    generic_name = result.wheel_index.get_substitute_group(selected.name)
    notes = []
    if not paths and (names := graph.list_optional_dependants(selected.name)):
        notes.append(f"it may have been installed for an extra: {format_truncated_list(names)}")
    explanation = Explanation(
        source=source,
        machine=result.machine,
        name=selected.name,
        version=str(selected.version),
        variant=selected.build.variant,
        backend=selected.backend,
        substitute_for=None if generic_name == selected.name else generic_name,
        paths=paths,
        constraints=[str(constraint) for constraint in result.list_constraints(selected.name)],
        why=_describe_build(result, selected),
        compatible=selected.compatibility.is_compatible,
        notes=notes,
    )
    if selected.direct or (selected.installed and selected.installed.has_non_index_origin):
        return explanation
    try:
        return _add_alternatives(explanation, result, selected, resolve_trial)
    except NetworkError as error:
        reason = error.message.partition("\n")[0]
        return replace(explanation, notes=[*notes, f"other releases were not checked: {reason}"])


def _describe_build(result: ResolutionResult, selected: Candidate) -> str:
    """Return how the build of `selected` relates to the machine, or "" if it does not."""
    if not selected.compatibility.is_compatible:
        return describe_incompatible_candidate(selected, result.served_machine)
    if selected.installed and selected.installed.has_non_index_origin:
        return "installed from a directory, a repository or conda"
    requirement = result.get_framework_requirement(selected)
    if requirement and requirement.name not in result.solution.candidates:
        return f"needs {requirement}, which is not installed"
    return picks.explain_pick(result, selected, ())


def _get_alternatives_name(result: ResolutionResult, selected: Candidate) -> str:
    """Return the generic name of `selected` if any substitute would do, or else its own."""
    generic_name = result.wheel_index.get_substitute_group(selected.name) or selected.name
    if selected.installed and selected.name in result.wheel_index.get_substitutes(generic_name):
        return generic_name
    substitutes = result.solution.substitutes
    return next((key for key, name in substitutes.items() if name == selected.name), selected.name)


def _iter_alternatives(result: ResolutionResult, selected: Candidate) -> Iterator[Candidate]:
    """Yield the newer releases of `selected`, and the other builds of its own release."""
    name = _get_alternatives_name(result, selected)
    requirements = [
        ProjectRequirement(name, index=requirement.index)
        for requirement, _ in result.solution.list_requirements(selected.name)
        if requirement.index
    ]
    if name != selected.name or name in result.solution.substitutes:
        requirements.append(ProjectRequirement(name, extra=ANY_SUBSTITUTE))
    release = strip_local_version(selected.version)
    seen = {(selected.name, selected.version, selected.build.variant)}
    for candidate in result.iter_allowed_candidates(name, requirements):
        if strip_local_version(candidate.version) < release:
            # Apart from an installed or pinned release, the order is descending.
            if not (candidate.installed or candidate.name in result.pins):
                return
            continue
        key = (candidate.name, candidate.version, candidate.build.variant)
        is_hidden = candidate.version.is_prerelease and not selected.version.is_prerelease
        if not (key in seen or is_hidden or candidate.is_yanked):
            seen.add(key)
            yield candidate


def _has_only_excluded_files(result: ResolutionResult, candidate: Candidate) -> bool:
    """Return True if a cutoff hides `candidate`, which a rule may have rejected before that."""
    if candidate.file or candidate.installed or candidate.compatibility.is_compatible:
        return False
    files = result.get_listing(candidate.name).get(candidate.version, ())
    return bool(files) and not result.filter_allowed_files(candidate, files)


def _add_alternatives(
    explanation: Explanation,
    result: ResolutionResult,
    selected: Candidate,
    resolve_trial: TrialResolver,
) -> Explanation:
    """Return `explanation` with a reason for each alternative, or with the one that also fits."""
    release = strip_local_version(selected.version)
    rejections = []
    unexplained = []
    notes = list(explanation.notes)
    for candidate in _iter_alternatives(result, selected):
        if _has_only_excluded_files(result, candidate):
            notes.append(_HIDDEN_RELEASES_NOTE)
        elif summarized := picks.explain_rejection(result, candidate, selected):
            rejections.append(summarized.rejection)
        elif not candidate.compatibility.is_compatible:
            notes.append(_HIDDEN_RELEASES_NOTE)
        elif strip_local_version(candidate.version) > release:
            unexplained.append(candidate)
        elif selected.installed and candidate.backend != selected.backend:
            notes.append(f"{candidate} would suit this machine; `accelpick doctor` has the fix")
        elif not candidate.is_cpu_fallback:
            message = f"{candidate} also runs here"
            rejections.append(_create_rejection(candidate, "not-preferred", message))
    newer = None
    if unexplained:
        newer, trial_rejections = _try_newer_releases(result, selected, unexplained, resolve_trial)
        rejections += trial_rejections
    return replace(explanation, rejected=rejections, newer=newer, notes=list(dict.fromkeys(notes)))


def _create_rejection(candidate: Candidate, cause: str, message: str) -> Rejection:
    version, variant = str(candidate.version), candidate.build.variant
    return Rejection(candidate.name, version, variant, cause, message)


def _try_newer_releases(
    result: ResolutionResult,
    selected: Candidate,
    candidates: Sequence[Candidate],
    resolve_trial: TrialResolver,
) -> tuple[NewerRelease | None, list[Rejection]]:
    """Resolve with a release newer than `selected`, to learn which of `candidates` can be used."""
    name = _get_alternatives_name(result, selected)
    try:
        trial = resolve_trial(InputRequirement(name, SpecifierSet(f">{selected.version.public}")))
    except Refusal as refusal:
        message = "; ".join(line.strip(" .") for line in refusal.message.splitlines())
        return None, [_create_rejection(item, refusal.cause, message) for item in candidates]
    best = trial.solution.candidates[trial.get_resolved_name(name)]
    previous = result.solution.candidates
    changes = [
        f"{other.name} {previous[other.name].version} to {other.version}"
        for other in trial.solution.candidates.values()
        if other is not best
        and other.name in previous
        and previous[other.name].version != other.version
    ]
    rejections = [
        picks.explain_rejection(trial, trial_candidate, best)
        for trial_candidate in _iter_alternatives(trial, best)
        if any(item.version == trial_candidate.version > best.version for item in candidates)
    ]
    newer = NewerRelease(best.name, str(best.version), sorted(changes))
    return newer, [summarized.rejection for summarized in rejections if summarized]
