"""Filling a wheelhouse from locks, so that `sync` needs no network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accelpick.config.options import Options
from accelpick.environment.target import TargetEnvironment
from accelpick.errors import InputError
from accelpick.index.cache import Cache
from accelpick.index.client import Repository
from accelpick.installation.lock_plan import get_lock_options
from accelpick.installation.package_downloads import download_packages
from accelpick.installation.session import Session
from accelpick.installation.wheelhouse_contents import (
    RequiredFile,
    get_required_commits,
    list_locked_packages,
    list_required_files,
)
from accelpick.installation.wheelhouse_scans import scan_locked_packages
from accelpick.installation.wheelhouse_writer import WheelhouseFile, WheelhouseWriter
from accelpick.lockfile.hardware_description import describe_hardware_requirements
from accelpick.lockfile.model import Lock
from accelpick.lockfile.url_sanitizer import sanitize_url
from accelpick.machine.model import Machine
from accelpick.output.shell import format_command_line
from accelpick.planning.plan import Package, PackageAction
from accelpick.resolution.locked_vendor_files import require_no_vendor_files
from accelpick.urls import get_local_path

type _PackagesByMachine = Mapping[Machine, Sequence[Package]]


@dataclass(frozen=True, eq=False)
class DownloadedLock:
    """A `lock` at `path`, and the `machines` whose files the wheelhouse gets."""

    path: Path
    lock: Lock
    machines: Sequence[Machine]

    @property
    def needs(self) -> str:
        """The hardware that the lock requires, as text."""
        return describe_hardware_requirements(self.lock)

    def to_json(self) -> dict[str, Any]:
        machines = [{"name": machine.name} | machine.to_json() for machine in self.machines]
        return {"path": str(self.path), "machines": machines, "needs": self.needs}


@dataclass(frozen=True)
class Download:
    """The `files` that `locks` need in `directory`, and the `commands` that install them."""

    directory: Path
    locks: Sequence[DownloadedLock]
    files: Sequence[WheelhouseFile]
    commands: Sequence[str]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "dir": str(self.directory),
            "locks": [lock.to_json() for lock in self.locks],
            "files": [file.to_json() for file in self.files],
            "commands": self.commands,
            "notes": self.notes,
        }


def create_conda_error() -> InputError:
    return InputError(
        "download does not support conda packages, because a wheelhouse holds only pip's",
        "lock the request for pip, or copy the channels and name the copies with --mirror",
    )


@dataclass(frozen=True, eq=False)
class WheelhouseDownloader:
    """Fetches the files of locks into `directory`."""

    directory: Path
    options: Options
    environment: TargetEnvironment
    # The URLs that the user gave, which can have credentials, by the form that they have in a lock.
    requested_urls: Mapping[str, str]

    def download_locks(self, locks: Sequence[DownloadedLock], lock_path: Path) -> Download:
        """Fill the wheelhouse for `locks`. `lock_path` is the argument of the printed `sync`."""
        if any(item.lock.conda_records for item in locks):
            raise create_conda_error()
        writer = WheelhouseWriter(self.directory, Cache(self.options.cache_dir))
        notes: list[str] = []
        for item in locks:
            packages_by_machine = self._download_lock(item, writer)
            notes += self._scan_packages(item, packages_by_machine)
            notes += _iter_lock_notes(item.lock)
        commands = [self._format_sync_command(item.lock, lock_path) for item in locks]
        if not lock_path.resolve().is_relative_to(self.directory.resolve()):
            notes.append(f"{lock_path} is not in {self.directory}, so copy it too")
        files = [writer.files[path] for path in sorted(writer.files)]
        return Download(
            self.directory, locks, files, list(dict.fromkeys(commands)), list(dict.fromkeys(notes))
        )

    def _download_lock(self, item: DownloadedLock, writer: WheelhouseWriter) -> _PackagesByMachine:
        """Store what `item` needs, and return the packages that each of its machines installs."""
        lock, interpreter = item.lock, self.environment.interpreter
        options = get_lock_options(lock, item.path, self.options, self.environment)
        with Session(options, interpreter, wheel_index=lock.wheel_index) as session:
            repository = session.repository
            required_files = list_required_files(lock, item.machines, repository)
            missing_files = [
                replace(required, file=required.file._replace(url=self._get_url(required.file.url)))
                for required in required_files
                if not writer.keep_existing_file(required)
            ]
            if self.options.pypi_only:
                filenames = {required.file.filename for required in missing_files}
                locked_files = [file for entry in lock.entries for file in entry.files]
                require_no_vendor_files(
                    [file for file in locked_files if file.filename in filenames],
                    {**lock.request.mirrors, **self.options.mirrors},
                    repository,
                )
            _fetch_files(missing_files, repository)
            for required in missing_files:
                writer.add_file(required, repository)
            for commit, url in get_required_commits(lock).items():
                writer.add_git_commit(self._get_url(url), commit, repository)
            return {
                machine: list_locked_packages(lock, machine, repository)
                for machine in dict.fromkeys(item.machines)
            }

    def _scan_packages(self, item: DownloadedLock, packages: _PackagesByMachine) -> Iterator[str]:
        """Yield the notes of the scans that `sync` will make, or raise its refusal."""
        lock = item.lock
        options = get_lock_options(lock, item.path, self.options, self.environment)
        sources = replace(options.sources, find_links=[str(self.directory.absolute())])
        options = replace(options, sources=sources)
        with Session(
            options, self.environment.interpreter, wheel_index=lock.wheel_index
        ) as session:
            for machine in packages:
                yield from scan_locked_packages(
                    packages[machine],
                    lock,
                    item.path,
                    machine,
                    options.backends,
                    session.repository,
                )

    def _get_url(self, locked_url: str) -> str:
        return self.requested_urls.get(sanitize_url(locked_url), locked_url)

    def _format_sync_command(self, lock: Lock, lock_path: Path) -> str:
        arguments = ["accelpick", "sync", _format_path(lock_path), "--venv", ".venv"]
        arguments += ["--offline", "--no-index", "-f", _format_path(self.directory)]
        return format_command_line(arguments, {}, windows=lock.machine_requirements.is_windows)


def _fetch_files(files: Sequence[RequiredFile], repository: Repository) -> None:
    """Download `files` to the cache, several at a time."""
    packages = [
        Package(
            item.file.filename,
            item.version,
            PackageAction.INSTALL,
            file=item.file,
            hashes=item.hashes,
        )
        for item in files
    ]
    download_packages(packages, repository)


def _format_path(path: Path) -> str:
    """Return `path` in a form that no system reads as a flag."""
    text = path.as_posix()
    return f"./{text}" if text.startswith("-") else text


def _iter_lock_notes(lock: Lock) -> Iterator[str]:
    """Yield what the offline machine needs for `lock`, apart from the wheelhouse."""
    for entry in lock.entries:
        url = entry.url or ""
        if not entry.is_source_tree:
            continue
        if url.startswith("git+"):
            yield "the offline machine needs git, to check out the locked commits"
        elif path := get_local_path(url.partition("#")[0]):
            position = "relative to the lock" if entry.is_relative else "as it has here"
            yield f"the directory {path} is not copied; it needs the same path {position}"
    if names := [entry.name for entry in lock.entries if entry.from_source and entry.name]:
        yield f"the offline machine builds {', '.join(names)} from source, and may need a compiler"
