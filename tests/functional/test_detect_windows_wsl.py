"""Detection on Windows and under WSL2, the system ROCm's layouts, and the toolkit flags."""

import json
import sys
from pathlib import Path

import pytest
from compiled import compile_library
from helpers import on_linux_x86
from trees import BRIDGE, create_device_files, create_kfd_files, create_pci_files, without_a_driver

from accelpick.machine import probe
from accelpick.machine.probe_parser import parse_probe_facts
from accelpick.machine.probe_runner import _build_probe_request

pytestmark = [on_linux_x86, without_a_driver]

# The structures have the layout of those in Microsoft's d3dkmthk.h. STUB_ADAPTERS lists the IDs.
DXCORE_SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
struct info { unsigned handle, luid[2], source_count; int is_precise; };
struct enumeration { unsigned count; struct info *adapters; };
struct query { unsigned handle; int type; unsigned *data; unsigned size; };
int D3DKMTEnumAdapters2(struct enumeration *list) {
    unsigned count = (strlen(getenv("STUB_ADAPTERS")) + 1) / 10;
    if (count > list->count) return 0xC0000023;
    for (unsigned i = 0; i < count; i++) list->adapters[i].handle = 64 + i;
    list->count = count;
    return 0;
}
int D3DKMTQueryAdapterInfo(struct query *query) {
    if (query->type != 31 || query->size != 28) return 0xC000000D;
    const char *ids = getenv("STUB_ADAPTERS") + 10 * (query->handle - 64);
    return sscanf(ids, "%x:%x", query->data + 1, query->data + 2) == 2 ? 0 : 0xC000000D;
}
"""
# As the first layout of hipDeviceProp_t, which LLVM's offload-arch reads.
HIP_SOURCE = r"""
#include <string.h>
int hipGetDeviceCount(int *count) { *count = 1; return 0; }
int hipGetDeviceProperties(char *properties, int index) {
    strcpy(properties, "AMD Radeon Future");
    strcpy(properties + 396, "gfx1310:xnack-");
    return 0;
}
"""


@pytest.fixture(scope="module")
def dxcore_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("dxcore") / "libdxcore.so"
    compile_library(path, DXCORE_SOURCE)
    return path


@pytest.fixture
def set_wsl_adapters(dxcore_path, tree, monkeypatch):
    def set_adapters(ids):
        monkeypatch.setenv("STUB_ADAPTERS", ids)
        library = {"usr/lib/wsl/lib/libdxcore.so": dxcore_path}
        tree(create_pci_files("1414:008e:030200", "dxgkrnl"), create_device_files("dxg"), library)

    return set_adapters


@pytest.fixture
def detect_windows(wheel_index, monkeypatch):
    """Return a function that interprets Windows's devices, which it takes by enumerator."""

    def detect_machine(devices, machine="AMD64", build_platform="win-amd64", **other_facts):
        monkeypatch.setattr(probe, "iter_windows_devices", lambda name: devices.get(name, ()))
        request = _build_probe_request(wheel_index.hardware, only_python=False)
        facts = {
            "system": "Windows",
            "machine": machine,
            "kernel": "11",
            "variables": {},
            "python": {**probe.probe_interpreter(), "build_platform": build_platform},
            "pci": probe.list_windows_gpu_candidates(request),
            "cuda": {},
            **other_facts,
        }
        return parse_probe_facts(facts, wheel_index.hardware)[0]

    return detect_machine


def create_radeon(device_id, name):
    prefix = f"pci\\ven_1002&dev_{device_id}"
    return {"PCI": [(f"{prefix}&subsys_00000000\0{prefix}&cc_030000", name, "")]}


def test_radeons_are_detected_under_wsl2(set_wsl_adapters, ok):
    set_wsl_adapters("1414:008c 1002:1586 1002:7550")
    machine = ok("detect")
    assert machine["wsl"]
    gpus = [(gpu["arch"], gpu.get("integrated", False)) for gpu in machine["gpus"]]
    assert gpus == [("gfx1151", True), ("gfx1201", False)]


def test_amd_gpu_with_an_unknown_target_is_refused(set_wsl_adapters, ok, cli):
    set_wsl_adapters("1002:76f0")
    Path("node.json").write_text(json.dumps(ok("detect")))
    for flags in ((), ("--machine", "node.json")):
        error = cli("pick", "torch", *flags, "--json").json["error"]
        assert "gfx target of PCI device 1002:76f0 is unknown" in error["message"]
        assert "--gpu" in error["hint"]
    plan = ok("pick", "torch", "--machine", "node.json", "--backend", "cpu")
    assert plan["picks"][0]["variant"] == "cpu"


