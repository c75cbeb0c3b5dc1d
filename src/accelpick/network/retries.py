"""The policy for retrying a request, and the NetworkError that reports its last failure."""

from __future__ import annotations

import re
import ssl
from http.client import IncompleteRead
from time import sleep

import urllib3
from requests import RequestException
from requests.exceptions import InvalidURL
from urllib3.exceptions import HTTPError, InvalidHeader, LocationValueError

from accelpick import limits
from accelpick.errors import NetworkError
from accelpick.network.response import TRUNCATED_BODY_REASON, IncompleteResponseError, Response
from accelpick.redaction import describe_url

RETRY_DELAYS_SECONDS = (0.1, 0.4, 1.5)
RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
# requests does not wrap the errors that urllib3 raises while a raw body is read.
TRANSPORT_ERRORS = (RequestException, HTTPError, IncompleteResponseError)
_PERMANENT_ERRORS = (ssl.SSLCertVerificationError, LocationValueError, InvalidURL)


class RetryBudget:
    """The remaining attempts for `url`, which error statuses and transport errors share.

    urllib3's Retry cannot count a failure that occurs while the body is read.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._delays = list(RETRY_DELAYS_SECONDS)
        self._has_timed_out = False

    def should_retry(self, response: Response) -> bool:
        """Return True if `response` has a transient error status, and an attempt remains."""
        return response.status in RETRYABLE_STATUSES and bool(self._delays)

    def apply_retry_after(self, response: Response) -> None:
        """Extend the next delay to the Retry-After of `response`, or raise if that is too long."""
        try:
            seconds = urllib3.Retry().get_retry_after(response.raw) or 0
        except InvalidHeader:
            return
        if seconds > limits.MAX_RETRY_AFTER_SECONDS:
            raise NetworkError(
                f"{describe_url(response.url)} answered {response.status}, "
                "and asks for a long wait",
                f"try again in {seconds:.0f} seconds",
            )
        self._delays[0] = max(self._delays[0], seconds)

    def record_error(self, error: Exception) -> None:
        """Raise NetworkError if `error` is permanent, a second timeout, or in the last attempt."""
        cause = _find_root_cause(error)
        is_timeout = isinstance(cause, TimeoutError)
        is_repeated_timeout = is_timeout and self._has_timed_out
        if isinstance(cause, _PERMANENT_ERRORS) or is_repeated_timeout or not self._delays:
            raise _create_network_error(self._url, cause) from None
        if is_timeout:
            self._has_timed_out = True

    def wait_for_retry(self) -> None:
        """Sleep for the next delay, which uses up one attempt."""
        sleep(self._delays.pop(0))


def _find_root_cause(error: BaseException) -> BaseException:
    """Return the socket, TLS or framing error that `error` wraps, or else the innermost one."""
    while isinstance(error, RequestException) or not isinstance(error, (OSError, IncompleteRead)):
        cause = error.__cause__ or error.__context__
        if cause is None:
            break
        error = cause
    return error


def _create_network_error(url: str, cause: BaseException) -> NetworkError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = "if your company has its own CA, name its file in pip's `cert` or in SSL_CERT_FILE"
        return NetworkError(f"cannot trust {describe_url(url)}: {cause.verify_message}", hint)
    if isinstance(cause, IncompleteRead):
        reason = TRUNCATED_BODY_REASON
    else:
        reason = re.sub(r"^\[Errno -?\d+\] ", "", str(cause)) or type(cause).__name__
    hint = "check the address, the network and any proxy settings"
    return NetworkError(f"cannot reach {describe_url(url)}: {describe_url(reason)}", hint)
