"""AMD GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import override

from accelpick.accelerators.base import Accelerator, is_toolkit_compatible
from accelpick.accelerators.incompatibility import (
    CompatibilityResult,
    Incompatibility,
    IncompatibilityKind,
)
from accelpick.machine.model import Gpu, Machine
from accelpick.models.build import Build
from accelpick.strings import parse_version_tuple
from accelpick.wheel_index.model import WheelIndex
lazy from accelpick.machine.amd import build_hip_visibility_variables
lazy from accelpick.wheel_index.build_templates import expand_placeholders


class RocmAccelerator(Accelerator):
    """A ROCm build runs on the gfx architectures that it was compiled for."""

    backend = "rocm"
    device_description = "an AMD GPU"
    toolkit_description = "a system ROCm of"

    @override
    def check_build(
        self, build: Build, machine: Machine, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
    ) -> CompatibilityResult:
        # The targets of a build are unknown until its wheel has been scanned.
        result = (
            CompatibilityResult()
            if build.is_unscanned
            else _check_gfx_targets(build, machine, gpus, wheel_index)
        )
        incompatibilities = list(result.incompatibilities)
        if machine.wsl and (gpu := _find_unreachable_wsl_gpu(build, gpus, wheel_index)):
            incompatibilities.append(Incompatibility(IncompatibilityKind.WSL, gpu=gpu))
        if build.toolkit and not is_toolkit_compatible(machine.rocm, build.toolkit):
            incompatibilities.append(Incompatibility(IncompatibilityKind.ROCM, build.toolkit))
        return replace(result, incompatibilities=tuple(incompatibilities))

    @override
    def configure_source_build(
        self, build: Build, gpus: Sequence[Gpu], *, wheel_index: WheelIndex
    ) -> Build:
        architectures = sorted({gpu.kind for gpu in gpus})
        return replace(
            build,
            gfx=" ".join(architecture.removeprefix("gfx") for architecture in architectures),
            env=expand_placeholders(build.env, {"gfx": ";".join(architectures)}),
        )

    @override
    def get_build_sort_key(
        self, build: Build, machine: Machine, *, wheel_index: WheelIndex
    ) -> tuple[object, ...]:
        """Return a key that sorts the newest ROCm version first."""
        return tuple(-part for part in parse_version_tuple(build.rocm or "0"))

    @override
    def get_visibility_env(self, machine: Machine, served_machine: Machine) -> dict[str, str]:
        """Return HIP_VISIBLE_DEVICES, if the ordinals are known, as they are only on this host."""
        return build_hip_visibility_variables(
            [{"arch": gpu.arch, "ordinal": gpu.ordinal} for gpu in machine.gpus],
            [gpu.arch for gpu in served_machine.gpus],
        )


def _find_unreachable_wsl_gpu(
    build: Build, gpus: Sequence[Gpu], wheel_index: WheelIndex
) -> Gpu | None:
    """Return one of `gpus` that the runtime of `build` cannot use under WSL, if there is one."""
    targets = () if build.requires_kfd else wheel_index.hardware["amd"]["wsl"]
    return next((gpu for gpu in gpus if gpu.arch not in targets), None)


def _check_gfx_targets(
    build: Build, machine: Machine, gpus: Sequence[Gpu], wheel_index: WheelIndex
) -> CompatibilityResult:
    """Check that `build` has code for each of `gpus`, or for an architecture that all can run."""
    targets = {f"gfx{target}" for target in build.gfx.split()}
    unsupported_gpus = [gpu for gpu in gpus if gpu.arch not in targets]
    if not unsupported_gpus:
        return CompatibilityResult()
    for fallback in wheel_index.hardware["amd"]["stand_ins"]:
        # The override variable applies to every GPU in the process. Windows ignores it.
        suits_all_gpus = all(gpu.arch in (fallback["runs"], *fallback["cards"]) for gpu in gpus)
        if fallback["runs"] in targets and suits_all_gpus and machine.os != "windows":
            return CompatibilityResult(is_native=False, env=fallback["env"])
    return CompatibilityResult.from_incompatibility(
        Incompatibility(IncompatibilityKind.GFX, gpu=unsupported_gpus[0])
    )
