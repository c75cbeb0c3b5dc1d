"""The packages of a conda plan: conda's own, and those of its pip dependencies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from accelpick.models.conda_record import CondaRecord, redact_channel_url
from accelpick.models.release import DistributionFile
from accelpick.planning.plan import Package, PackageAction, Plan

_SHA256_HEX_LENGTH = 64


def _to_plan_package(record: CondaRecord, installed_record: CondaRecord | None) -> Package:
    url = redact_channel_url(record.url)
    file = DistributionFile(
        filename=url.rpartition("/")[2],
        tag="",
        url=url,
        sha256=record.digest if len(record.digest) == _SHA256_HEX_LENGTH else None,
        size=record.size,
    )
    package = Package(
        record.name, record.version, PackageAction.INSTALL, file=file, build=record.build
    )
    if not installed_record:
        return package
    if record.is_same_build(installed_record):
        return replace(package, action=PackageAction.KEEP)
    replaced_build = f"{installed_record.version} {installed_record.build}"
    return replace(package, action=PackageAction.REPLACE, replaces=replaced_build)


def to_plan_packages(
    records: Iterable[CondaRecord],
    installed: Mapping[str, CondaRecord],
    get_compatibility: Callable[[CondaRecord], str | None],
) -> list[Package]:
    """Return `records` ordered by name, each with the action that `installed` calls for."""
    return [
        replace(
            _to_plan_package(record, installed.get(record.name)),
            compatibility=get_compatibility(record),
        )
        for record in sorted(records, key=lambda record: record.name)
    ]


def merge_pip_plan(plan: Plan, pip_plan: Plan | None, provided_names: Iterable[str]) -> Plan:
    """Return `plan` with `pip_plan`, except for the PyPI `provided_names`, which conda installs."""
    if not pip_plan:
        return plan
    conda_names = set(provided_names)
    all_pip_packages = pip_plan.packages or ()
    pip_packages = [package for package in all_pip_packages if package.name not in conda_names]
    if len(pip_packages) < len(all_pip_packages):
        # pip would check conda's packages by PyPI's names, so it must not resolve dependencies.
        lines = [line for line in pip_plan.lines if line.name and line.name not in conda_names]
        pip_plan = replace(pip_plan, lines=lines, no_deps=True)
    return replace(
        plan,
        picks=[*plan.picks, *(pick for pick in pip_plan.picks if pick.name not in conda_names)],
        env={**plan.env, **pip_plan.env},
        rejected=[*plan.rejected, *pip_plan.rejected],
        notes=list(dict.fromkeys([*plan.notes, *pip_plan.notes])),
        packages=[*(plan.packages or ()), *pip_packages],
        remove=[*plan.remove, *pip_plan.remove],
        pip=pip_plan,
    )
