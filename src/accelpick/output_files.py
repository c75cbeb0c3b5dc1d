"""Writing files atomically, so that a failure leaves the previous versions intact."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path

from accelpick.errors import InputError


def get_temporary_path(path: Path, tag: str = "") -> Path:
    """Return a sibling of `path` that is unique to this process, this thread and `tag`."""
    return path.with_name(get_temporary_filename(tag))


def get_temporary_filename(tag: str = "") -> str:
    """Return a hidden file name that is unique to this process, this thread and `tag`."""
    return f".{os.getpid()}-{threading.get_ident()}{tag}.part"


def write_files_atomically(texts: Mapping[Path, str | bytes], *, executable: bool = False) -> None:
    """Write each ASCII text, or bytes, in `texts` to its path.

    No file is replaced until all are on disk, and each is then replaced in one step. An existing
    file keeps its mode, unless `executable` is set. A symbolic link is written through.
    """
    temporary_paths: dict[Path, Path] = {}
    path = Path()
    try:
        for requested_path, text in texts.items():
            path = requested_path.resolve()
            if path.exists() and not path.is_file():
                raise InputError(f"cannot write {requested_path}: it is not a plain file")
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_paths[path] = get_temporary_path(path, str(len(temporary_paths)))
            _write_and_sync(temporary_paths[path], text, mode=0o777 if executable else 0o666)
            if path.exists() and not executable:
                shutil.copymode(path, temporary_paths[path])
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def _write_and_sync(path: Path, text: str | bytes, mode: int) -> None:
    """Create `path` with `mode`, less the umask, and return once `text` is on disk."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags, mode), "wb") as file:
        file.write(text.encode("ascii") if isinstance(text, str) else text)
        file.flush()
        os.fsync(file.fileno())
