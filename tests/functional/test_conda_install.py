"""Environments that the real conda programs create from accelpick's plans."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from channels import (
    ENVIRONMENT,
    PYTHON,
    SITE,
    always_both_programs,
    both_programs,
    get_conda_packages,
    publish_flax,
    publish_forge,
)
from fleets import publish_stack, write_machine_files
from helpers import H100, NO_GPU, V100, get_installed_versions, on_linux_x86, run_python_code

pytestmark = on_linux_x86
TARGET_FLAGS = ("--installer", "conda", "-p", "env")


@pytest.fixture(autouse=True)
def _forge(channel, program):
    publish_forge(channel)


def get_modification_times():
    return {path: path.lstat().st_mtime_ns for path in Path("env").rglob("*") if path.is_file()}


@both_programs
def test_install_runs_a_kernel_and_reinstall_leaves_one_build(ok, driver):
    driver("0", "90 H100")
    install_result = ok("install", "jax", *TARGET_FLAGS)
    assert [(c["name"], c["status"], c["backend"]) for c in install_result["checks"]] == [
        ("jax", "ok", "cuda")
    ]
    assert {p["action"] for p in ok("install", "jax", *TARGET_FLAGS)["packages"]} == {"keep"}
    assert (
        ok("install", "jax==0.7.2", "--backend", "cpu", *TARGET_FLAGS)["checks"][0]["status"]
        == "ok"
    )
    assert get_conda_packages()["jaxlib"] == "0.7.2 cpu_py_h_0"
    assert get_installed_versions()["jaxlib"] == "0.7.2"
    assert not list(Path("env", SITE).glob("*0.9.2*/*"))


@always_both_programs
def test_printed_command_installs_the_plan_on_a_host_without_the_gpu(ok):
    (command,) = ok("pick", "torch", "jax", *write_machine_files("v100"), *TARGET_FLAGS)["commands"]
    process = subprocess.run(["sh", "-c", command], input="y\n", capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    plan = ok("install", "torch", "jax", *write_machine_files("v100"), "-p", "other", "--dry-run")
    assert get_conda_packages() == {
        p["name"]: f"{p['version']} {p['build']}" for p in plan["packages"]
    }
    assert get_conda_packages()["libcudnn"] == "9.10.2.21 h12_0"
    assert " install --yes " in ok("pick", "numpy", *TARGET_FLAGS)["commands"][0]


@both_programs
def test_named_environment_is_created_in_the_envs_directory(ok, program):
    python = ok("install", "numpy", "-n", "lab")["python"]
    assert python == str(Path("home/mamba/envs/lab/bin/python").absolute())
    assert ok("verify", "-n", "lab")["checks"] == []


def test_active_environment_is_the_default_target_unless_it_is_base(cli, ok, monkeypatch):
    assert "-n NAME or -p PREFIX" in cli("install", "numpy", "--installer", "conda").err
    ok("install", "numpy", *TARGET_FLAGS)
    monkeypatch.setenv("CONDA_PREFIX", str(Path("env").absolute()))
    ok("install", "jax", "--installer", "conda")
    assert "jax" in get_conda_packages()
    Path("env/condabin").mkdir()
    assert cli("install", "cupy", "--installer", "conda").status == 2


def test_missing_program_or_solution_leaves_the_environment_unchanged(cli, ok, monkeypatch):
    assert cli("install", "cupy", *NO_GPU, *TARGET_FLAGS).status == 1
    assert not Path("env").exists()
    ok("install", "numpy", *TARGET_FLAGS)
    before = get_modification_times()
    assert cli("install", "jax", "numpy>9", *TARGET_FLAGS).status == 1
    monkeypatch.delenv("CONDA_EXE")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    result = cli("install", "jax", *TARGET_FLAGS)
    assert (result.status, "none of conda, mamba and micromamba" in result.err) == (2, True)
    assert get_modification_times() == before
    assert "conda install " in ok("pick", "jax", *TARGET_FLAGS)["commands"][0]


@both_programs
def test_corrupt_download_leaves_the_environment_unchanged(channel, cli, ok):
    ok("install", "jax==0.7.2", *TARGET_FLAGS)
    before, path = get_conda_packages(), "/conda-forge/linux-64/jaxlib-0.9.2-cpu_py_h_0.tar.bz2"
    channel.files[path] = channel.files["/conda-forge/linux-64/jaxlib-0.7.2-cpu_py_h_0.tar.bz2"]
    for prefix in ("env", "new"):
        assert cli("install", "jax==0.9.2", "-p", prefix).status == 3
    assert (get_conda_packages(), Path("new").exists()) == (before, False)


def test_installed_packages_and_their_constraints_are_preserved(channel, cli, ok):
    channel.add_module("old", "1.0", depends=["numpy <2"])
    ok("install", "old", *TARGET_FLAGS)
    del channel.listings["/conda-forge", "linux-64"]["old-1.0-py_0.tar.bz2"]
    ok("install", "jax", *TARGET_FLAGS)
    assert (get_conda_packages()["numpy"], "old" in get_conda_packages()) == ("1.26.4 py_0", True)
    result = cli("install", "numpy>=2", *TARGET_FLAGS)
    assert (result.status, "conflicts with the installed packages" in result.err) == (1, True)
    assert (
        "use a new environment"
        in cli("install", "numpy", "--python-version", "3.8", *TARGET_FLAGS).err
    )


def test_upgrade_respects_the_pinned_file(ok):
    ok("install", "jax==0.7.2", "numpy<2", *TARGET_FLAGS)
    ok("install", "jax", *TARGET_FLAGS)
    assert get_installed_versions()["jax"] == "0.7.2"
    Path("env/conda-meta/pinned").write_text("# Ours\nnumpy 1.*\n")
    ok("install", "jax", "numpy", "-U", *TARGET_FLAGS)
    assert (get_installed_versions()["jaxlib"], get_installed_versions()["numpy"]) == (
        "0.9.2",
        "1.26.4",
    )


def test_incompatible_installed_build_is_replaced(ok):
    ok("install", "torch", *H100, "--no-verify", *TARGET_FLAGS)
    ok("install", "torch", *V100, "--no-verify", *TARGET_FLAGS)
    builds = get_conda_packages()
    assert [builds[n] for n in ("pytorch", "cuda-version", "libcudnn")] == [
        "2.10.0 cuda129_mkl_py_h_0",
        "12.9 0",
        "9.10.2.21 h12_0",
    ]


def test_login_node_keeps_the_gpu_build(cli, ok):
    assert ok("install", "jax", *V100, *TARGET_FLAGS)["checks"][0]["status"] == "not run"
    before = get_conda_packages()
    ok("install", "jax", "torch", "-U", *NO_GPU, "--no-verify", *TARGET_FLAGS)
    assert get_conda_packages().items() >= before.items()
    assert (
        "jaxlib=0.9.2=cuda129_py_h_200" in ok("pick", "jax", *NO_GPU, *TARGET_FLAGS)["requirements"]
    )
    assert (
        cli("install", "jax==0.7.2", *NO_GPU, *TARGET_FLAGS, "--json").json["error"]["cause"]
        == "no-gpu"
    )


def test_verify_recognizes_conda_builds(cli, ok, driver):
    ok("install", "jax", *NO_GPU, *TARGET_FLAGS)
    driver("0", "90 H100")
    error = cli("verify", "-p", "env", "--json").json["error"]
    assert (error["cause"], "--installer conda" in error["message"]) == ("cpu-build-on-gpu", True)


def test_pip_does_not_overwrite_conda_packages(index, cli, ok):
    publish_stack(index)
    index.add("flax", "1.0", ["jax"])
    index.add("fussy", "1.0", ["numpy==2.1"])
    ok("install", "jax", *TARGET_FLAGS)
    before, python = get_modification_times(), ("--python", "env/bin/python")
    for request in (
        ["jax==0.7.2", "--installer", "pip"],
        ["jax[cuda12]==0.7.2", "--installer", "uv", *H100],
        ["fussy"],
    ):
        error = cli("install", *request, *python, "--json").json["error"]
        assert (error["cause"], "--installer conda" in error["hint"]) == (
            "duplicate-packages",
            True,
        )
    assert get_modification_times() == before
    ok("install", "jax==0.7.2", *python)
    assert get_conda_packages()["jax"] == "0.7.2 py_0"
    assert [
        p["name"] for p in ok("install", "flax", *python)["packages"] if p["action"] != "keep"
    ] == ["flax"]


@both_programs
def test_conda_packages_replace_pip_packages(index, ok):
    publish_stack(index)
    index.add("legacy", "1.0", ["numpy<2.2"])
    ok("install", "python", *TARGET_FLAGS)
    ok("install", "jax", "legacy", *H100, "--no-verify", "--installer", "pip", "-p", "env")
    plan = ok("install", "jax", *H100, "--no-verify", *TARGET_FLAGS)
    assert "conda's build replaces jax 0.7.2, which pip installed" in plan["notes"]
    versions = get_installed_versions()
    assert (
        versions["jax"],
        versions["numpy"],
        versions["legacy"],
        "jax-cuda13-plugin" in versions,
    ) == (
        "0.9.2",
        "1.26.4",
        "1.0",
        False,
    )
    assert run_python_code("import jax; print(jax.VERSION)") == "0.9.2"


@both_programs
def test_package_overwritten_by_pip_is_reinstalled(index, ok):
    index.add("numpy", "2.1")
    ok("install", "numpy", *TARGET_FLAGS)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "-q", "numpy==2.1"],
        check=True,
    )
    ok("install", "cupy", *H100, "--no-verify", *TARGET_FLAGS)
    assert get_installed_versions()["numpy"] == "2.1"
    ok("install", "numpy", *TARGET_FLAGS)
    assert (
        run_python_code("import numpy; print(numpy.BUILD)"),
        get_installed_versions()["numpy"],
    ) == (
        "py_0",
        "2.3.0",
    )


@both_programs
def test_python_itself_can_be_replaced(channel, ok):
    ok("install", "numpy", *TARGET_FLAGS)
    channel.add_python(patch=2)
    ok("install", "python", "-U", *TARGET_FLAGS)
    assert (get_conda_packages()["python"], run_python_code("print(1)")) == (
        f"{PYTHON}.2 0_cpython",
        "1",
    )


def test_interrupted_replacement_is_completed(channel, ok, program):
    ok("install", "numpy<2", *TARGET_FLAGS)
    url = f"{channel.root}/conda-forge/linux-64/numpy-2.3.0-py_0.tar.bz2"
    Path("half.txt").write_text(f"@EXPLICIT\n{url}\n")
    subprocess.run([program, "install", "-qy", "-p", "./env", "-f", "half.txt"], check=True)
    ok("install", "numpy>2", *TARGET_FLAGS)
    assert (get_conda_packages()["numpy"], get_installed_versions()) == (
        "2.3.0 py_0",
        {"numpy": "2.3.0"},
    )


def test_requirements_of_pip_packages_constrain_the_solve(channel, index, cli, ok):
    index.add("numpy", "1.26.4")
    index.add("thinc", "8.2.5", ["numpy<2"])
    channel.add_module("pandas", "1.0", depends=["numpy"])
    ok("install", "python", *TARGET_FLAGS)
    ok("install", "thinc", "--installer", "pip", "--no-verify", "-p", "env")
    ok("install", "pandas", *TARGET_FLAGS)
    assert get_installed_versions()["numpy"] == "1.26.4"
    assert "pip's thinc 8.2.5 needs numpy<2" in cli("install", "numpy>2", *TARGET_FLAGS).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_environment_file_is_installed_with_its_pip_section(index, ok, encoding):
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT, encoding, newline="\r\n")
    install_result = ok("install", "-r", "environment.yml")
    prefix = "home/mamba/envs/lab"
    assert get_installed_versions(prefix) == {
        "jax": "0.9.2",
        "jaxlib": "0.9.2",
        "numpy": "1.26.4",
        "flax": "2.0",
        "plotter": "1.0",
    }
    assert [p["name"] for p in install_result["packages"] if "build" not in p] == [
        "flax",
        "plotter",
    ]
    assert json.loads(Path(prefix, "conda-meta/state").read_text()) == {
        "env_vars": {"GREETING": 'say "$HOME"'}
    }
    assert install_result["checks"][0]["status"] == "ok"


def test_commands_for_an_environment_file_cover_its_pip_section(index, ok):
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT)
    script = "\n".join(ok("pick", "-r", "environment.yml", "-p", "env")["commands"])
    subprocess.run(["sh", "-ec", script], input=b"y\n", check=True)
    assert (get_installed_versions()["flax"], get_installed_versions()["numpy"]) == (
        "2.0",
        "1.26.4",
    )


def test_unsatisfiable_pip_section_creates_no_environment(index, cli):
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT.replace("flax[viz]", "flax==3.0"))
    result = cli("install", "-r", "environment.yml", "-p", "env")
    assert (result.status, "in the part for pip" in result.err, Path("env").exists()) == (
        1,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no list of dependencies"),
        ("jax\nnumpy\n", "has no keys"),
        ("dependencies:\n\t- jax\n", "not tabs"),
        ("dependencies:\n  - jax\n - numpy\n", "line 3"),
        ("dependencies:\n  - jax: 0.9\n", "is not a dependency"),
        ("dependencies:\n  - pip: flax\n", "pip must be a list"),
        ("dependencies:\n  - pip:\n    - flax=1\n", "pinned with =="),
        ("channels: conda-forge\ndependencies: [jax]\n", "channels must be a list"),
        ("dependencies: [torch]\n", "did you mean pytorch?"),
        ("dependencies: ['jax[cuda12]']\n", "not a conda requirement"),
    ],
)
def test_invalid_environment_file_is_an_input_error(cli, text, expected_message):
    Path("environment.yml").write_text(text)
    result = cli("install", "-r", "environment.yml", "-p", "env")
    assert (result.status, expected_message in result.err) == (2, True), result.err


def test_export_of_another_machine_is_refused_or_retargeted(cli, ok):
    Path("export.yml").write_text(
        "name: base\ndependencies:\n- pytorch=2.10.0=cuda130_mkl_py_h_0\n- cuda-version=13.0=0\n- libcudnn=9.20.0.48=h13_0\n- numpy=1.26.4=py_0\n"
    )
    result = cli("pick", "-r", "export.yml", *V100)
    assert (result.status, "--retarget" in result.err) == (1, True)
    requirements = ok("pick", "-r", "export.yml", *V100, "--retarget")["requirements"]
    assert requirements[:2] == ["pytorch=2.10.0=cuda129_mkl_py_h_0", "numpy==1.26.4"]


@pytest.mark.pypi
@pytest.mark.slow
def test_jax_from_conda_forge_runs_a_kernel_and_its_lock_recreates_it(ok, program, monkeypatch):
    Path("home/.condarc").unlink()
    (check,) = ok("install", "jax", *NO_GPU, *TARGET_FLAGS)["checks"]
    assert (check["name"], check["status"]) == ("jax", "ok")
    ok("lock", "jax", *NO_GPU, "--installer", "conda", "-o", "conda.txt")
    subprocess.run([program, "create", "-qy", "-p", "./again", "--file", "conda.txt"], check=True)
    assert get_conda_packages("again") == get_conda_packages()


def test_pip_dependency_that_conflicts_with_a_conda_pin_names_conda(index, cli):
    index.add("numpy", "1.26.4")
    index.add("numpy", "2.3.0")
    index.add("plotter", "1.0", ["numpy<2"])
    Path("environment.yml").write_text("dependencies:\n- numpy=2.3.0\n- pip:\n  - plotter\n")
    error = cli("pick", "-r", "environment.yml", *NO_GPU, "--json").json["error"]
    assert error["message"].startswith("in the part for pip, ")
    assert error["hint"] == "conda provides that release; to get another, ask conda for it too"
