"""What a library call leaves behind: in its result, and in the process."""

import json
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import packages
import pytest

import accelpick
from accelpick import Options, Target
from accelpick.redaction import get_referenced_variables

# Only the reference to its variable marks a hexadecimal token as a secret.
HEX_TOKEN = "0f4a9c21e8b35d600f4a9c21e8b35d60"


@pytest.mark.parametrize(
    "content",
    [
        "--index-url {root}/${{TEAM_FEED}}/simple\na",
        "a @ {root}/${{TEAM_FEED}}/{filename}",
    ],
)
def test_resolved_plan_has_no_variable_value_after_the_call(index, monkeypatch, content):
    filename, data = packages.create_wheel("a", "1")
    index.list(f"/{HEX_TOKEN}/simple/a/", f"/{HEX_TOKEN}/{filename}", data)
    monkeypatch.setenv("TEAM_FEED", HEX_TOKEN)
    Path("input.txt").write_text(content.format(root=index.root, filename=filename))
    options = Options(requirement_files=["input.txt"])

    plan = accelpick.resolve([], options=options, target=Target(venv="env"))

    assert not get_referenced_variables()
    document = plan.to_json()
    assert document["packages"][0]["url"] == f"{index.root}/${{TEAM_FEED}}/{filename}"
    assert HEX_TOKEN not in json.dumps(document)
    assert HEX_TOKEN not in replace(plan.packages[0], replaces="0").url


def test_sync_imports_no_module_of_accelpick_after_changing_the_target(index, ok):
    index.add("a", "1")
    ok("lock", "a", "-o", "lock.txt")
    command = [sys.executable, "-X", "importtime", "-m", "accelpick"]
    command += ["sync", "lock.txt", "--venv", "env", "-v"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    before, after = process.stderr.split("\nInstalling\n")
    assert "accelpick.installation.verification" in before
    assert "accelpick." not in after


def test_version_flag_does_not_import_the_wheel_index():
    command = [sys.executable, "-X", "importtime", "-m", "accelpick", "--version"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == f"accelpick {accelpick.__version__}\n"
    assert "accelpick.cli.main" in process.stderr
    assert "accelpick.wheel_index" not in process.stderr


def test_call_closes_its_connections(index, monkeypatch):
    connections = []
    connect = socket.socket.connect

    def record_connection(connection, address):
        connections.append(connection)
        connect(connection, address)

    index.add("a", "1", sidecar=True)
    monkeypatch.setattr(socket.socket, "connect", record_connection)
    accelpick.resolve(["a"], target=Target(venv="env"))
    assert {connection.fileno() for connection in connections} == {-1}
