"""An offline `pick` keeps the Triton of a vendor's torch, although a dependency requires PyPI's."""

import shlex
import subprocess
import tomllib
from pathlib import Path
from venv import EnvBuilder

import pytest
from helpers import HOST_TAG, get_installed_versions, on_linux_x86

pytestmark = [on_linux_x86, pytest.mark.wheel_index("bundled")]

TORCH = "torch==2.14.1+rocm7.2"
MACHINE = ("--gpu", "mi300x", "--rocm", "7.2", "--offline")


def test_commands_and_uv_tables_omit_triton_from_pypi(ok):
    plan = ok("pick", "mamba-ssm", *MACHINE, "--installer", "uv", "--format", "uv")
    assert [line for line in plan["requirements"] if "triton" in line] == ["triton-rocm>=3.5.0"]
    removal, installation = plan["commands"][-2:]
    assert removal == "uv pip uninstall triton triton-rocm"
    assert shlex.split(installation)[:4] == ["uv", "pip", "install", "torch==2.13.0+rocm7.2"]
    assert tomllib.loads(plan["pyproject"])["tool"]["uv"]["exclude-dependencies"] == ["triton"]


def test_requested_triton_needs_no_removal(ok):
    plan = ok("pick", TORCH, "triton", *MACHINE, "--format", "uv")
    assert len(plan["commands"]) == 1
    assert tomllib.loads(plan["pyproject"])["tool"]["uv"]["exclude-dependencies"] == ["triton"]


@pytest.mark.slow
@pytest.mark.real_pip
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_commands_leave_the_files_of_the_vendor_triton(ok, index, vendor, monkeypatch, installer):
    path = "triton/origin.py"
    vendor.add("rocm7.2", "torch", "2.14.1+rocm7.2", ["triton-rocm==3.8.0"], HOST_TAG)
    for version in ("3.8.0", "3.9.0"):
        vendor.add("rocm7.2", "triton-rocm", version, files={path: "vendor"})
    index.add("triton", "3.9.0", files={path: "pypi"})
    index.add("comfy-kitchen", "0.2.45", ["triton"])
    monkeypatch.setenv("UV_INDEX_URL", index.url)
    EnvBuilder(symlinks=True, with_pip=installer == "pip").create("env")
    flags = ("--installer", installer, "--python", "env/bin/python")
    plan = ok("pick", TORCH, "comfy-kitchen[tilelang]==0.2.45", *MACHINE, *flags)
    subprocess.run(["bash", "-ec", "\n".join(plan["commands"])], check=True)
    versions = get_installed_versions()
    assert (versions.get("triton"), versions["triton-rocm"]) == (None, "3.8.0")
    assert [file.read_text() for file in Path("env").glob(f"lib/*/*/{path}")] == ["vendor"]
