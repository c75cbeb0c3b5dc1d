"""Repairs for a build that does not suit the machine or the other packages, or that is damaged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.load_problems import OLD_GLIBC_CAUSE, OLD_LIBSTDCXX_CAUSE
from accelpick.doctor.model import PTXAS_CAUSE, Finding, Repair
from accelpick.doctor.package_list_parser import parse_requirement_name
from accelpick.doctor.repairs.attempts import (
    RepairAttempt,
    format_pin,
    get_request_name,
    has_changed_files,
    has_different_build,
    is_managed_by_conda,
    iter_relaxed_requirements,
    list_build_pins,
    list_related_packages,
)
from accelpick.doctor.repairs.effects import Effect, RepairedPackage, RepairEffects

_CPU_BUILD_CAUSE = "cpu-build-on-gpu"
_WRONG_VENDOR_CAUSE = "wrong-vendor-build"
# For these causes, the package to change may be a dependency of those that the finding names.
_DEPENDENCY_CAUSES = ("conflict", "nvidia-libs-conflict", "cuda-major-mismatch", PTXAS_CAUSE)
_GPU_TARGET_CAUSES = ("gpu-too-new", "gpu-too-old", "amd-gfx-unsupported")
# A newer release does not need an older system library.
_SYSTEM_VERSION_CAUSES = (OLD_GLIBC_CAUSE, OLD_LIBSTDCXX_CAUSE)


def iter_build_attempts(
    context: DiagnosticContext, finding: Finding, strategy: str | None
) -> Iterator[RepairAttempt]:
    """Yield the requests that may repair `finding`. The least invasive is first.

    An inferred finding concerns a build that passes the compatibility check. Its `strategy`, from
    signatures.toml, says whether that needs a reinstallation, another release, or its libraries.
    """
    # In an interpreter, a static check would have detected the missing libraries.
    if strategy == "nothing" or (strategy == "libraries" and context.interpreter):
        return
    reinstall = list(finding.damaged)
    if not reinstall and strategy == "reinstall":
        reinstall = list(finding.packages[:1])
    removes_cause = partial(_removes_cause, context, finding, reinstall)
    uses_conda = is_managed_by_conda(context, finding.packages)
    can_upgrade = finding.inferred and finding.cause not in _SYSTEM_VERSION_CAUSES
    attempts = []
    for names in _iter_requested_names(context, finding):
        pins: dict[str, str] = {}
        for name in names:
            pin = format_pin(context, name, _get_compiler_extra(context, name, finding))
            pins.setdefault(get_request_name(context, name), pin)
        for requirements in iter_relaxed_requirements(pins):
            upgrade = can_upgrade and not reinstall and "==" not in requirements[0]
            repairs = [Repair(requirements, reinstall, upgrade, uses_conda)]
            # `install` keeps a build that it cannot identify, or that it takes for a correct one.
            if not reinstall and finding.cause not in _DEPENDENCY_CAUSES:
                repairs.append(replace(repairs[0], reinstall=finding.packages[:1]))
            attempts += [RepairAttempt(repair, removes_cause) for repair in repairs]
    yield from _iter_framework_preserving_attempts(context, finding, attempts)
    yield from attempts


def _iter_framework_preserving_attempts(
    context: DiagnosticContext, finding: Finding, attempts: Sequence[RepairAttempt]
) -> Iterator[RepairAttempt]:
    """Yield `attempts` with a pin of the framework, if `finding` is only about its extension."""
    projects = [package.project for package in context.get_packages(finding.packages[:1])]
    frameworks = [project.extended_framework for project in projects if project]
    names = [name for name in frameworks if name and name not in finding.packages]
    if build_pins := list_build_pins(context, names):
        for attempt in attempts:
            requirements = [*attempt.repair.requirements, *build_pins]
            yield replace(attempt, repair=replace(attempt.repair, requirements=requirements))


def _iter_requested_names(context: DiagnosticContext, finding: Finding) -> Iterator[list[str]]:
    """Yield the lists of packages to request. A library is first repaired through frameworks."""
    is_library = context.wheel_index.is_variant_dependency
    names = [name for name in finding.packages if context.has_family(name) or not is_library(name)]
    libraries = [name for name in finding.packages if name not in names]
    if libraries and not names:
        names = context.cuda_framework_names
    if names:
        yield names
    if libraries:
        yield [*libraries, *names]


def _get_compiler_extra(context: DiagnosticContext, name: str, finding: Finding) -> str:
    """Return the extra of `name` without which `install` would accept a system toolkit."""
    package = context.packages.get(name)
    if finding.cause == PTXAS_CAUSE and package and package.build and package.build.compiler:
        return next((f"[{extra}]" for extra in package.build.extras if "*" not in extra), "")
    return ""


def _removes_cause(
    context: DiagnosticContext, finding: Finding, reinstall: Sequence[str], effects: RepairEffects
) -> bool:
    """Return True if `effects` change what `finding` is about.

    The resolver has checked each of their packages against the machine and against the others.
    """
    names = finding.packages
    related = list_related_packages(context, effects, names)
    if finding.cause == _CPU_BUILD_CAUSE:
        uses_gpu = any(package.backend not in (None, "cpu") for package in related)
        is_changed = has_changed_files(context, effects, names) or _adds_library(context, effects)
        return uses_gpu and is_changed
    if finding.cause == _WRONG_VENDOR_CAUSE and _has_cpu_only_extension(context, related):
        return False
    if finding.cause == PTXAS_CAUSE:
        ptxas_wheels = context.wheel_index.signatures["ptxas"]["wheels"]
        return has_changed_files(context, effects, ptxas_wheels)
    if finding.cause == "cpu-isa" and _adds_cpu_fallback(context, finding, effects):
        return True
    if reinstall and _can_reinstallation_help(context, finding):
        return has_changed_files(context, effects, reinstall)
    if finding.cause in _DEPENDENCY_CAUSES:
        return effects.has_replacement or _adds_dependency(context, finding, effects)
    if finding.inferred and not _is_checked_replacement(context, finding, effects):
        return False
    return has_different_build(context, effects, names)


def _has_cpu_only_extension(
    context: DiagnosticContext, packages: Sequence[RepairedPackage]
) -> bool:
    """Return True if one of `packages` has no kernels for the GPU that its framework uses."""
    for package in packages:
        project = context.wheel_index.projects.get(package.name)
        if project and project.extended_framework and package.backend == "cpu":
            if context.backend_selector.get_backend(project.extended_framework) != "cpu":
                return True
    return False


def _can_reinstallation_help(context: DiagnosticContext, finding: Finding) -> bool:
    """Return False for a listed package's CPU requirement, which is that of its wheel."""
    return finding.cause != "cpu-isa" or bool(context.interpreter)


