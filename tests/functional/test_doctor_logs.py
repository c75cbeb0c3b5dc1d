"""`doctor` diagnoses errors by their form, and reports those that it cannot explain."""

from pathlib import Path

import pytest
from fleets import LINUX, MACHINES, create_nvidia_machine, write_machine_files

pytestmark = pytest.mark.wheel_index("fixed")
SITE = "/venv/lib/python3.11/site-packages"
WINDOWS_SITE = r"C:\venv\Lib\site-packages"
MACHINES_BY_NAME = MACHINES | {
    "driver-550": create_nvidia_machine("sm_80", "550.90.07"),
    "nvcc-11": create_nvidia_machine("sm_80") | {"cuda_toolkit": "11.8"},
    "nvcc-12": create_nvidia_machine("sm_120") | {"cuda_toolkit": "12.8"},
    "windows": {
        "os": "windows",
        "arch": "x86_64",
        "gpus": [{"arch": "sm_86"}],
        "nvidia_driver": "581.57",
    },
    "plain": LINUX,
}


def format_traceback(*paths, error):
    frames = [f'  File "{path}", line 7, in <module>\n    run()' for path in paths]
    return "\n".join(["Traceback (most recent call last):", *frames, error])


@pytest.fixture
def run_doctor(cli):
    def run(machine_name, packages, log, *arguments):
        Path("freeze.txt").write_text(packages.replace(" ", "\n"))
        Path("log.txt").write_text(log)
        machine = MACHINES_BY_NAME[machine_name] | {"python": "3.11"}
        files = ["--installed", "freeze.txt", "--log", "log.txt"]
        return cli("doctor", *write_machine_files(it=machine), *files, "--offline", *arguments)

    return run


@pytest.mark.parametrize(
    ("machine_name", "error", "library"),
    [
        (
            "plain",
            "ImportError: libzq.so.4: cannot open shared object file: No such file or directory",
            "libzq.so.4",
        ),
        (
            "plain",
            "ImportError: Error loading shared library libzq.so.4: No such file or directory",
            "libzq.so.4",
        ),
        (
            "mac",
            f"ImportError: dlopen({SITE}/quux/_a.so, 0x2): Library not loaded: '@rpath/libzq.4.dylib'",
            "libzq.4.dylib",
        ),
        (
            "windows",
            rf'OSError: Error loading "{WINDOWS_SITE}\quux\a.dll" which depends on "nzq.dll" which is missing',
            "nzq.dll",
        ),
        ("windows", rf"RuntimeError: Could not load {WINDOWS_SITE}\quux\nzq.dll", "nzq.dll"),
    ],
)
def test_missing_library_is_parsed_for_each_loader(run_doctor, machine_name, error, library):
    log = format_traceback("/app/main.py", f"{SITE}/quux/__init__.py", error=error)
    (finding,) = run_doctor(machine_name, "quux==1.0 other==2", log, "--json").json["findings"]
    assert (finding["cause"], finding["packages"]) == ("missing-library", ["quux"])
    assert library in finding["message"].split()


