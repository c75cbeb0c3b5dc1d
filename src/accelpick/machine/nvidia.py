"""Detect NVIDIA GPUs, and tell a broken driver from an absent or a hidden GPU.

Bootstrap scripts embed this file, so it is limited to Python 3.8 and its standard library, and
takes the wheel-index table that it needs as a parameter.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from accelpick.machine import pci
from accelpick.machine.pci import (
    DetectedValue,
    DetectionResult,
    GpuRecord,
    Note,
    PciAccelerator,
    find_first_match,
)
from accelpick.machine.probe_runner import HardwareData, NvidiaDeviceFacts, ProbeFacts

_DRIVER_VERSION_PATTERN = r"\b\d{3,4}(?:\.\d+){1,2}"
_CONTROL_DEVICE = "/dev/nvidiactl"


def is_wsl(facts: ProbeFacts) -> bool:
    return "microsoft" in facts["kernel"].lower() or "/dev/dxg" in facts.get("devices", {})


def parse_jetpack_version(text: str, hardware: HardwareData) -> str | None:
    """Return the JetPack version for `text`, which contains /etc/nv_tegra_release."""
    match = re.search(r"\bR(\d\d) \(release\), REVISION: (\d{1,2}(?:\.\d{1,2})*)", text)
    return get_jetpack_for_l4t(f"{match[1]}.{match[2]}", hardware) if match else None


def get_jetpack_for_l4t(version: str, hardware: HardwareData) -> str | None:
    """Return the JetPack version that has the Jetson Linux `version`, or None if it is unknown."""
    l4t_version = [*map(int, version.split(".")), 0]
    matching_jetpack = None
    for release, jetpack in hardware["jetson"]["jetpack_of_l4t"].items():
        first_version = list(map(int, release.split(".")))
        if first_version[0] == l4t_version[0] and first_version <= l4t_version:
            matching_jetpack = jetpack
    return matching_jetpack


def detect_nvidia_gpus(
    facts: ProbeFacts, pci_devices: Sequence[PciAccelerator], hardware: HardwareData
) -> DetectionResult:
    """Return the NVIDIA GPUs and the driver's fields.

    If CUDA lists no GPU, the machine either has none, has one that is hidden from this process, or
    has a broken driver. Only the last case sets "driver_error", which prevents a silent CPU build.
    """
    driver = _DriverStatus(facts, pci.filter_available_devices(pci_devices, "nvidia"), hardware)
    version_origin = "NVML" if driver.nvml_driver_version else "the kernel module"
    version = driver.nvml_driver_version or driver.kernel_module_version
    fields = {"nvidia_driver": DetectedValue(version, version_origin)}

    if driver.cuda_gpus:
        library_notes = driver.describe_library_path()
        fields["cuda_driver"] = DetectedValue(driver.get_cuda_version(), "libcuda", library_notes)
        return DetectionResult(driver.cuda_gpus, "libcuda", driver.describe_unlisted_gpus(), fields)

    error = driver.describe_definite_error()
    if not error:
        if driver.is_gpu_absent():
            notes = []
            if driver.nvml_state == "not loaded":
                text = (
                    "NVIDIA's driver is installed but not loaded, "
                    "and no card of theirs is on the bus"
                )
                notes.append(Note(text))
            return DetectionResult(notes=notes, fields=fields)
        if note := driver.describe_hidden_gpus():
            return DetectionResult(notes=[note], fields=fields)
        error = driver.describe_library_error() or driver.describe_initialization_error()

    fields["driver_error"] = DetectedValue(error, "libcuda")
    if driver.nvml_gpus:
        return DetectionResult(driver.nvml_gpus, "NVML", fields=fields)
    if driver.pci_devices:
        pci_gpus = [device.gpu for device in driver.pci_devices]
        return DetectionResult(pci_gpus, "the PCI bus", fields=fields)
    unidentified_gpu = pci.make_gpu_record("nvidia", "NVIDIA GPU")
    return DetectionResult([unidentified_gpu], "the driver's libraries", fields=fields)


def _make_gpu_records(devices: Sequence[NvidiaDeviceFacts]) -> list[GpuRecord]:
    return [
        pci.make_gpu_record("nvidia", device["name"], f"sm_{device['major']}{device['minor']}")
        for device in devices
    ]


def _get_cuda_state(status: int | None, hardware: HardwareData) -> str | None:
    """Return the name in hardware.toml for libcuda's `status`, or None without a libcuda."""
    if status is None:
        return None
    if status == 0:  # The state is only used if CUDA lists no GPU.
        return "no device"
    return str(hardware["nvidia"]["cuda"].get(str(status), "other error"))


