"""Tokens in the path of a configured URL are redacted, and names and public identifiers are not."""

import random
import string

import pytest

from accelpick.config.url_tokens import record_index_tokens, record_registry_tokens
from accelpick.redaction import open_redaction_scope, redact_output, redact_secrets

COMMIT = "0f4a9c21e8b35d600f4a9c21e8b35d6012345678"
UUID = "123e4567-e89b-12d3-a456-426614174000"


@pytest.fixture
def redact_index_url(wheel_index):
    def redact_url(url):
        with open_redaction_scope():
            record_index_tokens([url], wheel_index)
            return redact_secrets(url)

    return redact_url


@pytest.mark.parametrize(
    ("template", "token"),
    [
        ("https://h.example/{}/simple", COMMIT),
        ("https://user:password@h.example/feed/{}", UUID),
        ("https://h.example/5.1.0-{}", COMMIT),
        ("https://h.example/{}/simple", "xkqzvhtrwpmdnbcf"),
        ("https://dl.cloudsmith.io/{}/owner/repository/python/simple/", "chosen"),
        ("https://packagecloud.io/priv/{}/owner/repository/pypi/simple", "chosen"),
        ("https://repo.anaconda.cloud/repo/t/{}/main", "chosen"),
    ],
)
def test_token_of_an_index_becomes_a_variable(redact_index_url, template, token):
    redacted = redact_index_url(template.format(token))
    assert token not in redacted
    assert "${TOKEN_" in redacted
    assert redact_index_url(redacted) == redacted


@pytest.mark.parametrize(
    "url",
    [
        "https://h.example/mycompanypackages/MyCompanyPyPackages/team42-mlplatform-prod/simple",
        "https://h.example/scientific-python-nightly-wheels/20260101T120000Z-snapshot",
        "https://h.example/cu12torch2cxx11abiTRUE/manylinux2014_x86_64/torch-2.9.0+cu128.html",
        "https://dl.cloudsmith.io/public/owner/repository/python/simple/",
        f"https://wheels.vllm.ai/{COMMIT}",
        f"https://pkgs.dev.azure.com/company/{UUID}/_packaging/{UUID}/pypi/simple/",
    ],
)
def test_index_without_a_token_is_unchanged(redact_index_url, url):
    assert redact_index_url(url) == url


@pytest.mark.parametrize(
    "alphabet", [string.ascii_letters, string.ascii_lowercase, string.ascii_uppercase, "abcdef"]
)
def test_random_tokens_are_redacted(redact_index_url, alphabet):
    generator = random.Random(0)
    for _ in range(200):
        token = "".join(generator.choices(alphabet + string.digits, k=20))
        assert token not in redact_index_url(f"https://h.example/{token}/simple")


def test_file_url_loses_the_token_of_its_index_and_keeps_its_digest(wheel_index):
    digest = COMMIT[::-1]
    url = f"https://files.example/{COMMIT}/{digest}/a.whl"
    with open_redaction_scope():
        record_index_tokens([f"https://h.example/{COMMIT}/simple"], wheel_index)
        record_registry_tokens([url], wheel_index)
        assert redact_secrets(url).endswith(f"}}/{digest}/a.whl")
        assert redact_output(f"h.example/{COMMIT}/a") == "h.example/***/a"
    assert redact_secrets(url) == url
