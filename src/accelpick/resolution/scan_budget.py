"""This module makes the scans of one command, within the limits on the bytes that it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from accelpick import limits
from accelpick.errors import NetworkError
from accelpick.models.release import DistributionFile, DistributionMetadata
from accelpick.threads import map_parallel
lazy from accelpick.binaries.errors import InvalidBinaryError
lazy from accelpick.index.client import MAX_METADATA_DOWNLOAD_SIZE, Repository
lazy from accelpick.index.lazy_wheel import RangeRequestUnsupportedError
lazy from accelpick.models.symbols import SymbolSet

_MAX_CONCURRENT_SCANS = 3


def get_wheel_size(file: DistributionFile, repository: Repository) -> int:
    """Return the size of `file`, or 0 if neither its index nor its server gives it."""
    if file.size is not None:
        return file.size
    return repository.downloader.get_file_size(file) or 0


def may_have_gpu_code(
    file: DistributionFile, metadata: DistributionMetadata, repository: Repository
) -> bool:
    """Return False if the wheel `file` is small, and its `metadata` mentions no GPU."""
    if metadata.mentions_gpu is not False:
        return True
    return get_wheel_size(file, repository) > limits.MAX_ORDINARY_WHEEL_SIZE


class BudgetedScanner:
    """This class records each failure in the scan cache, so that a wheel is attempted once."""

    def __init__(self, repository: Repository, platform: str, *, is_offline: bool) -> None:
        self._repository = repository
        self._scan_cache = repository.wheel_scan_cache
        self._platform = platform
        self._is_offline = is_offline

    def scan_wheels(self, wheels: Iterable[tuple[str, DistributionFile]]) -> None:
        """Attempt to scan each of `wheels`, which have the name of their project."""
        scan = partial(self._scan_cache.scan_wheel, platform=self._platform)
        affordable = [wheel for wheel in wheels if self._reserve_budget(*wheel)]
        if affordable:
            map_parallel(
                lambda wheel: self._try_scan(scan, *wheel), affordable, _MAX_CONCURRENT_SCANS
            )

    def scan_exports(self, name: str, file: DistributionFile) -> SymbolSet | None:
        """Return the exports of `file`, a wheel of the framework `name`, if they can be read."""
        if file.url in self._scan_cache.failures:
            return None
        symbols = self._scan_cache.find_exports(name, file)
        if symbols is None and self._reserve_budget(name, file):
            return self._try_scan(self._scan_cache.scan_exports, name, file)
        return symbols

    def _try_scan[T](self, scan: Callable[..., T], name: str, file: DistributionFile) -> T | None:
        """Return the result of `scan` for `file`, a wheel of `name`, or record why it failed."""
        try:
            return scan(
                name,
                file,
                download=self._repository.is_installing,
                max_download_size=MAX_METADATA_DOWNLOAD_SIZE,
            )
        except InvalidBinaryError as error:
            reason = f"it cannot be read: {error}"
        except RangeRequestUnsupportedError:
            reason = "its server does not support Range requests"
        except NetworkError as error:
            if self._repository.is_installing and not self._is_offline:
                raise  # The download would fail in the same way.
            reason = error.message.partition("\n")[0]
        self._scan_cache.failures[file.url] = reason
        return None

    def _reserve_budget(self, name: str, file: DistributionFile) -> bool:
        """Count `file`, a wheel of `name`, against the limits, or record that it exceeds one."""
        size = get_wheel_size(file, self._repository)
        sizes = self._scan_cache.scanned_sizes
        project_sizes = sizes.setdefault(name, [])
        if size > limits.MAX_SCANNED_WHEEL_SIZE:
            reason = f"it is over {limits.MAX_SCANNED_WHEEL_SIZE // limits.MB} MB"
        elif size + sum(chain(*sizes.values())) > limits.MAX_SCANNED_TOTAL_SIZE:
            reason = f"the scans would exceed {limits.MAX_SCANNED_TOTAL_SIZE // limits.MB} MB"
        elif len(project_sizes) >= limits.MAX_SCANNED_RELEASES:
            reason = f"{len(project_sizes)} of its releases have been scanned"
        else:
            project_sizes.append(size)
            return True
        self._scan_cache.failures[file.url] = reason
        return False
