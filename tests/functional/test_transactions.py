"""An upgrade of several packages changes every file or none, at whichever step it fails."""

import os
import shutil
import signal
import venv
from pathlib import Path

import pytest
from channels import SITE
from fault_injection import FULL_DISK, NO_SIGNAL, wait_for_exit
from helpers import NO_GPU, get_installed_versions, on_linux_x86, require_program, run_python_code
from snapshots import list_differences, read_tree

from accelpick.errors import InstallerError
from accelpick.installation import installers
from accelpick.transactions.transaction import recover_environment

pytestmark = on_linux_x86
CHANGE_PATTERN = "@(create|replace|delete) */env/!(.accelpick-lock*)"
NEW_VERSIONS = {"app": "2", "lib": "2", "added": "2", "bystander": "1"}
FAULTS = {"full-disk": FULL_DISK, "sigint": signal.SIGINT, "sigkill": signal.SIGKILL}
INSTALLERS = ["builtin", "uv", "pip", "script", "micromamba", "conda"]


def publish_wheels(index):
    """Publish packages with scripts and data. `added` overwrites a file of `bystander`."""
    for version in "12":
        files = {
            "app/__init__.py": "def main(): pass",
            f"app/only{version}/__init__.py": "",
            f"app-{version}.dist-info/entry_points.txt": f"[console_scripts]\napp{version} = app:main",
            f"app-{version}.data/data/share/app{version}/data.txt": version,
            f"app-{version}.data/headers/app.h": version,
        }
        index.add("app", version, [f"lib=={version}"], files=files)
        index.add("lib", version)
    index.add("bystander", "1", files={"namespace/shared.txt": "bystander"})
    index.add("added", "2", files={"namespace/shared.txt": "added"})


def publish_conda_packages(channel):
    channel.add_python()
    for version in "12":
        files = {
            "site-packages/app/__init__.py": "def main(): pass",
            f"site-packages/app/only{version}.py": "",
            f"site-packages/app-{version}.dist-info/METADATA": f"Name: app\nVersion: {version}\n",
            "info/link.json": '{"noarch": {"type": "python", "entry_points": ["app = app:main"]},'
            ' "package_metadata_version": 1}',
        }
        depends = ["python", f"lib {version}"]
        channel.add("app", version, depends=depends, files=files, subdir="noarch", noarch="python")
        channel.add_module("lib", version)


@pytest.fixture
def upgrade(request, index, ok, monkeypatch):
    """Create the old environment. Return the upgrade's arguments and `start_with_fault` options."""
    installer = request.param
    publish_wheels(index)
    if installer in ("micromamba", "conda"):
        publish_conda_packages(request.getfixturevalue("channel"))
        monkeypatch.setenv("CONDA_EXE", require_program("micromamba"))
        Path("old.yml").write_text("dependencies: [app=1, pip: [bystander]]")
        Path("new.yml").write_text("dependencies: [app=2, pip: [added]]")
        ok("install", "-r", "old.yml", "-p", "env", *NO_GPU)
        monkeypatch.setenv("CONDA_EXE", require_program(installer))
        return ("install", "-r", "new.yml", "-p", "env", *NO_GPU), {}
    ok("install", "app==1", "bystander", "--venv", "env", *NO_GPU)
    Path("env", SITE, "app/notes.txt").touch()  # So only the subdirectories of `app` are moved.
    run_python_code("import compileall, app; compileall.compile_dir(app.__path__[0])")
    if installer == "script":
        ok("bootstrap", "app==2", "added", "-o", "setup.sh", *NO_GPU)
        monkeypatch.delenv("PIP_COMPILE")
        return ("--venv", "env"), {"program": ("sh", "setup.sh")}
    installer_flags = () if installer == "builtin" else ("--installer", installer)
    return ("install", "app==2", "added", "--venv", "env", *installer_flags, *NO_GPU), {}


def run_upgrade_with_faults(start_with_fault, upgrade, faults, select_steps):
    """Inject each of `faults` at the steps that `select_steps` takes. Count the reverted runs."""
    arguments, options = upgrade
    shutil.copytree("env", "template", symlinks=True)
    before = read_tree()

    def run_upgrade(fault, step):
        child = start_with_fault(fault, CHANGE_PATTERN, *arguments, nth=step, **options)
        return wait_for_exit(child)

    def reset_environment():
        shutil.rmtree("env")
        shutil.copytree("template", "env", symlinks=True)

    result = run_upgrade(NO_SIGNAL, 0)
    assert (result.status, get_installed_versions()) == (0, NEW_VERSIONS), result.err
    step_count = Path("counter").stat().st_size
    reverted_count = 0
    for fault in faults:
        for step in select_steps(range(1, step_count + 1)):
            reset_environment()
            result = run_upgrade(fault, step)
            if result.status == -signal.SIGKILL:
                recover_environment(Path("env").absolute())
            differences = list_differences(before, read_tree())
            if not differences:
                assert result.status != 0
                reverted_count += 1
                continue
            # The installer tolerated the fault, or it came after the last change.
            assert result.status in (0, 130, -signal.SIGKILL), (step, differences, result.err)
            assert get_installed_versions() == NEW_VERSIONS, (step, differences, result.err)
            assert not list(Path("env").rglob("only1*")), (step, differences, result.err)
            run_python_code("import app.only2, lib")
    print(f"{step_count} steps, {reverted_count} reverted runs")
    return reverted_count


