"""torch is installed from a loopback copy of its vendor index."""

import subprocess

import pytest
from helpers import (
    H100,
    HOST_TAG,
    NO_GPU,
    PYTHON,
    V100,
    get_installed_versions,
    on_linux_x86,
    run_pip_freeze,
)
from packages import create_wheel

pytestmark = on_linux_x86
CUTOFF_FLAGS = ("--exclude-newer", "2026-10-15")  # On this date, 2.14.1 was the newest release.


@pytest.fixture(autouse=True)
def _publish_packages(index, vendor):
    upload_options = {"upload_time": "2026-09-30T00:00:00Z"}
    index.add("torch", "2.14.1", ["idna", "nvidia-cudnn-cu13"], HOST_TAG, **upload_options)
    index.add("torchvision", "0.29.1", ["torch>=2.14.0"], HOST_TAG, **upload_options)
    index.add("idna", "3.10", **upload_options)
    shared_file = {"nvidia/cudnn.txt": "library"}
    index.add("nvidia-cudnn-cu13", "9.24.0.43", files=shared_file, **upload_options)
    index.add("nvidia-cudnn-cu12", "9.10.2.21", files=shared_file, **upload_options)
    for variant, requires in (("cpu", []), ("cu126", ["nvidia-cudnn-cu12==9.10.2.21"])):
        vendor.add(variant, "torch", f"2.14.1+{variant}", ["idna", *requires], HOST_TAG)
        vendor.add(variant, "torch", "2.0.1", tag=HOST_TAG, directory="")
        vendor.add(
            variant, "torchvision", f"0.29.1+{variant}", ["torch>=2.14.0"], HOST_TAG, sidecar=True
        )
        vendor.add(variant, "idna", "3.4", directory="")
        vendor.add(variant, "idna", "99", directory="")


@pytest.fixture
def install(ok):
    return lambda *arguments: ok(
        "install", *arguments, *CUTOFF_FLAGS, "--venv", "env", "--no-verify"
    )


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_takes_no_general_dependency_from_the_vendor(install, vendor, installer):
    install("torch", *V100, "--installer", installer)
    assert run_pip_freeze() == ["idna==3.10", "nvidia-cudnn-cu12==9.10.2.21", "torch==2.14.1+cu126"]
    assert all(path.startswith("/whl/cu126/torch") for path in vendor.paths)


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_printed_command_works_with_the_plain_installer(ok, installer):
    ok("install", "idna", "--venv", "env")
    result = ok("pick", "torch", *NO_GPU, *CUTOFF_FLAGS, "--venv", "env", "--installer", installer)
    assert "--extra-index-url" not in result["commands"][0]
    subprocess.run(result["commands"][0], shell=True, check=True, capture_output=True)
    assert run_pip_freeze()[1].startswith("torch @ http://127.0.0.1")
    assert "2.14.1%2Bcpu" in run_pip_freeze()[1].replace("+", "%2B")


def test_vendor_index_is_queried_only_if_its_candidate_is_preferred(pins, index, vendor):
    assert pins("torch", *H100, *CUTOFF_FLAGS)["torch"] == "2.14.1"
    index.add("torch", "2.10.0", tag=HOST_TAG)
    index.add("old", "1", ["torch<2.11"])
    assert pins("torch", "old", *V100, "--refresh")["torch"] == "2.10.0"
    assert vendor.requests == []


def test_vendor_listing_overrides_the_wheel_index_when_online(pins, vendor):
    assert pins("torch")["torch"] == "2.14.1+cpu"
    vendor.add("cpu", "torch", "2.15.0+cpu", tag=HOST_TAG)
    vendor.add("cpu", "torch", "2.15.1+cu126", tag=HOST_TAG)
    if PYTHON >= "cp311":
        assert pins("torch", "--refresh")["torch"] == "2.15.0+cpu"


def test_403_for_a_recorded_project_is_a_network_error(cli, vendor):
    del vendor.entries["/whl/cu126/torch/"]
    result = cli("install", "torch", *V100, "--dry-run", "--json")
    assert (result.status, result.json["error"]["cause"]) == (3, "network")
    assert "--mirror" in result.json["error"]["hint"]
    assert "--pypi-only" not in result.json["error"]["hint"]  # PyPI's build lacks the V100's code.


def test_vendor_dependency_comes_from_the_vendor_index(pins, index, vendor):
    vendor.add("rocm7.2", "torch", "2.14.1+rocm7.2", ["triton-rocm>=3"], HOST_TAG)
    vendor.add("rocm7.2", "triton-rocm", "3.8.0")
    index.add("triton-rocm", "99")
    assert pins("torch", "--gpu", "mi300x") == {"torch": "2.14.1+rocm7.2", "triton-rocm": "3.8.0"}


