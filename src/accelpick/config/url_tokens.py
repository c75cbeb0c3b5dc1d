"""Finding the tokens in the URLs that a user has configured, so that they are redacted.

An arbitrary URL often has a digest in its path. The URL of an index seldom does, so there every
long segment that is not a name counts as a token.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from accelpick.redaction import (
    BUILD_WORD,
    MINIMUM_TOKEN_LENGTH,
    record_path_tokens,
    strip_credentials,
)
from accelpick.wheel_index.model import WheelIndex

_UUID = r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
_FILE_NAME = r"(?i).*\.(html?|json|whl)"
_TIMESTAMP = r"(?<![A-Za-z\d])20\d{6}T\d{4,6}Z?"
# An abbreviation such as s3, k8s or dgpu is too short to be told from random text.
_MAXIMUM_ABBREVIATION_LENGTH = 5
# A segment is a token if this many of its characters are in parts that are not names.
_MINIMUM_OPAQUE_LENGTH = 12
_MINIMUM_MIXED_LENGTH = 8  # The same, for a segment with both cases.
# Words have more vowels than random letters, and fewer of the letters j, q, v, w, x and z.
_MINIMUM_VOWEL_RATIO = 0.25
_MAXIMUM_RARE_LETTER_RATIO = 0.16
_MAXIMUM_WORD_LENGTH = 10
_MINIMUM_MEAN_WORD_LENGTH = 3.5


def _is_pronounceable(letters: str) -> bool:
    if re.search(r"[^aeiouy]{7}|^[a-f]+$", letters):
        return False
    has_vowels = len(re.findall(r"[aeiouy]", letters)) >= _MINIMUM_VOWEL_RATIO * len(letters)
    rare_letter_count = len(re.findall(r"[jqvwxz]", letters))
    return has_vowels and rare_letter_count <= max(1, _MAXIMUM_RARE_LETTER_RATIO * len(letters))


def _is_name(part: str) -> bool:
    """Return True if the alphanumeric `part` is an abbreviation, a number, or words."""
    if part.isdigit():
        return len(part) < MINIMUM_TOKEN_LENGTH
    text = BUILD_WORD.sub("", part)
    if len(text) <= _MAXIMUM_ABBREVIATION_LENGTH:
        return not re.search(r"[a-z\d][A-Z]|[A-Z]{2}[a-z]", text)
    letters = re.sub(r"\d+$|20\d\d+", "", text, count=1)  # A name can have a number or a date.
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", letters)
    if not letters.isalpha() or len(letters) < _MINIMUM_MEAN_WORD_LENGTH * len(words):
        return False
    is_one_word = len(words) == 1 and len(part) <= _MAXIMUM_WORD_LENGTH
    return is_one_word or _is_pronounceable(letters.lower())


def is_opaque_segment(segment: str) -> bool:
    """Return True if the path `segment` is long enough for a token, and is not made of names."""
    text = unquote(segment)
    if len(text) < MINIMUM_TOKEN_LENGTH or re.fullmatch(_FILE_NAME, text):
        return False
    if re.fullmatch(_UUID, text):
        return True
    parts = re.findall(r"[A-Za-z\d]+", re.sub(_TIMESTAMP, "", text))
    opaque_length = sum(len(part) for part in parts if not _is_name(part))
    has_mixed_case = text not in (text.lower(), text.upper())
    return opaque_length >= (_MINIMUM_MIXED_LENGTH if has_mixed_case else _MINIMUM_OPAQUE_LENGTH)


def _iter_addresses(urls: Iterable[str | None]) -> Iterator[str]:
    """Yield the host and the path of each HTTP URL in `urls`."""
    for url in urls:
        if match := re.match(r"(?i)https?://([^?#]*)", strip_credentials(url or "")):
            yield match[1]


def record_registry_tokens(urls: Iterable[str | None], wheel_index: WheelIndex) -> None:
    """Redact the segments of `urls` in which a known registry takes a token."""
    for address in _iter_addresses(urls):
        for pattern in wheel_index.registries["token_urls"]:
            if match := re.match(pattern, address):
                record_path_tokens([match[1]])


def record_index_tokens(urls: Iterable[str | None], wheel_index: WheelIndex) -> None:
    """Redact the tokens in `urls`, each of which is an index, a find-links page or a channel."""
    urls = list(urls)
    record_registry_tokens(urls, wheel_index)
    for address in _iter_addresses(urls):
        tokens = list(filter(is_opaque_segment, address.split("/")[1:]))
        patterns = wheel_index.registries["identifier_urls"]
        if not any(re.match(pattern, address) for pattern in patterns):
            record_path_tokens(tokens)
