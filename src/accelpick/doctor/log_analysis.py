"""The correlation of log messages with the findings of the static checks."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.failing_packages import PackageFinder
from accelpick.doctor.log_attribution import MessageAttribution
from accelpick.doctor.log_causes import (
    HARMLESS_CAUSE,
    UNDETERMINED_CAUSE,
    UNRELATED_CAUSE,
    list_possible_causes,
)
from accelpick.doctor.log_conditions.evaluator import ConditionEvaluator
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.doctor.model import Finding, LogSummary, UnexplainedError
from accelpick.doctor.unexplained_errors import create_unexplained_error
from accelpick.doctor.unresolved_requirements import diagnose_unresolved_requirement

_MAX_UNEXPLAINED_ERROR_COUNT = 3
_RAISED_WARNING_EXPLANATION = "the message is usually harmless, but here it is in an exception"


class LogCorrelator:
    """This class adds log messages to `findings` as evidence, or else as new findings or notes.

    The messages are from the kernel check of `checked_package`, or else from the user's log.
    """

    def __init__(
        self,
        context: DiagnosticContext,
        findings: Sequence[Finding],
        checked_package: str | None = None,
    ) -> None:
        self.notes: list[str] = []
        self._context = context
        self._checked_package = checked_package
        self._finder = PackageFinder(context)
        self._confirmed_findings: list[Finding] = []
        self._other_findings = list(findings)
        self._unexplained_errors: list[UnexplainedError] = []
        self._has_explained_error = False  # Explaining a warning does not count.
        self._has_unrelated_error = False
        self._has_match = False
        self._unexplained_levels: set[int] = set()

    @property
    def findings(self) -> list[Finding]:
        """These are the findings observed earlier, those that a message confirms, and the rest."""
        return [
            *(finding for finding in self._other_findings if finding.observed),
            *self._confirmed_findings,
            *(finding for finding in self._other_findings if not finding.observed),
        ]

    @property
    def summary(self) -> LogSummary:
        """This is what the log shows besides findings."""
        errors = sorted(self._unexplained_errors, key=lambda error: error.line_number)
        return LogSummary(
            [] if self._has_explained_error else errors[:_MAX_UNEXPLAINED_ERROR_COUNT],
            has_unrelated_error=self._has_unrelated_error,
            has_known_message=self._has_match,
        )

    def add_matches(self, matches: Iterable[SignatureMatch]) -> None:
        """Update `findings`, `notes` and `summary` with `matches`, whose fallbacks must be last."""
        for match in matches:
            self._has_match = True
            if self._is_superseded(match):
                continue
            if self._checked_package:
                source = f"the kernel check of {self._checked_package}"
            else:
                source = f"the log, line {match.line_number}"
            evidence = f'{source}: "{match.matched_text}"'
            if "requirement" in match.groups:
                self._add_unresolved_requirement(match, evidence)
            else:
                self._add_runtime_message(match, evidence)

    def _is_superseded(self, match: SignatureMatch) -> bool:
        """Return True if `match` is a fallback, and a more specific signature matched an error."""
        if not match.fallback_level:
            return False
        if self._has_explained_error:
            return True
        if self._has_unrelated_error and match.fallback_level > 1:
            return True
        return any(level < match.fallback_level for level in self._unexplained_levels)

    def _add_unresolved_requirement(self, match: SignatureMatch, evidence: str) -> None:
        requirement = match.groups["requirement"]
        finding = diagnose_unresolved_requirement(self._context, requirement, evidence)
        if not finding:
            self._add_unexplained_error(match, [], f"{requirement} is not an accelerator package")
            return
        self._has_explained_error = True
        if finding.observed:
            self._confirmed_findings.append(finding)
        else:
            self._other_findings.append(finding)

    def _add_runtime_message(self, match: SignatureMatch, evidence: str) -> None:
        context = self._context
        failing_packages = self._finder.list_failing_packages(match)
        conditions = ConditionEvaluator(context, match, failing_packages, self._finder)
        possible_causes = list_possible_causes(context, match, conditions)
        cause = possible_causes[-1]
        message = match.signature["says"].format_map(defaultdict(str, match.groups))
        if cause == HARMLESS_CAUSE and match.is_raised:
            self._add_unexplained_error(match, failing_packages, _RAISED_WARNING_EXPLANATION)
            return
        if cause == HARMLESS_CAUSE:
            self.notes.append(f"{evidence} is harmless: {match.signature.get('harmless', message)}")
            return
        attribution = MessageAttribution(context, match, failing_packages, self._checked_package)
        if finding := self._select_matching_finding(possible_causes, attribution):
            self._confirm_finding(finding, evidence)
        elif cause == UNRELATED_CAUSE:
            self.notes.append(f"{evidence}: {message}")
            self._has_unrelated_error |= not match.is_warning
            return
        elif cause == UNDETERMINED_CAUSE:
            self._add_unexplained_error(match, failing_packages, message)
            return
        else:
            finding = self._infer_finding(match, attribution, cause, message)
            self._confirmed_findings.append(replace(finding, evidence=[evidence]))
        if not match.is_warning:
            self._has_explained_error = True

    def _add_unexplained_error(
        self, match: SignatureMatch, failing_packages: Sequence[str], explanation: str
    ) -> None:
        if match.is_warning:
            return
        self._unexplained_levels.add(match.fallback_level)
        self._unexplained_errors.append(
            create_unexplained_error(
                self._context, match, failing_packages, explanation, self.findings
            )
        )

    def _select_matching_finding(
        self, possible_causes: Sequence[str], attribution: MessageAttribution
    ) -> Finding | None:
        """Return the finding that best explains the message of `attribution`."""
        candidates = [
            finding
            for finding in (*self._confirmed_findings, *self._other_findings)
            if finding.cause in possible_causes and attribution.can_concern(finding)
        ]
        return min(
            candidates,
            key=lambda finding: (
                not finding.sure,
                possible_causes.index(finding.cause),
                set(finding.packages[:1]).isdisjoint(attribution.frameworks[:1]),
            ),
            default=None,
        )

    def _confirm_finding(self, finding: Finding, evidence: str) -> None:
        confirmed_finding = replace(
            finding, evidence=[*finding.evidence, evidence], sure=True, observed=True
        )
        if finding in self._confirmed_findings:
            self._confirmed_findings[self._confirmed_findings.index(finding)] = confirmed_finding
        else:
            self._other_findings.remove(finding)
            self._confirmed_findings.append(confirmed_finding)

    def _infer_finding(
        self, match: SignatureMatch, attribution: MessageAttribution, cause: str, message: str
    ) -> Finding:
        """Return a finding that only `match` shows, without its evidence."""
        context = self._context
        commands: Sequence[str] = match.signature.get("fix", {}).get(cause, ())
        if context.interpreter:
            commands = [command for command in commands if not _is_redundant_unset(command)]
        if subject := attribution.describe_failing_package():
            message = f"{subject} fails: {message}"
        return Finding(
            cause,
            message,
            packages=attribution.list_affected_packages(cause),
            fix=commands,
            advice=match.signature.get("advice", {}).get(cause),
            observed=True,
            inferred=True,
            libraries=attribution.libraries,
            is_inferred_from_log=not self._checked_package,
        )


def _is_redundant_unset(command: str) -> bool:
    """Return True if `command` unsets a variable that has no value in this process."""
    return command.startswith("unset ") and not os.environ.get(command.split()[1])