@pytest.mark.parametrize("requirement", ["triton", "kernels"])
def test_vendor_triton_satisfies_a_requirement_on_triton(pins, index, vendor, requirement):
    vendor.add("rocm7.2", "torch", "2.14.1+rocm7.2", ["triton-rocm==3.8.0"], HOST_TAG)
    vendor.add("rocm7.2", "triton-rocm", "3.8.0")
    index.add("triton", "3.9.0", tag=HOST_TAG)
    index.add("kernels", "1", ["triton>=3"])
    versions = pins("torch", requirement, "--gpu", "mi300x")
    assert (versions.get("triton"), versions["triton-rocm"]) == (None, "3.8.0")
    assert "/simple/triton-rocm/" not in index.paths


def test_triton_of_the_previous_build_is_removed(ok, index, vendor):
    vendor.add("rocm7.2", "torch", "2.14.1+rocm7.2", ["triton-rocm==3.8.0"], HOST_TAG)
    vendor.add("rocm7.2", "triton-rocm", "3.8.0")
    index.add("triton", "3.9.0", tag=HOST_TAG)
    index.add("kernels", "1", ["triton>=3"])
    for machine, expected_name in [(("--gpu", "mi300x"), "triton-rocm"), (V100, "triton")] * 2:
        ok("install", "torch", "kernels", *machine, "--venv", "env", "--no-verify")
        assert [name for name in get_installed_versions() if "triton" in name] == [expected_name]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_wrong_build_of_the_same_release_is_replaced(install, installer, tmp_path):
    flags = ("--installer", installer)
    install("torch", "torchvision", *NO_GPU, *flags)
    assert "torch==2.14.1+cpu" in run_pip_freeze()
    install("torch", *H100, *flags)
    assert run_pip_freeze()[1:] == [
        "nvidia-cudnn-cu13==9.24.0.43",
        "torch==2.14.1",
        "torchvision==0.29.1",
    ]
    result = install("torch", *V100, *flags)
    assert result["remove"] == ["nvidia-cudnn-cu13"]
    assert run_pip_freeze()[1:] == [
        "nvidia-cudnn-cu12==9.10.2.21",
        "torch==2.14.1+cu126",
        "torchvision==0.29.1+cu126",
    ]
    assert list(tmp_path.glob("env/lib/*/site-packages/nvidia/cudnn.txt"))


def test_library_that_shares_files_with_a_removed_one_is_reinstalled(install, tmp_path):
    install("torch", *V100)
    subprocess.run("env/bin/python -m pip install nvidia-cudnn-cu13", shell=True, check=True)
    assert install("torch", *V100)["remove"] == ["nvidia-cudnn-cu13"]
    assert list(tmp_path.glob("env/lib/*/site-packages/nvidia/cudnn.txt"))


def test_gpu_build_is_preserved_on_a_login_node(install, cli):
    install("torch", *V100)
    install("torch", "torchvision", *NO_GPU)
    assert run_pip_freeze()[2:] == ["torch==2.14.1+cu126", "torchvision==0.29.1+cu126"]
    result = cli("install", "torch<2.14", *NO_GPU, "--venv", "env", "--json")
    assert result.json["error"]["cause"] == "no-gpu"
    install("torch", *NO_GPU, "--backend", "cpu")
    assert "torch==2.14.1+cpu" in run_pip_freeze()


def test_kernel_check_is_not_run_for_described_hardware(ok):
    result = ok(
        "install", "torch", "--gpu", "sm_52", "--driver", "580", *CUTOFF_FLAGS, "--venv", "env"
    )
    assert [check["status"] for check in result["checks"]] == ["not run"]


def test_old_cuda_jaxlib_comes_from_the_find_links_page(pins, index, vendor):
    requires = ["jaxlib==0.4.25+cuda11.cudnn86", "nvidia-cudnn-cu11>=8.8"]
    index.add("jax", "0.4.25", [f"{line}; extra == 'cuda11_pip'" for line in requires])
    for name, version in [("numpy", "1.26.4"), ("numpy", "2.0.0"), ("jaxlib", "0.4.25")]:
        index.add(name, version)
    index.add("nvidia-cudnn-cu11", "8.9.6.50")
    index.add("nvidia-cudnn-cu11", "9.10.2.21")
    filename, data = create_wheel(
        "jaxlib", "0.4.25+cuda11.cudnn86", tag="cp310-cp310-manylinux2014_x86_64"
    )
    path = f"/jax-releases/cuda11/{filename}"
    page = "/jax-releases/jax_cuda_releases.html"
    vendor.list(page, path, data, href=f"https://storage.googleapis.com{path}", hashes={})
    flags = [
        "--mirror",
        f"https://storage.googleapis.com={vendor.root}",
        "--python-version",
        "3.10",
    ]
    assert pins("jax", "--gpu", "t4", "--driver", "470", *flags) == {
        "jax": "0.4.25",
        "jaxlib": "0.4.25+cuda11.cudnn86",
        "numpy": "1.26.4",
        "nvidia-cudnn-cu11": "8.9.6.50",
    }
