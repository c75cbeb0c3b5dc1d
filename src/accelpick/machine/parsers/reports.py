"""Parse the environment reports of torch and jax, and those of other projects that copy them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelpick.machine.parsers.fields import (
    CPU_FAMILY_PATTERN,
    DRIVER_VERSION_PATTERN,
    FieldDefault,
    FieldValue,
    GpuIndicator,
    GpuListing,
    GpuRow,
    Observation,
    iter_field_matches,
)
from accelpick.machine.pci import find_first_match
from accelpick.machine.probe_parser import to_32_bit_arch
from accelpick.machine.probe_runner import HardwareData
from accelpick.strings import parse_version_tuple

# The groups are the name of an AMD GPU and, if ROCm knows it, its architecture.
_ROCM_GPU_PATTERN = r"(.{0,80}?) ?(?:\((gfx\w+)[^)]*\)|NoGCNArchName)"
_BRAND_PATTERN = r"AMD|Radeon|Instinct|NVIDIA|Tesla|GeForce|Quadro|Intel\(R\) (?:Arc|Data)"


def parse_collect_env(text: str, hardware: HardwareData) -> Iterator[Observation]:
    """Parse the output of `python -m torch.utils.collect_env`, or of a similar report.

    The list of NVIDIA GPUs in it is left to `nvidia_smi.parse_gpu_list`.
    """
    yield from _parse_platform(text, hardware)
    yield GpuListing(_find_apple_gpus(text))
    yield GpuListing(_find_gpu_models(text))
    yield GpuListing(_find_accelerators(text))
    yield GpuListing(_find_intel_gpus(text))
    driver_pattern = rf"Nvidia driver version ?: ?({DRIVER_VERSION_PATTERN})"
    yield from iter_field_matches("nvidia_driver", driver_pattern, text)
    if toolkit := find_first_match(r"^\d+\.\d+", _find_field_value("CUDA runtime version", text)):
        yield FieldValue("cuda_toolkit", toolkit)


def parse_jax_report(text: str, hardware: HardwareData) -> Iterator[Observation]:
    """Parse the output of `jax.print_environment_info()`."""
    uname = dict(re.findall(r"(system|release|version|machine)='([^']{0,200})'", text))
    system = uname.get("system", "")
    release = uname.get("release", "")
    yield from _parse_uname(system, release, uname.get("machine", ""), hardware)
    yield from _parse_python_version(_find_field_value("python", text), hardware)
    macos_version = hardware["apple"]["macos_of_darwin"].get(release.partition(".")[0])
    if system == "Darwin" and macos_version:
        yield FieldDefault("os_version", macos_version)
    if "RELEASE_ARM64" in uname.get("version", "") or "METAL(id=" in text:
        yield FieldValue("os", "macos")
        yield GpuListing([GpuRow("Apple silicon")])
    if match := re.search(r"device info: (.{1,100}?)-\d+, (\d{1,2}) local", text):
        device_name, device_count = match.groups()
        if device_name not in ("cpu", "Metal"):
            yield GpuListing([GpuRow(device_name)] * int(device_count))
    yield GpuListing([GpuRow("TPU")] * text.count("TpuDevice(id="))
    if re.search(r"\b(cuda|gpu|rocm|CudaDevice|RocmDevice|GpuDevice)\(id=", text):
        yield GpuIndicator("a GPU among jax's devices")


def _find_field_value(label_pattern: str, text: str) -> str:
    """Return the text after "label:", or "" if no label matches `label_pattern`.

    A label at the start of a line takes precedence over one at the start of a word.
    """
    # vLLM pads its labels, which leaves a space before the colon.
    matches = list(re.finditer(rf"{label_pattern} ?: ?(.{{0,400}})", text))
    for match in matches:
        if match.start() == 0 or text[match.start() - 1] == "\n":
            return match[1]
    for match in matches:
        if not text[match.start() - 1].isalnum():
            return match[1]
    return ""


def _parse_python_version(version_text: str, hardware: HardwareData) -> Iterator[Observation]:
    """Parse a value of `sys.version`, which on Windows also shows the platform."""
    if version := find_first_match(r"^\d\.\d+(?:\.\d+)?", version_text):
        abi_suffix = "t" if "free-threading" in version_text else ""
        yield FieldValue("python", version + abi_suffix)
    if match := re.search(r"MSC v\.\d+ \d\d bit \((AMD64|ARM64|Intel)\)", version_text):
        yield from _parse_uname("windows", "", match[1].replace("Intel", "x86"), hardware)


def _parse_uname(
    system: str, kernel: str, family: str, hardware: HardwareData, *, is_32_bit: bool = False
) -> Iterator[Observation]:
    """Parse the names of an operating `system`, a `kernel` release and a CPU `family`."""
    if os_name := hardware["systems"].get(system.lower()):
        yield FieldValue("os", os_name)
    if arch := hardware["families"].get(family.lower()):
        yield FieldValue("arch", to_32_bit_arch(arch) if is_32_bit else arch)
    if "microsoft" in kernel.lower():
        yield FieldValue("wsl", True)
    if "tegra" in kernel:
        yield GpuIndicator("a Jetson's kernel")


def _parse_platform(text: str, hardware: HardwareData) -> Iterator[Observation]:
    """Parse the lines of a report about the operating system, the C library and Python."""
    os_text = _find_field_value("OS", text)
    python_text = _find_field_value("Python version", text) or _find_field_value("Python", text)
    # The value of `platform.platform()`, such as Linux-6.8.0-x86_64-with-glibc2.39.
    platform = find_first_match(r"(?i:platform) ?: ?((?:Linux|Windows|macOS)-\S+)", text) or ""
    family = (
        find_first_match(rf"-({CPU_FAMILY_PATTERN})\b", platform)
        or find_first_match(rf"\(({CPU_FAMILY_PATTERN})\)", os_text)
        or ""
    )
    system = find_first_match(r"^\w+", platform) or find_first_match(
        r"(?i)Windows|mac ?OS", os_text
    )
    if system:
        system = system.replace(" ", "")
    elif family:  # The line names a distribution, as in "OS: Ubuntu 22.04 (x86_64)".
        system = "linux"
    else:
        system = _find_field_value(r"sys\.platform", text)

    is_32_bit = "32-bit runtime" in python_text
    yield from _parse_uname(system, platform, family, hardware, is_32_bit=is_32_bit)
    yield from _parse_python_version(python_text, hardware)
    if glibc_version := _find_glibc_version(text, platform):
        yield FieldValue("libc", f"glibc {glibc_version}")
    elif re.search("Alpine|musl", os_text + platform):
        yield FieldDefault("libc", hardware["assumed"]["musl"])
    # A Python built with an old SDK reports 10.16 on every later macOS.
    macos_pattern = r"(?i)mac ?OSX?[ -](?!10\.16)(\d\d\.\d+(?:\.\d+)?)"
    if macos_version := find_first_match(macos_pattern, f"{os_text} {platform}"):
        yield FieldValue("os_version", macos_version)


def _find_glibc_version(text: str, platform: str) -> str | None:
    """Return the first plausible glibc version in the report `text` or in its `platform`."""
    libc_text = _find_field_value("Libc version", text)
    versions: list[str] = re.findall(r"glibc-?(2\.\d+)", f"{libc_text} {platform}")
    # Python before 3.9 may report the oldest glibc version that its executable refers to.
    return next((version for version in versions if parse_version_tuple(version) >= (2, 12)), None)


def _find_apple_gpus(text: str) -> list[GpuRow]:
    """Return the GPU of the Apple chip that the report names as its CPU, if any."""
    pattern = r"CPU ?:\s.{0,60}?(Apple M\d+(?: Pro| Max| Ultra)?|VirtualApple)"
    if chip_name := find_first_match(pattern, text):
        return [GpuRow(chip_name.replace("VirtualApple", "Apple silicon"))]
    return []


def _find_gpu_models(text: str) -> list[GpuRow]:
    """Return the GPUs that the report names in its "GPU models" field, or on lines below it."""
    models_text = _find_field_value("GPU models and configuration", text)
    gpu_type = _find_field_value("[GX]PU type", text)
    models_text = models_text or gpu_type
    if match := re.match(_ROCM_GPU_PATTERN, models_text):
        return [GpuRow(match[1], match[2])]
    if rocm_lines := re.findall(rf"(?m)^(?=AMD|Radeon){_ROCM_GPU_PATTERN}", text):
        return [GpuRow(name, arch or None) for name, arch in rocm_lines]
    if re.match(_BRAND_PATTERN, models_text):
        return [GpuRow(models_text)]
    if re.fullmatch(r"[A-Z]+ ?[A-Z]?\d[\w-]*", gpu_type):  # Old drivers omit the brand.
        return [GpuRow(gpu_type)]
    return []


def _find_accelerators(text: str) -> list[GpuRow]:
    """Return the GPUs in the reports of diffusers and trl, which list them on one line."""
    value = _find_field_value(r"(?:Accelerator|accelerator\(s\)|CUDA device\(s\))", text)
    return [
        GpuRow(name) for name in value.split(", ") if re.match(f"{_BRAND_PATTERN}|Apple M", name)
    ]


def _find_intel_gpus(text: str) -> list[GpuRow]:
    """Return the GPUs whose XPU device properties the report prints."""
    rows = []
    pattern = r"DeviceProperties\(name='(Intel[^']{1,100})'(.{0,400})"
    for name, other_properties in re.findall(pattern, text):
        device_id = find_first_match(r"(?:\[|device_id=)0x(\w{3,4})\b", name + other_properties)
        rows.append(GpuRow(name, pci_id=f"8086:{device_id.lower():0>4}" if device_id else None))
    return rows
