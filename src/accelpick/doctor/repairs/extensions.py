"""Repairs for an extension that was compiled against another release of torch or NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding, Repair
from accelpick.doctor.repairs.attempts import (
    RepairAttempt,
    format_pin,
    get_request_name,
    has_changed_files,
    has_different_build,
    is_managed_by_conda,
    list_build_pins,
)
from accelpick.doctor.repairs.effects import Effect, RepairedPackage, RepairEffects
from accelpick.models.wheel_scan import NUMPY_1_REQUIREMENT

_NUMPY = "numpy"


def iter_extension_attempts(
    context: DiagnosticContext, finding: Finding
) -> Iterator[RepairAttempt]:
    """Yield the requests that keep the framework of `finding`, and then those that change it."""
    extension, *other_names = finding.packages
    frameworks = list(filter(context.wheel_index.has_extensions, other_names))
    frameworks = frameworks or other_names
    uses_conda = is_managed_by_conda(context, finding.packages)
    reinstall = list(finding.damaged)
    if finding.inferred and not reinstall:
        reinstall = [extension]
    removes_cause = partial(_removes_framework_mismatch, context, extension, frameworks)
    extension_pin = format_pin(context, extension)
    any_extension = get_request_name(context, extension)
    framework_pins = [format_pin(context, name) for name in frameworks]
    any_frameworks = [get_request_name(context, name) for name in frameworks]

    def keeps_frameworks(effects: RepairEffects) -> bool:
        return removes_cause(effects) and not has_different_build(context, effects, frameworks)

    # A pin of the framework's release still lets `install` replace its build.
    for pins in (framework_pins, list_build_pins(context, frameworks) or framework_pins):
        repair = Repair([extension_pin, *pins], reinstall, conda=uses_conda)
        yield RepairAttempt(repair, keeps_frameworks)
    for requirements, reinstalled_names in (
        ([extension_pin, *framework_pins], reinstall),
        ([any_extension, *framework_pins], reinstall),
        ([extension_pin, *any_frameworks], []),
        ([extension_pin, *any_frameworks], reinstall),
        ([any_extension, *any_frameworks], reinstall),
    ):
        repair = Repair(requirements, reinstalled_names, conda=uses_conda)
        yield RepairAttempt(repair, removes_cause)


def _removes_framework_mismatch(
    context: DiagnosticContext, extension: str, frameworks: list[str], effects: RepairEffects
) -> bool:
    package = effects.packages.get(extension)
    if package and _has_other_cuda_major(context, package, frameworks, effects):
        return False
    if package and not context.wheel_index.get_project(extension):
        # Without build rules, `install` would not compile it against the installed framework.
        if package.is_built_from_source:
            return False
        # Without a scan, the resolver has not compared the same wheel with the framework.
        if not (package.is_different or (package.scan and package.scan.framework)):
            return False
        # The wheel that the static check rejected would be installed again.
        if package.effect is Effect.REINSTALLED and _is_installed_wheel(context, extension):
            return has_different_build(context, effects, frameworks)
    if has_changed_files(context, effects, [extension]):
        return True
    return has_different_build(context, effects, frameworks)


def _has_other_cuda_major(
    context: DiagnosticContext,
    extension: RepairedPackage,
    frameworks: list[str],
    effects: RepairEffects,
) -> bool:
    """Return True if `extension` differs from a kept framework, which the resolver may not know."""
    if not (extension.variant and extension.cuda_major):
        return False
    return any(
        framework.cuda_major not in (None, extension.cuda_major)
        for framework in context.get_packages(frameworks)
        if not has_different_build(context, effects, [framework.name])
    )


def _is_installed_wheel(context: DiagnosticContext, name: str) -> bool:
    return bool(context.interpreter) and name in context.packages


def iter_numpy_attempts(context: DiagnosticContext, finding: Finding) -> Iterator[RepairAttempt]:
    """Yield the requests that upgrade the extensions of `finding`, and then that change NumPy."""
    extensions = [name for name in finding.packages if name != _NUMPY]
    numpy = context.packages.get(_NUMPY)
    version = numpy.version if numpy else None
    uses_conda = is_managed_by_conda(context, [_NUMPY])
    changes_numpy = partial(_changes_numpy, context)
    pins = [format_pin(context, name) for name in extensions if name in context.packages]
    if version and version.major < 2:
        # The extension was compiled against a newer NumPy, which is backward compatible.
        for requirement in (f"{_NUMPY}>{version.public},<2", f"{_NUMPY}>{version.public}"):
            yield RepairAttempt(Repair([requirement], conda=uses_conda), changes_numpy)
        return
    if extensions:
        upgrades = [_format_upgrade(context, name) for name in extensions]
        numpy_requirement = format_pin(context, _NUMPY) if version else f"{_NUMPY}>=2"
        repair = Repair(
            [*upgrades, numpy_requirement],
            upgrade=any(">" not in requirement for requirement in upgrades),
            conda=is_managed_by_conda(context, extensions),
        )
        yield RepairAttempt(repair, partial(_replaces_numpy_1_wheels, context, extensions))
    for requirements in ([NUMPY_1_REQUIREMENT, *pins], [NUMPY_1_REQUIREMENT]):
        yield RepairAttempt(Repair(requirements, conda=uses_conda), changes_numpy)


def _format_upgrade(context: DiagnosticContext, name: str) -> str:
    package = context.packages.get(name)
    request_name = get_request_name(context, name)
    if package and package.version:
        return f"{request_name}>{package.version.public}"
    return request_name


def _changes_numpy(context: DiagnosticContext, effects: RepairEffects) -> bool:
    """Return True if `effects` change NumPy. A partial list may omit the one that failed."""
    numpy = effects.packages.get(_NUMPY)
    if not numpy or numpy.is_built_from_source:  # A NumPy without a wheel lacks this Python.
        return False
    return numpy.is_different or numpy.effect is Effect.IMPLIED


def _replaces_numpy_1_wheels(
    context: DiagnosticContext, extensions: list[str], effects: RepairEffects
) -> bool:
    for name in extensions:
        package = effects.packages.get(name)
        if package and package.scan and package.scan.requires_numpy_1:
            return False
        if not has_different_build(context, effects, [name]):
            return False
    return True
