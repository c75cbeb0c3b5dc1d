"""Confirming or refuting a simulated failure to load, by an import in a subprocess."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from accelpick.doctor.checks.extension_loading import LoadSuspicion
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.installation.import_check_data import list_framework_modules
from accelpick.installation.import_checks import list_modules_to_import, run_import_check
from accelpick.installation.kernels import KernelOutcome, KernelResult
from accelpick.installation.verification import MAX_CONCURRENT_IMPORTS
from accelpick.progress import report_activity
from accelpick.threads import map_parallel
lazy from accelpick.doctor.package_loads import EntryPoint


def list_unconfirmed_findings(suspicions: Sequence[LoadSuspicion]) -> list[Finding]:
    """Return the findings of `suspicions` that are reported without an import."""
    return [suspicion.finding for suspicion in suspicions if not suspicion.is_expected]


def confirm_suspicions(
    context: DiagnosticContext, suspicions: Sequence[LoadSuspicion]
) -> list[Finding]:
    """Import each package of `suspicions`, and return the findings that remain."""
    assert context.interpreter
    python = context.interpreter.executable
    groups: dict[str, list[LoadSuspicion]] = {}
    for suspicion in suspicions:
        groups.setdefault(suspicion.package.name, []).append(suspicion)
    # The threads only wait for subprocesses.
    tasks = [
        (_list_modules(group), _list_prerequisites(context, group[0].package))
        for group in groups.values()
    ]
    thread_count = min(MAX_CONCURRENT_IMPORTS, os.process_cpu_count() or 1)
    with report_activity(f"Importing {', '.join(groups)}"):
        results = map_parallel(
            lambda task: run_import_check(python, *task) if task[0] else None, tasks, thread_count
        )
    return [
        finding
        for group, (modules, _), result in zip(groups.values(), tasks, results, strict=True)
        for suspicion in group
        if (finding := _apply_import_result(suspicion, modules, result))
    ]


def _list_modules(suspicions: Sequence[LoadSuspicion]) -> list[str]:
    """Return the modules of the package of `suspicions`, then one for each certain fault."""
    package = suspicions[0].package
    modules = list(package.project.modules if package.project else ())
    modules = modules or list_modules_to_import(package.name, package.record_paths)
    # Without an __init__.py, each extension module is listed, and so may be an optional one.
    doubted_modules = {
        _get_module_name(entry_point) for item in suspicions for entry_point in item.entry_points
    }
    modules = [module for module in modules if module not in doubted_modules or "." not in module]
    modules += filter(None, map(_get_failing_module, suspicions))
    return list(dict.fromkeys(modules))


def _get_failing_module(suspicion: LoadSuspicion) -> str | None:
    """Return an extension module that `suspicion` is certain to stop from loading."""
    if not (suspicion.finding.sure and suspicion.finding.libraries):
        return None
    return next(filter(None, map(_get_module_name, suspicion.entry_points)), None)


def _get_module_name(entry_point: EntryPoint) -> str | None:
    parts = (entry_point.module_path or "").split("/")
    return ".".join(parts) if all(map(str.isidentifier, parts)) else None


def _list_prerequisites(context: DiagnosticContext, package: DiagnosedPackage) -> list[str]:
    """Return the modules of the framework that the simulation has loaded before `package`."""
    assert context.package_loader
    framework = context.package_loader.load_package(package).framework_name
    return list_framework_modules(framework, context.wheel_index)


def _apply_import_result(
    suspicion: LoadSuspicion, modules: Sequence[str], result: KernelResult | None
) -> Finding | None:
    """Return the finding of `suspicion`, given the `result` of importing `modules`."""
    finding = suspicion.finding
    if result and result.outcome is KernelOutcome.OK and finding.sure and finding.libraries:
        # Python code has provided the library, or else the package runs without the failing file.
        return None if _get_failing_module(suspicion) in modules else replace(finding, sure=False)
    if result and result.is_failure:
        subjects = [subject for subject in suspicion.subjects if subject in result.stderr]
        if subjects:
            evidence = f"the import of {suspicion.package.name}: {result.message}"
            libraries = finding.libraries
            if suspicion.is_expected:
                libraries = [name for name in libraries if name in subjects] or libraries
            return replace(
                finding,
                evidence=[*finding.evidence, evidence],
                libraries=libraries,
                sure=True,
                observed=True,
            )
    return None if suspicion.is_expected else finding
