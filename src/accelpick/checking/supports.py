"""Which GPUs, drivers and systems a selection runs on. It is checked against each known GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.checking.evidence import Evidence
from accelpick.checking.faults import (
    SelectionContext,
    convert_finding,
    find_faults,
    iter_incompatibilities,
)
from accelpick.checking.libraries import is_gpu_expected
from accelpick.checking.report import Limit, Support
from accelpick.checking.unknown_driver import find_required_driver
from accelpick.compatibility.conda_builds import get_host_requirements
from accelpick.doctor.model import PTXAS_CAUSE, Finding
from accelpick.lockfile.hardware_description import UNLIMITED_CUDA_DRIVER
from accelpick.machine.gpu_models import is_jetson
from accelpick.machine.model import Gpu, Machine
from accelpick.machine.names import list_known_gpus
from accelpick.machine.tags import get_minimum_system_version, get_tag_platform, get_tag_ranker
from accelpick.models.release import DistributionFile
from accelpick.strings import matches_glob, parse_version_tuple
from accelpick.wheel_index.conda_rules import get_solver_rule

_GPU_CAUSES = (
    "gpu-too-old", "gpu-too-new", "amd-gfx-unsupported", "cpu-build-on-gpu", "wrong-vendor-build",
    "driver-too-old", PTXAS_CAUSE,
)  # fmt: skip


def compute_support(context: SelectionContext, title: str) -> Support:
    """Return what the packages in `context` support, on its machine's platform and Python."""
    machine, wheel_index = context.machine, context.wheel_index
    backends = list_gpu_backends(context)
    evidence = _filter_gpu_evidence(context)
    gpus: dict[str, Limit | None] = {}
    excluded_gpus = {}
    for gpu in list_known_gpus(wheel_index=wheel_index):
        if gpu.backend not in backends or (gpu.integrated and gpu.vendor == "intel"):
            continue
        if is_jetson(gpu, wheel_index=wheel_index) and not machine.jetpack:
            continue
        variant = replace(
            machine,
            gpus=(gpu,),
            driver_error=None,
            nvidia_driver=None,
            cuda_driver=UNLIMITED_CUDA_DRIVER,
        )
        if findings := _find_gpu_faults(context, evidence, variant):
            excluded_gpus[gpu.kind] = _format_package(context, findings[0])
        else:
            gpus[gpu.kind] = _find_driver_limit(context, evidence, variant, gpu)
    system_limit = max(
        _iter_system_limits(context),
        key=lambda limit: parse_version_tuple(limit.version),
        default=None,
    )
    return Support(
        title,
        machine.platform,
        machine.python,
        gpus,
        excluded_gpus,
        glibc=system_limit if machine.glibc else None,
        macos=system_limit if machine.os == "macos" else None,
    )


def list_gpu_backends(context: SelectionContext) -> set[str | None]:
    """Return the backends that some package has code for."""
    backends = {
        build.backend
        for package in context.frameworks
        for build in context.list_possible_builds(package)
    }
    backends.update(scanned.build.backend for scanned in context.scanned_packages.values())
    if any(
        record.name in context.wheel_index.conda["toolkits"]
        for record in context.evidence.selection.conda_records
    ):
        backends.add("cuda")
    return backends


def _filter_gpu_evidence(context: SelectionContext) -> Evidence:
    """Return the evidence without the packages that no GPU can exclude, which saves time."""
    evidence, wheel_index = context.evidence, context.wheel_index
    names = {name for name, package in context.packages.items() if package.project or package.build}
    records = [
        record
        for record in evidence.selection.conda_records
        if get_solver_rule(record.name, wheel_index=wheel_index)
        or "cuda" in f"{record.depends}{record.build}"
        or record.is_cpu_variant
    ]
    packages = {name: replace(item, files=()) for name, item in evidence.selection.packages.items()}
    selection = replace(
        evidence.selection,
        packages=packages,
        conda_records=records,
        conda_declared=evidence.selection.conda_roots,
    )
    return replace(evidence.filter_entries(names | evidence.scans.keys()), selection=selection)


def _find_gpu_faults(
    context: SelectionContext, evidence: Evidence, machine: Machine
) -> list[Finding]:
    backends = [setting for setting in context.options.backends if "=" in setting]
    faults = find_faults(SelectionContext(evidence, machine, backends, context.wheel_index))
    findings = list(faults.findings)
    if not _requires_gpu(context):
        # The file runs anywhere, so the limits are those of its optional GPU code.
        findings += [finding for finding in faults.lesser_findings if finding.incompatibility]
    return [finding for finding in findings if finding.cause in _GPU_CAUSES]


def _requires_gpu(context: SelectionContext) -> bool:
    """Return True if some package with GPU code has a finding wherever that code does not run."""
    builds = [(p, build) for p in context.frameworks for build in context.list_possible_builds(p)]
    builds += [(scanned.package, scanned.build) for scanned in context.scanned_packages.values()]
    return any(
        build.backend not in (None, "cpu") and is_gpu_expected(context, package)
        for package, build in builds
    )


def _format_package(context: SelectionContext, finding: Finding) -> str:
    converted = convert_finding(context, finding)
    return f"{converted.name} {converted.version}"


def _find_driver_limit(
    context: SelectionContext, evidence: Evidence, machine: Machine, gpu: Gpu
) -> Limit | None:
    """Return the oldest driver with which `machine`, which has `gpu`, has no finding."""
    if gpu.backend != "cuda":
        return None
    limit = find_required_driver(
        replace(machine, nvidia_driver="1", cuda_driver=None),
        lambda other: iter_incompatibilities(context, _find_gpu_faults(context, evidence, other)),
    )
    if not limit:
        return None
    driver, (name, version) = limit
    return Limit(driver, f"{name} {version}")


def _get_oldest_tag_version(files: Sequence[DistributionFile], machine: Machine) -> str:
    """Return the oldest glibc or macOS that one of `files` suits, or "" if it sets no limit."""
    ranker = get_tag_ranker(machine)
    versions = [
        get_minimum_system_version(file.tag) or ""
        for file in files
        if file.tag
        and "musllinux" not in file.tag
        and matches_glob(machine.platform, get_tag_platform(file.tag) or "")
        and ranker.get_python_rank(file.tag) is not None
    ]
    return min(versions, key=lambda text: parse_version_tuple(text or "0"), default="")


def _iter_system_limits(context: SelectionContext) -> Iterator[Limit]:
    """Yield the oldest glibc or macOS of each package's wheels, builds and records."""
    machine, selection = context.machine, context.evidence.selection
    # Of equal limits, the first is reported, and a framework's is the most informative.
    for name in dict.fromkeys([*(item.name for item in context.frameworks), *selection.packages]):
        if not (package := selection.packages.get(name)):
            continue
        minimums = [_get_oldest_tag_version(package.files, machine)]
        scanned = context.scanned_packages.get(name)
        if build := scanned.build if scanned else context.packages[name].build:
            minimums += [build.glibc or "", build.macos or ""]
        yield from (Limit(item, f"{name} {package.version}") for item in minimums if item)
    yield from (Limit(version, name) for name, version in selection.system_versions.items())
    for record in selection.conda_records:
        requirements = get_host_requirements(record)
        if version := requirements.glibc or requirements.macos:
            yield Limit(version, f"{record.name} {record.version}")
