"""Google TPUs."""

from accelpick.accelerators.base import Accelerator


class TpuAccelerator(Accelerator):
    """A TPU is assumed to run every TPU build."""

    backend = "tpu"
    device_description = "a TPU"
