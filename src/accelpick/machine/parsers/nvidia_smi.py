"""Parse the output of nvidia-smi: its default table, and its -q, -L and --query-gpu formats."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from accelpick.machine.parsers.fields import (
    DRIVER_VERSION_PATTERN,
    FieldValue,
    GpuIndicator,
    GpuListing,
    GpuNote,
    GpuRow,
    Observation,
    iter_field_matches,
)
from accelpick.machine.pci import find_first_match

_MAX_CSV_LINE_LENGTH = 1000
_DRIVER_LABEL_PATTERN = r"(?:Driver|KMD) Version ?: ?"
_COMPUTE_CAPABILITY_PATTERN = r"^\d\d?\.\d$"
_BRAND_PATTERN = r"(?:NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN|Orin) (?!Corp|\(R\))"
# The groups are the GPU's index and its name. The persistence mode and the bus ID follow.
_TABLE_ROW_PATTERN = (
    r"(?<![^\s|])(\d\d?) (?!Intel)([A-Z][^|\n]{1,60}?) ?(?:On|Off|N/A|TCC|WDDM|MCDM|ERR!) ?\|? ?"
    r"(?:[0-9A-F]{4,8}:[0-9A-F]{2}:|N/A\b)"
)
_LIST_ENTRY_PATTERN = (
    r"(?m)GPU (?P<indices>\d\d?(?:,\d\d?)*): (?P<name>[A-Za-z][^\n]{1,80}?)"
    r"(?= \(UUID| GPU \d| Nvidia driver| ?$)"
)
_WINDOWS_DRIVER_MODEL_PATTERN = r"Driver-Model|TCC/WDDM|WDDM \||TCC \||Current : (TCC|WDDM|MCDM)"
_LOST_GPU_MESSAGE = "Unable to determine the device handle"
# The first pattern that matches takes precedence.
_DRIVER_ERROR_BY_PATTERN = {
    "Driver/library version mismatch": (
        "the driver's library and its kernel module are of different versions"
    ),
    "communicate with the NVIDIA driver|NVML: Driver Not Loaded": (
        "the NVIDIA driver is installed, but its kernel module is not loaded"
    ),
    "Failed to initialize NVML": "nvidia-smi cannot start",
    "No devices were found": "the driver finds no GPU",
}


def parse_smi_report(text: str) -> Iterator[Observation]:
    """Parse nvidia-smi's default table, the output of `nvidia-smi -q`, or their error messages."""
    driver_pattern = rf"{_DRIVER_LABEL_PATTERN}({DRIVER_VERSION_PATTERN})"
    yield from iter_field_matches("nvidia_driver", driver_pattern, text)
    if "NVIDIA-SMI" in text or "NVSMI LOG" in text:
        yield GpuIndicator("nvidia-smi's output", ("nvidia",))
        cuda_pattern = r"CUDA (?:UMD )?Version ?: ?(\d\d?\.\d\d?)\b"
        yield from iter_field_matches("cuda_driver", cuda_pattern, text)
    yield from _infer_operating_system(text)

    table_rows = [(index, GpuRow(name)) for index, name in re.findall(_TABLE_ROW_PATTERN, text)]
    yield from _split_into_listings(table_rows)
    if "NVSMI LOG" in text:
        yield GpuListing([GpuRow(name) for name in re.findall(r"Product Name : (.{1,100})", text)])

    has_lost_gpu = _LOST_GPU_MESSAGE in text
    has_lost_all_gpus = has_lost_gpu and not table_rows
    if not has_lost_all_gpus and (has_lost_gpu or "ERR! ERR! ERR!" in text):
        yield GpuNote("nvidia-smi shows a GPU that is lost or needs a reset")
    if error := _find_driver_error(text, has_lost_all_gpus=has_lost_all_gpus):
        yield FieldValue("driver_error", error)


def _infer_operating_system(text: str) -> Iterator[Observation]:
    """Yield the operating system that the columns and the header of nvidia-smi imply."""
    is_windows = re.search(_WINDOWS_DRIVER_MODEL_PATTERN, text)
    if is_windows:
        yield FieldValue("os", "windows")
    if "Persistence-M" in text:
        yield FieldValue("os", "linux")
    if is_windows:
        return
    # Under WSL, a Linux nvidia-smi reports a Windows driver, whose version has two parts.
    header_pattern = (
        rf"NVIDIA-SMI ({DRIVER_VERSION_PATTERN}) {_DRIVER_LABEL_PATTERN}(\d+\.\d\d)\b(?!\.)"
    )
    for tool_version, driver_version in re.findall(header_pattern, text):
        if tool_version != driver_version:
            yield FieldValue("os", "linux")
            yield FieldValue("wsl", True)


def _find_driver_error(text: str, *, has_lost_all_gpus: bool) -> str | None:
    for pattern, error in _DRIVER_ERROR_BY_PATTERN.items():
        if re.search(pattern, text):
            return error
    if "No MIG devices found" in text and "Disabled" not in text:
        return "MIG is on, and no slice is available"
    if has_lost_all_gpus:
        return "the driver has lost a GPU"
    return None


def _split_into_listings(indexed_rows: Iterable[tuple[str, GpuRow]]) -> Iterator[GpuListing]:
    """Group `indexed_rows`, each of which is a GPU with its index, into listings.

    A repeated row is ignored, because `nvidia-smi -l` prints its listing many times. A different
    GPU at an index that is already in use starts a new listing.
    """
    row_by_index: dict[str, GpuRow] = {}
    for index, row in indexed_rows:
        if row_by_index.setdefault(index, row) != row:
            yield GpuListing(list(row_by_index.values()))
            row_by_index = {index: row}
    yield GpuListing(list(row_by_index.values()))


