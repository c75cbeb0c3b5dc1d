"""`check` on locks that the tests write, with the wheel index or a loopback index as the source."""

import json
from pathlib import Path

import pytest
from compiled import create_fatbin, create_linked_library
from foreign_locks import (
    LINUX_312,
    create_poetry_package,
    create_uv_member,
    create_uv_package,
    list_findings,
    write_flat_uv_lock,
    write_pixi_lock,
    write_poetry_lock,
    write_uv_lock,
)
from helpers import on_linux_x86

import accelpick

pytestmark = [on_linux_x86, pytest.mark.wheel_index("fixed")]

V100 = ("--gpu", "v100", "--driver", "580.95")
H100 = ("--gpu", "h100", "--driver", "580.95")
# PyPI's torch 2.11.0 is for CUDA 13, which has dropped the V100, and 2.10.0 is for CUDA 12.8.
NEW_TORCH, OLD_TORCH = "2.11.0", "2.10.0"
TOO_OLD = [("torch", "gpu-too-old")]


@pytest.fixture
def check(cli):
    """Return a function that checks offline, on a machine whose toolkit has NVIDIA's libraries."""

    def run_check(*arguments, toolkit="12.8"):
        flags = ("--offline", "--no-fixes", "--json", "--cuda-toolkit", toolkit)
        return cli("check", *arguments, *flags)

    return run_check


@pytest.fixture(autouse=True)
def _no_supports(request, monkeypatch):
    """Check one GPU instead of all known ones, except in the tests of `supports`."""
    if "supports" not in request.node.name:
        monkeypatch.setattr("accelpick.checking.supports.list_known_gpus", lambda **_: [])


def test_report_has_findings_and_supports(check):
    write_flat_uv_lock({"torch": NEW_TORCH})
    report = check(*V100, toolkit="13.0").json
    (finding,) = report["findings"]
    assert (finding["name"], finding["version"], finding["file"]) == ("torch", NEW_TORCH, "uv.lock")
    assert finding["cause"] == "gpu-too-old"
    assert "v100" in finding["machine"]
    support = report["supports"]["uv.lock"]
    assert (support["gpus"][0], support["driver"], support["glibc"]) == ("sm_75", "580", "2.28")
    assert support["limited_by"]["gpus"]["sm_70"] == "torch 2.11.0"
    assert check("--gpu", "none", toolkit="13.0").json["supports"] == report["supports"]
    assert list_findings(check(*H100, toolkit="13.0")) == []


@pytest.mark.parametrize(
    ("versions", "machine", "expected"),
    [
        ({"torch": OLD_TORCH, "nvidia-cudnn-cu12": "9.19.0.56"}, V100, ("nvidia-cudnn-cu12", "gpu-too-old")),
        ({"torch": OLD_TORCH, "torchvision": "0.21.0"}, H100, ("torchvision", "torch-extension-mismatch")),
        ({"torch": "2.2.2", "numpy": "2.2.6"}, H100, ("torch", "numpy-abi")),
        ({"torch": "2.10.0+cpu"}, H100, ("torch", "cpu-build-on-gpu")),
        ({"jax": "0.6.2", "jaxlib": "0.6.2"}, H100, ("jax", "cpu-build-on-gpu")),
        ({"torch": OLD_TORCH}, ("--gpu", "gfx942"), ("torch", "wrong-vendor-build")),
        ({"torch": OLD_TORCH}, ("--gpu", "a100", "--driver", "470.82"), ("torch", "driver-too-old")),
        ({"cupy-cuda12x": "13.6.0"}, ("--gpu", "none"), ("cupy-cuda12x", "no-gpu")),
    ],
)  # fmt: skip
def test_fault_is_found(check, versions, machine, expected):
    write_flat_uv_lock(versions)
    assert expected in list_findings(check(*machine))


def test_backend_flag_accepts_a_cpu_build(check):
    write_flat_uv_lock({"torch": "2.10.0+cpu"})
    assert list_findings(check(*H100, "--backend", "torch=cpu")) == []


def test_library_must_be_in_the_lock_or_in_a_toolkit(check):
    write_flat_uv_lock({"cupy-cuda12x": "13.6.0"})
    assert list_findings(check(*H100, toolkit="none")) == [("cupy-cuda12x", "missing-library")]
    assert list_findings(check(*H100)) == []


def test_fleet_names_the_machine_of_each_finding(check):
    write_flat_uv_lock({"torch": OLD_TORCH})
    Path("fleet").mkdir()
    for name, libc in (("old", "glibc 2.17"), ("new", "glibc 2.35")):
        machine = {"os": "linux", "arch": "x86_64", "libc": libc}
        Path(f"fleet/{name}.json").write_text(json.dumps(machine))
    findings = check("--machine", "fleet").json["findings"]
    assert [(item["machine"], item["cause"]) for item in findings] == [("old", "old-glibc")]


