"""Functions on user-supplied locations, which can be paths, or URLs with credentials."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit
lazy from urllib.request import url2pathname

from accelpick.errors import InputError
from accelpick.redaction import has_unescaped_userinfo

_DEFAULT_PORT_SUFFIXES = {"http": ":80", "https": ":443"}


def _create_invalid_url_error(url: str) -> InputError:
    hint = None
    if "@" in url:
        hint = "in a password, percent-encode any space, /, ? or #; in a path, write @ as %40"
    return InputError(f"{re.sub('://.*@', '://', url)} is not a valid URL", hint)


def strip_url_path(url: str) -> str:
    """Return `url` up to the slash that starts its path."""
    return "/".join(url.split("/", 3)[:3])


def get_url_origin(url: str) -> str:
    """Return the normalized scheme, host and port of `url`. Raise InputError if it is invalid."""
    try:
        return _parse_origin(strip_url_path(url))
    except ValueError:
        raise _create_invalid_url_error(url) from None


@lru_cache
def _parse_origin(url_without_path: str) -> str:
    parts = urlsplit(url_without_path)
    _ = parts.port  # This validates the port.
    if parts.scheme != "file" and len(parts.netloc.split()) > 1:
        raise ValueError("the host contains whitespace")
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host.removesuffix(_DEFAULT_PORT_SUFFIXES.get(parts.scheme, ''))}"


def is_url(text: str) -> bool:
    """Return True if `text` starts with a URL scheme. A Windows drive letter is not one."""
    return re.match(r"[a-zA-Z][\w+.-]+://|file:", text) is not None


def is_relative_location(location: str) -> bool:
    """Return True if `location` is a relative path or a relative `file:` URL."""
    if location.startswith("file:"):
        return not location.startswith("file:/")
    return not (is_url(location) or os.path.isabs(location) or location.startswith("~"))


def convert_to_url(location: str, base: Path | None = None) -> str:
    """Return `location` as a validated absolute URL. A relative path is resolved against `base`."""
    if location.startswith("file:") and is_relative_location(location):
        path, separator, fragment = location.removeprefix("file:").partition("#")
        return convert_to_url(os.path.join(os.curdir, unquote(path)), base) + separator + fragment
    if is_url(location):
        if has_unescaped_userinfo(location):
            raise _create_invalid_url_error(location)
        get_url_origin(location)  # This validates the host and the port.
        return location
    return ((base or Path()) / Path(location).expanduser()).resolve().as_uri()


def add_hash_fragment(url: str, sha256: str | None) -> str:
    """Return `url` with `sha256`, if there is one, added to its fragment."""
    if not sha256:
        return url
    separator = "&" if "#" in url else "#"
    return f"{url}{separator}sha256={sha256}"


def get_local_path(url: str) -> Path | None:
    """Return the path of a `file:` URL, or None for any other `url`."""
    if not url.startswith("file:"):
        return None
    parts = urlsplit(url)
    host = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(host + parts.path))
