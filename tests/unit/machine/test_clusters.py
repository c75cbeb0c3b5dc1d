import json
from pathlib import Path

import pytest
from listings import (
    KUBECTL_FORMATS,
    create_node,
    format_node_descriptions,
    format_scontrol_node,
    format_table,
    get_gpu_kinds,
    parse_machines,
)
from pastes import format_collect_env, format_nvidia_smi

from accelpick.errors import InputError

SINFO_ROWS = [
    ("PARTITION", "NODELIST", "GRES", "AVAIL_FEATURES"),
    ("batch*", "c[001-200]", "(null)", "zen3,ib"),
    ("volta", "v[01-04,07]", "gpu:v100:4(S:0-1)", "skylake"),
    ("volta", "v08", "gpu:v100:2(S:0)", "skylake"),
    ("hopper", "h[1-2]", "gpu:h100:8(S:0,1),tmpfs:3T", "(null)"),
]
SINFO = format_table(*SINFO_ROWS)
SINFO_KINDS = {"batch": [], "volta": ["sm_70"] * 4, "hopper": ["sm_90"] * 8}
SCONTROL_NODES = [
    format_scontrol_node("c001", "(null)"),
    format_scontrol_node("v01", "gpu:v100:4(S:0-1)", partitions="volta"),
    format_scontrol_node("h1", "gpu:h100:8", partitions="hopper"),
]
JSON_NODES = [
    {"name": "c001", "gres": "", "features": [], "partitions": ["batch"]},
    {"name": "v01", "gres": "gpu:4", "features": ["ib", "v100"], "partitions": ["volta"]},
    {"name": "h1", "gres": "gpu:h100:8(S:0-1)", "features": "", "partitions": ["hopper"]},
]
SLURM_LISTINGS = {
    "sinfo": SINFO,
    "reversed-columns": format_table(*(row[::-1] for row in SINFO_ROWS)),
    "touching-columns": format_table(*SINFO_ROWS, widths=[9, 8, 30, 5]),
    "delimited": "".join("|".join(row) + "\n" for row in SINFO_ROWS),
    "markdown": "".join(f"| {' | '.join(row)} |\n" for row in SINFO_ROWS),
    "header-last": format_table(*SINFO_ROWS[1:], SINFO_ROWS[0]),
    "no-header": format_table(*SINFO_ROWS[1:]),
    "after-default-table": "$ sinfo\nPARTITION AVAIL NODES STATE NODELIST\nvolta up 6 idle v[01-08]\n$ sinfo -o ...\n" + SINFO,
    "scontrol": "".join(SCONTROL_NODES),
    "oneliner": "\n".join(" ".join(node.split()) for node in SCONTROL_NODES),
    "scontrol-json": json.dumps({"nodes": JSON_NODES, "meta": {}}, indent=2),
    "sinfo-json": json.dumps({"sinfo": [
        {"nodes": {"total": 1, "nodes": [node["name"]]}, "gres": {"total": node["gres"]},
         "features": {"total": ",".join(node["features"])}, "partition": {"name": node["partitions"][0]}}
        for node in JSON_NODES
    ]}),
}  # fmt: skip
TRANSFORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.encode("utf-16"),
    "quoted": lambda text: "> " + text.replace("\n", "\n> "),
    "colour": lambda text: "\x1b[1m" + text.replace("\n", "\x1b[0m\n\x1b[32m"),
    "nbsp": lambda text: text.replace(" ", "\u00a0"),
    "collapsed": lambda text: "\n".join(" ".join(line.split()) for line in text.splitlines()),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "issue": lambda text: f"Our nodes:\n```\n[me@login ~]$ ./list\n{text}\n```\nThanks to you all",
}


def get_kinds_by_name(machines):
    return {machine.name: get_gpu_kinds(machine) for machine in machines}


def format_sinfo_row(gres, features="(null)", partition="batch"):
    return format_table(SINFO_ROWS[0], (partition, "n1", gres, features))


@pytest.mark.parametrize("text", SLURM_LISTINGS.values(), ids=SLURM_LISTINGS)
def test_slurm_listing_has_a_machine_for_each_kind_of_node(text):
    assert get_kinds_by_name(parse_machines(text)) == SINFO_KINDS


