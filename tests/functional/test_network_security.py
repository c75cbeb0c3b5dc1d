"""Proxies, a private CA, and credentials that are sent only to their host."""

import base64
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from pathlib import Path
from urllib.parse import urlsplit

import packages
import pytest
import trustme
from helpers import NO_GPU, get_installed_versions, require_program, run_git
from loopback import Index

SECRET = "s3cr@t"


def format_basic_auth(user, password=SECRET):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def with_login(url, login="me:s3cr%40t"):
    return url.replace("//", f"//{login}@")


@pytest.fixture(autouse=True)
def _isolated_network_settings(tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "disabled")


@pytest.fixture(scope="module")
def ca():
    return trustme.CA()


@pytest.fixture
def start_https_index(ca, monkeypatch):
    """Return a function that starts an HTTPS index and writes its CA certificate to ca.pem."""
    servers = []

    def start_server(name="127.0.0.1"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        ca.issue_cert(name).configure_cert(context)
        ca.cert_pem.write_to_path("ca.pem")
        servers.append(server := Index(context))
        server.add("a", "1")
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        return server

    yield start_server
    for server in servers:
        server.close()


class _Proxy(BaseHTTPRequestHandler):
    """An authenticating proxy that connects only to the loopback interface."""

    def log_message(self, *_):
        pass

    def _proxy_connection(self, port, request_head, response_head):
        self.server.requests.append((self.requestline, dict(self.headers)))
        if self.headers["Proxy-Authorization"] != format_basic_auth("gate"):
            return self.send_error(407)
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            upstream.sendall(request_head)
            self.wfile.write(response_head)
            threading.Thread(
                target=_copy_stream, args=(self.connection, upstream), daemon=True
            ).start()
            return _copy_stream(upstream, self.connection)

    def do_CONNECT(self):
        self._proxy_connection(int(self.path.rpartition(":")[2]), b"", b"HTTP/1.1 200 OK\r\n\r\n")

    def do_GET(self):
        target = urlsplit(self.path)
        lines = [f"{k}: {v}" for k, v in self.headers.items() if not k.startswith("Proxy")]
        head = [f"{self.command} {target.path} HTTP/1.1", *lines, "Connection: close", "", ""]
        self._proxy_connection(target.port, "\r\n".join(head).encode(), b"")

    do_HEAD = do_GET


def _copy_stream(source, sink):
    try:
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        pass


@pytest.fixture
def proxy(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("setting", ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_private_ca_is_trusted_only_when_configured(
    start_https_index, cli, pins, monkeypatch, setting
):
    start_https_index()
    result = cli("pick", "a")
    assert (result.status, "cannot trust" in result.err, "own CA" in result.err) == (3, True, True)
    monkeypatch.setenv(setting, "ca.pem")
    assert pins("a") == {"a": "1"}


def test_ca_in_the_system_store_is_trusted(start_https_index, pins, monkeypatch):
    start_https_index()
    Path("store").mkdir()
    shutil.move("ca.pem", "store")
    subprocess.run([require_program("openssl"), "rehash", "store"], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", "store")
    assert pins("a") == {"a": "1"}


def test_hostname_mismatch_requires_trusted_host(start_https_index, cli, pins, monkeypatch):
    server = start_https_index("elsewhere.invalid")
    monkeypatch.setenv("PIP_CERT", "ca.pem")
    assert "cannot trust" in cli("pick", "a", "-i", with_login(server.url)).err
    assert server.requests == []
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
    assert pins("a") == {"a": "1"}


def test_redirect_from_https_to_http_is_rejected(start_https_index, other_index, cli, monkeypatch):
    monkeypatch.setenv("PIP_CERT", "ca.pem")
    redirect_headers = {"Location": f"{other_index.url}/a/"}
    start_https_index().faults["/simple/a/"] = repeat(
        lambda handler, *_: handler.send_full_response(302, redirect_headers, b"")
    )
    assert "not safe to follow" in cli("pick", "a").err


@pytest.mark.parametrize("setting", ["PIP_PROXY", "{}_proxy"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_authentication_does_not_leak_the_password(
    index, start_https_index, proxy, cli, ok, monkeypatch, scheme, setting
):
    server = start_https_index() if scheme == "https" else index
    index.add("a", "1")
    monkeypatch.setenv("PIP_CERT", "ca.pem")
    monkeypatch.setenv(setting.format(scheme), with_login(proxy.url, "gate:s3cr-wrong"))
    result = cli("pick", "a", "-v")
    assert (result.status, "407" in result.err, "s3cr" in result.err) == (3, True, False)
    monkeypatch.setenv(setting.format(scheme), with_login(proxy.url, "gate:s3cr%40t"))
    ok("install", "a", *NO_GPU, "--venv", "env")
    assert get_installed_versions() == {"a": "1"}
    assert not any("Proxy-Authorization" in headers for _, headers in server.requests)
    assert len(proxy.requests) > 1


def test_no_proxy_is_honoured(index, proxy, pins, monkeypatch):
    index.add("a", "1")
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    assert (pins("a"), proxy.requests) == ({"a": "1"}, [])


@pytest.fixture
def subprocess_commands(tmp_path, monkeypatch):
    """Return a list that records the command line of each subprocess that the test starts."""
    commands, original_init = [], subprocess.Popen.__init__

    def record_command(self, arguments, *positional_options, **options):
        commands.append(" ".join(map(str, arguments)))
        original_init(self, arguments, *positional_options, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", record_command)
    return commands


KEYRING_BACKEND = """
from keyring.backend import KeyringBackend
from keyring.credentials import SimpleCredential

class Ring(KeyringBackend):
    priority = 1
    get_password = lambda self, service, user: {secret!r} if (service, user) == ({host!r}, "me") else None
    set_password = None

    def get_credential(self, service, user):
        return SimpleCredential("me", {secret!r}) if service == {host!r} else None
"""


@pytest.fixture(params=["url", "netrc", "keyring module", "keyring program", "keyring with a user"])
def private_index(request, index, monkeypatch, tmp_path_factory):
    """Return an index that requires a password, stored in the source named by `request.param`."""
    index.password, credentials_directory = (
        format_basic_auth("me"),
        tmp_path_factory.mktemp("credentials"),
    )
    if request.param == "url":
        monkeypatch.setenv("PIP_INDEX_URL", with_login(index.url))
    elif request.param == "netrc":
        # A `machine` entry has no port, so it would match every loopback server.
        (credentials_directory / "netrc").write_text(f"default login me password {SECRET}\n")
        monkeypatch.setenv("NETRC", str(credentials_directory / "netrc"))
    else:
        host = urlsplit(index.url).netloc
        (credentials_directory / "ring.py").write_text(
            KEYRING_BACKEND.format(host=host, secret=SECRET)
        )
        monkeypatch.setenv("PYTHONPATH", str(credentials_directory))
        monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "ring.Ring")
        monkeypatch.setenv("PIP_KEYRING_PROVIDER", "subprocess")
        if request.param == "keyring module":
            monkeypatch.delenv("PIP_KEYRING_PROVIDER")
            monkeypatch.syspath_prepend(credentials_directory)
            monkeypatch.delitem(sys.modules, "ring", raising=False)
            monkeypatch.setattr("keyring.core._keyring_backend", None)
        if request.param == "keyring with a user":
            monkeypatch.setenv("PIP_INDEX_URL", with_login(index.url, "me"))
    return index


def test_credentials_are_sent_only_to_their_host_and_never_stored(
    private_index, other_index, cli, subprocess_commands
):
    private_index.add("a", "1", ["linked", "moved"])
    filename, data = packages.create_wheel("linked", "1")
    other_index.files[f"/{filename}"] = data
    private_index.list(
        "/simple/linked/", f"/{filename}", data, href=f"{other_index.root}/{filename}"
    )
    path = private_index.add("moved", "1")["url"]
    other_index.add("moved", "1")
    redirect_headers = {"Location": other_index.root + path}
    private_index.faults[path] = repeat(
        lambda handler, *_: handler.send_full_response(302, redirect_headers, b"")
    )
    results = [
        cli(*arguments, *NO_GPU, "-v")
        for arguments in (
            ("install", "a", "--venv", "env"),
            ("pick", "a", "--json"),
            ("lock", "a", "-o", "lock.txt"),
            ("lock", "a", "-o", "pylock.toml"),
            ("bootstrap", "a", "-o", "setup.sh"),
            ("sync", "lock.txt", "--venv", "second", "--refresh"),
        )
    ]
    assert [result.status for result in results] == [0] * 6
    assert (
        get_installed_versions()
        == get_installed_versions("second")
        == {"a": "1", "linked": "1", "moved": "1"}
    )
    assert {*other_index.paths} == {f"/{filename}", path}
    assert not any("Authorization" in headers for _, headers in other_index.requests)
    files = [file for file in Path().rglob("*") if file.is_file() and not file.is_symlink()]
    texts = [
        *subprocess_commands,
        *(result.out + result.err for result in results),
        *map(str, files),
    ]
    texts += [file.read_text("latin-1") for file in files]
    assert not [
        text[:200] for text in texts if "s3cr" in text or private_index.password[6:] in text
    ]


def test_netrc_entry_applies_only_to_its_host(index, pins, cli):
    index.password = format_basic_auth("me")
    index.add("a", "1")
    Path("netrc").write_text(f"machine elsewhere.invalid login me password {SECRET}\n")
    assert "401" in cli("pick", "a").err
    Path("netrc").write_text(f"machine 127.0.0.1 login me\npasword {SECRET}\n")
    stderr = cli("pick", "a").err
    assert ("malformed, at line 2" in stderr, "s3cr" in stderr) == (True, False)
    Path("netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    assert pins("a") == {"a": "1"}


def test_indexes_on_one_host_use_separate_credentials(index, pins):
    index.add("a", "1")
    team_url = with_login(f"{index.root}/team", "other:word")
    pins("a", "-i", with_login(index.url), "--extra-index-url", team_url)
    authorization_by_path = {path: headers["Authorization"] for path, headers in index.requests}
    assert (authorization_by_path["/simple/a/"], authorization_by_path["/team/a/"]) == (
        format_basic_auth("me"),
        format_basic_auth("other", "word"),
    )


def test_token_is_not_passed_as_a_keyring_argument(index, cli, subprocess_commands, monkeypatch):
    index.password = format_basic_auth("me")
    monkeypatch.delenv("PIP_KEYRING_PROVIDER")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setattr("accelpick.network.credentials.find_spec", lambda _: None)
    assert cli("pick", "a", "-i", with_login(index.url, "s3cr-token")).status == 3
    keyring_commands = [line for line in subprocess_commands if "keyring" in line.split()[0]]
    assert keyring_commands
    assert "s3cr" not in "".join(keyring_commands)


def test_url_signature_is_redacted(index, cli):
    index.add("a", "1", href="/files/gone/a-1-py3-none-any.whl?signature=s3cr")
    result = cli("pick", "a")
    assert (result.status, "s3cr" in result.err) == (3, False)


def test_git_password_is_not_passed_on_the_command_line(index, ok, monkeypatch, tmp_path):
    packages.write_project(Path("repo"), "a", "1")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"], ["update-server-info"]):
        run_git(*arguments)
    for file in filter(Path.is_file, Path("repo/.git").rglob("*")):
        index.files[f"/repo/{file.relative_to('repo/.git')}"] = file.read_bytes()
    index.files["/repo/info/refs?service=git-upload-pack"] = index.files["/repo/info/refs"]
    index.password = format_basic_auth("me")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))  # It lists the commands that git runs.
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    assert ok("pick", f"git+{with_login(index.root)}/repo", *NO_GPU)["picks"][0]["name"] == "a"
    trace = Path("trace").read_text()
    assert "remote-http" in trace
    assert "s3cr" not in trace


def test_cookie_is_sent_only_to_the_server_that_set_it(index, other_index, pins):
    def require_cookie(handler, *response):
        if handler.headers["Cookie"] == "pass=1":
            return handler.send_full_response(302, {"Location": f"{other_index.url}/a/"}, b"")
        return handler.send_full_response(
            302, {"Location": handler.path, "Set-Cookie": "pass=1"}, b""
        )

    other_index.add("a", "1")
    index.faults["/simple/a/"] = repeat(require_cookie)
    assert pins("a") == {"a": "1"}
    assert not any("Cookie" in headers for _, headers in other_index.requests)


def test_password_is_encoded_as_latin_1_like_pip(index, pins):
    index.password = "Basic " + base64.b64encode("me:pä".encode("latin-1")).decode()
    index.add("a", "1")
    assert pins("a", "-i", with_login(index.url, "me:p%C3%A4")) == {"a": "1"}


@pytest.mark.parametrize("password", ["s3cr et", "s3cr/et", "s3cr#et"])
@pytest.mark.parametrize("name", ["a", "torch"])
def test_password_that_invalidates_its_url_is_redacted(index, cli, name, password):
    result = cli("pick", name, "-i", with_login(index.url, f"me:{password}"))
    assert (result.status, "percent-encode" in result.err, "s3cr" in result.out + result.err) == (
        2,
        True,
        False,
    )


def test_page_cache_is_keyed_by_credentials(index, other_index, pins, cli):
    index.add("a", "1")
    assert pins("a", "--extra-index-url", other_index.url) == {"a": "1"}
    for version, login in (("2", "me:word"), ("3", "me:other")):
        other_index.add("a", version)
        url = with_login(other_index.url, login)
        assert pins("a", "--extra-index-url", url) == {"a": version}


def test_password_in_a_page_link_is_not_cached(index, pins):
    wheel = index.add("a", "1")
    wheel["url"] = with_login(index.root) + wheel["url"]
    index.password = format_basic_auth("me")
    assert pins("a", "-i", with_login(index.url)) == {"a": "1"}
    assert not [f for f in Path("cache").rglob("*") if f.is_file() and b"s3cr" in f.read_bytes()]


def test_configured_ca_bundle_replaces_the_default_one(start_https_index, cli, monkeypatch):
    start_https_index()
    trustme.CA().cert_pem.write_to_path("other-ca.pem")
    monkeypatch.setattr("certifi.where", lambda: "ca.pem")
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", "ca.pem")
    assert cli("pick", "a").status == 0
    monkeypatch.setenv("PIP_CERT", "other-ca.pem")
    assert "cannot trust" in cli("pick", "a", "--refresh").err


def test_proxy_url_with_an_invalid_port_is_an_input_error(index, proxy, cli, monkeypatch):
    monkeypatch.setenv("PIP_PROXY", with_login(proxy.url, "gate:s3cr") + "x")
    result = cli("pick", "a")
    assert (result.status, "proxy's address" in result.err, "s3cr" in result.err) == (
        2,
        True,
        False,
    )
