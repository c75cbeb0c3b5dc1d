"""A failing index gives the correct result or one clear error, and never an older release."""

import gzip
import io
import os
import socket
import struct
import tarfile
import zlib
from itertools import cycle, repeat
from pathlib import Path

import packages
import pytest
from helpers import (
    H100,
    HOST_TAG,
    NO_GPU,
    get_installed_versions,
    get_locked_versions,
    on_linux_x86,
)

from accelpick import NetworkError, Options, limits
from accelpick.index.client import Repository
from accelpick.network import retries
from accelpick.network.response import Response

LOGIN_PAGE = (
    b"<html><head><title>Sign in</title></head><body><form><a href='/help'>Help</a></form></html>"
)


def create_status_fault(status, **headers):
    return lambda handler, *_: handler.send_full_response(status, headers, b"")


def wait_for_disconnect(handler, *_):
    handler.rfile.read(1)  # This blocks until the client disconnects.


def truncate_body_and_wait(handler, status, headers, body):
    truncate_body(handler, status, headers, body)
    handler.wfile.flush()
    wait_for_disconnect(handler)


def reset_connection(handler, *_):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    os.close(handler.connection.detach())


def truncate_body(handler, status, headers, body):
    handler.send_full_response(
        status, headers | {"Content-Length": len(body)}, body[: len(body) // 2]
    )


def truncate_body_without_length(handler, status, headers, body):
    handler.send_full_response(status, headers | {"Content-Length": None}, body[: len(body) // 2])


def send_login_page(handler, *_):
    handler.send_full_response(200, {"Content-Type": "text/html"}, LOGIN_PAGE)


def redirect_to_self(handler, *_):
    handler.send_full_response(302, {"Location": handler.path}, b"")


TRANSIENT_FAULTS = {
    "429": create_status_fault(429, **{"Retry-After": "0"}),
    "500": create_status_fault(500),
    "503": create_status_fault(503, **{"Retry-After": "soon"}),
    "stall": wait_for_disconnect,
    "stall in the body": truncate_body_and_wait,
    "reset": reset_connection,
    "truncated": truncate_body,
}
PERSISTENT_FAULTS = TRANSIENT_FAULTS | {
    "truncated without length": truncate_body_without_length,
    "login": send_login_page,
    "loop": redirect_to_self,
}


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """Return a list that records each retry delay instead of sleeping."""
    delays = []
    monkeypatch.setattr(retries, "sleep", delays.append)
    return delays


@pytest.fixture
def resource_paths(index, other_index, monkeypatch, request):
    """Publish two releases, and return the paths of the newer one's page, metadata and wheel."""
    if "stall" in request.node.name:
        monkeypatch.setenv("PIP_TIMEOUT", "0.5")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", other_index.url)
    other_index.add("a", "1")
    index.add("a", "1")
    wheel = index.add("a", "2", ["b"], sidecar=True, files={"a.py": f"X = {os.urandom(900)!r}"})
    index.add("b", "1")
    return {"page": "/simple/a/", "metadata": wheel["url"] + ".metadata", "wheel": wheel["url"]}


INSTALL = ("install", "a", *NO_GPU, "--venv", "env")


@pytest.mark.parametrize("resource", ["page", "metadata", "wheel"])
@pytest.mark.parametrize("fault", TRANSIENT_FAULTS)
def test_transient_fault_is_retried(index, resource_paths, ok, fault, resource):
    index.faults[resource_paths[resource]] = iter([TRANSIENT_FAULTS[fault]])
    ok(*INSTALL)
    assert get_installed_versions() == {"a": "2", "b": "1"}
    assert index.paths.count(resource_paths[resource]) >= 2


@pytest.mark.parametrize("resource", ["page", "metadata and wheel", "wheel"])
@pytest.mark.parametrize("fault", PERSISTENT_FAULTS)
def test_persistent_fault_is_one_error_and_leaves_the_cache_valid(
    index, resource_paths, cli, pins, fault, resource
):
    for name in resource.split(" and "):
        index.faults[resource_paths[name]] = repeat(PERSISTENT_FAULTS[fault])
    result = cli(*INSTALL, "-q")
    assert (result.status, result.err.count("error: ")) == (3, 1)
    assert not Path("env").exists()
    index.faults.clear()
    assert pins("a") == {"a": "2", "b": "1"}


@pytest.mark.parametrize("fault", ["500", "truncated", "truncated without length", "login"])
def test_lock_is_unchanged_when_the_index_fails(index, resource_paths, cli, ok, fault):
    lock = ("lock", "a", *NO_GPU, "-o", "lock.txt")
    ok(*lock)
    before = Path("lock.txt").read_bytes()
    index.faults[resource_paths["page"]] = repeat(PERSISTENT_FAULTS[fault])
    index.add("a", "3")
    assert cli(*lock, "--refresh", "--upgrade").status == 3
    assert Path("lock.txt").read_bytes() == before
    ok(*lock, "--offline")
    assert get_locked_versions("lock.txt") == {"a": "2", "b": "1"}


@on_linux_x86
@pytest.mark.parametrize(
    "fault", ["500", "reset", "truncated", "truncated without length", "login"]
)
def test_unreadable_wheel_is_a_network_error_not_an_incompatibility(index, cli, fault):
    index.add("torch", "2.14.1", tag=HOST_TAG)
    newest = index.add("torch", "2.99.0", tag=HOST_TAG, sidecar=True)
    index.faults[newest["url"]] = repeat(PERSISTENT_FAULTS[fault])
    result = cli("install", "torch", *H100, "--pypi-only", "--dry-run", "--venv", "env", "--json")
    assert (result.status, result.json["error"]["cause"]) == (3, "network")


@on_linux_x86
@pytest.mark.parametrize("fault", ["500", "reset", "truncated", "login"])
def test_vendor_index_failure_does_not_select_another_build(index, vendor, cli, fault):
    index.add("torch", "2.10.0", tag=HOST_TAG)
    vendor.add("cpu", "torch", "2.10.0+cpu", tag=HOST_TAG)
    vendor.faults["/whl/cpu/torch/"] = repeat(PERSISTENT_FAULTS[fault])
    result = cli("install", "torch==2.10.0", *NO_GPU, "--dry-run", "--venv", "env")
    assert (result.status, "--pypi-only" in result.err) == (3, True)


def test_retry_after_is_honored_unless_it_is_too_long(
    index, resource_paths, pins, cli, retry_delays
):
    index.faults[resource_paths["page"]] = iter([create_status_fault(429, **{"Retry-After": "7"})])
    assert pins("a")["a"] == "2"
    assert retry_delays == [7]
    index.faults[resource_paths["page"]] = repeat(
        create_status_fault(429, **{"Retry-After": "3600"})
    )
    assert "try again in 3600 seconds" in cli("pick", "a", "--refresh").err
    assert retry_delays == [7]


def test_request_is_not_retried_after_the_repository_is_closed(index, retry_delays, wheel_index):
    repository = Repository(Options(), None, wheel_index=wheel_index)

    def fail_after_close(handler, *_):
        repository.close()
        handler.send_full_response(503, {}, b"")

    index.faults["/late"] = repeat(fail_after_close)
    with pytest.raises(NetworkError):
        repository.get_http_session().send_request(f"{index.root}/late", Response.require_success)
    assert (index.paths, retry_delays) == (["/late"], [])


def test_login_page_is_an_error_but_an_empty_listing_is_not(index, resource_paths, pins, cli):
    index.faults[resource_paths["page"]] = repeat(send_login_page)
    assert 'its title is "Sign in"' in cli("pick", "a").err
    for extra_html in (b"<a href=vpn-5.1.zip>VPN</a>", b"<h1>Quick links for all staff</h1>"):
        index.faults[resource_paths["page"]] = repeat(
            lambda handler, *_, suffix=extra_html: handler.send_full_response(
                200, {}, LOGIN_PAGE + suffix
            )
        )
        assert cli("pick", "a").status == 3
    empty_pages = (
        b"<html><body>\n</body></html>",
        b"<h1>root/pypi: links for a</h1><form>",
        b"<h1>a</h1>",
    )
    for page in (b"", *empty_pages):
        index.faults[resource_paths["page"]] = repeat(
            lambda handler, *_, page=page: handler.send_full_response(200, {}, page)
        )
        assert pins("a", "--refresh") == {"a": "1"}


@pytest.mark.parametrize(("start", "end"), [(b"<html><body>", b""), (b"", b"<a href='/files/a-2")])
def test_truncated_html_page_is_detected(index, resource_paths, cli, start, end):
    index.json = False

    def send_truncated_page(handler, status, headers, body):
        truncated_body = start + body.splitlines()[0] + end
        handler.send_full_response(status, headers | {"Content-Length": None}, truncated_body)

    index.faults[resource_paths["page"]] = repeat(send_truncated_page)
    assert "truncated" in cli("pick", "a").err


def test_relative_links_are_resolved_against_the_redirect_target(index, other_index, ok):
    other_index.add("a", "1")
    index.faults["/simple/a/"] = repeat(create_status_fault(301, Location=f"{other_index.url}/a/"))
    ok(*INSTALL)
    assert get_installed_versions() == {"a": "1"}


def test_redirect_to_a_file_url_is_rejected(index, cli):
    index.faults["/simple/a/"] = repeat(create_status_fault(302, Location=Path.cwd().as_uri()))
    assert "not safe to follow" in cli("pick", "a").err


def test_interrupted_download_is_resumed(index, ok):
    wheel = index.add("a", "1", sidecar=True, files={"a.bin": os.urandom(5_000_000)})
    index.faults[wheel["url"]] = iter([truncate_body])
    ok(*INSTALL)
    assert index.sent[wheel["url"]] < 6_000_000


def test_download_with_a_wrong_hash_is_rejected_and_not_cached(index, resource_paths, cli, ok):
    original_data = index.files[resource_paths["wheel"]]
    index.files[resource_paths["wheel"]] = packages.create_wheel("a", "2", ["b"])[1]
    result = cli(*INSTALL)
    assert (result.status, "wrong hash" in result.err, Path("env").exists()) == (3, True, False)
    index.files[resource_paths["wheel"]] = original_data
    ok(*INSTALL)


def test_metadata_with_a_wrong_hash_is_ignored(index, pins):
    wheel = index.add("a", "1", ["b"], sidecar=True, core_metadata={"sha256": "0" * 64})
    index.files[wheel["url"] + ".metadata"] = packages.format_metadata("a", "1").encode()
    index.add("b", "1")
    assert pins("a") == {"a": "1", "b": "1"}


def test_cached_metadata_is_not_shared_between_indexes(index, other_index, pins):
    for server in (index, other_index):
        wheel = server.add("a", "1", ["b"], sidecar=True)
        server.add("b", "1")
    other_index.files[wheel["url"] + ".metadata"] = packages.format_metadata("a", "1").encode()
    assert pins("a", "-i", other_index.url) == {"a": "1"}
    assert pins("a") == {"a": "1", "b": "1"}


def create_gzip_fault(text):
    return lambda handler, status, headers, body: handler.send_full_response(
        status, headers | {"Content-Encoding": "gzip"}, gzip.compress(text or body)
    )


def test_page_size_limit_applies_after_decompression(index, resource_paths, cli, pins, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGE_SIZE", 2 * limits.MB)
    oversized_body = b" " * 3 * limits.MB
    for fault in (
        create_gzip_fault(oversized_body),
        lambda handler, *_: handler.send_full_response(
            200, {"Content-Length": None}, oversized_body
        ),
    ):
        index.faults[resource_paths["page"]] = repeat(fault)
        assert "size limit of 2 MB" in cli("pick", "a").err
    index.faults[resource_paths["page"]] = repeat(create_gzip_fault(None))
    assert pins("a")["a"] == "2"


def test_download_is_aborted_far_beyond_its_listed_size(index, resource_paths, cli):
    index.files[resource_paths["wheel"]] = bytes(5_000_000)
    assert "exceeds the size limit of" in cli(*INSTALL).err


@pytest.mark.parametrize("name", ["../../a-1-py3-none-any.whl", "/tmp/a-1-py3-none-any.whl", "a-1-py3-none-any.whl/../../x.whl", "a-1-py3-none-..\\..\\any.whl"])  # fmt: skip
def test_filename_with_path_components_is_rejected(index, cli, name):
    index.add("a", "1")["filename"] = name
    assert cli(*INSTALL).status in (1, 2)
    assert not [*Path().rglob("*.whl")]
    assert not any(path.endswith(".whl") for path in index.paths)


@pytest.mark.parametrize(
    ("member", "size", "message"),
    [("../escaped", 0, "outside the destination"), ("a-1/zeros", 3 << 20, "would take over")],
)
def test_sdist_extraction_enforces_path_and_size_limits(
    index, cli, monkeypatch, member, size, message
):
    monkeypatch.setattr(limits, "MAX_UNPACKED_SDIST_SIZE", 2 * limits.MB)
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        info = tarfile.TarInfo(member)
        info.size = size
        archive.addfile(info, io.BytesIO(bytes(size)))
    index.list("/simple/a/", "/files/a-1.tar.gz", data.getvalue())
    result = cli("pick", "a")
    assert (result.status, message in result.err) == (3, True)


def test_metadata_without_a_length_or_hash_is_ignored(index, resource_paths, pins):
    def send_truncated_metadata(handler, status, headers, body):
        handler.send_full_response(status, {"Content-Length": None}, body.partition(b"Requires")[0])

    index.faults[resource_paths["metadata"]] = repeat(send_truncated_metadata)
    assert pins("a") == {"a": "2", "b": "1"}


def test_malformed_link_is_an_error(index, cli):
    index.add("a", "1", href="http://[bad/a-1-py3-none-any.whl")
    assert "is not a valid URL" in cli("pick", "a").err


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
    ],
)
def test_multi_member_gzip_and_deflate_pages_are_decoded(
    index, resource_paths, pins, encoding, compress
):
    def send_compressed_body(handler, status, headers, body):
        handler.send_full_response(status, headers | {"Content-Encoding": encoding}, compress(body))

    index.faults[resource_paths["page"]] = repeat(send_compressed_body)
    assert pins("a")["a"] == "2"


def test_redirect_with_a_raw_utf8_location_is_followed(index, pins):
    index.add("a", "1")
    index.entries["/é/"] = index.entries.pop("/simple/a/")
    index.faults["/simple/a/"] = repeat(
        create_status_fault(302, Location="/é/".encode().decode("latin-1"))
    )
    assert pins("a") == {"a": "1"}


@pytest.mark.parametrize(
    ("faults", "attempt_count"),
    [
        ([create_status_fault(503), truncate_body, reset_connection], 4),
        ([truncate_body_and_wait, wait_for_disconnect], 2),
    ],
    ids=["errors", "stall"],
)
def test_all_faults_share_one_retry_budget(index, resource_paths, cli, faults, attempt_count):
    index.faults[resource_paths["page"]] = cycle(faults)
    assert cli("pick", "a").status == 3
    assert index.paths.count(resource_paths["page"]) == attempt_count


def test_body_of_a_redirect_is_not_read(index, other_index, pins):
    def redirect_without_the_body(handler, *_):
        headers = {"Location": f"{other_index.url}/a/", "Content-Length": 1 << 40}
        handler.send_full_response(302, headers, b"")

    other_index.add("a", "1")
    index.faults["/simple/a/"] = repeat(redirect_without_the_body)
    assert pins("a") == {"a": "1"}


def test_reversed_content_range_is_a_network_error(index, cli):
    url = index.add("a", "1")["url"]
    index.faults[url] = repeat(create_status_fault(206, **{"Content-Range": "bytes 10-9/100"}))
    result = cli("pick", "a")
    assert (result.status, "invalid Content-Range" in result.err) == (3, True)
