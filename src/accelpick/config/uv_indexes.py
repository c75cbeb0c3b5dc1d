"""The indexes in uv's settings, with their credentials and their own settings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from packaging.utils import canonicalize_name

from accelpick.config.build_settings import ALL_PROJECTS
from accelpick.config.options import Sources, get_index_key
from accelpick.config.setting_values import (
    SettingValues,
    parse_boolean,
    parse_choice,
    parse_list,
    parse_string,
)
from accelpick.urls import convert_to_url
lazy from accelpick.config.cutoffs import NO_CUTOFF, parse_cutoff

_INDEX_STRATEGIES = ("first-index", "unsafe-first-match", "unsafe-best-match")


class _Index(NamedTuple):
    url: str
    name: str | None = None
    is_default: bool = False
    is_explicit: bool = False  # Only a source can select it.
    is_flat: bool = False
    authentication: str = "auto"
    cutoffs: Mapping[str, str] = {}


def add_index_credentials(url: str, name: str | None) -> str:
    """Return `url` with the credentials that uv's variables give for the index `name`."""
    if not name:
        return url
    variable_prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    username = os.environ.get(f"{variable_prefix}_USERNAME", "")
    password = os.environ.get(f"{variable_prefix}_PASSWORD", "")
    if not (username or password):
        return url
    return url.replace("://", f"://{quote(username, safe='')}:{quote(password, safe='')}@", 1)


def parse_uv_cutoff(value: object) -> str:
    """Return the cutoff for a `value` of `exclude-newer`, which may be false or a TOML date."""
    return NO_CUTOFF if value is False else parse_cutoff(str(value))


def parse_package_cutoffs(table: Mapping[str, Any]) -> dict[str, str]:
    return {canonicalize_name(name): parse_uv_cutoff(value) for name, value in table.items()}


def _iter_variable_indexes(
    values: SettingValues, variable: str, configured: list[_Index]
) -> Iterator[_Index]:
    """Yield each `[NAME=]URL`, or name of a `configured` index, in `variable`."""
    is_default = variable == "UV_DEFAULT_INDEX"
    for text in values.list_strings(variable):
        if named := next((index for index in configured if index.name == text), None):
            yield named._replace(is_default=is_default, is_explicit=False)
            continue
        match = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", text)
        assert match
        url = convert_to_url(add_index_credentials(match[2], match[1]))
        yield _Index(url, match[1], is_default)


def _iter_configured_indexes(values: SettingValues) -> Iterator[_Index]:
    for setting in values.list_settings("index"):
        with setting.report_invalid_value():
            for row in parse_list(setting.value):
                cutoffs = parse_package_cutoffs(row.get("exclude-newer-package", {}))
                if "exclude-newer" in row:
                    cutoffs[ALL_PROJECTS] = parse_uv_cutoff(row["exclude-newer"])
                location = add_index_credentials(parse_string(row["url"]), row.get("name"))
                yield _Index(
                    convert_to_url(location, setting.directory),
                    row.get("name"),
                    is_default=parse_boolean(row.get("default", False)),
                    is_explicit=parse_boolean(row.get("explicit", False)),
                    is_flat=row.get("format") == "flat",
                    authentication=parse_choice(
                        row.get("authenticate", "auto"), ("auto", "always", "never")
                    ),
                    cutoffs=cutoffs,
                )


def _list_urls(values: SettingValues, key: str, *, from_variable: bool | None = None) -> list[str]:
    """Return the URLs of `key`. `from_variable` selects those of its variable, or of files."""
    urls: list[str] = []
    for setting in values.list_settings(key):
        if from_variable in (None, setting.is_from_variable):
            with setting.report_invalid_value():
                locations = [setting.value] if key == "index-url" else parse_list(setting.value)
                urls += [
                    convert_to_url(parse_string(item), setting.directory) for item in locations
                ]
    return urls


def _list_indexes(values: SettingValues) -> list[_Index]:
    """Return the indexes in uv's order. Of several with one name, only the first is kept."""

    def list_legacy_indexes(*, from_variable: bool) -> list[_Index]:
        extra_urls = _list_urls(values, "extra-index-url", from_variable=from_variable)
        default_urls = _list_urls(values, "index-url", from_variable=from_variable)
        return [*map(_Index, extra_urls), *(_Index(url, is_default=True) for url in default_urls)]

    configured = list(_iter_configured_indexes(values))
    indexes: dict[object, _Index] = {}
    for index in (
        *_iter_variable_indexes(values, "UV_INDEX", configured),
        *_iter_variable_indexes(values, "UV_DEFAULT_INDEX", configured),
        *list_legacy_indexes(from_variable=True),
        *configured,
        *list_legacy_indexes(from_variable=False),
    ):
        indexes.setdefault(index.name or len(indexes), index)
    return list(indexes.values())


def _locate_indexes(indexes: list[_Index]) -> Sources:
    """Return the URLs of `indexes`. A default one replaces PyPI even if it is explicit or flat."""
    default_index = next((index for index in indexes if index.is_default), None)
    used = [i for i in indexes if not i.is_explicit and (i is default_index or not i.is_default)]
    simple = [index for index in used if not index.is_flat]
    index_url = next((index.url for index in simple if index.is_default), None)
    return Sources(
        index_url=index_url,
        extra_index_urls=[index.url for index in simple if not index.is_default],
        find_links=[index.url for index in used if index.is_flat],
        no_default_index=bool(default_index and not index_url),
    )


def parse_index_settings(values: SettingValues) -> Sources:
    """Return the indexes in `values`, and the strategy that selects among them."""
    indexes = _list_indexes(values)
    sources = _locate_indexes(indexes)
    strategy = values.get_value("index-strategy", partial(parse_choice, choices=_INDEX_STRATEGIES))
    return replace(
        sources,
        find_links=[*sources.find_links, *_list_urls(values, "find-links")],
        no_index=values.is_enabled("no-index"),
        first_index=strategy == "first-index" if strategy else bool(sources.extra_index_urls),
        prefers_earlier_index=strategy not in (None, "first-index"),
        first_match=strategy == "unsafe-first-match",
        index_cutoffs={get_index_key(i.url): i.cutoffs for i in reversed(indexes) if i.cutoffs},
        authentication_by_prefix={
            get_index_key(index.url).removesuffix("/simple") + "/": index.authentication
            for index in reversed(indexes)
            if index.authentication != "auto"
        },
    )
