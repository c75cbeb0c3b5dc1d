"""This module relaxes a search that has no solution, and prefers a solution with one CUDA major."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from accelpick.errors import NetworkError, Refusal
from accelpick.models.release import strip_local_version
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.dependencies import CudaMixing
from accelpick.resolution.model import CUDA_KEY, Candidate, Solution, VirtualPackage
from accelpick.resolution.scan_scheduler import scan_blocked_dependants, scan_older_releases
from accelpick.resolution.stable_solution import find_stable_solution
from accelpick.resolution.substitutions import SubstitutionPolicy, Substitutions


def find_best_solution(
    finder: CandidateFinder, policy: SubstitutionPolicy, substitutions: Substitutions
) -> tuple[Solution, Substitutions]:
    """Return a solution, with a second CUDA major or CPU-only dependencies if it needs them."""
    result = _find_relaxed_solution(finder, policy, substitutions)
    solution, _ = result
    if _may_avoid_second_cuda_major(finder, solution):
        with suppress(Refusal, NetworkError):
            alternative = find_stable_solution(finder, policy, substitutions, CudaMixing.NONE)
            if not _has_older_release(finder, alternative[0], solution):
                return alternative
    return result


def _find_relaxed_solution(
    finder: CandidateFinder, policy: SubstitutionPolicy, substitutions: Substitutions
) -> tuple[Solution, Substitutions]:
    """Search, and relax one restriction after each refusal. Each is relaxed at most once.

    The limits on scans bound the further searches.
    """
    search = partial(find_stable_solution, finder, policy, substitutions)
    cuda_mixing = CudaMixing.UNDECLARED
    # The dependencies that were put on the CPU although one of their releases uses the GPU.
    restorable_names: list[str] = []
    while True:
        try:
            result = search(cuda_mixing)
            break
        except Refusal as refusal:
            if refusal.cause == "cuda-major-mismatch" and cuda_mixing is CudaMixing.UNDECLARED:
                cuda_mixing = CudaMixing.DECLARED
            elif name := _select_cpu_only_dependency(finder):
                if not scan_older_releases(finder, name):
                    if _has_gpu_release(finder, name):
                        restorable_names.append(name)
                    _set_cpu_only(finder, name, is_cpu_only=True)
            elif not scan_blocked_dependants(finder):
                raise
    if len(finder.backend_selector.cpu_only_dependencies) == 1:
        return result
    # A later relaxation may have made an earlier one unnecessary.
    for name in restorable_names:
        _set_cpu_only(finder, name, is_cpu_only=False)
        try:
            result = search(cuda_mixing)
        except Refusal:
            _set_cpu_only(finder, name, is_cpu_only=True)
            result = search(cuda_mixing)
    return result


def _set_cpu_only(finder: CandidateFinder, name: str, *, is_cpu_only: bool) -> None:
    if is_cpu_only:
        finder.backend_selector.cpu_only_dependencies.add(name)
    else:
        finder.backend_selector.cpu_only_dependencies.remove(name)
    finder.blocked_candidates.pop(name, None)
    finder.invalidate_projects([name])


def _select_cpu_only_dependency(finder: CandidateFinder) -> str | None:
    """Return a dependency that the GPU excludes, preferably one that it excludes altogether."""
    names = list(filter(finder.can_run_on_cpu_only, finder.blocked_candidates))
    return min(names, key=partial(_has_gpu_release, finder), default=None)


def _has_gpu_release(finder: CandidateFinder, name: str) -> bool:
    """Return True if some release of `name` is known to use the GPU."""
    best = finder.find_best_match(name, [])
    return best is not None and best.backend is not None


def _may_avoid_second_cuda_major(finder: CandidateFinder, solution: Solution) -> bool:
    """Return True if a framework's release also has a build for the major of a mixed library."""
    wheel_index = finder.context.wheel_index
    majors = set(filter(None, map(wheel_index.infer_cuda_major, solution.candidates)))
    majors -= {
        int(package.value)
        for package, _ in solution.requirements.get(CUDA_KEY, ())
        if isinstance(package, VirtualPackage)
    }
    if not majors:
        return False
    return any(
        _has_build_for_major(finder, candidate, majors)
        for name, candidate in solution.candidates.items()
        if wheel_index.get_project_role(name) == "framework"
        and candidate.build.cuda
        and not (candidate.installed or candidate.direct)
    )


def _has_build_for_major(finder: CandidateFinder, selected: Candidate, majors: set[int]) -> bool:
    project = finder.context.wheel_index.projects[selected.name]
    names = finder.context.wheel_index.get_substitutes(project.family_lead or "")
    return any(
        candidate.build.cuda_major in majors and candidate.compatibility.is_compatible
        for name in names or [selected.name]
        for candidate in finder.factory.get_candidates(name, strip_local_version(selected.version))
    )


def _has_older_release(finder: CandidateFinder, solution: Solution, reference: Solution) -> bool:
    """Return True if `solution` has an older release or replaces what `reference` keeps."""
    wheel_index = finder.context.wheel_index
    for name, expected in reference.candidates.items():
        candidate = solution.candidates.get(name)
        if not candidate or wheel_index.is_variant_dependency(name):
            continue
        if strip_local_version(candidate.version) < strip_local_version(expected.version):
            return True
        if expected.installed and not candidate.installed:
            return True
    return False
