"""The disk cache. A missing, corrupt or unwritable entry is treated as a cache miss.

An entry consists of a checksum, a line of JSON and an optional payload, which is read by range.
"""

from __future__ import annotations

import json
import os
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import hashlib

import platformdirs

from accelpick.index.read_log import ReadLog

# Increment the version of a directory when the format of its entries changes.
CACHE_DIRECTORY_NAMES = {
    "pages": "pages-v4",
    "metadata": "metadata-v4",
    "code": "code-v2",
    "scans": "scans-v2",
    "sizes": "sizes-v2",
    "files": "files-v1",
    "unpacked": "unpacked-v3",
    "hashed": "hashed-v1",
    "conda": "conda-v1",
    "build-logs": "build-logs-v1",
    "results": "results-v1",
}
# `ReadLog.pages` covers the pages, whose entries also change when they are only revalidated.
_UNLOGGED_KINDS = ("pages", "results")
_CHECKSUM_SIZE = 8


def hash_text(text: str) -> str:
    """Return the hexadecimal sha256 of `text`, which can contain lone surrogates."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def get_temporary_path(path: Path, tag: str = "") -> Path:
    """Return a path in the directory of `path` that is unique to this thread and `tag`."""
    return path.with_name(_get_temporary_filename(tag))


def _get_temporary_filename(tag: str = "") -> str:
    return f".{os.getpid()}-{threading.get_ident()}{tag}.part"


class Cache:
    """The cache in `directory`, or else in the user's cache directory. Processes can share it.

    The `kind` of an entry is a key of CACHE_DIRECTORY_NAMES.
    """

    def __init__(self, directory: str | None) -> None:
        self.read_log = ReadLog()
        if directory:
            self.root = Path(directory).absolute()
        else:
            self.root = platformdirs.user_cache_path("accelpick")
        # Each ends with a separator, because concatenation is faster than joining paths.
        self._directories = {
            kind: os.path.join(self.root, name, "") for kind, name in CACHE_DIRECTORY_NAMES.items()
        }

    def get_directory(self, kind: str) -> Path:
        """Return the directory of `kind`, for files that are not entries and are not logged."""
        self.read_log.mark_incomplete()
        return Path(self._directories[kind])

    def _get_entry_path(self, kind: str, key: str) -> str:
        return self._directories[kind] + hash_text(key)[:40]

    def read_entry(self, kind: str, key: str) -> Any:
        """Return the JSON value that is stored for `key`, or None on a cache miss."""
        path = self._get_entry_path(kind, key)
        try:
            with open(path, "rb") as file:
                checksum = file.read(_CHECKSUM_SIZE)
                line = file.readline()
        except OSError:
            checksum = line = b""
        if checksum != _compute_checksum(key, line):
            checksum = b""
        if kind not in _UNLOGGED_KINDS:
            relative_path = f"{CACHE_DIRECTORY_NAMES[kind]}/{os.path.basename(path)}"
            self.read_log.record_entry(relative_path, checksum.decode())
        return json.loads(line.decode()) if checksum else None

    def has_checksum(self, relative_path: str, checksum: str) -> bool:
        """Return True if an entry still has the `checksum` that `read_log` has recorded."""
        try:
            with open(f"{self.root}/{relative_path}", "rb", buffering=0) as file:
                return file.read(_CHECKSUM_SIZE) == checksum.encode()
        except OSError:
            return not checksum

    def read_payload_range(self, kind: str, key: str, offset_from_end: int, size: int) -> bytes:
        """Return `size` bytes of an entry's payload. The caller must verify them."""
        try:
            with open(self._get_entry_path(kind, key), "rb", buffering=0) as file:
                file.seek(-offset_from_end, os.SEEK_END)
                return file.read(size)
        except OSError:
            return b""

    def write_entry(
        self, kind: str, key: str, value: object, payload: Iterable[bytes] = ()
    ) -> bool:
        """Replace the entry for `key` atomically. Return False if it cannot be written."""
        if kind not in _UNLOGGED_KINDS:
            self.read_log.mark_incomplete()
        line = json.dumps(value, separators=(",", ":")).encode() + b"\n"
        temporary_path = self._directories[kind] + _get_temporary_filename()
        try:
            if not os.path.isdir(self._directories[kind]):
                os.makedirs(self._directories[kind], exist_ok=True)
            with open(temporary_path, "wb") as file:
                file.write(b"".join([_compute_checksum(key, line), line, *payload]))
            os.replace(temporary_path, self._get_entry_path(kind, key))
        except OSError:
            with suppress(OSError):
                os.unlink(temporary_path)
            return False
        return True

    def delete_entry(self, kind: str, key: str) -> None:
        """Delete the entry for `key`, if it exists."""
        self.read_log.mark_incomplete()
        with suppress(OSError):
            os.unlink(self._get_entry_path(kind, key))


def _compute_checksum(key: str, line: bytes) -> bytes:
    return b"%08x" % zlib.crc32(line, zlib.crc32(key.encode(errors="surrogatepass")))
