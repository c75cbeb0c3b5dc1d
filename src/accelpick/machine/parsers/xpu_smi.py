"""Parse the output of Intel's xpu-smi: `discovery` in each format, and the default table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from accelpick.machine.parsers.fields import GpuIndicator, GpuListing, GpuRow, Observation
from accelpick.machine.parsers.records import Record, iter_csv_records, iter_labelled_values
from accelpick.machine.pci import find_first_match

_LABELS = "Device[ _]Name|PCI[ _]Device[ _]ID|UUID"
_MARKER_PATTERN = (
    r"XPU-SMI|Device ID \|? ?Device Information|pci_bdf_address|PCI BDF Address|xpu-smi discovery"
    r'|Device Name: Intel\(R\) (?:Arc|Data Center GPU)|"device_name" ?: ?"Intel'
    r"|Device Name,|,Device Name"
)
# The groups are the index and the name, in the default table.
_TABLE_ROW_PATTERN = r"(?<![^\s|])(\d+) (Intel[^|\n]{1,60}?) (?:On|Off|N/A) \|? ?[0-9a-f]{4}:"


def parse_xpu_smi(text: str) -> Iterator[Observation]:
    """Parse the output of xpu-smi or xpumcli."""
    is_intel_output = re.search(r"Intel\(R\) |XPU-SMI|xpu-smi", text)
    if not is_intel_output or not re.search(_MARKER_PATTERN, text):
        return
    table_records = [
        {"device_name": name} for name in dict(re.findall(_TABLE_ROW_PATTERN, text)).values()
    ]
    csv_records = list(iter_csv_records(text, "device_name"))
    for records in (_parse_discovery_records(text), csv_records, table_records):
        yield GpuListing(
            [_make_gpu_row(record) for record in records if "Intel" in record["device_name"]]
        )
    yield GpuIndicator("xpu-smi's output", ("intel",))


def _parse_discovery_records(text: str) -> list[Record]:
    """Return the fields of each device. Its name precedes its IDs, in the table and in JSON."""
    records: list[Record] = []
    for key, value in iter_labelled_values(_LABELS, text):
        if key == "device_name":
            records.append({})
        if records:
            records[-1].setdefault(key, value)
    return records


def _make_gpu_row(record: Mapping[str, str]) -> GpuRow:
    name = record["device_name"]
    uuid = record.get("uuid") or record.get("soc_uuid", "")
    device_id = (
        find_first_match(r"^0x([0-9a-f]{3,4})$", record.get("pci_device_id", "").lower())
        or find_first_match(r"\[0x([0-9a-f]{3,4})\]", name.lower())
        or find_first_match(r"-[0-9a-f]{4}([0-9a-f]{4})8086$", uuid)
    )
    return GpuRow(name, pci_id=f"8086:{device_id:0>4}" if device_id else None, vendor="intel")
