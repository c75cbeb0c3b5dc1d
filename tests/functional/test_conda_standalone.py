"""conda's packages outside every family: CUDA builds, run-time compilers and CPU baselines."""

import pytest
from channels import get_cuda_dependencies
from fleets import LINUX, create_nvidia_machine, write_machine_files
from helpers import NO_GPU, V100

CONDA = ("--installer", "conda", "--platform", "linux-x86_64")
OLD_DRIVER = ("--gpu", "h100", "--driver", "550.54.15")
NEW_DRIVER = ("--gpu", "h100", "--driver", "580.95.05")


@pytest.fixture(autouse=True)
def _publish_packages(channel):
    channel.add_python()
    for version in ("12.2", "12.4", "12.9", "13.0"):
        channel.add("cuda-version", version, constrains=[f"__cuda >={version[:2]}"])
    for version, toolkit in (("3.2.0", "12.9"), ("3.4.0", "13.0")):
        channel.add("xgboost", version, "cpu_h_1", build_number=1)
        build = f"cuda{toolkit.replace('.', '')}_h_0"
        channel.add("xgboost", version, build, get_cuda_dependencies(toolkit))
    for version, toolkit in (("8.1.0", "12.2"), ("8.6.0", "12.9")):
        channel.add("openmm", version, "h_0", [f"cuda-version >={toolkit},<13"])
    for version in ("2.3.5", "2.4.0"):
        channel.add("numpy", version)
    for version in ("1.43.0", "1.44.0"):
        constrains = [f"polars-runtime-compat =={version}"]
        channel.add("polars", version, "0", [f"polars-runtime-32 {version}"], constrains=constrains)
        channel.add("polars-runtime-32", version)
    channel.add("polars-runtime-compat", "1.43.0")


@pytest.fixture
def plan_install(ok):
    return lambda *arguments: ok("install", *arguments, *CONDA, "--dry-run", "-p", "new")


def get_builds(plan):
    return {p["name"]: f"{p['version']} {p['build'].partition('_')[0]}" for p in plan["packages"]}


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (NEW_DRIVER, "3.4.0 cuda130"),
        (V100, "3.2.0 cuda129"),
        (NO_GPU, "3.4.0 cpu"),
        ((*NEW_DRIVER, "--backend", "xgboost=cpu"), "3.4.0 cpu"),
    ],
)
def test_requested_package_gets_the_newest_cuda_build_that_runs(plan_install, machine, expected):
    plan = plan_install("xgboost", *machine)
    assert get_builds(plan)["xgboost"] == expected
    [package] = [package for package in plan["packages"] if package["name"] == "xgboost"]
    assert package["compatibility"] == ("cpu" if "cpu" in expected else "unchecked")
    causes = [item["cause"] for item in plan["rejected"] if item["name"] == "xgboost"]
    assert causes == (["gpu-too-old"] if machine is V100 else [])


def test_compatibility_is_the_same_for_install_and_sync(channel, plan_install, ok):
    dependencies = [*get_cuda_dependencies("12.9"), "libcublas", "numpy"]
    channel.add_module("pytorch", "2.10.0", "cuda129_mkl_py_h_0", dependencies, "torch")
    channel.add("libcublas", "12.9.1", depends=["cuda-version 12.9.*"])
    expected = {
        "pytorch": "gpu",
        "libcublas": "gpu",
        "xgboost": "unchecked",
        "cuda-version": None,
        "numpy": None,
    }
    ok("lock", "torch", "xgboost", *V100, *CONDA, "-o", "conda.txt")
    synced = ok("sync", "conda.txt", "-p", "new", "--dry-run", *V100, *CONDA[2:])
    for plan in (plan_install("torch", "xgboost", *V100), synced):
        values = {package["name"]: package["compatibility"] for package in plan["packages"]}
        assert values.items() >= expected.items()


def test_backend_of_an_unknown_package_is_an_input_error(cli):
    result = cli("pick", "xgboost", "--backend", "xgbost=cpu", *V100, *CONDA, "--json")
    assert result.json["error"]["cause"] == "bad-input"


def test_discontinued_cuda_builds_do_not_hold_a_package_back(channel, plan_install):
    channel.add("xgboost", "4.0.0", "cpu_h_0")
    plan = plan_install("xgboost", *NEW_DRIVER)
    assert get_builds(plan)["xgboost"] == "4.0.0 cpu"
    assert any("whose last build is 3.4.0" in note for note in plan["notes"])


def test_runtime_compiler_of_a_dependency_is_not_newer_than_the_driver(channel, plan_install, cli):
    channel.add("simulator", "1.0", depends=["openmm"])
    builds = get_builds(plan_install("simulator", *OLD_DRIVER))
    assert (builds["openmm"], builds["cuda-version"]) == ("8.1.0 h", "12.4 0")
    error = cli("pick", "openmm>=8.6", *OLD_DRIVER, *CONDA, "--json").json["error"]
    assert error["cause"] == "driver-too-old"
    assert "openmm compiles kernels at run time with cuda-nvrtc 12.9" in error["message"]


@pytest.mark.parametrize(("linker", "toolkit"), [((), "12.4 0"), (("cuda-core",), "12.9 0")])
def test_numba_needs_an_old_compiler_only_without_a_linker(channel, plan_install, linker, toolkit):
    channel.add("numba-cuda", "0.20.0")
    channel.add("cuda-core", "0.3.0")
    channel.add("cuda-nvcc-impl", "12.0", depends=["cuda-version"])
    for version in ("12.4", "12.9"):
        channel.add("cuda-nvrtc", version, depends=[f"cuda-version {version}.*"])
    plan = plan_install("numba-cuda", *linker, *OLD_DRIVER)
    assert get_builds(plan)["cuda-nvrtc"] == toolkit


def test_builds_above_the_cpu_baseline_are_replaced_or_refused(plan_install, cli):
    assert get_builds(plan_install("numpy", *NO_GPU, "--cpu", "x86_64"))["numpy"] == "2.3.5 0"
    assert "polars-runtime-compat" not in get_builds(plan_install("polars", *NO_GPU))
    builds = get_builds(plan_install("polars", *NO_GPU, "--cpu", "x86_64_v2"))
    assert builds["polars"] == builds["polars-runtime-compat"] == "1.43.0 0"
    result = cli("pick", "polars", *NO_GPU, "--cpu", "x86_64", *CONDA, "--json")
    assert result.json["error"]["cause"] == "cpu-isa"


@pytest.mark.parametrize(
    ("name", "other_machine", "cause"),
    [
        ("openmm", create_nvidia_machine("sm_90", "550.54.15"), "driver-too-old"),
        ("polars", LINUX | {"cpu": "x86_64_v2"}, "cpu-isa"),
    ],
)
def test_lock_is_refused_where_the_rules_exclude_it(ok, cli, name, other_machine, cause):
    ok("lock", name, "--installer", "conda", *write_machine_files("h100"), "-o", "conda.txt")
    arguments = ["sync", "conda.txt", "-p", "new", "--dry-run"]
    ok(*arguments, *write_machine_files("h100"))
    result = cli(*arguments, *write_machine_files(other=other_machine), "--json")
    assert result.json["error"]["cause"] == cause
