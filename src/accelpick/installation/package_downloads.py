"""Downloading the files of several packages at once, as one activity."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from accelpick.planning.plan import Package
from accelpick.progress import report_activity
from accelpick.threads import map_parallel
from accelpick.wording import format_count

if TYPE_CHECKING:
    from accelpick.index.client import Repository

# The `Downloader` bounds the connections. A file also counts here while it is unpacked.
_MAX_CONCURRENT_FILES = 16


def download_packages(
    packages: Iterable[Package],
    repository: Repository,
    on_download: Callable[[int], None] | None = None,
) -> dict[str, Path]:
    """Return the verified file of each of `packages` that has one, by name.

    `on_download` receives the size of each chunk that is transferred.
    """
    downloads = [package for package in packages if package.file]
    if not downloads:
        return {}
    downloads.sort(key=lambda package: package.size or 0, reverse=True)

    def download_file(package: Package) -> Path:
        assert package.file
        transferred_bytes = 0

        def record_chunk(byte_count: int) -> None:
            nonlocal transferred_bytes
            transferred_bytes += byte_count
            activity.add_completed_bytes(byte_count)
            if on_download:
                on_download(byte_count)

        if package.needs_build:
            path = repository.downloader.fetch_file(package.file, package.hashes, record_chunk).path
        else:
            path = repository.fetch_wheel(package.file, package.hashes, record_chunk)
        # A cached file is not transferred, and so must not count towards the remaining time.
        activity.add_total_bytes(transferred_bytes - (package.size or 0))
        return path

    with report_activity(f"Downloading {format_count(len(downloads), 'file')}") as activity:
        activity.add_total_bytes(sum(package.size or 0 for package in downloads))
        paths = map_parallel(download_file, downloads, _MAX_CONCURRENT_FILES)
    return {package.name: path for package, path in zip(downloads, paths, strict=True)}