def test_unexamined_packages_are_unchecked(check):
    sdist = {"url": "http://127.0.0.1:9/slow-1.0.tar.gz"}
    write_uv_lock(
        create_uv_member(["slow", "native", "torch"]),
        create_uv_package("slow", "1.0", wheels=[], sdist=sdist),
        create_uv_package("native", "1.0"),
        create_uv_package("torch", "99.0"),
    )
    result = check(*H100)
    assert [item["name"] for item in result.json["unchecked"]] == ["native", "slow", "torch"]
    assert (result.status, check(*H100, "--strict").status) == (0, 1)


def test_uv_forks_follow_the_projects_python(check):
    edges = [
        {"name": "torch", "version": OLD_TORCH, "marker": "python_full_version < '3.13'"},
        {"name": "torch", "version": NEW_TORCH, "marker": "python_full_version >= '3.13'"},
    ]
    write_uv_lock(
        create_uv_member(edges),
        create_uv_package("torch", OLD_TORCH),
        create_uv_package("torch", NEW_TORCH, tag=LINUX_312.replace("312", "313")),
    )
    assert check(*V100).json["checked"][0]["python"] == "3.13"  # The newest that has wheels.
    Path(".venv").mkdir()
    Path(".venv/pyvenv.cfg").write_text("home = /usr/bin\nversion_info = 3.13.2\n")
    Path(".python-version").write_text("# The cluster's.\n3.12\n")
    machine = accelpick.Machine("linux", "x86_64", "3.14", "glibc 2.35")
    report = accelpick.check([], machine, accelpick.Options(offline=True), fixes=False)
    assert report.results[0].machine.python == "3.12"


def test_python_flag_outside_requires_python_is_a_finding(check):
    write_flat_uv_lock({"torch": OLD_TORCH})
    assert list_findings(check(*H100, "--python-version", "3.11")) == [(None, "python-version")]


def test_uv_extras_groups_and_conflicts(check):
    def create_edge(extra):
        version = {"old": OLD_TORCH, "new": NEW_TORCH}[extra]
        return {"name": "torch", "version": version, "marker": f"extra == 'extra-4-demo-{extra}'"}

    extras = {"old": [{"name": "trainer"}], "new": [{"name": "trainer"}]}
    write_uv_lock(
        create_uv_member(**{"optional-dependencies": extras}),
        create_uv_package("trainer", "1", map(create_edge, extras), "py3-none-any"),
        create_uv_package("torch", OLD_TORCH),
        create_uv_package("torch", NEW_TORCH),
        conflicts=[[{"package": "demo", "extra": name} for name in extras]],
    )
    assert "--extra selects one: new, old" in " ".join(check(*V100).json["notes"])
    assert list_findings(check(*V100, "--extra", "old")) == []
    findings = check(*V100, "--all-extras").json["findings"]
    assert {item["environment"] for item in findings} == {"extra new"}
    assert check(*V100, "--extra", "old", "--extra", "new").status == 2
    assert check(*V100, "--extra", "absent").status == 2


