"""Detection of NVIDIA GPUs and drivers."""

import shutil
from pathlib import Path

import pytest
from helpers import on_linux_x86
from trees import BRIDGE, CONTAINER, create_device_files, create_pci_files, without_a_driver

pytestmark = on_linux_x86
V100 = "10de:1db4:030200"
BOUND_GPU, UNBOUND_GPU = create_pci_files(V100, "nvidia"), create_pci_files(V100)
KERNEL_MODULE = {"sys/module/nvidia/version": "550.144.03\n"}
DEVICE_NODES = create_device_files("nvidiactl", "nvidia0")
WSL_KERNEL = "5.15.167.4-microsoft-standard-WSL2"


def create_tegra_files(release):
    major, _, revision = release.partition(".")
    return {"etc/nv_tegra_release": f"# R{major} (release), REVISION: {revision}, GCID: 1\n"}


def test_gpus_of_mixed_generations_get_one_compatible_build(driver, ok):
    driver("0")
    machine = ok("detect")
    assert [gpu["arch"] for gpu in machine["gpus"]][:2] == ["sm_70", "sm_120"]
    assert (machine["nvidia_driver"], machine["cuda_driver"]) == ("580.95.05", "13.0")
    assert machine["origins"]["nvidia_driver"] == "NVML"
    assert ok("pick", "torch")["picks"][0]["variant"] == "cu128"


