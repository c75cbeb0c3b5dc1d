"""Large files are downloaded in parallel ranges, with the right bytes or a clear error."""

import itertools
import random
import threading
import time
from pathlib import Path

import loopback
import packages
import pytest
from helpers import NO_GPU

from accelpick.index import downloads, range_downloads
from accelpick.network import retries

RANGE_SIZE = 20_000
PATH = "/files/large-1-py3-none-any.whl"
ARGUMENTS = ("install", "large", "--venv", "env", "--no-verify", *NO_GPU)
CONTENT = random.Random(1).randbytes(10 * RANGE_SIZE)
OTHER_CONTENT = random.Random(2).randbytes(len(CONTENT))


@pytest.fixture(autouse=True)
def entry(index, monkeypatch):
    monkeypatch.setattr(range_downloads, "RANGE_SIZE", RANGE_SIZE)
    monkeypatch.setattr(downloads, "MIN_RANGE_DOWNLOAD_SIZE", 2 * RANGE_SIZE)
    monkeypatch.setattr(retries, "sleep", lambda seconds: None)
    return index.add("large", "1", files={"large/data.bin": CONTENT}, sidecar=True)


def read_installed_content():
    (path,) = Path("env").glob("lib/*/site-packages/large/data.bin")
    return path.read_bytes()


def list_ranges(index):
    return [headers.get("Range") for path, headers in index.requests if path == PATH]


def send_normally(handler, status, headers, body):
    handler.send_full_response(status, headers, body)


def reset_connection(handler, status, headers, body):
    handler.send_full_response(status, headers | {"Content-Length": len(body)}, body[:5_000])


def send_rate_limit(handler, *_):
    handler.send_full_response(429, {"Retry-After": "1"}, b"")


def replace_file_after(index, request_count, send=send_normally):
    """Serve another wheel of the same size after `request_count` requests."""
    counter = itertools.count(1)
    _, other_wheel = packages.create_wheel("large", "1", files={"large/data.bin": OTHER_CONTENT})
    assert len(other_wheel) == len(index.files[PATH])

    def send_and_count(handler, *response):
        if next(counter) == request_count:
            index.files[PATH] = other_wheel
        send(handler, *response)

    index.faults[PATH] = itertools.repeat(send_and_count)


@pytest.mark.parametrize("flags", [(), ("--installer", "uv")], ids=["unpacked", "archive"])
def test_each_byte_is_transferred_once_over_a_bounded_number_of_connections(
    index, ok, monkeypatch, flags
):
    monkeypatch.setattr(downloads, "MAX_CONNECTIONS", 3)
    active_threads, active_counts = set(), []

    def send_slowly(handler, *response):
        active_threads.add(threading.get_ident())
        time.sleep(0.03)
        active_counts.append(len(active_threads))
        active_threads.remove(threading.get_ident())
        send_normally(handler, *response)

    index.faults[PATH] = itertools.repeat(send_slowly)
    ok(*ARGUMENTS, *flags)
    assert read_installed_content() == CONTENT
    assert index.sent[PATH] == len(index.files[PATH]) + 1  # The first request is for one byte.
    assert 1 < max(active_counts) <= 3


def test_server_without_ranges_sends_the_file_in_one_response(index, ok):
    index.ranges = False
    ok(*ARGUMENTS)
    assert read_installed_content() == CONTENT
    assert list_ranges(index) == ["bytes=0-0", None]


@pytest.mark.parametrize("fault", [reset_connection, send_rate_limit])
def test_failed_range_is_requested_again(index, ok, fault):
    index.faults[PATH] = iter([send_normally, fault, send_normally, fault])
    ok(*ARGUMENTS)
    assert read_installed_content() == CONTENT
    assert None not in list_ranges(index)


