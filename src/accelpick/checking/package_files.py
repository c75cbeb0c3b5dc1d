"""Finding the files of locked packages, and the packages that a requirements file leaves open."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelpick.checking.selection import LockedPackage, Selection
from accelpick.compatibility.files import select_best_file
from accelpick.config.hash_options import is_listed_hash_rejected
from accelpick.config.options import Options
from accelpick.config.requirements import InputRequirement, ProjectIndex
from accelpick.errors import AccelpickError, NetworkError
from accelpick.index.client import Repository
from accelpick.index.filenames import parse_distribution_url
from accelpick.index.indexes import DEFAULT_INDEX_URL
from accelpick.machine.markers import MarkerEvaluator
from accelpick.machine.model import Machine
from accelpick.models.hashes import add_hashes
from accelpick.models.release import DistributionFile, ReleaseListing, strip_local_version
from accelpick.redaction import redact_secrets
from accelpick.threads import map_parallel
from accelpick.wheel_index import rules
from accelpick.wording import format_truncated_list
from accelpick.workers import MAX_WORKERS

# Each round reads the dependencies of the packages that the previous one added or changed.
_MAX_ROUND_COUNT = 30
DISABLED_VENDOR_REASON = "its vendor's index is disabled"


def is_default_index(url: str | None) -> bool:
    """Return True if `url` is None or PyPI's."""
    return url is None or url.rstrip("/") == DEFAULT_INDEX_URL.rstrip("/")


def get_error_summary(error: AccelpickError) -> str:
    """Return the first line of the message of `error`."""
    return error.message.partition("\n")[0]


def get_pinned_version(requirement: InputRequirement) -> Version | None:
    """Return the one version that `requirement` allows, if it is a pin."""
    for specifier in requirement.specifier:
        if specifier.operator in ("==", "===") and "*" not in specifier.version:
            return Version(specifier.version)
    return None


