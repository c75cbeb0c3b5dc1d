"""The protocol that each lock format implements."""

from __future__ import annotations

from typing import Protocol
lazy from collections.abc import Sequence
lazy from pathlib import Path

lazy from packaging.version import Version

lazy from accelpick.lockfile.model import Lock
lazy from accelpick.wheel_index.model import WheelIndex


class LockFormat(Protocol):
    """A file format in which a lock can be stored.

    The argument parser imports every implementation, so their modules import everything lazily.
    """

    name: str  # The value of `--format`.
    has_conda_packages: bool
    filename_template: str  # For a lock in a directory. {} is replaced with the lock's name.

    def matches_path(self, path: Path) -> bool:
        """Return True if `path` has a suffix of this format, which other formats may share."""

    def matches_text(self, text: str) -> bool:
        """Return True if `text` has a marker that the other formats with the same suffix lack."""

    def is_valid_filename(self, path: Path) -> bool:
        """Return True if installers recognize `path` as a file of this format."""

    def has_metadata(self, text: str) -> bool:
        """Return True if `text` contains accelpick's metadata, as this format stores it."""

    def render(self, lock: Lock, directory: Path) -> str:
        """Return the text of `lock`, for a file in `directory`."""

    def parse(self, text: str, path: Path, wheel_index: WheelIndex) -> Lock:
        """Return the lock in `text`, which was read from `path`, or raise InputError."""

    def parse_foreign_versions(self, text: str, path: Path) -> dict[str, Version] | None:
        """Return the pinned versions if `text` is another tool's lock, and otherwise None."""

    def list_installers(self, lock: Lock) -> Sequence[str]:
        """Return the programs that can install `lock` without accelpick."""

    def format_install_commands(self, lock: Lock, file: str, installer: str) -> list[str]:
        """Return the commands with which `installer` installs `lock` from `file`.

        They are quoted for the shell of the lock's platform.
        """
