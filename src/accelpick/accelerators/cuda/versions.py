"""Which driver and compiler versions a CUDA toolkit or a GPU requires.

`machine.drivers` has the part that describing a machine requires as well.
"""

from __future__ import annotations

import re

from accelpick.machine.drivers import (
    get_first_toolkit_version,
    get_native_cuda_version,
    parse_driver_version,
    select_os_driver_version,
    uses_windows_driver,
)
from accelpick.machine.model import Machine
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import WheelIndex


@cache_per_instance
def get_newest_known_toolkit(
    wheel_index: WheelIndex, native_version: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the newest toolkit in the wheel index that is not newer than `native_version`."""
    versions = map(parse_version_tuple, wheel_index.cuda["native"])
    return max((version for version in versions if version <= native_version), default=())


def can_run_compiled_kernels(
    machine: Machine, cuda_version: str, *, wheel_index: WheelIndex
) -> bool:
    """Return True if the driver of `machine` loads the machine code of `cuda_version`.

    From CUDA 11 on, a driver loads the machine code of every toolkit of its major version.
    """
    minimum_drivers = wheel_index.cuda["floor"].get(cuda_version.partition(".")[0])
    if minimum_drivers is None:
        return get_native_cuda_version(machine, wheel_index=wheel_index) >= parse_version_tuple(
            cuda_version
        )
    if machine.cuda_driver:
        return parse_version_tuple(machine.cuda_driver)[0] >= parse_version_tuple(cuda_version)[0]
    minimum = select_os_driver_version(minimum_drivers, windows=uses_windows_driver(machine))
    return parse_driver_version(machine.nvidia_driver or "0") >= parse_version_tuple(minimum)


def get_minimum_driver_version(
    machine: Machine,
    cuda_version: str,
    *,
    native: bool,
    wheel_index: WheelIndex,
) -> str:
    """Return the oldest driver for the OS of `machine` that runs code of `cuda_version`.

    With `native`, the driver must also compile its PTX. If the wheel index does not have the
    toolkit, the result is a phrase such as "for CUDA 14.0".
    """
    cuda_table = wheel_index.cuda
    drivers = None if native else cuda_table["floor"].get(cuda_version.partition(".")[0])
    drivers = drivers or cuda_table["native"].get(cuda_version)
    if not drivers:
        return f"for CUDA {cuda_version}"
    return select_os_driver_version(drivers, windows=uses_windows_driver(machine))


def get_minimum_compiler_version(
    machine: Machine,
    major: int,
    *,
    wheel_index: WheelIndex,
) -> str | None:
    """Return the oldest compiler that supports every NVIDIA GPU of `machine`.

    Return None if every compiler of CUDA `major` does.
    """
    first_versions = [
        get_first_toolkit_version(gpu, wheel_index=wheel_index)
        for gpu in machine.get_backend_gpus("cuda")
    ]
    minimum = max(filter(None, first_versions), key=parse_version_tuple, default="0")
    return minimum if parse_version_tuple(minimum) > (major, 0) else None


def get_compiler_specifier(build: Build, machine: Machine, *, wheel_index: WheelIndex) -> str:
    """Return the versions of the run-time compiler of `build` that suit `machine`, or ""."""
    major = build.cuda_major or 0
    parts = []
    if minimum := get_minimum_compiler_version(machine, major, wheel_index=wheel_index):
        parts.append(f">={minimum}")
    if build.requires_driver_jit:
        native_major, native_minor, *_ = (
            *get_native_cuda_version(machine, wheel_index=wheel_index),
            0,
            0,
        )
        if native_major == major:
            parts.append(f"<{major}.{native_minor + 1}")
    return ",".join(parts)


def extract_toolkit_version(
    label: str,
    *,
    wheel_index: WheelIndex,
) -> str | None:
    """Return the CUDA version in `label`: "12.6" for "cu126", and "12" for "cuda12"."""
    match = re.search(wheel_index.cuda["in_label"], label)
    return ".".join(filter(None, match.groups())) if match else None
