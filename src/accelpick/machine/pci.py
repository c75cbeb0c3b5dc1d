"""Identify the accelerators on the PCI bus, and define what each vendor's detector returns.

Intel GPUs and TPUs are detected here too, because their PCI IDs are the only evidence of them.

Bootstrap scripts embed this file, so it is limited to Python 3.8 and its standard library, and
takes the wheel-index table that it needs as a parameter.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from accelpick.machine.probe_runner import HardwareData, PciDeviceFacts, ProbeFacts


class _RequiredGpuFields(TypedDict):
    vendor: str
    name: str
    arch: str | None
    integrated: bool


class GpuRecord(_RequiredGpuFields, total=False):
    """The fields of a `Gpu`, for the embedded modules, which cannot import that class."""

    error: str | None
    ordinal: int


@dataclass(frozen=True)
class PciAccelerator:
    """An accelerator on the PCI bus."""

    gpu: GpuRecord
    driver: str | None  # The bound kernel driver: "" if there is none, None outside Linux.
    render_nodes: Sequence[str]
    is_reserved: bool  # True if `driver` reserves it for a virtual machine.


@dataclass(frozen=True)
class Note:
    """A line for the user about what was detected."""

    text: str
    # Advice that names a command-line flag. A bootstrap script lacks the flag, and omits this.
    flag_advice: str | None = None

    def __str__(self) -> str:
        return f"{self.text}: {self.flag_advice}" if self.flag_advice else self.text


@dataclass(frozen=True)
class DetectedValue:
    """The value of one field of a machine, and its origin. A false `value` means "unknown"."""

    value: Any
    origin: str
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class DetectionResult:
    """The GPUs of one vendor, with notes about them, and any other `fields` of the machine."""

    gpus: Sequence[GpuRecord] = ()
    origin: str = ""
    notes: Sequence[Note] = ()
    fields: Mapping[str, DetectedValue] = field(default_factory=dict)


def find_first_match(pattern: str, text: str) -> str | None:
    """Return the last group of the first match of `pattern`, or without groups the whole match."""
    match = re.search(pattern, text)
    return match[match.lastindex or 0] if match else None


def make_gpu_record(
    vendor: str, name: str, arch: str | None = None, *, integrated: bool = False
) -> GpuRecord:
    return {"vendor": vendor, "name": name, "arch": arch, "integrated": integrated}


def copy_with_error(gpu: GpuRecord, error: str | None) -> GpuRecord:
    return {**gpu, "error": error}


def format_gpu_record(gpu: Mapping[str, Any]) -> str:
    return f"{gpu['name']} ({gpu['arch']})" if gpu["arch"] else str(gpu["name"])


def format_passthrough_note(device_name: str, container_flags: str) -> Note:
    """Return the note for a device of the host that was not passed through to this container."""
    return Note(
        f"the host's {device_name} is not passed in here",
        f"run a container with `{container_flags}`, or in an image build name the GPU with --gpu",
    )


def format_permission_error(path: str) -> str:
    return f"this user may not open {path} (join the group that owns it)"


def identify_pci_gpu(pci_id: str, hardware: HardwareData) -> GpuRecord | None:
    """Return the accelerator whose "vendor:device:class" is `pci_id`, or None if it is not one."""
    for row in hardware["pci"]["devices"]:
        # A pattern starts with its vendor ID. Comparing that first avoids compiling most patterns.
        if pci_id.startswith(row["match"][:4]) and re.match(row["match"], pci_id):
            arch = row.get("arch")
            integrated = row.get("integrated") or arch in hardware["amd"]["integrated"]
            name = row.get("name", "AMD GPU")
            return make_gpu_record(row["vendor"], name, arch, integrated=integrated)
    return None


def _make_unknown_amd_gpu(pci_id: str, hardware: HardwareData) -> GpuRecord | None:
    """Return a GPU without a target if `pci_id` is an AMD GPU that may be newer than the data."""
    if not re.match("1002:....:03", pci_id) or re.match(hardware["pci"]["amd_before_rocm"], pci_id):
        return None
    integrated = bool(re.match(hardware["pci"]["amd_integrated"], pci_id))
    gpu = make_gpu_record("amd", "AMD GPU", integrated=integrated)
    return copy_with_error(gpu, f"the gfx target of PCI device {pci_id[:9]} is unknown")


def list_pci_accelerators(
    devices: Sequence[PciDeviceFacts] | None, hardware: HardwareData
) -> list[PciAccelerator]:
    """Return those of `devices` that are accelerators."""
    accelerators = []
    for device in devices or ():
        pci_id = device["id"]
        gpu = identify_pci_gpu(pci_id, hardware) or _make_unknown_amd_gpu(pci_id, hardware)
        if gpu is None:
            continue
        # Windows names a device after its driver, which may be Microsoft's generic one.
        if gpu["vendor"] != "nvidia" and re.match("AMD|Radeon|Intel", device.get("name", "")):
            gpu["name"] = device["name"]
        elif gpu["vendor"] == "amd" and "Microsoft" in device.get("name", ""):
            gpu["error"] = "AMD's driver is not installed"
        driver = device.get("driver")
        # A TPU's regular driver is one of those that otherwise reserve a device.
        is_reserved = driver in hardware["pci"]["reserving"] and gpu["vendor"] != "google"
        render_nodes = device.get("render_nodes", ())
        accelerators.append(PciAccelerator(gpu, driver, render_nodes, is_reserved))
    return accelerators


def filter_available_devices(
    devices: Sequence[PciAccelerator], vendor: str
) -> list[PciAccelerator]:
    """Return the `devices` of `vendor` that are not reserved for a virtual machine."""
    return [
        device for device in devices if device.gpu["vendor"] == vendor and not device.is_reserved
    ]


def format_reserved_device_notes(devices: Sequence[PciAccelerator]) -> list[Note]:
    """Return a note for each GPU model of `devices` that is reserved for a virtual machine."""
    texts = {
        f"{device.driver} keeps the {format_gpu_record(device.gpu)} for a virtual machine"
        for device in devices
        if device.is_reserved
    }
    return [Note(text) for text in sorted(texts)]


def detect_intel_gpus(
    facts: ProbeFacts, pci_devices: Sequence[PciAccelerator], hardware: HardwareData
) -> DetectionResult:
    """Return the Intel GPUs, each with the reason why it is unusable, if there is one."""
    gpus = []
    notes = []
    for device in filter_available_devices(pci_devices, "intel"):
        error = None
        if facts["system"] == "Linux":
            paths = [f"/dev/dri/{node}" for node in device.render_nodes]
            states = [facts["devices"].get(path) for path in paths]
            if not device.driver:
                error = "no kernel driver (i915 or xe) has taken it"
            elif "forbidden" in states:
                error = format_permission_error(paths[states.index("forbidden")])
            elif "open" not in states:
                notes = [format_passthrough_note(device.gpu["name"], "--device /dev/dri")]
                continue
            elif facts.get("intel_runtime") is False:
                error = f"Intel's compute driver, {hardware['intel']['runtime']}, is not installed"
        gpus.append(copy_with_error(device.gpu, error))
    return DetectionResult(gpus, "PCI ids", notes)


def detect_tpus(facts: ProbeFacts, pci_devices: Sequence[PciAccelerator]) -> DetectionResult:
    """Return the TPUs, unless this is a container without their device files."""
    tpus = [device.gpu for device in filter_available_devices(pci_devices, "google")]
    if tpus and facts.get("container"):
        if not any(re.match(r"/dev/(accel|vfio/)\d", path) for path in facts.get("devices", {})):
            return DetectionResult(notes=[format_passthrough_note(tpus[0]["name"], "--privileged")])
    return DetectionResult(tpus, "PCI ids")
