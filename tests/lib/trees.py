"""Parts of /sys, /proc and /dev, for the `tree` fixture."""

import ctypes.util
from pathlib import Path

import pytest

without_a_driver = pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="has a driver")


def create_pci_files(pci_id, driver=None, slot=1, render=None):
    directory = f"sys/bus/pci/devices/0000:{slot:02x}:00.0"
    values = zip(("vendor", "device", "class"), pci_id.split(":"), strict=True)
    files = {f"{directory}/{key}": f"0x{value}\n" for key, value in values}
    if driver:
        files[f"{directory}/driver"] = Path("../../../bus/pci/drivers", driver)
    if render:
        files[f"{directory}/drm/renderD{render}/dev"] = f"226:{render}\n"
    return files


def create_device_files(*names):
    return {f"dev/{name}": "" for name in names}


def create_kfd_files(*targets):
    """Return the KFD files of a CPU node, and a node and a render device for each of `targets`."""
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {f"{nodes}/0/properties": "simd_count 0\ngfx_target_version 0\ndevice_id 0\n"}
    for number, target in enumerate(targets, 1):
        text = f"simd_count 64\ngfx_target_version {target}\ndrm_render_minor {127 + number}\nunique_id {number}\n"
        files |= {f"{nodes}/{number}/properties": text} | create_device_files(
            f"dri/renderD{127 + number}"
        )
    return files | create_device_files("kfd")


BRIDGE = create_pci_files("8086:1237:060000", slot=0)
CONTAINER = {".dockerenv": ""}
