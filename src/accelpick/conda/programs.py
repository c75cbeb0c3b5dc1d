"""The conda program, and the files that it reads: explicit lists and an environment's state.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from accelpick.environment import conda_prefix
from accelpick.environment.conda_prefix import CondaMetaEntry
from accelpick.errors import InputError
from accelpick.transactions.rollback_point import RollbackPoint


def require_conda_program() -> str:
    """Return the path of conda, mamba or micromamba, or raise InputError if there is none."""
    program = conda_prefix.find_conda_program()
    if not program:
        hint = "install one of them, such as micromamba, or name it in MAMBA_EXE or CONDA_EXE"
        raise InputError("none of conda, mamba and micromamba is on PATH", hint)
    return program


def parse_dist_name(line: str) -> str:
    """Return NAME-VERSION-BUILD for a `line` of an explicit file."""
    filename = unquote(line.partition("#")[0].rpartition("/")[2])
    return re.sub(r"\.(conda|tar\.bz2)$", "", filename)


def parse_package_name(line: str) -> str:
    """Return the package name for a `line` of an explicit file."""
    return parse_dist_name(line).rsplit("-", 2)[0]


def _is_line_installed(line: str, installed: Mapping[str, CondaMetaEntry]) -> bool:
    entry = installed.get(parse_package_name(line))
    if not entry or entry.is_damaged or entry.dist_name != parse_dist_name(line):
        return False
    digest = line.partition("#")[2]
    # A missing digest, or one of another algorithm, cannot be compared.
    return digest == entry.sha256 or len(digest) != len(entry.sha256)


def list_uninstalled_lines(
    installed: Mapping[str, CondaMetaEntry], lines: Iterable[str]
) -> list[str]:
    """Return the `lines` of an explicit file whose build is not intact among `installed`."""
    return [line for line in lines if not _is_line_installed(line, installed)]


def set_activation_variables(rollback_point: RollbackPoint, variables: Mapping[str, str]) -> None:
    """Store `variables` as `conda env config vars` does, so that activation sets them."""
    if not variables:
        return
    path = rollback_point.root / "conda-meta" / "state"
    state = json.loads(path.read_bytes()) if path.is_file() else {}
    state["env_vars"] = {**state.get("env_vars", {}), **variables}
    rollback_point.save_files([path], copy=True)
    path.write_text(json.dumps(state))


def register_environment(prefix: Path) -> None:
    """Add `prefix` to the file from which `conda env list` finds it, as `conda create` does."""
    with suppress(OSError, RuntimeError, UnicodeError):  # conda works without a writable home.
        path = Path.home() / ".conda" / "environments.txt"
        path.parent.mkdir(exist_ok=True)
        with path.open("a+", encoding="utf-8") as file:
            file.seek(0)
            if str(prefix) not in file.read().splitlines():
                file.write(f"{prefix}\n")
