"""An sdist's metadata is read under the plan's Python, and without downloading a framework."""

import json
import subprocess
import sys
from pathlib import Path

import packages
import pytest
from fleets import create_nvidia_machine
from helpers import NO_GPU, on_linux_x86, require_interpreter, run_python_code

pytestmark = on_linux_x86
PKG_INFO = {"PKG-INFO": packages.format_metadata("ext", "1", ["lib"])}
BACKEND = packages.create_project_files("ext", "1", ["lib"])["backend.py"]
FAILING_BACKEND = {"backend.py": "raise SystemExit('the backend ran')"}
FLAGS = (*NO_GPU, "--pypi-only")


@pytest.fixture(autouse=True)
def _published_packages(index):
    index.add("lib", "1")
    for version in ("2.8.0", "2.12.1"):
        index.add("torch", version, sidecar=True)


def list_downloaded_wheels(index):
    return [path for path in index.paths if path.endswith(".whl") and "/lib-" not in path]


@pytest.mark.parametrize(
    ("build_requires", "files", "expected_torch"),
    [
        (["torch<2.12"], FAILING_BACKEND, "2.8.0"),
        ([], FAILING_BACKEND | {"setup.py": "from torch.utils import cpp_extension"}, "2.12.1"),
        ([], {"backend.py": "__import__('torch')"}, "2.12.1"),
        (["plugin"], FAILING_BACKEND, "2.12.1"),
        (["wheel-stub"], FAILING_BACKEND, None),
        (["nvidia-cublas-cu12"], FAILING_BACKEND, None),
    ],
    ids=["declared", "setup-script", "computed-import", "transitive", "downloader", "runtime"],
)
def test_dry_run_uses_declared_metadata_if_the_backend_needs_a_gpu_package(
    index, pins, build_requires, files, expected_torch
):
    index.add("plugin", "1", ["torch"], sidecar=True)
    index.add_sdist("ext", "1", build_requires=build_requires, extra_files=PKG_INFO | files)
    versions = pins("ext", "--pypi-only")
    assert (versions.pop("torch", None), versions) == (expected_torch, {"ext": "1", "lib": "1"})
    assert list_downloaded_wheels(index) == []


def test_pick_and_lock_do_not_download_a_build_framework(index, ok):
    index.add_sdist("ext", "1", build_requires=["torch"], extra_files=PKG_INFO | FAILING_BACKEND)
    assert [pick["name"] for pick in ok("pick", "ext", *FLAGS)["picks"]] == ["ext", "torch"]
    ok("lock", "ext", *FLAGS, "-o", "requirements.txt", "--cache-dir", "other-cache")
    assert "lib==1" in Path("requirements.txt").read_text()
    assert list_downloaded_wheels(index) == []


def test_declared_requirement_for_another_cuda_major_is_dropped(index, ok):
    pkg_info = packages.format_metadata("natten", "0.21.6", ["lib", "kernels-cu13"])
    index.add_sdist("natten", "0.21.6", extra_files=FAILING_BACKEND | {"PKG-INFO": pkg_info})
    machine = create_nvidia_machine("sm_90") | {"cuda_toolkit": "12.8"}
    Path("m.json").write_text(json.dumps(machine))
    plan = ok("install", "natten", "--dry-run", "--pypi-only", "--machine", "m.json")
    assert [package["name"] for package in plan["packages"]] == ["lib", "natten", "torch"]


def test_dry_run_of_a_directory_needs_literal_metadata(index, pins, cli, tmp_path):
    directory = packages.write_project(tmp_path / "ext", "ext", "1", build_requires=["torch"])
    result = cli("install", "./ext", "--dry-run", "--venv", "env", *FLAGS)
    assert (result.status, "metadata of ext requires torch" in result.err) == (3, True)
    (directory / "setup.py").write_text("setup(name='ext', version='3')")
    assert pins("./ext", "--pypi-only") == {"ext": "3", "torch": "2.12.1"}
    assert list_downloaded_wheels(index) == []


