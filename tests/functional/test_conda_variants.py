"""The CPU builds of conda packages without rules, such as xgboost, on a machine with a GPU."""

import shlex
from pathlib import Path

import pytest
from channels import get_cuda_dependencies
from foreign_locks import list_findings, write_pixi_lock
from helpers import H100, NO_GPU, on_linux_x86

pytestmark = [on_linux_x86, pytest.mark.wheel_index("bundled")]

XGBOOST = {
    "xgboost-3.2.0-cpu_py_0": ["python", "py-xgboost"],
    "py-xgboost-3.2.0-cpu_py_0": ["python", "libxgboost"],
    "libxgboost-3.2.0-cpu_h_0": [],
}


@pytest.fixture
def check(cli, monkeypatch):
    monkeypatch.setattr("accelpick.checking.supports.list_known_gpus", lambda **_: [])
    return lambda *arguments: cli("check", *arguments, "--json")


@pytest.fixture
def _publish_xgboost(channel):
    """Publish a CUDA build of xgboost that allows the CPU build of its library, which is newer."""
    channel.add_python()
    channel.add("cuda-version", "12.9")
    channel.add("libxgboost", "3.2.0", "cpu_h_1", build_number=1)
    channel.add("libxgboost", "3.2.0", "cuda129_h_0", get_cuda_dependencies("12.9"))
    channel.add("xgboost", "3.2.0", "cpu_py_1", ["libxgboost"], build_number=1)
    channel.add("xgboost", "3.2.0", "cuda129_py_0", ["libxgboost", "__cuda"])


@pytest.mark.parametrize(
    ("stems", "flags", "expected_names", "expected_note_names"),
    [
        (XGBOOST, (), ["xgboost"], []),
        (XGBOOST, ("--backend", "xgboost=cpu"), [], []),
        (
            {"lightgbm-4.6.0-cuda_0": ["liblightgbm"], "liblightgbm-4.6.0-cpu_0": []},
            (),
            ["liblightgbm"],
            [],
        ),
        ({"app-1-0": ["xgboost"], **XGBOOST}, (), [], ["xgboost"]),
        ({"ollama-1-cpu_0": ["libarrow"], "libarrow-1-h_cpu": []}, (), [], ["ollama"]),
        ({"pyg-lib-0.4.0-cpu_0": ["pytorch"]}, ("--backend", "torch=cpu"), [], []),
    ],
)
def test_cpu_build_of_a_requested_and_supported_project_is_a_finding(
    check, stems, flags, expected_names, expected_note_names
):
    write_pixi_lock({"default": stems})
    result = check(*H100, *flags, "--no-fixes")
    assert list_findings(result) == [(name, "cpu-build-on-gpu") for name in expected_names]
    assert [note.split()[0] for note in result.json["notes"]] == expected_note_names


def test_cpu_environment_is_accepted_if_a_cuda_environment_exists(check):
    cuda = {stem.replace("cpu", "cuda129"): depends for stem, depends in XGBOOST.items()}
    write_pixi_lock({"cpu": XGBOOST, "gpu": cuda})
    assert list_findings(check(*H100)) == []


@pytest.mark.usefixtures("_publish_xgboost")
def test_fix_pins_the_library_and_requires_the_driver(check, channel):
    stems = {"xgboost-3.2.0-cpu_py_1": ["libxgboost"], "libxgboost-3.2.0-cpu_h_1": []}
    write_pixi_lock({"default": stems | {"cuda-version-12.9-0": []}})
    channel.add("python", "3.12.4", "h0_cpython")
    lock = Path("pixi.lock")
    lock.write_text(lock.read_text().replace("channels: []", "channels: [{url: conda-forge}]"))
    (fix,) = check(*H100).json["fixes"]
    assert fix["commands"] == [
        "pixi workspace system-requirements add cuda 12.9",
        'pixi add --no-install "libxgboost==3.2.0 cuda129_h_0" "xgboost==3.2.0 cuda129_py_0"',
    ]


@pytest.mark.usefixtures("_publish_xgboost")
def test_own_lock_for_the_cpu_gets_cuda_builds_from_its_fix(check, ok):
    ok("lock", "xgboost", "--installer", "conda", *NO_GPU, "-o", "conda.txt")
    assert list_findings(check("conda.txt", *H100, "--backend", "xgboost=cpu")) == []
    result = check("conda.txt", *H100)
    assert list_findings(result) == [("xgboost", "cpu-build-on-gpu")]
    ok(*shlex.split(result.json["fixes"][0]["commands"][0])[1:])
    assert "-cpu_" not in Path("conda.txt").read_text()


@pytest.mark.usefixtures("_publish_xgboost")
@pytest.mark.parametrize("specs", [["xgboost=*=cpu*"], ["xgboost", "libxgboost=*=cpu*"]])
def test_own_lock_of_a_requested_cpu_build_suits_a_gpu_machine(check, ok, specs):
    ok("lock", *specs, "--installer", "conda", *NO_GPU, "-o", "conda.txt")
    assert list_findings(check("conda.txt", *H100)) == []


@pytest.mark.usefixtures("_publish_xgboost")
def test_command_pins_the_cuda_build_of_the_library(ok):
    plan = ok("pick", "xgboost", "--installer", "conda", *H100)
    assert "libxgboost=3.2.0=cuda129_h_0" in plan["requirements"]
