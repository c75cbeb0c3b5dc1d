"""Applying --pypi-only to the files of a lock, which no resolution selects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from accelpick.errors import Refusal
from accelpick.models.release import DistributionFile
from accelpick.redaction import strip_credentials
from accelpick.urls import get_local_path, is_url
from accelpick.wheel_index.model import WheelIndex

if TYPE_CHECKING:
    from accelpick.index.client import Repository


def _iter_vendor_urls(wheel_index: WheelIndex) -> Iterator[str]:
    for index in wheel_index.vendor_indexes:
        yield index["url"]
        yield index.get("wheel_url") or index["url"]
        yield from index.get("aliases", {})
    yield from (index.url for index in wheel_index.platform_indexes.values())


def is_vendor_file_url(url: str, wheel_index: WheelIndex) -> bool:
    """Return True if `url` has the host and the first directory of one of a vendor's URLs.

    An index keeps its files beside its pages and not under them, and some vendors share a host.
    """
    parts = urlsplit(url)
    for template in _iter_vendor_urls(wheel_index):
        vendor = urlsplit(template.partition("{")[0])
        directory = "/".join(vendor.path.split("/")[:-1][:2])
        if parts.hostname == vendor.hostname and parts.path.startswith(f"{directory}/"):
            return True
    return False


def _iter_original_urls(url: str, mirrors: Mapping[str, str]) -> Iterator[str]:
    """Yield `url`, and each URL that one of the remote `mirrors` would replace with it."""
    yield url
    url = strip_credentials(url)
    for source, mirror in mirrors.items():
        prefix = strip_credentials(mirror).rstrip("/") + "/"
        if url.startswith(prefix) and not get_local_path(url):
            source_url = source if is_url(source) else f"https://{source}"
            yield f"{source_url.rstrip('/')}/{url.removeprefix(prefix)}"


def require_no_vendor_files(
    files: Iterable[DistributionFile], mirrors: Mapping[str, str], repository: Repository
) -> None:
    """Raise a `Refusal` if one of the locked `files` would come from a vendor or its mirror.

    A lock that was made with one of `mirrors` has that mirror's URLs.
    """
    for file in files:
        urls = _iter_original_urls(file.url, mirrors)
        is_vendor_file = any(is_vendor_file_url(url, repository.wheel_index) for url in urls)
        if is_vendor_file and not repository.downloader.find_local_copy(file):
            raise Refusal(
                "the lock needs a vendor index, which --pypi-only forbids\n"
                f"{file.filename} comes from {urlsplit(file.url).hostname}.",
                "lock again with --pypi-only, name a directory that has the file with "
                "--find-links, or allow the index with --no-pypi-only",
                "unavailable",
            )
