"""The text that says what a repair does, or why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding, Repair
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.doctor.repairs.attempts import get_request_name, list_related_packages
from accelpick.doctor.repairs.effects import Effect, RepairedPackage, RepairEffects
from accelpick.doctor.repairs.resolver import ResolutionFailure
from accelpick.errors import NetworkError
from accelpick.remedies.descriptions import describe_change
from accelpick.remedy import ChangeKind
from accelpick.wording import format_truncated_list


def describe_effects(
    context: DiagnosticContext, finding: Finding, repair: Repair, effects: RepairEffects
) -> str | None:
    """Return the changes of `effects` that matter to `finding`."""
    requested_names = [*map(parse_requirement_name, repair.requirements), *repair.reinstall]
    subjects = list_related_packages(context, effects, [*finding.packages, *requested_names])
    changed = _list_new_packages(context, subjects, effects)
    clauses = []
    if changed:
        clauses.append(f"gives {format_truncated_list(list(map(str, changed)))}")
    if compiled := [package.name for package in changed if package.is_built_from_source]:
        clauses.append(f"compiles {format_truncated_list(compiled)} from source")
    if cpu_names := [package.name for package in changed if _stops_using_gpu(context, package)]:
        clauses.append(f"leaves the GPU unused by {format_truncated_list(cpu_names)}")
    if reinstalled := [item.name for item in subjects if item.effect is Effect.REINSTALLED]:
        clauses.append(f"installs {format_truncated_list(reinstalled)} again")
    if effects.removed_names:
        clauses.append(f"removes {format_truncated_list(list(effects.removed_names))}")
    if finding.libraries:
        if hooked := [package.name for package in subjects if package.newly_hooked_libraries]:
            clauses.append(f"writes the loader hook of {format_truncated_list(hooked)}")
    if effects.run_env:
        assignments = " ".join(f"{name}={value}" for name, value in effects.run_env.items())
        clauses.append(f"needs {assignments} at run time")
    return f"that {', and '.join(clauses)}" if clauses else None


def _stops_using_gpu(context: DiagnosticContext, package: RepairedPackage) -> bool:
    """Return True if `package` is a CPU build on a GPU machine, and is not known to replace one."""
    if not context.machine.gpus or package.backend != "cpu":
        return False
    previous = context.packages.get(package.name)
    return context.has_family(package.name) and not (previous and previous.backend == "cpu")


def _list_new_packages(
    context: DiagnosticContext, subjects: Sequence[RepairedPackage], effects: RepairEffects
) -> list[RepairedPackage]:
    """Return the new releases and builds to report. Those among `subjects` are first."""
    others = effects.list_packages(Effect.REPLACED)
    others.sort(key=lambda package: not context.has_family(package.name))
    if any(package.is_different for package in subjects):
        # A framework's libraries follow its build.
        is_library = context.wheel_index.is_variant_dependency
        others = [package for package in others if not is_library(package.name)]
    else:
        others += effects.list_packages(Effect.ADDED)
    changed = {
        package.name: package
        for package in (*subjects, *others)
        if package.is_different and not _is_covered_by_lead(context, package, effects)
    }
    return [*changed.values(), *(item for item in subjects if item.effect is Effect.IMPLIED)]


def _is_covered_by_lead(
    context: DiagnosticContext, package: RepairedPackage, effects: RepairEffects
) -> bool:
    """Return True if `package` is a part, such as jaxlib, of a framework that changes too."""
    lead = effects.packages.get(get_request_name(context, package.name))
    return lead is not None and lead is not package and lead.is_different


def describe_failure(context: DiagnosticContext, failure: ResolutionFailure) -> str:
    """Return why no repair is given. It has no hint that suggests an `install` command."""
    error = failure.error
    reason = ": ".join(map(str.strip, error.message.splitlines()[:2])).rstrip(".")
    if failure.is_unanswered:
        if context.options.is_offline and isinstance(error, NetworkError):
            hint = context.options.offline_hint
            return f"finding a package that repairs it needs the indexes, so {hint}"
        return f"no fix could be resolved, for {reason}"
    # Another request is no repair, unlike an upgrade of the machine or another index.
    changes = [
        phrase
        for change in chain.from_iterable(error.proposals)
        if change.is_upgrade or change.kind is ChangeKind.ALLOW_INDEX
        if (phrase := describe_change(change))
    ]
    hints = [f"consider {' or '.join(changes)}"] if changes else []
    hints += (error.hint or "").splitlines()
    return "; ".join([f"no package can repair it, for {reason}", *hints])
