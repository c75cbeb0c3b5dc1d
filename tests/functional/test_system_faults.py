"""Commands recover from signals, concurrency, full disks, an unwritable HOME and corrupt caches."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import threading
import venv
from pathlib import Path

import loopback
import packages
import pytest
from fault_injection import NO_SIGNAL, TIMEOUT_SECONDS, wait_for_exit
from fleets import publish_stack
from helpers import (
    NO_GPU,
    get_installed_versions,
    get_locked_versions,
    on_linux_x86,
    run_plain_installer,
    run_python_code,
    uv_and_slow_pip,
)

from accelpick.environment.new_venv import INCOMPLETE_MARKER
from accelpick.lockfile.store import read_locks

pytestmark = on_linux_x86
SIGINT, SIGKILL = signal.SIGINT, signal.SIGKILL
TARGET_FLAGS = ("--venv", "env", *NO_GPU)
UV_FLAGS = (*TARGET_FLAGS, "--installer", "uv")
NEW_VERSIONS = {"app": "2", "lib": "2"}


@pytest.fixture(autouse=True)
def _private_uv_cache(monkeypatch):
    """These tests damage uv's cache, or make its default directory unusable."""
    monkeypatch.delenv("UV_CACHE_DIR")


def assert_stopped(child, signal_number):
    result = wait_for_exit(child)
    assert result.status == (130 if signal_number == SIGINT else -signal_number), result.err


def assert_one_error(result, message):
    errors = [line for line in result.err.splitlines() if line.startswith("error:")]
    assert (result.status in (2, 3), len(errors), message in result.err) == (True, 1, True), (
        result.err
    )


@pytest.fixture
def interrupt_command(start_with_fault):
    return lambda signal_number, *arguments, **options: assert_stopped(
        start_with_fault(signal_number, *arguments, **options), signal_number
    )


@pytest.fixture
def start_paused(start_with_fault):
    """Return a function that starts a command and waits until it blocks at `call_pattern`.

    The function returns the process, and a pipe that resumes the process when it is closed.
    """

    def start_and_wait(call_pattern, *arguments):
        os.mkfifo("pipe")
        child = start_with_fault(NO_SIGNAL, call_pattern, *arguments)
        pipe_writers = []

        def open_pipe():
            pipe_writers.append(Path("pipe").open("w"))  # noqa: SIM115

        opener = threading.Thread(target=open_pipe, daemon=True)
        opener.start()
        opener.join(TIMEOUT_SECONDS)
        return child, pipe_writers[0]

    return start_and_wait


def create_module_files(name, version):
    modules = {
        f"{name}/{part}.py": f"V = {version}\n" for part in ("a", "b", "c", f"only{version}")
    }
    return {f"{name}/__init__.py": "from . import a, b, c\n"} | modules


@pytest.fixture(autouse=True)
def _publish_packages(index):
    for version in "12":
        index.add(
            "app",
            version,
            [f"lib=={version}"],
            files=create_module_files("app", version),
            sidecar=True,
        )
        index.add("lib", version, files=create_module_files("lib", version), sidecar=True)


@pytest.fixture
def old_environment(_publish_packages):
    """Create an environment with version 1 of each package. It omits pip, which is slow to install."""
    venv.create("env", symlinks=True)
    assert run_plain_installer("uv", "app==1").returncode == 0


def assert_environment_consistent(versions, directory="env"):
    """Assert that `directory` has exactly the files of `versions`, and that each package imports."""
    assert get_installed_versions(directory) == versions
    (site,) = Path(directory).glob("lib/*/site-packages")
    recorded_paths = set()
    for record in site.glob("*.dist-info/RECORD"):
        for name, _, size in csv.reader(record.read_text().splitlines()):
            assert size in ("", str((site / name).stat().st_size)), name
            recorded_paths.add(site / name)
    assert {path for path in site.rglob("*") if not path.is_dir()} <= recorded_paths
    assert [*site.glob("~*"), *Path(directory).glob(".accelpick*")] == []
    run_python_code("; ".join(f"import {name.replace('-', '_')}" for name in versions), directory)