@pytest.mark.parametrize(
    ("machine_name", "packages", "log", "cause"),
    [
        ("h100", "torch==2.8.0", "libcublas.so.11: cannot open shared", "cuda-major-mismatch"),
        ("h100", "torch==2.8.0", "libcublas.so.12: cannot open shared", "missing-library"),
        ("nvcc-11", "quux", "libcublas.so.12: cannot open shared", "cuda-major-mismatch"),
        ("nvcc-11", "quux", "libcublas.so.11: cannot open shared", "missing-library"),
        ("mi300", "quux", "libcublas.so.12: cannot open shared", "wrong-vendor-build"),
        ("mi300", "quux", "librocblas.so.4: cannot open shared", "rocm-missing-or-old"),
        ("h100", "quux", "librocblas.so.4: cannot open shared", "wrong-vendor-build"),
        ("h100", "torch==2.8.0", "libcudnn_ops.so.8: cannot open shared", "nvidia-libs-conflict"),
        ("h100", "quux", "libcudnn_ops.so.9: cannot open shared", "missing-library"),
        (
            "h100",
            "quux",
            "Failed to load library libquux_cuda.so with error: libcufft.so.10: cannot open shared",
            "cuda-major-mismatch",
        ),
        ("h100", "quux", "undefined symbol: cuGreenCtxCreate", "driver-too-old"),
        ("h100", "quux", "undefined symbol: _ZSt28__throw_bad_array_new_lengthv", "old-libstdcxx"),
        ("mac", "quux", "Symbol not found: __ZNSt3__14__fs10filesystem4pathE", "old-macos"),
        (
            "mac",
            "quux",
            "symbol not found in flat namespace '__ZN2at4zeroEv'",
            "torch-extension-mismatch",
        ),
        (
            "windows",
            "quux",
            "The procedure entry point ?sizes@TensorImpl@c10@@QEBA could not be located",
            "torch-extension-mismatch",
        ),
        ("plain", "quux", "Error relocating a.so: __isoc23_sscanf: symbol not found", "old-glibc"),
        ("plain", "quux", f"{SITE}/quux/a.so: undefined symbol: zq_init", "conflict"),
        ("plain", "quux", "/usr/lib/libzq.so.1: undefined symbol: zr_init", "library-shadowing"),
        (
            "h100",
            "torch==2.8.0",
            f"{SITE}/torch/lib/libtorch_python.so: undefined symbol: _ZN2at4zeroEv",
            "library-shadowing",
        ),
        ("plain", "quux", "symbol fcntl64 version GLIBC_2.28 not defined in file", "old-glibc"),
        ("plain", "quux", "/opt/libzq.so: version `ZQ_2.1' not found", "library-shadowing"),
        (
            "driver-550",
            "quux",
            "Unsupported .version 8.7; current version is '8.4'",
            "driver-too-old",
        ),
        (
            "h100",
            "quux",
            "Unsupported .version 8.7; current version is '8.4'",
            "ptxas-missing-or-old",
        ),
        ("rtx5090", "quux", "RuntimeError: sm_120 is not supported", "gpu-too-new"),
        ("v100", "quux", "RuntimeError: sm_70 is not supported", "gpu-too-old"),
        ("v100", "quux", "RuntimeError: it requires GPUs with sm75 or higher", "gpu-too-old"),
        (
            "nvcc-12",
            "torch==2.9.1+cu130",
            "RuntimeError: it requires GPUs with sm75 or higher",
            "nvcc-torch-mismatch",
        ),
        ("rtx5090", "quux", "CUDA error (csrc/sm90/gemm.h:88): invalid argument", "gpu-too-new"),
        ("windows", "quux", "DLL load failed while importing _a: Modul fehlt.", "missing-library"),
        (
            "windows",
            "torch==2.8.0+cu128 quux",
            "DLL load failed while importing _a: The specified procedure could not be found.",
            "torch-extension-mismatch",
        ),
        ("plain", "quux", "ImportError: cannot import name 'a' from 'quux.b'", "conflict"),
        (
            "plain",
            "quux",
            format_traceback(f"{SITE}/quux/__init__.py", error="No module named 'quux.b'"),
            "files-missing",
        ),
        ("plain", "quux", "Error: version `GLIBC_2.32'\nnot found", "old-glibc"),
        (
            "mac",
            "quux",
            f"dlopen({SITE}/quux/a.so, 2): Library not loaded: libquux.dylib",
            "files-missing",
        ),
        ("plain", "quux", f"{SITE}/quux/libzq.so: cannot open shared object", "files-missing"),
        ("mi300", "quux", "The supported targets are gfx90a, gfx1100.", "amd-gfx-unsupported"),
        (
            "plain",
            "triton triton-xpu",
            "cannot import name 'a' from 'triton'",
            "duplicate-packages",
        ),
        (
            "mac",
            "quux",
            f"dlopen({SITE}/quux/a.so, 2): Symbol not found: _zq\n Expected in: <0A-1B> /opt/homebrew/lib/libquux.dylib",
            "library-shadowing",
        ),
        ("plain", "quux", "AssertionError: Please install quux>=2.0, <2.2", "conflict"),
        ("plain", "quux-cpu quux-gpu", "module 'quux' has no attribute 'a'", "duplicate-packages"),
        ("h100", "quux", "call is not supported in the installed CUDA driver", "conflict"),
        (
            "driver-550",
            "quux",
            "call is not supported in the installed CUDA driver",
            "driver-too-old",
        ),
    ],
)
def test_cause_depends_on_the_subject_and_the_machine(
    run_doctor, machine_name, packages, log, cause
):
    diagnosis = run_doctor(machine_name, packages, log, "--json").json
    assert ([item["cause"] for item in diagnosis["findings"]], diagnosis["unexplained"]) == (
        [cause],
        [],
    )


@pytest.mark.parametrize(
    ("module_path", "packages", "expected_packages"),
    [
        ("quux_ops.cpython-311.so", "quux==1", ["quux"]),
        ("quux.libs/libzq.so", "quux==1", ["quux"]),
        ("quux/a.so", "quux-cu120==1", ["quux-cu120"]),
        ("cv2/cv2.abi3.so", "opencv-python-headless", ["opencv-python-headless"]),
        ("unlisted/a.so", "quux==1", []),
    ],
)
def test_failing_package_is_taken_from_the_path(
    run_doctor, module_path, packages, expected_packages
):
    log = f"libc.so.6: version `GLIBC_2.99' not found (required by {SITE}/{module_path})"
    (finding,) = run_doctor("plain", packages, log, "--json").json["findings"]
    assert finding["packages"] == expected_packages


