"""The requests session through which accelpick sends every HTTP request."""

from __future__ import annotations

import re
import string
from collections import defaultdict
from collections.abc import Callable, Mapping
from http import HTTPStatus
from time import monotonic
from typing import Any, override
from urllib.parse import quote, urljoin

import requests
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar

from accelpick import limits
from accelpick.errors import InputError, NetworkError
from accelpick.network.adapter import AdapterFactory, OriginAdapter
from accelpick.network.auth import IndexAuth
from accelpick.network.credentials import CredentialProvider
from accelpick.network.response import Response
from accelpick.network.retries import TRANSPORT_ERRORS, RetryBudget
from accelpick.network.settings import NetworkSettings
from accelpick.redaction import describe_url, find_placeholders
from accelpick.urls import get_url_origin
from accelpick.version import __version__
from accelpick.workers import SingleFlightCache

TRIAL_TIMEOUT_SECONDS = 5  # A host that a firewall hides must not delay an error for long.
DEFAULT_TIMEOUT_SECONDS = 30.0
# devpi serves a project's page at its short URL only if the User-Agent names an installer.
USER_AGENT = f"accelpick/{__version__} (like pip/26)"
_DEFAULT_HEADERS = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}


class HttpSession(requests.Session):
    """A thread-safe session that keeps connections, credentials and cookies apart by origin.

    Call `send_request`. No request is retried once `is_cancelled` returns True.
    """

    def __init__(
        self,
        settings: NetworkSettings,
        credential_provider: CredentialProvider,
        is_cancelled: Callable[[], bool],
    ) -> None:
        super().__init__()
        self._timeout = settings.timeout or DEFAULT_TIMEOUT_SECONDS
        self._trial_deadline = settings.trial_deadline
        self._authentication_by_prefix = settings.authentication_by_prefix
        self._credential_provider = credential_provider
        self._is_cancelled = is_cancelled
        self._adapter_factory = AdapterFactory(settings)
        self._adapters_by_origin: SingleFlightCache[OriginAdapter] = SingleFlightCache()
        # A company's gateway can require its cookie. `self.cookies` is never sent, because one jar
        # does not distinguish the ports of a host.
        self._cookies_by_origin = defaultdict[str, RequestsCookieJar](RequestsCookieJar)

    @override
    def get_adapter(self, url: str) -> OriginAdapter:
        origin = get_url_origin(url)
        return self._adapters_by_origin.get_or_compute(
            origin, lambda: self._adapter_factory.create_adapter(origin)
        )

    @override
    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        """Pass `request` to its adapter, and leave any redirect to `_follow_redirects`.

        requests reads a redirect's body without a size limit, even with `allow_redirects=False`.
        It also follows HTTPS to HTTP, and keeps the credentials from HTTP to HTTPS.
        """
        assert request.url
        return self.get_adapter(request.url).send(request, **kwargs)

    @override
    def close(self) -> None:
        for adapter in self._adapters_by_origin.list_results():
            adapter.close()

    def send_request[T](
        self,
        url: str,
        handle_response: Callable[[Response], T],
        headers: Mapping[str, str] | None = None,
        method: str = "GET",
    ) -> T:
        """Request `url`, and return the result of `handle_response` for the final response.

        A transient failure repeats both steps, with the current content of `headers`. Every
        transport error is raised as NetworkError.
        """
        _require_no_placeholder(url)
        retries = RetryBudget(url)
        while True:
            try:
                response = self._follow_redirects(method, url, headers or {})
                try:
                    if not retries.should_retry(response):
                        return handle_response(response)
                    retries.apply_retry_after(response)
                finally:
                    response.release_connection()
            except TRANSPORT_ERRORS as error:
                retries.record_error(error)
            if self._is_cancelled() or self._trial_deadline:
                raise NetworkError(f"{describe_url(url)} failed, and is no longer needed")
            retries.wait_for_retry()

    def _follow_redirects(
        self, method: str, initial_url: str, headers: Mapping[str, str]
    ) -> Response:
        """Return the final response, after any redirects and any retry with the keyring."""
        url = initial_url
        # Besides the redirects, there is the first request and one with the keyring's credentials.
        for _ in range(limits.MAX_REDIRECTS + 2):
            policy = self._get_authentication_policy(_strip_userinfo(url))
            auth = IndexAuth(self._credential_provider, url, initial_url, policy)
            response = self._send_once(method, _strip_userinfo(url), headers, auth)
            if location := response.raw.get_redirect_location():
                url = _resolve_redirect_url(response.url, location)
            elif response.status != HTTPStatus.UNAUTHORIZED or not auth.refresh_credentials():
                return response
            response.release_connection()
        raise NetworkError(
            f"{describe_url(initial_url)} redirects more than {limits.MAX_REDIRECTS} times"
        )

    def _get_authentication_policy(self, url: str) -> str | None:
        prefixes = filter(url.startswith, self._authentication_by_prefix)
        return self._authentication_by_prefix.get(max(prefixes, key=len, default=""))

    def _get_timeout(self, url: str) -> float:
        if self._trial_deadline is None:
            return self._timeout
        remaining_seconds = self._trial_deadline - monotonic()
        if remaining_seconds <= 0:
            raise NetworkError(f"the deadline passed before {describe_url(url)} was requested")
        return min(self._timeout, remaining_seconds, TRIAL_TIMEOUT_SECONDS)

    def _send_once(
        self, method: str, url: str, headers: Mapping[str, str], auth: IndexAuth
    ) -> Response:
        cookies = self._cookies_by_origin[get_url_origin(url)]
        request = requests.PreparedRequest()
        # `prepare` would also process a body and hooks, and search an empty cookie jar.
        request.prepare_method(method)
        request.prepare_url(url, None)
        request.prepare_headers({**_DEFAULT_HEADERS, **headers})
        if cookies:
            request.prepare_cookies(cookies)
        response = self.send(auth(request), stream=True, timeout=self._get_timeout(url))
        if "Set-Cookie" in response.raw.headers:
            extract_cookies_to_jar(cookies, request, response.raw)  # type: ignore[no-untyped-call]
        return Response(url, response.raw)


def _require_no_placeholder(url: str) -> None:
    """Raise InputError if `url` still has a `${NAME}`, which means that the variable is not set."""
    if "${" in url and (placeholders := find_placeholders(url)):
        name = placeholders[0][1]
        raise InputError(f"{describe_url(url)} needs the variable {name}, which is not set")


def _strip_userinfo(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1) if "@" in url else url


def _resolve_redirect_url(url: str, location: str) -> str:
    """Return `location` as an absolute URL, whose scheme must be HTTPS or that of `url`."""
    allowed_prefixes = ("https://", url.partition(":")[0] + "://")
    try:
        # Headers are decoded as Latin-1, so this percent-encodes the bytes that were sent.
        target_url = urljoin(url, quote(location, string.punctuation, "latin-1"))
        if get_url_origin(target_url).startswith(allowed_prefixes):
            return target_url
    except ValueError, InputError:
        target_url = location
    raise NetworkError(
        f"{describe_url(url)} redirects to {describe_url(target_url)}, which is not safe to follow"
    )
