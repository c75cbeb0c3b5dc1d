"""The output of `lock`: one file, or a directory with a lock for each kind of machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from pathlib import Path

from packaging.version import InvalidVersion

from accelpick.config.requirements_file import read_text
from accelpick.errors import InputError
from accelpick.lockfile.formats import registry
from accelpick.lockfile.formats.base import LockFormat
from accelpick.lockfile.model import Lock
from accelpick.lockfile.store import get_lock_format, is_accelpick_lock, read_locks
from accelpick.resolution.preferences import Pin
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.lockfile.filenames import generate_lock_names, is_generated_filename


@value_class(eq=False)
class LockDestination:
    """The path that `lock` writes to, and the locks that are already there."""

    path: Path
    is_directory: bool
    requested_format: LockFormat | None  # Selected by `--format`, or by an unambiguous suffix.
    is_conda: bool = False  # The request explicitly selects conda.
    _: KW_ONLY
    wheel_index: WheelIndex

    @classmethod
    def from_output_path(
        cls,
        output: str | os.PathLike[str],
        format_name: str | None,
        is_conda: bool | None,
        *,
        wheel_index: WheelIndex,
    ) -> LockDestination:
        """Return the destination for `-o output`, or raise InputError if the arguments conflict."""
        output_text = os.fspath(output)
        path = Path(output).expanduser()
        lock_format = None if format_name is None else registry.get_format(format_name)
        if is_conda:
            _require_conda_support(path, lock_format)
        if _is_directory_argument(output_text, path):
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is not a directory", "name a .txt file, or a pylock.toml")
            return cls(path, True, lock_format, bool(is_conda), wheel_index=wheel_index)
        path_formats = registry.list_formats_for_path(path)
        if not any(path_format.is_valid_filename(path) for path_format in path_formats):
            raise InputError(
                f"pip and uv would not know {output_text} for a lock",
                "name it like requirements.txt, pylock.toml, pylock.NAME.toml or environment.yml, "
                "or end it with /",
            )
        if lock_format and lock_format not in path_formats:
            message = f"{path} is not the name of a {lock_format.name} lock"
            raise InputError(message, "leave out --format")
        if len(path_formats) == 1:
            lock_format = path_formats[0]
        return cls(path, False, lock_format, bool(is_conda), wheel_index=wheel_index)

    @property
    def directory(self) -> Path:
        """Return the directory that contains the locks."""
        return self.path if self.is_directory else self.path.resolve().parent

    @cached_property
    def _existing_text(self) -> str:
        return read_text(self.path) if self.path.is_file() else ""

    @cached_property
    def _locks_of_any_format(self) -> dict[Path, Lock]:
        if not (self.path.is_dir() or is_accelpick_lock(self._existing_text)):
            return {}
        locks = read_locks(self.path, wheel_index=self.wheel_index)
        # A directory does not own a lock that was written singly, or copied to another name.
        directory_members = {
            path: lock
            for path, lock in locks.items()
            if lock.request.directory_lock_count and is_generated_filename(path.name)
        }
        if self.is_directory:
            return directory_members
        if directory_members:
            hint = f"lock them together, with -o {self.path.parent}"
            raise InputError(f"{self.path} is one of a directory of locks", hint)
        return locks

    @cached_property
    def lock_format(self) -> LockFormat:
        """Return the requested format, or else that of the existing locks, or else the default."""
        locks = self._locks_of_any_format
        existing_formats = {get_lock_format(lock, path) for path, lock in locks.items()}
        if self.requested_format:
            lock_format = self.requested_format
        elif len(existing_formats) > 1:
            raise InputError(f"{self.path} has locks of several formats", "name one with --format")
        elif existing_formats:
            lock_format = existing_formats.pop()
        else:
            lock_format = registry.get_default_format(is_conda=self.is_conda)
        is_conda = lock_format.has_conda_packages or self.is_conda
        if any(bool(lock.conda_records) != is_conda for lock in locks.values()):
            message = f"{self.path} is locked for {'pip' if is_conda else 'conda'}"
            raise InputError(message, "delete it, or name another -o")
        return lock_format

    @property
    def existing_locks(self) -> dict[Path, Lock]:
        """Return the locks that the new ones replace, which are those of `lock_format`."""
        return {
            path: lock
            for path, lock in self._locks_of_any_format.items()
            if get_lock_format(lock, path) is self.lock_format
        }

    @property
    def other_format_locks(self) -> dict[Path, Lock]:
        """Return the locks at the destination that are not of `lock_format`."""
        return {
            path: lock
            for path, lock in self._locks_of_any_format.items()
            if get_lock_format(lock, path) is not self.lock_format
        }

    def read_foreign_pins(self) -> dict[str, Pin]:
        """Return the pins of another tool's lock at `path`, which is about to be overwritten.

        Raise InputError if the file has any other content, which would be lost.
        """
        if self.existing_locks or not self._existing_text.strip():
            return {}
        try:
            versions = self.lock_format.parse_foreign_versions(self._existing_text, self.path)
        except InputError, InvalidVersion:
            versions = None
        if versions is None:
            hint = "write the lock to another file, and give this one with -r"
            raise InputError(f"{self.path} is not a lock, and would be overwritten", hint)
        return {name: Pin(version, from_source=True) for name, version in versions.items()}

    def assign_paths(self, locks: Sequence[Lock]) -> dict[Path, Lock]:
        """Return `locks` by their paths, or raise InputError if an unrelated file has one."""
        if not self.is_directory:
            return {self.path: locks[0]}
        template = self.lock_format.filename_template
        paths = [self.path / template.format(name) for name in generate_lock_names(locks)]
        for path in paths:
            if path.exists() and path not in self.existing_locks:
                raise InputError(f"{path} is in the way", "move it, or choose another directory")
        return dict(zip(paths, locks, strict=True))


def _require_conda_support(path: Path, requested_format: LockFormat | None) -> None:
    """Raise InputError if `path` or `requested_format` selects a format without conda packages."""
    path_format = registry.select_format(path, is_conda=True)
    lock_format = requested_format or path_format
    if not (path_format.has_conda_packages and lock_format.has_conda_packages):
        raise InputError(
            f"conda's packages cannot be locked as {lock_format.name}",
            "name it like conda.txt or environment.yml, or end it with /",
        )


def _is_directory_argument(output_text: str, path: Path) -> bool:
    """Return True if `path` is a directory, or `output_text` is written like one."""
    if path.is_dir() or output_text.endswith(("/", os.sep)):
        return True
    return not path.suffix and output_text != "-"
