"""Plans are checked against the binaries of wheels that have no entry in the wheel index."""

import json

import pytest
from compiled import LINUX, create_fatbin, create_linked_library
from helpers import H100, NO_GPU, V100, get_installed_versions, on_linux_x86
from packaging.version import Version

from accelpick import limits
from accelpick.models.symbols import hash_symbols
from accelpick.wheel_index.exports import create_exports_record

pytestmark = on_linux_x86

CUDA_12 = create_fatbin("70 80 90", "90", isa=(8, 4))
CUDA_13 = create_fatbin("75 80 90", "90", isa=(9, 0))
AMPERE = create_fatbin("80 86 90", "90", isa=(8, 4))
DRIVER_550 = ("--gpu", "h100", "--driver", "550.54.14")
DRY_RUN = ("--dry-run", "--venv", "new", "--pypi-only")
OLD_SYMBOL, NEW_SYMBOL = "_ZN2at3oldEv", "_ZN2at3newEv"


@pytest.fixture
def publish(index):
    """Return a function that adds a wheel with one library to the index."""

    def add_compiled_wheel(name, version, code=b"", requires=(), fields=None, **library):
        files = {
            f"{name}/__init__.py": "",
            f"{name}/_C.so": create_linked_library(code, **library),
        }
        return index.add(name, version, requires, LINUX, files, sidecar=True, **(fields or {}))

    return add_compiled_wheel


@pytest.fixture
def plan(ok):
    """Return a function that returns a dry run, with its packages by name."""

    def create_plan(*arguments):
        result = ok("install", *arguments, *DRY_RUN)
        return result | {"packages": {item["name"]: item for item in result["packages"]}}

    return create_plan


@pytest.fixture
def torch(index):
    """Publish a torch for CUDA 12 that exports the old symbol, and one for 13 with the new one."""
    for version, symbol in (("2.10.0", OLD_SYMBOL), ("2.11.0", NEW_SYMBOL)):
        files = {"torch/lib/libtorch_cpu.so": create_linked_library(exports=[symbol])}
        requires = ["nvidia-cublas"] if version == "2.11.0" else []
        index.add("torch", version, requires, LINUX, files, sidecar=True)
    index.add("nvidia-cublas", "13.1.0.3", sidecar=True)
    index.add("nvidia-cublas-cu12", "12.8.4.1", sidecar=True)


def get_versions(result):
    return {name: package["version"] for name, package in result["packages"].items()}


def list_scanned_files(index):
    return sorted({path[7:].partition("-py3")[0] for path in index.sent if path.endswith(".whl")})


@pytest.mark.parametrize(
    ("machine", "version", "compatibility", "cause"),
    [
        (H100, "3.0", "gpu", None),
        (DRIVER_550, "2.0", "gpu", "driver-too-old"),
        (V100, "1.0", "gpu", "gpu-too-old"),
        (NO_GPU, "3.0", "cpu", None),
    ],
)
def test_newest_release_that_runs_is_selected(
    index, publish, plan, machine, version, compatibility, cause
):
    for number, code in enumerate([CUDA_12, CUDA_12, AMPERE, CUDA_13]):
        publish("kernels", f"{number}.0", code)
    result = plan("kernels", *machine)
    package = result["packages"]["kernels"]
    assert (package["version"], package["compatibility"]) == (version, compatibility)
    assert next((item["cause"] for item in result["rejected"]), None) == cause
    assert list_scanned_files(index)[0] == f"kernels-{version}"

    index.sent.clear()
    assert plan("kernels", *machine)["packages"] == result["packages"]
    assert list_scanned_files(index) == []


def test_release_without_gpu_code_is_no_solution(index, publish, cli, plan):
    index.add("kernels", "0.1")
    publish("kernels", "1.0")
    publish("kernels", "2.0", AMPERE)
    result = cli("install", "kernels", *V100, *DRY_RUN)
    assert result.status == 1
    assert "kernels 2.0 has code for compute capability 8.0 to 9.0" in result.err
    assert "--backend kernels=cpu" in result.err
    package = plan("kernels", *V100, "--backend", "kernels=cpu")["packages"]["kernels"]
    assert (package["version"], package["compatibility"]) == ("2.0", "cpu")
    assert get_versions(plan("kernels<2", *V100)) == {"kernels": "1.0"}


def test_misspelled_backend_name_is_rejected(index, cli):
    index.add("app", "1.0")
    assert cli("install", "app", "--backend", "trch=cpu", *V100, *DRY_RUN).status == 2