def test_server_that_keeps_refusing_ranges_is_resumed_over_one_connection(index, ok, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_CONNECTIONS", 1)
    index.faults[PATH] = iter([send_normally] * 3 + [send_rate_limit] * 4)
    monkeypatch.setattr(downloads, "_COPY_SIZE", RANGE_SIZE)
    monkeypatch.setattr(range_downloads, "MAX_BUFFERED_RANGES", 1)
    ok(*ARGUMENTS, "--installer", "uv")
    assert read_installed_content() == CONTENT
    assert list_ranges(index)[-1] == f"bytes={2 * RANGE_SIZE}-"


def test_partly_unpacked_wheel_is_downloaded_again_if_its_ranges_are_refused(
    index, ok, monkeypatch
):
    monkeypatch.setattr(downloads, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(range_downloads, "MAX_BUFFERED_RANGES", 1)
    index.faults[PATH] = iter([send_normally] * 4 + [send_rate_limit] * 4)
    ok(*ARGUMENTS)
    assert read_installed_content() == CONTENT
    assert list_ranges(index)[-1] is None


def test_server_that_refuses_every_request_gives_a_network_error(index, cli):
    index.faults[PATH] = itertools.repeat(send_rate_limit)
    result = cli(*ARGUMENTS)
    assert (result.status, "429" in result.err, Path("env").exists()) == (3, True, False)


def test_range_at_another_offset_is_not_written(index, ok):
    def send_first_range(handler, status, headers, body):
        data = index.files[PATH]
        content_range = f"bytes 0-{RANGE_SIZE - 1}/{len(data)}"
        handler.send_full_response(206, {"Content-Range": content_range}, data[:RANGE_SIZE])

    index.faults[PATH] = iter([send_normally, send_first_range])
    ok(*ARGUMENTS)
    assert read_installed_content() == CONTENT


def test_file_that_changes_between_ranges_fails_its_hash(index, cli, tmp_path):
    replace_file_after(index, 3)
    result = cli(*ARGUMENTS)
    assert (result.status, "wrong hash" in result.err, Path("env").exists()) == (3, True, False)
    assert list(tmp_path.glob("cache/accelpick/unpacked-*/*")) == []


@pytest.mark.parametrize("tag_format", ['"{}"', 'W/"{}"', None])
def test_ranges_of_a_file_without_a_hash_are_never_mixed(index, ok, entry, monkeypatch, tag_format):
    monkeypatch.setattr(downloads, "MAX_CONNECTIONS", 1)
    entry["hashes"] = {}
    create_response = loopback._Handler._create_file_response

    def add_entity_tag(handler, data, ranges):
        status, headers, body = create_response(handler, data, ranges)
        return status, headers | {"ETag": tag_format and tag_format.format(hash(data))}, body

    monkeypatch.setattr(loopback._Handler, "_create_file_response", add_entity_tag)
    replace_file_after(index, 3)
    ok(*ARGUMENTS, "--installer", "uv")  # Unpacking would detect mixed ranges by their CRC-32.
    is_strong = tag_format == '"{}"'
    assert read_installed_content() == (OTHER_CONTENT if is_strong else CONTENT)
    assert list_ranges(index)[-1] is None


def test_buffered_ranges_are_bounded(ok, monkeypatch):
    monkeypatch.setattr(range_downloads, "MAX_BUFFERED_RANGES", 3)
    acquire_buffer = range_downloads.BufferPool.acquire_buffer
    buffers = {}

    def record_buffer(pool):
        buffer = acquire_buffer(pool)
        buffers[id(buffer)] = buffer
        return buffer

    monkeypatch.setattr(range_downloads.BufferPool, "acquire_buffer", record_buffer)
    ok(*ARGUMENTS)
    assert (read_installed_content() == CONTENT, len(buffers)) == (True, 3)


def test_streamed_wheel_with_another_required_hash_is_not_cached(cli, entry, tmp_path):
    entry["hashes"] = {"sha256": "0" * 64}
    result = cli(*ARGUMENTS)
    assert (result.status, "wrong hash" in result.err) == (3, True)
    assert list(tmp_path.rglob("data.bin")) == []


@pytest.mark.parametrize("flags", [(), ("--installer", "uv")], ids=["unpacked", "archive"])
def test_failed_command_removes_the_partial_files_of_other_downloads(index, cli, tmp_path, flags):
    has_started, has_ended = threading.Event(), threading.Event()

    def send_after_the_command(handler, *response):
        has_started.set()
        has_ended.wait(30)
        send_normally(handler, *response)

    def send_not_found(handler, *_):
        has_started.wait(30)
        handler.send_full_response(404, {}, b"")

    index.ranges = False
    index.add("missing", "1", sidecar=True)
    index.faults[PATH] = iter([send_normally, send_after_the_command])
    index.faults["/files/missing-1-py3-none-any.whl"] = itertools.repeat(send_not_found)
    result = cli("install", "missing", *ARGUMENTS[1:], *flags)
    partial_paths = list(tmp_path.rglob("*.part"))
    has_ended.set()
    assert (result.status, "404" in result.err, partial_paths) == (3, True, [])


def test_download_starts_again_after_a_reset_of_an_unresumed_response(index, ok, monkeypatch):
    def ignore_range_and_reset(handler, *_):
        handler.send_full_response(200, {"Content-Length": len(index.files[PATH])}, b"")

    monkeypatch.setattr(downloads, "MIN_RANGE_DOWNLOAD_SIZE", 2 * len(CONTENT))
    index.faults[PATH] = iter([reset_connection, ignore_range_and_reset])
    ok(*ARGUMENTS)
    assert read_installed_content() == CONTENT
    assert list_ranges(index) == [None, "bytes=5000-", None]
