"""Packages whose builds are selected by distribution name, extra or environment variable."""

import json
from pathlib import Path

import pytest
from fleets import CUDNN, LINUX, create_nvidia_machine
from helpers import (
    H100,
    NO_GPU,
    V100,
    both_formats,
    get_locked_versions,
    on_linux_x86,
    require_interpreter,
    run_pip_freeze,
)

MACHINES = {
    "h100": create_nvidia_machine("sm_90"),
    "h100-570": create_nvidia_machine("sm_90", "570.133.07"),
    "h100-nvcc": create_nvidia_machine("sm_90") | {"cuda_toolkit": "12.4"},
    "v100": create_nvidia_machine("sm_70"),
    "gtx980": create_nvidia_machine("sm_52"),
    "b200": create_nvidia_machine("sm_100"),
    "k80": create_nvidia_machine("sm_37", "470.256.02"),
    "k80-nvcc": create_nvidia_machine("sm_37", "470.256.02") | {"cuda_toolkit": "11.4"},
    "mi300": LINUX | {"gpus": [{"arch": "gfx942"}]},
    "mi300-rocm": LINUX | {"gpus": [{"arch": "gfx942"}], "rocm": "7.1"},
    "cpu": LINUX,
    "core2": LINUX | {"cpu": "x86_64_v2"},
    "arm": LINUX | {"arch": "aarch64", "cpu": None},
    "orin": {
        "os": "linux",
        "arch": "aarch64",
        "libc": "glibc 2.35",
        "jetpack": "6.2",
        "gpus": [{"arch": "sm_87", "integrated": True}],
    },
    "gh200": create_nvidia_machine("sm_90", "570.133.07")
    | {"arch": "aarch64", "cpu": None, "libc": "glibc 2.35"},
    "windows": create_nvidia_machine("sm_89", "581.15") | {"os": "windows", "libc": None},
    "mac": {"os": "macos", "arch": "aarch64", "os_version": "15.1", "gpus": [{"vendor": "apple"}]},
}


@pytest.fixture
def pick(cli):
    def run_pick(machine, request):
        values = MACHINES[machine] | {"python": "3.12"}
        Path("m.json").write_text(json.dumps({k: v for k, v in values.items() if v}))
        arguments = ("--machine", "m.json", "--exclude-newer", "2027-01-02", "--offline", "--json")
        return cli("pick", *request.split(), *arguments).json

    return run_pick


