"""A bootstrap script has the guards of `sync`, and repairs what another tool left half done."""

import io
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import packages
import pytest
from channels import SITE, get_conda_packages
from helpers import NO_GPU, get_installed_versions, on_linux_x86, run_plain_installer

pytestmark = on_linux_x86


def run_script(*arguments):
    command = ["sh", "setup.sh", "--venv", "env", "--no-verify", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_script_refuses_only_requirements_that_its_lock_would_break(index, ok):
    for version in "12":
        index.add("core", version)
        index.add("torch", f"2.{version}")
    index.add("direct", "1", ["core<2"])
    index.add("optional", "1", ["core<2; extra == 'more'", "core<2; python_version < '3'"])
    index.add("through-extra", "1", ["optional[more]"])
    index.add("broken-already", "1", ["core<1"])
    index.add("linked", "1", files={"linked/_C.so": "\0libtorch_cpu.so\0"})
    index.add("torchvision", "0.1")
    index.add("numpy", "1.26.4")
    ok("bootstrap", "core==2", "torch==2.2", "--pypi-only", *NO_GPU, "-o", "setup.sh")
    names = ["direct", "optional", "through-extra", "broken-already", "linked", "torchvision"]
    assert run_plain_installer("uv", "--no-deps", "core==1", "torch==2.1", *names).returncode == 0
    before = sorted(Path("env").rglob("*"))

    process = run_script()

    assert process.returncode == 1
    assert "is installed: direct, linked, through-extra, torchvision\n" in process.stderr
    assert sorted(Path("env").rglob("*")) == before


@pytest.mark.slow
def test_script_reverts_a_local_project_whose_version_breaks_a_package(index, ok):
    index.add("core", "1")
    index.add("plugin", "1", ["core<2"])
    packages.write_project(Path("core"), "core", "2")
    ok("bootstrap", "./core", *NO_GPU, "-o", "setup.sh")
    assert run_plain_installer("uv", "plugin").returncode == 0
    process = run_script()
    assert (process.returncode, "is installed: plugin" in process.stderr) == (1, True)
    assert get_installed_versions() == {"core": "1", "plugin": "1"}


@pytest.mark.real_pip
@pytest.mark.slow
def test_script_reinstalls_half_installed_packages(index, ok):
    for name in ("alpha", "beta"):
        index.add(name, "1")
    ok("bootstrap", "alpha", "beta", *NO_GPU, "-o", "setup.sh")
    venv.create("env", symlinks=True)
    assert run_plain_installer("uv", "alpha", "beta").returncode == 0
    damaged_paths = [Path("env", SITE, name) for name in ("alpha.py", "beta-1.dist-info/RECORD")]
    for path in damaged_paths:
        path.unlink()
    process = run_script()
    assert (process.returncode, "WARNING" in process.stderr) == (0, False), process.stderr
    assert all(path.exists() for path in damaged_paths)


@pytest.mark.parametrize("manager", ["conda", "pip"])
@pytest.mark.slow
def test_conda_script_does_not_break_a_package_outside_its_lock(
    channel, program, index, ok, manager
):
    channel.add_python()
    for version in "12":
        channel.add_module("core", version)
    channel.add_module("plugin", "1", depends=["core >=1,<2.0a0"])
    index.add("plugin", "1", ["core<2"])
    ok("bootstrap", "core=2", "--installer", "conda", *NO_GPU, "-o", "setup.sh")
    ok("install", "core=1", "-p", "env", *NO_GPU)
    ok("install", "plugin", "-p", "env", "--installer", manager, *NO_GPU)
    process = run_script()
    assert (process.returncode, "is installed: plugin" in process.stderr) == (1, True)
    assert get_conda_packages()["core"] == "1 py_0"
    assert get_installed_versions() == {"core": "1", "plugin": "1"}


@pytest.mark.slow
def test_script_keeps_and_does_not_break_inherited_packages(index, ok):
    for version in "12":
        index.add("core", version)
    index.add("plugin", "1", ["core<2"])
    assert run_plain_installer("uv", "plugin", venv="base").returncode == 0
    venv.create("env", symlinks=True)
    Path("env", SITE, "base.pth").write_text(str(Path("base", SITE).absolute()))
    for version, expected_status in (("2", 1), ("1", 0)):
        ok("bootstrap", f"core=={version}", *NO_GPU, "-o", "setup.sh")
        assert run_script().returncode == expected_status
    assert get_installed_versions() == {}
    assert get_installed_versions("base") == {"core": "1", "plugin": "1"}


@pytest.mark.parametrize(
    ("version", "tag", "reason"),
    [
        ("1", "cp37-cp37m-linux_x86_64", "It is built for another version of Python."),
        pytest.param("0.9", packages.ANY, "It has the version 0.9.", marks=pytest.mark.slow),
        pytest.param("1", "cp37-abi3-linux_x86_64", None, marks=pytest.mark.slow),
    ],
)
def test_script_checks_a_locked_package_on_pythonpath(index, ok, monkeypatch, version, tag, reason):
    index.add("my-core", "1")
    ok("bootstrap", "my-core", *NO_GPU, "-o", "setup.sh")
    _, content = packages.create_wheel("my-core", version, tag=tag)
    zipfile.ZipFile(io.BytesIO(content)).extractall("modules")
    monkeypatch.setenv("PYTHONPATH", "modules")
    process = run_script()
    assert (process.returncode, Path("env").exists()) == ((1, False) if reason else (0, True))
    assert not reason or reason in process.stderr


@pytest.mark.slow
def test_script_shadows_an_inherited_package_that_is_built_for_another_python(index, ok):
    index.add("core", "1", tag=f"cp3{sys.version_info.minor}-abi3-linux_x86_64")
    assert run_plain_installer("uv", "core", venv="base").returncode == 0
    Path("base", SITE, "core-1.dist-info/WHEEL").write_text("Tag: cp37-cp37m-linux_x86_64\n")
    venv.create("env", symlinks=True)
    Path("env", SITE, "base.pth").write_text(str(Path("base", SITE).absolute()))
    ok("bootstrap", "core", *NO_GPU, "-o", "setup.sh")
    assert run_script().returncode == 0
    assert get_installed_versions() == get_installed_versions("base") == {"core": "1"}


def test_script_does_not_shadow_the_framework_of_an_inherited_extension(index, ok):
    for version in "12":
        index.add("torch", f"2.{version}")
    index.add("numpy", "1.26.4")
    index.add("linked", "1", files={"linked/_C.so": "\0libtorch_cpu.so\0"})
    assert run_plain_installer("uv", "torch==2.1", "linked", venv="base").returncode == 0
    venv.create("env", symlinks=True)
    Path("env", SITE, "base.pth").write_text(str(Path("base", SITE).absolute()))
    ok("bootstrap", "torch==2.2", "--pypi-only", *NO_GPU, "-o", "setup.sh")
    result = run_script()
    assert (result.returncode, get_installed_versions()) == (1, {})
    assert "linked" in result.stderr
