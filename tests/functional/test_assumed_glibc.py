"""A refusal that is due to an assumed glibc says how to describe the real one."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.wheel_index("bundled")


def test_machine_file_in_the_hint_resolves_the_refusal(cli, ok):
    command = ("pick", "flash-attn", "--gpu", "gh200", "--driver", "570.86.15", "--offline")
    command += ("--python-version", "3.12")
    hint = cli(*command, "--json").json["error"]["hint"]
    Path("machine.json").write_text(hint[hint.index("{") : hint.index("}") + 1])
    picks = ok(*command, "--machine", "machine.json")["picks"]
    assert (picks[0]["name"], picks[0]["version"].partition("+")[0]) == ("flash-attn", "2.8.3")
