"""Running the kernel checks and import checks of an installed lock.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

from pathlib import Path

from accelpick.installation import import_checks
from accelpick.installation.kernels import KernelOutcome, KernelResult, KernelTask, run_kernel_check
from accelpick.installation.recorded_files import read_recorded_paths
from accelpick.prefixes import get_python_path
from accelpick.scripts.runtime.installed_packages import find_dist_info_directories
from accelpick.scripts.runtime.interpreter_selection import Selection
from accelpick.scripts.runtime.model import ImportCheck, KernelCheck


def run_checks(
    selection: Selection, prefix: Path, patterns: import_checks.LoadFailurePatterns
) -> bool:
    """Run and print every check of the selected lock, and return True if none failed."""
    lock = selection.lock
    results = [_check_kernel(check, selection, prefix) for check in lock.kernel_checks]
    results += [_check_imports(check, selection, prefix, patterns) for check in lock.import_checks]
    return all(results)


def _has_gpu(selection: Selection, vendor: str | None) -> bool:
    gpus = selection.machine.get("gpus", ())
    return not selection.is_gpu_missing and any(gpu["vendor"] == vendor for gpu in gpus)


def _check_imports(
    check: ImportCheck,
    selection: Selection,
    prefix: Path,
    patterns: import_checks.LoadFailurePatterns,
) -> bool:
    """Import the package of `check`, print the result, and return True unless it failed."""
    dist_info = find_dist_info_directories(prefix).get(check.name)
    paths = read_recorded_paths(dist_info) if dist_info else []
    modules = check.modules or import_checks.list_modules_to_import(check.name, paths)
    if not modules:
        print(f"{check.title}: not run: it has no module to import", flush=True)
        return True
    python = str(get_python_path(prefix))
    result = import_checks.run_import_check(python, modules, check.prerequisites)
    if not result.is_failure:
        print(f"{check.title}: imported {', '.join(modules)}", flush=True)
        return True
    if not _has_gpu(selection, check.vendor):
        if import_checks.is_missing_gpu_failure(result, patterns):
            reason = f"importing it needs a GPU and its driver: {result.message}"
            print(f"{check.title}: not run: {reason}", flush=True)
            return True
    print(f"{check.title}: {_describe_result(result)}", flush=True)
    return False


def _check_kernel(check: KernelCheck, selection: Selection, prefix: Path) -> bool:
    """Run `check` in `prefix`, print its result, and return True unless it failed."""
    if selection.is_gpu_missing:
        print(f"{check.title}: not run: its GPU is not here", flush=True)
        return True
    backend = check.backend if _has_gpu(selection, check.vendor) and check.backend else "cpu"
    task = KernelTask(check.code, backend, selection.lock.excluded_gpu_kinds)
    result = run_kernel_check(str(get_python_path(prefix)), task, selection.run_env)
    print(f"{check.title}: {_describe_result(result)}", flush=True)
    return not result.is_failure


def _describe_result(result: KernelResult) -> str:
    if result.is_failure:
        return f"failed: {result.message}"
    if result.outcome is KernelOutcome.NOT_RUN:
        return f"not run: {result.message}"
    return f"ran a kernel on {', '.join(result.devices)}"
