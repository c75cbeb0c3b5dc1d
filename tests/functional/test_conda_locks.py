"""Generation of conda locks and scripts for any machine, and their real installation."""

import re
import subprocess
from pathlib import Path

import pytest
from channels import (
    ENVIRONMENT,
    PYTHON,
    both_programs,
    get_conda_packages,
    publish_flax,
    publish_forge,
)
from fleets import write_machine_files
from helpers import (
    DATA_DIRECTORY,
    H100,
    NO_GPU,
    V100,
    get_installed_versions,
    on_linux_x86,
    require_program,
)

from accelpick.lockfile import store
from accelpick.wheel_index.default import get_default_wheel_index

pytestmark = on_linux_x86
CONDA = ("--installer", "conda")
both_formats = pytest.mark.parametrize("lock", ["conda.txt", "locked.yml"])
PYTHON_TAG = f"py{PYTHON.replace('.', '')}"


@pytest.fixture(autouse=True)
def _forge(channel, program):
    publish_forge(channel)


def get_locked_builds(path):
    (lock,) = store.read_locks(Path(path), wheel_index=get_default_wheel_index()).values()
    return {record.name: f"{record.version} {record.build}" for record in lock.conda_records}


@both_programs
@both_formats
def test_gpu_lock_is_installable_without_accelpick(index, ok, lock):
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT)
    (file,) = ok("lock", "-r", "environment.yml", *V100, "-o", lock)["locks"]
    process = subprocess.run(
        ["sh", "-ec", "\n".join(file["commands"])], input="y\n", capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert get_conda_packages() == get_locked_builds(lock)
    assert (get_conda_packages()["libcudnn"], get_installed_versions()["flax"]) == (
        "9.10.2.21 h12_0",
        "2.0",
    )


@both_formats
def test_sync_checks_compatibility_and_installs_conda_and_pip_packages(
    index, cli, ok, driver, lock
):
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT)
    ok("lock", "-r", "environment.yml", *H100, "-o", lock)
    assert cli("sync", lock, "-p", "env", *NO_GPU, "--json").json["error"]["cause"] == "no-gpu"
    assert cli("sync", lock, "-p", "env", *V100, "--json").json["error"]["cause"] == "gpu-too-old"
    assert not Path("env").exists()
    driver("0", "90 H100")
    (check,) = ok("sync", lock, "-p", "env")["checks"]
    assert (check["status"], check["backend"], get_conda_packages()) == (
        "ok",
        "cuda",
        get_locked_builds(lock),
    )
    assert (
        get_installed_versions()["plotter"],
        "GREETING" in Path("env/conda-meta/state").read_text(),
    ) == (
        "1.0",
        True,
    )
    assert {p["action"] for p in ok("sync", lock, "-p", "env", "--exact")["packages"]} == {"keep"}
    assert get_installed_versions()["numpy"] == "1.26.4"


def test_every_line_of_an_explicit_lock_has_its_sha256(channel, ok):
    ok("lock", "cupy", *V100, *CONDA, "-o", "conda.txt")
    lines = [line for line in Path("conda.txt").read_text().splitlines() if line and line[0] != "#"]
    listing = channel.listings["/conda-forge", "linux-64"]
    names = [
        "cuda-version-12.9-0",
        "cupy-14.0.1-py_h12_0",
        "pip-26.0-py_0",
        f"python-{PYTHON}.1-0_cpython",
    ]
    urls = [
        f"{channel.root}/conda-forge/linux-64/{n}.tar.bz2#{listing[n + '.tar.bz2']['sha256']}"
        for n in names
    ]
    assert (lines[0], sorted(lines[1:])) == ("@EXPLICIT", urls)


