"""The registry of accelerators, and the operations that select one or combine several."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from types import MappingProxyType

from accelpick.accelerators.base import Accelerator
from accelpick.accelerators.cuda.accelerator import CudaAccelerator
from accelpick.accelerators.mps import MpsAccelerator
from accelpick.accelerators.rocm import RocmAccelerator
from accelpick.accelerators.tpu import TpuAccelerator
from accelpick.accelerators.xpu import XpuAccelerator
from accelpick.machine.model import Gpu, Machine
from accelpick.models.build import Build
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex

# In order of preference, for a machine that has GPUs of several vendors.
ACCELERATORS: tuple[Accelerator, ...] = (
    CudaAccelerator(),
    RocmAccelerator(),
    XpuAccelerator(),
    MpsAccelerator(),
    TpuAccelerator(),
)
_ACCELERATOR_BY_BACKEND: Mapping[str | None, Accelerator] = MappingProxyType(
    {accelerator.backend: accelerator for accelerator in ACCELERATORS}
)


@value_class
class GpuConfiguration:
    """A kind of GPU and its driver. Equal configurations run the same builds."""

    gpu_kind: str
    driver_key: Hashable


def get_accelerator(backend: str) -> Accelerator:
    """Return the accelerator of `backend`, which must be a GPU backend."""
    return _ACCELERATOR_BY_BACKEND[backend]


def find_accelerator(backend: str | None) -> Accelerator | None:
    """Return the accelerator of `backend`, or None if it is "cpu", None or unknown."""
    return _ACCELERATOR_BY_BACKEND.get(backend)


def configure_source_build(
    build: Build,
    gpus: Sequence[Gpu],
    *,
    wheel_index: WheelIndex,
) -> Build:
    """Return `build` configured to be compiled for `gpus`, or unchanged if there are none."""
    accelerator = find_accelerator(build.backend)
    if not gpus or not accelerator:
        return build
    return accelerator.configure_source_build(build, gpus, wheel_index=wheel_index)


def get_runtime_sort_key(
    build: Build,
    machine: Machine,
    *,
    wheel_index: WheelIndex,
) -> tuple[object, ...]:
    """Return a key that sorts first the build whose GPU runtime suits `machine` best."""
    return tuple(
        [
            accelerator.get_build_sort_key(build, machine, wheel_index=wheel_index)
            for accelerator in ACCELERATORS
        ]
    )


def get_gpu_configurations(
    machine: Machine,
    *,
    wheel_index: WheelIndex,
) -> set[GpuConfiguration]:
    """Return the distinct configurations of the GPUs of `machine`."""
    return {
        GpuConfiguration(
            gpu.kind, get_accelerator(gpu.backend).get_driver_key(machine, wheel_index=wheel_index)
        )
        for gpu in machine.gpus
    }


def get_visibility_env(
    backends: Collection[str | None], machine: Machine, served_machine: Machine
) -> dict[str, str]:
    """Return the variables that restrict builds of `backends` to the GPUs of `served_machine`."""
    env: dict[str, str] = {}
    for accelerator in ACCELERATORS:
        if accelerator.backend in backends:
            env |= accelerator.get_visibility_env(machine, served_machine)
    return env
