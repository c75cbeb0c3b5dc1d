"""pip and uv, which are used only to install wheels that are on disk, and to uninstall."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol
lazy import subprocess
lazy import tempfile
lazy from importlib import metadata

from packaging.utils import canonicalize_name

from accelpick.config.installer_config import UV_INSTALLATION_VARIABLES
from accelpick.environment.target import Interpreter
from accelpick.errors import InputError, InstallerError
from accelpick.models.release import allows_python_version
from accelpick.prefixes import get_venv_command
from accelpick.progress import set_activity_detail
from accelpick.redaction import redact_output
from accelpick.threads import has_address_space_limit
lazy from accelpick.index.metadata import read_local_wheel_metadata

log = logging.getLogger("accelpick")
_REPORTED_OUTPUT_LINE_COUNT = 20
# A longer line is a compiler's command, which is slow to redact and says little.
_MAX_DETAIL_LENGTH = 300
# These change only how files are installed. Any other setting could redirect the installation.
_INHERITED_INSTALLER_VARIABLES = ("UV_CACHE_DIR", *UV_INSTALLATION_VARIABLES)
# uv starts threads in proportion to the number of cores, and each reserves address space.
_LOW_CONCURRENCY_VARIABLES = {
    "MALLOC_ARENA_MAX": "1",
    "UV_CONCURRENT_DOWNLOADS": "2",
    "UV_CONCURRENT_INSTALLS": "2",
}

type Subcommand = Literal["install", "uninstall"]


class ProcessError(InstallerError):
    """A child process has failed with `exit_status`, after printing the redacted `output`."""

    def __init__(self, message: str, output: str, exit_status: int) -> None:
        super().__init__(message, "-v shows all of its output")
        self.output = output
        self.exit_status = exit_status


class Installer(Protocol):
    """A program that installs wheels."""

    no_cache_flags: Sequence[str]  # The flags for a retry, if its cache can cause a failure.
    # The flags that keep it from uninstalling an inherited package that a wheel is to shadow.
    shadowing_flags: Sequence[str]

    def build_command(self, subcommand: Subcommand, python: str) -> list[str]:
        """Return the command for the environment of `python`, without the package arguments."""


def _list_permission_flags(interpreter: Interpreter) -> list[str]:
    """`TargetEnvironment.require_writable` has already checked that the user allows this."""
    return ["--break-system-packages"] if interpreter.is_externally_managed else []


class UvInstaller:
    """The uv on PATH."""

    no_cache_flags: Sequence[str] = ("--no-cache",)
    shadowing_flags: Sequence[str] = ()

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        executable = shutil.which("uv")
        if not executable:
            raise InputError("uv is not on PATH", "install it, or use --installer pip")
        self._executable = executable

    def build_command(self, subcommand: Subcommand, python: str) -> list[str]:
        command = [self._executable, "pip", subcommand, "--python", python]
        command += ["--no-config", "--no-python-downloads", "--offline"]
        command += _list_permission_flags(self._interpreter)
        if subcommand == "install":
            command.append("--reinstall")
        else:
            command += self.no_cache_flags
        return command


class PipInstaller:
    """accelpick's own pip if it supports `interpreter`, and otherwise that interpreter's pip."""

    no_cache_flags: Sequence[str] = ()
    shadowing_flags: Sequence[str] = ("--ignore-installed",)

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter

    def build_command(self, subcommand: Subcommand, python: str) -> list[str]:
        # pip runs under the target's Python even with --python, so it has to support that version.
        python_info = self._interpreter.python_info
        supported_versions = metadata.metadata("pip")["Requires-Python"]
        if allows_python_version(supported_versions, python_info["version"]):
            program = [sys.executable, "-I", "-m", "pip", "--python", python]
        elif python_info["pip_wheels"]:
            program = [python, "-I", os.path.join(python_info["pip_wheels"][-1], "pip")]
        else:
            program = [python, "-I", "-m", "pip"]
        flags = ["--force-reinstall", "--no-cache-dir"] if subcommand == "install" else ["--yes"]
        flags += _list_permission_flags(self._interpreter)
        return [*program, "--isolated", "--disable-pip-version-check", subcommand, *flags]


def create_installer(name: str | None, interpreter: Interpreter) -> Installer:
    """Return uv if `name` is "uv", and otherwise pip. Raise an `InputError` if uv is missing."""
    return UvInstaller(interpreter) if name == "uv" else PipInstaller(interpreter)


def _report_output_line(line: str) -> str:
    """Show `line` as the detail of the current activity, and return it."""
    if line.strip() and len(line) <= _MAX_DETAIL_LENGTH:
        set_activity_detail(redact_output(line.strip()))
    return line


def run_subprocess(
    command: Sequence[str],
    activity: str,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    lock_descriptor: int | None = None,
) -> None:
    """Run `command`, and raise an `InstallerError` that says "`activity` failed" if it fails.

    The child inherits `lock_descriptor`, so that the lock is held if it outlives this process.
    """
    log.debug("running %s", " ".join(command))
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            pass_fds=[lock_descriptor] if lock_descriptor is not None and os.name != "nt" else [],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        message = f"{activity} failed: cannot run {command[0]}: {error.strerror}"
        raise InstallerError(message) from None
    with process:
        assert process.stdout
        try:
            output = redact_output("".join(map(_report_output_line, process.stdout)).strip())
        except BaseException:
            process.kill()
            # The pipe closes once its children have exited too, and no longer change any file.
            process.stdout.read()
            process.wait()
            raise
    log.debug("%s", output)
    if process.returncode:
        tail = "\n".join(output.splitlines()[-_REPORTED_OUTPUT_LINE_COUNT:])
        raise ProcessError(f"{activity} failed\n{tail}", output, process.returncode)


def _get_installer_variables() -> dict[str, str]:
    """Return this process's environment variables without the settings of pip and uv."""
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED_INSTALLER_VARIABLES or not name.startswith(("PIP_", "UV_"))
    }
    if has_address_space_limit():
        env |= _LOW_CONCURRENCY_VARIABLES
    return env | {"PIP_CONFIG_FILE": os.devnull}


