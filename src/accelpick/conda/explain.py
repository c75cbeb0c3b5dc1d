"""Explaining why a conda request has no solution, by solving again with one restriction less."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from accelpick.conda.candidates import CondaCandidate, CondaCandidateFinder
from accelpick.conda.explain_candidates import explain_unusable_candidates
from accelpick.conda.python_version import format_python_spec
from accelpick.conda.repodata import Repodata
from accelpick.conda.requirements import CondaRequirement
from accelpick.conda.solver import CondaSolution, CondaSolver, UnsatisfiableError
from accelpick.errors import AccelpickError, InputError, PythonVersionError, Refusal
from accelpick.remedy import Change, ChangeKind, Proposal
from accelpick.resolution.python_selection import OLDEST_MINOR_VERSION, format_python_versions
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.conda_rules import to_conda_name

MAXIMUM_DISPLAYED_ITEMS = 10
MAXIMUM_HEADLINE_REQUIREMENTS = 3
_PERMISSIVE_CUDA_VERSION = "99.0"
_PERMISSIVE_VIRTUAL_PACKAGES_BY_OS = {"linux": {"__glibc": "2.99"}, "macos": {"__osx": "99.0"}}


def _list_similar_names(name: str, repodata: Repodata) -> list[str]:
    """Return conda's name for the PyPI project `name`, or else the most similar package name."""
    wheel_index = repodata.wheel_index
    if to_conda_name(name, wheel_index=wheel_index) != name:
        return [to_conda_name(name, wheel_index=wheel_index)]
    return get_close_matches(name, repodata.gateway.fetch_package_names(), n=1, cutoff=0.8)


def validate_requirements_available(finder: CondaCandidateFinder, channels: Sequence[str]) -> None:
    """Raise an error if a requirement matches no record in `channels`."""
    repodata = finder.repodata
    location = f"in {', '.join(channels)} for {repodata.subdir}"
    for requirement in finder.requirements:
        name = requirement.name
        if not repodata.get_records(name):
            hints = [f"did you mean {other}?" for other in _list_similar_names(name, repodata)]
            hints.append("if only PyPI has it, use pip, or the pip: section of an environment.yml")
            raise InputError(f"there is no package named {name} {location}", "\n".join(hints))
        if not repodata.list_matching_records(requirement):
            versions = sorted(record.version for record in repodata.get_records(name))
            hint = f"the releases there are {versions[0]} to {versions[-1]}"
            proposals = _list_unpin_proposals([requirement])
            if requirement.match_spec.build:
                proposals.insert(0, (Change(ChangeKind.RETARGET),))
            message = f"no release of {name} {location} satisfies {requirement}"
            raise Refusal(message, hint).with_proposals(proposals)


def _list_unpin_proposals(requirements: Sequence[CondaRequirement]) -> list[Proposal]:
    return [
        (Change(ChangeKind.UNPIN, requirement.name),)
        for requirement in requirements
        if requirement.specifier and not requirement.setting
    ]


def _try_solve(solver: CondaSolver, specs: Sequence[str]) -> CondaSolution:
    """Return a solution for `specs`, which is empty if there is none."""
    try:
        return solver.solve_specs(specs)
    except UnsatisfiableError:
        return {}


def _format_requirements(requirements: Sequence[CondaRequirement]) -> str:
    text = ", ".join(map(str, requirements[:MAXIMUM_HEADLINE_REQUIREMENTS]))
    return f"{text} and the rest" if len(requirements) > MAXIMUM_HEADLINE_REQUIREMENTS else text


def _explain_pip_constraint_conflict(solver: CondaSolver) -> Refusal | None:
    """Return a refusal if the request has a solution without the constraints of pip's packages."""
    user_constraints = [constraint for constraint in solver.constraints if not constraint.origin]
    if len(user_constraints) == len(solver.constraints):
        return None
    solution = _try_solve(replace(solver, constraints=user_constraints), solver.build_specs())
    conflicts = [
        f"{constraint.origin} needs {constraint}"
        for constraint in solver.constraints
        if constraint.name in solution
        and not constraint.match_spec.matches(solution[constraint.name])
    ]
    if not conflicts:
        return None
    headline = f"{_format_requirements(solver.finder.requirements)} would break what pip installed"
    hint = "upgrade or uninstall that with pip, or use a new environment"
    return Refusal("\n".join([headline, *conflicts[:MAXIMUM_DISPLAYED_ITEMS]]), hint)


def _explain_setting_conflict(solver: CondaSolver) -> Refusal | None:
    """Return a refusal if the request has a solution without conda's pins and default packages."""
    finder = solver.finder
    imposed = [item for item in (*solver.constraints, *finder.requirements) if item.setting]
    if not imposed:
        return None
    pins_removed = replace(solver, constraints=[c for c in solver.constraints if not c.setting])
    default_specs = {str(item) for item in finder.requirements if item.setting}
    specs = [spec for spec in solver.build_specs() if spec not in default_specs]
    if not (solution := _try_solve(pins_removed, specs)):
        return None
    conflicts = [
        item
        for item in imposed
        if item.name in solution and not item.match_spec.matches(solution[item.name])
    ]
    lines = [f"{item.setting} requires {item}" for item in conflicts or imposed]
    requirements = _format_requirements([r for r in finder.requirements if not r.setting])
    headline = f"{requirements} conflicts with conda's settings"
    return Refusal("\n".join([headline, *lines[:MAXIMUM_DISPLAYED_ITEMS]]))