@pytest.mark.parametrize(
    ("upgrade", "fault"),
    [
        ("builtin", "sigkill"),
        ("uv", "sigint"),
        pytest.param("pip", "full-disk", marks=pytest.mark.slow),
        pytest.param("script", "sigkill", marks=pytest.mark.slow),
        ("micromamba", "sigkill"),
    ],
    indirect=["upgrade"],
)
def test_fault_in_the_middle_of_an_upgrade_changes_no_file(start_with_fault, upgrade, fault):
    def select_step(steps):
        return [steps[len(steps) * 2 // 3]]

    assert run_upgrade_with_faults(start_with_fault, upgrade, [FAULTS[fault]], select_step) == 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("upgrade", INSTALLERS, indirect=True)
def test_fault_at_any_step_changes_every_file_or_none(start_with_fault, upgrade, fault):
    assert run_upgrade_with_faults(start_with_fault, upgrade, [FAULTS[fault]], list) > 10


@pytest.mark.parametrize(
    "upgrade", ["uv", "pip", pytest.param("conda", marks=pytest.mark.slow)], indirect=True
)
def test_failure_after_the_last_package_changes_no_file(upgrade, cli, monkeypatch):
    """With conda, the failure is in the pip section. uv copies, so it could write into a backup."""
    monkeypatch.setenv("UV_LINK_MODE", "copy")
    install_wheels = installers.install_wheels

    def install_and_fail(*arguments):
        install_wheels(*arguments)
        assert get_installed_versions() == NEW_VERSIONS
        raise InstallerError("installing failed")

    monkeypatch.setattr(installers, "install_wheels", install_and_fail)
    before = read_tree()
    assert cli(*upgrade[0]).status == 3
    assert list_differences(before, read_tree()) == []


@pytest.mark.parametrize("upgrade", ["uv"], indirect=True)
def test_second_attempt_of_uv_leaves_nothing_of_the_old_release(start_with_fault, upgrade):
    child = start_with_fault(FULL_DISK, "delete */lib-1.dist-info/*", *upgrade[0], nth=4)
    assert wait_for_exit(child).status == 0
    assert [path.name for path in Path("env", SITE).glob("lib-*")] == ["lib-2.dist-info"]


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_large_file_is_copied_only_without_hard_links(index, ok, cli, monkeypatch, has_hard_links):
    for version in "12":
        index.add("app", version, files={"blob": version * 1_000_000})
    venv.create("env", symlinks=True)
    ok("install", "app==1", "--venv", "env")
    blob = Path("env", SITE, "blob")
    before, blob_status = read_tree(), blob.stat()

    def refuse_link(*arguments, **options):
        raise PermissionError

    def delete_blob_and_fail(*arguments):
        blob.unlink(missing_ok=True)
        raise InstallerError("installing failed")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse_link)
    monkeypatch.setattr("accelpick.installation.transaction.link_wheels", delete_blob_and_fail)
    assert cli("install", "app==2", "--venv", "env").status == 3
    assert list_differences(before, read_tree()) == []
    assert os.path.samestat(blob_status, blob.stat()) == has_hard_links


def test_killed_conda_create_can_be_run_again(channel, program, start_with_fault, ok, monkeypatch):
    channel.add_python()
    channel.add("tool", "1", files={"targets/a": "a", "targets/b": "b"})
    monkeypatch.delenv("CONDA_PKGS_DIRS")  # The cache is then found by `info`.
    arguments = ("install", "tool", "-p", "env", *NO_GPU)
    child = start_with_fault(signal.SIGKILL, "create */env/targets/?", *arguments, nth=2)
    assert wait_for_exit(child).status == -signal.SIGKILL
    ok(*arguments)
    assert sorted(os.listdir("env/targets")) == ["a", "b"]
    assert Path("home/.conda/environments.txt").read_text() == f"{Path('env').absolute()}\n"


@pytest.mark.parametrize("upgrade", ["uv"], indirect=True)
def test_reverting_a_copy_leaves_the_original_as_it_is(start_with_fault, upgrade):
    wait_for_exit(start_with_fault(signal.SIGKILL, "create */env/*/lib.py", *upgrade[0]))
    shutil.copytree("env", "copy", symlinks=True)
    before = read_tree()
    recover_environment(Path("copy").absolute())
    assert read_tree() == before
    assert get_installed_versions("copy") == {"app": "1", "lib": "1", "bystander": "1"}
