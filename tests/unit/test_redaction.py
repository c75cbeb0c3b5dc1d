"""Secrets are removed from URLs and from installer output."""

import re
from queue import SimpleQueue

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from accelpick.errors import InputError
from accelpick.redaction import (
    expand_variables,
    open_redaction_scope,
    redact_output,
    redact_secrets,
)
from accelpick.threads import map_parallel
from accelpick.urls import convert_to_url
from accelpick.workers import MemoryIntensiveExecutor, PrefetchExecutor

TOKEN = "k3Vq9zW7mXp2Lr8T"
HEX_TOKEN = "0f4a9c21e8b35d600f4a9c21e8b35d60"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:pw@h.example/simple", "https://h.example/simple"),
        ("https://user:12/pw@h.example/simple", "https://h.example/simple"),
        ("https://john.doe:p#w@h.example:8443/simple", "https://h.example:8443/simple"),
        ("https://user:a@b/c?d@h.example/simple", "https://h.example/simple"),
        ("https://user:two words@h.example/simple", "https://h.example/simple"),
        ("https://to/ken@nexus/simple", "https://nexus/simple"),
        ("git+https://user:1/pw@h.example/r.git@v1.0", "git+https://h.example/r.git@v1.0"),
        ("git+ssh://git:pw@h.example/r.git", "git+ssh://git@h.example/r.git"),
        ("s3://key:secret@bucket.example/a", "s3://bucket.example/a"),
        ("https://h.example/a.whl?token=x&raw=1#sha256=ab", "https://h.example/a.whl?raw=1#sha256=ab"),
        (f"https://h.example/a.whl?t={HEX_TOKEN}", "https://h.example/a.whl"),
        (f"https://h.example/a.whl?{TOKEN}", "https://h.example/a.whl"),
        ("https://h.example/a.whl#access_token=x", "https://h.example/a.whl"),
        ("https://h.example/a;token=x/b.whl?raw=1;key=y", "https://h.example/a/b.whl?raw=1"),
    ],
)  # fmt: skip
def test_secret_is_removed_from_a_url_in_text(url, expected):
    assert redact_secrets(f"cannot read '{url}': no") == f"cannot read '{expected}': no"
    assert redact_secrets(expected) == expected


@pytest.mark.parametrize(
    "path",
    [TOKEN, f"t/{HEX_TOKEN}", "eyJhbGciOiJ9.eyJzdWIi.Zk3J", "Zk3+q9Xw2LmP7vRt5w==", TOKEN.lower()],
)
def test_token_in_a_path_becomes_a_placeholder(path):
    redacted = redact_secrets(f"https://h.example/{path}/simple")
    assert re.fullmatch(r"https://h.example/(t/)?\$\{TOKEN_H_EXAMPLE_\w{4}\}/simple", redacted)
    assert redact_secrets(redacted) == redacted


def test_two_tokens_of_one_host_get_different_placeholders():
    assert redact_secrets(f"https://h.example/{TOKEN}/") != redact_secrets(
        f"https://h.example/{TOKEN[::-1]}/"
    )


@pytest.mark.parametrize(
    "url",
    [
        f"https://h.example/packages/ab/cd/{HEX_TOKEN}/a-1-py3-none-any.whl#md5={HEX_TOKEN}",
        "https://h.example/_packaging/123e4567-e89b-12d3-a456-426614174000/pypi/simple/",
        "https://h.example/MyCompanyPyPackages/cu12torch2cxx11abiTRUE/torch-2-9-cu128-py312/",
        f"https://h.example/a.whl?ref={HEX_TOKEN}&inline=false",
        "https://h.example/user@example.com/simple/",
        "http://h:8080/@scope/simple",
        "https://h.example/packages/py3/t/tensorflow-estimator/a.whl",
        "git+https://h.example/a/b@feat/e2e-s3-k8s-py312",
        "git+ssh://git@myhost/a/b.git@release.candidate/x",
        "http://h.example:9000/a.whl?user=a@b.example",
        "git+ssh://git@h.example/r.git@release/1.x#subdirectory=keys",
        "git+http://h:8080/r.git@feature/x",
        f"file:///tmp/{TOKEN}/a@b.example/",
    ],
)
def test_url_without_a_secret_is_unchanged(url):
    assert redact_secrets(url) == convert_to_url(url) == url


@given(st.text("ab1:/?#@ .%", min_size=1, max_size=8))
@example("@.?")
@example("@a.b#")
@example("@./")
def test_password_with_any_punctuation_is_hidden(prefix):
    # This is a valid URL for another host, so its remainder is a path.
    assume(not re.match(r"[^/?#]*@\w+(\.\w+)+\.?/", prefix))
    url = f"https://user:{prefix}SECRET@h.example/simple"
    try:
        text = redact_secrets(convert_to_url(url))
    except InputError as error:
        text = error.format_report()
    assert "SECRET" not in text


def test_token_without_a_scheme_is_removed_from_installer_output():
    assert redact_output(f"  + tool 1 h.example/{TOKEN}/main") == "  + tool 1 h.example/***/main"


def test_worker_threads_share_the_redaction_scope(monkeypatch):
    monkeypatch.setenv("WORKER_FEED", HEX_TOKEN)
    template = "https://h.example/${WORKER_FEED}/simple"
    prefetch_executor, parse_executor = PrefetchExecutor(), MemoryIntensiveExecutor()
    prefetched = SimpleQueue()
    with open_redaction_scope():
        with open_redaction_scope():
            url = expand_variables(template)
        prefetch_executor.start_workers()
        prefetch_executor.submit_task(lambda: prefetched.put(redact_secrets(url)))
        assert prefetched.get(timeout=20) == template
        assert parse_executor.execute_task(lambda: redact_secrets(url)) == template
        assert map_parallel(redact_secrets, [url], 1) == [template]
    assert parse_executor.execute_task(lambda: redact_secrets(url)) == url
    prefetch_executor.close()
    parse_executor.close()
