"""The lookup of a project's files on the configured indexes and on vendor indexes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from packaging.version import Version

from accelpick.config.options import Options, Sources
from accelpick.config.requirements import ProjectIndex
from accelpick.errors import InputError, NetworkError
from accelpick.index.page_cache import PageCache
from accelpick.index.pages import MergedListing, ReleaseSource
from accelpick.models.build import VendorIndex
from accelpick.models.release import DistributionFile, ReleaseListing
from accelpick.redaction import describe_url
from accelpick.urls import convert_to_url, get_local_path
from accelpick.wheel_index.model import WheelIndex
from accelpick.workers import SingleFlightCache
lazy from accelpick.remedy import Change, ChangeKind

DEFAULT_INDEX_URL = "https://pypi.org/simple"  # The same as pip's.


def _normalize_index_url(url: str) -> str:
    return convert_to_url(url).rstrip("/") + "/"


def _group_index_urls(sources: Sources, main_url: str | None) -> list[list[str]]:
    """Return the indexes in groups. A project comes from the first group that has it.

    Within a group the best release wins, and of equal files the one whose index is listed first.
    """
    extra_urls = list(dict.fromkeys(map(_normalize_index_url, sources.extra_index_urls)))
    pip_urls = set(map(_normalize_index_url, sources.pip_index_urls))
    preferred_urls = [url for url in extra_urls if sources.first_index and url not in pip_urls]
    pooled_urls = [url for url in (*extra_urls, main_url) if url and url not in preferred_urls]
    if sources.has_uv_default_index:
        pooled_urls.sort(key=lambda url: url in pip_urls)
    if len(pooled_urls) > 1:
        pooled_urls.sort(key=lambda url: url == _normalize_index_url(DEFAULT_INDEX_URL))
    return [*([url] for url in preferred_urls), pooled_urls]


def _find_newest_release(source: ReleaseSource) -> Version | None:
    """Return the newest version in `source` that is not a pre-release."""
    versions = map(Version, source.versions)
    return next((version for version in versions if not version.is_prerelease), None)


class Indexes:
    """The indexes and find-links locations of `options`, and the vendor indexes.

    `register_index` receives the URL of an index that a project is bound to, before its first use.
    """

    def __init__(
        self,
        options: Options,
        page_cache: PageCache,
        register_index: Callable[[str], None],
        wheel_index: WheelIndex,
    ) -> None:
        self._options = options
        self._wheel_index = wheel_index
        self._page_cache = page_cache
        self._register_index = register_index
        self._listings: SingleFlightCache[MergedListing] = SingleFlightCache()
        self._main_index_listings: dict[str, ReleaseListing] = {}
        # By project name, the URL and the releases of each index that has any, in order.
        self._listings_by_index: dict[str, dict[str, MergedListing]] = {}
        self._main_index_url: str | None = None
        self._url_groups: list[list[str]] = []
        # The optional vendor indexes to which a request has failed, and which get no further one.
        self.unreachable_vendor_urls: set[str] = set()
        sources = options.sources
        if not sources.no_index:
            if sources.index_url or not sources.no_default_index:
                self._main_index_url = _normalize_index_url(sources.index_url or DEFAULT_INDEX_URL)
            self._url_groups = _group_index_urls(sources, self._main_index_url)
        self.urls = [url for group in self._url_groups for url in group]
        self.find_links = [convert_to_url(link) for link in sources.find_links]

    def get_listing(self, name: str, index: ProjectIndex | None = None) -> MergedListing:
        """Return the releases of `name`. With `index`, no other index is queried."""
        if index:
            return self._listings.get_or_compute(
                (name, index), lambda: self._load_bound_listing(name, index)
            )
        return self._listings.get_or_compute(name, lambda: self._load_listing(name))

    def find_loaded_listing(self, name: str) -> MergedListing | None:
        """Return the releases of `name` if they have been loaded, without querying an index."""
        return self._listings.find_result(name)

    def _load_release_source(
        self, url: str, name: str, *, flat: bool = False, vendor: bool = False
    ) -> ReleaseSource:
        page = self._page_cache.get_page(url, flat=flat, vendor=vendor)
        return self._page_cache.get_release_source(url, page, name)

    def _load_bound_listing(self, name: str, index: ProjectIndex) -> MergedListing:
        if self._options.sources.no_index:
            return self.get_listing(name)
        self._register_index(index.url)
        url = index.url if index.is_flat else f"{_normalize_index_url(index.url)}{name}/"
        listing = MergedListing([self._load_release_source(url, name, flat=index.is_flat)])
        self._listings_by_index[name] = {} if index.is_flat else {index.url: listing}
        return listing

    def _load_listing(self, name: str) -> MergedListing:
        """Merge the find-links locations with the first group of indexes that has `name`."""
        sources = [self._load_release_source(link, name, flat=True) for link in self.find_links]
        main_sources = []
        listings_by_index: dict[str, MergedListing] = {}
        for urls in self._url_groups:
            group = {
                url: self._load_release_source(
                    f"{url}{name}/", name, vendor=self._wheel_index.is_vendor_url(url)
                )
                for url in urls
            }
            sources += group.values()
            listings_by_index |= {
                url: MergedListing([source]) for url, source in group.items() if source.versions
            }
            if self._main_index_url in group:
                main_sources.append(group[self._main_index_url])
                self._require_installers_agree(name, group)
            if any(source.versions for source in group.values()):
                break
        self._listings_by_index[name] = listings_by_index
        listing = MergedListing(sources)
        if all(source in main_sources or not source.versions for source in sources):
            self._main_index_listings[name] = listing
        else:
            self._main_index_listings[name] = MergedListing(main_sources)
        return listing

    def _require_installers_agree(self, name: str, group: Mapping[str, ReleaseSource]) -> None:
        """Raise an error if pip and uv would take `name` from different indexes.

        Nothing shows which of the two is the private one.
        """
        sources = self._options.sources
        if not (sources.has_uv_default_index and self._main_index_url):
            return
        main_release = _find_newest_release(group[self._main_index_url])
        for url in map(_normalize_index_url, sources.pip_index_urls):
            release = _find_newest_release(group[url]) if url in group else None
            if main_release and release and release > main_release:
                raise InputError(
                    f"the settings of uv and pip take {name} from different indexes\n"
                    f"uv's {self._main_index_url} has {main_release}, "
                    f"and pip's {url} has {release}.",
                    "choose whose settings apply, with --installer uv or --installer pip",
                )

    def find_index_url(self, name: str, version: Version, file: DistributionFile) -> str | None:
        """Return the index that lists `file`, or None if it is from find-links or a vendor."""
        listings = self._listings_by_index.get(name, {})
        return next((url for url in listings if file in listings[url].get(version, ())), None)

    def get_index_listings(self, name: str) -> Sequence[MergedListing]:
        """Return the releases of `name` on each index that has any, in order of priority."""
        return list(self._listings_by_index.get(name, {}).values())

    def get_main_index_files(
        self, name: str, version: Version
    ) -> tuple[str | None, Sequence[DistributionFile]]:
        """Return the URL of the main index, and the files of a release on it.

        This sends no request, so there are no files unless `get_listing` has queried that index.
        """
        listing = self._main_index_listings.get(name)
        files = () if listing is None else listing.get(version, ())
        return self._main_index_url, files

    def get_vendor_listing(
        self,
        index: VendorIndex,
        name: str,
        *,
        required: bool = False,
    ) -> ReleaseListing:
        """Return the releases of `name` on the vendor's `index`, with mirrors applied.

        With `required`, the vendor is known to publish the project, so a missing page is an error.
        """
        url = self._options.apply_mirrors(index.get_project_url(name))
        with self._query_vendor(url):
            page = self._page_cache.get_page(url, vendor=True, flat=index.is_flat)
            if page is None and required:
                raise NetworkError(
                    f"{describe_url(url)} is denied or missing, though {name} is published"
                )
        source = self._page_cache.get_release_source(url, page, name)

        def get_mirrored_files(position: int) -> list[DistributionFile]:
            return [
                file._replace(url=self._options.apply_mirrors(file.url, index.aliases))
                for file in source.get_files(position)
            ]

        return MergedListing([ReleaseSource(source.versions, get_mirrored_files)])

    def find_vendor_file(self, file: DistributionFile) -> DistributionFile | None:
        """Return `file`, with its size, if it exists. This is for a vendor that has no listing."""
        if path := get_local_path(file.url):
            return file if path.is_file() else None
        with self._query_vendor(file.url):
            size = self._page_cache.get_file_size(file.url)
        return None if size is None else file._replace(size=size or None)

    @contextmanager
    def _query_vendor(self, url: str) -> Iterator[None]:
        """Allow a request for the vendor's `url`, and add to its error how to do without it."""
        if self._options.assumes_vendor_indexes:
            raise NetworkError(f"{describe_url(url)} is on an index that is only assumed")
        try:
            yield
        except NetworkError as error:
            if self._options.is_offline:
                raise
            hints = [error.hint, "--mirror FROM=TO redirects a vendor's index"]
            error = error.with_message(error.message, "\n".join(filter(None, hints)))
            raise error.with_proposals([(Change(ChangeKind.PYPI_ONLY),)]) from None
