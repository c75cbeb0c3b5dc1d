"""The GPU of Apple silicon, used through Metal Performance Shaders."""

from accelpick.accelerators.base import Accelerator


class MpsAccelerator(Accelerator):
    """A macOS wheel for arm64 is both the CPU build and the MPS build."""

    backend = "mps"
    device_description = "Apple silicon"
    is_in_cpu_package = True
