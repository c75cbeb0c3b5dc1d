"""Interpret the labels and the resources of a Kubernetes node, as `clusters.toml` defines them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from accelpick.errors import InputError
from accelpick.machine.clusters.model import ClusterNode, parse_gpu_count, strip_mig_profile
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.instance_types import find_qualified_instance_type, resolve_instance_type
from accelpick.machine.parsers.fields import (
    FieldValue,
    GpuIndicator,
    GpuListing,
    GpuRow,
    Observation,
)
from accelpick.machine.parsers.gpu_listings import INTEL_PCI_VENDOR_ID
from accelpick.machine.pci import identify_pci_gpu
from accelpick.machine.probe_parser import get_x86_level

type _Labels = Mapping[str, str]

_FALSE_VALUES = ("", "0", "false", "none", "no", "off")


class NodeLabelResolver:
    """Converts labels to nodes. It caches its results, because most nodes are alike."""

    def __init__(self, catalog: GpuCatalog) -> None:
        self._catalog = catalog
        table = self._table = catalog.wheel_index.clusters["kubernetes"]
        self._version_keys = {
            key for key_lists in table["versions"].values() for keys in key_lists for key in keys
        }
        identifying_patterns = [
            table["os"], table["arch"], table["pool"], table["instance_type"],
            *table["product"], table["declared_product"], *table["pci_ids"].values(),
            *map(re.escape, (table["hostname"], *self._version_keys)),
        ]  # fmt: skip
        other_patterns = [
            table["control_plane"], table["cpu_flag"], *table["count"], *table["presence"].values(),
        ]  # fmt: skip
        # Whether a key is interpreted at all, and whether a node can have it only once.
        self.is_known_key = cache(
            re.compile("|".join(identifying_patterns + other_patterns)).fullmatch
        )
        self.is_identifying_key = cache(re.compile("|".join(identifying_patterns)).fullmatch)
        self._match_key = cache(re.fullmatch)
        self._interpret_labels = cache(self._parse_labels)

    def create_node(self, name: str, labels: _Labels) -> ClusterNode | None:
        """Return the node with `labels`, or None if they say nothing about its hardware."""
        if not any("/" in key for key in labels):  # Source code has "accelerator=" too.
            return None
        hostname_key = self._table["hostname"]
        hostname = labels.get(hostname_key, "")
        # The name is omitted, so that equal nodes have equal keys in the cache.
        shared_labels = tuple(item for item in labels.items() if item[0] != hostname_key)
        observations, groups, is_control_plane = self._interpret_labels(shared_labels)
        has_only_os = all(
            isinstance(observation, FieldValue) and observation.key == "os"
            for observation in observations
        )
        if has_only_os and not hostname:  # A pod's node selector has that label too.
            return None
        return ClusterNode(name or hostname, groups, observations, "node labels", is_control_plane)

    def _find_labels(self, key_pattern: str, labels: _Labels) -> list[tuple[re.Match[str], str]]:
        """Return the match and the value of each of `labels` whose key matches `key_pattern`."""
        return [
            (match, value)
            for key, value in labels.items()
            if (match := self._match_key(key_pattern, key))
        ]

    def _find_value(self, key_pattern: str, labels: _Labels) -> str:
        return next((value for _, value in self._find_labels(key_pattern, labels)), "")

    def _find_version(self, name: str, labels: _Labels) -> str | None:
        for keys in self._table["versions"][name]:
            parts = [labels.get(key, "") for key in keys]
            if all(re.fullmatch(r"[0-9.]+", part) for part in parts):
                return ".".join(parts)
        return None

    def _parse_labels(
        self, items: Sequence[tuple[str, str]]
    ) -> tuple[tuple[Observation, ...], tuple[str, ...], bool]:
        """Return a node's observations, its pool if any, and whether it is a control plane."""
        labels = {}
        for key, value in items:
            if key.startswith("node-role."):  # A role has no value.
                labels[key] = "true"
            elif value.lower() not in _FALSE_VALUES or key in self._version_keys:
                labels[key] = value
        observations: tuple[Observation, ...] = (
            *self._iter_field_values(labels),
            *self._iter_gpu_listings(labels),
            *self._iter_gpu_indicators(labels),
        )
        pool = self._find_value(self._table["pool"], labels)
        is_control_plane = bool(self._find_labels(self._table["control_plane"], labels))
        return observations, (pool,) if pool else (), is_control_plane

    def _iter_field_values(self, labels: _Labels) -> Iterator[FieldValue]:
        hardware = self._catalog.wheel_index.hardware
        if os_name := hardware["systems"].get(self._find_value(self._table["os"], labels)):
            yield FieldValue("os", os_name)
        if arch := self._find_value(self._table["arch"], labels):
            yield FieldValue("arch", hardware["families"].get(arch, arch))
        elif instance := self._find_instance(labels):
            yield FieldValue("arch", instance["arch"])
        if flags := self._find_labels(self._table["cpu_flag"], labels):
            flag_names = {match[1].lower() for match, _ in flags}
            yield FieldValue("cpu", get_x86_level(flag_names, hardware))
        for key in ("nvidia_driver", "cuda_driver"):
            if version := self._find_version(key, labels):
                yield FieldValue(key, version)

    def _find_instance(self, labels: _Labels) -> Mapping[str, Any]:
        """Return the machine-file fields of the node's instance type, if it is known."""
        wheel_index = self._catalog.wheel_index
        name = self._find_value(self._table["instance_type"], labels).removeprefix("ml.")
        qualified_name = name and find_qualified_instance_type(name, wheel_index)
        if not qualified_name:
            return {}
        return resolve_instance_type(qualified_name, wheel_index=wheel_index)

    def _iter_gpu_listings(self, labels: _Labels) -> Iterator[GpuListing]:
        """Yield the GPUs of each vendor, from the most reliable labels that identify them."""
        count_values = (self._find_value(pattern, labels) for pattern in self._table["count"])
        count = parse_gpu_count(next(filter(None, count_values), ""))
        if any("-MIG-" in value for value in labels.values()):  # The count is of MIG devices.
            count = 1
        products = [self._find_counts(pattern, labels, count) for pattern in self._table["product"]]
        product_names = [name for counts in products for name in counts]
        candidates: list[list[GpuRow]] = []
        if capability := self._find_version("compute_capability", labels):
            name = _format_product_name(product_names[0]) if product_names else ""
            candidates.append([GpuRow(name, capability, vendor="nvidia")] * count)
        for vendor_id, pattern in self._table["pci_ids"].items():
            counts = self._find_counts(pattern, labels, count)
            candidates.append(self._identify_devices(vendor_id, counts, product_names))
        candidates += map(self._identify_products, products)
        instance_gpus = self._find_instance(labels).get("gpus", ())
        candidates.append(self._identify_products(Counter(gpu["name"] for gpu in instance_gpus)))
        if not product_names:
            counts = self._find_counts(self._table["declared_product"], labels, count)
            candidates.append(self._identify_products(counts))

        rows_by_vendor: dict[str, list[GpuRow]] = {}
        for rows in filter(None, candidates):
            rows_by_vendor.setdefault(rows[0].vendor, rows)
        return (GpuListing(tuple(rows)) for rows in rows_by_vendor.values())

    def _find_counts(self, key_pattern: str, labels: _Labels, default_count: int) -> dict[str, int]:
        """Return the number of GPUs for each model or ID, which is in a label's key or value."""
        counts: dict[str, int] = {}
        for match, value in self._find_labels(key_pattern, labels):
            if match.lastindex:
                counts[match[1]] = max(parse_gpu_count(value), counts.get(match[1], 1))
            else:
                counts.setdefault(value, default_count)
        return counts

    def _identify_devices(
        self, vendor_id: str, count_by_id: Mapping[str, int], product_names: Sequence[str]
    ) -> list[GpuRow]:
        """Return the GPUs with the device IDs of `count_by_id`, or none if one is unknown."""
        rows = []
        for device_id, count in count_by_id.items():
            pci_id = f"{vendor_id}:{device_id}"
            if record := identify_pci_gpu(f"{pci_id}:03", self._catalog.wheel_index.hardware):
                vendor = record["vendor"]
            elif vendor_id == INTEL_PCI_VENDOR_ID:  # No framework supports it.
                vendor = "intel"
            else:
                return []
            named_rows = self._identify_products(dict.fromkeys(product_names, 1))
            names = {row.name for row in named_rows if row.vendor == vendor}
            name = names.pop() if len(names) == len(count_by_id) == 1 else ""
            rows += [GpuRow(name, pci_id=pci_id, vendor=vendor)] * count
        return rows

    def _identify_products(self, count_by_name: Mapping[str, int]) -> list[GpuRow]:
        """Return the GPUs that `count_by_name` names, or none if one is unknown."""
        rows = []
        for product, count in count_by_name.items():
            name = _format_product_name(product)
            if self._catalog.is_unsupported(name):
                rows.append(GpuRow(name, vendor="intel"))
                continue
            try:
                gpu = self._catalog.resolve_name(name)
            except InputError:
                return []
            rows += [GpuRow(name, gpu.arch, vendor=gpu.vendor)] * count
        return rows

    def _iter_gpu_indicators(self, labels: _Labels) -> Iterator[GpuIndicator]:
        """Yield the evidence of GPUs. Whether a listing accounts for it is checked later."""
        product_patterns = [*self._table["product"], self._table["declared_product"]]
        patterns = [("any", pattern) for pattern in product_patterns]
        for vendor, pattern in (*patterns, *self._table["presence"].items()):
            for match, value in self._find_labels(pattern, labels)[:1]:
                if not self._catalog.is_unsupported(_format_product_name(value)):
                    vendors = () if vendor == "any" else (vendor,)
                    yield GpuIndicator(f"{match[0]}={value}", vendors)
        instance_type = self._find_value(self._table["instance_type"], labels)
        if re.fullmatch(self._table["gpu_instance_types"], instance_type):
            yield GpuIndicator(f"the instance type {instance_type}")


def _format_product_name(value: str) -> str:
    """Return the model in a label's `value`, without the suffixes for sharing and for MIG."""
    return re.sub("[-_]", " ", strip_mig_profile(value.removesuffix("-SHARED")))