# Ctrl-C and SIGKILL

# This program runs accelpick, and evaluates `statement` when the function `name` is first called.
INTERRUPTING_PROGRAM = """
import http.client, signal, sys, threading
from accelpick.__main__ import run

def interrupt(*arguments):
    signal.raise_signal(signal.SIGINT)

class InterruptedSocket:
    makefile = interrupt

class InterruptedFinalizer:
    __del__ = interrupt

def interrupt_with_released_lock():
    lock = threading.Lock()
    with lock:
        lock.release()
        interrupt()

def on_function_start(code, offset):
    if code.co_name == name:
        sys.monitoring.set_events(0, 0)
        eval(statement)
    return sys.monitoring.DISABLE

name, statement = sys.argv.pop(1), sys.argv.pop(1)
sys.monitoring.use_tool_id(0, "test")
sys.monitoring.register_callback(0, sys.monitoring.events.PY_START, on_function_start)
sys.monitoring.set_events(0, sys.monitoring.events.PY_START)
run()
"""


@pytest.mark.parametrize(
    ("function_name", "statement"),
    [
        ("configure_standard_streams", "interrupt()"),
        ("parse_arguments", "http.client.HTTPResponse(InterruptedSocket())"),
        ("parse_arguments", "interrupt_with_released_lock()"),
        ("parse_arguments", "InterruptedFinalizer()"),
        ("link_wheels", "InterruptedFinalizer()"),
    ],
)
def test_interruption_in_any_function_stops_the_install_without_a_traceback(
    start_process, old_environment, function_name, statement
):
    program = (sys.executable, "-c", INTERRUPTING_PROGRAM, function_name, statement)
    result = wait_for_exit(start_process("install", "app==2", *TARGET_FLAGS, program=program))
    assert (result.status, result.err.splitlines()[-1]) == (130, "interrupted")
    assert_environment_consistent({"app": "1", "lib": "1"})


@pytest.mark.parametrize("signal_number", [SIGINT, SIGKILL])
@pytest.mark.parametrize(
    "path",
    ["/simple/app/", "/files/app-2-py3-none-any.whl.metadata", "/files/app-2-py3-none-any.whl"],
)
def test_signal_during_a_response_leaves_the_environment_unchanged(
    index, start_process, ok, old_environment, monkeypatch, signal_number, path
):
    reached, released = threading.Event(), threading.Event()
    send = loopback._Handler.do_GET

    def serve_with_stall(handler):
        if handler.path != path or reached.is_set():
            return send(handler)
        handler.send_response(200)
        handler.send_header("Content-Length", "1000")
        handler.end_headers()
        handler.wfile.write(index.files.get(path, b"{" * 10)[:10])
        handler.wfile.flush()
        reached.set()
        return released.wait(TIMEOUT_SECONDS)

    monkeypatch.setattr(loopback._Handler, "do_GET", serve_with_stall)
    child = start_process("install", "app==2", *TARGET_FLAGS, "--refresh")
    try:
        assert reached.wait(TIMEOUT_SECONDS)
        os.killpg(child.pid, signal_number)
        assert_stopped(child, signal_number)
    finally:
        released.set()
    assert_environment_consistent({"app": "1", "lib": "1"})
    ok("install", "app==2", *TARGET_FLAGS)
    assert_environment_consistent(NEW_VERSIONS)


