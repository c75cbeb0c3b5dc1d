"""Requirements files and constraints files that are named by an HTTP URL."""

from __future__ import annotations

from dataclasses import replace

from accelpick import limits
from accelpick.config.installer_config import load_installer_config
from accelpick.config.options import Options
from accelpick.errors import InputError, NetworkError
from accelpick.input_files import decode_text
from accelpick.network.credentials import CredentialProvider
from accelpick.network.response import Response
from accelpick.network.session import HttpSession
from accelpick.redaction import describe_url
from accelpick.urls import convert_to_url


def _read_response(response: Response) -> bytes:
    size_limit = limits.MAX_INPUT_FILE_SIZE
    return response.decompress_body(response.read_body(size_limit), size_limit)


def fetch_remote_text(url: str, options: Options) -> str:
    """Return the content of `url`. The installer's network settings apply, under `options`."""
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"{describe_url(url)} is neither a local file nor an HTTP URL")
    config = load_installer_config(options.requested_installer, None)
    options = replace(options, sources=options.sources.merge_over(config.merged_sources))
    if options.is_offline:
        raise NetworkError(f"{describe_url(url)} cannot be read offline", options.offline_hint)
    sources = options.sources
    index_urls = filter(None, (sources.index_url, *sources.extra_index_urls))
    credentials = CredentialProvider(map(convert_to_url, index_urls), sources.keyring_provider)
    with HttpSession(sources, credentials, is_cancelled=lambda: False) as session:
        return decode_text(session.send_request(convert_to_url(url), _read_response))
