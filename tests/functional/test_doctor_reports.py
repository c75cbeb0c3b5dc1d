"""`doctor` diagnoses a remote machine from its description, a package list and a log."""

import gzip
import io
import json
import sys
from pathlib import Path

import pytest
from fleets import LINUX, MACHINES, create_nvidia_machine, write_machine_files

NO_KERNEL_IMAGE_ERROR = (
    "RuntimeError: CUDA error: no kernel image is available for execution on the device"
)
NO_CUDA_ERROR = "AssertionError: Torch not compiled with CUDA enabled"
UNRELATED_LOG_LINES = [
    "handlers installed for SIGSEV, SIGILL, SIGABRT",
    "test_gpu SKIPPED (requires compute capability >= 9.0)",
    "unable to open mca_btl_smcuda: libcuda.so.1: cannot open shared object file (ignored)",
    "NCCL INFO NET/Plugin: undefined symbol: ncclNetPlugin_v8",
    'generic_type: type "Point" is already registered!',
    "java.lang.OutOfMemoryError, and 429 RESOURCE_EXHAUSTED",
]
pytestmark = pytest.mark.wheel_index("fixed")
MACHINES_BY_NAME = MACHINES | {
    "p40": create_nvidia_machine("sm_61"),
    "t4-470": create_nvidia_machine("sm_75", "470.256.02"),
    "wsl": create_nvidia_machine("sm_86") | {"wsl": True},
    "gb10": create_nvidia_machine("sm_121") | {"arch": "aarch64", "cpu": None},
    "rx6600": LINUX | {"gpus": [{"arch": "gfx1032"}]},
    "power8": LINUX | {"arch": "ppc64le", "cpu": "power8"},
    "power9": LINUX | {"arch": "ppc64le", "cpu": "power9"},
    "core2": LINUX | {"cpu": "x86_64_v2"},
    "centos7": create_nvidia_machine("sm_80") | {"libc": "glibc 2.17"},
    "nvcc11": create_nvidia_machine("sm_80") | {"cuda_toolkit": "11.8"},
    "broken": create_nvidia_machine("sm_80") | {"driver_error": "its kernel module is not loaded"},
    "mixed": create_nvidia_machine("sm_90") | {"gpus": [{"arch": "sm_90"}, {"arch": "sm_61"}]},
}


@pytest.fixture
def diagnose(cli):
    def run_doctor(machine_name, packages, log=None, *extra_arguments):
        Path("freeze.txt").write_text(packages.replace(" ", "\n"))
        Path("log.txt").write_text(log or "")
        flags = [
            *write_machine_files(it=MACHINES_BY_NAME[machine_name] | {"python": "3.11"}),
            "--installed",
            "freeze.txt",
            *["--log", "log.txt"] * bool(log),
        ]
        result = cli("doctor", *flags, *extra_arguments, "--offline", "--json")
        assert result.status == bool(result.json["findings"] or result.json["unexplained"])
        return result.json

    return run_doctor


