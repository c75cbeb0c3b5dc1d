"""Parsers for the file names of wheels and source archives.

An index page can list twenty thousand names, for which packaging's parsers are too slow.
"""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from accelpick.config.requirements import ARCHIVE_EXTENSIONS
from accelpick.errors import InputError
from accelpick.models.release import DistributionFile
from accelpick.redaction import redact_secrets

_canonicalize_name_cached = cache(canonicalize_name)
_SAFE_FILENAME = re.compile(r"\w[\w.+!-]*", re.ASCII)


class FilenameParts(NamedTuple):
    """The canonical project name, the unvalidated version, and the tag if the file is a wheel."""

    name: str
    version: str
    tag: str
    variant_label: str = ""  # It is set only for a wheel variant (PEP 825).


class DistributionLink(NamedTuple):
    """The file that a URL refers to, with the project name and version in its file name."""

    name: str
    version: str
    file: DistributionFile


def split_filename(filename: str) -> FilenameParts | None:
    """Return the parts of `filename`, or None if it is unsafe or is not a distribution's name."""
    if not _SAFE_FILENAME.fullmatch(filename):
        return None
    if filename.endswith(".whl"):
        fields = filename.removesuffix(".whl").split("-")
        if len(fields) < 5:
            return None
        # The optional build tag starts with a digit, which a Python tag never does.
        tag_start = 3 if len(fields) > 5 and fields[2][:1].isdigit() else 2
        tag = "-".join(fields[tag_start : tag_start + 3])
        labels = fields[tag_start + 3 :]
        if len(labels) > 1 or "" in labels:
            return None
        return FilenameParts(_canonicalize_name_cached(fields[0]), fields[1], tag, *labels)
    for extension in ARCHIVE_EXTENSIONS:
        if filename.endswith(extension):
            name, _, version = filename.removesuffix(extension).rpartition("-")
            return FilenameParts(_canonicalize_name_cached(name), version, "")
    return None


def get_variant_label(filename: str) -> str:
    """Return the label of the wheel variant `filename`, or "" for any other file."""
    parts = split_filename(filename) if filename.count("-") > 4 else None
    return parts.variant_label if parts else ""


def get_url_filename(url: str) -> str:
    """Return the decoded last path segment of `url`, which must have no fragment."""
    return unquote(url.partition("?")[0].rpartition("/")[2])


def parse_distribution_url(url: str) -> DistributionLink | None:
    """Return the wheel or source archive that `url` refers to, or None if it is neither."""
    url = url.partition("#")[0]
    filename = get_url_filename(url)
    parts = split_filename(filename)
    if not parts:
        return None
    return DistributionLink(parts.name, parts.version, DistributionFile(filename, parts.tag, url))


def require_distribution_url(url: str) -> DistributionLink:
    """Return the installable file at `url`. Raise InputError if it is not one."""
    link = parse_distribution_url(url)
    if not link:
        raise InputError(f"{redact_secrets(url)} does not name a wheel or a source archive")
    if label := get_variant_label(link.file.filename):
        raise InputError(
            f"{link.file.filename} is a wheel variant (PEP 825) with the label {label}, "
            "which accelpick does not install",
            f"name a wheel without that label, or request {link.name} by name",
        )
    return link
