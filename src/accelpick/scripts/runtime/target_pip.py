"""Finding a recent pip for the target environment, and running it and other code there.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from accelpick.errors import InputError, InstallerError, NetworkError
from accelpick.prefixes import find_in_site_packages, get_python_path, is_conda_prefix
from accelpick.scripts.runtime.console import run_command
from accelpick.scripts.runtime.installed_packages import read_installed_versions
from accelpick.scripts.runtime.interpreter_selection import Selection
from accelpick.scripts.runtime.model import PipWheel
from accelpick.transactions.transaction import Transaction

MIN_PIP_MAJOR_VERSION = 21  # Earlier versions do not recognize current wheel tags.
DOWNLOAD_TIMEOUT_SECONDS = 60
# The directory of the embedded package is on the path only while it is imported.
_LAUNCHER_TEMPLATE = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); "
    "from accelpick.scripts.runtime.{module} import {function}; del sys.path[0]; {function}()"
)


def _get_runtime_command(prefix: Path, module: str, function: str) -> list[str]:
    """Return the command with which the Python of `prefix` calls `function` of `module`."""
    source = _LAUNCHER_TEMPLATE.format(module=module, function=function)
    return [str(get_python_path(prefix)), "-I", "-c", source, str(Path(__file__).parents[3])]


def query_environment(
    prefix: Path, function: str, request: object = None, pip_wheel: str = ""
) -> Any:
    """Return the JSON that `function` of `requirement_checker` prints for `request` in `prefix`."""
    process = subprocess.run(
        [*_get_runtime_command(prefix, "requirement_checker", function), pip_wheel],
        input=json.dumps(request),
        capture_output=True,
        errors="replace",
    )
    if process.returncode:
        reason = process.stderr.strip().rpartition("\n")[2]
        raise InstallerError(f"cannot read the packages in {prefix}: {reason}")
    # A .pth file may have printed earlier lines.
    return json.loads(process.stdout.splitlines()[-1])


def _is_recent_version(version: str) -> bool:
    return int(version.partition(".")[0]) >= MIN_PIP_MAJOR_VERSION


def find_pip_wheel(prefix: Path, selection: Selection, temporary_directory: Path) -> str:
    """Return the path of a wheel of a recent pip, or an empty string if `prefix` has one."""
    if _is_recent_version(read_installed_versions(prefix).get("pip", "0")):
        return ""
    if is_conda_prefix(prefix) and find_in_site_packages(prefix, "pip"):
        return ""
    # Debian's Python has none unless python3-venv is installed.
    for path in reversed(selection.pip_wheels):
        if _is_recent_version(os.path.basename(path).split("-")[1]):
            return path
    python, wheel = selection.python, selection.lock.pip_wheel
    if not wheel:
        raise InputError(f"{python} comes without a recent pip", "install its venv package")
    return str(_download_pip(wheel, python, temporary_directory))


def run_pip(
    transaction: Transaction,
    arguments: Sequence[str],
    description: str,
    *,
    pip_wheel: str = "",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Run the environment's pip, or the one in `pip_wheel`, as part of `transaction`."""
    root = transaction.rollback_point.root
    command = [*_get_runtime_command(root, "pip_runner", "run_pip"), str(root), pip_wheel]
    command += ["--disable-pip-version-check", "--no-input", *arguments]
    run_command(command, description, cwd=cwd, env=env, lock_descriptor=transaction.lock_descriptor)
    transaction.rollback_point.read_log()


def install_pip(transaction: Transaction, pip_wheel: str) -> None:
    arguments = [
        "--isolated",
        "install",
        "--quiet",
        "--upgrade",
        "--no-compile",
        "--no-index",
    ]
    run_pip(transaction, [*arguments, pip_wheel], "installing pip", pip_wheel=pip_wheel)


def _download_pip(wheel: PipWheel, python: str, directory: Path) -> Path:
    """Download `wheel` into `directory`, verify its hash, and return its path."""
    path = directory / wheel.filename
    if path.exists():
        return path
    try:
        with urlopen(os.path.expandvars(wheel.url), timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
            path.write_bytes(response.read())
    except OSError as error:
        raise NetworkError(f"{python} comes without pip, and {wheel.url} failed: {error}") from None
    if hashlib.sha256(path.read_bytes()).hexdigest() != wheel.sha256:
        raise NetworkError(f"{wheel.url} has the wrong hash")
    return path
