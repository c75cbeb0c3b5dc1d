"""Selecting the repair of each finding, and one request that makes all of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from packaging.utils import canonicalize_name, is_normalized_name
from packaging.version import Version

from accelpick.doctor.checks.package_conflicts import is_incompatible_library_version
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import MISSING_LIBRARY_CAUSE, NUMPY_ABI_CAUSE
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, FILES_MISSING_CAUSE, Finding, Repair
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.doctor.repairs.attempts import (
    RepairAttempt,
    format_pin,
    get_request_name,
    has_changed_files,
)
from accelpick.doctor.repairs.builds import iter_build_attempts
from accelpick.doctor.repairs.effects import Effect, RepairEffects
from accelpick.doctor.repairs.extensions import (
    iter_extension_attempts,
    iter_numpy_attempts,
)
from accelpick.doctor.repairs.libraries import iter_library_attempts, list_vendor_libraries
from accelpick.doctor.repairs.login_nodes import iter_pypi_build_attempts
from accelpick.doctor.repairs.resolver import RepairResolver, ResolutionFailure
from accelpick.machine.markers import MarkerEvaluator

# With one of these causes, the `libraries` of a finding are absent.
MISSING_LIBRARY_CAUSES = (MISSING_LIBRARY_CAUSE, "cuda-major-mismatch", "nvidia-libs-conflict")


@dataclass(frozen=True)
class RepairSelection:
    """The `attempt` that repairs a finding, with its `effects`, if there is one."""

    attempt: RepairAttempt | None = None
    effects: RepairEffects | None = None
    # The most informative failure among the attempts before it.
    failure: ResolutionFailure | None = None


def select_repair(
    context: DiagnosticContext,
    finding: Finding,
    resolver: RepairResolver,
) -> RepairSelection:
    """Return the first attempt for `finding` that resolves, and that removes its cause."""
    attempts = list(_iter_attempts(context, finding))
    attempts += list(iter_pypi_build_attempts(context, attempts))
    selection, inconclusive_attempts = _try_attempts(context, attempts, resolver, use_indexes=False)
    selection = _pin_replaced_frameworks(context, selection, resolver)
    if not inconclusive_attempts or context.options.is_offline:
        return selection
    # The requirements of installed packages can reach projects that the wheel index lacks.
    needs_indexes = context.interpreter and not selection.attempt
    # Lost files are restored from the same release, even if the wheel index has no record of it.
    if not (needs_indexes or finding.cause == FILES_MISSING_CAUSE):
        return selection
    retried, _ = _try_attempts(context, inconclusive_attempts, resolver, use_indexes=True)
    if retried.attempt or not selection.attempt:
        return retried
    return replace(selection, failure=retried.failure)


def _pin_replaced_frameworks(
    context: DiagnosticContext, selection: RepairSelection, resolver: RepairResolver
) -> RepairSelection:
    """Return `selection` with a pin of each unrequested framework whose release it changes."""
    attempt, effects = selection.attempt, selection.effects
    if not (attempt and effects) or attempt.repair.conda:
        return selection
    requested_names = set(map(_get_name, attempt.repair.requirements))
    pins = []
    for package in effects.list_packages(Effect.REPLACED):
        if context.wheel_index.has_extensions(package.name) and package.name not in requested_names:
            pin = f"{package.name}=={Version(package.version).public}"
            if pin != format_pin(context, package.name):
                pins.append(pin)
    if not pins:
        return selection
    repair = replace(attempt.repair, requirements=[*attempt.repair.requirements, *pins])
    attempts = [replace(attempt, repair=repair)]
    pinned, _ = _try_attempts(context, attempts, resolver, use_indexes=False)
    return replace(pinned, failure=selection.failure) if pinned.attempt else selection


def _try_attempts(
    context: DiagnosticContext,
    attempts: Iterable[RepairAttempt],
    resolver: RepairResolver,
    *,
    use_indexes: bool,
) -> tuple[RepairSelection, list[RepairAttempt]]:
    """Return the selection among `attempts`, and those that failed inconclusively."""
    failure = None
    inconclusive_attempts: list[RepairAttempt] = []
    refused_requests = set()
    for attempt in attempts:
        # A reinstallation offers the resolver no further candidate.
        request = repr(replace(attempt.repair, reinstall=()))
        if request in refused_requests:
            continue
        queries_indexes = use_indexes or resolver.needs_indexes(attempt.repair)
        if queries_indexes and _has_private_requirement(context, attempt.repair):
            continue
        outcome = resolver.resolve_repair(attempt.repair, use_indexes=use_indexes)
        if isinstance(outcome, RepairEffects):
            if attempt.removes_cause(outcome) and _is_safe(context, attempt.repair, outcome):
                return RepairSelection(attempt, outcome, failure), inconclusive_attempts
            continue
        refused_requests.add(request)
        if not outcome.is_conclusive:
            inconclusive_attempts.append(attempt)
        # A refusal for the CPU would hide the hint that says how to describe the GPU.
        if not (failure and (failure.is_unanswered or attempt.repair.pypi_build_families)):
            failure = outcome
    return RepairSelection(failure=failure), inconclusive_attempts


def _has_private_requirement(context: DiagnosticContext, repair: Repair) -> bool:
    packages = context.get_packages(map(_get_name, repair.requirements))
    return any(package.may_be_private for package in packages)


def _is_safe(context: DiagnosticContext, repair: Repair, effects: RepairEffects) -> bool:
    """Return False if `effects` break a package, or replace conda's or a private one."""
    if repair.conda:
        return True
    for name, package in context.packages.items():
        repaired = effects.packages.get(name)
        if not (repaired and repaired.is_changed):
            if name not in effects.removed_names and _has_library_conflict(
                context, package, effects
            ):
                return False
        elif package.may_be_private or (
            package.is_conda_package and not context.is_inherited(package)
        ):
            return False
    return True


