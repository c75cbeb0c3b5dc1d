"""Convert pasted tool output to the fields of a machine.

A field that the output leaves undetermined gets an error, which a flag for that field discards.
"""

from __future__ import annotations

from collections.abc import Sequence

from accelpick.errors import InputError
from accelpick.machine import names
from accelpick.machine.builder import MachineBuilder, validate_field
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.model import ASSUMED_ORIGIN, Gpu
from accelpick.machine.notes import FLAG_BY_FIELD
from accelpick.machine.parsers.fields import FieldDefault
from accelpick.machine.parsers.gpu_listings import GpuListingMerger
from accelpick.machine.parsers.scanner import ParsedFields, Sourced, scan_tool_output
from accelpick.wheel_index.model import WheelIndex

_SUPPORTED_TOOLS_HINT = (
    "paste the output of nvidia-smi, `python -m torch.utils.collect_env`, "
    "jax.print_environment_info(), amd-smi, rocm-smi, rocminfo, xpu-smi, system_profiler, lscpu, "
    "`sinfo -o '%P %N %G %f'`, `scontrol show nodes` or `kubectl get nodes --show-labels`; "
    "or give a file from `accelpick detect --json`"
)
_GPU_FLAG_HINT = "name the GPU with --gpu, or say --gpu none"


def parse_tool_output(text: str, source_name: str, wheel_index: WheelIndex) -> MachineBuilder:
    """Return the fields that `text` determines. Error messages refer to it as `source_name`."""
    parsed = scan_tool_output(text, wheel_index=wheel_index)
    if not parsed.describes_machine and not parsed.gpu_mentions:
        problem = "is not tool output that accelpick knows" if text.strip() else "is empty"
        raise InputError(f"{source_name} {problem}", _SUPPORTED_TOOLS_HINT)
    return convert_parsed_fields(parsed, source_name, GpuCatalog(wheel_index))


def convert_parsed_fields(
    parsed: ParsedFields, source_name: str, catalog: GpuCatalog
) -> MachineBuilder:
    """Return the fields that `parsed` determines. Error messages refer to it as `source_name`."""
    builder = MachineBuilder()
    for key, candidates in parsed.values.items():
        try:
            _set_field(builder, key, candidates)
        except InputError as error:
            if key in FLAG_BY_FIELD:  # An invalid value that no flag can replace is ignored.
                builder.field_errors[key] = InputError(f"in {source_name}, {error}", error.hint)

    try:
        _set_gpus(builder, parsed, catalog)
    except InputError as error:
        builder.field_errors["gpus"] = InputError(f"in {source_name}, {error}", _GPU_FLAG_HINT)
    if parsed.values.keys() == {"driver_error"} and not parsed.gpu_listings:
        builder.field_errors["gpus"] = InputError(
            f"{source_name} shows only that {builder.values['driver_error']}",
            "repair the driver and paste again, or describe the machine with --gpu and --driver",
        )
    if parsed.gpu_notes:
        builder.notes["gpus"] = "\n".join(note.text for note in parsed.gpu_notes)

    _apply_defaults(builder, parsed.defaults, catalog)
    _validate_cpu(builder, source_name, catalog.wheel_index)
    return builder


def _set_field(
    builder: MachineBuilder, key: str, candidates: Sequence[Sourced[str | bool]]
) -> None:
    """Set the field `key` to the first of `candidates`. Raise InputError if it is invalid."""
    if key in FLAG_BY_FIELD:  # One machine cannot have two values for these fields.
        _require_single_value(key, [str(candidate.value) for candidate in candidates])
    value = candidates[0].value
    origin = candidates[0].origin
    if isinstance(value, bool):
        builder.set_field(key, value, origin)
    elif key == "python":
        builder.set_python(validate_field(key, value, "Python"), origin)
    else:
        builder.set_field(key, validate_field(key, value, key), origin)


def _require_single_value(key: str, values: Sequence[str]) -> None:
    """Raise InputError if the `values` of the field `key` conflict."""
    distinct_values = list(dict.fromkeys(values))
    if key == "python":  # Only the minor version counts: 3.12 and 3.12.4 are the same Python.
        version_by_minor = {value.rstrip("t").split(".")[1]: value for value in distinct_values}
        distinct_values = list(version_by_minor.values())
    if len(distinct_values) > 1:
        raise InputError(
            f"it gives {key} as both {distinct_values[0]} and {distinct_values[1]}",
            f"give each machine a file of its own, or settle it with {FLAG_BY_FIELD[key]}",
        )


