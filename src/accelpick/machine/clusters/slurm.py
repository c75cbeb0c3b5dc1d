"""Parse the listings of Slurm: the tables of sinfo, `scontrol show nodes`, and their JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from accelpick.machine.clusters.model import ClusterNode
from accelpick.machine.clusters.slurm_gpus import SlurmGpuResolver
from accelpick.machine.clusters.tables import TableHeader, is_separator, is_table_end, parse_header
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.parsers.fields import FieldValue, Observation
from accelpick.machine.pci import find_first_match

# sinfo cuts a column's name to its width, and `-O` puts no space between the columns.
_COLUMN_PATTERN = (
    r"GRES_USED|GRES_\w*|GRES|NODELIST|(?:AVAIL|ACTIVE)_FEATURES|PARTITION|HOSTNAMES"
    r"|\S+?(?=GRES|NODELIST|AVAIL_F|PARTITION|\s|$)"
)
_COLUMN_PATTERN_BY_FIELD = {
    "hosts": "NODEL.*|HOSTN.*|NODE_ADDR",
    "partition": "PART.*",
    "gres": "GRES?",
    "gres_used": "GRES_.*",
    "features": "AVAIL_F.*|ACTIVE_F.*|FEAT.*",
}
_GPU_GRES_PATTERN = r"(?<![\w-])(?:gpu|shard|mps):[^\s|;]*"
_SCONTROL_FIELD_PATTERN = (
    r"(?<!\S)(NodeName|Arch|(?:Available)?Features?|Gres|CfgTRES|Partitions)=(\S*)"
)


@dataclass(frozen=True)
class _NodeRow:
    """What a listing says about some nodes. `gres` is None if it has no such field."""

    hosts: str = ""
    partitions: tuple[str, ...] = ()
    gres: str | None = None
    features: tuple[str, ...] = ()
    arch: str = ""


def parse_slurm_listing(text: str, catalog: GpuCatalog) -> list[ClusterNode]:
    """Return the nodes in `text`, or an empty list if it has no listing of Slurm's."""
    rows = _parse_json(text) or [*_iter_scontrol_rows(text), *_iter_sinfo_rows(text)]
    # A table without GRES, such as the default one, often precedes a more detailed listing.
    if any("gpu" in (row.gres or "") for row in rows):
        rows = [row for row in rows if row.gres is not None or row.arch]
    resolver = SlurmGpuResolver(catalog)
    families = catalog.wheel_index.hardware["families"]
    # A node that is down has no Arch field.
    arch_by_configuration = {(row.gres, row.features): row.arch for row in rows if row.arch}

    @cache
    def list_observations(
        gres: str | None, features: tuple[str, ...], partitions: tuple[str, ...], arch: str
    ) -> tuple[Observation, ...]:
        observations = [FieldValue("os", "linux")]
        # The feature "x86" means either word size.
        names = [name.lower() for name in (arch, *features) if name.lower() != "x86"]
        if family := next(filter(None, map(families.get, names)), None):
            observations.append(FieldValue("arch", family))
        return (*observations, *resolver.iter_observations(gres, features, partitions))

    nodes = []
    for row in rows:
        arch = row.arch or arch_by_configuration.get((row.gres, row.features), "")
        observations = list_observations(row.gres, row.features, row.partitions, arch)
        nodes.append(ClusterNode(row.hosts, row.partitions, observations, "Slurm"))
    return nodes


def _split_names(text: str) -> tuple[str, ...]:
    """Return the names in the comma-separated `text`, without the "*" of a default partition."""
    return tuple(name.strip('*"') for name in text.split(",") if name and name[0] != "(")


def _iter_scontrol_rows(text: str) -> Iterator[_NodeRow]:
    """Yield the nodes of `scontrol show nodes`, on one line each or on several."""
    if "NodeName=" in text:
        sections = re.split(r"(?=NodeName=)", text)[1:]
    else:  # The output was filtered with grep.
        sections = re.findall(r"(?m)^Gres=\S+ *$", text)
    for section in sections:
        fields = dict(reversed(re.findall(_SCONTROL_FIELD_PATTERN, section)))
        features = [value for key, value in fields.items() if "Feature" in key]
        yield _NodeRow(
            fields.get("NodeName", ""),
            _split_names(fields.get("Partitions", "")),
            _combine_gres(fields.get("Gres"), fields.get("CfgTRES")),
            _split_names(",".join(features)),
            fields.get("Arch", ""),
        )


def _combine_gres(gres: str | None, tracked_resources: str | None) -> str | None:
    """Return `gres`, or if it is absent the GPUs in `tracked_resources`, in the same notation."""
    gpus = re.findall(r"gres/(gpu[^=,]*)=(\d+)", tracked_resources or "")
    if gres is not None or not gpus:
        return gres
    typed_gpus = [gpu for gpu in gpus if gpu[0].startswith("gpu:")]
    return ",".join(f"{name}:{count}" for name, count in typed_gpus or gpus)


