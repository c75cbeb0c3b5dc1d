"""An HTTP cache that stores the parsed form of a response instead of its body."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from accelpick.config.options import Options
from accelpick.errors import NetworkError
from accelpick.index import cache_control
from accelpick.index.cache import Cache
from accelpick.index.cache_control import FreshnessRecord
from accelpick.redaction import describe_url, strip_credentials
from accelpick.workers import MemoryIntensiveExecutor
lazy from accelpick.network.response import Response
lazy from accelpick.network.session import HttpSession

_CACHE_KIND = "pages"
# A smaller body needs little memory, so it does not wait in the queue behind large ones.
_MAX_INLINE_BODY_SIZE = 16_384


class ParsedResponse(NamedTuple):
    """A JSON `value`, or None for a missing resource, and the blocks of a binary `payload`."""

    value: Any
    payload: Sequence[bytes] = ()


class CacheResult(NamedTuple):
    """The `value` of a parsed response, and its `payload` if the response was just received."""

    value: Any
    payload: Sequence[bytes] | None = None
    is_stored: bool = True  # If so, `read_payload_range` can read the payload.


# Reads a response's body, and returns the function that parses it on another thread.
type ResponseReader = Callable[[Response], Callable[[], ParsedResponse]]


class _CacheEntry(NamedTuple):
    """What is stored about a response, besides its payload."""

    account_id: int | None
    freshness: FreshnessRecord
    value: Any
    payload_size: int

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        freshness = FreshnessRecord.from_json(data["stamp"])
        return cls(data.get("account"), freshness, data["value"], data["size"])

    def to_json(self) -> dict[str, Any]:
        return {
            "account": self.account_id,
            "stamp": self.freshness.to_json(),
            "value": self.value,
            "size": self.payload_size,
        }


class ResponseCache:
    """Serves a request from disk while it is fresh, and otherwise revalidates or repeats it.

    An entry is valid only for the account that `get_account_id` returned for its URL, because an
    index can list different files for each account.
    """

    def __init__(
        self,
        options: Options,
        cache: Cache,
        get_http_session: Callable[[], HttpSession],
        get_account_id: Callable[[str], int],
    ) -> None:
        self._options = options
        self._cache = cache
        self._get_http_session = get_http_session
        self._get_account_id = get_account_id
        self._parse_executor = MemoryIntensiveExecutor()

    def close(self) -> None:
        self._parse_executor.close()

    def read_payload_range(self, url: str, offset_from_end: int, size: int) -> bytes:
        """Return a part of the stored payload of `url`, which the caller must verify."""
        key = strip_credentials(url)
        return self._cache.read_payload_range(_CACHE_KIND, key, offset_from_end, size)

    def delete_entry(self, url: str) -> None:
        self._cache.delete_entry(_CACHE_KIND, strip_credentials(url))

    def fetch_resource(
        self,
        url: str,
        read_response: ResponseReader,
        headers: Mapping[str, str],
        *,
        method: str = "GET",
        allow_missing: bool,
        bypass_cache: bool = False,
    ) -> CacheResult:
        """Return the parsed response for `url`, from the cache or by `read_response`.

        Without `allow_missing`, an entry that records a missing resource is ignored.
        """
        options = self._options
        entry = None if bypass_cache else self._read_entry(url, allow_missing)
        if options.is_offline:
            if entry:
                return CacheResult(entry.value)
            raise NetworkError(f"{describe_url(url)} is not in the cache", options.offline_hint)
        if entry and not options.refresh and cache_control.is_fresh(entry.freshness):
            return CacheResult(entry.value)

        request_headers = dict(headers)
        if entry and entry.value:
            request_headers |= cache_control.get_conditional_headers(entry.freshness)
        if options.refresh:
            request_headers["Cache-Control"] = "max-age=0"
        request_time = time.time()

        def handle_response(response: Response) -> CacheResult:
            if entry and response.status == 304:
                task = partial(self._refresh_entry, url, response, request_time, entry)
            else:
                parse = read_response(response)
                task = partial(self._store_response, url, response, request_time, parse)
                if (response.content_length or math.inf) <= _MAX_INLINE_BODY_SIZE:
                    return task()
            return self._parse_executor.execute_task(task)

        return self._get_http_session().send_request(url, handle_response, request_headers, method)

    def _read_entry(self, url: str, allow_missing: bool) -> _CacheEntry | None:
        data = self._cache.read_entry(_CACHE_KIND, strip_credentials(url))
        account_id = self._get_account_id(url)
        if not data:
            return None
        entry = _CacheEntry.from_json(data)
        if entry.value is None and not allow_missing:
            return None
        if entry.account_id != account_id and not self._options.is_offline:
            return None
        return entry

    def _refresh_entry(
        self, url: str, response: Response, request_time: float, entry: _CacheEntry
    ) -> CacheResult:
        """Store `entry` again with the lifetime that the 304 `response` gives it."""
        freshness = cache_control.build_freshness_record(
            response.headers, request_time, entry.freshness
        )
        if freshness:
            payload = self.read_payload_range(url, entry.payload_size, entry.payload_size)
            self._write_entry(url, freshness, ParsedResponse(entry.value, [payload]))
        return CacheResult(entry.value)

    def _store_response(
        self,
        url: str,
        response: Response,
        request_time: float,
        parse: Callable[[], ParsedResponse],
    ) -> CacheResult:
        parsed = parse()
        freshness = cache_control.build_freshness_record(response.headers, request_time)
        # A 403 can mean a missing project, but also a temporary denial.
        if freshness and response.status != 403:
            is_stored = self._write_entry(url, freshness, parsed)
        else:
            self.delete_entry(url)
            is_stored = False
        return CacheResult(parsed.value, parsed.payload, is_stored)

    def _write_entry(self, url: str, freshness: FreshnessRecord, parsed: ParsedResponse) -> bool:
        payload_size = sum(map(len, parsed.payload))
        entry = _CacheEntry(self._get_account_id(url), freshness, parsed.value, payload_size)
        key = strip_credentials(url)
        return self._cache.write_entry(_CACHE_KIND, key, entry.to_json(), parsed.payload)
