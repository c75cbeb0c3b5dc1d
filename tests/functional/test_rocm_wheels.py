"""Builds that require ROCm as wheels, from AMD's indexes and from PyTorch's."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from amd_indexes import ROCM_7_PATH, ROCM_10_PATH, TARGETS, AmdIndex, add_sdk
from amd_indexes import list_device_requirements as list_extras
from compiled import create_elf_library, create_offload_bundle
from helpers import (
    HOST_TAG,
    NO_GPU,
    both_formats,
    both_installers,
    get_installed_versions,
    get_locked_versions,
    on_linux_x86,
    run_plain_installer,
)
from trees import without_a_driver
from wheel_indexes import HOST_PYTHON

from accelpick.lockfile.store import read_locks
from accelpick.scripts.runtime.lock_selection import check_lock
from accelpick.scripts.script_data import build_script_data
from accelpick.wheel_index.default import set_default_wheel_index
from accelpick.wheel_index.files import BUNDLED_DIRECTORY
from accelpick.wheel_index.model import WheelIndex

pytestmark = [on_linux_x86, pytest.mark.wheel_index("bundled")]
LINUX = ("--platform", "linux-x86_64", "--python-version", "3.12")
WINDOWS = ("--platform", "windows-x86_64", "--python-version", "3.12")
TORCH = "2.15.0+rocm10.2.0"
GFX1100_VERSIONS = {
    "torch": TORCH,
    "amd-torch-device-gfx1100": TORCH,
    "amd-torch-device-gfx110x": TORCH,
    "triton": "3.8.0+git4cff872c.rocm10.2.0",
    "rocm": "10.2.0",
    "rocm-sdk-core": "10.2.0",
    "rocm-sdk-libraries": "10.2.0",
    "rocm-sdk-device-gfx1100": "10.2.0",
    "filelock": "3.0",
}
HIP_FILES = {"torch/lib/libtorch_hip.so": create_elf_library(create_offload_bundle("942 1100"))}
HOST_PYTHON_AMENDMENT = f"""
[[amend]]
projects = ["torch", "torchvision", "torchaudio"]
rows = [{{ variant = "rocm*", pythons = "3.12 {HOST_PYTHON}" }}]
"""


@pytest.fixture(scope="module")
def host_wheel_index(tmp_path_factory):
    """Return the bundled wheel index, in which ROCm builds also exist for the host's Python."""
    directory = tmp_path_factory.mktemp("rocm") / "wheel_index"
    shutil.copytree(BUNDLED_DIRECTORY, directory)
    with open(directory / "families/torch.toml", "a") as file:
        file.write(HOST_PYTHON_AMENDMENT)
    return WheelIndex(directory)


@pytest.fixture
def amd(index, vendor, host_wheel_index, monkeypatch):
    """Return AMD's indexes. Each index has a decoy of a project that another one serves."""
    set_default_wheel_index(host_wheel_index)
    server = AmdIndex()
    monkeypatch.setenv("ACCELPICK_MIRROR", ",".join([vendor.mirror, *server.mirrors]))
    server.add_torch("7.14.1", "2.12.0", "0.27.0", "2.11.0")
    server.add_torch("10.0.0", "2.13.0", "0.28.0", "2.11.0.2")
    server.add_torch("10.2.0", "2.15.0", "0.29.2", "2.11.1")
    for root in (ROCM_7_PATH, ROCM_10_PATH):
        server.add_wheel(root, "filelock", "99.0")
    index.add("filelock", "3.0")
    index.add("numpy", "2.3.0")
    for name in ("rocm", "rocm-sdk-core", "triton"):
        index.add(name, "99.0")
    for variant in ("rocm7.2", "rocm7.1"):
        vendor.add(variant, "torch", f"2.11.0+{variant}", tag=HOST_TAG)
    yield server
    server.close()


def install(ok, *arguments, gpus=("gfx1100",)):
    gpu_flags = [flag for gpu in gpus for flag in ("--gpu", gpu)]
    return ok("install", *arguments, *gpu_flags, "--venv", "env", "--no-verify")


