"""Adding the settings of [tool.uv] that cannot have a marker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from accelpick.config.options import get_index_key
from accelpick.config.written_entries import KeyPath
from accelpick.errors import InputError, Refusal
from accelpick.lockfile.url_sanitizer import format_location
from accelpick.output.uv_project import build_package_settings, list_user_indexes
from accelpick.planning.plan import Plan
from accelpick.redaction import redact_for_command
from accelpick.urls import convert_to_url, is_relative_location
from accelpick.uv_project.document import INDEX_KEYS, ProjectDocument
from accelpick.uv_project.sources import list_index_tables
from accelpick.wheel_index.model import WheelIndex

UV_KEYS = ("tool", "uv")


def add_package_settings(document: ProjectDocument, plan: Plan) -> None:
    """Add the settings under which the packages of `plan` are built."""
    settings = {key: value for key, value in build_package_settings(plan).items() if value}
    if settings and document.path.with_name("uv.toml").is_file():
        message = f"uv would ignore {', '.join(settings)} in {document.path}, because of uv.toml"
        raise InputError(message, "move the settings of uv.toml to [tool.uv]")
    _merge_table(document, UV_KEYS, settings)


def _merge_table(document: ProjectDocument, keys: KeyPath, table: Mapping[str, Any]) -> None:
    for key, value in table.items():
        value_keys = (*keys, key)
        if isinstance(value, dict):
            _merge_table(document, value_keys, value)
        elif isinstance(value, list):
            for item in value:
                document.add_item(value_keys, item)
        elif document.get_value(value_keys) not in (None, value):
            raise Refusal(
                f"{'.'.join(value_keys)} has to be {value}, but the project or another machine "
                f"needs {document.get_value(value_keys)}, and that setting cannot have a marker",
                "remove the setting, or write the project for one machine",
            )
        else:
            document.set_default(value_keys, value)


def add_flag_indexes(document: ProjectDocument, plan: Plan, wheel_index: WheelIndex) -> list[str]:
    """Add the indexes that flags name, as `uv add` does, and return their URLs."""
    directory = document.path.parent

    def format_url(location: str) -> str:
        if is_relative_location(location):
            return format_location(convert_to_url(location), directory)
        return redact_for_command(location)

    existing_tables = list_index_tables(document)
    existing_urls = {get_index_key(str(table.get("url"))) for table in existing_tables}
    tables = list_user_indexes(plan.sources, format_url, wheel_index)
    tables = [table for table in tables if get_index_key(table["url"]) not in existing_urls]
    for table in tables:
        if "default" in table and any(other.get("default") for other in existing_tables):
            message = f"{document.path} has another default index than --index-url"
            raise InputError(message, "leave out --index-url, or change the project's index")
        document.add_item(INDEX_KEYS, table, record=False)
    has_extra_index = any(table.keys() == {"url"} for table in tables)
    if has_extra_index and all(t.get("explicit") or t.get("default") for t in existing_tables):
        # The plan was resolved over all indexes at once, as pip resolves.
        document.set_default((*UV_KEYS, "index-strategy"), "unsafe-best-match", record=False)
    if plan.sources.no_index:
        document.set_default((*UV_KEYS, "no-index"), True, record=False)
    return [table["url"] for table in tables]
