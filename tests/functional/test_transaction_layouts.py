"""Transactions in unusual layouts, and in environments that are broken or used after SIGKILL."""

import itertools
import os
import shutil
import signal
import subprocess
import venv
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from channels import SITE, get_conda_packages
from fault_injection import wait_for_exit
from helpers import NO_GPU, get_installed_versions, on_linux_x86, run_plain_installer
from snapshots import list_differences, read_tree

from accelpick.errors import InstallerError
from accelpick.installation import installers
from accelpick.installation import transaction as plan_transaction
from accelpick.prefixes import LOCK_FILE
from accelpick.transactions import rollback_point, transaction
from accelpick.transactions.recovery import Change, write_change
from accelpick.transactions.restoration import restore_paths
from accelpick.transactions.transaction import recover_environment

pytestmark = on_linux_x86
# The files of a package in which a path is a directory, a symbolic link or a file.
LAYOUTS = {
    "directory": {"share/a/x": "directory"},
    "link": {"share/b/x": "link", "share/a": Path("b")},
    "file": {"share/a": "file"},
}


def begin_transaction(root="env"):
    """Return the rollback point of a transaction that is never ended, as after SIGKILL."""
    point = rollback_point.RollbackPoint(Path(root))
    point.directory.mkdir()
    write_change(Change({"pip:absent": "1"}), point.root)
    return point


@pytest.mark.parametrize(
    ("program", "layouts"),
    [
        ("micromamba", ["link", "directory"]),
        pytest.param(
            "micromamba", ["directory", "link", "file", "directory"], marks=pytest.mark.slow
        ),
        pytest.param("conda", ["directory", "link", "directory", "file"], marks=pytest.mark.slow),
    ],
    indirect=["program"],
)
def test_conda_package_may_change_the_type_of_a_path(channel, program, ok, layouts):
    channel.add_python()
    for version, layout in enumerate(layouts, 1):
        channel.add("tool", str(version), files=LAYOUTS[layout])
        ok("install", f"tool={version}", "-p", "env", "--refresh", *NO_GPU)
        files = [path for path in Path("env/share").rglob("*") if path.is_file()]
        assert [path.read_text() for path in files] == [layout]


def test_killed_conda_create_is_kept_once_it_is_in_use(channel, program, index, start_with_fault):
    channel.add_python()
    index.add("added", "1")
    index.add("mine", "1")
    Path("env.yml").write_text("dependencies: [python, pip, pip: [added]]")
    arguments = ("install", "-r", "env.yml", "-p", "env", *NO_GPU)
    child = start_with_fault(signal.SIGKILL, "create */env/*/added*/INSTALLER", *arguments)
    assert wait_for_exit(child).status == -signal.SIGKILL
    assert run_plain_installer("uv", "mine").returncode == 0
    Path("env/bin/my-script").touch()
    recover_environment(Path("env").absolute())
    assert get_installed_versions() == {"mine": "1"}
    assert {"python", "my-script"} <= set(os.listdir("env/bin"))
    assert set(get_conda_packages()) == {"python", "pip"}
    assert Path("env/conda-meta/history").exists()


@pytest.mark.slow
def test_conda_package_that_a_later_wheel_requires_is_kept_whole(
    channel, program, index, ok, start_with_fault
):
    channel.add_python()
    for version in "12":
        channel.add_module("lib", version)
    index.add("added", "1")
    index.add("mine", "1", ["lib>=2"])
    ok("install", "lib=1", "-p", "env", *NO_GPU)
    Path("env.yml").write_text("dependencies: [lib=2, pip: [added]]")
    arguments = ("install", "-r", "env.yml", "-p", "env", *NO_GPU)
    wait_for_exit(start_with_fault(signal.SIGKILL, "create */env/*/added*", *arguments))
    assert run_plain_installer("uv", "mine").returncode == 0
    recover_environment(Path("env").absolute())
    assert get_installed_versions() == {"lib": "2", "mine": "1"}
    assert [path.name for path in Path("env/conda-meta").glob("lib-*")] == ["lib-2-py_0.json"]


def test_install_reverts_a_change_that_has_removed_python(index, ok, cli, monkeypatch):
    index.add("app", "1")
    ok("install", "app", "--venv", "env")
    python = Path("env/bin/python").absolute()
    begin_transaction().save_files([python])
    python.unlink()
    monkeypatch.setenv("VIRTUAL_ENV", str(python.parents[1]))
    assert "was interrupted" in cli("install", "app", "--dry-run").err
    ok("install", "app")
    assert python.exists()


def test_venv_is_created_through_a_symbolic_link(index, ok):
    index.add("app", "1")
    os.mkdir("scratch")
    os.symlink("scratch", "env")
    ok("install", "app", "--venv", "env")
    assert get_installed_versions("scratch") == {"app": "1"}


def test_shim_uses_the_transaction_of_its_venv(index, ok):
    index.add("app", "1")
    ok("install", "app", "--venv", "env")
    shim = Path("shims/bin/python")
    shim.parent.mkdir(parents=True)
    shim.write_text(f'#!/bin/sh\nexec {Path("env/bin/python").absolute()} "$@"\n')
    shim.chmod(0o755)
    begin_transaction()
    ok("install", "app", "--python", str(shim))
    assert not Path("env/.accelpick-rollback").exists()


