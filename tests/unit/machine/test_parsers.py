import html
import io
import json
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pastes import (
    format_collect_env,
    format_jax_report,
    format_lscpu,
    format_nvidia_smi,
    format_rocminfo,
)

AVX2 = "avx lahf_lm avx2"
TWO_GPU_LINES = "\nGPU 0: NVIDIA GeForce RTX 3090\nGPU 1: Tesla P40\n"
WINDOWS = {
    "Python_platform": "Windows-10-10.0.19045-SP0",
    "OS": "Microsoft Windows 10",
    "Libc": "N/A",
}
MAC = {
    "OS": "macOS 14.5 (x86_64)",
    "Python_platform": "macOS-10.16-x86_64-i386-64bit",
    "Libc": "N/A",
}
TEGRA = "# R35 (release), REVISION: 4.1, GCID: 1, BOARD: t186ref\n"
NVML_MISMATCH = (
    "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 550.90\n"
)
COMBINED_REPORT = format_collect_env(
    GPU=TWO_GPU_LINES, Nvidia="515.65.01", CPU="\n" + format_lscpu(AVX2)
) + format_nvidia_smi("NVIDIA GeForce ...", "Tesla P40", driver="515.65.01", cuda="11.7")


@pytest.fixture
def paste(cli):
    def parse_paste(text, *flags):
        Path("paste.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = cli("detect", "--machine", "paste.txt", *flags, "--json")
        assert result.status == (2 if "error" in result.json else 0)
        kinds = [gpu.get("arch", gpu["vendor"]) for gpu in result.json.get("gpus", ())]
        return result.json | {"kinds": kinds}

    return parse_paste


VALID_PASTES = {
    "mixed": (format_nvidia_smi("Tesla T4", "NVIDIA L4", "Tesla T4"), {"kinds": ["sm_75", "sm_75", "sm_89"], "cuda_driver": "12.4"}),
    "repeated": (format_nvidia_smi("Tesla T4") * 3, {"kinds": ["sm_75"], "os": "linux", "wsl": None}),
    "610": (format_nvidia_smi("NVIDIA B300", driver="620.70.06", cuda="13.5", labels=("KMD", "CUDA UMD")), {"nvidia_driver": "620.70.06", "cuda_driver": "13.5"}),
    "windows": (format_nvidia_smi("NVIDIA GeForce RTX 3050 ...", driver="560.94", windows=True), {"os": "windows", "kinds": ["sm_86"]}),
    "wsl": (format_nvidia_smi("NVIDIA RTX A2000", "Quadro P620", tool="550.54.10", driver="551.61"), {"wsl": True, "nvidia_driver": "551.61", "kinds": ["sm_86", "sm_61"]}),
    "compat": (format_nvidia_smi("NVIDIA A30", driver="470.82.01", cuda="12.2"), {"nvidia_driver": "470.82.01", "cuda_driver": "12.2"}),
    "no-libcuda": (format_nvidia_smi("NVIDIA A30", cuda="N/A"), {"cuda_driver": None}),
    "grace": (format_nvidia_smi("NVIDIA GH200 480GB"), {"arch": "aarch64", "jetpack": None}),
    "orin": (format_nvidia_smi("Orin (nvgpu)", driver="540.4.0").replace(" Off  |   00000000:00:00.0", " N/A | N/A"), {"arch": "aarch64", "kinds": ["sm_87"]}),
    "cut": (format_nvidia_smi("GeForce RTX 208...", "NVIDIA TITAN X ...", "NVIDIA RTX A600..."), {"kinds": ["sm_75", "sm_61", "sm_86"]}),
    "cut-by-driver": (format_nvidia_smi("NVIDIA RTX 6000...", driver="525.85.12", cuda="12.0"), {"kinds": ["sm_89"]}),
    "list": ("GPU 0: NVIDIA H100 PCIe (UUID: GPU-1)\n  MIG 1g.10gb Device 0: (UUID: MIG-1)\n", {"kinds": ["sm_90"]}),
    "csv": ("name, driver_version, compute_cap\nNVIDIA Graphics Device, 570.26, 10.0\n", {"kinds": ["sm_100"], "nvidia_driver": "570.26"}),
    "watts": ("name, power.limit [W], driver_version\nNVIDIA H100, 700.00, 535.104.05\nTITAN V, 250.00, 535.104.05", {"kinds": ["sm_90", "sm_70"], "nvidia_driver": "535.104.05"}),
    "command": ("$ nvidia-smi --query-gpu=power.draw,name --format=csv,noheader,nounits\n612.41, A100-PCIE-40GB\n$ exit", {"kinds": ["sm_80"], "nvidia_driver": "525.60.13"}),
    "names": ("$ nvidia-smi --query-gpu=name --format=csv\nname\nTITAN V\n" + format_lscpu(AVX2), {"kinds": ["sm_70"]}),
    "no-header": ("TITAN V, 700.00, 12288 MiB\nA40, 300.00, 46068 MiB\n" + format_lscpu(AVX2), {"kinds": ["sm_70", "sm_86"], "nvidia_driver": "525.60.13"}),
    "no-brand": (format_collect_env(GPU="\nGPU 0: RTX A6000\nGPU 1: PG506-232") + "GPU 0: Ready", {"kinds": ["sm_86", "sm_80"]}),
    "grouped": ("sys.platform: linux\nCUDA available: True\nGPU 0,1: NVIDIA L20X\nGPU 0,1 Compute Capability: 9.0", {"kinds": ["sm_90"] * 2}),
    "other-report": ("- Platform: Linux-5.15.0-aarch64-with-glibc2.39\n- Python version: 3.10.19\n- GPU type: NVIDIA A100-SXM4-80GB", {"arch": "aarch64", "libc": "glibc 2.39", "python": "3.10", "kinds": ["sm_80"]}),
    "xpu-by-id": (format_collect_env() + "_XpuDeviceProperties(name='Intel(R) Graphics [0xe223]')\n_XpuDeviceProperties(name='Intel(R) Graphics', device_id=0x7D67)", {"kinds": ["intel"]}),
    "mig-empty": (format_nvidia_smi("NVIDIA A30") + "|  No MIG devices found  |", {"driver_error": "MIG is on, and no slice is available"}),
    "one-lost": ("Unable to determine the device handle for GPU1\n" + format_nvidia_smi("NVIDIA A30"), {"driver_error": None, "notes": {"gpus": "nvidia-smi shows a GPU that is lost or needs a reset"}}),
    "old-jax": ("jaxlib: 0.4.20\npython: 3.11.4 (main) [MSC v.1934 64 bit (AMD64)]", {"os": "windows"}),
    "query": ("==NVSMI LOG==\nDriver Version   : 535.54.03\n    Product Name    : NVIDIA A40\n", {"kinds": ["sm_86"], "nvidia_driver": "535.54.03"}),
    "together": (COMBINED_REPORT, {"kinds": ["sm_86", "sm_61"], "cpu": "x86_64_v3", "libc": "glibc 2.34", "python_full": "3.11.9", "cuda_toolkit": None}),
    "no-gpu": (format_collect_env(), {"kinds": [], "os": "linux", "nvidia_driver": None}),
    "broken": (format_collect_env() + NVML_MISMATCH, {"kinds": ["nvidia"], "nvidia_driver": None}),
    "padded": (format_collect_env(GPU=TWO_GPU_LINES, CUDA_runtime="12.1.105").replace(": ", "      : ", 9), {"kinds": ["sm_86", "sm_61"], "cuda_toolkit": "12.1"}),
    "free-threaded": (format_collect_env(Python_version="3.14.0 free-threading build (main)"), {"python": "3.14t"}),
    "conda-glibc": (format_collect_env(Libc="N/A", Python_version="3.8.5", Python_platform="Linux-5.4-x86_64-with-glibc2.10"), {"libc": "glibc 2.28"}),
    "alpine": (format_collect_env(OS="Alpine Linux (x86_64)", Libc="-", Python_platform="Linux-6.1-x86_64-with"), {"libc": "musl 1.2"}),
    "env-wsl": (format_collect_env(Python_platform="Linux-5.15.1-microsoft-standard-WSL2-x86_64-with-glibc2.35"), {"wsl": True}),
    "32-bit": (format_collect_env(**WINDOWS, Python_version="3.10.4 [MSC v.1929 32 bit (Intel)] (32-bit runtime)"), {"os": "windows", "arch": "i686"}),
    "rosetta": (format_collect_env(**MAC, CPU="\nApple M1 Pro"), {"os_version": "14.5", "arch": "x86_64", "kinds": ["apple"], "cpu": "x86_64_v2"}),
    "rocm": (format_collect_env(GPU="AMD Instinct MI300X (gfx942:sramecc+:xnack-)", Is_CUDA="True"), {"kinds": ["gfx942"]}),
    "rocm-overridden": (format_collect_env(GPU="AMD Radeon RX 6700 XT (gfx1030)"), {"kinds": ["gfx1031"]}),
    "rocm-below": (format_collect_env(GPU="\nAMD Radeon Graphics (gfx1036)\nAMD Radeon PRO W7800 (gfx1100)"), {"kinds": ["gfx1036", "gfx1100"]}),
    "row-alone": ("|   0  GRID T4-8C     On   | 00000000:00:02.0 Off |", {"kinds": ["sm_75"]}),
    "rocm-old": (format_collect_env(GPU="AMD Radeon RX 6800NoGCNArchNameOnOldPyTorch"), {"kinds": ["gfx1030"]}),
    "xpu": (format_collect_env() + "* [0] _XpuDeviceProperties(name='Intel(R) Arc(TM) B580 Graphics')\n* [1] _XpuDeviceProperties(name='Intel(R) UHD Graphics 770')", {"kinds": ["intel"]}),
    "jax-gpus": (format_jax_report("NVIDIA A100-SXM4-40GB-8, 4"), {"kinds": ["sm_80"] * 4, "python": "3.12"}),
    "jax-tpu": (format_jax_report("TPU v5 lite-4, 4"), {"kinds": ["google"] * 4}),
    "jax-cpu": (format_jax_report(machine="aarch64"), {"kinds": [], "arch": "aarch64"}),
    "jax-cpu-beside-a-gpu": (format_jax_report() + format_nvidia_smi("Tesla T4"), {"kinds": ["sm_75"]}),
    "jax-mac": (format_jax_report(system="Darwin", release="24.1.0", version="RELEASE_ARM64_T6020", machine="arm64"), {"os_version": "15.0", "kinds": ["apple"]}),
    "jax-windows": (format_jax_report(system="Windows", machine="AMD64"), {"os": "windows", "arch": "x86_64"}),
    "no-avx": (format_lscpu("lahf_lm"), {"cpu": "x86_64_v2", "kinds": []}),
    "wrapped": (format_lscpu("avx lahf_lm av\n      x2 smep"), {"cpu": "x86_64_v3"}),
    "wrapped-early": (format_lscpu("\n    avx lahf_lm\n    avx2 avx512bw"), {"cpu": "x86_64_v4"}),
    "flags-cut": (format_lscpu("..."), {"cpu": "x86_64_v3"}),
    "german": (format_lscpu("lahf_lm", ("Architektur", "Markierungen")), {"cpu": "x86_64_v2"}),
    "chinese": ("\u67b6\u6784\uff1a   aarch64\n", {"arch": "aarch64"}),
    "arm": ("processor\t: 0\nFeatures\t: fp asimd evtstrm aes\n", {"arch": "aarch64"}),
    "power": ("cpu\t\t: POWER8E (raw), altivec supported\n" + format_nvidia_smi("Tesla P100-SXM2..."), {"arch": "ppc64le", "cpu": "power8", "kinds": ["sm_60"]}),
    "apu": (format_rocminfo(("gfx1036", "AMD Radeon Graphics", 0x164E), ("gfx1100", "", 0)), {"kinds": ["gfx1036", "gfx1100"]}),
    "overridden": (format_rocminfo(("gfx1030", "AMD Radeon Graphics", 0x73FF)), {"kinds": ["gfx1032"]}),
    "kfd": ("gfx_target_version 0\ngfx_target_version 90010\n", {"kinds": ["gfx90a"]}),
    "jetson": (TEGRA.replace("R35", "R38") + "Cuda compilation tools, release 13.0, V13", {"kinds": ["sm_110"], "jetpack": "7.1", "cuda_driver": "13.0", "cuda_toolkit": "13.0"}),
}  # fmt: skip


@pytest.mark.parametrize(("text", "expected"), VALID_PASTES.values(), ids=VALID_PASTES)
def test_tool_output_is_parsed(paste, text, expected):
    machine = paste(text)
    assert {key: machine.get(key) for key in expected} == expected, machine


REJECTED_PASTES = {
    "cut": (format_nvidia_smi("NVIDIA GeForce ..."), "--gpu", "rtx3090"),
    "cut-between-two": (format_nvidia_smi("GeForce GTX TIT..."), "--gpu", "5.2"),
    "one-unknown": (format_nvidia_smi("Tesla T4", "NVIDIA Graphics Device"), "--gpu", "b200"),
    "banner": (format_nvidia_smi(), "--gpu", "t4"),
    "mismatch": (NVML_MISMATCH, "--gpu", "t4"),
    "cuda-works": (format_collect_env(Is_CUDA="True"), "--gpu", "t4"),
    "lspci": (
        format_lscpu(AVX2) + "01:00.0 3D controller: NVIDIA Corporation Device 2331",
        "--gpu",
        "h100",
    ),
    "rocminfo": (format_rocminfo(), "--gpu", "none"),
    "unknown-in-a-list": (
        format_collect_env(GPU="\nGPU 0: Tesla T4\nGPU 1: Graphics Device"),
        "--gpu",
        "t4",
    ),
    "err": (format_nvidia_smi("NVIDIA A40", "ERR!"), "--gpu", "a40"),
    "bare-name": ("NVIDIA H100 80GB HBM3\n" + format_lscpu(AVX2), "--gpu", "h100"),
    "tpu": ("A Google TPU may be present on this machine\n" + format_jax_report(), "--gpu", "tpu"),
    "kfd": ("Unable to open /dev/kfd read-write\n" + format_lscpu(AVX2), "--gpu", "mi210"),
    "804": (
        "Unexpected error from cudaGetDeviceCount(). Error 804\n" + format_collect_env(),
        "--gpu",
        "t4",
    ),
    "nvcc": ("Cuda compilation tools, release 12.4, V12.4.131", "--gpu", "t4"),
    "two-boards": (TEGRA, "--gpu", "orin"),
    "two-drivers": (
        format_nvidia_smi("Tesla T4")
        + format_nvidia_smi("Tesla T4", driver="470.82.01", cuda="11.4"),
        "--driver",
        "550",
    ),
    "two-systems": (
        format_collect_env() + format_nvidia_smi("Tesla T4", windows=True),
        "--platform",
        "linux-x86_64",
    ),
    "two-pythons": (format_collect_env() + format_jax_report(), "--python-version", "3.12"),
    "old-python": (format_collect_env(Python_version="3.7.4"), "--python-version", "3.12"),
    "power7": ("cpu : POWER7 (architected), altivec supported", "--cpu", "power8"),
}


@pytest.mark.parametrize(("text", "flag", "value"), REJECTED_PASTES.values(), ids=REJECTED_PASTES)
def test_error_hint_names_the_flag_that_resolves_it(paste, text, flag, value):
    assert flag in paste(text)["error"]["hint"]
    assert "error" not in paste(text, flag, value)


@pytest.mark.parametrize(
    "text", ["", "hello\n", "[user@node ~]$ lscpu\n", b"\x89PNG\r\n\x1a\n\0\xff"]
)
def test_unrecognized_text_is_rejected_regardless_of_flags(paste, text):
    assert "nvidia-smi" in paste(text, "--gpu", "t4")["error"]["hint"]


def create_line_transform(transform_line):
    return lambda text: "".join(transform_line(line) + "\n" for line in text.splitlines())


TRANSFORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: f"caf\xe9\n{text}".encode("cp1252"),
    "quoted": create_line_transform(lambda line: f"> > {line}"),
    "indented": create_line_transform(lambda line: f"    {line}  "),
    "logged": create_line_transform(lambda line: f"2026-05-01T10:00:00.1Z {line}"),
    "logging": create_line_transform(lambda line: f"[2026-05-01 10:00:00] INFO {line}"),
    "srun": create_line_transform(lambda line: f"0: {line}"),
    "coloured": create_line_transform(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "collapsed": create_line_transform(lambda line: " ".join(line.split())),
    "no-pipes": create_line_transform(lambda line: line.replace("|", " ")),
    "double-spaced": create_line_transform(lambda line: line + "\n"),
    "nbsp": lambda text: text.replace(" ", "\u00a0"),
    "typeset": lambda text: text.replace("...", "\u2026").replace("'", "\u2019"),
    "html": html.escape,
    "issue": lambda text: f"[me@node ~]$ it fails on Python 3.9\n```\n{text}```\nThanks",
}
SAMPLES = [
    COMBINED_REPORT,
    *(
        VALID_PASTES[key][0]
        for key in ("jax-gpus", "no-avx", "wrapped", "power", "apu", "wsl", "rosetta", "csv")
    ),
]


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_parsing_is_invariant_under_formatting_changes(paste, transform):
    for text in SAMPLES:
        assert paste(transform(text)) == paste(text)


def test_arbitrary_line_prefix_is_stripped(paste):
    for text in (
        COMBINED_REPORT,
        *(VALID_PASTES[key][0] for key in ("rocm", "apu", "rosetta", "jax-gpus")),
    ):
        assert paste(create_line_transform(lambda line: f"worker pid {line}")(text)) == paste(text)


def test_assumed_values_are_reported(paste, ok):
    origins = paste(format_nvidia_smi("Tesla T4"))["origins"]
    assert {key for key in origins if origins[key] == "assumed"} == {
        "arch",
        "python",
        "libc",
        "cpu",
    }
    assert "assumed arch x86_64" in ok("pick", "torch", "--machine", "paste.txt")["notes"][0]
    paste(format_lscpu(AVX2))
    assert "names no usable GPU" in ok("pick", "torch", "--machine", "paste.txt")["notes"][0]


def test_overriding_an_assumed_platform_preserves_the_gpu(paste):
    machine = paste(format_nvidia_smi("Tesla T4"), "--platform", "linux-aarch64")
    assert (machine["arch"], machine["kinds"], machine["nvidia_driver"]) == (
        "aarch64",
        ["sm_75"],
        "550.54.15",
    )


def test_overriding_a_parsed_platform_preserves_compatible_gpus(paste):
    machine = paste(format_nvidia_smi("NVIDIA L4", windows=True), "--platform", "linux-x86_64")
    assert (machine["os"], machine["kinds"], machine["cuda_driver"]) == ("linux", ["sm_89"], "12.4")
    assert "error" in paste(format_nvidia_smi("NVIDIA GeForce ..."), "--platform", "windows-x86_64")
    machine = paste(COMBINED_REPORT, "--platform", "macos-arm64")
    assert (machine["kinds"], machine.keys() & {"libc", "cpu", "nvidia_driver"}) == (
        ["apple"],
        set(),
    )


def test_closed_standard_input_is_reported_as_empty(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "standard input is empty" in cli("detect", "--machine", "-").err


def test_standard_input_is_read_once_and_reused(ok, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(format_nvidia_smi("Tesla V100-SXM2...").encode()))
    )
    for _ in range(2):
        assert ok("pick", "torch", "--machine", "-")["picks"][0]["variant"] == "cu126"


def test_machine_json_is_extracted_from_terminal_output(paste):
    machine = paste(COMBINED_REPORT)
    text = json.dumps(
        {key: machine[key] for key in machine.keys() - {"kinds"}}, indent=2, sort_keys=True
    )
    reparsed = paste(f"srun: job 7 queued\n```json\n{text}\n```\nnote: assumed cpu\n")
    assert {**reparsed, "origins": None} == {**machine, "origins": None}


def test_directory_of_tool_outputs_describes_several_machines(ok, cli):
    Path("nodes").mkdir()
    for name, text in {
        "a": format_nvidia_smi("Tesla P100-PCIE..."),
        "b": format_nvidia_smi("NVIDIA L4"),
        "README": "Tesla V100 cards.",
    }.items():
        Path(f"nodes/{name}.txt").write_text(text)
    assert list(ok("pick", "torch", "--machine", "nodes")["machines"]) == ["a", "b"]
    assert "README.txt is left out" in cli("pick", "torch", "--machine", "nodes").err


def test_oversized_file_is_rejected(paste):
    assert "too large" in paste(b" " * (33 << 20))["error"]["message"]


LINES = sorted(
    {
        line
        for text, *_ in [*VALID_PASTES.values(), *REJECTED_PASTES.values()]
        for line in text.splitlines()
    }
)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(5, 200)), max_size=12))
def test_arbitrary_truncated_lines_round_trip_or_are_rejected(paste, lines):
    machine = paste("\n".join(line[:end] for line, end in lines))
    if "error" not in machine:
        reparsed = paste(json.dumps({key: machine[key] for key in machine if key != "kinds"}))
        assert {**reparsed, "origins": None} == {**machine, "origins": None}
