"""The `Machine` and `Gpu` values, and their serialization as a machine file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any

from accelpick.strings import parse_version_tuple
from accelpick.value_classes import value_class
lazy from accelpick.machine.probe_parser import UNAME_ORIGIN

# The order is the preference on a machine that has GPUs of several vendors.
BACKEND_BY_VENDOR = {
    "nvidia": "cuda",
    "amd": "rocm",
    "intel": "xpu",
    "apple": "mps",
    "google": "tpu",
}
VENDOR_BY_BACKEND = {backend: vendor for vendor, backend in BACKEND_BY_VENDOR.items()}
ALL_BACKENDS = ("cpu", *VENDOR_BY_BACKEND)
ASSUMED_ORIGIN = "assumed"  # The origin of a default value.
ROSETTA_NOTE = (
    "this is an Intel Python under Rosetta: an arm64 one gets newer releases, and the GPU"
)
# The keys of a machine file, apart from "schema", and of each entry of its "gpus".
MACHINE_FILE_KEYS = (
    "os", "arch", "python", "libc", "os_version", "cpu", "python_full", "kernel", "gpus",
    "nvidia_driver", "cuda_driver", "driver_error", "cuda_toolkit", "rocm", "jetpack", "wsl",
    "libstdcxx", "origins", "notes",
)  # fmt: skip
GPU_KEYS = ("vendor", "name", "arch", "integrated", "error")


@value_class
class Platform:
    """An operating system and a CPU family, by their canonical names."""

    os: str
    arch: str


@value_class(public=True)
class Gpu:
    """A GPU or another accelerator.

    `error` is the reason why it is unusable. NVIDIA GPUs use the machine's `driver_error` instead.
    `ordinal` is its HIP device index, which is valid only on this host and so is never stored.
    """

    vendor: str
    name: str
    arch: str | None = None
    integrated: bool = False
    error: str | None = None
    ordinal: int | None = field(default=None, compare=False, repr=False)

    @property
    def backend(self) -> str:
        return BACKEND_BY_VENDOR[self.vendor]

    @property
    def capability(self) -> int:
        """The architecture as a number that increases with the generation: 86 for sm_86."""
        if self.arch is None:
            return 0
        return int(self.arch[3:], 16 if self.vendor == "amd" else 10)

    @property
    def kind(self) -> str:
        """The architecture, or without one the vendor. GPUs of one kind run the same builds."""
        return self.arch or self.vendor

    def to_json(self) -> dict[str, Any]:
        """Return this GPU as an entry of a machine file's "gpus", without empty values."""
        values = {
            "vendor": self.vendor,
            "name": self.name,
            "arch": self.arch,
            "integrated": self.integrated,
            "error": self.error,
        }
        return {key: value for key, value in values.items() if value}

    def __str__(self) -> str:
        name = " ".join(self.name.split())
        return f"{name} ({self.arch})" if self.arch not in (None, name) else name


# A GPU that is present, but that its driver cannot identify.
UNIDENTIFIED_NVIDIA_GPU = Gpu("nvidia", "NVIDIA GPU")


