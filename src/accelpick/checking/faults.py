"""The faults of a selection on one machine. `doctor`'s static checks find most of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import override

from accelpick.checking import conda_faults, libraries
from accelpick.checking.evidence import Evidence
from accelpick.checking.package_files import select_wheel
from accelpick.checking.report import CheckFinding, UncheckedPackage
from accelpick.checking.selection import LockedPackage
from accelpick.checking.unknown_driver import apply_required_driver
from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, IncompatibilityKind
from accelpick.compatibility.files import get_file_incompatibilities, select_best_file
from accelpick.compatibility.omitted_gpu_code import check_omitted_gpu_code
from accelpick.config.options import Options
from accelpick.doctor.checks.hardware import runs_on_some_gpus
from accelpick.doctor.checks.scanned_builds import has_known_exports
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import NUMPY_ABI_CAUSE
from accelpick.doctor.model import Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.doctor.runner import run_static_checks
from accelpick.machine.model import Machine
from accelpick.models.wheel_scan import NUMPY_1_REQUIREMENT
from accelpick.wheel_index.model import WheelIndex

# These mean that an environment is for other hardware, and not that it is broken.
OTHER_HARDWARE_CAUSES = ("cpu-build-on-gpu", "no-gpu", "wrong-vendor-build")
OLD_SYSTEM_KINDS = (IncompatibilityKind.GLIBC, IncompatibilityKind.MACOS)


class SelectionContext(DiagnosticContext):
    """The packages in `evidence`, as `doctor` would see them once they are installed."""

    def __init__(
        self, evidence: Evidence, machine: Machine, backends: Sequence[str], wheel_index: WheelIndex
    ) -> None:
        records = evidence.selection.conda_records
        super().__init__(
            machine,
            Options(backends=[*conda_faults.iter_cpu_settings(records, wheel_index), *backends]),
            listed_packages=evidence.entries,
            listed_scans=evidence.scans,
            listed_builds=evidence.builds,
            is_complete=True,
            wheel_index=wheel_index,
        )
        self.evidence = evidence

    def with_machine(self, machine: Machine) -> SelectionContext:
        """Return this context on `machine`, which may differ in its GPUs and driver."""
        return SelectionContext(self.evidence, machine, self.options.backends, self.wheel_index)

    @override
    def is_dependency(self, name: str) -> bool:
        return not self.evidence.selection.is_requested(name)


@dataclass(frozen=True)
class Faults:
    """The `findings` that prevent a selection from running, and the `notes` on lesser ones."""

    findings: Sequence[Finding]
    notes: Sequence[str]
    lesser_findings: Sequence[Finding]


def find_faults(context: SelectionContext) -> Faults:
    """Return the faults of the packages in `context`, with those of frameworks first."""
    selection = context.evidence.selection
    used_libraries = libraries.list_used_libraries(context)
    has_source_build = any(package.is_build_unconfirmed for package in context.frameworks)
    findings = [
        *_check_files(context),
        *_check_omitted_gpu_code(context),
        *(
            _refine_finding(context, finding, used_libraries)
            for finding in run_static_checks(context, [], {})
            if finding.sure or finding.cause != "nvcc-torch-mismatch" or has_source_build
        ),
        *libraries.check_libraries(context),
        *libraries.check_compilers(context),
        *conda_faults.check_records(context, selection.conda_records),
        *conda_faults.check_cpu_variants(context, selection),
    ]
    certain: dict[object, Finding] = {}
    for finding in findings:
        if finding.sure:
            certain.setdefault((finding.cause, *finding.packages[:1]), finding)
    failed_names = {name for finding in certain.values() for name in finding.packages[:1]}
    notes = [
        finding.message
        for finding in findings
        # These would only repeat, for each of its libraries, what a finding says of a framework.
        if not finding.sure and not (failed_names and _is_about_library(context, finding))
    ]
    lesser_findings = [finding for finding in findings if not finding.sure]
    return Faults(list(certain.values()), list(dict.fromkeys(notes)), lesser_findings)


def iter_incompatibilities(
    context: SelectionContext, findings: Sequence[Finding]
) -> Iterator[tuple[Incompatibility, tuple[str, str | None]]]:
    """Yield the incompatibilities in `findings`, each with its package's name and version."""
    for finding in findings:
        if finding.incompatibility:
            converted = convert_finding(context, finding)
            yield finding.incompatibility, (converted.name or "", converted.version)


