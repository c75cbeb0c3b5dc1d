"""Verifying an environment by running a kernel of each accelerator package, or importing it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from accelpick.accelerators.incompatibility import DRIVER_VERSION_KINDS
from accelpick.accelerators.registry import ACCELERATORS, get_visibility_env
from accelpick.compatibility import messages
from accelpick.compatibility.check import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
    check_backend_compatibility,
    check_compatibility,
)
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.environment.target import Interpreter
from accelpick.installation import import_checks
from accelpick.installation.import_check_data import (
    create_load_failure_patterns,
    list_framework_modules,
)
from accelpick.installation.kernels import KernelOutcome, KernelResult, KernelTask, run_kernel_check
from accelpick.machine.model import Machine
from accelpick.machine.names import supports_cpu_level
from accelpick.models.build import Build
from accelpick.models.release import strip_local_version
from accelpick.models.usage import Usage
from accelpick.progress import report_activity
from accelpick.resolution.backend_selection import (
    BackendSelector,
    determine_usage,
    iter_gpu_subsets,
)
from accelpick.threads import map_parallel
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import Project
from accelpick.wheel_index.scanned_builds import create_scanned_build
lazy from accelpick.compatibility.conda_builds import get_builds_by_family
lazy from accelpick.environment.conda_environment import read_installed_records

# An import of a framework takes up to a gigabyte of memory.
MAX_CONCURRENT_IMPORTS = 4
_HOST_INCOMPATIBILITY_KINDS = DRIVER_VERSION_KINDS | {IncompatibilityKind.CPU}


@dataclass(frozen=True)
class Check:
    """The result of verifying one installed package."""

    name: str
    version: str
    backend: str
    status: str  # "ok", "failed" or "not run".
    devices: Sequence[str] = ()
    message: str = ""
    cause: str | None = None

    def __str__(self) -> str:
        if self.devices:
            return f"{self.name} {self.version}: ran a kernel on {', '.join(self.devices)}"
        if self.status == "ok":
            return f"{self.name} {self.version}: {self.message}"
        return f"{self.name} {self.version}: {self.status}: {self.message}"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.version,
            "backend": self.backend,
            "status": self.status,
            "devices": self.devices,
            "message": self.message,
            "cause": self.cause,
        }


@dataclass(frozen=True)
class _CheckedPackage:
    """An installed package to verify, and the backend that it is expected to use."""

    project: Project
    version: str
    build: Build | None
    expected_backend: str
    usage: Usage
    is_conda_build: bool
    # The framework whose libraries its binaries link.
    framework: str | None = None

    def create_check(self, status: str, message: str = "", cause: str | None = None) -> Check:
        return Check(
            self.project.name,
            self.version,
            self.expected_backend,
            status,
            message=message,
            cause=cause,
        )


def verify_packages(
    interpreter: Interpreter,
    machine: Machine,
    forced_backends: Sequence[str] = (),
    names: Collection[str] | None = None,
    transcripts: dict[str, str] | None = None,
) -> list[Check]:
    """Check that the installed accelerator packages, or those in `names`, run on `machine`.

    A package whose kernel check is missing or cannot run here is imported instead. The standard
    error of each check that is run is stored in `transcripts`, by name.
    """
    machine = _select_host_member(machine, interpreter.machine)
    wheel_index = interpreter.wheel_index
    conda_builds = _read_conda_builds(interpreter)
    environment = InstalledEnvironment(
        interpreter.get_importable_distributions(),
        machine,
        conda_builds=conda_builds,
        wheel_index=wheel_index,
    )
    selector = BackendSelector(
        next(iter_gpu_subsets(machine)), forced_backends, wheel_index=wheel_index
    )
    if transcripts is None:
        transcripts = {}
    packages = [
        *_iter_checked_packages(environment, selector, conda_builds.keys(), names),
        *_iter_scanned_packages(environment, selector, names),
    ]
    kernel_checks = [
        _check_kernel(package, interpreter, machine, transcripts) for package in packages
    ]

    def complete_check(item: tuple[_CheckedPackage, Check]) -> Check:
        package, check = item
        if check.status != "not run" or machine.platform != interpreter.machine.platform:
            return check
        distribution = environment.packages[check.name]
        paths = (row[0] for row in distribution.iter_record_rows() if row)
        modules = package.project.modules or import_checks.list_modules_to_import(check.name, paths)
        if not modules:
            return check
        return _check_imports(package, check, modules, interpreter, machine, transcripts)

    thread_count = min(MAX_CONCURRENT_IMPORTS, os.process_cpu_count() or 1)
    items = list(zip(packages, kernel_checks, strict=True))
    return map_parallel(complete_check, items, thread_count) if items else []


def _check_kernel(
    package: _CheckedPackage,
    interpreter: Interpreter,
    machine: Machine,
    transcripts: dict[str, str],
) -> Check:
    """Return the result of the kernel check of `package`, or the reason why it is not run."""
    if mismatch := _find_backend_mismatch(package, machine):
        return _create_wrong_build_check(package, mismatch)
    if reason := _describe_missing_hardware(package, machine, interpreter.machine):
        return package.create_check("not run", reason)
    if not package.project.kernel_check:
        return package.create_check("not run", "it has no kernel check and no module to import")
    check, transcripts[package.project.name] = _run_package_check(package, interpreter, machine)
    return check


def _check_imports(
    package: _CheckedPackage,
    skipped_check: Check,
    modules: Sequence[str],
    interpreter: Interpreter,
    machine: Machine,
    transcripts: dict[str, str],
) -> Check:
    """Import the `modules` of `package`, whose kernel check has the result `skipped_check`."""
    project = package.project
    framework = package.framework or project.extended_framework
    prerequisites = list_framework_modules(framework, project.wheel_index)
    with report_activity(f"Importing {project.name}"):
        result = import_checks.run_import_check(interpreter.executable, modules, prerequisites)
    if result.outcome is KernelOutcome.OK:
        message = f"imported {', '.join(modules)}"
        if project.kernel_check:
            return replace(skipped_check, message=f"{skipped_check.message}; {message}")
        return package.create_check("ok", message)
    patterns = create_load_failure_patterns(project.wheel_index)
    is_described = bool(_describe_missing_hardware(package, machine, interpreter.machine))
    if result.outcome is KernelOutcome.ILLEGAL_INSTRUCTION:
        if is_described and machine.cpu != interpreter.machine.cpu:
            return skipped_check
        cause = "cpu-isa"
    elif (is_described or package.expected_backend == "cpu") and (
        import_checks.is_missing_gpu_failure(result, patterns)
    ):
        message = f"importing it needs a GPU and its driver: {result.message}"
        return package.create_check("not run", message)
    else:
        output = import_checks.select_failure_output(result, patterns)
        cause = import_checks.classify_load_failure(output, patterns) or "import-failed"
    transcripts[project.name] = result.stderr
    return package.create_check("failed", result.message, cause)


def _read_conda_builds(interpreter: Interpreter) -> Mapping[str, Build]:
    """Return the builds that conda has installed for `interpreter`, by family lead."""
    if not interpreter.conda_prefix:
        return {}
    records = read_installed_records(interpreter.conda_prefix)
    return get_builds_by_family(
        records.values(), interpreter.machine.platform, wheel_index=interpreter.wheel_index
    )


def _select_host_member(machine: Machine, host: Machine) -> Machine:
    """Of the machines that share the environment, return the one that `host` can represent."""
    members = next(iter_gpu_subsets(machine)).members
    host_kinds = {gpu.kind for gpu in host.gpus}
    matches = [member for member in members if {gpu.kind for gpu in member.gpus} <= host_kinds]
    return max(matches, key=lambda member: len(member.gpus), default=machine)


def _should_check_project(
    project: Project, environment: InstalledEnvironment, names: Collection[str] | None
) -> bool:
    if project.role == "scanned" or project.name not in environment.packages:
        return False
    if not (project.kernel_check or project.modules):
        return False
    if names is not None:
        return project.name in names
    # A tool that is a dependency of a framework may never be used.
    return not (project.role == "tool" and environment.is_required_by_framework(project.name))


def _iter_checked_packages(
    environment: InstalledEnvironment,
    selector: BackendSelector,
    conda_family_leads: Collection[str],
    names: Collection[str] | None,
) -> Iterator[_CheckedPackage]:
    """Yield the installed packages to check, in the order of the wheel index."""
    conda_checks = set()
    for name, project in environment.wheel_index.projects.items():
        if not _should_check_project(project, environment, names):
            continue
        distribution = environment.packages[name]
        lead = project.family_lead
        is_conda_build = distribution.is_conda_managed and lead in conda_family_leads
        if is_conda_build:
            # conda has one package where PyPI has several substitutes, and may list each name.
            if (lead, project.kernel_check) in conda_checks:
                continue
            conda_checks.add((lead, project.kernel_check))
        build = environment.get_installed_build(name)
        backend = _get_expected_backend(project, selector, build if is_conda_build else None)
        if lead and build and build.backend == "cpu" and selector.is_gpu_optional(lead):
            backend = "cpu"
        usage = determine_usage(selector, lead or name, backend)
        version = str(distribution.version)
        yield _CheckedPackage(project, version, build, backend, usage, is_conda_build)


def _iter_scanned_packages(
    environment: InstalledEnvironment, selector: BackendSelector, names: Collection[str] | None
) -> Iterator[_CheckedPackage]:
    """Yield the packages without build rules that have GPU code, link a framework or have a check.

    Each is expected to use the GPU only if its installed build can.
    """
    wheel_index = environment.wheel_index
    for name, distribution in sorted(environment.packages.items()):
        if not wheel_index.is_scanned_project(name) or (names is not None and name not in names):
            continue
        project = wheel_index.projects.get(name) or Project(
            name, "scanned", {"projects": {}}, wheel_index
        )
        scan = environment.get_scan(name)
        framework = scan.framework if scan else None
        backends = selector.list_usable_backends(name)
        if framework and selector.is_forced_to_cpu(framework):
            backends = []
        build = create_scanned_build(
            name,
            strip_local_version(distribution.version),
            selector.machine.platform,
            scan,
            backends,
            wheel_index=wheel_index,
        )
        if not (framework or (build and build.backend) or project.kernel_check or project.modules):
            continue
        backend, usage = "cpu", Usage.CPU_ONLY
        if build and build.backend in backends and _can_use_gpu(build, selector):
            backend, usage = build.backend, Usage.GPU_REQUIRED
        version = str(distribution.version)
        if framework not in environment.packages:
            framework = None  # Only an optional part of the package may link it.
        yield _CheckedPackage(project, version, build, backend, usage, False, framework)


def _can_use_gpu(build: Build, selector: BackendSelector) -> bool:
    """Return True if `build` suits the driver, and at least the most capable GPU."""
    machine = list(iter_gpu_subsets(selector.machine))[-1]
    result = check_compatibility(build, machine, wheel_index=selector.wheel_index)
    return not result.has_gpu_incompatibility


def _get_expected_backend(
    project: Project, selector: BackendSelector, conda_build: Build | None
) -> str:
    """Return the backend that the kernel check of `project` has to use."""
    lead = project.family_lead
    if not lead:
        backends = (accelerator.backend for accelerator in ACCELERATORS)
        return next(filter(selector.machine.get_backend_gpus, backends), "cpu")
    # A CPU-only substitute is installed because the user or another package requires it by name.
    if conda_build:
        has_substitutes = bool(project.wheel_index.get_substitutes(lead))
        is_cpu_substitute = has_substitutes and conda_build.backend == "cpu"
    else:
        is_cpu_substitute = rules.get_supported_backends(project) == {"cpu"}
    return "cpu" if is_cpu_substitute else selector.get_backend(lead)


def _find_backend_mismatch(package: _CheckedPackage, machine: Machine) -> Incompatibility | None:
    """Return an incompatibility if the installed build certainly cannot use the expected GPU."""
    build = package.build
    project = package.project
    backend = package.expected_backend
    if package.usage is Usage.CPU_ONLY or not build or build.backend in (backend, None):
        return None
    # One wheel may be several builds, and may find on the system what no extra has installed.
    is_ambiguous = (
        build.is_shared_wheel or (build.extras and project.scan_rule) or not project.family_lead
    )
    if is_ambiguous and not package.is_conda_build:
        return None
    result = check_backend_compatibility(backend, build, machine, wheel_index=project.wheel_index)
    for incompatibility in result.incompatibilities:
        if incompatibility.kind is IncompatibilityKind.GPU_BUILD:
            return incompatibility
    # Another vendor's build is a mismatch even if `machine` has a GPU of that vendor too.
    return Incompatibility(IncompatibilityKind.VENDOR, build.backend or "")


def _create_wrong_build_check(package: _CheckedPackage, mismatch: Incompatibility) -> Check:
    build = package.build
    assert build
    command = f"accelpick install {package.project.name}"
    if package.is_conda_build:
        command += " --installer conda"
    message = (
        f"this is its {build.variant} build, which cannot use {package.expected_backend}; "
        f"`{command}` replaces it, and --backend cpu accepts it"
    )
    return package.create_check("failed", message, messages.get_incompatibility_cause(mismatch))


def _describe_missing_hardware(
    package: _CheckedPackage, machine: Machine, host: Machine
) -> str | None:
    """Return what `host` lacks to run the check of `package` as `machine` would, or None."""
    wheel_index = package.project.wheel_index
    if machine.platform != host.platform:
        return f"it is for {machine.platform}, and this is {host.platform}"
    host_architectures = {gpu.arch for gpu in host.get_backend_gpus(package.expected_backend)}
    for gpu in machine.get_backend_gpus(package.expected_backend):
        if gpu.arch not in host_architectures:
            return f"it is for {gpu}, which is not here"
    if machine.arch == "ppc64le" and machine.cpu and host.cpu:
        if not supports_cpu_level(host.cpu, machine.cpu, wheel_index=wheel_index):
            return f"it is for {machine.cpu}, and this is {host.cpu}"
    if package.build and machine != host:
        on_host = check_compatibility(package.build, host, wheel_index=wheel_index)
        on_machine = check_compatibility(package.build, machine, wheel_index=wheel_index)
        for incompatibility in set(on_host.incompatibilities) - set(on_machine.incompatibilities):
            if incompatibility.kind in _HOST_INCOMPATIBILITY_KINDS:
                reason = messages.format_incompatibility(incompatibility, host)
                return f"it is for the described machine, and {reason}"
    return None


def _select_served_gpus(
    package: _CheckedPackage, machine: Machine
) -> tuple[Machine, CompatibilityResult]:
    """Return `machine` with only the GPUs that the build has to serve, and their compatibility."""
    subsets = list(iter_gpu_subsets(machine))
    if not package.build or package.usage is Usage.CPU_ONLY:
        return subsets[0], CompatibilityResult()
    wheel_index = package.project.wheel_index
    results = [
        (subset, check_compatibility(package.build, subset, wheel_index=wheel_index))
        for subset in subsets
    ]
    return next(
        ((subset, result) for subset, result in results if result.is_compatible), results[0]
    )


def _run_package_check(
    package: _CheckedPackage, interpreter: Interpreter, machine: Machine
) -> tuple[Check, str]:
    """Run the kernel check of `package`. Return its result and its standard error."""
    served_machine, compatibility = _select_served_gpus(package, machine)
    excluded_gpus = [gpu.arch for gpu in machine.gpus if gpu not in served_machine.gpus]
    assert package.project.kernel_check
    task = KernelTask(package.project.kernel_check, package.expected_backend, excluded_gpus)
    visibility_env = get_visibility_env(
        [package.expected_backend], interpreter.machine, served_machine
    )
    env = {**compatibility.env, **visibility_env}
    with report_activity(f"Running a kernel of {package.project.name}"):
        result = run_kernel_check(interpreter.executable, task, env)
    return _convert_kernel_result(package, result, compatibility, machine), result.stderr


def _convert_kernel_result(
    package: _CheckedPackage,
    result: KernelResult,
    compatibility: CompatibilityResult,
    machine: Machine,
) -> Check:
    """Return `result` as a `Check`. A failure is attributed to the first known incompatibility."""
    if result.outcome is KernelOutcome.OK:
        return replace(package.create_check("ok"), devices=result.devices)
    if result.outcome is KernelOutcome.NOT_RUN:
        return package.create_check("not run", result.message)
    if compatibility.incompatibilities:
        incompatibility = compatibility.incompatibilities[0]
        reason = messages.format_incompatibility(incompatibility, machine)
        cause = messages.get_incompatibility_cause(incompatibility)
        message = f"{result.message} (it {reason})"
    else:
        is_illegal_instruction = result.outcome is KernelOutcome.ILLEGAL_INSTRUCTION
        patterns = create_load_failure_patterns(package.project.wheel_index)
        load_cause = import_checks.classify_load_failure(result.message, patterns)
        cause = "cpu-isa" if is_illegal_instruction else load_cause or "kernel-failed"
        message = result.message
    return package.create_check("failed", message, cause)
