"""What the static checks have examined for a package, and so can rule out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum

from accelpick.doctor.checks.scanned_builds import has_known_exports
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import LoadProblemFinder
from accelpick.doctor.model import EXTENSION_MISMATCH_CAUSE, Finding
from accelpick.doctor.package import DiagnosedPackage
from accelpick.models.build import Build


class Aspect(Enum):
    """A requirement of a package's binaries. Its value is a noun phrase for messages."""

    LIBRARIES = "the libraries that it links"
    SYMBOL_VERSIONS = "its glibc and libstdc++ versions"
    FRAMEWORK_SYMBOLS = "the torch symbols that it imports"
    NUMPY_ABI = "its NumPy ABI"
    GPU_TARGETS = "its GPU targets"
    DRIVER = "the driver's version"
    CPU = "its CPU baseline"


_CAUSES_BY_ASPECT = {
    Aspect.LIBRARIES: ("missing-library", "cuda-major-mismatch", "library-shadowing"),
    Aspect.SYMBOL_VERSIONS: ("old-glibc", "old-libstdcxx"),
    Aspect.FRAMEWORK_SYMBOLS: (EXTENSION_MISMATCH_CAUSE,),
    Aspect.NUMPY_ABI: ("numpy-abi",),
    Aspect.GPU_TARGETS: ("gpu-too-old", "gpu-too-new", "amd-gfx-unsupported"),
    Aspect.DRIVER: ("driver-too-old", "driver-broken"),
    Aspect.CPU: ("cpu-isa",),
}


def list_passed_aspects(
    context: DiagnosticContext, package_name: str, findings: Sequence[Finding]
) -> list[Aspect]:
    """Return the aspects of `package_name` that were examined, and that `findings` do not doubt.

    `findings` must include those that are only suspected.
    """
    package = context.packages.get(package_name)
    if not package:
        return []
    scanned = context.scanned_packages.get(package_name)
    iter_aspects = _iter_load_aspects if context.package_loader else _iter_scan_aspects
    examined = set(iter_aspects(context, package))
    if scanned:
        examined.update(_iter_hardware_aspects(context, scanned.build, package))
    elif package.build and not package.is_build_unconfirmed:
        examined.update(_iter_hardware_aspects(context, package.build, package))
    causes = {
        finding.cause
        for finding in findings
        if package_name in finding.packages or not finding.packages
    }
    return [
        aspect
        for aspect in Aspect
        if aspect in examined and causes.isdisjoint(_CAUSES_BY_ASPECT[aspect])
    ]


def _iter_scan_aspects(context: DiagnosticContext, package: DiagnosedPackage) -> Iterator[Aspect]:
    """Yield the aspects of `package` that the scan of its wheel has covered."""
    scanned = context.scanned_packages.get(package.name)
    if not (scanned and scanned.scan) or _is_sampled(package):
        return
    framework = context.packages.get(scanned.scan.framework or "")
    if framework and has_known_exports(context, framework):
        yield Aspect.FRAMEWORK_SYMBOLS
    if context.numpy_2:
        yield Aspect.NUMPY_ABI


def _iter_load_aspects(context: DiagnosticContext, package: DiagnosedPackage) -> Iterator[Aspect]:
    """Yield the aspects of `package` that the simulation of the loader has covered."""
    assert context.package_loader
    load = context.package_loader.load_package(package)
    entry_points = [item for group in load.entry_groups for item in group]
    if not entry_points:
        return
    # A plug-in that fails to load has no finding, but may be what the user's program needs.
    failures = [failure for item in entry_points for failure in load.list_failures(item)]
    if all(failure.provider for failure in failures):
        yield Aspect.LIBRARIES
    if not any(failure.versions for failure in failures):
        yield Aspect.SYMBOL_VERSIONS
    if load.framework_name and any(map(LoadProblemFinder(context).links_framework, entry_points)):
        yield Aspect.FRAMEWORK_SYMBOLS
    if context.numpy_2 not in (None, package) and load.main_groups[0][0].is_extension_module:
        yield Aspect.NUMPY_ABI


def _is_sampled(package: DiagnosedPackage) -> bool:
    """Return True if the scan of `package` omits files, or the symbols of large ones."""
    return bool(package.project and package.project.scan_rule)


def _iter_hardware_aspects(
    context: DiagnosticContext, build: Build, package: DiagnosedPackage
) -> Iterator[Aspect]:
    """Yield the aspects for which both `build` and the machine have a known value."""
    machine = context.effective_machine
    if machine.cpu and (build.cpu or build.cpu_feature):
        yield Aspect.CPU
    if build.backend not in context.backend_selector.list_usable_backends(package.name):
        return
    if build.sass or build.gfx:
        yield Aspect.GPU_TARGETS
    if build.cuda and (machine.nvidia_driver or machine.cuda_driver):
        yield Aspect.DRIVER
