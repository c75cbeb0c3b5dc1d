"""Convert a cluster's listing to one machine for each kind of node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from accelpick.errors import InputError
from accelpick.machine.builder import MachineBuilder
from accelpick.machine.clusters.host_lists import contains_host, get_first_host
from accelpick.machine.clusters.kubernetes import parse_kubernetes_listing
from accelpick.machine.clusters.model import ClusterNode
from accelpick.machine.clusters.slurm import parse_slurm_listing
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.parsers.conversion import convert_parsed_fields
from accelpick.machine.parsers.fields import FieldValue, GpuListing, Observation
from accelpick.machine.parsers.scanner import (
    Sourced,
    group_observations,
    iter_observations,
    strip_markup,
)
from accelpick.wheel_index.model import WheelIndex

_MAX_DISPLAYED_NAMES = 20
_SLURM_KEYWORDS = ("GRES", "NODELIST", "FEATURES", "NodeName=", '"gres"')
_KUBERNETES_KEYWORDS = (".io/", ".com/", ".aws/", "NAME ", "NODE ")
# The fields that the parsers of other tools may misread in a listing, or take from a login node.
_PLATFORM_FIELDS = ("os", "arch")


@dataclass
class _NodeKind:
    """Nodes that differ at most in their number of GPUs. `example` has the most of them."""

    nodes: list[ClusterNode]
    example: ClusterNode
    builder: MachineBuilder
    name: str = ""

    @property
    def groups(self) -> list[str]:
        """The partitions or pools that have any of the nodes."""
        return list(dict.fromkeys(group for node in self.nodes for group in node.groups))

    @property
    def has_gpu(self) -> bool:
        return bool(self.builder.gpus) or "gpus" in self.builder.field_errors


def parse_cluster_nodes(text: str, wheel_index: WheelIndex) -> list[ClusterNode]:
    """Return the nodes that `text` lists, or an empty list if it is not a cluster's listing."""
    text = strip_markup(text)
    catalog = GpuCatalog(wheel_index)
    nodes = []
    if any(word in text for word in _SLURM_KEYWORDS) or re.search(r"gpu:\w", text):
        nodes += parse_slurm_listing(text, catalog)
    if any(word in text for word in _KUBERNETES_KEYWORDS):
        nodes += parse_kubernetes_listing(text, catalog)
    return nodes


def parse_cluster_listing(
    text: str, source_name: str, selector: str, wheel_index: WheelIndex
) -> dict[str, MachineBuilder]:
    """Return the fields of each kind of node in `text` by name, or nothing if it lists no nodes.

    A `selector` that is not empty keeps only the partition, pool, node or kind of that name.
    """
    nodes = parse_cluster_nodes(text, wheel_index)
    if not nodes:
        return {}
    catalog = GpuCatalog(wheel_index)
    kinds = _group_nodes(nodes, catalog)
    other_observations = _scan_other_tools(text, kinds, source_name, wheel_index)
    note = None
    if selector:
        kinds = _select_kinds(kinds, selector, source_name, catalog)
    else:
        kinds, note = _exclude_control_plane(kinds)

    builders = {}
    for kind in kinds:
        label = f"{source_name}#{kind.name}" if len(kinds) > 1 else source_name
        if len(kind.groups) > 1:
            label += f" (nodes of {', '.join(kind.groups[:_MAX_DISPLAYED_NAMES])})"
        is_described = kind.has_gpu or (len(kinds) == 1 and not selector)
        builder = _convert_node(
            kind.example, label, catalog, other_observations if is_described else ()
        )
        if len(kinds) > 1 and not kind.has_gpu:
            builder.notes.pop("gpus", None)  # A node without a GPU is expected in a cluster.
        builders[kind.name] = builder
    if note:
        next(iter(builders.values())).notes["os"] = note
    return builders


def _convert_node(
    node: ClusterNode,
    source_name: str,
    catalog: GpuCatalog,
    other_observations: Sequence[Sourced[Observation]] = (),
) -> MachineBuilder:
    """Return the fields of `node`, completed by those of `other_observations`."""
    observations = [Sourced(observation, node.origin) for observation in node.observations]
    stated_keys = {item.key for item in node.observations if isinstance(item, FieldValue)}
    overridden_keys = stated_keys.intersection(_PLATFORM_FIELDS)
    observations += [
        item
        for item in other_observations
        if not (isinstance(item.value, FieldValue) and item.value.key in overridden_keys)
    ]
    return convert_parsed_fields(group_observations(observations), source_name, catalog)


