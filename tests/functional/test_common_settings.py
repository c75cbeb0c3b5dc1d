"""The settings that container images, CI runners and clusters give to pip and uv."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import packages
import pytest
from helpers import H100, HOST_TAG, NO_GPU, on_linux_x86, run_plain_installer


@pytest.fixture(autouse=True)
def _published_packages(index):
    for name in ("app", "core"):
        index.add(name, "1")
        index.add(name, "2")


@pytest.fixture
def system_python(monkeypatch):
    """Return an externally managed Python that is first on PATH, while no venv is active."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    library = Path("system/lib", standard_library.name).absolute()
    (library / "site-packages").mkdir(parents=True)
    (library / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    for path in standard_library.iterdir():
        if not (library / path.name).exists():
            (library / path.name).symlink_to(path)
    for path in standard_library.parent.glob("libpython*"):
        (library.parent / path.name).symlink_to(path)
    python = Path("system/bin/python3").absolute()
    python.parent.mkdir()
    Path(sys._base_executable).resolve().copy(python, preserve_metadata=True)
    prefix = subprocess.check_output([python, "-c", "import sys; print(sys.prefix)"], text=True)
    if Path(prefix.strip()) != python.parents[1]:
        pytest.skip("this Python cannot be relocated")
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("accelpick.environment.target._is_tool_environment", lambda _: True)
    return python


def list_system_packages():
    return [path.stem for path in Path("system").glob("lib/*/site-packages/*.dist-info")]


@on_linux_x86
@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_break_system_packages_is_applied(system_python, cli, ok, monkeypatch, installer):
    flags = ["--system", "--installer", installer, "--no-verify", *NO_GPU]
    assert "break-system-packages" in cli("install", "app", *flags).err
    monkeypatch.setenv(f"{installer.upper()}_BREAK_SYSTEM_PACKAGES", "1")
    ok("install", "app==1", *flags)
    assert list_system_packages() == ["app-1"]
    ok("lock", "core", "-o", "lock.txt", *NO_GPU)
    ok("sync", "lock.txt", "--exact", *flags)
    assert list_system_packages() == ["core-2"]


@on_linux_x86
def test_system_python_is_the_target_if_no_environment_is_active(
    system_python, cli, ok, monkeypatch
):
    arguments = ["install", "app", "--dry-run", *NO_GPU]
    monkeypatch.setenv("UV_SYSTEM_PYTHON", "true")
    monkeypatch.setenv("PIP_BREAK_SYSTEM_PACKAGES", "1")
    monkeypatch.setenv("UV_PYTHON", ">=3.9")
    (command,) = ok(*arguments)["commands"]
    subprocess.run(command, shell=True, check=True)
    assert list_system_packages() == ["app-2"]
    monkeypatch.setenv("UV_PYTHON", "<3.9")
    assert "UV_PYTHON excludes the first Python" in cli(*arguments).err


def test_python_setting_can_be_a_range(cli, monkeypatch):
    run_plain_installer("uv", "core")
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("env").absolute()))
    for request, expected_status in [(">=3.9,<4", 0), ("cpython>=3.9", 0), ("<3.9", 2)]:
        monkeypatch.setenv("UV_PYTHON", request)
        assert cli("install", "app", "--dry-run", *NO_GPU).status == expected_status


def test_requirements_in_a_constraints_file_follow_the_installer(pins, monkeypatch):
    Path("c.txt").write_text("-r nested.txt")
    Path("nested.txt").write_text("core==1")
    assert pins("app", "-c", "c.txt", "--installer", "pip") == {"app": "2", "core": "1"}
    assert pins("app", "-c", "c.txt") == {"app": "2"}
    monkeypatch.setenv("UV_CONSTRAINT", "c.txt")
    assert pins("app") == {"app": "2"}
    monkeypatch.setenv("PIP_CONSTRAINT", "c.txt")
    assert pins("app") == {"app": "2", "core": "1"}
    assert pins("app", "--installer", "uv") == {"app": "2"}
    assert pins("core", "--installer", "uv") == {"core": "1"}


@pytest.mark.parametrize(
    "arguments",
    [pytest.param(["install", "-e", "./project"], marks=pytest.mark.slow), ["sync", "lock.txt"]],
)
def test_no_editable_installs_a_copy(ok, monkeypatch, arguments):
    packages.write_project(Path("project"), "project", "1")
    if "sync" in arguments:
        ok("lock", "-e", "./project", "-o", "lock.txt", *NO_GPU)
    monkeypatch.setenv("UV_NO_EDITABLE", "1")
    ok(*arguments, "--venv", "env", "--no-verify", *NO_GPU)
    (path,) = Path("env").rglob("project-1.dist-info/direct_url.json")
    assert not json.loads(path.read_text())["dir_info"].get("editable")


def test_no_build_covers_a_path_and_a_locked_url_as_in_uv(index, pins, ok, cli, monkeypatch):
    url = index.root + index.add_sdist("source", "1")["url"]
    ok("lock", f"source @ {url}", "-o", "lock.txt", *NO_GPU)
    Path("project").mkdir()
    Path("project/pyproject.toml").write_text('[project]\nname = "project"\nversion = "1"')
    monkeypatch.setenv("PIP_ONLY_BINARY", ":all:")
    assert pins("./project") == {"project": "1"}
    monkeypatch.setenv("UV_NO_BUILD", "1")
    assert pins("-e", "./project") == {"project": "1"}
    for arguments in (["install", "./project"], ["sync", "lock.txt"]):
        error = cli(*arguments, "--venv", "env", *NO_GPU).err
        assert "UV_NO_BUILD" in error
        assert "Running the build backend" not in error


def test_url_of_a_constraint_is_read_only_if_it_is_needed(pins, cli, monkeypatch):
    Path("c.txt").write_text("core @ file:///missing/core-1-py3-none-any.whl")
    monkeypatch.setenv("PIP_CONSTRAINT", "c.txt")
    assert pins("app") == {"app": "2"}
    assert cli("lock", "app", "-o", "lock.txt", *NO_GPU).status == 0
    assert "does not exist" in cli("pick", "core", *NO_GPU).err


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("PIP_TIMEOUT", "-1"),
        ("PIP_TIMEOUT", "nan"),
        ("UV_HTTP_TIMEOUT", "inf"),
        ("PIP_UPLOADED_PRIOR_TO", "false"),
    ],
)
def test_value_out_of_range_is_an_input_error(cli, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    assert f"{variable} is invalid" in cli("pick", "app", *NO_GPU).err


@on_linux_x86
@pytest.mark.wheel_index("fixed")
def test_torch_backend_applies_to_install_lock_and_sync(index, vendor, pins, ok, cli, monkeypatch):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    vendor.add("cu126", "torch", "2.14.1+cu126", tag=HOST_TAG)
    vendor.add("cpu", "torch", "2.14.1+cpu", tag=HOST_TAG)
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    assert pins("torch==2.14.1", *H100) == {"torch": "2.14.1+cpu"}
    monkeypatch.setenv("UV_TORCH_BACKEND", "cu126")
    assert pins("torch==2.14.1", *H100) == {"torch": "2.14.1+cu126"}
    ok("lock", "torch==2.14.1", "-o", "lock.txt", *H100)
    arguments = ["sync", "lock.txt", "--venv", "env", "--dry-run", *H100]
    assert [package["version"] for package in ok(*arguments)["packages"]] == ["2.14.1+cu126"]
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    assert "UV_TORCH_BACKEND" in cli(*arguments).err
