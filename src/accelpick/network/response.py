"""A streamed HTTP response, whose body is read and decompressed within a size limit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from http import HTTPStatus

from urllib3 import HTTPResponse

from accelpick import limits
from accelpick.errors import NetworkError
from accelpick.redaction import describe_url
from accelpick.value_classes import value_class
from accelpick.zlib_backend import DecompressionError, zlib

CHUNK_SIZE = 1 << 20
# A connection with fewer unread bytes is drained and reused, and any other is closed.
MAX_DRAIN_SIZE = 16_384
TRUNCATED_BODY_REASON = "its response was truncated"
_FRAMING_HEADERS = ("Content-Length", "Transfer-Encoding", "Content-Encoding")
_DETECT_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_CREDENTIALS_HINT = "check the credentials for that index: in its URL, in .netrc or in the keyring"
_HINTS_BY_STATUS: Mapping[int, str] = {
    HTTPStatus.UNAUTHORIZED: _CREDENTIALS_HINT,
    HTTPStatus.FORBIDDEN: _CREDENTIALS_HINT,
    HTTPStatus.PROXY_AUTHENTICATION_REQUIRED: "give the proxy's user and password in its URL",
}


class IncompleteResponseError(Exception):
    """A body is truncated or corrupt, despite valid HTTP framing. The request is retried."""

    def __init__(self, reason: str = TRUNCATED_BODY_REASON) -> None:
        super().__init__(reason)


@value_class
class Response:
    """A response whose body has not been read.

    `url` is the last URL of any redirects, without credentials. It is not normalized as requests
    does, because relative links are resolved against it and then written to locks.
    """

    url: str
    raw: HTTPResponse

    @property
    def status(self) -> int:
        return self.raw.status

    @property
    def headers(self) -> Mapping[str, str]:
        return self.raw.headers

    @property
    def content_length(self) -> int | None:
        text = self.headers.get("Content-Length", "")
        return int(text) if text.isdecimal() else None

    @property
    def is_framed(self) -> bool:
        """Return True if a truncation of the body would be detected."""
        return any(name in self.headers for name in _FRAMING_HEADERS)

    def require_success(self) -> None:
        """Raise NetworkError if the status is 300 or above."""
        if self.status >= HTTPStatus.MULTIPLE_CHOICES:
            message = f"{describe_url(self.url)} answered {self.status} {self.raw.reason}"
            raise NetworkError(message, _HINTS_BY_STATUS.get(self.status))

    def iter_chunks(self, size_limit: int | None, chunk_size: int = CHUNK_SIZE) -> Iterator[bytes]:
        """Yield the body, and raise NetworkError if it exceeds `size_limit` bytes.

        The chunks are not decoded, because some servers label a .tar.gz as gzip-encoded.
        """
        content_length = self.content_length
        received_size = 0
        while True:
            if size_limit and max(received_size, content_length or 0) > size_limit:
                raise self._create_size_limit_error(size_limit)
            chunk = self.raw.read(chunk_size, decode_content=False)
            if not chunk:
                return
            received_size += len(chunk)
            yield chunk
            if received_size == content_length:
                return

    def read_body(self, size_limit: int) -> bytes:
        """Return the undecoded body of a successful response, of at most `size_limit` bytes."""
        self.require_success()
        return b"".join(self.iter_chunks(size_limit))

    def decompress_body(self, body: bytes, size_limit: int) -> bytes:
        """Return `body` with its Content-Encoding decoded, to at most `size_limit` bytes."""
        if self.headers.get("Content-Encoding", "").lower() not in ("gzip", "x-gzip", "deflate"):
            return body
        content = b""
        while body:  # A gzip stream can have several members.
            decompressor = zlib.decompressobj(_DETECT_GZIP_OR_ZLIB)
            try:
                content += decompressor.decompress(body, size_limit + 1 - len(content))
            except DecompressionError:
                raise IncompleteResponseError("its response is damaged") from None
            if len(content) > size_limit:
                raise self._create_size_limit_error(size_limit)
            if not decompressor.eof:
                raise IncompleteResponseError
            body = decompressor.unused_data
        return content

    def release_connection(self) -> None:
        """Discard the rest of the body, and return the connection to its pool."""
        if not self.raw.closed:
            unread_size = self.raw.length_remaining
            if unread_size is not None and unread_size < MAX_DRAIN_SIZE:
                self.raw.drain_conn()
            else:
                self.raw.close()
        self.raw.release_conn()

    def _create_size_limit_error(self, size_limit: int) -> NetworkError:
        size = f"{size_limit >> 20} MB" if size_limit >= limits.MB else f"{size_limit} bytes"
        return NetworkError(f"{describe_url(self.url)} exceeds the size limit of {size}")