@pytest.mark.parametrize(
    ("visible_devices", "archs", "note"),
    [
        ("1", ["sm_120"], "CUDA_VISIBLE_DEVICES hides Tesla V100-SXM2-32GB (sm_70)"),
        ("0,-1,1", ["sm_70"], "hides NVIDIA GeForce RTX 5090"),
        ("", [], "CUDA_VISIBLE_DEVICES='' hides Tesla V100"),
        ("-1", [], "'-1' hides"),
        ("5", [], "'5' hides"),
    ],
)
def test_cuda_visible_devices_filters_gpus(
    driver, probed, monkeypatch, visible_devices, archs, note
):
    driver("0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    machine = probed(BOUND_GPU, KERNEL_MODULE, DEVICE_NODES)
    assert ([gpu.arch for gpu in machine.gpus], machine.driver_error) == (archs, None)
    assert note in machine.remarks[0]


def test_mig_slice_has_its_parents_architecture(driver, probed):
    driver("0", "90 NVIDIA H100 80GB HBM3", mig="slice")
    machine = probed(BOUND_GPU, KERNEL_MODULE, DEVICE_NODES)
    assert [str(gpu) for gpu in machine.gpus] == ["NVIDIA H100 80GB HBM3 MIG 1g.10gb (sm_90)"]
    assert machine.remarks == []


@pytest.mark.parametrize(
    ("stub", "files", "error"),
    [
        ({"mode": "100", "nvml": "9"}, UNBOUND_GPU, "its kernel module is not loaded"),
        ({"mode": "999", "nvml": "9"}, UNBOUND_GPU | CONTAINER, "its kernel module is not loaded"),
        ({"mode": "100", "nvml": "9"}, {}, "its kernel module is not loaded"),
        ({"mode": "100", "nvml": "9"}, create_pci_files(V100, "nouveau"), "nouveau"),
        (
            {"mode": "803", "nvml": "18"},
            BOUND_GPU | KERNEL_MODULE,
            "module (550.144.03) are of different",
        ),
        ({"mode": "100", "nvml": "18"}, BRIDGE | CONTAINER, "different versions"),
        ({"mode": "804"}, BOUND_GPU | KERNEL_MODULE | DEVICE_NODES, "forward-compatibility"),
        ({"mode": "802"}, BOUND_GPU | KERNEL_MODULE | DEVICE_NODES, "fabric manager"),
        ({"mode": "999"}, BOUND_GPU | KERNEL_MODULE | DEVICE_NODES, "error 999"),
        ({"mode": "34"}, BOUND_GPU | KERNEL_MODULE | DEVICE_NODES, "the toolkit's stub"),
        ({"mode": "0", "mig": "empty"}, BOUND_GPU | KERNEL_MODULE | DEVICE_NODES, "MIG is on"),
        (
            {"mode": "0", "gpu": "none"},
            UNBOUND_GPU | KERNEL_MODULE,
            "550.144.03 does not support this card",
        ),
        ({"mode": "0", "gpu": "none"}, BOUND_GPU | KERNEL_MODULE | DEVICE_NODES, "finds no GPU"),
    ],
)
@pytest.mark.parametrize("visible_devices", [None, "0", "GPU-1"])
@pytest.mark.without_hints
def test_broken_driver_is_distinguished_from_no_gpu(
    driver, tree, cli, monkeypatch, stub, files, error, visible_devices
):
    driver(**stub)
    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    tree(files)
    refusal = cli("pick", "torch", "--json").json["error"]
    assert (refusal["cause"], error in refusal["message"]) == ("driver-broken", True), refusal


@without_a_driver
@pytest.mark.parametrize(
    ("files", "error"),
    [
        (UNBOUND_GPU, "no NVIDIA driver is installed"),
        (BOUND_GPU | KERNEL_MODULE, "libcuda, is missing"),
        (BOUND_GPU | KERNEL_MODULE | DEVICE_NODES | CONTAINER, "the `compute` capability"),
    ],
)
def test_gpu_without_driver_libraries_is_a_driver_error(probed, files, error):
    machine = probed(files)
    assert error in machine.driver_error
    assert len(machine.get_backend_gpus("cuda")) == 1


def test_inaccessible_device_files_are_a_driver_error(driver, system, probed):
    driver("100", nvml="4")
    system(forbid="/dev/nvidia")
    assert "may not open /dev/nvidia" in probed(BOUND_GPU, KERNEL_MODULE, DEVICE_NODES).driver_error


@pytest.mark.parametrize(
    "line",
    [
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue Jun  6 22:20:39 UTC 2023",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  535.54.03  Release Build",
    ],
)
def test_driver_version_is_read_from_proc_without_nvml(driver, probed, line):
    driver("0", nvml="3")
    assert probed({"proc/driver/nvidia/version": line}).nvidia_driver == "535.54.03"


@pytest.mark.parametrize(
    ("stub", "files", "note"),
    [
        (None, BOUND_GPU | KERNEL_MODULE | CONTAINER, "--gpus all"),
        ({"mode": "34", "nvml": "9"}, BOUND_GPU | KERNEL_MODULE | CONTAINER, "--gpus all"),
        (
            {"mode": "0", "gpu": "none"},
            BOUND_GPU | KERNEL_MODULE | create_device_files("nvidiactl") | CONTAINER,
            "--gpus all",
        ),
        (
            {"mode": "100", "nvml": "9"},
            BOUND_GPU | KERNEL_MODULE | {"proc/mounts": "overlay / overlay rw 0 0"},
            "--gpus all",
        ),
        ({"mode": "100", "nvml": "9"}, BRIDGE, "no card of theirs is on the bus"),
        (None, create_pci_files(V100, "vfio-pci"), "for a virtual machine"),
    ],
)
@without_a_driver
def test_unassigned_gpu_produces_a_note_and_no_driver_error(request, probed, stub, files, note):
    if stub:
        request.getfixturevalue("driver")(**stub)
    machine = probed(files)
    assert (machine.gpus, machine.driver_error) == ((), None)
    assert note in machine.remarks[0]


def test_gpus_blocked_by_a_scheduler_are_excluded(driver, system, probed):
    driver("0", "none")
    system(fence="/dev/nvidia0")
    machine = probed(BOUND_GPU, KERNEL_MODULE, DEVICE_NODES)
    assert (machine.gpus, machine.driver_error) == ((), None)
    assert "not allocated" in machine.remarks[0]


def test_forward_compatibility_package_enables_a_newer_cuda(
    driver, stub_directory, tree, ok, monkeypatch
):
    driver("0", "80 NVIDIA A100", driver="535.183.01", cuda="13000")
    library_directory = (
        tree(BOUND_GPU, DEVICE_NODES, {"lib/libcuda.so.1": Path("libcuda.so.580.95.05")}) / "lib"
    )
    shutil.copy(stub_directory / "libcuda.so.1", library_directory / "libcuda.so.580.95.05")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{library_directory}:{stub_directory}")
    plan = ok("pick", "torch")
    assert plan["picks"][0]["variant"] == "cu132"
    assert f"the forward-compatibility package in {library_directory} must stay" in plan["notes"][0]
    plan = ok("pick", "torch", "--driver", "535.183.01")
    assert (plan["picks"][0]["variant"], "forward" in str(plan["notes"])) == ("cu126", False)


@pytest.fixture
def wsl(driver, system, stub_directory, tree, monkeypatch):
    driver(
        "0", "89 NVIDIA GeForce RTX 4090;86 NVIDIA GeForce RTX 3060", driver="555.99", cuda="12050"
    )
    system(kernel=WSL_KERNEL)
    library_directory = tree(BRIDGE, create_device_files("dxg")) / "usr/lib/wsl/lib"
    shutil.copytree(stub_directory, library_directory)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library_directory))
    return library_directory


