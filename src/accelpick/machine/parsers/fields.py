"""The values that the parser of one tool's output yields, and patterns that the parsers share.

A parser receives text without empty lines, indentation or repeated spaces. Few of its patterns are
anchored to the start of a line, because a log may have prefixed each line with anything.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

DRIVER_VERSION_PATTERN = r"\d{3,4}\.\d{1,4}(?:\.\d{1,4})?\b"
CPU_FAMILY_PATTERN = r"x86_64|aarch64|arm64|ppc64le|ppc64|s390x|riscv64|armv7l|loongarch64|i[36]86"


@dataclass(frozen=True)
class FieldValue:
    """The value that the output states for the machine's field `key`."""

    key: str
    value: str | bool


@dataclass(frozen=True)
class FieldDefault:
    """A likely value for the machine's field `key`, which applies only if no output states one."""

    key: str
    value: str


@dataclass(frozen=True)
class GpuRow:
    """A GPU as a tool lists it. `pci_id` is its "vendor:device", in hexadecimal.

    `vendor` is set by the tools that list only one vendor's GPUs.
    """

    name: str
    arch: str | None = None
    pci_id: str | None = None
    vendor: str = ""


@dataclass(frozen=True)
class GpuListing:
    """All the GPUs that one run of a tool lists. A listing without `rows` is ignored."""

    rows: Sequence[GpuRow]


@dataclass(frozen=True)
class GpuIndicator:
    """Evidence of a GPU that does not identify it. It is of one of `vendors`, if any are given."""

    description: str
    vendors: tuple[str, ...] = ()


@dataclass(frozen=True)
class GpuMention:
    """A reference to a GPU, which may be another machine's. Any listing takes precedence."""

    description: str


@dataclass(frozen=True)
class GpuNote:
    """A note for the user about the GPUs."""

    text: str


type Observation = FieldValue | FieldDefault | GpuListing | GpuIndicator | GpuMention | GpuNote


def iter_field_matches(key: str, pattern: str, text: str) -> Iterator[FieldValue]:
    """Yield each distinct match of `pattern` in `text` as a value of the field `key`."""
    for value in dict.fromkeys(re.findall(pattern, text)):
        yield FieldValue(key, value)