@pytest.mark.parametrize(
    ("machine_name", "packages", "log", "cause", "fix"),
    [
        ("v100", "torch==2.11.0+cu128", NO_KERNEL_IMAGE_ERROR, "gpu-too-old", '"torch==2.11.0"'),
        ("rtx5090", "torch==2.6.0+cu126", NO_KERNEL_IMAGE_ERROR, "gpu-too-new", "install torch"),
        ("p40", "mystery==1", NO_KERNEL_IMAGE_ERROR, "gpu-too-old", None),
        ("rtx5090", "mystery==1", NO_KERNEL_IMAGE_ERROR, "gpu-too-new", None),
        (
            "h100",
            "torch==2.8.0",
            "GPU with CUDA capability sm_90 is not compatible with the current PyTorch installation.\nThe current PyTorch install supports CUDA capabilities sm_50 sm_80.",
            "gpu-too-new",
            "--upgrade",
        ),
        (
            "v100",
            "jax==0.7.2 jax-cuda12-plugin==0.7.2 nvidia-cudnn-cu12==9.20.0.48",
            None,
            "gpu-too-old",
            "install",
        ),
        ("v100", "flash-attn==2.6.0.post1", None, "gpu-too-old", None),
        ("t4-470", "torch==2.1.0", None, "driver-too-old", '"torch==2.1.0"'),
        (
            "h100",
            "torch==2.8.0",
            "the provided PTX was compiled with an unsupported toolchain",
            "driver-too-old",
            None,
        ),
        (
            "broken",
            "torch==2.8.0",
            "RuntimeError: No CUDA GPUs are available",
            "driver-broken",
            None,
        ),
        ("mac", "torch==2.8.0", NO_CUDA_ERROR, "no-gpu", None),
        ("cpu", "torch==2.8.0", "Found no NVIDIA driver on your system", "no-gpu", None),
        ("h100", "torch==2.8.0+cpu", NO_CUDA_ERROR, "cpu-build-on-gpu", '"torch==2.8.0"'),
        ("h100", "torch", NO_CUDA_ERROR, "cpu-build-on-gpu", "install torch"),
        ("mi300", "torch==2.8.0", None, "wrong-vendor-build", '"torch==2.8.0"'),
        (
            "rx6600",
            "torch==2.8.0+rocm6.4",
            "Segmentation fault",
            "amd-gfx-unsupported",
            "export HSA_OVERRIDE_GFX_VERSION=10.3.0",
        ),
        (
            "power8",
            "blis==0.7.10",
            "Illegal instruction (core dumped)",
            "cpu-isa",
            '"blis==0.7.10"',
        ),
        ("core2", "jaxlib", None, "cpu-isa", None),
        (
            "centos7",
            "six",
            "ERROR: No matching distribution found for torch==2.8.0",
            "old-glibc",
            "install torch",
        ),
        (
            "mac",
            "six",
            "No matching distribution found for torch==2.4.0+cu121",
            "wrong-vendor-build",
            '"torch==2.4.0"',
        ),
        (
            "v100",
            "jax==0.7.2 jax-cuda12-plugin==0.7.2 nvidia-cuda-nvcc==13.0.88",
            None,
            "ptxas-missing-or-old",
            "jax[cuda12]==0.7.2",
        ),
        (
            "nvcc11",
            "torch==2.8.0",
            "The detected CUDA version (11.8) mismatches the version that was used to compile\nPyTorch (12.8).",
            "nvcc-torch-mismatch",
            None,
        ),
        (
            "h100",
            "torch==2.6.0 torchvision==0.23.0",
            None,
            "torch-extension-mismatch",
            'torchvision "torch==2.6.0"',
        ),
        (
            "h100",
            "torch==2.8.0+cu128 flash-attn==2.7.4.post1+cu12torch2.6cxx11abiFALSE",
            None,
            "torch-extension-mismatch",
            '"flash-attn==2.7.4.post1" torch',
        ),
        ("h100", "vllm==0.21.0 torch==2.11.0+cu126", None, "cuda-major-mismatch", "install"),
        (
            "h100",
            "torch==2.8.0 nvidia-cudnn-cu12==9.1.0.70",
            None,
            "nvidia-libs-conflict",
            '"torch==2.8.0"',
        ),
        (
            "h100",
            "torch==2.8.0 nvidia-nccl-cu11 nvidia-nccl-cu12",
            None,
            "nvidia-libs-conflict",
            "install",
        ),
        (
            "h100",
            "torch",
            "libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4",
            "library-shadowing",
            "unset LD_LIBRARY_PATH",
        ),
        ("h100", "onnxruntime onnxruntime-gpu", None, "duplicate-packages", "install onnxruntime"),
        (
            "wsl",
            "torch==2.8.0",
            "Error: libcuda.so: cannot open shared object file",
            "wsl-driver-libs",
            "/usr/lib/wsl/lib",
        ),
        (
            "h100",
            "torch==2.8.0",
            "node: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.21' not found",
            "old-libstdcxx",
            None,
        ),
        (
            "h100",
            "torch==2.8.0",
            "TensorFlow was not built with CUDA kernel binaries compatible with compute capability 9.0.",
            "gpu-too-new",
            "install tensorflow",
        ),
        (
            "h100",
            "torch==2.8.0 mamba-ssm==2.2.2",
            f'File "/e/site-packages/torch/x.py"\nFile "/e/site-packages/mamba_ssm/ops.py"\n{NO_KERNEL_IMAGE_ERROR}',
            "gpu-too-new",
            None,
        ),
        (
            "h100",
            "torch==2.8.0 mamba-ssm==2.2.2",
            'File "/e/site-packages/mamba_ssm/ops.py"\n/e/site-packages/selective_scan.so: undefined symbol: _ZN3c105ErrorC2ESs',
            "torch-extension-mismatch",
            None,
        ),
        (
            "h100",
            "torch==2.8.0",
            "OpenCV was compiled without CUDA support",
            "cpu-build-on-gpu",
            None,
        ),
        (
            "h100",
            "torch==2.8.0",
            "worker finished, exit code 0\nworker finished, exit code 132",
            "cpu-isa",
            None,
        ),
        ("h100", "torch==2.8.0", "failed (exitcode: -4) local_rank: 0", "cpu-isa", None),
        (
            "h100",
            "torch==2.8.0",
            NO_KERNEL_IMAGE_ERROR.replace(" ", "\N{NO-BREAK SPACE}"),
            "gpu-too-new",
            None,
        ),
        ("cpu", "torch==2.2.2 numpy==2.1.0", None, "conflict", "install"),
    ],
)
def test_first_finding_has_the_expected_cause_and_fix(
    diagnose, machine_name, packages, log, cause, fix
):
    first_finding = diagnose(machine_name, packages, log)["findings"][0]
    assert first_finding["cause"] == cause
    assert (
        fix in first_finding["fix"][0]
        if fix
        else (first_finding["fix"], bool(first_finding["advice"])) == ([], True)
    )
    assert bool(log) == any(line.startswith("the log, line") for line in first_finding["evidence"])