def list_device_targets(versions):
    return sorted(name.rpartition("-")[2] for name in versions if "sdk-device" in name)


def pick(ok, *arguments):
    return ok("pick", *arguments, "--offline")


def test_install_takes_only_the_device_wheels_of_the_gpu(ok, amd):
    install(ok, "torch")
    assert get_installed_versions() == GFX1100_VERSIONS


def test_rocm_7_comes_from_the_legacy_index(pins, amd):
    versions = pins("torch==2.12.0", "torchvision", "torchaudio", "--gpu", "mi300x")
    assert versions["torchaudio"] == "2.11.0+rocm7.14.1"
    assert versions["amd-torchvision-device-gfx942"] == "0.27.0+rocm7.14.1"
    assert versions["rocm-sdk-device-gfx942"] == "7.14.1"


def test_pytorch_build_takes_the_sdk_from_its_own_index(pins, amd, vendor):
    add_sdk(vendor, "/whl/rocm10.0", "10.0.0")
    requires = ["rocm[libraries,device-all]==10.0.*"]
    vendor.add("rocm10.0", "torch", "2.15.0+rocm10.0", requires, HOST_TAG, files=HIP_FILES)
    versions = pins("torch==2.15.0+rocm10.0", "--gpu", "mi300x")
    assert list_device_targets(versions) == sorted(TARGETS)
    assert not amd.paths
    assert pins("torch", "--gpu", "mi300x")["torch"] == TORCH


@pytest.mark.slow
def test_two_kinds_of_gpu_get_the_union(pins, amd):
    versions = pins("torch", "--gpu", "gfx1100", "--gpu", "gfx1201")
    assert list_device_targets(versions) == ["gfx1100", "gfx1201"]


@pytest.mark.slow
def test_requested_device_extra_adds_a_target(cli, pins, amd):
    versions = pins("torch[device-gfx942]", "--gpu", "gfx1100")
    assert list_device_targets(versions) == ["gfx1100", "gfx942"]
    result = cli("pick", "torch[device-gfx9999]", "--gpu", "gfx1100", *LINUX, "--offline")
    assert "has no device wheel for gfx9999" in result.err


@pytest.mark.slow
def test_follower_release_that_only_amd_has(pins, amd):
    versions = pins("torch==2.13.0+rocm10.0.0", "torchaudio", "--gpu", "gfx1100")
    assert versions["torchaudio"] == "2.11.0.2+rocm10.0.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("requirements", "expected_version"),
    [
        (["rocm[devel]"], "10.2.0"),
        (["rocm[devel]<8"], "7.14.1"),
        (["rocm[devel]", "torch==2.12.0+rocm7.14.1"], "7.14.1"),
        (["rocm[devel]==10.0.0", "torch"], "10.0.0"),
    ],
)
def test_requested_sdk_is_never_the_placeholder(pins, amd, requirements, expected_version):
    versions = pins(*requirements, "--gpu", "gfx1100")
    assert versions["rocm-sdk-devel"] == expected_version


@pytest.mark.slow
def test_wheel_by_url_gets_its_dependencies_from_its_publisher(ok, amd):
    (entry,) = [item for item in amd.entries[f"{ROCM_10_PATH}/torch/"] if TORCH in item["filename"]]
    install(ok, f"torch @ {amd.root}{entry['url']}")
    assert get_installed_versions() == GFX1100_VERSIONS


@pytest.mark.slow
@both_installers
def test_installed_build_is_kept_and_gains_a_missing_device_wheel(ok, amd, installer):
    install(ok, "torch==2.13.0", "--installer", installer)
    amd.requests.clear()
    assert {package["action"] for package in install(ok, "torch")["packages"]} == {"keep"}
    assert not amd.paths
    install(ok, "torch", "--installer", installer, gpus=["gfx1151"])
    versions = get_installed_versions()
    assert versions["torch"] == "2.13.0+rocm10.0.0"
    assert list_device_targets(versions) == ["gfx1100", "gfx1151"]


