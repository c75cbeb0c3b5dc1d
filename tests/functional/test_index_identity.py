"""Each package comes from the intended index, with the intended bytes and dependencies."""

import hashlib
import itertools
import json
import re
from pathlib import Path

import packages
import pytest
from helpers import (
    NO_GPU,
    both_installers,
    get_installed_versions,
    on_linux_x86,
    run_plain_installer,
    run_python_code,
)

from accelpick.index.metadata import parse_metadata

pytestmark = on_linux_x86


def publish_internal(server, version, origin):
    return server.add("internal", version, files={"internal.py": f"ORIGIN = {origin!r}"})


def get_origin():
    return run_python_code("import internal; print(internal.ORIGIN)")


@pytest.fixture
def pip_config(monkeypatch):
    def write_config(text):
        monkeypatch.delenv("PIP_CONFIG_FILE")
        Path("config/pip").mkdir(parents=True)
        Path("config/pip/pip.conf").write_text(f"[global]\n{text}\n")

    return write_config


@pytest.mark.parametrize("setting", ["extra-index-url", "find-links"])
def test_pip_config_adds_an_index_for_uv(index, other_index, ok, pip_config, monkeypatch, setting):
    publish_internal(index, "1", "public")
    publish_internal(other_index, "2", "private")
    pip_config(f"{setting} = {other_index.url}{'/internal/' if setting == 'find-links' else ''}")
    monkeypatch.delenv("PIP_INDEX_URL")
    ok("install", "internal", "-i", index.url, "--venv", "env")
    assert get_origin() == "private"


def test_disagreement_between_uv_and_pip_settings_is_an_error(
    index, other_index, cli, pins, pip_config, monkeypatch
):
    publish_internal(index, "9", "public")
    publish_internal(other_index, "1", "private")
    index.add("extra", "1")
    pip_config(f"extra-index-url = {index.url}")
    monkeypatch.setenv("UV_DEFAULT_INDEX", other_index.url)
    result = cli("install", "internal", "--venv", "env")
    assert (result.status, "from different indexes" in result.err) == (2, True)
    assert pins("internal", "--installer", "uv") == {"internal": "1"}
    assert pins("extra") == {"extra": "1"}


def test_pip_extra_index_does_not_outrank_a_uv_index(index, other_index, ok, pip_config):
    publish_internal(index, "9", "public")
    publish_internal(other_index, "1", "private")
    pip_config(f"extra-index-url = {index.url}")
    Path("uv.toml").write_text(f'[[index]]\nurl = "{other_index.url}"')
    ok("install", "internal", "--venv", "env", "--installer", "uv")
    assert get_origin() == "private"


@both_installers
def test_extra_index_breaks_a_tie_as_in_the_installer(index, other_index, ok, installer):
    publish_internal(index, "1", "public")
    publish_internal(other_index, "1", "private")
    arguments = ["internal", "--extra-index-url", other_index.url]
    run_plain_installer(installer, *arguments, venv="oracle")
    ok("install", *arguments, "--venv", "env", "--installer", installer)
    expected = run_python_code("import internal; print(internal.ORIGIN)", "oracle")
    assert get_origin() == expected == "private"


@pytest.fixture
def project(index, other_index):
    """Write a project that takes `internal` from the private index."""
    publish_internal(index, "9", "public")
    publish_internal(other_index, "1", "private")

    def write_project(source='{ index = "company" }', name="internal"):
        directory = packages.write_project(Path("project"), "example", "1", [name])
        with (directory / "pyproject.toml").open("a") as file:
            file.write(
                f'[project]\nname = "example"\nversion = "1"\ndependencies = ["{name}"]\n'
                f'[tool.uv.sources]\n{name} = {source}\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
                f'[[tool.uv.index]]\nname = "company"\nurl = "{other_index.url}"\nexplicit = true\n'
            )

    return write_project


@both_installers
@pytest.mark.parametrize("request_text", ["-r project/pyproject.toml", "-e project", "./project"])
def test_uv_source_binds_a_package_to_its_index(project, index, ok, installer, request_text):
    project()
    ok("install", *request_text.split(), "--venv", "env", "--installer", installer)
    assert get_origin() == "private"
    assert "/simple/internal/" not in index.paths


