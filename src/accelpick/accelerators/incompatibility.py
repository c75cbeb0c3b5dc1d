"""The typed reasons why a build does not run on a machine, and the result of a check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from enum import Enum, auto

from accelpick.machine.model import Gpu, Machine
from accelpick.models.release import DistributionFile
from accelpick.value_classes import value_class


class IncompatibilityKind(Enum):
    """What a build requires and does not get.

    The members are in order of priority: of several, the earliest is reported.
    """

    GPU_BUILD = auto()
    ANY_GPU = auto()
    VENDOR = auto()
    WORKING_DRIVER = auto()
    JETPACK = auto()
    OTHER_JETPACK = auto()
    CPU = auto()
    PLATFORM = auto()
    NEWER_GPU = auto()
    OLDER_GPU = auto()
    GFX = auto()
    WSL = auto()
    GLIBC = auto()
    LIBSTDCXX = auto()
    MACOS = auto()
    DRIVER = auto()
    PTX_DRIVER = auto()
    JIT_DRIVER = auto()
    COMPILER = auto()
    TOOLKIT = auto()
    NVCC = auto()
    ROCM = auto()
    PYTHON = auto()
    UNKNOWN_TARGETS = auto()
    WHEEL = auto()
    UPLOAD_DATE = auto()
    DEPENDENCY = auto()
    INDEX_LISTING = auto()
    CONFIRMATION = auto()
    VENDOR_INDEX = auto()
    OPT_IN = auto()
    BINARY_INFO = auto()
    UNKNOWN_BUILD = auto()
    FRAMEWORK = auto()


# A newer NVIDIA driver resolves these. Their `required_value` is its version.
DRIVER_VERSION_KINDS = frozenset(
    {IncompatibilityKind.DRIVER, IncompatibilityKind.PTX_DRIVER, IncompatibilityKind.JIT_DRIVER}
)
# These prevent obtaining or checking a build, whatever the machine's GPU, driver and CPU are. A
# result for one machine is reused for another on that basis, so no hardware kind belongs here.
UNAVAILABLE_BUILD_KINDS = frozenset(
    {
        IncompatibilityKind.UNKNOWN_TARGETS,
        IncompatibilityKind.WHEEL,
        IncompatibilityKind.UPLOAD_DATE,
        IncompatibilityKind.DEPENDENCY,
        IncompatibilityKind.INDEX_LISTING,
        IncompatibilityKind.CONFIRMATION,
        IncompatibilityKind.VENDOR_INDEX,
        IncompatibilityKind.OPT_IN,
        IncompatibilityKind.BINARY_INFO,
        IncompatibilityKind.UNKNOWN_BUILD,
        IncompatibilityKind.FRAMEWORK,
    }
)


@value_class(public=True)
class Incompatibility:
    """One requirement of a build that is not satisfied."""

    kind: IncompatibilityKind
    required_value: str = ""
    gpu: Gpu | None = None
    # The dependency that has the requirement, if the build itself does not.
    project: str | None = None
    # The machine that does not satisfy it, if several machines share the environment.
    member: Machine | None = None
    # All files of the release, if `kind` is PYTHON.
    files: Sequence[DistributionFile] = field(default=(), compare=False)
    # The name and version of the run-time compiler, if `kind` is JIT_DRIVER.
    compiler: str = ""
    # Whether only the CPU family is wrong, if `kind` is PLATFORM and the system is Linux.
    is_cpu_mismatch: bool = False

    @property
    def concerns_gpu(self) -> bool:
        """Return True if the machine's GPU or its driver is the cause."""
        return self.gpu is not None or self.kind is IncompatibilityKind.DRIVER

    @property
    def sort_key(self) -> int:
        """Return a key that sorts the most informative incompatibility first."""
        return self.kind.value


@value_class
class CompatibilityResult:
    """The result of checking one build against one machine.

    `is_native` is False if the driver has to compile PTX at start-up, or if the GPU runs the code
    of a related architecture. `env` has the variables that must be set whenever the build runs.
    """

    incompatibilities: tuple[Incompatibility, ...] = ()
    is_native: bool = True
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_incompatibility(cls, incompatibility: Incompatibility | None) -> CompatibilityResult:
        """Return a result with only `incompatibility`, or a compatible one if it is None."""
        return cls((incompatibility,)) if incompatibility else cls()

    @property
    def is_compatible(self) -> bool:
        return not self.incompatibilities

    @property
    def has_gpu_incompatibility(self) -> bool:
        return any(incompatibility.concerns_gpu for incompatibility in self.incompatibilities)

    @property
    def primary_incompatibility(self) -> Incompatibility:
        """Return the incompatibility to report. The result must have at least one."""
        return min(self.incompatibilities, key=lambda incompatibility: incompatibility.sort_key)
