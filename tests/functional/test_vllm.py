"""vLLM's builds for the CPU, for CUDA 12.9 and for ROCm, which only its own indexes have."""

import json
import os
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import vllm_indexes
from fleets import LINUX, create_nvidia_machine
from helpers import (
    both_formats,
    both_installers,
    get_installed_versions,
    on_linux_x86,
    require_interpreter,
)

pytestmark = pytest.mark.wheel_index("bundled")
MI300X = LINUX | {"gpus": [{"arch": "gfx942"}]}
ARM = {"arch": "aarch64", "cpu": None}
MACHINES = {
    "cpu": LINUX,
    "cuda": create_nvidia_machine("sm_90", "570.86.15"),
    "rocm": MI300X,
    "cpu-glibc2.39": LINUX | {"libc": "glibc 2.39"},
    "sse4": LINUX | {"cpu": "x86_64_v2"},
    "arm": LINUX | ARM,
    "h100-580": create_nvidia_machine("sm_90"),
    "gh200-570": create_nvidia_machine("sm_90", "570.86.15") | ARM,
    "rtx5090-570": create_nvidia_machine("sm_120", "570.86.15"),
    "rtx5090-575": create_nvidia_machine("sm_120", "575.57.08"),
    "k80": create_nvidia_machine("sm_37", "470.256.02"),
    "rocm7.2": MI300X | {"rocm": "7.2.3", "libc": "glibc 2.39"},
    "mi100": LINUX | {"gpus": [{"arch": "gfx908"}], "rocm": "7.2.3", "libc": "glibc 2.39"},
    "xpu": LINUX | {"gpus": [{"vendor": "intel"}]},
}
PUBLISHERS = {
    "cpu": vllm_indexes.publish_cpu_build,
    "cuda": vllm_indexes.publish_cuda_build,
    "rocm": vllm_indexes.publish_rocm_build,
}


def write_machine_file(name):
    values = MACHINES[name] | {"python": "3.12"}
    if values["libc"] == LINUX["libc"]:
        values["libc"] = "glibc 2.35"
    Path("machine.json").write_text(json.dumps({k: v for k, v in values.items() if v}))
    return "--machine", "machine.json"


@pytest.fixture
def pick(cli):
    def run_pick(machine, request):
        flags = ("--exclude-newer", "2027-01-02", "--offline", "--json")
        return cli("pick", *request.split(), *write_machine_file(machine), *flags).json

    return run_pick


@pytest.fixture(params=PUBLISHERS)
def published(request, index, vendor):
    """Publish one backend's build. Return the flags that select it, and the expected versions."""
    server = vllm_indexes.VllmIndex()
    versions = PUBLISHERS[request.param](server, index, vendor)
    yield SimpleNamespace(
        backend=request.param,
        versions=versions,
        requirement=f"vllm=={versions['vllm'].partition('+')[0]}",
        machine_flags=write_machine_file(request.param),
        mirror_flags=("--mirror", server.mirror, "--mirror", vendor.mirror),
    )
    server.close()


@pytest.fixture(scope="module")
def interpreter():
    """Return the Python of vLLM's ROCm wheels, before `isolated` hides the interpreters."""
    return require_interpreter("3.12")


@pytest.fixture
def venv(interpreter):
    subprocess.run([interpreter.executable, "-m", "venv", "--without-pip", "env"], check=True)


@pytest.mark.parametrize(
    ("machine", "request_text", "expected"),
    [
        ("cpu", "vllm", "0.29.0+cpu 2.13.0+cpu"),
        pytest.param("cpu-glibc2.39", "vllm", "0.34.0+cpu 2.14.0+cpu", marks=pytest.mark.slow),
        pytest.param("arm", "vllm", "0.29.0+cpu 2.13.0+cpu", marks=pytest.mark.slow),
        pytest.param(
            "h100-580", "vllm --backend cpu", "0.29.0+cpu 2.13.0+cpu", marks=pytest.mark.slow
        ),
        ("h100-580", "vllm --backend vllm=cpu", "0.29.0+cpu 2.13.0+cpu"),
        ("cuda", "vllm", "0.32.0+cu129 2.13.0+cu129"),
        ("cuda", "torchao vllm", "0.32.0+cu129 2.13.0+cu129"),
        ("cuda", "vllm --pypi-only", "0.19.1 2.10.0"),
        pytest.param("gh200-570", "vllm", "0.32.0+cu129 2.13.0+cu129", marks=pytest.mark.slow),
        pytest.param("rtx5090-575", "vllm", "0.32.0+cu129 2.13.0+cu129", marks=pytest.mark.slow),
        pytest.param("rtx5090-570", "vllm", "0.11.2 2.9.0", marks=pytest.mark.slow),
        ("rocm", "torch vllm", "0.34.0+rocm100 2.13.0+rocm10.0.0"),
        pytest.param(
            "rocm7.2", "torch vllm<0.33", "0.32.0+rocm723 2.13.0+git733fca1", marks=pytest.mark.slow
        ),
    ],
)
def test_offline_pick_pairs_vllm_with_its_torch(pick, machine, request_text, expected):
    versions = {item["name"]: item["version"] for item in pick(machine, request_text)["picks"]}
    assert f"{versions['vllm']} {versions['torch']}" == expected


