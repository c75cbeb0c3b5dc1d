"""Writing verified files to a wheelhouse, with a list of their checksums."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from accelpick.errors import InputError
from accelpick.index import source_trees
from accelpick.index.cache import Cache
from accelpick.index.client import Repository
from accelpick.index.filenames import split_filename
from accelpick.index.wheelhouse import get_alternate_path, get_git_bundle_path
from accelpick.input_files import decode_text, read_input_file
from accelpick.installation.wheelhouse_contents import RequiredFile
from accelpick.output_files import get_temporary_path

# It has the format of `sha256sum`, and shows which files `download` may replace.
CHECKSUMS_FILENAME = "accelpick.sha256"
_CHECKSUM_LINE_PATTERN = re.compile(r"^([0-9a-fA-F]{64}) [ *](.+?)\s*$", re.MULTILINE)


@dataclass(frozen=True)
class WheelhouseFile:
    """A verified file at `path`. `written` is False if it was there already."""

    path: Path
    sha256: str
    size: int
    written: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "sha256": self.sha256,
            "size": self.size,
            "written": self.written,
        }


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_atomically(path: Path, write_file: Callable[[Path], object]) -> None:
    """Replace `path` with the temporary file that `write_file` creates."""
    temporary_path = get_temporary_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()


class WheelhouseWriter:
    """Adds files to `directory`. It replaces only a file of its own that has been damaged."""

    def __init__(self, directory: Path, cache: Cache) -> None:
        self._directory = directory
        self._cache = cache
        self._checksums_path = directory / CHECKSUMS_FILENAME
        self._checksums = self._read_checksums()
        # The files that this writer has verified or written.
        self.files: dict[Path, WheelhouseFile] = {}

    def _read_checksums(self) -> dict[Path, str]:
        if not self._checksums_path.is_file():
            return {}
        text = decode_text(read_input_file(self._checksums_path))
        checksums = {
            self._directory / name: digest.lower()
            for digest, name in _CHECKSUM_LINE_PATTERN.findall(text)
            if not Path(name).anchor
        }
        return {path: digest for path, digest in checksums.items() if os.path.isfile(path)}

    def _record_file(self, path: Path, sha256: str, *, written: bool) -> None:
        """Add `path` to `files` and to the checksums, which then survive an interruption."""
        self.files.setdefault(path, WheelhouseFile(path, sha256, path.stat().st_size, written))
        if self._checksums.get(path) == sha256:
            return
        self._checksums[path] = sha256
        content = "".join(
            f"{digest}  {file.relative_to(self._directory).as_posix()}\n"
            for file, digest in sorted(self._checksums.items())
        ).encode()
        _write_atomically(self._checksums_path, lambda file: file.write_bytes(content))

    def _get_sha256(self, path: Path) -> str:
        return self.files[path].sha256 if path in self.files else _compute_sha256(path)

    def keep_existing_file(self, required: RequiredFile) -> bool:
        """Return True, and record the file, if the wheelhouse has an intact copy of `required`."""
        filename = required.file.filename
        if not split_filename(filename):
            raise InputError(f"{filename!r} is not the name of a wheel or a source archive")
        hashes = [required.file.sha256.lower()] if required.file.sha256 else required.hashes
        paths = [get_alternate_path(self._directory, filename, digest) for digest in hashes]
        for path in filter(Path.is_file, [*paths, self._directory / filename]):
            if (sha256 := self._get_sha256(path)) in hashes:
                self._record_file(path, sha256, written=False)
                return True
        return False

    def add_file(self, required: RequiredFile, repository: Repository) -> None:
        """Fetch and verify `required`, and store it under a path that no other build has."""
        source, sha256 = repository.downloader.fetch_file(required.file, required.hashes)
        path = self._directory / required.file.filename
        if required.has_ambiguous_name:
            path = get_alternate_path(self._directory, path.name, sha256)
        elif path.exists():
            existing_sha256 = self._get_sha256(path)
            if existing_sha256 == sha256:
                self._record_file(path, sha256, written=False)
                return
            if self._checksums.get(path) != sha256:
                path = get_alternate_path(self._directory, path.name, sha256)
        _write_atomically(path, partial(self._copy_file, source))
        self._record_file(path, sha256, written=True)

    def _copy_file(self, source: Path, destination: Path) -> None:
        """Create a hard link to a `source` in the cache if possible, and otherwise a copy."""
        if source.is_relative_to(self._cache.root):
            try:
                destination.hardlink_to(source)
            except OSError:
                pass
            else:
                return
        source.copy(destination)

    def add_git_commit(self, url: str, commit: str, repository: Repository) -> None:
        """Store a bundle of `commit`, from the repository at `url`."""
        path = get_git_bundle_path(self._directory, commit)
        if path in self._checksums and self._get_sha256(path) == self._checksums[path]:
            self._record_file(path, self._checksums[path], written=False)
            return
        checkout_directory = repository.create_temporary_directory()
        source_trees.check_out_git_url(url, checkout_directory, commit)
        if (checkout_directory / ".gitmodules").is_file():
            raise InputError(
                f"{url} has submodules, which a wheelhouse cannot hold",
                "build a wheel or an sdist of it, and require that file",
            )
        _write_atomically(
            path,
            lambda file: source_trees.write_git_bundle(url, checkout_directory, file.absolute()),
        )
        self._record_file(path, _compute_sha256(path), written=True)