@pytest.mark.parametrize("signal_number", [SIGINT, SIGKILL])
@pytest.mark.parametrize(
    "call_pattern",
    [
        pytest.param("read /proc/cpuinfo", id="probing"),
        pytest.param("read module.py", id="building"),
    ],
)
@pytest.mark.slow
def test_signal_before_installation_leaves_the_environment_unchanged(
    index, interrupt_command, ok, old_environment, signal_number, call_pattern
):
    index.add_sdist("built", "1")
    interrupt_command(signal_number, call_pattern, "install", "app==2", "built", *TARGET_FLAGS)
    assert_environment_consistent({"app": "1", "lib": "1"})
    assert signal_number == SIGKILL or os.listdir("tmp") == []
    ok("install", "app==2", "built", *TARGET_FLAGS)
    assert_environment_consistent(NEW_VERSIONS | {"built": "1"})


@pytest.mark.parametrize(
    ("signal_number", "call_pattern"),
    [
        (SIGINT, "create */env/*/app/b.py"),
        (SIGKILL, "create */env/bin/python"),
        (SIGKILL, "create */env/bin/activate"),
        (SIGKILL, "create */env/*/pip/__main__.py"),
    ],
)
def test_interrupted_venv_creation_is_recovered(interrupt_command, ok, signal_number, call_pattern):
    interrupt_command(signal_number, call_pattern, "install", "app", *TARGET_FLAGS)
    assert (
        Path("env").exists()
        == Path("env", INCOMPLETE_MARKER).exists()
        == (signal_number == SIGKILL)
    )
    ok("install", "app", *TARGET_FLAGS)
    assert_environment_consistent(NEW_VERSIONS)
    assert run_python_code("import pip.__main__") == ""
    assert Path("env/bin/activate").is_file()


@pytest.mark.parametrize(
    ("installer", "signal_number", "call_pattern", "command"),
    [
        ("uv", SIGKILL, "create */env/.accelpick-rollback/log", "install"),
        ("uv", SIGKILL, "delete */env/*/app/b.py", "install"),
        ("uv", SIGKILL, "create */env/*/app/b.py", "sync"),
        ("uv", SIGINT, "create */env/*/lib/b.py", "install"),
        ("uv", SIGKILL, "create */env/*/lib-2.dist-info/WHEEL", "install"),
        ("pip", SIGKILL, "replace */env/*/~pp-1.dist-info", "sync"),
        pytest.param(
            "pip",
            SIGKILL,
            "create */env/*/app-2.dist-info/WHEEL",
            "install",
            marks=pytest.mark.slow,
        ),
        pytest.param("pip", SIGINT, "create */env/*/app/b.py", "install", marks=pytest.mark.slow),
    ],
)
def test_interrupted_installer_is_recovered(
    interrupt_command, ok, old_environment, installer, signal_number, call_pattern, command
):
    if command == "sync":
        ok("lock", "app==2", *NO_GPU, "-o", "requirements.txt")
    arguments = (command, "requirements.txt" if command == "sync" else "app==2", *TARGET_FLAGS)
    interrupt_command(signal_number, call_pattern, *arguments, "--installer", installer)
    if signal_number == SIGINT:
        assert_environment_consistent({"app": "1", "lib": "1"})
    ok(*arguments, "--installer", installer)
    assert_environment_consistent(NEW_VERSIONS)


@pytest.mark.parametrize("command", ["install", "sync"])
def test_old_release_is_restored_after_a_killed_upgrade(
    interrupt_command, ok, old_environment, command
):
    ok("lock", "app==1", *NO_GPU, "-o", "requirements.txt")
    interrupt_command(SIGKILL, "delete */env/*/app/b.py", "install", "app==2", *TARGET_FLAGS)
    ok(command, "requirements.txt" if command == "sync" else "app==1", *TARGET_FLAGS)
    assert_environment_consistent({"app": "1", "lib": "1"})


def test_package_that_was_upgraded_by_hand_is_not_left_mixed(
    interrupt_command, ok, old_environment
):
    interrupt_command(SIGKILL, "create */env/*/lib/*.py", "install", "lib==2", *TARGET_FLAGS)
    assert run_plain_installer("uv", "--reinstall", "lib==2").returncode == 0
    ok("install", "lib==2", *TARGET_FLAGS)
    assert_environment_consistent(NEW_VERSIONS)


