"""Intel GPUs."""

from accelpick.accelerators.base import Accelerator


class XpuAccelerator(Accelerator):
    """An Intel GPU is assumed to run every XPU build."""

    backend = "xpu"
    device_description = "an Intel GPU"