@pytest.mark.parametrize(
    ("machine_name", "packages", "log", "note"),
    [
        (
            "h100",
            "torch==2.8.0 torchvision==0.23.0 nvidia-cudnn-cu12==9.10.2.21 triton==3.4.0",
            None,
            None,
        ),
        ("mac", "torch==2.8.0 torchvision==0.23.0", None, None),
        (
            "cpu",
            "torch==2.8.0 tensorflow==2.19.0",
            "Could not load dynamic library 'libcudart.so.11.0'; dlerror",
            "is harmless",
        ),
        ("power9", "blis==0.7.10", None, None),
        ("h100", "jax==0.7.2 jaxlib==0.7.2", None, "not checked"),
        ("h100", "spacy==3.8.7 faiss-cpu==1.12.0", None, "only on the CPU"),
        ("nvcc11", "torch==2.8.0", None, "can compile no extension"),
        ("mixed", "torch==2.8.0", None, "is 6.1"),
        (
            "gb10",
            "torch==2.9.1+cu130",
            "GB10 which is of cuda capability 12.1.\n  Minimum and Maximum cuda capability supported by this version of PyTorch is\n  (8.0) - (12.0)",
            "is harmless",
        ),
        (
            "h100",
            "torch==2.8.0",
            "torch.OutOfMemoryError: CUDA out of memory.",
            "no fault of the install",
        ),
        (
            "h100",
            "torch==2.8.0",
            "it requires compute capability 8.0; using XFormers",
            "is harmless",
        ),
        ("h100", "torch jax", None, "not checked: torch, jax"),
        ("h100", "Hello", None, "no accelerator package"),
        ("v100", "torch==2.8.0", "\n".join(UNRELATED_LOG_LINES), "no message that accelpick knows"),
    ],
)
def test_harmless_condition_is_at_most_a_note(diagnose, machine_name, packages, log, note):
    diagnosis = diagnose(machine_name, packages, log)
    notes = [text for text in diagnosis["notes"] if not text.startswith("assumed")]
    assert diagnosis["findings"] == []
    assert any(note in text for text in notes) if note else notes == []


def test_cuda_error_on_macos_advises_mps(diagnose):
    (finding,) = diagnose("mac", "torch==2.8.0", NO_CUDA_ERROR)["findings"]
    assert all(
        phrase in finding["advice"] for phrase in ("no package can help", "MPS", "device -1")
    )


def test_cpu_backend_flag_suppresses_the_cpu_build_finding(diagnose):
    assert diagnose("h100", "torch==2.8.0+cpu", None, "--backend", "cpu")["findings"] == []


def test_finding_with_log_evidence_is_listed_first(diagnose):
    diagnosis = diagnose(
        "v100", "onnxruntime onnxruntime-gpu torch==2.11.0+cu128", NO_KERNEL_IMAGE_ERROR
    )
    assert [finding["cause"] for finding in diagnosis["findings"]] == [
        "gpu-too-old",
        "duplicate-packages",
    ]


def test_log_is_read_from_stdin_or_a_gzip_file(cli, monkeypatch):
    Path("freeze.txt").write_text("mystery")
    Path("job.log.gz").write_bytes(gzip.compress(NO_KERNEL_IMAGE_ERROR.encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(NO_KERNEL_IMAGE_ERROR.encode())))
    for log in ("-", "job.log.gz"):
        result = cli(
            "doctor",
            *write_machine_files("v100"),
            "--installed",
            "freeze.txt",
            "--log",
            log,
            "--json",
        )
        assert result.json["findings"][0]["cause"] == "gpu-too-old"
    Path("packed.log").write_bytes(Path("job.log.gz").read_bytes())
    assert "compressed" in cli("doctor", "--installed", "freeze.txt", "--log", "packed.log").err
    Path("job.log.gz").write_bytes(gzip.compress(b"")[:10] + b"\xff" * 30)
    for log in ("job.log.gz", "absent", "."):
        assert "cannot read the log" in cli("doctor", "--installed", "freeze.txt", "--log", log).err


