"""The sequence of all checks, and the assembly of their findings into a diagnosis."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from accelpick.doctor.checks import (
    cuda_libraries,
    files,
    hardware,
    local_versions,
    package_conflicts,
    plugins,
    ptxas,
    scanned_builds,
    shadowing,
)
from accelpick.doctor.checks.damaged_binaries import check_damaged_binaries
from accelpick.doctor.checks.extension_loading import check_extension_loading
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.fixes import FixSelector
from accelpick.doctor.import_confirmation import confirm_suspicions, list_unconfirmed_findings
from accelpick.doctor.kernel_failures import correlate_kernel_checks
from accelpick.doctor.log_analysis import LogCorrelator
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, Diagnosis, Finding
from accelpick.installation.verification import Check, verify_packages
from accelpick.machine.notes import iter_machine_notes
from accelpick.wheel_index.model import WheelIndex


def run_diagnostics(
    context: DiagnosticContext,
    log_matches: Sequence[SignatureMatch] | None,
    flags: Sequence[str],
    *,
    kernels: bool,
) -> Diagnosis:
    """Run the static checks and, with `kernels`, the kernel checks, and return the diagnosis.

    `log_matches` is None if no log was given. `flags` are appended to each `install` command.
    """
    interpreter = context.interpreter
    loaded_paths: dict[str, str] = {}
    suspicions = [*check_damaged_binaries(context), *check_extension_loading(context)]
    if suspicions and kernels:
        load_findings = confirm_suspicions(context, suspicions)
    else:
        load_findings = list_unconfirmed_findings(suspicions)
    static_findings = run_static_checks(context, load_findings, loaded_paths)
    findings = _merge_findings(static_findings, context.wheel_index)
    notes = list(iter_machine_notes(context.machine))
    checks: list[Check] = []
    if interpreter and kernels:
        transcripts: dict[str, str] = {}
        checks = verify_packages(
            interpreter, context.machine, context.options.backends, transcripts=transcripts
        )
        findings = correlate_kernel_checks(context, findings, checks, transcripts)
    log_summary = None
    if log_matches is not None:
        # The findings that the log confirms precede those that a kernel check confirmed.
        findings = [replace(finding, observed=False) for finding in findings]
        correlator = LogCorrelator(context, findings)
        correlator.add_matches(log_matches)
        findings = correlator.findings
        notes += correlator.notes
        log_summary = correlator.summary
        if not log_matches:
            notes.append("the log has no message that accelpick knows")
    notes += [finding.message for finding in findings if not finding.sure]
    notes += _iter_coverage_notes(context, checks)
    return Diagnosis(
        context.machine,
        FixSelector(context, flags).attach_fixes([finding for finding in findings if finding.sure]),
        list(dict.fromkeys(notes)),
        _get_accelerator_package_versions(context),
        interpreter.executable if interpreter else None,
        checks,
        loaded_paths,
        log_summary,
    )


def run_static_checks(
    context: DiagnosticContext, load_findings: Sequence[Finding], loaded_paths: dict[str, str]
) -> Iterator[Finding]:
    """Yield `load_findings` and the others that need no kernel check, with causes first.

    The paths of the ptxas and the libraries that would be loaded are added to `loaded_paths`.
    """
    yield from hardware.check_driver(context)
    if context.interpreter:
        yield from files.check_import_shadowing(context)
        yield from files.check_overlapping_releases(context)
    yield from package_conflicts.check_substitute_conflicts(context)
    yield from hardware.check_builds(context)
    yield from scanned_builds.check_scanned_hardware(context)
    yield from scanned_builds.check_host_requirements(context)
    yield from package_conflicts.check_library_conflicts(context)
    yield from package_conflicts.check_requirements(context)
    yield from plugins.check_plugin_releases(context)
    yield from package_conflicts.check_extension_builds(context)
    yield from package_conflicts.check_shared_wheels(context)
    yield from local_versions.check_local_versions(context)
    yield from scanned_builds.check_scanned_requirements(context)
    yield from package_conflicts.check_cuda_majors(context)
    if context.interpreter:
        yield from ptxas.check_installed_ptxas(context, loaded_paths)
        yield from files.check_missing_files(context)
        if context.package_loader:
            yield from shadowing.check_library_shadowing(context, loaded_paths)
            yield from cuda_libraries.check_cuda_libraries(context, loaded_paths)
            yield from load_findings
    else:
        yield from ptxas.check_described_ptxas(context)
    yield from package_conflicts.check_nvcc_version(context)


def _merge_findings(findings: Iterable[Finding], wheel_index: WheelIndex) -> list[Finding]:
    """Return one finding for each fault.

    The members of a family fail in the same way, and one package can fail in several ways.
    """
    merged_findings: dict[Hashable, Finding] = {}
    for finding in sorted(findings, key=lambda finding: not finding.sure):
        subject = _get_finding_subject(finding, wheel_index)
        key = (finding.cause, subject, tuple(finding.fix), finding.sure)
        if first := merged_findings.get(key):
            merged_findings[key] = replace(
                first,
                evidence=list(dict.fromkeys([*first.evidence, finding.message, *finding.evidence])),
                packages=list(dict.fromkeys([*first.packages, *finding.packages])),
                damaged=list(dict.fromkeys([*first.damaged, *finding.damaged])),
                libraries=list(dict.fromkeys([*first.libraries, *finding.libraries])),
                observed=first.observed or finding.observed,
            )
        else:
            merged_findings[key] = finding
    return list(merged_findings.values())


def _get_finding_subject(finding: Finding, wheel_index: WheelIndex) -> Hashable:
    """Return a key for what `finding` is about: any library, a family, a package or nothing."""
    if not finding.packages:
        return None
    name = finding.packages[0]
    if not finding.sure and wheel_index.get_project_role(name) == "runtime":
        return "library"
    project = wheel_index.projects.get(name)
    if project and project.family_lead and finding.cause != EXTENSION_MISMATCH_CAUSE:
        return ("family", project.family_lead)
    return ("package", name)


def _iter_coverage_notes(context: DiagnosticContext, checks: Sequence[Check]) -> Iterator[str]:
    """Yield notes on what could not be checked."""
    yield from (str(check) for check in checks if check.status == "not run")
    if names := ", ".join(context.package_scanner.skipped_names):
        yield f"the GPU code of {names} is too large to read here; `accelpick inspect` reads it"
    has_scanned_code = any(
        item.build.backend or item.build.requires or (item.scan and item.scan.framework)
        for item in context.scanned_packages.values()
    )
    if not (has_scanned_code or any(item.family_lead for item in context.packages.values())):
        yield "there is no accelerator package that accelpick knows among these"
    unidentified_packages = ", ".join(
        str(package)
        for package in context.frameworks
        if not (package.backend or package.is_conda_package)
    )
    if unidentified_packages and not checks:
        yield f"nothing tells which build this is, so it was not checked: {unidentified_packages}"


def _get_accelerator_package_versions(context: DiagnosticContext) -> dict[str, str | None]:
    return {
        name: str(package.version) if package.version else None
        for name, package in sorted(context.packages.items())
        if package.project or package.build or context.wheel_index.is_variant_dependency(name)
    }
