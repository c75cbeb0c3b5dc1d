"""What the binaries of one wheel require of a machine and of other packages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from accelpick.models.binary_info import BinaryInfo
from accelpick.value_classes import value_class

NUMPY_1_REQUIREMENT = "numpy<2"
# Sets of symbols, each encoded by `encode_symbols`. A framework must export one of them in full.
type SymbolAlternatives = tuple[str, ...]


@value_class
class WheelScan:
    """The requirements in the binaries of a wheel, or of an installed package."""

    gpu_code: tuple[BinaryInfo, ...] = ()  # At most one for each GPU vendor.
    # The libraries that it links and does not contain, except the C and C++ runtimes.
    linked_libraries: tuple[str, ...] = ()
    # The GPU vendors' libraries that it names in a string, in order to load them at run time.
    dlopened_libraries: tuple[str, ...] = ()
    framework: str | None = None  # The project whose libraries it links, such as "torch".
    framework_symbols: tuple[SymbolAlternatives, ...] = ()
    glibc: str | None = None
    libstdcxx: str | None = None
    cpu: str | None = None  # The x86-64 level that its ELF notes require.
    requires_numpy_1: bool = False
    emits_ptx: bool = False  # It compiles to PTX at run time, and not to machine code.

    @property
    def is_accelerator_package(self) -> bool:
        """Return True if the package has GPU code, or links a framework."""
        return bool(self.gpu_code or self.framework)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> WheelScan:
        """Create an instance from the result of `to_json`."""
        return cls(
            gpu_code=tuple(map(BinaryInfo.from_json, values.get("code", ()))),
            linked_libraries=tuple(values.get("links", "").split()),
            dlopened_libraries=tuple(values.get("dlopens", "").split()),
            framework=values.get("framework"),
            framework_symbols=tuple(map(tuple, values.get("symbols", ()))),
            glibc=values.get("glibc"),
            libstdcxx=values.get("libstdcxx"),
            cpu=values.get("cpu"),
            requires_numpy_1=values.get("numpy_1", False),
            emits_ptx=values.get("emits_ptx", False),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the non-empty fields, as the cache and the wheel index store them."""
        values = {
            "code": [binary_info.to_json() for binary_info in self.gpu_code],
            "links": " ".join(self.linked_libraries),
            "dlopens": " ".join(self.dlopened_libraries),
            "framework": self.framework,
            "glibc": self.glibc,
            "libstdcxx": self.libstdcxx,
            "cpu": self.cpu,
            "numpy_1": self.requires_numpy_1,
            "emits_ptx": self.emits_ptx,
            "symbols": list(map(list, self.framework_symbols)),
        }
        return {key: value for key, value in values.items() if value}
