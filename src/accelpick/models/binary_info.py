"""The result of scanning the binaries of a wheel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from accelpick.value_classes import value_class


@value_class
class BinaryInfo:
    """The GPU code and version requirements of binaries. Lists are space-separated: "80 90a"."""

    label: str = ""  # The library in the wheel, or the other project, that was scanned.
    sass: str = ""
    ptx: str = ""
    gfx: str = ""
    ptx_isa: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    glibc: str | None = None
    libraries: str = ""  # The GPU vendors' libraries that the binaries link.

    @property
    def backend(self) -> str:
        """The backend that the binaries were compiled for: "cuda", "rocm" or "cpu"."""
        if self.sass or self.ptx or (self.cuda and not self.gfx):
            return "cuda"
        return "rocm" if self.gfx or self.rocm else "cpu"

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> BinaryInfo:
        """Create an instance from the result of `to_json`."""
        return cls(
            label=values.get("label", ""),
            sass=values.get("sass", ""),
            ptx=values.get("ptx", ""),
            gfx=values.get("gfx", ""),
            ptx_isa=values.get("ptx_isa"),
            cuda=values.get("cuda"),
            rocm=values.get("rocm"),
            glibc=values.get("glibc"),
            libraries=values.get("libraries", ""),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the non-empty fields, as the cache and the wheel index store them."""
        values = {
            "label": self.label,
            "sass": self.sass,
            "ptx": self.ptx,
            "gfx": self.gfx,
            "ptx_isa": self.ptx_isa,
            "cuda": self.cuda,
            "rocm": self.rocm,
            "glibc": self.glibc,
            "libraries": self.libraries,
        }
        return {key: value for key, value in values.items() if value}


def parse_compute_capability(target: str) -> int:
    """Return the compute capability of a CUDA `target`: 90 for "90a"."""
    return int(target.rstrip("af"))


def sort_cuda_targets(targets: Iterable[str]) -> list[str]:
    """Return `targets` in ascending order of compute capability."""
    return sorted(targets, key=lambda target: (parse_compute_capability(target), target))
