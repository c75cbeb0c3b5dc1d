"""Reading and rendering locks, in the format that their path selects."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.version import InvalidVersion

from accelpick.config.requirements_file import THIRD_PARTY_EXPLICIT_FILE_HINT, read_text
from accelpick.errors import InputError
from accelpick.lockfile.formats.base import LockFormat
from accelpick.lockfile.formats.explicit import EXPLICIT_MARKER
from accelpick.lockfile.formats.registry import LOCK_FORMATS, detect_format, select_format
from accelpick.lockfile.header import LOCK_MARKER
from accelpick.lockfile.model import Lock
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.lockfile.filenames import list_directory_suffixes

_DAMAGED_LOCK_HINT = "restore it, or delete it and lock again"
_FOREIGN_LOCK_HINT = "`accelpick lock` writes one; `accelpick install -r` takes other tools'"


def is_accelpick_lock(text: str) -> bool:
    """Return True if `text` has the header or the metadata of a lock, in any format."""
    if LOCK_MARKER in text:
        return True
    return any(lock_format.has_metadata(text) for lock_format in LOCK_FORMATS)


def is_third_party_pylock(path: Path) -> bool:
    """Return True if `path` is a pylock.toml that accelpick did not write."""
    if not (path.name.startswith("pylock.") and path.suffix == ".toml" and path.is_file()):
        return False
    return not is_accelpick_lock(read_text(path))


def get_lock_format(lock: Lock, path: Path) -> LockFormat:
    """Return the format in which `lock` is stored at `path`."""
    return select_format(path, is_conda=bool(lock.conda_records))


def render_lock(lock: Lock, path: Path) -> str:
    """Return the text with which `lock` is stored at `path`."""
    return get_lock_format(lock, path).render(lock, path.resolve().parent)


def parse_lock(text: str, path: Path, *, wheel_index: WheelIndex) -> Lock:
    """Return the lock in `text`, which was read from `path`, or raise InputError."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not is_accelpick_lock(text):
        hint = THIRD_PARTY_EXPLICIT_FILE_HINT if EXPLICIT_MARKER in text else _FOREIGN_LOCK_HINT
        raise InputError(f"{path} is not a lock of accelpick's", hint)
    if re.search(r"^<{7} ", text, re.MULTILINE):
        raise InputError(f"{path} has a merge conflict", "take either side, and lock again")
    try:
        return detect_format(path, text).parse(text, path, wheel_index)
    except InputError as error:
        hint = error.hint or _DAMAGED_LOCK_HINT
        raise InputError(f"cannot use the lock {path}: {error}", hint) from None
    except InvalidVersion as error:
        raise InputError(f"cannot use the lock {path}: {error}", _DAMAGED_LOCK_HINT) from None


def read_locks(path: Path, *, wheel_index: WheelIndex) -> dict[Path, Lock]:
    """Return the lock in the file `path`, or all the locks in the directory `path`."""
    if not path.is_dir():
        return {path: parse_lock(read_text(path), path, wheel_index=wheel_index)}
    texts = {
        file: read_text(file)
        for suffix in list_directory_suffixes()
        for file in sorted(path.glob(f"*{suffix}"))
    }
    return {
        file: parse_lock(text, file, wheel_index=wheel_index)
        for file, text in texts.items()
        if is_accelpick_lock(text)
    }