@pytest.mark.parametrize("version", "123")
@pytest.mark.slow
def test_manual_repair_after_a_kill_is_kept(index, interrupt_command, ok, old_environment, version):
    """Version 3 is not in the transaction, and requires the lib 2 that is."""
    index.add("app", "3", ["lib==2"], files=create_module_files("app", "3"))
    interrupt_command(SIGKILL, "read */pins.txt", "install", "app==2", *UV_FLAGS)
    assert run_plain_installer("uv", "--reinstall", f"app=={version}").returncode == 0
    result = ok("install", "app", *TARGET_FLAGS)
    assert {package["action"] for package in result["packages"]} == {"keep"}
    assert_environment_consistent({"app": version, "lib": min(version, "2")})


def test_reverting_keeps_what_was_added_after_the_kill(
    index, interrupt_command, ok, old_environment
):
    index.add("other", "1")
    interrupt_command(SIGKILL, "create */env/*/app/b.py", "install", "app==2", *TARGET_FLAGS)
    assert run_plain_installer("uv", "other").returncode == 0
    (site,) = Path("env").glob("lib/*/site-packages")
    user_files = [site / "mine.pth", site / "app/patch.txt", Path("env/bin/train.sh")]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    ok("install", "other", *TARGET_FLAGS)
    for path in user_files:
        path.unlink()
    assert_environment_consistent({"app": "1", "lib": "1", "other": "1"})


def test_commands_that_change_nothing_report_a_killed_install(
    interrupt_command, cli, ok, old_environment
):
    interrupt_command(SIGKILL, "create */env/*/app/b.py", "install", "app==2", *TARGET_FLAGS)
    error = cli("install", "app", "--dry-run", "--json", *TARGET_FLAGS).json["error"]
    [finding] = cli("doctor", "--json", *TARGET_FLAGS).json["findings"]
    assert error["cause"] == finding["cause"] == "interrupted-install"
    assert ok("doctor", "--fix", *TARGET_FLAGS)["findings"] == []
    assert_environment_consistent({"app": "1", "lib": "1"})


def test_sigterm_restores_the_environment_and_then_ends_the_process(
    interrupt_command, old_environment
):
    interrupt_command(signal.SIGTERM, "create */env/*/app/b.py", "install", "app==2", *TARGET_FLAGS)
    assert_environment_consistent({"app": "1", "lib": "1"})


@pytest.mark.parametrize(
    ("installer", "signal_number", "call_pattern"),
    [
        ("uv", SIGINT, "delete */env/*/gone/b.py"),
        ("pip", SIGKILL, "replace */env/*/~one-1.dist-info"),
    ],
)
def test_interrupted_uninstall_is_recovered(
    index, interrupt_command, ok, old_environment, installer, signal_number, call_pattern
):
    index.add("gone", "1", files=create_module_files("gone", "1"))
    ok("install", "gone", *TARGET_FLAGS)
    ok("lock", "app==1", *NO_GPU, "-o", "requirements.txt")
    arguments = ("sync", "requirements.txt", "--exact", *TARGET_FLAGS, "--installer", installer)
    interrupt_command(signal_number, call_pattern, *arguments)
    ok(*arguments)
    assert_environment_consistent({"app": "1", "lib": "1"})
    assert not list(Path("env").rglob("gone*"))


def write_local_wheel():
    name, data = packages.create_wheel("mine", "1")
    Path(name).write_bytes(data)
    return Path(name).absolute()


