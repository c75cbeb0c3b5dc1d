"""Reading a pylock.toml from any tool as a list of requirements."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from urllib.parse import urlencode, urljoin

from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from accelpick.config.requirements import (
    InputRequirement,
    ProjectIndex,
    PylockOrigin,
    format_marker,
)
from accelpick.errors import InputError
from accelpick.input_files import decode_text, parse_toml, read_input_file
from accelpick.models.hashes import add_hashes, normalize_hashes
from accelpick.models.release import DistributionFile
from accelpick.urls import (
    convert_to_url,
    get_local_path,
    get_url_origin,
    is_relative_location,
    is_url,
)

Distribution = pylock.PackageWheel | pylock.PackageSdist | pylock.PackageArchive

_REMOTE_SCHEMES = ("https://", "http://")
_ARGUMENT_PATTERN = re.compile(r"((?:.*[/\\])?pylock\.(?:[^/\\]*\.)?toml)(?:\[([^\]]*)\])?")
# A test of the selected extras or groups, as `str(Marker)` writes it.
_SET_TEST_PATTERN = re.compile(r'"[^"]*" (?:not )?in (?:extras|dependency_groups)\b')
# Markers have no constants. These two hold on every machine, and on none.
_CONSTANT_MARKERS = {True: 'python_version >= "0"', False: 'python_version < "0"'}


def parse_pylock_argument(argument: str) -> tuple[Path, list[str]] | None:
    """Return the path and the extras in `PATH[EXTRAS]`, if PATH is a local pylock.toml."""
    match = _ARGUMENT_PATTERN.fullmatch(argument)
    if not match or (is_url(argument) and not argument.startswith("file:")):
        return None
    path = get_local_path(match[1]) or Path(match[1]).expanduser()
    return path, re.findall(r"[^\s,]+", match[2] or "")


def parse_pylock(text: str) -> pylock.Pylock:
    """Parse and validate the pylock.toml in `text`."""
    try:
        return pylock.Pylock.from_dict(parse_toml(text))
    except pylock.PylockValidationError as error:
        raise InputError(str(error)) from None


def read_pylock_requirements(path: Path, extras: Sequence[str] = ()) -> list[InputRequirement]:
    """Return the packages of the lock at `path`, with `extras` and its default groups selected."""
    return _parse_requirements(decode_text(read_input_file(path)), path, extras)


def read_remote_pylock_requirements(
    argument: str, fetch_text: Callable[[str], str]
) -> list[InputRequirement] | None:
    """Return the packages of the lock at `URL[EXTRAS]`, or None if URL is not a pylock.toml's."""
    match = _ARGUMENT_PATTERN.fullmatch(argument)
    if not (match and argument.startswith(_REMOTE_SCHEMES)):
        return None
    url = match[1]
    extras = re.findall(r"[^\s,]+", match[2] or "")
    return _parse_requirements(fetch_text(url), Path(url.rpartition("/")[2]), extras, url)


def _resolve_remote_paths(package: pylock.Package, lock_url: str) -> pylock.Package:
    """Return `package` with URLs for its paths. A remote lock must not name a local file."""

    def resolve_path[T: Distribution | pylock.PackageVcs](source: T) -> T:
        url = urljoin(lock_url, source.path) if source.path else source.url or ""
        is_foreign_path = source.path and get_url_origin(url) != get_url_origin(lock_url)
        if is_foreign_path or not is_url(url) or url.startswith("file:"):
            raise InputError(f"{package.name} has a path that is not on the lock's server")
        return replace(source, path=None, url=url)

    if package.directory:
        raise InputError(f"{package.name} is a directory, which a remote lock cannot name")
    return replace(
        package,
        wheels=[resolve_path(wheel) for wheel in package.wheels or ()],
        sdist=package.sdist and resolve_path(package.sdist),
        archive=package.archive and resolve_path(package.archive),
        vcs=package.vcs and resolve_path(package.vcs),
    )


def _parse_requirements(
    text: str, path: Path, extras: Sequence[str], url: str | None = None
) -> list[InputRequirement]:
    """Return the packages in `text`, which is the lock at `url`, or else at `path`."""
    try:
        document = parse_pylock(text)
        packages = document.packages
        if url:
            packages = [_resolve_remote_paths(package, url) for package in packages]
        default_groups = _normalize_names(document.default_groups or ())
        origin = PylockOrigin(
            path=path,
            requires_python=document.requires_python,
            environments=None if document.environments is None else tuple(document.environments),
            extras=_normalize_names(document.extras or ()),
            groups=_normalize_names([*(document.dependency_groups or ()), *default_groups]),
            default_groups=default_groups,
            requested_extras=_normalize_names(extras),
        )
        requirements = [_create_locked_requirement(item, origin) for item in packages]
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}", error.hint) from None
    require_declared_names(origin, "extra", origin.requested_extras, origin.extras)
    return [apply_selection(item, origin.requested_extras, default_groups) for item in requirements]


