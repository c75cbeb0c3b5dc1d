"""Detect AMD GPUs without ROCm: from the KFD topology, or on Windows and WSL2 from device IDs.

Bootstrap scripts embed this file, so it is limited to Python 3.8 and its standard library, and
takes the wheel-index table that it needs as a parameter.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelpick.machine import pci
from accelpick.machine.pci import DetectionResult, GpuRecord, Note, PciAccelerator
from accelpick.machine.probe_runner import HardwareData, ProbeFacts

_CONTAINER_DEVICE_FLAGS = "--device /dev/kfd --device /dev/dri"


@dataclass(frozen=True)
class _KfdGpu:
    """A GPU node of the KFD topology."""

    gpu: GpuRecord
    uuid: str  # As a *_VISIBLE_DEVICES variable spells it, in lower case.


def format_gfx_arch(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def decode_gfx_target_version(version: int) -> str:
    """Return the architecture for a KFD gfx_target_version: "gfx90a" for 90010."""
    return format_gfx_arch(version // 10000, version // 100 % 100, version % 100)


def detect_amd_gpus(
    facts: ProbeFacts, pci_devices: Sequence[PciAccelerator], hardware: HardwareData
) -> DetectionResult:
    """Return the AMD GPUs that ROCm would list, followed by those that are only on the bus."""
    amd_devices = pci.filter_available_devices(pci_devices, "amd")
    if facts["system"] != "Linux":
        gpus = [_apply_hip_target(device.gpu, facts, hardware) for device in amd_devices]
        return DetectionResult(gpus, "PCI ids")
    if adapters := pci.list_pci_accelerators(facts.get("wsl_adapters"), hardware):
        gpus = [adapter.gpu for adapter in pci.filter_available_devices(adapters, "amd")]
        return DetectionResult(gpus, "libdxcore")

    variables = facts["variables"]
    kfd_gpus, has_inaccessible_gpu = _parse_kfd_topology(facts, hardware)
    if amd_devices and facts["container"] and "/dev/kfd" not in facts["devices"]:
        has_inaccessible_gpu = True
    visible_gpus = _filter_visible_gpus(kfd_gpus, variables)

    notes = []
    if has_inaccessible_gpu and not kfd_gpus:
        notes.append(pci.format_passthrough_note("AMD GPU", _CONTAINER_DEVICE_FLAGS))
    if hidden_count := len(kfd_gpus) - len(visible_gpus):
        names = " and ".join(name for name in variables if name.endswith("VISIBLE_DEVICES"))
        notes.append(Note(f"{hidden_count} of {len(kfd_gpus)} AMD GPUs: hidden by {names}"))
    if override_note := _describe_mismatched_gfx_override(visible_gpus, variables, hardware):
        notes.append(Note(override_note))

    unusable_gpus = _list_gpus_missing_from_kfd(amd_devices, kfd_gpus, has_inaccessible_gpu)
    origin = "the KFD topology" if visible_gpus else "the PCI bus"
    return DetectionResult([*visible_gpus, *unusable_gpus], origin, notes)


def _apply_hip_target(gpu: GpuRecord, facts: ProbeFacts, hardware: HardwareData) -> GpuRecord:
    """Return `gpu`, with the target that the Windows driver reports if its device ID is unknown."""
    hip_devices = facts.get("hip_devices", ())
    archs = {device["arch"] for device in hip_devices if device["name"] == gpu["name"]}
    if gpu["arch"] or len(archs) != 1:
        return gpu
    arch = archs.pop()
    integrated = gpu["integrated"] or arch in hardware["amd"]["integrated"]
    return pci.make_gpu_record("amd", gpu["name"], arch, integrated=integrated)


def _parse_kfd_topology(facts: ProbeFacts, hardware: HardwareData) -> tuple[list[_KfdGpu], bool]:
    """Return the GPUs that are allocated to this process, and whether any other was skipped."""
    device_states = facts["devices"]
    kfd_gpus = []
    has_inaccessible_gpu = "" in facts["kfd"]  # A cgroup makes a node unreadable.
    for node_text in facts["kfd"]:
        properties = {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", node_text)}
        gpu = _identify_node_gpu(properties, hardware)
        if gpu is None:
            continue
        paths = ["/dev/kfd"]
        if render_minor := properties.get("drm_render_minor"):
            paths.append(f"/dev/dri/renderD{render_minor}")
        if any(device_states.get(path) in (None, "cgroup-denied") for path in paths):
            has_inaccessible_gpu = True
            continue
        forbidden_paths = [path for path in paths if device_states[path] == "forbidden"]
        error = pci.format_permission_error(forbidden_paths[0]) if forbidden_paths else None
        uuid = f"gpu-{properties.get('unique_id', 0):016x}"
        kfd_gpus.append(_KfdGpu(pci.copy_with_error(gpu, error), uuid))
    return kfd_gpus, has_inaccessible_gpu


def _identify_node_gpu(properties: Mapping[str, int], hardware: HardwareData) -> GpuRecord | None:
    """Return the GPU of the KFD node that has `properties`, or None for a CPU node."""
    if target_version := properties.get("gfx_target_version"):
        arch = decode_gfx_target_version(target_version)
        integrated = arch in hardware["amd"]["integrated"]
        return pci.make_gpu_record("amd", "AMD GPU", arch, integrated=integrated)
    # Older kernels report only the PCI device ID.
    return pci.identify_pci_gpu(f"1002:{properties.get('device_id', 0):04x}:03", hardware)


def _filter_visible_gpus(
    kfd_gpus: Sequence[_KfdGpu], variables: Mapping[str, str]
) -> list[GpuRecord]:
    """Return the GPUs that the environment `variables` select, each with its HIP ordinal.

    ROCR_VISIBLE_DEVICES applies first. HIP numbers the remaining GPUs, and filters them again.
    """
    rocr_indices = _parse_visible_indices(variables.get("ROCR_VISIBLE_DEVICES"), kfd_gpus)
    hip_gpus = [kfd_gpus[index] for index in rocr_indices]
    hip_selection = variables.get("HIP_VISIBLE_DEVICES", variables.get("CUDA_VISIBLE_DEVICES"))
    ordinals = _parse_visible_indices(hip_selection, hip_gpus)
    return [{**hip_gpus[ordinal].gpu, "ordinal": ordinal} for ordinal in ordinals]


def _parse_visible_indices(selection: str | None, kfd_gpus: Sequence[_KfdGpu]) -> list[int]:
    """Return the indices into `kfd_gpus` that the value of a *_VISIBLE_DEVICES variable selects.

    An entry of `selection` is an index or a unique UUID prefix. An invalid entry ends the list.
    """
    all_indices = range(len(kfd_gpus))
    if selection is None:
        return list(all_indices)
    selected_indices = []
    for entry in selection.lower().replace(" ", "").split(","):
        matches = [index for index in all_indices if str(index) == entry]
        if not matches and len(entry) > len("gpu-"):
            matches = [index for index in all_indices if kfd_gpus[index].uuid.startswith(entry)]
        if len(matches) != 1:
            break
        selected_indices.append(matches[0])
    return list(dict.fromkeys(selected_indices))


def _describe_mismatched_gfx_override(
    gpus: Sequence[GpuRecord], variables: Mapping[str, str], hardware: HardwareData
) -> str | None:
    """Return a note if HSA_OVERRIDE_GFX_VERSION suits none of `gpus`.

    A value that was set for a different GPU makes the correct build fail.
    """
    version = variables.get("HSA_OVERRIDE_GFX_VERSION", "")
    if not gpus or not re.fullmatch(r"\d+\.\d+\.\d+", version):
        return None
    override_arch = format_gfx_arch(*map(int, version.split(".")))
    compatible_archs = {override_arch}
    for row in hardware["amd"]["stand_ins"]:
        if row["runs"] == override_arch:
            compatible_archs.update(row["cards"])
    if any(gpu["arch"] in compatible_archs for gpu in gpus):
        return None
    return (
        f"HSA_OVERRIDE_GFX_VERSION={version} is set, so ROCm takes the {gpus[0]['arch']} "
        f"for a {override_arch}: unset it if kernels fail"
    )


def _list_gpus_missing_from_kfd(
    amd_devices: Sequence[PciAccelerator], kfd_gpus: Sequence[_KfdGpu], has_inaccessible_gpu: bool
) -> list[GpuRecord]:
    """Return the GPUs that are on the PCI bus but not in the KFD topology, each with an error.

    A device counts as present if the topology has any GPU of its type, integrated or discrete.
    """
    gpus = []
    known_archs = {device.gpu["arch"] for device in amd_devices}
    has_unmatched_node = any(node.gpu["arch"] not in known_archs for node in kfd_gpus)
    for device in amd_devices:
        if has_unmatched_node and not device.gpu["arch"]:
            continue
        if any(node.gpu["integrated"] == device.gpu["integrated"] for node in kfd_gpus):
            continue
        if device.driver != "amdgpu":
            gpus.append(pci.copy_with_error(device.gpu, "the amdgpu driver is not loaded"))
        elif not has_inaccessible_gpu:
            error = "amdgpu has not set it up for compute (KFD)"
            gpus.append(pci.copy_with_error(device.gpu, error))
    return gpus


def build_hip_visibility_variables(
    gpus: Sequence[Mapping[str, object]], supported_archs: Sequence[object]
) -> dict[str, str]:
    """Return the environment variables that restrict ROCm to the `gpus` with `supported_archs`.

    A GPU of another architecture can break ROCm even if it is not used.
    """
    numbered_gpus = [gpu for gpu in gpus if gpu.get("ordinal") is not None]
    ordinals = [str(gpu["ordinal"]) for gpu in numbered_gpus if gpu["arch"] in supported_archs]
    if 0 < len(ordinals) < len(numbered_gpus):
        return {"HIP_VISIBLE_DEVICES": ",".join(ordinals)}
    return {}