def test_conda_builds_are_diagnosed_from_their_build_strings(cli):
    Path("list.txt").write_text("pytorch  2.10.0  cuda130_mkl_py313_h1_303  conda-forge\n")
    (finding,) = cli(
        "doctor", *write_machine_files("v100"), "--installed", "list.txt", "--json"
    ).json["findings"]
    assert (finding["cause"], finding["fix"]) == (
        "gpu-too-old",
        [],
    )


COLLECT_ENV_REPORT = """\
PyTorch version: 2.6.0
CUDA used to build PyTorch: {cuda}
OS: Ubuntu 22.04.4 LTS (x86_64)
Libc version: glibc-2.35
Python version: 3.12.3 (main, Jan  1 2025, 00:00:00) [GCC 13.2.0] (64-bit runtime)
Python platform: Linux-6.8.0-x86_64-with-glibc2.35
GPU models and configuration: GPU 0: NVIDIA GeForce RTX 5090
Nvidia driver version: 570.133.07

Versions of relevant libraries:
[pip3] numpy==2.1.0
[pip3] torch==2.6.0
[conda] Could not collect
"""


@pytest.mark.parametrize("flag", ["--machine", "--installed"])
@pytest.mark.parametrize(("cuda", "cause"), [("12.4", "gpu-too-new"), ("None", "cpu-build-on-gpu")])
def test_collect_env_output_provides_the_machine_and_the_packages(cli, flag, cuda, cause):
    Path("paste.txt").write_text(COLLECT_ENV_REPORT.format(cuda=cuda))
    diagnosis = cli("doctor", flag, "paste.txt", "--json").json
    assert (diagnosis["findings"][0]["cause"], diagnosis["python"]) == (cause, None)
    assert diagnosis["packages"] == {"numpy": "2.1.0", "torch": "2.6.0"}


def test_fix_is_refused_for_a_package_list(cli):
    Path("freeze.txt").write_text("torch==2.11.0+cu128")
    result = cli("doctor", *write_machine_files("v100"), "--installed", "freeze.txt", "--fix", "-y")
    assert (result.status, "run the fix on that machine" in result.err) == (2, True)


def test_report_contains_no_private_data(cli, monkeypatch):
    monkeypatch.setenv("LOGNAME", "quokka")
    log = "node-b17.hpc.example.edu quokka: Could not load this library: /home/quokka/proj/lib/python3.12/site-packages/x/_C.so token=hf_abcdefghijkl"
    Path("quokka.log").write_text(log)
    Path("freeze.txt").write_text(
        "torch==2.8.0\nsecret @ https://me:hunter2@example.com/secret-1-py3-none-any.whl"
    )
    text = cli(
        "doctor",
        *write_machine_files(quokka=MACHINES_BY_NAME["h100"]),
        "--installed",
        "freeze.txt",
        "--log",
        "quokka.log",
        "--report",
    ).out
    assert "Could not load this library: …/site-packages/x/_C.so" in text
    assert [word for word in ("quokka", "b17", "hf_abc", "hunter2", "proj") if word in text] == []
    assert json.loads(cli("doctor", "--installed", "freeze.txt", "--report", "--json").out)[
        "report"
    ].startswith("## ")


@pytest.mark.parametrize(
    ("version", "cuda", "rows"),
    [
        ("2.4.0", "11.8", "[pip3] torchvision==0.19.0"),
        ("2.10.0+cu128", "12.8", "[conda] pytorch 1.13.1 py3.9_cpu_0 pytorch"),
    ],
)
def test_imported_torch_version_overrides_the_package_rows(cli, version, cuda, rows):
    Path("paste.txt").write_text(
        COLLECT_ENV_REPORT.format(cuda=cuda)
        .replace("2.6.0", version)
        .replace("GeForce RTX 5090", "A100")
        + rows
    )
    assert cli("doctor", "--machine", "paste.txt", "--json").json["findings"] == []


def test_build_from_another_channel_is_not_parsed_as_conda_forge(cli):
    Path("list.txt").write_text(
        "pytorch 2.4.0 py3.11_cuda12.1_cudnn9.1.0_0 pytorch\ncuda-version 12.6 3 nvidia"
    )
    diagnosis = cli(
        "doctor", *write_machine_files("rtx5090"), "--installed", "list.txt", "--json"
    ).json
    assert [finding["cause"] for finding in diagnosis["findings"]] == ["gpu-too-new"]


def test_fix_command_includes_the_index_flags(diagnose):
    (finding,) = diagnose(
        "v100", "torch==2.11.0", None, "--pypi-only", "-i", "https://me:pw@pypi.example/simple"
    )["findings"]
    assert finding["fix"] == [
        "accelpick install torch --pypi-only --index-url https://pypi.example/simple"
    ]
