"""Constants, markers and subprocess helpers that tests share."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from venv import EnvBuilder

import pip_shim
import pytest
from pip._internal.operations.freeze import freeze

from accelpick.environment import target
from accelpick.lockfile.store import read_locks
from accelpick.wheel_index.default import get_default_wheel_index

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
PYTHON = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
HOST_TAG = f"{PYTHON}-manylinux_2_28_x86_64"
V100 = ("--gpu", "v100", "--driver", "580.95.05")
H100 = ("--gpu", "h100", "--driver", "580.95.05")
NO_GPU = ("--gpu", "none")
both_installers = pytest.mark.parametrize("installer", ["pip", "uv"])
# For tests that build from source or install several times, where pip takes seconds.
uv_and_slow_pip = pytest.mark.parametrize(
    "installer", [pytest.param("pip", marks=pytest.mark.slow), "uv"]
)
both_formats = pytest.mark.parametrize("lock", ["requirements.txt", "pylock.toml"])
on_linux_x86 = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="installs wheels that are tagged for Linux x86_64",
)


def require_program(program):
    """Return the path of `program`. If it is missing, skip the test, or fail it if CI is set."""
    path = shutil.which(program)
    if path is None:
        end_test = pytest.fail if os.environ.get("CI") else pytest.skip
        end_test(f"needs {program}")
    return path


def require_interpreter(*versions):
    """Return the first of these versions of Python that is installed, or skip the test."""
    find_version = partial(target.Interpreter.find_version, wheel_index=get_default_wheel_index())
    interpreter = next(filter(None, map(find_version, versions)), None)
    return interpreter or pytest.skip(f"needs one of Python {', '.join(versions)}")


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_process(*arguments, shell_setup="true", **options):
    """Run accelpick as a process, after the shell commands in `shell_setup`."""
    command = ["sh", "-c", f'{shell_setup} && exec "$@"', "sh", sys.executable, "-m", "accelpick"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    process = subprocess.run([*command, *arguments], errors="surrogateescape", **options)
    assert "Traceback" not in (process.stderr or "")
    return CommandResult(process.returncode, process.stdout, process.stderr)


def run_python_code(code, venv="env"):
    command = [Path(venv, "bin", "python").absolute(), "-IB", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def run_pip_freeze(venv="env"):
    (site_directory,) = Path(venv).glob("lib/*/site-packages")
    return "\n".join(freeze(paths=[str(site_directory)], skip={"pip"})).splitlines()


def run_plain_installer(installer, *arguments, venv="env"):
    """Run pip or uv without accelpick on `venv`, which is created if it does not exist."""
    if not Path(venv).exists():
        EnvBuilder(symlinks=True).create(venv)
    command = (
        ["uv", "pip", "install", "-p", venv]
        if installer == "uv"
        else [*pip_shim.build_pip_command(Path(venv, "bin", "python").absolute()), "install"]
    )
    index_variables = (
        {"UV_INDEX_URL": os.environ["PIP_INDEX_URL"]} if "PIP_INDEX_URL" in os.environ else {}
    )
    return subprocess.run(
        [*command, *arguments], env=os.environ | index_variables, capture_output=True, text=True
    )


def get_installed_versions(venv="env"):
    directories = Path(venv).glob("lib/*/site-packages/*.dist-info")
    pairs = (directory.stem.rpartition("-")[::2] for directory in directories)
    return {
        name.replace("_", "-"): version
        for name, version in pairs
        if name not in ("pip", "setuptools")
    }


def get_locked_versions(path):
    """Return the version of each package in the lock at `path`."""
    (lock,) = read_locks(Path(path), wheel_index=get_default_wheel_index()).values()
    return {entry.name: entry.version for entry in lock.entries}


def run_git(*arguments):
    command = [
        "git",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.com",
        "-C",
        "repo",
        *arguments,
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def parse_dockerfile(dockerfile):
    """Return the instructions of `dockerfile`, and the content of its here-documents by path."""
    pattern = re.compile(r"^COPY <<'(\w+)' (\S+)\n(.*?)^\1\n", re.MULTILINE | re.DOTALL)
    text = Path(dockerfile).read_text()
    lines = [line for line in pattern.sub("", text).split("\n") if line and line[0] != "#"]
    return lines, {path: body for _, path, body in pattern.findall(text)}


def run_dockerfile(dockerfile, opt_directory):
    """Run the instructions of `dockerfile` in a shell, with `opt_directory` in place of /opt."""
    lines, files = parse_dockerfile(dockerfile)
    (opt_directory / "accelpick").mkdir(parents=True)
    for path, body in files.items():
        (opt_directory / path.removeprefix("/opt/")).write_text(body)
    steps = [re.sub("^ENV", "export", line).removeprefix("RUN ") for line in lines[2:]]
    script = "\n".join(steps).replace("/opt/", f"{opt_directory}/")
    subprocess.run(["sh", "-ec", script], check=True)
