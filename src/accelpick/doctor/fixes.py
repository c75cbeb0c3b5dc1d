"""The fix for each finding. An install command is given only if it was resolved, and helps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from accelpick.config.inputs import Inputs
from accelpick.config.requirements import parse_input_requirement
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import MISSING_LIBRARY_CAUSE
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, FILES_MISSING_CAUSE, Finding, Repair
from accelpick.doctor.repair_options import format_install_command
from accelpick.doctor.repairs.advice import describe_effects, describe_failure
from accelpick.doctor.repairs.attempts import has_different_build
from accelpick.doctor.repairs.libraries import describe_provider, list_vendor_libraries
from accelpick.doctor.repairs.rebuild import find_rebuild_command
from accelpick.doctor.repairs.resolver import RepairResolver, ResolutionFailure
from accelpick.doctor.repairs.selection import (
    MISSING_LIBRARY_CAUSES,
    RepairSelection,
    combine_repairs,
    select_repair,
)
from accelpick.doctor.system_fixes import (
    SystemFix,
    find_missing_library_fix,
    find_outdated_library_fix,
)
from accelpick.errors import AccelpickError
from accelpick.planning.plan import Plan
from accelpick.planning.plan_builder import build_plan
from accelpick.resolution.resolver import resolve_input
from accelpick.resolution.resolver_input import ResolverInput
lazy from accelpick.wheel_index.tables.signatures import CauseRule

_OTHER_ENVIRONMENT_ADVICE = (
    "nothing in this environment shows it, so check that the log is from this Python"
)
_CONFLICTING_REPAIR_ADVICE = (
    "its repair conflicts with that of an earlier finding, so examine it again after that one"
)
_UNSEARCHED_INDEXES_ADVICE = "the indexes could not be searched for a smaller change"


def try_resolve_offline(
    context: DiagnosticContext, requirements: Sequence[str]
) -> Plan | AccelpickError:
    """Return the plan for `requirements` in an empty environment, from the wheel index alone."""
    try:
        requests = [parse_input_requirement(text) for text in requirements]
        inputs = Inputs(requests, [], replace(context.options, offline=True))
        resolver_input = ResolverInput(inputs, context.machine, wheel_index=context.wheel_index)
        return build_plan(resolve_input(resolver_input))
    except AccelpickError as error:
        return error


def _is_relevant_failure(finding: Finding, failure: ResolutionFailure) -> bool:
    """Return False for the refusal of a request that was only a guess at an inferred fault."""
    return failure.is_unanswered or bool(finding.libraries) or not finding.inferred


def _can_have_smaller_repair(finding: Finding, failure: ResolutionFailure) -> bool:
    """Return True if, with the indexes, the request of `failure` would probably resolve."""
    is_reinstallation = finding.cause == FILES_MISSING_CAUSE
    return failure.is_unanswered or (is_reinstallation and not failure.is_conclusive)


class FixSelector:
    """Selects the fixes of one diagnosis. `flags` give its machine and environment to `install`."""

    def __init__(self, context: DiagnosticContext, flags: Sequence[str]) -> None:
        self._context = context
        self._flags = flags
        self._resolver = RepairResolver(context)

    def attach_fixes(self, findings: Sequence[Finding]) -> list[Finding]:
        """Return `findings` with their fixes and advice.

        Those that one installer repairs get the same command, which is the one that `--fix` runs.
        """
        fixes = list(map(self._select_fix, findings))
        combined_by_installer: dict[bool, RepairSelection] = {}
        for position, (selection, other_fix) in enumerate(fixes):
            if not selection.attempt:
                continue
            uses_conda = selection.attempt.repair.conda
            combined: RepairSelection | None = selection
            if earlier := combined_by_installer.get(uses_conda):
                combined = combine_repairs(self._context, earlier, selection, self._resolver)
            if combined:
                combined_by_installer[uses_conda] = combined
            else:
                advice = [_CONFLICTING_REPAIR_ADVICE, *other_fix.advice]
                fixes[position] = RepairSelection(), replace(other_fix, advice=advice)
        return [
            self._attach_fix(finding, selection, other_fix, combined_by_installer)
            for finding, (selection, other_fix) in zip(findings, fixes, strict=True)
        ]

    def _format_command(self, repair: Repair) -> str:
        is_windows = self._context.machine.os == "windows"
        return format_install_command(repair, self._flags, windows=is_windows)

    def _select_fix(self, finding: Finding) -> tuple[RepairSelection, SystemFix]:
        """Return the repair of `finding`, and the part of its fix that `install` does not make."""
        context = self._context
        if upgrade := find_outdated_library_fix(context, finding):
            return RepairSelection(), upgrade
        selection = select_repair(context, finding, self._resolver)
        if command := self._find_rebuild_command(finding, selection):
            return RepairSelection(), SystemFix([command])
        if finding.cause not in MISSING_LIBRARY_CAUSES or finding.fix:
            return selection, SystemFix()
        vendor_libraries = list_vendor_libraries(context, finding)
        filenames = [name for name in finding.libraries if name not in vendor_libraries]
        if selection.attempt and (finding.damaged or not vendor_libraries):
            return selection, SystemFix()
        system_fix = find_missing_library_fix(context, filenames)
        if vendor_libraries and not selection.attempt and finding.cause == MISSING_LIBRARY_CAUSE:
            advice = describe_provider(context, finding, vendor_libraries[0])
            system_fix = replace(system_fix, advice=[advice, *system_fix.advice])
        return selection, system_fix

    def _find_rebuild_command(self, finding: Finding, selection: RepairSelection) -> str | None:
        """Return the command that compiles a mismatched extension, if that is the best fix."""
        context = self._context
        if finding.cause != EXTENSION_MISMATCH_CAUSE or len(finding.packages) < 2:
            return None
        name, *frameworks = finding.packages
        package = context.packages.get(name)
        if not package or package.is_conda_package or context.wheel_index.get_project(name):
            return None
        if selection.effects:
            # Compiling it again is less invasive than replacing the framework, if it worked before.
            was_compiled = package.distribution and package.distribution.is_locally_built
            if not (was_compiled and has_different_build(context, selection.effects, frameworks)):
                return None
        return find_rebuild_command(context, package, self._resolver)

    def _attach_fix(
        self,
        finding: Finding,
        selection: RepairSelection,
        other_fix: SystemFix,
        combined_by_installer: dict[bool, RepairSelection],
    ) -> Finding:
        context = self._context
        commands = [*finding.fix, *other_fix.commands]
        advice: list[str | None] = []
        repair = None
        if selection.attempt:
            combined = combined_by_installer[selection.attempt.repair.conda]
            assert combined.attempt
            assert combined.effects
            repair = combined.attempt.repair
            commands.insert(0, self._format_command(repair))
            advice += [describe_effects(context, finding, repair, combined.effects)]
            advice += [selection.attempt.advice]
            if selection.failure and _can_have_smaller_repair(finding, selection.failure):
                advice.append(_UNSEARCHED_INDEXES_ADVICE)
        elif selection.failure and _is_relevant_failure(finding, selection.failure):
            advice.append(describe_failure(context, selection.failure))
        advice += other_fix.advice
        advice += self._list_general_advice(finding, is_fixed=bool(commands or other_fix.advice))
        text = "; ".join(filter(None, advice))
        return replace(finding, fix=commands, advice=text or None, repair=repair)

    def _list_general_advice(self, finding: Finding, *, is_fixed: bool) -> list[str | None]:
        """Return the advice of `finding`, or else that of its cause if it is still needed."""
        context = self._context
        rule: CauseRule = context.wheel_index.signatures["cause"].get(finding.cause, {"title": ""})
        advice = [finding.advice]
        if not finding.advice and (not is_fixed or rule.get("also")):
            advice.append(rule.get("advice"))
        is_only_in_log = finding.is_inferred_from_log and not is_fixed
        if is_only_in_log and context.interpreter and rule.get("by_package"):
            advice.append(_OTHER_ENVIRONMENT_ADVICE)
        return advice
