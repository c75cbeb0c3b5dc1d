"""`install`, `sync`, scripts and Dockerfiles write the loader hook, and locks store its input."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from compiled import compile_library, create_onnxruntime_files
from helpers import (
    HOST_TAG,
    NO_GPU,
    V100,
    both_formats,
    on_linux_x86,
    run_dockerfile,
    run_plain_installer,
    run_python_code,
)

from accelpick.lockfile.store import read_locks

pytestmark = on_linux_x86
TARGET = ("--venv", "env", "--no-verify", "--installer", "uv")
LOAD_CUBLAS = "import ctypes, onnxruntime; print(ctypes.CDLL('libcublas.so.12').get_version())"


@pytest.fixture(scope="module")
def cublas(tmp_path_factory):
    path = tmp_path_factory.mktemp("cublas") / "libcublas.so.12"
    return compile_library(path, "int get_version() { return 1209; }", f"-Wl,-soname,{path.name}")


@pytest.fixture(autouse=True)
def _publish_packages(index, cublas, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    files = create_onnxruntime_files("12.8", "70 90") | {"onnxruntime/__init__.py": ""}
    index.add("onnxruntime-gpu", "1.23.2", tag=HOST_TAG, files=files)
    files = {"nvidia/lib/libcublas.so.12": cublas, "nvidia/lib/libcublasLt.so.12": ""}
    index.add("nvidia-cublas-cu12", "12.9", files=files)
    index.add("nvidia-cuda-runtime-cu12", "12.9", files={"nvidia/lib/libcudart.so.12": ""})
    for name in ("cuda-nvrtc", "cufft", "curand"):
        index.add(f"nvidia-{name}-cu12", "12.9")
    index.add("nvidia-cudnn-cu12", "9.10.2.21", files={"nvidia/lib/libcudnn.so.9": ""})


def list_hook_files():
    return sorted(path.suffix for path in Path("env").rglob("_accelpick_*"))


def test_install_writes_a_hook_that_is_uninstalled_with_the_package(ok):
    plan = ok("install", "onnxruntime-gpu", *V100, *TARGET)
    assert any("pip or uv alone does not" in note for note in plan["notes"])
    assert run_python_code(LOAD_CUBLAS) == "1209"
    subprocess.run(["uv", "pip", "uninstall", "-p", "env", "onnxruntime-gpu"], check=True)
    assert list_hook_files() == []


def test_doctor_reports_a_missing_hook_and_install_adds_it_to_a_kept_package(ok, cli):
    ok("lock", "onnxruntime-gpu", *V100, "-o", "out.txt")
    run_plain_installer("uv", "-r", "out.txt")
    Path("log").write_text("OSError: libcublas.so.12: cannot open shared object file")
    arguments = ("doctor", "--venv", "env", "--no-verify", *V100)
    findings = cli(*arguments, "--log", "log", "--json").json["findings"]
    assert [finding["cause"] for finding in findings] == ["missing-library"]
    plan = ok(*shlex.split(findings[0]["fix"][0])[1:], "--no-verify")
    assert {package["action"] for package in plan["packages"]} == {"keep"}
    assert run_python_code(LOAD_CUBLAS) == "1209"
    assert "loader hook" not in cli(*arguments, "--json").out


def test_cpu_fallback_gets_no_hook(index, ok):
    index.add("app", "1", ["onnxruntime-gpu", "nvidia-cublas-cu12"])
    plan = ok("install", "app", *NO_GPU, *TARGET)
    assert (list_hook_files(), "loader hook" in str(plan["notes"])) == ([], False)


@both_formats
def test_sync_writes_the_hook_of_a_format_2_lock(ok, lock):
    ok("lock", "onnxruntime-gpu", *V100, "-o", lock)
    assert re.search(r"format = 2$", Path(lock).read_text(), re.MULTILINE)
    ok("sync", lock, *V100, *TARGET)
    assert run_python_code(LOAD_CUBLAS) == "1209"


def test_format_1_lock_takes_libraries_from_the_wheel_index_and_is_not_stale(ok, wheel_index):
    path = Path("out.txt")
    ok("lock", "onnxruntime-gpu", *V100, "-o", path)
    text = path.read_text().replace("format = 2", "format = 1")
    text, count = re.subn(r"# \[libraries\]\n.*?# \]\n", "", text, flags=re.DOTALL)
    path.write_text(text)
    (lock,) = read_locks(path, wheel_index=wheel_index).values()
    assert (count, lock.shared_libraries["onnxruntime-gpu"][0]) == (1, "libcublas.so.12")
    ok("lock", "--check", "-o", path)


def test_lock_with_a_path_as_library_name_is_rejected(ok, cli):
    path = Path("out.txt")
    ok("lock", "onnxruntime-gpu", *V100, "-o", path)
    path.write_text(path.read_text().replace('"libcublas', '"../libcublas'))
    result = cli("sync", path, *V100, *TARGET)
    assert (result.status, "library cannot be '../libcublas.so.12'" in result.err) == (2, True)


def test_script_writes_the_hook(ok, driver):
    ok("bootstrap", "onnxruntime-gpu", *V100, "-o", "setup.sh")
    # With the packages installed, the script's pip has nothing to download.
    ok("install", "onnxruntime-gpu", *V100, *TARGET)
    for path in Path("env").rglob("_accelpick_*"):
        path.unlink()
    driver("0", "70 V100")
    subprocess.run(["sh", "setup.sh", "--venv", "env", "--no-verify"], check=True)
    assert run_python_code(LOAD_CUBLAS) == "1209"


def test_dockerfile_writes_the_hook(ok, tmp_path):
    ok("bootstrap", "onnxruntime-gpu", *V100, "-o", "Dockerfile")
    # uv replaces ensurepip and pip, which would take most of the time.
    text = Path("Dockerfile").read_text().replace("-m venv", "-m venv --without-pip")
    uv_command = 'uv pip install --index-url "$PIP_INDEX_URL"'
    Path("Dockerfile").write_text(text.replace("pip install", uv_command))
    run_dockerfile("Dockerfile", tmp_path / "opt")
    assert run_python_code(LOAD_CUBLAS, "opt/venv") == "1209"
