"""The rows of a family file, and how a `Build` is created from one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, Literal

from packaging.version import Version

from accelpick.models.binary_info import BinaryInfo, parse_compute_capability
from accelpick.models.build import Build, VendorIndex
from accelpick.models.release import parse_specifier
from accelpick.strings import matches_glob, parse_version_tuple
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import Project, WheelIndex

# A row of a family file, or several merged. `tables.family.BuildRow` lists the keys.
type BuildTemplate = dict[str, Any]
type TemplateKind = Literal["builds", "amend"]
type Placeholders = Mapping[str, str | None]

# An amendment appends to these lists of requirements, and replaces the value of any other key.
ADDITIVE_KEYS = ("requires", "expects", "brings")
# The keys that a build passes on to the other projects of a bundle.
_BUNDLE_KEYS = ("variant", "backend", "evidence", "rocm", "gfx", "abi", "selected_by", "expects")
_SELECTOR_KEYS = ("projects", "versions", "on", "rows")


@cache
def matches_any_glob(patterns: str, name: str) -> bool:
    """Return True if `name` matches one of the space-separated `patterns`."""
    return any(matches_glob(name, pattern) for pattern in patterns.split())


@cache_per_instance
def get_project_templates(project: Project, kind: TemplateKind) -> list[BuildTemplate]:
    """Return the rows of `kind` for `project`, each merged with the keys of its table."""
    groups: Sequence[Mapping[str, Any]] = project.family.get(kind, ())
    templates = [{**group, **row} for group in groups for row in group["rows"]]
    return [template for template in templates if project.name in template["projects"]]


@cache_per_instance
def get_platform_templates(
    project: Project, kind: TemplateKind, platform: str
) -> list[BuildTemplate]:
    """Return the rows of `kind` for `project` that apply to `platform`, an OS-ARCH."""
    return [
        template
        for template in get_project_templates(project, kind)
        if matches_any_glob(template.get("on", "*"), platform)
    ]


def get_release_templates(
    project: Project, kind: TemplateKind, version: Version, platform: str
) -> list[BuildTemplate]:
    """Return the rows of `kind` that apply to `version` on `platform`, without their selectors."""
    return [
        {key: value for key, value in template.items() if key not in _SELECTOR_KEYS}
        for template in get_platform_templates(project, kind, platform)
        if parse_specifier(template.get("versions", "")).contains(version, prereleases=True)
    ]


def apply_variant_defaults(
    project: Project, variant: str, template: BuildTemplate
) -> BuildTemplate:
    """Return a copy of `template` that also has the keys of `variant` in the family's table."""
    return {**project.family.get("variants", {}).get(variant, {}), **template}


def expand_matrix(template: BuildTemplate) -> Iterator[dict[str, str]]:
    """Yield the placeholder values of each build that the `matrix` of `template` defines."""
    matrix = template.get("matrix", {})
    for values in product(*(choices.split() for choices in matrix.values())):
        yield dict(zip(matrix, values, strict=True))


def extract_placeholder_values(match: re.Match[str]) -> dict[str, str]:
    """Return the named groups of `match`. Groups cuda_1 and cuda_2 are joined as {cuda}."""
    parts_by_name: dict[str, list[str]] = {}
    for group_name, value in sorted(match.groupdict().items()):
        parts = parts_by_name.setdefault(re.sub(r"_\d$", "", group_name), [])
        if value:
            parts.append(value)
    return {name: ".".join(parts) for name, parts in parts_by_name.items()}


def expand_placeholders(value: Any, placeholders: Placeholders) -> Any:
    """Return `value` with `placeholders` replaced in all its strings. Unknown ones remain."""
    if isinstance(value, str):
        if "{" not in value:
            return value
        return re.sub(
            r"\{(\w+)(?::(\w+))?\}", lambda match: _format_placeholder(match, placeholders), value
        )
    if isinstance(value, list):
        return [expand_placeholders(item, placeholders) for item in value]
    if isinstance(value, dict):
        return {key: expand_placeholders(item, placeholders) for key, item in value.items()}
    return value


def _format_placeholder(match: re.Match[str], placeholders: Placeholders) -> str:
    """Return the replacement for `{name:format}`.

    For 12.8.1, the format major gives 12, minor gives 12.8, short gives 128 and digits gives 1281.
    """
    name, format_name = match.groups()
    if name not in placeholders:
        return match[0]
    parts = (placeholders[name] or "").split(".")
    if format_name == "major":
        parts = parts[:1]
    elif format_name in ("minor", "short"):
        parts = parts[:2]
    separator = "" if format_name in ("digits", "short") else "."
    return separator.join(parts)