class PackageLocator:
    """Looks up the packages of `selection` in `repository`. Nothing is built or downloaded."""

    def __init__(
        self, selection: Selection, machine: Machine, repository: Repository, options: Options
    ) -> None:
        self._selection = selection
        self._machine = machine
        self._repository = repository
        self._options = options
        self._wheel_index = repository.wheel_index
        self._markers = MarkerEvaluator(machine)
        self._network_failure: str | None = None

    def is_disabled_url(self, url: str | None) -> bool:
        """Return True if `url` is a vendor's, which --pypi-only forbids to contact."""
        if not (url and self._options.pypi_only):
            return False
        indexes = self._wheel_index.vendor_indexes
        aliases = tuple(alias for index in indexes for alias in index.get("aliases", ()))
        return self._wheel_index.is_vendor_url(f"{url}/") or url.startswith(aliases)

    def add_file_urls(self, package: LockedPackage) -> LockedPackage:
        """Return `package` with the URLs at which its files can be read, or else the reason."""
        if any(map(self.is_disabled_url, (package.index_url, *(f.url for f in package.files)))):
            return replace(package, unchecked_reason=DISABLED_VENDOR_REASON)
        if package.unchecked_reason or package.url or not package.version:
            return package
        if package.files and all(file.url for file in package.files):
            return replace(package, files=tuple(map(self._repository.apply_mirrors, package.files)))
        try:
            listed = self._get_listing(package.name, package.index_url).get(package.version, ())
        except AccelpickError as error:
            return replace(package, unchecked_reason=get_error_summary(error))
        by_filename = {file.filename: file for file in listed}
        files = [by_filename.get(file.filename, file) for file in package.files] or listed
        if best_file := select_best_file(files, self._machine):
            if not best_file.url:
                return replace(package, unchecked_reason="its index does not list the locked file")
        return replace(package, files=tuple(files))

    def _get_listing(self, name: str, index_url: str | None = None) -> ReleaseListing:
        """Return the releases of `name`. After an index has failed, no further one is requested."""
        if self._network_failure:
            raise NetworkError(self._network_failure)
        index = None
        if index_url and not is_default_index(index_url):
            index = ProjectIndex(self._options.apply_mirrors(index_url))
        try:
            return self._repository.get_listing(name, index)
        except NetworkError as error:
            if not (index or self._options.is_offline):
                self._network_failure = get_error_summary(error)
            raise

    def locate_pins(self) -> list[LockedPackage]:
        """Return the packages of the selection, without the dependencies that it leaves open."""
        groups = _group_by_name(self._selection.pending)
        located = map_parallel(self._locate_package, list(groups.values()), MAX_WORKERS)
        return [*self._selection.packages.values(), *located]

    def complete_selection(self) -> Selection:
        """Return the selection with a package for each pending requirement and its dependencies.

        A package without a pin gets its newest release, as it would from pip or uv.
        """
        selection = self._selection
        if not selection.pending:
            return selection
        stated = _group_by_name(selection.pending)
        # pip and uv install a pylock.toml without reading any dependencies.
        is_closed = any(requirement.pylock for requirement in selection.pending)
        groups = stated
        loaded: dict[tuple[InputRequirement, ...], tuple[LockedPackage, list[Requirement]]] = {}
        current = []
        for _ in range(_MAX_ROUND_COUNT):
            missing = [group for group in groups.values() if group not in loaded]
            results = map_parallel(self._load_package, missing, MAX_WORKERS)
            loaded.update(zip(missing, results, strict=True))
            current = [loaded[group] for group in groups.values()]
            if not missing:
                break
            edges = [item for _, requirements in current for item in requirements]
            groups = _add_dependencies(stated, edges, is_closed=is_closed)
        packages = {package.name: package for package, _ in current}
        unpinned = sorted(
            name
            for name, group in groups.items()
            if not any(item.url or get_pinned_version(item) for item in group)
        )
        notes = list(selection.notes)
        if unpinned:
            notes.append(f"no pin has {format_truncated_list(unpinned)}, so the newest was checked")
        return replace(selection, packages=packages, notes=notes)

    def _load_package(
        self, group: Sequence[InputRequirement]
    ) -> tuple[LockedPackage, list[Requirement]]:
        """Return the package that the requirements `group` select, and its own requirements."""
        package = self._locate_package(group)
        if not package.version:
            return package, []
        file = select_best_file(package.files, self._machine)
        lines: Sequence[str] = ()
        is_wheel = bool(file and file.tag and file.url)
        if file and is_wheel and not package.unchecked_reason:
            try:
                lines = self._repository.get_wheel_metadata(file).requires
            except AccelpickError as error:
                package = replace(package, unchecked_reason=get_error_summary(error))
        # Without these, the pins that only a package without a wheel needs would seem requested.
        is_unread = package.unchecked_reason or not is_wheel
        if is_unread and package.version and not package.version.local:
            records = self._wheel_index.get_release_records(package.name)
            lines = records.get_metadata(package.version, self._machine.platform).requires
        try:
            requirements = [
                requirement
                for extra in dict.fromkeys(["", *(name for item in group for name in item.extras)])
                for requirement in self._markers.get_applicable_requirements(lines, extra)
            ]
        except InvalidRequirement:
            return replace(package, unchecked_reason="its metadata is invalid"), []
        names = {canonicalize_name(requirement.name) for requirement in requirements}
        return replace(package, dependencies=names - {package.name}), requirements

    def _locate_package(self, group: Sequence[InputRequirement]) -> LockedPackage:
        """Return the package that the requirements `group`, which have one name, select."""
        name = _get_requirement_name(group[0])
        group = [*group, *(item for item in self._selection.constraints if item.name == name)]
        if url := next((item.url for item in group if item.url), None):
            link = parse_distribution_url(url)
            if not link:
                return LockedPackage(name, None, url=url)
            file = add_hashes(link.file, (), url.partition("#")[2])
            return self.add_file_urls(LockedPackage(name, Version(link.version), (file,), url=url))
        pin = next(filter(None, map(get_pinned_version, group)), None)
        if locked_files := next((item.index.files for item in group if item.index), ()):
            return self.add_file_urls(LockedPackage(name, pin, locked_files))
        if pin and (package := self._find_vendor_package(name, pin, group)):
            return package
        try:
            return self._select_release(name, self._get_listing(name), group, pin)
        except AccelpickError as error:
            files = self._wheel_index.get_release_records(name).get(pin, ()) if pin else ()
            return LockedPackage(name, pin, tuple(files), unchecked_reason=get_error_summary(error))

    def _select_release(
        self,
        name: str,
        listing: ReleaseListing,
        group: Sequence[InputRequirement],
        pin: Version | None,
    ) -> LockedPackage:
        specifier = reduce(SpecifierSet.__and__, (item.specifier for item in group))
        hashes = frozenset().union(*(item.hashes for item in group))
        allows_wheels, allows_sdists = self._options.sources.get_allowed_formats(name)
        closest = None
        for version in specifier.filter(listing.versions_descending):
            files = [
                file
                for file in listing[version]
                if (allows_wheels if file.tag else allows_sdists)
                and (pin or not file.yanked)
                and not (hashes and is_listed_hash_rejected(file, hashes))
            ]
            if files:
                package = LockedPackage(name, version, tuple(files))
                if select_best_file(files, self._machine):
                    return package
                closest = closest or package
        reason = "no index has a file of it that the requirements allow"
        return closest or LockedPackage(name, pin, unchecked_reason=reason)

    def _find_vendor_package(
        self, name: str, pin: Version, group: Sequence[InputRequirement]
    ) -> LockedPackage | None:
        """Return the vendor's build that `pin` selects, if the vendor's index is disabled."""
        sources = self._selection.sources
        locations = (sources.index_url, *sources.extra_index_urls, *sources.find_links)
        urls = [url.rstrip("/") for url in locations if url and self.is_disabled_url(url)]
        project = self._wheel_index.projects.get(name)
        if not (project and urls) or any("===" in str(item.specifier) for item in group):
            return None
        for build in rules.get_release_builds(
            project, strip_local_version(pin), self._machine.platform
        ):
            if build.index and build.index.url.rstrip("/") in urls:
                label = build.local_version if build.has_local_version else None
                if pin.local in (None, label):
                    version = Version(f"{pin.public}+{label}") if label else pin
                    return self.add_file_urls(LockedPackage(name, version, (), build.index.url))
        return None


