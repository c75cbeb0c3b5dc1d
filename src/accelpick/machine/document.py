"""Parse a machine file, which is the JSON that `accelpick detect --json` prints."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from accelpick.errors import InputError
from accelpick.machine import names
from accelpick.machine.builder import MachineBuilder, validate_field
from accelpick.machine.drivers import normalize_jetpack_version
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.model import (
    ASSUMED_ORIGIN,
    BACKEND_BY_VENDOR,
    GPU_KEYS,
    MACHINE_FILE_KEYS,
    UNIDENTIFIED_NVIDIA_GPU,
    Gpu,
)
from accelpick.wheel_index.model import WheelIndex


def parse_machine_document(
    document: object, origin: str, wheel_index: WheelIndex
) -> MachineBuilder:
    """Return the fields of the decoded JSON `document`, or raise InputError.

    Each field gets `origin`, unless the document records that it was assumed.
    """
    fields = _validate_object(document, "the top level", {"schema", *MACHINE_FILE_KEYS})
    if fields.pop("schema", 1) != 1:
        raise InputError("the schema is not 1", "a newer accelpick may read it")
    for key in ("os", "arch"):
        if key not in fields:
            raise InputError(f'"{key}" is missing')
    recorded_origins = fields.pop("origins", None)
    if not isinstance(recorded_origins, dict):
        recorded_origins = {}
    notes = _validate_object(fields.pop("notes", {}), '"notes"', MACHINE_FILE_KEYS)

    catalog = GpuCatalog(wheel_index)
    builder = MachineBuilder()
    for key, value in fields.items():
        field_origin = ASSUMED_ORIGIN if recorded_origins.get(key) == ASSUMED_ORIGIN else origin
        builder.set_field(key, _parse_field(key, value, catalog), field_origin)
    _normalize_fields(builder, origin, wheel_index)
    builder.notes = {key: str(note) for key, note in notes.items()}
    _drop_unsupported_gpus(builder, catalog)
    return builder


def _parse_field(key: str, value: object, catalog: GpuCatalog) -> object:
    if key == "gpus":
        if not isinstance(value, list):
            raise InputError('"gpus" must be a list')
        return tuple(
            _parse_gpu(entry, f"gpus[{index}]", catalog) for index, entry in enumerate(value)
        )
    if key == "wsl":
        return _validate_boolean(value, '"wsl"')
    return validate_field(key, value, f'"{key}"')


def _normalize_fields(builder: MachineBuilder, origin: str, wheel_index: WheelIndex) -> None:
    """Replace alternative spellings with canonical ones, and reconcile the two Python fields."""
    values = builder.values
    values["os"] = names.normalize_os_name(values["os"], wheel_index=wheel_index)
    values["arch"] = names.normalize_arch_name(values["arch"], wheel_index=wheel_index)
    if "jetpack" in values:
        values["jetpack"] = normalize_jetpack_version(values["jetpack"], wheel_index=wheel_index)
    if "cpu" in values:
        values["cpu"] = names.normalize_cpu_name(values["cpu"], values["arch"], wheel_index)
    if python := values.get("python") or values.get("python_full"):
        builder.set_python(python, builder.origins.get("python", origin))


def _drop_unsupported_gpus(builder: MachineBuilder, catalog: GpuCatalog) -> None:
    """Replace the Intel GPUs that no framework supports with a note."""
    unsupported_gpus = [
        gpu for gpu in builder.gpus if gpu.vendor == "intel" and catalog.is_unsupported(gpu.name)
    ]
    if unsupported_gpus:
        builder.values["gpus"] = tuple(gpu for gpu in builder.gpus if gpu not in unsupported_gpus)
        builder.notes["gpus"] = f"no framework can use {unsupported_gpus[0]}"


def _validate_object(value: object, label: str, allowed_keys: Collection[str]) -> dict[str, Any]:
    """Return a copy of the JSON object `value` without its nulls.

    An unknown key is an error, because ignoring a misspelled one could drop a GPU.
    """
    if not isinstance(value, dict):
        raise InputError(f"{label} must be an object")
    if unknown_keys := sorted(value.keys() - allowed_keys):
        hint = f"the keys are {', '.join(sorted(allowed_keys))}"
        raise InputError(f'{label} has an unknown key, "{unknown_keys[0]}"', hint)
    return {key: item for key, item in value.items() if item is not None}


def _validate_boolean(value: object, label: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{label} must be true or false")
    return value


def _parse_gpu(value: object, label: str, catalog: GpuCatalog) -> Gpu:
    """Return the GPU for `value`, an entry of "gpus" that error messages refer to as `label`."""
    entry = _validate_object(value, label, GPU_KEYS)
    integrated = _validate_boolean(entry.pop("integrated", False), f"{label}.integrated")
    has_identity = any(key in entry for key in ("vendor", "name", "arch"))
    if not has_identity or not all(isinstance(item, str) for item in entry.values()):
        raise InputError(f"{label} needs a vendor, a name or an arch, each as a string")
    vendor = entry.get("vendor", "").strip().lower()
    name = entry.get("name", "").strip()
    if vendor and vendor not in BACKEND_BY_VENDOR:
        hint = f"use {', '.join(BACKEND_BY_VENDOR)}"
        raise InputError(f"{label} has the vendor {vendor!r}", hint)
    if vendor == "amd" and entry.get("error") and "arch" not in entry:
        with suppress(InputError):
            return replace(catalog.resolve_name(name, vendor), error=entry["error"])
        return Gpu(vendor, name or "AMD GPU", integrated=integrated, error=entry["error"])
    gpu = _identify_gpu(vendor, name, entry.get("arch"), label, catalog)
    if vendor and vendor != gpu.vendor:
        raise InputError(f"{label} is of vendor {vendor}, but {gpu.arch or name} is not")
    return replace(gpu, integrated=integrated or gpu.integrated, error=entry.get("error") or None)


def _identify_gpu(
    vendor: str, name: str, arch_text: str | None, label: str, catalog: GpuCatalog
) -> Gpu:
    """Return the GPU that `arch_text`, or else `name`, identifies."""
    if vendor not in ("", "nvidia", "amd"):  # The GPUs of other vendors have no architecture.
        return Gpu(vendor, name or f"{vendor} GPU")
    if arch_text is not None:
        arch = names.parse_gpu_arch(arch_text)
        if arch is None:
            raise InputError(f"{label} has the arch {arch_text!r}", "write it like sm_86")
        return names.make_gpu_from_arch(name or arch, arch, wheel_index=catalog.wheel_index)
    if name == UNIDENTIFIED_NVIDIA_GPU.name:
        return UNIDENTIFIED_NVIDIA_GPU
    return catalog.resolve_name(name, vendor)
