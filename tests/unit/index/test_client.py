import os
import subprocess
import sys
import sysconfig
import threading
import time
from functools import partial
from json import dumps
from pathlib import Path

import pytest
from helpers import run_python_code
from hypothesis import given
from hypothesis import strategies as st
from packaging.metadata import parse_email
from packaging.version import Version

from accelpick import Options, Sources
from accelpick.index import cache_control, client
from accelpick.index.filenames import split_filename
from accelpick.index.html_pages import HtmlPage
from accelpick.index.indexes import DEFAULT_INDEX_URL
from accelpick.index.metadata import parse_metadata
from accelpick.index.pages import MergedListing, ReleaseSource, build_html_page, parse_json_page

LARGE_FILES = {"blob.bin": os.urandom(2_000_000)}


@pytest.mark.parametrize("json", [True, False], ids=["json", "html"])
def test_metadata_is_read_by_range(index, pins, json):
    index.json = json
    entry = index.add("big", "1", ["small"], files=LARGE_FILES)
    index.add("small", "1")
    assert pins("big") == {"big": "1", "small": "1"}
    assert index.sent[entry["url"]] < 200_000


def test_metadata_file_is_preferred_and_optional(index, pins):
    first = index.add("a", "1", ["b"], sidecar=True)
    index.add("b", "1", core_metadata=True)
    assert pins("a") == {"a": "1", "b": "1"}
    assert first["url"] not in index.paths


def test_metadata_download_without_range_support_has_a_size_limit(
    index, pins, cli, ok, monkeypatch
):
    index.ranges = False
    monkeypatch.setattr(client, "MAX_METADATA_DOWNLOAD_SIZE", 1_000_000)
    index.add("small", "1")
    index.add("big", "1", files=LARGE_FILES)
    assert pins("small") == {"small": "1"}
    result = cli("pick", "big")
    assert (result.status, "would take the whole file" in result.err) == (3, True)
    assert ok("install", "big", "--venv", "env")["packages"][0]["name"] == "big"


def test_cache_serves_repeated_and_offline_runs(index, pins, cli):
    index.add("a", "1")
    assert cli("pick", "a", "--offline").status == 3
    pins("a")
    index.requests.clear()
    index.add("a", "2")
    assert pins("a") == pins("a", "--offline") == {"a": "1"}
    assert index.requests == []
    assert pins("a", "--refresh") == {"a": "2"}


def test_cache_headers_are_honoured(index, pins):
    index.page_headers = {"Cache-Control": "max-age=0"}
    index.add("a", "1")
    pins("a")
    assert pins("a") == {"a": "1"}
    assert "If-None-Match" in index.requests[-1][1]
    index.add("a", "2")
    assert pins("a") == {"a": "2"}


def test_corrupt_cache_entry_is_a_cache_miss(index, pins, tmp_path):
    index.add("a", "1")
    pins("a")
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        path.write_bytes(b"\xff{")
    assert pins("a") == {"a": "1"}


@pytest.mark.parametrize("status", [401, 403, 500])
def test_index_error_does_not_fall_back_to_another_index(index, other_index, cli, status):
    other_index.add("a", "1")
    index.statuses["/simple/a/"] = status
    result = cli("pick", "a", "--extra-index-url", other_index.url, "--json")
    assert (result.status, result.json["error"]["cause"]) == (3, "network")


@pytest.mark.parametrize("href", ["..%2F..%2Fa-1-py3-none-any.whl", "file:///a-1-py3-none-any.whl"])
def test_remote_page_cannot_link_to_local_files(href):
    page, _ = build_html_page(HtmlPage(f'<a href="{href}">a</a>'.encode()), "http://127.0.0.1/")
    assert not any(page.get_files("a", n) for n in range(len(page.get_versions("a"))))


