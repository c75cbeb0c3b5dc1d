"""The builds of each release, from the rows of its family file and the scans of its wheels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from accelpick.models.binary_info import BinaryInfo
from accelpick.models.build import Build
from accelpick.models.platform_index import PlatformIndex
from accelpick.models.release import parse_requirement, strip_local_version
from accelpick.models.versions import parse_version
from accelpick.strings import matches_glob
from accelpick.wheel_index.build_templates import (
    ADDITIVE_KEYS,
    BuildTemplate,
    apply_variant_defaults,
    create_build,
    expand_matrix,
    expand_placeholders,
    extract_placeholder_values,
    get_platform_templates,
    get_project_templates,
    get_release_templates,
    merge_binary_info,
)
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import Project, WheelIndex
from accelpick.wheel_index.records import REFERENCE_PLATFORM

type BinaryInfos = tuple[BinaryInfo, ...]


@cache_per_instance
def get_release_builds(
    project: Project, version: Version, platform: str, binary_infos: BinaryInfos | None = None
) -> tuple[Build, ...]:
    """Return the builds of the public `version` for `platform`, in the order of the family file.

    `binary_infos` is the scan of its wheel, and defaults to the recorded one. A build that needs
    a scan and has none is marked as unscanned.
    """
    if project.role == "framework" and is_older_than_rules(project, version):
        return ()
    if binary_infos is None:
        binary_infos = _get_recorded_binary_infos(project, version, platform)
    templates, amendments = get_templates_and_amendments(project, version, platform)
    versions = {"version": str(version)}
    if project.follows_lead:
        versions["lead"] = str(get_family_lead_version(project, version))
    return tuple(
        create_build(project, template, amendments, versions | placeholders, binary_info)
        for template in templates
        if "label" not in template
        for placeholders in expand_matrix(template)
        for binary_info in _select_binary_infos(project, template, binary_infos)
    )


def _get_recorded_binary_infos(project: Project, version: Version, platform: str) -> BinaryInfos:
    """Return the recorded scan from which the builds of `version` are created."""
    binary_infos = project.release_records.get_binary_infos(version, platform)
    if project.follows_lead and binary_infos and binary_infos[0].backend == "cpu":
        # A follower without GPU code runs with any build of the lead, so it takes the lead's.
        lead_records = project.wheel_index.get_release_records(project.family_lead or "")
        lead_version = get_family_lead_version(project, version)
        return lead_records.get_binary_infos(lead_version, platform) or binary_infos
    return binary_infos


def infer_builds_from_local_version(
    project: Project, version: Version, platform: str
) -> list[Build]:
    """Return the unscanned builds that the unrecorded local version of `version` can denote."""
    if not version.local:
        return []
    public_version = strip_local_version(version)
    templates, amendments = get_templates_and_amendments(project, public_version, platform)
    overrides = {"variant": version.local, "read": True}
    return [
        create_build(project, template | overrides, amendments, extract_placeholder_values(match))
        for template in templates
        if "label" in template and (match := re.fullmatch(template["label"], version.local))
    ]


def get_templates_and_amendments(
    project: Project, version: Version, platform: str
) -> tuple[list[BuildTemplate], list[BuildTemplate]]:
    """Return the rows that create the builds of `version`, and the rows that amend them."""
    source = _get_template_project(project)
    source_version = get_family_lead_version(project, version) if project.follows_lead else version
    if get_platform_templates(source, "builds", platform) or project.role == "framework":
        templates = get_release_templates(source, "builds", source_version, platform)
    else:
        templates = [_create_default_template(project)]
    amendments = get_release_templates(source, "amend", source_version, platform)
    if source is not project:
        # A follower inherits the amendments of the lead, but not the requirements in them.
        amendments = [
            {key: value for key, value in amendment.items() if key not in ADDITIVE_KEYS}
            for amendment in amendments
        ]
        amendments += get_release_templates(project, "amend", version, platform)
        templates = _merge_follower_templates(project, version, platform, templates)
    return templates, amendments


def _merge_follower_templates(
    follower: Project, version: Version, platform: str, lead_templates: list[BuildTemplate]
) -> list[BuildTemplate]:
    """Return the rows of `follower`, and the lead's for the indexes for which it has none."""
    templates = get_release_templates(follower, "builds", version, platform)
    if str(version) in follower.vendor_only_releases:
        return templates
    own_indexes = {row.get("index") for row in get_project_templates(follower, "builds")}
    return [row for row in lead_templates if row.get("index") not in own_indexes] + templates


def _create_default_template(project: Project) -> BuildTemplate:
    """Return the row for a project that has none and is no framework, such as a CUDA library."""
    template = {"backend": "cuda", "evidence": "source", "read": project.has_scanned_capability}
    if cuda_major := project.wheel_index.infer_cuda_major(project.name):
        template["cuda"] = str(cuda_major)
    return template


def _select_binary_infos(
    project: Project, template: BuildTemplate, binary_infos: BinaryInfos
) -> Sequence[BinaryInfo | None]:
    """Return one item for each build that `template` creates, or None for one without a scan.

    A row with `read` creates a build for each scan result of its backend, so it may create none.
    """
    selector = template.get("read")
    if not selector or _uses_vendor_index(project, template):
        return [None]
    selected = [
        info for info in binary_infos if selector is True or matches_glob(info.label, selector)
    ]
    if not selected and (not binary_infos or project.binary_parts):
        return [None]
    if project.role == "runtime":
        return selected
    # A follower may have no kernels of its own.
    return [
        info
        for info in selected
        if info.backend == template["backend"]
        and (info.backend != "cuda" or info.sass or info.ptx or project.follows_lead)
    ]


