"""Parse system tools and files: lscpu, cpuinfo, rocminfo, KFD, nv_tegra_release and nvcc."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelpick.machine import amd, nvidia
from accelpick.machine.parsers.fields import (
    CPU_FAMILY_PATTERN,
    FieldDefault,
    FieldValue,
    GpuIndicator,
    GpuListing,
    GpuRow,
    Observation,
)
from accelpick.machine.pci import find_first_match
from accelpick.machine.probe_parser import get_x86_level, parse_toolkit_version
from accelpick.machine.probe_runner import HardwareData

# lscpu's "Architecture" label is translated, so any word in "Ar" or in a non-Latin script matches.
_CPU_ARCH_PATTERN = rf"(?<!\S)(?:Ar\w+|[^\W\x00-\x7f]+) ?: ?({CPU_FAMILY_PATTERN})\b"
_POWER_GENERATION_PATTERN = r"(?im): ?power ?(\d\d?)\w*\+?(?: \(\w+\))?(?:,| ?$)"
# The flags continue over lines that have no label, because a terminal may have wrapped them.
_X86_FLAGS_PATTERN = r"fpu (?:vme|de|tsc)\b(?:[a-z0-9_ ]|\n(?![^\n]*:)){0,4000}"


def parse_cpu_info(text: str, hardware: HardwareData) -> Iterator[Observation]:
    """Parse the output of lscpu, in any language, or /proc/cpuinfo."""
    text = "\n".join(dict.fromkeys(text.splitlines()))  # Every core repeats the same lines.
    if observations := list(_iter_cpu_fields(text, hardware)):
        yield from observations
        yield FieldValue("os", "linux")


def _iter_cpu_fields(text: str, hardware: HardwareData) -> Iterator[Observation]:
    archs = re.findall(_CPU_ARCH_PATTERN, text)
    for arch in archs:
        yield FieldValue("arch", hardware["families"][arch])

    if power_generations := re.findall(_POWER_GENERATION_PATTERN, text):
        if "ppc64" not in archs:  # The CPU names are those of little-endian POWER.
            for generation in power_generations:
                yield FieldValue("cpu", f"power{generation}")
        yield FieldDefault("arch", "ppc64le")

    for flags_text in re.findall(_X86_FLAGS_PATTERN, text):
        # A line may have been wrapped between two flags, or within one.
        flags = {*flags_text.split(), *flags_text.replace("\n", "").split()}
        # A list that is truncated before lahf_lm may have lost the AVX flags too.
        if "lahf_lm" in flags or "avx2" in flags:
            yield FieldValue("cpu", get_x86_level(flags, hardware))
        if "lm" in flags:
            yield FieldDefault("arch", "x86_64")

    if re.search(r": ?fp asimd\b", text):
        yield FieldDefault("arch", "aarch64")


def parse_rocminfo(text: str) -> Iterator[Observation]:
    rows = []
    for section in re.split(r"Name: (?<!Marketing Name: )(?=gfx)", text)[1:]:
        agent_text = section.partition("Agent ")[0]
        name = find_first_match(r"Marketing Name: ?(.{0,80})", agent_text) or ""
        arch = find_first_match(r"gfx\w*", agent_text)
        device_id = find_first_match(r"Chip ID: \d+ ?\(0x([0-9a-f]{4})\)", agent_text)
        rows.append(GpuRow(name, arch, f"1002:{device_id}" if device_id else None))
    yield GpuListing(rows)
    yield GpuIndicator("rocminfo's output")
    yield FieldValue("os", "linux")
    if "WSL environment detected" in text:
        yield FieldValue("wsl", True)


def parse_kfd_topology(text: str) -> Iterator[Observation]:
    """Parse the `properties` files of KFD topology nodes."""
    versions = re.findall(r"gfx_target_version ([1-9]\d{4,5})\b", text)
    archs = [amd.decode_gfx_target_version(int(version)) for version in versions]
    yield GpuListing([GpuRow("", arch) for arch in archs])
    yield GpuIndicator("a KFD node")
    yield FieldValue("os", "linux")


def parse_tegra_release(text: str, hardware: HardwareData) -> Iterator[Observation]:
    """Parse a Jetson's /etc/nv_tegra_release."""
    if jetpack := nvidia.parse_jetpack_version(text, hardware):
        yield FieldValue("jetpack", jetpack)
    yield GpuIndicator("a Jetson's release")
    yield FieldValue("os", "linux")
    yield FieldValue("arch", "aarch64")


def parse_nvcc_output(text: str) -> Iterator[Observation]:
    if version := parse_toolkit_version(text):
        yield FieldValue("cuda_toolkit", version)