def test_workspace_member_is_found_from_its_directory(check, monkeypatch):
    write_uv_lock(
        create_uv_member(),
        create_uv_member(["torch"], "model", "model"),
        create_uv_package("torch", NEW_TORCH),
        manifest={"members": ["demo", "model"]},
    )
    Path("pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["model"]\n')
    Path("model/src").mkdir(parents=True)
    Path("model/pyproject.toml").write_text('[project]\nname = "model"\n')
    assert list_findings(check(*V100)) == []
    assert list_findings(check(*V100, "--package", "model", toolkit="13.0")) == TOO_OLD
    monkeypatch.chdir("model/src")
    assert list_findings(check(*V100, toolkit="13.0")) == TOO_OLD


def test_poetry_markers_and_optional_groups(check):
    torch = create_poetry_package("torch", NEW_TORCH, groups=["main", "train"])
    markers = {"main": 'extra == "gpu"', "train": 'sys_platform == "linux"'}
    write_poetry_lock(torch | {"markers": markers}, extras={"gpu": ["torch"]})
    Path("pyproject.toml").write_text("[tool.poetry.group.train]\noptional = true\n")
    assert list_findings(check(*V100)) == []
    assert list_findings(check(*V100, "--extra", "gpu", toolkit="13.0")) == TOO_OLD
    assert list_findings(check(*V100, "--group", "train", toolkit="13.0")) == TOO_OLD


def test_old_poetry_lock_is_walked_from_the_project(check):
    constraints = [
        {"version": "~2.10", "markers": 'sys_platform == "darwin"'},
        {"version": "^2.11", "markers": 'sys_platform == "linux"'},
    ]
    packages = [
        {"name": "trainer", "version": "1", "dependencies": {"Torch": constraints}},
        {"name": "torch", "version": NEW_TORCH},
        {"name": "torch", "version": OLD_TORCH},
    ]
    files = [create_poetry_package("torch", v)["files"][0] for v in (OLD_TORCH, NEW_TORCH)]
    write_poetry_lock(*packages, version="1.1", metadata={"files": {"torch": files}})
    Path("pyproject.toml").write_text('[tool.poetry.dependencies]\ntrainer = "*"\n')
    assert list_findings(check(*V100, toolkit="13.0")) == TOO_OLD


@pytest.mark.parametrize("version", [5, 6])
def test_each_pixi_environment_is_checked(check, version):
    cuda = {
        "pytorch-2.10.0-cuda129_mkl_py312_h0_303": ["python", "__cuda", "cuda-version >=12.9,<13"],
        "cuda-version-12.9-h0_3": [],
        "libcudnn-9.14.0.64-h0_0": ["cuda-version >=12,<13"],
    }
    cpu = {"pytorch-2.10.0-cpu_mkl_py312_h0_103": ["python"]}
    write_pixi_lock({"cpu": cpu, "gpu": cuda}, version)
    assert list_findings(check(*V100)) == [("libcudnn", "gpu-too-old")]
    assert list_findings(check(*H100)) == []
    assert list_findings(check(*H100, "--environment", "cpu")) == [("pytorch", "cpu-build-on-gpu")]
    assert list_findings(check("--platform", "macos-arm64")) == [(None, "unavailable")]


def test_vendor_index_option_selects_the_build(check):
    Path("requirements.txt").write_text(
        "--extra-index-url https://download.pytorch.org/whl/cpu\n"
        "torch==2.10.0 ; sys_platform == 'linux'\ntorch==2.11.0 ; sys_platform == 'darwin'\n"
    )
    (finding,) = check(*H100, "--pypi-only", "--python-version", "3.12").json["findings"]
    assert (finding["version"], finding["cause"]) == ("2.10.0+cpu", "cpu-build-on-gpu")


@pytest.fixture
def kernels(index):
    """Publish a project whose release 3 has dropped the V100, and a project that requires it."""
    for version, targets in (("1", "70 80"), ("2", "70 80"), ("3", "80 90")):
        files = {"kernels/_C.so": create_linked_library(create_fatbin(targets, isa=(8, 4)))}
        index.add("kernels", version, (), LINUX_312, files, sidecar=True)
    index.add("helper", "1", sidecar=True)
    index.add("helper", "2", sidecar=True)


@pytest.mark.usefixtures("kernels")
def test_fix_relaxes_only_the_failing_requirement(cli):
    Path("requirements.in").write_text("kernels>=3\nhelper\n")
    Path("requirements.txt").write_text(
        "# This file is autogenerated by pip-compile with Python 3.12\n#\n"
        "#    pip-compile requirements.in\n#\nhelper==1\nkernels==3\n"
    )
    result = cli("check", *V100, "--json")
    assert list_findings(result) == [("kernels", "gpu-too-old")]
    (fix,) = result.json["fixes"]
    assert fix["changes"] == [{"name": "kernels", "version": "2", "replaces": "3"}]
    assert fix["commands"][-1] == "pip-compile requirements.in -o requirements.txt"
    assert fix["notes"] == ["this replaces the project's kernels>=3"]


@pytest.mark.usefixtures("kernels")
def test_unpinned_requirement_is_checked_at_its_newest_release(cli):
    Path("requirements.txt").write_text("kernels\n")
    result = cli("check", *V100, "--python-version", "3.12")
    assert result.status == 1
    assert "gpu-too-old: kernels 3 " in result.out
    assert "kernels   3   ->   2" in result.out


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("filename", ["pylock.toml", "lock.txt"])
def test_own_lock_passes_after_its_command(cli, ok, filename):
    ok("lock", "kernels", *H100, "--python-version", "3.12", "-o", filename)
    before = Path(filename).read_bytes()
    result = cli("check", filename, *V100, "--json")
    assert list_findings(result) == [("kernels", "gpu-too-old")]
    assert Path(filename).read_bytes() == before
    ok(*result.json["fixes"][0]["commands"][0].split()[1:])
    assert ok("check", filename, *V100, "--offline")["supports"][filename]["glibc"] == "2.28"


@pytest.mark.parametrize(
    ("filename", "text", "expected"),
    [
        ("uv.lock", "version = 2\n", "version 2 of uv's format"),
        ("uv.lock", "version = 1\n[[package]]\nname = 'a'\n", "'source' is missing"),
        ("uv.lock", "version = 1\n<<<<<<< HEAD\n", "merge conflict"),
        ("uv.lock", "version = 1\n", "has no project"),
        ("poetry.lock", "[[package", "cannot read poetry.lock"),
        ("pixi.lock", "version: 3\n", "version 3 of pixi's format"),
        ("pyproject.toml", "[project]\n", "is not a lock"),
        ("requirements.txt", "", "has no requirements"),
    ],
)
def test_unreadable_file_is_bad_input(check, filename, text, expected):
    Path(filename).write_text(text)
    result = check(filename, *V100)
    assert result.status == 2
    assert expected in result.json["error"]["message"]


@pytest.mark.usefixtures("kernels")
def test_password_of_an_index_is_not_printed(cli, index):
    url = index.url.replace("://", "://user:s3cret@")
    Path("requirements.txt").write_text(f"--index-url {url}\nkernels==3\n")
    result = cli("check", *V100, "--python-version", "3.12")
    assert "uv pip compile" in result.out
    assert "s3cret" not in result.out + result.err
