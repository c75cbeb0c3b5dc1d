"""Finding packages that uv has installed from files that were edited in its cache.

uv hard-links the files in its cache, so editing one in any environment changes the cache too.
"""

from __future__ import annotations

import base64
import hashlib
import os
from pathlib import Path

from accelpick.environment.distributions import InstalledDistribution

# An edited file is newer than those that uv unpacked, so only the newest files are hashed.
_HASHED_FILE_COUNT = 8
_MAX_HASHED_FILE_SIZE = 1_000_000


def has_edited_file(distribution: InstalledDistribution) -> bool:
    """Return True if a hard-linked file of `distribution` differs from its row in RECORD."""
    prefix = os.path.join(distribution.metadata_path.parent, "")
    small_files = []
    for row in distribution.iter_record_rows():
        if len(row) != 3 or not row[1].startswith("sha256="):
            continue
        path, recorded_hash, recorded_size = row
        try:
            status = os.stat(prefix + path)
        except OSError:
            continue
        if status.st_nlink == 1:
            continue
        if str(status.st_size) != recorded_size:
            return True
        if status.st_size <= _MAX_HASHED_FILE_SIZE:
            small_files.append((status.st_mtime_ns, path, recorded_hash))
    newest_files = sorted(small_files)[-_HASHED_FILE_COUNT:]
    return any(_hash_file(prefix + path) != expected for _, path, expected in newest_files)


def _hash_file(path: str) -> str:
    digest = hashlib.sha256(Path(path).read_bytes()).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")
