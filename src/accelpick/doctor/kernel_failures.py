"""The correlation of kernel checks with the findings of the static checks."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.log_analysis import LogCorrelator
from accelpick.doctor.log_scanner import scan_log
from accelpick.doctor.model import PTXAS_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.installation.verification import Check

# A kernel that ran on the GPU refutes a static finding with one of these causes.
_REFUTABLE_CAUSES = (
    "library-shadowing",
    PTXAS_CAUSE,
    "cuda-major-mismatch",
    "nvidia-libs-conflict",
    "gpu-too-new",
    "gpu-too-old",
    "driver-too-old",
)


def correlate_kernel_checks(
    context: DiagnosticContext,
    findings: list[Finding],
    checks: Sequence[Check],
    transcripts: Mapping[str, str],
) -> list[Finding]:
    """Return `findings` as `checks` confirm, extend or refute them.

    `transcripts` has the output of each check that was run, by package name.
    """
    failed_checks = {
        check.name: check
        for check in checks
        if check.status == "failed" and check.name in transcripts
    }
    for check in failed_checks.values():
        if not _is_caused_by_dependency(context, check, failed_checks):
            findings = _add_failure(context, findings, check, transcripts[check.name])
    passed_names = {check.name for check in checks if check.devices and check.backend != "cpu"}
    return [
        replace(finding, sure=False) if _is_refuted(finding, passed_names) else finding
        for finding in findings
    ]


def _is_refuted(finding: Finding, passed_names: set[str]) -> bool:
    """Return True if `finding` is refutable, and all its packages are in `passed_names`."""
    if finding.cause not in _REFUTABLE_CAUSES or not finding.packages:
        return False
    return passed_names.issuperset(finding.packages)


def _is_caused_by_dependency(
    context: DiagnosticContext, check: Check, failed_checks: Mapping[str, Check]
) -> bool:
    """Return True if a dependency fails with the same message as `check`, as BLIS for spaCy."""
    failed_dependencies = context.get_transitive_dependencies(check.name) & failed_checks.keys()
    return any(
        failed_checks[name].message == check.message
        and check.name not in context.get_transitive_dependencies(name)
        for name in failed_dependencies
    )


def _add_failure(
    context: DiagnosticContext, findings: list[Finding], check: Check, transcript: str
) -> list[Finding]:
    """Return `findings` with the failed `check`, whose output is `transcript`."""
    output = f"{transcript}\n{check.message}".encode(errors="replace")
    correlator = LogCorrelator(context, findings, check.name)
    correlator.add_matches(scan_log(io.BytesIO(output), wheel_index=context.wheel_index))
    if correlator.findings != findings:
        return correlator.findings
    return _add_unrecognized_failure(context, findings, check)


def _add_unrecognized_failure(
    context: DiagnosticContext, findings: list[Finding], check: Check
) -> list[Finding]:
    """Attribute `check` to the first finding that concerns its package, or else to a new one."""
    package = context.packages[check.name]
    project = context.wheel_index.projects.get(check.name)
    has_kernel_check = bool(project and project.kernel_check)
    kind = "kernel check" if has_kernel_check else "import"
    evidence = f"the {kind} of {check.name}: {check.message}"
    related_names = _get_related_names(context, package)
    for index, finding in enumerate(findings):
        if finding.sure and (not finding.packages or related_names.intersection(finding.packages)):
            confirmed_finding = replace(
                finding, evidence=[*finding.evidence, evidence], observed=True
            )
            return [*findings[:index], confirmed_finding, *findings[index + 1 :]]
    message = f"{package} fails to {'run a kernel' if has_kernel_check else 'import'}"
    return [
        *findings,
        Finding("kernel-failed", message, [evidence], [check.name], observed=True, inferred=True),
    ]


def _get_related_names(context: DiagnosticContext, package: DiagnosedPackage) -> set[str]:
    """Return the packages in the family of `package`, or of the framework that it extends."""
    if not package.project:
        return {package.name}
    leads = {package.family_lead, package.project.extended_framework} - {None}
    return {name for name, other in context.packages.items() if other.family_lead in leads}