@pytest.mark.parametrize(
    ("gres", "features", "expected"),
    [
        ("gpu:rtx2080ti:2", "", "sm_75 sm_75"),
        ("gpu:1080:1", "", "sm_61"),
        ("gpu:a10080gb:1", "", "sm_80"),
        ("gpu:nvidia_a100-sxm4-40gb:1(S:0)", "", "sm_80"),
        ("gpu:volta:1", "", "sm_70"),
        ("gpu:mi250x:1", "", "gfx90a"),
        ("gpu:pvc:1", "", "intel"),
        ("gpu:t4:1(S:0),gpu:a40:1(S:1)", "", "sm_75 sm_86"),
        ("gpu:a100_1g.5gb:7,gpu:a100_3g.20gb:2", "", "sm_80"),
        ("gpu:a100:1(S:0),gpu:1g.10gb:7(S:0)", "", "sm_80"),
        ("gpu:1g.10gb:7,gpu:2g.20gb:1", "h100", "sm_90"),
        ("gpu:l40s:1,shard:l40s:48,mps:100", "", "sm_89"),
        ("shard:a30:24", "", "sm_80"),
        ("gpu:v100:no_consume:1", "", "sm_70"),
        ("gpu:rtx208", "", "sm_75"),
        ("gpu:a10:", "", "sm_86"),
        ("gpu:a100:1(S:0-1", "", "sm_80"),
        ("gpu:1", "2080,960g,m4,rack_a2,8.6,a6000", "sm_86"),
        ("gpu:tesla:1", "GPU_GEN:AMP,GPU_SKU:A100_SXM4,GPU_MEM:80GB,GPU_CC:8.0", "sm_80"),
        ("gpu:1", "gpu2h100", "sm_90"),
        ("gpu:1", "sm_60,sm_70,v100", "sm_70"),
        ("(null)", "p100", "sm_60"),
        ("tmpfs:3T", "p10,nogpu,amd_epyc_7763,x1001", ""),
        ("gpu:0", "", ""),
    ],
)
def test_gpu_is_identified_from_gres_or_features(gres, features, expected):
    (machine,) = parse_machines(format_sinfo_row(gres, features or "(null)"))
    assert get_gpu_kinds(machine) == expected.split()


UNIDENTIFIED_LISTINGS = {
    "untyped": format_sinfo_row("gpu:4"),
    "brand": format_sinfo_row("gpu:tesla:2"),
    "generation": format_sinfo_row("gpu:ampere:2"),
    "ambiguous": format_sinfo_row("gpu:rtx6000:2"),
    "one-of-two": format_sinfo_row("gpu:a100:2,gpu:foo:1", "a100"),
    "truncated-type": format_sinfo_row("gpu:a10"),
    "truncated-word": format_sinfo_row("gpu:titanx"),
    "truncated-list": format_sinfo_row("gpu:v100:2,gp"),
    "truncated-before-gpu": format_sinfo_row("tmpfs:3T,lsc"),
    "truncated-at-entry-end": "PARTITION  GRES       NODELIST\nbatch      tmpdisk:10 n[1-3]\n",
    "truncated-last-column": "PARTITION           GRES\nbatch               nvme:1,bandwidth:100\n",
    "conflicting-features": format_sinfo_row("gpu:1", "v100,a100"),
    "gpu-feature": format_sinfo_row("(null)", "gpu,ib"),
    "gpu-partition": format_sinfo_row("(null)", partition="gpu-long"),
    "one-gpu-partition": format_scontrol_node("n1", "(null)", partitions="all,gpu"),
    "comma-delimited": "HOSTNAMES,GRES,AVAIL_FEATURES\nn1,(null),ib,gpu\n",
    "default-table": "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\nall*  up  infinite  2  idle n[1-2]\n",
    "scontrol-grep": "NodeName=n1 Arch=x86_64 CoresPerSocket=8\n",
    "bare-gres": "gpu:4\n",
    "capacity": format_node_descriptions([create_node("n1", capacity={"nvidia.com/gpu": "4"})]),
    "bare-capacity": "nvidia.com/gpu: 4\n",
    "vendor-only": "kubernetes.azure.com/accelerator=nvidia\n",
    "pci-vendor": "feature.node.kubernetes.io/pci-0302_10de.present=true\n",
    "unknown-product": "nvidia.com/gpu.product=NVIDIA-Z9000\naccelerator=nvidia-tesla-t4\n",
    "unknown-device": "amd.com/gpu.device-id=ffff\n",
    "unknown-instance": "node.kubernetes.io/instance-type=g99.xlarge\n",
    "other-vendor": "amd.com/gpu: 1\nnvidia.com/gpu.product=Tesla-T4\n",
    "count-column": "NAME   GPU\nn1     4\n",
}  # fmt: skip


