"""Collect and validate the fields of a machine from a file, flags and defaults."""

from __future__ import annotations

import re
from typing import Any

from accelpick.errors import InputError
from accelpick.machine.model import ASSUMED_ORIGIN, Gpu, Machine
from accelpick.value_classes import value_class


@value_class
class _FieldFormat:
    """The regular expression that a string field must match, and an example for error messages."""

    pattern: str
    example: str


_DOTTED_VERSION_PATTERN = r"\d{1,4}(\.\d{1,4}){0,3}"
_FIELD_FORMATS = {
    "python": _FieldFormat(r"3\.([5-9]|[1-9]\d)(\.\d{1,3})?t?", "3.12"),
    "python_full": _FieldFormat(r"3\.\d{1,2}\.\d{1,3}", "3.12.4"),
    "libc": _FieldFormat(r"(glibc 2|musl 1)\.\d{1,2}(\.\d+)?", "glibc 2.35"),
    "libstdcxx": _FieldFormat(r"3\.4(\.\d{1,3})?", "3.4.30"),
    "os_version": _FieldFormat(_DOTTED_VERSION_PATTERN, "14.5"),
    "nvidia_driver": _FieldFormat(r"\d{3,4}(\.\d{1,4}){0,2}", "580.95.05"),
    "cuda_driver": _FieldFormat(r"\d{1,2}\.\d{1,2}", "13.0"),
    "cuda_toolkit": _FieldFormat(_DOTTED_VERSION_PATTERN, "12.4"),
    "rocm": _FieldFormat(_DOTTED_VERSION_PATTERN, "7.2"),
    "jetpack": _FieldFormat(_DOTTED_VERSION_PATTERN, "6.2"),
    "os": _FieldFormat(".+", "linux"),
    "arch": _FieldFormat(".+", "x86_64"),
    "cpu": _FieldFormat(".+", "x86_64_v3"),
    "kernel": _FieldFormat(".*", "6.8.0"),
    "driver_error": _FieldFormat(".+", "no NVIDIA driver is loaded"),
}


def validate_field(key: str, value: object, label: str) -> str:
    """Return `value`, stripped, if it is valid for the string field `key`.

    Otherwise raise an InputError that refers to the value as `label`.
    """
    field_format = _FIELD_FORMATS[key]
    if not isinstance(value, str):
        # A number is not converted, because 3.10 would become "3.1".
        hint = f'write it in quotes, like "{field_format.example}"'
        raise InputError(f"{label} must be a string", hint)
    if not re.fullmatch(field_format.pattern, value.strip()):
        raise InputError(f"{label} cannot be {value!r}", f"write it like {field_format.example}")
    return value.strip()


class MachineBuilder:
    """The fields of a `Machine` that are set so far, each with its origin and optional note.

    `field_errors` has an error for each field that pasted output leaves undetermined. Setting or
    dropping the field discards the error.
    """

    def __init__(self, machine: Machine | None = None) -> None:
        """Start with the fields of `machine`, or with none."""
        self.origins = dict(machine.origins) if machine else {}
        self.values: dict[str, Any] = {key: getattr(machine, key) for key in self.origins}
        self.notes = dict(machine.notes) if machine else {}
        self.field_errors: dict[str, InputError] = {}

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        gpus: tuple[Gpu, ...] = self.values.get("gpus", ())
        return gpus

    def is_explicit(self, key: str) -> bool:
        """Return True if the field `key` is set, and is not assumed."""
        return self.origins.get(key, ASSUMED_ORIGIN) != ASSUMED_ORIGIN

    def set_field(self, key: str, value: Any, origin: str) -> None:
        """Set the field `key`, and discard its note and its error."""
        self.notes.pop(key, None)
        self.field_errors.pop(key, None)
        self.values[key] = value
        self.origins[key] = origin

    def set_default(self, key: str, value: Any) -> None:
        """Assume `value` for the field `key`, unless `value` is empty or the field has one."""
        if value and not self.values.get(key):
            self.values[key] = value
            self.origins[key] = ASSUMED_ORIGIN

    def set_python(self, version: str, origin: str) -> None:
        """Set "python" from a `version` such as "3.13t", and keep "python_full" consistent."""
        parts = version.rstrip("t").split(".")
        minor_version = ".".join(parts[:2])
        if len(parts) == 3:
            self.set_field("python_full", ".".join(parts), origin)
        elif not self.values.get("python_full", "").startswith(minor_version + "."):
            self.drop_fields("python_full")
        abi_suffix = "t" if version.endswith("t") else ""
        self.set_field("python", minor_version + abi_suffix, origin)

    def drop_fields(self, *keys: str) -> None:
        """Remove the value, origin, note and error of each field in `keys`."""
        for mapping in (self.values, self.origins, self.notes, self.field_errors):
            for key in keys:
                mapping.pop(key, None)

    def to_machine(self, name: str) -> Machine:
        return Machine(**self.values, origins=self.origins, notes=self.notes, name=name)
