"""The indexes that a project names for all of its packages, in the tables of Poetry, PDM or uv."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelpick.config.options import Sources
from accelpick.config.project_file import get_tool_table, get_typed_value, read_project_file
from accelpick.config.uv_indexes import add_index_credentials
from accelpick.redaction import expand_variables
from accelpick.urls import convert_to_url

type _IndexTable = Mapping[str, Any]


def read_project_indexes(path: Path, *, omits_uv: bool) -> Sources:
    """Return the indexes of the project file `path`, except with `omits_uv` those of [tool.uv].

    Without them, a private package would be looked up on PyPI.
    """
    document = read_project_file(path)

    def list_tables(tool: str, key: str) -> list[_IndexTable]:
        rows = get_typed_value(get_tool_table(document, tool, path), key, list, path)
        return [row for row in rows if isinstance(row, dict) and isinstance(row.get("url"), str)]

    sources = _convert_poetry_sources(list_tables("poetry", "source"))
    sources = sources.merge_over(_convert_pdm_sources(list_tables("pdm", "source")))
    if omits_uv:
        return sources
    return sources.merge_over(_convert_uv_indexes(list_tables("uv", "index"), path.parent))


def _convert_poetry_sources(tables: Sequence[_IndexTable]) -> Sources:
    """Return the sources that are not explicit. The primary ones take precedence over PyPI."""
    tables = [table for table in tables if table.get("priority") != "explicit"]
    return Sources(
        extra_index_urls=[table["url"] for table in tables],
        first_index=any(table.get("priority", "primary") == "primary" for table in tables),
    )


def _convert_pdm_sources(tables: Sequence[_IndexTable]) -> Sources:
    """Return the sources, of which one that is named pypi replaces PyPI."""
    index_url = None
    extra_index_urls, find_links = [], []
    for table in tables:
        url = expand_variables(table["url"])
        if table.get("type") == "find_links":
            find_links.append(url)
        elif table.get("name") == "pypi":
            index_url = url
        else:
            extra_index_urls.append(url)
    return Sources(index_url=index_url, extra_index_urls=extra_index_urls, find_links=find_links)


def _convert_uv_indexes(tables: Sequence[_IndexTable], directory: Path) -> Sources:
    index_url = None
    extra_index_urls, find_links = [], []
    for table in tables:
        if table.get("explicit"):
            continue
        url = convert_to_url(add_index_credentials(table["url"], table.get("name")), directory)
        if table.get("format") == "flat":
            find_links.append(url)
        elif table.get("default"):
            index_url = url
        else:
            extra_index_urls.append(url)
    return Sources(
        index_url=index_url,
        extra_index_urls=extra_index_urls,
        find_links=find_links,
        first_index=bool(extra_index_urls),
    )