def _set_gpus(builder: MachineBuilder, parsed: ParsedFields, catalog: GpuCatalog) -> None:
    """Set the "gpus" field. Raise InputError if the text shows a GPU without identifying it."""
    values = builder.values
    merger = GpuListingMerger(catalog, values.get("nvidia_driver"), values.get("cuda_driver"))
    gpus = merger.merge_listings([listing.value for listing in parsed.gpu_listings])
    _require_indicated_gpus(parsed, gpus, is_macos=values.get("os") == "macos")

    if not any(gpu.vendor == "nvidia" for gpu in gpus):
        if "jetpack" in values:
            jetson_gpu = catalog.infer_jetson_gpu(values["jetpack"])
            builder.set_field("gpus", (jetson_gpu,), builder.origins["jetpack"])
            return
        if "driver_error" in values:
            builder.set_field("gpus", gpus, builder.origins["driver_error"])
            return
        if "nvidia_driver" in values:
            raise InputError("there is an NVIDIA driver, but no line that names its GPU")

    if gpus:
        origins = dict.fromkeys(listing.origin for listing in parsed.gpu_listings)
        builder.set_field("gpus", gpus, " and ".join(origins))
    else:
        _set_no_gpu(builder)


def _require_indicated_gpus(parsed: ParsedFields, gpus: Sequence[Gpu], *, is_macos: bool) -> None:
    """Raise InputError if `parsed` has evidence of a GPU that none of `gpus` accounts for."""
    vendors = {gpu.vendor for gpu in gpus}
    if "jetpack" in parsed or "driver_error" in parsed:
        vendors.add("nvidia")
    if is_macos:  # A Mac's GPU is inferred later from its CPU family.
        vendors.add("apple")
    has_gpu = bool(vendors)
    rows = (row for listing in parsed.gpu_listings for row in listing.value.rows)
    if any(row.vendor == "intel" or "Intel" in row.name for row in rows):
        vendors.add("intel")  # `gpus` omits the ones that no framework supports.
    for indicator in parsed.gpu_indicators:
        is_named = vendors.intersection(indicator.vendors) if indicator.vendors else has_gpu
        if not is_named:
            raise InputError(f"there is {indicator.description}, but no line that names the GPU")
    if parsed.gpu_mentions and not vendors:
        evidence = parsed.gpu_mentions[0].description
        raise InputError(f"there is {evidence}, but no line that settles the GPU")


def _set_no_gpu(builder: MachineBuilder) -> None:
    """Set "gpus" to none, or raise InputError if the text says nothing but a toolkit's version."""
    if builder.values.keys() == {"cuda_toolkit"}:
        raise InputError("there is only a CUDA toolkit, which says nothing of the GPU")
    if builder.values.get("os") != "macos":
        builder.set_field("gpus", (), ASSUMED_ORIGIN)
        builder.notes["gpus"] = "the paste names no usable GPU, so none is assumed; see --gpu"


def _apply_defaults(
    builder: MachineBuilder, defaults: Sequence[FieldDefault], catalog: GpuCatalog
) -> None:
    """Fill unset fields from `defaults`, then the GPUs' platform, then the wheel index."""
    for default in defaults:
        builder.set_default(default.key, default.value)
        # A CPU family that follows from the CPU's flags or model is more than an assumption.
        if default.key == "arch" and not builder.is_explicit("arch"):
            if "arch" not in builder.field_errors:
                builder.origins["arch"] = "the CPU's listing"
    if platform := catalog.infer_platform(builder.gpus):
        builder.set_default("os", platform.os)
        builder.set_default("arch", platform.arch)
    assumed_values = catalog.wheel_index.hardware["assumed"]
    if builder.values.get("os") == "macos":
        builder.set_default("arch", assumed_values["macos_arch"])
    for key, value in assumed_values["platform"].items():
        builder.set_default(key, value)


def _validate_cpu(builder: MachineBuilder, source_name: str, wheel_index: WheelIndex) -> None:
    """Replace the "cpu" field with an error if it is unknown, or is not of the CPU family."""
    cpu = builder.values.get("cpu")
    if not cpu:
        return
    try:
        names.normalize_cpu_name(cpu, builder.values["arch"], wheel_index)
    except InputError as error:
        builder.drop_fields("cpu")
        if builder.values["arch"] != "i686":  # A 32-bit Python on an x86_64 CPU is not a conflict.
            hint = "name the CPU with --cpu"
            builder.field_errors["cpu"] = InputError(f"in {source_name}, {error}", hint)
