"""No command deletes or overwrites a file that accelpick did not create."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from helpers import (
    both_installers,
    get_installed_versions,
    get_locked_versions,
    on_linux_x86,
    run_python_code,
)

from accelpick.conda import transaction
from accelpick.environment.new_venv import INCOMPLETE_MARKER
from accelpick.errors import InstallerError
from accelpick.installation import installers

pytestmark = on_linux_x86
SITE_PACKAGES = Path("env/lib/python{}.{}/site-packages".format(*sys.version_info))
PROJECT_FILES = {".git/HEAD": "main", ".gitignore": "data/", "bin/train.sh": "python train.py"}


def write_files(directory, files):
    for name, text in files.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text)


def read_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file() or path.is_symlink())
    return {str(path.relative_to(directory)): path.read_text() for path in paths}


@pytest.fixture
def app(index):
    files = {
        "app.py": "def main(): pass",
        "app-1.data/data/share/app/data.txt": "data",
        "app-1.data/scripts/app-tool": "#!python",
        "app-1.dist-info/entry_points.txt": "[console_scripts]\napp = app:main",
    }
    index.add("app", "1", files=files)


@pytest.mark.parametrize("entry", [".accelpick-cache/x", ".accelpick-lock", INCOMPLETE_MARKER])
def test_project_with_an_accelpick_entry_is_not_made_a_venv(app, cli, entry):
    files = PROJECT_FILES | {entry: ""}
    write_files("project", files)
    assert cli("install", "app", "--venv", "project").status == 2
    assert read_files("project") == files


@both_installers
@pytest.mark.parametrize("error", [KeyboardInterrupt(), InstallerError("installing failed")])
@pytest.mark.parametrize("saved_files", [{}, {"notes.txt": "a", "bin/run.sh": "b", "share/c": "c"}])
def test_failed_install_removes_only_its_own_files(
    app, cli, monkeypatch, installer, error, saved_files
):
    install_wheels = installers.install_wheels

    def install_and_fail(*arguments):
        install_wheels(*arguments)
        write_files("env", saved_files)
        raise error

    monkeypatch.setattr(installers, "install_wheels", install_and_fail)
    assert cli("install", "app", "--venv", "env", "--installer", installer).status in (3, 130)
    assert read_files("env") == saved_files
    assert Path("env").exists() == bool(saved_files)


def test_failed_install_keeps_the_directory_that_existed(app, cli, monkeypatch):
    Path("env").mkdir(mode=0o700)
    before = Path("env").stat()
    monkeypatch.setattr(installers, "get_venv_command", lambda *_: ["false"])
    assert cli("install", "app", "--venv", "env").status == 3
    assert os.path.samestat(before, Path("env").stat())
    assert os.listdir("env") == []


def test_resumed_creation_keeps_a_gitignore(app, ok):
    write_files("env", {INCOMPLETE_MARKER: "", ".gitignore": "data/"})
    ok("install", "app", "--venv", "env")
    assert (Path("env/.gitignore").read_text(), get_installed_versions()) == ("data/", {"app": "1"})


def install_egg(kind):
    venv.create("env", symlinks=True)
    metadata = {
        "PKG-INFO": "Metadata-Version: 1.1\nName: legacy\nVersion: 1.0\n",
        "requires.txt": "core<2\n\n[unused]\nmissing\n",
        "top_level.txt": "legacy\n",
        "installed-files.txt": "../legacy.py\nPKG-INFO\n",
    }
    module_directory, metadata_directory = {
        "egg-info": (SITE_PACKAGES, "legacy-1.0-py3.12.egg-info"),
        "egg": (SITE_PACKAGES / "legacy-1.0-py3.12.egg", "EGG-INFO"),
        "egg-link": (Path("checkout"), "legacy.egg-info"),
    }[kind]
    write_files(module_directory, {"legacy.py": "VERSION = 'local'"})
    write_files(module_directory / metadata_directory, metadata)
    if kind != "egg-info":
        write_files(SITE_PACKAGES, {"easy-install.pth": f"{module_directory.absolute()}\n"})
    if kind == "egg-link":
        write_files(SITE_PACKAGES, {"legacy.egg-link": f"{module_directory.absolute()}\n."})


@pytest.mark.parametrize("kind", ["egg-info", "egg", "egg-link"])
def test_egg_is_preserved_and_its_requirements_are_enforced(index, ok, cli, kind):
    install_egg(kind)
    for name, version in (("legacy", "9"), ("core", "1"), ("core", "2")):
        index.add(name, version)
    index.add("app", "1", ["legacy"])
    ok("install", "app", "--venv", "env")
    assert get_installed_versions() == {"app": "1", "core": "1"}
    assert cli("install", "core==2", "--venv", "env").status == 1
    assert run_python_code("import legacy; print(legacy.VERSION)") == "local"


@both_installers
@pytest.mark.parametrize("kind", ["egg-info", "egg-link"])
def test_egg_is_replaced_on_request_and_its_checkout_is_preserved(index, ok, installer, kind):
    install_egg(kind)
    checkout = read_files("checkout")
    index.add("legacy", "9")
    result = ok("install", "legacy==9", "--venv", "env", "--installer", installer)
    assert result["packages"][0]["replaces"] == "1.0"
    assert run_python_code("import legacy; print(legacy.VERSION)") == "9"
    assert read_files("checkout") == checkout


def test_distutils_package_survives_repeated_attempts_to_replace_it(index, cli):
    venv.create("env", symlinks=True)
    files = {"legacy.py": "VERSION = 'local'", "legacy-1.0.egg-info": "Name: legacy\nVersion: 1.0"}
    write_files(SITE_PACKAGES, files)
    index.add("legacy", "9")
    assert [cli("install", "legacy==9", "--venv", "env").status for _ in range(2)] == [3, 3]
    assert read_files(SITE_PACKAGES) == files


def test_egg_survives_repeated_installer_failures(index, cli, monkeypatch):
    install_egg("egg-info")
    index.add("legacy", "9")
    monkeypatch.setattr(installers.PipInstaller, "build_command", lambda *_: ["false"])
    for _ in range(2):
        assert cli("install", "legacy==9", "--venv", "env", "--installer", "pip").status == 3
    assert run_python_code("import legacy; print(legacy.VERSION)") == "local"


def test_second_conda_create_waits_for_the_first(channel, program, cli, monkeypatch):
    channel.add("tool", "1")
    second_runs = []

    def start_second_run_and_fail(*arguments, **options):
        command = [sys.executable, "-m", "accelpick", "install", "tool", "-p", "env"]
        second_runs.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        assert any("Waiting for another install" in line for line in second_runs[0].stderr)
        raise KeyboardInterrupt

    monkeypatch.setattr(installers, "run_subprocess", start_second_run_and_fail)
    assert cli("install", "tool", "-p", "env").status == 130
    second_runs[0].communicate()
    assert (second_runs[0].returncode, Path("env/share/tool").read_text()) == (0, "1")


@pytest.mark.parametrize(
    "text",
    [
        f"app==1 --hash=sha256:{'0' * 64}\n",
        "# Not autogenerated by anything.\napp==1\n",
        "app==1\n# This file was autogenerated by uv, and then extended.\n",
    ],
)
def test_lock_does_not_overwrite_a_handwritten_file(app, cli, text):
    Path("requirements.txt").write_text(text)
    assert cli("lock", "app", "-o", "requirements.txt").status == 2
    assert Path("requirements.txt").read_text() == text


@pytest.mark.parametrize(
    "header",
    [
        "#\n# This file is autogenerated by pip-compile with Python 3.12\n",
        "# This file was autogenerated by uv via the following command:\n",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_lock_replaces_a_generated_file_and_keeps_its_pins(app, index, ok, header, newline):
    index.add("app", "2")
    Path("requirements.txt").write_text(f"{header}app==1\n", newline=newline)
    ok("lock", "app", "-o", "requirements.txt")
    assert get_locked_versions("requirements.txt") == {"app": "1"}


def test_bootstrap_does_not_overwrite_a_script_that_includes_its_output(app, ok, cli):
    ok("bootstrap", "app", "-o", "generated.sh")
    text = "#!/bin/sh\nmodule load python\n" + Path("generated.sh").read_text()
    Path("job.sh").write_text(text)
    assert cli("bootstrap", "app", "-o", "job.sh").status == 2
    assert Path("job.sh").read_text() == text


def test_failed_conda_create_keeps_other_files(channel, program, cli, monkeypatch):
    channel.add("tool", "1")

    def fail_install(command, description, **options):
        write_files("env", {"notes.txt": "text", "lib/libpartial.so": "", "share/tool": ""})
        raise InstallerError(description)

    monkeypatch.setattr(installers, "run_subprocess", fail_install)
    assert cli("install", "tool", "-p", "env").status == 3
    assert read_files("env") == {"notes.txt": "text"}


@pytest.mark.parametrize(
    "program", ["micromamba", pytest.param("conda", marks=pytest.mark.slow)], indirect=True
)
def test_conda_creates_an_environment_inside_an_existing_directory(channel, program, ok):
    channel.add("tool", "1")
    Path("env").mkdir()
    descriptor = os.open("env", os.O_RDONLY)
    ok("install", "tool", "-p", "env")
    assert "share" in os.listdir(descriptor)
    os.close(descriptor)


def test_deleting_files_keeps_the_root_directory(tmp_path):
    write_files("parent/root", {"a/b.txt": ""})
    root = tmp_path / "parent/root"
    transaction.delete_prefix_files(root, [root / "a/b.txt"])
    assert os.listdir(root) == []