class _DriverStatus:
    """The evidence about the driver from libcuda, NVML, the kernel and the PCI bus."""

    def __init__(
        self, facts: ProbeFacts, pci_devices: Sequence[PciAccelerator], hardware: HardwareData
    ) -> None:
        self.facts = facts
        self.pci_devices = pci_devices
        self.device_states = facts.get("devices", {})
        self.is_in_container = facts.get("container", False)
        self.is_tegra = bool(facts.get("tegra")) or facts["kernel"].endswith("-tegra")
        self.cuda_visible_devices = facts["variables"].get("CUDA_VISIBLE_DEVICES")
        self.wsl_library_directory = hardware["nvidia"]["wsl_folder"]
        self.kernel_module_version = find_first_match(
            _DRIVER_VERSION_PATTERN, facts.get("nvidia_module", "")
        )

        cuda = facts.get("cuda", {})
        self.cuda_state = _get_cuda_state(cuda.get("status"), hardware)
        self.cuda_gpus = _make_gpu_records(cuda.get("devices", []))
        self.library_path = cuda.get("path", "")
        self.has_library = self.cuda_state not in (None, "stub")

        nvml = facts.get("nvml", {})
        nvml_devices = facts.get("nvml_devices", [])
        self.nvml_state = hardware["nvidia"]["nvml"].get(str(nvml.get("status")))
        self.nvml_driver_version = find_first_match(_DRIVER_VERSION_PATTERN, nvml.get("driver", ""))
        self.nvml_gpus = _make_gpu_records(nvml_devices)
        self.is_mig_enabled = any(device["is_mig_enabled"] for device in nvml_devices)

    @property
    def loaded_version(self) -> str | None:
        """The version of the running kernel driver, if it is known."""
        return self.kernel_module_version or self.nvml_driver_version

    @property
    def uses_wsl_driver(self) -> bool:
        """Whether this is WSL with the Windows driver's libraries available."""
        if not is_wsl(self.facts):
            return False
        if self.facts.get("wsl_libcuda"):
            return True
        # Docker mounts WSL's libraries at a different path.
        return self.is_in_container and "/dev/dxg" in self.device_states and self.has_library

    @property
    def is_loaded(self) -> bool:
        """Whether a kernel driver is running."""
        return bool(self.loaded_version) or self.uses_wsl_driver or self.is_tegra

    @property
    def are_all_devices_unbound(self) -> bool:
        """Whether there are PCI devices, and NVIDIA's kernel module is bound to none of them."""
        return bool(self.pci_devices) and all(
            device.driver not in (None, "nvidia") for device in self.pci_devices
        )

    def get_cuda_version(self) -> str | None:
        version = self.facts["cuda"]["version"]
        return f"{version // 1000}.{version % 1000 // 10}" if version else None

    def describe_library_path(self) -> list[Note]:
        """Return one note if the working libcuda depends on the library search path, else none."""
        if directory := self.facts["cuda"]["fallback_directory"]:
            text = (
                f"libcuda is in {directory}, where the loader does not look: "
                "add it to LD_LIBRARY_PATH"
            )
            return [Note(text)]
        if self._is_library_newer_than_kernel_module() or "/compat/" in self.library_path:
            directory = self.library_path.rpartition("/")[0]
            text = f"the forward-compatibility package in {directory} must stay on the library path"
            return [Note(text)]
        return []

    def _is_library_newer_than_kernel_module(self) -> bool:
        library_major = find_first_match(r"libcuda\.so\.(\d{3,4})\.", self.library_path)
        if not library_major or not self.loaded_version or self.uses_wsl_driver:
            return False
        return int(library_major) > int(self.loaded_version.partition(".")[0])

    def describe_unlisted_gpus(self) -> list[Note]:
        """Return a note for each GPU of NVML's whose architecture CUDA does not list."""
        cuda_archs = {gpu["arch"] for gpu in self.cuda_gpus}
        names = dict.fromkeys(
            pci.format_gpu_record(gpu) for gpu in self.nvml_gpus if gpu["arch"] not in cuda_archs
        )
        if self.cuda_visible_devices is None:
            reason = "CUDA does not offer"
        else:
            reason = "CUDA_VISIBLE_DEVICES hides"
        return [Note(f"{reason} {name}, so it is not served") for name in names]

    def describe_definite_error(self) -> str | None:
        """Return an error that applies even if no GPU is visible.

        These are a hang or a crash in libcuda, and errors that only a running kernel module causes.
        """
        if "failure" in self.facts:
            return f"the driver {self.facts['failure']}"
        if self.cuda_state == "no compat":
            library = self.library_path or "libcuda"
            return f"{library} is of a forward-compatibility package, which this GPU cannot use"
        if self.cuda_state == "not ready":
            return "the driver is not ready (is the fabric manager running?)"
        if "mismatch" in (self.cuda_state, self.nvml_state):
            library = f" ({self.library_path})" if self.library_path else ""
            module = f" ({self.kernel_module_version})" if self.kernel_module_version else ""
            return (
                f"the driver's library{library} and its kernel module{module} "
                "are of different versions, as after an upgrade without a reboot"
            )
        return None

    def is_gpu_absent(self) -> bool:
        """Return True if there is no GPU, though a shared image may have the driver's libraries."""
        if self.pci_devices or self.nvml_gpus or self.uses_wsl_driver or self.is_tegra:
            return False
        if not self.has_library:
            return _CONTROL_DEVICE not in self.device_states
        if self.cuda_state != "no device":
            if self.loaded_version or self.facts["system"] != "Linux":
                return False
        # Only a visible bus can show that an unloaded driver has no device to load for.
        return self.nvml_state != "not loaded" or self.facts.get("pci") is not None

    def describe_hidden_gpus(self) -> Note | None:
        """Return a note if the host has a GPU that is deliberately hidden from this process."""
        if self._is_masked_by_environment():
            names = ", ".join(dict.fromkeys(map(pci.format_gpu_record, self.nvml_gpus)))
            return Note(
                f"CUDA_VISIBLE_DEVICES={self.cuda_visible_devices!r} hides "
                f"{names or 'the NVIDIA GPU'}: unset it to install for that"
            )
        if self.is_tegra:
            if self.is_in_container and not self.has_library:
                return pci.format_passthrough_note("Jetson GPU", "--runtime nvidia")
            return None
        if self.nvml_gpus or not self.kernel_module_version or self.are_all_devices_unbound:
            return None
        return self._describe_inaccessible_device_files()

    def _is_masked_by_environment(self) -> bool:
        """Return True if CUDA_VISIBLE_DEVICES is the reason why CUDA lists no GPU."""
        if self.cuda_visible_devices is None:
            return False
        if self.cuda_state != "no device" or not self.is_loaded:
            return False
        entries = self.cuda_visible_devices.replace(" ", "").split(",")
        if not re.match(r"\d|GPU-|MIG-", entries[0]) or len(set(entries)) < len(entries):
            return True
        # A valid value is the cause only if the driver has a usable GPU that it does not select.
        return entries[0] != "0" and bool(self.nvml_gpus) and not self.is_mig_enabled

    def _describe_inaccessible_device_files(self) -> Note | None:
        """Return a note if a cgroup or a container withholds the GPUs' device files."""
        control_state = self.device_states.get(_CONTROL_DEVICE)
        gpu_states = {
            state
            for path, state in self.device_states.items()
            if re.fullmatch(r"/dev/nvidia\d+", path)
        }
        if control_state == "cgroup-denied" or gpu_states == {"cgroup-denied"}:
            return Note(
                "the host's NVIDIA GPUs are not allocated to this process", "name one with --gpu"
            )
        if self.is_in_container and (not control_state or (self.has_library and not gpu_states)):
            return pci.format_passthrough_note("NVIDIA GPU", "--gpus all")
        return None

    def describe_library_error(self) -> str | None:
        """Return an error if libcuda is missing, or is the wrong one for the kernel driver."""
        if self.facts.get("wsl_libcuda") and self.library_path and "/wsl/" not in self.library_path:
            return (
                f"{self.library_path}, of a Linux driver, "
                f"hides WSL's own in {self.wsl_library_directory}"
            )
        uses_nouveau = any(device.driver == "nouveau" for device in self.pci_devices)
        if uses_nouveau and self.are_all_devices_unbound:
            return "the card is run by nouveau, which has no CUDA"
        if self.cuda_state is None:
            return self._describe_missing_library()
        if self.cuda_state == "stub":
            library = self.library_path or "libcuda"
            return f"{library} is the toolkit's stub, not the driver's library"
        return None

    def _describe_missing_library(self) -> str:
        if not self.is_loaded and _CONTROL_DEVICE not in self.device_states:
            return "no NVIDIA driver is installed"
        message = "the driver's library, libcuda, is missing"
        if self.is_in_container:
            message += " (the container needs the `compute` capability, or Apptainer's --nv)"
        return message

    def describe_initialization_error(self) -> str:
        """Return the most specific reason why the driver's libcuda lists no GPU."""
        for path, state in self.device_states.items():
            if path.startswith("/dev/nvidia") and state == "forbidden":
                return pci.format_permission_error(path)
        has_no_device = self.cuda_state == "no device"
        if self.nvml_state == "not loaded" or (has_no_device and not self.is_loaded):
            return "the NVIDIA driver is installed, but its kernel module is not loaded"
        if not has_no_device:
            return f"CUDA fails to start, with error {self.facts['cuda']['status']}"
        if self.is_mig_enabled:
            return "MIG is on, and no slice is available (`nvidia-smi mig -cgi` makes one)"
        if self.are_all_devices_unbound:
            return f"driver {self.loaded_version} does not support this card"
        return "the driver finds no GPU (the kernel's log may say why)"
