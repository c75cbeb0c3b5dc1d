"""The resolver's interface to indexes: listings, metadata and requirements given by URL."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
lazy from tempfile import TemporaryDirectory

from accelpick.config.options import Options
from accelpick.config.requirements import ConfigSettingPairs, InputRequirement, ProjectIndex
from accelpick.errors import InputError, InstallerError, NetworkError
from accelpick.index.binary_info_cache import BinaryInfoCache
from accelpick.index.cache import Cache, hash_text
from accelpick.index.cache_lock import acquire_shared_lock
from accelpick.index.downloads import Downloader, ProgressCallback
from accelpick.index.filenames import require_distribution_url, split_filename
from accelpick.index.indexes import Indexes
from accelpick.index.metadata_cache import MetadataCache
from accelpick.index.page_cache import PageCache
from accelpick.index.pages import MergedListing, ReleaseSource
from accelpick.index.response_cache import ResponseCache
from accelpick.index.wheel_scans import WheelScanCache
from accelpick.index.wheelhouse import Wheelhouse
from accelpick.models.hashes import add_hashes
from accelpick.models.release import DistributionFile, DistributionMetadata, ReleaseListing
from accelpick.network.credentials import CredentialProvider
from accelpick.redaction import redact_secrets
from accelpick.urls import get_local_path, is_url
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex
from accelpick.workers import PrefetchExecutor, SingleFlightCache
lazy from accelpick.config.installer_config import uses_builtin_installer
lazy from accelpick.config.project_build_settings import select_project_settings
lazy from accelpick.index import source_trees
lazy from accelpick.index.declared_metadata import read_declared_metadata
lazy from accelpick.index.lazy_wheel import RangeRequestUnsupportedError
lazy from accelpick.index.metadata import (
    fetch_metadata_file,
    fetch_remote_wheel_metadata,
    read_local_wheel_metadata,
    read_static_metadata,
    read_static_project_name,
)
lazy from accelpick.index.unpacked_wheels import UnpackedWheelCache
lazy from accelpick.network.session import HttpSession

# A wheel up to this size is downloaded for its metadata, if the server offers no cheaper method.
MAX_METADATA_DOWNLOAD_SIZE = 32 * 1024 * 1024


@value_class
class MetadataRequest:
    """A source `tree` whose metadata is needed. `env` has variables for its build backend."""

    tree: Path
    is_sdist: bool  # Only then is its PKG-INFO current.
    env: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None  # The version of Python, which defaults to that of the plan.
    allows_other_python: bool = True
    project_name: str = ""  # It is empty if only the build backend can tell.
    config_settings: ConfigSettingPairs = ()  # Those of its requirement.


class DynamicRequirements(NamedTuple):
    """What a build backend requests. The `optional` ones may be needed only on other hosts."""

    required: Sequence[str]
    optional: Sequence[str]


type MetadataBuilder = Callable[[MetadataRequest], DistributionMetadata]
# Its other arguments are the versions of the static requirements, the platform of the plan, and
# whether the project is editable. It returns None if the backend cannot run.
type RequirementsHook = Callable[
    [MetadataRequest, Mapping[str, str], str, bool], DynamicRequirements | None
]


class PythonUnavailableError(Exception):
    """A build backend has to run, and this host lacks the Python of its `MetadataRequest`."""


class WheelTooLargeError(NetworkError):
    """The metadata of a large wheel is available only by downloading the wheel."""


@value_class(eq=False, public=True)
class DirectReference:
    """A requirement given by URL, which is either a wheel `file` or a `source_tree` to build."""

    url: str
    metadata: DistributionMetadata
    file: DistributionFile | None
    source_tree: Path | None
    editable: bool
    # A sha256, a commit or a tree fingerprint. A remote wheel has none unless its URL gives one.
    fingerprint: str | None
    direct_url_info: Mapping[str, Any]  # The content of direct_url.json.


class Repository:
    """All access to indexes during one run. Worker threads may call any of its getters.

    With `installing`, a large wheel can be downloaded for its metadata, as it is needed anyway.
    """

    def __init__(
        self,
        options: Options,
        build_metadata: MetadataBuilder,
        *,
        installing: bool = False,
        wheel_index: WheelIndex,
        requirements_hook: RequirementsHook | None = None,
        source_hashes: Collection[str] | None = None,
    ) -> None:
        """With `source_hashes`, a source archive that has none of them is never unpacked."""
        self._requirements_hook = requirements_hook
        self._source_hashes = source_hashes
        self._config_settings: dict[str, ConfigSettingPairs] = {}
        self.wheel_index = wheel_index
        self._options = options
        self._build_metadata = build_metadata
        self._is_installing = installing
        self._http_sessions: SingleFlightCache[HttpSession] = SingleFlightCache()
        self._direct_references: SingleFlightCache[DirectReference] = SingleFlightCache()
        self._temporary_directories: list[TemporaryDirectory[str]] = []
        self._built_metadata: dict[str, DistributionMetadata] = {}
        self._get_pinned_commit: Callable[[str], str | None] = lambda url: None

        cache = self.cache = Cache(options.cache_dir)
        self._cache_lock = acquire_shared_lock(cache.root)
        self._credential_provider = CredentialProvider((), options.sources.keyring_provider)
        self._metadata_cache = MetadataCache(cache)
        self._response_cache = ResponseCache(
            options, cache, self._get_unlogged_session, self._credential_provider.get_account_id
        )
        page_cache = self.page_cache = PageCache(self._response_cache, cache.read_log)
        self.indexes = Indexes(
            options, page_cache, self._credential_provider.add_index, wheel_index
        )
        wheelhouse = Wheelhouse(
            self.indexes.find_links, is_required=options.is_offline or options.sources.no_index
        )
        self.downloader = Downloader(
            cache, self.get_http_session, self.create_temporary_directory, wheelhouse
        )
        self.binary_info_cache = BinaryInfoCache(
            cache, self.indexes, self.downloader, self.get_http_session, self.get_wheel_metadata
        )
        self.wheel_scan_cache = WheelScanCache(
            cache, self.binary_info_cache, self.fetch_wheel, wheel_index, refresh=options.refresh
        )
        # This is set if the wheels are installed by hard links, and not by pip or uv.
        self.unpacked_wheels: UnpackedWheelCache | None = None
        if installing and uses_builtin_installer(options):
            self.unpacked_wheels = UnpackedWheelCache(
                cache, self.downloader, self.create_temporary_directory
            )
        self.prefetch_executor = PrefetchExecutor()
        locations = [*self.indexes.urls, *self.indexes.find_links, *options.mirrors.values()]
        for url in filter(is_url, locations):
            self._credential_provider.add_index(url)

    @property
    def is_installing(self) -> bool:
        return self._is_installing

    def close(self) -> None:
        """Stop the workers and connections, save new metadata and remove temporary directories."""
        self.prefetch_executor.close()
        self._response_cache.close()
        self.downloader.close()
        for session in self._http_sessions.list_results():
            session.close()
        self._metadata_cache.save_entries()
        for directory in self._temporary_directories:
            directory.cleanup()
        if self._cache_lock:
            self._cache_lock.close()

    def fetch_wheel(
        self,
        file: DistributionFile,
        hashes: Collection[str] = (),
        on_progress: ProgressCallback | None = None,
    ) -> Path:
        """Return the verified wheel `file`, unpacked or as an archive, as its installer needs."""
        if self.unpacked_wheels:
            return self.unpacked_wheels.fetch_wheel(file, hashes, on_progress)
        return self.downloader.fetch_file(file, hashes, on_progress).path

    def create_temporary_directory(self) -> Path:
        """Return a new directory, which `close` removes."""
        self.cache.read_log.mark_incomplete()
        directory = TemporaryDirectory(prefix="accelpick-", ignore_cleanup_errors=True)
        self._temporary_directories.append(directory)
        return Path(directory.name)

    def is_temporary(self, path: Path) -> bool:
        """Return True if `path` is in a directory from `create_temporary_directory`."""
        return any(path.is_relative_to(directory.name) for directory in self._temporary_directories)

    def get_http_session(self) -> HttpSession:
        """Return the session. The first call imports requests and starts the prefetch workers."""
        self.cache.read_log.mark_incomplete()
        return self._get_unlogged_session()

    def _get_unlogged_session(self) -> HttpSession:
        if self._options.is_offline:
            raise NetworkError(
                "a file is needed that is not in the cache", self._options.offline_hint
            )
        return self._http_sessions.get_or_compute(None, self._create_http_session)

    def _create_http_session(self) -> HttpSession:
        self.prefetch_executor.start_workers()
        return HttpSession(
            self._options.sources,
            self._credential_provider,
            is_cancelled=lambda: self.prefetch_executor.is_closed,
        )

    def get_listing(self, name: str, index: ProjectIndex | None = None) -> ReleaseListing:
        """Return the releases of `name`, from the configured indexes or else from `index` alone."""
        if index:  # Its page cannot be requested again without registering its credentials.
            self.cache.read_log.mark_incomplete()
        if not (index and index.files):
            return self.indexes.get_listing(name, index)
        files = self.downloader.wheelhouse.prefer_copied_files(index.files)
        return MergedListing([ReleaseSource.from_files(list(map(self.apply_mirrors, files)))])

    def apply_mirrors(self, file: DistributionFile) -> DistributionFile:
        """Return the locked `file` with the URL that it has on any of the user's mirrors."""
        aliases = {
            alias: canonical_url
            for index in self.wheel_index.vendor_indexes
            for alias, canonical_url in index.get("aliases", {}).items()
        }
        return file._replace(url=self._options.apply_mirrors(file.url, aliases))

    def get_wheel_metadata(
        self, file: DistributionFile, *, speculative: bool = False
    ) -> DistributionMetadata:
        """Return the metadata of a wheel. A `speculative` call does not download a large one."""
        try:
            return self._metadata_cache.get_metadata(file, lambda: self._read_wheel_metadata(file))
        except WheelTooLargeError:
            if speculative or not self._is_installing:
                raise
            return read_local_wheel_metadata(self.fetch_wheel(file))

    def _read_wheel_metadata(self, file: DistributionFile) -> DistributionMetadata:
        """Read the metadata from a `.metadata` file, by Range requests, or from a download."""
        path = get_local_path(file.url)
        if not (path and path.exists()) and (copy := self.downloader.find_local_copy(file)):
            path = copy.path
        if path:
            return read_local_wheel_metadata(path)
        if metadata := fetch_metadata_file(file, self.get_http_session()):
            return metadata
        try:
            return fetch_remote_wheel_metadata(file, self.get_http_session())
        except RangeRequestUnsupportedError as error:
            if (error.file_size or 0) > MAX_METADATA_DOWNLOAD_SIZE:
                raise WheelTooLargeError(
                    f"reading the metadata of {file.filename} would take the whole file",
                    "its server supports neither Range requests nor .metadata files; "
                    "`install` goes ahead, as it needs the file anyway",
                ) from None
        return read_local_wheel_metadata(self.downloader.fetch_file(file).path)

    def get_sdist_metadata(
        self, file: DistributionFile, env: Mapping[str, str], python: str
    ) -> DistributionMetadata:
        """Return the metadata of the sdist `file` for the version `python`.

        If its build backend has to run, it gets the variables `env`.
        """
        name = _get_project_name(file)
        config_settings = self.get_config_settings(name, file.url)
        settings_key = self._get_settings_key(name, config_settings)

        def read_metadata(*, allows_other_python: bool) -> DistributionMetadata:
            tree = self.unpack_sdist(file)
            return self._build_metadata(
                MetadataRequest(tree, True, env, python, allows_other_python, name, config_settings)
            )

        get_metadata = partial(self._metadata_cache.get_metadata, file)
        try:
            read_exact = partial(read_metadata, allows_other_python=False)
            return get_metadata(read_exact, f" {python}{settings_key}")
        except PythonUnavailableError:
            # This result has its own key, so that it is not used once that Python is installed.
            read_estimate = partial(read_metadata, allows_other_python=True)
            return get_metadata(read_estimate, f" without {python}{settings_key}")

    def get_dynamic_requirements(
        self,
        request: MetadataRequest,
        sha256: str | None,
        pins: Mapping[str, str],
        platform: str,
        *,
        editable: bool,
    ) -> DynamicRequirements | None:
        """Return the result of the `RequirementsHook`, cached by an archive's `sha256`."""
        settings_key = self._get_settings_key(request.project_name, request.config_settings)
        inputs = [sha256, request.project_name, request.python, platform, dict(request.env), pins]
        key = f"build requirements {inputs!r}{settings_key}"
        if sha256 and (entry := self.cache.read_entry("metadata", key)):
            return DynamicRequirements(*entry)
        assert self._requirements_hook
        requirements = self._requirements_hook(request, pins, platform, editable)
        if sha256 and requirements:
            self.cache.write_entry("metadata", key, requirements)
        return requirements

    def set_config_settings(self, requirements: Iterable[InputRequirement]) -> None:
        """Pass the --config-settings of each of `requirements` to its build backend."""
        self._config_settings = {
            key: requirement.config_settings
            for requirement in requirements
            for key in (requirement.name, requirement.url)
            if key
        }

    def get_config_settings(self, name: str, url: str) -> ConfigSettingPairs:
        """Return the --config-settings of the requirement on `url`, or else on `name`."""
        return self._config_settings.get(url) or self._config_settings.get(name, ())

    def _get_settings_key(self, name: str, config_settings: ConfigSettingPairs) -> str:
        """Return the part of a cache key that covers the build settings of the project `name`."""
        settings = select_project_settings(self._options.sources.build, name, config_settings)
        return f" {hash_text(settings.cache_key)}" if settings.cache_key else ""

    def get_declared_metadata(self, file: DistributionFile) -> DistributionMetadata:
        """Return the metadata that the sdist `file` declares, even if its fields are dynamic.

        No build backend is run. The name in the result is empty if the sdist declares nothing.
        """

        def read_metadata() -> DistributionMetadata:
            tree = self.unpack_sdist(file)
            metadata = read_static_metadata(tree, sdist=True) or read_declared_metadata(tree)
            return metadata or DistributionMetadata("", "")

        return self._metadata_cache.get_metadata(file, read_metadata, " declared")

    def record_built_metadata(self, url: str, metadata: DistributionMetadata) -> None:
        """Record the `metadata` of the wheel that was built from the source at `url`."""
        self._built_metadata[url] = metadata

    def get_built_metadata(self, url: str) -> DistributionMetadata | None:
        """Return the metadata that `record_built_metadata` has recorded for `url`, if any."""
        return self._built_metadata.get(url)

    def list_sdist_files(self, file: DistributionFile, pattern: str) -> list[str]:
        """Return the base names of the members of the sdist `file` that match `pattern`."""
        return sorted(member.name for member in self.unpack_sdist(file).parent.glob(pattern))

    def unpack_sdist(self, file: DistributionFile, hashes: Sequence[str] = ()) -> Path:
        """Return a new copy of the source tree in `file`, which must match one of any `hashes`."""
        archive, sha256 = self.downloader.fetch_file(file, hashes)
        if self._source_hashes is not None and sha256 not in self._source_hashes:
            raise InstallerError(
                f"{file.filename} has sha256 {sha256}, which is not in the lock",
                "the lock is out of date, or the file was replaced; it was not built",
            )
        return source_trees.unpack_source_archive(archive, self.create_temporary_directory())

    def pin_git_commits(self, get_commit: Callable[[str], str | None]) -> None:
        """Check out `get_commit(url)`, unless it is None, instead of the revision in a git URL."""
        self._get_pinned_commit = get_commit

    def get_direct_reference(self, url: str, *, editable: bool = False) -> DirectReference:
        """Return the wheel, archive, directory or git checkout at `url`, with its metadata."""
        self.cache.read_log.mark_incomplete()
        return self._direct_references.get_or_compute(
            (url, editable), lambda: self._load_direct_reference(url, editable)
        )

    def _has_wheelhouse_copy(self, url: str, path: Path) -> bool:
        """Return True if the wheelhouse has the archive at `url`, whose local `path` is missing."""
        if not split_filename(path.name):
            return False
        return bool(self.downloader.wheelhouse.list_copies(_parse_archive_url(url)))

    def _load_direct_reference(self, url: str, editable: bool) -> DirectReference:
        location, _, fragment = url.partition("#")
        path = get_local_path(location)
        if path and not (path.exists() or self._has_wheelhouse_copy(url, path)):
            raise InputError(f"{path} does not exist")
        info: dict[str, Any] = {"url": redact_secrets(location)}
        file = None
        fingerprint: str | None
        if location.startswith("git+"):
            tree = self.create_temporary_directory()
            commit = self._get_pinned_commit(url)
            revision = commit or source_trees.split_git_url(location)[1]
            bundle = self.downloader.wheelhouse.find_git_bundle(revision)
            fingerprint = source_trees.check_out_git_url(location, tree, commit, bundle)
            info = _build_git_url_info(location, fingerprint)
        elif path and path.is_dir():
            tree = path
            fingerprint = source_trees.compute_tree_fingerprint(path, editable=editable)
            info["dir_info"] = {"editable": True} if editable else {}
        else:
            file = _parse_archive_url(url)
            fingerprint = file.sha256
            if path or not file.tag:  # Only a remote wheel is not read whole at this point.
                fingerprint = self.downloader.fetch_file(file).sha256
            info["archive_info"] = {"hashes": {"sha256": fingerprint}} if fingerprint else {}
            if file.tag:
                metadata = self.get_wheel_metadata(file)
                return DirectReference(url, metadata, file, None, False, fingerprint, info)
            tree = self.unpack_sdist(file)
        if subdirectory := dict(parse_qsl(fragment)).get("subdirectory"):
            tree /= subdirectory
            info["subdirectory"] = subdirectory
        source_trees.require_python_project(tree, str(path or url))
        name = read_static_project_name(tree, sdist=file is not None)
        if not editable:
            self._options.sources.require_direct_build_allowed(name, str(path or url))
        request = MetadataRequest(
            tree,
            is_sdist=file is not None,
            project_name=name,
            config_settings=self.get_config_settings(name, url),
        )
        metadata = self._build_metadata(request)
        if not editable:
            self._options.sources.require_direct_build_allowed(metadata.name, str(path or url))
        return DirectReference(url, metadata, file, tree, editable, fingerprint, info)


def _get_project_name(file: DistributionFile) -> str:
    parts = split_filename(file.filename)
    return parts.name if parts else ""


def _parse_archive_url(url: str) -> DistributionFile:
    """Return the wheel or source archive at `url`, with the hashes in the URL's fragment."""
    if not url.startswith(("https://", "http://", "file:")):
        raise InputError(
            f"{redact_secrets(url)} is not a kind of URL that accelpick fetches",
            "use a path, an http(s) URL or a git+ URL",
        )
    return add_hashes(require_distribution_url(url).file, (), url.partition("#")[2])


def _build_git_url_info(url: str, commit: str) -> dict[str, Any]:
    """Return the content of direct_url.json for a checkout of `url` at `commit`."""
    repository_url, revision = source_trees.split_git_url(url)
    vcs_info = {"vcs": "git", "commit_id": commit}
    if revision:
        vcs_info["requested_revision"] = revision
    return {"url": redact_secrets(repository_url), "vcs_info": vcs_info}
