"""A hint is the user's command with a change, and the request has been resolved with it."""

import os
import shlex
import sys
import venv
from pathlib import Path

import pytest
from helpers import H100, HOST_TAG, NO_GPU, V100, on_linux_x86

import accelpick
from accelpick.environment import target
from accelpick.remedies import search, trials

DRY_RUN = ("--dry-run", "--venv", "env")
HOST_VERSION = "{}.{}".format(*sys.version_info)
PYTHON_FLAGS = ("--python-version", "3.12")
bundled = pytest.mark.wheel_index("bundled")


@pytest.fixture
def get_error(cli):
    return lambda command, *arguments: cli(command, "--json", *arguments).json["error"]


def list_changes(error):
    """Return the changes of each remedy of `error`, as text such as "backend=cpu"."""
    return [
        " ".join(f"{change['kind']}={change['value']}".rstrip("=") for change in remedy["changes"])
        for remedy in error.get("remedies", ())
    ]


def get_arguments(error):
    """Return the arguments in the command of the first remedy of `error`."""
    return shlex.split(error["remedies"][0]["command"])[1:]


@pytest.fixture
def _publish_torch(index, vendor):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    for variant in ("cpu", "cu126"):
        vendor.add(variant, "torch", f"2.14.1+{variant}", tag=HOST_TAG)


@bundled
@pytest.mark.parametrize(
    ("arguments", "expected_changes"),
    [
        ("tensorflow --gpu gfx942 --backend rocm", ["backend=cpu"]),
        ("jax --gpu h100 --backend jax=rocm", ["backend=cuda"]),
        ("tensorflow jax --gpu none --backend rocm", ["backend=tensorflow=cpu backend=jax=cpu"]),
        pytest.param(
            "torch --gpu gfx1151 --platform windows-x86_64 --python-version 3.15",
            ["python-version=3.14", "backend=cpu"],
            marks=pytest.mark.slow,
        ),
        ("jax[cuda13] --gpu h100", ["requirement=jax", "driver=580"]),
        ("jax[cuda13]==0.9.2 --gpu v100 --driver 580", ["requirement=jax==0.9.2"]),
        ("cupy-cuda13x --gpu v100", ["requirement=cupy"]),
    ],
)
def test_refusal_has_the_remedies_that_resolve(get_error, arguments, expected_changes):
    error = get_error("pick", "--offline", *PYTHON_FLAGS, *arguments.split())
    assert list_changes(error) == expected_changes


@bundled
@pytest.mark.slow
def test_nearest_jetpack_is_first_with_the_index_that_it_needs(get_error):
    error = get_error("pick", "torch", "--offline", "--jetpack", "6.0", "--python-version", "3.10")
    nearest, newest, *_ = list_changes(error)
    assert nearest.endswith("jetpack=6.1 allow-index=jetson-ai-lab")
    assert newest.endswith("jetpack=7.2")


@on_linux_x86
@pytest.mark.usefixtures("_publish_torch")
@pytest.mark.parametrize(
    "command",
    [
        ("install", *DRY_RUN),
        pytest.param(("lock", "-o", "out.txt"), marks=pytest.mark.slow),
        pytest.param(("bootstrap", "-o", "out.sh"), marks=pytest.mark.slow),
    ],
)
def test_excluded_vendor_index_is_not_contacted(get_error, cli, vendor, command):
    error = get_error(*command, "torch==2.14.1", *V100, "--pypi-only")
    assert error["hint"].startswith("leaving out --pypi-only gives torch 2.14.1+cu126: accelpick")
    assert (vendor.requests, list(Path().glob("out.*"))) == ([], [])
    assert cli(*get_arguments(error)).status == 0


@on_linux_x86
@pytest.mark.slow
@pytest.mark.usefixtures("_publish_torch")
def test_offline_refusal_says_if_its_remedy_needs_the_network(get_error, cli, index, vendor):
    arguments = ("install", "torch==2.14.1", *V100, *DRY_RUN, "--pypi-only")
    cli(*arguments)
    index.requests.clear()
    error = get_error(*arguments, "--offline")
    assert list_changes(error)[0] == "no-pypi-only no-offline"
    assert (index.requests, vendor.requests) == ([], [])
    for remedy in error["remedies"]:
        assert cli(*shlex.split(remedy["command"])[1:]).status == 0, remedy


