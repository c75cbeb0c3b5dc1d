"""A text that identifies the code and the bundled data with which a result was computed."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from accelpick.version import __version__
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.files import PACKAGE_DIRECTORY
from accelpick.wheel_index.model import WheelIndex


@cache_per_instance
def compute_installation_fingerprint(wheel_index: WheelIndex) -> str:
    """Return a text that changes with Python, any library, or a file of accelpick.

    The version alone would not distinguish two commits. The overlay is not covered.
    """
    lines = [__version__, sys.version, *_iter_file_stamps(str(PACKAGE_DIRECTORY))]
    if not wheel_index.bundled_directory.is_relative_to(PACKAGE_DIRECTORY):
        lines += _iter_file_stamps(str(wheel_index.bundled_directory))
    for directory in sys.path:
        with suppress(OSError):
            lines += [name for name in os.listdir(directory) if name.endswith("-info")]
    return "\n".join(sorted(lines))


def _iter_file_stamps(directory: str) -> Iterator[str]:
    """Yield the path, the size and the timestamps of each file under `directory`."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if not entry.is_dir():
                status = entry.stat()
                yield f"{entry.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            elif entry.name != "__pycache__":
                yield from _iter_file_stamps(entry.path)