@pytest.mark.parametrize(
    ("headers", "lifetime_seconds"),
    [
        ({}, 600),
        ({"Cache-Control": "public, Max-Age=3600", "Age": "600"}, 3000),
        ({"Cache-Control": "s-maxage=9000"}, 600),
        ({"Cache-Control": "max-age=60, no-cache"}, 0),
        ({"Pragma": "no-cache"}, 0),
        ({"Date": "Mon, 04 Jan 2027 10:00:00 GMT", "Expires": "Mon, 04 Jan 2027 10:01:00 GMT"}, 60),
        ({"Expires": "0"}, 0),
    ],
)
def test_page_freshness_lifetime_follows_cache_headers(headers, lifetime_seconds):
    def is_fresh(age):
        return cache_control.is_fresh(
            cache_control.build_freshness_record(headers, time.time() - age)
        )

    assert (is_fresh(lifetime_seconds - 30), is_fresh(lifetime_seconds + 1), is_fresh(-30)) == (
        lifetime_seconds > 0,
        False,
        False,
    )


def test_304_without_cache_headers_does_not_extend_freshness(index, pins):
    index.page_headers = {"Cache-Control": "no-cache"}
    index.add("a", "1")
    pins("a")
    index.faults["/simple/a/"] = iter(
        [lambda handler, *_: handler.send_full_response(304, {}, b"")]
    )
    assert pins("a") == {"a": "1"}
    index.add("a", "2")
    assert pins("a") == {"a": "2"}


def test_no_store_response_is_not_cached(index, pins, cli):
    index.add("a", "1")
    pins("a")
    index.page_headers = {"Cache-Control": "no-store"}
    index.add("a", "2")
    assert pins("a", "--refresh") == pins("a") == {"a": "2"}
    assert cli("pick", "a", "--offline").status == 3


def test_cached_page_replaced_while_in_use_is_refetched(wheel_index, index, tmp_path):
    index.add("a", "1")

    def get_listing(**overrides):
        options = Options(sources=Sources(index_url=index.url), cache_dir="shared", **overrides)
        return client.Repository(options, None, wheel_index=wheel_index).indexes.get_listing("a")

    stale_listing = get_listing()
    index.entries["/simple/a/"].insert(0, index.entries["/simple/a/"][0] | {"filename": "a-0.zip"})
    get_listing(refresh=True)
    assert [file.filename for file in stale_listing[Version("1")]] == ["a-1-py3-none-any.whl"]


_entry = st.fixed_dictionaries(
    {
        "filename": st.builds(
            "{}-{}{}".format,
            st.sampled_from(["a_b", "A.b", "a-b", "other"]),
            st.sampled_from(["1", "1.0", "1.10", "1.9+cpu", "2rc1", "1!0", "nightly"]),
            st.sampled_from(
                ["-py3-none-any.whl", "-1-py3-none-any.whl", ".tar.gz", ".egg", ".whl"]
            ),
        ),
        "url": st.uuids().map("https://files.example/{}".format),
        "hashes": st.just({"sha256": "0" * 64}),
    },
    optional={"yanked": st.sampled_from([False, "},{", "}, {", '"filename":"a_b-3.zip"', "é]"])},
)


@given(
    st.lists(_entry, max_size=8),
    st.sampled_from([{"separators": (",", ":")}, {}, {"indent": 1}, {"ensure_ascii": False}]),
    st.sampled_from([{}, {"tracks": [{"a": 1}, {"b": 2}]}]),
    st.booleans(),
)
def test_json_page_listing_is_independent_of_formatting(entries, layout, extra_keys, is_escaped):
    text = dumps({"meta": {}, "files": entries, **extra_keys, "name": "a-b"}, **layout)
    text = text.replace("+", "\\u002B") if is_escaped else text
    page, _ = parse_json_page(text.encode(), "https://index.example/")
    listing = MergedListing(
        [ReleaseSource(page.get_versions("a-b"), partial(page.get_files, "a-b"))]
    )
    expected = {}
    for entry in entries:
        name, version, *_ = split_filename(entry["filename"]) or ("", "", "")
        if name == "a-b" and version != "nightly":
            expected.setdefault(Version(version), set()).add(entry["url"])
    urls_by_version = {v: {file.url for file in listing[v]} for v in listing if listing[v]}
    assert list(urls_by_version.items()) == sorted(expected.items(), reverse=True)


