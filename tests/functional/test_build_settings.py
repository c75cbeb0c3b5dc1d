"""The build settings of pip and uv reach each build backend, and printed commands."""

import subprocess
from pathlib import Path

import packages
import pytest
from helpers import NO_GPU, get_installed_versions, run_python_code

INSTALL_FLAGS = (*NO_GPU, "--venv", "env", "--installer", "uv", "--no-verify")
RECORDING_CODE = """
_build_wheel = build_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    try:
        from tool import VERSION
    except ImportError:
        VERSION = None
    with open("module.py", "w") as file:
        file.write(f"BUILD = {(config_settings or None, os.environ.get('FLAG'), VERSION)!r}\\n")
    return _build_wheel(wheel_directory)
"""


def publish_sdist(index, name, build_requires=()):
    """Publish an sdist whose module records its settings, $FLAG and the version of `tool`."""
    files = {
        "backend.py": packages.create_project_files(name, "1")["backend.py"] + RECORDING_CODE,
        "PKG-INFO": packages.format_metadata(name, "1").replace("2.1", "2.2"),
    }
    return index.add_sdist(name, "1", [], build_requires, extra_files=files)


def read_build(name):
    return run_python_code(f"import {name}; print(*{name}.BUILD)")


@pytest.fixture(autouse=True)
def _published_tools(index):
    for version in "123":
        index.add("tool", version)


def test_settings_of_uv_apply_to_the_projects_that_they_name(index, ok):
    publish_sdist(index, "first")
    publish_sdist(index, "second", ["tool"])
    Path("uv.toml").write_text("""
        build-constraint-dependencies = ["tool<3"]
        config-settings-package = { first = { key = "value" } }
        extra-build-variables = { first = { FLAG = "on" } }
        extra-build-dependencies = { first = [{ requirement = "tool", match-runtime = true }] }
    """)
    ok("install", "first", "second", "tool==1", *INSTALL_FLAGS)
    assert (read_build("first"), read_build("second")) == ("{'key': 'value'} on 1", "None None 2")


def test_build_without_isolation_sees_only_the_target(index, ok, monkeypatch):
    publish_sdist(index, "app", ["tool>2", "unpublished"])
    monkeypatch.setenv("UV_NO_BUILD_ISOLATION", "1")
    ok("install", "app", "tool==1", *INSTALL_FLAGS)
    assert read_build("app") == "None None 1"


def test_build_dependencies_are_checked_if_pip_is_set_to(index, cli, monkeypatch):
    publish_sdist(index, "app", ["tool>2"])
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")  # pip inverts the value of this variable.
    monkeypatch.setenv("PIP_CHECK_BUILD_DEPENDENCIES", "1")
    assert "tool>2 is not installed" in cli("install", "app", *INSTALL_FLAGS, "--installer=pip").err


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_printed_commands_give_config_settings_to_one_requirement(index, ok, installer):
    url = index.root + publish_sdist(index, "first")["url"]
    publish_sdist(index, "second")
    Path("in.txt").write_text(f"first @ {url} --config-settings 'key=a b'\nsecond")
    plan = ok("install", "-r", "in.txt", *INSTALL_FLAGS, "--installer", installer, "--dry-run")
    subprocess.run(" && ".join(plan["commands"]), shell=True, check=True)
    assert get_installed_versions() == {"first": "1", "second": "1"}
    assert (read_build("first"), read_build("second")) == (
        "{'key': 'a b'} None None",
        "None None None",
    )
