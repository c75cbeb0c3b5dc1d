"""`check` on locks that uv, Poetry and pixi make, and its commands as those tools run them."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
from compiled import create_torch_files
from foreign_locks import LINUX_312, list_findings
from helpers import on_linux_x86, require_interpreter, require_program

pytestmark = [on_linux_x86, pytest.mark.slow]

V100 = ("--gpu", "v100", "--driver", "580.95")
H100 = ("--gpu", "h100", "--driver", "580.95")
PROJECT = """\
[project]
name = "demo"
version = "0.1"
requires-python = ">=3.12,<3.16"
dependencies = ["torch>=2.11", "six"]

[tool.poetry]
package-mode = false
"""
# Without a local map of names, pixi would fetch one from its own server.
PIXI_PROJECT = """\
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
conda-pypi-map = { conda-forge = "names.json" }

[system-requirements]
cuda = "13"

[dependencies]
python = "3.13.*"
"""


@pytest.fixture(autouse=True)
def _tool_settings(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("POETRY_VIRTUALENVS_CREATE", "false")
    monkeypatch.setenv("POETRY_KEYRING_ENABLED", "false")
    monkeypatch.setenv("PIXI_HOME", str(tmp_path / "pixi"))


def run_shell(command):
    result = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"


def assert_fix_passes(cli, name, *flags):
    """Assert that `name` fails only on a V100, and that the file passes after its commands."""
    assert list_findings(cli("check", *flags, *H100, "--json")) == []
    assert list_findings(cli("check", *flags, "--gpu", "h100", "--json")) == []
    result = cli("check", *flags, *V100, "--json")
    assert (name, "gpu-too-old") in list_findings(result)
    (fix,) = result.json["fixes"]
    assert fix["commands"], fix["notes"]
    run_shell("\n".join(fix["commands"]))
    assert list_findings(cli("check", *flags, *V100, "--json")) == []


@pytest.mark.pypi
@pytest.mark.parametrize(
    ("program", "command", "filename"),
    [
        ("uv", "uv lock", "uv.lock"),
        ("uv", "uv export -o pylock.toml", "pylock.toml"),
        ("uv", "uv export -o requirements.txt", "requirements.txt"),
        ("uv", "uv pip compile --no-header pyproject.toml -o frozen.txt", "frozen.txt"),
        ("poetry", "poetry lock", "poetry.lock"),
    ],
)
def test_lock_of_wheels_passes_after_its_command(cli, monkeypatch, program, command, filename):
    require_program(program)
    monkeypatch.setenv("UV_PYTHON", require_interpreter("3.12").executable)
    directory = Path(os.environ["UV_PYTHON"]).parent
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    constraints = '[tool.uv]\nconstraint-dependencies = ["torch>2.10"]\n'
    Path("pyproject.toml").write_text(PROJECT + ("" if "compile" in command else constraints))
    Path(".python-version").write_text("3.12\n")
    run_shell(command)
    assert_fix_passes(cli, "torch", filename, "--pypi-only")


@pytest.mark.pypi
@pytest.mark.parametrize(
    ("name", "lines"),
    [("cupy", 'cupy = "*"\n'), ("torch", '[pypi-dependencies]\ntorch = ">=2.11"\n')],
)
def test_pixi_lock_passes_after_its_command(cli, name, lines):
    require_program("pixi")
    Path("names.json").write_text("{}")
    Path("pixi.toml").write_text(PIXI_PROJECT + lines)
    run_shell("pixi lock")
    assert_fix_passes(cli, name, "--pypi-only")


@pytest.mark.wheel_index("fixed")
def test_uv_command_adds_an_explicit_vendor_index(cli, index, vendor):
    require_program("uv")
    pypi_wheel = index.add("torch", "2.11.0", (), LINUX_312, sidecar=True)
    del pypi_wheel["hashes"]["sha256"]  # With another hash, it would not count as PyPI's wheel.
    index.add("six", "1.0", sidecar=True)
    files = create_torch_files("12.6", "70 80 90")
    wheel = vendor.add("cu126", "torch", "2.11.0+cu126", (), LINUX_312, files=files)
    vendor.add("cu126", "six", "0.5")
    Path("pyproject.toml").write_text(
        f'{PROJECT}[[tool.uv.index]]\nurl = "{index.url}"\ndefault = true\n'
    )
    wheel["url"] = wheel["url"].removeprefix("https://download-r2.pytorch.org")
    Path(".python-version").write_text("3.12\n")
    run_shell("uv lock")
    result = cli("check", *V100, "--json")
    run_shell("\n".join(result.json["fixes"][0]["commands"]))
    lock = tomllib.loads(Path("uv.lock").read_text())
    versions = {(package["name"], package["version"]) for package in lock["package"]}
    assert versions == {
        ("demo", "0.1"),
        ("six", "1.0"),
        ("torch", "2.11.0"),
        ("torch", "2.11.0+cu126"),
    }
    assert list_findings(cli("check", *V100, "--json")) == []


@pytest.mark.pypi
def test_compiled_requirements_pass_after_their_command(cli):
    require_program("uv")
    Path("constraints.txt").write_text("Torch>2.10\n")
    Path("requirements.in").write_text("-c constraints.txt\nsix\ntorch>=2.11")
    run_shell("uv pip compile requirements.in -o requirements.txt --python-version 3.12")
    assert_fix_passes(cli, "torch", "--pypi-only")
    assert Path("requirements.in").read_text().split()[:3] == ["-c", "constraints.txt", "six"]
