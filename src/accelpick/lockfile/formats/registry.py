"""The registry of lock formats, and the selection of a format by name, path or text."""

from __future__ import annotations

lazy from pathlib import Path

from accelpick.lockfile.formats.environment_yml import EnvironmentYmlFormat
from accelpick.lockfile.formats.explicit import ExplicitFormat
from accelpick.lockfile.formats.pylock import PylockFormat
from accelpick.lockfile.formats.requirements_txt import RequirementsTxtFormat
lazy from accelpick.errors import InputError
lazy from accelpick.lockfile.formats.base import LockFormat

# The first format without conda packages, and the first with them, are the defaults.
LOCK_FORMATS: tuple[LockFormat, ...] = (
    RequirementsTxtFormat(),
    PylockFormat(),
    ExplicitFormat(),
    EnvironmentYmlFormat(),
)
LOCK_FORMAT_NAMES = tuple(lock_format.name for lock_format in LOCK_FORMATS)


def get_format(name: str) -> LockFormat:
    """Return the format called `name`, or raise InputError."""
    for lock_format in LOCK_FORMATS:
        if lock_format.name == name:
            return lock_format
    raise InputError(f"{name!r} is not a format", f"use {', '.join(LOCK_FORMAT_NAMES)}")


def get_default_format(*, is_conda: bool) -> LockFormat:
    """Return the format to use if neither `--format` nor a file name selects one."""
    return next(
        lock_format for lock_format in LOCK_FORMATS if lock_format.has_conda_packages == is_conda
    )


def list_formats_for_path(path: Path) -> list[LockFormat]:
    """Return the formats that have the suffix of `path`, or the defaults if none has it."""
    if lock_formats := [other for other in LOCK_FORMATS if other.matches_path(path)]:
        return lock_formats
    return [get_default_format(is_conda=False), get_default_format(is_conda=True)]


def select_format(path: Path, *, is_conda: bool) -> LockFormat:
    """Return the format to write to `path`. `is_conda` decides if its suffix is ambiguous."""
    lock_formats = list_formats_for_path(path)
    for lock_format in lock_formats:
        if lock_format.has_conda_packages == is_conda:
            return lock_format
    return lock_formats[0]


def detect_format(path: Path, text: str) -> LockFormat:
    """Return the format of the file at `path`. Its `text` decides if its suffix is ambiguous."""
    lock_formats = list_formats_for_path(path)
    for lock_format in lock_formats:
        if lock_format.matches_text(text):
            return lock_format
    return lock_formats[0]