def create_build(
    project: Project,
    template: BuildTemplate,
    amendments: Sequence[BuildTemplate],
    placeholders: Placeholders,
    binary_info: BinaryInfo | None = None,
) -> Build:
    """Create a build of `project`. `binary_info` overrides `template` and `amendments`."""
    if binary_info:
        placeholders = {**binary_info.to_json(), **placeholders}
    variant = expand_placeholders(template.get("variant", ""), placeholders)
    index_name = template.get("index", "")
    values = apply_variant_defaults(project, variant, template)
    _apply_amendments(values, amendments, variant, index_name)
    values.pop("matrix", None)
    values.pop("label", None)
    values["unread"] = bool(values.pop("read", False)) and not binary_info
    values = expand_placeholders(values, placeholders)
    if values["unread"]:
        # Only a scan can fill the remaining placeholders, except in `env`, where the GPUs do.
        values = {
            key: value for key, value in values.items() if key == "env" or "{" not in str(value)
        }
    if binary_info:
        values |= _derive_scanned_values(
            values, binary_info, project.wheel_index, as_range=project.role == "runtime"
        )
    if "devices" in values:
        values["devices"] = values["gfx"] = _filter_device_targets(values["devices"], binary_info)
    libraries = values.pop("loads", "")
    if libraries and values.get("cuda"):
        values |= _derive_cuda_library_values(values, libraries, binary_info, project.wheel_index)
    if index_name and index_name not in project.family.get("indexes", {}):
        values["index"] = project.wheel_index.platform_indexes[index_name]
    elif index_name:
        cuda_major = values.get("cuda", "").partition(".")[0]
        index_table = expand_placeholders(
            project.family["indexes"][index_name],
            {**placeholders, "project": project.name, "variant": variant, "major": cuda_major},
        )
        if index_table.get("bundle"):
            shared_values = {key: values[key] for key in _BUNDLE_KEYS if key in values}
            index_table["bundle"] = Build.from_dict(shared_values)
        values["index"] = VendorIndex.from_dict(index_table)
    return Build.from_dict(values)


def _filter_device_targets(targets: str, binary_info: BinaryInfo | None) -> str:
    """Return those of `targets` for which the build's own wheel, if it was read, has code too."""
    if not binary_info:
        return targets
    return " ".join(target for target in targets.split() if target in binary_info.gfx.split())


def _apply_amendments(
    values: BuildTemplate, amendments: Sequence[BuildTemplate], variant: str, index_name: str
) -> None:
    """Update `values` with each of `amendments` that selects `variant` and `index_name`."""
    for amendment in amendments:
        if not matches_any_glob(amendment.get("variant", "*"), variant):
            continue
        if amendment.get("index", index_name) != index_name:
            continue
        for key, value in amendment.items():
            if key in ADDITIVE_KEYS:
                values[key] = [*values.get(key, ()), *value]
            elif key not in ("variant", "index"):
                values[key] = value


def merge_binary_info(
    build: Build, binary_info: BinaryInfo, wheel_index: WheelIndex, *, as_range: bool = False
) -> Build:
    """Return `build` with the targets and versions of `binary_info`.

    With `as_range`, which is for runtime libraries, only the lowest CUDA target is used.
    """
    values = build.to_dict()
    values |= _derive_scanned_values(values, binary_info, wheel_index, as_range=as_range)
    return Build.from_dict(values)


def _derive_scanned_values(
    values: Mapping[str, Any], binary_info: BinaryInfo, wheel_index: WheelIndex, *, as_range: bool
) -> BuildTemplate:
    """Return the updates to the build `values` that follow from `binary_info`."""
    glibc = max(values.get("glibc") or "0", binary_info.glibc or "0", key=parse_version_tuple)
    updates: BuildTemplate = {"evidence": "binary", "glibc": None if glibc == "0" else glibc}
    backend = values.get("backend")
    if backend == "rocm":
        updates["gfx"] = binary_info.gfx
        updates["rocm"] = binary_info.rocm or values.get("rocm")
        updates["unrecorded"] = not binary_info.gfx
    elif backend == "cuda" and as_range:
        # A library can load kernels for newer GPUs that its main list of targets omits.
        if binary_info.sass:
            updates["lowest"] = parse_compute_capability(binary_info.sass.split()[0])
    elif backend == "cuda":
        # The driver that an unknown PTX version requires is unknown too.
        ptx_isa = binary_info.ptx_isa
        is_ptx_usable = not ptx_isa or ptx_isa in wheel_index.cuda["ptx_isa"]
        updates["sass"] = binary_info.sass
        updates["ptx"] = binary_info.ptx if is_ptx_usable else ""
        updates["cuda"] = binary_info.cuda or values.get("cuda")
        if not (updates["cuda"] and (binary_info.sass or is_ptx_usable)):
            updates["unrecorded"] = True
    return updates


def _derive_cuda_library_values(
    values: BuildTemplate, libraries: str, binary_info: BinaryInfo | None, wheel_index: WheelIndex
) -> BuildTemplate:
    """Return the updates to the build `values` that name the wheels of the CUDA `libraries`."""
    library_rules = wheel_index.cuda["libraries"]
    cuda_major = parse_version_tuple(values["cuda"])[0]
    wheel_names = library_rules["wheels"].get(str(cuda_major))
    if not wheel_names:
        return {"unrecorded": True}
    requirements = []
    for library in libraries.split():
        requirement = wheel_names.get(library, wheel_names["*"]).format(library)
        major_pattern = library_rules["own_major"].get(library)
        if major_pattern and binary_info:
            if match := re.search(major_pattern, binary_info.libraries):
                requirement += f"=={match[1]}.*"
        requirements.append(requirement)
    updates: BuildTemplate = {"loads": requirements}
    compiler = values.get("compiler")
    if compiler and not wheel_index.get_project(compiler):
        updates["compiler"] = wheel_names["*"].format(compiler)
    return updates
