"""Checks that the rules of a well-formed wheel index agree with its generated records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.index.binary_info_cache import select_representative_wheel
from accelpick.models.build import Build
from accelpick.models.release import parse_requirement, parse_specifier
from accelpick.wheel_index import rules
from accelpick.wheel_index.model import Project, WheelIndex

# These are checked in addition to the platforms whose wheels `index build` scans.
_UNSCANNED_PLATFORMS = ("linux-ppc64le", "macos-aarch64")


def iter_consistency_errors(wheel_index: WheelIndex) -> Iterator[str]:
    """Yield a message for each contradiction in `wheel_index`."""
    family_counts = Counter(
        name for family in wheel_index.families.values() for name in family["projects"]
    )
    for name, family_count in family_counts.items():
        if family_count > 1:
            yield f"{name} is in several families"
    for project in wheel_index.projects.values():
        if project.role != "name":
            yield from _iter_project_errors(project)


def _iter_project_errors(project: Project) -> Iterator[str]:
    name = project.name
    versions = set(rules.iter_known_versions(project))
    if not (versions or project.release_records.date):
        yield (
            f"{name} has no release in the wheel index: `accelpick index build {name}` records them"
        )
    if project.role in ("tracked", "scanned"):
        return
    platforms = [*project.wheel_index.hardware["read_platforms"], *_UNSCANNED_PLATFORMS]
    for version in versions:
        messages = dict.fromkeys(
            message
            for platform in platforms
            for message in _iter_release_errors(project, version, platform)
        )
        yield from (f"{name} {version}: {message}" for message in messages)


def _iter_release_errors(project: Project, version: Version, platform: str) -> Iterator[str]:
    if _is_scan_missing(project, version, platform):
        yield f"its wheel for {platform} has not been read"
    metadata = project.release_records.get_metadata(version, platform)
    dependency_cuda_majors = {
        project.wheel_index.infer_cuda_major(canonicalize_name(requirement.name))
        for requirement in map(parse_requirement, metadata.requires)
        if not requirement.marker
    }
    for build in rules.get_release_builds(project, version, platform):
        messages = [
            *_iter_requirement_errors(build, project.wheel_index),
            *_iter_target_errors(project, build),
        ]
        is_described_by_metadata = not (
            build.index or build.source_build_file or build.extras or build.is_unscanned
        )
        other_cuda_majors = dependency_cuda_majors - {None, build.cuda_major}
        if is_described_by_metadata and build.cuda and other_cuda_majors:
            messages.append("depends on wheels for another CUDA major")
        yield from (f"its {build.variant} build {message}" for message in messages)


def _is_scan_missing(project: Project, version: Version, platform: str) -> bool:
    """Return True if `index build` should have recorded a scan of `version` for `platform`."""
    if project.binary_parts or platform not in project.wheel_index.hardware["read_platforms"]:
        return False
    records = project.release_records
    return (
        select_representative_wheel(records.get(version, ()), platform) is not None
        and rules.requires_binary_inspection(project, platform)
        and not records.get_binary_infos(version, platform)
    )


def _iter_requirement_errors(build: Build, wheel_index: WheelIndex) -> Iterator[str]:
    """Yield a message for each requirement of `build` that the records cannot satisfy."""
    lines = [*build.requires, *build.expected_requirements, *build.cuda_library_requirements]
    if build.compiler:
        lines.append(build.compiler)
    for line in lines:
        if "{" in line:
            yield f"has a blank that nothing fills, in {line}"
            continue
        requirement = parse_requirement(line)
        dependency = wheel_index.projects.get(canonicalize_name(requirement.name))
        if build.index and build.index.serves_sdk_project(requirement.name):
            continue
        if not dependency:
            yield f"needs {requirement.name}, which is not in the wheel index"
        elif dependency.role != "name" and build.confirmed and not build.is_unscanned:
            # The records have releases, so a local version is left to the vendor's listing.
            specifier = parse_specifier(str(requirement.specifier).partition("+")[0])
            if not any(specifier.filter(rules.iter_known_versions(dependency))):
                yield f"needs {line}, which no release in the wheel index satisfies"


def _iter_target_errors(project: Project, build: Build) -> Iterator[str]:
    """Yield a message if a framework's `build` lacks its GPU targets or its CUDA version."""
    if (
        project.role != "framework"
        or build.has_unknown_targets
        or build.is_unscanned
        or build.source_build_file
    ):
        return
    if build.backend == "cuda":
        has_targets = build.sass or build.ptx
        if not (has_targets or build.is_shared_wheel or project.follows_lead):
            yield "has no targets"
        if has_targets and not build.cuda:
            yield "has no CUDA version"
    elif build.backend == "rocm" and not build.gfx:
        yield "has no targets"
