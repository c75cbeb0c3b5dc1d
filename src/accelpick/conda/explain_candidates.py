"""Refusals for a conda request that can be solved only with builds that are unusable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelpick.compatibility import messages
from accelpick.compatibility.check import IncompatibilityKind
from accelpick.compatibility.proposals import get_incompatibility_advice, list_machine_proposals
from accelpick.conda.candidates import CondaCandidate, CondaCandidateFinder
from accelpick.conda.requirements import CondaRequirement
from accelpick.errors import Refusal
from accelpick.remedy import Change, ChangeKind, Proposal
from accelpick.wheel_index.conda_rules import get_conda_family_lead, get_conda_role
from accelpick.wheel_index.model import Project, WheelIndex


def explain_unusable_candidates(
    finder: CondaCandidateFinder, candidates: Sequence[CondaCandidate], details: Sequence[str]
) -> Refusal:
    """Return a refusal that names the most relevant of `candidates`.

    They are the unusable builds that the solver selects if it ignores the machine. `details` has
    the lines of the solver's own explanation.
    """
    candidate = min(candidates, key=lambda c: _get_relevance_key(finder, c))
    if candidate.compatibility.is_compatible:
        return _explain_backend_mismatch(finder, candidate)
    return _explain_incompatibility(finder, _find_closest_build(finder, candidate), details)


def _has_usable_candidate(finder: CondaCandidateFinder, name: str) -> bool:
    return any(candidate.is_usable for candidate in finder.list_allowed_candidates(name))


def _get_relevance_key(finder: CondaCandidateFinder, candidate: CondaCandidate) -> tuple[bool, ...]:
    """Return a sort key that puts the most likely cause of the failure first."""
    name = candidate.record.name
    return (
        candidate.compatibility.is_compatible,
        get_conda_role(name, wheel_index=finder.wheel_index) != "framework",
        _has_usable_candidate(finder, name),
        name not in finder.requested_names,
    )


def _find_closest_build(finder: CondaCandidateFinder, candidate: CondaCandidate) -> CondaCandidate:
    """Return the incompatible build of the release of `candidate` that is closest to running."""
    builds = [
        other
        for other in finder.list_allowed_candidates(candidate.record.name)
        if other.record.version == candidate.record.version
        and other.has_selected_backend == candidate.has_selected_backend
        and not other.compatibility.is_compatible
    ]
    return min(
        builds,
        key=lambda build: (
            len(build.compatibility.incompatibilities),
            build.compatibility.primary_incompatibility.sort_key,
        ),
        default=candidate,
    )


def _list_affected_requirements(finder: CondaCandidateFinder, name: str) -> list[CondaRequirement]:
    """Return the requirements that fail because the package `name` is incompatible."""
    wheel_index = finder.wheel_index
    if direct_requirements := [r for r in finder.requirements if r.name == name]:
        return direct_requirements[:1]
    with_family = [
        r for r in finder.requirements if get_conda_family_lead(r.name, wheel_index=wheel_index)
    ]
    lead = get_conda_family_lead(name, wheel_index=wheel_index)
    if same_family := [
        r for r in with_family if get_conda_family_lead(r.name, wheel_index=wheel_index) == lead
    ]:
        return same_family[:1]
    if get_conda_role(name, wheel_index=wheel_index) == "runtime":
        # A CUDA library affects every family that is to use the GPU.
        return [r for r in with_family if finder.backends.get_backend(r.name) != "cpu"]
    return []


def _explain_missing_gpu_build(
    finder: CondaCandidateFinder, name: str, details: Sequence[str]
) -> list[str]:
    """Return the lines that say why no GPU build of `name` was selected."""
    backend = finder.backends.get_backend(name)
    if _has_usable_candidate(finder, name):
        return [f"Its {backend} builds cannot be installed with the rest:", *details]
    if any(candidate.has_selected_backend for candidate in finder.list_candidates(name)):
        return [f"The channels have no {backend} build of that release."]
    return [f"The channels have no {backend} build of it."]


def _explain_incompatibility(
    finder: CondaCandidateFinder, candidate: CondaCandidate, details: Sequence[str]
) -> Refusal:
    name = candidate.record.name
    incompatibility = candidate.compatibility.primary_incompatibility
    requirements = _list_affected_requirements(finder, name)
    subject = " with ".join(map(str, requirements)) or candidate.jit_package or name
    lines = [
        f"no build of {subject} runs on this machine",
        candidate.format_incompatibility(finder.machine) + ".",
    ]
    if incompatibility.kind is IncompatibilityKind.GPU_BUILD:
        lines += _explain_missing_gpu_build(finder, name, details)
    proposals = list_machine_proposals(incompatibility, finder.machine, finder.wheel_index)
    if project := _find_family_project([name, *(r.name for r in requirements)], finder.wheel_index):
        proposals = [
            *_iter_request_proposals(finder, project),
            *proposals,
            *_iter_backend_proposals(finder, project, incompatibility.kind),
        ]
    hint = get_incompatibility_advice(incompatibility, finder.machine)
    cause = messages.get_incompatibility_cause(incompatibility)
    return Refusal("\n".join(lines), hint, cause).with_proposals(proposals)


def _find_family_project(names: Sequence[str], wheel_index: WheelIndex) -> Project | None:
    """Return the family lead of the first of `names` that belongs to a family."""
    leads = (
        lead for name in names if (lead := get_conda_family_lead(name, wheel_index=wheel_index))
    )
    return wheel_index.projects.get(next(leads, ""))


def _iter_request_proposals(finder: CondaCandidateFinder, project: Project) -> Iterator[Proposal]:
    """Yield the proposals that relax the requirements on the family `project`, or on CUDA."""
    if any(requirement.match_spec.build for requirement in finder.requirements):
        yield (Change(ChangeKind.RETARGET),)
    yield tuple(
        Change(ChangeKind.UNPIN, requirement.name)
        for requirement in finder.requirements
        if requirement.specifier
        and get_conda_family_lead(requirement.name, wheel_index=finder.wheel_index) == project.name
    )
    for requirement in finder.requirements:
        role = get_conda_role(requirement.name, wheel_index=finder.wheel_index)
        if requirement.specifier and role == "runtime":
            yield (Change(ChangeKind.UNPIN, requirement.name),)


def _iter_backend_proposals(
    finder: CondaCandidateFinder, project: Project, kind: IncompatibilityKind
) -> Iterator[Proposal]:
    """Yield the proposals of another installer, or of the CPU, for the family `project`."""
    if kind is not IncompatibilityKind.ANY_GPU:
        yield (Change(ChangeKind.INSTALLER, "pip"),)
    if project.is_gpu_only:
        allows_cpu = kind is IncompatibilityKind.ANY_GPU and not project.extended_framework
    else:
        allows_cpu = project.name not in finder.backends.families.families_with_explicit_build
    if allows_cpu:
        yield (Change(ChangeKind.BACKEND, "cpu"),)


def _explain_backend_mismatch(finder: CondaCandidateFinder, candidate: CondaCandidate) -> Refusal:
    """Return the refusal for a `candidate` that runs, but has the wrong backend.

    If no GPU is visible, any build other than the installed one counts as such.
    """
    name = candidate.record.name
    lead = get_conda_family_lead(name, wheel_index=finder.wheel_index)
    if not lead or lead in finder.backends.families.families_without_visible_gpu:
        message = f"no GPU is visible here, and the request would change {name}, which is for one"
        refusal = Refusal(message, "describe the GPU node with --machine", "no-gpu")
        return refusal.with_proposals([(Change(ChangeKind.BACKEND, "cpu"),)])
    backend = finder.backends.get_backend(name)
    message = f"the request needs {candidate}, and {name} is to use {backend}"
    setting = f"{lead}={candidate.build.backend or 'cpu'}"
    return Refusal(message).with_proposals([(Change(ChangeKind.BACKEND, setting),)])
