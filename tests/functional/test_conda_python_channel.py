"""A requirement of the form `CHANNEL::python` restricts Python to that channel."""

import pytest
from channels import PYTHON

CONDA = ("--installer", "conda", "--platform", "linux-x86_64", "--gpu", "none")


@pytest.fixture(autouse=True)
def _publish_pythons(channel):
    channel.add_python(patch=2)
    channel.add_python(patch=1, to="internal")


@pytest.mark.parametrize("priority", ["strict", "flexible", "disabled"])
@pytest.mark.parametrize("specifier", ["", f"={PYTHON}"])
def test_python_comes_from_the_requested_channel(channel, ok, monkeypatch, priority, specifier):
    monkeypatch.setenv("CONDA_CHANNEL_PRIORITY", priority)
    (pick,) = ok("pick", f"internal::python{specifier}", *CONDA)["picks"]
    assert (pick["index"], pick["version"]) == (f"{channel.root}/internal", f"{PYTHON}.1")


def test_free_threaded_python_in_the_requested_channel_is_excluded(channel, ok):
    channel.add("python", f"{PYTHON}.3", f"0_cp{PYTHON.replace('.', '')}t", to="internal")
    (pick,) = ok("pick", "internal::python", *CONDA)["picks"]
    assert pick["version"] == f"{PYTHON}.1"


def test_refusal_suggests_another_python_of_the_requested_channel(channel, cli):
    channel.add("python", "3.12.1", "0_cpython", to="internal")
    channel.add("python", "3.13.1", "0_cpython")
    channel.add_module("legacy", "1.0", depends=["python <3.14"])
    result = cli("pick", f"internal::python={PYTHON}", "legacy", *CONDA, "--json")
    assert result.json["error"]["message"].splitlines()[0] == "the request needs Python 3.12"
