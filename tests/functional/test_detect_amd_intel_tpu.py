"""Detection of AMD GPUs, Intel GPUs and TPUs."""

import shutil

import pytest
from helpers import on_linux_x86
from trees import (
    BRIDGE,
    CONTAINER,
    create_device_files,
    create_kfd_files,
    create_pci_files,
    without_a_driver,
)

pytestmark = [on_linux_x86, without_a_driver]
RX_7900, APU_780M = "1002:744c:030000", "1002:15bf:030000"


@pytest.mark.parametrize(
    ("targets", "env"),
    [
        ([90402] * 12, {}),
        ([110501], {}),
        ([100302], {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}),
        ([100305], {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}),
        ([100306, 110000], {"HIP_VISIBLE_DEVICES": "1"}),
        ([100301, 110003], {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "HIP_VISIBLE_DEVICES": "0"}),
    ],
)
def test_amd_gpus_are_detected_without_rocm_installed(tree, ok, targets, env):
    tree(create_kfd_files(*targets))
    plan = ok("pick", "torch")
    assert (plan["picks"][0]["backend"], plan["env"]) == ("rocm", env)
    assert len(plan["machine"]["gpus"]) == len(targets)
    assert all(any(f"{k}={v}" in note for note in plan["notes"]) for k, v in env.items())


def test_gfx_targets_are_hexadecimal_and_nodes_are_sorted_numerically(probed):
    gpus = probed(create_kfd_files(110003, *[90010] * 9, 90012)).gpus
    assert [gpu.arch for gpu in gpus] == ["gfx1103", *["gfx90a"] * 9, "gfx90c"]
    assert [gpu.integrated for gpu in gpus] == [True, *[False] * 9, True]


def test_display_only_apu_gets_the_cpu_build(tree, ok):
    tree(create_kfd_files(100306))
    plan = ok("pick", "torch")
    assert (plan["picks"][0]["backend"], plan["env"]) == ("cpu", {})
    assert "integrated" in plan["notes"][0]


def test_gfx_target_falls_back_to_the_device_id(probed):
    node = {"sys/class/kfd/kfd/topology/nodes/1/properties": "simd_count 480\ndevice_id 29580\n"}
    assert [gpu.arch for gpu in probed(create_kfd_files(), node).gpus] == ["gfx908"]


@pytest.mark.parametrize(
    ("variables", "archs"),
    [
        ({"HIP": "2,0"}, ["gfx1100", "gfx90a"]),
        ({"CUDA": "1"}, ["gfx942"]),
        ({"HIP": "0", "CUDA": "1"}, ["gfx90a"]),
        ({"ROCR": "1,2", "HIP": "1"}, ["gfx1100"]),
        ({"ROCR": "GPU-0000000000000002"}, ["gfx942"]),
        ({"ROCR": "0,9,1"}, ["gfx90a"]),
        ({"HIP": "-1"}, []),
    ],
)
def test_visible_devices_variables_filter_amd_gpus(probed, monkeypatch, variables, archs):
    for name, value in variables.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", value)
    machine = probed(create_kfd_files(90010, 90402, 110000), create_pci_files(RX_7900, "amdgpu"))
    assert [gpu.arch for gpu in machine.gpus] == archs
    assert "hidden by" in machine.remarks[0]


@pytest.mark.parametrize(
    ("target", "expects_warning"), [(110000, True), (100302, False), (100300, False)]
)
def test_mismatched_gfx_override_produces_a_warning(probed, monkeypatch, target, expects_warning):
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert bool(probed(create_kfd_files(target)).remarks) == expects_warning