def test_unknown_extensions_are_built_against_the_planned_torch(index, ok):
    for name, build_requires, import_statement in [
        ("declared", ["torch"], "import torch"),
        ("optional", [], "try: import torch\nexcept ImportError: torch = None"),
    ]:
        # The built wheel requires lib, which the declared metadata omits.
        backend = packages.create_project_files(name, "1", ["lib"])["backend.py"]
        backend += f"{import_statement}\n"
        backend += "open('module.py', 'w').write(f'AGAINST = {torch and torch.VERSION!r}\\n')"
        pkg_info = packages.format_metadata(name, "1").replace("2.1", "2.2")
        files = {"PKG-INFO": pkg_info, "backend.py": backend}
        index.add_sdist(name, "1", build_requires=build_requires, extra_files=files)
    target_flags = ("--venv", "env", "--no-verify", "--installer", "uv")
    ok("install", "declared", "optional", "torch<2.12", *FLAGS, *target_flags)
    code = "import declared, optional, lib; print(declared.AGAINST, optional.AGAINST)"
    assert run_python_code(code) == "2.8.0 2.8.0"
    assert not any("torch-2.12" in path for path in list_downloaded_wheels(index))
    for torch_pin, is_kept in [("torch==2.8.0", True), ("torch==2.12.1", False)]:
        ok("lock", "declared", torch_pin, *FLAGS, "-o", "out.txt")
        plan = ok("sync", "out.txt", *NO_GPU, "--venv", "env", "--dry-run")
        actions = {package["name"]: package["action"] for package in plan["packages"]}
        assert (actions["declared"] == "keep") == is_kept


@pytest.fixture(scope="module")
def old_interpreter():
    """Return a real interpreter, before `isolated` hides the interpreters."""
    return require_interpreter("3.12", "3.11", "3.13")


def test_backend_runs_under_the_planned_python_once_it_is_installed(index, cli, old_interpreter):
    version = old_interpreter.machine.python
    backend = BACKEND.replace("['lib']", "['lib==%d.%d' % __import__('sys').version_info[:2]]")
    index.add("lib", version)
    index.add("lib", "4")
    index.add_sdist("ext", "1", extra_files=PKG_INFO | {"backend.py": backend})
    arguments = ("install", "ext", "--dry-run", "--json", *NO_GPU, "--python-version", version)
    result = cli(*arguments)
    assert f"Python {version} is not installed, so the requirements of ext-1" in result.err
    assert result.json["packages"][1]["version"] == "4"
    Path("pythons").mkdir()
    Path(f"pythons/python{version}").symlink_to(old_interpreter.executable)
    assert cli(*arguments).json["packages"][1]["version"] == version


def test_backend_failure_under_another_python_names_the_missing_one(index, cli):
    index.add_sdist("ext", "1", extra_files=FAILING_BACKEND)
    result = cli("pick", "ext", *NO_GPU, "--python-version", "3.9")
    assert (result.status, "`uv python install 3.9` installs it" in result.err) == (3, True)


@pytest.mark.parametrize("requirement", ["app", "./ext"])
def test_printed_commands_build_an_unknown_extension_against_the_planned_torch(
    index, ok, requirement
):
    for name in ("setuptools", "wheel", "tool"):
        index.add(name, "1")
    index.add("app", "1", ["ext"])
    backend = packages.create_project_files("ext", "1")["backend.py"] + "import tool, torch\n"
    backend += "open('module.py', 'w').write(f'AGAINST = {torch.VERSION!r}\\n')"
    files = {"backend.py": backend, "setup.py": "setup(name='ext', version='1')"}
    options = {"build_requires": ["torch", "tool"]}
    index.add_sdist("ext", "1", extra_files=PKG_INFO | files, **options)
    directory = packages.write_project(Path("ext"), "ext", "1", **options)
    for name, text in files.items():
        (directory / name).write_text(text)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    target_flags = ("--venv", "env", "--installer", "uv", "--dry-run")
    commands = ok("install", requirement, "torch<2.12", *FLAGS, *target_flags)["commands"]
    for command in commands:
        subprocess.run(command, shell=True, check=True)
    assert run_python_code("import ext; print(ext.AGAINST)") == "2.8.0"


@pytest.mark.parametrize(("build_requires", "expected_status"), [([], 1), (["torch"], 0)])
def test_script_builds_an_extension_only_if_the_build_pins_have_its_torch(
    index, ok, cli, build_requires, expected_status
):
    files = PKG_INFO | FAILING_BACKEND | {"setup.py": "import torch"}
    index.add_sdist("ext", "1", build_requires=build_requires, extra_files=files)
    ok("lock", "ext", *FLAGS, "-o", "out.txt")
    result = cli("bootstrap", "--lock", "out.txt", "-o", "Dockerfile")
    assert result.status == expected_status
    assert ("cannot compile ext against torch" in result.err) == bool(expected_status)


@pytest.mark.parametrize("tag", ["py3-none-manylinux_2_17_aarch64", "cp39-cp39-linux_x86_64"])
def test_sdist_does_not_take_dependencies_from_a_wheel_of_its_release(index, pins, tag):
    index.add("ext", "1", ["other"], tag=tag)
    index.add("other", "1")
    index.add_sdist("ext", "1", ["lib"], extra_files={"PKG-INFO": PKG_INFO["PKG-INFO"]})
    assert pins("ext") == {"ext": "1", "lib": "1"}