def parse_gpu_list(text: str) -> Iterator[Observation]:
    """Parse the output of `nvidia-smi -L`, which collect_env quotes.

    Some other reports combine equal GPUs, as in "GPU 0,1: ...", and add their compute capability.
    """
    capability_pattern = r"GPU ([\d,]{1,50}) Compute Capability: (\d\d?\.\d)"
    capability_by_indices = dict(re.findall(capability_pattern, text))
    for entries in _group_adjacent_entries(text):
        # Logs also prefix lines with "GPU 0:", so the context must show that this is a list.
        context = text[max(entries[0].start() - 100, 0) : entries[-1].end() + len(" (UUID")]
        if re.search(rf"{_BRAND_PATTERN}|\(UUID|GPU models and conf", context):
            yield from _split_into_listings(
                (index, GpuRow(entry["name"], capability_by_indices.get(entry["indices"])))
                for entry in entries
                for index in entry["indices"].split(",")
            )


def _group_adjacent_entries(text: str) -> list[list[re.Match[str]]]:
    """Return the "GPU N: name" entries of `text`, grouped into runs on consecutive lines.

    A line about a MIG device or a compute capability does not interrupt a run.
    """
    groups: list[list[re.Match[str]]] = []
    for entry in re.finditer(_LIST_ENTRY_PATTERN, text):
        if groups:
            gap = text[groups[-1][-1].end() : entry.start()]
            if gap.count("\n") <= 1 + len(re.findall("MIG |Compute Capability", gap)):
                groups[-1].append(entry)
                continue
        groups.append([entry])
    return groups


def parse_gpu_query(text: str) -> Iterator[Observation]:
    """Parse the output of `nvidia-smi --query-gpu=... --format=csv`.

    The column names come from the header or the command line. Without either, they are guessed.
    """
    query = find_first_match(r"--query-gpu[= ]['\"]?([\w.,]+)", text) or ""
    queried_columns = query.split(",")
    columns: list[str] = []
    rows: list[GpuRow] = []
    for line in text.splitlines():
        cells = line.split(", ") if len(line) < _MAX_CSV_LINE_LENGTH else []
        if "--query-gpu" in line:
            columns = queried_columns
        elif _is_header_row(cells):
            # The word "name" alone is a header only if the command line queried just that column.
            columns = cells if len(cells) > 1 or cells == queried_columns else []
        elif _is_data_row(line, cells, columns):
            record = dict(zip(columns, cells, strict=True))
            if name := record.get("name") or record.get("gpu_name"):
                arch = find_first_match(_COMPUTE_CAPABILITY_PATTERN, record.get("compute_cap", ""))
                rows.append(GpuRow(name, arch))
            yield from iter_field_matches(
                "nvidia_driver", f"^{DRIVER_VERSION_PATTERN}$", record.get("driver_version", "")
            )
        else:
            columns = []
            if row := _parse_headerless_row(cells, follows_gpu_row=bool(rows)):
                rows.append(row)
                if driver_version := _find_driver_version(cells):
                    yield FieldValue("nvidia_driver", driver_version)
    yield GpuListing(rows)


def _is_header_row(cells: Sequence[str]) -> bool:
    if "name" not in cells and "gpu_name" not in cells:
        return False
    return all(re.fullmatch(r"[a-z_.]+( \[.*\])?", cell) for cell in cells)


def _is_data_row(line: str, cells: Sequence[str], columns: Sequence[str]) -> bool:
    """Return True if `cells` fit `columns`. A single cell must not look like a shell prompt."""
    return len(cells) == len(columns) and (len(cells) > 1 or not re.search("[:$#>`]", line))


def _parse_headerless_row(cells: Sequence[str], *, follows_gpu_row: bool) -> GpuRow | None:
    """Return the GPU in `cells`, if they are one name among numbers and other known values.

    The name must have one of NVIDIA's brands, or be next to a memory size or a driver version.
    """
    if len(cells) < 2:
        return None
    names = [cell for cell in cells if not re.match(r"\d|\[?N/A|GPU-|P\d\d?$|(En|Dis)abled", cell)]
    if len(names) != 1 or not re.fullmatch(r"[A-Z][\w ()-]{1,60}", names[0]):
        return None
    name = names[0]
    has_gpu_values = any(re.fullmatch(r"\d+ MiB|\d{3}\.\d+\.\d\d", cell) for cell in cells)
    is_plausible_name = follows_gpu_row or re.search(r"\d", name)
    if re.match(_BRAND_PATTERN, name) or (has_gpu_values and is_plausible_name):
        return GpuRow(name, find_first_match(_COMPUTE_CAPABILITY_PATTERN, cells[-1]))
    return None


def _find_driver_version(cells: Sequence[str]) -> str | None:
    """Return the only one of `cells` that can be the driver version, or None.

    A power value in watts has the same form, but never has three parts, and a limit ends in ".00".
    """
    versions = [
        cell
        for cell in cells
        if re.fullmatch(DRIVER_VERSION_PATTERN, cell) and not cell.endswith(".00")
    ]
    three_part_versions = [version for version in versions if version.count(".") == 2]
    candidates = three_part_versions or versions
    return candidates[0] if len(candidates) == 1 else None
