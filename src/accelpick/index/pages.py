"""Index pages, JSON or HTML, as files grouped by project and release.

A page can list twenty thousand files, of which only a few are used. It is therefore stored as one
block for each release, and a block is loaded only when its release is requested.
"""

from __future__ import annotations

import json
import marshal
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple, Self, override
from urllib.parse import urljoin

from packaging.version import InvalidVersion, Version
lazy import jiter

from accelpick.errors import InputError
from accelpick.index.filenames import get_variant_label, split_filename
from accelpick.models.hashes import normalize_hashes, split_hashes
from accelpick.models.release import DistributionFile, Hashes, ProjectStatus, ReleaseListing
from accelpick.models.versions import LazyVersionList, parse_version
lazy from accelpick.index.html_pages import HtmlPage
lazy from accelpick.index.notices import REPORTED_STATUSES, parse_project_status, sanitize_reason

type FileEntry = Mapping[str, Any]  # It has the keys of the JSON form of the simple API.
MARSHAL_VERSION = 4  # This is fixed, so that every release of Python can read the cache.
_REMOTE_SCHEMES = ("https://", "http://")


class CorruptCacheError(Exception):
    """A block of a cached page does not match its checksum."""


class PageHeader(NamedTuple):
    """The table of contents of a page. Block N has the files of the release `versions[N]`."""

    base_url: str
    block_ranges: Mapping[str, Sequence[int]]  # The start and stop of each project's blocks.
    versions: Sequence[str]
    offsets: Sequence[int]  # The start of each block, and then the total size.
    checksums: Sequence[int]
    status: ProjectStatus | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            data["base"],
            data["projects"],
            data["versions"],
            data["offsets"],
            data["checksums"],
            ProjectStatus(*data["status"]) if data.get("status") else None,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "base": self.base_url,
            "projects": self.block_ranges,
            "versions": self.versions,
            "offsets": self.offsets,
            "checksums": self.checksums,
            "status": self.status,
        }


class Page:
    """A page whose blocks are loaded on demand, by `read_block(offset_from_end, size)`."""

    def __init__(self, header: PageHeader, read_block: Callable[[int, int], bytes]) -> None:
        self.header = header
        self._read_block = read_block

    @classmethod
    def from_blocks(cls, header: PageHeader, blocks: Sequence[bytes]) -> Self:
        """Return a page that keeps its `blocks` in memory."""
        offsets_from_end = (header.offsets[-1] - offset for offset in header.offsets)
        blocks_by_offset = dict(zip(offsets_from_end, blocks, strict=False))
        return cls(header, lambda offset_from_end, size: blocks_by_offset[offset_from_end])

    def __contains__(self, name: str) -> bool:
        return name in self.header.block_ranges

    def get_versions(self, name: str) -> Sequence[str]:
        """Return the versions of the project `name`, newest first."""
        start, stop = self.header.block_ranges.get(name, (0, 0))
        return self.header.versions[start:stop]

    def get_files(self, name: str, position: int) -> list[DistributionFile]:
        """Return the files of the release at `position` in `get_versions(name)`.

        Raise CorruptCacheError if its block has changed, and ValueError for a malformed entry.
        """
        header = self.header
        block_number = header.block_ranges[name][0] + position
        start, end = header.offsets[block_number : block_number + 2]
        block = self._read_block(header.offsets[-1] - start, end - start)
        if zlib.crc32(block) != header.checksums[block_number]:
            raise CorruptCacheError
        entries = marshal.loads(block, allow_code=False)
        try:
            files = [_parse_file_entry(entry, header.base_url, name) for entry in entries]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"unexpected JSON ({error!r})") from None
        return [file for file in files if file]


def _resolve_link(link: str, base_url: str) -> str | None:
    """Return `link` as an absolute URL, or None if a page at `base_url` may not refer to it."""
    if link.startswith(_REMOTE_SCHEMES):
        return link
    url = urljoin(base_url, link)
    is_local_link = url.startswith("file:") and base_url.startswith("file:")
    return url if is_local_link or url.startswith(_REMOTE_SCHEMES) else None


def _parse_metadata_file_hashes(entry: FileEntry) -> Hashes | None:
    """Return the hashes of the `.metadata` file of `entry`, or None if it has no such file."""
    value = entry.get("core-metadata") or entry.get("dist-info-metadata")
    if not value:
        return None
    return normalize_hashes(value.items()) if isinstance(value, dict) else ()


def _parse_file_entry(entry: FileEntry, base_url: str, name: str) -> DistributionFile | None:
    """Return the file of `entry`, or None if it is unsafe or is not of the project `name`."""
    filename = entry["filename"]
    link = entry["url"]
    parts = split_filename(filename)
    if not parts or parts.name != name:
        return None
    absolute_url = _resolve_link(link, base_url)
    if not absolute_url:
        return None
    url, _, fragment = absolute_url.partition("#")
    size = entry.get("size")
    sha256, other_hashes = split_hashes((entry.get("hashes") or {}).items(), fragment)
    return DistributionFile(
        filename,
        parts.tag,
        url.replace("${", "$%7B"),  # An index must not refer to the user's variables.
        sha256=sha256,
        other_hashes=other_hashes,
        size=int(size) if size else None,
        requires_python=(entry.get("requires-python") or "").strip() or None,
        yanked=entry.get("yanked") not in (None, False),
        yank_reason=sanitize_reason(entry.get("yanked")),
        uploaded=(entry.get("upload-time") or "")[:19] or None,  # To the second.
        metadata_file_hashes=_parse_metadata_file_hashes(entry),
    )


def _is_valid_version(text: str) -> bool:
    try:
        parse_version(text)
    except InvalidVersion:
        return False
    return True


