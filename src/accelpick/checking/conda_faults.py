"""What only the records of conda packages show: their virtual packages, and unknown GPU code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelpick.checking.selection import Selection
from accelpick.compatibility import messages
from accelpick.compatibility.check import Incompatibility, check_compatibility, check_gpu_presence
from accelpick.compatibility.conda_builds import derive_conda_build
from accelpick.conda.package_compatibility import classify_record
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.model import Finding
from accelpick.models.conda_record import CondaRecord
from accelpick.models.usage import Usage
from accelpick.resolution.conda_variants import (
    check_cpu_variant,
    get_variant_project,
    is_gpu_variant_expected,
)
from accelpick.wheel_index.conda_rules import (
    find_jit_package,
    find_toolkit_package,
    get_conda_family_lead,
    get_conda_role,
    get_conda_rule,
    get_solver_rule,
)
from accelpick.wheel_index.model import WheelIndex


def iter_cpu_settings(records: Sequence[CondaRecord], wheel_index: WheelIndex) -> Iterator[str]:
    """Yield a --backend setting for each package, such as pytorch-cpu, that asks for the CPU."""
    for record in records:
        if get_conda_rule(record.name, wheel_index=wheel_index).get("backend") == "cpu":
            yield f"{get_conda_family_lead(record.name, wheel_index=wheel_index)}=cpu"


def _create_finding(
    context: DiagnosticContext, record: CondaRecord, incompatibility: Incompatibility
) -> Finding:
    clause = messages.format_incompatibility(incompatibility, context.effective_machine)
    return Finding(
        messages.get_incompatibility_cause(incompatibility),
        f"{record.name} {record.version} {clause}",
        packages=[record.name],
        incompatibility=incompatibility,
    )


def check_records(context: DiagnosticContext, records: Sequence[CondaRecord]) -> Iterator[Finding]:
    """Yield the findings for `records` that the checks of their frameworks do not cover."""
    machine, wheel_index = context.effective_machine, context.wheel_index
    names = {record.name for record in records}
    for record in records:
        build = derive_conda_build(record, machine.platform, wheel_index=wheel_index)
        if build.cpu_fallback_requirement in names:
            build = replace(build, cpu_feature=None)
        # `doctor` checks the builds of these.
        if get_conda_role(record.name, wheel_index=wheel_index) != "framework":
            result = check_compatibility(build, machine, Usage.CPU_ONLY, wheel_index=wheel_index)
            yield from (_create_finding(context, record, item) for item in result.incompatibilities)
    # The package manager refuses to install these without a driver.
    dependants = [record for record in records if "__cuda" in record.dependency_names]
    if dependants and (missing_gpu := check_gpu_presence("cuda", machine)):
        dependant = min(
            dependants, key=lambda r: get_conda_role(r.name, wheel_index=wheel_index) != "framework"
        )
        yield _create_finding(context, dependant, missing_gpu)
    if context.backend_selector.uses_cuda:
        yield from _check_toolkit(context, records)


def check_cpu_variants(context: DiagnosticContext, selection: Selection) -> Iterator[Finding]:
    """Yield a finding for each project without rules whose CPU builds leave a GPU unused.

    It is certain if the project is both requested and supported, and omitted if it is neither.
    """
    wheel_index = context.wheel_index
    root_names = {spec.name for spec in selection.conda_roots}
    requested_projects = {get_variant_project(name, wheel_index) for name in root_names}
    findings_by_project: dict[str, list[Finding]] = {}
    for record in sorted(selection.conda_records, key=lambda item: item.name not in root_names):
        if incompatibility := check_cpu_variant(record, context.backend_selector):
            findings = findings_by_project.setdefault(
                get_variant_project(record.name, wheel_index), []
            )
            findings.append(_create_finding(context, record, incompatibility))
    for project, findings in findings_by_project.items():
        is_requested = project in requested_projects
        is_expected = is_gpu_variant_expected(project, wheel_index)
        if is_requested or is_expected:
            names = [name for finding in findings for name in finding.packages]
            yield replace(findings[0], packages=names, sure=is_requested and is_expected)


def _check_toolkit(context: DiagnosticContext, records: Sequence[CondaRecord]) -> Iterator[Finding]:
    """Check the CUDA toolkit for the packages that use it and have no rules."""
    machine, wheel_index = context.effective_machine, context.wheel_index
    records_by_name = {record.name: record for record in records}
    name = find_toolkit_package(records_by_name, wheel_index=wheel_index)
    jit_package = find_jit_package(records_by_name, wheel_index)
    if not name or not (jit_package or any(iter_unchecked_records(context, records))):
        return
    build = derive_conda_build(records_by_name[name], machine.platform, wheel_index=wheel_index)
    if jit_package:
        compiler = get_solver_rule(jit_package, wheel_index=wheel_index)["jit_compiler"]
        build = replace(build, requires_driver_jit=True, compiler=compiler)
    else:
        build = replace(build, compiler=None)
    for incompatibility in check_compatibility(
        build, machine, wheel_index=wheel_index
    ).incompatibilities:
        subject = jit_package if jit_package and incompatibility.compiler else name
        finding = _create_finding(context, records_by_name[subject], incompatibility)
        yield replace(finding, packages=list(dict.fromkeys([subject, name])))


def iter_unchecked_records(
    context: DiagnosticContext, records: Sequence[CondaRecord]
) -> Iterator[tuple[str, str]]:
    """Yield the name of each of `records` whose GPU code is unknown, and that reason."""
    wheel_index = context.wheel_index
    if not context.backend_selector.uses_cuda:
        return
    for record in records:
        if "/noarch/" in record.url:  # It has no compiled code.
            continue
        build = derive_conda_build(record, context.machine.platform, wheel_index=wheel_index)
        if classify_record(record, build, uses_gpu=True, wheel_index=wheel_index) == "unchecked":
            yield record.name, "the GPUs that its conda build has code for are unknown"
