"""Requirements are read from projects, Windows-encoded files and freezes of other machines."""

import subprocess
from pathlib import Path

import packages
import pytest
from fleets import publish_stack, write_machine_files
from helpers import H100, HOST_TAG, PYTHON, V100, get_locked_versions, on_linux_x86

PROJECT = """
[project]
name = "My_App"
dynamic = ["version"]
requires-python = ">=3.9"
dependencies = ["a", "never; os_name == 'none'"]
[project.optional-dependencies]
Fast_Math = ["b"]
all = ["my-app[fast-math]", "my-app[all]", "my-app[plot]; os_name == 'none'"]
plot = ["c"]
[dependency-groups]
test = ["d"]
dev = [{ include-group = "test" }, "my-app[plot]"]
"""


@pytest.fixture(autouse=True)
def _publish_packages(index):
    for name in "abcd":
        index.add(name, "1")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-r pyproject.toml", "a"),
        ("-r pyproject.toml --extra fast.math", "ab"),
        ("-r pyproject.toml --extra all", "ab"),
        ("-r pyproject.toml --all-extras", "abc"),
        ("-r pyproject.toml --group test", "ad"),
        ("--group test", "d"),
        ("--group pyproject.toml:dev", "acd"),
        ("b --all-groups", "abcd"),
    ],
)
def test_pyproject_extras_and_groups_are_selected(ok, monkeypatch, line, expected):
    Path("pyproject.toml").write_text(PROJECT)
    ok("lock", *line.split(), "-o", "locks/out.txt")
    assert "".join(get_locked_versions("locks/out.txt")) == expected
    monkeypatch.chdir("locks")
    ok("lock", "-o", "out.txt", "--check")


@pytest.mark.parametrize(
    ("old", "new", "flags", "status", "message"),
    [
        ("", "", "--extra gpu", 2, "it has fast-math, all, plot"),
        ("", "", "--group docs", 2, "it has test, dev"),
        ("", "", "--python-version 3.8", 1, "needs Python >=3.9"),
        ('test = ["d"]', 'test = [{ include-group = "dev" }]', "--group dev", 2, "Cyclic"),
        ('test = ["d"]', 'test = ["d=1"]', "--group dev", 2, "dependency group is wrong"),
        ('["a",', '["a=1",', "", 2, "pinned with =="),
        ('["a",', "[1,", "", 2, "not a requirement"),
        ('plot = ["c"]', 'plot = "c"', "", 2, "plot must be a list"),
        (PROJECT, "[tool.black]", "", 2, "no [project] table"),
        ("[dep", "[tool.uv.sources]\na = { workspace = true }\n[dep", "", 2, "uv source of a"),
        ("[dep", '[tool.uv.sources]\na = { index = "own" }\n[dep', "", 2, "no index named own"),
    ],
)
def test_invalid_pyproject_is_rejected(cli, old, new, flags, status, message):
    Path("pyproject.toml").write_text(PROJECT.replace(old, new) if old else PROJECT)
    result = cli("lock", "-r", "pyproject.toml", *flags.split(), "-o", "out.txt")
    assert (result.status, message in result.err) == (status, True), result.err


def test_uv_source_is_not_taken_from_the_index(pins):
    packages.write_project(Path("project/libs/a"), "a", "7")
    Path("project/pyproject.toml").write_text(
        PROJECT + '[tool.uv.sources]\na = { path = "libs/a" }'
    )
    assert pins("-r", "project/pyproject.toml") == {"a": "7"}


def test_pylock_from_another_tool_is_accepted_as_input(index, pins):
    packages.write_project(Path("app"), "app", "1", ["a", "b; os_name == 'nt'"])
    command = ["uv", "pip", "compile", "-", "--universal", "-i", index.url, "-o", "pylock.toml"]
    subprocess.run(command, input="./app", text=True, check=True)
    index.add("a", "2")
    assert pins("-r", "pylock.toml") == {"a": "1", "app": "1"}