def test_unknown_pci_id_defers_to_the_kfd_topology(probed):
    machine = probed(create_pci_files("1002:1fff:030000", "amdgpu"), create_kfd_files(130100))
    assert ([gpu.arch for gpu in machine.gpus], machine.remarks) == (["gfx1310"], [])


@pytest.mark.parametrize(
    ("device_id", "name", "expected"),
    [
        ("1586", "AMD Radeon(TM) 8060S Graphics", [("gfx1151", None)]),
        ("744c", "Microsoft Basic Display Adapter", [("gfx1100", "AMD's driver is not installed")]),
        ("76f0", "AMD Radeon X", [(None, "the gfx target of PCI device 1002:76f0 is unknown")]),
        ("67df", "Radeon RX 580 Series", []),
    ],
)
def test_radeons_are_detected_on_windows(detect_windows, device_id, name, expected):
    gpus = detect_windows(create_radeon(device_id, name)).get("gpus", ())
    assert [(gpu["arch"], gpu.get("error")) for gpu in gpus] == expected


def test_windows_driver_gives_the_target_of_an_unknown_radeon(detect_windows, tmp_path):
    (tmp_path / "amdhip64_7.dll").write_text("an older runtime")
    compile_library(tmp_path / "amdhip64_10.dll", HIP_SOURCE)
    hip_devices = probe.probe_hip_devices(str(tmp_path))
    (gpu,) = detect_windows(create_radeon("76f0", "AMD Radeon Future"), hip_devices=hip_devices)[
        "gpus"
    ]
    assert (gpu["arch"], gpu.get("error")) == ("gfx1310", None)


def test_nvidia_soc_is_detected_on_windows_on_arm(detect_windows):
    gpu = ("acpi\\ven_nvda&dev_200a\0acpi\\nvda200a", "NVIDIA", probe.GUID_DEVCLASS_DISPLAY)
    controller = ("acpi\\nvda8000", "NVIDIA USB controller", "{36fc9e60}")
    assert "gpus" not in detect_windows({"ACPI": [controller]}, "ARM64", "win-arm64")
    values = detect_windows({"ACPI": [controller, gpu]}, "ARM64", "win-arm64")
    assert (values["arch"], values["driver_error"]) == ("aarch64", "no NVIDIA driver is installed")

    devices = [{"name": "N1X", "major": 12, "minor": 1}]
    cuda = {"status": 0, "version": 13040, "devices": devices, "fallback_directory": ""}
    values = detect_windows({"ACPI": [gpu]}, "ARM64", "win-amd64", cuda=cuda)
    assert (values["gpus"][0]["arch"], values["cuda_driver"]) == ("sm_121", "13.4")
    assert "x86 Python on Windows on Arm" in values["notes"]["arch"]


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"": "7.2.4-70"}, "7.2"),
        ({"core/": "7.14.1", "core-10.0/": "10.0.0"}, "7.14"),
        ({"core-7.14/": "7.14.1", "core-10.0/": "10.0.0"}, "10.0"),
    ],
)
def test_system_rocm_is_detected_in_each_layout(probed, monkeypatch, versions, expected):
    monkeypatch.delenv("ROCM_PATH", raising=False)
    files = {f"opt/rocm/{prefix}.info/version": text for prefix, text in versions.items()}
    assert probed(BRIDGE, files).rocm == expected


def test_toolkit_flags_and_settings_override_the_machine(ok, cli, monkeypatch):
    Path("node.json").write_text('{"os": "linux", "arch": "x86_64", "cuda_toolkit": "11.8"}')
    flags = ("detect", "--machine", "node.json", "--python", sys.executable)
    machine = ok(*flags, "--rocm", "7.14", "--cuda-toolkit", "12.8")
    assert (machine["rocm"], machine["cuda_toolkit"]) == ("7.14", "12.8")
    assert "cuda_toolkit" not in ok(*flags, "--cuda-toolkit", "none")
    assert "--rocm cannot be 'new'" in cli(*flags, "--rocm", "new").err
    monkeypatch.setenv("ACCELPICK_ROCM", "10.0")
    assert ok(*flags)["rocm"] == "10.0"
