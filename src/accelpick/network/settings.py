"""The settings that an HTTP session reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field

from accelpick.value_classes import value_class


@value_class(kw_only=True, public=True)
class NetworkSettings:
    """Certificates, proxies and authentication, in pip's terms."""

    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: Sequence[str] = ()
    timeout: float | None = None
    # Set to verify a hint: the `time.monotonic` after which requests fail. None is retried.
    trial_deadline: float | None = None
    keyring_provider: str | None = None
    ignore_proxy_variables: bool = False
    # uv's settings, which precede the variables. The keys are "http" and "https".
    proxies_by_scheme: Mapping[str, str] = field(default_factory=dict)
    no_proxy: Sequence[str] = ()
    # uv's `authenticate`, which is "always" or "never", by the URL prefix of an index.
    authentication_by_prefix: Mapping[str, str] = field(default_factory=dict)