def test_dependant_is_downgraded_for_its_dependency(index, publish, plan):
    publish("kernels", "1.0", CUDA_12)
    publish("kernels", "2.0", CUDA_13)
    index.add("app", "1.0", ["kernels"])
    index.add("app", "2.0", ["kernels>=2"])
    result = plan("app", *DRIVER_550)
    assert get_versions(result) == {"app": "1.0", "kernels": "1.0"}
    (rejection,) = (item for item in result["rejected"] if item["name"] == "app")
    assert rejection["cause"] == "driver-too-old"
    assert "app 2.0 needs kernels 2.0, which needs driver 580" in rejection["message"]
    assert "kernels==1.0" in result["requirements"]


@pytest.mark.parametrize("old_code", [AMPERE, CUDA_12])
def test_dependency_that_cannot_use_the_gpu_stays_on_the_cpu(index, publish, plan, old_code):
    publish("kernels", "1.0", old_code)
    publish("kernels", "2.0", AMPERE)
    index.add("app", "1.0")
    index.add("app", "2.0", ["kernels>=2"])
    result = plan("app", *V100)
    assert get_versions(result) == {"app": "2.0", "kernels": "2.0"}
    assert result["packages"]["kernels"]["compatibility"] == "cpu"
    assert any("kernels 2.0 will run on the CPU only" in note for note in result["notes"])


@pytest.mark.parametrize("has_replacement", [True, False])
def test_dependant_needs_a_replacement_for_a_framework_that_cannot_run(
    index, publish, cli, has_replacement
):
    index.add("cupy-cuda13x", "14.0.1", tag=LINUX)
    publish("kernels", "1.0", CUDA_12)
    index.add("app", "1.0", ["kernels"] if has_replacement else [])
    index.add("app", "2.0", ["cupy-cuda13x"])
    result = cli("install", "app", *V100, *DRY_RUN)
    if has_replacement:
        assert result.status == 0
        assert "app 2.0 needs cupy-cuda13x" in result.out
    else:
        assert result.status == 1
        assert "no build of cupy-cuda13x runs" in result.err


def test_library_that_is_loaded_by_name_is_added_for_a_gpu(publish, torch, plan):
    publish("speech", "1.0", CUDA_12, strings=["libcublas.so.12", "libcublas.so.13"])
    assert get_versions(plan("speech", *NO_GPU)) == {"speech": "1.0"}
    assert get_versions(plan("speech", "torch", *H100)) == {
        "speech": "1.0",
        "torch": "2.11.0",
        "nvidia-cublas": "13.1.0.3",
        "nvidia-cublas-cu12": "12.8.4.1",
    }


def test_colliding_library_selects_the_cuda_major(index, publish, torch, plan):
    publish("speech", "1.0", CUDA_12, needs=["libnccl.so.2"])
    index.add("nvidia-nccl-cu12", "2.27.5")
    assert get_versions(plan("torch", "speech", *H100))["torch"] == "2.10.0"


def test_one_cuda_major_is_preferred_within_a_release(publish, torch, vendor, ok):
    vendor.add("cu129", "torch", "2.11.0+cu129", tag=LINUX)
    publish("speech", "1.0", CUDA_12, strings=["libcublas.so.12"])
    result = ok("install", "torch<2.12", "speech", *H100, "--dry-run", "--venv", "new")
    versions = {package["name"]: package["version"] for package in result["packages"]}
    assert versions == {"speech": "1.0", "torch": "2.11.0+cu129", "nvidia-cublas-cu12": "12.8.4.1"}


def test_torch_exports_the_symbols_that_an_extension_imports(index, publish, torch, plan, cli):
    index.add("text", "0.1")
    publish("text", "1.0", requires=["torch"], needs=["libtorch_cpu.so"], imports=[OLD_SYMBOL])
    assert get_versions(plan("torch", "text", *H100)) == {"text": "1.0", "torch": "2.10.0"}
    assert cli("install", "torch==2.11.0", "text", *H100, *DRY_RUN).status == 1


def test_recorded_exports_spare_the_scan_of_torch(index, publish, torch, plan, tmp_path):
    exports = {
        Version("2.10.0"): hash_symbols([OLD_SYMBOL.encode()]),
        Version("2.11.0"): hash_symbols([NEW_SYMBOL.encode()]),
    }
    hashes = [entry["hashes"]["sha256"][:6] for entry in index.entries["/simple/torch/"]]
    record = create_exports_record(dict(zip(exports, hashes, strict=True)), exports)
    (tmp_path / "overlay/exports").mkdir(parents=True)
    document = {"platforms": {"linux-x86_64": record}}
    (tmp_path / "overlay/exports/torch.json").write_text(json.dumps(document))
    publish("text", "1.0", needs=["libtorch_cpu.so"], imports=[OLD_SYMBOL])
    assert get_versions(plan("text", *H100, "--wheel-index", "overlay"))["torch"] == "2.10.0"
    assert list_scanned_files(index) == ["text-1.0"]