@both_formats
def test_relocking_preserves_pins_unless_upgraded(channel, cli, ok, lock):
    ok("lock", "jax", *V100, *CONDA, "-o", lock)
    text = Path(lock).read_text()
    channel.add_module("numpy", "2.4.0")
    channel.add_module("jax", "0.9.3", depends=["jaxlib 0.9.2", "numpy"])
    ok("lock", "-o", lock)
    assert (Path(lock).read_text(), cli("lock", "-o", lock, "--check").status) == (text, 0)
    assert ok("lock", "-o", lock, "-P", "numpy")["locks"][0]["changes"] == [
        "~ numpy 2.3.0 py_0 -> 2.4.0 py_0"
    ]
    assert cli("lock", "-o", lock, "-U", "--check").status == 1
    assert "no absent in the lock" in cli("lock", "-o", lock, "-P", "absent").err
    ok("lock", "-o", lock, "--retarget", *NO_GPU)
    assert (
        get_locked_builds(lock)["jax"],
        get_locked_builds(lock)["jaxlib"],
        "libcudnn" in get_locked_builds(lock),
    ) == (
        "0.9.2 py_0",
        "0.9.2 cpu_py_h_0",
        False,
    )


@pytest.mark.parametrize(
    ("lock_format", "pattern"),
    [("explicit", "conda-{}.txt"), ("environment", "environment-{}.yml")],
)
def test_each_distinct_solution_gets_a_lock_and_sync_selects_the_match(
    cli, ok, lock_format, pattern
):
    machine_flags = write_machine_files("v100", "h100", "cpu", "k80")
    ok("lock", "torch", *machine_flags, "--format", lock_format, "-o", "locks/")
    names = {
        k: pattern.format(f"linux-x86_64-{PYTHON_TAG}-{k}")
        for k in ("cpu", "cuda11", "cuda12", "cuda13")
    }
    assert sorted(path.name for path in Path("locks").iterdir()) == list(names.values())
    for machine, label in (("v100", "cuda12"), ("h100", "cuda13"), ("cpu", "cpu")):
        assert (
            ok("sync", "locks", *write_machine_files(machine), "--dry-run", "-p", "env")["lock"]
            == f"locks/{names[label]}"
        )
    assert cli("lock", "-o", "locks", "--check").status == 0
    ok("sync", "locks", *write_machine_files("v100"), "--no-verify", "-p", "env")
    assert cli("sync", "locks", *NO_GPU, "-p", "env", "--json").json["error"]["cause"] == "no-gpu"


def test_shared_lock_is_compatible_with_every_machine(ok):
    ok(
        "lock",
        "torch",
        *write_machine_files("v100", "h100", "cpu"),
        *CONDA,
        "--shared",
        "-o",
        "conda.txt",
    )
    assert get_locked_builds("conda.txt")["pytorch"] == "2.10.0 cuda129_mkl_py_h_0"
    for name in ("v100", "h100", "cpu"):
        ok("sync", "conda.txt", *write_machine_files(name), "--dry-run", "-p", "env")


def test_sync_refuses_to_break_installed_packages_unless_exact(channel, cli, ok):
    channel.add_module("old", "1.0", depends=["numpy <2"])
    ok("lock", "numpy", *CONDA, "-o", "conda.txt")
    ok("install", "old", "-p", "env")
    assert "would break what else is installed: old" in cli("sync", "conda.txt", "-p", "env").err
    ok("sync", "conda.txt", "-p", "env", "--exact")
    assert get_conda_packages() == get_locked_builds("conda.txt")


@pytest.mark.parametrize(
    ("lock", "pattern", "replacement", "expected_message"),
    [
        ("conda.txt", r"(bz2)#\w+", r"\1", "has no hash"),
        ("conda.txt", r"(bz2#)\w+", r"\1abc", "URL and hash"),
        ("conda.txt", "jaxlib-0.9.2", "jaxlib-0.7.2", "was edited"),
        ("locked.yml", "- numpy=2.3.0", "- numpy=1.26.4", "was edited"),
    ],
)
def test_edited_lock_is_not_installed(cli, ok, lock, pattern, replacement, expected_message):
    ok("lock", "jax", *CONDA, "-o", lock)
    Path(lock).write_text(re.sub(pattern, replacement, Path(lock).read_text()))
    result = cli("sync", lock, "-p", "env")
    assert (result.status, expected_message in result.err, Path("env").exists()) == (2, True, False)


