"""The conditions that compare the GPUs with a message or with the builds."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from statistics import median

from accelpick.doctor.context import DiagnosticContext
from accelpick.doctor.log_scanner import SignatureMatch
from accelpick.machine import drivers
from accelpick.machine.model import Gpu
from accelpick.models.binary_info import parse_compute_capability


def list_identified_cuda_gpus(context: DiagnosticContext) -> list[Gpu]:
    """Return the NVIDIA GPUs whose compute capability is known."""
    return [gpu for gpu in context.effective_machine.get_backend_gpus("cuda") if gpu.arch]


class GpuConditions:
    """These conditions are about the generation of the GPUs."""

    def __init__(
        self, context: DiagnosticContext, match: SignatureMatch, failing_packages: Sequence[str]
    ) -> None:
        self._context = context
        self._wheel_index = context.wheel_index
        self._match = match
        self._failing_packages = failing_packages
        self._gpus = list_identified_cuda_gpus(context)

    def get_predicates(self) -> dict[str, Callable[[], bool]]:
        """Return the function that evaluates each condition, by name."""
        return {
            "old-gpu": lambda: bool(self._gpus) and self._has_old_gpu(),
            "new-gpu": lambda: bool(self._gpus) and not self._has_old_gpu(),
            "newest-gpu": self._has_newest_gpu,
            "newer-gpu": self._is_gpu_newer_than_message,
            "unbuilt-gpu": self._is_gpu_newer_than_build,
            "unlisted-gfx": self._has_unlisted_amd_gpu,
        }

    def _has_old_gpu(self) -> bool:
        """Return True if a GPU is old relative to the installed builds, or to current ones."""
        oldest_gpu = min(self._gpus, key=lambda gpu: gpu.capability)
        if drivers.get_last_toolkit_version(oldest_gpu, wheel_index=self._wheel_index):
            return True
        if oldest_gpu.capability >= self._wheel_index.signatures["recent_capability"]:
            return False
        builds = [package.build for package in self._context.frameworks if package.build]
        targets = [
            parse_compute_capability(target) for build in builds for target in build.sass.split()
        ]
        return not targets or oldest_gpu.capability < median(targets) + 1

    def _has_unlisted_amd_gpu(self) -> bool:
        targets = re.findall(r"gfx[\da-f]+", self._match.groups.get("gfx", ""))
        gpus = self._context.effective_machine.get_backend_gpus("rocm")
        return any(gpu.arch and gpu.arch not in targets for gpu in gpus)

    def _has_newest_gpu(self) -> bool:
        newest_capability = self._wheel_index.signatures["newest_capability"]
        return any(gpu.capability >= newest_capability for gpu in self._gpus)

    def _is_gpu_newer_than_message(self) -> bool:
        """Return True if the message names the sources of an earlier generation than each GPU's."""
        line = self._match.line.lower()
        capabilities = [int(target) for target in re.findall(r"sm_?(\d{2,3})", line)]
        for name, capability in self._wheel_index.signatures["generations"].items():
            if name in line:
                capabilities.append(capability)
        if not (capabilities and self._gpus):
            return False
        return all(gpu.capability // 10 > max(capabilities) // 10 for gpu in self._gpus)

    def _is_gpu_newer_than_build(self) -> bool:
        """Return True if the failing package has machine code only for earlier generations."""
        context = self._context
        names = {
            name
            for package_name in self._failing_packages
            for name in (package_name, *context.get_transitive_dependencies(package_name))
        }
        for package in context.get_packages(names) or context.packages.values():
            scanned_package = context.scanned_packages.get(package.name)
            build = scanned_package.build if scanned_package else package.build
            targets = build.sass.split() if build else []
            if targets and self._gpus:
                newest_generation = max(map(parse_compute_capability, targets)) // 10
                if all(gpu.capability // 10 > newest_generation for gpu in self._gpus):
                    return True
        return False