def _has_library_conflict(
    context: DiagnosticContext, package: DiagnosedPackage, effects: RepairEffects
) -> bool:
    """Return True if `effects` add a release of a library that the framework `package` excludes.

    The resolver protects only the dependencies that are listed, and a list may be partial.
    """
    if context.interpreter or not package.is_framework:
        return False
    requirements = context.get_requirements(package)
    if package.build:
        requirements += MarkerEvaluator(context.machine).get_applicable_requirements(
            package.build.expected_requirements
        )
    return any(
        added.name == canonicalize_name(requirement.name)
        and is_incompatible_library_version(requirement, Version(added.version))
        for added in effects.list_packages(Effect.ADDED)
        if context.wheel_index.get_project_role(added.name) == "runtime"
        for requirement in requirements
    )


def _iter_attempts(context: DiagnosticContext, finding: Finding) -> Iterator[RepairAttempt]:
    names = [name for name in finding.packages if _is_requestable(context, name)]
    if finding.cause == EXTENSION_MISMATCH_CAUSE and names[:1] != list(finding.packages[:1]):
        return
    finding = replace(finding, packages=names)
    rule = context.wheel_index.signatures["cause"].get(finding.cause)
    if finding.libraries and finding.cause in MISSING_LIBRARY_CAUSES:
        yield from iter_library_attempts(context, finding)
        if _is_about_own_library(context, finding):
            yield from iter_build_attempts(
                context, replace(finding, cause=MISSING_LIBRARY_CAUSE), None
            )
    elif finding.repair:
        yield RepairAttempt(finding.repair, partial(_changes_package, context, finding.packages))
    elif finding.fix or finding.advice:
        return
    elif finding.cause == NUMPY_ABI_CAUSE:
        yield from iter_numpy_attempts(context, finding)
    elif finding.cause == EXTENSION_MISMATCH_CAUSE and finding.packages:
        yield from iter_extension_attempts(context, finding)
    elif rule and rule.get("by_package"):
        strategy = rule.get("inferred") if finding.inferred else None
        yield from iter_build_attempts(context, finding, strategy)