def _get_requirement_name(requirement: InputRequirement) -> str:
    """Return the name of `requirement`, or else what its URL suggests or the URL itself."""
    if requirement.name:
        return requirement.name
    url = requirement.url or ""
    if link := parse_distribution_url(url):
        return link.name
    match = re.search(r"[#&]egg=([\w.-]+)", url)
    return canonicalize_name(match[1]) if match else redact_secrets(url)


def _group_by_name(
    requirements: Iterable[InputRequirement],
) -> dict[str, tuple[InputRequirement, ...]]:
    groups: dict[str, tuple[InputRequirement, ...]] = {}
    for requirement in requirements:
        name = _get_requirement_name(requirement)
        groups[name] = (*groups.get(name, ()), requirement)
    return groups


def _add_dependencies(
    stated: dict[str, tuple[InputRequirement, ...]],
    dependencies: Iterable[Requirement],
    *,
    is_closed: bool,
) -> dict[str, tuple[InputRequirement, ...]]:
    """Return `stated` with `dependencies`. Of one on a pinned package, only the extras count."""
    added = []
    for dependency in dependencies:
        name = canonicalize_name(dependency.name)
        extras = tuple(sorted(map(canonicalize_name, dependency.extras)))
        if any(item.url or get_pinned_version(item) for item in stated.get(name, ())):
            if extras:
                added.append(InputRequirement(name, extras=extras))
        elif not is_closed:
            added.append(InputRequirement(name, dependency.specifier, extras, url=dependency.url))
    ordered = sorted(set(added), key=InputRequirement.to_string)
    return _group_by_name([*(item for group in stated.values() for item in group), *ordered])


def select_wheel(package: LockedPackage, machine: Machine) -> DistributionFile | None:
    """Return the wheel of `package` that `machine` installs, if it has one."""
    file = select_best_file(package.files, machine)
    return file if file and file.tag else None