@on_linux_x86
@pytest.mark.usefixtures("_publish_torch")
def test_unreachable_vendor_gets_pypi_only_if_pypi_has_a_build(get_error, vendor):
    vendor.entries.clear()
    assert list_changes(get_error("install", "torch==2.14.1", *NO_GPU, *DRY_RUN)) == ["pypi-only"]
    error = get_error("install", "torch==2.14.1", *V100, *DRY_RUN)
    assert (error["cause"], list_changes(error)) == ("network", [])


@bundled
def test_command_overrides_a_setting_and_repeats_the_rest_of_its_list(get_error, monkeypatch):
    monkeypatch.setenv("ACCELPICK_PYPI_ONLY", "1")
    monkeypatch.setenv("ACCELPICK_BACKEND", "jax=cpu,rocm")
    error = get_error("pick", "torch==2.14.1", "--gpu", "gfx942", *PYTHON_FLAGS)
    with_vendor, with_cpu = (remedy["command"] for remedy in error["remedies"])
    assert with_vendor.endswith(" --no-pypi-only")
    assert with_cpu.endswith(" --backend jax=cpu --backend cpu")


def test_command_has_no_credential_and_quotes_its_arguments(get_error, cli, index):
    index.add("app", "1")
    url = index.url.replace("//", "//user:hunter2@")
    error = get_error("install", "-i", url, "--dry-run", "--venv", "a $(b)", "--", "app>1")
    assert "hunter2" not in str(error)
    assert get_arguments(error)[-4:] == ["--venv", "a $(b)", "--", "app"]
    assert "'a $(b)'" in error["hint"]
    error = get_error("install", "--dry-run", "--venv", "a\nb", "app>1")
    assert error["remedies"][0]["command"] is None


def test_pin_in_a_file_or_a_pipe_is_a_remedy_without_a_command(get_error, index):
    index.add("app", "1")
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "w") as pipe:
        pipe.write("app==2\n")
    error = get_error("install", "-r", f"/dev/fd/{read_descriptor}", *DRY_RUN)
    os.close(read_descriptor)
    assert error["hint"].splitlines()[0] == "unpinning app in the input files gives app 1"
    assert error["remedies"][0]["command"] is None


@pytest.mark.slow
def test_sdist_is_not_built_to_verify_a_hint(get_error, index):
    marker = Path("backend-ran").absolute()
    index.add_sdist("app", "1", extra_files={"backend.py": f"open({str(marker)!r}, 'w')"})
    assert list_changes(get_error("install", "app==2", *DRY_RUN)) == []
    assert not marker.exists()
    get_error("install", "app", *DRY_RUN)
    assert marker.exists()


def test_prerelease_is_proposed_if_a_setting_excludes_it(get_error, index, monkeypatch):
    index.add("app", "1", ["missing"])
    index.add("app", "2rc1")
    monkeypatch.setenv("UV_PRERELEASE", "disallow")
    error = get_error("install", "app>1", "--installer", "uv", *DRY_RUN)
    assert list_changes(error) == ["pre"]


@bundled
def test_upgrade_of_a_known_driver_has_no_command_that_misstates_it(get_error):
    gpu = '{"vendor": "nvidia", "name": "H100", "arch": "sm_90"}'
    Path("node.json").write_text(
        f'{{"os": "linux", "arch": "x86_64", "gpus": [{gpu}], "nvidia_driver": "535.104.05"}}'
    )
    error = get_error("pick", "jax[cuda13]", "--machine", "node.json", *PYTHON_FLAGS)
    upgrade = error["remedies"][-1]
    assert upgrade["description"].startswith("upgrading to NVIDIA driver 580 gives jax ")
    assert upgrade["command"] is None


def test_machines_that_share_no_environment_get_a_directory_of_locks(get_error, cli, index):
    index.add("app", "1")
    for name in ("linux", "windows"):
        Path(f"{name}.json").write_text(f'{{"os": "{name}", "arch": "x86_64"}}')
    machines = ("--machine", "linux.json", "--machine", "windows.json")
    for command in (("install", "--dry-run"), ("lock", "--shared", "-o", "out.txt")):
        arguments = get_arguments(get_error(*command, "app", *machines))
        assert (arguments[0], arguments[-2:]) == ("lock", ["-o", "locks"])
    assert cli(*arguments).status == 0