@pytest.mark.parametrize(
    ("local_version", "reason"),
    [
        ("pt24cu121", "against torch 2.4"),
        ("pt210cu128", "against torch 2.10"),
        ("cu128torch2.9.0andhigher", "against torch 2.9"),
        ("cu118torch2.8", "for CUDA 11.8"),
        ("cu126torch2.8.0.post1", None),
        ("cu128torch2.7.0andhigher", None),
        ("gitpt2f1", None),
    ],
)
def test_local_version_is_compared_with_torch(run_doctor, local_version, reason):
    packages = f"torch==2.8.0 quux==1.0+{local_version}"
    findings = run_doctor("h100", packages, "done", "--json").json["findings"]
    assert [reason in item["message"] for item in findings] == ([True] if reason else [])


def test_unexplained_error_names_its_package_and_what_was_ruled_out(run_doctor):
    log = format_traceback(
        "/app/main.py", f"{SITE}/quux/ops.py", error="quux.errors.LaunchError: status 17"
    )
    result = run_doctor("h100", "torch==2.8.0 quux==1.0", log)
    assert result.status == 1
    assert 'unexplained: "LaunchError" in quux 1.0, on line 6' in result.out
    assert "ruled out: for torch 2.8.0 (cu128), its GPU targets, the driver's" in result.out
    assert "Nothing was found wrong" not in result.out


@pytest.mark.parametrize(
    ("log", "kind", "origin"),
    [
        ("KeyError: 'label'", "KeyError", None),
        ("except OSError:\nquux.exceptions.BadSchema: no scheme", "BadSchema", None),
        ("ValueError: the rate must be x > 0.5", "ValueError", None),
        ("Segmentation fault", "Segmentation fault", None),
        ("[rank0] fatal: the peer is gone", "fatal", None),
        ("RuntimeError: sm_90 is not supported", "RuntimeError", None),
        ("ValueError: bad shape\nThe compute capability is 9.0", "ValueError", None),
        ("ImportError: cannot import name 'a' from 'mine'", "ImportError", None),
        (
            format_traceback(
                f"{SITE}/torch/a.py",
                "/app/main.py",
                "/usr/lib/python3.11/json/decoder.py",
                error="TypeError: f() got an unexpected keyword argument 'x'",
            ),
            "TypeError",
            "the program's own code",
        ),
    ],
)
def test_error_without_a_cause_is_unexplained(run_doctor, log, kind, origin):
    diagnosis = run_doctor("h100", "torch==2.8.0", log, "--json").json
    (error,) = diagnosis["unexplained"]
    assert (diagnosis["findings"], error["origin"]) == ([], origin)
    assert error["kind"].startswith(kind)


@pytest.mark.parametrize(
    ("log", "conclusion"),
    [
        ("step 1 error: 0.31\nerror_rate=2", "No error was recognized in the log"),
        ("torch.OutOfMemoryError: CUDA out of memory.\nRuntimeError: died", "not a fault of"),
        ("It is compiled for gfx90a, gfx942", "Nothing was found wrong"),
        ("E0000 Unable to register cuDNN factory", "Nothing was found wrong"),
    ],
)
def test_conclusion_says_what_the_log_has(run_doctor, log, conclusion):
    result = run_doctor("h100", "torch==2.8.0", log)
    assert result.status == 0
    assert conclusion in result.out.splitlines()[-1]


def test_error_is_unexplained_if_only_a_warning_has_a_cause(run_doctor):
    log = "UserWarning: libzq.so: cannot open shared object file\nKeyError: 'label'"
    diagnosis = run_doctor("plain", "quux", log, "--json").json
    assert [item["cause"] for item in diagnosis["findings"]] == ["missing-library"]
    assert [item["kind"] for item in diagnosis["unexplained"]] == ["KeyError"]


def test_report_does_not_quote_the_message_of_an_unexplained_error(run_doctor):
    result = run_doctor("plain", "quux", "KeyError: 'patient-4711'", "--report", "--json")
    assert '"KeyError", on line 1' in result.json["report"]
    assert "4711" not in result.out


@pytest.mark.parametrize(
    "log",
    [
        "ImportError: /path/to/quux_cuda.cpython-311.so: undefined symbol: _ZN3c105ErrorC2ESs",
        "Skipping the extensions due to incompatible torch version 2.8.0 for quux version 1.0",
    ],
)
def test_extension_is_identified_without_a_traceback(run_doctor, log):
    (finding,) = run_doctor("h100", "torch==2.8.0 quux==1.0", log, "--json").json["findings"]
    assert finding["packages"] == ["quux", "torch"]


def test_torch_is_not_blamed_for_a_cudnn_that_it_does_not_load(run_doctor):
    log = "libcudnn_ops_infer.so.8: cannot open shared object file"
    (finding,) = run_doctor("h100", "torch==2.8.0 quux", log, "--json").json["findings"]
    assert (finding["packages"], finding["fix"]) == ([], [])
