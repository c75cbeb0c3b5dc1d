"""This module lists the releases that only the version of Python excluded from a resolution."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.compatibility.files import select_best_file
from accelpick.errors import Refusal
from accelpick.machine.model import Machine
from accelpick.models.release import allows_python_version
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import Candidate
from accelpick.resolution.result import ResolutionResult
from accelpick.value_classes import value_class
lazy from accelpick.resolution.errors import ResolutionError, get_reported_constraints


@value_class(eq=False)
class PythonLimit:
    """`subject` is a release or a project file that `incompatibility` excludes."""

    subject: str
    incompatibility: Incompatibility
    release: tuple[str, Version] | None = None

    def allows_python(self, machine: Machine) -> bool:
        """Return True if the subject can be used with the Python of `machine`."""
        if self.incompatibility.files:
            return select_best_file(self.incompatibility.files, machine) is not None
        return allows_python_version(self.incompatibility.required_value, machine.python_version)

    def describe_limit(self, machine: Machine) -> str:
        """Return a sentence, without a full stop, on why `machine` cannot use the subject."""
        return f"{self.subject} {messages.format_incompatibility(self.incompatibility, machine)}"


class PythonLimitError(ResolutionError):
    """Another Python may avoid this refusal. No other Python has been tried yet."""

    def __init__(self, refusal: Refusal, limits: Sequence[PythonLimit]) -> None:
        constraints = get_reported_constraints(refusal)
        super().__init__(refusal.message, refusal.hint, refusal.cause, constraints)
        self.proposals = refusal.proposals
        self.limits = limits


def _create_limit(candidate: Candidate, incompatibility: Incompatibility) -> PythonLimit:
    return PythonLimit(str(candidate), incompatibility, (candidate.name, candidate.version))


def iter_candidate_limits(
    finder: CandidateFinder, candidates: Iterable[Candidate]
) -> Iterator[PythonLimit]:
    """Yield a limit for each of `candidates` whose only incompatibility is the Python."""
    for candidate in candidates:
        incompatibilities = candidate.compatibility.incompatibilities
        if len(incompatibilities) == 1 and incompatibilities[0].kind is IncompatibilityKind.PYTHON:
            yield _create_limit(candidate, incompatibilities[0])
    # Requires-Python may be in a release's metadata and not in its listing.
    for candidate, incompatibility in finder.invalid_candidates.items():
        if incompatibility.kind is IncompatibilityKind.PYTHON:
            yield _create_limit(candidate, incompatibility)


def list_solution_limits(result: ResolutionResult) -> list[PythonLimit]:
    """Return the limits that affected `result`: skipped releases, and sdists that have wheels."""
    finder = result.finder
    skipped = list(finder.skipped_candidates)
    for candidate in finder.skipped_candidates:
        skipped += finder.get_incompatible_parts(candidate)
    limits = list(iter_candidate_limits(finder, skipped))
    for candidate in result.solution.candidates.values():
        if candidate.from_source and not candidate.direct:
            files = result.get_listing(candidate.name).get(candidate.version, ())
            if wheels := [file for file in files if file.tag]:
                limits.append(
                    _create_limit(
                        candidate, Incompatibility(IncompatibilityKind.PYTHON, files=wheels)
                    )
                )
    return limits
