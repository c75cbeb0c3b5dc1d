"""The form of URLs and paths in a lock: without secrets, and relative to the project."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import quote

from accelpick.redaction import redact_secrets, strip_credentials
from accelpick.urls import get_local_path


def sanitize_url(url: str) -> str:
    """Return `url` without any secret, or any character that is special to pip or to a shell.

    A token in its path becomes ${NAME}, which pip, uv and accelpick expand.
    """
    quoted_url = quote(strip_credentials(url), safe="%/:=&?#@+,~![]", errors="surrogateescape")
    return redact_secrets(quoted_url)


def format_relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to the directory `start`, with forward slashes."""
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def format_location(url: str, start: Path | None) -> str:
    """Return `url` sanitized and, if it is local and `start` is given, relative to `start`.

    A relative location is a plain path, or a file: URL if it has a fragment or needs quoting.
    """
    sanitized_url = sanitize_url(url)
    base_url, separator, fragment = sanitized_url.partition("#")
    path = get_local_path(base_url)
    if not (path and start):
        return sanitized_url
    relative_path = format_relative_path(path, start)
    if relative_path.partition("/")[0] not in (".", ".."):
        relative_path = f"./{relative_path}"
    if separator or not re.fullmatch(r"[\w.+/-]+", relative_path, re.ASCII):
        return f"file:{quote(relative_path, errors='surrogateescape')}{separator}{fragment}"
    return relative_path
