"""Summaries of a wheel index: its projects, their builds, and the GPUs that each supports."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from packaging.version import Version

from accelpick.compatibility.check import check_compatibility
from accelpick.index.binary_info_cache import select_representative_wheel
from accelpick.machine.model import Gpu, Machine
from accelpick.machine.tags import get_minimum_system_version, get_tag_platform
from accelpick.models.build import Build
from accelpick.models.release import DistributionFile
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import Project, WheelIndex
from accelpick.wheel_index.scanned_builds import create_scanned_build

_INTRODUCTION = """\
# Which release runs on which GPU

Written by `accelpick index list --format markdown`, from the wheels on PyPI. `yes` is native code,
`PTX` is code that the driver compiles at start-up, and `-` is none. The driver must also be new
enough for the CUDA version. `accelpick index list PROJECT` adds the builds on vendors' indexes.
"""


@dataclass(frozen=True)
class _SupportRow:
    """One CUDA build of a release, with a table cell for each GPU."""

    version: Version
    cuda: str
    cells: Sequence[str]


def summarize_projects(wheel_index: WheelIndex) -> list[dict[str, Any]]:
    """Return the JSON object of each project in `wheel_index`, sorted by name."""
    summaries = []
    for name, project in sorted(wheel_index.projects.items()):
        versions = rules.list_known_versions(project)
        summaries.append(
            {
                "name": name,
                "role": project.role,
                "family": project.family_lead,
                "flavours": list(project.substitutes),
                "releases": len(versions),
                "newest": str(versions[-1]) if versions else None,
                "as_of": project.release_records.date or None,
            }
        )
    return summaries


def summarize_builds(name: str, platform: str, wheel_index: WheelIndex) -> list[dict[str, Any]]:
    """Return the JSON object of each build for `platform` of `name`, or of its substitutes."""
    names = wheel_index.get_substitutes(name) or [name]
    return [
        _serialize_build(project.name, version, build)
        for project in (wheel_index.projects[name] for name in names)
        for version, build in _iter_available_builds(project, platform)
    ]


def _serialize_build(name: str, version: Version, build: Build) -> dict[str, Any]:
    return {
        "name": name,
        "version": str(version),
        "variant": build.variant,
        "backend": build.backend,
        "cuda": build.cuda,
        "rocm": build.rocm,
        "lowest": build.min_capability,
        "highest": build.max_capability,
        "evidence": build.evidence,
        "confirmed": build.confirmed,
        "sass": build.sass.split(),
        "ptx": build.ptx.split(),
        "gfx": build.gfx.split(),
        "index": build.index.url if build.index else None,
        "compiled": bool(build.source_build_file),
        "read": not build.is_unscanned,
    }


def _iter_available_builds(project: Project, platform: str) -> Iterator[tuple[Version, Build]]:
    """Yield builds from the newest release down. One from PyPI must have a scanned wheel there."""
    for version in reversed(rules.list_known_versions(project)):
        files = project.release_records.get(version, ())
        if project.role == "scanned":
            if scanned_build := _create_recorded_build(project, version, files, platform):
                yield version, scanned_build
            continue
        wheel = select_representative_wheel(files, platform)
        for build in rules.get_release_builds(project, version, platform):
            if build.index or build.source_build_file or (wheel and not build.is_unscanned):
                yield version, build


def _create_recorded_build(
    project: Project, version: Version, files: Sequence[DistributionFile], platform: str
) -> Build | None:
    """Return the build of the wheel that a current system takes, if a scan or a rule has one."""
    wheels = [
        file
        for file in files
        if file.tag and get_tag_platform(file.tag) in (platform, "*") and "musl" not in file.tag
    ]
    if not wheels:
        return None
    wheel = max(
        wheels, key=lambda file: parse_version_tuple(get_minimum_system_version(file.tag) or "0")
    )
    scan = project.release_records.get_wheel_scan(version, wheel.tag)
    build = create_scanned_build(
        project.name, version, platform, scan, ["cuda"], wheel_index=project.wheel_index
    )
    return build and replace(build, backend=build.backend or "cpu")


def render_gpu_support_page(names: Collection[str], wheel_index: WheelIndex) -> str:
    """Return docs/gpus.md as Markdown, limited to the projects and families in `names` if any."""
    lines = [_INTRODUCTION.rstrip()]
    for name, project in sorted(wheel_index.projects.items()):
        if names and name not in names and project.family_lead not in names:
            continue
        if project.role not in ("framework", "runtime", "scanned") or project.follows_lead:
            continue
        table_lines: list[str] = []
        for platform in wheel_index.hardware["read_platforms"]:
            if project.role == "scanned" or rules.requires_binary_inspection(project, platform):
                table_lines += _render_support_matrix(project, platform)
        if table_lines:
            lines += [f"\n## {name}", *table_lines]
    return "\n".join(lines) + "\n"


def _render_support_matrix(project: Project, platform: str) -> Iterator[str]:
    """Yield the lines of a table. Adjacent releases that support the same GPUs share a line."""
    arch_by_name = project.wheel_index.hardware["landmarks"]
    gpus = [Gpu("nvidia", name, arch) for name, arch in arch_by_name.items()]
    rows = _list_support_rows(project, platform, gpus)
    if not rows:
        return
    headers = ["release", "CUDA", *(f"{gpu.name}<br>{gpu.arch}" for gpu in gpus)]
    yield f"\n### {platform}\n"
    yield f"| {' | '.join(headers)} |"
    yield "|---" * len(headers) + "|"
    for (cuda, cells), group in groupby(rows, key=lambda row: (row.cuda, row.cells)):
        versions = [row.version for row in group]
        oldest, newest = versions[-1], versions[0]
        version_range = str(oldest) if oldest == newest else f"{oldest} to {newest}"
        yield f"| {' | '.join([version_range, cuda, *cells])} |"


def _list_support_rows(project: Project, platform: str, gpus: Sequence[Gpu]) -> list[_SupportRow]:
    """Return a row for each default CUDA build on PyPI, in descending order of CUDA version."""
    rows = []
    for version, build in _iter_available_builds(project, platform):
        if build.backend != "cuda" or build.index or build.source_build_file or build.is_opt_in:
            continue
        if build.sass or (build.min_capability and build.cuda):
            cells = [
                _format_support_cell(build, gpu, platform, project.wheel_index) for gpu in gpus
            ]
            rows.append(_SupportRow(version, str(build.cuda), cells))
    if project.extended_framework:
        rows.sort(key=lambda row: row.cuda, reverse=True)
    else:
        rows.sort(key=lambda row: row.cuda.partition(".")[0], reverse=True)
    return rows


def _format_support_cell(build: Build, gpu: Gpu, platform: str, wheel_index: WheelIndex) -> str:
    """Return how `build` runs on `gpu`, on a machine that meets its every other requirement."""
    os_name, _, arch = platform.partition("-")
    toolkit = f"{build.cuda_major}.99"
    machine = Machine(
        os_name, arch, "3.12", "glibc 2.99", gpus=(gpu,), cuda_driver="99.0", cuda_toolkit=toolkit
    )
    result = check_compatibility(build, machine, wheel_index=wheel_index)
    if not result.is_compatible:
        return "-"
    return "yes" if result.is_native else "PTX"