@pytest.mark.slow
def test_doctor_reports_a_missing_device_wheel(ok, cli, amd):
    install(ok, "torch")
    findings = cli("doctor", "--venv", "env", "--gpu", "gfx1201", "--json").json["findings"]
    assert "amd-gfx-unsupported" in [finding["cause"] for finding in findings]


@pytest.mark.slow
def test_upgrade_replaces_the_device_wheels(ok, amd):
    install(ok, "torch==2.12.0")
    install(ok, "torch", "--upgrade")
    assert get_installed_versions() == GFX1100_VERSIONS


@pytest.mark.slow
def test_cpu_build_removes_the_device_wheels_of_torch(ok, amd, vendor):
    vendor.add("cpu", "torch", "2.15.0+cpu", tag=HOST_TAG)
    install(ok, "torch")
    install(ok, "torch", "--backend", "cpu")
    versions = get_installed_versions()
    assert versions["torch"] == "2.15.0+cpu"
    assert not [name for name in versions if name.startswith("amd-torch")]


@pytest.mark.slow
def test_login_node_gives_a_follower_the_installed_targets(ok, amd):
    install(ok, "torch")
    ok("install", "torchvision", *NO_GPU, "--venv", "env", "--no-verify")
    assert get_installed_versions()["amd-torchvision-device-gfx1100"] == "0.29.2+rocm10.2.0"


@pytest.mark.slow
@both_installers
@both_formats
def test_lock_is_synced_only_where_it_has_device_wheels(ok, cli, amd, installer, lock):
    ok("lock", "torch", "--gpu", "gfx1100", "-o", lock)
    first_text = Path(lock).read_text()
    assert get_locked_versions(lock) == GFX1100_VERSIONS
    ok("lock", "torch", "--gpu", "gfx1100", "-o", lock)
    assert Path(lock).read_text() == first_text
    sync = ("sync", lock, "--venv", "env", "--no-verify", "--installer", installer)
    assert "has no code for gfx1201" in cli(*sync, "--gpu", "gfx1201").err
    ok(*sync, "--gpu", "gfx1100")
    assert get_installed_versions() == GFX1100_VERSIONS


@pytest.mark.slow
@both_installers
def test_printed_command_installs_the_plan(ok, amd, installer):
    plan = ok("pick", "torch", "--gpu", "gfx1100", "--installer", installer)
    (command,) = plan["commands"]
    arguments = shlex.split(command.partition(" install ")[2])
    process = run_plain_installer(installer, *arguments)
    assert process.returncode == 0, process.stderr
    assert get_installed_versions() == GFX1100_VERSIONS


@pytest.mark.slow
def test_frozen_environment_is_installed_again(pins, amd):
    lines = [f"{name}=={version}\n" for name, version in sorted(GFX1100_VERSIONS.items())]
    Path("frozen.txt").write_text("".join(lines))
    assert pins("-r", "frozen.txt", "--gpu", "gfx1100") == GFX1100_VERSIONS


@pytest.mark.slow
def test_pytorch_wheel_by_url_takes_the_sdk_from_its_index(pins, amd, vendor):
    add_sdk(vendor, "/whl/rocm7.14", "7.14.0")
    requires = ["rocm[libraries,device-all]==7.14.*"]
    entry = vendor.add("rocm7.14", "torch", "2.14.0+rocm7.14", requires, HOST_TAG, files=HIP_FILES)
    url = f"{vendor.root}/whl/rocm7.14/{entry['filename']}"
    assert pins(f"torch @ {url}", "--gpu", "mi300x")["rocm-sdk-core"] == "7.14.0"


@pytest.mark.slow
def test_windows_lock_has_the_windows_wheels(ok, amd):
    tag = "cp312-cp312-win_amd64"
    requires = list_extras(lambda target: [f"amd-torch-device-{target}=={TORCH}"])
    amd.add_wheel(ROCM_10_PATH, "torch", TORCH, ["rocm==10.2.0", *requires], tag)
    amd.add_wheel(ROCM_10_PATH, "amd-torch-device-gfx1151", TORCH, [], tag)
    amd.add_wheel(ROCM_10_PATH, "rocm-sdk-core", "10.2.0", [], "py3-none-win_amd64")
    ok("lock", "torch", "--gpu", "gfx1151", *WINDOWS, "-o", "pylock.toml")
    assert get_locked_versions("pylock.toml")["amd-torch-device-gfx1151"] == TORCH
    assert "linux_x86_64" not in Path("pylock.toml").read_text()


