"""The NVIDIA driver and JetPack facts that describing a machine requires.

`accelerators.cuda.versions` has what only checking a build requires.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from accelpick.machine.model import Gpu, Machine
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.caching import cache_per_instance
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.machine.nvidia import get_jetpack_for_l4t
lazy from accelpick.wheel_index.tables.hardware import JetPack


def uses_windows_driver(machine: Machine) -> bool:
    """Return True if `machine` reports the version of a Windows driver, as WSL does too."""
    return machine.os == "windows" or machine.wsl


def select_os_driver_version(driver_versions: Sequence[str], *, windows: bool) -> str:
    """Return one of `driver_versions`, which is a pair for Linux and Windows."""
    return driver_versions[1] if windows else driver_versions[0]


def parse_driver_version(driver_version: str) -> tuple[int, ...]:
    """Parse `driver_version`. A bare branch, such as "570", satisfies every release of it."""
    if "." in driver_version:
        return parse_version_tuple(driver_version)
    return int(driver_version), 999


def get_native_cuda_version(
    machine: Machine,
    *,
    wheel_index: WheelIndex,
) -> tuple[int, ...]:
    """Return the newest toolkit that the driver of `machine` supports fully, including PTX."""
    if machine.cuda_driver:
        return parse_version_tuple(machine.cuda_driver)
    driver_version = parse_driver_version(machine.nvidia_driver or "0")
    return _get_newest_toolkit_for_driver(wheel_index, driver_version, uses_windows_driver(machine))


@cache_per_instance
def _get_newest_toolkit_for_driver(
    wheel_index: WheelIndex, driver_version: tuple[int, ...], windows: bool
) -> tuple[int, ...]:
    supported_versions = [
        parse_version_tuple(cuda_version)
        for cuda_version, drivers in wheel_index.cuda["native"].items()
        if driver_version >= parse_version_tuple(select_os_driver_version(drivers, windows=windows))
    ]
    return max(supported_versions, default=())


def get_first_toolkit_version(
    gpu: Gpu,
    *,
    wheel_index: WheelIndex,
) -> str | None:
    """Return the first toolkit that compiles for `gpu`, or None if it is too old to matter."""
    return wheel_index.cuda["first_toolkit"].get(str(gpu.capability))


def get_last_toolkit_version(
    gpu: Gpu,
    *,
    wheel_index: WheelIndex,
) -> str | None:
    """Return the last toolkit that compiles for `gpu`, or None if it is still supported."""
    return wheel_index.cuda["last_toolkit"].get(str(gpu.capability))


def infer_driver_version(
    gpus: Iterable[Gpu],
    *,
    platform: str,
    windows: bool,
    wheel_index: WheelIndex,
) -> str:
    """Return the oldest driver that a machine with `gpus` is likely to have."""
    cuda_table = wheel_index.cuda
    gpus = list(gpus)
    first_versions = [
        version
        for gpu in gpus
        if (version := get_first_toolkit_version(gpu, wheel_index=wheel_index))
    ]
    last_versions = [
        version
        for gpu in gpus
        if (version := get_last_toolkit_version(gpu, wheel_index=wheel_index))
    ]
    baseline = cuda_table.get("baseline_by_platform", {}).get(platform, cuda_table["baseline"])
    cuda_version = max([baseline, *first_versions], key=parse_version_tuple)
    last_version = min(last_versions, key=parse_version_tuple, default=None)
    if last_version and parse_version_tuple(last_version) < parse_version_tuple(cuda_version):
        # The drivers for `cuda_version` have dropped one of the GPUs.
        if minimum_drivers := cuda_table["floor"].get(last_version.partition(".")[0]):
            return select_os_driver_version(minimum_drivers, windows=windows)
        cuda_version = last_version
    return select_os_driver_version(cuda_table["native"][cuda_version], windows=windows)


def get_jetpack_info(
    jetpack: str,
    *,
    wheel_index: WheelIndex,
) -> JetPack:
    """Return the CUDA version and boards of `jetpack`. A bare major means its first release."""
    releases = wheel_index.hardware["jetson"]["jetpacks"]
    version = (*parse_version_tuple(jetpack), 0)
    earlier_releases = [
        release
        for first_version, release in releases.items()
        if parse_version_tuple(first_version) <= version
    ]
    return earlier_releases[-1] if earlier_releases else next(iter(releases.values()))


def normalize_jetpack_version(
    version: str,
    *,
    wheel_index: WheelIndex,
) -> str:
    """Return the JetPack version for `version`, which may be the one in nv_tegra_release."""
    return get_jetpack_for_l4t(version, wheel_index.hardware) or version
