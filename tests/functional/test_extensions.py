"""Packages that are compiled against one build of torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import packages
import pytest
from compiled import create_elf_library, create_fatbin
from fleets import LINUX, create_nvidia_machine
from helpers import (
    PYTHON,
    both_formats,
    both_installers,
    on_linux_x86,
    run_pip_freeze,
    run_plain_installer,
    run_python_code,
    uv_and_slow_pip,
)
from loopback import Server

pytestmark = on_linux_x86
TAG = f"{PYTHON}-linux_x86_64"
H100 = create_nvidia_machine("sm_90") | {"libc": "glibc 2.35"}
FLASH_ATTN_RELEASES_PATH = "/Dao-AILab/flash-attention/releases/download"


def write_machine_file(machine=H100, **overrides):
    Path("m.json").write_text(json.dumps(machine | overrides))
    return "--machine", "m.json"


@pytest.mark.parametrize(
    ("request_text", "overrides", "expected"),
    [
        ("natten", {}, "0.21.7+torch2130cu130, 2.13.0"),
        ("natten torch==2.12.1", {}, "0.21.6+torch2120cu130, 2.12.1"),
        ("torch natten", {"nvidia_driver": "570.26"}, "2.13.0+cu126, 0.21.7+torch2130cu126"),
        ("natten==0.21.1+torch280cu129", {}, "0.21.1+torch280cu129, 2.8.0+cu129"),
        (
            "natten torch==2.7.1",
            {"gpus": [{"arch": "sm_120"}]},
            "0.21.0+torch270cu128, 2.7.1+cu128",
        ),
        ("flash-attn", {}, "2.8.3.post2 cu12torch2.8cxx11abiTRUE, 2.8.0"),
        ("flash-attn", {"libc": "glibc 2.28"}, "2.7.4.post1 cu12torch2.6cxx11abiFALSE, 2.6.0"),
        # PyPI's torch 2.6 has the old ABI, which no wheel of flash-attn 2.8 is built with.
        ("flash-attn torch==2.6.0", {}, "2.8.3.post2 cu12torch2.6cxx11abiTRUE, 2.6.0+cu126"),
        ("flash-attn torch==2.6.0+cu124", {}, "2.7.4.post1 cu12torch2.6cxx11abiFALSE, 2.6.0+cu124"),
        ("flash-attn torch==2.10.0", {}, "2.8.3 cu13torch2.10cxx11abiTRUE, 2.10.0+cu130"),
        ("flash-attn torch==2.16.0", {"cuda_toolkit": "13.0"}, "2.8.3.post2 source-cu13, 2.16.0"),
        ("flash-attn --pypi-only", {"cuda_toolkit": "12.4"}, "2.8.3.post2 source-cu12, 2.10.0"),
        # PyPI's xformers 0.0.33 is for CUDA 13, and PyPI's torch 2.9.0 for CUDA 12.
        ("xformers==0.0.33", {}, "0.0.33 cu130, 2.9.0+cu130"),
        ("torch-cluster torch==2.4.1", {}, "1.6.3+pt24cu121, 2.4.1"),
        ("torch-cluster", {"gpus": []}, "1.6.3+pt28cpu, 2.8.0+cpu"),
    ],
)
def test_pick_matches_the_extension_build_to_torch(ok, request_text, overrides, expected):
    arguments = (*request_text.split(), "--exclude-newer", "2027-01-02")
    picks = ok("pick", *arguments, *write_machine_file(python="3.12", **overrides))["picks"]
    descriptions = [
        p["version"] + f" {p['variant']}" * (p["name"] != "torch" and "+" not in p["version"])
        for p in picks
    ]
    assert ", ".join(descriptions) == expected


@pytest.mark.parametrize(
    ("request_text", "overrides", "cause"),
    [
        ("flash-attn", {"gpus": [{"arch": "sm_75"}], "cuda_toolkit": "12.4"}, "gpu-too-old"),
        ("flash-attn", {"gpus": []}, "no-gpu"),
        ("flash-attn torch==2.16.0", {"cuda_toolkit": "12.4"}, "nvcc-torch-mismatch"),
        ("natten --pypi-only", {}, "nvcc-torch-mismatch"),
        (
            "natten --pypi-only",
            {"gpus": [{"arch": "sm_120"}], "cuda_toolkit": "12.4"},
            "nvcc-torch-mismatch",
        ),
        ("natten==0.21.6+torch2120cu130 torch==2.11.0", {}, "torch-extension-mismatch"),
    ],
)
def test_incompatible_request_is_refused_with_its_cause(cli, request_text, overrides, cause):
    result = cli(
        "pick", *request_text.split(), *write_machine_file(python="3.12", **overrides), "--json"
    )
    assert result.json["error"]["cause"] == cause


def test_source_build_targets_are_those_that_its_setup_script_supports(ok):
    machine_flags = write_machine_file(
        gpus=[{"arch": "sm_89"}, {"arch": "sm_90"}], cuda_toolkit="13.0"
    )
    env = ok("pick", "flash-attn", "natten", "--pypi-only", *machine_flags)["env"]
    assert (env["FLASH_ATTN_CUDA_ARCHS"], env["NATTEN_CUDA_ARCH"]) == ("80;90", "8.9;9.0")


@pytest.fixture
def vendor_server(monkeypatch, index):
    """Serve the vendor indexes of all extensions from one server."""
    server = Server()
    hosts = {"whl.natten.org": "/natten", "github.com": "", "data.pyg.org": ""}
    mirrors = [f"https://{host}={server.root}{path}" for host, path in hosts.items()]
    monkeypatch.setenv("ACCELPICK_MIRROR", ",".join(mirrors))
    for version in ("2.8.0", "2.11.0", "2.12.1", "2.14.1"):
        index.add("torch", version)
    for name in ("setuptools", "wheel", "ninja", "cmake", "packaging", "psutil"):
        index.add(name, "1", files={f"stub_{name}.py": ""})
    for name, version in (
        ("natten", "0.21.6"),
        ("flash-attn", "2.8.3"),
        ("torch-scatter", "2.1.2"),
    ):
        publish_source(index, name, version)
    for label in ("torch2110cu128", "torch2110cu130", "torch2120cu126", "torch2120cu130"):
        filename, data = packages.create_wheel("natten", f"0.21.6+{label}", tag=TAG)
        path = f"/SHI-Labs/NATTEN/releases/download/v0.21.6/{filename}"
        server.list("/natten/", path, data, "https://github.com" + path.replace("+", "%2B"))
    # The local version is in the filename, but not in the metadata.
    data = packages.create_wheel("flash-attn", "2.8.3", tag=TAG)[1]
    server.files[
        f"{FLASH_ATTN_RELEASES_PATH}/v2.8.3/flash_attn-2.8.3+cu12torch2.8cxx11abiTRUE-{TAG}.whl"
    ] = data
    yield server
    server.close()


def publish_source(index, name, version, variable="NATTEN_CUDA_ARCH"):
    """Publish an sdist whose backend imports an undeclared torch.

    The built module records the version of torch and the value of `variable` in `BUILT`.
    """
    files = packages.create_project_files(name, version, tag=TAG)
    build_expression = f"repr((__import__('torch').VERSION, os.environ.get({variable!r})))"
    backend = files["backend.py"].replace(
        "file.read() +", f"'BUILT = ' + {build_expression} + chr(10) +"
    )
    extra_files = {"backend.py": backend, "PKG-INFO": packages.format_metadata(name, version)}
    index.add_sdist(name, version, extra_files=extra_files)


@pytest.fixture
def install(ok):
    return lambda *arguments, **overrides: ok(
        "install", *arguments, *write_machine_file(**overrides), "--venv", "env", "--no-verify"
    )


@both_installers
def test_natten_wheel_matches_the_installed_torch(vendor_server, install, installer):
    install("torch==2.11.0")
    plan = install("natten", "--installer", installer)
    assert run_pip_freeze() == ["natten==0.21.6+torch2110cu130", "torch==2.11.0"]
    assert [p["name"] for p in plan["packages"] if p["action"] != "keep"] == ["natten"]
    install("torch", "--upgrade")
    assert "torch==2.11.0" in run_pip_freeze()
    install("torch==2.12.1")
    assert run_pip_freeze() == ["natten==0.21.6+torch2120cu130", "torch==2.12.1"]


@pytest.mark.parametrize("arguments", [("torch", "natten"), ("torch", "model")])
def test_extension_constrains_torch_even_as_a_dependency(vendor_server, index, install, arguments):
    index.add("model", "1", ["natten"])
    install("torch==2.14.1")
    plan = install(*arguments, cuda_toolkit="13.0")
    assert {"natten==0.21.6+torch2120cu130", "torch==2.12.1"} <= set(run_pip_freeze())
    assert any(note.startswith("torch is 2.12.1, not 2.1") for note in plan["notes"])


def test_wheel_missing_from_the_vendor_listing_is_skipped(vendor_server, pins):
    vendor_server.entries["/natten/"] = [
        e for e in vendor_server.entries["/natten/"] if "2120" not in e["url"]
    ]
    assert pins("natten", *write_machine_file(), "--gpu", "h100") == {
        "natten": "0.21.6+torch2110cu130",
        "torch": "2.11.0",
    }


@both_installers
def test_flash_attn_is_downloaded_by_its_release_url(vendor_server, install, installer):
    install("flash-attn", "--installer", installer)
    assert run_pip_freeze() == ["flash-attn==2.8.3", "torch==2.8.0"]
    assert install("flash-attn")["picks"][0]["why"] == "already installed"


@both_formats
@uv_and_slow_pip
def test_lock_supports_a_local_version_that_is_only_in_the_filename(
    vendor_server, ok, lock, installer
):
    ok("lock", "flash-attn", "-o", lock, *write_machine_file())
    for action in ("install", "keep"):
        plan = ok(
            "sync",
            lock,
            *write_machine_file(),
            "--venv",
            "env",
            "--no-verify",
            "--installer",
            installer,
        )
        assert {package["action"] for package in plan["packages"]} == {action}
    process = run_plain_installer(installer, "--no-deps", "-r", lock, venv="other")
    assert process.returncode == 0, process.stderr


def test_pyg_wheels_with_unknown_targets_are_scanned(vendor_server, pins):
    for torch, sass in (("2.12", "100 110 120"), ("2.11", "75 80 90")):
        version = f"2.1.2+pt{torch.replace('.', '')}cu130"
        files = {"torch_scatter/_scatter_cuda.so": create_elf_library(create_fatbin(sass))}
        filename, data = packages.create_wheel("torch-scatter", version, tag=TAG, files=files)
        vendor_server.list(f"/whl/torch-{torch}.0+cu130.html", f"/whl/{filename}", data)
    versions = pins("torch-scatter", *write_machine_file(), "--gpu", "h100")
    assert versions == {"torch-scatter": "2.1.2+pt211cu130", "torch": "2.11.0"}


@pytest.fixture
def stub_nvcc(monkeypatch):
    def write_nvcc(release, compiler_error=""):
        path = Path("cuda/bin/nvcc")
        path.parent.mkdir(parents=True, exist_ok=True)
        compile_command = (
            f"echo 'host_config.h:1: #error -- {compiler_error}' >&2; exit 1"
            if compiler_error
            else ":"
        )
        path.write_text(
            f"#!/bin/sh\ncase $1 in --version) echo 'Cuda compilation tools, release {release},';; *) {compile_command};; esac"
        )
        path.chmod(0o755)
        monkeypatch.setenv("CUDA_HOME", str(Path("cuda").absolute()))

    return write_nvcc


HOST_FLAGS = ("--gpu", "h100", "--driver", "580", "--pypi-only", "--venv", "env")


@uv_and_slow_pip
def test_source_build_uses_the_planned_torch_and_gpu_architecture(
    vendor_server, stub_nvcc, ok, installer
):
    stub_nvcc("13.0")
    arguments = ("install", *HOST_FLAGS, "--no-verify", "--installer", installer)
    ok(*arguments, "torch==2.12.1")
    ok(*arguments, "natten")
    assert run_python_code("import natten; print(natten.BUILT)") == "('2.12.1', '9.0')"
    assert ok(*arguments, "natten")["picks"][0]["why"] == "already installed"
    ok(*arguments, "torch==2.14.1")
    assert run_python_code("import natten; print(natten.BUILT)") == "('2.14.1', '9.0')"
    assert run_pip_freeze() == ["natten==0.21.6", "torch==2.14.1"]


@uv_and_slow_pip
def test_printed_commands_build_without_isolation(
    vendor_server, index, stub_nvcc, ok, installer, monkeypatch
):
    stub_nvcc("13.0")
    monkeypatch.setenv("UV_INDEX_URL", index.url)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    for command in ok("install", "natten", *HOST_FLAGS, "--dry-run", "--installer", installer)[
        "commands"
    ]:
        runnable = command.replace(f"{Path.cwd()}/env/bin/python -m pip", "pip --python env")
        subprocess.run(runnable, shell=True, check=True, capture_output=True)
    assert run_python_code("import natten; print(natten.BUILT)") == "('2.14.1', '9.0')"


def test_sync_reports_an_nvcc_mismatch(vendor_server, stub_nvcc, ok, cli):
    stub_nvcc("13.0")
    ok("lock", "natten", "-o", "requirements.txt", *HOST_FLAGS)
    result = cli(
        "sync",
        "requirements.txt",
        *write_machine_file(cuda_toolkit="12.4"),
        "--venv",
        "env",
        "--json",
    )
    assert result.json["error"]["cause"] == "nvcc-torch-mismatch"


def test_sync_compiles_an_extension_and_bootstrap_refuses_it(vendor_server, stub_nvcc, ok, cli):
    stub_nvcc("13.0")
    ok("lock", "natten", "-o", "requirements.txt", *HOST_FLAGS)
    ok(
        "sync",
        "requirements.txt",
        "--gpu",
        "h100",
        "--driver",
        "580",
        "--venv",
        "env",
        "--no-verify",
    )
    assert run_python_code("import natten; print(natten.BUILT)") == "('2.14.1', '9.0')"
    result = cli("bootstrap", "natten", "-o", "setup.sh", *HOST_FLAGS)
    assert (result.status, "accelpick sync" in result.err, Path("setup.sh").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize("dry_run_flags", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("release", "compiler_error", "cause", "message"),
    [
        ("12.4", "", "nvcc-torch-mismatch", "CUDA 13.0 or a later minor; this machine has 12.4"),
        ("13.0", "unsupported GNU version!", "host-compiler", "says: unsupported GNU version"),
        ("13.0", "cusparse.h: No such file", "ptxas-missing-or-old", "toolkit lacks cusparse.h"),
    ],
)
def test_source_build_is_refused_for_an_unusable_toolkit(
    vendor_server, stub_nvcc, ok, cli, release, compiler_error, cause, message, dry_run_flags
):
    ok("install", "torch==2.14.1", *HOST_FLAGS, "--no-verify")
    stub_nvcc(release, compiler_error)
    result = cli("install", "natten", *HOST_FLAGS, *dry_run_flags, "--json")
    assert (result.json["error"]["cause"], message in result.json["error"]["message"]) == (
        cause,
        True,
    )
    assert run_pip_freeze() == ["torch==2.14.1"]


@pytest.mark.without_hints
def test_no_prebuilt_wheel_is_selected_for_a_custom_torch_build(vendor_server, cli, ok):
    filename, data = packages.create_wheel("torch", "2.12.1+cluster")
    Path(filename).write_bytes(data)
    result = cli(
        "install",
        "natten",
        "torch==2.12.1+cluster",
        "-f",
        ".",
        *write_machine_file(LINUX | H100),
        "--dry-run",
    )
    assert (result.status, "has to be compiled" in result.err) == (1, True)


def write_local_wheel(name, version, label, files=None):
    """Write a wheel with the local version `label` in its filename, and `version` in its metadata."""
    path = Path("wheels", f"{name.replace('-', '_')}-{version.partition('+')[0]}+{label}-{TAG}.whl")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(packages.create_wheel(name, version, tag=TAG, files=files)[1])
    return path


@pytest.mark.parametrize(
    ("name", "version", "label", "expected"),
    [
        (
            "natten",
            "0.21.6+torch2110cu130",
            "torch2110cu130",
            ["natten==0.21.6+torch2120cu130", "torch==2.12.1"],
        ),
        ("flash-attn", "2.8.3", "cu12torch2.8cxx11abiTRUE", ["torch==2.8.0"]),
    ],
)
def test_installed_wheel_constrains_torch_by_its_local_version(
    vendor_server, install, name, version, label, expected
):
    assert (
        run_plain_installer(
            "uv", "torch==2.12.1", write_local_wheel(name, version, label)
        ).returncode
        == 0
    )
    install(name)
    assert set(expected) <= set(run_pip_freeze())


@pytest.mark.slow
def test_extension_is_rebuilt_after_torch_is_replaced(vendor_server, stub_nvcc, ok):
    stub_nvcc("13.0")
    ok("lock", "natten", "-o", "pylock.toml", *HOST_FLAGS)
    for arguments in (
        ("install", "natten", *HOST_FLAGS),
        ("sync", "pylock.toml", *HOST_FLAGS[:4], *HOST_FLAGS[5:]),
    ):
        ok("install", "natten", "torch==2.12.1", *HOST_FLAGS, "--no-verify")
        assert run_plain_installer("uv", "torch==2.14.1").returncode == 0
        ok(*arguments, "--no-verify")
        assert run_python_code("import natten; print(natten.BUILT)") == "('2.14.1', '9.0')"


@pytest.mark.parametrize("by_path", [False, True])
def test_unrecorded_local_version_constrains_torch(vendor_server, cli, pins, by_path):
    files = {"flash_attn_2_cuda.so": create_elf_library(create_fatbin("80 90", "90", (9, 0)))}
    path = write_local_wheel("flash-attn", "2.8.3", "cu130torch2.11", files)
    arguments = (
        path if by_path else "flash-attn",
        "-f",
        "wheels",
        "--pypi-only",
        *write_machine_file(),
        "--gpu",
        "h100",
    )
    assert pins(*arguments)["torch"] == "2.11.0"
    assert cli("install", *arguments, "torch==2.12.1", "--dry-run").status == 1


def test_unsupported_platform_is_refused(vendor_server, cli):
    result = cli("install", "flash-attn", "--platform", "macos-arm64", "--dry-run", "--json")
    assert result.json["error"]["cause"] == "no-record"


def test_source_build_gets_the_cuda_home_of_an_nvcc_wrapper(
    vendor_server, index, stub_nvcc, ok, monkeypatch
):
    stub_nvcc("13.0")
    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.setenv("PATH", f"{Path('cuda/bin').absolute()}:{os.environ['PATH']}")
    Path("real/include").mkdir(parents=True)
    Path("real/include/cuda_runtime.h").touch()
    wrapper = Path("cuda/bin/nvcc")
    wrapper.write_text(f"{wrapper.read_text()}\necho '#$ TOP={Path.cwd()}/real' >&2")
    publish_source(index, "torch-cluster", "1.6.3", "CUDA_HOME")
    ok("install", "torch-cluster", *HOST_FLAGS, "--no-verify")
    cuda_home = run_python_code("print(__import__('torch-cluster').BUILT[1])")
    assert cuda_home == f"{Path.cwd()}/real"