@pytest.mark.slow
@without_a_driver
def test_script_selects_the_lock_with_the_device_wheels(ok, amd, wheel_index):
    for target in ("gfx1100", "gfx1151"):
        machine = pick(ok, "numpy", "--gpu", target)["machine"]
        Path(f"{target}.json").write_text(json.dumps(machine))
    machines = ("--machine", "gfx1100.json", "--machine", "gfx1151.json")
    ok("lock", "torch", *machines, "-o", "locks/")
    locks = read_locks(Path("locks"), wheel_index=wheel_index)
    data = build_script_data({path.name: lock for path, lock in locks.items()}, Path(), {})
    for target in ("gfx1100", "gfx1151"):
        machine = json.loads(Path(f"{target}.json").read_text())
        machine["gpus"][0]["integrated"] = target == "gfx1151"
        matches = [
            list_device_targets(entry.name for entry in lock.entries)
            for lock, script_lock in zip(locks.values(), data.locks, strict=True)
            if check_lock(script_lock, machine | {"wsl": True}).is_compatible
        ]
        assert matches == [[target]]


@pytest.mark.slow
@without_a_driver
def test_script_installs_the_device_wheels(ok, amd):
    ok("bootstrap", "torch", "--gpu", "gfx1100", "-o", "setup.sh")
    lock_name = f"linux-x86_64-py{HOST_PYTHON.replace('.', '')}-rocm"
    subprocess.run(["sh", "setup.sh", "--lock", lock_name, "--no-verify"], check=True)
    assert get_installed_versions(".venv") == GFX1100_VERSIONS


@pytest.mark.slow
def test_bitsandbytes_pairs_with_rocm_10_by_its_hip_version(ok):
    plan = pick(ok, "bitsandbytes", "--gpu", "gfx1151", *WINDOWS)
    variants = {item["name"]: item["variant"] for item in plan["picks"]}
    assert variants["bitsandbytes"] == "rocm715"
    assert variants["torch"].startswith("rocm10.")


def test_onnxruntime_uses_migraphx_only_with_a_system_rocm(ok, cli):
    machine = ("--gpu", "mi300x", *LINUX)
    (selected,) = pick(ok, "onnxruntime", "--rocm", "7.1", *machine)["picks"]
    assert (selected["name"], selected["version"]) == ("onnxruntime-migraphx", "1.24.2")
    plan = pick(ok, "onnxruntime", *machine)
    assert plan["picks"][0]["backend"] == "cpu"
    assert any("needs a system ROCm" in note for note in plan["notes"])
    assert "needs a system ROCm" in cli("pick", "onnxruntime-migraphx", *machine, "--offline").err


@pytest.fixture
def jax_index(index):
    """Add jax 0.12.0, which has no device extras, and 0.12.2, whose PJRT wheel PyPI lacks."""
    for version in ("0.12.0", "0.12.2"):
        requires = [f"jaxlib=={version}", f"jax-rocm7-plugin=={version}; extra == 'rocm7-local'"]
        plugin_requires = [f"jax-rocm7-pjrt=={version}"]
        if version == "0.12.2":
            plugin = "jax-rocm7-plugin[device-{},with-rocm]==0.12.2.*; extra == '{}'".format
            requires += [plugin("all", "rocm"), plugin("gfx942", "rocm7-device-gfx942")]
            plugin_requires += list_extras(lambda target: [f"rocm[device-{target}]>=7.14,<8"])
            plugin_requires.append("rocm[libraries]>=7.14,<8; extra == 'with-rocm'")
        index.add("jax", version, requires)
        index.add("jaxlib", version, tag=HOST_TAG)
        index.add("jax-rocm7-plugin", version, plugin_requires, tag=HOST_TAG)
    index.add("jax-rocm7-pjrt", "0.12.0", tag=HOST_TAG)