def test_dynamic_dependencies_are_read_from_the_build_backend(pins):
    requires = [
        "a",
        "b; extra == 'x' or extra == 'y'",
        "c; os_name == 'none' and extra == 'x'",
        "d; extra == 'z'",
    ]
    packages.write_project(Path("app"), "app", "1", requires)
    assert "".join(pins("-r", "app/pyproject.toml", "--extra", "x")) == "ab"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_newlines_give_the_same_lock(index, ok, encoding):
    digest = index.add("b", "0.5")["hashes"]["sha256"]
    files = {
        "in.txt": f"# caf\u00e9\n-r more/base.txt\nb \\\n  --hash=sha256:{digest}  # pinned\n",
        "more/base.txt": f"--index-url {index.url}\n-c limits.txt\n\na\n",
        "more/limits.txt": "a<2\n",
    }
    index.add("a", "2")
    Path("more").mkdir()
    for output, options in (
        ("clean.txt", {}),
        ("odd.txt", {"encoding": encoding, "newline": "\r\n"}),
    ):
        for name, text in files.items():
            Path(name).write_text(text, **{"encoding": "utf-8"} | options)
        ok("lock", "-r", "in.txt", "-o", output)
    assert Path("clean.txt").read_bytes() == Path("odd.txt").read_bytes()
    assert get_locked_versions("odd.txt") == {"a": "1", "b": "0.5"}


FREEZE = """--extra-index-url https://download.pytorch.org/whl/cu118
a==1
nvidia-cublas-cu11==11.11.3.6
nvidia-nccl-cu11==2.21.5
torch==2.5.1+cu118
triton==3.1.0
"""


@pytest.fixture
def freeze_file(index):
    index.add("a", "2")
    for name, version in (
        ("nvidia-cublas-cu11", "11.11.3.6"),
        ("nvidia-nccl-cu11", "2.21.5"),
        ("triton", "3.1.0"),
    ):
        index.add(name, version, tag=HOST_TAG)
    for version in ("2.5.1", "2.6.0"):
        index.add("torch", version, ["a"], f"{PYTHON}-macosx_11_0_arm64")
    Path("freeze.txt").write_text(FREEZE)


@pytest.mark.usefixtures("freeze_file")
@pytest.mark.parametrize("label", ["+cu118", ""])
def test_freeze_from_other_hardware_is_refused_with_the_cause(cli, label):
    Path("freeze.txt").write_text(FREEZE.partition("\n")[2].replace("+cu118", label))
    result = cli("lock", "-r", "freeze.txt", *write_machine_files("mac"), "-o", "out.txt", "--json")
    error = result.json["error"]
    assert (result.status, error["cause"], "--retarget" in error["hint"]) == (
        1,
        "wrong-vendor-build",
        True,
    )


@pytest.mark.usefixtures("freeze_file")
@pytest.mark.parametrize(
    "torch",
    [
        "torch==2.5.1+cu118",
        "torch @ https://download.pytorch.org/whl/cu118/torch-2.5.1%2Bcu118-cp311-cp311-linux_x86_64.whl",
    ],
)
def test_retarget_keeps_the_pinned_releases(ok, torch):
    Path("freeze.txt").write_text(FREEZE.replace("torch==2.5.1+cu118", torch))
    (lock,) = ok(
        "lock", "-r", "freeze.txt", *write_machine_files("mac"), "-o", "out.txt", "--retarget"
    )["locks"]
    assert (get_locked_versions("out.txt"), lock["picks"][1]["backend"]) == (
        {"a": "1", "torch": "2.5.1"},
        "mps",
    )
    ok("lock", "-o", "out.txt", "--check")


@on_linux_x86
def test_lock_for_one_gpu_is_retargeted_to_another(index, ok, cli, pins):
    publish_stack(index)
    ok("lock", "jax", *H100, "-o", "h100.txt")
    result = cli("install", "-r", "h100.txt", *V100, "--dry-run")
    assert (result.status, "--retarget" in result.err) == (1, True)
    versions = pins("-r", "h100.txt", *V100, "--retarget")
    assert [name for name in versions if "cu" in name] == [
        "jax-cuda12-pjrt",
        "jax-cuda12-plugin",
        "nvidia-cuda-nvcc-cu12",
        "nvidia-cudnn-cu12",
    ]
