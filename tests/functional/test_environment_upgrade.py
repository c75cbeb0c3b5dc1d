"""`install -U` without names upgrades the whole environment."""

from pathlib import Path

import packages
import pytest
from fleets import publish_jax, publish_stack
from helpers import H100, NO_GPU, V100, get_installed_versions, on_linux_x86, run_plain_installer

from accelpick.installation import installers

pytestmark = on_linux_x86
TARGET = ("--venv", "env", "--no-verify")


@pytest.fixture
def install(index, ok):
    """Return a function that installs into `env`, with a pip that has no newer release."""
    return lambda *arguments: ok("install", *arguments, *TARGET, "--refresh")


def get_changes(plan):
    return {item["name"]: item["version"] for item in plan["packages"] if item["action"] != "keep"}


def test_every_package_is_upgraded_as_far_as_its_dependants_allow(index, install):
    index.add("app", "1", ["lib", "dropped"])
    for name in ("lib", "dropped", "lone"):
        index.add(name, "1")
    index.add("first", "1", ["second"])
    index.add("second", "1", ["first"])
    install("app", "lone", "first", *NO_GPU)
    index.add("app", "2", ["lib<3"])
    for name in ("lib", "dropped", "lone", "first", "second"):
        index.add(name, "2")
    index.add("lib", "3")
    install("-U", *NO_GPU)
    assert set(get_installed_versions().values()) == {"2"}
    assert get_changes(install("-U", *NO_GPU, "--dry-run")) == {}


@pytest.mark.slow
def test_editable_url_and_conda_packages_are_kept_with_their_requirements(index, install):
    for name in ("lib", "condas", "omitted"):
        index.add(name, "1")
    index.add("partial", "1", ["omitted"])
    url = index.root + index.add("linked", "1")["url"]
    install("-e", packages.write_project(Path("mine"), "mine", "1", ["lib<3"]).absolute(), *NO_GPU)
    assert run_plain_installer("uv", "--no-deps", url, "condas", "partial").returncode == 0
    next(Path("env").glob("lib/*/site-packages/condas-*/INSTALLER")).write_text("conda\n")
    index.add("partial", "2", ["linked>=2"])
    for name, version in (("mine", 2), ("linked", 2), ("condas", 2), ("lib", 2), ("lib", 3)):
        index.add(name, str(version))
    plan = install("-U", *NO_GPU, "--dry-run")
    assert (get_changes(plan), plan["remove"]) == ({"lib": "2"}, [])
    assert "packages from a URL are not upgraded: linked" in plan["notes"]


@pytest.mark.slow
def test_new_hardware_gets_other_builds_and_no_stale_libraries(index, install):
    publish_stack(index)
    install("jax", *H100)
    assert get_changes(install("-U", *NO_GPU, "--dry-run")) == {}  # As on a login node.
    install("-U", *V100)
    versions = get_installed_versions()
    assert versions["nvidia-cudnn-cu12"] == "9.10.2.21"  # The newer one lacks sm_70.
    assert not [name for name in versions if "13" in name or name == "nvidia-cuda-nvcc"]
    assert next(Path("env").glob("lib/*/site-packages/nvidia/cudnn.txt")).read_text() == "cu12"
    publish_jax(index, "0.8.0")
    assert get_changes(install("-U", *V100, "--dry-run"))["jax-cuda12-plugin"] == "0.8.0"


@pytest.mark.slow
def test_failed_upgrade_is_reverted(index, install, cli, monkeypatch):
    index.add("a", "1")
    install("a", *NO_GPU)
    index.add("a", "2")
    run_subprocess = installers.run_subprocess

    def run_and_interrupt(*arguments, **options):
        run_subprocess(*arguments, **options)
        assert get_installed_versions() == {"a": "2"}
        raise KeyboardInterrupt

    monkeypatch.setattr(installers, "run_subprocess", run_and_interrupt)
    assert cli("install", "-U", *NO_GPU, *TARGET, "--installer", "uv", "--refresh").status == 130
    assert get_installed_versions() == {"a": "1"}


@pytest.mark.slow
def test_project_requirements_limit_the_upgrade(index, install):
    for name in ("a", "other"):
        index.add(name, "1")
    install("a", "other", *NO_GPU)
    for name, version in (("a", "2"), ("a", "3"), ("other", "2")):
        index.add(name, version)
    Path("requirements.txt").write_text("a<3\n")
    assert get_changes(install("-U", *NO_GPU, "--dry-run")) == {"a": "2", "other": "2"}


@pytest.mark.parametrize("flags", [("--venv", "env"), ("--installer", "conda")])
def test_upgrade_without_pip_packages_is_an_input_error(cli, flags):
    assert (cli("install", "-U", *flags).status, Path("env").exists()) == (2, False)
