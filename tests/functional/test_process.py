"""The exit status is accurate, and no condition of the process causes a traceback."""

import ast
import os
import subprocess
import sys
import threading
from pathlib import Path

import packages
import pytest
from helpers import V100, get_installed_versions, on_linux_x86, run_process, uv_and_slow_pip

import accelpick
from accelpick.scripts.payload import EMBEDDED_MODULES
from accelpick.threads import map_parallel

pytestmark = on_linux_x86
NOT_UTF8 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def broken_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    yield write_descriptor
    os.close(write_descriptor)


@pytest.fixture(params=["stdout pipe", "stderr pipe", "stdout closed", "all closed"])
def unwritable_streams(request, broken_pipe):
    """Return the arguments of `run_process` that make an output stream unwritable."""
    return {
        "stdout pipe": {"stdout": broken_pipe},
        "stderr pipe": {"stderr": broken_pipe},
        "stdout closed": {"shell_setup": "exec >&-"},
        "all closed": {"shell_setup": "exec <&- >&- 2>&-"},
    }[request.param]


def test_install_completes_with_unwritable_output(index, unwritable_streams):
    index.add("a", "1")
    assert run_process("install", "a", "--venv", "env", **unwritable_streams).status == 0
    assert get_installed_versions() == {"a": "1"}


@pytest.mark.slow
def test_failure_keeps_its_status_with_unwritable_output(index, unwritable_streams):
    Path("freeze.txt").write_text("torch==2.11.0+cu128")
    arguments = ["doctor", "--installed", "freeze.txt", *V100, "--python-version", "3.12"]
    assert run_process(*arguments, "--offline", **unwritable_streams).status == 1
    assert run_process("pick", "missing", "--json", **unwritable_streams).status == 2


@pytest.mark.slow
def test_bootstrap_script_completes_with_closed_stdout(index, ok):
    index.add("a", "1")
    ok("bootstrap", "a", "-o", "setup.sh")
    subprocess.run("./setup.sh --venv env >&-", shell=True, check=True)
    assert get_installed_versions() == {"a": "1"}
    result = subprocess.run("./setup.sh --dry-run >/dev/full", shell=True, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (2, b"error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("arguments", [["detect"], ["detect", "--json"], ["--version"]])
def test_output_to_a_full_disk_is_a_failure(arguments):
    result = run_process(*arguments, shell_setup="exec >/dev/full")
    assert (result.status, "No space left" in result.err) == (2, True)


def test_exit_handlers_of_a_command_run_and_its_status_is_kept():
    code = (
        "import atexit, sys, accelpick.__main__ as entry;"
        "entry.main = lambda argv: (atexit.register(print, 'handler', file=sys.stderr), 3)[1];"
        "entry.run()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (3, "handler\n")


@uv_and_slow_pip
def test_install_works_under_an_address_space_limit(index, installer):
    names = [f"package{number}" for number in range(60)]
    for name in names:
        index.add(name, "1")
    arguments = ["install", *names, "--venv", "env", "--installer", installer]
    result = run_process(*arguments, shell_setup="ulimit -v 1000000")
    assert result.status == 0, result.err
    assert get_installed_versions() == dict.fromkeys(names, "1")


def test_map_parallel_completes_when_no_thread_can_start(monkeypatch):
    def refuse_thread(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse_thread)
    assert map_parallel(str, [1, 2, 3], 2) == ["1", "2", "3"]
    with pytest.raises(ValueError, match="invalid literal"):
        map_parallel(int, ["1", "x"], 2)


def test_paths_that_are_not_utf8_work(index):
    filename, data = packages.create_wheel("b", "1")
    Path(NOT_UTF8).mkdir()
    Path(NOT_UTF8, filename).write_bytes(data)
    index.add("a", "1", ["b"])
    arguments = ["a", "-f", NOT_UTF8, "--cache-dir", f"{NOT_UTF8}/cache"]
    assert run_process("install", *arguments, "--venv", "env").status == 0
    assert get_installed_versions() == {"a": "1", "b": "1"}
    strict_env = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    assert NOT_UTF8 in run_process("pick", *arguments, env=strict_env).out


def test_lock_rejects_a_non_utf8_input_path(index):
    index.add("a", "1")
    Path(f"{NOT_UTF8}.txt").write_text("a")
    result = run_process("lock", "-r", f"{NOT_UTF8}.txt", "-o", "lock.txt")
    assert (result.status, "not UTF-8" in result.err, Path("lock.txt").exists()) == (2, True, False)


def test_message_is_printed_in_an_ascii_locale():
    result = run_process("pick", "é é", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.status, "\\xe9" in result.err) == (2, True)


@pytest.mark.parametrize("name", EMBEDDED_MODULES)
def test_embedded_module_has_the_syntax_of_python_3_8(name):
    source = Path(accelpick.__file__).parent / name
    tree = ast.parse(source.read_bytes(), feature_version=(3, 8))
    imports = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    packages_used = {module.partition(".")[0] for module in imports}
    assert packages_used <= {"accelpick", *sys.stdlib_module_names}
