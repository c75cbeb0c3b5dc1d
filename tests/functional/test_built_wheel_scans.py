"""A wheel that is built from source is checked against its binaries, before it is installed."""

import base64
from pathlib import Path

import pytest
from compiled import LINUX, compile_library, create_fatbin, create_linked_library
from helpers import H100, NO_GPU, PYTHON, V100, get_installed_versions, on_linux_x86
from packages import create_project_files

pytestmark = on_linux_x86

AMPERE = create_fatbin("80 86 90", "90", isa=(8, 4))
TARGET = ("--venv", "env", "--no-verify")
CUBLAS = "libcublas.so.12"
SYMBOL = "_ZN2at3newEv"


def create_source_files(library, requires=()):
    """Return the files of the project `kernels`, whose wheel contains `library`."""
    files = create_project_files("kernels", "1.0", requires, tag=f"{PYTHON}-linux_x86_64")
    files["backend.py"] += (
        "def build_wheel(directory, *args, **kwargs):\n"
        f"    library = base64.b64decode({base64.b64encode(library)!r})\n"
        "    files = {'kernels/__init__.py': '', 'kernels/_C.so': library}\n"
        "    return _write_wheel(directory, files)\n"
    )
    # With static metadata, the backend runs only to build the wheel.
    files["pyproject.toml"] += (
        f'[project]\nname = "kernels"\nversion = "1.0"\ndependencies = {list(requires)!r}\n'
    )
    return files


def write_source(library, requires=()):
    Path("kernels").mkdir()
    for name, text in create_source_files(library, requires).items():
        Path("kernels", name).write_text(text)
    return "./kernels"


def get_compatibility(result):
    return next(item["compatibility"] for item in result["packages"] if item["name"] == "kernels")


def test_build_for_another_gpu_is_refused(index, cli):
    source = write_source(create_linked_library(AMPERE))
    result = cli("install", source, *V100, *TARGET)
    assert result.status == 1
    assert "Its wheel has code for compute capability 8.0 to 9.0" in result.err
    assert "--backend kernels=cpu" in result.err
    assert not Path("env").exists()
    result = cli("install", source, *V100, "--backend", "kernels=cpu", *TARGET)
    assert (result.status, result.out.count("1 package to install")) == (0, 1)


@pytest.mark.slow
def test_sync_checks_the_build(index, cli, ok):
    source = write_source(create_linked_library(AMPERE))
    ok("lock", source, *V100, "-o", "lock.txt")
    result = cli("sync", "lock.txt", *V100, *TARGET)
    assert (result.status, Path("env").exists()) == (1, False)
    assert "Its wheel has code for compute capability 8.0 to 9.0" in result.err
    assert get_compatibility(ok("sync", "lock.txt", *H100, *TARGET)) == "gpu"


@pytest.mark.slow
def test_missing_library_is_added(index, ok):
    index.add("nvidia-cublas-cu12", "12.8.4.1", files={f"nvidia/cublas/lib/{CUBLAS}": ""})
    source = write_source(create_linked_library(AMPERE, needs=[CUBLAS]))
    ok("install", source, *H100, "--cuda-toolkit", "none", *TARGET)
    assert "nvidia-cublas-cu12" in get_installed_versions()
    assert list(Path("env").rglob("_accelpick_loader_for_kernels.pth"))


@pytest.mark.slow
def test_library_on_the_runpath_is_not_added(index, ok, tmp_path):
    compile_library(tmp_path / "cuda" / CUBLAS, "int x;", f"-Wl,-soname,{CUBLAS}")
    flags = (str(tmp_path / "cuda" / CUBLAS), f"-Wl,-rpath,{tmp_path / 'cuda'}")
    source = write_source(compile_library(tmp_path / "_C.so", "int y;", *flags))
    result = ok("install", source, *H100, "--cuda-toolkit", "none", *TARGET)
    assert [item["name"] for item in result["packages"]] == ["kernels"]


@pytest.mark.slow
def test_dependency_for_another_gpu_stays_on_the_cpu(index, ok):
    index.add("app", "1.0", ["kernels"])
    files = create_source_files(create_linked_library(AMPERE))
    index.add_sdist("kernels", "1.0", extra_files=files)
    result = ok("install", "app", *V100, *TARGET)
    assert get_compatibility(result) == "cpu"
    assert "kernels 1.0 will run on the CPU only" in result["notes"][-1]


@pytest.mark.slow
def test_build_for_only_the_most_capable_gpu_is_accepted(index, ok):
    source = write_source(create_linked_library(AMPERE))
    result = ok("install", source, *H100, "--gpu", "v100", *TARGET)
    assert get_compatibility(result) == "gpu"
    assert "is left out" in result["notes"][-1]


@pytest.mark.slow
def test_binary_for_a_newer_system_is_refused(index, cli):
    source = write_source(create_linked_library(versions=["GLIBC_2.99"]))
    result = cli("install", source, *NO_GPU, *TARGET)
    assert (result.status, "glibc 2.99" in result.err) == (1, True)


@pytest.mark.slow
def test_library_for_another_platform_is_ignored(index, ok):
    library = bytearray(create_linked_library(versions=["GLIBC_2.99"]))
    library[18] = 183  # The `e_machine` of aarch64.
    ok("install", write_source(bytes(library)), *NO_GPU, *TARGET)
    assert get_installed_versions() == {"kernels": "1.0"}


@pytest.mark.slow
def test_lock_without_a_linked_library_is_refused(index, cli, ok):
    source = write_source(create_linked_library(AMPERE, needs=[CUBLAS]))
    ok("lock", source, *H100, "-o", "lock.txt")
    result = cli("sync", "lock.txt", *H100, "--cuda-toolkit", "none", *TARGET)
    assert result.status == 1
    assert "add nvidia-cublas-cu12 to the requirements, and lock again" in result.err
    ok("sync", "lock.txt", *H100, "--cuda-toolkit", "12.8", *TARGET)


@pytest.mark.slow
@pytest.mark.parametrize(("exported_symbol", "status"), [(SYMBOL, 0), ("_ZN2at3oldEv", 1)])
def test_symbols_of_torch_are_checked(index, cli, exported_symbol, status):
    files = {"torch/lib/libtorch_cpu.so": create_linked_library(exports=[exported_symbol])}
    index.add("torch", "2.10.0", tag=LINUX, files=files, sidecar=True)
    library = create_linked_library(needs=["libtorch_cpu.so"], imports=[SYMBOL])
    result = cli("install", write_source(library, ["torch"]), "--pypi-only", *NO_GPU, *TARGET)
    assert result.status == status
    assert ("imports symbols that torch 2.10.0 does not export" in result.err) == bool(status)
