"""The fix of a finding about a package list."""

import threading

import pytest
from channels import publish_forge
from fleets import LINUX, MACHINES, create_nvidia_machine

from accelpick import Options
from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.fixes import FixSelector
from accelpick.doctor.model import Finding, Repair
from accelpick.doctor.package_list_parser import parse_package_list
from accelpick.doctor.repairs import resolver
from accelpick.machine.describe import build_machine_from_values

pytestmark = pytest.mark.wheel_index("bundled")
H100 = MACHINES["h100"]
WINDOWS = {"os": "windows", "arch": "x86_64"}
EXTENSION_MISMATCH = "torch-extension-mismatch"


@pytest.fixture
def attach_fixes(wheel_index):
    def run_selector(machine, package_list, *findings, offline=True):
        context = DiagnosticContext(
            build_machine_from_values(machine | {"python": "3.11"}, wheel_index=wheel_index),
            Options(offline=offline),
            None,
            parse_package_list(package_list.replace(";", "\n"), wheel_index=wheel_index),
            wheel_index=wheel_index,
        )
        return FixSelector(context, []).attach_fixes(findings)

    return run_selector


def create_finding(cause, names, **fields):
    return Finding(cause, "", packages=names.split(), **fields)


def create_library_finding(name, *libraries):
    return create_finding("missing-library", name, libraries=libraries, inferred=True)


def test_cpu_build_is_not_replaced_by_a_cpu_build(attach_fixes):
    machine = WINDOWS | {"gpus": [{"arch": "gfx803"}]}
    finding = create_finding("cpu-build-on-gpu", "torch", inferred=True)
    (fixed,) = attach_fixes(machine, "torch==2.6.0", finding)
    assert (fixed.fix, fixed.repair) == ([], None)


def test_preset_repair_that_changes_nothing_is_dropped(attach_fixes):
    finding = create_finding("unavailable", "torch", repair=Repair(["torch==2.8.0"]))
    assert attach_fixes(H100, "torch==2.8.0", finding)[0].fix == []
    assert attach_fixes(H100, "torch==2.7.1", finding)[0].fix == [
        'accelpick install "torch==2.8.0"'
    ]


@pytest.mark.parametrize(
    ("package_list", "library", "arguments"),
    [
        ("torch==2.8.0", "libcudnn.so.9", '"torch==2.8.0" "nvidia-cudnn-cu12==9.*"'),
        ("ctranslate2==4.5.0", "libcublas.so.12", '"ctranslate2==4.5.0" nvidia-cublas-cu12'),
        # As a request, the library would force CUDA 12 on torch.
        (
            "ctranslate2==4.7.1;torch==2.11.0",
            "libcublas.so.12",
            '"ctranslate2==4.7.1" "torch===2.11.0"',
        ),
        (
            "torch==2.8.0;nvidia-cudnn-cu12==9.10.2.21",
            "libcudnn.so.9",
            '"torch==2.8.0" --reinstall nvidia-cudnn-cu12',
        ),
    ],
)
def test_vendor_library_is_installed_from_its_wheel(attach_fixes, package_list, library, arguments):
    finding = create_library_finding(package_list.partition("=")[0], library)
    (fixed,) = attach_fixes(H100, package_list, finding)
    assert fixed.fix == [f"accelpick install {arguments}"]
    assert "torch 2" not in fixed.advice


@pytest.mark.parametrize(
    ("machine", "library", "commands"),
    [
        (
            LINUX,
            "libGL.so.1",
            [
                "sudo apt-get install libgl1",
                "sudo dnf install libglvnd-glx",
                "sudo zypper install 'libGL.so.1()(64bit)'",
            ],
        ),
        (LINUX | {"libc": "musl 1.2"}, "libgomp.so.1", ["sudo apk add so:libgomp.so.1"]),
        (MACHINES["mac"], "libomp.dylib", ["brew install libomp"]),
        (MACHINES["mac"], "libxgboost.dylib", ["brew install libomp"]),
        (WINDOWS, "MSVCP140.dll", ["winget install Microsoft.VCRedist.2015+.x64"]),
        (LINUX, "libunknown.so.3", []),
    ],
)
def test_system_library_gets_its_os_package(attach_fixes, machine, library, commands):
    (fixed,) = attach_fixes(machine, "app==1.0", create_library_finding("app", library))
    assert (fixed.fix, fixed.repair) == (commands, None)


def test_conda_environment_gets_conda_packages(attach_fixes):
    ffmpeg = create_library_finding("app", "libavcodec.so.61", "libavutil.so.59")
    libstdcxx = create_finding("old-libstdcxx", "app", inferred=True)
    fixes = attach_fixes(LINUX, "pytorch 2.10.0 cpu_mkl_py311_h1_3 conda-forge", ffmpeg, libstdcxx)
    assert [fixed.fix for fixed in fixes] == [
        ["conda install -c conda-forge ffmpeg=7"],
        ["conda install -c conda-forge libstdcxx-ng"],
    ]


