"""The tables that `pick --format uv` prints are verified by running uv."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from fleets import publish_jax, publish_stack
from helpers import HOST_TAG, PYTHON, V100, get_installed_versions, on_linux_x86, run_python_code

from accelpick.input_files import parse_toml

pytestmark = on_linux_x86


@pytest.fixture
def run_uv_project(index, cli):
    def pick_and_run(*arguments):
        result = cli("pick", *arguments, "--format", "uv")
        assert result.status == 0, result.err
        Path("pyproject.toml").write_text(
            result.out.replace("[project]", '[project]\nname = "p"\nversion = "1"')
        )
        env = os.environ | {"UV_DEFAULT_INDEX": index.url}
        for _ in range(2):
            subprocess.run(["uv", "run", "-p", sys.executable, "python", "-V"], check=True, env=env)
        return get_installed_versions(".venv")

    return pick_and_run


def test_vendor_build_is_pinned_and_other_platforms_still_resolve(index, vendor, run_uv_project):
    for version in ("2.14.1", "2.16.0"):
        for tag in (HOST_TAG, f"{PYTHON}-macosx_14_0_arm64"):
            index.add("torch", version, ["idna"], tag)
    index.add("idna", "3.10")
    vendor.add("cu126", "torch", "2.14.1+cu126", ["idna"], HOST_TAG)["url"] = (
        f"/whl/cu126/torch-2.14.1%2Bcu126-{HOST_TAG}.whl"
    )
    vendor.add("cu126", "idna", "99")
    assert run_uv_project("torch", *V100) == {"torch": "2.14.1+cu126", "idna": "3.10"}
    assert "macosx_14_0_arm64" in Path("uv.lock").read_text()


def test_extra_and_its_upper_bounds_are_applied(index, run_uv_project):
    publish_stack(index)
    publish_jax(index, "0.6.2")
    versions = run_uv_project("jax<0.7", *V100)
    assert (versions["jax-cuda12-plugin"], versions["nvidia-cudnn-cu12"]) == ("0.6.2", "9.10.2.21")


def test_build_variable_is_applied(index, run_uv_project):
    index.add_sdist("blis", "1.3.3", tag=f"{PYTHON}-linux_x86_64")
    index.add("app", "1", ["blis"])
    run_uv_project("app")
    assert run_python_code("import blis; print(blis.BLIS_ARCH)", ".venv") == "generic"


def test_substitute_is_not_overwritten_by_the_generic_package(index, run_uv_project):
    index.add("app", "1", ["onnxruntime"])
    for name in ("onnxruntime", "onnxruntime-gpu"):
        index.add(name, "1")
    assert run_uv_project("app", "onnxruntime-gpu") == {"app": "1", "onnxruntime-gpu": "1"}


def test_marker_and_mirror_are_escaped_in_toml(cli):
    mirror = "https://user:secret@example.org/it's\"$(x)`y`\n[z]"
    request = "torch; platform_version != '\"$(x)\\n'"
    result = cli(
        "pick",
        request,
        *V100,
        "--python-version",
        "3.12",
        "--mirror",
        f"download.pytorch.org={mirror}",
        "--format",
        "uv",
    )
    tables = parse_toml(result.out)
    assert (list(tables), len(tables["project"]["dependencies"]), "secret" in result.out) == (
        ["project", "tool"],
        2,
        False,
    )
    assert tables["tool"]["uv"]["index"][0]["url"].startswith(mirror.replace("user:secret@", ""))


def test_extra_index_is_preserved(index, other_index, run_uv_project):
    index.add("corp", "1")
    other_index.add("corp", "2")
    assert run_uv_project("corp", "--extra-index-url", other_index.url) == {"corp": "2"}