@pytest.mark.parametrize(
    ("signal_number", "call_pattern", "flags"),
    [
        (SIGINT, "replace */accelpick.json", UV_FLAGS),
        (SIGKILL, "replace */mine-1.dist-info/RECORD", UV_FLAGS),
        (SIGKILL, "create */env/*/direct_url.json", TARGET_FLAGS),
        (SIGKILL, "create */env/*/mine-1.dist-info/RECORD", TARGET_FLAGS),
    ],
)
def test_interrupted_metadata_update_is_recovered(
    index, interrupt_command, ok, old_environment, signal_number, call_pattern, flags
):
    wheel = write_local_wheel()
    interrupt_command(signal_number, call_pattern, "install", wheel, *flags)
    ok("install", wheel, *TARGET_FLAGS)
    assert_environment_consistent({"app": "1", "lib": "1", "mine": "1"})
    assert wheel.as_uri() in next(Path("env").rglob("direct_url.json")).read_text()


def test_incomplete_local_package_does_not_block_other_installs(
    interrupt_command, ok, old_environment
):
    wheel = write_local_wheel()
    ok("install", wheel, *TARGET_FLAGS)
    interrupt_command(
        SIGKILL, "create */env/*/mine.py", "install", wheel, "--reinstall", "mine", *TARGET_FLAGS
    )
    ok("install", "app==2", *TARGET_FLAGS)
    ok("install", wheel, *TARGET_FLAGS)
    assert_environment_consistent(NEW_VERSIONS | {"mine": "1"})


@pytest.mark.parametrize("signal_number", [SIGINT, SIGKILL])
@pytest.mark.slow
def test_interrupted_kernel_check_is_rerun(
    index, interrupt_command, ok, old_environment, signal_number
):
    publish_stack(index)
    call_pattern = "read */env/*/jax/__pycache__/__init__.*"
    interrupt_command(signal_number, call_pattern, "install", "jax", *TARGET_FLAGS)
    result = ok("install", "jax", *TARGET_FLAGS)
    assert {package["action"] for package in result["packages"]} == {"keep"}
    assert [check["status"] for check in result["checks"]] == ["ok"]


@pytest.mark.parametrize(
    ("signal_number", "call_pattern"), [(SIGINT, "create */out/*"), (SIGKILL, "replace */out/*")]
)
def test_interrupted_lock_write_keeps_the_old_lock(
    interrupt_command, ok, signal_number, call_pattern, wheel_index
):
    lock = Path("out/requirements.txt")
    ok("lock", "app==1", *NO_GPU, "-o", lock)
    before = lock.read_bytes()
    interrupt_command(signal_number, call_pattern, "lock", "app==2", *NO_GPU, "-o", lock)
    assert lock.read_bytes() == before
    ok("lock", "app==2", *NO_GPU, "-o", lock)
    assert [*read_locks(lock.parent, wheel_index=wheel_index)] == [lock]
    assert get_locked_versions(lock) == NEW_VERSIONS
    assert signal_number == SIGKILL or os.listdir("out") == [lock.name]


# Concurrent commands


def test_concurrent_installs_share_a_cold_cache_and_two_environments(start_process, ok):
    children = [start_process("install", "app", "--venv", f"env{n % 2}", *NO_GPU) for n in range(4)]
    for result in map(wait_for_exit, children):
        assert result.status == 0, result.err
    for n in range(2):
        assert_environment_consistent(NEW_VERSIONS, f"env{n}")
    ok("install", "app", *TARGET_FLAGS, "--offline")


def wait_for_line(child, message):
    assert any(message in line for line in child.stderr)


def test_orphaned_installer_keeps_the_environment_lock(
    start_paused, start_process, old_environment
):
    first, pause_pipe = start_paused("create */env/*/app/b.py", "install", "app==2", *UV_FLAGS)
    with pause_pipe:
        first.kill()
        first.wait()
        second = start_process("install", "app==2", *TARGET_FLAGS)
        wait_for_line(second, "Waiting for another install")
    assert wait_for_exit(second).status == 0
    assert_environment_consistent(NEW_VERSIONS)