@value_class(public=True)
class Machine:
    """The hardware and system software that determine whether a build runs.

    `origins` has the source of each field's value, and `notes` has any notes about a field, one per
    line. A machine with `members` represents several machines that share one environment.
    """

    os: str
    arch: str
    python: str
    libc: str | None = None
    os_version: str | None = None
    cpu: str | None = None
    python_full: str | None = None
    kernel: str | None = None
    gpus: tuple[Gpu, ...] = ()
    nvidia_driver: str | None = None
    cuda_driver: str | None = None
    driver_error: str | None = None
    cuda_toolkit: str | None = None
    rocm: str | None = None
    jetpack: str | None = None
    wsl: bool = False
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)
    notes: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    name: str = field(default="", compare=False)
    members: tuple[Machine, ...] = field(default=(), hash=False)
    # The newest GLIBCXX version that the Python's libstdc++ defines. If None, it is not checked.
    libstdcxx: str | None = field(default=None, kw_only=True)

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"

    @property
    def each(self) -> tuple[Machine, ...]:
        """The members, or this machine alone if it has none."""
        return self.members or (self,)

    @property
    def python_minor(self) -> str:
        """The minor version of Python, without the `t` of a free-threaded build."""
        return self.python.rstrip("t")

    @property
    def python_version(self) -> str:
        """The full version of Python. An unknown patch number is 0, the lowest possible."""
        return self.python_full or f"{self.python_minor}.0"

    @property
    def glibc(self) -> tuple[int, ...] | None:
        """The major and minor version of glibc, or None for another C library."""
        family, _, version = (self.libc or "").partition(" ")
        return parse_version_tuple(version)[:2] if family == "glibc" else None

    @property
    def libc_family(self) -> str:
        return (self.libc or "").partition(" ")[0]

    @property
    def assumed(self) -> list[str]:
        """The names of the fields whose values are defaults."""
        return [key for key, origin in self.origins.items() if origin == ASSUMED_ORIGIN]

    @property
    def is_host(self) -> bool:
        """True if the operating system is the one that was probed, whatever flags describe."""
        return self.origins.get("os") == UNAME_ORIGIN

    @property
    def under_rosetta(self) -> bool:
        return self.platform == "macos-x86_64" and bool(self.get_backend_gpus("mps"))

    @property
    def remarks(self) -> list[str]:
        """The lines of all `notes`, and a note about Rosetta if it applies."""
        lines = [line for note in self.notes.values() for line in note.splitlines()]
        if self.under_rosetta:
            lines.append(ROSETTA_NOTE)
        return lines

    def get_backend_gpus(self, backend: str) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.backend == backend)

    def has_detected_gpu(self, backend: str) -> bool:
        """Return True if this host has a GPU of `backend` that no flag describes."""
        is_detected = self.is_host and not self.origins.get("gpus", "").startswith("--")
        return is_detected and bool(self.get_backend_gpus(backend))

    def with_python(self, version: str, full_version: str | None, origin: str) -> Machine:
        """Return this machine, and each of its members, with another Python."""
        origins = {key: text for key, text in self.origins.items() if key != "python_full"}
        origins["python"] = origin
        if full_version:
            origins["python_full"] = origin
        members = [member.with_python(version, full_version, origin) for member in self.members]
        return replace(
            self, python=version, python_full=full_version, origins=origins, members=tuple(members)
        )

    def with_libstdcxx(self, version: str | None, origin: str = "") -> Machine:
        """Return this machine, and each of its members, with the libstdc++ of another Python."""
        origins = {key: text for key, text in self.origins.items() if key != "libstdcxx"}
        if version:
            origins["libstdcxx"] = origin
        members = tuple(member.with_libstdcxx(version, origin) for member in self.members)
        return replace(self, libstdcxx=version, origins=origins, members=members)

    def has_default_python(self, host: Machine) -> bool:
        """Return True if no flag or file states the Python, so that it is only `host`'s."""
        default_origins = (ASSUMED_ORIGIN, host.origins["python"])
        return all(machine.origins.get("python") in default_origins for machine in self.each)

    def to_json(self) -> dict[str, Any]:
        """Return the machine file for this machine. Empty values are omitted, except "gpus"."""
        gpus = [gpu.to_json() for gpu in self.gpus]
        values = {
            "schema": 1,
            "os": self.os,
            "arch": self.arch,
            "python": self.python,
            "libc": self.libc,
            "os_version": self.os_version,
            "cpu": self.cpu,
            "python_full": self.python_full,
            "kernel": self.kernel,
            "gpus": gpus,
            "nvidia_driver": self.nvidia_driver,
            "cuda_driver": self.cuda_driver,
            "driver_error": self.driver_error,
            "cuda_toolkit": self.cuda_toolkit,
            "rocm": self.rocm,
            "jetpack": self.jetpack,
            "wsl": self.wsl,
            "libstdcxx": self.libstdcxx,
            "origins": self.origins,
            "notes": self.notes,
        }
        return {key: value for key, value in values.items() if value} | {"gpus": gpus}

    def __str__(self) -> str:
        parts = [
            f"{count} x {gpu}" if count > 1 else str(gpu)
            for gpu, count in Counter(self.gpus).items()
        ]
        if not self.gpus:
            parts.append("no GPU")
        if self.nvidia_driver and self.get_backend_gpus("cuda"):
            parts.append(f"driver {self.nvidia_driver}")
        if self.jetpack:
            parts.append(f"JetPack {self.jetpack}")
        parts += [f"Python {self.python}", f"{self.os} {self.arch}"]
        if self.arch == "ppc64le" and self.cpu:
            parts.append(self.cpu)
        return ", ".join(parts)
