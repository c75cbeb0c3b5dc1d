"""The loader of index pages, from a local path, the cache or a server."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from accelpick import limits
from accelpick.errors import InputError, NetworkError
from accelpick.index.block_reader import BlockReader
from accelpick.index.filenames import split_filename
from accelpick.index.pages import (
    CorruptCacheError,
    Page,
    PageHeader,
    ReleaseSource,
    build_html_page,
    build_page,
    parse_json_page,
)
from accelpick.index.read_log import PageRequest, ReadLog
from accelpick.index.response_cache import ParsedResponse, ResponseCache
from accelpick.models.release import DistributionFile
from accelpick.redaction import describe_url, strip_credentials
from accelpick.urls import get_local_path, strip_url_path
from accelpick.workers import SingleFlightCache
lazy from accelpick.index.html_pages import HtmlPage, is_complete_html
lazy from accelpick.network.response import IncompleteResponseError, Response

ACCEPT_HEADER = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html; q=0.2, "
    "text/html; q=0.1"
)
_PAGE_REQUEST_HEADERS = {"Accept": ACCEPT_HEADER, "Accept-Encoding": "gzip"}


class PageCache:
    """Loads each page once."""

    def __init__(self, responses: ResponseCache, read_log: ReadLog) -> None:
        self._read_log = read_log
        self._responses = responses
        self._pages: SingleFlightCache[Page | None] = SingleFlightCache()
        self._reloaded_pages: SingleFlightCache[Page | None] = SingleFlightCache()
        self._file_sizes: SingleFlightCache[int | None] = SingleFlightCache()

    def get_page(self, url: str, *, flat: bool = False, vendor: bool = False) -> Page | None:
        """Return the page at `url`, or None if it does not exist.

        A `flat` page is a find-links page. A remote one must exist, unless it is a `vendor`'s.
        """
        request = PageRequest(url, flat, vendor)
        try:
            page = self._read_log.pages[request] = self.get_unlogged_page(request)
        except Exception:
            self._read_log.mark_incomplete()
            raise
        return page

    def get_unlogged_page(self, request: PageRequest) -> Page | None:
        """Like `get_page`, but do not add the page to the `ReadLog`."""
        url, flat, vendor = request

        def load_page() -> Page | None:
            if url.startswith("file:"):
                self._read_log.mark_incomplete()
                return _load_local_page(url, flat=flat)
            return self._load_remote_page(url, _get_missing_statuses(flat, vendor), flat=flat)

        return self._pages.get_or_compute(url, load_page)

    def get_release_source(self, url: str, page: Page | None, name: str) -> ReleaseSource:
        """Return the releases of the project `name` on `page`, which was loaded from `url`."""
        if page is None:
            return ReleaseSource((), lambda position: ())
        read_files = partial(self._read_files, url, page, name)
        return ReleaseSource(page.get_versions(name), read_files, page.header.status)

    def get_file_size(self, url: str) -> int | None:
        """Return the size of the file at `url`: 0 if it is not reported, None if it is missing."""
        self._read_log.mark_incomplete()

        def fetch_size() -> int | None:
            size: int | None = self._responses.fetch_resource(
                url, _read_size_response, {}, method="HEAD", allow_missing=True
            ).value
            return size

        return self._file_sizes.get_or_compute(url, fetch_size)

    def _read_files(self, url: str, page: Page, name: str, position: int) -> list[DistributionFile]:
        try:
            try:
                return page.get_files(name, position)
            except CorruptCacheError:  # Also raised if another process has stored a newer page.
                return self._reload_files(url, name, page.get_versions(name)[position])
        except ValueError as error:
            raise _create_invalid_page_error(url, error) from None

    def _reload_files(self, url: str, name: str, version: str) -> list[DistributionFile]:
        """Return the files of a release from a new copy of the page, if that still lists it."""

        def reload_page() -> Page | None:
            self._responses.delete_entry(url)
            return self._load_remote_page(url, (), bypass_cache=True)

        page = self._reloaded_pages.get_or_compute(url, reload_page)
        assert page is not None
        versions = page.get_versions(name)
        return page.get_files(name, versions.index(version)) if version in versions else []

    def _load_remote_page(
        self,
        url: str,
        missing_statuses: tuple[int, ...],
        *,
        flat: bool = False,
        bypass_cache: bool = False,
    ) -> Page | None:
        """Return the page at `url`, or None if the response has one of `missing_statuses`.

        Its blocks stay on disk, unless they could not be stored or `bypass_cache` is set.
        """
        # A find-links page lists any number of projects.
        project = url.rstrip("/").rpartition("/")[2] if missing_statuses and not flat else None

        def read_response(response: Response) -> Callable[[], ParsedResponse]:
            if response.status in missing_statuses:
                return lambda: ParsedResponse(None)
            body = response.read_body(limits.MAX_PAGE_SIZE)
            return partial(_parse_page_response, url, response, body, project)

        result = self._responses.fetch_resource(
            url,
            read_response,
            _PAGE_REQUEST_HEADERS,
            allow_missing=bool(missing_statuses),
            bypass_cache=bypass_cache,
        )
        if result.value is None:
            return None
        header = PageHeader.from_json(result.value)
        if result.payload is not None and (bypass_cache or not result.is_stored):
            return Page.from_blocks(header, result.payload)
        reader = BlockReader(partial(self._responses.read_payload_range, url))
        return Page(header, reader.read_block)


def _get_missing_statuses(flat: bool, vendor: bool) -> tuple[int, ...]:
    """Return the statuses that mean a page does not exist, instead of being an error."""
    if vendor:
        return (403, 404)  # Vendors respond with 403 for a project that they do not have.
    return () if flat else (404, 410)


def _read_size_response(response: Response) -> Callable[[], ParsedResponse]:
    if response.status == 404:
        return lambda: ParsedResponse(None)
    response.require_success()
    return lambda: ParsedResponse(response.content_length or 0)


def _parse_page_response(
    url: str, response: Response, body: bytes, project: str | None
) -> ParsedResponse:
    try:
        content = response.decompress_body(body, limits.MAX_PAGE_SIZE)
        content = _strip_link_credentials(content, url)
        if "json" in response.headers.get("Content-Type", "").lower():
            page, blocks = parse_json_page(content, response.url)
        else:
            page, blocks = _parse_html_response(response, content, project)
    except ValueError as error:
        raise _create_invalid_page_error(url, error) from None
    return ParsedResponse(page.header.to_json(), blocks)


def _parse_html_response(
    response: Response, content: bytes, project: str | None
) -> tuple[Page, list[bytes]]:
    """Return the page and its blocks. Raise ValueError if it is not a listing, as a login page."""
    if not (response.is_framed or is_complete_html(content)):
        raise IncompleteResponseError
    document = HtmlPage(content)
    page, blocks = build_html_page(document, response.url)
    has_files = project in page if project else bool(blocks)
    if not has_files:
        document.require_listing(project)
    return page, blocks


def _strip_link_credentials(content: bytes, url: str) -> bytes:
    """Remove the credentials of `url` from the links in `content`, so that they are not stored.

    Some indexes repeat them in each link. They are sent to that origin in any case.
    """
    prefix = strip_url_path(url) + "/"
    if "@" not in prefix:
        return content
    return content.replace(prefix.encode(), strip_credentials(prefix).encode())


def _create_invalid_page_error(url: str, error: ValueError) -> NetworkError:
    hint = "check its address; if the index or a proxy wants a login, give the credentials"
    return NetworkError(f"{describe_url(url)} is not an index page: {error}", hint)


def _load_local_page(url: str, *, flat: bool) -> Page | None:
    """Return the page for a directory, a distribution or an HTML file at the `file:` `url`."""
    path = get_local_path(url)
    assert path
    try:
        if not flat and (path / "index.html").is_file():
            path /= "index.html"
        if path.is_dir() or split_filename(path.name):
            files = path.iterdir() if path.is_dir() else [path]
            entries = [
                {"filename": file.name, "url": file.as_uri()}
                for file in files
                if file.name.isascii()
            ]
            page, _ = build_page(entries, url)
        else:
            page, _ = build_html_page(HtmlPage(path.read_bytes()), path.as_uri())
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise InputError(f"cannot read the index {path}: {error.strerror}") from None
    return page
