"""The protocol that each accelerator implements."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Protocol

from accelpick.accelerators.incompatibility import CompatibilityResult
from accelpick.machine.model import Gpu, Machine
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex


class Accelerator(Protocol):
    """What vendor-independent code needs to know about one backend.

    The default methods describe a device that runs every build of its backend, so a subclass
    overrides only what its vendor does differently.
    """

    # The value of `Build.backend`, `Gpu.backend` and `--backend`.
    backend: str
    # A noun phrase for messages, such as "an NVIDIA GPU".
    device_description: str
    # The words that precede `Build.toolkit` in a list of system requirements.
    toolkit_description: str = "a system toolkit of"
    # Whether its framework builds also run on the CPU of a machine without the device.
    supports_cpu_fallback: bool = False
    # Whether its code is in the platform's CPU package, so that both builds are the same files.
    is_in_cpu_package: bool = False

    def is_usable(self, machine: Machine) -> bool:
        """Return True if `machine` has such a device, and no machine-wide driver error."""
        return bool(machine.get_backend_gpus(self.backend))

    def check_build(
        self, build: Build, machine: Machine, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
    ) -> CompatibilityResult:
        """Check the device requirements of `build` against `gpus`, which must not be empty.

        Only `check_compatibility` calls this. It has already checked the host requirements.
        """
        return CompatibilityResult()

    def configure_source_build(
        self, build: Build, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
    ) -> Build:
        """Return `build` with the targets for `gpus`, and the variables that select them."""
        return build

    def get_build_sort_key(
        self, build: Build, machine: Machine, *, wheel_index: WheelIndex
    ) -> tuple[object, ...]:
        """Return a key that sorts first the build whose runtime version suits `machine` best.

        `build` may be of any backend.
        """
        return ()

    def get_driver_key(self, machine: Machine, *, wheel_index: WheelIndex) -> Hashable:
        """Return a value that is equal for drivers that run the same builds."""
        return None

    def get_required_driver(
        self, builds: Sequence[Build], machine: Machine, *, wheel_index: WheelIndex
    ) -> str | None:
        """Return the oldest driver for the OS of `machine` that runs `builds`, if it matters."""
        return None

    def get_visibility_env(self, machine: Machine, served_machine: Machine) -> dict[str, str]:
        """Return the variables that hide the GPUs of `machine` that `served_machine` excludes."""
        return {}


def is_toolkit_compatible(installed_version: str | None, required_version: str) -> bool:
    """Return True if `installed_version` is `required_version`, or later in the same major."""
    installed = (*parse_version_tuple(installed_version or "0"), 0)
    required = parse_version_tuple(required_version)
    return installed >= required and installed[0] == required[0]
