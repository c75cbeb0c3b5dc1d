"""`pick --format uv --write` edits a project, and uv then keeps the builds."""

import os
import subprocess
import sys
from pathlib import Path

import compiled
import pytest
from compiled import create_fatbin, create_linked_library
from fleets import MACHINES, publish_jax, publish_stack, write_machine_files
from helpers import H100, HOST_TAG, PYTHON, V100, get_installed_versions, on_linux_x86

from accelpick.input_files import read_toml

HOST_PYTHON = "{}.{}".format(*sys.version_info)
LINUX = "sys_platform == 'linux' and platform_machine == 'x86_64'"
NOT_LINUX = "sys_platform != 'linux' or platform_machine != 'x86_64'"
MAC_TAG = f"{PYTHON}-macosx_14_0_arm64"
PYPROJECT = Path("pyproject.toml")
HEADER = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={HOST_PYTHON}.*"\n'
COMMENTED_PROJECT = f"""\
# The first comment: café.
{HEADER}dependencies = [
  "torch>=2",  # The framework.
]

[tool.uv]
constraint-dependencies = ["idna<4"]  # The user's constraint.

[tool.ruff]
line-length = 100

[tool.uv.sources]
corp = {{ index = "corp" }}  # The user's source.

[[tool.uv.index]]
name = "corp"
url = "https://example.org/simple"
explicit = true
"""

pytestmark = on_linux_x86


@pytest.fixture
def write(ok):
    return lambda *arguments: ok("pick", "--format", "uv", "--write", *arguments)


@pytest.fixture
def torch_indexes(index, vendor):
    for version in ("2.14.1", "2.16.0"):
        for tag in (HOST_TAG, MAC_TAG):
            index.add("torch", version, ["idna"], tag)
    index.add("idna", "3.10")
    for variant in ("cu126", "cpu"):
        entry = vendor.add(variant, "torch", f"2.14.1+{variant}", ["idna"], HOST_TAG)
        entry["url"] = f"/whl/{variant}/torch-2.14.1%2B{variant}-{HOST_TAG}.whl"


