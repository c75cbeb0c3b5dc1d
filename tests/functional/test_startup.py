"""Quick commands import only the modules that they use."""

import importlib.util
import subprocess
import sys

from fleets import write_machine_files

from accelpick.machine.probe_runner import run_probe

PROGRAM = """
import sys
from accelpick.__main__ import run
try:
    run()
finally:
    print(*sys.modules, flush=True)
"""


def list_imported_modules(*arguments):
    """Return the modules that a process imports to run the command `arguments`."""
    command = [sys.executable, "-c", PROGRAM, *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return set(output.splitlines()[-1].split())


def assert_not_imported(imported_modules, names):
    assert "accelpick.cli.main" in imported_modules
    # A renamed module would otherwise make the last assertion vacuous.
    assert [name for name in names if not importlib.util.find_spec(name)] == []
    assert imported_modules.intersection(names) == set()


def test_help_imports_no_library():
    names = ["accelpick.api", "accelpick.config", "packaging", "shtab", "traceback"]
    assert_not_imported(list_imported_modules("--help"), names)


def test_pick_imports_no_code_for_probing_installing_or_refusing():
    names = [
        "accelpick.environment.distributions",
        "accelpick.machine.probe_runner",
        "accelpick.remedy",
        "accelpick.resolution.explain",
        "hashlib",
        "subprocess",
        "traceback",
    ]
    modules = list_imported_modules("pick", "torch", *write_machine_files("h100"))
    assert_not_imported(modules, names)


def test_install_with_nothing_to_change_imports_no_code_for_changing(index, ok):
    index.add("a", "1")
    ok("install", "a", "--venv", "env")
    names = [
        "accelpick.installation.build_environment",
        "accelpick.installation.loader_files",
        "accelpick.installation.toolchain",
        "accelpick.installation.transaction",
        "accelpick.transactions.transaction",
        "importlib.metadata",
        "requests",
    ]
    modules = list_imported_modules("install", "a", "--venv", "env", "--no-verify")
    assert_not_imported(modules, names)


def test_reused_lock_imports_no_resolver(index, ok):
    index.add("a", "1")
    arguments = ("lock", "a", *write_machine_files("h100"), "-o")
    ok(*arguments, "cold.txt")
    assert "resolvelib" in list_imported_modules(*arguments, "warm.txt")
    names = ["accelpick.lockfile.compatibility", "accelpick.resolution.model", "resolvelib"]
    assert_not_imported(list_imported_modules(*arguments, "reused.txt"), names)


def test_probe_calls_while_waiting_once(wheel_index):
    calls = []
    facts = run_probe(sys.executable, wheel_index.hardware, while_waiting=lambda: calls.append(1))
    assert (facts["done"], calls) == (True, [1])