def test_lock_does_not_overwrite_files_of_other_formats(index, cli, ok):
    index.add("six", "1.0")
    ok("lock", "six", "-o", "pip.txt")
    ok("lock", "numpy", *CONDA, "-o", "conda.txt")
    Path("environment.yml").write_text("dependencies: [numpy]\n")
    before = {path: path.read_text() for path in Path().glob("*.*")}
    for output in ("pip.txt", "environment.yml", "pylock.toml"):
        assert cli("lock", "numpy", *CONDA, "-o", output).status == 2
    assert cli("lock", "-r", "environment.yml", "-o", "environment.yml").status == 2
    assert {path: path.read_text() for path in Path().glob("*.*")} == before


def test_credentials_are_sent_to_the_channel_and_omitted_from_the_lock(channel, ok):
    channel.password = "Basic bWU6aHVudGVyMg=="
    Path("home/.condarc").write_text(
        f"channels: [{channel.root.replace('//', '//me:hunter2@')}/conda-forge]\n"
    )
    output = ok("lock", "numpy", *CONDA, "-o", "conda.txt")
    assert "hunter2" not in Path("conda.txt").read_text() + str(output)
    ok("sync", "conda.txt", "-p", "env")
    assert "numpy" in get_conda_packages()


def test_pick_writes_an_environment_file_that_conda_solves_to_the_same_builds(
    cli, program, monkeypatch
):
    text = cli("pick", "torch", *V100, "--format", "environment").out
    assert "CONDA_OVERRIDE_CUDA=13.0" in text.splitlines()[1]
    Path("picked.yml").write_text(text)
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "13.0")
    subprocess.run([program, "create", "-qy", "-p", "./env", "-f", "picked.yml"], check=True)
    assert (get_conda_packages()["pytorch"], get_conda_packages()["libcudnn"]) == (
        "2.10.0 cuda129_mkl_py_h_0",
        "9.10.2.21 h12_0",
    )


@pytest.mark.parametrize(
    ("script", "shell"),
    [
        ("setup.sh", ["dash"]),
        ("setup.ps1", ["pwsh", "-NoProfile", "-File"]),
    ],
)
@pytest.mark.slow
def test_bootstrap_script_selects_the_lock_for_each_machine(
    index, ok, driver, monkeypatch, script, shell
):
    require_program(shell[0])
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT)
    ok(
        "bootstrap",
        "-r",
        "environment.yml",
        *write_machine_files("v100", "h100", "cpu"),
        "-o",
        script,
    )

    def run_script():
        return subprocess.run([*shell, script, "--prefix", "env"], capture_output=True, text=True)

    for gpu, cudnn in (("90 H100", "9.12.0.46"), ("70 V100", "9.10.2.21")):
        driver("0", gpu)
        process = run_script()
        assert process.stdout.splitlines()[-1] == "jaxlib 0.9.2: ran a kernel on cuda:0 (cuda)", (
            process.stderr
        )
        assert (get_conda_packages()["libcudnn"].split()[0], get_installed_versions()["flax"]) == (
            cudnn,
            "2.0",
        )
    assert "Nothing to change." in run_script().stderr
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert "holds a GPU build" in run_script().stderr
    toolkit = next(Path("env").glob("conda-meta/cuda-version-*.json"))
    toolkit.write_text(toolkit.read_text().replace('"cuda-version"', '"cudatoolkit"'))
    assert "holds a GPU build" in run_script().stderr


def test_dockerfile_installs_conda_packages_before_pip_packages(index, ok):
    publish_flax(index)
    Path("environment.yml").write_text(ENVIRONMENT)
    ok("bootstrap", "-r", "environment.yml", *V100, "-o", "Dockerfile")
    lines = Path("Dockerfile").read_text().splitlines()
    run_instructions = [line.split()[1:3] for line in lines if line.startswith("RUN")]
    assert run_instructions == [["micromamba", "install"], ["pip", "install"]]
    assert {"@EXPLICIT", r'''ENV GREETING="say \"\$HOME\""'''} <= set(lines)
    assert any("/cuda-version-12.9-0.tar.bz2#" in line for line in lines)