def test_html_links_are_parsed_as_in_a_browser():
    text = """<!-- <a href="a-9.zip"> --><BASE HREF='/files/'><script>"<a href='a-8.zip'>"</script>
    <A data-requires-python=">=3.8" HREF = 'a-2%2Bcpu.zip?x=1&amp;y=2#sha256=AB'>x</A><a name=top>
    <a\nhref=a-1.zip title=it's data-yanked>"""
    page, _ = build_html_page(HtmlPage(text.encode()), "https://index.example/a/")
    files = [page.get_files("a", position)[0] for position in range(len(page.get_versions("a")))]
    assert [(f.url, f.sha256, f.requires_python, f.yanked) for f in files] == [
        ("https://index.example/files/a-2%2Bcpu.zip?x=1&y=2", "ab", ">=3.8", False),
        ("https://index.example/files/a-1.zip", None, None, True),
    ]


def test_metadata_parser_matches_packaging():
    texts = [
        (path / "METADATA").read_bytes()
        for path in Path(sysconfig.get_path("purelib")).glob("*.dist-info")
    ]
    texts.append(
        b"name: A\r\nLicense: x\r\n Requires-Dist: no\r\nVERSION: 1\r\nRequires-Dist: b;\r\n os_name=='nt'\r\n\r\nRequires-Dist: no"
    )
    for text in texts:
        expected, actual = parse_email(text)[0], parse_metadata(text)
        assert (actual.version, actual.requires_python) == (
            expected["version"],
            expected.get("requires_python"),
        )
        assert [r.split() for r in actual.requires] == [
            r.split() for r in expected.get("requires_dist", [])
        ]


def test_known_dependency_pages_are_prefetched_before_the_first_response(index, pins):
    index.add("jax", "0.12.2", ["opt-einsum"])
    index.add("jaxlib", "0.12.2")
    index.add("opt-einsum", "1")
    dependency_requested = threading.Event()

    def wait_for_request(handler, *response):
        index.is_concurrent = dependency_requested.wait(20)
        handler.send_full_response(*response)

    def record_request(handler, *response):
        dependency_requested.set()
        handler.send_full_response(*response)

    index.faults["/simple/jax/"] = iter([wait_for_request])
    index.faults["/simple/opt-einsum/"] = iter([record_request])
    pins("jax", "--platform", "linux-x86_64", "--python-version", "3.12")
    assert index.is_concurrent


def test_cache_dir_and_cache_clean_commands(index, cli, ok, tmp_path):
    cache_directory = tmp_path / "cache/accelpick"
    assert cli("cache", "dir").out == f"{cache_directory}\n"
    assert ok("cache", "clean")["freed"] == 0
    index.add("a", "1")
    ok("install", "a", "--venv", "env")
    for name in (f"pages-v1/{'0' * 40}.json", "notes/mine.txt", "code-v7/mine.py"):
        (cache_directory / name).parent.mkdir()
        (cache_directory / name).write_text("text")
    size = sum(path.stat().st_size for path in cache_directory.rglob("*") if path.is_file())
    assert ok("cache", "clean")["freed"] == size - 2 * len("text")
    assert {path.name for path in cache_directory.rglob("*")} == {
        "notes",
        "mine.txt",
        "code-v7",
        "mine.py",
    }
    assert run_python_code("import a; print(a.VERSION)") == "1"
    assert ok("cache", "dir", "--cache-dir", "elsewhere")["dir"] == str(tmp_path / "elsewhere")


def test_run_that_is_served_from_the_cache_does_not_import_requests(index):
    index.add("a", "1", ["b"])
    index.add("b", "1")
    code = (
        "import sys, accelpick; accelpick.lock(['a'], sys.argv[1]);"
        "print('requests' in sys.modules, 'urllib3' in sys.modules)"
    )
    outputs = [
        subprocess.check_output([sys.executable, "-c", code, filename], text=True)
        for filename in ("cold.txt", "warm.txt")
    ]
    assert outputs == ["True True\n", "False False\n"]


def test_default_index_url_matches_pip():
    usage = subprocess.check_output([sys.executable, "-m", "pip", "download", "--help"], text=True)
    assert f"(default{DEFAULT_INDEX_URL})" in "".join(usage.split())
