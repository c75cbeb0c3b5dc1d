"""This module scans the wheels of a solution that have no scan yet, within a byte budget."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import Candidate, Solution
from accelpick.resolution.scan_budget import BudgetedScanner, may_have_gpu_code


def list_unscanned_candidates(finder: CandidateFinder, solution: Solution) -> list[Candidate]:
    """Return the wheels of `solution` whose scan is missing, unless it could show nothing."""
    evaluator = finder.factory.scan_evaluator
    return [
        candidate
        for name, candidate in solution.candidates.items()
        if (
            evaluator.is_unscanned_any_platform_wheel(candidate)
            or evaluator.is_scannable(candidate)
        )
        and (
            not finder.context.wheel_index.is_ordinary_project(name)
            or _is_used_with_numpy_2(candidate, solution)
        )
    ]


def needs_scan(
    finder: CandidateFinder, candidate: Candidate, solution: Solution | None = None
) -> bool:
    """Return True if `candidate` lacks a scan that `solution`, or else any solution, needs."""
    is_pending = finder.factory.scan_evaluator.is_pending(candidate)
    return is_pending and not _is_presumed_ordinary(finder, solution, candidate)


def _is_presumed_ordinary(
    finder: CandidateFinder, solution: Solution | None, candidate: Candidate
) -> bool:
    """Return True if the listing and the metadata of the unscanned `candidate` suggest no risk."""
    file = candidate.file
    assert file
    evaluator = finder.factory.scan_evaluator
    if solution and _is_used_with_numpy_2(candidate, solution):
        if evaluator.may_require_numpy_1(candidate):
            return False
    if finder.context.wheel_index.is_ordinary_project(candidate.name):
        return True
    if candidate.name in evaluator.accelerator_projects:
        return False
    assert finder.context.repository
    metadata = finder.release_info.get_candidate_metadata(candidate)
    return not may_have_gpu_code(file, metadata, finder.context.repository)


def _list_conflicting_successors(solution: Solution) -> list[Candidate]:
    """Return the newest rejected release of each package that may lack that one's GPU code."""
    successors: dict[str, Candidate] = {}
    for candidate in sorted(solution.conflicts, key=lambda candidate: candidate.version):
        selected = solution.candidates.get(candidate.name)
        if selected and selected.version < candidate.version:
            if not (selected.scan and selected.scan.is_accelerator_package):
                successors[candidate.name] = candidate
    return list(successors.values())


def _is_used_with_numpy_2(candidate: Candidate, solution: Solution) -> bool:
    numpy = solution.candidates.get("numpy")
    if not numpy or numpy.version.major < 2:
        return False
    return candidate in solution.numpy_dependants


def scan_solution(finder: CandidateFinder, solution: Solution) -> bool:
    """Make the scans that `solution` lacks. Return True if the search must be repeated."""
    if not finder.context.repository:
        return False
    names = finder.context.environment.scan_numpy_dependants(solution.candidates)
    lacks_scan = partial(needs_scan, finder, solution=solution)
    candidates = list(filter(lacks_scan, list_unscanned_candidates(finder, solution)))
    if not candidates:
        candidates = list(filter(lacks_scan, _list_conflicting_successors(solution)))
    _scan_candidates(finder, candidates)
    names += [candidate.name for candidate in candidates]
    names += finder.extension_matcher.add_used_frameworks(solution.candidates)
    if not (names or _scan_framework_exports(finder, solution.candidates)):
        return False
    finder.invalidate_projects(names)
    return True


def scan_older_releases(finder: CandidateFinder, name: str) -> bool:
    """Scan the releases of `name` until one runs. Return True if that one uses the GPU."""
    repository = finder.context.repository
    has_scanned = False
    while (best := finder.find_best_match(name, [])) and not best.version.is_prerelease:
        if not (repository and finder.factory.scan_evaluator.is_pending(best)):
            return has_scanned and best.backend is not None
        _scan_candidates(finder, [best])
        finder.invalidate_projects([name])
        has_scanned = True
    return False


def scan_blocked_dependants(finder: CandidateFinder) -> bool:
    """Scan the wheels that failed on a GPU library. Return True if the search must be repeated.

    One that has GPU code may then stay on the CPU, and so not need that library to run.
    """
    repository = finder.context.repository
    dependants = finder.blocked_dependants.values()
    pending = list(filter(finder.factory.scan_evaluator.is_pending, dependants))
    finder.blocked_dependants.clear()
    if not (repository and pending):
        return False
    _scan_candidates(finder, pending)
    finder.invalidate_projects(candidate.name for candidate in pending)
    return True


def _create_scanner(finder: CandidateFinder) -> BudgetedScanner:
    context = finder.context
    assert context.repository
    return BudgetedScanner(
        context.repository, context.machine.platform, is_offline=context.options.is_offline
    )


def _scan_candidates(finder: CandidateFinder, candidates: Iterable[Candidate]) -> None:
    _create_scanner(finder).scan_wheels((item.name, item.file) for item in candidates if item.file)


def _scan_framework_exports(finder: CandidateFinder, candidates: Mapping[str, Candidate]) -> bool:
    """Read the unknown exports of a framework that is linked. Return True if any was read."""
    scans = (candidate.scan for candidate in candidates.values())
    names = {scan.framework for scan in scans if scan and scan.framework_symbols}
    for name in sorted(filter(None, names)):
        framework = candidates.get(name)
        if not (framework and framework.file and framework.file.tag):
            continue
        exports = finder.extension_matcher.get_exports(name)
        if exports.is_known_release(framework.version) or framework.is_unconfirmed:
            continue
        if (symbols := _create_scanner(finder).scan_exports(name, framework.file)) is not None:
            exports.add_release(framework.version, symbols)
            return True
    return False