def _explain_environment_conflict(solver: CondaSolver, details: Sequence[str]) -> Refusal | None:
    """Return a refusal if the request has a solution without the installed packages."""
    if not solver.finder.state.installed:
        return None
    if not _try_solve(solver, solver.build_specs(include_installed=False)):
        return None
    requirements = _format_requirements(solver.finder.requirements)
    headline = f"{requirements} conflicts with the installed packages"
    hint = "use a new environment, with -n NAME or -p PREFIX"
    return Refusal("\n".join([headline, *details]), hint)


def _solve_for_each_python(
    solver: CondaSolver, python_specs: Sequence[str]
) -> dict[str, CondaSolution]:
    """Return the solutions of the request without `python_specs`, by Python's minor version."""
    specs = solver.build_specs(include_fixed_python=False, include_installed=False)
    specs = [spec for spec in specs if spec not in python_specs]
    return {
        version: solution
        for version in solver.finder.repodata.list_python_versions()
        if parse_version_tuple(version) >= (3, OLDEST_MINOR_VERSION)
        and (solution := _try_solve(solver, [*specs, format_python_spec(version)]))
    }


def _explain_python_conflict(solver: CondaSolver) -> PythonVersionError | None:
    """Return a refusal if the Python is fixed, and the request has a solution with another."""
    finder = solver.finder
    python_specs = [str(r) for r in finder.requirements if r.name == "python" and r.specifier]
    if finder.state.fixed_python:
        fixed_python = f"Python {finder.state.fixed_python}"
    elif python_specs:
        fixed_python = ", ".join(python_specs)
    else:
        return None
    solutions = _solve_for_each_python(solver, python_specs)
    if not solutions:
        return None
    names = [
        requirement.name for requirement in finder.requirements if requirement.name != "python"
    ]
    # The best Python is the one with the newest releases of the requested packages.
    versions = sorted(
        solutions,
        key=lambda version: [solutions[version][name].version for name in names],
        reverse=True,
    )
    displayed_names = ", ".join(names[:MAXIMUM_DISPLAYED_ITEMS])
    lines = [
        f"the request needs Python {format_python_versions(versions)}",
        f"No build of {displayed_names} for {fixed_python} runs on this machine.",
    ]
    hint = None
    if python_specs:
        hint = f"change or remove {', '.join(python_specs)} wherever the request has it"
    error = PythonVersionError("\n".join(lines), hint, versions, conda=True)
    return error.with_proposals([(Change(ChangeKind.PYTHON),)])


def _create_permissive_solver(solver: CondaSolver, *, allow_any_backend: bool) -> CondaSolver:
    """Return `solver` without the limits of the machine's GPUs, driver and OS version."""
    finder = solver.finder
    virtual_packages = {
        **solver.virtual_packages,
        "__cuda": _PERMISSIVE_CUDA_VERSION,
        **_PERMISSIVE_VIRTUAL_PACKAGES_BY_OS.get(finder.machine.os, {}),
    }
    excluded_urls = dict(solver.excluded_urls)
    for name in excluded_urls.keys() - {"python"}:
        if allow_any_backend:
            excluded_urls[name] = set()
        else:
            candidates = finder.list_candidates(name)
            excluded_urls[name] = {c.record.url for c in candidates if not c.has_selected_backend}
    return replace(solver, virtual_packages=virtual_packages, excluded_urls=excluded_urls)


def _list_unusable_candidates(solver: CondaSolver) -> list[CondaCandidate]:
    """Return the unusable builds in the first permissive solution that has any."""
    for allow_any_backend in (False, True):
        permissive_solver = _create_permissive_solver(solver, allow_any_backend=allow_any_backend)
        for is_python_fixed in (True, False):
            specs = solver.build_specs(
                include_fixed_python=is_python_fixed, include_installed=False
            )
            records = _try_solve(permissive_solver, specs).values()
            candidates = map(solver.finder.evaluate_record, records)
            if unusable_candidates := [c for c in candidates if not c.is_usable]:
                return unusable_candidates
    return []


def _explain_version_conflict(solver: CondaSolver, details: Sequence[str]) -> Refusal:
    hints = ["use separate environments"]
    if solver.constraints:
        constraints = ", ".join(map(str, solver.constraints[:MAXIMUM_DISPLAYED_ITEMS]))
        hints.append(f"they are also constrained to {constraints}")
    requirements = _format_requirements(solver.finder.requirements)
    headline = f"conda's solver found no way to install {requirements}"
    refusal = Refusal("\n".join([headline, *details]), "\n".join(hints))
    return refusal.with_proposals(_list_unpin_proposals(solver.finder.requirements))


def explain_solver_failure(solver: CondaSolver, failure: UnsatisfiableError) -> AccelpickError:
    """Return the error to report for `failure`, which `solver` raised for the whole request."""
    details = str(failure).splitlines()
    if len(details) > MAXIMUM_DISPLAYED_ITEMS:
        details = [*details[:MAXIMUM_DISPLAYED_ITEMS], "…"]
    if refusal := _explain_pip_constraint_conflict(solver):
        return refusal
    if refusal := _explain_setting_conflict(solver):
        return refusal
    if refusal := _explain_environment_conflict(solver, details):
        return refusal
    if refusal := _explain_python_conflict(solver):
        return refusal
    if candidates := _list_unusable_candidates(solver):
        return explain_unusable_candidates(solver.finder, candidates, details)
    return _explain_version_conflict(solver, details)
