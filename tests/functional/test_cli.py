"""Each failure gives one message and its exit status, and changes nothing."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fleets import write_machine_files
from helpers import require_program

from accelpick import Target
from accelpick.environment import target
from accelpick.machine.probe_runner import run_probe

# Modules that only host detection, conda and kernel checks need.
LAZY_MODULES = {
    "accelpick.conda",
    "accelpick.installation.kernels",
    "accelpick.machine.amd",
    "accelpick.machine.host",
    "accelpick.machine.nvidia",
    "accelpick.machine.pci",
    "accelpick.machine.probe_parser",
}


@pytest.mark.parametrize(
    ("arguments", "status", "cause", "expected_message"),
    [
        (["torhc"], 2, "bad-input", "did you mean torch?"),
        (["a==2"], 1, "conflict", "the newest release is 1"),
        (["a", "-i", "http://127.0.0.1:9/simple"], 3, "network", "cannot reach"),
        (["a", "-i", "http://[::1"], 2, "bad-input", "not a valid URL"),
        (["a=1"], 2, "bad-input", "pinned with =="),
        ([], 2, "bad-input", "no package was named"),
        (["./nowhere"], 2, "bad-input", "does not exist"),
        (["a", "--gpu", "voodoo"], 2, "bad-input", "give its architecture"),
        (["a", "--backend", "gpu"], 2, "bad-input", "is not a backend"),
        (["a", "--exclude-newer", "May"], 2, "bad-input", "is not a date"),
        (["a", "--mirror", "x"], 2, "bad-input", "FROM=TO"),
        (["a", "--platform", "linux-s390x"], 2, "bad-input", "--dry-run"),
        (["a", "--frobnicate"], 2, "bad-input", "--help"),
    ],
)
def test_failure_prints_one_error_with_its_status_and_cause(
    index, cli, arguments, status, cause, expected_message
):
    index.add("a", "1")
    result = cli("install", *arguments, "--venv", "env")
    assert (result.status, result.out, result.err.count("error:")) == (status, "", 1)
    assert expected_message in result.err
    assert cli("install", *arguments, "--venv", "env", "--json").json["error"]["cause"] == cause
    assert not Path("env").exists()


def test_externally_managed_python_is_refused_before_any_request(
    index, cli, monkeypatch, wheel_index
):
    facts = run_probe(sys.executable, wheel_index.hardware)
    facts["python"] |= {"externally_managed": True, "is_venv": False}
    monkeypatch.setattr("accelpick.environment.target.run_probe", lambda *_, **__: facts)
    result = cli("install", "a", "--python", sys.executable)
    assert (result.status, "--venv" in result.err, index.requests) == (2, True, [])


def test_nonempty_directory_is_not_converted_to_a_venv(index, cli):
    Path("work").mkdir()
    Path("work/notes").touch()
    assert cli("install", "a", "--venv", "work").status == 2
    assert [path.name for path in Path("work").iterdir()] == ["notes"]


def create_fake_environment(name, *markers):
    for path in ("bin/python", *markers):
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).touch()
    return str(Path(name).absolute())


def test_default_target_precedence(wheel_index, monkeypatch):
    def get_default_prefix_name():
        environment = target.locate_environment(Target(), wheel_index=wheel_index)
        return None if environment.unavailable_error else environment.prefix.name

    monkeypatch.setattr(sys, "prefix", create_fake_environment("tool", "uv-receipt.toml"))
    monkeypatch.setenv("CONDA_PREFIX", create_fake_environment("base", "condabin/conda"))
    assert get_default_prefix_name() is None
    monkeypatch.setattr(sys, "prefix", create_fake_environment("own"))
    assert get_default_prefix_name() == "own"
    create_fake_environment(".venv")
    assert get_default_prefix_name() == ".venv"
    monkeypatch.setenv("CONDA_PREFIX", create_fake_environment("science"))
    assert get_default_prefix_name() == "science"
    monkeypatch.setenv("VIRTUAL_ENV", create_fake_environment("active"))
    assert get_default_prefix_name() == "active"


@pytest.mark.parametrize("scripts_directory", ["bin", "Scripts"])
def test_system_target_skips_venv_interpreters(wheel_index, monkeypatch, scripts_directory):
    pythons = [
        Path(name, scripts_directory, "python").absolute() for name in ("active", "own", "system")
    ]
    for python in pythons:
        python.parent.mkdir(parents=True)
        python.touch(0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(pythons[0].parents[1]))
    monkeypatch.setattr(sys, "prefix", str(pythons[1].parents[1]))
    monkeypatch.setenv("PATH", os.pathsep.join(str(python.parent) for python in pythons))
    assert target.locate_environment(
        Target(system=True), wheel_index=wheel_index
    ).python_executable == str(pythons[2])


def test_offline_pick_does_not_import_the_network_stack():
    code = "import sys, accelpick; accelpick.pick(['torch']); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    loaded_modules = set(process.stdout.split())
    assert "accelpick.resolution.resolver" in loaded_modules
    assert loaded_modules.isdisjoint({"requests", "accelpick.index.client"})


@pytest.mark.parametrize("command", [("pick", "torch"), ("lock", "a", "-o", "lock.txt")])
def test_pip_command_for_a_described_machine_imports_no_detection_or_conda_modules(index, command):
    index.add("a", "1")
    code = "import sys; from accelpick.cli.main import main; s = main(sys.argv[1:]); print(*sys.modules); sys.exit(s)"
    arguments = [sys.executable, "-c", code, *command, *write_machine_files("h100")]
    loaded_modules = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    # A renamed module would otherwise make the last assertion vacuous.
    assert all(importlib.util.find_spec(name) for name in LAZY_MODULES)
    assert LAZY_MODULES.intersection(loaded_modules.split()) == set()


@pytest.mark.parametrize(
    ("line", "expected_completion"),
    [
        ("ins", "install"),
        ("lock --pypi", "--pypi-only"),
        ("cache cl", "clean"),
        ("pick --machine no", "node.json"),
    ],
)
def test_bash_completes(cli, line, expected_completion):
    Path("node.json").touch()
    script = (
        cli("completions", "bash").out
        + f"""
    COMP_WORDS=(accelpick {line}); COMP_CWORD={len(line.split())}
    $(complete -p accelpick | grep -o '_shtab[a-z_]*'); echo "${{COMPREPLY[@]}}"
    """
    )
    process = subprocess.run(
        [require_program("bash"), "-c", script], capture_output=True, text=True
    )
    assert expected_completion in process.stdout.split()