def test_two_gpus_are_detected_under_wsl2(wsl, probed):
    machine = probed()
    assert (machine.wsl, machine.nvidia_driver, machine.remarks) == (True, "555.99", [])
    assert [gpu.arch for gpu in machine.gpus] == ["sm_89", "sm_86"]


@without_a_driver
def test_libcuda_outside_the_loader_path_is_found_and_reported(wsl, probed, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    machine = probed()
    assert len(machine.gpus) == 2
    assert f"libcuda is in {wsl}" in machine.remarks[0]


def test_broken_driver_is_reported_in_a_wsl2_container(driver, system, probed):
    driver("999", nvml="999")
    system(kernel=WSL_KERNEL)
    assert "error 999" in probed(BRIDGE, CONTAINER, create_device_files("dxg")).driver_error


def test_linux_driver_that_shadows_the_wsl2_driver_is_reported(
    wsl, driver, stub_directory, probed, monkeypatch
):
    driver("100", nvml="9")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_directory))
    assert "hides WSL's own" in probed().driver_error


@without_a_driver
def test_wsl2_without_an_nvidia_gpu_gets_a_note(system, probed):
    system(kernel=WSL_KERNEL)
    machine = probed(BRIDGE, create_device_files("dxg"))
    assert (machine.gpus, machine.driver_error) == ((), None)
    assert "only NVIDIA's GPUs are detected" in machine.remarks[0]


@pytest.mark.parametrize(
    ("l4t", "gpu", "cuda", "jetpack", "expected"),
    [
        ("32.7.1", "53 NVIDIA Tegra X1", "10020", "4.6.1", "gpu-too-old"),
        ("35.4.1", "72 Xavier", "11040", "5.1.2", "gpu-too-old"),
        ("36.4.3", "87 Orin", "12060", "6.2", "driver-too-old"),
        ("36.4.7", "87 Orin", "12060", "6.2.1", "driver-too-old"),
        ("38.2.0", "110 NVIDIA Thor", "13000", "7.0", "cu132"),
        ("39.2.0", "87 Orin", "13020", "7.2", "cu132"),
        ("40.1.0", "87 Orin", "13040", None, "cu132"),
        (None, "90 NVIDIA GH200 480GB", "12060", None, "cu126"),
    ],
)
def test_jetpack_is_detected_on_jetsons_and_not_on_arm_servers(
    driver, system, tree, ok, cli, l4t, gpu, cuda, jetpack, expected
):
    driver("0", gpu, cuda=cuda, nvml="3")
    system(machine="aarch64")
    tree(create_tegra_files(l4t) if l4t else BRIDGE)
    assert ok("detect").get("jetpack") == jetpack
    output = cli("pick", "torch", "--python-version", "3.12", "--json").json
    if "error" in output:
        assert output["error"]["cause"] == expected
        assert "built for this JetPack" in output["error"]["hint"]
    else:
        assert output["picks"][0]["variant"] == expected


@without_a_driver
def test_missing_libcuda_is_explained_on_a_jetson_and_in_its_containers(system, probed):
    system(machine="aarch64")
    assert "libcuda, is missing" in probed(create_tegra_files("36.4.3")).driver_error
    system(kernel="5.15.148-tegra")
    assert "--runtime nvidia" in probed(CONTAINER, {"etc/nv_tegra_release": ""}).remarks[0]
