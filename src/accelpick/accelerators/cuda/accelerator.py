"""The `Accelerator` for NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import override

from accelpick.accelerators.base import Accelerator
from accelpick.accelerators.cuda.check import check_cuda_build
from accelpick.accelerators.cuda.targets import select_source_targets
from accelpick.accelerators.cuda.versions import (
    get_minimum_driver_version,
    get_newest_known_toolkit,
)
from accelpick.accelerators.incompatibility import CompatibilityResult
from accelpick.machine.drivers import get_native_cuda_version
from accelpick.machine.model import Gpu, Machine
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.wheel_index.build_templates import expand_placeholders


class CudaAccelerator(Accelerator):
    """A CUDA build requires code for each GPU, and a driver that supports its toolkit."""

    backend = "cuda"
    device_description = "an NVIDIA GPU"
    toolkit_description = "a CUDA toolkit of"
    supports_cpu_fallback = True

    @override
    def is_usable(self, machine: Machine) -> bool:
        return bool(machine.get_backend_gpus(self.backend)) and not machine.driver_error

    @override
    def check_build(
        self, build: Build, machine: Machine, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
    ) -> CompatibilityResult:
        return check_cuda_build(build, machine, gpus, wheel_index=wheel_index)

    @override
    def configure_source_build(
        self, build: Build, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
    ) -> Build:
        targets = select_source_targets(build, gpus, wheel_index=wheel_index)
        placeholders = {
            "sm": ";".join(targets),
            "cc": ";".join(f"{target[:-1]}.{target[-1]}" for target in targets),
        }
        env = expand_placeholders(build.env, placeholders)
        return replace(build, sass=" ".join(targets), env=env)

    @override
    def get_build_sort_key(
        self, build: Build, machine: Machine, *, wheel_index: WheelIndex
    ) -> tuple[object, ...]:
        """Return a key that sorts the newest CUDA major first.

        Within a major, the versions that the driver supports natively come first, from the
        newest. The others follow, from the oldest.
        """
        version = parse_version_tuple(build.cuda or "0")
        if version <= get_native_cuda_version(machine, wheel_index=wheel_index):
            return -version[0], 0, tuple(-part for part in version)
        return -version[0], 1, version

    @override
    def get_driver_key(self, machine: Machine, *, wheel_index: WheelIndex) -> Hashable:
        native_version = get_native_cuda_version(machine, wheel_index=wheel_index)
        return get_newest_known_toolkit(wheel_index, native_version)

    @override
    def get_required_driver(
        self, builds: Sequence[Build], machine: Machine, *, wheel_index: WheelIndex
    ) -> str | None:
        cuda_versions = [build.cuda for build in builds if build.cuda]
        jit_versions = [
            build.ptxas for build in builds if build.requires_driver_jit and build.ptxas
        ]
        if not (cuda_versions or jit_versions):
            return None
        newest_version = max(cuda_versions + jit_versions, key=parse_version_tuple)
        if jit_versions:
            # The driver that compiles this PTX also runs all machine code of the same major.
            jit_version = max(jit_versions, key=parse_version_tuple)
            if parse_version_tuple(jit_version)[0] == parse_version_tuple(newest_version)[0]:
                return get_minimum_driver_version(
                    machine, jit_version, native=True, wheel_index=wheel_index
                )
        return get_minimum_driver_version(
            machine, newest_version, native=False, wheel_index=wheel_index
        )