def _uses_vendor_index(project: Project, template: BuildTemplate) -> bool:
    """Return True if `template` names a vendor index that serves `project` itself."""
    if "index" not in template:
        return False
    if platform_index := project.wheel_index.platform_indexes.get(template["index"]):
        return project.name in platform_index.projects
    index = project.family.get("indexes", {}).get(template["index"])
    return index is not None and project.name in index["projects"]


def apply_binary_info(
    build: Build,
    binary_infos: Sequence[BinaryInfo],
    wheel_index: WheelIndex,
) -> Build:
    """Return `build` completed with `binary_infos`, the scan of one of its wheels."""
    for binary_info in binary_infos:
        if binary_info.backend == build.backend:
            return merge_binary_info(replace(build, is_unscanned=False), binary_info, wheel_index)
    return replace(build, is_unscanned=False, has_unknown_targets=True)


def get_family_lead_version(follower: Project, version: Version) -> Version:
    """Return the release of the family's lead whose builds `version` of `follower` shares."""
    if lead_version := follower.family["built_with"].get(f"{follower.name} {version}"):
        return Version(lead_version)
    metadata = follower.release_records.get_metadata(version, REFERENCE_PLATFORM)
    for requirement in map(parse_requirement, metadata.requires):
        if requirement.name == follower.family_lead:
            for specifier in requirement.specifier:
                if specifier.operator == "==":
                    return Version(specifier.version)
    return max(follower.wheel_index.get_release_records(follower.family_lead or ""))


def is_older_than_rules(project: Project, version: Version) -> bool:
    """Return True if `version` precedes the first release that the rules of `project` cover."""
    return version < parse_version(project.minimum_version)


@cache_per_instance
def get_supported_backends(project: Project, platform: str | None = None) -> frozenset[str]:
    """Return the backends for which some release has a build on `platform`, or on any."""
    source = _get_template_project(project)
    if platform:
        templates = get_platform_templates(source, "builds", platform)
    else:
        templates = get_project_templates(source, "builds")
    return frozenset(
        apply_variant_defaults(source, template.get("variant", ""), template)["backend"]
        for template in templates
    )


def requires_binary_inspection(project: Project, platform: str) -> bool:
    """Return True if only a scan shows where the project's wheels on the default index run."""
    templates = get_platform_templates(_get_template_project(project), "builds", platform)
    return project.has_scanned_capability or any(
        template.get("read")
        and "label" not in template
        and not _uses_vendor_index(project, template)
        for template in templates
    )


def iter_known_versions(project: Project) -> Iterator[Version]:
    """Yield the versions of `project` in the wheel index, including those only a vendor has."""
    yield from project.release_records
    if project.versions_from:
        yield from project.wheel_index.get_release_records(project.versions_from)
    yield from map(Version, project.vendor_only_releases)


@cache_per_instance
def list_known_versions(project: Project) -> Sequence[Version]:
    """Return the distinct versions of `iter_known_versions`, in ascending order."""
    return tuple(sorted(set(iter_known_versions(project))))


@cache_per_instance
def get_build_extras(project: Project) -> dict[str, str]:
    """Return the pattern of each extra that selects a build, with the backend of that build."""
    return {
        extra: template["backend"]
        for template in get_project_templates(project, "builds")
        for extra in (*template.get("extras", ()), *template.get("selected_by", ()))
        if extra
    }


@cache_per_instance
def list_selector_extras(project: Project) -> list[str]:
    """Return the patterns of the extras that only select a build, and are not installed."""
    templates = get_project_templates(project, "builds")
    return [extra for template in templates for extra in template.get("selected_by", ())]


def filter_builds_by_local_version(builds: Sequence[Build], version: Version) -> list[Build]:
    """Return the `builds` with the local version of `version`, or else the default index's."""
    if version.local:
        # A plain version on a platform index says nothing about a wheel with that label.
        return [
            build
            for build in builds
            if build.local_version == version.local
            and (build.has_local_version or not isinstance(build.index, PlatformIndex))
        ]
    return [
        build for build in builds if build.extras or not (build.index or build.source_build_file)
    ]


def filter_declared_extras(build: Build, declared: Sequence[str]) -> Build:
    """Return `build` with its patterns of extras replaced by the `declared` extras they match."""
    names = ["", *declared]
    extras = [name for pattern in build.extras for name in names if matches_glob(name, pattern)]
    return replace(build, extras=extras)


@cache_per_instance
def is_known_local_version(project: Project, local_version: str | None, platform: str) -> bool:
    """Return True if the project's official files on `platform` can have `local_version`."""
    source = _get_template_project(project)
    templates = get_project_templates(source, "builds")
    if local_version is None:
        # Where only a platform index has builds, a file on another index is a third party's.
        return not templates or any(
            "label" not in template
            and template.get("index") not in project.wheel_index.platform_indexes
            for template in get_platform_templates(source, "builds", platform)
        )
    return any(
        expand_placeholders(template.get("variant", ""), placeholders).lower() == local_version
        for template in templates
        for placeholders in expand_matrix(template)
    )


def _get_template_project(project: Project) -> Project:
    """Return the project whose rows describe the builds of `project`."""
    if project.follows_lead and project.family_lead:
        return project.wheel_index.projects[project.family_lead]
    return project