@on_linux_x86
@pytest.mark.usefixtures("_publish_torch")
def test_hint_of_sync_locks_for_the_described_machine(get_error, ok):
    ok("lock", "torch", *H100, "-o", "my lock.txt")
    arguments = ("sync", "my lock.txt", *V100, *DRY_RUN)
    _, _, command = get_error(*arguments)["hint"].rpartition(": ")
    ok(*shlex.split(command)[1:])
    assert [package["version"] for package in ok(*arguments)["packages"]] == ["2.14.1+cu126"]
    hint = get_error("sync", "my lock.txt", "--gpu", "gfx942", "--pypi-only", *DRY_RUN)["hint"]
    assert hint.endswith(" --retarget --pypi-only --gpu gfx942 --venv env")


def test_local_package_is_not_looked_up_for_another_python(get_error, index):
    index.add("private", "9")
    index.add("app", "1", requires_python=f"<{HOST_VERSION}")
    dist_info = Path(f"env/lib/python{HOST_VERSION}/site-packages/private-1.dist-info")
    venv.create("env", symlinks=True)
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: private\nVersion: 1\n")
    (dist_info / "RECORD").touch()
    (dist_info / "direct_url.json").write_text('{"url": "file:///private", "dir_info": {}}')
    error = get_error("install", "private", "app", *DRY_RUN)
    assert (list_changes(error), "/simple/private/" in index.paths) == ([], False)


@bundled
def test_library_error_has_remedies_and_probes_once(monkeypatch):
    probed_executables = []
    run_probe = target.run_probe

    def record_probe(executable, *arguments, **options):
        probed_executables.append(executable)
        return run_probe(executable, *arguments, **options)

    monkeypatch.setattr(target, "run_probe", record_probe)
    machine = accelpick.Description(gpus=["h100"], python_version="3.12")
    with pytest.raises(accelpick.Refusal) as refusal:
        accelpick.pick(["jax[cuda13]"], machine)
    remedy, _ = refusal.value.remedies
    assert remedy.changes == (accelpick.Change("requirement", "jax", "jax[cuda13]"),)
    assert refusal.value.hint.startswith(remedy.description)
    assert len(probed_executables) == 1


def test_trials_and_their_rounds_are_bounded(get_error, index, monkeypatch):
    for version in "12":
        index.add("lib", version)
        index.add("app", version, [f"lib=={version}"])
    arguments = ("install", "app==2", "lib==1", *DRY_RUN)
    assert list_changes(get_error(*arguments)) == ["requirement=app", "requirement=lib"]
    monkeypatch.setattr(search, "MAX_TRIAL_COUNT", 1)
    assert list_changes(get_error(*arguments)) == ["requirement=app"]
    monkeypatch.setattr(trials, "MAX_TRIAL_ROUNDS", 1)
    assert list_changes(get_error(*arguments)) == []


@bundled
def test_assumed_driver_has_a_note_on_what_a_newer_one_gives(ok):
    def list_driver_notes(*flags):
        notes = ok("pick", "jax", *PYTHON_FLAGS, *flags)["notes"]
        return [note for note in notes if note.startswith("--driver")]

    (pick,) = ok("pick", "jax", *PYTHON_FLAGS, *H100)["picks"]
    assert list_driver_notes("--gpu", "h100") == [
        f"--driver 580 gives jax {pick['version']} (cuda13); "
        "the driver is unknown, so 525.60.13 is assumed"
    ]
    assert list_driver_notes("--gpu", "v100") == []
    assert list_driver_notes("--gpu", "h100", "--driver", "535") == []


@bundled
@pytest.mark.parametrize(
    ("requirement", "expected_name"), [("torch", "triton"), ("torch==2.10.0", "triton-rocm")]
)
def test_triton_that_amd_pins_has_no_version_from_pypi(ok, requirement, expected_name):
    plan = ok("pick", requirement, "triton", "--gpu", "gfx942", *PYTHON_FLAGS)
    assert [pick["name"] for pick in plan["picks"]] == ["torch"]
    assert any(note.startswith("triton is the build that torch") for note in plan["notes"])
    words = shlex.split(plan["commands"][0])
    assert [word for word in words if word.startswith("triton")] == [expected_name]


@on_linux_x86
def test_refused_sync_sends_no_name_to_an_index_outside_the_lock(
    get_error, ok, index, other_index, monkeypatch
):
    index.add("private", "1", tag="py3-none-manylinux_2_17_x86_64")
    ok("lock", "private", *H100, "-o", "pylock.toml")
    monkeypatch.setenv("PIP_INDEX_URL", other_index.url)
    error = get_error("sync", "pylock.toml", "--platform", "linux-aarch64", *DRY_RUN)
    assert ("--retarget" in error["hint"], other_index.paths) == (True, [])
