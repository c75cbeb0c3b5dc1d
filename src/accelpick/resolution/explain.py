"""This module creates the errors that explain why a search has no solution."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
lazy from difflib import get_close_matches

from packaging.version import Version

from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.compatibility.files import get_file_incompatibilities
from accelpick.config.options import Options
from accelpick.errors import AccelpickError, InputError, Refusal
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.release import strip_local_version
from accelpick.resolution.candidate_finder import CandidateFinder
from accelpick.resolution.model import (
    ANY_SUBSTITUTE,
    CUDA_KEY,
    CUDA_LAYOUT_KEY,
    Candidate,
    ProjectRequirement,
    RequirementOrigin,
    RequirementsWithParents,
    allows_any_substitute,
    get_base_candidate,
    list_project_requirements,
    matches_extra,
)
from accelpick.resolution.nightly import can_nightly_help, describe_nightly_search
from accelpick.resolution.ranking import select_closest_candidate
from accelpick.wheel_index import rules
lazy from accelpick.compatibility.proposals import get_incompatibility_advice
lazy from accelpick.index.notices import create_quarantine_error, describe_yank
lazy from accelpick.resolution.conflicts import format_conflict_lines, minimize_conflict
lazy from accelpick.resolution.errors import IncompatibleBuildError, ResolutionError
lazy from accelpick.resolution.proposals import list_build_proposals, list_version_proposals
lazy from accelpick.resolution.wheel_variants import describe_skipped_variants

MAX_CONFLICT_LINES = 6

# Returns the names from a requested package down to the given one.
PathFunction = Callable[[str], list[str]]


def describe_incompatible_candidate(candidate: Candidate, machine: Machine) -> str:
    """Return a sentence, without a full stop, on why `candidate` does not run on `machine`."""
    incompatibility = candidate.compatibility.primary_incompatibility
    return f"{candidate} {messages.format_incompatibility(incompatibility, machine)}"


def create_no_compatible_build_error(
    finder: CandidateFinder,
    name: str,
    requirements: Sequence[ProjectRequirement],
    dependants: Sequence[str] = (),
) -> AccelpickError:
    """Return the error for `requirements` on `name` that allow no usable candidate.

    `dependants` is the path from a requested package to the one that requires `name`.
    """
    machine = finder.context.machine
    requirements = finder.with_constraints(name, requirements)
    allowed = map(finder.evaluate_candidate, finder.iter_allowed_candidates(name, requirements))
    rejected = [candidate for candidate in allowed if not candidate.compatibility.is_compatible]
    if not rejected and (release := _find_release_without_build(finder, name, requirements)):
        rejected = [release]
    path_lines = [f"It is needed by {' -> '.join(dependants)}."] if dependants else []
    if error := _find_quarantine_error(finder, name, requirements, path_lines):
        return error
    names = _list_proposal_names(name, dependants)
    path_lines += _list_wheel_variant_lines(finder, name, requirements)
    if not rejected:
        no_release_error = _create_no_release_error(finder, name, requirements, path_lines)
        if isinstance(no_release_error, InputError):
            return no_release_error
        return no_release_error.with_proposals(list_version_proposals(finder, names))
    closest = select_closest_candidate(rejected)
    incompatibility = closest.compatibility.primary_incompatibility
    constraints = _list_constraints(requirements)
    details = [
        describe_incompatible_candidate(closest, machine) + ".",
        *path_lines,
        *map(_format_constraint_line, constraints),
        *_list_unchecked_build_lines(finder, rejected, closest),
    ]
    error = IncompatibleBuildError(
        _format_combined_requirement(name, requirements),
        details,
        list(filter(None, _iter_advice(closest, machine))),
        messages.get_incompatibility_cause(incompatibility),
        constraints,
    )
    return error.with_proposals(list_build_proposals(finder, closest, requirements, names))


def _list_proposal_names(name: str, dependants: Sequence[str]) -> list[str]:
    """Return `name`, and the requested project that needs it. A dependant may have a version."""
    return [name, *(dependant.partition(" ")[0] for dependant in dependants[:1])]


def _list_wheel_variant_lines(
    finder: CandidateFinder, name: str, requirements: Sequence[ProjectRequirement]
) -> list[str]:
    """Return a line on the wheel variants that would satisfy `requirements`, if there are any."""
    if any(item.direct or item.index or item.installed_only for item in requirements):
        return []
    if name not in finder.list_project_names(name, requirements):
        return []
    listing = finder.release_info.get_listing(name)
    sentence = describe_skipped_variants(name, listing, requirements, finder.context.machine)
    return [f"{sentence}."] if sentence else []


def _find_quarantine_error(
    finder: CandidateFinder,
    name: str,
    requirements: Sequence[ProjectRequirement],
    path_lines: Sequence[str],
) -> Refusal | None:
    """Return an error if `requirements` need a release of `name`, which is quarantined."""
    if any(item.direct or item.index or item.installed_only for item in requirements):
        return None
    for project_name in finder.list_project_names(name, requirements):
        listing = finder.release_info.get_listing(project_name)
        if listing.status and listing.status.is_quarantined and not listing:
            return create_quarantine_error(project_name, listing.status, path_lines)
    return None


def _format_combined_requirement(name: str, requirements: Sequence[ProjectRequirement]) -> str:
    if direct_requirement := next((item for item in requirements if item.direct), None):
        return str(direct_requirement)
    extras = tuple(dict.fromkeys(extra for item in requirements for extra in item.build_extras))
    specifiers = dict.fromkeys(str(part) for item in requirements for part in item.specifier)
    return str(ProjectRequirement(name, build_extras=extras)) + ",".join(specifiers)


def _list_constraints(requirements: Sequence[ProjectRequirement]) -> list[str]:
    return [str(item) for item in requirements if item.origin is RequirementOrigin.CONSTRAINT]


def _format_constraint_line(constraint: str) -> str:
    return f"A constraint restricts it to {constraint}."


def _find_release_without_build(
    finder: CandidateFinder, name: str, requirements: Sequence[ProjectRequirement]
) -> Candidate | None:
    """Return the newest release that `requirements` allow, marked as lacking the needed build."""
    wheel_index = finder.context.wheel_index
    if allows_any_substitute(requirements) and wheel_index.is_placeholder_project(name):
        name = finder.backend_selector.list_substitutes(name)[0]
    project = wheel_index.get_project(name)
    if not project or not project.family_lead:
        return None
    extras = [extra for requirement in requirements for extra in requirement.build_extras]
    backend = finder.backend_selector.get_backend(project.family_lead)
    for pattern, extra_backend in rules.get_build_extras(project).items():
        if any(matches_extra([pattern], extra) for extra in extras):
            backend = extra_backend
    listing = finder.release_info.get_listing(name)
    local_version = _find_pinned_local_version(requirements)
    for release in sorted(listing or finder.factory.list_releases(name), reverse=True):
        version = Version(f"{release.public}+{local_version}") if local_version else release
        if all(item.specifier.contains(version, prereleases=True) for item in requirements):
            break
    else:
        return None
    file_reasons = get_file_incompatibilities(listing.get(release, ()), finder.context.machine)
    if file_reasons and file_reasons[0].kind is IncompatibilityKind.PLATFORM:
        reason = file_reasons[0]
    else:
        missing_build = local_version or next(iter(extras), backend)
        reason = Incompatibility(IncompatibilityKind.UNKNOWN_BUILD, missing_build)
    candidate = Candidate(name, strip_local_version(release), build=Build(backend=backend))
    return candidate.with_incompatibilities(reason)


def _find_pinned_local_version(requirements: Sequence[ProjectRequirement]) -> str | None:
    for requirement in requirements:
        for specifier in requirement.specifier:
            if specifier.operator == "==" and "+" in specifier.version:
                return Version(specifier.version).local
    return None


def _list_unchecked_build_lines(
    finder: CandidateFinder, rejected: Sequence[Candidate], closest: Candidate
) -> list[str]:
    """Return lines on the builds that may run, but that this search could not check."""
    context = finder.context
    lines = []
    # With a repository, the proposal of --nightly is verified instead.
    is_proposed = context.repository and not (context.options.nightly or context.options.pypi_only)
    if can_nightly_help(context, closest) and not is_proposed:
        lines.append(describe_nightly_search(context, rejected))
    sentences = (_describe_unavailable_build(item, context.options) for item in rejected)
    if sentence := next(filter(None, sentences), None):
        lines.append(f"{sentence}.")
    return lines


def _describe_unavailable_build(candidate: Candidate, options: Options) -> str | None:
    """Return a sentence if the only obstacle to `candidate` is that its index was not read."""
    first, *others = candidate.compatibility.incompatibilities
    is_unscanned = candidate.is_unconfirmed and first.kind is IncompatibilityKind.UNKNOWN_TARGETS
    if is_unscanned and all(item.kind is IncompatibilityKind.CONFIRMATION for item in others):
        return f"{candidate} is unchecked: `accelpick install` scans its wheel"
    if others:
        return None
    if first.kind is IncompatibilityKind.CONFIRMATION:
        index = f"its index, {candidate.index.url}" if candidate.index else "its index"
        return f"{candidate} would run here if it exists: `accelpick install` asks {index}"
    if first.kind is IncompatibilityKind.VENDOR_INDEX and not options.pypi_only:
        return f"--no-index excludes {candidate}, because no --mirror redirects its index"
    return None


def _iter_advice(closest: Candidate, machine: Machine) -> Iterator[str | None]:
    """Yield the hints that need a value or an action which only the user can provide."""
    incompatibility = closest.compatibility.primary_incompatibility
    kinds = [item.kind for item in closest.compatibility.incompatibilities]
    if incompatibility.kind is not IncompatibilityKind.UNKNOWN_TARGETS or closest.build.extras:
        yield get_incompatibility_advice(incompatibility, machine)
    if closest.index and closest.file and kinds == [IncompatibilityKind.GLIBC]:
        yield f"with that glibc, {closest.file.filename} runs"
    if incompatibility.kind is IncompatibilityKind.CPU and isinstance(closest.index, PlatformIndex):
        if "cpu" in machine.assumed:
            yield "name the real CPU with --cpu"
        yield closest.index.cpu_advice.get(closest.name)


def _create_no_release_error(
    finder: CandidateFinder,
    name: str,
    requirements: Sequence[ProjectRequirement],
    path_lines: Sequence[str],
) -> AccelpickError:
    """Return the error for `requirements` that match no release, or only a yanked one."""
    names = finder.list_project_names(name, requirements)
    releases = sorted({r for other in names for r in finder.factory.list_releases(other)})
    if not releases:
        message = f"there is no package named {name} on the index"
        if path_lines:
            return Refusal("\n".join([message, *path_lines]))
        project_names = finder.context.wheel_index.projects.keys()
        if similar_names := get_close_matches(name, project_names, n=1, cutoff=0.6):
            return InputError(message, f"did you mean {similar_names[0]}?")
        return InputError(message, "check the spelling, and the index in use")
    constraints = _list_constraints(requirements)
    lines = [
        f"no release of {name} satisfies {_format_combined_requirement(name, requirements)}",
        *path_lines,
        *map(_format_constraint_line, constraints),
    ]
    yanked = next(finder.iter_allowed_candidates(name, requirements), None)
    if yanked and yanked.file:
        lines.append(f"{describe_yank(str(yanked), yanked.file)}.")
        hint = "pin it with == to use it anyway"
        return ResolutionError("\n".join(lines), hint, constraints=constraints)
    for request in finder.context.request.input_requirements:
        if request.pylock and request.name == name:
            lines.append(f"{request.pylock.path} allows only {name}{request.specifier}.")
            hint = "if uv made that lock with override-dependencies, apply the same setting here"
            return ResolutionError("\n".join(lines), hint, constraints=constraints)
    newest = max((r for r in releases if not r.is_prerelease), default=releases[-1])
    hint = f"the newest release is {newest}"
    if date := finder.release_info.get_listing_date(names[0]):
        hint = f"the releases in the wheel index, as of {date}, are {releases[0]} to {newest}"
    return ResolutionError("\n".join(lines), hint, constraints=constraints)


def create_conflict_error(
    finder: CandidateFinder,
    causes: RequirementsWithParents,
    history: Sequence[RequirementsWithParents],
    get_dependency_path: PathFunction,
) -> AccelpickError:
    """Return the error for a search whose last conflict is `causes`.

    That conflict identifies the packages. The conflicts in `history` that are on the same packages
    are reported, because the first of them concerns their newest releases.
    """
    if error := _find_blocked_dependency_error(finder, causes, history, get_dependency_path):
        return error
    keys = {requirement.key for requirement, _ in causes}
    conflicts = [conflict for conflict in history if conflict[-1][0].key in keys] or [causes]
    conflicts = _list_conflicts_of_other_builds(conflicts[0], history) or conflicts
    if error := _find_incompatibility_error(finder, conflicts[0], get_dependency_path):
        return error
    pairs = [pair for conflict in conflicts for pair in minimize_conflict(finder, conflict)]
    lines = format_conflict_lines(pairs)
    if len(lines) > MAX_CONFLICT_LINES:
        # The last line of the first conflict is the requirement that opposes the earlier ones.
        opposing_lines = format_conflict_lines(conflicts[0][-1:])
        shown_lines = list(dict.fromkeys([*lines[: MAX_CONFLICT_LINES - 1], *opposing_lines]))
        lines = [*shown_lines, f"and {len(lines) - len(shown_lines)} more like these"]
    requirement, _ = conflicts[0][-1]
    if requirement.key in (CUDA_KEY, CUDA_LAYOUT_KEY):
        subject, cause = "the CUDA major", "cuda-major-mismatch"
    else:
        subject, cause = requirement.key.strip("<>").removesuffix(f"[{ANY_SUBSTITUTE}]"), "conflict"
    names = _list_conflicting_requests(pairs, get_dependency_path)
    refusal = Refusal(
        "\n".join([f"the requirements disagree about {subject}", *lines]),
        f"use separate environments for {' and '.join(names)}" if len(names) > 1 else None,
        cause,
    )
    if isinstance(requirement, ProjectRequirement) and not requirement.direct:
        names.append(requirement.name)  # A constraint may restrict it.
    return refusal.with_proposals(list_version_proposals(finder, names))


def _find_blocked_dependency_error(
    finder: CandidateFinder,
    causes: RequirementsWithParents,
    history: Sequence[RequirementsWithParents],
    get_dependency_path: PathFunction,
) -> AccelpickError | None:
    """Return an error if the GPU excludes a dependency of the newest release that has failed.

    Its older releases may have failed for any reason, and the last of those is in `causes`.
    """
    failed_names = {base.name for _, parent in causes if (base := get_base_candidate(parent))}
    for conflict in history:
        requirement, parent_node = conflict[-1]
        parent = get_base_candidate(parent_node)
        if not (parent and parent.name in failed_names):
            continue
        if _list_conflicts_of_other_builds(conflict, history):
            return None
        if requirement.key in finder.blocked_candidates:
            return _find_incompatibility_error(finder, conflict, get_dependency_path)
        # A release that requires something unpublished says nothing about this machine.
        if not isinstance(requirement, ProjectRequirement):
            return None
        if next(finder.iter_allowed_candidates(requirement.name, [requirement]), None):
            return None
    return None


def _list_conflicts_of_other_builds(
    conflict: RequirementsWithParents, history: Sequence[RequirementsWithParents]
) -> list[RequirementsWithParents]:
    """If `conflict` is on a choice of build, return why the builds that avoid it have failed."""
    requirements = list_project_requirements(conflict)
    if not any(requirement.variants for requirement in requirements):
        return []
    return [
        other
        for other in history
        if (base := get_base_candidate(other[-1][1]))
        and base.name == requirements[0].name
        and all(base.version in requirement.specifier for requirement in requirements)
    ]


def _find_incompatibility_error(
    finder: CandidateFinder, conflict: RequirementsWithParents, get_dependency_path: PathFunction
) -> AccelpickError | None:
    """Return an error if `conflict` is due to unusable candidates, not to its requirements."""
    requirement, parent_node = conflict[-1]
    parent = get_base_candidate(parent_node)
    dependants = get_dependency_path(parent.name)[:-1] if parent else []
    if parent and parent in finder.invalid_candidates:
        return create_no_compatible_build_error(
            finder, parent.name, [ProjectRequirement(parent.name)], dependants
        )
    if not isinstance(requirement, ProjectRequirement):
        return None
    name = requirement.name
    if parent:
        dependants.append(str(parent))
    if not finder.find_best_match(name, [requirement]):
        return create_no_compatible_build_error(finder, name, [requirement], dependants)
    requirements = list_project_requirements(conflict)
    has_incompatible_candidate = any(
        not finder.evaluate_candidate(candidate).compatibility.is_compatible
        for candidate in finder.iter_allowed_candidates(name, requirements)
    )
    if has_incompatible_candidate and not finder.find_best_match(name, requirements):
        return create_no_compatible_build_error(finder, name, requirements, dependants)
    return None


def _list_conflicting_requests(
    pairs: RequirementsWithParents, get_dependency_path: PathFunction
) -> list[str]:
    """Return the names of the requested packages from which `pairs` follow."""
    names = set()
    for requirement, parent in pairs:
        if base := get_base_candidate(parent):
            names.add(get_dependency_path(base.name)[0])
        elif parent is None and isinstance(requirement, ProjectRequirement):
            names.add(requirement.name)
    return sorted(names)
