"""Convert the probe's raw facts to the fields of a machine.

Bootstrap scripts embed this file, so it is limited to Python 3.8 and its standard library, and
takes the wheel-index table that it needs as a parameter.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from accelpick.machine import amd, nvidia, pci
from accelpick.machine.pci import DetectedValue, DetectionResult, Note, find_first_match
from accelpick.machine.probe_runner import HardwareData, ProbeFacts

_SLURM_CAPTURE_HINT = (
    "`srun --gres=gpu:1 accelpick detect --json > node.json` captures a compute node, "
    "for --machine node.json"
)
UNAME_ORIGIN = "uname"
LIBSTDCXX_ORIGIN = "libstdc++.so.6"
_32_BIT_ARCHS = {"x86_64": "i686", "aarch64": "armv7l"}


def parse_probe_facts(
    facts: ProbeFacts, hardware: HardwareData
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the values of the machine that `facts` describes, and the origin of each value.

    The values have the keys of a machine file, including "notes". Unknown values are omitted.
    The additional key "structured_notes" has each line of "notes" as a `Note`.
    """
    fields = {**_detect_system_fields(facts, hardware), **_detect_gpu_fields(facts, hardware)}
    values = {key: field.value for key, field in fields.items() if field.value}
    origins = {key: fields[key].origin for key in values}
    values["notes"] = {
        key: "\n".join(map(str, field.notes)) for key, field in fields.items() if field.notes
    }
    values["structured_notes"] = [note for field in fields.values() for note in field.notes]
    return values, origins


def _detect_system_fields(facts: ProbeFacts, hardware: HardwareData) -> dict[str, DetectedValue]:
    """Return the fields that do not depend on the GPUs."""
    os_name = hardware["systems"].get(facts["system"].lower(), facts["system"])
    arch = _get_interpreter_arch(facts, hardware)
    interpreter = facts["python"]
    python = interpreter["version"].rpartition(".")[0]
    if interpreter["free_threaded"]:
        python += "t"
    macos_version = facts.get("sysctl", {}).get("kern.osproductversion")
    rocm_version = find_first_match(r"\d+\.\d+", facts.get("rocm", ""))
    jetpack_version = nvidia.parse_jetpack_version(facts.get("tegra", ""), hardware)
    return {
        "os": DetectedValue(os_name, UNAME_ORIGIN),
        "arch": DetectedValue(arch, interpreter["executable"], _describe_emulation(facts, arch)),
        "python": DetectedValue(python, interpreter["executable"]),
        "python_full": DetectedValue(interpreter["version"], interpreter["executable"]),
        "kernel": DetectedValue(facts["kernel"], UNAME_ORIGIN),
        "wsl": DetectedValue(nvidia.is_wsl(facts), UNAME_ORIGIN),
        "libc": DetectedValue(_parse_libc(facts.get("libc", "")), "the C library"),
        "libstdcxx": DetectedValue(facts.get("libstdcxx"), LIBSTDCXX_ORIGIN),
        "os_version": DetectedValue(macos_version, "sysctl"),
        "cpu": _detect_cpu(facts, arch, hardware),
        "cuda_toolkit": DetectedValue(parse_toolkit_version(facts.get("toolkit", "")), "nvcc"),
        "rocm": DetectedValue(rocm_version, "ROCm's version file"),
        "jetpack": DetectedValue(jetpack_version, "nv_tegra_release"),
    }


def _detect_gpu_fields(facts: ProbeFacts, hardware: HardwareData) -> dict[str, DetectedValue]:
    """Return the "gpus" field, with the GPUs of every vendor, and the fields of their drivers."""
    pci_devices = pci.list_pci_accelerators(facts.get("pci"), hardware)
    vendor_results = [
        nvidia.detect_nvidia_gpus(facts, pci_devices, hardware),
        amd.detect_amd_gpus(facts, pci_devices, hardware),
        pci.detect_intel_gpus(facts, pci_devices, hardware),
        pci.detect_tpus(facts, pci_devices),
        _detect_apple_gpu(facts),
    ]
    results = [_drop_unusable_integrated_gpus(result) for result in vendor_results]
    gpus = [gpu for result in results for gpu in result.gpus]
    origin = " and ".join(result.origin for result in results if result.gpus)
    notes = [note for result in results for note in result.notes]
    notes += pci.format_reserved_device_notes(pci_devices)
    if not gpus and (no_gpu_note := _explain_missing_gpu(facts, hardware)):
        notes.append(no_gpu_note)

    fields = {"gpus": DetectedValue(gpus, origin, notes)}
    for result in results:
        fields.update(result.fields)
    return fields


def _drop_unusable_integrated_gpus(result: DetectionResult) -> DetectionResult:
    """Replace each unusable integrated GPU with a note, so that it does not block a CPU build."""
    gpus = []
    notes = list(result.notes)
    for gpu in result.gpus:
        if gpu["integrated"] and gpu.get("error"):
            gpu_name = pci.format_gpu_record(gpu)
            notes.append(Note(f"the integrated {gpu_name} is not used: {gpu['error']}"))
        else:
            gpus.append(gpu)
    return replace(result, gpus=gpus, notes=notes)


