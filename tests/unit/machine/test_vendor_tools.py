import json

import pytest
from listings import get_gpu_kinds, parse_machines
from pastes import format_collect_env, format_nvidia_smi, format_rocminfo

from accelpick.errors import InputError

ROCM_SMI_BANNER = "===== ROCm System Management Interface =====\n"


def format_amd_smi_table(*names):
    rows = "".join(
        f"| 0000:0{index}:00.0 {name:>22} | 0 %      40 °C   0   142/750 W |\n"
        f"|   {index}       {index}       7        SPX/NPS1 | 0 %   N/A   283/196592 MB |\n"
        for index, name in enumerate(names)
    )
    return (
        "| AMD-SMI 26.0.2+1a2b3c4d   amdgpu version: 6.14.14  ROCm version: 7.0.2 |\n"
        "| Platform: Linux Baremetal |\n| BDF   GPU-Name | Mem-Uti   Temp   UEC   Power-Usage |\n"
    ) + rows


def format_rocm_smi_report(*cards):
    return ROCM_SMI_BANNER + "".join(
        f"GPU[{index}]\t\t: {label}: \t\t{value}\n"
        for index, card in enumerate(cards)
        for label, value in card.items()
    )


def format_xpu_discovery(*devices):
    return "| Device ID | Device Information |\n" + "".join(
        f"| {index} | Device Name: Intel(R) {name}   |\n|   | Vendor Name: Intel(R) Corporation |\n"
        f"|   | SOC UUID: 00000000-0000-0003-0000-0000{device_id}8086 |\n"
        for index, (name, device_id) in enumerate(devices)
    )


def format_transformers_env(torch_line, platform="Linux-6.8.0-x86_64-with-glibc2.39"):
    return f"- Platform: {platform}\n- Python version: 3.12.3\n- {torch_line}\n"


ASIC = {"market_name": "AMD Radeon Graphics", "device_id": "0x0001", "target_graphics_version": "gfx1201"}  # fmt: skip
MAC_DISPLAYS = "Graphics/Displays:\n  Chipset Model: Intel UHD Graphics 630\n  Chipset Model: AMD Radeon Pro 5500M\n"  # fmt: skip
VALID_PASTES = {
    "amd-table": (format_amd_smi_table("AMD Instinct MI300X", "...adeon RX 7900 XTX"), "gfx942 gfx1100", {"rocm": "7.0.2"}),
    "amd-static": ("".join(f"GPU: {index}\n    ASIC:\n        MARKET_NAME: 0x740f\n        SUBSYSTEM_ID: 0x744c\n" for index in (0, 1, 0)), "gfx90a gfx90a", {}),
    "amd-grep": ("MARKET_NAME: AMD Instinct MI210\nMARKET_NAME: AMD Instinct MI100\n", "gfx90a gfx908", {}),
    "amd-json": (json.dumps({"gpu_data": [{"gpu": index, "asic": ASIC} for index in (0, 1)]}), "gfx1201 gfx1201", {}),
    "amd-json-list": (json.dumps([{"gpu": 0, "asic": ASIC}], indent=4), "gfx1201", {}),
    "amd-csv": ("$ amd-smi static --csv\ngpu,market_name,device_id\n0,Aqua Vanjaram,0x74a1\n", "gfx942", {}),
    "amd-named-elsewhere": (format_amd_smi_table("AMD Radeon Graphics") + format_rocminfo(("gfx1151", "", 0)), "gfx1151", {}),
    "rocm-concise": ("Device  Node  IDs   Temp\n  (DID,     GUID)  (Edge)\n0   1   0x73bf,   34495  43.0°C\n1   2   0x164e,   2215  34.0°C\n", "gfx1030 gfx1036", {"os": "linux"}),
    "rocm-partitions": (ROCM_SMI_BANNER + "0  2  0x74a1,  18  44.0°C  151.0W  NPS1, CPX, 0\n1  3  N/A,  48  N/A  N/A  N/A, N/A, 1  N/A\n", "gfx942", {}),
    "rocm-6.0": (ROCM_SMI_BANNER + "0   [0x73bf : 0xc8]   42.0°C\n    Navi 31 [Radeon RX 7\n", "gfx1100", {}),
    "rocm-showhw": (ROCM_SMI_BANNER + "GPU  NODE  DID  GUID  GFX VER\n0  1  0x0001  3799  gfx11002  N/A\n1  2  0x0002  4  gfx9010  N/A\n", "gfx1102 gfx90a", {}),
    "rocm-old-showhw": (ROCM_SMI_BANNER + "GPU  DID   GFX RAS\n0    738c  DISABLED  ENABLED\n", "gfx908", {}),
    "rocm-product": (format_rocm_smi_report({"Card series": "Arcturus GL-XL [Instinct MI100]", "Card model": "0x744c"}), "gfx908", {}),
    "rocm-model": (format_rocm_smi_report({"Card Series": "N/A", "Card Model": "0x7550", "Subsystem ID": "0x744c"}), "gfx1201", {}),
    "rocm-json": (json.dumps({"card0": {"Device Name": "Phoenix3", "Device ID": "0x1900"}, "system": {"Driver version": "6.8.5"}}), "gfx1103", {"nvidia_driver": None}),
    "rocm-csv": ("device,Card series,Card model\ncard0,Instinct MI210,0x0c34\n", "gfx90a", {}),
    "two-vendors": (format_rocm_smi_report({"GPU ID": "0x66af"}) + format_nvidia_smi("Tesla T4"), "sm_75 gfx906", {}),
    "xpu": (format_xpu_discovery(("UHD Graphics 770", "4680"), ("Graphics", "e20b")), "intel", {}),
    "xpu-flex": (format_xpu_discovery(("Data Center GPU Flex 170", "56c0")), "", {}),
    "xpu-json": (json.dumps({"device_list": [{"device_name": "Intel(R) Graphics [0x0bd5]", "pci_bdf_address": "0000:29:00.0"}] * 2}), "intel intel", {}),
    "xpu-dump": ('Device ID,Device Name\n0,"Intel(R) Data Center GPU Max 1100"\n', "intel", {}),
    "xpu-table": ("| Intel XPU-SMI v2.0 |\n|   0  Intel(R) Arc(TM) Pro B  Off  | 0000:18:00.0  Off |\n", "intel", {}),
    "mac": ("Hardware Overview:\n  Chip: Apple A18 Pro\n  System Version: macOS 26.3 (25D125)\n", "apple", {"platform": "macos-aarch64", "os_version": "26.3"}),
    "mac-json": (json.dumps({"SPHardwareDataType": [{"chip_type": "Apple M2"}], "SPSoftwareDataType": [{"os_version": "macOS 13.6.1 (22G313)"}]}), "apple", {"os_version": "13.6.1"}),
    "intel-mac": (MAC_DISPLAYS, "", {"platform": "macos-x86_64"}),
    "sw-vers": ("ProductName:\t\tmacOS\nProductVersion:\t\t15.1\n", "apple", {"os_version": "15.1"}),
    "rosetta": ("Chip: Apple M1\n" + format_transformers_env("", "macOS-14.5-x86_64-i386-64bit"), "apple", {"arch": "x86_64"}),
    "diffusers": (format_transformers_env("PyTorch version (GPU?): 2.4.0 (True)\n- Accelerator: NVIDIA L4, 23034 MiB"), "sm_89", {}),
    "no-brand": (format_transformers_env("PyTorch version (GPU?): 2.4.0 (True)\n- GPU type: A100-SXM4-40GB"), "sm_80", {}),
    "no-gpu": (format_transformers_env("PyTorch version (GPU?): 2.4.0 (False)\n- Using GPU in script?: no"), "", {}),
    "mps": (format_transformers_env("Using GPU in script?: yes", "macOS-14.5-arm64-arm-64bit"), "apple", {}),
}  # fmt: skip