@pytest.mark.parametrize(
    ("machine", "request_text", "expected"),
    [
        ("h100", "tensorflow", "tensorflow 2.22.1 and-cuda"),
        ("gtx980", "tensorflow", "tensorflow 2.16.2 and-cuda"),
        ("cpu", "tensorflow", "tensorflow-cpu 2.22.1 cpu"),
        ("arm", "tensorflow", "tensorflow 2.22.1 cpu"),
        ("windows", "tensorflow", "tensorflow-cpu 2.22.1 cpu"),
        ("h100", "tensorflow torch --backend tensorflow=cpu", "tensorflow-cpu 2.22.1 cpu"),
        ("h100", "cupy", "cupy-cuda13x 14.3.0 cuda13x"),
        ("v100", "cupy", "cupy-cuda12x 14.3.0 cuda12x"),
        ("h100", "cupy torch==2.7.1", "cupy-cuda12x 14.3.0 cuda12x"),
        ("h100", "cupy<14.2", "cupy-cuda13x 14.1.1 cuda13x"),
        ("k80-nvcc", "cupy", "cupy-cuda11x 13.6.0 cuda11x"),
        ("mi300-rocm", "cupy", "cupy-rocm-7-0 14.2.0 rocm-7-0"),
        ("cpu", "cupy --backend cpu", "cupy-cuda13x 14.3.0 cuda13x"),
        ("h100", "onnxruntime", "onnxruntime-gpu 1.32.0 cuda13"),
        ("b200", "onnxruntime", "onnxruntime-gpu 1.28.0 cuda13"),
        ("v100", "onnxruntime", "onnxruntime-gpu 1.26.0 cuda12"),
        ("windows", "onnxruntime", "onnxruntime-gpu 1.32.0 cuda13"),
        ("mi300", "onnxruntime", "onnxruntime 1.32.0 cpu"),
        ("mac", "onnxruntime", "onnxruntime 1.32.0 cpu"),
        ("h100", "cudf", "cudf-cu13 26.10.2 cu13"),
        ("v100", "cuml cudf", "cuml-cu12 26.10.0 cu12"),
        ("h100", "vllm", "vllm 0.36.0 cu132"),
        ("h100-570", "vllm --pypi-only", "vllm 0.19.1 cu129"),
        ("v100", "vllm --pypi-only", "vllm 0.14.1 cu129"),
        ("h100", "faiss", "faiss-gpu 1.15.1 cuda12"),
        ("h100", "faiss-cpu", "faiss-cpu 1.16.1 cpu"),
        ("cpu", "faiss", "faiss-cpu 1.16.1 cpu"),
        ("h100", "bitsandbytes", "bitsandbytes 0.51.0 cuda132"),
        ("v100", "bitsandbytes", "bitsandbytes 0.51.0 cuda126"),
        ("h100", "bitsandbytes torch==2.8.0+cu129", "bitsandbytes 0.49.2 cuda129"),
        ("mi300", "bitsandbytes", "bitsandbytes 0.51.0 rocm72"),
        ("mac", "bitsandbytes", "bitsandbytes 0.51.0 cpu"),
        ("h100-nvcc", "llama-cpp-python", "llama-cpp-python 0.3.38 cuda12"),
        ("mac", "llama-cpp-python", "llama-cpp-python 0.3.38 metal"),
        ("cpu", "paddlepaddle", "paddlepaddle 3.3.1 cpu"),
        ("h100", "spacy", "spacy 3.8.21 cpu"),
        ("h100", "spacy --backend spacy=cuda", "spacy 3.8.21 cupy"),
        ("mi300-rocm", "jax", "jax 0.12.0 rocm7-local"),
        ("orin", "cupy", "cupy-cuda12x 14.3.0 cuda12x"),
        ("h100", "cudf torch", "cudf-cu13 26.10.2 cu13"),
        ("h100", "triton", "triton 3.9.0 None"),
        ("gtx980", "torch==2.7.1 triton==3.3.1", "torch 2.7.1 cu126"),
    ],
)
def test_expected_build_is_picked(pick, machine, request_text, expected):
    first_pick = pick(machine, request_text)["picks"][0]
    assert "{name} {version} {variant}".format(**first_pick) == expected


@pytest.mark.parametrize(
    ("machine", "request_text", "cause"),
    [
        ("cpu", "cupy", "no-gpu"),
        ("cpu", "vllm", "no-gpu"),
        ("mi300", "cudf", "wrong-vendor-build"),
        ("mi300", "jax", "rocm-missing-or-old"),
        ("core2", "tensorflow", "cpu-isa"),
        ("k80", "cupy", "ptxas-missing-or-old"),
        ("gtx980", "cudf", "gpu-too-old"),
        ("gtx980", "triton", "gpu-too-old"),
        ("b200", "triton==3.2.0", "gpu-too-new"),
        ("b200", "onnxruntime-gpu==1.32.0", "gpu-too-new"),
        ("h100", "cupy-cuda12x vllm==0.36.0", "cuda-major-mismatch"),
        ("h100", "llama-cpp-python", "ptxas-missing-or-old"),
        ("gh200", "onnxruntime", "driver-too-old"),
        ("windows", "vllm", "unsupported-platform"),
        ("mac", "pyg-lib", "no-record"),
        ("h100", "tensorflow[and-cuda] tensorflow-cpu", "duplicate-packages"),
        # The resolver must not fall back to a spaCy release without that extra.
        ("h100", "spacy[cuda12x]", "ptxas-missing-or-old"),
    ],
)
def test_incompatible_request_is_refused_with_its_cause(pick, machine, request_text, cause):
    assert pick(machine, request_text)["error"]["cause"] == cause


@pytest.mark.without_hints
def test_refusal_does_not_blame_a_build_that_has_an_alternative(pick):
    error = pick("v100", "bitsandbytes==0.49.1 xformers==0.0.30 triton>=3.4 --pypi-only")["error"]
    assert error["cause"] == "conflict"
    assert "torch 2.7.0 (cu126) needs triton==3.3.0" in error["message"]


