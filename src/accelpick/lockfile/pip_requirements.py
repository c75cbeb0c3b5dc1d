"""The entries of a lock as the lines of a requirements file, for formats and scripts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
lazy import shlex

from packaging.version import Version

from accelpick.config.requirements import InputRequirement
from accelpick.config.requirements_file import RequirementCollector
from accelpick.errors import InputError
from accelpick.index.filenames import parse_distribution_url, require_distribution_url
from accelpick.lockfile.metadata import deserialize_lock
from accelpick.lockfile.metadata_block import WORKING_DIRECTORY_KEY
from accelpick.lockfile.model import Lock, LockEntry
from accelpick.lockfile.url_sanitizer import format_location, format_relative_path
from accelpick.output.shell import format_comment_lines
from accelpick.redaction import redact_secrets
from accelpick.urls import add_hash_fragment, get_local_path, is_url
from accelpick.wheel_index.model import WheelIndex


def render_requirement_lines(
    lock: Lock,
    working_directory: Path,
    *,
    for_uv: bool = False,
    hashes_in_urls: bool = False,
    with_config_settings: bool = False,
) -> list[str]:
    """Return the lines that pip reads, with paths relative to `working_directory`.

    uv requires a name before a relative file: URL, and pip before 24.1 rejects one there. Such
    names are therefore written only if `for_uv` is set. With `hashes_in_urls`, or if any entry has
    no hash, every requirement is a URL and no --hash option is used. uv cannot read the
    options that `with_config_settings` adds.
    """
    use_hash_options = lock.is_hashed and not hashes_in_urls
    lines = _render_option_lines(lock, use_hash_options)
    for entry in lock.entries:
        relative_to = working_directory if entry.is_relative else None
        requirement = _format_requirement(entry, relative_to, use_hash_options, lock.wheel_index)
        if not for_uv:
            requirement = re.sub(r"^\S+ @ (?=file:\.)", "", requirement)
        parts = [requirement]
        if use_hash_options:
            parts += [f"--hash=sha256:{digest}" for digest in sorted(entry.hashes)]
        if with_config_settings:
            parts += _format_config_settings(lock.config_settings.get(entry.name or "", ()))
        lines += " \\\n    ".join(parts).split("\n")
        if entry.required_by:
            comments = format_comment_lines([f"via {', '.join(entry.required_by)}"])
            lines += [f"    {comment}" for comment in comments]
    return lines


def _format_config_settings(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return [f"--config-settings={shlex.quote(f'{key}={value}')}" for key, value in pairs]


def _render_option_lines(lock: Lock, use_hash_options: bool) -> list[str]:
    lines = []
    if lock.index_url:
        lines.append(f"--index-url {lock.index_url}")
    for entry in lock.entries:
        if use_hash_options and entry.from_source and not entry.url:
            lines.append(f"--no-binary {entry.name}")
    if lines:
        lines.append("")
    return lines


def _format_requirement(
    entry: LockEntry, relative_to: Path | None, use_hash_options: bool, wheel_index: WheelIndex
) -> str:
    """Return the requirement for `entry`, without --hash options.

    Without `use_hash_options`, a file is a URL with a hash fragment. A local path is written
    relative to the directory `relative_to`, if that is given.
    """
    if entry.url and (entry.is_source_tree or use_hash_options):
        location = format_location(entry.url, relative_to)
        if entry.editable:
            return f"-e {location}"
        return f"{entry.name} @ {location}" if entry.name and is_url(location) else location
    if use_hash_options:
        if wheel_index.has_local_version_builds(entry.name or "") and not entry.has_local_version:
            # ==2.6.0 would also accept a 2.6.0+cpu that is installed or available.
            return f"{entry.name}==={entry.version}"
        return f"{entry.name}=={entry.version}"
    # One --hash makes pip require it for every package. A hash in a URL is checked on its own.
    location = format_location(entry.url or entry.files[0].url, relative_to)
    url = location if is_url(location) else f"file:{location}"
    return f"{entry.name} @ {add_hash_fragment(url, entry.files[0].sha256)}"


def render_path_comments(lock: Lock, directory: Path, working_directory: Path) -> list[str]:
    """Return comments on the relative paths of `lock`, for a file in `directory`."""
    if not lock.has_relative_paths:
        return []
    relative_path = format_relative_path(working_directory, directory)
    comments = [f"Run pip or uv from {relative_path}/, as seen from this file."]
    lines = render_requirement_lines(lock, working_directory, for_uv=True)
    if any(" @ file:." in line for line in lines):
        comments.append("Its relative file: URLs need pip 24.1 or later.")
    return format_comment_lines(comments)


def parse_requirements_lock(
    table: Mapping[str, Any], requirements_text: str, path: Path, wheel_index: WheelIndex
) -> Lock:
    """Return the lock at `path`, from its metadata `table` and the text that pip reads."""
    working_directory = path.resolve().parent / str(table.get(WORKING_DIRECTORY_KEY, ""))
    collector = RequirementCollector(base_directory=working_directory)
    collector.parse_content(requirements_text, path)
    sources = collector.sources
    if sources.extra_index_urls or sources.find_links or collector.requirement_files:
        raise InputError("it has options that accelpick did not write")
    entries = []
    for requirement in collector.requirements:
        entry = _parse_entry(
            requirement, wheel_index, from_source=requirement.name in sources.no_binary
        )
        entries.append(replace(entry, is_relative=requirement.is_relative_path))
    if sources.index_url:
        table = {**table, "index-url": redact_secrets(sources.index_url)}
    lock = deserialize_lock(table, entries, wheel_index)
    if WORKING_DIRECTORY_KEY in table:
        return replace(lock, working_directory=working_directory)
    return lock


def _parse_entry(
    requirement: InputRequirement, wheel_index: WheelIndex, *, from_source: bool
) -> LockEntry:
    versions = [part.version for part in requirement.specifier if part.operator in ("==", "===")]
    is_pinned = len(versions) == 1 and "*" not in versions[0]
    if requirement.marker or not (requirement.url or is_pinned):
        raise InputError(f"{requirement.to_string(redact_secrets)} is not a plain pin")
    if requirement.url:
        return _parse_url_entry(requirement, requirement.url, wheel_index)
    version = str(Version(versions[0]))
    return LockEntry(requirement.name, version, requirement.hashes, from_source=from_source)


def _parse_url_entry(requirement: InputRequirement, url: str, wheel_index: WheelIndex) -> LockEntry:
    hashes = requirement.hashes
    if hash_fragment := re.search(r"[#&]sha256=(\w+)", url):
        url = url.replace(hash_fragment[0], "")
        hashes = hashes | {hash_fragment[1].lower()}
    is_local = get_local_path(url.partition("#")[0]) is not None
    if url.startswith("git+") or (is_local and not hashes and not parse_distribution_url(url)):
        return LockEntry(
            requirement.name, None, url=url, editable=requirement.is_editable, from_source=True
        )
    name, version, file = require_distribution_url(url)
    files = (file._replace(sha256=min(hashes, default=None)),)
    if not file.tag:  # The file name of a source archive can differ from its project's name.
        sdist_version = version if wheel_index.is_sdk_project(requirement.name or "") else None
        return LockEntry(requirement.name, sdist_version, hashes, files, url=url, from_source=True)
    return LockEntry(name, str(Version(version)), hashes, files, url=url)
