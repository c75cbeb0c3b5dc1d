"""No secret reaches a printed command, a message, JSON or a lock."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import packages
import pytest
from helpers import get_installed_versions, on_linux_x86, require_program

import accelpick
from accelpick import Options
from accelpick.output.shell import quote_argument
from accelpick.redaction import (
    redact_for_command,
)

pytestmark = on_linux_x86
TOKEN = "k3Vq9zW7mXp2Lr8T"
HEX_TOKEN = "0f4a9c21e8b35d600f4a9c21e8b35d60"


@pytest.fixture(params=["password", "path", "variable", "query"])
def secret_requirements(request, index, other_index, monkeypatch):
    """Write a requirements file whose index needs a secret, and return that secret."""
    filename, data = packages.create_wheel("a", "1")
    root, secret = other_index.root, TOKEN
    if request.param == "path":
        secret = HEX_TOKEN  # Only the rule for configured indexes recognises it.
    if request.param == "variable":
        secret = HEX_TOKEN
        monkeypatch.setenv("FEED", secret)
    prefix = "" if request.param in ("password", "query") else f"/{secret}"
    other_index.list(f"{prefix}/simple/a/", f"{prefix}/files/{filename}", data)
    other_index.files[f"/files/{filename}?sig={secret}"] = data
    text = {
        "password": f"--extra-index-url {root.replace('//', f'//user:{secret}@')}/simple\na",
        "path": f"--extra-index-url {root}/{secret}/simple\na",
        "variable": f"--extra-index-url {root}/${{FEED}}/simple\na",
        "query": f"a @ {root}/files/{filename}?sig={secret}",
    }[request.param]
    Path("input.txt").write_text(text)
    return secret


@pytest.mark.parametrize(
    "command",
    [
        "pick",
        "pick --json",
        "pick --format uv",
        "install --venv out/env --json -v",
        "lock -o out/lock.txt --json",
        "lock -o out/pylock.toml",
        "bootstrap -o out/setup.sh",
        "bootstrap -o out/Dockerfile",
    ],
)
def test_no_output_has_the_secret(secret_requirements, cli, command):
    result = cli(*command.split(), "-r", "input.txt")
    cannot_hold_variable = "pylock" in command or "--format uv" in command
    assert result.status == 0 or (cannot_hold_variable and "${" in result.err), result.err
    files = [path for path in Path("out").glob("*") if path.is_file()]
    files += Path("out").rglob("a-1.dist-info/*")
    texts = [result.out, result.err, *(path.read_text() for path in files)]
    assert [text for text in texts if secret_requirements in text] == []


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_no_error_has_the_secret(secret_requirements, other_index, cli, flags):
    for path in [*other_index.entries, *other_index.files]:
        other_index.faults[path] = itertools.repeat(
            lambda handler, *_: handler.send_full_response(403, {}, b"")
        )
    result = cli("pick", "-r", "input.txt", *flags)
    assert result.status == 3
    assert secret_requirements not in result.out + result.err


@pytest.mark.parametrize("secret_requirements", ["path"], indirect=True)
def test_placeholder_works_once_its_variable_is_set(secret_requirements, ok, cli, monkeypatch):
    plan = ok("pick", "-r", "input.txt", "--venv", "picked", "--installer", "pip")
    (variable,) = re.findall(r"TOKEN_\w+", " ".join(plan["notes"]))
    ok("lock", "-r", "input.txt", "-o", "lock.txt")
    ok("lock", "-o", "lock.txt", "--check")
    result = cli("sync", "lock.txt", "--venv", "env")
    assert (result.status, f"{variable}, which is not set" in result.err) == (2, True)
    monkeypatch.setenv(variable, secret_requirements)
    ok("sync", "lock.txt", "--venv", "env")
    subprocess.run(" && ".join(plan["commands"]), shell=True, check=True)
    assert get_installed_versions() == get_installed_versions("picked") == {"a": "1"}


def test_bootstrap_script_does_not_print_a_secret(other_index, ok, monkeypatch):
    for name in ("a", "pip"):
        filename, data = packages.create_wheel(name, "1")
        other_index.list(f"/{HEX_TOKEN}/simple/{name}/", f"/{HEX_TOKEN}/{filename}", data)
    monkeypatch.setenv("FEED", HEX_TOKEN)
    Path("input.txt").write_text(f"--index-url {other_index.root}/${{FEED}}/simple\na")
    ok("bootstrap", "-r", "input.txt", "-o", "setup.sh")
    result = subprocess.run(["./setup.sh", "--venv", "env"], capture_output=True, text=True)
    assert get_installed_versions() == {"a": "1"}
    assert "/${FEED}/simple" in result.stderr
    assert HEX_TOKEN not in result.stdout + result.stderr + Path("setup.sh").read_text()


@pytest.mark.parametrize("shell", ["bash", "pwsh"])
def test_shell_expands_only_the_placeholder(shell, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", HEX_TOKEN)
    url = f"https://h.example/{HEX_TOKEN}/${{HOME}}/$(id)`id`\"!x'\\"
    word = quote_argument(redact_for_command(url), windows=shell == "pwsh")
    assert HEX_TOKEN not in word
    command = f"Write-Output {word}" if shell == "pwsh" else f"printf '%s\\n' {word}"
    result = subprocess.run([require_program(shell), "-c", command], capture_output=True, text=True)
    assert result.stdout == url.replace("${", "$%7B") + os.linesep


@pytest.mark.parametrize("channel_url", ["/t/{}/private", "/{}/private"])
@pytest.mark.parametrize("command", ["pick", "install -p e --dry-run", "lock -o conda.txt"])
def test_conda_output_has_no_token(channel, cli, channel_url, command):
    path = channel_url.format(TOKEN)
    channel.add("tool", "1", to=path[1:])
    arguments = ["tool", "--channel", channel.root + path, "--override-channels", "--json"]
    result = cli(*command.split(), *arguments)
    assert result.status == 0, result.out
    lock_text = Path("conda.txt").read_text() if "lock" in command else ""
    assert TOKEN not in result.out + result.err + lock_text


def test_lock_does_not_depend_on_an_earlier_lock_in_the_process(other_index, index, monkeypatch):
    filename, data = packages.create_wheel("a", "1")
    other_index.list(f"/{HEX_TOKEN}/simple/a/", f"/{HEX_TOKEN}/{filename}", data)
    monkeypatch.setenv("TEAM_FEED", HEX_TOKEN)

    def create_lock(path_segment):
        Path("input.txt").write_text(f"--index-url {other_index.root}/{path_segment}/simple\na")
        Path("lock.txt").unlink(missing_ok=True)
        accelpick.lock([], "lock.txt", options=Options(requirement_files=["input.txt"]))
        return Path("lock.txt").read_text()

    literal_lock = create_lock(HEX_TOKEN)
    variable_lock = create_lock("${TEAM_FEED}")
    assert "/${TEAM_FEED}/" in variable_lock
    assert HEX_TOKEN not in variable_lock
    assert create_lock(HEX_TOKEN) == literal_lock


@pytest.mark.parametrize("source", ["file", "setting"])
def test_secret_in_config_settings_is_printed_as_a_variable(index, ok, cli, monkeypatch, source):
    index.add_sdist("a", "1")
    monkeypatch.setenv("LICENSE_KEY", HEX_TOKEN)
    if source == "file":
        Path("input.txt").write_text("a --config-settings 'key=Bearer ${LICENSE_KEY} ${UNSET}'")
        arguments = ["-r", "input.txt"]
        assert "${LICENSE_KEY}" in cli("pick", *arguments, "--format", "uv").err
    else:
        monkeypatch.setenv("PIP_CONFIG_SETTINGS", f"key=Bearer {HEX_TOKEN} ${{UNSET}}")
        arguments = ["a"]
    (command,) = ok("pick", *arguments)["commands"]
    assert HEX_TOKEN not in command
    expanded_command = subprocess.check_output(f"echo {command}", shell=True, text=True)
    assert f"key=Bearer {HEX_TOKEN} ${{UNSET}}" in expanded_command