@pytest.mark.parametrize(
    ("machine", "request_text", "expected_text"),
    [
        ("sse4", "vllm", "AVX2"),
        ("cpu", "vllm --pypi-only", "vendor index"),
        pytest.param("k80", "vllm", "compute capability", marks=pytest.mark.slow),
        pytest.param("mi100", "vllm", "gfx908", marks=pytest.mark.slow),
        pytest.param("rocm", "vllm>=0.35", "https://wheels.vllm.ai/rocm/", marks=pytest.mark.slow),
        ("rtx5090-570", "vllm==0.19.1", "PTX"),
    ],
)
def test_unserved_machine_is_refused(pick, machine, request_text, expected_text):
    error = pick(machine, request_text)["error"]
    assert expected_text in f"{error['message']} {error['hint']}"


def test_cpu_build_on_an_unsupported_gpu_is_explained(pick):
    notes = pick("xpu", "vllm")["notes"]
    assert any(note.startswith("vllm will run on the CPU") for note in notes)


def test_offline_rocm_command_searches_only_the_pages_of_the_bundle(pick):
    (command,) = pick("rocm7.2", "vllm<0.33")["commands"]
    prefix = "https://wheels.vllm.ai/rocm/0.32.0/rocm723/"
    pages = {word.removeprefix(prefix) for word in command.split() if "://" in word}
    names = "vllm torch torchvision torchaudio triton flash-attn amdsmi amd-aiter"
    assert pages == {f"{name}/" for name in names.split()}


def test_cpu_wheel_is_pinned_by_url(pick):
    """uv accepts its requirement on Triton's URL only from a wheel that is itself given by URL."""
    (command,) = pick("cpu-glibc2.39", "vllm")["commands"]
    assert "vllm @ https://github.com/vllm-project/vllm/releases/download/v0.34.0/" in command


def test_uv_project_binds_the_bundle_to_its_index(cli):
    flags = (*write_machine_file("rocm7.2"), "--offline", "--format", "uv")
    sources = tomllib.loads(cli("pick", "vllm", *flags).out)["tool"]["uv"]["sources"]
    assert sources.keys() >= {"vllm", "torch", "triton", "flash-attn", "amd-aiter"}


def test_plan_takes_only_the_named_projects_from_the_index(ok, published):
    flags = (*published.machine_flags, *published.mirror_flags)
    plan = ok("install", "torch", published.requirement, *flags, "--dry-run", "--venv", "new")
    assert {item["name"]: item["version"] for item in plan["packages"]} == published.versions


@pytest.mark.slow
@pytest.mark.usefixtures("venv")
@on_linux_x86
@both_installers
def test_install_is_complete_and_idempotent(ok, published, installer):
    arguments = ("install", published.requirement, *published.machine_flags, "--venv", "env")
    arguments += (*published.mirror_flags, "--installer", installer, "--no-verify")
    ok(*arguments)
    assert get_installed_versions() == published.versions
    assert {item["action"] for item in ok(*arguments, "--dry-run")["packages"]} == {"keep"}


@pytest.mark.slow
@pytest.mark.usefixtures("venv")
@on_linux_x86
@both_installers
@both_formats
def test_sync_installs_the_locked_builds(ok, published, installer, lock):
    flags = (*published.machine_flags, *published.mirror_flags)
    ok("lock", published.requirement, *flags, "-o", lock)
    ok("sync", lock, *flags, "--venv", "env", "--installer", installer, "--no-verify")
    assert get_installed_versions() == published.versions


@pytest.mark.slow
@pytest.mark.usefixtures("venv")
@on_linux_x86
@both_installers
def test_printed_commands_install_the_plan(ok, published, index, installer):
    flags = (*published.machine_flags, *published.mirror_flags, "--installer", installer)
    plan = ok("install", published.requirement, *flags, "--venv", "env", "--dry-run")
    variables = {"UV_INDEX_URL": index.url}
    if installer == "pip":
        subprocess.run(["env/bin/python", "-m", "ensurepip"], check=True, capture_output=True)
    for command in plan["commands"]:
        subprocess.run(command, shell=True, check=True, env=os.environ | variables)
    assert get_installed_versions() == published.versions


@pytest.mark.slow
@pytest.mark.usefixtures("venv")
@on_linux_x86
@pytest.mark.parametrize("published", ["rocm"], indirect=True)
def test_offline_command_finds_every_wheel_of_the_bundle(ok, published, index):
    flags = (*published.machine_flags, *published.mirror_flags, "--installer", "uv")
    (command,) = ok("pick", published.requirement, *flags, "--offline")["commands"]
    variables = {"UV_INDEX_URL": index.url, "VIRTUAL_ENV": str(Path("env").absolute())}
    subprocess.run(command, shell=True, check=True, env=os.environ | variables)
    assert get_installed_versions() == published.versions


@pytest.mark.slow
@pytest.mark.usefixtures("venv")
@on_linux_x86
def test_bootstrap_script_installs_the_locked_builds(ok, published):
    flags = (*published.machine_flags, *published.mirror_flags)
    ok("bootstrap", published.requirement, *flags, "-o", "setup.sh")
    backend = published.backend.replace("cuda", "cuda12")
    lock_name = f"linux-x86_64-py312-{backend}"
    command = ["sh", "setup.sh", "--venv", "env", "--lock", lock_name, "--no-verify"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert get_installed_versions() == published.versions, process.stdout + process.stderr
