"""The type of hardware.toml, which the probe and bootstrap scripts receive as JSON."""

from typing import NotRequired, TypedDict

from accelpick.wheel_index.tables.formats import DottedVersion, GfxTargets, Regex


class AssumedValues(TypedDict):
    """The defaults for the fields that a machine description omits."""

    platform: dict[str, str]
    libc: str
    libc_by_cpu: dict[str, str]
    musl: str
    macos: DottedVersion
    macos_arch: str
    cpu: dict[str, str]


class X86Flag(TypedDict):
    """How CPUID, Windows and macOS report a CPU feature."""

    cpuid: list[int]
    windows: NotRequired[int]
    macos: NotRequired[str]


class AppleHardware(TypedDict):
    """The CPU level of Rosetta, and the macOS version of each Darwin kernel."""

    rosetta_cpu: str
    macos_of_darwin: dict[str, DottedVersion]


class NvidiaHardware(TypedDict):
    """The directories of the driver's libraries, and the meaning of their status codes."""

    wsl_folder: str
    folders: list[str]
    cuda: dict[str, str]
    nvml: dict[str, str]


class JetPack(TypedDict):
    """The CUDA version of a JetPack, and the boards that it supports."""

    cuda: DottedVersion
    gpus: list[str]


class JetsonHardware(TypedDict):
    """The JetPack releases."""

    jetpack_of_l4t: dict[str, DottedVersion]
    jetpacks: dict[str, JetPack]
    assumed: dict[str, DottedVersion]


class GfxOverride(TypedDict):
    """AMD GPUs that run the code of another target once `env` is set."""

    cards: list[str]
    runs: str
    env: dict[str, str]


class AmdHardware(TypedDict):
    """The system ROCm's files, and AMD's APUs, generic targets and target overrides."""

    rocm_directory: str
    rocm_version_files: list[str]
    integrated: list[str]
    display_only: list[str]
    wsl: list[str]
    device_wheels: dict[str, str]
    generic: dict[str, GfxTargets]
    stand_ins: list[GfxOverride]


class IntelHardware(TypedDict):
    """The file name of Intel's compute driver."""

    runtime: str


class PciDevice(TypedDict):
    """The accelerator whose "vendor:device:class" identifier matches `match`."""

    match: Regex
    vendor: str
    name: NotRequired[str]
    arch: NotRequired[str]
    integrated: NotRequired[bool]


class PciHardware(TypedDict):
    """The known PCI devices, and the kernel drivers that reserve one for a virtual machine."""

    reserving: list[str]
    acpi_vendors: dict[str, str]
    amd_before_rocm: Regex
    amd_integrated: Regex
    devices: list[PciDevice]


class HardwareTable(TypedDict):
    """The contents of hardware.toml."""

    read_platforms: list[str]
    assumed: AssumedValues
    systems: dict[str, str]
    families: dict[str, str]
    x86_levels: dict[str, str]
    x86_flags: dict[str, X86Flag]
    apple: AppleHardware
    power_levels: dict[str, int]
    power_alike: dict[str, str]
    nvidia: NvidiaHardware
    jetson: JetsonHardware
    landmarks: dict[str, str]
    amd: AmdHardware
    intel: IntelHardware
    pci: PciHardware