@pytest.mark.parametrize(
    ("files", "forbidden_path", "error"),
    [
        (create_pci_files(RX_7900), "-none-", "the amdgpu driver is not loaded"),
        (
            create_pci_files("1002:74a1:120000") | create_kfd_files(100306),
            "-none-",
            "the amdgpu driver is not loaded",
        ),
        (create_pci_files(RX_7900, "amdgpu"), "-none-", "not set it up for compute"),
        (
            create_pci_files(RX_7900, "amdgpu") | create_kfd_files(100306),
            "-none-",
            "not set it up for compute",
        ),
        (
            create_pci_files(RX_7900, "amdgpu") | create_kfd_files(110000),
            "/dev/kfd",
            "may not open /dev/kfd",
        ),
        (create_kfd_files(110000), "/renderD", "may not open /dev/dri/renderD128"),
        (create_pci_files("8086:56a0:030000"), "-none-", "no kernel driver"),
        (
            create_pci_files("8086:e20b:030000", "xe", render=128)
            | create_device_files("dri/renderD128"),
            "/renderD",
            "may not open",
        ),
        (
            create_pci_files("8086:e20b:030000", "xe", render=128)
            | create_device_files("dri/renderD128"),
            "-none-",
            "compute driver",
        ),
    ],
)
@pytest.mark.without_hints
def test_unusable_gpu_is_refused_as_a_broken_driver(
    system, tree, cli, ok, files, forbidden_path, error
):
    system(forbid=forbidden_path)
    tree(files)
    refusal = cli("pick", "torch", "--json").json["error"]
    assert (refusal["cause"], error in refusal["message"]) == ("driver-broken", True), refusal
    assert ok("pick", "torch", "--backend", "cpu")["picks"][0]["variant"] == "cpu"


@pytest.mark.parametrize(
    ("files", "blocked_path", "note"),
    [
        (
            {k: v for k, v in create_kfd_files(110000).items() if k != "dev/kfd"}
            | create_pci_files(RX_7900, "amdgpu"),
            "-none-",
            "--device /dev/kfd",
        ),
        (
            create_kfd_files(110000) | create_pci_files(RX_7900, "amdgpu"),
            "/renderD",
            "--device /dev/kfd",
        ),
        (create_pci_files(RX_7900, "amdgpu") | CONTAINER, "-none-", "--device /dev/kfd"),
        (create_pci_files(APU_780M), "-none-", "the integrated AMD GPU (gfx1103) is not used"),
        (create_pci_files("8086:56a0:030000", "i915", render=128), "-none-", "--device /dev/dri"),
        (
            create_pci_files("8086:7d55:030000", "i915", render=128)
            | create_device_files("dri/renderD128"),
            "-none-",
            "compute driver",
        ),
        (create_pci_files("1ae0:0063:ff0000", "vfio-pci") | CONTAINER, "-none-", "--privileged"),
    ],
)
def test_no_gpu_is_explained(system, probed, files, blocked_path, note):
    system(fence=blocked_path)
    machine = probed(files)
    assert (machine.gpus, note in machine.remarks[0]) == ((), True), machine.remarks


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        *((device, "xpu") for device in ("56a0", "e20b", "0bd5", "7d55", "64a0", "b080")),
        # UHD 630, Iris Xe, Flex 170, and Meteor Lake and Arrow Lake without Arc graphics.
        *((device, "cpu") for device in ("3e92", "9a49", "56c0", "7d45", "7d67")),
    ],
)
def test_only_supported_intel_gpus_get_the_xpu_build(
    stub_directory, tree, ok, monkeypatch, device, backend
):
    root = tree(
        create_pci_files(f"8086:{device}:030000", "i915", render=128),
        create_device_files("dri/renderD128"),
    )
    shutil.copy(stub_directory / "system.so", root / "libze_intel_gpu.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(root))
    assert ok("pick", "torch")["picks"][0]["backend"] == backend


def test_usable_gpu_is_suggested_when_another_is_broken(tree, cli, ok):
    tree(create_pci_files("10de:128b:030000", "nouveau"), create_kfd_files(110000))
    assert "accelpick pick torch --backend rocm\n" in cli("pick", "torch").err
    assert ok("pick", "torch", "--backend", "rocm")["picks"][0]["backend"] == "rocm"


def test_tpus_are_detected_and_the_google_nic_is_ignored(tree, ok):
    tree(BRIDGE, create_pci_files("1ae0:0042:020000", "gve"))
    assert ok("detect")["gpus"] == []
    tree(
        *(create_pci_files("1ae0:006f:ff0000", "vfio-pci", slot) for slot in (2, 3)),
        create_device_files("vfio/0"),
        CONTAINER,
    )
    plan = ok("pick", "jax")
    assert plan["machine"]["gpus"] == [{"vendor": "google", "name": "TPU v6e"}] * 2
    assert plan["picks"][0]["extras"] == ["tpu"]
