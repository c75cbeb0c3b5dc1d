"""A script reads the channel lists from any release of conda, and does not ask mamba for them."""

import json
import sys
from pathlib import Path

import pytest
from helpers import on_linux_x86

from accelpick.errors import InputError
from accelpick.scripts.runtime.conda_channels import require_channels_allowed

pytestmark = on_linux_x86

LINES = ["https://conda.anaconda.org/lab/noarch/alpha-1-0.conda"]
SETTINGS = {
    "channel_alias": {"scheme": "https", "location": "conda.anaconda.org"},
    "custom_channels": {},
    "custom_multichannels": {},
    "migrated_channel_aliases": [],
    "migrated_custom_channels": {},
}


def write_program(name, settings):
    """Write a program that prints `settings`, and like conda rejects another parameter's name."""
    path = Path(name).resolve()
    path.write_text(
        f"#!{sys.executable} -IS\nimport sys\n"
        f"assert set(sys.argv[4:]) <= set({list(settings)!r})\nprint({json.dumps(settings)!r})\n"
    )
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("parameter", ["allowlist_channels", "whitelist_channels"])
def test_conda_without_a_deny_list_has_its_allow_list_enforced(monkeypatch, parameter):
    monkeypatch.setenv("CONDA_EXE", str(write_program("conda", SETTINGS | {parameter: ["lab"]})))
    require_channels_allowed(LINES, Path("env"))
    with pytest.raises(InputError, match="/other is forbidden"):
        require_channels_allowed([LINES[0].replace("lab", "other")], Path("env"))


def test_link_named_conda_to_micromamba_has_no_lists(monkeypatch):
    directory = Path("bin").resolve()
    directory.mkdir()
    (directory / "conda").symlink_to(write_program("micromamba", {}))
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setenv("CONDA_EXE", str(directory / "conda"))
    require_channels_allowed(LINES, Path("env"))
