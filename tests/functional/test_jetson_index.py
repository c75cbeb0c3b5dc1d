"""The third party's index for JetPack 6, which needs an opt-in. The host is a stubbed Orin."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from compiled import compile_library
from devpi import FakeDevpi
from helpers import (
    PYTHON,
    both_formats,
    both_installers,
    get_installed_versions,
    get_locked_versions,
    run_plain_installer,
    run_python_code,
)

pytestmark = pytest.mark.wheel_index("bundled")
ALLOW = ("--allow-index", "jetson-ai-lab")
ORIN = ("--gpu", "orin", "--jetpack", "6.2")
INSTALL = ("--venv", "env", "--no-verify")
EXPECTED_VERSIONS = {
    "torch": "2.8.0",
    "torchvision": "0.23.0",
    "numpy": "1.26.4",
    "filelock": "3.0",
    "nvidia-cudss-cu12": "0.8.0.10",
}


@pytest.fixture
def jetson(index, monkeypatch):
    """Return the index, which also mirrors PyPI's wheels of the same names and versions."""
    server = FakeDevpi("jp6/cu126")
    monkeypatch.setenv("ACCELPICK_MIRROR", f"https://pypi.jetson-ai-lab.io={server.root}")
    for python_tag in ("cp310-cp310", PYTHON):
        server_tag = f"{python_tag}-manylinux_2_28_aarch64"
        for name, version, requires in (
            ("torch", "2.8.0", ["filelock"]),
            ("torch", "2.10.0", ["filelock"]),
            ("torchvision", "0.23.0", ["torch", "numpy"]),
            ("onnxruntime-gpu", "1.24.0", ["numpy"]),
        ):
            files = {f"{name.replace('-', '_')}.py": "ORIGIN = 'jetson'"}
            server.add_wheel(name, version, requires, f"{python_tag}-linux_aarch64", files)
            server.add_wheel(name, version, requires, server_tag, stage="root/pypi")
            if name != "onnxruntime-gpu":
                index.add(name, version, requires, server_tag)
    server.add_wheel("filelock", "99.0")
    index.add("filelock", "3.0")
    index.add("numpy", "1.26.4")
    index.add("numpy", "2.2.6")
    index.add("nvidia-cudss-cu12", "0.8.0.10", ["nvidia-cublas-cu12"])
    index.add("nvidia-cublas-cu12", "12.9.2.10")
    index.add("detector", "1.0", ["torchvision"])
    yield server
    server.close()


@pytest.fixture
def set_cuda(driver, system, monkeypatch, tmp_path):
    """Make the host an Orin on JetPack 6.2. The returned function changes its driver's CUDA."""
    # uv caches the platform of each interpreter.
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    system(machine="aarch64")

    def configure_driver(cuda):
        driver("0", "87 Orin", cuda=cuda, nvml="3")

    configure_driver("12060")
    return configure_driver


def get_torch_origin(venv="env"):
    return run_python_code("import torch; print(torch.ORIGIN)", venv)


@pytest.mark.parametrize("python", ["3.10", pytest.param("3.12", marks=pytest.mark.slow)])
def test_refusal_gives_a_command_that_works_without_contacting_the_index(jetson, cli, python):
    flags = (*ORIN, "--python-version", python, "--json")
    error = cli("pick", "detector", *flags).json["error"]
    assert error["cause"] == "index-not-allowed"
    assert not jetson.paths

    _, *arguments = shlex.split(error["hint"].splitlines()[0])
    (command,) = cli(*arguments).json["commands"]
    assert f"torch @ {jetson.root}/jp6/cu126/+f/" in command
    assert not [path for path in jetson.paths if "filelock" in path or "root/pypi" in path]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ("torch==2.9.0", *ORIN),
        ("torch", *ORIN, "--pypi-only"),
        ("torch", "--gpu", "orin", "--jetpack", "6.0"),
        ("torch", "--gpu", "xavier", "--jetpack", "5.1"),
    ],
)
def test_index_is_not_suggested_where_it_has_no_solution(cli, arguments):
    result = cli("pick", *arguments, "--python-version", "3.10", "--offline")
    assert result.status == 1
    assert "--allow-index" not in result.err


def test_inspect_does_not_contact_the_index(jetson, cli):
    assert cli("inspect", "torch==2.8.0+cu126.jetson", *ORIN).status != 0
    assert not jetson.paths


def test_unknown_index_name_is_rejected(cli):
    result = cli("pick", "torch", *ORIN, "--allow-index", "jetson")
    assert result.status == 2
    assert "jetson-ai-lab" in result.err