def _is_requestable(context: DiagnosticContext, name: str) -> bool:
    """Return False for a name from a traceback, which on an index may be an unrelated project."""
    if name in context.wheel_index.projects:
        return True
    return name in context.packages and is_normalized_name(name)


def _is_about_own_library(context: DiagnosticContext, finding: Finding) -> bool:
    """Return True if a package lacks its library for one CUDA version, as bitsandbytes can."""
    is_catalogued = any(map(context.has_family, finding.packages[:1]))
    if finding.cause == MISSING_LIBRARY_CAUSE or not is_catalogued:
        return False
    return not list_vendor_libraries(context, finding)


def _changes_package(
    context: DiagnosticContext, names: Sequence[str], effects: RepairEffects
) -> bool:
    """Return True if `effects` change one of `names`, or write its loader hook."""
    packages = filter(None, map(effects.packages.get, names))
    if context.interpreter and any(package.newly_hooked_libraries for package in packages):
        return True
    return has_changed_files(context, effects, names)


def combine_repairs(
    context: DiagnosticContext,
    first: RepairSelection,
    second: RepairSelection,
    resolver: RepairResolver,
) -> RepairSelection | None:
    """Return one request that removes the causes of `first` and `second`, if one resolves."""
    assert first.attempt
    assert second.attempt
    goals: list[Callable[[RepairEffects], bool]] = [
        first.attempt.removes_cause,
        second.attempt.removes_cause,
    ]

    def removes_causes(effects: RepairEffects) -> bool:
        return all(goal(effects) for goal in goals)

    repairs = _iter_merged_repairs(context, first.attempt.repair, second.attempt.repair)
    attempts = [RepairAttempt(repair, removes_causes) for repair in repairs]
    selection, _ = _try_attempts(context, attempts, resolver, use_indexes=False)
    return selection if selection.attempt else None


def _iter_merged_repairs(
    context: DiagnosticContext, first: Repair, second: Repair
) -> Iterator[Repair]:
    """Yield the union of `first` and `second`, and then that with fewer pins."""
    requirements = list(dict.fromkeys([*first.requirements, *second.requirements]))
    # A pin of a build yields to one of a release, which may need another build.
    names = Counter(map(_get_name, requirements))
    requirements = [
        text for text in requirements if names[_get_name(text)] == 1 or not _is_build_pin(text)
    ]
    merged = Repair(
        requirements,
        list(dict.fromkeys([*first.reinstall, *second.reinstall])),
        first.upgrade or second.upgrade,
        first.conda,
        pypi_build_families=first.pypi_build_families or second.pypi_build_families,
    )
    # A pin only keeps a package as it is, so it yields to a request that changes the package.
    unpinned_names = {_get_name(text) for text in requirements if not _is_pin(text)}
    frameworks = {get_request_name(context, package.name) for package in context.frameworks}
    extensions = {name for name in frameworks if not context.wheel_index.has_extensions(name)}
    for relaxed_names in (set(), extensions, set(map(_get_name, requirements))):
        yield replace(
            merged, requirements=_remove_pins(requirements, unpinned_names | relaxed_names)
        )


def _get_name(requirement: str) -> str:
    return canonicalize_name(parse_requirement_name(requirement))


def _is_pin(requirement: str) -> bool:
    return "==" in requirement and not requirement.endswith("*")


def _is_build_pin(requirement: str) -> bool:
    return "===" in requirement or "+" in requirement


def _remove_pins(requirements: Sequence[str], names: set[str]) -> list[str]:
    """Return `requirements` without the pins of `names`, and without a redundant bare name."""
    relaxed = dict.fromkeys(
        text.partition("==")[0] if _is_pin(text) and _get_name(text) in names else text
        for text in requirements
    )
    qualified_names = {_get_name(text) for text in relaxed if text != _get_name(text)}
    return [text for text in relaxed if text not in qualified_names]