@pytest.mark.parametrize(("text", "kinds", "fields"), VALID_PASTES.values(), ids=VALID_PASTES)
def test_tool_output_is_parsed(text, kinds, fields):
    for paste in (text, "```\n$ ./report\n> " + text.replace("\n", "\r\n> ") + "\n```"):
        (machine,) = parse_machines(paste)
        assert get_gpu_kinds(machine) == kinds.split()
        assert {key: getattr(machine, key) for key in fields} == fields


UNNAMED_GPU_PASTES = {
    "transformers": format_transformers_env("PyTorch version (GPU?): 2.0.1+cu117 (True)"),
    "accelerator": format_transformers_env("PyTorch version (accelerator?): 2.8.0 (CUDA)"),
    "tensorflow": format_transformers_env("Tensorflow version (GPU?): 2.15.0 (True)"),
    "flax": format_transformers_env("Flax version (CPU?/GPU?/TPU?): 0.7.0 (gpu)"),
    "script": format_transformers_env("Using GPU in script?: Yes, two"),
    "accelerate": format_transformers_env("PyTorch XPU available: True"),
    "lightning": "GPU available: True (cuda), used: True\n",
    "repl": ">>> torch.cuda.is_available()\nTrue\n",
    "count": "Num GPUs Available:  2\n",
    "beside-integrated": format_collect_env(Is_CUDA="True") + "_XpuDeviceProperties(name='Intel(R) UHD Graphics 770')",
    "amd-list": "GPU: 0\n    BDF: 0000:05:00.0\n    UUID: 1fff74a1-0000\n    KFD_ID: 4\n",
    "amd-list-json": json.dumps([{"gpu": 0, "bdf": "0000:05:00.0"}]),
    "amd-version": "AMDSMI Tool: 25.3.0+ede62f2 | AMDSMI Library version: 25.3.0 | ROCm version: 6.4.0",
    "amd-generic-name": format_amd_smi_table("AMD Instinct MI210", "AMD Radeon Graphics"),
    "rocm-old-concise": ROCM_SMI_BANNER + "GPU  Temp   AvgPwr\n0    35.0c  41.0W\n",
    "rocm-beside-nvidia": ROCM_SMI_BANNER + "0    35.0c  41.0W\n" + format_nvidia_smi("Tesla T4"),
    "rocm-subsystem-id": format_rocm_smi_report({"Card model": "0x744c"}),
    "rocm-memory-json": json.dumps({"card0": {"VRAM Total Memory (B)": "17163091968"}}),
    "xpu-empty": "$ xpu-smi discovery\nNo device discovered\n",
}  # fmt: skip


@pytest.mark.parametrize("text", UNNAMED_GPU_PASTES.values(), ids=UNNAMED_GPU_PASTES)
def test_unnamed_gpu_is_refused_until_the_flag_names_it(text):
    with pytest.raises(InputError) as error:
        parse_machines(text)
    assert "--gpu" in error.value.hint
    (machine,) = parse_machines(text, gpus=["mi210"])
    assert get_gpu_kinds(machine) == ["gfx90a"]