def with_required_driver(
    context: SelectionContext,
) -> tuple[SelectionContext, list[UncheckedPackage]]:
    """Return `context` with the driver that it needs, unless one is stated, and who needs it."""
    machine, unchecked = apply_required_driver(
        context.machine,
        lambda other: iter_incompatibilities(
            context, find_faults(context.with_machine(other)).findings
        ),
    )
    return context.with_machine(machine) if unchecked else context, unchecked


def _is_about_library(context: SelectionContext, finding: Finding) -> bool:
    packages = context.get_packages(finding.packages[:1])
    return any(package.role in ("runtime", "tool", None) for package in packages)


def _refine_finding(
    context: SelectionContext, finding: Finding, used_libraries: set[str]
) -> Finding:
    finding = replace(finding, sure=finding.sure or _is_certain(context, finding, used_libraries))
    if not finding.sure and libraries.is_system_toolkit_missing(context, finding):
        is_cuda = finding.cause == "cuda-major-mismatch"
        return replace(finding, sure=True, cause="missing-library" if is_cuda else finding.cause)
    if finding.cause == "conflict" and context.numpy_2:
        for package in context.get_packages(finding.packages[:1]):
            if package.build and NUMPY_1_REQUIREMENT in package.build.requires:
                return replace(finding, cause=NUMPY_ABI_CAUSE)
    return finding


def _is_certain(context: SelectionContext, finding: Finding, used_libraries: set[str]) -> bool:
    """Return True if the file proves a `finding` that a mere list of packages leaves in doubt."""
    package = context.packages.get(finding.packages[0]) if finding.packages else None
    if not package:
        return False
    if finding.cause in ("no-gpu", "wrong-vendor-build"):
        is_forced = context.backend_selector.is_forced(package.family_lead or package.name)
        return not (is_forced or context.is_dependency(package.name))
    incompatibility = finding.incompatibility
    if not incompatibility:
        return False
    if incompatibility.kind is IncompatibilityKind.GLIBC:
        return package.name in context.evidence.scans
    scanned = context.scanned_packages.get(package.name)
    if scanned and incompatibility.concerns_gpu and libraries.is_gpu_expected(context, package):
        return not runs_on_some_gpus(context, scanned.build, incompatibility)
    if not (package.build and package.name in used_libraries and incompatibility.concerns_gpu):
        return False
    is_compiler = incompatibility.kind is IncompatibilityKind.COMPILER
    return not (is_compiler or runs_on_some_gpus(context, package.build, incompatibility))


def _check_files(context: SelectionContext) -> Iterator[Finding]:
    """Yield a finding for each package that has no file that installs on the machine."""
    machine = context.machine
    for package in context.evidence.selection.packages.values():
        if incompatibility := find_file_incompatibility(package, machine, context.wheel_index):
            clause = messages.format_incompatibility(incompatibility, machine)
            yield Finding(
                messages.get_incompatibility_cause(incompatibility),
                f"{package.name} {package.version} {clause}",
                packages=[package.name],
            )


