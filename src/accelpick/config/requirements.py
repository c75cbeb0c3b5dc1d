"""Requirements as users write them: a name, a path or a URL."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from accelpick.errors import InputError
from accelpick.models.release import DistributionFile
from accelpick.urls import convert_to_url, get_local_path, is_relative_location, is_url
from accelpick.value_classes import value_class

ARCHIVE_EXTENSIONS = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")

# Pairs of key and value for a build backend, in order. A repeated key has a list of values.
type ConfigSettingPairs = tuple[tuple[str, str], ...]


class ProjectIndex(NamedTuple):
    """The only index from which a project may come."""

    url: str
    is_flat: bool = False  # True for one page of files, as with --find-links.
    # If there are any, `url` is that of a lock, and these files of one release are the listing.
    files: tuple[DistributionFile, ...] = ()


@value_class(public=True)
class PylockOrigin:
    """The pylock.toml at `path` that a requirement comes from, and what that file declares."""

    path: Path
    requires_python: SpecifierSet | None
    environments: tuple[Marker, ...] | None
    extras: tuple[str, ...]
    groups: tuple[str, ...]  # Including `default_groups`.
    default_groups: tuple[str, ...]
    # The extras in `-r pylock.toml[EXTRAS]`.
    requested_extras: tuple[str, ...] = ()
    # These two are the package's own. Its marker may test extras and dependency groups.
    package_marker: Marker | None = None
    package_requires_python: SpecifierSet | None = None


@value_class(public=True)
class InputRequirement:
    """One requirement. A path or a URL has no name until its metadata is read."""

    name: str | None
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: tuple[str, ...] = ()
    marker: Marker | None = None
    url: str | None = None
    is_editable: bool = False
    hashes: frozenset[str] = frozenset()
    is_relative_path: bool = False  # Whether `url` was written as a relative path.
    index: ProjectIndex | None = None  # Only in a constraint, or with `pylock`.
    config_settings: ConfigSettingPairs = ()  # For the build backend of this requirement only.
    pylock: PylockOrigin | None = None

    def to_string(self, format_url: Callable[[str], str] = str) -> str:
        """Return the text that `parse_input_requirement` reads, with `format_url` applied."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if not self.url:
            body = f"{self.name}{extras}{self.specifier}"
        elif self.name:
            body = f"{self.name}{extras} @ {format_url(self.url)}"
        else:
            body = format_url(self.url) + extras
        return f"{body} ; {format_marker(self.marker)}" if self.marker else body


def format_marker(marker: Marker) -> str:
    """Return `marker` as text, with the escapes that packaging parses but does not write."""
    return str(marker).encode("unicode_escape").decode()


def parse_config_settings(values: Iterable[str]) -> ConfigSettingPairs:
    """Parse the `values` of --config-settings, each of which is KEY=VALUE."""
    pairs = []
    for text in values:
        key, separator, value = text.partition("=")
        if not separator:
            raise InputError(f"--config-settings {text!r} is not of the form KEY=VALUE")
        pairs.append((key, value))
    return tuple(pairs)


def parse_input_requirement(
    text: str, *, editable: bool = False, base: Path | None = None
) -> InputRequirement:
    """Parse `text`, which is a PEP 508 requirement, a path or a URL.

    A relative path is resolved against the directory `base`, or else the current directory.
    """
    text = text.strip()
    is_named_url = re.match(r"[\w.-]+\s*(\[[^\]]*\])?\s*@\s*\S", text) and not is_url(text)
    try:
        if not is_named_url and (editable or _is_location(text)):
            requirement = _parse_location(text, base)
        else:
            requirement = _parse_named_requirement(text, base)
    except (InvalidRequirement, InvalidMarker) as error:
        hint = "write it like jax, 'torch>=2.6', ./directory or 'name @ https://…'"
        if re.search(r"[^=<>!~]=[^=]", text):
            hint = "a version is pinned with ==, not ="
        reason = str(error).partition("\n")[0]
        raise InputError(f"{text!r} is not a requirement: {reason}", hint) from None
    path = get_local_path(requirement.url or "")
    if editable and not (path and path.is_dir()):
        hint = "clone or unpack it, and give the directory"
        raise InputError(f"only a local directory can be editable, and {text} is not one", hint)
    return replace(requirement, is_editable=editable)


def _parse_named_requirement(text: str, base: Path | None) -> InputRequirement:
    parsed = Requirement(text)
    return InputRequirement(
        name=canonicalize_name(parsed.name),
        specifier=parsed.specifier,
        extras=_normalize_extras(parsed.extras),
        marker=parsed.marker,
        url=convert_to_url(parsed.url, base) if parsed.url else None,
        is_relative_path=bool(parsed.url and is_relative_location(parsed.url)),
    )


def _is_location(text: str) -> bool:
    """Return True if `text` is a path or a URL. Raise InputError for a requirements file."""
    target = re.split(r"[\[;]", text)[0].strip()
    if target.endswith((".txt", ".in", ".toml", ".py")) and Path(target).is_file():
        raise InputError(f"{target} is a file of requirements, not a package", f"use -r {target}")
    return bool(re.search(r"^[.~]|[/\\]", target)) or target.endswith(ARCHIVE_EXTENSIONS)


def _parse_location(text: str, base: Path | None) -> InputRequirement:
    """Parse `LOCATION[EXTRAS]; MARKER`. After a URL, the semicolon must be followed by a space."""
    body, _, marker_text = text.partition("; " if is_url(text) else ";")
    match = re.fullmatch(r"(.*?)(?:\[([\w\s,.-]*)\])?", body.strip(), re.DOTALL)
    assert match
    location = match[1]
    return InputRequirement(
        name=None,
        extras=_normalize_extras(re.findall(r"[\w.-]+", match[2] or "")),
        marker=Marker(marker_text) if marker_text.strip() else None,
        url=convert_to_url(location, base),
        is_relative_path=is_relative_location(location),
    )


def _normalize_extras(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(canonicalize_name, names)))
