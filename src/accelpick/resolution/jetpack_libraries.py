"""This module adds the libraries that a JetPack lacks, without those that it has.

The wheel of such a library requires NVIDIA's other wheels. Those are for Arm servers, and would be
loaded in place of the JetPack's own libraries.
"""

from __future__ import annotations

from collections.abc import Iterable

from accelpick.machine.drivers import get_native_cuda_version
from accelpick.machine.gpu_models import is_jetson
from accelpick.machine.model import Machine
from accelpick.models.release import parse_requirement
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex


def list_missing_library_requirements(
    filenames: Iterable[str], wheel_index: WheelIndex
) -> list[str]:
    """Return a requirement for each of the libraries `filenames` that no JetPack has."""
    requirements = wheel_index.cuda["tegra"]["missing_libraries"]
    return [requirements[filename] for filename in filenames if filename in requirements]


def uses_jetpack_dependencies(name: str, machine: Machine, wheel_index: WheelIndex) -> bool:
    """Return True if the JetPack of `machine` provides the dependencies of the project `name`."""
    if not any(is_jetson(gpu, wheel_index=wheel_index) for gpu in machine.gpus):
        return False
    tegra = wheel_index.cuda["tegra"]
    if all(parse_requirement(text).name != name for text in tegra["missing_libraries"].values()):
        return False
    native_version = get_native_cuda_version(machine, wheel_index=wheel_index)
    return native_version < parse_version_tuple(tegra["server_cuda"])