def test_extension_of_numpy_1_caps_numpy(index, publish, plan):
    index.add("numpy", "1.26.4")
    index.add("numpy", "2.2.0")
    strings = ["numpy.core.multiarray", "_ARRAY_API"]
    publish(
        "pandas", "1.5.3", b"", ["numpy"], {"upload_time": "2023-01-19T00:00:00Z"}, strings=strings
    )
    result = plan("numpy", "pandas", *NO_GPU, "--python-version", "3.11")
    assert get_versions(result) == {"numpy": "1.26.4", "pandas": "1.5.3"}


@pytest.mark.parametrize(
    ("driver", "version"), [("550.54.14", "12.4.127"), ("580.95.05", "12.9.86")]
)
def test_ptx_compiler_is_no_newer_than_the_driver(index, publish, plan, driver, version):
    index.add("nvidia-cuda-nvrtc-cu12", "12.4.127")
    index.add("nvidia-cuda-nvrtc-cu12", "12.9.86")
    publish("dynamics", "1.0", needs=["libnvrtc.so.12"], imports=["nvrtcGetPTX"])
    result = plan("dynamics", "--gpu", "h100", "--driver", driver)
    assert get_versions(result)["nvidia-cuda-nvrtc-cu12"] == version


def test_cpu_level_and_glibc_of_the_binaries_outrank_the_tag(publish, plan):
    publish("fast", "1.0")
    publish("fast", "2.0", x86_level=3)
    publish("fast", "3.0", versions=["GLIBC_2.99"])
    assert get_versions(plan("fast", *NO_GPU, "--cpu", "x86_64_v3")) == {"fast": "2.0"}
    assert get_versions(plan("fast", *NO_GPU, "--cpu", "x86_64_v2")) == {"fast": "1.0"}


def test_ordinary_wheels_are_not_read(index, publish, plan):
    publish("pyarrow", "20.0", fields={"upload_time": "2026-01-01T00:00:00Z"})
    entry = publish("parser", "1.0")
    index.files[entry["url"] + ".metadata"] += b"It parses text. " * 20
    result = plan("pyarrow", "parser", *V100)
    assert [package["compatibility"] for package in result["packages"].values()] == [None, None]
    assert list_scanned_files(index) == []


@pytest.mark.parametrize("is_described", [True, False])
def test_wheel_that_was_not_scanned_is_checked_after_its_download(
    index, publish, plan, ok, monkeypatch, is_described
):
    publish("kernels", "1.0", CUDA_12)
    entry = publish("kernels", "2.0", AMPERE + bytes(4096))
    if is_described:
        index.files[entry["url"] + ".metadata"] += b"It multiplies matrices. " * 20
    else:
        monkeypatch.setattr(limits, "MAX_SCANNED_WHEEL_SIZE", entry["size"] - 1)
        package = plan("kernels", *V100)["packages"]["kernels"]
        assert (package["version"], package["compatibility"]) == ("2.0", "unchecked")
    ok("install", "kernels", *V100, "--venv", "env", "--installer", "uv", "--no-verify")
    assert get_installed_versions() == {"kernels": "1.0"}


def test_installed_packages_keep_their_libraries_and_their_torch(publish, torch, ok):
    publish("speech", "1.0", CUDA_12, strings=["libcublas.so.12"])
    publish("text", "1.0", needs=["libtorch_cpu.so"], imports=[OLD_SYMBOL])
    options = (*H100, "--venv", "env", "--pypi-only", "--installer", "uv", "--no-verify")
    ok("install", "speech", *options)
    result = ok("install", "torch", "--dry-run", *options)
    assert ([pick["version"] for pick in result["picks"]], result["remove"]) == (["2.11.0"], [])

    ok("install", "text", *options)
    result = ok("install", "--upgrade", "torch", "--dry-run", *options)
    assert {package["action"] for package in result["packages"]} == {"keep"}


def test_fleet_gets_a_lock_for_each_result_and_sync_checks_it(publish, ok, cli, tmp_path):
    publish("kernels", "1.0", CUDA_12)
    publish("kernels", "2.0", AMPERE)
    (tmp_path / "fleet").mkdir()
    for name, machine in (("volta", V100), ("hopper", H100)):
        (tmp_path / f"fleet/{name}.json").write_text(json.dumps(ok("detect", *machine)))
    ok("lock", "kernels", "--machine", "fleet", "-o", "locks")
    for machine, version in ((V100, "1.0"), (H100, "2.0")):
        result = ok("sync", "locks", *machine, "--dry-run", "--venv", "new")
        assert [package["version"] for package in result["packages"]] == [version]


