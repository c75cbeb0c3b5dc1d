"""Transport adapters, which apply the user's proxy and TLS settings to each origin."""

from __future__ import annotations

import os
import ssl
import sys
from importlib.util import find_spec
from typing import Any, override
from urllib.parse import urlsplit

import certifi
import urllib3
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, select_proxy, should_bypass_proxies

from accelpick.errors import InputError
from accelpick.network.auth import format_basic_auth_header
from accelpick.network.credentials import parse_url_credentials
from accelpick.network.settings import NetworkSettings
from accelpick.urls import is_url
from accelpick.workers import MAX_WORKERS, SingleFlightCache

POOL_SIZE = MAX_WORKERS + 1  # One connection is for the main thread.
_CA_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


class OriginAdapter(HTTPAdapter):
    """An adapter for one origin, whose proxy, TLS context and connection pool are chosen once."""

    def __init__(
        self,
        origin: str,
        proxy_url: str | None,
        ssl_context: ssl.SSLContext | None,
        proxy_ssl_context: ssl.SSLContext | None,
    ) -> None:
        # The session retries, because an adapter returns before the body is read.
        super().__init__(pool_maxsize=POOL_SIZE, max_retries=urllib3.Retry(False))
        self._proxies = {"all": proxy_url} if proxy_url else {}
        manager = self.poolmanager
        if proxy_url:
            manager = self._create_proxy_manager(proxy_url, proxy_ssl_context)
        tls_settings = {}
        if ssl_context:
            tls_settings = {"ssl_context": ssl_context, "cert_reqs": ssl_context.verify_mode}
        self._pool = manager.connection_from_url(origin, tls_settings)

    def _create_proxy_manager(self, proxy_url: str, ssl_context: ssl.SSLContext | None) -> Any:
        if proxy_url.startswith("socks") and not find_spec("socks"):
            raise InputError("a SOCKS proxy needs PySocks", "install it beside accelpick")
        try:
            if ssl_context:
                return self.proxy_manager_for(proxy_url, proxy_ssl_context=ssl_context)
            return self.proxy_manager_for(proxy_url)
        except ValueError:
            hint = "write it like http://user:password@host:3128, and percent-encode any # or /"
            raise InputError("the proxy's address is not a valid URL", hint) from None

    @override
    def close(self) -> None:
        """Close the idle connections now, and the others when their requests end."""
        super().close()
        self._pool.close()

    @override
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        return self._pool

    @override
    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Leave the pool unchanged. The base class would add certifi's CAs to the user's bundle."""

    @override
    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        """Return the request target, which is an absolute URL for a forwarding proxy."""
        return super().request_url(request, self._proxies) if self._proxies else request.path_url

    @override
    def build_response(self, req: PreparedRequest, resp: Any) -> Response:
        """Return a response with only `raw`. The base class copies headers and parses cookies."""
        response = Response.__new__(Response)
        response.raw = resp
        return response

    @override
    def proxy_headers(self, proxy: str) -> dict[str, str]:
        """Return the proxy's credentials. The base class needs a password, and only Latin-1."""
        credentials = parse_url_credentials(proxy)
        return {"Proxy-Authorization": format_basic_auth_header(credentials)} if credentials else {}


class AdapterFactory:
    """Creates adapters from `settings` and from environment variables."""

    def __init__(self, settings: NetworkSettings) -> None:
        self._settings = settings
        self._ssl_contexts: SingleFlightCache[ssl.SSLContext] = SingleFlightCache()

    def create_adapter(self, origin: str) -> OriginAdapter:
        """Return a new adapter for `origin`. Raise InputError if a setting is invalid."""
        proxy_url = self._find_proxy_url(origin)
        ssl_context = proxy_ssl_context = None
        if origin.startswith("https:"):
            is_trusted = self._is_trusted_host(origin)
            if is_trusted:
                urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
            ssl_context = self._get_ssl_context(ssl.CERT_NONE if is_trusted else ssl.CERT_REQUIRED)
        if proxy_url and proxy_url.startswith("https"):
            proxy_ssl_context = self._get_ssl_context(ssl.CERT_REQUIRED)
        return OriginAdapter(origin, proxy_url, ssl_context, proxy_ssl_context)

    def _find_proxy_url(self, origin: str) -> str | None:
        settings = self._settings
        proxy = settings.proxy
        if not proxy:
            if settings.no_proxy and should_bypass_proxies(origin, ",".join(settings.no_proxy)):
                return None
            proxy = settings.proxies_by_scheme.get(urlsplit(origin).scheme)
        if not (proxy or settings.ignore_proxy_variables):
            proxy = _find_system_proxy(origin)
        if not proxy:
            return None
        return proxy if is_url(proxy) else f"http://{proxy}"

    def _is_trusted_host(self, origin: str) -> bool:
        """Return True if the user has disabled certificate verification for `origin`."""
        parts = urlsplit(origin)
        names = {parts.hostname, parts.netloc, f"{parts.hostname}:{parts.port or 443}"}
        return not names.isdisjoint(self._settings.trusted_hosts)

    def _get_ssl_context(self, verify_mode: ssl.VerifyMode) -> ssl.SSLContext:
        """Return a context that all origins share, because loading the CAs takes 20 ms."""
        return self._ssl_contexts.get_or_compute(
            verify_mode, lambda: self._create_ssl_context(verify_mode)
        )

    def _create_ssl_context(self, verify_mode: ssl.VerifyMode) -> ssl.SSLContext:
        context = urllib3.util.create_urllib3_context(cert_reqs=verify_mode)
        bundles = [self._settings.cert, *map(os.environ.get, _CA_BUNDLE_VARIABLES)]
        configured_bundle = next(filter(None, bundles), None)
        path = os.path.expanduser(configured_bundle or certifi.where())
        try:
            if os.path.isdir(path):
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(cafile=path)
            if not configured_bundle:  # A company's CA is usually in the system's store.
                context.load_default_certs()
            if self._settings.client_cert:
                path = os.path.expanduser(self._settings.client_cert)
                context.load_cert_chain(path)
        except OSError as error:
            raise InputError(f"cannot load the certificates in {path}: {error}") from None
        return context


def _find_system_proxy(origin: str) -> str | None:
    """Return the proxy for `origin` from the environment, or from macOS's or Windows's settings."""
    if sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    return select_proxy(origin, get_environ_proxies(origin))