@pytest.fixture
def uv(index):
    def run_uv(*arguments):
        env = os.environ | {"UV_DEFAULT_INDEX": index.url, "UV_PYTHON": sys.executable}
        process = subprocess.run(["uv", *arguments], env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_uv


def get_uv_table(path=PYPROJECT):
    return read_toml(path)["tool"]["uv"]


def get_mac_versions(uv, *arguments):
    """Install the lock's packages for a Mac into another venv, and return their versions."""
    uv("venv", "mac", "--clear")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_PROJECT_ENVIRONMENT", "mac")
        patch.setenv("MACOSX_DEPLOYMENT_TARGET", "15.0")
        uv("sync", "--locked", "--python-platform", "aarch64-apple-darwin", *arguments)
    return get_installed_versions("mac")


def test_uv_keeps_the_builds_of_two_platforms(torch_indexes, index, write, uv):
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n')
    write(*write_machine_files("v100", "mac"))
    for tag in (HOST_TAG, MAC_TAG):
        index.add("torch", "2.99.0", tag=tag)
    uv("lock")
    assert uv("run", "python", "-c", "import torch; print(torch.VERSION)") == "2.14.1+cu126\n"
    assert get_mac_versions(uv)["torch"] == "2.16.0"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_user_lines_and_line_endings_are_kept(write, newline):
    PYPROJECT.write_text(COMMENTED_PROJECT, newline=newline)
    write(*V100)
    text = PYPROJECT.read_bytes().decode()
    assert text.count("\n") == text.count(newline)
    lines = iter(text.splitlines())
    expected_lines = [line for line in COMMENTED_PROJECT.splitlines() if "idna" not in line]
    assert all(line in lines for line in expected_lines), text
    assert "# The user's constraint." in text
    assert get_uv_table()["constraint-dependencies"] == ["idna<4", f"torch==2.14.1+cu126 ; {LINUX}"]


def test_second_run_writes_nothing(write):
    PYPROJECT.write_text(COMMENTED_PROJECT)
    assert write(*V100)["written"] == [str(PYPROJECT.absolute())]
    content = PYPROJECT.read_bytes()
    assert (write(*V100)["written"], PYPROJECT.read_bytes()) == ([], content)


def test_another_machine_replaces_the_earlier_entries(write):
    PYPROJECT.write_text(COMMENTED_PROJECT)
    write(*write_machine_files("mac"))
    expected = read_toml(PYPROJECT)
    write(*V100)
    notes = write(*write_machine_files("mac"))["notes"]
    assert read_toml(PYPROJECT) == expected
    assert any(f"pins for {LINUX} were removed" in note for note in notes)


def test_edited_entry_becomes_the_users(write):
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n')
    write(*V100)
    PYPROJECT.write_text(PYPROJECT.read_text().replace("==2.14.1+cu126", "<2.15"))
    write(*H100)
    assert get_uv_table()["constraint-dependencies"][0] == f"torch<2.15 ; {LINUX}"


VENDOR_SOURCE = """dependencies = ["torch"]
[tool.uv.sources]
torch = {{ index = "mine" }}
[[tool.uv.index]]
name = "mine"
url = "https://download.pytorch.org/whl/{}"
explicit = true
"""


def test_users_vendor_source_is_narrowed_and_later_restored(write):
    PYPROJECT.write_text(HEADER + VENDOR_SOURCE.format("cpu"))
    write(*V100)
    assert get_uv_table()["sources"]["torch"] == [
        {"index": "mine", "marker": NOT_LINUX},
        {"index": "torch-cu126", "marker": LINUX},
    ]
    write("--gpu", "none")
    assert get_uv_table()["sources"]["torch"] == [{"index": "mine"}]
    assert [index["name"] for index in get_uv_table()["index"]] == ["mine"]


def test_each_allowed_python_gets_its_own_pin(write):
    project = HEADER.replace(f"=={HOST_PYTHON}.*", ">=3.9,<3.13")
    PYPROJECT.write_text(project + 'dependencies = ["torch"]\n')
    assert write(*V100)["pins"] == [
        f"torch==2.8.0 ; {LINUX} and python_version < '3.10'",
        f"torch==2.14.1+cu126 ; {LINUX} and python_version >= '3.10'",
    ]
    assert read_toml(PYPROJECT)["project"]["requires-python"] == ">=3.9,<3.13"


def test_machines_of_one_platform_share_a_build(write):
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n')
    assert write(*write_machine_files("v100", "h100"))["pins"] == [f"torch==2.14.1+cu126 ; {LINUX}"]


@pytest.mark.slow
def test_machines_that_no_marker_separates_are_refused(cli):
    content = HEADER + 'dependencies = ["torch"]\n'
    PYPROJECT.write_text(content)
    result = cli("pick", "--write", *write_machine_files("h100", "mi300"))
    assert (result.status, PYPROJECT.read_text()) == (1, content)
    assert "no marker tells h100 and mi300 apart" in result.err


@pytest.mark.slow
def test_retarget_is_not_suggested(cli):
    PYPROJECT.write_text(HEADER + 'dependencies = ["jax[cuda12]"]\n')
    result = cli("pick", "--write", *write_machine_files("mac"))
    assert (result.status, "--retarget" in result.err) == (1, False)


def write_for_two_pythons(write, old_name, new_name):
    PYPROJECT.write_text(
        HEADER.replace(f"=={HOST_PYTHON}.*", ">=3.12,<3.14") + 'dependencies = ["torch"]\n'
    )
    old, new = MACHINES[old_name] | {"python": "3.12"}, MACHINES[new_name] | {"python": "3.13"}
    return write(*write_machine_files(old=old, new=new))


def test_machines_with_different_pythons_share_a_build(write):
    """uv selects the Python, so the V100 can run the project with that of the H100."""
    pins = write_for_two_pythons(write, "v100", "h100")["pins"]
    assert pins == [f"torch==2.14.1+cu126 ; {LINUX}"]


def test_python_version_separates_machines_that_cannot_share_a_build(write):
    result = write_for_two_pythons(write, "v100", "mi300")
    assert result["pins"][0] == f"torch==2.14.1+cu126 ; {LINUX} and python_version < '3.13'"
    assert "rocm" in result["pins"][1]
    assert "the pins for Python 3.13 are not for old" in result["notes"]


def test_pin_that_contradicts_an_extra_is_refused(cli):
    extras = '[project.optional-dependencies]\nnew = ["torch>=2.16"]\n'
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n' + extras)
    result = cli("pick", "--write", *V100)
    assert (result.status, "extra new" in result.err) == (1, True)


def test_credentials_are_not_written(write):
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n')
    mirror = "download.pytorch.org=https://user:secret@example.org/torch"
    write(*V100, "--mirror", mirror, "--extra-index-url", "https://user:secret@example.org/simple")
    assert [index["url"] for index in get_uv_table()["index"]] == [
        "https://example.org/torch/whl/cu126/",
        "https://example.org/simple",
    ]
    assert "secret" not in PYPROJECT.read_text()


def test_argument_stays_when_the_pins_are_replaced(write):
    PYPROJECT.write_text(HEADER + "dependencies = []\n")
    write("torch>=2.6", *V100)
    write(*H100)
    assert read_toml(PYPROJECT)["project"]["dependencies"] == ["torch>=2.6"]


@pytest.mark.parametrize(
    "tables",
    [
        'tool = { uv = { sources = { torch = { index = "mine" } }, index = [{ INDEX }] } }',
        '[tool.uv]\nsources.torch.index = "mine"\nindex = [{ INDEX }]',
        '[tool.uv.sources.torch]\nindex = "mine"\n[tool.uv]\nindex = [{ INDEX }]',
        '[tool.uv]\nindex = [{ INDEX }]\n[[tool.uv.sources.torch]]\nindex = "mine"',
        'tool.uv.sources.torch.index = "mine"\ntool.uv.index = [{ INDEX }]',
        '[tool]\nuv.index = [{ INDEX }]\nuv.sources.Torch = [{ index = "mine" }]',
    ],
)
def test_other_toml_layouts_give_the_same_sources(write, tables):
    index = 'name = "mine", url = "https://download.pytorch.org/whl/cpu", explicit = true'
    PYPROJECT.write_text(f'{tables.replace("INDEX", index)}\n{HEADER}dependencies = ["torch"]')
    write(*V100)
    (sources,) = get_uv_table()["sources"].values()
    assert [source["marker"] for source in sources] == [NOT_LINUX, LINUX]
    assert write(*V100)["written"] == []


SCRIPT = f"""\
#!/usr/bin/env python
# /// script
# requires-python = "=={HOST_PYTHON}.*"
# dependencies = ["torch"]  # The framework.
# ///
import torch
print(torch.VERSION)
"""


def test_only_the_block_of_a_script_changes(write):
    script = Path("train.py")
    script.write_text(SCRIPT)
    script.chmod(0o755)
    write("--script", script, *V100)
    head, _, tail = SCRIPT.partition("# ///\n")
    text = script.read_text()
    assert (text.startswith(head), text.endswith(tail)) == (True, True)
    assert (f'"torch==2.14.1+cu126 ; {LINUX}"' in text, os.access(script, os.X_OK)) == (True, True)
    assert write("--script", script, *V100)["written"] == []


@pytest.mark.slow
def test_uv_runs_a_script_with_the_written_build(torch_indexes, write, uv):
    Path("train.py").write_text(SCRIPT)
    write("-r", "train.py", *write_machine_files("v100", "mac"))
    uv("lock", "--script", "train.py")
    assert uv("run", "train.py") == "2.14.1+cu126\n"


@pytest.mark.slow
@pytest.mark.parametrize("machines", [("v100",), ("v100", "mac")])
def test_indirect_dependency_of_an_extra_stays_optional(torch_indexes, index, write, uv, machines):
    index.add("trainer", "1", ["torch"])
    PYPROJECT.write_text(HEADER + '[project.optional-dependencies]\ntrain = ["trainer"]\n')
    write(*write_machine_files(*machines))
    uv("run", "python", "-V")
    assert get_installed_versions(".venv") == {}
    uv("run", "--extra", "train", "python", "-V")
    assert get_installed_versions(".venv")["torch"] == "2.14.1+cu126"
    assert get_mac_versions(uv, "--extra", "train")["torch"] == "2.16.0"


@pytest.mark.slow
def test_workspace_root_gets_the_pins_of_a_member(torch_indexes, vendor, write, uv, monkeypatch):
    PYPROJECT.write_text('[tool.uv.workspace]\nmembers = ["member"]\n')
    Path("member").mkdir()
    own_source = VENDOR_SOURCE.format("cpu").replace("https://download.pytorch.org", vendor.root)
    own_source = own_source.replace('"mine" }', """"mine", marker = "sys_platform == 'linux'" }""")
    Path("member", PYPROJECT).write_text(HEADER + own_source)
    with monkeypatch.context() as patch:
        patch.chdir("member")
        write(*write_machine_files("v100", "mac"))
    uv("run", "--package", "app", "python", "-V")
    assert get_installed_versions(".venv")["torch"] == "2.14.1+cu126"
    assert get_mac_versions(uv, "--package", "app")["torch"] == "2.16.0"


@pytest.mark.slow
def test_conflicting_extra_alone_gets_the_build(torch_indexes, vendor, cli, write, uv):
    PYPROJECT.write_text(f"""{HEADER}dependencies = ["torch"]
[project.optional-dependencies]
cpu = ["torch"]
gpu = ["torch"]
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
sources.torch = [{{ index = "cpu", extra = "cpu" }}]
index = [{{ name = "cpu", url = "{vendor.root}/whl/cpu", explicit = true }}]
""")
    assert "such as --extra" in cli("pick", "--write", *V100).err
    write("--extra", "gpu", *V100)
    for extra, version in (("gpu", "2.14.1+cu126"), ("cpu", "2.14.1+cpu")):
        uv("run", "--extra", extra, "python", "-V")
        assert get_installed_versions(".venv")["torch"] == version


@pytest.mark.slow
@pytest.mark.parametrize("dependency", ["jax", "flax"])
def test_extra_and_upper_bound_apply_only_to_their_platform(index, write, uv, dependency):
    index.add("flax", "1", ["jax"])
    publish_stack(index)
    publish_jax(index, "0.6.2")
    constraint = f'[tool.uv]\nconstraint-dependencies = ["jax<=0.7.2", "jax<0.7 ; {LINUX}"]'
    PYPROJECT.write_text(f'{HEADER}dependencies = ["{dependency}"]\n{constraint}')
    write(*write_machine_files("v100", "mac"))
    uv("run", "python", "-V")
    versions = get_installed_versions(".venv")
    assert (versions["jax-cuda12-plugin"], versions["nvidia-cudnn-cu12"]) == ("0.6.2", "9.10.2.21")
    assert get_mac_versions(uv).keys() == {dependency, "jax", "jaxlib", "numpy"}


@pytest.mark.slow
def test_substitute_replaces_the_generic_package_only_on_its_platform(index, write, uv):
    index.add("model", "1", ["onnxruntime"])
    for name in ("onnxruntime", "onnxruntime-gpu"):
        index.add(name, "1")
    dependencies = """dependencies = ["model", "onnxruntime-gpu ; sys_platform == 'linux'"]\n"""
    PYPROJECT.write_text(HEADER + dependencies)
    write(*write_machine_files("h100", "mac"))
    uv("run", "python", "-V")
    assert get_installed_versions(".venv").keys() == {"model", "onnxruntime-gpu"}
    assert get_mac_versions(uv).keys() == {"model", "onnxruntime"}
    assert write(*write_machine_files("h100", "mac"))["written"] == []


def test_tables_in_several_parts_get_every_entry(write):
    PYPROJECT.write_text(
        f'{HEADER}dependencies = ["torch"]\n\n[tool.ruff]\n\n[tool.uv.sources]\n'
        'torch = { index = "mine" }\n\n[project.urls]\n\n[tool.uv]\npackage = false\n\n'
        '[tool.mypy]\n\n[[tool.uv.index]]\nname = "mine"\n'
        'url = "https://download.pytorch.org/whl/cpu"\nexplicit = true'
    )
    write(*V100)
    assert read_toml(PYPROJECT)["tool"]["accelpick"].keys() == {"written", "original-markers"}
    assert "cu126" not in str(write(*H100)["pins"]) + PYPROJECT.read_text()


@pytest.mark.slow
def test_users_vendor_index_does_not_shadow_the_default_build(torch_indexes, vendor, write, uv):
    entry = vendor.add("cpu", "torch", "2.16.0+cpu", tag=HOST_TAG)
    entry["url"] = f"/whl/cpu/torch-2.16.0%2Bcpu-{HOST_TAG}.whl"
    index = f'[[tool.uv.index]]\nurl = "{vendor.root}/whl/cpu"\n'
    PYPROJECT.write_text(f'{HEADER}dependencies = ["torch"]\n{index}ignore-error-codes = [403]\n')
    write(*H100)
    uv("run", "python", "-V")
    assert get_installed_versions(".venv")["torch"] == "2.16.0"


@pytest.mark.slow
def test_install_takes_the_written_build(torch_indexes, write, pins):
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n')
    write(*V100)
    assert pins(*H100)["torch"] == "2.14.1+cu126"


@pytest.fixture
def _onnxruntime(index):
    index.add("model", "1", ["onnxruntime"])
    for name in ("onnxruntime", "onnxruntime-gpu"):
        index.add(name, "1")


GPU_EXTRA = '[project.optional-dependencies]\ngpu = ["onnxruntime-gpu"]\n'


@pytest.mark.usefixtures("_onnxruntime")
def test_substitute_in_an_extra_is_added_where_the_generic_package_is_removed(write):
    PYPROJECT.write_text(f'{HEADER}dependencies = ["model"]\n{GPU_EXTRA}')
    write(*H100)
    project = read_toml(PYPROJECT)["project"]
    assert project["dependencies"] == ["model", f"onnxruntime-gpu ; {LINUX}"]
    assert project["optional-dependencies"] == {"gpu": ["onnxruntime-gpu"]}


@pytest.mark.parametrize(
    ("cpu_name", "gpu_name"), [("onnxruntime", "onnxruntime-gpu"), ("tensorflow-cpu", "tensorflow")]
)
def test_cpu_extra_keeps_its_flavour(write, cpu_name, gpu_name):
    extras = f'optional-dependencies = {{ cpu = ["{cpu_name}"], gpu = ["{gpu_name}"] }}\n'
    PYPROJECT.write_text(HEADER.replace(HOST_PYTHON, "3.12") + extras)
    assert write(*H100)["pins"][0].startswith(f"{gpu_name}==")
    assert read_toml(PYPROJECT)["project"]["optional-dependencies"]["cpu"] == [cpu_name]
    assert "override-dependencies" not in get_uv_table()


@pytest.mark.usefixtures("_onnxruntime")
def test_substitute_is_refused_if_a_conflicting_extra_needs_the_generic_package(cli):
    conflicts = '[tool.uv]\nconflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]\n'
    PYPROJECT.write_text(f'{HEADER}dependencies = ["model"]\n{GPU_EXTRA}cpu = []\n{conflicts}')
    assert "only in the whole project" in cli("pick", "--write", "--extra", "gpu", *H100).err


def test_undeclared_library_is_added_although_an_extra_declares_it(index, write):
    library = create_linked_library(create_fatbin("80 90", "90"), needs=["libcublas.so.12"])
    index.add("kernels", "1", tag=compiled.LINUX, files={"kernels/_C.so": library})
    index.add("trainer", "1", ["nvidia-cublas-cu12"])
    index.add("nvidia-cublas-cu12", "12.9.1.4")
    extras = {"train": ["trainer"]}
    PYPROJECT.write_text(
        f'{HEADER}dependencies = ["kernels"]\noptional-dependencies.train = ["trainer"]'
    )
    write(*H100)
    project = read_toml(PYPROJECT)["project"]
    assert project["dependencies"] == ["kernels", f"nvidia-cublas-cu12 ; {LINUX}"]
    assert project["optional-dependencies"] == extras


def test_older_python_without_a_build_is_refused_unless_uv_excludes_it(cli, write):
    rtx_5090 = ("--gpu", "rtx5090", "--driver", "580.95.05")
    content = HEADER.replace(f"=={HOST_PYTHON}.*", ">=3.8,<3.10") + 'dependencies = ["torch"]\n'
    PYPROJECT.write_text(content)
    assert "requires-python to 3.9" in cli("pick", "--write", *rtx_5090).err
    PYPROJECT.write_text(f"""{content}[tool.uv]\nenvironments = ["python_version >= '3.9'"]\n""")
    assert write(*rtx_5090)["pins"] == [f"torch==2.8.0 ; {LINUX} and python_version >= '3.9'"]


def test_vendor_build_is_refused_if_uv_ignores_sources(cli):
    PYPROJECT.write_text(HEADER + 'dependencies = ["torch"]\n[tool.uv]\nno-sources = true\n')
    assert "no-sources disables" in cli("pick", "--write", *V100).err