def test_bound_package_stays_private_in_commands_and_locks(project, ok):
    project()
    arguments = ["-r", "project/pyproject.toml"]
    assert run_plain_installer("pip", *ok("pick", *arguments)["requirements"]).returncode == 0
    assert get_origin() == "private"
    ok("lock", *arguments, "-o", "lock.txt")
    assert run_plain_installer("pip", "-r", "lock.txt", venv="locked").returncode == 0
    assert get_installed_versions("locked") == {"internal": "1"}


@pytest.mark.parametrize(("platform", "expected"), [("linux-x86_64", "1"), ("macos-arm64", "9")])
def test_uv_source_applies_where_its_marker_holds(project, pins, platform, expected):
    project("""[{ index = "company", marker = "sys_platform == 'linux'" }]""")
    assert pins("-r", "project/pyproject.toml", "--platform", platform) == {"internal": expected}


def test_bound_package_has_no_fallback_to_the_public_index(project, other_index, cli):
    project()
    other_index.entries.clear()
    assert cli("install", "-r", "project/pyproject.toml", "--venv", "env").status == 2


def test_bound_index_gets_its_credentials(project, other_index, pins, monkeypatch):
    project()
    other_index.password = "Basic dXNlcjpzZWNyZXQ="
    monkeypatch.setenv("UV_INDEX_COMPANY_USERNAME", "user")
    monkeypatch.setenv("UV_INDEX_COMPANY_PASSWORD", "secret")
    assert pins("-r", "project/pyproject.toml") == {"internal": "1"}


def test_private_build_of_a_framework_is_not_replaced(project, other_index, vendor, pins):
    project(name="torch")
    other_index.add("torch", "2.14.1+company")
    assert pins("-r", "project/pyproject.toml") == {"torch": "2.14.1+company"}
    assert vendor.paths == []


