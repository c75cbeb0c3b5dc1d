"""Parse the output of system_profiler, as text or JSON, and of sw_vers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelpick.machine.parsers.fields import (
    FieldDefault,
    FieldValue,
    GpuListing,
    GpuNote,
    GpuRow,
    Observation,
)
from accelpick.machine.parsers.records import iter_labelled_values
from accelpick.machine.pci import find_first_match

_MARKER_PATTERN = (
    r'Hardware Overview:|Chipset Model: |System Version: (?:mac|OS X)|"SP\w+DataType" ?:'
    r'|Model Identifier: \w*Mac|Chip: Apple |ProductName: ?(?:macOS|Mac OS X)|"sppci_model"'
)
_APPLE_CHIP_PATTERN = r"^Apple [AM]\d+(?: Pro| Max| Ultra)?"
# A process that was built with an old SDK sees 10.16 on every later macOS.
_VERSION_PATTERN = r"^(?:macOS |OS X )?(?!10\.16)(\d\d\.\d+(?:\.\d+)?)"


def parse_system_profile(text: str) -> Iterator[Observation]:
    """Parse the hardware, display and software sections of a Mac's profile."""
    if not re.search(_MARKER_PATTERN, text):
        return
    yield FieldValue("os", "macos")
    for value in _find_values("System Version|os_version|ProductVersion", text):
        if version := find_first_match(_VERSION_PATTERN, value):
            yield FieldValue("os_version", version)

    processors = _find_values("Chip|chip_type|Processor Name|cpu_type", text)
    gpu_names = _find_values("Chipset Model|sppci_model", text)
    apple_chips = [find_first_match(_APPLE_CHIP_PATTERN, name) for name in processors + gpu_names]
    # The CPU family is only a default, because a Python under Rosetta reports another one.
    if chip := next(filter(None, apple_chips), None):
        yield FieldDefault("arch", "aarch64")
        yield GpuListing([GpuRow(chip, vendor="apple")])
    elif any(re.search("Intel|Radeon|NVIDIA", name) for name in processors + gpu_names):
        yield FieldDefault("arch", "x86_64")
        if gpu_names:
            yield GpuNote(f"GPU builds for macOS need Apple silicon, not {' or '.join(gpu_names)}")


def _find_values(label_pattern: str, text: str) -> list[str]:
    return list(dict.fromkeys(value for _, value in iter_labelled_values(label_pattern, text)))
