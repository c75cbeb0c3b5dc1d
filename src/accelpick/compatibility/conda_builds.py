"""Describing a conda package as a Build, which `check_compatibility` can check."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any

from packaging.version import InvalidVersion, Version

from accelpick.accelerators.cuda.versions import extract_toolkit_version
from accelpick.models.build import Build
from accelpick.models.conda_record import CondaRecord
from accelpick.models.release import parse_specifier
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.build_templates import matches_any_glob
from accelpick.wheel_index.conda_rules import (
    find_toolkit_package,
    get_conda_family_lead,
    get_conda_role,
    get_conda_rule,
    get_solver_rule,
)
from accelpick.wheel_index.model import WheelIndex

_ROW_SELECTOR_KEYS = ("versions", "cudas", "on", "depends")


def _get_minimum_version(specs: Iterable[str], *names: str) -> str | None:
    """Return the highest lower bound that `specs` set on any of the packages `names`."""
    pattern = re.compile(rf"(?:{'|'.join(names)})[ =>]+(\d+(?:\.\d+)?)")
    lower_bounds = (match[1] for spec in specs if (match := pattern.match(spec)))
    return max(lower_bounds, key=parse_version_tuple, default=None)


def get_cuda_version(record: CondaRecord, *, wheel_index: WheelIndex) -> str | None:
    """Return the CUDA version that compiled `record`, or the major if it states no more."""
    if find_toolkit_package([record.name], wheel_index=wheel_index):
        return ".".join(re.findall(r"\d+", record.version)[:2])
    if toolkit_version := extract_toolkit_version(record.build, wheel_index=wheel_index):
        return toolkit_version
    if record.is_cpu_variant:
        return None
    specs = (*record.depends, *record.constrains)
    return _get_minimum_version(specs, *wheel_index.conda["toolkits"])


def is_cuda_build(record: CondaRecord, *, wheel_index: WheelIndex) -> bool:
    return bool(
        get_cuda_version(record, wheel_index=wheel_index)
        or re.search("cuda|gpu", record.build)
        or "__cuda" in record.dependency_names
    )


def has_cuda_code(record: CondaRecord, *, wheel_index: WheelIndex) -> bool:
    """Return True if `record` was compiled with CUDA, and does not merely constrain its version."""
    if record.is_cpu_variant:
        return False
    if find_toolkit_package(record.dependency_names, wheel_index=wheel_index):
        return True
    return is_cuda_variant(record.build)


def is_cuda_variant(build_string: str) -> bool:
    """Return True if `build_string` names CUDA, as in "cuda129_py312h44eeaef_100"."""
    return bool(re.search(r"(?<![a-z])(?<!no_)cuda", build_string))


def get_host_requirements(record: CondaRecord) -> Build:
    """Return what `record` requires of the OS and the CPU, through virtual packages."""
    archspec_specs = " ".join(spec for spec in record.depends if spec.startswith("__archspec "))
    cpu_level = re.search(r"x86_64_v\d|power\d+", archspec_specs)
    return Build(
        glibc=_get_minimum_version(record.depends, "__glibc"),
        macos=_get_minimum_version(record.depends, "__osx"),
        cpu=cpu_level[0] if cpu_level else None,
    )


def _matches_specifier(specifier: str, version: str | None) -> bool:
    """Return True if `specifier` is empty, or `version` is valid and satisfies it."""
    if not specifier:
        return True
    try:
        return parse_specifier(specifier).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False


def _iter_matching_rows(
    record: CondaRecord,
    cuda_version: str | None,
    platform: str,
    rule_key: str = "rows",
    *,
    wheel_index: WheelIndex,
) -> Iterator[Mapping[str, Any]]:
    """Yield each row under `rule_key` that selects `record`, without its selector keys."""
    for row in get_solver_rule(record.name, wheel_index=wheel_index).get(rule_key, ()):
        if (
            _matches_specifier(row.get("versions", ""), record.version)
            and _matches_specifier(row.get("cudas", ""), cuda_version)
            and matches_any_glob(row.get("on", "*"), platform)
            and any(fnmatchcase(spec, row.get("depends", "*")) for spec in ("", *record.depends))
        ):
            yield {key: value for key, value in row.items() if key not in _ROW_SELECTOR_KEYS}


def _get_maximum_compute_capability(
    cuda_version: str | None, wheel_index: WheelIndex
) -> int | None:
    """Return the end of the last GPU generation for which `cuda_version` can compile."""
    if not cuda_version or "." not in cuda_version:
        return None
    supported_capabilities = [
        int(capability)
        for capability, first_version in wheel_index.cuda["first_toolkit"].items()
        if parse_version_tuple(first_version) <= parse_version_tuple(cuda_version)
    ]
    return max(supported_capabilities, default=70) // 10 * 10 + 9


def _apply_row(build: Build, row: Mapping[str, Any]) -> Build:
    """Return `build` with the values of `row`, which has the keys of the wheel index."""
    return Build.from_dict({**build.to_dict(), **row})


def _derive_runtime_build(record: CondaRecord, platform: str, wheel_index: WheelIndex) -> Build:
    """Return the Build of a CUDA library, with the fields of all the rows that match it."""
    cuda_version = get_cuda_version(record, wheel_index=wheel_index)
    build_fields: dict[str, Any] = {"backend": "cuda", "cuda": cuda_version, "evidence": "source"}
    for row in _iter_matching_rows(record, cuda_version, platform, wheel_index=wheel_index):
        build_fields |= row
    if get_conda_rule(record.name, wheel_index=wheel_index).get("compiles"):
        build_fields |= {"compiler": record.name, "ptxas": cuda_version}
    return _apply_row(get_host_requirements(record), build_fields)


def _derive_cpu_build(record: CondaRecord, platform: str, wheel_index: WheelIndex) -> Build:
    """Return the Build of a framework without CUDA, which may have a built-in backend."""
    build = get_host_requirements(record)
    backend = (
        get_conda_rule(record.name, wheel_index=wheel_index)
        .get("built_in", {})
        .get(platform, "cpu")
    )
    rows = _iter_matching_rows(record, None, platform, wheel_index=wheel_index)
    cpu_level = next((row["cpu"] for row in rows if "cpu" in row), build.cpu)
    return replace(build, backend=backend, variant=backend, evidence="source", cpu=cpu_level)


def _is_conda_forge_build(record: CondaRecord, wheel_index: WheelIndex) -> bool:
    """Return False if `record` is from a channel with builds that the rules do not describe."""
    channels = wheel_index.conda["channels"]
    if any(fnmatchcase(record.url, pattern) for pattern in channels["others"]):
        return False
    return not matches_any_glob(channels["other_builds"], record.build)


def _derive_cuda_build(record: CondaRecord, platform: str, wheel_index: WheelIndex) -> Build:
    """Return the Build of a framework with CUDA, with the targets of the last matching row."""
    cuda_version = get_cuda_version(record, wheel_index=wheel_index)
    variant = "cuda" + (cuda_version or "").replace(".", "")
    build = replace(
        get_host_requirements(record), backend="cuda", variant=variant, cuda=cuda_version
    )
    rows = []
    if cuda_version and _is_conda_forge_build(record, wheel_index):
        rows = list(_iter_matching_rows(record, cuda_version, platform, wheel_index=wheel_index))
    if not rows:
        max_capability = _get_maximum_compute_capability(cuda_version, wheel_index)
        return replace(build, confirmed=False, max_capability=max_capability)
    rule = get_conda_rule(record.name, wheel_index=wheel_index)
    if "through" in rule and not _matches_specifier(f"<={rule['through']}", record.version):
        return _apply_row(build, {**rows[-1], "evidence": "inferred"})
    return _apply_row(build, {"evidence": "source", **rows[-1]})


def derive_conda_build(record: CondaRecord, platform: str, *, wheel_index: WheelIndex) -> Build:
    """Return the Build of `record` on `platform`. It is unconfirmed if no row has its targets."""
    role = get_conda_role(record.name, wheel_index=wheel_index)
    if role == "runtime":
        return _derive_runtime_build(record, platform, wheel_index)
    if role not in ("framework", "part"):
        rows = _iter_matching_rows(record, None, platform, wheel_index=wheel_index)
        return reduce(_apply_row, rows, get_host_requirements(record))
    if is_cuda_build(record, wheel_index=wheel_index):
        return _derive_cuda_build(record, platform, wheel_index)
    return _derive_cpu_build(record, platform, wheel_index)


def list_extra_upper_bounds(
    record: CondaRecord, platform: str, *, wheel_index: WheelIndex
) -> list[str]:
    """Return the match specs that the rules add because `record` omits them."""
    rows = _iter_matching_rows(
        record,
        get_cuda_version(record, wheel_index=wheel_index),
        platform,
        "caps",
        wheel_index=wheel_index,
    )
    return [spec for row in rows for spec in row.get("requires", ())]


def list_version_boundaries(name: str, *, wheel_index: WheelIndex) -> list[str]:
    """Return the versions, oldest first, at which the requirements of the library `name` change."""
    boundaries = {
        match[1]
        for row in get_conda_rule(name, wheel_index=wheel_index).get("rows", ())
        if (match := re.match(r">=([\d.]+)", row.get("versions", "")))
    }
    return sorted(boundaries, key=parse_version_tuple)


def get_builds_by_family(
    records: Iterable[CondaRecord], platform: str, *, wheel_index: WheelIndex
) -> dict[str, Build]:
    """Return the Build of each framework family among `records`, by its lead.

    The members of a family are built alike, so the first by name represents all.
    """
    return {
        lead: derive_conda_build(record, platform, wheel_index=wheel_index)
        for record in sorted(records, key=lambda record: record.name, reverse=True)
        if get_conda_role(record.name, wheel_index=wheel_index) == "framework"
        and (lead := get_conda_family_lead(record.name, wheel_index=wheel_index))
    }
