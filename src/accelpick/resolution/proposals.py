"""This module proposes changes to a request that has no solution. `remedies/` verifies them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from accelpick.accelerators.incompatibility import UNAVAILABLE_BUILD_KINDS
from accelpick.accelerators.registry import get_accelerator
from accelpick.compatibility.check import IncompatibilityKind
from accelpick.compatibility.proposals import list_machine_proposals
from accelpick.config.cutoffs import NO_CUTOFF
from accelpick.config.options import Options, PrereleaseMode
from accelpick.errors import Refusal
from accelpick.remedy import Change, ChangeKind, Proposal
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import Candidate, ProjectRequirement
from accelpick.resolution.nightly import can_nightly_help
from accelpick.resolution.prereleases import get_prerelease_mode
from accelpick.resolution.unpinning import list_unpin_proposals


def list_build_proposals(
    finder: CandidateFinder,
    closest: Candidate,
    requirements: Sequence[ProjectRequirement],
    names: Collection[str],
) -> list[Proposal]:
    """Return the proposals for `requirements`, whose `closest` candidate does not run.

    `names` are their project, and the requested one that needs it. What keeps the GPU is first.
    """
    context = finder.context
    incompatibility = closest.compatibility.primary_incompatibility
    proposals = list_version_proposals(finder, names)
    # Only its index lists a nightly build, and an offline `pick` queries no index.
    if context.repository and not context.options.nightly and can_nightly_help(context, closest):
        proposals.append((Change(ChangeKind.NIGHTLY),))
    proposals += list_machine_proposals(incompatibility, context.machine, context.wheel_index)
    if not any(requirement.selects_build for requirement in requirements):
        settings = _iter_backend_settings(finder, closest)
        proposals += [(Change(ChangeKind.BACKEND, setting),) for setting in settings]
    return proposals


def list_version_proposals(finder: CandidateFinder, names: Collection[str]) -> list[Proposal]:
    """Return the proposals that allow more releases of the projects `names`."""
    context = finder.context
    proposals = list_unpin_proposals(context.request, names, context.wheel_index)
    if any(_has_excluded_prerelease(finder, name) for name in names):
        proposals.append((Change(ChangeKind.PRERELEASES),))
    return proposals


def add_option_proposals(
    refusal: Refusal, options: Options, candidates: Sequence[Candidate]
) -> Refusal:
    """Return `refusal` with proposals to drop the `options` that exclude any of `candidates`."""
    proposals: list[Proposal] = []
    if options.pypi_only and _is_decisive(IncompatibilityKind.VENDOR_INDEX, candidates):
        proposals.append((Change(ChangeKind.VENDOR_INDEXES),))
    if options.cutoff and _is_decisive(IncompatibilityKind.UPLOAD_DATE, candidates):
        proposals.append((Change(ChangeKind.EXCLUDE_NEWER, NO_CUTOFF),))
    return refusal.with_proposals([*proposals, *refusal.proposals])


def _is_decisive(kind: IncompatibilityKind, candidates: Sequence[Candidate]) -> bool:
    """Return True if `kind` excludes one of `candidates` that suits the machine's hardware."""
    for candidate in candidates:
        kinds = {item.kind for item in candidate.compatibility.incompatibilities}
        if kind in kinds and kinds <= {IncompatibilityKind.PYTHON, *UNAVAILABLE_BUILD_KINDS}:
            return True
    return False


def _has_excluded_prerelease(finder: CandidateFinder, name: str) -> bool:
    mode = get_prerelease_mode(finder.context, name)
    repository = finder.context.repository
    # A name that the search did not look up may be private, and must not be sent to an index.
    if mode is PrereleaseMode.ALLOW or not (
        repository and repository.indexes.find_loaded_listing(name)
    ):
        return False
    releases = finder.factory.list_releases(name)
    if mode is PrereleaseMode.DISALLOW:
        return any(release.is_prerelease for release in releases)
    return bool(releases) and max(releases).is_prerelease


def _iter_backend_settings(finder: CandidateFinder, closest: Candidate) -> Iterator[str]:
    """Yield the values of `--backend` that give the project of `closest` another backend."""
    wheel_index, machine = finder.context.wheel_index, finder.context.machine
    selector = finder.backend_selector
    incompatibility = closest.compatibility.primary_incompatibility
    if wheel_index.is_scanned_project(closest.name):
        if incompatibility.concerns_gpu and not incompatibility.project:
            yield f"{closest.name}=cpu"
            return
    if not (project := wheel_index.get_project(closest.name)):
        return
    backends = sorted(
        {
            gpu.backend
            for gpu in machine.gpus
            if not gpu.error and get_accelerator(gpu.backend).is_usable(machine)
        }
    )
    is_without_gpu = incompatibility.kind is IncompatibilityKind.ANY_GPU
    if not project.is_gpu_only or (is_without_gpu and not project.extended_framework):
        backends.append("cpu")
    lead = project.family_lead
    # The other frameworks of the request keep their GPU.
    has_other_framework = any(
        other.role == "framework" and not other.extended_framework and other.family_lead != lead
        for other in map(wheel_index.projects.__getitem__, selector.requested_projects)
    )
    prefix = f"{lead}=" if lead and has_other_framework and not project.extended_framework else ""
    current_backend = selector.get_backend(lead) if lead else closest.backend
    yield from (prefix + backend for backend in backends if backend != current_backend)
