"""Packages from outside an environment count as installed, and are shadowed but never changed."""

import io
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import packages
import pytest
from compiled import create_torch_files
from helpers import H100, NO_GPU, both_installers, get_installed_versions, on_linux_x86
from pip_shim import build_pip_command

pytestmark = on_linux_x86
NGC_VERSION = "2.6.0a0+ecf3bae40a.nv25.1"
CPU_TORCH_FILES = {"torch/version.py": "debug = False\ncuda = None\nhip = None\n"}


def unpack_wheel(directory, *arguments, **options):
    _, content = packages.create_wheel(*arguments, **options)
    zipfile.ZipFile(io.BytesIO(content)).extractall(directory)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def get_actions(plan):
    return {item["name"]: (item["action"], "inherited" in item) for item in plan["packages"]}


@pytest.fixture
def site_directory():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    return next(Path("env").glob("lib/*/site-packages"))


@pytest.fixture
def vendor_directory(site_directory, tmp_path):
    """Return a directory that follows site-packages on `sys.path`, as the system's does."""
    (site_directory / "vendor.pth").write_text(f"{tmp_path / 'vendor'}\n")
    return tmp_path / "vendor"


@pytest.fixture
def plan(ok):
    return lambda *arguments: ok("install", *arguments, "--pypi-only", "--venv", "env", "--dry-run")


@pytest.fixture
def plugin_index(index, vendor_directory):
    """Return an index with a newer `core` than the inherited `plugin` allows."""
    unpack_wheel(vendor_directory, "core", "1")
    unpack_wheel(vendor_directory, "plugin", "1", ["core<3"])
    for version in "123":
        index.add("core", version)
        index.add("app", version, [f"core>={version}"])
    index.add("tool", "1", ["core"])
    return index


@both_installers
def test_shadowing_preserves_inherited_requirements_and_files(
    plugin_index, vendor_directory, cli, installer
):
    files = read_files(vendor_directory)
    result = cli("install", "app", "--venv", "env", "--installer", installer, "--no-verify")
    assert "shadows the inherited 1" in result.out, result.err
    assert get_installed_versions() == {"app": "2", "core": "2"}
    assert read_files(vendor_directory) == files


@pytest.mark.parametrize(
    ("installer", "requirement", "expected"),
    [
        ("uv", "tool", {"tool": "1"}),
        pytest.param("pip", "app", {"app": "2", "core": "2"}, marks=pytest.mark.slow),
    ],
)
def test_printed_commands_give_the_planned_result(
    plugin_index, ok, installer, requirement, expected
):
    request = (requirement, "--venv", "env", "--installer", installer, "-i", plugin_index.url)
    for command in ok("pick", *request)["commands"]:
        python = Path("env/bin/python").absolute()
        command = command.replace(f"{python} -m pip", shlex.join(build_pip_command(python)))
        subprocess.run(command, shell=True, check=True)
    assert get_installed_versions() == expected


def test_uv_tables_ignore_inherited_packages(plugin_index, ok):
    assert '"core' in ok("pick", "core", "--venv", "env", "--format", "uv")["pyproject"]


@pytest.mark.parametrize(
    ("version", "files", "flags", "action"),
    [
        (NGC_VERSION, create_torch_files("12.8", "80 90"), H100, "keep"),
        (NGC_VERSION, create_torch_files("12.8", "80 90"), NO_GPU, "keep"),
        (NGC_VERSION, create_torch_files("12.8", "70"), H100, "replace"),
        ("2.5.1+computecanada", CPU_TORCH_FILES, NO_GPU, "keep"),
        ("2.5.1+computecanada", CPU_TORCH_FILES, H100, "replace"),
        ("2.5.1+computecanada", {"torch/__init__.py": ""}, H100, "keep"),
    ],
)
def test_vendor_torch_is_kept_if_it_fits(
    index, vendor_directory, plan, version, files, flags, action
):
    unpack_wheel(vendor_directory, "torch", version, files=files)
    index.add("torch", "2.10.0")
    index.add("trainer", "1", ["torch>=2"])
    result = plan("trainer", *flags)
    assert get_actions(result) == {"torch": (action, True), "trainer": ("install", False)}
    assert any("the inherited torch" in note for note in result["notes"]) == (action == "replace")