def _scan_other_tools(
    text: str, kinds: Sequence[_NodeKind], source_name: str, wheel_index: WheelIndex
) -> list[Sourced[Observation]]:
    """Return what other tools in `text` report, if only one of `kinds` can be their machine."""
    gpu_kind_count = sum(kind.has_gpu for kind in kinds)
    # Most lines of a large listing are repetitions or labels.
    lines = (line for line in dict.fromkeys(text.splitlines()) if "kubernetes.io/" not in line)
    observations = list(iter_observations("\n".join(lines), wheel_index=wheel_index))
    if len(kinds) == 1:
        return observations
    gpu_tools = [
        item.origin
        for item in observations
        if isinstance(item.value, GpuListing) and item.value.rows
    ]
    if gpu_tools and gpu_kind_count != 1:
        raise InputError(
            f"{source_name} lists several kinds of node, and the GPUs from {gpu_tools[0]} "
            "cannot be assigned to one of them",
            "put the listing and the output of each node in separate files",
        )
    return observations if gpu_tools else []


def _group_nodes(nodes: Sequence[ClusterNode], catalog: GpuCatalog) -> list[_NodeKind]:
    """Return the kinds of `nodes`, in the order of the listing, each with a distinct name."""
    nodes_by_observations: dict[tuple[Observation, ...], list[ClusterNode]] = {}
    for node in nodes:
        nodes_by_observations.setdefault(node.observations, []).append(node)
    kind_by_key: dict[Hashable, _NodeKind] = {}
    for equal_nodes in nodes_by_observations.values():
        builder = _convert_node(equal_nodes[0], "", catalog)
        kind = kind_by_key.setdefault(
            _get_kind_key(builder), _NodeKind([], equal_nodes[0], builder)
        )
        kind.nodes += equal_nodes
        if len(builder.gpus) > len(kind.builder.gpus):
            kind.example, kind.builder = equal_nodes[0], builder
    kinds = list(kind_by_key.values())
    _assign_names(kinds)
    return kinds


def _get_kind_key(builder: MachineBuilder) -> Hashable:
    models = frozenset((gpu.kind, gpu.name.lower()) for gpu in builder.gpus)
    values = frozenset(item for item in builder.values.items() if item[0] != "gpus")
    # An error quotes the GRES or the label of an unidentified GPU, which may have a count.
    errors = (re.sub(r"[:=]\d\d?\b", "", error.message) for error in builder.field_errors.values())
    return models, values, tuple(errors)


def _assign_names(kinds: Sequence[_NodeKind]) -> None:
    """Name each kind after a partition or pool that only it is in, or else after its first node."""
    kind_count_by_group = Counter(group for kind in kinds for group in kind.groups)
    name_counts: Counter[str] = Counter()
    for kind in kinds:
        names = [group for group in kind.groups if kind_count_by_group[group] == 1]
        names.append(get_first_host(kind.nodes[0].host_list))
        if len(kinds) > 1:
            names += [gpu.name.replace(" ", "-") for gpu in kind.builder.gpus]
            names.append("unknown-gpu" if kind.has_gpu else "no-gpu")
        name = next(filter(None, names), "")
        name_counts[name] += 1
        kind.name = f"{name}-{name_counts[name]}" if name_counts[name] > 1 else name


def _select_kinds(
    kinds: Sequence[_NodeKind], selector: str, source_name: str, catalog: GpuCatalog
) -> list[_NodeKind]:
    """Return the kinds of the nodes that `selector` names. Raise InputError if there are none."""
    nodes = [
        node
        for kind in kinds
        for node in kind.nodes
        if selector in node.groups or contains_host(node.host_list, selector)
    ]
    selected = _group_nodes(nodes, catalog) or [kind for kind in kinds if kind.name == selector]
    if not selected:
        names = [kind.name for kind in kinds if kind.name]
        names += [group for kind in kinds for group in kind.groups]
        choices = ", ".join(list(dict.fromkeys(names))[:_MAX_DISPLAYED_NAMES])
        raise InputError(
            f"{source_name} has no partition, node pool or node called {selector!r}",
            f"it has {choices}" if choices else f"leave out #{selector}",
        )
    if len(selected) == 1:
        selected[0].name = selector
    return selected


def _exclude_control_plane(kinds: Sequence[_NodeKind]) -> tuple[list[_NodeKind], str | None]:
    """Return `kinds` without those that only manage the cluster, and a note about them."""
    excluded = [
        kind
        for kind in kinds
        if not kind.has_gpu and all(node.is_control_plane for node in kind.nodes)
    ]
    if len(excluded) in (0, len(kinds)):
        return list(kinds), None
    names = ", ".join(kind.name for kind in excluded)
    remaining = [kind for kind in kinds if kind not in excluded]
    return remaining, f"the control plane ({names}) is left out: it has no GPU"
