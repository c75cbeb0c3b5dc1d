"""On an old glibc, a file without CUDA code does not replace its release's wheel that has it."""

import json
from pathlib import Path

import pytest
from foreign_locks import create_uv_member, create_uv_package, list_findings, write_uv_lock
from helpers import H100

pytestmark = [pytest.mark.wheel_index("bundled"), pytest.mark.without_hints]

FLAGS = ("--machine", "old.json", "--python-version", "3.12", "--offline", *H100)


@pytest.fixture(autouse=True)
def _write_old_machine(isolated):
    Path("old.json").write_text(json.dumps({"os": "linux", "arch": "x86_64", "libc": "glibc 2.17"}))


@pytest.mark.parametrize(
    ("arguments", "expected_version"),
    [
        (["xgboost<3.2"], "2.0.3"),
        (["xgboost<3.1", "--backend", "xgboost=cpu"], "3.0.5"),
    ],
)
def test_pick_skips_the_sdists_and_the_cpu_wheels(ok, arguments, expected_version):
    assert ok("pick", *arguments, *FLAGS)["picks"][0]["version"] == expected_version


def test_dependency_without_a_cuda_wheel_stays_on_the_cpu_with_a_note(ok, index):
    index.add("app", "1", ["xgboost"], sidecar=True)
    for version in ("3.0.0rc1", "3.0.5"):
        wheel = index.add("xgboost", version, (), "py3-none-manylinux2014_x86_64", sidecar=True)
    del wheel["hashes"]["sha256"]  # With another hash, it would not have the recorded scan.
    plan = ok("pick", "app", *FLAGS, "--no-offline")
    assert any(note.startswith("xgboost 3.0.5 will run on the CPU only") for note in plan["notes"])


def test_check_reports_the_cpu_wheel(cli, monkeypatch):
    monkeypatch.setattr("accelpick.checking.supports.list_known_gpus", lambda **_: [])
    package = create_uv_package("xgboost", "3.0.5", tag="py3-none-manylinux2014_x86_64")
    write_uv_lock(create_uv_member(["xgboost"]), package)
    result = cli("check", *FLAGS, "--no-fixes", "--json")
    assert list_findings(result) == [("xgboost", "cpu-build-on-gpu")]