def test_tokens_are_omitted_from_locks_and_commands(channel, ok, monkeypatch):
    channel.add_module("mine", "1.0", to="api/t/SEKRET123/priv")
    channel.add_module("ours", "1.0", to="SEKRET456/priv")
    monkeypatch.setenv("MY_TOKEN", "SEKRET456")
    urls = [
        f"{channel.root}/{path}"
        for path in ("api/t/SEKRET123/priv", "${MY_TOKEN}/priv", "conda-forge")
    ]
    Path("home/.condarc").write_text("channels:\n" + "".join(f"- {url}\n" for url in urls))
    output = [
        ok("pick", "mine", *CONDA),
        ok("lock", "mine", "ours", *CONDA, "-o", "conda.txt")["locks"][0]["commands"],
    ]
    assert output[1] == ["accelpick sync conda.txt --prefix ./env"]
    assert "SEKRET" not in str(output) + Path("conda.txt").read_text()
    ok("sync", "conda.txt", "-p", "env")
    assert {"mine", "ours"} < get_conda_packages().keys()


@pytest.mark.parametrize("name", ["conda.txt", "environment.yml"])
def test_format_1_conda_lock_is_read_completely(wheel_index, name):
    (lock,) = store.read_locks(DATA_DIRECTORY / "format-1" / name, wheel_index=wheel_index).values()
    assert {record.name: record.version for record in lock.conda_records}["libcudnn"] == "9.10.2.21"
    assert {len(record.digest) for record in lock.conda_records} == {64}
    assert (lock.versions, lock.channels, lock.activation_variables) == (
        {"flax": "2.0"},
        ["conda-forge"],
        {"SEED": "1"},
    )
    assert (
        lock.machine_requirements.find_build_group("jaxlib").build.variant,
        lock.machines[0].gpus[0].arch,
    ) == (
        "cuda129",
        "sm_70",
    )


def test_command_line_channel_password_is_used_and_not_cached(channel, ok):
    channel.password = "Basic bWU6aHVudGVyMg=="
    channel.add_module("mine", "1.0", to="t/hunter3/priv")
    root = channel.root.replace("//", "//me:hunter2@")
    channel_flags = [
        w for name in ("t/hunter3/priv", "conda-forge") for w in ("--channel", f"{root}/{name}")
    ]
    ok("install", "mine", *CONDA, *channel_flags, "--override-channels", "-p", "env")
    assert "mine" in get_conda_packages()
    cached_contents = [
        file.read_bytes() for file in Path("cache/accelpick").rglob("*") if file.is_file()
    ]
    assert (bool(cached_contents), any(b"hunter" in data for data in cached_contents)) == (
        True,
        False,
    )
    ok("cache", "clean")
    assert not any(Path("cache/accelpick").iterdir())


def test_conda_works_with_an_unusable_cache_directory(ok):
    Path("file").touch()
    assert ok("pick", "numpy", *CONDA, "--cache-dir", "file/cache")["picks"][0]["name"] == "numpy"


def test_channel_login_page_is_not_cached(channel, cli, ok):
    def send_login_page(handler, *_):
        handler.send_full_response(200, {"Cache-Control": "max-age=1200"}, b"<html>Sign in</html>")

    channel.faults["/conda-forge/linux-64/repodata.json"] = iter([send_login_page] * 99)
    assert cli("pick", "numpy", *CONDA).status == 3
    channel.faults.clear()
    ok("pick", "numpy", *CONDA)


def test_script_refuses_a_frozen_environment(ok):
    ok("bootstrap", "numpy", *CONDA, *NO_GPU, "-o", "setup.sh")
    Path("env/conda-meta").mkdir(parents=True)
    for name in ("history", "frozen"):
        Path("env/conda-meta", name).touch()
    process = subprocess.run(["sh", "setup.sh", "--prefix", "env"], capture_output=True, text=True)
    assert ("is marked as frozen" in process.stderr, get_conda_packages()) == (True, {})