def _normalize_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(canonicalize_name, names)))


def require_declared_names(
    origin: PylockOrigin, kind: str, names: Iterable[str], declared_names: Sequence[str]
) -> None:
    """Raise InputError if one of `names`, which are of `kind`, is not in `declared_names`."""
    for name in names:
        if name not in declared_names:
            hint = f"it has {', '.join(declared_names) or 'none'}"
            raise InputError(f"{origin.path} has no {kind} named {name}", hint)


def apply_selection(
    requirement: InputRequirement, extras: Collection[str], groups: Collection[str]
) -> InputRequirement:
    """Return the locked `requirement` with the marker that it has for `extras` and `groups`."""
    assert requirement.pylock
    marker = requirement.pylock.package_marker
    if not marker:
        return requirement
    selection = {"extras": frozenset(extras), "dependency_groups": frozenset(groups)}

    def replace_set_test(match: re.Match[str]) -> str:
        return _CONSTANT_MARKERS[Marker(match[0]).evaluate(selection, context="lock_file")]

    text = _SET_TEST_PATTERN.sub(replace_set_test, format_marker(marker))
    return replace(requirement, marker=None if text == _CONSTANT_MARKERS[True] else Marker(text))


def _create_locked_requirement(package: pylock.Package, origin: PylockOrigin) -> InputRequirement:
    """Return `package` as a requirement that only the files in the lock satisfy."""
    directory = origin.path.parent
    origin = replace(
        origin, package_marker=package.marker, package_requires_python=package.requires_python
    )
    requirement = replace(to_input_requirement(package, directory), pylock=origin)
    for distribution in list_distributions(package):
        if not normalize_hashes(distribution.hashes.items()):
            algorithms = ", ".join(distribution.hashes)
            raise InputError(f"a file of {package.name} has only unknown hashes: {algorithms}")
    if requirement.url:
        if not package.archive:
            return requirement
        # In the URL, they are checked before the archive's build backend runs.
        separator = "&" if "#" in requirement.url else "#"
        fragment = urlencode(normalize_hashes(package.archive.hashes.items()))
        return replace(requirement, url=requirement.url + separator + fragment)
    files = tuple(_create_file(wheel, directory) for wheel in package.wheels or ())
    if package.sdist:
        files += (_create_file(package.sdist, directory),)
    parse_filename = parse_wheel_filename if files[0].tag else parse_sdist_filename
    version = package.version or parse_filename(files[0].filename)[1]
    return replace(
        requirement,
        specifier=SpecifierSet(f"=={version}"),
        index=ProjectIndex(origin.path.resolve().as_uri(), files=files),
    )


def _create_file(
    distribution: pylock.PackageWheel | pylock.PackageSdist, lock_directory: Path
) -> DistributionFile:
    tag = ""
    if isinstance(distribution, pylock.PackageWheel):
        tag = "-".join(distribution.filename.removesuffix(".whl").split("-")[-3:])
    url = convert_to_url(distribution.path or distribution.url or "", lock_directory)
    if not url.startswith((*_REMOTE_SCHEMES, "file:")):
        raise InputError(f"the URL of {distribution.filename} is not an http(s) or file URL")
    uploaded = None
    if timestamp := distribution.upload_time:
        uploaded = timestamp.astimezone(UTC if timestamp.tzinfo else None).isoformat()[:19]
    file = DistributionFile(
        distribution.filename,
        tag,
        url.partition("#")[0],
        size=distribution.size,
        uploaded=uploaded,
    )
    return add_hashes(file, distribution.hashes.items())


def list_distributions(package: pylock.Package) -> list[Distribution]:
    """Return the wheels, the sdist and the archive of `package`."""
    return [*(package.wheels or ()), *filter(None, [package.sdist, package.archive])]


def to_input_requirement(package: pylock.Package, lock_directory: Path) -> InputRequirement:
    """Return `package` as a pin, or as its URL or path if it has a direct source.

    It has `hashes` if each of its files has a sha256.
    """
    digests = [item.hashes.get("sha256", "").lower() for item in list_distributions(package)]
    hashes = frozenset(digests) if all(digests) else frozenset()
    source = package.vcs or package.directory or package.archive
    if not source:
        pin = SpecifierSet(f"=={package.version}" if package.version else "")
        return InputRequirement(package.name, pin, marker=package.marker, hashes=hashes)
    location = source.path or getattr(source, "url", "")
    url = convert_to_url(location, lock_directory)
    if vcs := package.vcs:
        url = f"{vcs.type}+{url}@{vcs.commit_id}"
    if source.subdirectory:
        url += f"#subdirectory={source.subdirectory}"
    return InputRequirement(
        package.name,
        marker=package.marker,
        url=url,
        is_editable=bool(package.directory and package.directory.editable),
        hashes=hashes,
        is_relative_path=not vcs and is_relative_location(location),
    )
