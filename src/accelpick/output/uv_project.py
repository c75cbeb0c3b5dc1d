"""A plan as the pyproject.toml tables that make `uv run` use its builds."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

lazy import tomli_w

from accelpick.config.build_settings import merge_config_settings
from accelpick.config.options import Sources
from accelpick.config.requirements import parse_config_settings
from accelpick.errors import InputError
from accelpick.machine.tags import format_platform_marker
from accelpick.planning.plan import Plan, RequirementLineIndex
from accelpick.redaction import find_placeholders, find_setting_placeholders
from accelpick.wheel_index.model import WheelIndex

type TomlTable = dict[str, Any]


def render_uv_tables(
    plan: Plan,
    *,
    redact_url: Callable[[str], str],
    wheel_index: WheelIndex,
) -> str:
    """Return the `project` and `tool.uv` tables, with `redact_url` applied to the user's indexes.

    uv resolves a project for every platform, so each pin has the marker of the plan's platform.
    The user's requirements are listed without a marker, for the other platforms.
    """
    marker = format_platform_marker(plan.machine)
    document: TomlTable = {
        "project": {
            "requires-python": f"=={plan.machine.python_minor}.*",
            "dependencies": _list_dependencies(plan, marker),
        }
    }
    if uv_table := _build_uv_table(
        plan, marker, list_user_indexes(plan.sources, redact_url, wheel_index)
    ):
        document["tool"] = {"uv": uv_table}
    text = tomli_w.dumps(document)
    require_no_placeholders(text)
    require_no_secret_settings(plan)
    return text


def require_no_placeholders(text: str) -> None:
    """Raise InputError if `text` refers to a variable in place of a secret."""
    if placeholders := find_placeholders(text):
        raise InputError(
            f"uv does not expand {placeholders[0][0]} in a pyproject.toml, and its value is secret",
            "give that index to uv in UV_INDEX, or leave out --format uv",
        )


def require_no_secret_settings(plan: Plan) -> None:
    settings = " ".join(setting for line in plan.lines for setting in line.config_settings)
    if placeholders := find_setting_placeholders(settings):
        raise InputError(
            f"uv does not expand {placeholders[0][0]} in a pyproject.toml, and its value is secret",
            "leave out --format uv, or that value of --config-settings",
        )


def _list_dependencies(plan: Plan, marker: str) -> list[str]:
    requirements = []
    for line in plan.lines:
        if not (line.editable_directory or line.is_constraint or line.is_direct_url):
            requirements.append(line.version_pin or line.pin)
        if line.index:  # uv applies a source only to a direct dependency.
            requirements += line.index.dependency_names
    requirements += plan.build_tools
    marked_requirements = [f"{requirement} ; {marker}" for requirement in requirements]
    return list(dict.fromkeys([*plan.requested, *marked_requirements]))


def build_package_settings(plan: Plan) -> TomlTable:
    """Return the settings of `tool.uv` that say how the packages of `plan` are built."""
    return {
        "dependency-metadata": [
            {"name": name, "requires-dist": []} for name in plan.without_dependencies
        ],
        "no-binary-package": sorted({*plan.rebuilt, *plan.no_binary}),
        "no-build-isolation-package": sorted(plan.extensions),
        "extra-build-variables": {name: dict(plan.build_env) for name in sorted(plan.rebuilt)},
        "config-settings-package": {
            line.name: merge_config_settings(
                *({key: value} for key, value in parse_config_settings(line.config_settings))
            )
            for line in plan.lines
            if line.config_settings
        },
    }


def _build_uv_table(plan: Plan, marker: str, user_indexes: list[TomlTable]) -> TomlTable:
    """Return the `tool.uv` table, without the settings that are empty."""
    vendor_indexes = _get_vendor_indexes(plan)
    has_extra_indexes = any("default" not in index for index in user_indexes)
    table = {
        "constraint-dependencies": [
            f"{line.text} ; {marker}" for line in plan.lines if line.is_constraint
        ],
        "exclude-dependencies": sorted(plan.stood_in_for),
        **build_package_settings(plan),
        "sources": _build_sources_table(plan, marker, vendor_indexes),
        "no-index": plan.sources.no_index,
        # The plan was resolved over all indexes at once, as pip resolves.
        "index-strategy": "unsafe-best-match" if has_extra_indexes else None,
        "index": [*vendor_indexes.values(), *user_indexes],
    }
    return {key: value for key, value in table.items() if value}


def _get_vendor_indexes(plan: Plan) -> dict[str, TomlTable]:
    """Return an explicit index for each vendor URL, named after the first package that uses it."""
    indexes: dict[str, TomlTable] = {}
    for line in plan.lines:
        if line.index and line.index.url not in indexes:
            indexes[line.index.url] = create_vendor_index_table(line.name, line.index)
    return indexes


def create_vendor_index_table(package_name: str, index: RequirementLineIndex) -> TomlTable:
    name = re.sub(r"[^a-z0-9]+", "-", f"{package_name}-{index.variant}".lower()).strip("-")
    table: TomlTable = {"name": name, "url": index.url, "explicit": True}
    if index.is_flat:
        table["format"] = "flat"
    return table


def _build_sources_table(
    plan: Plan, marker: str, vendor_indexes: dict[str, TomlTable]
) -> TomlTable:
    sources: TomlTable = {}
    for line in plan.lines:
        if line.editable_directory:
            sources[line.name] = {"path": line.editable_directory, "editable": True}
        if line.index:
            index_name = vendor_indexes[line.index.url]["name"]
            for name in (line.name, *line.index.dependency_names):
                sources[name] = [{"index": index_name, "marker": marker}]
    return sources


def list_user_indexes(
    sources: Sources, redact_url: Callable[[str], str], wheel_index: WheelIndex
) -> list[TomlTable]:
    """Return the indexes of `sources`, except vendors' ones, which could shadow other packages."""
    indexes: list[TomlTable] = [{"url": url} for url in sources.extra_index_urls]
    indexes += [{"url": url, "format": "flat"} for url in sources.find_links]
    indexes.append({"url": sources.index_url, "default": True})
    return [
        index | {"url": redact_url(index["url"])}
        for index in indexes
        if index["url"] and not wheel_index.is_vendor_url(index["url"])
    ]
