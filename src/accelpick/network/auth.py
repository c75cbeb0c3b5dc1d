"""Basic authentication for requests, with credentials from a URL, netrc or the keyring."""

from __future__ import annotations

from base64 import b64encode

from requests import PreparedRequest
from requests.auth import AuthBase

from accelpick.errors import InputError
from accelpick.network.credentials import (
    BasicCredentials,
    CredentialProvider,
    parse_url_credentials,
)
from accelpick.redaction import describe_url
from accelpick.urls import get_url_origin


def format_basic_auth_header(credentials: BasicCredentials) -> str:
    """Return the header value for `credentials`, in Latin-1 as pip sends it, or else in UTF-8."""
    text = f"{credentials.username}:{credentials.password}"
    encoding = "latin-1" if max(text) <= "\xff" else "utf-8"
    return "Basic " + b64encode(text.encode(encoding)).decode()


class IndexAuth(AuthBase):
    """Authenticates one request to `url`, which is `initial_url` or a redirect target of it.

    The credentials in `initial_url` apply only to its origin. `policy` is uv's `authenticate`.
    """

    def __init__(
        self, provider: CredentialProvider, url: str, initial_url: str, policy: str | None = None
    ) -> None:
        self._provider = provider
        self._url = url
        self._url_credentials = parse_url_credentials(url)
        if not self._url_credentials and get_url_origin(url) == get_url_origin(initial_url):
            self._url_credentials = parse_url_credentials(initial_url)
        self._is_disabled = policy == "never"
        self._credentials = None if self._is_disabled else self._find_credentials()
        if policy == "always" and not self._credentials:
            provider.load_keyring_credentials(url)
            self._credentials = self._find_credentials()
            if not self._credentials:
                raise InputError(
                    f"{describe_url(url)} has no credentials, despite uv's authenticate setting",
                    "put them in UV_INDEX_<NAME>_USERNAME and _PASSWORD, .netrc or the keyring",
                )

    def _find_credentials(self) -> BasicCredentials | None:
        return self._provider.get_credentials(self._url, self._url_credentials)

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        if self._credentials:
            request.headers["Authorization"] = format_basic_auth_header(self._credentials)
        return request

    def refresh_credentials(self) -> bool:
        """Query the keyring after a 401. Return True if that changes the credentials."""
        if self._is_disabled or not self._provider.load_keyring_credentials(self._url):
            return False
        return self._find_credentials() != self._credentials