def _run_installer(
    installer: Installer,
    subcommand: Subcommand,
    python: str,
    arguments: Sequence[str],
    lock_descriptor: int | None,
    before_retry: Callable[[], None] | None = None,
) -> None:
    command = [*installer.build_command(subcommand, python), *arguments]
    activity = f"{subcommand}ing"
    env = _get_installer_variables()
    try:
        run_subprocess(command, activity, env=env, lock_descriptor=lock_descriptor)
    except InstallerError:
        # The cache may be read-only, full or corrupt, and the output need not say so.
        if set(installer.no_cache_flags) <= set(command):
            raise
        if before_retry:
            before_retry()
        command += installer.no_cache_flags
        run_subprocess(command, activity, env=env, lock_descriptor=lock_descriptor)


def get_wheel_project_name(wheel: Path) -> str:
    return canonicalize_name(wheel.name.partition("-")[0])


def _stage_wheel(wheel: Path, staging_directory: Path) -> Path:
    """Return a path to `wheel` that an installer will accept, and prefer to any other wheel."""
    name, version, *tags = wheel.name.split("-")
    public_version, separator, _ = version.partition("+")
    # pip rejects a wheel whose local version is in its file name but not in its metadata.
    if separator and read_local_wheel_metadata(wheel).version == public_version:
        staged_path = staging_directory / "-".join([name, public_version, *tags])
    elif len(os.listdir(wheel.parent)) > 1:  # The installer might prefer another file there.
        staged_path = staging_directory / wheel.name
    else:
        return wheel  # uv recognises a wheel by its path, and then need not unpack it again.
    try:
        staged_path.symlink_to(wheel.absolute())
    except OSError:  # Windows reserves symbolic links for administrators.
        shutil.copy(wheel, staged_path)
    return staged_path


def install_wheels(
    installer: Installer,
    python: str,
    wheels: Sequence[Path],
    lock_descriptor: int | None = None,
    flags: Sequence[str] = (),
    before_retry: Callable[[], None] | None = None,
) -> None:
    """Install `wheels` by name and version, so that `pip freeze` shows pins and not paths.

    `before_retry` removes what a failed attempt has left half done.
    """
    with tempfile.TemporaryDirectory(prefix="accelpick-") as staging_directory:
        lines = []
        for wheel in wheels:
            path = _stage_wheel(wheel, Path(staging_directory))
            name, version, *_ = path.name.split("-")
            lines += [f"--find-links {path.parent.absolute().as_uri()}", f"{name}=={version}"]
        requirements_file = Path(staging_directory, "pins.txt")
        requirements_file.write_text("\n".join(dict.fromkeys(lines)))
        arguments = [*flags, "--no-index", "--no-deps", "-r", str(requirements_file)]
        _run_installer(installer, "install", python, arguments, lock_descriptor, before_retry)


def uninstall_packages(
    installer: Installer, python: str, names: Sequence[str], lock_descriptor: int | None = None
) -> None:
    _run_installer(installer, "uninstall", python, names, lock_descriptor)


def create_venv(base_interpreter: Interpreter, directory: Path) -> None:
    version = base_interpreter.python_info["version"]
    command = get_venv_command(base_interpreter.executable, version, directory)
    run_subprocess(command, f"creating the environment {directory}")
