"""GPU products and cloud instance types."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelpick import InputError
from accelpick.machine import instance_types
from accelpick.machine.describe import build_machine_from_values
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.wheel_index.default import get_default_wheel_index

NAMES_BY_KIND = {
    "sm_50": ["GeForce GTX 960M", "GeForce 840M", "Quadro M2000M", "940mx"],
    "sm_52": ["gtx960", "GeForce GTX TITAN X", "Tesla M4", "Quadro M2000"],
    "sm_61": ["GeForce GTX 1080 Ti", "1080ti", "TITAN X (Pascal)", "titan xp", "P40", "Quadro P400"],
    "sm_70": ["v100", "Tesla V100S-PCIE-32GB", "nvidia-tesla-v100", "GRID V100D-16Q", "teslav100"],
    "sm_75": ["T4", "Quadro RTX 4000", "NVIDIA T400 4GB", "GTX 1660 SUPER", "2080 Ti"],
    "sm_80": ["NVIDIA A100-SXM4-80GB", "a100_80gb", "A100 80GB 200W", "A100 MIG 1g.10gb"],
    "sm_86": ["A10G", "RTX A4000", "a6000", "NVIDIA RTXA6000-48Q", "RTX 3050 Ti Laptop GPU", "sm86", "8.6"],
    "sm_87": ["Jetson Orin Nano", "Orin (nvgpu)", "agx-orin"],
    "sm_89": ["RTX 4000 Ada Generation", "rtx4090", "4090", "RTX\u00a04090", "L40S", "6000 ada", "RTX A6000 Ada"],
    "sm_90": ["GH200", "H100 NVL", "h100sxm5", "h20", "sm_90a", "compute_90"],
    "sm_110": ["NVIDIA Thor", "Jetson T4000"],
    "sm_120": ["12.0", "RTX PRO 6000 Blackwell Max-Q", "GeForce RTX\u2122 5090 D"],
    "gfx942": ["MI300X", "mi-300x", "AMD Instinct MI325X VF", "gfx942:sramecc+:xnack-"],
    "gfx1030": ["Radeon RX 6800 XT"],
    "gfx1031": ["Radeon RX 6800M", "6700xt"],
    "gfx1100": ["7900xtx", "AMD Radeon PRO W7900"],
    "gfx1103": ["780m", "AMD Radeon 780M Graphics"],
    "intel": ["Intel(R) Arc(TM) A770 Graphics", "arc b580", "Arc Pro A40", "a770", "Max 1550", "Arc A30", "Arc B770", "xpu"],
    "apple": ["Apple M4", "m2 max", "apple silicon", "Apple M9"],
    "google": ["tpu", "TPU v5e", "tpu-v6e"],
}  # fmt: skip


@pytest.fixture
def catalog(wheel_index):
    return GpuCatalog(wheel_index)


@pytest.mark.parametrize(("kind", "names"), NAMES_BY_KIND.items())
def test_gpu_name_spellings_resolve_to_their_kind(catalog, kind, names):
    assert {name: catalog.resolve_name(name).kind for name in names} == dict.fromkeys(names, kind)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("RTX 4000", "Quadro RTX 4000 (sm_75) or RTX 4000 Ada (sm_89)"),
        ("m4", "does not settle"),
        ("L20A", "not a GPU that accelpick knows"),
        ("12.4", "a CUDA version names no GPU"),
        ("GT 730", "does not settle"),
        ("a100, v100", "A100 (sm_80) or V100 (sm_70)"),
        ("RTX 6090", "not a GPU that accelpick knows"),
        ("GeForce GT 780M", "not a GPU that accelpick knows"),
        ("Intel UHD Graphics 770", "no framework can use"),
        ("", "not a GPU that accelpick knows"),
    ],
)
def test_ambiguous_or_unknown_gpu_name_is_rejected(cli, name, expected_message):
    result = cli("detect", "--gpu", name)
    assert (result.status, expected_message in result.err) == (2, True), result.err


def test_every_model_name_resolves_and_no_prefix_resolves_to_another_architecture(
    catalog, wheel_index
):
    models = wheel_index.products["models"]
    for key, names in models.items():
        for name in names:
            if sum(name in model_names for model_names in models.values()) == 1:
                gpu = catalog.resolve_name(name)
                assert key.split()[0] in (gpu.arch, gpu.backend), name
            for prefix_length in range(1, len(name)) if key.startswith("sm_") else ():
                try:
                    assert (
                        catalog.resolve_truncated_name(name[:prefix_length], lambda _: True).arch
                        == key
                        or name[prefix_length - 1] == " "
                    )
                except InputError:
                    continue


@given(st.text(max_size=30))
def test_arbitrary_text_parses_or_raises_input_error_with_a_hint(text):
    try:
        assert all(
            gpu.backend for gpu in GpuCatalog(get_default_wheel_index()).parse_gpu_option(text)
        )
    except InputError as error:
        assert error.hint  # noqa: PT017


@pytest.mark.parametrize(
    ("text", "count"), [("8xH100", 8), ("2 x h100", 2), ("h100:4", 4), ("H100x2", 2), ("None", 0)]
)
def test_gpu_count_syntax_is_parsed(catalog, text, count):
    assert [gpu.arch for gpu in catalog.parse_gpu_option(text)] == ["sm_90"] * count


@pytest.mark.parametrize(
    ("flags", "platform"),
    [
        (["--gpu", "gh200"], "linux-aarch64"),
        (["--gpu", "orin"], "linux-aarch64"),
        (["--jetpack", "6.2"], "linux-aarch64"),
        (["--gpu", "Apple M3"], "macos-aarch64"),
        (["--gpu", "gb200", "--platform", "linux-x86_64"], "linux-x86_64"),
    ],
)
def test_platform_is_inferred_from_a_single_platform_gpu(ok, flags, platform):
    machine = ok("detect", *flags)
    assert f"{machine['os']}-{machine['arch']}" == platform


def test_jetson_description_uses_the_given_or_assumed_jetpack(ok, cli):
    python = ("--python-version", "3.12")
    error = cli("pick", "jax", "--gpu", "orin", *python, "--json").json["error"]
    assert ("6.0 is assumed" in error["message"], "--jetpack" in error["hint"]) == (True, True)
    assert (
        ok("pick", "jax", "--gpu", "orin", "--jetpack", "7.2", *python)["picks"][0]["variant"]
        == "cuda13"
    )
    assert "name the board with --gpu" in cli("detect", "--jetpack", "7.2").err


@pytest.mark.parametrize(
    ("flags", "status", "expected_message"),
    [
        ("--gpu orin --jetpack 36.4.3", 1, "this machine has 6.2"),
        ("--gpu orin --jetpack 7.1", 1, "needs JetPack 7.2"),
        ("--gpu orin --jetpack 6.2 --driver 595.78", 1, "needs JetPack 7.2"),
        ("--gpu orin --jetpack 62", 2, "not a JetPack"),
        ("--gpu h100 --jetpack 6.2", 2, "not a Jetson's GPU"),
    ],
)
def test_incompatible_or_invalid_jetpack_is_rejected(cli, flags, status, expected_message):
    result = cli("pick", "torch", *flags.split())
    assert (result.status, expected_message in result.err) == (status, True), result.err


def test_unsupported_intel_gpu_gets_the_cpu_build(ok):
    Path("m.json").write_text(
        '{"os": "linux", "arch": "x86_64", "gpus": [{"vendor": "intel", "name": "Iris Xe"}]}'
    )
    plan = ok("pick", "torch", "--machine", "m.json")
    assert (plan["picks"][0]["backend"], plan["notes"][0]) == (
        "cpu",
        "no framework can use Iris Xe",
    )


@pytest.mark.parametrize(
    ("name", "arch", "gpus"),
    [
        ("aws:g5.xlarge", "x86_64", ["sm_86"]),
        ("AWS:P3.8xlarge", "x86_64", ["sm_70"] * 4),
        ("aws:g5g.metal", "aarch64", ["sm_75"] * 2),
        ("aws:c7g.2xlarge", "aarch64", []),
        ("aws:m7i-flex.large", "x86_64", []),
        ("gcp:g2-standard-24", "x86_64", ["sm_89"] * 2),
        ("gcp:v5litepod-4", "x86_64", [None] * 4),
        ("azure:Standard_NC6s_v3", "x86_64", ["sm_70"]),
        ("azure:nd96isr_mi300x_v5", "x86_64", ["gfx942"] * 8),
    ],
)
def test_instance_type_resolves_to_architecture_and_gpus(ok, name, arch, gpus):
    machine = ok("detect", "--machine", name)
    assert (machine["arch"], [gpu.get("arch") for gpu in machine["gpus"]]) == (arch, gpus)
    assert (
        machine["origins"]["os"] == machine["origins"].get("nvidia_driver", "assumed") == "assumed"
    )


def test_every_instance_type_builds_a_machine(wheel_index):
    for cloud, rows in wheel_index.clouds.items():
        for row in rows:
            gpu_counts_and_sizes = [
                (n, size) for n, sizes in row.get("sizes", {}).items() for size in sizes.split()
            ]
            for count, size in gpu_counts_and_sizes:
                values = instance_types.resolve_instance_type(
                    f"{cloud}:{row['name'].format(size)}", wheel_index=wheel_index
                )
                machine = build_machine_from_values(
                    values | {"os": "linux", "python": "3.12"}, wheel_index=wheel_index
                )
                assert [gpu.name for gpu in machine.gpus] == [row["gpu"]] * int(count)


def test_flags_override_instance_type_values(ok):
    machine = ok(
        "detect", "--machine", "aws:g5.xlarge", "--platform", "windows-x86_64", "--driver", "572.83"
    )
    assert (machine["os"], len(machine["gpus"]), machine["nvidia_driver"]) == (
        "windows",
        1,
        "572.83",
    )
    assert (
        ok("detect", "--machine", "gcp:n1-standard-8", "--gpu", "t4")["gpus"][0]["arch"] == "sm_75"
    )


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("aws:g5.xlarg", "did you mean aws:g5.xlarge?"),
        ("g5.xlarge", "did you mean aws:g5.xlarge?"),
        ("aws:inf2.xlarge", "--gpu and --platform"),
        ("aws:g9.xlarge", "--gpu and --platform"),
        ("oci:bm.gpu", "the clouds are aws, gcp, azure"),
    ],
)
def test_unknown_instance_type_is_rejected_with_a_hint(cli, name, hint):
    result = cli("detect", "--machine", name)
    assert (result.status, hint in result.err) == (2, True)


def test_instance_types_in_settings(ok):
    Path("pyproject.toml").write_text(
        '[tool.accelpick]\nmachine = "aws:p3.2xlarge"\nmachines = ["aws:g5.xlarge"]'
    )
    assert ok("detect")["gpus"][0]["arch"] == "sm_70"
    plan = ok("pick", "jax", "--machine", "aws:g5.xlarge", "--machine", "aws:g5.2xlarge")
    assert list(plan["machines"]) == ["aws:g5.2xlarge", "aws:g5.xlarge"]
