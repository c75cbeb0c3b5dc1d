"""Normalize and compare the names of operating systems, CPUs and GPU architectures."""

from __future__ import annotations

import re
from collections.abc import Mapping

lazy import archspec.cpu

from accelpick.errors import InputError
from accelpick.machine.model import Gpu
from accelpick.wheel_index.model import WheelIndex


def normalize_os_name(name: str, *, wheel_index: WheelIndex) -> str:
    """Return "linux", "macos" or "windows" for `name`, or raise InputError."""
    return _resolve_alias(name, wheel_index.hardware["systems"], "an operating system")


def normalize_arch_name(name: str, *, wheel_index: WheelIndex) -> str:
    """Return the canonical CPU family for `name` ("aarch64" for "arm64"), or raise InputError."""
    return _resolve_alias(name, wheel_index.hardware["families"], "a CPU family")


def _resolve_alias(name: str, aliases: Mapping[str, str], category: str) -> str:
    if name.lower() not in aliases:
        choices = ", ".join(dict.fromkeys(aliases.values()))
        raise InputError(
            f"{name!r} is not {category} that accelpick knows", f"use one of {choices}"
        )
    return aliases[name.lower()]


def parse_gpu_arch(text: str) -> str | None:
    """Return the GPU architecture that `text` spells, or None if it is not one.

    "sm_86", "sm86" and "8.6" give "sm_86", and "gfx90a:xnack-" gives "gfx90a".
    """
    text = text.strip().lower()
    if match := re.fullmatch(r"(?:sm|compute)[_ -]?(\d{2,3})[af]?", text):
        return f"sm_{match[1]}"
    if match := re.fullmatch(r"(?:cc ?)?(\d{1,2})\.(\d)", text):
        return f"sm_{match[1]}{match[2]}"
    if match := re.fullmatch(r"(gfx[0-9a-f]{3,4})(:\w+[+-])*", text):
        return match[1]
    return None


def make_gpu_from_arch(name: str, arch: str, *, wheel_index: WheelIndex) -> Gpu:
    """Return an NVIDIA or AMD GPU called `name`, whose other fields follow from `arch`."""
    vendor = "amd" if arch.startswith("gfx") else "nvidia"
    return Gpu(vendor, name, arch, integrated=arch in wheel_index.hardware["amd"]["integrated"])


def list_known_gpus(*, wheel_index: WheelIndex) -> list[Gpu]:
    """Return one GPU of each kind in the wheel index, sorted by vendor and capability."""
    capabilities = [*wheel_index.cuda["last_toolkit"], *wheel_index.cuda["first_toolkit"]]
    amd_table = wheel_index.hardware["amd"]
    archs = [
        *(f"sm_{capability}" for capability in capabilities),
        *(arch for row in amd_table["stand_ins"] for arch in row["cards"]),
        *amd_table["integrated"],
        *filter(parse_gpu_arch, wheel_index.products["models"]),
    ]
    gpus = [
        make_gpu_from_arch("GPU", arch, wheel_index=wheel_index) for arch in dict.fromkeys(archs)
    ]
    gpus += [Gpu(vendor, f"{vendor} GPU") for vendor in ("intel", "apple", "google")]
    gpus.append(Gpu("intel", "intel GPU", integrated=True))
    return sorted(gpus, key=lambda gpu: (gpu.vendor, gpu.capability))


def list_power_cpus(*, wheel_index: WheelIndex) -> list[str]:
    """Return the names of the POWER generations."""
    return [*wheel_index.hardware["power_levels"], *wheel_index.hardware["power_alike"]]


def normalize_cpu_name(text: str, arch: str, wheel_index: WheelIndex) -> str:
    """Return the archspec name for the CPU `text`, or "power8" to "power11" for POWER.

    Raise InputError if the CPU is unknown, or is not of the family `arch`.
    """
    name = text.strip().lower().replace("-", "_")
    family = None
    if match := re.fullmatch(r"power ?(\d+)(le)?", name):
        name = f"power{match[1]}"
        if name in list_power_cpus(wheel_index=wheel_index):
            family = "ppc64le"
    elif name in wheel_index.hardware["x86_levels"]:
        family = "x86_64"
    elif name in archspec.cpu.TARGETS:
        family = archspec.cpu.TARGETS[name].family.name

    if not family:
        hint = "use an archspec name, such as x86_64_v3, zen4, neoverse_v2 or power9"
        raise InputError(f"{text!r} is not a CPU that accelpick knows", hint)
    if family != arch:
        raise InputError(
            f"{name} is a {family} CPU, but the machine is {arch}", f"add --platform linux-{family}"
        )
    return name


def has_cpu_feature(cpu: str, feature: str, *, wheel_index: WheelIndex) -> bool:
    """Return True if the CPU whose archspec name is `cpu` has `feature`, such as "avx2"."""
    # The table lists the highest level first, and avoids loading archspec in the common cases.
    feature_by_level: Mapping[str, str] = wheel_index.hardware["x86_levels"]
    if cpu in feature_by_level and feature in feature_by_level.values():
        return list(feature_by_level).index(cpu) <= list(feature_by_level.values()).index(feature)
    return feature in archspec.cpu.TARGETS[cpu]


def supports_cpu_level(cpu: str, level: str, *, wheel_index: WheelIndex) -> bool:
    """Return True if `cpu` reaches `level`, which is a POWER generation or an x86_64 level."""
    if level.startswith("power"):
        return int(cpu.removeprefix("power")) >= int(level.removeprefix("power"))
    feature = wheel_index.hardware["x86_levels"].get(level)
    return feature is not None and has_cpu_feature(cpu, feature, wheel_index=wheel_index)
