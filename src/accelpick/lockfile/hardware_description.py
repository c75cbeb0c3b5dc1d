"""The hardware and system that a lock requires, as one line of text."""

from __future__ import annotations

from dataclasses import replace

from accelpick.lockfile.model import Lock, MachineRequirements
from accelpick.machine.model import Gpu
from accelpick.machine.names import list_known_gpus
from accelpick.machine.tags import LEGACY_MANYLINUX_GLIBC_MINORS
from accelpick.strings import parse_version_tuple
lazy from accelpick.accelerators.registry import find_accelerator, get_accelerator
lazy from accelpick.lockfile.compatibility import check_lock_compatibility

_COMPONENT_BY_TAG_PREFIX = {"manylinux": "glibc", "musllinux": "musl", "macosx": "macOS"}
# A driver that supports every CUDA version, so that only the GPU decides compatibility.
UNLIMITED_CUDA_DRIVER = "99.0"


def describe_hardware_requirements(lock: Lock) -> str:
    """Return what `lock` requires of a machine. The result is cached: it checks every known GPU."""
    if "hardware" not in lock.text_cache:
        description = lock.hardware_description or _format_hardware_requirements(lock)
        lock.text_cache["hardware"] = description
    return lock.text_cache["hardware"]


def _format_hardware_requirements(lock: Lock) -> str:
    requirements = lock.machine_requirements
    parts = [requirements.platform, f"Python {requirements.python}"]
    for group in requirements.build_groups:
        if group.build.cpu:
            parts.append(group.build.cpu)
        if group.build.cpu_feature:
            parts.append(group.build.cpu_feature.upper())
    for component, version in _get_minimum_versions(requirements).items():
        parts.append(f"{component} {version} or later")
    descriptions = [
        _describe_supported_gpus(lock, backend) for backend in sorted(requirements.gpu_backends)
    ]
    if gpus := " or ".join(filter(None, descriptions)):
        parts.append(f"no GPU, or {gpus}" if _is_compatible_with_gpus(lock, ()) else gpus)
    return "; ".join(dict.fromkeys(parts))


def _get_minimum_versions(requirements: MachineRequirements) -> dict[str, str]:
    """Return the highest version that any wheel or build requires of each system component."""
    minimums = []
    tag_prefix, *tag_numbers = requirements.oldest_platform.split("_")
    if tag_prefix in _COMPONENT_BY_TAG_PREFIX:
        minimums.append((_COMPONENT_BY_TAG_PREFIX[tag_prefix], ".".join(tag_numbers[:2])))
    if tag_prefix in LEGACY_MANYLINUX_GLIBC_MINORS:
        minimums.append(("glibc", f"2.{LEGACY_MANYLINUX_GLIBC_MINORS[tag_prefix]}"))
    for group in requirements.build_groups:
        build = group.build
        if build.glibc:
            minimums.append(("glibc", build.glibc))
        if build.libstdcxx:
            minimums.append(("libstdc++ with GLIBCXX", build.libstdcxx))
        if build.macos:
            minimums.append(("macOS", build.macos))
        if build.toolkit:
            accelerator = find_accelerator(build.backend) or get_accelerator("cuda")
            minimums.append((accelerator.toolkit_description, build.toolkit))
    # In ascending order, the highest version of each component overwrites the others.
    return dict(sorted(minimums, key=lambda minimum: parse_version_tuple(minimum[1])))


def _describe_supported_gpus(lock: Lock, backend: str) -> str | None:
    """Return a description of the known GPUs of `backend` that run `lock`, or None if none does."""
    supported_gpus = [
        gpu
        for gpu in list_known_gpus(wheel_index=lock.wheel_index)
        if gpu.backend == backend and _is_compatible_with_gpus(lock, (gpu,))
    ]
    if not supported_gpus:
        return None
    accelerator = get_accelerator(backend)
    description = accelerator.device_description
    if architectures := " ".join(gpu.arch for gpu in supported_gpus if gpu.arch):
        description += f" ({architectures})"
    builds = [group.build for group in lock.machine_requirements.build_groups]
    driver = accelerator.get_required_driver(builds, lock.machines[0], wheel_index=lock.wheel_index)
    if driver:
        description += f" with driver {driver} or later"
    return description


def _is_compatible_with_gpus(lock: Lock, gpus: tuple[Gpu, ...]) -> bool:
    """Return True if `lock` runs on its first machine when that has `gpus` and any driver."""
    machine = replace(
        lock.machines[0],
        gpus=gpus,
        driver_error=None,
        jetpack=None,
        cuda_driver=UNLIMITED_CUDA_DRIVER,
    )
    return not check_lock_compatibility(lock, machine).incompatibilities
