"""torch for Windows on Arm, from PyTorch's index and from NVIDIA's."""

import shlex
import subprocess
import sys
from pathlib import Path

import packages
import pytest
from helpers import NO_GPU, both_formats, get_locked_versions
from loopback import Server

pytestmark = pytest.mark.wheel_index("bundled")
WINDOWS = ("--platform", "windows-aarch64", "--python-version", "3.13")
SPARK = ("--gpu", "sm_121", "--driver", "616.10")
TAG = "cp313-cp313-win_arm64"
each_machine = pytest.mark.parametrize(
    ("gpu_flags", "version"), [(NO_GPU, "2.15.0+cpu"), (SPARK, "2.14.0+cu134")]
)


@pytest.fixture(autouse=True)
def _publish_wheels(index, vendor, monkeypatch):
    nvidia = Server()
    monkeypatch.setenv("ACCELPICK_MIRROR", f"{vendor.mirror},https://pypi.nvidia.com={nvidia.root}")
    for name, version, requires, tag in (
        ("torch", "2.14.0+cu134", ["filelock"], TAG),
        ("filelock", "99.0", [], packages.ANY),
    ):
        filename, data = packages.create_wheel(name, version, requires, tag)
        nvidia.list(f"/nvtorch_oot/{name}/", f"/nvtorch_oot/{name}/{filename}", data)
    vendor.add("cpu", "torch", "2.15.0+cpu", ["filelock"], TAG)
    vendor.add("cpu", "torch", "2.16.0+cpu", ["filelock"], "cp313-cp313-win_amd64")
    vendor.add("cpu", "filelock", "99.0")
    index.add("filelock", "3.0")
    index.add("setuptools", "80.0")
    index.add("torch", "2.16.0", ["filelock"], "cp313-cp313-win_amd64")
    yield
    nvidia.close()


@each_machine
def test_listing_decides_the_release(pins, gpu_flags, version):
    assert pins("torch", *WINDOWS, *gpu_flags) == {"torch": version, "filelock": "3.0"}


@pytest.mark.slow
def test_offline_pick_takes_no_unconfirmed_build(ok, cli):
    picks = ok("pick", "torchvision", "torchaudio", "torch", *WINDOWS, *SPARK, "--offline")["picks"]
    assert {pick["version"] for pick in picks} == {"2.14.0+cu134", "0.29.0+cu134", "2.11.0+cu134"}
    assert cli("pick", "torchvision", *WINDOWS, *NO_GPU, "--offline").status == 1


@pytest.mark.slow
@both_formats
@each_machine
def test_lock_has_the_vendors_wheel(ok, lock, gpu_flags, version):
    ok("lock", "torch", *WINDOWS, *gpu_flags, "-o", lock)
    assert get_locked_versions(lock) == {"torch": version, "filelock": "3.0"}
    plan = ok("sync", lock, *WINDOWS, *gpu_flags, "--dry-run", "--venv", "new")
    assert {package["name"] for package in plan["packages"]} == {"torch", "filelock"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-m", "pip", "install", "--platform=win_arm64", "--only-binary=:all:"],
        ["uv", "pip", "install", "--python-platform=aarch64-pc-windows-msvc"],
    ],
    ids=["pip", "uv"],
)
@each_machine
def test_printed_command_installs_the_wheel(ok, index, command, gpu_flags, version):
    flags = ("--dry-run", "--venv", "new", "--installer", "pip")
    arguments = shlex.split(ok("install", "torch", *WINDOWS, *gpu_flags, *flags)["commands"][-1])
    options = ["--python-version=3.13", "--target=site", f"--index-url={index.url}"]
    subprocess.run([*command, *options, *arguments[arguments.index("install") + 1 :]], check=True)
    names = {path.stem for path in Path("site").glob("*.dist-info")}
    assert names == {f"torch-{version}", "filelock-3.0"}


def test_nvidias_build_needs_driver_615(cli):
    flags = ("--gpu", "sm_120", "--driver", "610.10", "--offline", "--backend", "cuda")
    result = cli("pick", "torch", *WINDOWS, *flags)
    assert (result.status, "needs driver 615" in result.err) == (1, True), result.err


def test_wheel_variants_on_the_vendors_page_get_a_note(vendor, ok):
    filename = f"torch-2.15.0+cpu-{TAG}-armv9.whl"
    vendor.list("/whl/cpu/torch/", f"/whl/cpu/{filename}", b"a variant")
    plan = ok("install", "torch", *WINDOWS, *NO_GPU, "--dry-run", "--venv", "new")
    assert any("has wheel variants (armv9)" in note for note in plan["notes"])


def test_assumed_driver_runs_nvidias_build(ok):
    picks = ok("pick", "torch", *WINDOWS, "--gpu", "sm_121", "--offline")["picks"]
    assert picks[0]["version"] == "2.14.0+cu134"