def test_vendor_torchvision_follows_a_shadowed_torch(index, vendor_directory, plan):
    unpack_wheel(vendor_directory, "torch", NGC_VERSION)
    unpack_wheel(vendor_directory, "torchvision", "0.20.0a0", ["torch"])
    index.add("torch", "2.10.0")
    index.add("torchvision", "0.25.0", ["torch==2.10.0"])
    assert get_actions(plan("torchvision", *H100))["torchvision"] == ("keep", True)
    assert get_actions(plan("torch>=2.7", *H100))["torchvision"] == ("replace", True)


def test_torchvision_is_selected_for_the_inherited_torch(index, vendor_directory, plan):
    unpack_wheel(vendor_directory, "torch", "2.5.1+computecanada")
    for torch, torchvision in (("2.5.1", "0.20.1"), ("2.10.0", "0.25.0")):
        index.add("torch", torch)
        index.add("torchvision", torchvision, [f"torch=={torch}"])
    result = plan("torchvision", *H100)
    assert get_actions(result) == {"torch": ("keep", True), "torchvision": ("install", False)}


def test_inherited_substitute_is_not_removed(index, vendor_directory, plan):
    unpack_wheel(vendor_directory, "onnxruntime-gpu", "1.22.0")
    index.add("onnxruntime", "1.22.0")
    result = plan("onnxruntime", "--backend", "cpu", *NO_GPU)
    assert result["remove"] == []


def test_exact_sync_removes_only_own_packages(plugin_index, site_directory, vendor_directory, ok):
    ok("lock", "tool", "core==1", "-o", "lock.txt")
    unpack_wheel(vendor_directory, "extra", "1")
    unpack_wheel(vendor_directory, "user", "1", ["extra"])
    unpack_wheel(site_directory, "extra", "2")
    result = ok("sync", "lock.txt", "--venv", "env", "--exact", "--no-verify")
    assert get_actions(result) == {"core": ("keep", True), "tool": ("install", False)}
    assert result["remove"] == ["extra"]
    assert get_installed_versions() == {"tool": "1"}


def test_lock_that_breaks_an_inherited_package_is_refused(plugin_index, ok, cli):
    ok("lock", "app", "-o", "lock.txt")
    result = cli("sync", "lock.txt", "--venv", "env", "--exact")
    assert result.status == 1
    assert "the environment inherits: plugin" in result.err


@pytest.mark.parametrize("venv", ["env", "new"])
def test_package_on_pythonpath_is_kept_and_cannot_be_shadowed(
    index, site_directory, ok, cli, monkeypatch, venv
):
    unpack_wheel("modules", "core", "1")
    index.add("core", "2")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("modules"))
    request = ("--venv", venv, "--dry-run")
    assert get_actions(ok("install", "core", *request)) == {"core": ("keep", True)}
    assert "Python would import core 1 in " in cli("install", "core>=2", *request).err


def test_egg_info_in_a_source_tree_does_not_block_its_project(site_directory, ok, monkeypatch):
    project = packages.write_project(Path("project").absolute(), "app", "1")
    (project / "app.egg-info").mkdir()
    (project / "app.egg-info/PKG-INFO").write_text(packages.format_metadata("app", "1"))
    monkeypatch.setenv("PYTHONPATH", str(project))
    result = ok("install", "./project", "--venv", "env", "--dry-run", "--no-index")
    assert result["packages"][0]["action"] == "replace"


def test_package_for_another_python_is_not_kept(index, vendor_directory, plan, cli, monkeypatch):
    unpack_wheel(vendor_directory, "old", "1", tag="cp39-cp39-linux_x86_64")
    unpack_wheel(vendor_directory, "stable", "1", tag="cp39-abi3-linux_x86_64")
    index.add("old", "1")
    actions = get_actions(plan("old", "stable"))
    assert actions == {"old": ("replace", True), "stable": ("keep", True)}
    monkeypatch.setenv("PYTHONPATH", str(vendor_directory))
    result = cli("install", "old", "--venv", "env", "--dry-run")
    assert "is built for another version of Python (cp39-cp39)" in result.err


def test_sync_shadows_a_package_for_another_python(index, vendor_directory, ok):
    unpack_wheel(vendor_directory, "old", "1", tag="cp39-cp39-linux_x86_64")
    index.add("old", "1")
    ok("lock", "old", *NO_GPU, "-o", "out.txt")
    plan = ok("sync", "out.txt", *NO_GPU, "--venv", "env", "--dry-run")
    assert get_actions(plan) == {"old": ("replace", True)}
