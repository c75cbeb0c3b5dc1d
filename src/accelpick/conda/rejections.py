"""The conda builds that were rejected in favor of the selected ones, with the reasons."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from accelpick.compatibility import messages
from accelpick.compatibility.check import IncompatibilityKind
from accelpick.compatibility.conda_builds import (
    get_cuda_version,
    has_cuda_code,
    list_version_boundaries,
)
from accelpick.conda.candidates import CondaCandidate
from accelpick.conda.result import CondaResolutionResult
from accelpick.planning.picks import SummarizedRejection
from accelpick.planning.plan import Rejection
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.conda_rules import (
    find_toolkit_package,
    get_conda_family_lead,
    get_conda_role,
)

# Candidates by version and variant.
_CandidateGroups = Mapping[tuple[str, str | None], Sequence[CondaCandidate]]


@dataclass(frozen=True)
class UpperBound:
    """A match spec that keeps a CUDA library below the releases that drop a GPU."""

    spec: str
    reason: str


def _has_higher_rank(candidate: CondaCandidate, selected: CondaCandidate) -> bool:
    """Return True if `candidate` is a newer release, or the same one for a newer CUDA major."""
    if candidate.rattler_record.version != selected.rattler_record.version:
        return candidate.rattler_record.version > selected.rattler_record.version
    return (candidate.build.cuda_major or 0) > (selected.build.cuda_major or 99)


def _group_outranking_candidates(
    result: CondaResolutionResult, selected: CondaCandidate
) -> _CandidateGroups:
    """Return the candidates that the request allows and that outrank `selected`, newest first."""
    # A pin such as jax==0.9 also determines the version of jaxlib.
    wheel_index = result.wheel_index
    pinned_dependents = [
        result.selected_candidates[r.name]
        for r in result.finder.requirements
        if r.specifier
        and get_conda_family_lead(r.name, wheel_index=wheel_index)
        and get_conda_role(r.name, wheel_index=wheel_index) == "name"
    ]
    groups: dict[tuple[str, str | None], list[CondaCandidate]] = {}
    for candidate in result.finder.list_allowed_candidates(selected.record.name):
        if not _has_higher_rank(candidate, selected):
            continue
        if all(dependent.accepts_dependency(candidate) for dependent in pinned_dependents):
            key = candidate.record.version, candidate.build.variant
            groups.setdefault(key, []).append(candidate)
    return groups


def _select_best_candidate(candidates: Sequence[CondaCandidate]) -> CondaCandidate:
    return min(
        candidates,
        key=lambda candidate: (
            not candidate.is_usable,
            not candidate.has_confirmed_native_code,
            len(candidate.compatibility.incompatibilities),
        ),
    )


def _create_rejection(
    candidate: CondaCandidate, *, cause: str, message: str, summary: str
) -> SummarizedRejection:
    record = candidate.record
    rejection = Rejection(record.name, record.version, candidate.build.variant, cause, message)
    return SummarizedRejection(rejection, summary)


def _reject_incompatible_candidate(
    result: CondaResolutionResult, candidate: CondaCandidate, groups: _CandidateGroups
) -> SummarizedRejection | None:
    """Return the rejection of `candidate`, or None for a CPU build whose release has a GPU one."""
    machine = result.finder.machine
    record = candidate.record
    incompatibility = candidate.compatibility.primary_incompatibility
    if incompatibility.kind is IncompatibilityKind.GPU_BUILD:
        same_release = (
            group for (version, _), group in groups.items() if version == record.version
        )
        if any(group[0].has_selected_backend for group in same_release):
            return None
        summary = f"{record.name} {record.version} has only a CPU build"
    else:
        subject = candidate.format_subject(incompatibility)
        summary = messages.summarize_incompatibility(incompatibility, subject, machine)
    return _create_rejection(
        candidate,
        cause=messages.get_incompatibility_cause(incompatibility),
        message=candidate.format_incompatibility(machine),
        summary=summary,
    ).with_required_driver(incompatibility)


def _reject_usable_candidate(
    result: CondaResolutionResult, candidate: CondaCandidate, group: Sequence[CondaCandidate]
) -> SummarizedRejection:
    """Return the rejection of `candidate`, which runs on the machine and is the best of `group`."""
    selected = result.selected_candidates[candidate.record.name]
    python = result.selected_candidates.get("python")
    cause = "conflict"
    if selected.has_confirmed_native_code and not candidate.has_confirmed_native_code:
        cause = "not-native"
        summary = f"{candidate} is not known to have code for this GPU"
    elif python and not any(member.accepts_dependency(python) for member in group):
        summary = f"{candidate} has no build for Python {python.record.version}"
    else:
        summary = f"{candidate} conflicts with the other packages"
    message = f"{candidate} was rejected: {summary}"
    return _create_rejection(candidate, cause=cause, message=message, summary=summary)


def _iter_toolkit_rejections(
    result: CondaResolutionResult, selected: CondaCandidate
) -> Iterator[SummarizedRejection]:
    """Yield the newer releases of a package without a role whose CUDA version is unusable."""
    wheel_index = result.wheel_index
    toolkit_name = find_toolkit_package(result.selected_candidates, wheel_index=wheel_index)
    if not toolkit_name:
        return
    toolkit = result.selected_candidates[toolkit_name]
    for group in _group_outranking_candidates(result, selected).values():
        cuda_versions = [get_cuda_version(c.record, wheel_index=wheel_index) for c in group]
        oldest_version = min(filter(None, cuda_versions), key=parse_version_tuple, default="0")
        if parse_version_tuple(oldest_version) <= parse_version_tuple(toolkit.record.version):
            continue
        required_record = replace(toolkit.record, version=oldest_version)
        required = result.finder.evaluate_record(toolkit.rattler_record, required_record)
        if not required.compatibility.is_compatible:
            incompatibility = required.compatibility.primary_incompatibility
            subject = f"{group[0]} (CUDA {oldest_version})"
            machine = result.finder.machine
            yield _create_rejection(
                group[0],
                cause=messages.get_incompatibility_cause(incompatibility),
                message=f"{subject} {messages.format_incompatibility(incompatibility, machine)}",
                summary=messages.summarize_incompatibility(incompatibility, subject, machine),
            )


def list_rejections(result: CondaResolutionResult, name: str) -> list[SummarizedRejection]:
    """Return a rejection for each version and variant that outranks the selected build of `name`.

    They are ordered from the newest. There are none if the selected build is already installed.
    """
    wheel_index = result.wheel_index
    selected = result.selected_candidates[name]
    role = get_conda_role(name, wheel_index=wheel_index)
    if role == "name" or result.is_installed(selected.record):
        return []
    if role is None and has_cuda_code(selected.record, wheel_index=wheel_index):
        return list(_iter_toolkit_rejections(result, selected))
    if role is None and name not in result.finder.list_restricted_standalone_names():
        return []
    groups = _group_outranking_candidates(result, selected)
    lead = get_conda_family_lead(name, wheel_index=wheel_index)
    rejections = []
    for group in groups.values():
        candidate = _select_best_candidate(group)
        if not candidate.compatibility.is_compatible:
            if rejection := _reject_incompatible_candidate(result, candidate, groups):
                rejections.append(rejection)
        elif candidate.has_selected_backend and lead:
            rejections.append(_reject_usable_candidate(result, candidate, group))
    return rejections


def find_upper_bound(result: CondaResolutionResult, name: str) -> UpperBound | None:
    """Return a bound on the library `name` if a later release, even a future one, drops a GPU."""
    selected = result.selected_candidates[name]
    if not selected.compatibility.is_compatible:
        return None
    selected_version = tuple(map(int, re.findall(r"\d+", selected.record.version)))
    for boundary in list_version_boundaries(name, wheel_index=result.wheel_index):
        if parse_version_tuple(boundary) <= selected_version:
            continue
        later_record = replace(selected.record, version=boundary)
        later = result.finder.evaluate_record(selected.rattler_record, later_record).compatibility
        if not later.is_compatible and (gpu := later.incompatibilities[0].gpu):
            return UpperBound(f"{name}<{boundary}", f"{boundary} and later dropped {gpu.arch}")
    return None
