import json
from pathlib import Path

import pytest

MACHINE = {"os": "linux", "arch": "x86_64", "python": "3.12", "gpus": [{"name": "Tesla V100"}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_machine_file_is_read_and_defaults_are_marked_as_assumed(ok, encoding):
    Path("m.json").write_text(json.dumps(MACHINE, indent=1), encoding=encoding, newline="\r\n")
    machine = ok("detect", "--machine", "m.json", "--cpu", "zen2")
    assert machine["gpus"] == [{"vendor": "nvidia", "name": "Tesla V100", "arch": "sm_70"}]
    assumed = {
        key: machine[key] for key, origin in machine["origins"].items() if origin == "assumed"
    }
    assert assumed == {"libc": "glibc 2.28", "nvidia_driver": "525.60.13"}


@pytest.mark.parametrize(
    ("gpu", "driver"), [("k80", "450.80.02"), ("h100", "525.60.13"), ("b200", "570.26")]
)
def test_assumed_driver_is_the_oldest_plausible_version(ok, gpu, driver):
    assert ok("detect", "--platform", "linux-s390x", "--gpu", gpu)["nvidia_driver"] == driver


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("{", "is not JSON"),
        ("[]", "must be an object"),
        ({"os": "linux"}, '"arch" is missing'),
        (MACHINE | {"gpu": []}, 'unknown key, "gpu"'),
        (MACHINE | {"python": 3.1}, "must be a string"),
        (MACHINE | {"schema": 2}, "schema"),
        (MACHINE | {"os": "plan9"}, "not an operating system"),
        (MACHINE | {"cpu": "power9"}, "is a ppc64le CPU"),
        (MACHINE | {"nvidia_driver": "12.4"}, "cannot be '12.4'"),
        (MACHINE | {"gpus": "v100"}, "must be a list"),
        (MACHINE | {"gpus": [{"vendor": "amd", "arch": "sm_70"}]}, "is of vendor amd"),
        (MACHINE | {"gpus": [{"vendor": "nvidia", "arch": 70}]}, "as a string"),
    ],
)
def test_malformed_machine_file_is_an_input_error(cli, content, expected_message):
    Path("m.json").write_text(content if isinstance(content, str) else json.dumps(content))
    result = cli("install", "jax", "--machine", "m.json", "--venv", "env")
    assert (result.status, result.out, Path("env").exists()) == (2, "", False)
    assert expected_message in result.err
    assert "m.json" in result.err


def test_driver_error_implies_a_gpu(cli):
    Path("m.json").write_text('{"os": "linux", "arch": "x86_64", "driver_error": "mismatch"}')
    assert (
        cli("pick", "torch", "--machine", "m.json", "--json").json["error"]["cause"]
        == "driver-broken"
    )