def _adds_cpu_fallback(
    context: DiagnosticContext, finding: Finding, effects: RepairEffects
) -> bool:
    """Return True if `effects` add the package that is imported instead on an older CPU."""
    added_names = {package.name for package in effects.list_packages(Effect.ADDED)}
    scanned_packages = filter(None, map(context.scanned_packages.get, finding.packages))
    fallbacks = filter(None, (item.build.cpu_fallback_requirement for item in scanned_packages))
    return not added_names.isdisjoint(map(parse_requirement_name, fallbacks))


def _adds_library(context: DiagnosticContext, effects: RepairEffects) -> bool:
    added_packages = effects.list_packages(Effect.ADDED)
    return any(context.wheel_index.is_variant_dependency(item.name) for item in added_packages)


def _adds_dependency(context: DiagnosticContext, finding: Finding, effects: RepairEffects) -> bool:
    """Return True if `effects` add a package whose absence can be the cause of `finding`."""
    if context.interpreter:
        return bool(effects.list_packages(Effect.ADDED))
    # An absence from a partial list is not the cause of a conflict among listed packages.
    return finding.inferred and _adds_library(context, effects)


def _is_checked_replacement(
    context: DiagnosticContext, finding: Finding, effects: RepairEffects
) -> bool:
    """Return True if the resolver's check covers the cause of the inferred `finding`."""
    related = list_related_packages(context, effects, finding.packages)
    if finding.cause in _GPU_TARGET_CAUSES:
        return any(package.backend not in (None, "cpu") for package in related)
    if finding.cause == "cpu-isa":
        is_known = any(package.name in context.wheel_index.projects for package in related)
        return is_known or any(package.is_built_from_source for package in related)
    if finding.cause == OLD_LIBSTDCXX_CAUSE:
        return bool(context.machine.libstdcxx)
    return True
