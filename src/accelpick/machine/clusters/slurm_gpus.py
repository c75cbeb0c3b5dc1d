"""Identify the GPUs of a Slurm node from its generic resources (GRES) and its features."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accelpick.errors import InputError
from accelpick.machine.clusters.model import parse_gpu_count, strip_mig_profile
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.model import Gpu
from accelpick.machine.parsers.fields import (
    GpuIndicator,
    GpuListing,
    GpuNote,
    GpuRow,
    Observation,
)

# The sockets or the indices after a resource. A narrow column may have cut the parenthesis off.
_ANNOTATION_PATTERN = r"\((?!null\):)[^)]*(?:\)|$)"
_COUNT_PATTERN = r"[0-9]+[KMGTP]?"
_GPU_WORD_PATTERN = r"(?i)(?<!no)(?<!non)(?<!no[-_])(?<!non[-_])(?:gpu|cuda|dgx)"
# A feature that starts with a model. A bare number is more likely a CPU or a memory size.
_MODEL_FEATURE_PATTERN = r"(?:[a-z]{1,3}|rtx[-_]?(?:a|pro))[-_]?\d.*|\d{4}[-_]?ti|titan.+"


@dataclass(frozen=True)
class _GpuResource:
    """One GPU entry of a GRES list. An entry without a count is taken to be truncated."""

    gpu_type: str
    count: str


class SlurmGpuResolver:
    """Interprets the names that a cluster's administrators gave to its GPUs."""

    def __init__(self, catalog: GpuCatalog) -> None:
        self._catalog = catalog
        self._names = catalog.wheel_index.clusters["slurm"]

    def iter_observations(
        self, gres: str | None, features: Sequence[str], partitions: Sequence[str]
    ) -> Iterator[Observation]:
        """Yield the GPUs of a node, or evidence of one. `gres` is None if it is not listed."""
        entries = re.sub(_ANNOTATION_PATTERN, "", gres or "").split(",")
        resources = self._parse_gpu_resources(entries)
        names = [entry.partition(":")[0] for entry in entries if ":" in entry]
        other_names = [name for name in names if name not in self._names["gpu_resources"]]
        feature_gpu = self._find_feature_gpu([*features, *other_names])
        if resources:
            yield self._identify_resources(resources, feature_gpu, gres or "")
            if gres and (gres.endswith(",") or gres.count("(") > gres.count(")")):
                yield GpuNote(f"the GRES {gres!r} is truncated, so a further GPU type is not seen")
        elif feature_gpu:
            yield GpuListing((_make_gpu_row(feature_gpu),))
        elif gres is None:
            yield GpuIndicator("no GRES column (`sinfo -o '%P %N %G %f'` prints one)")
        elif entries != [""] and ":" not in entries[-1] and gres != "N/A":
            yield GpuIndicator(f"the truncated GRES {gres!r}")
        elif evidence := self._find_gpu_evidence([*features, *other_names], partitions):
            yield GpuIndicator(evidence)

    def _parse_gpu_resources(self, entries: Sequence[str]) -> list[_GpuResource]:
        """Return the GPUs among `entries`, or else their shares, which show the same GPUs."""
        resources_by_name: dict[str, list[_GpuResource]] = {}
        for entry in entries:
            name, *fields = entry.removeprefix("gres:").removeprefix("gres/").split(":")
            if name in ("g", "gp") and not fields:
                name = "gpu"
            fields = [field for field in fields if field not in ("no_consume", "(null)")]
            count = fields.pop() if fields and re.fullmatch(_COUNT_PATTERN, fields[-1]) else ""
            if len(fields) > 1:  # The entry was cut after the colon, so the type is complete.
                count = "1"
            if count != "0":
                resource = _GpuResource(fields[0] if fields else "", count)
                resources_by_name.setdefault(name.lower(), []).append(resource)
        candidates = map(resources_by_name.get, self._names["gpu_resources"])
        return next(filter(None, candidates), [])

    def _identify_resources(
        self, resources: Sequence[_GpuResource], feature_gpu: Gpu | None, gres: str
    ) -> Observation:
        """Return the listing of `resources`, or an indicator if any of them is unidentified."""
        # A type that is only a MIG profile is a part of one of the node's other GPUs.
        whole_gpus = [
            resource
            for resource in resources
            if strip_mig_profile(resource.gpu_type) or not resource.gpu_type
        ]
        resources = whole_gpus or resources[:1]
        rows: list[GpuRow] = []
        for resource in resources:
            gpu = self._identify_resource(resource)
            if len(resources) == 1:
                gpu = gpu or feature_gpu
            if gpu is None:
                return GpuIndicator(f"the GRES {re.sub(_ANNOTATION_PATTERN, '', gres)!r}")
            row = _make_gpu_row(gpu)
            if strip_mig_profile(resource.gpu_type) == resource.gpu_type:
                rows += [row] * parse_gpu_count(resource.count)
            elif row not in rows:
                rows.append(row)
        return GpuListing(tuple(rows))

    def _identify_resource(self, resource: _GpuResource) -> Gpu | None:
        name = strip_mig_profile(resource.gpu_type)
        if resource.count or name != resource.gpu_type:
            return self._resolve_name(name)
        # The type may be cut short: "a10" can be an A100. Letters alone determine too little.
        if not re.search(r"\d", name):
            return None
        try:
            return self._catalog.resolve_truncated_name(name, lambda _: True)
        except InputError:
            return None

    def _resolve_name(self, name: str) -> Gpu | None:
        """Return the GPU for the type or feature `name`, or None if it does not determine one."""
        name = re.sub(r"(?i)(?<=\d)(?:16|24|32|40|48|80|94|96)gb?$", "", name)  # As in "a10080gb".
        # A generation may be followed by a memory size, as in "volta32".
        alias = self._names["aliases"].get(re.sub(r"[-_]?(16|32)$", "", name.lower()), name)
        try:
            gpu = self._catalog.resolve_name(alias)
        except InputError:
            return None
        return None if gpu.vendor == "apple" else gpu

    def _find_feature_gpu(self, features: Sequence[str]) -> Gpu | None:
        """Return the GPU that `features` name, or None if they name none or several kinds."""
        gpus = list(filter(None, map(self._resolve_feature, features)))
        # A node may also have a feature for each older compute capability that it supports.
        gpus = [gpu for gpu in gpus if gpu.name != gpu.arch] or gpus
        return gpus[0] if len({gpu.kind for gpu in gpus}) == 1 else None

    def _resolve_feature(self, feature: str) -> Gpu | None:
        feature = strip_mig_profile(feature.lower())
        prefix = re.match(self._names["feature_prefix"], feature)
        name = feature[prefix.end() :] if prefix else feature
        if feature.startswith(("gpu", "nvidia", "tesla", "geforce", "quadro")):
            return self._resolve_name(name) or self._resolve_name(feature)
        is_model = re.fullmatch(_MODEL_FEATURE_PATTERN, name) or name in self._names["aliases"]
        if not is_model or re.split("[-_.]", name)[0] in self._names["ambiguous_features"]:
            return None
        return self._resolve_name(name)

    def _find_gpu_evidence(self, features: Sequence[str], partitions: Sequence[str]) -> str | None:
        """Return what suggests a GPU on a node without a GPU resource. Some sites define none."""
        for feature in features:
            if self._suggests_gpu(feature):
                return f"the feature {feature!r}"
        for partition in partitions:
            if self._suggests_gpu(partition):
                return f"the partition {partition!r}"
        return None

    def _suggests_gpu(self, name: str) -> bool:
        return bool(re.search(_GPU_WORD_PATTERN, name) or self._resolve_feature(name))


def _make_gpu_row(gpu: Gpu) -> GpuRow:
    return GpuRow(gpu.name.removesuffix("..."), gpu.arch, vendor=gpu.vendor)
