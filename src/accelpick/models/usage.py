"""Whether a build has to use a GPU."""

from enum import StrEnum


class Usage(StrEnum):
    """How a build is meant to run. The values are those of the `use` key in a lock."""

    GPU_REQUIRED = "gpu"
    # It must be compatible with the GPUs that a machine has, and may also run without any.
    GPU_OPTIONAL = "any"
    # It uses the GPUs that it is compatible with, and otherwise the CPU. Only a lock records it.
    GPU_IF_COMPATIBLE = "auto"
    CPU_ONLY = "cpu"
