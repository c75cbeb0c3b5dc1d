"""HTTP caching rules: how long a response stays fresh, and how it is revalidated."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Self
lazy from email.utils import mktime_tz, parsedate_tz

DEFAULT_LIFETIME_SECONDS = 600  # For a response without Cache-Control or Expires.
_MAX_AGE_DIGITS = 12
_STORED_HEADERS = ("Cache-Control", "Pragma", "Expires", "ETag", "Last-Modified")
_VALIDATORS_BY_CONDITION = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}


class FreshnessRecord(NamedTuple):
    """The caching headers of a response that is fresh for `lifetime` seconds from its request."""

    request_time: float
    lifetime: float
    headers: Mapping[str, str]

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["from"], data["for"], data["headers"])

    def to_json(self) -> dict[str, Any]:
        return {"from": self.request_time, "for": self.lifetime, "headers": self.headers}


def build_freshness_record(
    headers: Mapping[str, str], request_time: float, previous: FreshnessRecord | None = None
) -> FreshnessRecord | None:
    """Return the record for a response with `headers`, or None if it must not be stored.

    For a 304, `previous` supplies the headers that the response omits.
    """
    stored_headers = dict(previous.headers) if previous else {}
    stored_headers |= {name: headers[name] for name in _STORED_HEADERS if name in headers}
    directives = stored_headers.get("Cache-Control", stored_headers.get("Pragma", "")).lower()
    if "no-store" in directives or headers.get("Vary") == "*":
        return None
    lifetime: float = DEFAULT_LIFETIME_SECONDS
    if "no-cache" in directives:
        lifetime = 0
    elif max_age := re.search(r'max-age="?(\d*)', directives):
        lifetime = int(max_age[1][:_MAX_AGE_DIGITS] or 0)
    elif "Expires" in stored_headers:
        response_time = _parse_http_date(headers.get("Date", "")) or request_time
        lifetime = _parse_http_date(stored_headers["Expires"]) - response_time
    age = headers.get("Age", "")
    if age.isdecimal():
        lifetime -= int(age)
    return FreshnessRecord(request_time, lifetime, stored_headers)


def _parse_http_date(date: str) -> float:
    """Return `date` as a timestamp, or 0 if it is invalid."""
    fields = parsedate_tz(date)
    return mktime_tz(fields) if fields and 1970 <= fields[0] < 10_000 else 0


def is_fresh(record: FreshnessRecord) -> bool:
    """Return True if `record` is within its lifetime, and the clock has not been set back."""
    return 0 <= time.time() - record.request_time < record.lifetime


def get_conditional_headers(record: FreshnessRecord) -> dict[str, str]:
    """Return the request headers that revalidate the response of `record`."""
    return {
        condition: record.headers[validator]
        for condition, validator in _VALIDATORS_BY_CONDITION.items()
        if validator in record.headers
    }
