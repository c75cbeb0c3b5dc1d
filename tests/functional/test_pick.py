"""`pick` resolves from the wheel index alone. The fixtures make any network request fail."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from accelpick import Description, Gpu, Machine, Options, Refusal, pick
from accelpick.compatibility.check import check_compatibility
from accelpick.wheel_index import rules
from accelpick.wheel_index.default import get_default_wheel_index

pytestmark = pytest.mark.wheel_index("fixed")
CUTOFF_FLAGS = ("--exclude-newer", "2027-01-02")


@pytest.fixture
def run_pick(cli):
    def run_with_defaults(line):
        arguments = line.split()
        defaults = {"--platform": "linux-x86_64", "--python-version": "3.12", "--gpu": "none"}
        defaults |= {"--cpu": "x86_64_v3"} if "--platform" not in arguments else {}
        flags = [
            w for flag, value in defaults.items() if flag not in arguments for w in (flag, value)
        ]
        return cli("pick", *arguments, *flags, *CUTOFF_FLAGS, "--installer", "pip", "--json")

    return run_with_defaults


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jax", "jax 0.12.2 cpu"),
        ("jax --gpu h100 --driver 580", "jax 0.12.2 cuda13"),
        ("jax --gpu h100 --driver 570", "jax 0.12.2 cuda12"),
        ("jax --gpu t4 --driver 470 --python-version 3.10", "jax 0.4.25 cuda11_pip"),
        ("jax[cuda] --gpu h100 --driver 580", "jax 0.12.2 cuda12"),
        ("jax[cuda12_pip] --gpu h100 --driver 580", "jax 0.5.3 cuda12"),
        ("jax[cpu,cuda12] --gpu h100 --driver 580", "jax 0.12.2 cuda12"),
        ("jax[cpu] --gpu h100 --driver 580", "jax 0.12.2 cpu"),
        ("jax==0.4.22 --gpu a100 --driver 550", "jax 0.4.22 cuda12_pip"),
        ("jax==0.7.1 --gpu h100 --driver 580", "jax 0.7.1 cuda12"),
        ("jax --gpu tpu", "jax 0.12.2 tpu"),
        ("jaxlib jax --gpu v100 --driver 580", "jaxlib 0.12.2 cpu, jax 0.12.2 cuda12"),
        ("torch", "torch 2.15.0+cpu cpu"),
        ("torch --pypi-only", "torch 2.16.0 cu132"),
        ("torch --gpu h100 --driver 580", "torch 2.16.0 cu132"),
        ("torch --gpu v100 --driver 580", "torch 2.14.1+cu126 cu126"),
        ("torch --gpu v100 --driver 580 --pypi-only", "torch 2.10.0 cu128"),
        ("torch --gpu gtx1080 --driver 580 --pypi-only", "torch 2.7.1 cu126"),
        ("torch --gpu k80 --driver 470 --python-version 3.11", "torch 2.3.1+cu118 cu118"),
        ("torch --gpu mi300x", "torch 2.14.1+rocm7.2 rocm7.2"),
        ("torch --platform macos-arm64", "torch 2.16.0 cpu"),
        (
            "torch==2.6.0 --gpu a100 --driver 535 --platform windows-amd64",
            "torch 2.6.0+cu124 cu124",
        ),
        (
            "torch==2.6.0 --gpu a100 --driver 561 --platform windows-amd64",
            "torch 2.6.0+cu126 cu126",
        ),
        ("torch==2.6.0 --gpu a100 --driver 561", "torch 2.6.0 cu124"),
        ("torch==2.9.1 --gpu thor --driver 580 --platform linux-arm64", "torch 2.9.1+cu130 cu130"),
        (
            "torch==2.6.0+cpu torchvision --gpu h100 --driver 580",
            "torch 2.6.0+cpu cpu, torchvision 0.21.0+cpu cpu",
        ),
        (
            "torch torchvision torchaudio --gpu v100 --driver 580",
            "torch 2.14.1+cu126 cu126, torchvision 0.29.1+cu126 cu126, torchaudio 2.11.0+cu126 cu126",
        ),
        (
            "torch torchaudio==2.11.0 --gpu h100 --driver 580",
            "torch 2.14.1 cu130, torchaudio 2.11.0 cu130",
        ),
        ("torchvision --gpu h100 --driver 580", "torchvision 0.29.2 cu132, torch 2.16.0 cu132"),
        ("torch==2.7.1 jax --gpu h100 --driver 580", "torch 2.7.1 cu126, jax 0.5.3 cuda12"),
        (
            "torch jax --gpu h100 --driver 580 --backend torch=cpu",
            "torch 2.15.0+cpu cpu, jax 0.12.2 cuda13",
        ),
        ("blis", "blis 1.3.4 wheel"),
        ("blis --platform linux-ppc64le --cpu power8", "blis 1.3.4 generic"),
        ("blis --platform linux-ppc64le --cpu power11", "blis 1.3.4 power9"),
        ("blis==1.3.0 --platform linux-ppc64le --cpu power9", "blis 1.3.0 generic"),
    ],
)
def test_pick_selects_the_expected_build(run_pick, line, expected):
    picks = [p for p in run_pick(line).json["picks"] if p["variant"]]
    assert ", ".join(f"{p['name']} {p['version']} {p['variant']}" for p in picks) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("jax --gpu v100 --driver 580", ["jax[cuda12]==0.12.2", "nvidia-cudnn-cu12<9.11"]),
        ("jax --gpu b300 --driver 575", ["jax[cuda12]==0.12.2", "nvidia-cuda-nvcc-cu12>=12.9"]),
        ("jax==0.4.25", ["jax[cpu]==0.4.25", "numpy<2"]),
        ("jax==0.4.23", ["jax[cpu]==0.4.23", "numpy<2", "scipy<1.13"]),
        (
            "jax==0.4.25 --gpu a100 --driver 550",
            ["jax[cuda12]==0.4.25", "numpy<2", "nvidia-cudnn-cu12<9"],
        ),
        (
            "jax --gpu m60 --gpu m60 --driver 580",
            ["jax[cuda12]==0.12.2", "nvidia-cudnn-cu12<9.11", "nvidia-nccl-cu12<2.28"],
        ),
        ("jax[k8s,cuda] --gpu a100 --driver 550", ["jax[cuda,k8s]==0.12.2"]),
        (
            "torch==2.6.0 --gpu a100 --driver 470",
            [
                "torch @ https://download.pytorch.org/whl/cu118/"
                "torch-2.6.0%2Bcu118-cp312-cp312-linux_x86_64.whl"
            ],
        ),
    ],
)
def test_requirements_include_every_version_bound(run_pick, line, expected):
    assert run_pick(line).json["requirements"] == expected


@pytest.mark.wheel_index("bundled")
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mamba-ssm --gpu v100 --driver 580", "2.3.1 cu12torch2.10cxx11abiTRUE"),
        ("causal-conv1d --gpu h100 --driver 580", "1.7.0 cu12torch2.10cxx11abiTRUE"),
        ("mmcv --gpu a100 --driver 550", "2.2.0 torch24cu121"),
        ("tensorrt --gpu a100 --driver 550", "10.13.0.35 cu12"),
        ("tensorrt-cu12 --gpu v100 --driver 580", "10.4.0 cu12"),
        ("deepspeed --gpu none", "0.20.4 None"),
    ],
)
def test_project_with_only_sdists_is_picked_offline(run_pick, line, expected):
    pick = run_pick(f"{line} --offline").json["picks"][0]
    assert f"{pick['version']} {pick['variant']}" == expected


@pytest.mark.wheel_index("bundled")
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("xgboost --gpu v100 --driver 535", "xgboost==3.2.0"),
        ("warp-lang --gpu a100 --driver 550", "warp-lang==1.17.0"),
        ("torchcodec --gpu h100 --driver 550", "torchcodec==0.10.0 torch==2.10.0"),
        ("torchtext --gpu h100 --driver 580", "torchtext==0.18.0 torch==2.3.1"),
        ("torchao torch==2.7.1 --gpu v100 --driver 535", "torchao==0.17.0"),
        ("torchrec --gpu a100 --driver 550", "torchrec==1.6.1 fbgemm-gpu==1.5.0"),
        ("faster-whisper --gpu h100 --driver 580", "nvidia-cublas-cu12"),
        ("openmm[cuda12] --gpu a100 --driver 550", "nvidia-cuda-nvrtc-cu12<12.5"),
        ("numpy --cpu x86_64", "numpy==2.3.5"),
        ("polars==2.0.0 --cpu x86_64_v2", "polars-runtime-compat==2.0.0"),
    ],
)
def test_bundled_scans_and_rules_are_applied_offline(run_pick, line, expected):
    requirements = run_pick(f"{line} --offline --pypi-only").json["requirements"]
    assert set(expected.split()) <= set(requirements)


@pytest.mark.wheel_index("bundled")
@pytest.mark.parametrize("gpu", ["v100", "gtx1080"])
def test_sglang_is_refused_on_a_gpu_older_than_turing(run_pick, gpu):
    result = run_pick(f"sglang --gpu {gpu} --driver 580 --offline --pypi-only")
    assert result.json["error"]["cause"] == "gpu-too-old"


@pytest.mark.wheel_index("bundled")
@pytest.mark.parametrize("version", ["2.20.0", "2.21.0", "2.22.1"])
def test_tensorflow_excludes_the_numpy_that_breaks_its_import(run_pick, version):
    assert "numpy<2.6" in run_pick(f"tensorflow=={version}").json["requirements"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("torch==2.16.0 --gpu v100 --driver 580", "gpu-too-old"),
        ("torch==2.6.0 --gpu rtx5090 --driver 580", "gpu-too-new"),
        ("torch==2.16.0 --gpu h100 --driver 570", "driver-too-old"),
        ("jax --gpu t4 --driver 470 --pypi-only", "driver-too-old"),
        ("jax --cpu x86_64_v2", "cpu-isa"),
        ("jax --platform linux-ppc64le", "cpu-isa"),
        ("jax[cuda12]", "no-gpu"),
        ("torch --backend cuda", "no-gpu"),
        ("torch==2.6.0+cu124 --gpu mi300x", "wrong-vendor-build"),
        ("torch==2.6.0 --gpu gfx1201", "amd-gfx-unsupported"),
        ("torch==2.0.1", "python-version"),
        ("jax[cuda12] --platform windows-amd64 --gpu a100", "no-record"),
        ("jax --gpu mi300x", "rocm-missing-or-old"),
        ("jax[cuda13] --gpu v100 --driver 580", "gpu-too-old"),
        ("torch==2.16.0 jax==0.4.30 --gpu h100 --driver 580", "cuda-major-mismatch"),
        ("jax==0.4.25 numpy>=2", "conflict"),
        ("torch===2.6.0+foo+", "conflict"),
        ("torch==99 --offline", "conflict"),
    ],
)
def test_incompatible_request_is_refused_with_its_cause(run_pick, line, cause):
    result = run_pick(line)
    assert (result.status, result.json["error"]["cause"]) == (1, cause)


def test_refusal_has_a_summary_a_cause_and_a_hint(cli):
    flags = ["--platform", "linux-x86_64", "--python-version", "3.12", *CUTOFF_FLAGS]
    result = cli("pick", "torch==2.16.0", "--gpu", "Tesla V100", "--driver", "580.95.05", *flags)
    rest = " ".join(['--gpu "Tesla V100" --driver 580.95.05', *flags])
    assert (result.status, result.out) == (1, "")
    assert result.err == (
        "error: no build of torch==2.16.0 runs on this machine\n"
        "  torch 2.16.0 (cu132) has code for compute capability 7.5 to 12.0; the Tesla V100 is 7.0.\n"
        f"  hint: torch 2.14.1+cu126 is the newest that runs here: accelpick pick torch {rest}\n"
    )


def test_first_requirement_has_priority_and_a_note_explains_the_downgrade(run_pick):
    flags = "--gpu rtx5090 --driver 570"
    first = run_pick(f"jax>=0.6 torch==2.7.1 {flags}")
    assert first.json["error"]["cause"] == "conflict"
    result = run_pick("torch==2.7.1 jax --gpu h100 --driver 570").json
    assert any("jax is 0.5.3" in note and "nvidia-cudnn-cu12" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("jax --platform windows-amd64 --gpu rtx4090", "jax will run on the CPU"),
        ("torch --gpu gfx1036", "torch will run on the CPU"),
        ("torch --pypi-only", "will run on the CPU"),
        ("torch --gpu k80 --gpu rtx5090 --driver 580", "k80 (sm_37) is left out"),
        ("torch --gpu gfx1103 --gpu h100 --driver 580", "gfx1103 is left out"),
        ("torch --gpu h100", "nvidia_driver 525.60.13"),
        ("torch --gpu gfx1032", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        ("jax[cuda11]", "has no extra named cuda11"),
    ],
)
def test_fallbacks_and_assumptions_are_reported_in_notes(run_pick, line, note):
    assert any(note in text for text in run_pick(line).json["notes"])


def test_build_that_supports_all_gpus_is_preferred(run_pick):
    result = run_pick("torch --gpu v100 --gpu rtx5090 --driver 580").json
    assert result["picks"][0]["version"] == "2.10.0"


def test_broken_driver_is_a_refusal_not_a_cpu_fallback():
    gpus = (Gpu("nvidia", "NVIDIA GPU"),)
    machine = Machine("linux", "x86_64", "3.12", "glibc 2.35", gpus=gpus, driver_error="it hangs")
    with pytest.raises(Refusal) as refusal:
        pick(["jax"], machine)
    assert refusal.value.cause == "driver-broken"
    assert "--backend cpu" in refusal.value.hint
    assert pick(["jax"], machine, Options(backends=["cpu"])).picks[0].backend == "cpu"


def test_exclude_newer_dates_a_vendor_build_by_its_release():
    machine = Description(None, ["v100"], "580", None, "linux-x86_64", "3.12")
    plan = pick(["torch"], machine, Options(exclude_newer="2026-08-01"))
    assert plan.picks[0].version == "2.13.0+cu126"


def test_local_version_in_find_links_cannot_shadow_the_pin(run_pick, tmp_path):
    (tmp_path / "torch-2.16.0+cpu-cp312-cp312-manylinux_2_28_x86_64.whl").touch()
    assert run_pick("torch --gpu h100 --driver 580 -f .").json["requirements"] == ["torch===2.16.0"]


ARCHS = [f"sm_{n}" for n in (37, 52, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120)]
DRIVERS = ["470.256.02", "535.183.01", "570.133.07", "580.95.05", "610.43.02"]


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(["torch", "torchvision", "jax"]), min_size=1, max_size=2, unique=True),
    st.sampled_from(ARCHS),
    st.integers(0, len(DRIVERS) - 2),
    st.sampled_from(["3.10", "3.12", "3.14"]),
)
def test_pick_is_compatible_and_a_newer_driver_keeps_it_satisfiable(
    names, arch, driver_index, python
):
    wheel_index = get_default_wheel_index()
    has_solution = False
    for driver in DRIVERS[driver_index : driver_index + 2]:
        gpus = (Gpu("nvidia", arch, arch),)
        machine = Machine("linux", "x86_64", python, "glibc 2.35", gpus=gpus, nvidia_driver=driver)
        try:
            plan = pick(names, machine)
        except Refusal:
            assert not has_solution
            continue
        has_solution, cuda_majors = True, set()
        for selected in plan.picks[: len(names)]:
            release = Version(Version(selected.version).public)
            builds = rules.get_release_builds(
                wheel_index.get_project(selected.name), release, machine.platform
            )
            build = next(b for b in builds if b.variant == selected.variant)
            assert build.backend == "cuda"
            assert check_compatibility(build, machine, wheel_index=wheel_index).is_compatible
            cuda_majors.add(build.cuda_major)
        assert len(cuda_majors) == 1
