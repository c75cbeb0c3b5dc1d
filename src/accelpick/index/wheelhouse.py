"""Local copies of files, in the directories that --find-links names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from accelpick.index.filenames import split_filename
from accelpick.models.hashes import list_hashes
from accelpick.models.release import DistributionFile
from accelpick.urls import get_local_path

_HASH_PREFIX_LENGTH = 16


def get_alternate_path(directory: Path, filename: str, sha256: str) -> Path:
    """Return the path for a file whose `filename` belongs to another build in `directory`."""
    return directory / sha256[:_HASH_PREFIX_LENGTH].lower() / filename


def get_git_bundle_path(directory: Path, commit: str) -> Path:
    return directory / f"git-{commit}.bundle"


class Wheelhouse:
    """Finds files by name in the local `find_links` URLs. It does not verify them.

    If `is_required`, no download is intended, so a copy with the wrong hash is an error.
    """

    def __init__(self, find_links: Sequence[str] = (), *, is_required: bool = False) -> None:
        self._locations = [path for path in map(get_local_path, find_links) if path]
        self.is_required = is_required

    def list_copies(self, file: DistributionFile) -> list[Path]:
        """Return the paths that have the name of `file`, if it has a hash that can identify it."""
        if not (self._locations and list_hashes(file) and split_filename(file.filename)):
            return []
        paths = [
            get_alternate_path(location, file.filename, file.sha256)
            for location in self._locations
            if file.sha256
        ]
        paths += [
            location if location.name == file.filename else location / file.filename
            for location in self._locations
        ]
        return [path for path in paths if path.is_file()]

    def find_git_bundle(self, commit: str | None) -> Path | None:
        """Return the bundle that `download` has written for the full hash `commit`, if any."""
        if not (commit and re.fullmatch(r"[0-9a-f]{40,64}", commit)):
            return None
        paths = (get_git_bundle_path(location, commit) for location in self._locations)
        return next(filter(Path.is_file, paths), None)

    def prefer_copied_files(self, files: Sequence[DistributionFile]) -> list[DistributionFile]:
        """Return those of `files` that have a copy, if copies are required and any file has one."""
        copied_files = [file for file in files if self.is_required and self.list_copies(file)]
        return copied_files or list(files)