@pytest.mark.slow
def test_exact_sync_removes_the_uv_that_is_on_path(index, ok, monkeypatch):
    index.add("app", "1")
    script = f'#!/bin/sh\nexec {shutil.which("uv")} "$@"\n'
    index.add("uv", "1", files={"uv-1.data/scripts/uv": script})
    ok("install", "uv", "--venv", "env")
    Path("env/bin/uv").chmod(0o755)
    ok("lock", "app", "-o", "pylock.toml", *NO_GPU)
    monkeypatch.setenv("PATH", str(Path("env/bin").absolute()), prepend=os.pathsep)
    ok("sync", "pylock.toml", "--exact", "--venv", "env")
    assert get_installed_versions() == {"app": "1"}


@pytest.fixture
def external_lib(index, ok):
    """Create a venv whose lib is a symbolic link to `scratch/lib`."""
    for version in "12":
        files = {f"app/only{version}.py": "", f"app-{version}.data/data/share/app": version}
        index.add("app", version, files=files)
    ok("install", "app==1", "--venv", "env")
    os.renames("env/lib", "scratch/lib")
    Path("env/lib").symlink_to("../scratch/lib")


@pytest.mark.parametrize("installer", ["pip", pytest.param("script", marks=pytest.mark.slow)])
def test_old_release_is_removed_from_an_external_lib(external_lib, ok, installer):
    if installer == "script":
        ok("bootstrap", "app==2", "-o", "setup.sh", *NO_GPU)
        subprocess.run(["sh", "setup.sh", "--venv", "env", "--no-verify"], check=True)
    else:
        ok("install", "app==2", "--venv", "env", "--installer", installer)
    assert sorted(path.name for path in Path("env", SITE).glob("app*/**/*.py")) == ["only2.py"]
    assert [path.name for path in Path("env", SITE).glob("app-*")] == ["app-2.dist-info"]


def test_log_is_completed_after_a_write_error():
    """pip catches the error of `os.rename`, and then copies and deletes the file."""
    path = Path("env/file").absolute()
    path.parent.mkdir()
    path.write_text("old")
    point = begin_transaction()
    log_path = point.directory / "log"
    log_path.symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        point.save_files([path])
    log_path.unlink()
    point.save_files([path])
    path.unlink()
    restore_paths(point.root)
    assert path.read_text() == "old"


@pytest.mark.slow
def test_restoration_can_be_killed_at_any_step(index, ok, monkeypatch):
    for version in "12":
        files = {f"app/only{version}/__init__.py": "", "app/__init__.py": version, "top": version}
        index.add("app", version, files=files)
    venv.create("env", symlinks=True)
    ok("install", "app==1", "--venv", "env")
    old_tree = read_tree()
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "_discard_rollback_point", lambda root: None)
        ok("install", "app==2", "--venv", "env")
    write_change(Change({"pip:absent": "1"}), Path("env").resolve())
    os.rename("env", "template")

    def raise_at_step(function, *arguments, **options):
        # Unlike SIGKILL, the exception would let the lock be released in part.
        if LOCK_FILE not in str(arguments[0]) and next(remaining_steps) == 0:
            raise SystemExit
        return function(*arguments, **options)

    for step in itertools.count():
        subprocess.run(["cp", "-a", "template", "env"], check=True)
        remaining_steps = itertools.count(step, -1)
        with monkeypatch.context() as patch, suppress(SystemExit):
            for name in ("unlink", "rmdir", "rename", "replace", "mkdir"):
                patch.setattr(os, name, partial(raise_at_step, getattr(os, name)))
            recover_environment(Path("env").absolute())
        recover_environment(Path("env").absolute())
        assert list_differences(old_tree, read_tree()) == [], step
        shutil.rmtree("env")
        if next(remaining_steps) >= 0:
            break
    assert step > 20


def test_doctor_reverts_a_change_that_has_removed_python(channel, program, ok, cli):
    channel.add_python()
    ok("install", "python", "-p", "env", *NO_GPU)
    python = Path("env/bin/python").absolute()
    begin_transaction().save_files([python])
    python.unlink()
    assert "was interrupted" in cli("doctor", "-p", "env").out
    ok("doctor", "--fix", "-p", "env")
    assert python.exists()


@pytest.mark.slow
def test_failed_script_restores_an_external_lib(external_lib, ok, start_with_fault):
    ok("bootstrap", "app==2", "-o", "setup.sh", *NO_GPU)
    before = read_tree("scratch")
    options = {"program": ("sh", "setup.sh")}
    child = start_with_fault(signal.SIGINT, "replace */app-2*/RECORD", "--venv", "env", **options)
    assert wait_for_exit(child).status != 0
    assert list_differences(before, read_tree("scratch")) == []


@pytest.mark.parametrize(
    ("module", "function_name", "flags"),
    [(installers, "install_wheels", ("--installer", "uv")), (plan_transaction, "link_wheels", ())],
    ids=["uv", "default"],
)
def test_recorded_directory_and_data_file_are_restored(
    external_lib, cli, monkeypatch, module, function_name, flags
):
    install_wheels = getattr(module, function_name)

    def install_and_fail(*arguments):
        install_wheels(*arguments)
        raise InstallerError("installing failed")

    Path("env/share/app").rename("env/share/old")
    Path("env", SITE, "app/notes.txt").touch()
    with Path("env", SITE, "app-1.dist-info/RECORD").open("a") as record:
        record.write("app/,,\n../../../share/old,,\n")
    before = read_tree() | read_tree("scratch")
    monkeypatch.setattr(module, function_name, install_and_fail)
    assert cli("install", "app==2", "--venv", "env", *flags).status == 3
    assert list_differences(before, read_tree() | read_tree("scratch")) == []
