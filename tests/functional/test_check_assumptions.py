"""What `check` concludes where a driver, a library or a wheel is not stated or not usable."""

import json
from pathlib import Path

import pytest
from compiled import create_fatbin, create_linked_library
from foreign_locks import (
    LINUX_312,
    create_uv_member,
    create_uv_package,
    list_findings,
    write_flat_uv_lock,
    write_uv_lock,
)
from helpers import on_linux_x86

pytestmark = [on_linux_x86, pytest.mark.wheel_index("fixed")]

H100 = ("--gpu", "h100", "--driver", "580.95")
STATIC_METADATA = "Metadata-Version: 2.4\nName: scipy\nVersion: 9.0\n"


@pytest.fixture
def check(cli, request, monkeypatch):
    """Return a function that checks for Python 3.12. Only tests of `supports` compute that."""
    if "supports" not in request.node.name:
        monkeypatch.setattr("accelpick.checking.supports.list_known_gpus", lambda **_: [])

    def run_check(*arguments, toolkit="none"):
        flags = ("--json", "--python-version", "3.12", "--cuda-toolkit", toolkit)
        return cli("check", *arguments, *flags)

    return run_check


def test_assumed_driver_is_no_finding(check):
    write_flat_uv_lock({"torch": "2.11.0"})
    flags = ("--offline", "--no-fixes", "--gpu", "h100")
    result = check(*flags, toolkit="13.0")
    assert list_findings(result) == []
    reasons = [item["reason"] for item in result.json["unchecked"] if item["name"] == "torch"]
    assert any("driver 580 or later" in reason for reason in reasons)
    result = check(*flags, "--driver", "535", toolkit="13.0")
    assert list_findings(result) == [("torch", "driver-too-old")]


def write_old_machine():
    Path("old.json").write_text(json.dumps({"os": "linux", "arch": "x86_64", "libc": "glibc 2.17"}))
    return "old.json"


def add_kernels(index, name, version, targets, isa, **options):
    library = create_linked_library(create_fatbin(targets, "90", isa=isa), **options)
    index.add(name, version, (), LINUX_312, {f"{name}/_C.so": library}, sidecar=True)


def test_own_lock_is_not_refused_for_an_assumed_driver(check, index, ok):
    add_kernels(index, "kernels", "1", "80 90", (9, 0), needs=["libcudart.so.13"])
    index.add("nvidia-cuda-runtime", "13.0.96", (), LINUX_312, sidecar=True)
    ok("lock", "kernels", *H100, "--python-version", "3.12", "-o", "pylock.toml")
    assert list_findings(check("--gpu", "h100")) == []
    result = check("--gpu", "h100", "--driver", "535", "--no-fixes")
    assert {cause for _, cause in list_findings(result)} == {"driver-too-old"}


def write_dependency_pins(index, name):
    """Write pins whose only GPU code is in the dependency `name`, which loads cuBLAS."""
    add_kernels(index, name, "99", "80 90", (8, 4), strings=["libcublas.so.12"])
    index.add("whisper", "1", [name], sidecar=True)
    Path("requirements.txt").write_text(f"whisper==1\n{name}==99\n")


@pytest.mark.wheel_index("bundled")
def test_known_dependency_has_to_run_on_the_gpu(check, index):
    write_dependency_pins(index, "ctranslate2")
    assert list_findings(check(*H100, "--no-fixes")) == [("ctranslate2", "missing-library")]
    assert list_findings(check("--gpu", "v100", "--no-fixes")) == [("ctranslate2", "gpu-too-old")]
    assert list_findings(check(*H100, "--backend", "ctranslate2=cpu")) == []
    assert list_findings(check("--gpu", "none")) == []


def test_supports_shows_the_limits_of_optional_gpu_code(check, index):
    write_dependency_pins(index, "kernels")
    result = check("--gpu", "v100")
    assert list_findings(result) == []
    assert result.json["supports"]["requirements.txt"]["gpus"][0] == "sm_80"