@pytest.mark.parametrize("text", UNIDENTIFIED_LISTINGS.values(), ids=UNIDENTIFIED_LISTINGS)
def test_unidentified_gpu_is_refused_until_the_flag_names_it(text):
    with pytest.raises(InputError) as error:
        parse_machines(text)
    assert "--gpu" in error.value.hint
    (machine,) = parse_machines(text, gpus=["t4"])
    assert get_gpu_kinds(machine) == ["sm_75"]


def test_gpu_flag_completes_a_fleet_and_preserves_the_identified_nodes():
    text = format_table(*SINFO_ROWS, ("misc", "m1", "gpu:2", "(null)"))
    with pytest.raises(InputError, match=r"paste\.txt#misc.*'gpu:2'"):
        parse_machines(text)
    machines = parse_machines(text, gpus=["t4"], driver="570", python_version="3.13")
    assert get_kinds_by_name(machines) == SINFO_KINDS | {"misc": ["sm_75"]}
    assert {(machine.nvidia_driver, machine.python) for machine in machines} == {("570", "3.13")}


@pytest.mark.parametrize(("selector", "count"), [("volta", 4), ("v07", 4), ("v08", 2)])
def test_selector_keeps_a_partition_or_a_node(selector, count):
    assert get_kinds_by_name(parse_machines(SINFO, selector)) == {selector: ["sm_70"] * count}


def test_unknown_selector_is_refused():
    with pytest.raises(InputError, match="no partition, node pool or node called 'v05'"):
        parse_machines(SINFO, "v05")
    with pytest.raises(InputError, match="not a cluster's listing"):
        parse_machines(format_nvidia_smi("Tesla T4"), "v05")


def test_node_that_is_down_has_the_architecture_of_its_peers():
    text = format_scontrol_node("a1", "gpu:a100:1", arch="aarch64")
    (machine,) = parse_machines(text + format_scontrol_node("a2", "gpu:a100:1", arch=""))
    assert machine.arch == "aarch64"


def test_other_tool_names_the_gpu_of_the_only_kind_with_one():
    report = format_nvidia_smi("Tesla T4", driver="470.82.01", cuda="11.4")
    text = format_table(*SINFO_ROWS[:2], ("misc", "m1", "gpu:1", "(null)")) + report
    assert [
        (get_gpu_kinds(machine), machine.nvidia_driver) for machine in parse_machines(text)
    ] == [([], None), (["sm_75"], "470.82.01")]
    with pytest.raises(InputError, match="cannot be assigned"):
        parse_machines(SINFO + report)


T4_LABELS = {
    "nvidia.com/cuda.driver.major": "535",
    "nvidia.com/cuda.driver.minor": "104",
    "nvidia.com/cuda.driver.rev": "05",
    "nvidia.com/cuda.runtime.major": "12",
    "nvidia.com/cuda.runtime.minor": "0",
    "nvidia.com/gpu.count": "2",
    "nvidia.com/gpu.product": "Tesla-T4-SHARED",
}
NODES = [
    create_node("master", {"node-role.kubernetes.io/control-plane": ""}, arch="arm64"),
    create_node("amd1", {"amd.com/gpu.device-id": "74a1"}),
    create_node("t1", T4_LABELS, {"nvidia.com/gpu": "8"}),
    create_node("t2", T4_LABELS, {"nvidia.com/gpu": "8"}),
    create_node("worker"),
]
NODE_KINDS = {"amd1": ["gfx942"], "t1": ["sm_75", "sm_75"], "worker": []}


@pytest.mark.parametrize("format_nodes", KUBECTL_FORMATS.values(), ids=KUBECTL_FORMATS)
def test_kubernetes_listing_has_a_machine_for_each_kind_of_worker(format_nodes):
    machines = parse_machines(format_nodes(NODES))
    assert get_kinds_by_name(machines) == NODE_KINDS
    assert (machines[1].nvidia_driver, machines[1].cuda_driver) == ("535.104.05", "12.0")
    assert {machine.arch for machine in machines} == {"x86_64"}
    assert "control plane (master) is left out" in machines[0].remarks[0]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("nvidia.com/gpu.product=A100-SXM4-40GB-MIG-1g.5gb nvidia.com/gpu.count=7", "sm_80"),
        ("nvidia.com/gpu.product=Z9 nvidia.com/gpu.compute.major=9 nvidia.com/gpu.compute.minor=0", "sm_90"),
        ("beta.amd.com/gpu.device-id.740f=2 beta.amd.com/gpu.device-id=740f", "gfx90a gfx90a"),
        ("amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM", "gfx942"),
        ("gpu.intel.com/product=Max_1550 gpu.intel.com/device.count=2", "intel intel"),
        ("gpu.intel.com/product=Flex_170", ""),
        ("gpu.intel.com/device-id.0300-9a49.present=true nvidia.com/gpu.product=NVIDIA-L4", "sm_89"),
        ("cloud.google.com/gke-accelerator=nvidia-h100-mega-80gb", "sm_90"),
        ("cloud.google.com/gke-tpu-accelerator=tpu-v5-lite-podslice", "google"),
        ("karpenter.k8s.aws/instance-gpu-name=a10g karpenter.k8s.aws/instance-gpu-count=1", "sm_86"),
        ("node.kubernetes.io/instance-type=Standard_NC6s_v3 accelerator=nvidia", "sm_70"),
        ("node.kubernetes.io/instance-type=g6.xlarge k8s.amazonaws.com/accelerator=nvidia-tesla-t4", "sm_89"),
        ("node.kubernetes.io/instance-type=k3s nvidia.com/gpu.present=false", ""),
    ],
)  # fmt: skip
def test_gpu_is_identified_from_labels(labels, expected):
    node = create_node("n1", (label.split("=") for label in labels.split()))
    (machine,) = parse_machines(format_node_descriptions([node]))
    assert get_gpu_kinds(machine) == expected.split()


