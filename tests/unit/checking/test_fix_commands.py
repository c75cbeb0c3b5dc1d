"""The commands of `check` keep everything in a user's file that a change does not concern."""

import subprocess
import tomllib
from pathlib import Path

import pytest
from foreign_locks import create_uv_member, write_poetry_lock, write_uv_lock
from helpers import on_linux_x86, require_program

from accelpick.checking.formats.registry import parse_pinned_file
from accelpick.checking.selection import PinChange, SelectionRequest
from accelpick.config.options import Options
from accelpick.machine.model import Machine
from accelpick.wheel_index.default import get_default_wheel_index

pytestmark = [on_linux_x86, pytest.mark.usefixtures("isolated")]

LINUX = Machine("linux", "x86_64", "3.12", "glibc 2.28")
MAC = Machine("macos", "aarch64", "3.12", os_version="14")
ON_LINUX, ON_MAC = "sys_platform == 'linux'", "sys_platform == 'darwin'"


def list_commands(filename, *changes, machine=LINUX):
    path, request = Path(filename), SelectionRequest()
    file = parse_pinned_file(path, path.read_text(), request, Options(), get_default_wheel_index())
    return file.format_commands(file.list_selections(machine, request)[0], changes, machine)


def run_commands(commands):
    require_program("perl")
    subprocess.run(["bash", "-ec", "\n".join(commands)], check=True)


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        ("Torch >= 2.11, <3  # $HOME/@x\ntorchvision\n", PinChange("torch", "2.10"), "Torch==2.10  # $HOME/@x\ntorchvision\n"),
        ("torchvision\r\ntorch\r\n", PinChange("torch", "2.10"), "torchvision\r\ntorch==2.10\r\n"),
        (f"torch==2.11 ; {ON_MAC}\ntorch==2.11 ; {ON_LINUX}", PinChange("torch", "2.10"), f"torch==2.11 ; {ON_MAC}\ntorch==2.10 ; {ON_LINUX}"),
        ("torch[x] @ http://u:s3cret@127.0.0.1:9/t.whl # a\n", PinChange("torch", "2", extras=["x"]), "torch[x]==2 # a\n"),
        ("jax\n", PinChange("cudnn", "9", platform_marker=ON_LINUX), 'jax\n\ncudnn==9; sys_platform == "linux"\n'),
        ("jax[cuda13]\n", PinChange("jax", "1", extras=["cuda12"]), "jax==1\n\njax[cuda12]==1\n"),
        ("cupy==1\ncupy-x\n", PinChange("cupy", None), "cupy-x\n"),
        ("cupy==1\n", PinChange("cupy", None, remaining_marker=ON_LINUX), '\ncupy==1 ; sys_platform == "linux"\n'),
    ],
)  # fmt: skip
def test_requirements_keep_their_other_text(text, change, expected):
    Path("base.txt").write_text("six\n")
    Path("requirements.txt").write_text(f"-r base.txt\n{text}")
    commands = list_commands("requirements.txt", change)
    assert "s3cret" not in "".join(commands)
    run_commands(commands)
    assert Path("requirements.txt").read_bytes().decode() == f"-r base.txt\n{expected}"


def test_requirements_in_utf16_have_no_command():
    Path("base.txt").write_text("torch\n", encoding="utf-16")
    Path("requirements.txt").write_text("-r base.txt\n")
    assert list_commands("requirements.txt", PinChange("torch", "2")) == []


def write_uv_requirements(*tables):
    write_uv_lock(create_uv_member(metadata={"requires-dist": tables}))


def test_uv_removal_restores_the_entries_of_other_platforms():
    write_uv_requirements(
        {"name": "jax", "extras": ["cuda13"], "marker": ON_LINUX},
        {"name": "jax", "specifier": ">=0.5", "marker": ON_MAC},
    )
    assert list_commands("uv.lock", PinChange("jax", "1", extras=["cuda12"])) == [
        "uv remove --frozen jax",
        """uv add --frozen 'jax[cuda12]==1; sys_platform == "linux"' """
        """'jax>=0.5; sys_platform == "darwin"'""",
        "uv lock",
    ]


def test_uv_extra_that_a_mac_lacks_stays_on_linux():
    write_uv_requirements({"name": "jax", "extras": ["cuda12"]})
    change = PinChange("jax", "1", remaining_marker=ON_LINUX)
    commands = list_commands("uv.lock", change, machine=MAC)
    assert commands[1] == """uv add --frozen jax 'jax[cuda12]; sys_platform == "linux"'"""


def test_uv_script_is_edited_instead_of_the_project():
    write_uv_lock(manifest={"requirements": [{"name": "torch", "marker": ON_MAC}]})
    Path("uv.lock").rename("train.py.lock")
    commands = list_commands("train.py.lock", PinChange("six", "1"))
    assert commands == ['uv add --script train.py "six==1"']


@pytest.mark.parametrize(
    "table", ['[tool.uv]\nindex = [\n  {{ url = "{}" }},\n]', '[[tool.uv.index]]\nurl = "{}"']
)
def test_uv_index_is_added_as_valid_toml(table):
    old_url, new_url = "http://127.0.0.1:9/a", "http://127.0.0.1:9/$b/@cu126"
    write_uv_requirements({"name": "torch"})
    Path("pyproject.toml").write_text(table.format(old_url))
    run_commands(list_commands("uv.lock", PinChange("torch", "2", index_url=new_url))[:1])
    indexes = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["uv"]["index"]
    assert {item["url"]: item.get("explicit") for item in indexes} == {old_url: None, new_url: True}


def test_poetry_has_no_command_for_a_name_with_several_entries():
    write_poetry_lock()
    entries = f'"torch; {ON_MAC}", "torch; {ON_LINUX}", "six", "jax[cuda12]"'
    Path("pyproject.toml").write_text(f"[project]\ndependencies = [{entries}]\n")
    assert list_commands("poetry.lock", PinChange("torch", "2")) == []
    assert list_commands("poetry.lock", PinChange("jax", "1", remaining_marker=ON_LINUX)) == []
    assert list_commands("poetry.lock", PinChange("six", "1")) == ['poetry add --lock "six==1"']
