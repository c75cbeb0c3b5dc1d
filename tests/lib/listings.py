"""Listings of fictional clusters, in the layouts of Slurm and kubectl."""

import json
from pathlib import Path
from types import SimpleNamespace

from accelpick.machine.describe import Description, build_machines
from accelpick.wheel_index.model import WheelIndex

_WHEEL_INDEX = WheelIndex()


def parse_machines(text, selector="", **flags):
    """Return the machines for a file with `text`, without probing this host."""
    Path("paste.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    description = Description(f"paste.txt#{selector}" if selector else "paste.txt", **flags)
    return build_machines(
        description, lambda: SimpleNamespace(python="3.12"), wheel_index=_WHEEL_INDEX
    )


def get_gpu_kinds(machine):
    return [gpu.kind for gpu in machine.gpus]


def format_table(*rows, widths=None):
    """Return `rows` in columns. As in `sinfo -O`, a cell is cut to its width, with no gap."""
    widths = widths or [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    lines = (
        "".join(f"{cell:{width}.{width}}" for cell, width in zip(row, widths, strict=True))
        for row in rows
    )
    return "\n".join(lines) + "\n"


def format_scontrol_node(name, gres, *, arch="x86_64", features="(null)", partitions="batch"):
    arch_field = f"Arch={arch} " if arch else ""
    return (
        f"NodeName={name} {arch_field}CoresPerSocket=32\n"
        "   CPUAlloc=0 CPUEfctv=64 CPUTot=64 CPULoad=0.01\n"
        f"   AvailableFeatures={features}\n   ActiveFeatures={features}\n   Gres={gres}\n"
        f"   NodeAddr={name} NodeHostName={name} Version=24.05.4\n"
        "   OS=Linux 5.14.0-427.el9.x86_64 #1 SMP PREEMPT_DYNAMIC\n"
        f"   Partitions={partitions}\n   CfgTRES=cpu=64,mem=500G,billing=64\n   AllocTRES=\n\n"
    )


def create_node(name, labels=(), capacity=(), arch="amd64"):
    """Return a Kubernetes Node object."""
    labels = {
        "beta.kubernetes.io/arch": arch,
        "kubernetes.io/arch": arch,
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        **dict(labels),
    }
    resources = {"cpu": "8", **dict(capacity), "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"labels": dict(sorted(labels.items())), "name": name},
        "status": {"allocatable": resources, "capacity": resources},
    }


def _join_labels(node, separator, template="{}={}"):
    return separator.join(template.format(*item) for item in node["metadata"]["labels"].items())


def _join_resources(node, template):
    return "".join(template.format(*item) for item in node["status"]["capacity"].items())


def format_node_descriptions(nodes):
    return "\n\n".join(
        f"Name:               {node['metadata']['name']}\nRoles:              <none>\n"
        f"Labels:             {_join_labels(node, '\n' + ' ' * 20)}\n"
        "Annotations:        nfd.node.kubernetes.io/feature-labels: nvidia.com/gpu.count,a.com/b\n"
        f"Capacity:\n{_join_resources(node, '  {}:  {}\n')}"
        f"Allocatable:\n{_join_resources(node, '  {}:  {}\n')}"
        f"System Info:\n  Architecture:  {node['metadata']['labels']['kubernetes.io/arch']}\n"
        "Allocated resources:\n  nvidia.com/gpu     0     0\n"
        for node in nodes
    )


def format_node_yaml(nodes):
    return "apiVersion: v1\nitems:\n" + "".join(
        "- apiVersion: v1\n  kind: Node\n  metadata:\n    labels:\n"
        f"{_join_labels(node, '', '      {}: "{}"\n')}    name: {node['metadata']['name']}\n"
        f"  status:\n    capacity:\n{_join_resources(node, '      {}: "{}"\n')}"
        for node in nodes
    )


def format_label_table(nodes):
    rows = [
        (node["metadata"]["name"], "Ready", "<none>", "9d", "v1.35.1", _join_labels(node, ","))
        for node in nodes
    ]
    return format_table(("NAME", "STATUS", "ROLES", "AGE", "VERSION", "LABELS"), *rows)


KUBECTL_FORMATS = {
    "describe": format_node_descriptions,
    "json": lambda nodes: json.dumps({"apiVersion": "v1", "items": nodes}, indent=4),
    "compact-json": lambda nodes: json.dumps({"items": nodes}, separators=(",", ":")),
    "yaml": format_node_yaml,
    "show-labels": format_label_table,
    "jq": lambda nodes: "\n".join(
        json.dumps(node["metadata"]["labels"], indent=2) for node in nodes
    ),
    "jsonpath": lambda nodes: " ".join(
        json.dumps(node["metadata"]["labels"], separators=(",", ":")) for node in nodes
    ),
    "go-map": lambda nodes: " ".join(f"map[{_join_labels(node, ' ', '{}:{}')}]" for node in nodes),
    "prefixed": lambda nodes: "".join(
        _join_labels(node, "", node["metadata"]["name"] + "   {}={}\n") for node in nodes
    ),
}
