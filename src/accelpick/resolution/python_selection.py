"""This module resolves for other versions of Python, to select one or name those that work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cmp_to_key

from accelpick.errors import (
    AccelpickError,
    InstallerError,
    NetworkError,
    PythonVersionError,
    Refusal,
)
from accelpick.machine.model import Machine
from accelpick.models.release import strip_local_version
from accelpick.resolution.ranking import CandidateTier
from accelpick.resolution.result import ResolutionResult
from accelpick.strings import parse_version_tuple
lazy from accelpick.remedy import Change, ChangeKind
lazy from accelpick.resolution.python_limits import (
    PythonLimit,
    PythonLimitError,
    list_solution_limits,
)

OLDEST_MINOR_VERSION = 8
# A source build, which can fail, counts as this many dependencies at an older release.
SOURCE_BUILD_WEIGHT = 3
# Resolves the request for a machine, in an empty environment.
ResolveFunction = Callable[[Machine], ResolutionResult]


def _iter_python_versions(machine: Machine) -> Iterator[str]:
    """Yield the supported versions other than that of `machine`, newest first."""
    newest_minor_version = max(sys.version_info.minor, parse_version_tuple(machine.python_minor)[1])
    for minor_version in range(newest_minor_version, OLDEST_MINOR_VERSION - 1, -1):
        if f"3.{minor_version}" != machine.python:
            yield f"3.{minor_version}"


def _can_avoid_any_limit(version: str, machine: Machine, limits: Sequence[PythonLimit]) -> bool:
    """Return True if the newest patch release of Python `version` lifts one of `limits`."""
    latest_patch = machine.with_python(version, f"{version}.99", "")
    return any(limit.allows_python(latest_patch) for limit in limits)


def _get_accelerator_rank(result: ResolutionResult) -> tuple[object, ...]:
    """Return a rank that is higher if more packages use more GPUs, with better builds."""
    accelerated = [c for c in result.primary_candidates if c.backend not in (None, "cpu")]
    tiers = sorted(map(result.finder.get_tier, result.primary_candidates), reverse=True)
    penalties = [-tier for tier in tiers if tier is not CandidateTier.BEST]
    return bool(accelerated), len(result.served_machine.gpus), [*penalties, 0]


def _count_source_builds(result: ResolutionResult) -> int:
    return sum(candidate.from_source for candidate in result.solution.candidates.values())


def _compare_values(first: tuple[object, ...], second: tuple[object, ...]) -> int:
    return (first > second) - (first < second)


def _compare_releases(first: ResolutionResult, second: ResolutionResult, name: str) -> int:
    """Return 1 or -1 if `first` has a newer or older release of `name`, and else 0."""
    first_candidate = first.solution.candidates.get(first.get_resolved_name(name))
    second_candidate = second.solution.candidates.get(second.get_resolved_name(name))
    if not (first_candidate and second_candidate):
        return 0
    return _compare_values(
        (strip_local_version(first_candidate.version),),
        (strip_local_version(second_candidate.version),),
    )


def compare_results(first: ResolutionResult, second: ResolutionResult) -> int:
    """Return a positive number if `first` is the better plan, and 0 if they are equally good.

    In order: the use of the accelerator, the releases of the requested packages and of the other
    accelerator packages, and then the source builds and the releases of the remaining packages.
    """
    if order := _compare_values(_get_accelerator_rank(first), _get_accelerator_rank(second)):
        return order
    names = [request.name or "" for request in first.requests]
    names += [candidate.name for candidate in first.primary_candidates]
    for name in names:
        if order := _compare_releases(first, second, name):
            return order
    order = sum(_compare_releases(first, second, name) for name in first.solution.candidates)
    avoided_builds = _count_source_builds(second) - _count_source_builds(first)
    return order + SOURCE_BUILD_WEIGHT * avoided_builds


def _find_decisive_limit(result: ResolutionResult, limits: Sequence[PythonLimit]) -> PythonLimit:
    """Return the one of `limits` that best shows why `result` needs its Python."""
    by_release = {limit.release: limit for limit in limits}
    for candidate in (*result.primary_candidates, *result.solution.candidates.values()):
        if limit := by_release.get((candidate.name, candidate.version)):
            return limit
    satisfied = [limit for limit in limits if limit.allows_python(result.machine)]
    return max(satisfied or limits, key=lambda limit: limit.subject)


def select_python(
    machine: Machine, resolve: ResolveFunction, find_machine: Callable[[str], Machine | None]
) -> tuple[ResolutionResult, str | None]:
    """Return the best result, and a note if its Python is not that of `machine`.

    `find_machine` returns `machine` with a version of Python, or None if that is unavailable. A
    version is tried only if it can use a release that the best result so far could not. If no
    version has a result, the refusal for `machine` is raised.
    """
    best: ResolutionResult | PythonLimitError
    try:
        best = resolve(machine)
        default_limits: Sequence[PythonLimit] = list_solution_limits(best)
    except PythonLimitError as refusal:
        best, default_limits = refusal, refusal.limits
    limits = default_limits
    for version in _iter_python_versions(machine):
        if not _can_avoid_any_limit(version, machine, limits):
            continue
        if not (other_machine := find_machine(version)):
            continue
        try:
            result = resolve(other_machine)
        except Refusal, InstallerError:
            continue
        except NetworkError as error:
            message = f"while resolving for Python {version}, {error.message}"
            hints = [error.hint, f"--python-version {machine.python} tries no other Python"]
            raise error.with_message(message, "\n".join(filter(None, hints))) from None
        if isinstance(best, Refusal) or compare_results(result, best) > 0:
            best, limits = result, list_solution_limits(result)
    if isinstance(best, Refusal):
        raise best
    if best.machine.python == machine.python:
        return best, None
    reason = _find_decisive_limit(best, default_limits).describe_limit(machine)
    return best, f"Python is {best.machine.python}, not {machine.python}: {reason}"


def format_python_versions(versions: Sequence[str]) -> str:
    """Return text such as "3.12, 3.13 or 3.14"."""
    *others, last = sorted(versions, key=parse_version_tuple)
    return f"{', '.join(others)} or {last}" if others else last


def _try_resolve(resolve: ResolveFunction, machine: Machine) -> ResolutionResult | None:
    try:
        return resolve(machine)
    except AccelpickError:
        return None


def explain_refusal(
    refusal: Refusal, machine: Machine, resolve: ResolveFunction, *, conda: bool = False
) -> Refusal:
    """Return a `PythonVersionError` if another Python has a solution, and else `refusal`."""
    if not isinstance(refusal, PythonLimitError):
        return refusal
    results = []
    for version in _iter_python_versions(machine):
        if _can_avoid_any_limit(version, machine, refusal.limits):
            other_machine = machine.with_python(version, None, "--python-version")
            if result := _try_resolve(resolve, other_machine):
                results.append(result)
    if not results:
        return refusal
    results.sort(key=cmp_to_key(compare_results), reverse=True)
    versions = [result.machine.python for result in results]
    best = results[0]
    lines = [
        f"the request needs Python {format_python_versions(versions)}, not {machine.python}",
        _find_decisive_limit(best, refusal.limits).describe_limit(machine) + ".",
    ]
    hints = []
    if refusal.cause != PythonVersionError.cause:
        lines.append(f"With Python {machine.python}, {refusal.message}")
        for hint in (refusal.hint or "").splitlines():
            hints.append(f"with Python {machine.python}, {hint}")
    error = PythonVersionError("\n".join(lines), "\n".join(hints) or None, versions, conda=conda)
    return error.with_proposals([(Change(ChangeKind.PYTHON),), *refusal.proposals])
