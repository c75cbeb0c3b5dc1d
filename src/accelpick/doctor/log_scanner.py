"""A scanner that finds the messages of signatures.toml in a log of any size."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO, TYPE_CHECKING

from accelpick.doctor.error_location import EXCEPTION_PATTERN, ErrorLocation, parse_error_location
from accelpick.doctor.log_chunks import LineWindow, LogChunk, iter_chunks
from accelpick.doctor.log_severity import Severity, classify_severity
from accelpick.wheel_index.model import WheelIndex
from accelpick.wheel_index.signatures import list_wordings

if TYPE_CHECKING:
    from accelpick.wheel_index.tables.signatures import Signature

MAX_FORM_MATCH_COUNT = 4
MAX_QUOTE_LENGTH = 300
REGEX_PREFILTER_THRESHOLD = 100


@dataclass(frozen=True)
class SignatureMatch:
    """An occurrence of `signature` in a log."""

    signature: Signature
    matched_text: str  # Only the words that matched, so that a report discloses nothing else.
    groups: Mapping[str, str]
    line_number: int
    line: str  # This may have private data, so a report must not quote it.
    location: ErrorLocation
    is_warning: bool
    is_raised: bool  # The matched text is in the message of an exception.

    @property
    def fallback_level(self) -> int:
        return self.signature.get("fallback", 0)


@dataclass(frozen=True)
class _Matcher:
    """One wording of `signature`, which is at `signature_index` in signatures.toml."""

    signature: Signature
    signature_index: int
    keywords: Sequence[str]
    pattern: str

    @property
    def precedence(self) -> tuple[int, bool]:
        """A line belongs to the matcher for which this is lowest."""
        fallback_level = self.signature.get("fallback", 0)
        return fallback_level, "forms" in self.signature and not fallback_level

    @property
    def max_match_count(self) -> int:
        return MAX_FORM_MATCH_COUNT if "forms" in self.signature else 1

    def has_keyword(self, lowercase_line: str) -> bool:
        """Return True if `lowercase_line` contains one of `keywords`."""
        return any(keyword in lowercase_line for keyword in self.keywords)

    def search(self, window: LineWindow) -> re.Match[str] | None:
        """Return a match in the line of `window`, unless the signature excuses that line."""
        pattern = _compile_signature_pattern(self.pattern)
        if self.signature.get("fallback"):  # Its wildcards would join unrelated lines.
            match = pattern.search(window.text, window.line_start, window.line_end)
        else:
            match = window.search_wrapped(pattern)
        if not match:
            return None
        unless_pattern = self.signature.get("unless")
        if unless_pattern and re.search(unless_pattern, window.get_message_lines(match), re.I):
            return None
        return match


def scan_log(stream: IO[bytes], *, wheel_index: WheelIndex) -> list[SignatureMatch]:
    """Return the first matches of each signature in `stream`, in the order of the signatures.

    A line belongs to the first matcher that matches it. Most lines of a long log repeat with
    other numbers, so only those that are new after normalization are searched.
    """
    matchers = _create_matchers(wheel_index)
    # The matches of each signature, by its index and by the values of their groups.
    matches: dict[int, dict[frozenset[str], SignatureMatch]] = defaultdict(dict)
    for chunk in iter_chunks(stream):
        for position, matcher in enumerate(matchers):
            signature_matches = matches[matcher.signature_index]
            _collect_matches(chunk, matcher, matchers[:position], signature_matches)
    ordered_matches = [match for index in sorted(matches) for match in matches[index].values()]
    return sorted(ordered_matches, key=lambda match: match.fallback_level)


def _create_matchers(wheel_index: WheelIndex) -> list[_Matcher]:
    """Return a matcher for each wording of each signature, in the order of their precedence."""
    table = wheel_index.signatures
    matchers = [
        _Matcher(signature, index, wording["words"], wording["pattern"])
        for index, signature in enumerate(table["signature"])
        for wording in list_wordings(signature, table)
    ]
    return sorted(matchers, key=lambda matcher: matcher.precedence)


def _collect_matches(
    chunk: LogChunk,
    matcher: _Matcher,
    earlier_matchers: Sequence[_Matcher],
    matches: dict[frozenset[str], SignatureMatch],
) -> None:
    """Add to `matches` those of `matcher` in lines that none of `earlier_matchers` matches.

    Warnings and errors are limited separately, so that a warning never hides a later error.
    """

    def is_at_limit(*, is_warning: bool) -> bool:
        match_count = sum(match.is_warning == is_warning for match in matches.values())
        return match_count >= matcher.max_match_count

    if is_at_limit(is_warning=False):
        return
    for start, end in _list_candidate_lines(matcher, chunk):
        window = chunk.get_line_window(start, end)
        match = matcher.search(window)
        if not match:
            continue
        key = frozenset(filter(None, match.groupdict().values()))
        if key in matches and not matches[key].is_warning:
            continue
        preceding_text = chunk.get_preceding_text(start)
        severity = classify_severity(
            preceding_text, chunk.get_text(start, end), match[0], chunk.get_next_line(end)
        )
        is_warning = severity is Severity.WARNING
        is_redundant = is_warning and (key in matches or is_at_limit(is_warning=True))
        if severity is Severity.NONE or is_redundant or _is_matched(window, earlier_matchers):
            continue
        line = window.get_message_lines(match)
        message_offset = match.start() - window.get_message_start(match)
        matches[key] = SignatureMatch(
            matcher.signature,
            _quote_match(match),
            groups={name: value for name, value in match.groupdict().items() if value},
            line_number=chunk.get_line_number(start),
            line=line,
            location=parse_error_location(
                preceding_text, line, message_offset, window.text[window.line_end :]
            ),
            is_warning=is_warning,
            is_raised=not is_warning and bool(EXCEPTION_PATTERN.search(line, 0, message_offset)),
        )
        if is_at_limit(is_warning=False):
            return


def _is_matched(window: LineWindow, matchers: Sequence[_Matcher]) -> bool:
    """Return True if one of `matchers` matches the line of `window`."""
    lowercase_line = window.line.lower()
    return any(item.has_keyword(lowercase_line) and item.search(window) for item in matchers)


def _list_candidate_lines(matcher: _Matcher, chunk: LogChunk) -> list[tuple[int, int]]:
    """Return the spans of the lines of `chunk` that can match `matcher`, in order."""
    spans: set[tuple[int, int]] = set()
    for keyword in matcher.keywords:
        keyword_spans = chunk.find_lines(keyword)
        if len(keyword_spans) > REGEX_PREFILTER_THRESHOLD:
            # Decoding this many lines would take minutes, so the pattern filters them first.
            pattern = _compile_signature_pattern(matcher.pattern)
            keyword_spans = [span for span in keyword_spans if pattern.search(chunk.text, *span)]
        spans.update(keyword_spans)
    return sorted(spans)


@cache
def _compile_signature_pattern(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` with each bounded wildcard in an unnamed group, which a quote omits."""
    return re.compile(re.sub(r"(\.|\[\^[^\]]*\])\{0,\d+\}\??", r"(\g<0>)", pattern), re.I)


def _quote_match(match: re.Match[str]) -> str:
    """Return the text of `match`, with an ellipsis for each unnamed group."""
    unnamed_groups = set(range(1, match.re.groups + 1)) - set(match.re.groupindex.values())
    omitted_spans = [match.span(group) for group in unnamed_groups if (match[group] or "").strip()]
    quote = match[0]
    for start, end in sorted(omitted_spans, reverse=True):
        prefix = quote[: start - match.start()].rstrip()
        suffix = quote[end - match.start() :].lstrip()
        quote = f"{prefix} … {suffix}"
    return quote[:MAX_QUOTE_LENGTH]