def _iter_sinfo_rows(text: str) -> Iterator[_NodeRow]:
    """Yield the rows of each table of sinfo, and those that `--noheader` prints."""
    text = re.sub(r"(?m)^\w+=.*", "", text)  # The fields of scontrol.
    lines = [line.strip() for line in text.splitlines() if line and not is_separator(line)]
    # Without a GPU, "(null)" may be the value of any column.
    allows_headerless_rows = "gpu:" in text and (
        "sinfo" in text
        or any(map(_parse_sinfo_header, lines))
        or all(is_table_end(line) or _parse_headerless_row(line) for line in lines)
    )
    header = None
    for line in lines:
        if is_table_end(line):
            header = None
        elif next_header := _parse_sinfo_header(line):
            header = next_header
        else:
            row = _parse_table_row(line, header) if header else None
            if row is None and (allows_headerless_rows or (header and "gres" in header.names)):
                row = _parse_headerless_row(line)
            if row:
                yield row


def _parse_sinfo_header(line: str) -> TableHeader | None:
    """Return the header in `line`, with the names of `_COLUMN_PATTERN_BY_FIELD`, or None."""
    if not re.search("GRES|NODELIST|FEATURES", line) or re.search("[a-z=]|JOBID", line):
        return None
    header = parse_header(line, _COLUMN_PATTERN)
    names: list[str] = []
    for name in header.names:
        fields = [
            field
            for field, pattern in _COLUMN_PATTERN_BY_FIELD.items()
            if re.fullmatch(pattern, name) and field not in names
        ]
        names.append(fields[0] if fields else name)
    if not _COLUMN_PATTERN_BY_FIELD.keys() & names:
        return None
    return TableHeader(names, header.offsets, header.delimiter)


def _parse_table_row(line: str, header: TableHeader) -> _NodeRow | None:
    """Return the row in `line`, or None if it is other text or if its columns are misaligned."""
    cells = header.split_row(line)
    if cells is None:
        return None
    gres = cells["gres"].partition(" ")[0] if "gres" in cells else None
    if gres is None and re.match(r"gpu:(?!\(null|\d)", cells.get("gres_used", "")):
        gres = re.sub(r":0\b", ":1", cells["gres_used"])
    # A GPU resource anywhere in the line must not be lost to a misaligned column.
    if gres is not None and not re.search(_GPU_GRES_PATTERN, gres):
        if "gres_used" not in cells and (found := find_first_match(r"gpu:[^\s|]*", line)):
            gres = found
    if gres is not None and not re.match(r"\(n|N/A|gpu|[\w/-]+:\w", gres):
        # The cell may be a truncated GRES, but only in a line that is aligned like a row.
        is_aligned = header.delimiter or ("  " in line and len(line.split()) == len(cells))
        if not is_aligned or not re.fullmatch(r"[\w:-]*", gres):
            return None
    if gres and "gres" in cells and _may_hide_gpu(gres, line, header):
        gres += ","  # A GPU may follow the cut, so the list is marked as incomplete.
    return _NodeRow(
        cells.get("hosts", ""),
        _split_names(cells.get("partition", "")),
        gres,
        _split_names(cells.get("features", "")),
    )


def _may_hide_gpu(gres: str, line: str, header: TableHeader) -> bool:
    """Return True if `gres` fills its column of `line`, and its last entry is another resource."""
    ends_with_other_resource = re.search(r"(?:^|,)(?!gpu|shard|mps)[\w/-]+:[\w:]+$", gres)
    return bool(ends_with_other_resource) and header.fills_column(line, "gres", gres)


def _parse_headerless_row(line: str) -> _NodeRow | None:
    """Return the row in `line` if it has a GRES list, and is neither a command nor a sentence."""
    if "gpu:" not in line and "(null)" not in line:
        return None
    if re.search(r"--|=|`|\w: |\b(the|with|is|and|to|of)\b", line):
        return None
    gres = find_first_match(_GPU_GRES_PATTERN, line)
    if gres is None and "gpu:" in line:
        return None
    cells = [cell for cell in re.split(r"[\s|]+", line) if cell not in (gres, "(null)", "")]
    host_lists = [cell for cell in cells if re.fullmatch(r"[a-z][\w.-]*(\d|\[.*)", cell)]
    features = [cell for cell in cells if "," in cell and "[" not in cell]
    starts_with_partition = (
        cells and cells[0][0].isalpha() and cells[0] not in host_lists + features
    )
    return _NodeRow(
        host_lists[0] if host_lists else "",
        _split_names(cells[0]) if starts_with_partition else (),
        gres or "(null)",
        _split_names(",".join(features)),
    )


def _parse_json(text: str) -> list[_NodeRow]:
    """Return the nodes of `scontrol show nodes --json` or `sinfo --json`."""
    match = re.search(r'"(?:sinfo|nodes)" ?: ?(?=\[\s*\{)', text)
    if not match or '"gres"' not in text:
        return []
    try:
        items, _ = json.JSONDecoder().raw_decode(text, match.end())
    except ValueError, RecursionError:
        return []
    return [_convert_json_node(item) for item in items if isinstance(item, dict)]


def _convert_json_node(item: Mapping[str, Any]) -> _NodeRow:
    return _NodeRow(
        _get_json_text(item, ["name"]) or _get_json_text(item, ["nodes", "nodes"]),
        _split_names(
            _get_json_text(item, ["partitions"]) or _get_json_text(item, ["partition", "name"])
        ),
        _get_json_text(item, ["gres", "total"]) if "gres" in item else None,
        _split_names(_get_json_text(item, ["features", "total"])),
        _get_json_text(item, ["architecture"]),
    )


def _get_json_text(value: object, path: Sequence[str]) -> str:
    """Return the string, or the list joined with commas, where `path` first leaves the objects."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
    if isinstance(value, list):
        return ",".join(map(str, value))
    return value if isinstance(value, str) else ""
