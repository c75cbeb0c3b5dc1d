"""A lock as a PEP 751 pylock.toml, with its metadata in the table `tool.accelpick`."""

from __future__ import annotations

lazy from collections.abc import Sequence
lazy from pathlib import Path
lazy from typing import Any
lazy from urllib.parse import parse_qsl

lazy from packaging.pylock import Package, is_valid_pylock_path
lazy from packaging.utils import parse_sdist_filename
lazy from packaging.version import Version

lazy from accelpick.config.pylock_file import list_distributions, parse_pylock, to_input_requirement
lazy from accelpick.errors import InputError
lazy from accelpick.index.filenames import require_distribution_url
lazy from accelpick.lockfile import metadata
lazy from accelpick.lockfile.header import render_header
lazy from accelpick.lockfile.model import Lock, LockEntry
lazy from accelpick.lockfile.pip_commands import format_pip_commands
lazy from accelpick.lockfile.url_sanitizer import format_relative_path, sanitize_url
lazy from accelpick.machine.tags import format_platform_marker
lazy from accelpick.models.release import DistributionFile
lazy from accelpick.urls import convert_to_url, get_local_path, is_relative_location
lazy from accelpick.wheel_index.model import WheelIndex


class PylockFormat:
    """The `LockFormat` of a pylock.toml, which pip and uv install."""

    name = "pylock"
    has_conda_packages = False
    filename_template = "pylock.{}.toml"

    def matches_path(self, path: Path) -> bool:
        return path.suffix == ".toml"

    def matches_text(self, text: str) -> bool:
        return False

    def is_valid_filename(self, path: Path) -> bool:
        return self.matches_path(path) and is_valid_pylock_path(path)

    def has_metadata(self, text: str) -> bool:
        return "[tool.accelpick.needs]" in text

    def render(self, lock: Lock, directory: Path) -> str:
        document = {
            "lock-version": "1.0",
            "created-by": "accelpick",
            "requires-python": lock.machine_requirements.requires_python,
            "environments": [format_platform_marker(lock.machines[0])],
            "packages": [
                _serialize_package(entry, directory if entry.is_relative else None)
                for entry in lock.entries
            ],
            "tool": {"accelpick": metadata.serialize_metadata(lock)},
        }
        return "\n".join([*render_header(lock, self), "", metadata.dump_ascii_toml(document)])

    def parse(self, text: str, path: Path, wheel_index: WheelIndex) -> Lock:
        document = parse_pylock(text)
        table = metadata.require_supported_version((document.tool or {}).get("accelpick"))
        directory = path.resolve().parent
        entries = [_parse_entry(package, directory) for package in document.packages]
        return metadata.deserialize_lock(table, entries, wheel_index)

    def parse_foreign_versions(self, text: str, path: Path) -> dict[str, Version] | None:
        versions = {str(package.name): package.version for package in parse_pylock(text).packages}
        return {name: version for name, version in versions.items() if version}

    def list_installers(self, lock: Lock) -> Sequence[str]:
        return ("pip", "uv")

    def format_install_commands(self, lock: Lock, file: str, installer: str) -> list[str]:
        flags = []
        if installer == "pip" and not lock.is_hashed:
            flags.append("--no-require-hashes")  # pip still checks the hashes that are present.
        return format_pip_commands(lock, file, installer, extra_flags=flags)


def _serialize_package(entry: LockEntry, start: Path | None) -> dict[str, Any]:
    """Return the `packages` item of `entry`, with local paths relative to any `start`."""
    url, _, fragment = (entry.url or "").partition("#")
    subdirectory = {key: value for key, value in parse_qsl(fragment) if key == "subdirectory"}
    if url.startswith("git+"):
        repository_url, _, commit = url.removeprefix("git+").rpartition("@")
        vcs = {"type": "git", "url": _require_public_url(repository_url), "commit-id": commit}
        return {"name": entry.name, "vcs": vcs | subdirectory}
    if entry.is_source_tree:
        directory = _serialize_location(url, start)
        if entry.editable:
            directory["editable"] = True
        return {"name": entry.name, "directory": directory | subdirectory}
    table: dict[str, Any] = {"name": entry.name, "version": entry.version}
    if entry.index_url:
        table["index"] = _require_public_url(entry.index_url)
    files = [_serialize_file(file, start) for file in entry.files]
    if entry.from_source:
        if _is_standard_sdist(entry) and not subdirectory:
            return table | {"sdist": files[0]}
        return table | {"archive": files[0] | subdirectory}
    # Under `wheels`, a local version in the file name would also have to be in `version`.
    if "+" in entry.files[0].filename and not entry.has_local_version:
        return {"name": entry.name, "archive": files[0]}
    return table | {"wheels": files}


def _serialize_file(file: DistributionFile, start: Path | None) -> dict[str, Any]:
    table = _serialize_location(file.url, start)
    if file.size:
        table["size"] = file.size
    table["hashes"] = {"sha256": file.sha256}
    return table


def _serialize_location(url: str, start: Path | None) -> dict[str, Any]:
    path = get_local_path(url)
    if not path:
        return {"url": _require_public_url(url)}
    return {"path": format_relative_path(path, start) if start else path.as_posix()}


def _require_public_url(url: str) -> str:
    """Return `url` sanitized, or raise InputError if that leaves a variable for a secret."""
    sanitized_url = sanitize_url(url)
    if "${" in sanitized_url:
        raise InputError(
            f"a pylock.toml cannot do without the secret in {sanitized_url}",
            "write a requirements.txt, in which pip expands the variable",
        )
    return sanitized_url


def _is_standard_sdist(entry: LockEntry) -> bool:
    """Return True if the file of `entry` is named like an sdist of its name and version."""
    try:
        name, version = parse_sdist_filename(entry.files[0].filename)
    except ValueError:
        return False
    return name == entry.name and str(version) == entry.version


def _parse_entry(package: Package, directory: Path) -> LockEntry:
    if package.marker:
        raise InputError(f"{package.name} has a marker, which accelpick did not write")
    requirement = to_input_requirement(package, directory)
    if package.vcs or package.directory:
        return LockEntry(
            package.name,
            None,
            url=requirement.url,
            editable=requirement.is_editable,
            from_source=True,
            is_relative=requirement.is_relative_path,
        )
    if not requirement.hashes:
        raise InputError(f"a file of {package.name} has no sha256 hash")
    files = []
    is_relative = False
    for distribution in list_distributions(package):
        url = convert_to_url(distribution.path or distribution.url or "", directory)
        is_relative = bool(distribution.path and is_relative_location(distribution.path))
        file = require_distribution_url(url).file
        files.append(
            file._replace(sha256=distribution.hashes.get("sha256"), size=distribution.size)
        )
    is_wheel = bool(files[0].tag)
    version = str(package.version) if package.version else None
    if not version and is_wheel:
        version = require_distribution_url(files[0].url).version
    return LockEntry(
        package.name,
        version,
        requirement.hashes,
        tuple(files),
        index_url=package.index,
        url=None if package.index else requirement.url or files[0].url,
        from_source=not is_wheel,
        is_relative=is_relative,
    )
