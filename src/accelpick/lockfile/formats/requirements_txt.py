"""A lock as a requirements file. Its record is a block of comments at the end."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import RequirementCollector
from accelpick.errors import InputError
from accelpick.index.filenames import parse_distribution_url, require_distribution_url
from accelpick.input_files import parse_toml
from accelpick.lockfile import metadata
from accelpick.lockfile.header import render_header
from accelpick.lockfile.model import Lock, LockEntry
from accelpick.lockfile.url_sanitizer import format_location, format_relative_path
from accelpick.output.commands import format_comment_lines
from accelpick.redaction import redact_secrets
from accelpick.urls import add_hash_fragment, get_local_path, is_url
from accelpick.wheel_index import catalogue

METADATA_START_MARKER, METADATA_END_MARKER = "# /// accelpick", "# ///"


def render_body(
    lock: Lock, start: Path, *, for_uv: bool = False, by_url: bool = False
) -> list[str]:
    """What pip reads. Relative paths begin at `start`. With `by_url`, hashes are in URLs."""
    hashed = lock.is_hashed and not by_url
    options = [f"--index-url {lock.index_url}"] if lock.index_url else []
    for entry in lock.entries:
        if entry.from_source and not entry.url and hashed:
            options.append(f"--no-binary {entry.name}")
    lines = [*options, ""] if options else []
    for entry in lock.entries:
        words = _iter_requirement_tokens(entry, hashed, start if entry.is_relative else None)
        text = " \\\n    ".join(words)
        # uv needs a name before a relative file: URL, and pip before 24.1 rejects one there.
        lines += (text if for_uv else re.sub(r"^\S+ @ (?=file:\.)", "", text)).split("\n")
        lines += [
            f"    {line}"
            for line in format_comment_lines([f"via {', '.join(entry.required_by)}"])
            if entry.required_by
        ]
    return lines


def _iter_requirement_tokens(
    entry: LockEntry, all_hashed: bool, start: Path | None
) -> Iterator[str]:
    if entry.url and (entry.is_source_tree or all_hashed):
        place = format_location(entry.url, start)
        named = entry.name and is_url(place) and not entry.editable
        yield f"{entry.name} @ {place}" if named else "-e " * entry.editable + place
    elif all_hashed:
        # ==2.6.0 would be content with a 2.6.0+cpu that is installed or at hand.
        strict = catalogue.has_local_version_builds(entry.name or "") and "+" not in (
            entry.version or ""
        )
        yield f"{entry.name}{'===' if strict else '=='}{entry.version}"
    else:
        # One --hash would make pip demand them all. A hash in a URL is checked and demands nothing.
        place = format_location(entry.url or entry.files[0].url, start)
        url = place if is_url(place) else f"file:{place}"
        yield f"{entry.name} @ {add_hash_fragment(url, entry.files[0].sha256)}"
    yield from (f"--hash=sha256:{digest}" for digest in sorted(entry.hashes) if all_hashed)


def render_sections(
    lock: Lock, folder: Path, more: Mapping[str, object] | None = None, *, by_url: bool = False
) -> tuple[list[str], list[str], list[str]]:
    """Remarks on its paths, what pip reads, and the record with `more` in it."""
    table, notice, start = (
        metadata.serialize_metadata(lock),
        [],
        lock.working_directory or Path.cwd(),
    )
    if any(entry.is_relative for entry in lock.entries):
        table["paths-from"] = format_relative_path(start, folder)
        notice = format_comment_lines(
            [f"Run pip or uv from {table['paths-from']}/, as seen from this file."]
        )
    pins = render_body(lock, start, for_uv=True, by_url=by_url)
    if any(" @ file:." in line for line in pins):
        notice += format_comment_lines(["Its relative file: URLs need pip 24.1 or later."])
    stored = [
        f"# {line}".rstrip()
        for line in metadata.dump_ascii_toml({**table, **(more or {})}).splitlines()
    ]
    return notice, pins, [METADATA_START_MARKER, *stored, METADATA_END_MARKER]


def render(lock: Lock, folder: Path) -> str:
    notice, pins, stored = render_sections(lock, folder)
    return "\n".join([*render_header(lock, "requirements"), *notice, "", *pins, "", *stored, ""])


def parse(text: str, path: Path) -> Lock:
    return build_lock_from_requirements(parse_metadata_block(text), text, path)


def parse_metadata_block(text: str) -> dict[str, Any]:
    lines = [line.strip() for line in text.splitlines()]
    if (
        METADATA_START_MARKER not in lines
        or METADATA_END_MARKER not in lines[lines.index(METADATA_START_MARKER) :]
    ):
        raise InputError("the record at its end is missing or cut short")
    block = lines[lines.index(METADATA_START_MARKER) + 1 :]
    table = parse_toml("\n".join(line[1:] for line in block[: block.index(METADATA_END_MARKER)]))
    metadata.require_known_format(table)
    return table


def build_lock_from_requirements(table: dict[str, Any], text: str, path: Path) -> Lock:
    """`text` is what pip reads."""
    found = RequirementCollector(
        base_directory=path.resolve().parent / str(table.get("paths-from", ""))
    )
    found.parse_content(text, path)
    sources = found.sources
    if sources.extra_index_urls or sources.find_links or found.requirement_files:
        raise InputError("it has options that accelpick did not write")
    entries = [
        replace(
            _parse_entry(request, request.name in sources.no_binary),
            is_relative=request.is_relative_path,
        )
        for request in found.requirements
    ]
    named = {"index-url": redact_secrets(sources.index_url)} if sources.index_url else {}
    lock = metadata.deserialize_lock(table | named, entries)
    return replace(lock, working_directory=found.base_directory if "paths-from" in table else None)


def _parse_entry(request: InputRequirement, from_source: bool) -> LockEntry:
    pins = [part.version for part in request.specifier if part.operator in ("==", "===")]
    if request.marker or not (request.url or (len(pins) == 1 and "*" not in pins[0])):
        raise InputError(f"{request.to_string(redact_secrets)} is not a plain pin")
    if not request.url:
        version = str(Version(pins[0]))
        return LockEntry(request.name, version, request.hashes, from_source=from_source)
    stated = re.search(r"[#&]sha256=(\w+)", request.url)
    url = request.url.replace(stated[0], "") if stated else request.url
    hashes = request.hashes | ({stated[1].lower()} if stated else set())
    path = get_local_path(url.partition("#")[0])
    if url.startswith("git+") or (path and not hashes and not parse_distribution_url(url)):
        return LockEntry(
            request.name, None, url=url, editable=request.is_editable, from_source=True
        )
    name, number, file = require_distribution_url(url)
    files = (file._replace(sha256=min(hashes, default=None)),)
    if not file.tag:  # An archive's name need not be its project's.
        return LockEntry(request.name, None, hashes, files, url=url, from_source=True)
    return LockEntry(name, str(Version(number)), hashes, files, url=url)