@pytest.mark.slow
@pytest.mark.parametrize("requirement", ["jax", "jax[rocm]"])
@pytest.mark.parametrize("expected_version", ["0.12.0", "0.12.2"])
def test_jax_needs_no_system_rocm(ok, amd, jax_index, requirement, expected_version):
    if expected_version == "0.12.2":
        amd.add_wheel(ROCM_7_PATH, "jax-rocm7-pjrt", "0.12.2+rocm7.14.1")
    install(ok, requirement, gpus=["mi300x"])
    versions = get_installed_versions()
    assert (versions["jax"], versions["rocm"]) == (expected_version, "7.14.1")
    assert list_device_targets(versions) == ["gfx942"]
    plan = install(ok, requirement, gpus=["mi300x"])
    assert {package["action"] for package in plan["packages"]} == {"keep"}


@pytest.mark.slow
def test_jax_prefers_a_system_rocm(pins, amd, jax_index):
    assert "rocm" not in pins("jax", "--gpu", "mi300x", "--rocm", "7.2")
    assert not amd.paths


@pytest.mark.slow
def test_offline_jax_names_the_device_wheel(ok):
    (command,) = pick(ok, "jax[rocm]", "--gpu", "mi300x", *LINUX)["commands"]
    assert "repo.amd.com/rocm/whl-multi-arch/rocm-sdk-device-gfx942/" in command
    assert "device-gfx942]" in command


def test_native_code_is_preferred_to_an_override(ok):
    plan = pick(ok, "torch", "--gpu", "gfx1031", *LINUX)
    assert plan["picks"][0]["extras"] == ["device-gfx1031"]
    assert not plan["env"]


@pytest.mark.slow
def test_untested_windows_target_needs_a_named_build(ok, cli):
    machine = ("--gpu", "gfx1201", *WINDOWS)
    assert "has no code for gfx1201" in cli("pick", "torch==2.12.0", *machine, "--offline").err
    plan = pick(ok, "torch==2.12.0+rocm10.1.0", *machine)
    assert plan["picks"][0]["extras"] == ["device-gfx1201"]


@pytest.mark.slow
def test_display_gpu_is_used_only_on_request(ok):
    plan = pick(ok, "torch", "--gpu", "gfx1036", *LINUX)
    assert plan["picks"][0]["backend"] == "cpu"
    assert any("--backend torch=rocm" in note for note in plan["notes"])
    plan = pick(ok, "torch", "--gpu", "gfx1036", "--backend", "torch=rocm", *LINUX)
    assert plan["picks"][0]["extras"] == ["device-gfx1036"]


@pytest.mark.slow
def test_wsl_needs_a_runtime_that_reaches_the_gpu(ok, cli):
    def write_machine(gpu):
        machine = pick(ok, "numpy", "--gpu", gpu, *LINUX)["machine"]
        Path("wsl.json").write_text(json.dumps(machine | {"wsl": True}))
        return "--machine", "wsl.json"

    assert "device-gfx1100" in pick(ok, "torch", *write_machine("gfx1100"))["commands"][0]
    assert "under WSL" in cli("pick", "torch==2.9.1", "--machine", "wsl.json", "--offline").err
    assert "under WSL" in cli("pick", "torch", *write_machine("gfx1030"), "--offline").err


@pytest.mark.parametrize(
    "arguments",
    [
        ("torch==2.5.1", "--gpu", "gfx1150", *WINDOWS),
        ("torch", "--gpu", "gfx803", *WINDOWS),
        *(
            pytest.param(arguments, marks=pytest.mark.slow)
            for arguments in (
                ("torch", "--pypi-only", "--gpu", "gfx1103", *WINDOWS),
                ("torch<2.10", "--gpu", "gfx1152", *LINUX),
                ("torch", "torchtext", "--gpu", "gfx1150", *WINDOWS),
                ("torch", "--pypi-only", "--gpu", "gfx1103", *WINDOWS[:-1], "3.15"),
            )
        ),
    ],
)
def test_cpu_is_used_with_a_note_if_amd_has_no_build_for_the_request(ok, arguments):
    plan = pick(ok, *arguments)
    assert plan["picks"][0]["backend"] == "cpu"
    assert any("torch will run on the CPU" in note for note in plan["notes"])