def test_labels_without_node_names_are_split_where_they_repeat():
    text = "nvidia.com/gpu.product=Tesla-T4\nnvidia.com/gpu.product=NVIDIA-L4\n"
    assert get_kinds_by_name(parse_machines(text)) == {
        "Tesla-T4": ["sm_75"],
        "NVIDIA-L4": ["sm_89"],
    }


def test_label_columns_are_parsed():
    text = format_table(
        ("NAME", "STATUS", "ROLES", "GPU.PRODUCT"),
        ("master", "Ready", "control-plane", ""),
        ("n1", "Ready", "<none>", "NVIDIA-A10G"),
    )
    for paste in (text, TRANSFORMS["collapsed"](text)):
        assert get_kinds_by_name(parse_machines(paste)) == {"n1": ["sm_86"]}


def test_source_code_is_not_a_listing():
    text = format_collect_env() + 'Trainer(accelerator="cpu")  # https://example.com/\n'
    assert get_kinds_by_name(parse_machines(text)) == {"paste": []}


def test_cpu_level_and_pool_are_read_from_labels():
    labels = {"feature.node.kubernetes.io/cpu-cpuid.AVX": "true", "karpenter.sh/nodepool": "old"}
    (machine,) = parse_machines(format_node_descriptions([create_node("n1", labels)]))
    assert (machine.name, machine.cpu) == ("old", "sandybridge")


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_listing_is_invariant_under_formatting_changes(transform):
    for name in ("sinfo", "scontrol", "scontrol-json"):
        assert get_kinds_by_name(parse_machines(transform(SLURM_LISTINGS[name]))) == SINFO_KINDS
    for name in ("describe", "json", "show-labels"):
        text = transform(KUBECTL_FORMATS[name](NODES))
        assert get_kinds_by_name(parse_machines(text)) == NODE_KINDS


def test_pick_serves_every_kind_of_node(ok):
    Path("cluster.txt").write_text(SINFO)
    flags = ("--driver", "580", "--python-version", "3.12")
    result = ok("pick", "torch", "--machine", "cluster.txt", *flags)
    assert {gpu["arch"] for gpu in result["machine"]["gpus"]} == {"sm_70", "sm_90"}
    assert "cu126" in json.dumps(result)
    hopper_result = ok("pick", "torch", "--machine", "cluster.txt#hopper", *flags)
    assert "cu126" not in json.dumps(hopper_result)


@pytest.mark.parametrize("command", ["detect", "doctor"])
def test_command_for_one_machine_says_how_to_select_it(cli, command):
    Path("cluster.txt").write_text(SINFO)
    result = cli(command, "--machine", "cluster.txt")
    assert result.status == 2
    assert "--machine 'cluster.txt#hopper'" in result.err


def test_detect_shows_the_only_kind_with_a_gpu(cli):
    Path("cluster.txt").write_text(format_table(*SINFO_ROWS[:3]))
    result = cli("detect", "--machine", "cluster.txt")
    assert "sm_70" in result.out
    assert "without a GPU (batch) are left out" in result.err


def test_directory_does_not_omit_a_paste_with_an_unnamed_gpu(cli):
    Path("fleet").mkdir()
    Path("fleet/a.txt").write_text(format_nvidia_smi("Tesla T4"))
    Path("fleet/b.txt").write_text("torch.cuda.is_available(): True\n")
    assert cli("pick", "torch", "--machine", "fleet").status == 2
