"""The files that RECORD lists outside site-packages are found if `lib` is a symbolic link."""

import os
import subprocess
import venv
from pathlib import Path

import pytest
from channels import SITE
from helpers import NO_GPU, get_installed_versions, on_linux_x86

from accelpick.prefixes import find_site_directories
from accelpick.transactions import transaction
from accelpick.transactions.packages import list_pip_records
from accelpick.transactions.recovery import Change, write_change

pytestmark = on_linux_x86


@pytest.fixture(autouse=True)
def linked_lib(index):
    """Create a venv whose lib is a link, and publish releases that each have their own script."""
    for version in "12":
        index.add("app", version, files={f"app-{version}.data/scripts/app{version}": "#!/bin/sh\n"})
    venv.create("env", symlinks=True)
    os.renames("env/lib", "scratch/user/lib")
    Path("env/lib").symlink_to("../scratch/user/lib")


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_package_with_a_script_is_intact(ok, installer):
    ok("install", "app==1", "--venv", "env", "--installer", installer)
    (record,) = list_pip_records(find_site_directories(Path("env").absolute()))
    assert str(Path("env/bin/app1").resolve()) in record.files
    assert record.is_intact()


@pytest.mark.parametrize(("has_old_script", "expected_version"), [(False, "2"), (True, "1")])
def test_killed_upgrade_is_kept_only_if_it_is_complete(
    ok, monkeypatch, has_old_script, expected_version
):
    ok("install", "app==1", "--venv", "env", "--installer", "uv")
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "_discard_rollback_point", lambda root: None)
        ok("install", "app==2", "--venv", "env", "--installer", "uv")
    write_change(Change({"pip:app": "2"}), Path("env").resolve())
    record_path = Path("env", SITE, "app-2.dist-info/RECORD")
    modification_time = record_path.stat().st_mtime + 60
    os.utime(record_path, (modification_time, modification_time))
    if has_old_script:
        Path("env/bin/app1").touch()
    transaction.recover_environment(Path("env").absolute())
    assert get_installed_versions() == {"app": expected_version}


@pytest.mark.slow
def test_script_removes_the_old_script_and_then_changes_nothing(ok):
    ok("install", "app==1", "--venv", "env", "--installer", "uv")
    ok("bootstrap", "app==2", "-o", "setup.sh", *NO_GPU)
    command = ["sh", "setup.sh", "--venv", "env", "--no-verify"]
    subprocess.run(command, check=True)
    assert [path.name for path in Path("env/bin").glob("app*")] == ["app2"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Nothing to change" in process.stdout + process.stderr