def test_cpu_is_used_for_a_family_that_the_first_search_does_not_reach(ok):
    plan = ok("pick", "jax==0.4.30", "torch==2.5.1", "--gpu", "gfx1152", *LINUX, "--offline")
    assert [item["backend"] for item in plan["picks"]] == ["cpu", "cpu"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--gpu", "gfx1100"), ("--gpu", "gfx1150", "--backend", "rocm")])
def test_discrete_or_forced_gpu_has_no_cpu_fallback(cli, flags):
    assert "no build of torch" in cli("pick", "torch==2.5.1", *flags, *WINDOWS, "--offline").err


@pytest.mark.slow
def test_cpu_fallback_does_not_replace_an_installed_gpu_build(ok, cli, amd, vendor):
    vendor.add("cpu", "torch", "2.14.1+cpu", tag=HOST_TAG)
    machine = ("--gpu", "gfx1152", "--venv", "env", "--no-verify")
    ok("install", "torch==2.14.1", *machine)
    assert get_installed_versions()["torch"] == "2.14.1+cpu"
    # The kernel check starts only if the build suits the expected backend.
    assert "has no attribute 'ones'" in cli("verify", *machine[:-1]).out
    install(ok, "torch==2.15.0", gpus=["gfx1151"])
    assert "no build of torch" in cli("install", "torch==2.14.1", *machine).err
    assert get_installed_versions()["torch"] == TORCH


@pytest.mark.slow
def test_offline_command_leaves_triton_to_the_pin_of_torch(ok, amd):
    plan = pick(ok, "torch", "triton", "--gpu", "gfx1100", "--installer", "pip")
    arguments = shlex.split(plan["commands"][0].partition(" install ")[2])
    process = run_plain_installer("pip", *arguments)
    assert process.returncode == 0, process.stderr
    assert get_installed_versions() == GFX1100_VERSIONS


@pytest.mark.slow
def test_optional_gpu_accepts_a_cpu_lock_and_prefers_its_own(ok, amd, vendor):
    vendor.add("cpu", "torch", "2.14.1+cpu", tag=HOST_TAG)
    ok("lock", "torch==2.14.1", "--gpu", "gfx1152", "-o", "cpu.txt")
    sync = ("--gpu", "gfx1152", "--venv", "env", "--dry-run")
    assert "torch will run on the CPU" in " ".join(ok("sync", "cpu.txt", *sync)["notes"])
    for gpu in ("none", "gfx1152"):
        machine = pick(ok, "numpy", "--gpu", gpu)["machine"]
        Path(f"{gpu}.json").write_text(json.dumps(machine))
    ok("lock", "torch", "--machine", "none.json", "--machine", "gfx1152.json", "-o", "locks/")
    assert ok("sync", "locks/", *sync)["picks"][0]["version"] == TORCH


@pytest.mark.slow
def test_another_python_is_preferred_to_the_cpu(cli):
    result = cli("pick", "torch", "--gpu", "gfx1150", *WINDOWS[:-1], "3.15", "--offline")
    assert "--python-version 3.14" in result.err


def test_pypi_only_refuses_the_sdk_placeholder(cli, ok, index):
    arguments = ("pick", "rocm", "--pypi-only", "--gpu", "gfx1100")
    index.add("rocm", "0.1.0")
    assert "rocm 0.1.0 is only a placeholder" in cli(*arguments).err
    index.add("rocm", "10.2.0")
    assert ok(*arguments, "--refresh")["picks"][0]["version"] == "10.2.0"


@pytest.mark.slow
def test_lock_with_the_kfd_key_has_format_2(ok, amd):
    ok("lock", "torch==2.11.0+rocm7.2", "--gpu", "gfx1100", "-o", "lock.txt")
    lines = Path("lock.txt").read_text().splitlines()
    assert {"# kfd = true", "# format = 2"} <= set(lines)