@pytest.mark.parametrize(("requirement", "status"), [("kernels", 1), ("app", 0)])
def test_sync_scans_a_wheel_that_the_lock_left_unchecked(
    index, publish, ok, cli, monkeypatch, requirement, status
):
    publish("kernels", "2.0", AMPERE)
    index.add("app", "1.0", ["kernels"])
    monkeypatch.setattr(limits, "MAX_SCANNED_WHEEL_SIZE", 0)
    ok("lock", requirement, *V100, "-o", "lock.txt")
    options = ("--venv", "env", "--installer", "uv", "--no-verify", "--json")
    result = cli("sync", "lock.txt", *V100, *options)
    assert result.status == status
    if status:
        assert result.json["error"]["cause"] == "gpu-too-old"
        assert get_installed_versions() == {}
    else:
        assert [package["compatibility"] for package in result.json["packages"]] == [None, "cpu"]


@pytest.mark.parametrize("arguments", [["app"], ["kernels", "--backend", "kernels=cpu"]])
def test_libraries_of_a_package_on_the_cpu_need_not_suit_the_gpu(index, publish, plan, arguments):
    index.add("nvidia-nccl-cu13", "2.28.9")
    publish("kernels", "1.0", CUDA_13, ["nvidia-nccl-cu13"])
    index.add("app", "1.0", ["kernels"])
    packages = plan(*arguments, *V100)["packages"]
    assert [packages[name]["compatibility"] for name in ("kernels", "nvidia-nccl-cu13")] == [
        "cpu"
    ] * 2


def test_dependant_is_not_downgraded_to_a_pin_without_gpu_code(index, publish, plan):
    index.add("kernels", "0.1")
    publish("kernels", "1.0", AMPERE)
    publish("kernels", "2.0", AMPERE)
    for version in ("0.1", "1.0", "2.0"):
        index.add("app", version, [f"kernels=={version}"])
    assert get_versions(plan("app", *V100)) == {"app": "2.0", "kernels": "2.0"}


@pytest.mark.parametrize("has_runnable_release", [True, False])
def test_dependant_with_gpu_code_keeps_a_dependency_for_other_gpus(
    index, publish, plan, has_runnable_release
):
    publish("kernels", "1.0", AMPERE)
    publish("kernels", "2.0", CUDA_12 if has_runnable_release else b"")
    publish("engine", "1.0", CUDA_12)
    publish("engine", "2.0", CUDA_12, ["kernels==1.0"])
    assert get_versions(plan("engine", *V100)) == {"engine": "2.0", "kernels": "1.0"}


@pytest.mark.parametrize("fields", [{"yanked": True}, {}])
def test_yanked_release_or_prerelease_is_no_successor(publish, plan, fields):
    publish("kernels", "1.0")
    version = "2.0" if fields else "2.0rc1"
    publish("kernels", version, CUDA_12, fields=fields)
    assert get_versions(plan(f"kernels=={version}", *V100)) == {"kernels": version}
    assert get_versions(plan("kernels", *V100)) == {"kernels": "1.0"}


@pytest.mark.parametrize("requirements", [["text[torch]"], ["app", "text"]])
def test_optional_torch_must_suit_once_it_is_in_the_plan(index, publish, torch, plan, requirements):
    requires = ["torch; extra == 'torch'"]
    publish("text", "1.0", b"", requires, needs=["libtorch_cpu.so"], imports=[OLD_SYMBOL])
    index.add("app", "1.0", ["torch"])
    assert "torch" not in get_versions(plan("text", *H100))
    assert get_versions(plan(*requirements, *H100))["torch"] == "2.10.0"


def test_release_beyond_the_scan_limit_is_unchecked(publish, plan, monkeypatch):
    publish("kernels", "1.0", CUDA_12)
    publish("kernels", "2.0", AMPERE)
    monkeypatch.setattr(limits, "MAX_SCANNED_RELEASES", 1)
    package = plan("kernels", *V100)["packages"]["kernels"]
    assert (package["version"], package["compatibility"]) == ("1.0", "unchecked")


def test_vendor_library_without_a_known_wheel_is_named(publish, plan):
    publish("kernels", "1.0", CUDA_12, needs=["libcutensor.so.2"])
    assert any("links libcutensor.so.2" in note for note in plan("kernels", *H100)["notes"])