def test_fix_pins_a_new_dependency_whose_newest_release_needs_a_newer_glibc(check, index):
    old_tag = "cp312-cp312-manylinux_2_17_x86_64"
    index.add("model", "1", ["runtime"], old_tag, sidecar=True)
    index.add("model", "2", (), LINUX_312, sidecar=True)
    index.add("runtime", "1", (), old_tag, sidecar=True)
    index.add("runtime", "2", (), LINUX_312, sidecar=True)
    Path("requirements.txt").write_text("model==2\n")
    (fix,) = check("--machine", write_old_machine()).json["fixes"]
    versions = {change["name"]: change["version"] for change in fix["changes"]}
    assert versions == {"model": "1", "runtime": "1"}


def test_fix_pins_a_dependency_that_only_the_lock_records(check, index):
    old_tag = "cp312-cp312-manylinux_2_17_x86_64"
    index.add("model", "1", sidecar=True)
    index.add("runtime", "1", (), old_tag, sidecar=True)
    index.add("runtime", "2", (), LINUX_312, sidecar=True)
    model = create_uv_package("model", "1", ["runtime"], "py3-none-any")
    write_uv_lock(create_uv_member(["model"]), model, create_uv_package("runtime", "2"))
    (fix,) = check("--machine", write_old_machine()).json["fixes"]
    assert fix["changes"] == [{"name": "runtime", "version": "1", "replaces": "2"}]


@pytest.mark.parametrize("platform", ["macosx_12_0_arm64", "manylinux_2_28_x86_64"])
def test_fix_pins_a_dependency_that_only_another_wheel_declares(check, index, platform):
    old_tag = "cp312-cp312-manylinux_2_17_x86_64"
    for version, requirement in (("1", "runtime"), ("2", "runtime>=2")):
        index.add("model", version, (), old_tag, sidecar=True)
        index.add("model", version, [requirement], f"cp312-cp312-{platform}", sidecar=True)
    index.add("runtime", "1", (), old_tag, sidecar=True)
    index.add("runtime", "2", (), LINUX_312, sidecar=True)
    write_flat_uv_lock({"model": "3"})
    (fix,) = check("--machine", write_old_machine()).json["fixes"]
    versions = {change["name"]: change["version"] for change in fix["changes"]}
    assert versions == {"model": "1", "runtime": "1"}


def test_fix_does_not_add_an_sdist_that_would_be_a_finding(check, index):
    old_tag = "cp312-cp312-manylinux_2_17_x86_64"
    index.add("model", "1", ["scipy"], old_tag, sidecar=True)
    index.add("scipy", "1.0", (), old_tag, sidecar=True)
    index.add("scipy", "9.0", (), LINUX_312, sidecar=True)
    index.add_sdist("scipy", "9.0", extra_files={"PKG-INFO": STATIC_METADATA})
    write_flat_uv_lock({"model": "2"})
    (fix,) = check("--machine", write_old_machine()).json["fixes"]
    versions = {change["name"]: change["version"] for change in fix["changes"]}
    assert versions == {"model": "1", "scipy": "1.0"}


def test_cudnn_is_not_taken_for_part_of_a_toolkit(check):
    write_flat_uv_lock({"onnxruntime-gpu": "1.22.0"})
    (package,) = check(*H100, "--offline", toolkit="12.8").json["unchecked"]
    assert "nvidia-cudnn-cu12" in package["reason"]


@pytest.mark.wheel_index("bundled")
def test_sdist_does_not_replace_an_accelerator_wheel_on_an_old_glibc(check):
    packages = [
        create_uv_package(name, "3.0", sdist={"url": f"http://127.0.0.1:9/{name}-3.0.tar.gz"})
        for name in ("xgboost", "plain")
    ]
    write_uv_lock(create_uv_member(["xgboost", "plain"]), *packages)
    result = check("--machine", write_old_machine(), "--offline", "--no-fixes")
    assert list_findings(result) == [("xgboost", "old-glibc")]
    assert [package["name"] for package in result.json["unchecked"]] == ["plain"]
