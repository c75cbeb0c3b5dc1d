"""`doctor` diagnoses and repairs local environments that have injected faults."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from compiled import compile_library, create_onnxruntime_files, create_torch_files
from fleets import MACHINES, publish_stack
from helpers import (
    H100,
    HOST_TAG,
    NO_GPU,
    V100,
    get_installed_versions,
    on_linux_x86,
    run_plain_installer,
)

import accelpick
from accelpick.environment.installed_environment import InstalledEnvironment
from accelpick.environment.site_packages import find_installed_distributions
from accelpick.machine.describe import build_machine_from_values

pytestmark = on_linux_x86
ENV = ("--venv", "env")
SITE = Path("env/lib/python{}.{}/site-packages".format(*sys.version_info))


@pytest.fixture(autouse=True)
def _hide_cuda_toolkit(monkeypatch, tmp_path, wheel_index):
    """Hide any CUDA toolkit of the host from the ptxas lookup."""
    monkeypatch.setitem(wheel_index.signatures["ptxas"], "system", [str(tmp_path / "cuda")])
    directories = [
        directory for directory in os.get_exec_path() if not Path(directory, "ptxas").exists()
    ]
    monkeypatch.setenv("PATH", os.pathsep.join(directories))
    for name in ("CUDA_ROOT", "XLA_FLAGS", "PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def get_findings(cli):
    def run_doctor(*arguments):
        result = cli("doctor", *ENV, *arguments, "--json")
        assert result.status == bool(result.json["findings"]), result.out
        return result.json["findings"]

    return run_doctor


def write_ptxas(directory, version):
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, "ptxas").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, V{version}'\n")
    Path(directory, "ptxas").chmod(0o755)


@pytest.fixture
def jax_environment(index, ok):
    publish_stack(index)
    ok("install", "jax", *V100, *ENV, "--installer", "pip")
    write_ptxas(SITE / "nvidia/cuda_nvcc/bin", "12.9.86")


def test_healthy_environment_has_no_findings(jax_environment, cli, get_findings):
    assert get_findings(*V100) == []
    result = cli("doctor", *ENV)
    assert (result.status, result.out.splitlines()[1:]) == (
        0,
        ["jax 0.7.2: ran a kernel on cpu", "", "Nothing was found wrong."],
    )


@pytest.mark.slow
def test_ptxas_lookup_follows_the_search_order_of_xla(
    jax_environment, cli, get_findings, monkeypatch
):
    def get_ptxas_and_fixes():
        diagnosis = cli("doctor", *ENV, *V100, "--json").json
        path = diagnosis["found"].get("ptxas for jax")
        return path and Path(path).parts[-3], [finding["fix"] for finding in diagnosis["findings"]]

    write_ptxas("cuda/bin", "12.4.131")
    write_ptxas("listed/bin", "12.6.85")
    monkeypatch.setenv("PATH", f"{Path('listed/bin').absolute()}:{os.environ['PATH']}")
    assert get_ptxas_and_fixes() == ("cuda_nvcc", [])
    write_ptxas(SITE / "nvidia/cu13/bin", "13.0.88")
    # No package owns this file, so no install would remove it.
    assert get_ptxas_and_fixes() == ("cu13", [[]])
    write_ptxas("root/bin", "13.0.88")
    monkeypatch.setenv("CUDA_ROOT", "root")
    assert get_ptxas_and_fixes() == ("root", [["unset CUDA_ROOT"]])
    write_ptxas("root/bin", "12.3.103")
    assert get_ptxas_and_fixes() == ("listed", [])
    write_ptxas("listed/bin", "11.2.152")
    assert get_ptxas_and_fixes() == ("cuda", [])


@pytest.mark.slow
def test_missing_ptxas_is_reported_and_its_wheel_is_installed(jax_environment, cli, get_findings):
    (SITE / "nvidia/cuda_nvcc/bin/ptxas").unlink()
    subprocess.run(["uv", "pip", "uninstall", "-qp", "env", "nvidia-cuda-nvcc-cu12"], check=True)
    (finding,) = get_findings(*V100)
    assert (finding["cause"], "finds none" in finding["message"]) == ("ptxas-missing-or-old", True)
    assert [
        p["name"] for p in cli("doctor", *ENV, *V100, "--fix", "-y", "--json").json["installed"]
    ] == ["nvidia-cuda-nvcc-cu12"]


@pytest.mark.parametrize(
    ("user_input", "status", "cudnn"),
    [("y\n", 0, "9.10.2.21"), ("\n", 1, "9.20.0.48"), ("", 2, "9.20.0.48")],
)
@pytest.mark.slow
def test_fix_prompts_for_confirmation(jax_environment, cli, monkeypatch, user_input, status, cudnn):
    run_plain_installer("pip", "nvidia-cudnn-cu12==9.20.0.48")
    monkeypatch.setattr(sys, "stdin", io.StringIO(user_input))
    result = cli("doctor", *ENV, *V100, "--fix")
    assert "gpu-too-old: nvidia-cudnn-cu12 9.20.0.48" in result.out
    assert (
        "replaces 9.20.0.48" in result.err,
        result.status,
        get_installed_versions()["nvidia-cudnn-cu12"],
    ) == (True, status, cudnn)


def test_fix_plan_output_has_no_terminal_escape_sequences(jax_environment, cli, monkeypatch):
    run_plain_installer("pip", "nvidia-cudnn-cu12==9.20.0.48")
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    monkeypatch.setattr("accelpick.cli.output.format_notes", lambda _: ["note: V100\x1b[2J"])
    stderr = cli("doctor", *ENV, *V100, "--fix").err
    assert ("note: V100 [2J" in stderr, "\x1b" in stderr) == (True, False)


def test_repair_api_replaces_cpu_jax_on_a_gpu_machine(index, ok, driver):
    publish_stack(index)
    ok("install", "jax", *NO_GPU, *ENV)
    driver("0", "90 H100")
    target = accelpick.Target(venv="env")
    diagnosis = accelpick.diagnose(target=target)
    assert [finding.cause for finding in diagnosis.findings] == ["cpu-build-on-gpu"]
    accelpick.repair(diagnosis, target=target)
    # The kernel check passes on the GPU, so the missing ptxas is only a note.
    repaired_diagnosis = accelpick.diagnose(target=target)
    assert (
        repaired_diagnosis.ok,
        repaired_diagnosis.checks[0].backend,
        "finds none" in str(repaired_diagnosis.notes),
    ) == (
        True,
        "cuda",
        True,
    )


@pytest.mark.slow
def test_fix_restores_files_overwritten_by_a_substitute_package(index, cli, get_findings):
    files = create_onnxruntime_files("12.8", "70 90") | {"onnxruntime/__init__.py": "KIND = 'gpu'"}
    index.add("onnxruntime-gpu", "1.23.2", tag=HOST_TAG, files=files)
    index.add(
        "onnxruntime", "1.23.2", tag=HOST_TAG, files={"onnxruntime/__init__.py": "KIND = 'cpu'"}
    )
    for name in ("cublas", "cuda-nvrtc", "cuda-runtime", "cufft", "curand"):
        index.add(f"nvidia-{name}-cu12", "12.9")
    index.add("nvidia-cudnn-cu12", "9.10.2.21")
    run_plain_installer("pip", "onnxruntime-gpu", "onnxruntime")
    assert get_findings(*V100, "--no-verify")[0]["cause"] == "duplicate-packages"
    cli("doctor", *ENV, *V100, "--no-verify", "--fix", "-y")
    assert (
        "onnxruntime" in get_installed_versions(),
        (SITE / "onnxruntime/__init__.py").read_text(),
    ) == (
        False,
        "KIND = 'gpu'",
    )
    # Simulate a manual uninstall of the substitute. On a login node, the GPU build is kept.
    (SITE / "onnxruntime/__init__.py").unlink()
    assert get_findings(*NO_GPU, "--no-verify")[0]["cause"] == "files-missing"
    assert cli("doctor", *ENV, *NO_GPU, "--no-verify", "--fix", "-y").status == 0
    assert (SITE / "onnxruntime/__init__.py").read_text() == "KIND = 'gpu'"


@pytest.mark.parametrize(
    ("dtags_flag", "is_shadowed"), [("--enable-new-dtags", True), ("--disable-new-dtags", False)]
)
def test_library_shadowing_follows_the_dynamic_loader_search_order(
    index, get_findings, monkeypatch, dtags_flag, is_shadowed
):
    provider_library = compile_library(
        "build/libnvJitLink.so.12", "int version = 2;", "-Wl,-soname,libnvJitLink.so.12"
    )
    consumer_library = compile_library(
        "build/libcusparse.so.12",
        "extern int version; int f(void) { return version; }",
        "build/libnvJitLink.so.12",
        f"-Wl,{dtags_flag},-rpath,$ORIGIN/../../nvjitlink/lib",
    )
    index.add(
        "nvidia-nvjitlink-cu12",
        "12.9.86",
        files={"nvidia/nvjitlink/lib/libnvJitLink.so.12": provider_library},
    )
    index.add(
        "nvidia-cusparse-cu12",
        "12.5",
        files={"nvidia/cusparse/lib/libcusparse.so.12": consumer_library},
    )
    run_plain_installer("pip", "nvidia-nvjitlink-cu12", "nvidia-cusparse-cu12")
    compile_library("old/libnvJitLink.so.12", "int version = 1;")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{Path('old').absolute()}:/opt/it's")
    load_code = (
        f"import ctypes; print(ctypes.CDLL('{SITE}/nvidia/cusparse/lib/libcusparse.so.12').f())"
    )
    assert (subprocess.check_output([sys.executable, "-c", load_code]) == b"1\n") == is_shadowed
    assert [(f["cause"], f["fix"]) for f in get_findings()] == [
        ("library-shadowing", ["""export LD_LIBRARY_PATH='/opt/it'"'"'s'"""])
    ] * is_shadowed
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("build").absolute()))
    assert get_findings() == []


def test_sigill_in_a_kernel_check_is_reported_once_and_repaired(index, cli, get_findings):
    index.add("numpy", "2.1", files={"numpy.py": "ones = lambda *_: 1"})
    gemm_source = "import types\ngemm = lambda *_: types.SimpleNamespace(sum=lambda: 64**3)"
    index.add(
        "blis", "1.3.0", ["numpy"], HOST_TAG, {"blis/__init__.py": "", "blis/py.py": gemm_source}
    )
    index.add("thinc", "8.3.6", ["blis"], HOST_TAG, {"thinc/__init__.py": "import blis.py"})
    run_plain_installer("pip", "thinc")
    (SITE / "blis/py.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGILL)")
    (finding,) = get_findings()
    assert (finding["cause"], finding["packages"]) == ("cpu-isa", ["blis"])
    repaired_diagnosis = cli("doctor", *ENV, "--fix", "-y", "--json").json
    assert {check["name"]: check["status"] for check in repaired_diagnosis["checks"]}[
        "blis"
    ] == "ok"


def test_unrecognized_kernel_error_is_a_finding(jax_environment, get_findings):
    (SITE / "jax/__init__.py").write_text("raise ValueError('odd')")
    (finding,) = get_findings(*NO_GPU)
    assert (finding["cause"], finding["evidence"]) == (
        "kernel-failed",
        ["the kernel check of jax: ValueError: odd"],
    )


def test_duplicate_package_on_pythonpath_is_reported(jax_environment, get_findings, monkeypatch):
    Path("other/jax").mkdir(parents=True)
    Path("other/jax/__init__.py").touch()
    Path("other/jax-0.4.1.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path("other").absolute()))
    (finding,) = get_findings(*NO_GPU)
    assert (finding["cause"], finding["fix"]) == ("duplicate-packages", ["unset PYTHONPATH"])
    assert "imports jax 0.4.1 from" in finding["message"]


@pytest.mark.parametrize(
    ("symbol", "is_compatible"), [("_ZN3c105ErrorC2Ev", True), ("_ZN3c105ErrorC2ESs", False)]
)
def test_unknown_extension_is_checked_against_torch_symbols(
    index, get_findings, symbol, is_compatible
):
    c10 = compile_library(
        "build/libc10.so", "void _ZN3c105ErrorC2Ev(void) {}", "-Wl,-soname,libc10.so"
    )
    extension = compile_library(
        "build/_C.so", f"void {symbol}(void); void f(void) {{ {symbol}(); }}", "build/libc10.so"
    )
    index.add(
        "torch", "2.8.0", tag=HOST_TAG, files={"torch/__init__.py": "", "torch/lib/libc10.so": c10}
    )
    index.add("kernels", "1.0", ["torch"], HOST_TAG, {"kernels/_C.so": extension})
    run_plain_installer("pip", "kernels")
    findings = get_findings(*NO_GPU, "--no-verify")
    # The index has neither another wheel nor an sdist.
    assert [(f["cause"], symbol in f["evidence"][0], f["fix"]) for f in findings] == [
        ("torch-extension-mismatch", True, [])
    ] * (not is_compatible)


def test_unrecorded_build_is_diagnosed_by_binary_scan(index, get_findings):
    index.add("torch", "2.9.0a0+git123", tag=HOST_TAG, files=create_torch_files("12.8", "80 90"))
    run_plain_installer("pip", "--pre", "torch")
    assert [f["cause"] for f in get_findings(*V100, "--no-verify")] == ["gpu-too-old"]
    assert get_findings(*H100, "--no-verify") == []


def test_fix_changes_no_package_for_a_broken_driver(jax_environment, cli, driver):
    driver("803")
    before = get_installed_versions()
    result = cli("doctor", *ENV, "--fix", "-y")
    assert (
        result.status,
        "driver-broken: " in result.out,
        "nothing was changed" in result.err,
    ) == (1, True, True)
    assert get_installed_versions() == before


def test_installed_torch_on_macos_has_the_mps_backend(wheel_index):
    Path("site/torch-2.8.0.dist-info").mkdir(parents=True)
    Path("site/torch-2.8.0.dist-info/RECORD").touch()
    assert (
        InstalledEnvironment(
            find_installed_distributions(["site"]),
            build_machine_from_values(MACHINES["mac"], wheel_index=wheel_index),
            wheel_index=wheel_index,
        )
        .get_installed_build("torch")
        .backend
        == "mps"
    )


def test_packages_added_by_a_pth_file_are_diagnosed(jax_environment, cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "outer"], check=True)
    Path("outer", *SITE.parts[1:], "inner.pth").write_text(str(SITE.absolute()))
    assert cli("doctor", "--venv", "outer", *NO_GPU, "--json").json["checks"][0]["status"] == "ok"
    assert (
        cli("doctor", "--venv", "outer", "--gpu", "gfx942", "--json").json["findings"][0]["cause"]
        == "wrong-vendor-build"
    )


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("libcudnn.so.8: cannot open shared object file", "nvidia-libs-conflict"),
        ("undefined symbol: __nvJitLinkAddData_12_1", "library-shadowing"),
        ("No CUDA GPUs are available", "no-gpu"),
    ],
)
@pytest.mark.slow
def test_finding_has_advice_instead_of_a_no_op_fix(
    jax_environment, get_findings, driver, monkeypatch, log, cause
):
    driver("0", "70 V100")
    if cause != "no-gpu":
        monkeypatch.delenv("LD_LIBRARY_PATH")
    Path("log.txt").write_text(log)
    (finding,) = get_findings("--log", "log.txt", *V100)
    assert (finding["cause"], finding["fix"], bool(finding["advice"])) == (cause, [], True)


def test_one_fix_removes_all_shadowing_directories_from_the_library_path(
    index, get_findings, monkeypatch
):
    names = ("libcublas.so.12", "libcudart.so.12")
    index.add(
        "nvidia-cublas-cu12", "12.9", files={f"nvidia/cublas/lib/{name}": "own" for name in names}
    )
    run_plain_installer("pip", "nvidia-cublas-cu12")
    for name in names:
        compile_library(f"{name}.d/{name}")
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(f"{name}.d" for name in names))
    assert [finding["fix"] for finding in get_findings()] == [["unset LD_LIBRARY_PATH"]]


def test_invalid_requirement_does_not_hide_the_others(index, cli):
    index.add("torch", "2.8.0")
    index.add("torchvision", "0.24.0", ["torch==2.9.0"])
    run_plain_installer("uv", "--no-deps", "torch", "torchvision")
    arguments = ["doctor", *ENV, *NO_GPU, "--no-verify", "--offline", "--json"]
    expected = [finding["message"] for finding in cli(*arguments).json["findings"]]
    assert any("2.9.0" in message for message in expected)

    (metadata,) = SITE.glob("torchvision-*/METADATA")
    text = metadata.read_text().replace("Requires-Dist:", "Requires-Dist: a b c\nRequires-Dist:")
    metadata.unlink()  # uv links it from its cache.
    metadata.write_text(text)

    assert [finding["message"] for finding in cli(*arguments).json["findings"]] == expected
