"""Finding the files to check, and selecting the reader of each."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accelpick.checking.selection import PinnedFile, SelectionRequest
from accelpick.config.options import Options
from accelpick.config.project_discovery import find_project
from accelpick.config.pylock_file import parse_pylock_argument
from accelpick.errors import InputError
from accelpick.input_files import parse_toml
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.checking.formats.pixi_lock import PixiLock
lazy from accelpick.checking.formats.poetry_lock import PoetryLock
lazy from accelpick.checking.formats.requirements import RequirementsFile
lazy from accelpick.checking.formats.uv_lock import UvLock
lazy from accelpick.config.yaml_file import parse_yaml

_LOCK_FILENAMES = ("uv.lock", "poetry.lock", "pixi.lock", "pylock.toml")
_FORMATS_HINT = f"check reads {', '.join(_LOCK_FILENAMES)} and pinned requirements"


def list_project_locks(start: Path | None = None) -> list[Path]:
    """Return the locks of the project that contains the directory `start`, by default this one."""
    project = find_project(start)
    directories = [start or Path()]
    if project:
        directories += [project.directory, project.root_directory]
    for filenames in (_LOCK_FILENAMES, ("locks",), ("requirements.txt",)):
        for directory in directories:
            paths = [directory / name for name in filenames if (directory / name).exists()]
            if paths:
                return [_to_relative_path(path) for path in paths]
    hint = f"lock the project first, or name a file: {_FORMATS_HINT}"
    raise InputError(f"there is no lock in {directories[-1].resolve()}", hint)


def _to_relative_path(path: Path) -> Path:
    """Return `path` relative to the current directory, unless it is on another drive."""
    try:
        return path.absolute().relative_to(Path.cwd().resolve(), walk_up=True)
    except ValueError:
        return path


@contextmanager
def report_malformed_file(path: Path) -> Iterator[None]:
    """Raise InputError if the block finds a key or a value in `path` that its tool never writes."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        if isinstance(error, KeyError):
            reason = f"{reason} is missing"
        elif not isinstance(error, ValueError):
            reason = f"a value has the wrong type ({reason})"
        hint = "write it again with its tool"
        raise InputError(f"cannot read {path} or its project: {reason}", hint) from None


def parse_pinned_file(
    path: Path, text: str, request: SelectionRequest, options: Options, wheel_index: WheelIndex
) -> PinnedFile:
    """Return the file at `path`. Its content `text` decides the format, as it may be renamed."""
    if re.search(r"^<{7} ", text, re.MULTILINE):
        raise InputError(f"{path} has a merge conflict", "take either side, and lock again")
    is_yaml = re.search(r"^version: \d", text, re.MULTILINE)
    is_toml = re.search(r"^(\[\[?[a-z.]+]]?\s*$|version = \d)", text, re.MULTILINE)
    with report_malformed_file(path):
        if parse_pylock_argument(str(path)):
            return RequirementsFile(path, text, options)
        if path.name == "pixi.lock" or (is_yaml and "environments:" in text):
            return PixiLock(path, parse_yaml(text, path), wheel_index)
        if not (is_toml or path.name in _LOCK_FILENAMES or path.suffix in (".yml", ".yaml")):
            return RequirementsFile(path, text, options)
        try:
            document = parse_toml(text) if is_toml or path.name in _LOCK_FILENAMES else {}
        except InputError as error:
            raise InputError(f"cannot read {path}: {error}") from None
        if "content-hash" in document.get("metadata", ()) or path.name == "poetry.lock":
            return PoetryLock(path, document)
        if isinstance(document.get("version"), int):
            return UvLock(path, document, request.packages)
    if "lock-version" in document:
        raise InputError(
            f"{path} is not named as a pylock.toml must be", "name it pylock.NAME.toml"
        )
    raise InputError(f"{path} is not a lock", _FORMATS_HINT)