def test_offline_command_names_the_files(ok, monkeypatch):
    monkeypatch.setenv("ACCELPICK_ALLOW_INDEX", "jetson-ai-lab")
    flags = (*ORIN, "--python-version", "3.10", "--offline")
    (command,) = ok("pick", "torchvision", "onnxruntime", *flags)["commands"]
    assert command.count(" @ https://pypi.jetson-ai-lab.io/jp6/cu126/+f/") == 3
    assert "--find-links" not in command


@pytest.mark.slow
def test_lock_remembers_the_opt_in(jetson, ok):
    ok("lock", "detector", *ORIN, "--python-version", "3.10", *ALLOW, "-o", "pylock.toml")
    ok("lock", "--upgrade", "-o", "pylock.toml")
    assert get_locked_versions("pylock.toml") == EXPECTED_VERSIONS | {"detector": "1.0"}


@pytest.mark.slow
@both_installers
def test_install_replaces_pypis_wheel_and_later_installs_keep_it(jetson, set_cuda, ok, installer):
    assert run_plain_installer(installer, "torch==2.8.0").returncode == 0
    flags = (*INSTALL, "--installer", installer)
    ok("install", "torchvision", *ALLOW, *flags)
    assert get_installed_versions() == EXPECTED_VERSIONS
    assert get_torch_origin() == "jetson"

    jetson.requests.clear()
    ok("install", "detector", *flags)
    ok("install", "--upgrade", "torch", "torchvision", *flags)
    assert get_installed_versions() == EXPECTED_VERSIONS | {"detector": "1.0"}
    assert get_torch_origin() == "jetson"
    assert not jetson.paths


@pytest.mark.slow
@both_installers
def test_printed_command_installs_the_jetson_wheels(jetson, set_cuda, ok, installer):
    plan = ok("pick", "torchvision", *ALLOW, "--installer", "pip")
    arguments = shlex.split(plan["commands"][-1])
    process = run_plain_installer(installer, *arguments[arguments.index("install") + 1 :])
    assert process.returncode == 0, process.stderr
    ok("install", "detector", *INSTALL)
    assert get_installed_versions() == EXPECTED_VERSIONS | {"detector": "1.0"}
    assert get_torch_origin() == "jetson"


@pytest.mark.slow
@both_formats
@both_installers
def test_lock_is_synced_on_jetpack_6_only(jetson, set_cuda, ok, cli, installer, lock):
    ok("lock", "torchvision", *ALLOW, "-o", lock)
    for jetpack in ("6.0", "7.2"):
        assert cli("sync", lock, *INSTALL, "--jetpack", jetpack).status == 1
    assert run_plain_installer(installer, "torch==2.8.0").returncode == 0
    ok("sync", lock, *INSTALL, "--installer", installer)
    assert get_installed_versions() == EXPECTED_VERSIONS
    assert get_torch_origin() == "jetson"


@pytest.mark.slow
def test_uv_project_installs_the_jetson_wheels(jetson, index, set_cuda, cli):
    project = cli("pick", "torchvision", *ALLOW, "--format", "uv").out
    header = '[project]\nname = "demo"\nversion = "1"\n'
    Path("pyproject.toml").write_text(project.replace("[project]\n", header))
    command = ["uv", "sync", "--python", sys.executable, "--default-index", index.url]
    subprocess.run(command, check=True)
    assert get_installed_versions(".venv") == EXPECTED_VERSIONS
    assert get_torch_origin(".venv") == "jetson"


@pytest.mark.slow
def test_torch_loads_cudss_from_its_wheel(jetson, index, set_cuda, ok):
    library = compile_library("libcudss.so.0", "int x;", "-Wl,-soname,libcudss.so.0")
    files = {"nvidia/cu12/lib/libcudss.so.0": library}
    index.add("nvidia-cudss-cu12", "0.9", ["nvidia-cublas-cu12"], files=files)
    files = {"torch/__init__.py": "import ctypes; ctypes.CDLL('libcudss.so.0'); ORIGIN = 'jetson'"}
    jetson.add_wheel("torch", "2.11.0", (), f"{PYTHON}-linux_aarch64", files)
    ok("install", "torch", *ALLOW, *INSTALL)
    assert get_torch_origin() == "jetson"


@pytest.mark.slow
def test_script_runs_on_jetpack_6_only(jetson, set_cuda, ok):
    ok("bootstrap", "torchvision", *ALLOW, "-o", "setup.sh")
    command = ["sh", "setup.sh", "--no-verify"]
    set_cuda("13020")
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert not Path(".venv").exists()
    set_cuda("12060")
    subprocess.run(command, check=True)
    assert get_installed_versions(".venv") == EXPECTED_VERSIONS
    assert get_torch_origin(".venv") == "jetson"
