"""This module finds out whether a third party's index would resolve a refused request.

The index is not contacted: the releases that the wheel index records for it are assumed to exist.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from accelpick.compatibility.check import IncompatibilityKind
from accelpick.errors import AccelpickError, IndexOptInError, PythonVersionError, Refusal
from accelpick.machine.model import Machine
from accelpick.remedy import Change, ChangeKind
from accelpick.resolution.model import Candidate
from accelpick.resolution.python_selection import explain_refusal, format_python_versions
from accelpick.resolution.resolver_input import ResolverInput
from accelpick.resolution.result import ResolutionResult

type ResolveFunction = Callable[[ResolverInput], ResolutionResult]


def find_opt_in_error(
    refusal: Refusal,
    resolver_input: ResolverInput,
    candidates: Iterable[Candidate],
    resolve: ResolveFunction,
) -> IndexOptInError | None:
    """Return an error that names the index of one of `candidates`, if that avoids `refusal`."""
    for name in _list_blocking_indexes(candidates):
        if (python_versions := _resolve_with_index(name, resolver_input, resolve)) is None:
            continue
        index = resolver_input.wheel_index.platform_indexes[name]
        needed_python = ""
        if python_versions:
            needed_python = f", with Python {format_python_versions(python_versions)}"
        message = (
            f"{refusal.message}\n{index.root_url} has builds for this machine{needed_python}. "
            f"It is run by {index.third_party}, so it is used only if you allow it."
        )
        changes = [Change(ChangeKind.ALLOW_INDEX, name)]
        if python_versions:
            changes.append(Change(ChangeKind.PYTHON))
        error = IndexOptInError(message, refusal.hint, name, python_versions)
        return error.with_proposals([tuple(changes), *refusal.proposals])
    return None


def _list_blocking_indexes(candidates: Iterable[Candidate]) -> list[str]:
    """Return the indexes of those `candidates` that lack an opt-in, and at most another Python."""
    names = set()
    for candidate in candidates:
        values = {
            item.kind: item.required_value for item in candidate.compatibility.incompatibilities
        }
        values.pop(IncompatibilityKind.PYTHON, None)
        if list(values) == [IncompatibilityKind.OPT_IN]:
            names.add(values[IncompatibilityKind.OPT_IN])
    return sorted(names)


def _resolve_with_index(
    name: str, resolver_input: ResolverInput, resolve: ResolveFunction
) -> Sequence[str] | None:
    """Return the other versions of Python that a solution needs, or None if there is none."""
    inputs = resolver_input.inputs
    options = replace(inputs.options, assumed_indexes=(*inputs.options.assumed_indexes, name))
    trial_input = replace(resolver_input, inputs=replace(inputs, options=options))

    def resolve_in_new_environment(machine: Machine) -> ResolutionResult:
        return resolve(replace(trial_input, machine=machine, installed={}, reinstall=()))

    try:
        resolve(trial_input)
    except Refusal as refusal:
        error = explain_refusal(refusal, trial_input.machine, resolve_in_new_environment)
        return error.python_versions if isinstance(error, PythonVersionError) else None
    except AccelpickError:
        return None
    return ()