def test_cuda_libraries_are_required_with_bounds_for_the_gpu(pick):
    requirements = set(pick("v100", "onnxruntime")["requirements"])
    assert {
        "nvidia-curand-cu12",
        "nvidia-cudnn-cu12==9.*",
        "nvidia-cudnn-cu12<9.11",
    } <= requirements
    assert "nvidia-cuda-nvrtc-cu12>=12.8" in pick("b200", "cupy-cuda12x")["requirements"]
    assert pick("cpu", "onnxruntime-gpu")["requirements"] == ["onnxruntime-gpu==1.32.0"]


def test_jetson_uses_its_system_cuda_libraries(pick):
    assert pick("orin", "spacy --backend spacy=cuda")["requirements"][-2:] == [
        "cupy-cuda12x==14.3.0",
        "blis==1.3.4",
    ]


def test_vendor_copy_of_a_pypi_build_has_the_same_pins(pick):
    assert pick("h100", "cupy[ctk] torch")["picks"][1]["version"] == "2.15.0"


def test_release_without_a_gpu_build_suggests_a_release_with_one(pick):
    error = pick("h100", "onnxruntime==1.20.1")["error"]
    assert "1.20.1 has no cuda build" in error["message"]
    assert "onnxruntime-gpu" in error["hint"]


def test_source_build_targets_the_machines_gpu(pick):
    arguments = pick("h100-nvcc", "llama-cpp-python")["env"]["CMAKE_ARGS"]
    assert arguments == "-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=90"


def test_transitive_triton_is_not_listed_as_a_pick(pick):
    assert [p["name"] for p in pick("gtx980", "torch --pypi-only")["picks"]] == ["torch"]


@on_linux_x86
class TestSubstitutesInAnEnvironment:
    @pytest.fixture(autouse=True)
    def _publish_packages(self, index):
        for name in ("onnxruntime", "onnxruntime-gpu"):
            index.add(name, "1.28.0", files={"onnxruntime.py": f"NAME = {name!r}"})
        for name in ("tensorflow", "tensorflow-cpu"):
            index.add(name, "2.21.0")
        index.add("cupy-cuda13x", "14.3.0")
        for library in [
            "cublas",
            "cuda-nvrtc",
            "cuda-runtime",
            "cufft",
            "curand",
            "cusolver",
            "cusparse",
        ]:
            index.add(f"nvidia-{library}", "13.0")
        index.add("nvidia-cudnn-cu13", CUDNN)
        for name, dependency in (
            ("speech", "onnxruntime"),
            ("keras", "tensorflow"),
            ("maths", "cupy"),
        ):
            index.add(name, "1", [dependency])

    @pytest.fixture
    def install(self, ok):
        return lambda *arguments: ok("install", *arguments, "--venv", "env", "--no-verify")

    def test_dependency_keeps_the_cpu_distribution_until_requested_directly(self, install):
        assert any("runs only on the CPU" in note for note in install("speech", *H100)["notes"])
        assert "onnxruntime==1.28.0" in run_pip_freeze()
        assert install("onnxruntime", *H100)["remove"] == ["onnxruntime"]
        assert {"onnxruntime-gpu==1.28.0", "speech==1"} <= set(run_pip_freeze())
        for machine in (H100, NO_GPU):
            plan = install("onnxruntime", "speech", *machine)
            assert {package["action"] for package in plan["packages"]} == {"keep"}

    def test_cpu_distribution_is_replaced_by_the_name_that_a_dependency_requires(self, pins):
        assert pins("tensorflow") == {"tensorflow-cpu": "2.21.0"}
        assert pins("tensorflow", "keras") == {"tensorflow": "2.21.0", "keras": "1"}

    def test_dependency_without_wheels_resolves_to_a_substitute(self, ok):
        plan = ok("pick", "maths", *H100)
        assert "cupy-cuda13x==14.3.0" in plan["requirements"]
        assert plan["no_deps"]
        assert not ok("pick", "cupy", *H100)["no_deps"]

    def test_release_older_than_the_rules_is_not_substituted(self, index, pins):
        for name in ("onnxruntime", "onnxruntime-gpu"):
            index.add(name, "1.8.0")
        assert pins("onnxruntime==1.8.0", *H100) == {"onnxruntime": "1.8.0"}

    @pytest.mark.parametrize("requirement", ["tensorflow", "tensorflow[and-cuda]"])
    def test_gpu_distribution_satisfies_a_dependency_on_the_cpu_distribution(
        self, index, pins, requirement
    ):
        index.add("small", "1", ["tensorflow-cpu"])
        assert pins(requirement, "small", *H100) == {"tensorflow": "2.21.0", "small": "1"}

    def test_relocking_preserves_the_locked_substitute(self, ok):
        ok("lock", "tensorflow", "keras", "-o", "r.txt", *NO_GPU)
        ok("lock", "tensorflow", "-o", "r.txt", *NO_GPU)
        assert get_locked_versions("r.txt") == {"tensorflow": "2.21.0"}

    def test_upgrade_package_accepts_the_base_name(self, index, ok):
        ok("lock", "onnxruntime", "-o", "r.txt", *H100)
        index.add("onnxruntime-gpu", "1.30.0")
        ok("lock", "-o", "r.txt", "--upgrade-package", "onnxruntime", "--refresh")
        assert get_locked_versions("r.txt")["onnxruntime-gpu"] == "1.30.0"

    def test_hash_pin_disables_substitution(self, index, pins):
        digest = index.entries["/simple/onnxruntime/"][0]["hashes"]["sha256"]
        Path("r.txt").write_text(f"onnxruntime==1.28.0 --hash=sha256:{digest}")
        assert pins("-r", "r.txt", *H100) == {"onnxruntime": "1.28.0"}

    def test_retarget_reselects_the_substitute(self, pins):
        Path("r.txt").write_text("onnxruntime-gpu==1.28.0\nnvidia-cublas==13.0")
        assert pins("-r", "r.txt", "--retarget") == {"onnxruntime": "1.28.0"}

    @both_formats
    def test_lock_records_whether_the_cpu_distribution_was_intended(self, ok, cli, lock):
        ok("lock", "onnxruntime", "-o", lock, *H100)
        assert "onnxruntime-gpu" in get_locked_versions(lock)
        assert cli("sync", lock, *V100, "--dry-run").status == 1
        for request, status in (("onnxruntime", 1), ("speech", 0)):
            Path(lock).unlink()
            ok("lock", request, "-o", lock, *NO_GPU)
            assert cli("sync", lock, *H100, "--dry-run").status == status

    def test_gpu_kernel_check_is_skipped_without_a_gpu(self, ok):
        (check,) = ok("install", "maths", *NO_GPU, "--venv", "env")["checks"]
        assert (check["name"], check["status"]) == ("cupy-cuda13x", "not run")


