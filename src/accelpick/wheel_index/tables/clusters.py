"""The type of clusters.toml."""

from typing import TypedDict

from accelpick.wheel_index.tables.formats import Regex


class SlurmNames(TypedDict):
    """How administrators name GPUs in Slurm's generic resources, features and partitions."""

    gpu_resources: list[str]
    feature_prefix: Regex
    ambiguous_features: list[str]
    aliases: dict[str, str]


class KubernetesLabels(TypedDict):
    """Patterns for the keys of a Kubernetes node's labels."""

    hostname: str
    os: Regex
    arch: Regex
    pool: Regex
    control_plane: Regex
    instance_type: Regex
    gpu_instance_types: Regex
    cpu_flag: Regex
    product: list[Regex]
    declared_product: Regex
    count: list[Regex]
    pci_ids: dict[str, Regex]
    versions: dict[str, list[list[str]]]
    presence: dict[str, Regex]
    columns: dict[str, str]


class ClustersTable(TypedDict):
    """The contents of clusters.toml."""

    slurm: SlurmNames
    kubernetes: KubernetesLabels