def _check_omitted_gpu_code(context: SelectionContext) -> Iterator[Finding]:
    """Yield a finding for each wheel for an old glibc that lacks the CUDA code of its release."""
    machine = context.effective_machine
    for name, scan in context.evidence.scans.items():
        package = context.packages.get(name)
        backends = context.backend_selector.list_usable_backends(name)
        if not (package and package.version and "cuda" in backends):
            continue
        incompatibility = check_omitted_gpu_code(
            name, package.version, scan, machine, context.wheel_index
        )
        if incompatibility:
            clause = messages.format_incompatibility(incompatibility, machine)
            yield Finding(
                messages.get_incompatibility_cause(incompatibility),
                f"{package} {clause}; its CUDA wheel needs a newer glibc",
                packages=[name],
                sure=not context.is_dependency(name),
            )


def find_file_incompatibility(
    package: LockedPackage, machine: Machine, wheel_index: WheelIndex
) -> Incompatibility | None:
    """Return why no file of `package` is usable.

    On too old a system, the sdist of a project in the wheel index does not stand in for its wheel.
    It needs a recent toolchain, and its default build has no GPU code.
    """
    if not package.files or select_wheel(package, machine):
        return None
    if not select_best_file(package.files, machine):
        return get_file_incompatibilities(package.files, machine)[0]
    wheels = [file for file in package.files if file.tag]
    if not (wheels and package.name in wheel_index.projects):
        return None
    incompatibility = get_file_incompatibilities(wheels, machine)[0]
    return incompatibility if incompatibility.kind in OLD_SYSTEM_KINDS else None


def get_package_version(context: SelectionContext, name: str) -> str | None:
    """Return the version of the wheel or the conda package `name`."""
    if (package := context.packages.get(name)) and package.version:
        return str(package.version)
    records = context.evidence.selection.conda_records
    return next((record.version for record in records if record.name == name), None)


def convert_finding(context: SelectionContext, finding: Finding) -> CheckFinding:
    """Return `finding` with the name and the version that its package has in the file."""
    if not finding.packages:
        return CheckFinding(None, None, finding.cause, finding.message)
    name, *related_names = finding.packages
    version = get_package_version(context, name)
    entry = context.evidence.entries.get(name)
    records = context.evidence.selection.conda_records
    # The entry of xgboost may be that of py-xgboost, which has its files.
    if entry and entry.conda_record and not any(record.name == name for record in records):
        name = entry.conda_record.name
    return CheckFinding(name, version, finding.cause, finding.message, related_names)


def list_unchecked_packages(context: SelectionContext) -> list[UncheckedPackage]:
    """Return the packages whose requirements are unknown, in whole or in part."""
    packages = context.evidence.selection.packages
    reasons = dict(
        conda_faults.iter_unchecked_records(context, context.evidence.selection.conda_records)
    )
    for name, package in context.packages.items():
        if not package.is_conda_package and (reason := _explain_unknown_build(context, package)):
            reasons[name] = reason
    reasons |= libraries.explain_system_libraries(context)
    reasons |= context.evidence.unchecked_reasons
    return [
        UncheckedPackage(name, get_package_version(context, name), reason)
        for name, reason in sorted(reasons.items())
        # That is a finding.
        if name not in packages
        or not find_file_incompatibility(packages[name], context.machine, context.wheel_index)
    ]


def _explain_unknown_build(context: SelectionContext, package: DiagnosedPackage) -> str | None:
    scan = context.evidence.scans.get(package.name)
    framework = context.packages.get(scan.framework or "") if scan else None
    if framework and not has_known_exports(context, framework):
        return f"it links {framework.name}, and the symbols of {framework} are not recorded"
    if package.role not in ("framework", "runtime") or not package.project:
        return None
    build = package.build
    if package.role == "runtime" and not package.project.has_scanned_capability:
        return None
    if not build:
        return "accelpick has no record of this build"
    if not context.machine.get_backend_gpus(build.backend or ""):
        return None
    if build.has_unknown_targets or build.is_unscanned or package.is_build_unconfirmed:
        return "the GPUs that it has code for are unknown"
    if package.is_framework and build.variant is None and not package.has_known_targets:
        return "accelpick has no record of this build"
    return None