@pytest.mark.parametrize(
    ("machine", "extension", "arguments", "result"),
    [
        (H100, "torchcodec==0.10.0", 'torchcodec "torch==2.8.0"', "torchcodec 0.7.0"),
        (H100, "torchtext==0.18.0", '"torchtext==0.18.0" torch', "torch 2.3.1"),
        # A login node keeps a CUDA build.
        (
            LINUX,
            "torchtext==0.18.0",
            '"torchtext==0.18.0" torch --backend torch=cpu --pypi-only',
            "torch 2.3.1 (cu121)",
        ),
    ],
)
def test_torch_changes_only_if_no_release_of_the_extension_loads(
    attach_fixes, machine, extension, arguments, result
):
    finding = create_finding(EXTENSION_MISMATCH, f"{extension.partition('=')[0]} torch")
    (fixed,) = attach_fixes(machine, f"torch==2.8.0;{extension}", finding)
    assert fixed.fix == [f"accelpick install {arguments}"]
    assert result in fixed.advice


def test_extension_is_upgraded_before_its_framework_is_changed(attach_fixes):
    finding = create_finding("cpu-build-on-gpu", "bitsandbytes")
    (fixed,) = attach_fixes(H100, "torch==2.8.0+cu129;bitsandbytes==0.45.5", finding)
    assert fixed.fix == ['accelpick install bitsandbytes "torch==2.8.0+cu129"']


def test_old_cpu_gets_the_fallback_package(attach_fixes):
    finding = create_finding("cpu-isa", "polars-runtime-32")
    package_list = "polars==1.36.1;polars-runtime-32==1.36.1"
    (fixed,) = attach_fixes(LINUX | {"cpu": "x86_64_v2"}, package_list, finding)
    assert "polars-runtime-compat 1.36.1" in fixed.advice


def test_findings_share_one_command_that_resolves(attach_fixes):
    # The repair of torchvision alone keeps torch 2.6.0, which has no code for this GPU.
    fixes = attach_fixes(
        create_nvidia_machine("sm_120"),
        "torch==2.6.0;torchvision==0.23.0;onnxruntime==1.23.2;onnxruntime-gpu==1.23.2",
        create_finding("duplicate-packages", "onnxruntime-gpu onnxruntime"),
        create_finding(EXTENSION_MISMATCH, "torchvision torch"),
        create_finding("gpu-too-new", "torch"),
    )
    (command,) = {fixed.fix[0] for fixed in fixes}
    assert {"onnxruntime", "torch", "torchvision"} <= {
        word.strip('"').split("=")[0] for word in command.split()
    }
    assert "removes onnxruntime" in fixes[0].advice


def test_offline_run_queries_no_index(attach_fixes, index):
    finding = create_finding("numpy-abi", "app numpy")
    (fixed,) = attach_fixes(LINUX, "app==1.0;numpy==2.2.6", finding)
    assert (fixed.fix, index.paths) == (['accelpick install "numpy<2"'], [])
    assert "could not be searched" in fixed.advice


@pytest.mark.parametrize("cause", [EXTENSION_MISMATCH, "numpy-abi", "gpu-too-new"])
def test_name_from_a_traceback_is_never_requested(attach_fixes, index, cause):
    finding = create_finding(cause, "cv2 numpy" if cause == "numpy-abi" else "cv2", inferred=True)
    (fixed,) = attach_fixes(H100, "numpy==2.2.6", finding, offline=False)
    assert ("cv2" in str(fixed.fix), index.paths) == (False, [])


def test_unresponsive_index_gives_advice_after_one_timeout(attach_fixes, index, monkeypatch):
    is_released = threading.Event()
    monkeypatch.setattr(index, "create_page_response", lambda *_: is_released.wait(30) and None)
    monkeypatch.setattr(resolver, "TOTAL_TIMEOUT_SECONDS", 0.2)
    findings = [create_finding(EXTENSION_MISMATCH, f"{name} torch") for name in ("one", "two")]
    try:
        fixes = attach_fixes(H100, "one==1;two==1;torch==2.8.0", *findings, offline=False)
    finally:
        is_released.set()
    assert [(fixed.fix, "did not answer in time" in fixed.advice) for fixed in fixes] == [
        ([], True)
    ] * 2
    assert "/simple/two/" not in index.paths


@pytest.mark.wheel_index("fixed")
def test_conda_repair_is_resolved_against_the_channel(attach_fixes, channel):
    publish_forge(channel)
    channel.add("python", "3.11.9", "0_cpython")
    package_list = "pytorch 2.10.0 cuda130_mkl_py311_h1_303 conda-forge"
    finding = create_finding("gpu-too-old", "torch")
    (fixed,) = attach_fixes(MACHINES["v100"], package_list, finding, offline=False)
    assert fixed.fix == ['accelpick install "torch==2.10.0" --installer conda']
    (fixed,) = attach_fixes(
        MACHINES["mi300"], package_list, create_finding("cpu-build-on-gpu", "torch"), offline=False
    )
    assert fixed.fix == []


def test_no_advice_in_the_wheel_index_has_an_unresolved_install_command(wheel_index):
    signatures = wheel_index.signatures
    texts = [rule.get("advice", "") for rule in signatures["cause"].values()]
    texts += [str((item.get("fix"), item.get("advice"))) for item in signatures["signature"]]
    assert [text for text in texts if "accelpick install " in text] == []
