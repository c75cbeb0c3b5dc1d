"""The pipeline of `install`, `sync` and `repair`: guards, download, apply, verify."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from accelpick.errors import InstallerError
from accelpick.installation.backend import Backend, BackendPlan, DownloadCallback
from accelpick.planning.plan import Plan
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.binaries.wheel_scanner import scan_package
lazy from accelpick.environment.installed_scans import get_installed_scan
lazy from accelpick.index.metadata import parse_metadata
lazy from accelpick.installation.verification import Check, verify_packages
lazy from accelpick.lockfile.compatibility import filter_supported_gpus

# A plan is revised only after a source distribution is built for the first time, or a wheel is
# scanned after its download. So this bounds a chain of those that each reveal the next.
MAX_PLAN_REVISIONS = 100

# Receives a plan before its downloads start. The context manager is active while they run.
type ProgressFactory = Callable[[Plan], AbstractContextManager[DownloadCallback | None]]


@value_class(public=True)
class Outcome:
    """The `plan` that was executed, the target's `python`, and the results of verification."""

    plan: Plan
    python: str
    checks: Sequence[Check]

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)


def execute_plan[P: BackendPlan](
    backend: Backend[P],
    plan_context: AbstractContextManager[P],
    *,
    check: bool = False,
    progress: ProgressFactory | None = None,
) -> Outcome:
    """Execute the plan that `plan_context` makes when it is entered.

    `plan_context` is a result of `backend.resolve` or `backend.plan_from_lock`.
    A dry run stops after the guards. With `check`, the kernel checks run at the end.
    """
    with plan_context as backend_plan:
        backend.run_guards(backend_plan)
        if backend_plan.is_dry_run:
            return Outcome(backend_plan.plan, backend_plan.python_executable, [])
        backend_plan, files = _download_files(backend, backend_plan, progress)
        if check:
            # This resolves the lazy imports while the target, which may hold accelpick, is intact.
            _ = (verify_packages, get_installed_scan, scan_package, parse_metadata)
        interpreter = backend.apply(backend_plan, files)
    checks = []
    if check and backend_plan.has_python:
        checks = verify_packages(
            interpreter,
            backend_plan.plan.machine,
            list(_iter_expected_backends(backend_plan, backend.wheel_index)),
            _get_names_to_verify(backend_plan, backend.wheel_index),
        )
    return Outcome(backend_plan.plan, interpreter.executable, checks)


def _download_files[P: BackendPlan](
    backend: Backend[P], backend_plan: P, progress: ProgressFactory | None
) -> tuple[P, Sequence[Path]]:
    """Download the files of `backend_plan` and of each revision. Return the last plan and files."""
    for _ in range(1 + MAX_PLAN_REVISIONS):
        with progress(backend_plan.plan) if progress else nullcontext() as on_download:
            files = backend.download(backend_plan, on_download)
        revised_plan = backend.refresh_plan(backend_plan)
        if revised_plan is None:
            return backend_plan, files
        backend_plan = revised_plan
        backend.run_guards(backend_plan)
    raise InstallerError(
        f"source builds still add requirements after {MAX_PLAN_REVISIONS} revisions of the plan",
        "pin the packages that are built from source",
    )


def _iter_expected_backends(backend_plan: BackendPlan, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield the --backend values under which the planned builds are the expected ones.

    A CPU build that was requested or locked is not a failure to use the GPU.
    """
    yield from backend_plan.forced_backends
    yield from (f"{name}=cpu" for name in backend_plan.cpu_projects)
    yield from (
        f"{package.name}=cpu"
        for package in backend_plan.plan.packages or ()
        if package.compatibility == "cpu" and wheel_index.is_scanned_project(package.name)
    )
    if not backend_plan.lock:
        return
    requirements = backend_plan.lock.machine_requirements
    machine = filter_supported_gpus(requirements, backend_plan.plan.machine)
    for group in requirements.framework_groups:
        lead = group.family_lead
        backend = group.get_backend_for(machine)
        if lead in wheel_index.projects and (backend == "cpu" or wheel_index.is_gpu_opt_in(lead)):
            yield f"{lead}={backend}"
    for group in requirements.build_groups:
        if not group.can_use_gpu:
            yield from (
                f"{name}=cpu" for name in filter(wheel_index.is_scanned_project, group.packages)
            )


def _get_names_to_verify(backend_plan: BackendPlan, wheel_index: WheelIndex) -> set[str]:
    """Return the packages to check. A tool is included only if a build was selected for it."""
    names = {
        name for name in backend_plan.project_names if wheel_index.get_project_role(name) != "tool"
    }
    if backend_plan.lock:
        groups = backend_plan.lock.machine_requirements.build_groups
        return names | {name for group in groups for name in group.packages}
    return names | {pick.name for pick in backend_plan.plan.picks if pick.backend}