@pytest.mark.parametrize(
    ("concurrent_requirement", "requirement", "expected"),
    [
        ("app==2", "needy", NEW_VERSIONS),
        ("needy", "app==2", {"app": "1", "lib": "1", "needy": "1"}),
    ],
)
def test_plan_invalidated_by_a_concurrent_install_is_not_executed(
    index, start_paused, ok, old_environment, concurrent_requirement, requirement, expected
):
    index.add("needy", "1", ["lib==1"])
    child, pause_pipe = start_paused(
        "create */env/.accelpick-lock", "install", requirement, *TARGET_FLAGS
    )
    with pause_pipe:
        ok("install", concurrent_requirement, *TARGET_FLAGS)
    assert_one_error(wait_for_exit(child), "another install has changed")
    assert_environment_consistent(expected)


# A full disk


@pytest.fixture
def small_disk():
    """Return a function that mounts a tmpfs of `size` and returns a callback that enlarges it."""
    mounted = []

    def mount_tmpfs(directory, size):
        directory = Path(directory).absolute()
        directory.mkdir(exist_ok=True)
        command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", directory]
        if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("needs the right to mount")
        mounted.append(directory)
        return lambda: subprocess.run(["mount", "-o", "remount,size=64m", directory], check=True)

    yield mount_tmpfs
    for directory in mounted:
        subprocess.run(["umount", "--lazy", directory], check=True)


def publish_large_wheel(index):
    files = create_module_files("app", "3") | {"app/blob": bytes(2_000_000)}
    index.add("app", "3", ["lib==2"], files=files, sidecar=True)


@uv_and_slow_pip
@pytest.mark.slow
def test_install_recovers_from_a_full_environment_disk(
    index, small_disk, start_process, ok, request, installer
):
    publish_large_wheel(index)
    enlarge = small_disk("env", "1m")
    request.getfixturevalue("old_environment")
    arguments = ("install", "app==3", *TARGET_FLAGS, "--installer", installer)
    assert_one_error(wait_for_exit(start_process(*arguments)), "No space left")
    assert_environment_consistent({"app": "1", "lib": "1"})
    enlarge()
    ok(*arguments)
    assert_environment_consistent({"app": "3", "lib": "2"})


@pytest.mark.parametrize("directory", ["cache", "tmp"])
@pytest.mark.slow
def test_install_recovers_from_a_full_cache_or_temporary_directory(
    index, small_disk, start_process, ok, request, directory
):
    index.add_sdist("built", "1", extra_files={"blob": os.urandom(1_000_000).hex()})
    enlarge = small_disk(directory, "512k")
    request.getfixturevalue("old_environment")
    result = wait_for_exit(start_process("install", "built", *TARGET_FLAGS))
    if result.status:
        assert_one_error(result, "No space left")
        assert_environment_consistent({"app": "1", "lib": "1"})
    enlarge()
    ok("install", "built", *TARGET_FLAGS)
    assert_environment_consistent({"app": "1", "lib": "1", "built": "1"})


def test_download_over_the_file_size_limit_changes_nothing(
    index, start_process, ok, old_environment
):
    publish_large_wheel(index)
    arguments = ("install", "app==3", *TARGET_FLAGS, "--refresh")
    assert_one_error(
        wait_for_exit(start_process(*arguments, file_limit=1_000_000)), "File too large"
    )
    assert_environment_consistent({"app": "1", "lib": "1"})
    ok(*arguments)
    assert_environment_consistent({"app": "3", "lib": "2"})


def test_lock_over_the_file_size_limit_keeps_the_old_lock(start_process, ok):
    lock = Path("out/requirements.txt")
    ok("lock", "app==1", *NO_GPU, "-o", lock)
    before = lock.read_bytes()
    result = wait_for_exit(start_process("lock", "app==2", *NO_GPU, "-o", lock, file_limit=100))
    assert_one_error(result, f"cannot write {lock.absolute()}")
    assert (lock.read_bytes(), os.listdir("out")) == (before, [lock.name])


