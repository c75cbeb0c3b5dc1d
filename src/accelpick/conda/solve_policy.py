"""Applying the settings of conda and mamba to the input and the solution of the solver."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from rattler import Version

from accelpick.conda import policy
from accelpick.conda.condarc import Condarc
from accelpick.conda.repodata import Repodata
from accelpick.errors import InputError
from accelpick.models.conda_record import CondaRecord
from accelpick.models.conda_spec import parse_spec_name
from accelpick.strings import parse_version_tuple

# A lower version of one of these only selects builds that also run on older systems.
_SYSTEM_PACKAGES = ("__glibc", "__linux", "__osx", "__win")
_OVERRIDE_PREFIX = "CONDA_OVERRIDE_"


def _iter_overrides(condarc: Condarc) -> Iterator[tuple[str, str, str]]:
    """Yield the name, value and setting of each overridden virtual package, variables last."""
    for name, value in condarc.override_virtual_packages.items():
        setting = f"conda's setting {condarc.settings['override_virtual_packages']}"
        yield f"__{name.removeprefix('__')}", value.strip(), setting
    for variable, value in os.environ.items():
        if variable.startswith(_OVERRIDE_PREFIX):
            name = variable.removeprefix(_OVERRIDE_PREFIX).lower()
            yield f"__{name}", value.strip(), f"the variable {variable}"


def _is_virtual_package_used(name: str, repodata: Repodata) -> bool:
    return any(
        parse_spec_name(spec) == name
        for channel_records in repodata.records_by_channel.values()
        for records in channel_records.values()
        for record in records
        for spec in (*record.depends, *record.constrains)
    )


def apply_virtual_package_overrides(
    packages: Mapping[str, str], condarc: Condarc, repodata: Repodata
) -> dict[str, str]:
    """Return the machine's virtual `packages` with the overrides that lower a system's version.

    Any other override contradicts the machine, and is refused if a record depends on it.
    """
    result = dict(packages)
    overrides = {name: (value, setting) for name, value, setting in _iter_overrides(condarc)}
    for name, (value, setting) in overrides.items():
        actual = packages.get(name, "")
        if value == actual:
            continue
        is_version = all(part.isdecimal() for part in value.split("."))
        if name in _SYSTEM_PACKAGES and actual and is_version:
            if parse_version_tuple(value) <= parse_version_tuple(actual):
                result[name] = value
                continue
        if _is_virtual_package_used(name, repodata):
            raise InputError(
                f"{setting} sets {name} to {value or 'nothing'}, "
                f"and this plan is for {actual or 'a machine without it'}",
                "remove that, and describe another machine with --gpu and --driver, or --machine",
            )
    return result


def require_solution_allowed(
    condarc: Condarc,
    records: Sequence[CondaRecord],
    new_records: Sequence[CondaRecord],
    installed: Mapping[str, CondaRecord],
) -> None:
    """Raise an `InputError` if a setting forbids the change from `installed` to `records`."""
    policy.require_packages_allowed(condarc, new_records)
    removed_names = sorted(installed.keys() - {record.name for record in records})
    downgraded_names = [
        record.name
        for record in new_records
        if record.name in installed
        and Version(record.version) < Version(installed[record.name].version)
    ]
    policy.require_changes_allowed(
        condarc,
        {
            "allow_downgrade": [f"downgrade {name}" for name in downgraded_names],
            "allow_uninstall": [f"remove {name}" for name in removed_names],
            "use_only_tar_bz2": [
                f"install {record.name} from a .conda file"
                for record in new_records
                if record.url.endswith(".conda")
            ],
        },
    )