@pytest.mark.pypi
@pytest.mark.without_hints
def test_vllm_gets_one_cuda_major(ok, wheel_index):
    Path("m.json").write_text(
        json.dumps(MACHINES["h100-570"] | {"python": "3.12", "libc": "glibc 2.35"})
    )
    arguments = ("--machine", "m.json", "--pypi-only", "--exclude-newer", "2027-01-02", "--dry-run")
    versions = {p["name"]: p["version"] for p in ok("install", "vllm", *arguments)["packages"]}
    assert {wheel_index.infer_cuda_major(name) for name in versions} == {None, 12}
    assert (versions["vllm"], versions["torch"]) == ("0.19.1", "2.10.0")
    assert versions["cuda-bindings"].startswith("12.")


def test_library_shared_by_all_cuda_majors_does_not_restrict_versions(index, pins):
    index.add("server", "1")
    index.add("server", "2", ["nvidia-cutlass-dsl-libs-cu12", "nvidia-cutlass-dsl-libs-cu13"])
    for major in (12, 13):
        index.add(f"nvidia-cutlass-dsl-libs-cu{major}", "4.8.0")
    assert pins("server", *H100)["server"] == "2"


@pytest.mark.pypi
@on_linux_x86
@pytest.mark.slow
def test_real_packages_run_their_kernels(ok):
    require_interpreter("3.14", "3.13", "3.12", "3.11")
    checks = ok("install", "onnxruntime", "faiss", "thinc", *NO_GPU, "--venv", "env")["checks"]
    assert {c["name"]: c["status"] for c in checks} == dict.fromkeys(
        ("blis", "faiss-cpu", "onnxruntime", "thinc"), "ok"
    )