def _group_entries(entries: Iterable[FileEntry]) -> dict[str, dict[str, list[FileEntry]]]:
    """Return `entries` by project, and by the version text in their file names."""
    projects: defaultdict[str, dict[str, list[FileEntry]]] = defaultdict(dict)
    wheel_prefix = ""
    release_entries: list[FileEntry] = []
    for entry in entries:
        filename = entry["filename"]
        # The wheels of a release are usually adjacent, so only the first name is parsed.
        if not (wheel_prefix and filename.startswith(wheel_prefix) and filename.endswith(".whl")):
            parts = split_filename(filename)
            if not parts:
                continue
            release_entries = projects[parts.name].setdefault(parts.version, [])
            wheel_prefix = f"{filename.partition('-')[0]}-{parts.version}-" if parts.tag else ""
        release_entries.append(entry)
    return projects


def build_page(
    entries: Iterable[FileEntry], base_url: str, status: ProjectStatus | None = None
) -> tuple[Page, list[bytes]]:
    """Return the page of `entries`, and the blocks that it reads from."""
    if status and status.is_quarantined:
        entries = ()  # PEP 792 forbids offering its files, but a mirror may still list them.
    block_ranges = {}
    versions: list[str] = []
    blocks = []
    for name, entries_by_version in _group_entries(entries).items():
        start = len(versions)
        version_texts = sorted(
            filter(_is_valid_version, entries_by_version), key=parse_version, reverse=True
        )
        for _, group in groupby(version_texts, parse_version):
            equal_versions = list(group)
            versions.append(equal_versions[0])
            release = [entry for text in equal_versions for entry in entries_by_version[text]]
            blocks.append(marshal.dumps(release, MARSHAL_VERSION))
        block_ranges[name] = (start, len(versions))
    offsets = [0, *accumulate(map(len, blocks))]
    checksums = list(map(zlib.crc32, blocks))
    header = PageHeader(base_url, block_ranges, versions, offsets, checksums, status)
    return Page.from_blocks(header, blocks), blocks


def _parse_json(body: bytes) -> Any:
    try:
        return jiter.from_json(body, cache_mode="keys")
    except ValueError:
        # The standard library is slower, but accepts a byte order mark and lone surrogates.
        return json.loads(body)


def parse_json_page(body: bytes, url: str) -> tuple[Page, list[bytes]]:
    """Return the page in `body` and its blocks. Raise ValueError if it is not a project page."""
    try:
        document = _parse_json(body)
        entries = document["files"]
        if not isinstance(entries, list):
            raise TypeError("files is not a list")
        return build_page(entries, url, parse_project_status(document.get("project-status")))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"unexpected JSON ({error!r})") from None


def build_html_page(document: HtmlPage, url: str) -> tuple[Page, list[bytes]]:
    """Return the page of the links in `document`, which was loaded from `url`, and its blocks."""
    status = parse_project_status(document.project_status)
    return build_page(document.entries, urljoin(url, document.base_url or ""), status)


class ReleaseSource(NamedTuple):
    """A project's `versions` on one page, newest first. `get_files` takes a position in them."""

    versions: Sequence[str]
    get_files: Callable[[int], Sequence[DistributionFile]]
    status: ProjectStatus | None = None

    @classmethod
    def from_files(cls, files: Sequence[DistributionFile]) -> Self:
        """Return the source of `files`, which must all be of one release."""
        versions = []
        for file in files:
            if not (parts := split_filename(file.filename)):
                raise InputError(f"{file.filename!r} is not the name of a wheel or an sdist")
            versions.append(parts.version)
        return cls(versions[:1], lambda position: files)


class MergedListing(ReleaseListing):
    """A project's releases, newest first, each with its files from all `sources` in order."""

    def __init__(self, sources: Sequence[ReleaseSource]) -> None:
        self.status = min(
            (source.status for source in sources if source.status),
            key=lambda status: REPORTED_STATUSES.index(status.status),
            default=None,
        )
        self._sources = [source for source in sources if source.versions]
        self._version_lists = [LazyVersionList(source.versions) for source in self._sources]
        self._files_by_version: dict[Version, list[DistributionFile]] = {}
        self._variants_by_version: dict[Version, list[DistributionFile]] = {}

    @cached_property
    def versions_descending(self) -> LazyVersionList:
        if len(self._sources) == 1:
            return self._version_lists[0]
        # Of equal versions, the text from the first source is used.
        texts = {
            parse_version(text): text for source in self._sources[::-1] for text in source.versions
        }
        return LazyVersionList([texts[version] for version in sorted(texts, reverse=True)])

    def __iter__(self) -> Iterator[Version]:
        return iter(self.versions_descending)

    def __len__(self) -> int:
        return len(self.versions_descending)

    def __contains__(self, version: object) -> bool:
        if not isinstance(version, Version):
            return False
        return self.versions_descending.find_index(version) is not None

    def __getitem__(self, version: Version) -> list[DistributionFile]:
        files = self._files_by_version.get(version)
        if files is None:
            files = self._load_files(version)
            if variants := [file for file in files if get_variant_label(file.filename)]:
                self._variants_by_version[version] = variants
                files = [file for file in files if file not in variants]
            self._files_by_version[version] = files
        return files

    @override
    def get_variant_wheels(self, version: Version) -> Sequence[DistributionFile]:
        if self.get(version) is None:
            return ()
        return self._variants_by_version.get(version, ())

    def _load_files(self, version: Version) -> list[DistributionFile]:
        positions = [versions.find_index(version) for versions in self._version_lists]
        if all(position is None for position in positions):
            raise KeyError(version)
        files: list[DistributionFile] = []
        for source, position in zip(self._sources, positions, strict=True):
            if position is not None:
                files += source.get_files(position)
        return files
