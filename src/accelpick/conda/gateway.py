"""Downloading and caching the repodata of channels, through py-rattler's gateway."""

from __future__ import annotations

import asyncio
import json
import os
import warnings
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal
from urllib.parse import urlsplit

import rattler
from rattler import RepoDataRecord
from rattler.exceptions import ConfigError, GatewayError, GatewayWarning

from accelpick.conda.condarc import Condarc
from accelpick.conda.repodata_validation import discard_invalid_repodata
from accelpick.conda.request import CondaRequest
from accelpick.errors import InputError, NetworkError
from accelpick.index.cache import Cache
from accelpick.models.conda_record import redact_channel_url
from accelpick.network.credentials import parse_url_credentials
from accelpick.prefixes import is_writable
from accelpick.redaction import strip_channel_credentials, strip_credentials
from accelpick.threads import map_parallel
from accelpick.urls import is_url
from accelpick.version import __version__

TIMEOUT_SECONDS = 300


def run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` in a thread, because the caller may have an event loop, as a notebook has."""
    return map_parallel(asyncio.run, [coroutine], 1)[0]


def _get_credentials_by_host(urls: Sequence[str]) -> dict[str, Any] | None:
    """Return the credentials in `urls` in py-rattler's format, or None if a host has several."""
    pairs = {
        (urlsplit(url).hostname or "", credentials)
        for url in urls
        if (credentials := parse_url_credentials(url))
    }
    credentials_by_host = {
        host: {"BasicHTTP": {"username": username, "password": password}}
        for host, (username, password) in pairs
    }
    return credentials_by_host if len(credentials_by_host) == len(pairs) else None


def _render_client_config(
    condarc: Condarc, urls: Sequence[str], credentials_file: Path | None
) -> str:
    """Return py-rattler's configuration in TOML.

    py-rattler stores the URLs that it is given in its cache. It therefore gets their passwords from
    `credentials_file`, and their tokens from a mirror of each channel.
    """
    lines = []
    if condarc.ssl_verify.lower() in ("false", "no", "off", "0"):
        lines.append("tls-no-verify = true")
    if credentials_file:
        lines.append(f"authentication-override-file = {json.dumps(str(credentials_file))}")
    lines.append("[mirrors]")
    token_urls = {strip_channel_credentials(url): strip_credentials(url) for url in urls}
    for public_url, token_url in token_urls.items():
        if public_url != token_url:
            lines.append(f"{json.dumps(public_url)} = {json.dumps([token_url])}")
    lines.append("[proxy-config]")
    for scheme in ("http", "https"):
        if proxy := os.path.expandvars(condarc.proxy_servers.get(scheme, "")):
            proxy_url = proxy if is_url(proxy) else f"http://{proxy}"
            lines.append(f"{scheme} = {json.dumps(proxy_url)}")
    return "\n".join(lines)


@contextmanager
def _use_ca_bundle(path: str) -> Iterator[None]:
    """Set SSL_CERT_FILE or SSL_CERT_DIR to `path`. py-rattler has no other way to take it."""
    variable = "SSL_CERT_DIR" if os.path.isdir(path) else "SSL_CERT_FILE"
    previous_path = os.environ.get(variable)
    if os.path.exists(path):
        os.environ[variable] = path
    try:
        yield
    finally:
        os.environ.pop(variable, None)
        if previous_path:
            os.environ[variable] = previous_path


def _create_client(condarc: Condarc, urls: Sequence[str]) -> rattler.Client:
    # The client reads the credentials file when it is created, so the file can then be deleted.
    with TemporaryDirectory(prefix="accelpick-") as temporary_directory:
        credentials_file = None
        if credentials_by_host := _get_credentials_by_host(urls):
            credentials_file = Path(temporary_directory, "credentials.json")
            credentials_file.write_text(json.dumps(credentials_by_host))
        config_text = _render_client_config(condarc, urls, credentials_file)
        try:
            config = rattler.Config.from_toml(config_text)
        except ConfigError, ValueError:
            hint = "percent-encode any # or / in a password"
            raise InputError("conda's proxy_servers are not URLs", hint) from None
        ca_path = os.path.expandvars(condarc.cacert_path or condarc.ssl_verify)
        with _use_ca_bundle(os.path.expanduser(ca_path)):
            user_agent = f"accelpick/{__version__}"
            return rattler.Client.from_config(
                config, user_agent=user_agent, timeout=TIMEOUT_SECONDS
            )


def _is_parse_error(error: GatewayError) -> bool:
    """Return True if py-rattler could not parse a response.

    It raises one type, without fields, for all failures of the gateway, so only the text tells.
    """
    return "failed to parse" in str(error)


class ChannelGateway:
    """The channels of a request, for one subdir and noarch."""

    # That of the last query, which py-rattler's solver also takes.
    rattler_gateway: rattler.Gateway

    def __init__(self, request: CondaRequest, subdir: str) -> None:
        self.subdirs: list[Any] = [subdir, "noarch"]
        self._options = request.options
        self._condarc = request.condarc
        self._is_offline = request.options.offline or request.condarc.offline
        self._channel_urls = [
            url for channel in request.channels for url in request.list_channel_urls(channel)
        ]
        # If a host has several credentials, they stay in the URLs, which must not be cached.
        can_strip_credentials = _get_credentials_by_host(self._channel_urls) is not None
        self._authenticated_url_by_query_url = {
            strip_channel_credentials(url) if can_strip_credentials else url: url
            for url in self._channel_urls
        }
        self._cache_directory = Cache(self._options.cache_dir).get_directory("conda")
        is_cache_usable = self._is_offline or is_writable(self._cache_directory)
        if not (can_strip_credentials and is_cache_usable):
            # It is deleted when this object is.
            self._temporary_directory = TemporaryDirectory(
                prefix="accelpick-", ignore_cleanup_errors=True
            )
            self._cache_directory = Path(self._temporary_directory.name)
        self._client = _create_client(request.condarc, self._channel_urls)

    def fetch_records(self, names: Sequence[str]) -> list[RepoDataRecord]:
        """Return the records of `names` and of all their dependencies, in channel order."""
        urls = list(self._authenticated_url_by_query_url)
        batches = self._run_query(lambda gateway: gateway.query([*urls], self.subdirs, [*names]))
        records = [record for batch in batches for record in batch]
        self._restore_credentials(records)
        return records

    def fetch_package_names(self) -> list[str]:
        """Return the names of all packages in the channels."""
        urls = list(self._authenticated_url_by_query_url)
        names = self._run_query(lambda gateway: gateway.names([*urls], self.subdirs))
        return [name.normalized for name in names]

    def _restore_credentials(self, records: Sequence[RepoDataRecord]) -> None:
        """Add credentials to the URLs of `records`, for the conda program that downloads them."""
        for query_url, authenticated_url in self._authenticated_url_by_query_url.items():
            if query_url == authenticated_url:
                continue
            for record in records:
                if record.url.startswith(query_url):
                    record.url = authenticated_url + record.url.removeprefix(query_url)

    def _get_cache_action(
        self, bypass_cache: bool
    ) -> Literal["force-cache-only", "no-cache", "cache-or-fetch"]:
        if self._is_offline:
            return "force-cache-only"
        return "no-cache" if self._options.refresh or bypass_cache else "cache-or-fetch"

    def _run_query[T](
        self,
        query: Callable[[rattler.Gateway], Coroutine[Any, Any, T]],
        *,
        bypass_cache: bool = False,
    ) -> T:
        """Return the result of `query`, repeated once if the cache may hold an invalid response."""
        config = rattler.SourceConfig(cache_action=self._get_cache_action(bypass_cache))
        self.rattler_gateway = rattler.Gateway(self._cache_directory, config, client=self._client)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", GatewayWarning)
                result = run_coroutine(query(self.rattler_gateway))
        except GatewayError as error:
            # py-rattler caches a login page like any other response.
            if _is_parse_error(error) and not bypass_cache:
                return self._run_query(query, bypass_cache=True)
            raise self._to_network_error(error) from None
        subdir_urls = {
            strip_channel_credentials(url) + subdir
            for url in self._channel_urls
            for subdir in self.subdirs
        }
        invalid_urls = discard_invalid_repodata(self._cache_directory, subdir_urls)
        if not invalid_urls:
            return result
        if not (bypass_cache or self._is_offline):
            return self._run_query(query, bypass_cache=True)
        raise NetworkError(
            f"cannot read a conda channel: the response from {invalid_urls[0]} is not repodata",
            "check the channel's address and credentials, and any proxy settings",
        )

    def _to_network_error(self, error: GatewayError) -> NetworkError:
        """Return a NetworkError with the first and the last message in the chain of `error`."""
        causes = redact_channel_url(str(error)).split("\nCaused by: ")
        reason = ": ".join(dict.fromkeys([causes[0], causes[-1]]))
        if self._condarc.offline:
            hint = f"run it once without conda's setting {self._condarc.settings['offline']}"
        elif self._options.offline:
            hint = "run it once without --offline"
        else:
            hint = "check the channel's address and credentials, the network and any proxy settings"
        return NetworkError(f"cannot read a conda channel: {reason}", hint)
