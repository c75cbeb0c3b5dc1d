"""Extract the labels and the resources of each Kubernetes node from the output of kubectl.

JSON and YAML are matched as text, like the other formats, because a paste often has only a part of
a document.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from accelpick.machine.clusters.model import ClusterNode
from accelpick.machine.clusters.node_labels import NodeLabelResolver
from accelpick.machine.clusters.tables import TableHeader, is_separator, is_table_end, parse_header
from accelpick.machine.gpu_models import GpuCatalog

# A label in any notation. Its key has a domain, unless it is one of two customary ones.
_LABEL_PATTERN = re.compile(
    r"""(?<![^\s,{\["'])(?<!:)(?P<key>[a-z0-9-]++\.[a-z0-9.-]++/[\w.-]++|accelerator(?=[=":])|gpu(?==))"""
    r"""["']?(?:=|: *)["']?(?P<value>[\w.-]*)"""
)
# A line that starts a node: in `kubectl describe`, in JSON or YAML, or in a dump of label maps.
_NODE_START_PATTERN = re.compile(r'Name: +(?P<name>[a-z0-9][\w.-]*)$|(- )?"?metadata"? ?:|\{$|\{"')
# A line that starts with the name of the node to which its labels belong.
_NAMED_LINE_PATTERN = re.compile(r"(?:node/)?(?P<name>[a-z0-9][\w.-]*):?\s+(?=\S*/|.*,\S+=)")


@dataclass
class _LabelSet:
    """The labels and the resources of one node. `is_delimited` is False if its start is unknown."""

    name: str = ""
    is_delimited: bool = True
    labels: dict[str, str] = field(default_factory=dict)


def parse_kubernetes_listing(text: str, catalog: GpuCatalog) -> list[ClusterNode]:
    """Return the nodes in `text`, or an empty list if it has no labels of nodes."""
    resolver = NodeLabelResolver(catalog)
    columns = catalog.wheel_index.clusters["kubernetes"]["columns"]
    # Compact JSON is split, so that each node and each map of labels starts a line.
    text = text.replace('"metadata":', '\n"metadata":').replace("map[", "\n{\n")
    text = re.sub(r'\} ?\{"', '}\n{"', text)
    lines = [line.strip() for line in text.splitlines()]
    label_sets = [*_collect_label_sets(lines, resolver), *_iter_table_rows(lines, columns)]
    nodes = (resolver.create_node(label_set.name, label_set.labels) for label_set in label_sets)
    return list(filter(None, nodes))


def _collect_label_sets(lines: list[str], resolver: NodeLabelResolver) -> list[_LabelSet]:
    """Return the labels in `lines` that `resolver` interprets, grouped by node."""

    @cache  # Most lines are the same for every node.
    def parse_line(line: str) -> tuple[str | None, list[tuple[str, str]]]:
        """Return the name of the node that `line` starts or continues, if any, and its labels."""
        labels = [pair for pair in _LABEL_PATTERN.findall(line) if resolver.is_known_key(pair[0])]
        if match := _NODE_START_PATTERN.match(line) or (labels and _NAMED_LINE_PATTERN.match(line)):
            return match["name"] or "", labels
        return None, labels

    current = _LabelSet(is_delimited=False)
    label_sets = [current]
    label_set_by_name: dict[str, _LabelSet] = {}
    for line in lines:
        name, labels = parse_line(line)
        if name in label_set_by_name:
            current = label_set_by_name[name]
        elif name is not None:
            current = _LabelSet(name)
            label_sets.append(current)
            if name:
                label_set_by_name[name] = current
        for key, value in labels:
            if _starts_another_node(current, key, value, resolver):
                current = _LabelSet(is_delimited=False)
                label_sets.append(current)
            current.labels.setdefault(key, value)
    return label_sets


def _starts_another_node(
    current: _LabelSet, key: str, value: str, resolver: NodeLabelResolver
) -> bool:
    """Return True if the label `key` is a repetition. A node lists a resource several times."""
    if key not in current.labels or not resolver.is_identifying_key(key):
        return False
    return not current.is_delimited or current.labels[key] != value


def _iter_table_rows(lines: list[str], key_by_column: Mapping[str, str]) -> Iterator[_LabelSet]:
    """Yield the rows of `kubectl get nodes` whose columns are labels or resources."""
    header: TableHeader | None = None
    for line in lines:
        if line.startswith(("NAME ", "NODE ")):
            header = parse_header(line.upper())
            if "LABELS" in header.names or not key_by_column.keys() & header.names:
                header = None
        elif header and not is_separator(line):
            if is_table_end(line):
                header = None
            elif labels := _parse_table_row(line, header, key_by_column):
                yield _LabelSet(labels=labels)


def _parse_table_row(
    line: str, header: TableHeader, key_by_column: Mapping[str, str]
) -> dict[str, str]:
    """Return the labels in the row `line`, or none if it is other text."""
    words = line.split()
    if not re.fullmatch(r"[a-z0-9][\w.-]*", words[0]):
        return {}
    labels = {"kubernetes.io/hostname": words[0]}
    cells = header.split_row(line)
    if cells is None:
        # The alignment was lost and a label is empty, so the others have no certain column.
        fixed_names = [name for name in header.names if name not in key_by_column]
        if not len(fixed_names) <= len(words) < len(header.names):
            return {}
        cells = dict(zip(fixed_names, words, strict=False))
        labels["gpu"] = " ".join(words[len(fixed_names) :])
    for column, key in key_by_column.items():
        if cells.get(column, "") not in ("", "<none>"):
            labels[key] = cells[column]
    for role in cells.get("ROLES", "").split(","):
        labels[f"node-role.kubernetes.io/{role}"] = ""
    return labels
