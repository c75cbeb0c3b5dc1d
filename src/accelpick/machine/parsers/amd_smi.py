"""Parse the output of amd-smi and rocm-smi: their tables, reports, JSON and CSV."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from accelpick.machine.parsers.fields import (
    FieldValue,
    GpuIndicator,
    GpuListing,
    GpuRow,
    Observation,
    iter_field_matches,
)
from accelpick.machine.parsers.records import Record, iter_csv_records, iter_labelled_values
from accelpick.machine.pci import find_first_match

# In order of precedence. Old releases print a hexadecimal ID in place of an unknown name.
_NAME_KEYS = ("market_name", "device_name", "card_series", "product_name", "card_model")
_AMD_SMI_LABELS = "gpu|market_name|product_name|device_id|target_graphics_version"
_ROCM_SMI_LABELS = "Device Name|Card Series|Card Model|Device ID|GPU ID|Subsystem ID|GFX Version"
_AMD_SMI_MARKER_PATTERN = r'(?i)AMD-SMI \d|AMDSMI Tool|\b(?:market_name|kfd_id)\b|\bbdf"? ?:'
_ROCM_SMI_MARKER_PATTERN = r'ROCm System Man|ROCm SMI Log|GPU\[\d+\] ?: |"card\d+" ?: ?\{|card\d+,'
_HEX_ID_PATTERN = r"^(?:0x)?([0-9a-f]{4})$"
# The groups are the PCI address and the name, in the default table of amd-smi.
_AMD_SMI_ROW_PATTERN = (
    r"\b([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d) ([^|\n]{1,40}?) (?:\| )?(?:\d+ %|N/A) "
)
# The groups are the index and the device ID, in each layout of the tables of rocm-smi.
_ROCM_SMI_ROW_PATTERNS = (
    r"(?<!\S)(\d+) \d+ (0x[0-9a-f]{4}|N/A),? (?:\d+|N/A) ",
    r"(?<!\S)(\d+) ([0-9a-f]{4}) (?:[0-9a-f]{1,2} )?(?:N/A|ENABLED|DISABLED)",
)
# A further partition of the GPU in an earlier row, for which some releases print no device ID.
_PARTITION_ROW_PATTERN = r"(?<!\S)\d+ \d+ N/A, \d+ N/A N/A N/A, N/A, [1-9]"
# ROCm 6.0 prints the subsystem ID beside the index, and the name on the next line.
_ROCM_SMI_TWO_LINE_PATTERN = r"(?<!\S)(\d+) \[0x\w+ : 0x\w+\].*\n(.{0,40})"


def parse_amd_smi(text: str) -> Iterator[Observation]:
    """Parse the default table of amd-smi, or the output of `static`, `list` or `version`."""
    if not re.search(_AMD_SMI_MARKER_PATTERN, text):
        return
    if "GPU-Name" in text:
        name_by_address = dict(re.findall(_AMD_SMI_ROW_PATTERN, text))
        yield _make_listing({"market_name": name} for name in name_by_address.values())
    yield _make_listing(_parse_amd_smi_records(text))
    yield _make_listing(iter_csv_records(text, "market_name"))
    yield GpuIndicator("amd-smi's output", ("amd",))
    yield from iter_field_matches("rocm", r'(?i)ROCm[ _]version"? ?: "?(\d+\.\d+(?:\.\d+)?)', text)
    if "amdgpu" in text:
        yield FieldValue("os", "linux")


def _parse_amd_smi_records(text: str) -> list[Record]:
    """Return the fields of each GPU. Output that was filtered with grep may lack the indices."""
    record_by_index: dict[str, Record] = {}
    record: Record = {}
    for key, value in iter_labelled_values(_AMD_SMI_LABELS, text):
        if key == "gpu":
            if value.isdecimal():
                record = record_by_index.setdefault(value, {})
            continue
        if not record_by_index or record.get(key, value) != value:
            record = record_by_index.setdefault(f"unindexed {len(record_by_index)}", {})
        record[key] = value
    return list(record_by_index.values())


def parse_rocm_smi(text: str) -> Iterator[Observation]:
    """Parse a table of rocm-smi, or a report such as that of `--showproductname` or `-a`."""
    if not re.search(_ROCM_SMI_MARKER_PATTERN, text) and "(DID, GUID)" not in text:
        return
    table_text = re.sub(_PARTITION_ROW_PATTERN, "", text)
    for pattern in _ROCM_SMI_ROW_PATTERNS:
        rows = {match[1]: match for match in re.finditer(pattern + r"(gfx\w+)?", table_text)}
        yield _make_listing(
            {"device_id": row[2], "gfx_version": row[3] or ""} for row in rows.values()
        )
    name_by_index = dict(re.findall(_ROCM_SMI_TWO_LINE_PATTERN, text))
    yield _make_listing({"device_name": name} for name in name_by_index.values())
    yield _make_listing(_parse_rocm_smi_records(text))
    yield _make_listing(iter_csv_records(text, "card_series|device_name", "device"))
    yield GpuIndicator("rocm-smi's output", ("amd",))
    yield FieldValue("os", "linux")


def _parse_rocm_smi_records(text: str) -> list[Record]:
    """Return the fields of each GPU, from "GPU[N] : label: value" lines or from JSON."""
    record_by_index: dict[str, Record] = {}
    pattern = r'GPU\[(\d+)\] ?: (.*)|"card(\d+)" ?: ?\{([^{}]*)'
    for line_index, line, json_index, json_text in re.findall(pattern, text):
        record = record_by_index.setdefault(line_index or json_index, {})
        record.update(iter_labelled_values(_ROCM_SMI_LABELS, line or json_text))
    return list(record_by_index.values())


def _make_listing(records: Iterable[Mapping[str, str]]) -> GpuListing:
    return GpuListing([_make_gpu_row(record) for record in records])


def _make_gpu_row(record: Mapping[str, str]) -> GpuRow:
    names = [record.get(key, "") for key in _NAME_KEYS]
    name = next((name for name in names if not re.fullmatch(r"|N/A|0x\w+", name)), "")
    id_keys = ["device_id", "gpu_id", "market_name", "device_name", "card_series"]
    if "subsystem_id" in record:  # In releases without this field, the model is the subsystem ID.
        id_keys.append("card_model")
    device_ids = (find_first_match(_HEX_ID_PATTERN, record.get(key, "")) for key in id_keys)
    device_id = next(filter(None, device_ids), None)
    target = record.get("target_graphics_version") or record.get("gfx_version", "")
    pci_id = f"1002:{device_id}" if device_id else None
    return GpuRow(name, _parse_gfx_target(target), pci_id, "amd")


def _parse_gfx_target(text: str) -> str | None:
    """Return the architecture in `text`, or None.

    ROCm 6.1 and 6.2 print the stepping as two decimal digits: gfx9010 is gfx90a.
    """
    if match := re.fullmatch(r"(gfx(?:[89]|1\d)\d)(0\d|1[0-5])", text):
        return f"{match[1]}{int(match[2]):x}"
    return find_first_match(r"^gfx(?:[6-9]|1\d)\d[0-9a-f]$", text)
