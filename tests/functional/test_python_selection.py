"""The Python version is selected as part of the solution."""

import shlex
import sys
from pathlib import Path

import pytest
from findpython.providers import ALL_PROVIDERS
from fleets import LINUX, write_machine_files
from helpers import (
    NO_GPU,
    V100,
    get_installed_versions,
    on_linux_x86,
    require_interpreter,
    run_python_code,
)
from packages import create_wheel

import accelpick
from accelpick.environment import interpreter_discovery
from accelpick.environment.target import Interpreter

pytestmark = [on_linux_x86, pytest.mark.wheel_index("fixed")]
HOST, PREVIOUS, EARLIER = (f"3.{sys.version_info.minor - offset}" for offset in range(3))
NEW_VENV = ("--venv", "env", *NO_GPU)

# Runs the probe under the host's interpreter, which reports another version.
STUB_INTERPRETER = """\
#!{host}
import runpy, sys
with open(sys.argv[0] + ".log", "a") as log:
    log.write("run\\n")
sys.executable, sys.argv = sys.argv[0], sys.argv[2:]
sys.version_info = (3, {minor}, 2, "final", 0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def format_tag(version):
    return "cp{0}-cp{0}-manylinux_2_17_x86_64".format(version.replace(".", ""))


def add_interpreter(version, directory="pythons"):
    path = Path(directory, f"python{version}").absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(STUB_INTERPRETER.format(host=sys.executable, minor=version.split(".")[1]))
    path.chmod(0o755)
    return path


def add_release(index, name, version, pythons, requires=()):
    for python in pythons:
        index.add(name, version, requires, format_tag(python))


@pytest.fixture
def plan_install(ok):
    return lambda *arguments: ok("install", *arguments, *NEW_VENV, "--dry-run")


def get_versions(plan):
    return {package["name"]: package["version"] for package in plan["packages"]}


def test_newest_compatible_interpreter_is_selected(index, plan_install):
    add_release(index, "app", "1", [EARLIER, PREVIOUS])
    add_interpreter(EARLIER)
    executable = add_interpreter(PREVIOUS)
    result = plan_install("app")
    assert result["machine"]["python"] == PREVIOUS
    assert result["commands"][0].startswith(f"{executable} -m venv ")
    assert result["notes"] == [
        f"Python is {PREVIOUS}, not {HOST}: app 1 has no wheel for Python {HOST}"
    ]


def test_default_interpreter_is_kept_without_running_another(index, plan_install):
    add_release(index, "app", "1", [PREVIOUS, HOST])
    executable = add_interpreter(PREVIOUS)
    result = plan_install("app")
    assert (result["machine"]["python"], result["notes"]) == (HOST, [])
    assert not Path(f"{executable}.log").exists()


def test_newer_release_outranks_newer_interpreter(index, plan_install):
    add_release(index, "app", "1", [EARLIER, PREVIOUS, HOST])
    add_release(index, "app", "2", [EARLIER, PREVIOUS])
    add_release(index, "app", "3", [EARLIER])
    add_interpreter(PREVIOUS)
    assert get_versions(plan_install("app")) == {"app": "2"}
    add_interpreter(EARLIER)
    assert get_versions(plan_install("app")) == {"app": "3"}


def test_dependency_can_decide_the_interpreter(index, plan_install):
    index.add("app", "1")
    index.add("app", "2", ["core"])
    add_release(index, "core", "1", [PREVIOUS])
    assert get_versions(plan_install("app")) == {"app": "1"}
    add_interpreter(PREVIOUS)
    result = plan_install("app")
    assert get_versions(result) == {"app": "2", "core": "1"}
    assert "core 1 has no wheel" in result["notes"][0]


def test_wheel_outranks_source_build_of_the_same_release(index, plan_install):
    add_release(index, "app", "1", [PREVIOUS])
    index.add_sdist("app", "1")
    add_interpreter(PREVIOUS)
    assert plan_install("app")["packages"][0]["url"].endswith(".whl")


def test_avoiding_one_source_build_does_not_justify_many_older_releases(index, plan_install):
    add_release(index, "app", "1", [PREVIOUS], ["a", "b", "c"])
    index.add_sdist("app", "1", ["a", "b", "c"])
    for name in "abc":
        index.add(name, "1")
        index.add(name, "2", python=f">={HOST}")
    add_interpreter(PREVIOUS)
    assert plan_install("app")["machine"]["python"] == HOST


def test_failing_index_names_the_python_that_was_being_tried(index, cli):
    add_release(index, "app", "1", [HOST])
    add_release(index, "app", "2", [PREVIOUS], ["backport"])
    index.statuses["/simple/backport/"] = 403
    add_interpreter(PREVIOUS)
    result = cli("install", "app", *NEW_VENV, "--dry-run")
    assert (result.status, f"while resolving for Python {PREVIOUS}" in result.err) == (3, True)


def test_interpreter_with_an_older_requested_release_is_not_selected(index, plan_install):
    index.add("app", "1", ["core"])
    index.add("app", "2", ["core"], python=f">={HOST}")
    add_release(index, "core", "1", [HOST])
    add_release(index, "core", "2", [PREVIOUS])
    add_interpreter(PREVIOUS)
    assert get_versions(plan_install("app")) == {"app": "2", "core": "1"}


def test_requires_python_of_a_project_selects_the_interpreter(index, plan_install):
    index.add("app", "1")
    Path("pyproject.toml").write_text(
        f'[project]\nname = "x"\nrequires-python = "<{HOST}"\ndependencies = ["app"]'
    )
    add_interpreter(PREVIOUS)
    assert plan_install("-r", "pyproject.toml")["machine"]["python"] == PREVIOUS


def test_broken_interpreter_is_skipped(index, plan_install):
    add_release(index, "app", "1", [EARLIER, PREVIOUS])
    add_interpreter(PREVIOUS).write_text("#!/bin/sh\nexit 127\n")
    add_interpreter(EARLIER)
    assert plan_install("app")["machine"]["python"] == EARLIER


@pytest.mark.parametrize("source", ["--python", "--python-version", "--machine", "existing venv"])
def test_fixed_python_is_refused_with_a_command_that_works(index, cli, ok, source):
    add_release(index, "app", "1", [EARLIER, PREVIOUS])
    add_interpreter(EARLIER)
    arguments = {
        "--python": ["--python", sys.executable],
        "--python-version": [f"--python-version={HOST}"],
        "--machine": write_machine_files(node=LINUX),
    }.get(source, [])
    if not arguments:
        index.add("other", "1")
        ok("install", "other", *NEW_VENV)
    refusal = cli("install", "app", *NEW_VENV, *arguments, "--dry-run", "--json")
    error = refusal.json["error"]
    assert (refusal.status, error["cause"]) == (1, "python-version")
    assert f"needs Python {EARLIER} or {PREVIOUS}, not {HOST}" in error["message"]
    _, *command = shlex.split(error["hint"])
    result = cli(*command).json
    assert (result["machine"]["python"], get_versions(result)) == (EARLIER, {"app": "1"})


def test_refusal_says_how_to_install_a_missing_interpreter(index, cli):
    add_release(index, "app", "1", [PREVIOUS])
    error = cli("install", "app", "--venv", "env", "--json").json["error"]
    assert error["cause"] == "python-version"
    assert f"uv python install {PREVIOUS}" in error["hint"]
    assert error["hint"].endswith(
        f"accelpick install app --json --venv env --python-version {PREVIOUS}"
    )
    assert not Path("env").exists()


def test_conflict_with_the_environment_is_not_attributed_to_python(index, cli, ok):
    index.add("core", "1")
    index.add("core", "2")
    index.add("old", "1", ["core<2"])
    add_release(index, "app", "1", [HOST], ["core>=2"])
    add_release(index, "app", "2", [PREVIOUS], ["core>=2"])
    ok("install", "old", *NEW_VENV)
    assert cli("install", "app", *NEW_VENV, "--json").json["error"]["cause"] == "conflict"


def test_lock_refusal_names_the_versions(index, cli):
    add_release(index, "app", "1", ["3.11", "3.12"])
    error = cli("lock", "app", "-o", "out.txt", "--python-version", "3.14", "--json").json["error"]
    assert "needs Python 3.11 or 3.12, not 3.14" in error["message"]
    assert error["hint"] == "accelpick lock app -o out.txt --json --python-version 3.12"


def test_v100_is_not_too_old_when_only_python_is_too_new():
    machine = accelpick.Description(gpus=["v100"], driver="580", python_version="3.15")
    with pytest.raises(accelpick.Refusal) as raised:
        accelpick.pick(["torch"], machine, accelpick.Options(pypi_only=True))
    assert (raised.value.cause, raised.value.python_versions[0]) == ("python-version", "3.14")
    assert "torch 2.10.0 (cu128) has no wheel for Python 3.15" in raised.value.message


def test_gpu_unsupported_by_every_python_keeps_its_cause(cli):
    arguments = ["torch>=2.12", *V100, "--pypi-only", "--python-version", "3.15", "--json"]
    assert cli("pick", *arguments).json["error"]["cause"] == "gpu-too-old"


def test_interpreters_of_version_managers_are_found(monkeypatch, wheel_index):
    monkeypatch.setattr(interpreter_discovery, "ALL_PROVIDERS", ALL_PROVIDERS)
    for variable in ("PYENV_ROOT", "UV_PYTHON_INSTALL_DIR", "ASDF_DATA_DIR", "RYE_PY_ROOT"):
        monkeypatch.setenv(variable, str(Path(variable).absolute()))
    from_pyenv = add_interpreter("3.12", "PYENV_ROOT/versions/3.12.2/bin")
    from_uv = add_interpreter("3.11", "UV_PYTHON_INSTALL_DIR/cpython-3.11.2/bin")
    from_uv.with_name("python3").symlink_to(from_uv)
    assert Interpreter.from_specifier("3.12", wheel_index=wheel_index).executable == str(from_pyenv)
    assert (
        Path(Interpreter.from_specifier("3.11", wheel_index=wheel_index).executable).resolve()
        == from_uv
    )


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.slow
def test_selected_interpreter_creates_the_venv(index, ok, installer, other_interpreter):
    version, executable = other_interpreter
    Path("pythons").mkdir()
    Path(f"pythons/python{version}").symlink_to(executable)
    add_release(index, "app", "1", [version], ["built"])
    index.add_sdist("built", "1")
    ok("install", "app", "built", *NEW_VENV, "--installer", installer)
    assert (
        run_python_code("import app, built, sys; print('%d.%d' % sys.version_info[:2])") == version
    )
    assert get_installed_versions() == {"app": "1", "built": "1"}


@pytest.fixture(scope="module")
def other_interpreter():
    """Return the version and path of a real interpreter, before `isolated` hides the interpreters."""
    versions = (f"3.{minor}" for minor in range(sys.version_info.minor - 1, 7, -1))
    interpreter = require_interpreter(*versions)
    return interpreter.machine.python, interpreter.executable


@pytest.mark.parametrize(("python", "abi"), [("3.15", "cp315"), ("3.15t", "cp315t")])
def test_recorded_vendor_python_that_pypi_lacks_is_picked(ok, python, abi):
    result = ok("pick", "torch", "--machine", "aws:g5.xlarge", "--python-version", python)
    assert f"torch-2.14.1%2Bcu126-cp315-{abi}-" in result["picks"][0]["url"]


@pytest.mark.parametrize("is_listed", [True, False])
def test_vendor_listing_determines_support_for_an_unrecorded_python(index, vendor, cli, is_listed):
    for name, version, requires in (("torch", "2.14.1", []), ("torchvision", "0.29.1", ["torch"])):
        index.add(name, version, requires, format_tag("3.14"))
        for python in ["3.14", "3.15"] if is_listed or name == "torch" else ["3.14"]:
            vendor.add("cu126", name, f"{version}+cu126", requires, format_tag(python))
    arguments = ["torchvision==0.29.1", *V100, "--python-version", "3.15", "--venv", "env"]
    result = cli("install", *arguments, "--dry-run", "--json").json
    if is_listed:
        assert get_versions(result) == {"torch": "2.14.1+cu126", "torchvision": "0.29.1+cu126"}
    else:
        assert result["error"]["cause"] == "python-version"
    assert "/whl/cu126/torchvision/" in vendor.paths


def test_vendor_index_is_not_queried_for_a_python_that_its_record_excludes(
    index, vendor, cli, monkeypatch
):
    monkeypatch.setattr("accelpick.remedies.search.MAX_TRIAL_COUNT", 0)  # Hints use other Pythons.
    add_release(index, "torch", "2.10.0", ["3.10", "3.11", "3.12", "3.13", "3.14"])
    arguments = ["torch==2.10.0", *V100, "--python-version", "3.15", "--venv", "env"]
    error = cli("install", *arguments, "--dry-run", "--json").json["error"]
    assert (error["cause"], vendor.paths) == ("python-version", [])


def test_wheel_given_by_path_selects_its_interpreter(index, plan_install):
    filename, data = create_wheel("app", "1", tag=format_tag(PREVIOUS))
    Path(filename).write_bytes(data)
    add_interpreter(PREVIOUS)
    assert plan_install(f"./{filename}")["machine"]["python"] == PREVIOUS


@pytest.fixture
def plan_conda_install(channel, cli):
    for version in (EARLIER, PREVIOUS, HOST):
        channel.add("python", f"{version}.1", "0_cpython")
    for version in (EARLIER, PREVIOUS):
        channel.add("tool", "1", f"py{version.replace('.', '')}_0", [f"python {version}.*"])
    return lambda *arguments: cli("install", *arguments, "-p", "env", "--dry-run", "--json").json


def test_conda_selects_the_newest_compatible_python_with_a_note(plan_conda_install):
    result = plan_conda_install("tool")
    assert result["machine"]["python"] == PREVIOUS
    note = f"Python is {PREVIOUS}, not {HOST}: tool 1 has no build for Python {HOST}"
    assert note in result["notes"]


@pytest.mark.parametrize("arguments", [["--python-version", HOST], [f"python={HOST}"]])
def test_conda_refusal_names_the_versions_and_a_command(plan_conda_install, cli, arguments):
    error = plan_conda_install("tool", *arguments)["error"]
    assert error["cause"] == "python-version"
    assert f"needs Python {EARLIER} or {PREVIOUS}" in error["message"]
    _, *command = shlex.split(error["hint"].splitlines()[0])
    assert cli(*command).json["machine"]["python"] == PREVIOUS


def test_pip_section_decides_the_python_of_a_conda_environment(plan_conda_install, index, ok):
    add_release(index, "app", "1", [EARLIER])
    Path("environment.yml").write_text("dependencies:\n- tool\n- pip:\n  - app\n")
    result = plan_conda_install("-r", "environment.yml")
    assert (result["machine"]["python"], get_versions(result)["app"]) == (EARLIER, "1")
    (lock,) = ok("lock", "-r", "environment.yml", "-o", "conda.txt")["locks"]
    assert lock["machines"][0]["python"] == EARLIER
    error = plan_conda_install("-r", "environment.yml", "--python-version", PREVIOUS)["error"]
    assert f"needs Python {EARLIER}, not {PREVIOUS}" in error["message"]