def _explain_missing_gpu(facts: ProbeFacts, hardware: HardwareData) -> Note | None:
    """Return a note if the lack of a GPU is probably due to where the probe ran."""
    if "SLURM_JOB_ID" in facts["variables"]:
        return Note("this Slurm job was given no GPU", _SLURM_CAPTURE_HINT)
    if facts.get("slurm"):
        return Note("this is a Slurm login node, with no GPU", _SLURM_CAPTURE_HINT)
    if "/dev/dxg" not in facts.get("devices", {}):
        return None
    adapters = facts.get("wsl_adapters")
    if adapters is None and not facts["wsl_libcuda"]:
        text = "libdxcore lists no adapters, so under WSL2 only NVIDIA's GPUs are detected"
        return Note(text, "name another vendor's with --gpu")
    accelerators = pci.list_pci_accelerators(adapters, hardware)
    if intel_devices := pci.filter_available_devices(accelerators, "intel"):
        text = f"the {intel_devices[0].gpu['name']} is not used under WSL2"
        return Note(text, "name it with --gpu if its compute driver is installed")
    return None


def _get_interpreter_arch(facts: ProbeFacts, hardware: HardwareData) -> str:
    """Return the interpreter's CPU family, which under emulation differs from the hardware's."""
    name = facts["machine"]
    if facts["system"] == "Windows":
        name = facts["python"]["build_platform"].partition("-")[2] or "x86"
    arch: str = hardware["families"].get(name.lower(), name)
    return to_32_bit_arch(arch) if facts["python"]["bits"] == 32 else arch


def _describe_emulation(facts: ProbeFacts, arch: str) -> list[Note]:
    """Return one note if the interpreter for `arch` is emulated by Windows on Arm, else none."""
    if facts["system"] == "Windows" and facts["machine"].lower() == "arm64" and arch != "aarch64":
        return [Note("this is an x86 Python on Windows on Arm: an arm64 one gets native builds")]
    return []


def to_32_bit_arch(arch: str) -> str:
    """Return the CPU family of a 32-bit Python that runs on `arch`."""
    return _32_BIT_ARCHS.get(arch, arch)


def _parse_libc(text: str) -> str | None:
    """Return a value such as "glibc 2.35" for glibc's version string or musl's banner."""
    version = find_first_match(r"\d+\.\d+", text)
    if version is None:
        return None
    family = "glibc" if text.startswith("glibc") else "musl"
    return f"{family} {version}"


def parse_toolkit_version(text: str) -> str | None:
    """Return the CUDA version in the output of `nvcc --version` or in a toolkit's version.json."""
    pattern = r'(?:tools, release |"cuda"\s*:[^}]{0,200}?"version"\s*:\s*")(\d+\.\d+)'
    return find_first_match(pattern, text)


def get_x86_level(flags: Collection[str], hardware: HardwareData) -> str:
    """Return the highest x86 level whose identifying flag is in `flags`."""
    levels = hardware["x86_levels"]
    return next((level for level, flag in levels.items() if flag in flags), "x86_64")


def _detect_cpu(facts: ProbeFacts, arch: str, hardware: HardwareData) -> DetectedValue:
    if arch == "ppc64le":
        return _detect_power_cpu(facts, hardware)
    if arch == "x86_64":
        cpu_flags = facts.get("cpu_flags")
        if cpu_flags is not None:
            return DetectedValue(get_x86_level(cpu_flags, hardware), "CPU flags")
        if _is_apple_silicon(facts):
            return DetectedValue(hardware["apple"]["rosetta_cpu"], "Rosetta")
    return DetectedValue(None, "")


def _detect_power_cpu(facts: ProbeFacts, hardware: HardwareData) -> DetectedValue:
    """Return the POWER generation of the compatibility mode, which may be older than the CPU."""
    bit_by_level = hardware["power_levels"]
    level = next((name for name, bit in bit_by_level.items() if facts["hwcap2"] & bit), "power8")
    # AT_HWCAP2 is the same for Power11 and POWER10, but AT_PLATFORM is not.
    if hardware["power_alike"].get(facts["at_platform"]) == level:
        level = facts["at_platform"]
    origin = "AT_HWCAP2"
    if facts["at_base_platform"] not in ("", level):
        origin += f"; a mode of this {facts['at_base_platform']}"
    return DetectedValue(level, origin)


def _is_apple_silicon(facts: ProbeFacts) -> bool:
    sysctl = facts.get("sysctl", {})
    return sysctl.get("hw.optional.arm64") == "1" or sysctl.get("sysctl.proc_translated") == "1"


def _detect_apple_gpu(facts: ProbeFacts) -> DetectionResult:
    if not _is_apple_silicon(facts):
        return DetectionResult()
    brand = facts["sysctl"].get("machdep.cpu.brand_string", "")
    name = find_first_match(r"^Apple .*", brand) or "Apple silicon"
    return DetectionResult([pci.make_gpu_record("apple", name)], "sysctl")
