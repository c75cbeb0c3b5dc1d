"""torchcodec, torchao and fbgemm-gpu, which PyTorch's index has for each build of torch."""

import pytest
from compiled import create_fatbin, create_linked_library
from helpers import H100, NO_GPU
from vllm_indexes import CP312, publish_pypi_builds, publish_torch_builds

pytestmark = pytest.mark.wheel_index("bundled")
LINUX_FLAGS = ("--platform", "linux-x86_64", "--python-version", "3.12")
H100_570 = ("--gpu", "h100", "--driver", "570.86.15")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("torchcodec", *NO_GPU), "1.0.0+cpu 2.15.0+cpu"),
        (("torchcodec", *NO_GPU, "--pypi-only"), "1.0.0 2.16.0"),
        pytest.param(("torchcodec", *H100), "1.0.0 2.16.0", marks=pytest.mark.slow),
        (("torchcodec", *H100_570), "0.17.0+cu126 2.14.1+cu126"),
        pytest.param(
            ("torchcodec", "torch==2.12.1", "--gpu", "mi300x"),
            "1.0.0+cpu 2.12.1+rocm7.2",
            marks=pytest.mark.slow,
        ),
        pytest.param(("torchao", *H100), "0.18.0 2.16.0", marks=pytest.mark.slow),
        (("torchao", *H100_570), "0.18.0+cu126 2.14.1+cu126"),
        (("fbgemm-gpu", *NO_GPU), "1.9.0+cpu 2.14.1+cpu"),
        pytest.param(("fbgemm-gpu", *H100), "1.9.0 2.14.1", marks=pytest.mark.slow),
        (("fbgemm-gpu", "torch==2.13.0", *H100_570), "1.8.0+cu126 2.13.0+cu126"),
        pytest.param(("fbgemm-gpu", *H100_570), "1.9.0+cu126 2.14.1+cu126", marks=pytest.mark.slow),
        (("fbgemm-gpu", "--gpu", "rtx5090", "--driver", "580.95.05"), "1.9.0+cu130 2.14.1"),
    ],
)
def test_offline_pick_matches_the_variant_of_torch(ok, arguments, expected):
    picks = ok("pick", *arguments, *LINUX_FLAGS, "--exclude-newer", "2027-01-02", "--offline")
    assert " ".join(pick["version"] for pick in picks["picks"]) == expected


def test_unlisted_variant_falls_back_to_pypi(index, vendor, pins):
    publish_pypi_builds(index, "0.32.0")
    publish_torch_builds(vendor, "cpu")
    index.add("torchao", "0.18.0")
    versions = pins("torchao", "torch==2.13.0", *LINUX_FLAGS)
    assert versions == {"torchao": "0.18.0", "torch": "2.13.0+cpu"}


def test_vendor_wheel_is_scanned(index, vendor, pins):
    """The newer wheel lacks this GPU's code, and the older one links an undeclared library."""
    publish_pypi_builds(index, "0.32.0")
    index.add("torchcodec", "0.17.0", tag=CP312, python="<3")
    index.add("nvidia-npp-cu12", "12.3.1.54")
    vendor.add("cu126", "torch", "2.13.0+cu126", tag=CP312)
    for version, sass in (("0.16.0", "90"), ("0.17.0", "100")):
        library = create_linked_library(create_fatbin(sass), ["libtorch.so", "libnppicc.so.12"])
        files = {"torchcodec/libtorchcodec_core7.so": library}
        vendor.add("cu126", "torchcodec", f"{version}+cu126", tag=CP312, files=files)
    versions = pins("torchcodec", "torch==2.13.0+cu126", *H100_570, *LINUX_FLAGS)
    assert (versions["torchcodec"], "nvidia-npp-cu12" in versions) == ("0.16.0+cu126", True)


@pytest.mark.parametrize(
    ("name", "expected_filename"),
    [
        ("flash-attn", "flash_attn-2.8.3%2Bcu12torch2.9cxx11abiTRUE-cp312-cp312-linux_aarch64"),
        ("mamba-ssm", "cu12torch2.10cxx11abiTRUE-cp312-cp312-linux_aarch64"),
        ("causal-conv1d", "cu12torch2.10cxx11abiTRUE-cp312-cp312-linux_aarch64"),
    ],
)
def test_extension_has_a_wheel_for_aarch64(ok, tmp_path, name, expected_filename):
    machine_path = tmp_path / "machine.json"
    machine_path.write_text('{"os": "linux", "arch": "aarch64", "libc": "glibc 2.35"}')
    flags = ("--gpu", "gh200", "--driver", "570.86.15", "--python-version", "3.12")
    (command,) = ok("pick", name, "--machine", machine_path, *flags, "--offline")["commands"]
    assert expected_filename in command


def test_third_party_torch_gets_no_vendor_variant(index, vendor, pins):
    index.add("torch", "2.13.0+cluster", tag=CP312)
    index.add("torchao", "0.18.0")
    vendor.add("cu126", "torchao", "0.18.0+cu126")
    versions = pins("torchao", "torch==2.13.0+cluster", *H100_570, *LINUX_FLAGS)
    assert versions == {"torchao": "0.18.0", "torch": "2.13.0+cluster"}
