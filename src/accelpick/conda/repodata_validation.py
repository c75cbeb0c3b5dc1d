"""Detecting a channel that responded with a JSON document other than repodata.

py-rattler reads any JSON object, such as a proxy's error message, as a channel without packages.
The next channel would then supply packages of the same names.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from accelpick.redaction import strip_channel_credentials

# Larger documents are assumed to be repodata, which is too slow to parse a second time.
MAXIMUM_ERROR_SIZE = 256 * 1024
_PACKAGE_KEYS = {"packages", "packages.conda"}
_ERROR_KEYS = {"error", "errors", "message", "detail"}
_METADATA_KEYS = {"info", "removed", "repodata_version"}


def _is_repodata(path: Path) -> bool:
    """Return True if the file at `path` has the structure of a repodata.json."""
    if path.stat().st_size > MAXIMUM_ERROR_SIZE:
        return True
    try:
        document = json.loads(path.read_bytes())
    except ValueError:
        return False
    if not isinstance(document, dict):
        return False
    if document.keys() & _ERROR_KEYS:
        return False
    if document.keys() & _PACKAGE_KEYS:
        return True
    # conda accepts a subdir without a list of packages, even as `{}`.
    info = document.get("info", {})
    has_valid_info = isinstance(info, dict) and not info.keys() & _ERROR_KEYS
    return has_valid_info and document.keys() <= _METADATA_KEYS


def discard_invalid_repodata(cache_directory: Path, subdir_urls: Collection[str]) -> list[str]:
    """Return those of `subdir_urls` whose cached response is not repodata, and uncache them."""
    invalid_urls = []
    for info_path in sorted(cache_directory.glob("*.info.json")):
        document_path = info_path.with_name(info_path.name.replace(".info.json", ".json"))
        try:
            response_url = strip_channel_credentials(json.loads(info_path.read_bytes())["url"])
            subdir_url = response_url.rpartition("/")[0]
            if subdir_url not in subdir_urls or _is_repodata(document_path):
                continue
        except OSError, ValueError, KeyError, TypeError:  # Another process is replacing it.
            continue
        invalid_urls.append(subdir_url)
        with suppress(OSError):
            info_path.unlink()
            document_path.unlink()
    return invalid_urls
