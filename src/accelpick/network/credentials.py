"""The lookup of a server's credentials in index URLs, netrc and the keyring.

The page cache needs the account for its entries, so this module must not import requests.
"""

from __future__ import annotations

import json
import logging
import os
import shutil
import zlib
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
lazy import netrc
lazy import subprocess

from accelpick.progress import hide_progress
from accelpick.redaction import strip_credentials
from accelpick.urls import get_url_origin
from accelpick.workers import SingleFlightCache

logger = logging.getLogger("accelpick")
KEYRING_TIMEOUT_SECONDS = 60


class BasicCredentials(NamedTuple):
    """A user name and a password, either of which can be empty."""

    username: str
    password: str


def parse_url_credentials(url: str) -> BasicCredentials | None:
    """Return the percent-decoded credentials in `url`, if it has any."""
    if "@" not in url:
        return None
    parts = urlsplit(url)
    if not (parts.username or parts.password):
        return None
    return BasicCredentials(unquote(parts.username or ""), unquote(parts.password or ""))


class CredentialProvider:
    """Finds the credentials for a URL.

    `index_urls` are the indexes that the user has configured, and `keyring_provider` is the value
    of pip's or uv's `keyring-provider`.
    """

    def __init__(self, index_urls: Iterable[str], keyring_provider: str | None) -> None:
        self._keyring_provider = keyring_provider
        self._index_urls_by_origin: dict[str, list[str]] = {}
        self._keyring_credentials_by_index: dict[str, BasicCredentials] = {}
        self._keyring_lookups: SingleFlightCache[BasicCredentials | None] = SingleFlightCache()
        for url in index_urls:
            self.add_index(url)

    def add_index(self, url: str) -> None:
        """Register `url` as a configured index, whose credentials apply to its origin."""
        index_urls = self._index_urls_by_origin.setdefault(get_url_origin(url), [])
        if url not in index_urls:
            index_urls.append(url)

    def get_credentials(
        self, url: str, url_credentials: BasicCredentials | None
    ) -> BasicCredentials | None:
        """Return the credentials for `url`. `url_credentials` win if they have a password."""
        if url_credentials and url_credentials.password:
            return url_credentials
        index_url = self._find_index_url(url)
        if index_url in self._keyring_credentials_by_index:
            return self._keyring_credentials_by_index[index_url]
        return url_credentials or self._get_configured_credentials(url)

    def get_account_id(self, url: str) -> int:
        """Return a number for the account that requests `url`, or 0 for an anonymous request.

        It has 16 bits, which are too few to reveal a password. The keyring is not queried.
        """
        credentials = parse_url_credentials(url) or self._get_configured_credentials(url)
        if not credentials:
            return 0
        return 1 + zlib.crc32(ascii(tuple(credentials)).encode()) % 0xFFFF

    def load_keyring_credentials(self, url: str) -> bool:
        """Query the keyring for the index of `url`, unless the index URL has a password.

        Return False if the keyring is disabled, or if `url` belongs to no configured index.
        """
        index_url = self._find_index_url(url)
        if not index_url or self._keyring_provider == "disabled":
            return False
        username, password = parse_url_credentials(index_url) or ("", "")
        if not password:
            credentials = self._keyring_lookups.get_or_compute(
                index_url, lambda: self._query_keyring(index_url, username)
            )
            if credentials:
                self._keyring_credentials_by_index[index_url] = credentials
        return True

    def _find_index_url(self, url: str) -> str | None:
        """Return the configured index of the same origin whose path is closest to that of `url`.

        Two indexes on one origin can have different accounts. One with credentials is preferred.
        """

        def rank_index(index_url: str) -> tuple[bool, int]:
            segment_pairs = zip(index_url.split("/")[3:], url.split("/")[3:], strict=False)
            common_segments = list(takewhile(lambda pair: pair[0] == pair[1], segment_pairs))
            return bool(parse_url_credentials(index_url)), len(common_segments)

        index_urls = self._index_urls_by_origin.get(get_url_origin(url), [])
        if len(index_urls) == 1:
            return index_urls[0]
        return max(index_urls, key=rank_index, default=None)

    def _get_configured_credentials(self, url: str) -> BasicCredentials | None:
        """Return the credentials for `url` from its index's URL, or else from netrc."""
        index_url = self._find_index_url(url)
        if index_url and (credentials := parse_url_credentials(index_url)):
            return credentials
        if not self._netrc_entries:
            return None
        entry = self._netrc_entries.get(urlsplit(url).hostname or "")
        # The default entry is for configured indexes, not for the hosts that they link to.
        if not entry and index_url:
            entry = self._netrc_entries.get("default")
        if not entry:
            return None
        login, account, password = entry
        return BasicCredentials(login or account or "", password or "")

    @cached_property
    def _netrc_entries(self) -> dict[str, tuple[str, str, str]]:
        configured_path = os.environ.get("NETRC")
        paths = [configured_path] if configured_path else ["~/.netrc", "~/_netrc"]
        for path in map(os.path.expanduser, paths):
            try:
                return dict(netrc.netrc(path).hosts)
            except OSError:
                continue
            except (ValueError, netrc.NetrcParseError) as error:  # Its text may quote a password.
                location = f", at line {error.lineno}" if hasattr(error, "lineno") else ""
                logger.warning("%s is not used: it is malformed%s", path, location)
        return {}

    @hide_progress()  # A keyring may ask for its password.
    def _query_keyring(self, index_url: str, username: str) -> BasicCredentials | None:
        """Return the keyring's entry for `index_url`, or else for its host, as pip and uv do."""
        if self._keyring_provider == "subprocess":
            query_service = _query_keyring_executable
        elif find_spec("keyring"):
            query_service = _query_keyring_module
        else:
            query_service = _query_keyring_executable
            # A user name without a password may be a token. It becomes a process argument only if
            # the user has chosen the subprocess provider.
            username = ""
        url = strip_credentials(index_url)
        for service in dict.fromkeys([url, url.rstrip("/"), urlsplit(url).netloc]):
            if credentials := query_service(service, username):
                return credentials
        return None


def _query_keyring_module(service: str, username: str) -> BasicCredentials | None:
    try:
        entry = import_module("keyring").get_credential(service, username or None)
    except Exception:  # A keyring backend can raise any exception.
        return None
    return BasicCredentials(entry.username, entry.password) if entry else None


def _query_keyring_executable(service: str, username: str) -> BasicCredentials | None:
    executable = shutil.which("keyring")
    if not executable:
        return None
    if username:
        command = [executable, "get", service, username]
    else:
        command = [executable, "--mode=creds", "--output=json", "get", service]
    try:
        stdout = subprocess.run(
            command,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=True,
            timeout=KEYRING_TIMEOUT_SECONDS,
        ).stdout.rstrip("\r\n")
        if username:
            return BasicCredentials(username, stdout)
        entry = json.loads(stdout)
        return BasicCredentials(entry["username"], entry["password"])
    except OSError, ValueError, KeyError, TypeError, subprocess.SubprocessError:
        return None
