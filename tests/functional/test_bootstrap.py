"""Tests that generate bootstrap scripts and Dockerfiles, and execute them."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import packages
import pytest
from fleets import LINUX, create_nvidia_machine, publish_stack, write_machine_files
from helpers import (
    HOST_TAG,
    NO_GPU,
    PYTHON,
    V100,
    get_installed_versions,
    get_locked_versions,
    on_linux_x86,
    parse_dockerfile,
    require_program,
    run_dockerfile,
    run_python_code,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from accelpick import Refusal
from accelpick.lockfile import compatibility, store
from accelpick.lockfile.model import BuildRequirementGroup
from accelpick.machine.describe import build_machine_from_values
from accelpick.models.build import Build
from accelpick.models.usage import Usage
from accelpick.scripts.runtime import lock_selection
from accelpick.scripts.runtime.model import ScriptData
from accelpick.scripts.script_data import build_script_data

pytestmark = on_linux_x86
MUSL_WITH_INTEGRATED_GPU = LINUX | {"gpus": [{"arch": "gfx1035"}], "libc": "musl 1.2"}
SHELLS = {
    "dash": ["dash"],
    "bash": ["bash"],
    "pwsh": ["pwsh", "-NoProfile", "-NonInteractive", "-File"],
}
SHELL_METACHARACTERS = "it's \"$(touch pwned)\" `touch pwned`\ntouch pwned\nACCELPICK_PROGRAM\nACCELPICK_FILE\n'@\n'''\u2028touch pwned\u2019 \\"


def run_script(script, *arguments, shell="dash"):
    require_program(shell)
    return subprocess.run([*SHELLS[shell], script, *arguments], capture_output=True, text=True)


def get_script_name(shell):
    return "my setup.ps1" if shell == "pwsh" else "my setup.sh"


@pytest.fixture(autouse=True)
def _enter_directory_with_spaces(index, monkeypatch):
    publish_stack(index)
    Path("a directory").mkdir()
    monkeypatch.chdir("a directory")


@pytest.mark.parametrize("shell", ["dash", pytest.param("pwsh", marks=pytest.mark.slow)])
def test_script_installs_the_lock_for_the_detected_gpu(index, ok, driver, shell):
    script = get_script_name(shell)
    ok("bootstrap", "jax", *write_machine_files("v100", "h100", "cpu"), "-o", script)
    for gpu, major, cudnn in (("70 V100", "12", "9.10.2.21"), ("90 H100", "13", "9.20.0.48")):
        driver("0", gpu)
        process = run_script(script, shell=shell)
        assert (process.returncode, process.stdout.splitlines()[-1]) == (
            0,
            "jax 0.7.2: ran a kernel on cuda:0 (cuda)",
        )
        libraries = {
            name: version
            for name, version in get_installed_versions(".venv").items()
            if re.search("cudnn|plugin", name)
        }
        assert libraries == {f"jax-cuda{major}-plugin": "0.7.2", f"nvidia-cudnn-cu{major}": cudnn}
        assert next(Path(".venv").rglob("cudnn.txt")).read_text() == f"cu{major}"
    index.requests.clear()
    initial_versions = get_installed_versions(".venv")
    assert (run_script(script, shell=shell).returncode, index.requests) == (0, [])
    driver("100", "none")
    process = run_script(script, shell=shell)
    assert (
        process.returncode,
        "holds a GPU build" in process.stderr,
        get_installed_versions(".venv"),
    ) == (
        1,
        True,
        initial_versions,
    )
    driver("0", "37 Tesla K80")
    process = run_script(script, "--venv", "other env", shell=shell)
    assert (process.returncode, "the GPU is 3.7" in process.stderr, Path("other env").exists()) == (
        1,
        True,
        False,
    )


def test_script_passes_shellcheck_and_is_reproducible(ok):
    require_program("shellcheck")
    for name in ("a.sh", "b.sh"):
        ok("bootstrap", "jax", *write_machine_files("v100", "mac"), "-o", name)
    assert subprocess.run(["shellcheck", "a.sh"]).returncode == 0
    assert (Path("a.sh").read_bytes() == Path("b.sh").read_bytes(), os.access("a.sh", os.X_OK)) == (
        True,
        True,
    )


@pytest.mark.slow
def test_failure_sets_exit_status_and_rerun_completes_installation(index, ok):
    ok("bootstrap", "jax", *NO_GPU, "-o", "setup.sh")
    path = "/files/numpy-2.1-py3-none-any.whl"
    valid_wheel, index.files[path] = index.files[path], packages.create_wheel("numpy", "2.1")[1]
    process = run_script("setup.sh")
    assert (process.returncode, "HASHES" in process.stderr, get_installed_versions(".venv")) == (
        3,
        True,
        {},
    )
    index.files[path] = valid_wheel
    assert run_script("setup.sh").returncode == 0
    next(Path(".venv").rglob("site-packages/numpy.py")).write_text("raise OSError('bad')")
    assert run_script("setup.sh").stdout.endswith("failed: OSError: bad\n")
    Path("nonempty").mkdir()
    Path("nonempty/user-file").touch()
    assert [
        run_script("setup.sh", *arguments).returncode
        for arguments in ([], ["--venv", "nonempty"], ["--x"])
    ] == [
        1,
        2,
        2,
    ]


@pytest.mark.real_pip
@pytest.mark.slow
def test_lock_option_installs_gpu_lock_on_login_node(ok, driver):
    (lock,) = ok("bootstrap", "jax", *V100, "-o", "setup.sh")["locks"]
    driver("100", "none")
    assert "--lock NAME" in run_script("setup.sh").stderr
    process = run_script("setup.sh", "--lock", lock["name"], shell="bash")
    assert (process.returncode, process.stdout.splitlines()[-1]) == (
        0,
        "jax 0.7.2: not run: its GPU is not here",
    )


@pytest.mark.slow
def test_script_embeds_existing_lock_with_build_pins_and_local_directories(index, ok, monkeypatch):
    index.add_sdist("blis", "1.3.3", build_requires=["tool"], tag=f"{PYTHON}-linux_x86_64")
    index.add("tool", "1")
    packages.write_project(Path("app"), "app", "1", ["blis"])
    ok("lock", "-e", "app", "-o", "pylock.toml")
    index.add("tool", "2", files={"tool.py": "raise ImportError"})
    ok("bootstrap", "--lock", "pylock.toml", "-o", "setup.sh")
    monkeypatch.chdir("..")
    assert run_script("a directory/setup.sh", "--no-verify").returncode == 0
    assert get_installed_versions(".venv") == {"app": "1", "blis": "1.3.3"}
    assert run_python_code("import blis; print(blis.BLIS_ARCH)", ".venv") == "generic"


@pytest.mark.slow
def test_pinned_pip_is_downloaded_for_python_without_ensurepip(index, ok):
    pip_wheel = next(Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl"), None)
    if not pip_wheel:
        pytest.skip("needs a wheel of pip")
    index.list("/simple/pip/", f"/files/{pip_wheel.name}", pip_wheel.read_bytes())
    ok("bootstrap", "numpy", "-o", "setup.sh")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    site_directory = next(Path(".venv").glob("lib/*/site-packages"))
    (site_directory / "debian.pth").write_text(
        "import sysconfig; sysconfig.get_config_vars()['WHEEL_PKG_DIR'] = '/nonexistent'"
    )
    assert (run_script("setup.sh").returncode, get_installed_versions(".venv")) == (
        0,
        {"numpy": "2.1"},
    )
    assert index.sent[f"/files/{pip_wheel.name}"] >= pip_wheel.stat().st_size


def test_dockerfile_targets_given_gpus_and_base_image_libc(index, ok, tmp_path):
    index.add("lib", "1")
    index.add("lib", "2", tag="py3-none-manylinux_2_34_x86_64")
    index.add("lib", "3", tag="py3-none-manylinux_2_39_x86_64")
    ok("bootstrap", "jax", "lib", *write_machine_files("v100", "h100"), "-o", "Dockerfile")
    lines, _ = parse_dockerfile("Dockerfile")
    assert lines[:2] == [
        "ARG BASE_IMAGE=python:{}.{}-slim".format(*sys.version_info),
        "FROM --platform=linux/amd64 ${BASE_IMAGE}",
    ]
    opt_directory = tmp_path / "opt"
    run_dockerfile("Dockerfile", opt_directory)
    installed_versions = get_installed_versions(opt_directory / "venv")
    assert (installed_versions["lib"], installed_versions["nvidia-cudnn-cu12"]) == (
        "2",
        "9.10.2.21",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jax", "--platform", "macos-arm64", "-o", "Dockerfile"], "no Python image"),
        (["../outside", "-o", "Dockerfile"], "cannot see"),
        (["jax", "-o", "existing.sh"], "would be overwritten"),
        (["jax", "-o", "setup.bat"], "no kind of script"),
        (["jax", "--lock", "x.txt", "-o", "setup.sh"], "one or the other"),
    ],
)
def test_invalid_arguments_raise_usage_error(cli, arguments, message):
    packages.write_project(Path("../outside"), "outside", "1")
    Path("existing.sh").write_text("echo existing")
    result = cli("bootstrap", *arguments)
    assert (result.status, message in result.err, Path("existing.sh").read_text()) == (
        2,
        True,
        "echo existing",
    )


@pytest.mark.parametrize("shell", [pytest.param("dash", marks=pytest.mark.slow), "pwsh"])
def test_user_input_is_not_evaluated_by_the_shell(index, ok, driver, shell, wheel_index):
    directory = Path(SHELL_METACHARACTERS.replace("\u2028", ""))
    name, data = packages.create_wheel("local", "1")
    directory.mkdir()
    (directory / name).write_bytes(data)
    unsafe_url_path = '/it\'s "$(touch pwned)" `touch pwned`/'
    remote = index.add("remote", "1")
    index.files[unsafe_url_path + remote["filename"]] = index.files[remote["url"]]
    arguments = [
        "jax",
        "local",
        "-f",
        str(directory),
        index.root + unsafe_url_path + remote["filename"],
    ]
    arguments.append("numpy; platform_version != '$(touch pwned) `touch pwned` \"\\ntouch pwned'")
    Path("gpu.json").write_text(
        json.dumps(create_nvidia_machine("sm_70", name=SHELL_METACHARACTERS))
    )
    shutil.copy("gpu.json", directory.name + ".json")
    arguments += ["--machine", "gpu.json", "--machine", directory.name + ".json"]
    ok("bootstrap", *arguments, "-o", get_script_name(shell))
    driver("0", "70 " + SHELL_METACHARACTERS)
    assert (
        run_script(get_script_name(shell), "--venv", "it's $(touch pwned)", shell=shell).returncode
        == 0
    )
    expected = get_installed_versions("it's $(touch pwned)")
    assert {"local", "remote", "jax-cuda12-plugin"} <= expected.keys()
    for lock in ("requirements.txt", "pylock.toml") if shell == "dash" else ():
        path = f"$(touch pwned) 'x'/{lock}"
        (lock_result,) = ok("lock", *arguments, "--shared", "-o", path, "--installer", "uv")[
            "locks"
        ]
        subprocess.run(["uv", "venv", "-qp", sys.executable, lock + "-env"], check=True)
        env = os.environ | {"VIRTUAL_ENV": lock + "-env", "UV_INDEX_URL": index.url}
        subprocess.run(lock_result["commands"][0], shell=True, check=True, env=env)
        ok("sync", path, "--venv", lock + "-synced")
        assert (
            get_installed_versions(lock + "-env")
            == get_installed_versions(lock + "-synced")
            == get_locked_versions(path)
            == expected
        )
        assert (
            next(iter(store.read_locks(Path(path), wheel_index=wheel_index).values()))
            .machines[0]
            .gpus[0]
            .name
            == SHELL_METACHARACTERS.strip()
        )
        ok("lock", "-o", path, "--check")
    ok("bootstrap", "jax", arguments[4], *arguments[-4:], "-o", "Dockerfile")
    assert {line.split()[0] for line in parse_dockerfile("Dockerfile")[0]} == {
        "ARG",
        "FROM",
        "RUN",
        "ENV",
    }
    assert "pwned" not in "".join(parse_dockerfile("Dockerfile")[0])
    assert list(Path("..").rglob("pwned")) == []


def load_locks(path, wheel_index):
    """Return the locks at `path` by name, and the same locks as a script deserializes them."""
    locks_by_path = store.read_locks(Path(path), wheel_index=wheel_index)
    locks = {lock_path.name: lock for lock_path, lock in locks_by_path.items()}
    data = build_script_data(locks, Path(), {}).to_data()
    return locks, ScriptData.from_data(data).locks


def assert_same_selection(locks, script_locks, machine):
    """Assert that a script and `sync` select the same lock, and return whether there is one."""
    try:
        name, result = compatibility.select_lock(locks, machine)
        expected = (name, result.env)
    except Refusal:
        expected = None
    machine_values = machine.to_json() | {"gpus": [asdict(gpu) for gpu in machine.gpus]}
    match = lock_selection.find_best_lock(script_locks, machine_values)
    assert (match and (match.lock.name, match.evaluation.env)) == expected
    return match is not None


@pytest.fixture
def lock_sets(index, vendor, ok, wheel_index):
    index.add("torch", "2.14.1", tag="py3-none-manylinux_2_28_x86_64")
    for variant in ("cpu", "cu126", "rocm7.2"):
        vendor.add(variant, "torch", f"2.14.1+{variant}", tag="py3-none-manylinux_2_28_x86_64")
    amd = {"old": LINUX | {"gpus": [{"arch": "gfx1031"}]}}
    ok("lock", "jax", *write_machine_files("v100", "h100", "rtx5090", "cpu"), "-o", "jax")
    ok(
        "lock",
        "torch==2.14.1",
        *write_machine_files("v100", "h100", "mi300", "cpu", **amd),
        "-o",
        "torch",
    )
    ok(
        "lock",
        "jax[cuda12-local]",
        *write_machine_files(t=create_nvidia_machine("sm_90") | {"cuda_toolkit": "12.4"}),
        "-o",
        "local",
    )
    ok("lock", "jax", *write_machine_files("v100", "cpu"), "--shared", "-o", "shared")
    return [load_locks(path, wheel_index) for path in ("jax", "torch", "local", "shared")]


GPU_ARCHITECTURES = [
    "sm_37",
    "sm_52",
    "sm_70",
    "sm_86",
    "sm_90",
    "sm_103",
    "sm_120",
    "gfx942",
    "gfx1031",
    "gfx1036",
]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(GPU_ARCHITECTURES[:7]), max_size=2)
    | st.lists(st.sampled_from(GPU_ARCHITECTURES), max_size=1),
    st.sampled_from(["11.4", "12.0", "12.7", "12.8", "13.0", "13.2", "14.0"]),
    st.sampled_from(["glibc 2.17", "glibc 2.28", "glibc 2.39", "glibc 2.39", "musl 1.2"]),
    st.sampled_from(["x86_64_v2", "sandybridge", "x86_64_v4"]),
    st.sampled_from([None, "11.8", "12.2", "12.9", "13.0"]),
)
@pytest.mark.slow
def test_script_selects_the_same_lock_as_sync(
    lock_sets, wheel_index, archs, cuda, libc, cpu, toolkit
):
    gpus = [{"arch": arch} for arch in archs]
    fields = {"gpus": gpus, "cuda_driver": cuda, "libc": libc, "cpu": cpu}
    machine = build_machine_from_values(
        LINUX | fields | {"cuda_toolkit": toolkit, "python": LINUX["python"] + ".4"},
        wheel_index=wheel_index,
    )
    for locks, script_locks in lock_sets:
        assert_same_selection(locks, script_locks, machine)


@pytest.mark.parametrize(
    "lock_machine",
    [LINUX, LINUX | {"libc": "musl 1.2"}, MUSL_WITH_INTEGRATED_GPU],
    ids=["glibc", "musl", "musl-integrated-gpu"],
)
def test_script_accepts_cpu_lock_if_libc_excludes_integrated_gpu_builds(
    ok, wheel_index, lock_machine
):
    ok("lock", "jax", *write_machine_files(host=lock_machine), "-o", "out.txt")
    locks, script_locks = load_locks("out.txt", wheel_index)

    def is_accepted(values):
        machine = build_machine_from_values(values, wheel_index=wheel_index)
        return assert_same_selection(locks, script_locks, machine)

    assert is_accepted(MUSL_WITH_INTEGRATED_GPU)
    assert is_accepted(LINUX)
    results = {
        is_accepted(MUSL_WITH_INTEGRATED_GPU | {"libc": libc, "rocm": rocm})
        for libc in ("musl 1.2", "glibc 2.12", "glibc 2.17", "glibc 2.28", "glibc 2.39")
        for rocm in (None, "5.7", "6.4", "7.1")
    }
    assert results == {True, False}


def test_script_checks_libstdcxx_and_the_runtime_compiler(ok, wheel_index):
    ok("lock", "jax", *write_machine_files("h100"), "-o", "out.txt")
    [lock] = store.read_locks(Path("out.txt"), wheel_index=wheel_index).values()
    build = Build(
        backend="cuda", cuda="12.0", libstdcxx="3.4.29", requires_driver_jit=True, ptxas="12.6"
    )
    group = BuildRequirementGroup(
        {"openmm": "8.3"}, build.machine_requirements, Usage.GPU_REQUIRED, wheel_index=wheel_index
    )
    requirements = replace(lock.machine_requirements, build_groups=[group])
    locks = {"out.txt": replace(lock, machine_requirements=requirements)}
    script_locks = ScriptData.from_data(build_script_data(locks, Path(), {}).to_data()).locks
    for libstdcxx, cuda, is_expected in [
        ("3.4.29", "12.6", True),
        ("3.4.33", "13.0", True),
        (None, "12.7", True),
        ("3.4.28", "12.6", False),
        ("3.4.29", "12.5", False),
    ]:
        values = LINUX | {"gpus": [{"arch": "sm_90"}], "cuda_driver": cuda, "libstdcxx": libstdcxx}
        machine = build_machine_from_values(values, wheel_index=wheel_index)
        assert assert_same_selection(locks, script_locks, machine) == is_expected


@pytest.mark.slow
def test_login_node_does_not_replace_installed_cuda_build(index, ok, cli, driver):
    index.add("nvidia-cuda-runtime-cu12", "12.8.90")
    for version in ("2.7.1", "2.10.0"):
        index.add("torch", version, ["nvidia-cuda-runtime-cu12"], HOST_TAG)
    flags = write_machine_files("h100", "cpu", p100=create_nvidia_machine("sm_60"))
    locks = ok("lock", "torch", *flags, "--pypi-only", "-o", "locks")["locks"]
    assert ["cuda12" in lock["path"] for lock in locks] == [True, True]
    ok("bootstrap", "--lock", "locks", "-o", "setup.sh")
    driver("0", "60 P100")
    assert (run_script("setup.sh", "--no-verify").returncode, Path(".venv/bin/pip").exists()) == (
        0,
        True,
    )
    driver("100", "none")
    assert (run_script("setup.sh").returncode, cli("sync", "locks").status) == (1, 1)
    assert get_installed_versions(".venv")["torch"] == "2.7.1"


@pytest.mark.slow
def test_installation_outside_the_venv_is_reported_as_failure(ok, monkeypatch):
    ok("bootstrap", "numpy", "-o", "setup.sh")
    monkeypatch.setenv("PIP_TARGET", "elsewhere")
    process = run_script("setup.sh")
    assert (process.returncode, "did not put numpy" in process.stderr) == (3, True)


def test_incompatibility_is_reported_despite_broken_interpreter(ok, driver, monkeypatch):
    ok("bootstrap", "jax", *V100, "--python-version", "3.12", "-o", "setup.sh")
    Path("shims").mkdir()
    Path("shims/python3.12").write_text("#!/bin/sh\nexit 1\n")
    Path("shims/python3.12").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('shims').absolute()}{os.pathsep}{os.environ['PATH']}")
    driver("0", "70 V100")
    process = run_script("setup.sh")
    assert process.returncode == 1
    assert "is for Python 3.12" in process.stderr
    assert "name a Python that a lock is for" in process.stderr