def test_rollback_point_write_failure_changes_nothing(start_process, ok, old_environment):
    ok("install", "app==2", *TARGET_FLAGS)
    result = wait_for_exit(
        start_process("install", "app==2", "--reinstall", "app", *TARGET_FLAGS, file_limit=300)
    )
    assert_one_error(result, "File too large")
    assert_environment_consistent(NEW_VERSIONS)


# A read-only home


@pytest.fixture
def unwritable_home_env(tmp_path):
    """Return home variables with paths under a regular file, which even root cannot create."""
    (tmp_path / "file").touch()
    names = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
    return {name: str(tmp_path / "file" / name) for name in names}


@pytest.mark.parametrize("arguments", [("pick", "app"), ("lock", "app", "-o", "requirements.txt")])
def test_planning_works_without_a_writable_home(start_process, unwritable_home_env, arguments):
    result = wait_for_exit(start_process(*arguments, *NO_GPU, "--json", env=unwritable_home_env))
    assert (result.status, '"version": "2"' in result.out) == (0, True), result.out


@uv_and_slow_pip
def test_installer_works_without_a_writable_home(
    start_process, unwritable_home_env, old_environment, installer
):
    arguments = (
        "install",
        "app==2",
        *TARGET_FLAGS,
        "--installer",
        installer,
        "--cache-dir",
        "kept",
    )
    result = wait_for_exit(start_process(*arguments, env=unwritable_home_env))
    assert result.status == 0, result.err
    assert_environment_consistent(NEW_VERSIONS)


def test_downloading_works_without_a_writable_home(
    start_process, unwritable_home_env, old_environment
):
    result = wait_for_exit(
        start_process("install", "app==2", *TARGET_FLAGS, env=unwritable_home_env)
    )
    assert result.status == 0, result.err
    assert_environment_consistent(NEW_VERSIONS)


# A corrupt cache


def corrupt_middle_byte(data):
    middle = len(data) // 2
    return data and data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


CORRUPTIONS = {
    "truncated": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "garbage": lambda data: b"\xff\x00garbage",
    "list": lambda data: b"[]",
    "object": lambda data: b"{}",
    "string": lambda data: b'"x"',
    "flipped": corrupt_middle_byte,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.slow
def test_corrupt_cache_entry_is_a_cache_miss(index, ok, old_environment, corruption):
    index.page_headers["Cache-Control"] = "max-age=600"
    index.json = False  # An HTML page has no sizes, so they are requested and cached.

    def run_commands():
        plan = ok("install", "app==2", "--venv", "new", *NO_GPU, "--dry-run")
        Path("requirements.txt").unlink(missing_ok=True)
        ok("lock", "app==1", *NO_GPU, "-o", "requirements.txt")
        ok("install", "app==1", *TARGET_FLAGS, "--reinstall", "app")
        return plan, Path("requirements.txt").read_text()

    expected = run_commands()
    files = [path for path in Path("cache/accelpick").rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert run_commands() == expected
    assert_environment_consistent({"app": "1", "lib": "1"})


@pytest.mark.parametrize("corruption", ["empty", "garbage"])
def test_corrupt_uv_cache_does_not_corrupt_the_environment(ok, old_environment, corruption):
    for path in Path("cache/uv").rglob("*"):
        if path.is_file():
            data = path.read_bytes()
            path.unlink()  # The environment has hard links to these files.
            path.write_bytes(CORRUPTIONS[corruption](data))
    ok("install", "app==1", *TARGET_FLAGS, "--reinstall", "app")
    assert_environment_consistent({"app": "1", "lib": "1"})


@pytest.mark.parametrize("content", ["V = 9\n", "raise SystemExit\n"])
def test_file_that_was_edited_through_a_hard_link_is_not_installed(ok, content):
    ok("install", "app", *TARGET_FLAGS)
    next(Path("env").rglob("app/b.py")).write_text(content)
    ok("install", "app", "--venv", "second", *NO_GPU)
    assert run_python_code("import app; print(app.b.V)", "second") == "2"