@pytest.mark.parametrize("request_text", ["-r project/pyproject.toml", "-e project"])
@pytest.mark.parametrize("source", ["{ workspace = true }", '{ path = "libs/internal" }'])
def test_local_uv_source_is_not_replaced(project, pins, source, request_text):
    project(source)
    directory = packages.write_project(Path("project/libs/internal"), "internal", "3")
    with (directory / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "internal"\nversion = "3"\n')
    assert pins(*request_text.split(), "--installer", "uv")["internal"] == "3"


def test_bound_package_does_not_come_from_a_conda_channel(project, channel, ok):
    project()
    channel.add_python()
    channel.add_module("internal", "9")
    result = ok("install", "-r", "project/pyproject.toml", "-p", "env", "--dry-run")
    assert {row["name"]: row["version"] for row in result["packages"]}["internal"] == "1"


def test_sources_of_a_project_in_a_pip_section_apply(project, channel, ok):
    project()
    channel.add_python()
    Path("environment.yml").write_text("dependencies:\n- python\n- pip:\n  - -e ./project\n")
    result = ok("install", "-r", "environment.yml", "-p", "env", "--dry-run")
    assert {row["name"]: row["version"] for row in result["packages"]}["internal"] == "1"


def test_build_requirement_comes_from_its_own_index(project, index, ok):
    project()
    path = Path("project/pyproject.toml")
    text = path.read_text().replace("requires = []", 'requires = ["internal"]')
    path.write_text(text.replace('dependencies = ["internal"]', "dependencies = []"))
    ok("install", "./project", "--venv", "env")
    ok("lock", "./project", "-o", "lock.txt")
    assert 'internal = "1"' in Path("lock.txt").read_text()
    assert "/simple/internal/" not in index.paths


def test_devpi_recognizes_the_user_agent(index, pins):
    index.add("a", "1")
    pins("a")
    pattern = r"([^ ]* )*(distribute|setuptools|pip|pex|uv)/.*"
    assert re.match(pattern, index.requests[0][1]["User-Agent"])


@pytest.mark.parametrize("subdir", ["linux-64", "noarch"])
@pytest.mark.parametrize(
    "response", [{"errors": [], "packages": {}}, {"status": 401}, {"info": {"message": "no"}}, []]
)
def test_conda_json_error_is_not_an_empty_channel(channel, cli, ok, subdir, response):
    channel.add("internal", "1", subdir=subdir, to="private")
    channel.add("internal", "9")
    arguments = ["install", "internal", "--channel", "private", "-p", "env", "--dry-run"]
    path = f"/private/{subdir}/repodata.json"
    channel.files[path] = json.dumps(response).encode()
    assert cli(*arguments).status == 3
    assert cli(*arguments, "--offline").status != 0
    del channel.files[path]
    assert ok(*arguments)["packages"][0]["version"] == "1"


@pytest.mark.parametrize("status", [401, 403])
def test_denied_conda_subdir_is_not_an_empty_channel(channel, cli, status):
    channel.add("internal", "1", to="private")
    channel.add("internal", "9")
    channel.statuses["/private/linux-64/repodata.json"] = status
    assert cli("install", "internal", "--channel", "private", "-p", "e", "--dry-run").status == 3


@pytest.mark.parametrize("plus", ["&#43;", "&#x2b;", "&plus;", "%2B"])
def test_character_reference_in_a_link_is_decoded(index, pins, plus):
    url = publish_internal(index, "1+company", "private")["url"].replace("%2B", plus)
    index.files["/simple/internal/"] = f'<a data-x="a>b" href="{url}">file</a>'.encode()
    assert pins("internal") == {"internal": "1+company"}


@pytest.mark.parametrize("body", ['{"errors": []}', '{"files": {}}', '{"files": [{}]}', "[]"])
def test_json_that_is_not_a_page_is_an_error(index, other_index, cli, body):
    publish_internal(index, "9", "public")
    headers = {"Content-Type": "application/json"}
    fault = itertools.repeat(
        lambda handler, *_: handler.send_full_response(200, headers, body.encode())
    )
    other_index.faults["/simple/internal/"] = fault
    assert cli("pick", "internal", "--extra-index-url", other_index.url).status == 3


def test_carriage_return_ends_a_metadata_field():
    assert parse_metadata(b"Name: a\nSummary: text\rRequires-Dist: b\n").requires == ["b"]


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha384", "sha512", "blake2b"])
@pytest.mark.parametrize("source", ["json", "json with sha256", "html", "argument"])
def test_every_hash_is_verified(index, cli, algorithm, source):
    entry = index.add("a", "1")
    index.json = source.startswith("json")
    sha256 = entry["hashes"] if source == "json with sha256" else {}
    digest = hashlib.new(algorithm, index.files[entry["url"]]).hexdigest()
    # The correct hash comes first, so that the file is in the cache when the wrong one is met.
    for stated_digest, expected_status in ((digest.upper(), 0), ("0" * len(digest), 3)):
        entry["hashes"] = sha256 | {algorithm: stated_digest}
        url = f"{index.root}{entry['url']}#{algorithm}={stated_digest}"
        requirement = url if source == "argument" else "a"
        result = cli(
            "install", requirement, "--venv", f"env{expected_status}", "--refresh", *NO_GPU
        )
        assert result.status == expected_status
    assert f"has {algorithm} {digest}" in result.err


def test_metadata_file_with_a_wrong_hash_is_not_used(index, pins):
    entry = index.add("a", "1", ["b"], sidecar=True)
    index.add("b", "1")
    entry["core-metadata"] = {"sha512": "0" * 128}
    index.files[entry["url"] + ".metadata"] = b"Name: a\nVersion: 1\n"
    assert pins("a") == {"a": "1", "b": "1"}


def test_pylock_without_a_sha256_is_not_installed_unverified(index, cli):
    url = index.root + index.add("a", "1")["url"]
    Path("pylock.toml").write_text(
        'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "a"\nversion = "1"\n'
        f'wheels = [{{ url = "{url}", hashes = {{ sha512 = "00" }} }}]'
    )
    result = cli("install", "-r", "pylock.toml", "--venv", "env")
    assert (result.status, "has the wrong hash" in result.err) == (3, True)


def test_sdist_does_not_get_the_dependencies_of_another_os(index, pins):
    index.add_sdist("app", "1", ["posixlib"])
    index.add("app", "1", tag="py3-none-win_amd64")
    index.add("posixlib", "1")
    assert pins("app") == {"app": "1", "posixlib": "1"}
